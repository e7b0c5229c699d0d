"""Point estimates: preparation on the host, a JAX solve, and labelling on the host."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from eigm.contract import params as scales
from eigm.contract.params import Link, Param, Pooled, Values
from eigm.contract.rows import Context
from eigm.data.lanes import pad
from eigm.data.responses import Responses
from eigm.errors import listed
from eigm.fitting.coordinates import Params
from eigm.fitting.problem import Problem, loss, surrogate
from eigm.fitting.uncertainty import prepare_variances, variances, with_intervals
from eigm.inference.devices.compiled import compiling_ahead, entry_point
from eigm.inference.devices.sharding import add_blocks
from eigm.inference.devices.work import work, working_on
from eigm.inference.methods import EM, ML, PointEstimate
from eigm.inference.search.em import expectation_maximisation
from eigm.inference.search.optimise import Solution, Start, loosened, minimise, minimise_with
from eigm.results.fit import Fit, Table, counts_of

if TYPE_CHECKING:
    from eigm.models.model import Model

FLOAT32_TOLERANCE = 2e-8  # rounding hides a smaller gain
NEAR_BOUND = 8.0  # an unconstrained estimate this far out has no finite maximum, for practical purposes


def estimate_point(model: Model, log: Responses, method: PointEstimate, seed: int) -> Fit:
    flat = isinstance(method, ML) or model.priors == "flat"
    problem, context = Problem.of(model, log, flat)
    if (batch := work().batch) is not None:
        problem = replace(problem, blocks=batch.in_common_shape(problem.blocks))
    on_device = placed(problem)
    params, reported, coupled = problem.params, model.reported(problem.params), model.coupled(context)
    refined = isinstance(method, ML) and problem.variational

    def prepare_results() -> None:
        if not refined:
            with working_on(once=True):
                _evaluate.prepare(on_device, problem.longest_moves(), coupled)
        if model.variances is None and params.entries.free.any():
            prepare_variances(on_device, tuple(reported))

    with compiling_ahead(prepare_results):
        solution, record = find_mode(model, problem, on_device, method, seed)
    if refined:
        problem = replace(problem, placement=jax.tree.map(np.asarray, _place(on_device, solution.x)))
        on_device = placed(replace(on_device, placement=problem.placement))
        solution = _refine_by_quadrature(problem, on_device, solution, method)
        record["objective"] = -float(solution.loss)

    with working_on(once=True):
        values, log_likelihood, between = jax.tree.map(np.asarray, _evaluate(on_device, solution.x, coupled))
    variance = model.variances and model.variances(problem, on_device, solution.x)
    joint = True
    if variance is None:
        coupling = (coupled, between) if coupled else None
        variance, joint = variances(
            problem, on_device, solution, tuple(reported), log.total_answers, coupling
        )
    shared = {} if joint else model.shared_variance(values, log)
    tables = _tables(reported, values, variance, shared, context)

    record |= counts_of(log) | {"steps": int(solution.steps)}
    if isinstance(method, ML):
        estimated = np.count_nonzero(params.entries.free + params.entries.at_bound)
        record["parameters"] = int(estimated) - context.facts.get("constraints", 0)
    warnings = _at_bounds(params, values, context) if flat else {}
    if not solution.converged:
        warnings["convergence"] = (
            f"{model!r} did not converge in {solution.steps} steps; "
            f"try eigm.{type(method).__name__}(max_steps=..., starts=...), or hold some parameters fixed"
        )
    draws = with_population(params, {name: values[name][None] for name in params}, context)
    return Fit(model, method.name, context, draws, tables, float(log_likelihood), record, warnings)


def placed(problem: Problem) -> Problem:
    """In a batch a problem stays on the host, to be stacked with others."""
    return problem if work().batch else problem.on_device()


def _tables(
    reported: Mapping[str, tuple[str | None, Link]],
    values: Values,
    variance: Values,
    shared: Values,
    context: Context,
) -> dict[str, Table]:
    estimates, uncertain = {}, {}
    for name, (dim, link) in reported.items():
        rows = slice(len(context.labels[dim]) if dim else 1)
        estimates[name], own = (np.asarray(each[name]).reshape(-1)[rows] for each in (values, variance))
        if own.any():
            uncertain[name] = link, estimates[name], own + (own > 0) * shared[name] if name in shared else own
    intervals = with_intervals(uncertain)
    tables: dict[str, Table] = {}
    for name, (dim, _) in reported.items():
        tables.setdefault(dim or "", {}).update({name: estimates[name]} | intervals.get(name, {}))
    return tables


def find_mode(
    model: Model, problem: Problem, on_device: Problem, method: PointEstimate, seed: int
) -> tuple[Solution, Values]:
    """The best solution over the starts, and the solver's record."""
    searched = model.search_starts(problem, method, seed)
    limit = problem.longest_moves()
    starts = [searched or Start(np.zeros_like(limit), model.preconditioner(problem))]
    if searched is None and (method.starts or 1) > 1:
        spread, size = limit / (4 * scales.LONGEST_MOVE), problem.params.size
        moves = np.random.default_rng(seed).normal(0, spread[:size], ((method.starts or 1) - 1, size))
        starts += [starts[0]._replace(x=pad(move, len(limit))) for move in moves]
    solved = [_solve(problem, on_device, start, limit, method) for start in starts]
    return min(solved, key=lambda each: np.inf if np.isnan(each[0].loss) else each[0].loss)


