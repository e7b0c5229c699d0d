"""Metrics, comparison of models, and diagnostics."""
