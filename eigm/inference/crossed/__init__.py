"""Logistic models with nested or crossed normal effects, on the host."""
