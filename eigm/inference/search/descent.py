"""The search: a quasi-Newton descent of independent problems, on the host. It sees only losses and gradients.

Every array has a leading axis of problems, and each problem stops by its own convergence. `x` is scaled so that a
unit is about one standard error. The search is NumPy so that a fit compiles nothing but its loss.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from eigm.inference import progress
from eigm.inference.devices.work import work
from eigm.inference.search.memory import BFGS, LimitedBFGS, dot
from eigm.inference.search.preconditioners import Preconditioner

# (x[problems, size], running[problems]) -> losses and gradients; problems that have stopped may be skipped.
Evaluate = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

LARGEST_DENSE = 100  # above this many free coordinates, L-BFGS takes over from BFGS


class Solution(NamedTuple):
    x: Any
    loss: Any
    steps: Any
    converged: Any


class Search:
    """A descent with a weak Wolfe line search, advanced one evaluation at a time.

    So no problem waits for another's line search. `limit` caps each coordinate's move, and only coordinates that are
    `free` have a gradient. A problem stops when the gain still expected is `tolerance` of its loss.
    """

    def __init__(
        self,
        x: np.ndarray,
        limit: np.ndarray,
        tolerance: Any,
        free: np.ndarray | None = None,
        preconditioner: Preconditioner | None = None,
    ) -> None:
        count, free = len(x), np.ones(x.shape, bool) if free is None else free
        self.x, self.direction, self._limit = np.array(x, float), np.zeros(x.shape), limit
        self.loss, self.steps = np.full(count, np.inf), np.zeros(count, int)
        self.running, self.converged = np.ones(count, bool), np.zeros(count, bool)
        # The next trial is x + step * direction, and is never longer than `longest`.
        self._step, self._longest, self._slope, self._calm = np.zeros((4, count))
        self._tolerance, self._preconditioner = tolerance, preconditioner or Preconditioner()
        # The memory works in the preconditioner's coordinates, and on the free ones alone.
        self._moving = np.flatnonzero(free.any(axis=0))
        self._gradient, self._way = np.zeros((2, count, len(self._moving)))
        dense = free.sum(axis=1).max() <= LARGEST_DENSE
        self.memory = (BFGS if dense else LimitedBFGS)(count, len(self._moving))

    def run(self, evaluate: Evaluate, max_steps: int) -> Solution:
        for done in range(max_steps):
            if not self.running.any() or work().abandoned:
                break
            self.advance(evaluate)
            progress.report(f"{done + 1:,} passes over the answers")
        return Solution(self.x, self.loss, self.steps, self.converged)

    def advance(self, evaluate: Evaluate) -> None:
        trial = self.x + self._step[:, None] * self.direction
        loss, gradient = evaluate(trial, self.running)
        self.steps += self.running
        with np.errstate(all="ignore"):  # a trial may overflow, and is then shortened
            slope = dot(gradient, self.direction)  # not finite unless the whole gradient is
            small = self._tolerance * (1 + np.abs(np.fmin(loss, self.loss)))
            finite = np.isfinite(loss + slope)
            fell = finite & (loss <= self.loss + 1e-4 * self._step * self._slope)
            moves = self.running & fell & ((slope >= 0.9 * self._slope) | (self._step >= self._longest))
            if (retries := self.running & ~moves).any():
                self._retry(retries, np.where(finite, loss, np.inf), fell, small)
            if moves.any():
                rows = _rows(moves)
                self.x[rows], self.loss[rows] = trial[rows], loss[rows]
                self._turn(moves, gradient[rows], small[rows])

    def _retry(self, chosen: np.ndarray, loss: np.ndarray, fell: np.ndarray, small: np.ndarray) -> None:
        """Go further where the loss still falls steeply, and else back to the lowest point of a parabola."""
        step, slope = self._step, self._slope
        parabola = -slope * step / (2 * (loss - self.loss - slope * step))
        step = np.where(fell, np.minimum(4 * step, self._longest), step * np.clip(parabola, 0.1, 0.5))
        hopeless = chosen & ~fell & ~(-slope * step > 1e-4 * small)
        self._step = np.where(chosen & ~hopeless, step, self._step)
        self._longest = np.where(chosen & ~fell, step, self._longest)
        self.converged |= hopeless & np.isfinite(self.loss) & (-slope <= 1e4 * small)
        self.running &= ~hopeless

    def _turn(self, chosen: np.ndarray, whole: np.ndarray, small: np.ndarray) -> None:
        """Learn from the move just made, and choose the next direction."""
        rows = _rows(chosen)
        gradient = self._preconditioner.pull(rows, whole).take(self._moving, axis=1)
        moved, changed = self._step[rows, None] * self._way[rows], gradient - self._gradient[rows]
        if (curved := dot(moved, changed) > 1e-100).all():
            self.memory.learn(rows, moved, changed)
        elif curved.any():
            self.memory.learn(np.flatnonzero(chosen)[curved], moved[curved], changed[curved])
        way = -self.memory.scale(rows, gradient)
        uphill = ~(dot(way, gradient) < 0)  # from rounding alone
        way[uphill] = -gradient[uphill]
        direction = np.zeros_like(whole)
        direction[:, self._moving] = way
        direction, slope = self._preconditioner.stretch(rows, direction), dot(way, gradient)
        self.direction[rows], self._way[rows], self._gradient[rows] = direction, way, gradient
        longest = 1 / (np.abs(direction) / self._limit[rows]).max(axis=1, initial=1e-6)
        self._slope[rows], self._longest[rows], self._step[rows] = slope, longest, np.minimum(1, longest)
        self._calm[rows] = (self._calm[rows] + 1) * (-slope / 2 <= small)
        self.converged[rows] = (self._calm[rows] >= 3) | (-slope / 2 <= 1e-4 * small)
        self.running &= ~self.converged


def _rows(chosen: np.ndarray) -> Any:
    """An index of the chosen problems, which copies nothing when that is all of them."""
    return slice(None) if chosen.all() else np.flatnonzero(chosen)


def loosened(tolerance: float, free: Any) -> Any:
    """Each of many parameters may leave a little to be gained and still be within a small share of its error."""
    return tolerance * np.clip(free / 100, 1, 40)
