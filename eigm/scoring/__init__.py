"""A model's step, run over a log or on one live answer."""
