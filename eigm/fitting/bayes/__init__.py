"""A model's posterior, for the samplers."""
