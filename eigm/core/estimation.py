"""Point estimates: preparation on the host, a JAX solve, and labelling on the host."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from eigm.core import params as scales
from eigm.core.fit import Fit, Table, counts_of
from eigm.core.params import Param, Pooled, Values
from eigm.core.problem import Problem, loss, surrogate
from eigm.core.rows import Context
from eigm.core.uncertainty import interval_columns, variances
from eigm.data.responses import Responses
from eigm.errors import listed
from eigm.inference.compiled import entry_point
from eigm.inference.em import expectation_maximisation
from eigm.inference.methods import EM, ML, PointEstimate
from eigm.inference.optimise import Solution, Start, minimise, minimise_with

if TYPE_CHECKING:
    from eigm.core.model import Model

NEAR_BOUND = 8.0  # an unconstrained estimate this far out has no finite maximum, for practical purposes


def estimate_point(model: Model, log: Responses, method: PointEstimate, seed: int) -> Fit:
    flat = isinstance(method, ML) or model.priors == "flat"
    problem, context = Problem.of(model, log, flat)
    order = list(problem.params)
    start = scales.unconstrained_start(problem.params, np)
    problem, solution, record = find_mode(model, problem, method, seed)
    if isinstance(method, ML) and problem.variational:
        problem, solution = _refine_by_quadrature(problem, solution, method)
        record["objective"] = -float(solution.loss)

    on_device = jax.device_put(problem)
    values, log_likelihood = jax.device_get(_evaluate(on_device, solution.x))
    params = {name: problem.params[name] for name in order}
    reported = model.reported(params)
    variance, joint = model.variances(problem, on_device, solution.x), True
    if variance is None:
        coupling = model.coupling(values, log, context)
        variance, joint = variances(problem, on_device, solution, tuple(reported), log.size, coupling)
    shared = {} if joint else model.shared_variance(values, log)
    tables: dict[str, Table] = {}
    for name, (dim, link) in reported.items():
        rows = slice(len(context.labels[dim]) if dim else 1)
        columns = {name: np.atleast_1d(values[name])[rows]}
        own = np.atleast_1d(variance[name])[rows]
        if own.any():
            columns |= interval_columns(name, link, columns[name], own + (own > 0) * shared.get(name, 0))
        tables.setdefault(dim or "", {}).update(columns)

    record |= counts_of(log) | {"steps": int(solution.steps)}
    if isinstance(method, ML):
        estimated = sum(int((param.free | param.at_bound).sum()) for param in params.values())
        record["parameters"] = estimated - context.facts.get("constraints", 0)
    warnings = _at_bounds(params, start, values, context) if flat else {}
    if not solution.converged:
        warnings["convergence"] = (
            f"{model!r} did not converge in {solution.steps} steps; "
            f"try eigm.{type(method).__name__}(max_steps=..., starts=...), or hold some parameters fixed"
        )
    draws = with_population(params, {name: values[name][None] for name in params}, context)
    return Fit(model, method.name, context, draws, tables, float(log_likelihood), record, warnings)


def find_mode(
    model: Model, problem: Problem, method: PointEstimate, seed: int
) -> tuple[Problem, Solution, Values]:
    """The best solution over the starts, the problem in whose coordinates it lies, and the solver's record."""
    searched = model.search_starts(problem, method, seed)
    limit = problem.longest_moves()
    on_device = jax.device_put(problem)
    rng = np.random.default_rng(seed)
    first = searched or Start(np.zeros_like(limit), model.preconditioner(problem))
    more = (method.starts or 1) - 1 if searched is None else 0
    starts = [
        first,
        *(first._replace(x=rng.normal(0, limit / (4 * scales.LONGEST_MOVE))) for _ in range(more)),
    ]
    solved = [_solve(on_device, start, limit, method) for start in starts]
    return problem, *min(solved, key=lambda each: np.nan_to_num(each[0].loss, nan=np.inf))


def _solve(
    problem: Problem, start: Start, limit: np.ndarray, method: PointEstimate
) -> tuple[Solution, Values]:
    x, stopping = start.x, (method.tolerance, method.max_steps)
    if isinstance(method, EM):
        solution, path = expectation_maximisation(loss, surrogate, problem, x, limit, *stopping)
        return solution, {"objective": -float(solution.loss), "objective_path": [-value for value in path]}
    if method.optimizer is None:
        solution = minimise(loss, problem, x, limit, *stopping, start.preconditioner)
    else:
        solution = minimise_with(method.optimizer, loss, problem, x, *stopping)
    return solution, {"objective": -float(solution.loss)}


_place = entry_point(Problem.place)


def _refine_by_quadrature(
    problem: Problem, rough: Solution, method: PointEstimate
) -> tuple[Problem, Solution]:
    """Maximise the likelihood itself, with nodes where the variational fit found each unit."""
    problem = replace(problem, placement=jax.device_get(_place(problem, rough.x)))
    limit = problem.longest_moves()
    solution, _ = _solve(jax.device_put(problem), Start(rough.x[: len(limit)]), limit, method)
    return problem, solution._replace(steps=rough.steps + solution.steps)


@entry_point
def _evaluate(problem: Problem, x: jax.Array) -> tuple[Values, jax.Array]:
    values = problem.values_and_prior(x)[0]
    placed = replace(problem, placement=problem.place(x)) if problem.variational else problem
    return problem.complete(values), placed.log_likelihood(values)


def with_population(params: Mapping[str, Param], draws: Values, context: Context) -> Values:
    """Draws without their padding, but with a last entry for labels that the fit never saw.

    That entry is the pooled mean, or the median where nothing is pooled.
    """
    kept = {}
    for name, param in params.items():
        kept[name] = np.array(draws[name])
        if param.dim:
            count = len(context.labels[param.dim])
            kept[name] = kept[name][:, : count + 1]
            if not isinstance(param.prior, Pooled):
                kept[name][:, count] = np.median(kept[name][:, :count], axis=1)
    return kept


def _at_bounds(
    params: Mapping[str, Param], start: Values, values: Values, context: Context
) -> dict[str, Any]:
    names = []
    for name, param in params.items():
        end = scales.to_unconstrained(param.link, values[name], scales.upper_bound(param, values, np), np)
        distance = np.abs(end if param.link in ("probability", "correlation") else end - start[name])
        found = np.flatnonzero(param.at_bound | (param.free & (distance > NEAR_BOUND)))
        labels = context.labels[param.dim][found] if param.dim else [None] * len(found)
        names += [f"{name} of {param.dim} {label!r}" if param.dim else name for label in labels]
    return boundary_warning(names)


def boundary_warning(names: list[str]) -> dict[str, str]:
    if not names:
        return {}
    count = f"{len(names):,} estimates are" if len(names) > 1 else "1 estimate is"
    return {"boundary": f'{count} at a bound: {listed(names)}. The default method, "map", keeps them finite'}
