"""Newton's step, for problems with a few parameters."""

from typing import Any

import jax
import jax.numpy as jnp


def solve_small(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """`matrix^-1 vector` for a small positive definite matrix, in arithmetic that fuses under `vmap`."""
    rows = jnp.concatenate([matrix, vector[:, None]], axis=1)
    for i in range(len(vector)):
        pivot = rows[i, None] / rows[i, i]
        rows = jnp.where(jnp.arange(len(vector))[:, None] == i, pivot, rows - rows[:, i, None] * pivot)
    return rows[:, -1]


def newton_step(gradient: Any, hessian: Any, reach: Any) -> jax.Array:
    """The step for a logistic loss, where `reach` is the most that a unit of each parameter moves any logit.

    A step that could move one by b > 1 is scaled by log(1 + b) / b. The curvature grows by at most exp(b) along
    the way, so the loss falls at every step, with no line search.
    """
    step = -solve_small(hessian, gradient)
    moved = jnp.maximum(jnp.sum(jnp.abs(step) * reach), 1)
    return step * jnp.where(moved > 1, jnp.log1p(moved) / moved, 1)
