"""Fitting the growth model's curve: Elo ratings, their ranks, and a local regression at each iteration."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit

from eigm.core.params import Normal
from eigm.data.lanes import pad, round_up
from eigm.data.responses import Responses, stable_order
from eigm.inference import local
from eigm.inference.compiled import entry_point
from eigm.inference.logistic import log_bernoulli
from eigm.inference.methods import MAP, PointEstimate
from eigm.models.elo import elo_step
from eigm.models.ranks import Quantile, Ranking, rank

LEAST_LEARNERS = 10  # the curve ends at the last iteration that this many reach
ENOUGH_LEARNERS = 50  # with priors, the kernel widens where fewer remain
FLAT_SCALE = 1e3  # a "flat" prior: it moves no finite estimate, and keeps an infinite one finite
PRIOR_SCALES = {"start": 2.0, "mean": 2.0, "sd": 1.0}

# For "start", "mean" or "sd", a prior in place of the default, which is centred on plain Elo's value.
Priors = Mapping[str, Normal | None]


@dataclass(frozen=True, eq=False)
class Cohort:
    """A log by iteration. Learners are in order of length, so those at an iteration are the first `n` of them."""

    n: np.ndarray  # [iterations]
    answer: np.ndarray  # each answer's position in the log
    points: local.Points  # without z

    @classmethod
    def of(cls, log: Responses, difficulty: np.ndarray) -> Cohort:
        lengths = log.lengths
        n = np.cumsum(np.bincount(lengths)[::-1])[::-1][1:]
        iteration = np.repeat(np.arange(len(n), dtype=np.int32), n)
        seat = np.arange(log.size) - np.repeat(np.cumsum(n) - n, n)
        answer = log.starts[stable_order(len(n) - lengths)][seat] + iteration
        columns = difficulty[answer], log.correct[answer], np.ones(log.size, bool), iteration
        return cls(
            n, answer, local.Points(None, *(pad(each, round_up(log.size + local.CHUNK)) for each in columns))
        )

    @cached_property
    def iterations(self) -> int:
        """The length of the curve."""
        return int((self.n >= min(LEAST_LEARNERS, self.n[0])).sum())

    @cached_property
    def ends(self) -> np.ndarray:
        """Where each iteration's answers begin, and at the end their number."""
        return np.r_[0, np.cumsum(self.n)]

    def start(self, priors: Priors) -> float:
        """The one ability that best explains all first answers."""
        difficulty, y = self.points.offset[: self.n[0]], self.points.y[: self.n[0]]
        centre, scale = _prior(priors, "start", difficulty.mean())
        ability = difficulty.mean()
        for _ in range(200):
            p = expit(ability - difficulty)
            step = ((y - p).sum() - (ability - centre) / scale**2) / ((p * (1 - p)).sum() + scale**-2)
            ability += np.sign(step) * np.log1p(abs(step))  # damped as in `newton`
            if abs(step) < 1e-10:
                break
        return float(ability)

    def ratings(self, start: Any, k: float, since: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Elo before and after each answer, by iteration. `start` holds the ratings before iteration `since`."""
        # Each step moves up to `width` learners of one iteration.
        width = min(1024, 4 ** (int(self.ends[-1] // len(self.n)).bit_length() + 1 >> 1))
        steps = -(-self.n[since:] // width)
        seat = width * (np.arange(steps.sum()) - np.repeat(np.cumsum(steps) - steps, steps))
        moves = pad(
            np.stack([seat, seat + np.repeat(self.ends[since:-1], steps)], axis=1), round_up(len(seat), 64)
        )
        rating = pad(np.full(self.n[since], start), round_up(self.n[0] + width))
        both = _run_elo(width, rating, moves, len(seat), self.points.offset, self.points.y, k)
        return np.asarray(both[0])[self.ends[since] : self.ends[-1]], np.asarray(both[1])[
            self.ends[since] : self.ends[-1]
        ]

    def with_z(self, z: np.ndarray, dtype: Any = np.float32) -> local.Points:
        points = self.points._replace(offset=self.points.offset.astype(dtype), y=self.points.y.astype(dtype))
        return points._replace(z=pad(z.astype(dtype), len(points.y)))

    def bandwidths(self, bandwidth: float, widen: bool) -> np.ndarray:
        n = self.n[: self.iterations]
        return bandwidth * np.sqrt(np.maximum(1, widen * ENOUGH_LEARNERS / n))

    def rank(self, ratings: np.ndarray, bandwidths: np.ndarray, quantile: Quantile) -> Ranking:
        """The ranking at every iteration that some window reaches, and at least one past the curve."""
        reached = np.max(np.arange(self.iterations) + local.KERNEL_REACH * bandwidths)
        sizes = self.n[: max(int(reached), self.iterations) + 1]
        return rank(ratings[: sizes.sum()], sizes, quantile)

    def windows(
        self, after: np.ndarray, bandwidths: np.ndarray, priors: Priors
    ) -> tuple[np.ndarray, local.Windows]:
        """A line to start from at each iteration, which is plain Elo's mean and spread, and its window."""
        n, position = self.n[: self.iterations], np.arange(self.iterations, dtype=float)
        centred = after[: n.sum()] - after[0]
        mean, square = (np.add.reduceat(power, self.ends[: len(n)]) / n for power in (centred, centred**2))
        start = np.stack([mean + after[0], np.sqrt(np.maximum(square - mean**2, 0))], axis=1)
        centre, scale = np.empty((2, *start.shape))
        for i, name in enumerate(("mean", "sd")):
            centre[:, i], scale[:, i] = _prior(priors, name, start[:, i])
        reach = np.minimum(local.KERNEL_REACH * bandwidths, len(self.n)).astype(int)
        first, last = (
            self.ends[np.clip(np.arange(len(n)) + side, 0, len(self.n))] for side in (-reach, reach + 1)
        )
        size = round_up(self.iterations)
        fields = (position, 0), (bandwidths, 1), (first, 0), (last, 0), (centre, 0), (scale**-2, 1)
        return pad(start, size), local.Windows(*(pad(field, size, fill) for field, fill in fields))

    def fit(
        self, start: np.ndarray, windows: local.Windows, points: local.Points, method: PointEstimate
    ) -> local.Lines:
        """The padded curve. It is computed in the background until its arrays are read."""
        return local.fit_lines(method.optimizer, start, windows, points, method.tolerance, method.max_steps)

    def rough_curve(self, start: np.ndarray, windows: local.Windows, points: local.Points) -> np.ndarray:
        """A start that saves passes over the windows: each iteration fitted alone, and then smoothed."""
        count = self.iterations
        alone = windows._replace(
            first=pad(self.ends[:count], len(start)),
            last=pad(self.ends[1 : count + 1], len(start)),
            prior_precision=np.full_like(start, 0.3),
        )
        curve, hessian = (
            np.asarray(each)[:count] for each in self.fit(start, alone, points, MAP(max_steps=2))[:2]
        )
        both = np.concatenate([hessian, hessian @ curve[:, :, None]], axis=2)
        both = gaussian_filter1d(both, min(windows.bandwidth[0], count), axis=0, mode="constant")
        curve = np.linalg.solve(both[:, :, :2], both[:, :, 2:])[:, :, 0]
        return pad(np.maximum(curve, [-np.inf, 0]), len(start))

    def log_likelihood(self, curve: Any, points: local.Points) -> jax.Array:
        """That of the answers up to the end of the curve, under `mean + sd z`."""
        return _on_curve(curve, self.iterations, points)


def _prior(priors: Priors, name: str, default_centre: Any) -> Normal:
    if name not in priors:
        return Normal(default_centre, PRIOR_SCALES[name])
    return priors[name] or Normal(default_centre, FLAT_SCALE)


@entry_point
def _on_curve(curve: Any, iterations: Any, points: local.Points) -> jax.Array:
    curve = curve.astype(points.z.dtype)
    logit = curve[points.position, 0] + curve[points.position, 1] * points.z - points.offset
    return jnp.where(points.weight & (points.position < iterations), log_bernoulli(logit, points.y), 0).sum(
        dtype=float
    )


@partial(entry_point, static_argnums=0)
def _run_elo(
    width: int, rating: Any, moves: Any, count: Any, difficulty: Any, y: Any, k: Any
) -> tuple[Any, Any]:
    """Ratings before and after each answer. A move names the first of `width` learners and of their answers.

    A move may run past its iteration. What it then writes belongs to learners who have left, or to answers that
    a later move writes again.
    """
    read, write = (
        partial(lax.dynamic_slice_in_dim, slice_size=width),
        partial(lax.dynamic_update_slice_in_dim, axis=0),
    )

    def step(i: Any, carry: Any) -> Any:
        (rating, before, after), (seat, answer) = carry, moves[i]
        before = write(before, read(rating, seat), answer)
        after = write(
            after, elo_step(read(before, answer), read(difficulty, answer), read(y, answer), k), answer
        )
        return write(rating, read(after, answer), seat), before, after

    return lax.fori_loop(0, count, step, (rating, jnp.zeros_like(y), jnp.zeros_like(y)))[1:]
