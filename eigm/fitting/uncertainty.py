"""Standard errors and intervals of point estimates."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import starmap, zip_longest
from typing import Any, NamedTuple

import jax
import numpy as np

from eigm.contract import params as scales
from eigm.contract.estimates import CONTRASTED
from eigm.contract.params import Link, Values
from eigm.contract.protocols import as_protocol
from eigm.data.lanes import pad
from eigm.fitting.problem import Problem
from eigm.fitting.protocols import KnowsCurvature
from eigm.fitting.stacked import Problems
from eigm.inference.devices.work import working_on
from eigm.inference.search import curvature
from eigm.inference.search.elimination import Elimination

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
    # Unless it is `None` for all, the entries whose covariance is exact. Any other row of a table is taken given
    # these, with everything else held at its estimate.
    exact: np.ndarray | None = None
    variances: Values | None = None


def by_differences(
    problems: Problems, x: np.ndarray, gradient: np.ndarray, couplings: Sequence[Any] = ()
) -> list[Uncertainty]:
    """From nudging the optima `x`, where the losses have this `gradient`.

    A problem's coupling is the name of a real, unpooled parameter, and the log-likelihood's negative Hessian among
    its entries off the diagonal. It saves one gradient for each entry.
    """
    probes, exact = zip(*starmap(_probes, zip_longest(problems.each, couplings)), strict=True)

    def products(nudged: Iterable[tuple[np.ndarray, np.ndarray]], count: int) -> np.ndarray:
        found = np.zeros((len(x), count, x.shape[1]))
        for k, there in enumerate(problems.evaluate_each(nudged)):
            found[:, k] = (there.gradient - gradient) / curvature.NUDGE
        return found

    columns = products(curvature.nudged(x, probes), max(len(own.sets) for own in probes))
    spreads, solving = [], {}
    for number, (own, few) in enumerate(zip(probes, exact, strict=True)):
        found = own.spread(columns[number, : len(own.sets)]) if own.sets else columns[number, :0]
        if few is not None:
            found, solving[number] = found
        spreads.append(found)
    while wanted := {number: own for number, each in solving.items() if len(own := each.directions())}:
        steps, counts = np.zeros((max(map(len, wanted.values())), *x.shape)), np.zeros(len(x))
        for number, own in wanted.items():
            steps[: len(own), number], counts[number] = own, len(own)
        found = products(
            ((x + curvature.NUDGE * step, counts > k) for k, step in enumerate(steps)), len(steps)
        )
        for number, own in wanted.items():
            solving[number].absorb(own, found[number, : len(own)])
    for number, own in solving.items():
        spreads[number] = np.concatenate([own.spread, spreads[number]])
    size = problems.each[0].params.size
    return [Uncertainty(spread[:, :size], few) for spread, few in zip(spreads, exact, strict=True)]


def _probes(
    problem: Problem, coupling: tuple[str, np.ndarray] | None
) -> tuple[curvature.Probes, np.ndarray | None]:
    params = problem.params
    at = np.where(params.entries.free > 0, np.arange(params.size), -1)
    if not len(free := at[at >= 0]):
        return curvature.joint_probes(free, None), None
    if coupling is not None:
        name, between = coupling
        own = params.named(at)[name]
        kept = np.flatnonzero(own >= 0)
        scale, others = params.entries.step[own[kept]], free[(free < own[kept[0]]) | (free > own.max())]
        return curvature.coupled_probes(
            own[kept], between[kept][:, kept] * np.outer(scale, scale), others
        ), None
    if len(free) <= max(ALWAYS_JOINT, min(MOST_JOINT, JOINT_BUDGET // problem.answers)):
        units = problem.coordinates[""].reshape(-1, 2) if problem.variational else None
        return curvature.joint_probes(free, units), None
    at = np.where(np.isin(at, few := _few(problem, at)), -1, at)
    places = _tables(problem, at)
    tables = curvature.Tables(places)
    units = problem.coordinates[""][problem.blocks["learner"] > 0] if problem.variational else None
    # Each unit is a row of a table too, whose own errors nobody asks for.
    of_units = curvature.Tables([] if units is None else [units])

    # Raising all of one parameter's entries, or all units, may be undone by lowering all of another's.
    alike = [column[column >= 0] for table in places for column in table.T]
    alike += [] if units is None else [units[:, 0]]
    scale = problem.longest_moves()
    shifts = np.array([scale * np.bincount(own, minlength=len(scale)) for own in alike if len(own)])

    def spread(columns: np.ndarray) -> Any:
        rows, own, others = np.split(columns, np.cumsum([len(few), len(tables.sets)]))
        roots = tables.roots(own)
        solver = Elimination(few, rows, partial(curvature.solved_by, roots + of_units.roots(others)), shifts)
        return curvature.spread_of(roots, columns.shape[1]), solver

    return curvature.Probes([*few[:, None], *tables.sets, *of_units.sets], spread), few


def _tables(problem: Problem, at: np.ndarray) -> list[np.ndarray]:
    """For each dimension, where its labels' entries lie, `[labels, parameters]`."""
    by_dim: dict[str, list[np.ndarray]] = {}
    for span in problem.params.spans:
        if span.dim and (at[span.where] >= 0).any():
            by_dim.setdefault(span.dim, []).append(at[span.where])
    return [np.stack(columns, axis=1) for columns in by_dim.values()]


