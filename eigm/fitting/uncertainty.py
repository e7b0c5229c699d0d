"""Standard errors and intervals of point estimates."""

from collections.abc import Mapping, Sequence
from itertools import starmap, zip_longest
from typing import Any, NamedTuple

import jax
import numpy as np

from eigm.contract import params as scales
from eigm.contract.params import Link, Values
from eigm.data.lanes import pad
from eigm.fitting.problem import Problem
from eigm.fitting.stacked import Problems
from eigm.inference.devices.work import working_on
from eigm.inference.search import curvature

Z_95 = 1.959963984540054
SIDES = np.array([[-1], [1]])
# The full Hessian costs one gradient a parameter. It is used for this many parameters whatever the log's
# size, and for more while parameters times answers stays within the budget.
ALWAYS_JOINT = 24
MOST_JOINT = 600
JOINT_BUDGET = 3_000_000
MOST_DIRECTIONS, MOST_ENTRIES = 64, 1 << 13  # in one call, unless that leaves under eight directions
MOST_LIGHT = 1024  # entries, for which carrying the directions to the values is not worth optimising


class Uncertainty(NamedTuple):
    """Of one problem: its `spread[k, size]` in the whitened parameters, or else each value's `variances`."""

    spread: np.ndarray
    joint: bool = True  # if not, each row of each table is taken with everything else held at its estimate
    variances: Values | None = None


def by_differences(
    problems: Problems, x: np.ndarray, gradient: np.ndarray, couplings: Sequence[Any] = ()
) -> list[Uncertainty]:
    """From nudging the optima `x`, where the losses have this `gradient`.

    A problem's coupling is the name of a real, unpooled parameter, and the log-likelihood's negative Hessian among
    its entries off the diagonal. It saves one gradient for each entry.
    """
    probes, joint = zip(*starmap(_probes, zip_longest(problems.each, couplings)), strict=True)
    size, products = (
        problems.each[0].params.size,
        np.zeros((len(x), max(len(own.sets) for own in probes), x.shape[1])),
    )
    for k, found in enumerate(problems.evaluate_each(curvature.nudged(x, probes))):
        products[:, k] = (found.gradient - gradient) / curvature.NUDGE
    return [
        Uncertainty(
            own.spread(columns[: len(own.sets)])[:, :size] if own.sets else np.zeros((0, size)), whole
        )
        for own, columns, whole in zip(probes, products, joint, strict=True)
    ]


def _probes(problem: Problem, coupling: tuple[str, np.ndarray] | None) -> tuple[curvature.Probes, bool]:
    params = problem.params
    at = np.where(params.entries.free > 0, np.arange(params.size), -1)
    if not len(free := at[at >= 0]):
        return curvature.joint_probes(free, None), True
    if coupling is not None:
        name, between = coupling
        own = params.named(at)[name]
        kept = np.flatnonzero(own >= 0)
        scale, others = params.entries.step[own[kept]], free[(free < own[kept[0]]) | (free > own.max())]
        return curvature.coupled_probes(
            own[kept], between[kept][:, kept] * np.outer(scale, scale), others
        ), True
    if len(free) <= max(ALWAYS_JOINT, min(MOST_JOINT, JOINT_BUDGET // problem.answers)):
        units = problem.coordinates[""].reshape(-1, 2) if problem.variational else None
        return curvature.joint_probes(free, units), True
    by_dim: dict[str | None, list[np.ndarray]] = {}
    for span in params.spans:
        if (at[span.where] >= 0).any():
            by_dim.setdefault(span.dim, []).append(np.atleast_1d(at[span.where]))
    tables = [np.stack(columns, axis=1) for columns in by_dim.values()]
    return curvature.separate_probes(_with_small_tables_joined(tables)), False


def values_and_variances(
    problems: Problems, x: np.ndarray, found: Sequence[Uncertainty], names: tuple[str, ...]
) -> tuple[Values, Values]:
    """All the values at `x`, and the variances that the spreads give the named ones, each `[problems, ...]`."""
    size, most = problems.each[0].params.size, max(len(each.spread) for each in found)
    per_call = max(min(MOST_DIRECTIONS, MOST_ENTRIES // size), 8)
    stack, total = problems.changed(blocks={}, placement=None, mesh=None).stack, dict.fromkeys(names, 0.0)
    with working_on(light=size <= MOST_LIGHT and not stack.room, once=True):
        for first in range(0, max(most, 1), per_call):
            directions = np.array([pad(each.spread[first : first + per_call], per_call) for each in found])
            values, variances = stack.map(_variance_along, x[:, :size], directions, static=(names,))
            total = {name: total[name] + variances[name] for name in names}
    return values, total


def _with_small_tables_joined(tables: list[np.ndarray]) -> list[np.ndarray]:
    """The tables, with as many of the smallest as are cheap to take jointly made into one row."""
    tables = sorted(tables, key=lambda table: (table >= 0).sum())
    count = int((np.cumsum([(table >= 0).sum() for table in tables]) <= ALWAYS_JOINT).sum())
    joined = [np.concatenate([table[table >= 0] for table in tables[:count]])[None]] if count else []
    return joined + tables[count:]


def _variance_along(names: tuple[str, ...], problem: Problem, x: jax.Array, directions: jax.Array) -> Any:
    def along(direction: jax.Array) -> Any:
        def values_at(x: jax.Array) -> tuple[Values, Values]:
            values = problem.complete(problem.params.at(x)[0])
            return {name: values[name] for name in names}, values

        return jax.jvp(values_at, (x,), (direction,), has_aux=True)[1:]

    moved, values = jax.vmap(along, out_axes=(0, None))(directions)
    return values, {name: (change**2).sum(axis=0) for name, change in moved.items()}


def with_intervals(estimates: Mapping[str, tuple[Link, np.ndarray, np.ndarray]]) -> dict[str, Values]:
    """For each `(link, value, variance)`, the standard error and a 95% Wald interval as columns.

    The interval is taken on the link's scale, so it stays within the value's range.
    """
    columns = {}
    for link in {each[0] for each in estimates.values()}:
        alike = {name: each[1:] for name, each in estimates.items() if each[0] == link}
        value, variance = map(np.concatenate, zip(*alike.values(), strict=True))
        error = np.sqrt(variance)
        reach = np.minimum(Z_95 * error / np.maximum(scales.link_slope(link, value), 1e-30), 100)
        ends = scales.to_value(link, scales.to_unconstrained(link, value, xp=np) + SIDES * reach, xp=np)
        (low, high), end = np.where(error > 0, ends, value), 0
        for name, (own, _) in alike.items():
            rows = slice(end, end := end + len(own))
            columns[name] = {f"{name}_se": error[rows], f"{name}_low": low[rows], f"{name}_high": high[rows]}
    return columns
