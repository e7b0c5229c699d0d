"""Samplers. Each sees a log density and nothing else."""
