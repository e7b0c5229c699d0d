"""From a model and a log to estimates: prepare, solve, label."""
