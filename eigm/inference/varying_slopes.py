"""Logistic regression on top of given logits, with pooled weights and slopes that vary by label.

Newton steps take the weights together with one grouping's slopes, which are eliminated label by label. The
priors' spreads take a few steps of MacKay's fixed-point iteration on the Laplace evidence.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

CHUNK = 1 << 18  # rows that are held in double precision at a time
START_SD = 0.15
# Each spread's prior is worth one label at this value, which keeps it off 0.
USUAL_WEIGHT_SD, USUAL_SLOPE_SD = 0.05, 0.05
POOLING_ROUNDS = range(1, 4)  # the spreads then change too little to matter to predictions, and are held
TOLERANCE = 5e-5  # of a round's gain in the log posterior, for each row
MOST_ROUNDS = 30
MOST_HALVINGS = 20

Total = Callable[[Any], Any]  # the sum over the processes that hold the rows


class Grouping(NamedTuple):
    """Labels with slopes of their own on some `columns`. The first column is the constant."""

    codes: np.ndarray  # [rows]
    labels: int
    columns: Sequence[int]
    level_sd: float  # the prior's spread of a label's slope on the constant, which is not estimated
    level_mean: Any = 0.0  # and its mean, a number or `[labels]`


@dataclass
class Effects:
    """Coefficients `[labels, columns]` with normal priors, one for each column."""

    value: np.ndarray
    prior_variance: np.ndarray
    prior_mean: Any = 0.0
    variance: np.ndarray = field(init=False)

    def pull(self) -> np.ndarray:
        return (self.value - self.prior_mean) / self.prior_variance

    def penalty(self, step: np.ndarray) -> float:
        return float(np.sum((self.value + step - self.prior_mean) ** 2 / self.prior_variance) / 2)

    def pool(self, step: np.ndarray, usual_sd: float, axis: int | None) -> None:
        """Estimate the priors' variances, other than the constant's."""
        determined = (1 - self.variance / self.prior_variance)[:, 1:].sum(axis)
        squares = ((self.value + step)[:, 1:] ** 2).sum(axis)
        self.prior_variance[1:] = (squares + usual_sd**2) / (determined + 1)


class Regression:
    """`logit = offset + x @ weights + each grouping's slopes[codes] @ x[columns]`, for `x[rows, columns]`."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, offset: np.ndarray, groupings: Sequence[Grouping], total: Total
    ) -> None:
        self.x, self.y, self.logit, self.groupings, self.total = x, y, offset, groupings, total
        self.chunks = [slice(first, first + CHUNK) for first in range(0, len(y), CHUNK)]
        self.weights = _at_start(1, x.shape[1], 1.0)
        self.slopes = [_at_start(each.labels, len(each.columns), each.level_sd) for each in groupings]
        for grouping, slopes in zip(groupings, self.slopes, strict=True):
            slopes.prior_mean = np.zeros_like(slopes.value)
            slopes.prior_mean[:, 0] = grouping.level_mean
        self.log_likelihood = self.log_likelihood_at(offset)

    def solve(self) -> bool:
        """Fit, and say whether the search converged."""
        small = TOLERANCE * self.total(len(self.y))
        for done in range(MOST_ROUNDS):
            gain, variances = 0.0, []
            for grouping, slopes in zip(self.groupings, self.slopes, strict=True):
                gain += self._move(grouping, slopes, *self._newton(grouping, slopes, done in POOLING_ROUNDS))
                variances.append(self.weights.variance)
            # Each was taken with the other groupings' slopes held, so the largest is the nearest.
            self.weights.variance = np.max(variances, axis=0)
            if done >= POOLING_ROUNDS[-1] and gain < small:
                return True
        return False

    def log_likelihood_at(self, logit: np.ndarray) -> float:
        softplus = np.maximum(logit, 0) + np.log1p(np.exp(-np.abs(logit)))
        return float(self.total(np.sum(self.y * logit - softplus)))

    def _design(self, grouping: Grouping, rows: slice) -> csr_array:
        """The slopes' design, `[rows, labels * columns]`."""
        own, width = self.x[rows].take(grouping.columns, axis=1).astype(float), len(grouping.columns)
        places = grouping.codes[rows, None] * width + np.arange(width, dtype=np.int32)
        starts = np.arange(0, own.size + 1, width, dtype=np.int32)
        return csr_array((own.ravel(), places.ravel(), starts), (len(own), grouping.labels * width))

    def _sums(self, grouping: Grouping) -> tuple[np.ndarray, np.ndarray]:
        """The information between the weights and themselves, and between the slopes and the weights.

        The score follows as a last column.
        """
        shared: Any = 0
        by_label: Any = 0
        for rows in self.chunks:
            x, p = self.x[rows], expit(self.logit[rows])
            weighted = np.empty((len(x), x.shape[1] + 1))
            np.multiply(x, (p * (1 - p))[:, None], out=weighted[:, :-1])
            weighted[:, -1] = self.y[rows] - p
            shared += x.T @ weighted
            by_label += self._design(grouping, rows).T @ weighted
        return self.total(shared), self.total(by_label).reshape(grouping.labels, len(grouping.columns), -1)

    def _newton(self, grouping: Grouping, slopes: Effects, pooling: bool) -> tuple[np.ndarray, np.ndarray]:
        """The steps in the weights and the slopes. With `pooling`, the priors move first."""
        shared, by_label = self._sums(grouping)
        weights, own, score = self.weights, by_label[:, :, grouping.columns], by_label[:, :, -1].copy()

        def steps() -> tuple[np.ndarray, np.ndarray]:
            inverse = np.linalg.inv(own + np.diag(1 / slopes.prior_variance))
            by_label[:, :, -1] = score - slopes.pull()
            solved = inverse @ by_label
            left = shared - np.tensordot(by_label, solved, ((0, 1), (0, 1)))[:-1]
            covariance = np.linalg.inv(left[:, :-1] + np.diag(1 / weights.prior_variance))
            step = (left[:, -1] - weights.pull()) @ covariance
            weights.variance, slopes.variance = covariance.diagonal()[None], inverse.diagonal(0, 1, 2)
            return step, solved @ np.r_[-step[0], 1]

        for _ in range(2 * pooling):
            step, by_slope = steps()
            weights.pool(step, USUAL_WEIGHT_SD, None)
            slopes.pool(by_slope, USUAL_SLOPE_SD, 0)
        return steps()

    def _move(self, grouping: Grouping, slopes: Effects, step: np.ndarray, by_slope: np.ndarray) -> float:
        """Take as much of the steps as raises the log posterior, and return the gain."""
        change = np.concatenate(
            [self.x[rows] @ step[0] + self._design(grouping, rows) @ by_slope.ravel() for rows in self.chunks]
        )
        before = self.log_likelihood - self.weights.penalty(0 * step) - slopes.penalty(0 * by_slope)
        for share in 0.5 ** np.arange(MOST_HALVINGS):
            after = self.log_likelihood_at(logit := self.logit + share * change)
            gain = after - self.weights.penalty(share * step) - slopes.penalty(share * by_slope) - before
            if gain >= 0:
                self.logit, self.log_likelihood = logit, after
                self.weights.value += share * step
                slopes.value += share * by_slope
                return gain
        return 0.0


def _at_start(labels: int, columns: int, level_sd: float) -> Effects:
    return Effects(np.zeros((labels, columns)), np.r_[level_sd, np.full(columns - 1, START_SD)] ** 2)
