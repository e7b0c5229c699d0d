"""From bytes to a `Table` of cells, with one file a format."""
