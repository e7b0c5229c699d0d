"""A bootstrap interval for AUC. Each side returns its lower end."""

import numpy as np
import pandas as pd

RESAMPLES = 1000


def ours(frame, resample):
    from eigm.evaluation.metrics import score

    learners = frame["user_id"] if resample == "learners" else None
    return lambda: float(score(frame["correct"], frame["p"], learners, resamples=RESAMPLES)["auc_low"])


def scikit_learn(frame, resample):
    from sklearn.metrics import roc_auc_score

    y, p = frame["correct"].to_numpy(), frame["p"].to_numpy()
    rows_of = list(frame.groupby(pd.factorize(frame["user_id"])[0]).indices.values())

    def draw(rng):
        if resample == "answers":
            return rng.integers(len(y), size=len(y))
        return np.concatenate([rows_of[each] for each in rng.integers(len(rows_of), size=len(rows_of))])

    def run():
        rng = np.random.default_rng(0)
        values = [roc_auc_score(y[rows], p[rows]) for rows in (draw(rng) for _ in range(RESAMPLES))]
        return float(np.quantile(values, 0.025))

    return run
