"""The Elo-informed growth model by maximum likelihood, in plain loops."""

import numpy as np
import pandas as pd
from scipy.optimize import brentq, minimize
from scipy.special import expit, ndtri


def _with_elo(frame, start, k):
    frame = frame.sort_values(["learner", "order"], kind="stable")
    rows = []
    for _, answers in frame.groupby("learner"):
        rating = start
        for t, (y, d) in enumerate(zip(answers["correct"], answers["difficulty"], strict=True), 1):
            rows.append((t, rating, rating := rating + k * (y - expit(rating - d))))
    return frame.join(pd.DataFrame(rows, frame.index, ["t", "before", "after"]))


def _z(ratings, quantile):
    gaps = ratings[:, None] - ratings
    midrank = (gaps > 1e-9).sum(axis=1) + ((np.abs(gaps) <= 1e-9).sum(axis=1) + 1) / 2
    return quantile((midrank - 0.5) / len(ratings))


class PlainGrowth:
    def __init__(self, frame, k=0.5, bandwidth=2.0, quantile=ndtri):
        first = frame.sort_values("order", kind="stable").groupby("learner").head(1)
        self.start = brentq(
            lambda a: (first["correct"] - expit(a - first["difficulty"])).sum(), -30, 30, xtol=1e-13
        )
        self.k, self.quantile = k, quantile
        self.train = train = _with_elo(frame, self.start, k)
        z = (
            train.groupby("t")["before"]
            .transform(lambda ratings: _z(ratings.to_numpy(), quantile))
            .to_numpy()
        )
        y, d, u = (train[name].to_numpy() for name in ("correct", "difficulty", "t"))

        def loss(line, weight):
            logit = line[0] + line[1] * z - d
            residual = weight * (expit(logit) - y)
            return weight @ (np.logaddexp(0, logit) - y * logit), np.array([residual.sum(), residual @ z])

        n = train["t"].value_counts().sort_index()
        curve = {}
        for t in n.index[n >= min(10, n[1])]:
            weight = np.exp(-((u - t) ** 2) / (2 * bandwidth**2))
            bounds, options = [(None, None), (0, None)], {"ftol": 0, "gtol": 1e-9}
            curve[t] = [
                *minimize(loss, [self.start, 1], (weight,), jac=True, bounds=bounds, options=options).x,
                n[t],
            ]
        self.curve = pd.DataFrame.from_dict(curve, orient="index", columns=["mean", "sd", "n"])

    def _estimate(self, rating, t, point):
        known = np.sort(self.train.loc[self.train["t"] == t, point].to_numpy())
        z = np.interp(rating, known, _z(known, self.quantile))
        return self.curve["mean"][t] + self.curve["sd"][t] * z + rating - np.clip(rating, known[0], known[-1])

    def trace(self, frame):
        scored, rows, ability = _with_elo(frame, self.start, self.k), [], None
        for row in scored.itertuples():
            if row.t in self.curve.index:
                p = expit(self._estimate(row.before, row.t, "before") - row.difficulty)
                ability = self._estimate(row.after, row.t, "after")
            else:
                p = expit(ability - row.difficulty)
                ability += self.k * (row.correct - p)
            rows.append((p, ability))
        return pd.DataFrame(rows, scored.index, ["p_correct", "ability"]).loc[frame.index]
