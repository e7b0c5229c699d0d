"""Best-LR by scikit-learn. Only its solver is timed: the features are made beforehand."""

import time

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss


def features(frame):
    """The design matrix of a log with one skill an answer."""

    def indicators(column):
        codes = pd.factorize(frame[column])[0]
        return sparse.csr_array((np.ones(len(frame)), (np.arange(len(frame)), codes)))

    def earlier(*keys):
        own = frame.groupby(["user_id", *keys])["correct"]
        return np.log1p(np.column_stack([own.cumsum() - frame["correct"], own.cumcount()]))

    skills, in_skill = indicators("skill_id"), earlier("skill_id")
    parts = [indicators("item_id"), skills, skills * in_skill[:, :1], skills * in_skill[:, 1:]]
    matrix = sparse.hstack([*parts, sparse.csr_array(np.c_[earlier(), earlier("item_id")])], format="csr")
    matrix.eliminate_zeros()
    return sparse.csr_array((matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)))


def scikit_learn(frame, **settings):
    matrix, y = features(frame), frame["correct"].to_numpy()

    def run():
        began = time.perf_counter()
        fitted = LogisticRegression(C=1.0, max_iter=10_000, **settings).fit(matrix, y)
        seconds = time.perf_counter() - began
        return {"seconds": seconds, "check": -log_loss(y, fitted.predict_proba(matrix), normalize=False)}

    return run
