"""The Elo-informed growth model."""
