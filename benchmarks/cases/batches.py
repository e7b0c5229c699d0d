"""A thousand classes, each fitted on its own."""

import numpy as np
import pandas as pd

from benchmarks.harness import SAME_MODEL, Case, Side
from eigm import simulate

CLASSES = 1000


def classes(simulated, columns, count=CLASSES):
    """Classes of 20 to 40 learners, who give 30 to 50 answers each."""

    def log(round):
        rng = np.random.default_rng(round)
        sizes = zip(rng.integers(20, 41, count), rng.integers(30, 51, count), strict=True)
        logs = [simulated(*size, count * round + seed)[columns] for seed, size in enumerate(sizes)]
        return pd.concat(logs, keys=range(count), names=["class"]).reset_index("class").reset_index(drop=True)

    return log


def practising(learners, answers, seed):
    return simulate.mastery(learners, 4, round(answers / 4), seed=seed)


def growing(learners, answers, seed):
    return simulate.growth(learners, answers, seed=seed)


CASES = [
    Case(
        "many-bkt",
        classes(practising, ["learner", "skill", "correct"]),
        Side("eigm", "ours:fit_many", {"model": "bkt"}),
        (Side("a loop over pyBKT", "loops:each_class", {"side": "pybkt:fit"}, 10, "pybkt", 2, SAME_MODEL),),
        rounds=3,
    ),
    Case(
        "many-glmm",
        classes(growing, ["learner", "difficulty", "correct"]),
        Side("eigm", "ours:fit_many", {"model": "glmm", "method": "ml"}),
        (
            Side(
                "a loop over GPBoost", "loops:each_class", {"side": "mixed_models:gpboost"}, 10, "gpboost", 2
            ),
        ),
        rounds=3,
    ),
]
