"""The Elo-informed growth model at the paper's size and beyond."""

import pandas as pd

from benchmarks.harness import Case, Side
from eigm import simulate

FIT = Side("eigm", "ours:fit", {"model": "elo-growth"})


def cohort(learners):
    return lambda round: simulate.growth(learners + round, 50, seed=round).drop(columns=["item", "reference"])


def with_one_long_learner(round):
    long = simulate.growth(1, 5000, seed=round).drop(columns=["item", "reference"]).assign(learner="long")
    return pd.concat([cohort(644)(round), long], ignore_index=True)


def newton(target=None):
    return Side("NumPy windowed Newton", "plain_growth:numpy_newton", target=target)


CASES = [
    Case(
        "growth-644",
        cohort(644),
        FIT,
        (
            Side("SciPy minimize", "plain_growth:scipy_minimize", target=50, rounds=6),
            Side("SciPy with a gradient", "plain_growth:scipy_minimize", {"gradient": True}, rounds=6),
            newton(2),
        ),
        21,
    ),
    Case("growth-6440", cohort(6440), FIT, (newton(2),)),
    Case("growth-64400", cohort(64400), FIT, (newton(2),), 4),
    Case("growth-one-long-learner", with_one_long_learner, FIT, rounds=21),
    Case("growth-trace-644", cohort(644), Side("eigm", "ours:predict", {"model": "elo-growth"})),
    Case(
        "growth-trace-64400", cohort(64400), Side("eigm", "ours:predict", {"model": "elo-growth"}), rounds=3
    ),
    Case("elo-6440", cohort(6440), Side("eigm", "ours:fit", {"model": "elo"})),
]
