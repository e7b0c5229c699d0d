"""The code that is timed. A side takes a DataFrame, does what is not timed, and returns what is.

That function may return a number, such as a log-likelihood, which is printed to show that the sides agree.
Peers' modules run in the peers' own environments, so they must not import eigm.
"""
