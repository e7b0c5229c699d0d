"""Timings beside the peers, and the papers' experiments. Run `python -m benchmarks --help`."""
