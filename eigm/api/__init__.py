"""The table of models, and what needs it."""
