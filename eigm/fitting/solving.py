"""Solving a stack of problems: from each start, by the chosen method, to the best optimum."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from eigm.contract.params import LONGEST_MOVE
from eigm.contract.protocols import SeveralStarts, as_protocol
from eigm.fitting.problem import Problem
from eigm.fitting.protocols import KnowsCurvature
from eigm.fitting.stacked import Problems
from eigm.fitting.starts import best_starts
from eigm.inference.devices.compiled import jit
from eigm.inference.devices.work import work
from eigm.inference.methods import EM, ML, PointEstimate
from eigm.inference.search.descent import Evaluate, Solution, loosened
from eigm.inference.search.em import expectation_maximisation
from eigm.inference.search.optimise import evaluating, follow
from eigm.inference.search.preconditioners import Start

FLOAT32_TOLERANCE = 2e-8  # rounding hides a smaller gain

_expect = jit(Problem.expected_counts)


def start_of(problems: Problems, method: PointEstimate, seed: int) -> Start:
    if isinstance(problems.model, SeveralStarts):
        return best_starts(problems, method, seed)
    return as_protocol(KnowsCurvature, problems.model).start(problems, method)


def solve(problems: Problems, method: PointEstimate, seed: int) -> tuple[Problems, Solution, dict[str, Any]]:
    """The problems as they were last solved, their solutions, and anything more for the record."""
    x, preconditioner = start_of(problems, method, seed)
    starts = [np.zeros(problems.limit.shape) if x is None else x]
    size, rng = problems.each[0].params.size, np.random.default_rng(seed)
    for _ in range((method.starts or 1) - 1 if x is None else 0):
        starts.append(np.zeros(problems.limit.shape))
        starts[-1][:, :size] = rng.normal(size=size) * problems.limit[:, :size] / (4 * LONGEST_MOVE)
    if isinstance(method, EM):
        solution, path = min(
            (_by_em(problems, x, method) for x in starts), key=lambda each: _height(each[0])[0]
        )
        return problems, solution, {"objective_path": [-value for value in path]}
    solved = [_descend(problems, x, method, preconditioner) for x in starts]
    best = np.argmin([_height(each) for each in solved], axis=0), np.arange(len(problems.each))
    solution = Solution(*(np.array(field)[best] for field in zip(*solved, strict=True)))
    if isinstance(method, ML) and problems.each[0].variational:
        # Maximise the likelihood itself, with nodes where the variational fit found each unit.
        problems = _with_nodes(problems, problems.stack.map(Problem.place, solution.x))
        refined = _descend(problems, solution.x[:, :size], method)
        solution = refined._replace(steps=solution.steps + refined.steps)
    return problems, solution, {}


def _height(solution: Solution) -> np.ndarray:
    return np.fmin(solution.loss, np.inf)


def _with_nodes(problems: Problems, placements: Any) -> Problems:
    each = [
        replace(problem, placement=type(placements)(*placement))
        for problem, *placement in zip(problems.each, *placements, strict=True)
    ]
    if problems.stack.room:
        return Problems.of(each, problems.stack.room)
    on_device = replace(problems.stack.data, placement=each[0].placement).on_device()  # its blocks stay put
    return Problems(each, replace(problems.stack, data=on_device))


def _descend(
    problems: Problems, x: np.ndarray, method: PointEstimate, preconditioner: Any = None
) -> Solution:
    def search(problems: Problems, x: np.ndarray, tolerance: float) -> Solution:
        if method.optimizer is None:
            return problems.minimise(x, tolerance, method.max_steps, preconditioner)
        stopping = np.full(len(x), tolerance), np.full(len(x), method.max_steps)
        return problems.stack.map(_follow, x, *stopping, static=(method.optimizer,))

    if work().dtype == "float64":
        return search(problems, x, method.tolerance)
    # Single precision goes as far as it can see, which may be a standard error short of the optimum.
    rough = search(problems.changed(dtype=work().dtype), x, max(method.tolerance, FLOAT32_TOLERANCE))
    solution = search(problems, rough.x, method.tolerance)
    return solution._replace(steps=rough.steps + solution.steps)


def _follow(optimizer: Any, problem: Problem, x: jax.Array, tolerance: Any, max_steps: Any) -> Solution:
    return follow(optimizer, lambda x: problem.loss_and_fit(x)[0], x, 1.0, tolerance, max_steps)


def _by_em(problems: Problems, x: np.ndarray, method: PointEstimate) -> tuple[Solution, list[float]]:
    """For a stack of one."""

    def surrogate(x: np.ndarray) -> Evaluate:
        return evaluating(_complete_loss, (problems.stack.data, _expect(problems.stack.data, x[0])))

    stopping = loosened(method.tolerance, problems.free.sum()), method.max_steps
    return expectation_maximisation(
        problems.loss_and_gradient, surrogate, x, problems.limit, problems.free, *stopping
    )


def _complete_loss(x: jax.Array, data: Any) -> jax.Array:
    return data[0].loss_and_fit(x, data[1])[0]
