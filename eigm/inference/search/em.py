"""Expectation-maximisation with quasi-Newton acceleration (Jamshidian and Jennrich 1997), and still monotone.

EM's step is the gradient times the inverse of the complete data's curvature, which overstates the true one. L-BFGS
takes that step as its first guess, and learns the difference from the steps so far.
"""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eigm.inference import progress
from eigm.inference.devices.compiled import entry_point
from eigm.inference.search.descent import Search, descend
from eigm.inference.search.optimise import Loss, Solution

# (x, data) -> the expected complete-data loss as a function of x, with the expectation taken at this x.
Surrogate = Callable[[jax.Array, Any], Callable[[jax.Array], jax.Array]]

M_STEP_EVALUATIONS = 4
MOST_TO_MOVE = 40  # evaluations, where the M-step's first line search needs more
MEMORY = 20
LEAPS = (1.0, 0.3)  # shares of the accelerated step that are tried, before EM's own


class Point(NamedTuple):
    x: Any
    loss: Any
    gradient: Any
    move: Any  # EM's


@partial(entry_point, static_argnums=(0, 1))
def _em_step(loss: Loss, surrogate: Surrogate, data: Any, x: Any, limit: Any, highest: Any) -> Point:
    """An M-step need only lower its loss for the whole to fall. It is skipped if the loss is above `highest`."""
    value, gradient = jax.value_and_grad(loss)(x, data)

    def goes_on(search: Search) -> jax.Array:
        enough = jnp.where((search.x == x).all(), MOST_TO_MOVE, M_STEP_EVALUATIONS)
        return (value <= highest) & (search.evaluations < enough)

    return Point(x, value, gradient, descend(surrogate(x, data), x, limit, goes_on).x - x)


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
    loss: Loss, surrogate: Surrogate, data: Any, x: np.ndarray, limit: Any, tolerance: float, max_steps: int
) -> tuple[Solution, list[float]]:
    """The solution, and the loss after each move."""

    def step(x: np.ndarray, highest: float) -> Point:
        return Point(*map(np.asarray, _em_step(loss, surrogate, data, x, limit, float(highest))))

    point, changes = step(x, np.inf), deque[Point](maxlen=MEMORY)
    path, steps, calm = [float(point.loss)], 1, 0
    while calm < 3 and steps < max_steps and np.isfinite(point.loss):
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
    return Solution(point.x, point.loss, steps, calm == 3), path
