"""The public `Model`, what several models share, and a folder for each family."""
