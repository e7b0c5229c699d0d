"""Optimisers, quadrature and samplers. Nothing here knows a model or a table."""
