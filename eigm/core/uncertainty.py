"""Standard errors and intervals of point estimates."""

from functools import partial

import jax
import numpy as np

from eigm.core import params as scales
from eigm.core.params import Link, Values
from eigm.core.problem import Problem, loss
from eigm.inference.compiled import entry_point
from eigm.inference.curvature import Curvature
from eigm.inference.optimise import Solution, gradient_at

Z_95 = 1.959963984540054
# The full Hessian costs one gradient a parameter. It is used for this many parameters whatever the log's
# size, and for more while parameters times answers stays within the budget.
ALWAYS_JOINT = 24
MOST_JOINT = 600
JOINT_BUDGET = 3_000_000
DIRECTIONS_PER_CALL = 16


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
    x, at = solution.x, problem.coordinates
    by_dim: dict[str | None, list[np.ndarray]] = {}
    for name, param in problem.params.items():
        if param.free.any():
            by_dim.setdefault(param.dim, []).append(np.atleast_1d(np.where(param.free, at[name], -1)))
    if not by_dim:
        return dict.fromkeys(names, np.zeros(())), True
    tables = [np.stack(columns, axis=1) for columns in by_dim.values()]
    free = np.concatenate([table[table >= 0] for table in tables])
    joint = len(free) <= max(ALWAYS_JOINT, min(MOST_JOINT, JOINT_BUDGET // answers))
    curvature = Curvature(partial(gradient_at, loss, on_device, preconditioner=solution.preconditioner), x)
    if coupling is not None:
        name, between = coupling
        param, joint = problem.params[name], True
        kept = np.flatnonzero(param.free)
        scale = scales.precision(param)[kept] ** -0.5
        whitened = between[np.ix_(kept, kept)] * np.outer(scale, scale)
        spread = curvature.coupled_spread(at[name][kept], whitened, np.setdiff1d(free, at[name]))
    elif joint:
        spread = curvature.joint_spread(free, at[""].reshape(-1, 2) if problem.variational else None)
    else:
        spread = curvature.separate_spread(_with_small_tables_joined(tables))
    spread = np.pad(spread, ((0, -len(spread) % DIRECTIONS_PER_CALL), (0, 0)))
    chunks = spread.reshape(-1, DIRECTIONS_PER_CALL, len(x))
    parts = jax.device_get([_variance_along(on_device, x, chunk, names) for chunk in chunks])
    return {name: sum(part[name] for part in parts) for name in names}, joint


def _with_small_tables_joined(tables: list[np.ndarray]) -> list[np.ndarray]:
    """The tables, with as many of the smallest as are cheap to take jointly made into one row."""
    tables = sorted(tables, key=lambda table: (table >= 0).sum())
    count = int((np.cumsum([(table >= 0).sum() for table in tables]) <= ALWAYS_JOINT).sum())
    joined = [np.concatenate([table[table >= 0] for table in tables[:count]])[None]] if count else []
    return joined + tables[count:]


@partial(entry_point, static_argnums=3)
def _variance_along(problem: Problem, x: jax.Array, directions: jax.Array, names: tuple[str, ...]) -> Values:
    def named(x: jax.Array) -> Values:
        values = problem.complete(problem.values_and_prior(x)[0])
        return {name: values[name] for name in names}

    moved = jax.vmap(lambda direction: jax.jvp(named, (x,), (direction,))[1])(directions)
    return {name: (change**2).sum(axis=0) for name, change in moved.items()}


def interval_columns(name: str, link: Link, value: np.ndarray, variance: np.ndarray) -> dict[str, np.ndarray]:
    """The standard error, and a 95% Wald interval on the link's scale, which stays within the value's range."""
    error = np.sqrt(variance)
    centre = scales.to_unconstrained(link, value, xp=np)
    reach = np.minimum(Z_95 * error / np.maximum(scales.link_slope(link, value), 1e-30), 100)
    low, high = (
        np.where(error > 0, scales.to_value(link, centre + s * reach, xp=np), value) for s in (-1, 1)
    )
    return {f"{name}_se": error, f"{name}_low": low, f"{name}_high": high}
