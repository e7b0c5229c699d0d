"""The code that is timed. A side takes a DataFrame, does what is not timed, and returns what is.

That function returns the check: a number on which the sides must agree, such as a log-likelihood. Where the check is
extra work, it returns a function that gives it. A side that times itself returns `{"seconds": ..., "check": ...}`.
Peers' modules run in the peers' own environments, so they must not import eigm.
"""
