"""Expectation-maximisation with quasi-Newton acceleration (Jamshidian and Jennrich 1997), and still monotone.

EM's step is the gradient times the inverse of the complete data's curvature, which overstates the true one. L-BFGS
takes that step as its first guess, and learns the difference from the steps so far.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from eigm.inference import progress
from eigm.inference.devices.work import work
from eigm.inference.search.descent import Evaluate, Search, Solution

M_STEP_EVALUATIONS = 4
MOST_TO_MOVE = 40  # evaluations, where the M-step's first line search needs more
MEMORY = 20
LEAPS = (1.0, 0.3)  # shares of the accelerated step that are tried, before EM's own


class Point(NamedTuple):
    x: Any
    loss: Any
    gradient: Any
    move: Any  # EM's


def _accelerated(point: Point, changes: Sequence[Point]) -> np.ndarray:
    """The two-loop recursion, in which a change of EM's move stands for the guess times a change of gradient."""
    gradient, move, shares = point.gradient, point.move, []
    for change in reversed(changes):
        shares.append(change.x @ gradient / (change.x @ change.gradient))
        gradient, move = gradient - shares[-1] * change.gradient, move - shares[-1] * change.move
    for change, share in zip(changes, reversed(shares), strict=True):
        move = move - (share + change.gradient @ move / (change.x @ change.gradient)) * change.x
    return move


def expectation_maximisation(
    evaluate: Evaluate,
    surrogate: Callable[[np.ndarray], Evaluate],
    x: np.ndarray,
    limit: np.ndarray,
    free: np.ndarray,
    tolerance: float,
    max_steps: int,
) -> tuple[Solution, list[float]]:
    """The solution of one problem, whose arrays are `[1, size]`, and the loss after each move.

    `surrogate(x)` is the complete-data loss, with the expectation taken at `x`.
    """

    def step(x: np.ndarray, highest: float) -> Point:
        """An M-step need only lower its loss for the whole to fall. It is skipped above the `highest` loss."""
        (loss,), (gradient,) = evaluate(x[None], np.ones(1, bool))
        if not loss <= highest:
            return Point(x, loss, gradient, 0 * x)
        search, complete = Search(x[None], limit, 0.0, free), surrogate(x[None])
        while search.running and search.steps < (
            MOST_TO_MOVE if (search.x == x).all() else M_STEP_EVALUATIONS
        ):
            search.advance(complete)
        return Point(x, loss, gradient, search.x[0] - x)

    point, changes = step(x[0], np.inf), deque[Point](maxlen=MEMORY)
    path, steps, calm = [float(point.loss)], 1, 0
    while calm < 3 and steps < max_steps and np.isfinite(point.loss) and not work().abandoned:
        leap = _accelerated(point, changes)
        leap = leap / max(np.max(np.abs(leap) / limit), 1)
        gain = -point.gradient @ leap / 2
        for share in LEAPS[: max_steps - steps - 1] if changes and gain > 0 else ():
            reached, steps = step(point.x + share * leap, point.loss), steps + 1
            if reached.loss <= point.loss:
                break
        else:
            reached, steps = step(point.x + point.move, np.inf), steps + 1
        if not np.isfinite(reached.loss):
            break
        change = Point(*(new - old for new, old in zip(reached, point, strict=True)))
        if change.x @ change.gradient > 0:
            changes.append(change)
        calm = calm + 1 if max(abs(gain), -change.loss) <= tolerance * (1 + abs(point.loss)) else 0
        point = reached
        path.append(float(point.loss))
        progress.report(f"{steps:,} steps")
    return Solution(*(np.array([each]) for each in (point.x, point.loss, steps, calm == 3))), path