def _few(problem: Problem, at: np.ndarray) -> np.ndarray:
    """The single numbers, the entries that the model marks, and as many of the smallest tables as are cheap."""
    params, marked = (
        problem.params,
        as_protocol(KnowsCurvature, problem.model).exact_entries(problem.constants),
    )
    few = [at[span.where].ravel() for span in params.spans if not span.dim]
    few += [params.named(at)[name][mask] for name, mask in marked.items()]
    for table in sorted(_tables(problem, at), key=lambda table: (table >= 0).sum()):
        if np.count_nonzero(np.concatenate([*few, table.ravel()]) >= 0) <= ALWAYS_JOINT:
            few.append(table.ravel())
    return np.setdiff1d(np.concatenate([*few, [-1]]), [-1])


def values_and_variances(
    problems: Problems, x: np.ndarray, found: Sequence[Uncertainty], dims: Mapping[str, str | None]
) -> tuple[Values, Values, np.ndarray | None]:
    """All the values at `x`, and the variances that the spreads give the named ones, each `[problems, ...]`.

    Last comes the spread of the weights that can be contrasted, if there are any.
    """
    names, weights = tuple(dims), next((name for name, dim in dims.items() if dim == CONTRASTED), None)
    moves = []
    size, most = problems.each[0].params.size, max(len(each.spread) for each in found)
    per_call = max(min(MOST_DIRECTIONS, MOST_ENTRIES // size), 8)
    stack, total = problems.changed(blocks={}, placement=None, mesh=None).stack, dict.fromkeys(names, 0.0)
    with working_on(light=size <= MOST_LIGHT and not stack.room, once=True):
        for first in range(0, max(most, 1), per_call):
            directions = np.array([pad(each.spread[first : first + per_call], per_call) for each in found])
            values, variances, moved = stack.map(
                _variance_along, x[:, :size], directions, static=(names, weights)
            )
            moves.append(moved)
            total = {name: total[name] + variances[name] for name in names}
    return values, total, np.concatenate(moves, axis=1) if weights else None


def _variance_along(
    names: tuple[str, ...], weights: Any, problem: Problem, x: jax.Array, directions: jax.Array
) -> Any:
    def along(direction: jax.Array) -> Any:
        def values_at(x: jax.Array) -> tuple[Values, Values]:
            values = problem.complete(problem.params.at(x)[0])
            return {name: values[name] for name in names}, values

        return jax.jvp(values_at, (x,), (direction,), has_aux=True)[1:]

    moved, values = jax.vmap(along, out_axes=(0, None))(directions)
    return values, {name: (change**2).sum(axis=0) for name, change in moved.items()}, moved.get(weights)


def degrees_of_freedom(variance: Any, moves: np.ndarray) -> Any:
    """Satterthwaite's, for an estimated variance with independent errors `moves[k, ...]`."""
    return np.clip(2 * variance**2 / ((moves**2).sum(axis=0) + 1e-300), 1, 1e7)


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
