"""Newton and BFGS steps as optax transformations, for problems with a few parameters."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax


def solve_small(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """`matrix^-1 vector` for a small positive definite matrix, in arithmetic that fuses under `vmap`."""
    rows = jnp.concatenate([matrix, vector[:, None]], axis=1)
    for i in range(len(vector)):
        pivot = rows[i, None] / rows[i, i]
        rows = jnp.where(jnp.arange(len(vector))[:, None] == i, pivot, rows - rows[:, i, None] * pivot)
    return rows[:, -1]


def newton() -> optax.GradientTransformationExtraArgs:
    """Newton's step for a logistic loss. `update` takes `hessian=` and `reach=`.

    `reach` is the most that a unit of each parameter moves any logit. A step that could move one by b > 1
    is scaled by log(1 + b) / b. The curvature grows by at most exp(b) along the way, so the loss falls at
    every step, with no line search.
    """

    def update(
        gradient: Any, state: Any, params: Any = None, *, hessian: Any, reach: Any, **unused: Any
    ) -> tuple[jax.Array, Any]:
        step = -solve_small(hessian, gradient)
        moved = jnp.maximum(jnp.sum(jnp.abs(step) * reach), 1)
        return step * jnp.where(moved > 1, jnp.log1p(moved) / moved, 1), state

    return optax.GradientTransformationExtraArgs(lambda params: optax.EmptyState(), update)


class BFGSState(NamedTuple):
    moves: jax.Array
    params: jax.Array
    gradient: jax.Array
    inverse: jax.Array


def scale_by_bfgs() -> optax.GradientTransformation:
    """Multiply the gradient by the BFGS estimate of the inverse Hessian, which starts as the identity."""

    def init(params: Any) -> BFGSState:
        flat = jnp.zeros_like(params)
        return BFGSState(jnp.zeros((), jnp.int32), flat, flat, jnp.outer(flat, flat))

    def update(gradient: Any, state: Any, params: Any = None) -> tuple[jax.Array, BFGSState]:
        moved, changed = params - state.params, gradient - state.gradient
        curvature = jnp.sum(moved * changed)
        usable = (state.moves > 0) & (curvature > 0)
        rate = jnp.where(usable, 1 / jnp.where(usable, curvature, 1), 0)
        last = jnp.where(state.moves > 0, state.inverse, jnp.eye(len(params)))
        pulled = jnp.sum(last * changed[None], axis=1)
        crossed = jnp.outer(pulled, moved)
        stretch = (1 + rate * jnp.sum(changed * pulled)) * jnp.outer(moved, moved)
        inverse = last + rate * (stretch - crossed - crossed.T)
        return jnp.sum(inverse * gradient[None], axis=1), BFGSState(
            state.moves + 1, params, gradient, inverse
        )

    return optax.GradientTransformation(init, update)
