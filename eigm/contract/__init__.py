"""What a model states. Nothing here fits or scores."""
