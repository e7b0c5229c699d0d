"""How good predictions are, and how sure that is. Everything here takes plain arrays.

An outcome `y` between 0 and 1 counts as a right answer of weight `y` and a wrong one of weight `1 - y`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

BINS = 10
SMALLEST_PROBABILITY = np.finfo(float).eps
CELLS_AT_ONCE = 1 << 20  # answers x resamples, which bounds the bootstrap's memory
FEWEST_AT_ONCE = 8


class Statistic(Protocol):
    """From how often each unit is drawn, `counts[units, resamples]`, to a value for each resample."""

    def __call__(self, counts: np.ndarray, /) -> np.ndarray: ...


class Auc:
    """The chance that a right answer was given a higher `p` than a wrong one, with ties as half.

    The answers are sorted once. A resample only reweights them, so it costs one running sum.
    """

    def __init__(self, y: np.ndarray, p: np.ndarray, unit: np.ndarray) -> None:
        order = np.argsort(p)
        right, wrong = order[y[order] > 0], order[y[order] < 1]
        self.wrong_unit, self.wrong_share = unit[wrong], 1 - y[wrong, None]
        self.right_of_unit = np.bincount(unit, y)
        below = np.concatenate([np.searchsorted(p[wrong], p[right], side) for side in ("left", "right")])
        self.beats = csr_array(
            (np.tile(y[right] / 2, 2), (np.tile(unit[right], 2), below)),
            shape=(len(self.right_of_unit), len(wrong) + 1),
        )

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        wrong_below = np.zeros((len(self.wrong_unit) + 1, counts.shape[1]))
        np.multiply(counts[self.wrong_unit], self.wrong_share, out=wrong_below[1:])
        np.cumsum(wrong_below, axis=0, out=wrong_below)
        wins = np.einsum("ur,ur->r", counts, self.beats @ wrong_below)
        return _ratio(wins, _total(self.right_of_unit, counts) * wrong_below[-1])


class Mean:
    """The mean of a term for each answer, or its square root. Missing terms are left out."""

    def __init__(self, terms: np.ndarray, unit: np.ndarray, *, root: bool = False) -> None:
        known = ~np.isnan(terms)
        self.total, self.size = np.bincount(unit, np.where(known, terms, 0)), np.bincount(unit, known)
        self.root = root

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        mean = _ratio(_total(self.total, counts), _total(self.size, counts))
        return np.sqrt(mean) if self.root else mean


class CalibrationError:
    """The gap between the mean prediction and the mean outcome, averaged over the predictions' deciles."""

    def __init__(self, y: np.ndarray, p: np.ndarray, unit: np.ndarray) -> None:
        self.gap, self.size = csr_array((y - p, (_bins(p), unit))), np.bincount(unit)

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        return np.abs(self.gap @ counts).sum(axis=0) / _total(self.size, counts)


def of_predictions(y: np.ndarray, p: np.ndarray, unit: np.ndarray) -> dict[str, Statistic]:
    """The statistics of predictions `p[answers]`, where `unit[answers]` numbers what is resampled from 0."""
    clipped = np.clip(p, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
    return {
        "auc": Auc(y, p, unit),
        "log_loss": Mean(-y * np.log(clipped) - (1 - y) * np.log1p(-clipped), unit),
        "rmse": Mean((y - p) ** 2, unit, root=True),
        "calibration": CalibrationError(y, p, unit),
    }


def of_abilities(reference: np.ndarray, ability: np.ndarray, unit: np.ndarray) -> dict[str, Statistic]:
    error = ability - reference
    return {"ability_rmse": Mean(error**2, unit, root=True), "ability_bias": Mean(error, unit)}


def bootstrap(
    statistics: Mapping[Any, Statistic], units: int, resamples: int, seed: int, answers: int
) -> pd.DataFrame:
    """A column for each statistic: row 0 is of the sample itself, and the rest of the same resamples."""
    rng = np.random.default_rng(seed)
    at_once = max(CELLS_AT_ONCE // answers, FEWEST_AT_ONCE)
    parts = []
    for first in range(0, resamples + 1, at_once):
        drawn = [
            np.bincount(rng.integers(units, size=units), minlength=units) if row else np.ones(units, int)
            for row in range(first, min(first + at_once, resamples + 1))
        ]
        counts = np.array(drawn).T.astype(float, order="C")
        parts.append(np.column_stack([statistic(counts) for statistic in statistics.values()]))
    return pd.DataFrame(np.concatenate(parts), columns=pd.Index(list(statistics)))


def with_interval(name: str, values: pd.Series) -> dict[str, float]:
    """A column of `bootstrap` as its estimate and 95% percentile interval."""
    low, high = values.iloc[1:].quantile([0.025, 0.975])
    return {name: values.iloc[0], f"{name}_low": low, f"{name}_high": high}


def score(
    correct: ArrayLike, p: ArrayLike, learners: ArrayLike | None = None, *, resamples: int = 0, seed: int = 0
) -> pd.Series:
    """AUC, log loss, RMSE and calibration error of any predictions. Blank outcomes are left out.

    With `resamples`, each has a 95% bootstrap interval over `learners`, or over answers if none are given.
    """
    y, p = np.asarray(correct, float), np.asarray(p, float)
    unit = np.arange(y.size) if learners is None else np.asarray(learners)
    if y.ndim != 1 or not y.shape == p.shape == unit.shape or np.isnan(y).all():
        raise ValueError("outcomes, predictions and learners need one entry an answer, and some outcome")
    y, p, unit = (each[~np.isnan(y)] for each in (y, p, unit))
    if not ((np.r_[y, p] >= 0) & (np.r_[y, p] <= 1)).all():
        raise ValueError("outcomes and predictions must lie between 0 and 1")
    unit, names = pd.factorize(unit, use_na_sentinel=False)
    drawn = bootstrap(of_predictions(y, p, unit), len(names), resamples, seed, len(y))
    if not resamples:
        return drawn.iloc[0].rename(None)
    return pd.Series(
        {key: value for name in drawn for key, value in with_interval(name, drawn[name]).items()}
    )


def calibration_curve(y: np.ndarray, p: np.ndarray) -> pd.DataFrame:
    """The mean prediction and the mean outcome in each decile of the predictions."""
    return pd.DataFrame({"predicted": p, "observed": y}).groupby(_bins(p)).mean()


def ability_errors(reference: ArrayLike, ability: ArrayLike, group: ArrayLike = 0) -> pd.DataFrame:
    """The abilities' RMSE, bias and Spearman correlation in each group, and the number `n` of pairs."""
    columns = {"reference": reference, "ability": ability, "group": group}
    pairs = pd.DataFrame({name: np.asarray(column) for name, column in columns.items()}).dropna()
    by = pairs.pop("group")
    error = pairs["ability"] - pairs["reference"]
    ranks = pairs.groupby(by).rank()
    ranks -= ranks.groupby(by).transform("mean")
    spread = np.sqrt((ranks**2).groupby(by).sum().prod(axis=1))
    return pd.DataFrame(
        {
            "rmse": np.sqrt((error**2).groupby(by).mean()),
            "bias": error.groupby(by).mean(),
            "spearman": ranks.prod(axis=1).groupby(by).sum() / spread.where(spread > 0),
            "n": error.groupby(by).size(),
        }
    )


def _bins(p: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.percentile(p, np.linspace(0, 1, BINS + 1)[1:-1] * 100), p)


def _total(of_unit: np.ndarray, counts: np.ndarray) -> np.ndarray:
    # Not `@`: BLAS would wake its threads for each small product, which costs more than the product.
    return np.einsum("u,ur->r", of_unit, counts)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.nan)
