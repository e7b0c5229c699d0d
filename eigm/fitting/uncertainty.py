"""Standard errors and intervals of point estimates."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import jax
import numpy as np

from eigm.contract import params as scales
from eigm.contract.params import Link, Values
from eigm.data.lanes import pad
from eigm.fitting.problem import Problem, loss
from eigm.inference.devices.compiled import entry_point
from eigm.inference.devices.work import working_on
from eigm.inference.search import curvature
from eigm.inference.search.optimise import Solution, gradients_near

Z_95 = 1.959963984540054
SIDES = np.array([[-1], [1]])
# The full Hessian costs one gradient a parameter. It is used for this many parameters whatever the log's
# size, and for more while parameters times answers stays within the budget.
ALWAYS_JOINT = 24
MOST_JOINT = 600
JOINT_BUDGET = 3_000_000
MOST_DIRECTIONS, MOST_ENTRIES = 64, 1 << 13  # in one call, unless that leaves under eight directions
MOST_LIGHT = 1024  # entries, for which carrying the directions to the values is not worth optimising


def variances(
    problem: Problem,
    on_device: Problem,
    solution: Solution,
    names: tuple[str, ...],
    answers: int,
    coupling: tuple[str, np.ndarray] | None = None,
) -> tuple[Values, bool]:
    """The named values' variances, and whether they come from the full Hessian.

    Otherwise each row of each table is taken with everything else held at its estimate.
    """
    x, params = solution.x, problem.params
    at = np.where(params.entries.free > 0, np.arange(params.size), -1)
    free = at[at >= 0]
    if not len(free):
        return dict.fromkeys(names, np.zeros(())), True
    joint = coupling is not None or len(free) <= max(ALWAYS_JOINT, min(MOST_JOINT, JOINT_BUDGET // answers))
    products = curvature.products_by_differences(
        partial(gradients_near, loss, on_device, x, preconditioner=solution.preconditioner)
    )
    if coupling is not None:
        name, between = coupling
        own = params.named(at)[name]
        kept = np.flatnonzero(own >= 0)
        scale = params.entries.step[own[kept]]
        whitened = between[kept][:, kept] * np.outer(scale, scale)
        spread = curvature.coupled_spread(
            products, own[kept], whitened, free[(free < own[kept[0]]) | (free > own.max())]
        )
    elif joint:
        units = np.arange(params.size, len(x)).reshape(-1, 2) if problem.variational else None
        spread = curvature.joint_spread(products, free, units)
    else:
        by_dim: dict[str | None, list[np.ndarray]] = {}
        for slot in params.slots:
            if (at[slot.where] >= 0).any():
                by_dim.setdefault(slot.dim, []).append(np.atleast_1d(at[slot.where]))
        tables = [np.stack(columns, axis=1) for columns in by_dim.values()]
        spread = curvature.separate_spread(products, _with_small_tables_joined(tables))
    per_call = _directions_per_call(params.size)
    chunks = pad(spread[:, : params.size], len(spread) + -len(spread) % per_call)
    parts = [
        _along(_variance_along, on_device, x, chunk, names)
        for chunk in chunks.reshape(-1, per_call, params.size)
    ]
    return {name: reduce(np.add, (np.asarray(part[name]) for part in parts)) for name in names}, joint


def prepare_variances(on_device: Problem, names: tuple[str, ...]) -> None:
    """Begin to compile what `variances` adds to the search's code."""
    size = on_device.params.size
    _along(
        _variance_along.prepare,
        on_device,
        np.zeros(size),
        np.zeros((_directions_per_call(size), size)),
        names,
    )


def _directions_per_call(size: int) -> int:
    return max(min(MOST_DIRECTIONS, MOST_ENTRIES // size), 8)


def _along(call: Any, problem: Problem, x: np.ndarray, directions: np.ndarray, names: tuple[str, ...]) -> Any:
    size = problem.params.size
    with working_on(light=size <= MOST_LIGHT, once=True):
        return call(replace(problem, blocks={}, placement=None), x[:size], directions, names)


def _with_small_tables_joined(tables: list[np.ndarray]) -> list[np.ndarray]:
    """The tables, with as many of the smallest as are cheap to take jointly made into one row."""
    tables = sorted(tables, key=lambda table: (table >= 0).sum())
    count = int((np.cumsum([(table >= 0).sum() for table in tables]) <= ALWAYS_JOINT).sum())
    joined = [np.concatenate([table[table >= 0] for table in tables[:count]])[None]] if count else []
    return joined + tables[count:]


@partial(entry_point, static_argnums=3)
def _variance_along(problem: Problem, x: jax.Array, directions: jax.Array, names: tuple[str, ...]) -> Values:
    def named(x: jax.Array) -> Values:
        values = problem.complete(problem.params.at(x)[0])
        return {name: values[name] for name in names}

    moved = jax.vmap(lambda direction: jax.jvp(named, (x,), (direction,))[1])(directions)
    return {name: (change**2).sum(axis=0) for name, change in moved.items()}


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
