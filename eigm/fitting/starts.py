"""Several starts for every label at once. Given the rest, labels are independent, so each keeps its own best."""

from typing import Any

import numpy as np

from eigm.contract.params import LONGEST_MOVE
from eigm.fitting.stacked import Problems
from eigm.inference.methods import PointEstimate
from eigm.inference.search.descent import Search
from eigm.inference.search.preconditioners import Blocks, Start

# The tolerance and the most steps. Where labels are pooled, the joint fit that follows moves them all again.
UNPOOLED, POOLED = (1e-7, 100), (1e-5, 15)


def best_starts(problems: Problems, method: PointEstimate, seed: int) -> Start:
    """Each label at the best optimum that the model's starts lead to, with all else at its starting value."""
    model, params = problems.model, problems.each[0].params
    names = [name for name in params if params[name].dim == model.starts_by]
    names = [name for name in names if any(problem.params[name].free.any() for problem in problems.each)]
    if not names or method.starts == 1:
        return Start()
    at = np.stack([problems.each[0].coordinates[name] for name in names], axis=1)  # [labels, names]
    moves = model.start_moves(params, method.starts, np.random.default_rng(seed))
    moves = np.array([[np.broadcast_to(move.get(name, 0.0), len(at)) for name in names] for move in moves])
    limit, free = problems.limit[:, at], problems.free[:, at]
    points = moves.swapaxes(1, 2)[:, None] * free * limit / LONGEST_MOVE  # [starts, problems, labels, names]
    shape = points.shape[:3]

    def evaluate(flat: np.ndarray, running: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A pass serves one start of every label, so each label's running starts take the first passes.
        start, problem, label = np.nonzero(running.reshape(shape))
        turn = running.reshape(shape).cumsum(axis=0)[start, problem, label] - 1
        x, wanted = np.zeros((turn.max() + 1, *problems.limit.shape)), np.zeros(shape, bool)
        entries = turn[:, None], problem[:, None], at[label]
        x[entries], wanted[turn, problem, label] = flat[running], True
        found = list(problems.evaluate_each((x[k], wanted[k].any(axis=1), wanted[k]) for k in range(len(x))))
        losses, gradients = np.zeros(len(flat)), np.zeros(flat.shape)
        losses[running] = np.array([each.by_label for each in found])[turn, problem, label]
        gradients[running] = np.array([each.gradient for each in found])[entries]
        return losses, gradients

    def by_row(array: np.ndarray) -> np.ndarray:
        return np.broadcast_to(array, points.shape).reshape(-1, len(names))

    tolerance, most_steps = POOLED if any(f"{name}_sd" in params for name in names) else UNPOOLED
    search: Any = Search(by_row(points), by_row(limit), tolerance)
    search.running &= by_row(free).any(axis=1)
    best = search.run(evaluate, min(most_steps, method.max_steps)).loss.reshape(shape).argmin(axis=0)
    chosen, x = best * best.size + np.arange(best.size).reshape(best.shape), np.zeros(problems.limit.shape)
    x[:, at] = search.x[chosen]
    return Start(x, Blocks(at, search.memory.inverse[chosen]))
