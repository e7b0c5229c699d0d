"""Fitting the growth model's curve: Elo ratings, their ranks, and a local regression at each iteration."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit

from eigm.contract.params import Normal
from eigm.data.lanes import pad, round_up
from eigm.data.processes import Processes
from eigm.data.responses import Responses
from eigm.fitting.blocks import aligned_zeros, parts_of, shared_mesh
from eigm.inference import local
from eigm.inference.devices.compiled import jit
from eigm.inference.devices.sharding import add_blocks, mesh_for, put_own
from eigm.inference.devices.threads import in_threads
from eigm.inference.logistic import log_bernoulli, log_bernoulli_of
from eigm.inference.methods import MAP, PointEstimate
from eigm.models.growth.iterations import ByIteration
from eigm.models.growth.ranks import Knots, Quantile, rank_blocks
from eigm.scoring.tracing import BLOCK_ANSWERS

LEAST_LEARNERS = 10  # the curve ends at the last iteration that this many reach
ENOUGH_LEARNERS = 50  # with priors, the kernel widens where fewer remain
FLAT_SCALE = 1e3  # a "flat" prior: it moves no finite estimate, and keeps an infinite one finite
PRIOR_SCALES = {"start": 2.0, "mean": 2.0, "sd": 1.0}

# For "start", "mean" or "sd", a prior in place of the default, which is centred on plain Elo's value.
Priors = Mapping[str, Normal | None]
Ratings = tuple[np.ndarray, ...]  # one array for each part of a cohort, by iteration


@dataclass(frozen=True, eq=False)
class Cohort:
    """A log by iteration, in blocks of whole learners."""

    parts: list[ByIteration]  # this process's blocks, less any empty ones at the end
    sizes: np.ndarray  # [blocks, iterations]: the learners in every process's blocks
    processes: Processes
    mesh: Mesh | None

    @classmethod
    def of(cls, log: Responses, difficulty: Callable[[Responses], np.ndarray]) -> Cohort:
        count, runs = parts_of(log, BLOCK_ANSWERS)
        parts = list(in_threads(lambda run: ByIteration.of(run, difficulty(run)), runs))
        longest = log.processes.max(max(len(part.n) for part in parts))
        sizes = log.processes.concatenate(pad(np.array([pad(part.n, longest) for part in parts]), count))
        return cls(parts, sizes, log.processes, shared_mesh(log.processes) or mesh_for(count))

    @cached_property
    def n(self) -> np.ndarray:
        """The learners at each iteration."""
        return self.sizes.sum(axis=0)

    @cached_property
    def iterations(self) -> int:
        """The length of the curve."""
        return int((self.n >= min(LEAST_LEARNERS, self.n[0])).sum())

    @cached_property
    def someone_left(self) -> np.ndarray:
        """Whether each iteration of the curve is some learner's last."""
        return (np.r_[self.n[1:], 0] < self.n)[: self.iterations]

    @cached_property
    def first_answers(self) -> np.ndarray:
        """`[2, learners]`: their difficulties and outcomes."""
        own = [np.stack([part.difficulty[: part.n[0]], part.y[: part.n[0]]]) for part in self.parts]
        return np.hstack(self.processes.gather(np.hstack(own)))

    def start(self, priors: Priors) -> float:
        """The one ability that best explains all first answers."""
        difficulty, y = self.first_answers
        centre, scale = _prior(priors, "start", difficulty.mean())
        ability = difficulty.mean()
        for _ in range(200):
            p = expit(ability - difficulty)
            step = ((y - p).sum() - (ability - centre) / scale**2) / ((p * (1 - p)).sum() + scale**-2)
            ability += np.sign(step) * np.log1p(abs(step))  # damped as in `newton_step`
            if abs(step) < 1e-10:
                break
        return float(ability)

    def ratings(self, start: float, k: float) -> tuple[Ratings, Ratings]:
        """Elo before and after each answer."""
        if len(self.parts) == 1:
            before, after = self.parts[0].ratings(start, k)
            return (before,), (after,)
        # The memory of one large array goes back to the system when it is let go. That of many small ones may not.
        cuts = np.cumsum([part.ends[-1] for part in self.parts])
        befores, afters = (tuple(np.split(np.empty(cuts[-1]), cuts[:-1])) for _ in range(2))

        def fill(b: int) -> None:
            befores[b][:], afters[b][:] = self.parts[b].ratings(start, k)

        list(in_threads(fill, range(len(self.parts))))
        return befores, afters

    def _blank(self, dtype: Any) -> np.ndarray:
        room = round_up(self.sizes.sum(axis=1).max() + local.CHUNK)
        return aligned_zeros((len(self.sizes) // self.processes.count, room), dtype)

    def points(self, z: np.ndarray, windows: local.Windows) -> local.Points:
        """The answers with the `z` from `rank`, on the cohort's devices."""
        offset, y, weight, position = map(self._blank, (z.dtype, z.dtype, bool, np.int32))
        ends = np.zeros((len(z), round_up(max(windows.last.max() + 1, len(windows.last)))), int)

        def fill(b: int) -> None:
            part, size = self.parts[b], self.parts[b].ends[-1]
            offset[b, :size], y[b, :size], weight[b, :size] = part.difficulty[:size], part.y[:size], True
            position[b, :size] = np.repeat(np.arange(len(part.n), dtype=np.int32), part.n)
            ends[b] = part.ends.take(np.arange(ends.shape[1]), mode="clip")

        list(in_threads(fill, range(len(self.parts))))
        return put_own(local.Points(z, offset, y, weight, position, ends), self.mesh)

    def weights(self, kept: np.ndarray) -> Any:
        """The points' weights where only the `kept[learners]` of this process count."""
        weight = self._blank(bool)
        own = np.split(kept, np.cumsum([part.n[0] for part in self.parts]))
        for row, part, its_learners in zip(weight, self.parts, own, strict=False):
            row[: part.ends[-1]] = part.spread(its_learners)
        return put_own(weight, self.mesh)

    def bandwidths(self, bandwidth: float, widen: bool) -> np.ndarray:
        n = self.n[: self.iterations]
        return bandwidth * np.sqrt(np.maximum(1, widen * ENOUGH_LEARNERS / n))

    def rank(
        self, before: Ratings, bandwidths: np.ndarray, quantile: Quantile, dtype: Any = np.float32
    ) -> tuple[np.ndarray, Knots]:
        """`z[blocks, points]` and the knots at every iteration that some window reaches, and one past the curve."""
        reached = np.max(np.arange(self.iterations) + local.KERNEL_REACH * bandwidths)
        z, sizes = self._blank(dtype), self.sizes[:, : max(int(reached), self.iterations) + 1]
        return z, rank_blocks(before, sizes, quantile, self.processes, z)

    def rank_again(self, after: Ratings, quantile: Quantile) -> Knots | None:
        """The knots after the answer, at the iterations where someone left."""
        left, count = self.someone_left, self.iterations
        if not left.any():
            return None
        chosen = (np.repeat(left[: len(part.n)], part.n[:count]) for part in self.parts)
        ratings = [own[: len(mask)][mask] for own, mask in zip(after, chosen, strict=True)]
        return rank_blocks(ratings, self.sizes[:, :count][:, left], quantile, self.processes)

    def _mean_and_spread(self, after: Ratings) -> np.ndarray:
        """`[iterations, 2]`, of plain Elo."""
        count, centre = self.iterations, self.processes.max(after[0][0])

        def sums(b: int) -> np.ndarray:
            ends = self.parts[b].ends[: count + 1]
            centred = after[b][: ends[-1]] - centre
            return pad(
                np.stack([np.add.reduceat(each, ends[:-1]) for each in (centred, centred**2)], 1), count
            )

        mean, square = self.processes.sum(sum(in_threads(sums, range(len(after))))).T / self.n[:count]
        return np.stack([mean + centre, np.sqrt(np.maximum(square - mean**2, 0))], axis=1)

    def windows(
        self, after: Ratings, bandwidths: np.ndarray, priors: Priors
    ) -> tuple[np.ndarray, local.Windows]:
        """A line to start from at each iteration, which is plain Elo's mean and spread, and its window."""
        start, position = self._mean_and_spread(after), np.arange(self.iterations)
        centre, scale = np.empty((2, *start.shape))
        for i, name in enumerate(("mean", "sd")):
            centre[:, i], scale[:, i] = _prior(priors, name, start[:, i])
        reach = np.minimum(local.KERNEL_REACH * bandwidths, len(self.n)).astype(int)
        first, last = (np.clip(position + side, 0, len(self.n)) for side in (-reach, reach + 1))
        size = round_up(self.iterations)
        fields = (
            (position.astype(float), 0),
            (bandwidths, 1),
            (first, 0),
            (last, 0),
            (centre, 0),
            (scale**-2, 1),
        )
        return pad(start, size), local.Windows(*(pad(field, size, fill) for field, fill in fields))

    def fit(
        self, start: np.ndarray, windows: local.Windows, points: local.Points, method: PointEstimate
    ) -> local.Lines:
        """The padded curve. It is computed in the background until its arrays are read."""
        return local.fit_lines(
            method.optimizer, self.mesh, start, windows, points, method.tolerance, method.max_steps
        )

    def rough_curve(self, start: np.ndarray, windows: local.Windows, points: local.Points) -> np.ndarray:
        """A start that saves passes over the windows: each iteration fitted alone, and then smoothed."""
        count = self.iterations
        alone = windows._replace(
            first=pad(np.arange(count), len(start)),
            last=pad(np.arange(count) + 1, len(start)),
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
        return _on_curve(self.mesh, curve, self.iterations, points)

    def log_likelihood_past_curve(self, line: np.ndarray, after: Ratings, again: Knots, k: float) -> float:
        """That of the later answers, under plain Elo from the abilities that the last `line` gives."""
        count, last, total = self.iterations, slice(again.ends[-2], None), 0.0
        for part, own in zip(self.parts, after, strict=True):
            if len(part.n) > count:
                z = np.interp(own[part.ends[count - 1] :][: part.n[count]], again.rating[last], again.z[last])
                past = slice(part.ends[count], part.ends[-1])
                p = expit(part.ratings(line[0] + line[1] * z, k, since=count)[0] - part.difficulty[past])
                total += float(log_bernoulli_of(p, part.y[past], np).sum())
        return float(self.processes.sum(total))


def _prior(priors: Priors, name: str, default_centre: Any) -> Normal:
    if name not in priors:
        return Normal(default_centre, PRIOR_SCALES[name])
    return priors[name] or Normal(default_centre, FLAT_SCALE)


@partial(jit, static_argnums=0)
def _on_curve(mesh: Mesh | None, curve: Any, iterations: Any, points: local.Points) -> jax.Array:
    def of_block(curve: jax.Array, block: local.Points) -> jax.Array:
        logit = curve[block.position, 0] + curve[block.position, 1] * block.z - block.offset
        counted = block.weight & (block.position < iterations)
        return jnp.where(counted, log_bernoulli(logit, block.y), 0).sum(dtype=float)

    return add_blocks(of_block, curve.astype(points.z.dtype), points, mesh)
