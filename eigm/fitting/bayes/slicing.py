"""LFKT's sampler (Khajah et al.): a model's posterior as blocks for the slice kernel.

A sweep moves all learners at once, then each table whose rows are independent (skills, items, iterations), then
what is left, one number at a time. Plain coordinates would crawl along the ridges, so the warm-up's metric turns
them: a skill's parameters are decorrelated and take the skill's own items with them, and a single number takes
along everything that is correlated with it. Last, each pool's mean and spread move with its members held, which
reads no answer (Yu and Meng's interweaving).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eigm.contract.protocols import ByLabel, as_protocol
from eigm.contract.rows import Context, only_skill
from eigm.data.responses import Responses
from eigm.fitting.bayes.density import UNITS, Density
from eigm.fitting.bayes.pools import Pools
from eigm.inference.mcmc.chains import Record, Target
from eigm.inference.mcmc.metric import Metric
from eigm.inference.slice import Block, SliceKernel, SliceState

WHOLE = None  # the block in which the whole position is one part


@dataclass(frozen=True)
class Layout:
    """A block's parts. A part's `own` coordinates each lead one move, and the others of the part follow."""

    own: np.ndarray  # [parts, moves], -1 for none
    part: np.ndarray  # [size], -1 for none

    def directions(self, metric: Metric) -> np.ndarray:
        """Along a part's principal axes, and where it has several, along its own coordinates too: tails do."""
        rounds = min(self.own.shape[1], 2)
        directions = np.zeros((rounds, self.own.shape[1], len(self.part)))
        members = np.argsort(self.part, kind="stable")
        starts = np.searchsorted(self.part[members], np.arange(len(self.own) + 1))
        for part in np.flatnonzero((self.own >= 0).any(axis=1)):
            among, own = members[starts[part] : starts[part + 1]], self.own[part][self.own[part] >= 0]
            leading = np.searchsorted(among, own)
            columns = np.linalg.solve(metric.precision_among(among), np.eye(len(among))[:, leading])
            variance, axes = np.linalg.eigh(columns[leading])
            precision = axes / variance @ axes.T
            turns = axes / np.sqrt(variance), precision / np.sqrt(np.diag(precision))
            for moves, turn in zip(directions, turns, strict=False):
                moves[: len(own), among] = (columns @ turn).T
        return directions.reshape(-1, len(self.part))


def _by_label(dim: str, density: Density, key: jax.Array, x: jax.Array) -> Any:
    """Each label's log-likelihood as a function of the values, or `None` where labels share terms."""
    model, values = as_protocol(ByLabel, density.problem.model), density.values_and_prior(x)[0]
    effects = density.effects_and_prior(x, values)[0]
    keys = jax.random.split(key, len(density.problem.blocks["learner"]))
    hidden = density.over_blocks(partial(model.draw_states, dim, values), keys, effects)

    def by_block(values: Any, effects: Any, hidden: Any, block: Any) -> Any:
        return model.log_likelihood_by(dim, values, effects, block | hidden)

    return lambda values: jax.tree.map(
        lambda terms: terms.sum(axis=0), density.over_blocks(partial(by_block, values), effects, hidden)
    )


def _given(dim: str | None, density: Density, part: jax.Array, key: jax.Array, x: jax.Array) -> Any:
    """A block's density, by part. What the block cannot change is worked out once."""
    if dim is WHOLE:
        return lambda x: density.log_density(x)[None]
    if dim == UNITS:
        values = density.values_and_prior(x)[0]

        def by_unit(x: jax.Array) -> jax.Array:
            effects, prior = density.effects_and_prior(x, values)
            fit = density.over_blocks(partial(density.problem.model.log_likelihood, values), effects)
            return (fit + prior).ravel()

        return by_unit
    likelihood = _by_label(dim, density, key, x)

    def by_label(x: jax.Array) -> jax.Array:
        values, priors = density.values_and_prior(x)
        total = likelihood(values)
        place = density.joined_places
        return total + jax.ops.segment_sum(priors, jnp.where(place >= 0, part[place], -1), len(total))

    return by_label


