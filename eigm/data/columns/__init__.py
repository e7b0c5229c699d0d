"""Columns of cells: how they are held, and what their text means."""
