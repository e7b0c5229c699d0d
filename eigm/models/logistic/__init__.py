"""Logistic regression on counts of earlier answers."""
