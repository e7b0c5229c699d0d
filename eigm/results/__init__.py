"""What users hold: fits and trackers, their tables and their saved form."""