def _solve(
    problem: Problem, on_device: Problem, start: Start, limit: np.ndarray, method: PointEstimate
) -> tuple[Solution, Values]:
    units = np.count_nonzero(problem.blocks["learner"]) if problem.variational else 0
    free = int(np.count_nonzero(problem.params.entries.free) + 2 * units)
    x, steps = start.x, 0
    if isinstance(method, EM):
        stopping = loosened(method.tolerance, free), method.max_steps
        solution, path = expectation_maximisation(loss, surrogate, on_device, x, limit, *stopping)
        return solution, {"objective": -float(solution.loss), "objective_path": [-value for value in path]}

    def search(problem: Problem, x: np.ndarray, tolerance: float, free: int) -> Solution:
        stopping = tolerance, method.max_steps
        if method.optimizer is None:
            return minimise(loss, problem, x, limit, *stopping, start.preconditioner, free)
        return minimise_with(method.optimizer, loss, problem, x, *stopping)

    if (dtype := work().dtype) != on_device.dtype:
        # Single precision goes as far as it can see, which may be a standard error short of the optimum.
        rough = search(replace(on_device, dtype=dtype), x, max(method.tolerance, FLOAT32_TOLERANCE), free=0)
        x, steps = rough.x, rough.steps
    solution = search(on_device, x, method.tolerance, free)
    return solution._replace(steps=solution.steps + steps), {"objective": -float(solution.loss)}


_place = entry_point(Problem.place)


def _refine_by_quadrature(
    problem: Problem, on_device: Problem, rough: Solution, method: PointEstimate
) -> Solution:
    """Maximise the likelihood itself, with nodes where the variational fit found each unit."""
    limit = problem.longest_moves()
    solution, _ = _solve(problem, on_device, Start(rough.x[: len(limit)]), limit, method)
    return solution._replace(steps=rough.steps + solution.steps)


@partial(entry_point, static_argnums=2)
def _evaluate(problem: Problem, x: jax.Array, coupled: str | None) -> tuple[Values, jax.Array, Any]:
    """The values, the log-likelihood and any coupling."""
    values = problem.values_and_prior(x)[0]
    at_nodes = replace(problem, placement=problem.place(x)) if problem.variational else problem
    complete = problem.complete(values)
    between = add_blocks(problem.model.coupling, complete, problem.blocks, problem.mesh) if coupled else None
    return complete, at_nodes.log_likelihood(values), between


def with_population(params: Mapping[str, Param], draws: Values, context: Context) -> Values:
    """Draws without their padding, but with a last entry for labels that the fit never saw.

    That entry is the pooled mean, or the median where nothing is pooled.
    """
    kept = {}
    for name, param in params.items():
        count = len(context.labels[param.dim]) if param.dim else 0
        own = kept[name] = np.array(draws[name][:, : count + 1] if param.dim else draws[name])
        if param.dim and not isinstance(param.prior, Pooled):
            ranked = np.sort(own[:, :count])
            own[:, count] = (ranked[:, count // 2] + ranked[:, (count - 1) // 2]) / 2
    return kept


def _at_bounds(params: Params, values: Values, context: Context) -> dict[str, Any]:
    names, entries = [], params.entries
    end = params.unconstrained(params.joined(values, np))
    for slot in params.slots:
        start = 0 if slot.link in ("probability", "correlation") else entries.start[slot.where]
        far = entries.free[slot.where] * np.abs(end[slot.where] - start) > NEAR_BOUND
        found = np.flatnonzero(entries.at_bound[slot.where] + far)
        if len(found):
            labels = context.labels[slot.dim][found] if slot.dim else ()
            names += [f"{slot.name} of {slot.dim} {label!r}" for label in labels] or [slot.name]
    return boundary_warning(names)


def boundary_warning(names: list[str]) -> dict[str, str]:
    if not names:
        return {}
    count = f"{len(names):,} estimates are" if len(names) > 1 else "1 estimate is"
    return {"boundary": f'{count} at a bound: {listed(names)}. The default method, "map", keeps them finite'}
