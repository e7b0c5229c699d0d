"""Minimisation, EM, and the curvature at an optimum."""
