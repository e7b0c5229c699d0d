"""Expectation-maximisation, accelerated by SQUAREM (Varadhan and Roland 2008) and still monotone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eigm.inference import progress
from eigm.inference.compiled import entry_point
from eigm.inference.optimise import Loss, Solution
from eigm.inference.search import begin, descend

# (x, data) -> the expected complete-data loss as a function of x, with the expectation taken at this x.
Surrogate = Callable[[jax.Array, Any], Callable[[jax.Array], jax.Array]]

M_STEP_EVALUATIONS = 12


@partial(entry_point, static_argnums=(0, 1))
def _em_step(loss: Loss, surrogate: Surrogate, data: Any, x: Any, limit: Any, tolerance: Any) -> Any:
    """The loss at `x`, and the next `x`. An M-step need only lower its loss for the whole to fall."""
    x = jnp.asarray(x)
    return loss(x, data), descend(surrogate(x, data), begin(x), limit, 1e-3 * tolerance, M_STEP_EVALUATIONS).x


def expectation_maximisation(
    loss: Loss, surrogate: Surrogate, data: Any, x: np.ndarray, limit: Any, tolerance: float, max_steps: int
) -> tuple[Solution, list[float]]:
    """The solution, and the loss after each cycle of three EM steps."""

    def step(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, moved = _em_step(loss, surrogate, data, x, limit, tolerance)
        return float(value), np.asarray(moved)

    path: list[float] = []
    longest, converged = 4.0, False
    while not converged and 3 * len(path) < max_steps:
        value, once = step(x)
        after_once, twice = step(once)
        path.append(value)
        change, bend = once - x, twice - 2 * once + x
        length = np.clip(np.linalg.norm(change) / max(float(np.linalg.norm(bend)), 1e-300), 1, longest)
        after_leap, settled = step(x + np.clip(2 * length * change + length**2 * bend, -limit, limit))
        if after_leap <= after_once:
            x, longest = settled, longest * (4 if length == longest else 1)
        else:
            x, longest = twice, max(length / 4, 1)
        progress.report(f"{3 * len(path):,} steps")
        converged = len(path) > 3 and path[-4] - value <= tolerance * (1 + abs(value))
    return Solution(x, path[-1], 3 * len(path), converged), path
