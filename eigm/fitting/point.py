"""Point estimates: each log is prepared, a stack of them is solved, and each is labelled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from eigm.contract.definition import Definition
from eigm.contract.estimates import CONTRASTED, Estimates, Table, boundary_warning, column_name, counts_of
from eigm.contract.params import Link, Param, Pooled, Values
from eigm.contract.protocols import as_protocol
from eigm.contract.rows import Context
from eigm.data.responses import Responses
from eigm.fitting.coordinates import Params
from eigm.fitting.problem import Problem
from eigm.fitting.protocols import KnowsCurvature
from eigm.fitting.solving import solve
from eigm.fitting.stacked import Problems
from eigm.fitting.uncertainty import by_differences, values_and_variances, with_intervals
from eigm.inference.devices.work import working_on
from eigm.inference.methods import ML, Method, PointEstimate
from eigm.inference.search.descent import Solution

NEAR_BOUND = 8.0  # an unconstrained estimate this far out has no finite maximum, for practical purposes


class Prepared(NamedTuple):
    model: Definition
    problem: Problem
    context: Context
    log: Responses


def prepare(model: Definition, log: Responses, method: Method) -> Prepared:
    return Prepared(model, *Problem.of(model, log, isinstance(method, ML)), log)


def point_estimates(each: Sequence[Prepared], room: int, method: PointEstimate, seed: int) -> list[Estimates]:
    """The estimates of logs whose problems have one shape, solved in a stack with this `room`."""
    problems, solution, record = solve(Problems.of([own.problem for own in each], room), method, seed)
    model, first, x = problems.model, problems.each[0], solution.x
    _, gradient, log_likelihoods, _ = problems.evaluate(x)
    if first.variational or first.averages_over_items:
        with working_on(once=True):
            log_likelihoods = problems.stack.map(_log_likelihood, x)
    known = as_protocol(KnowsCurvature, model).variances(problems, x, gradient)
    found = known or by_differences(problems, x, gradient)
    dims = {name: dim for name, (dim, _) in model.reported(first.params).items()}
    *stacks, moves = values_and_variances(problems, x, found, dims)

    def labelled(number: int) -> Estimates:
        values, variances = ({name: stack[number] for name, stack in own.items()} for own in stacks)
        own, uncertainty = Solution(*(field[number] for field in solution)), found[number]
        figures = (
            uncertainty.variances or variances,
            uncertainty.exact is None,
            float(log_likelihoods[number]),
        )
        fit = _label(each[number], method, own, record, values, *figures)
        if moves is None:
            return fit
        return replace(fit, extras=_covariance(each[number], moves[number], uncertainty.exact))

    return list(map(labelled, range(len(each))))


def _covariance(prepared: Prepared, moves: np.ndarray, exact: np.ndarray | None) -> Values:
    """The covariance of those weights for which it is exact."""
    params, count = prepared.problem.params, len(prepared.context.labels[CONTRASTED])
    at = next(span.first for span in params.spans if span.dim == CONTRASTED) + np.arange(count)
    kept = np.flatnonzero(np.isin(at, at if exact is None else exact) | (params.entries.free[at] == 0))
    return {"covariance of": kept, "covariance": moves[:, kept].T @ moves[:, kept]}


def _log_likelihood(problem: Problem, x: jax.Array) -> jax.Array:
    """The log-likelihood itself, where a bound was searched."""
    placement = problem.place(x) if problem.variational else None
    return replace(problem, placement=placement).log_likelihood(problem.values_and_prior(x)[0])


def _label(
    prepared: Prepared,
    method: PointEstimate,
    solution: Solution,
    record: dict[str, Any],
    values: Values,
    variances: Values,
    joint: bool,
    log_likelihood: float,
) -> Estimates:
    (model, problem, context, log), params = prepared, prepared.problem.params
    shared = {} if joint else as_protocol(KnowsCurvature, model).shared_variance(values, log)
    tables = _tables(model.reported(problem.params), values, variances, shared, context)
    record = {"objective": -float(solution.loss)} | record | counts_of(log) | {"steps": int(solution.steps)}
    if isinstance(method, ML):
        estimated = np.count_nonzero(params.entries.free + params.entries.at_bound)
        record["parameters"] = int(estimated) - context.facts.get("constraints", 0)
    warnings = _at_bounds(params, values, context) if isinstance(method, ML) or model.priors == "flat" else {}
    if not solution.converged:
        warnings["convergence"] = (
            f"{model!r} did not converge in {solution.steps} steps; "
            f"try eigm.{type(method).__name__}(max_steps=..., starts=...), or hold some parameters fixed"
        )
    draws = with_population(params, {name: values[name][None] for name in params}, context)
    return Estimates(model, method.name, context, draws, tables, log_likelihood, record, warnings)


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
            uncertain[column_name(name)] = link, estimates[name], own + (own > 0) * shared.get(name, 0)
    intervals = with_intervals(uncertain)
    tables: dict[str, Table] = {}
    for name, (dim, _) in reported.items():
        column = column_name(name)
        tables.setdefault(dim or "", {}).update({column: estimates[name]} | intervals.get(column, {}))
    return tables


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
    for span in params.spans:
        start = 0 if span.link in ("probability", "correlation") else entries.start[span.where]
        far = entries.free[span.where] * np.abs(end[span.where] - start) > NEAR_BOUND
        found = np.flatnonzero(entries.at_bound[span.where] + far)
        if len(found):
            labels = context.labels[span.dim][found] if span.dim else ()
            names += [f"{span.name} of {span.dim} {label!r}" for label in labels] or [span.name]
    return boundary_warning(names)