@dataclass(frozen=True)
class _Sweep:
    dims: tuple[str | None, ...]
    skipped: int  # how many of the whole's moves are left out, at random

    def __call__(self, tuning: Any, state: SliceState) -> tuple[SliceState, Record]:
        density, moves, pools = tuning
        key, choice = jax.random.split(state.key)
        if self.skipped:
            part, directions = moves[-1]
            moves = [
                *moves[:-1],
                (part, directions[jax.random.permutation(choice, len(directions))[self.skipped :]]),
            ]
        blocks = [
            Block(partial(_given, dim, density, part), part, directions)
            for dim, (part, directions) in zip(self.dims, moves, strict=True)
        ]
        state = SliceKernel(blocks).sample(state._replace(key=key))
        if pools is not None:
            state = pools.move(density, state)
        return state, {"x": state.x, "n_evaluations": state.evaluations}


@dataclass(frozen=True)
class Slicer:
    """The slice sampler of a model's posterior, for `Chains`."""

    layouts: dict[str, Layout]
    summaries: np.ndarray  # [count, size]: the sums of coordinates that lead the moves of the whole
    pools: Pools | None

    @classmethod
    def of(cls, density: Density, log: Responses, context: Context) -> Slicer:
        size, params = len(density.spare), density.problem.params
        tables: dict[Any, list[np.ndarray]] = {}
        for name, place in density.places.items():
            if name == UNITS:
                tables[UNITS] = list(place.reshape(-1, place.shape[-1]).T)
            elif params[name].free.any():
                tables.setdefault(params[name].dim, []).append(place.ravel())
        layouts, groups = {}, []
        for dim, columns in tables.items():
            own = np.stack(columns, axis=1)
            if dim is None or (dim != UNITS and not _independent(dim, density)):
                groups += list(own[own >= 0][:, None])
                continue
            part = np.full(size, -1, np.int32)
            part[own[own >= 0]] = np.nonzero(own >= 0)[0]
            for place in tables.get("item", []) if dim == "skill" else []:
                items = np.flatnonzero(place >= 0)
                part[place[items]] = only_skill(log, context)[items]
            layouts[dim] = Layout(own, part)
            groups += [column[column >= 0] for column in columns if dim != "skill"]
        summaries = np.zeros((len(groups), size))
        for summary, group in zip(summaries, groups, strict=True):
            summary[group] = 1
        return cls(layouts, summaries, Pools.of(params))

    @property
    def step(self) -> _Sweep:
        # Moves of the whole are dear, and the pools' own moves do most of their parameters' work.
        skipped = 0 if self.pools is None else 2 * np.count_nonzero(self.pools.directions) // 3
        return _Sweep((*self.layouts, WHOLE), int(skipped))

    def begin(
        self, target: Target, metric: Metric, positions: np.ndarray, keys: Any, states: Any, warming: bool
    ) -> tuple[Any, list[SliceState]]:
        spare = np.asarray(target.data.spare)
        moves = [(layout.part, layout.directions(metric)) for layout in self.layouts.values()]
        along = metric.covariance_times(self.summaries)
        variance, axes = np.linalg.eigh(along @ self.summaries.T)
        moves.append((np.zeros(len(spare), np.int32), (axes / np.sqrt(variance)).T @ along * ~spare))
        states = [
            SliceState(x * ~spare, key, np.zeros((), int)) for x, key in zip(positions, keys, strict=True)
        ]
        return (target.data, moves, self.pools), states


def _independent(dim: str, density: Density) -> bool:
    def by_label(density: Density, x: jax.Array) -> Any:
        return _by_label(dim, density, jax.random.key(0), x)(density.values_and_prior(x)[0])

    return jax.eval_shape(by_label, density, np.zeros(len(density.spare))) is not None
