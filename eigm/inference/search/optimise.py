"""Minimising a JAX function of one vector.

A loss is a module-level function `loss(x, data)`, so that its compiled code serves the next data set.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from eigm.inference.devices.stack import Stack
from eigm.inference.search.descent import Evaluate, Search, Solution, loosened

Loss = Callable[[jax.Array, Any], jax.Array]


def _with_gradient(loss: Loss, data: Any, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.value_and_grad(loss)(x, data)


def evaluating(loss: Loss, data: Any) -> Evaluate:
    """One problem's loss, as a `Search` takes it."""
    return lambda x, _: Stack(data).map(_with_gradient, x, static=(loss,))


def loss_and_gradient(loss: Loss, data: Any, x: np.ndarray) -> tuple[float, np.ndarray]:
    value, gradient = evaluating(loss, data)(x[None], np.ones(1, bool))
    return value[0], gradient[0]


def minimise(loss: Loss, data: Any, x: np.ndarray, limit: Any, tolerance: float, max_steps: int) -> Solution:
    """The solution of one problem, without a leading axis."""
    search = Search(x[None], limit[None], loosened(tolerance, len(x)))
    return Solution(*(each[0] for each in search.run(evaluating(loss, data), max_steps)))


def follow(
    optimizer: Any,
    loss: Callable[[jax.Array], jax.Array],
    x: jax.Array,
    information: Any,
    tolerance: Any,
    max_steps: Any,
) -> Solution:
    """Apply a user's optax optimiser until the gain that the gradient promises is small. It is pure JAX.

    `information` is the loss's rough curvature in each coordinate.
    """
    import optax  # slow to import, and the user has done so already

    optimizer = optax.with_extra_args_support(optimizer)

    def step(carry: Any) -> Any:
        x, _, steps, _, state = carry
        value, gradient = jax.value_and_grad(loss)(x)
        updates, state = optimizer.update(gradient, state, x, value=value, grad=gradient, value_fn=loss)
        converged = jnp.sum(gradient**2 / information) <= 1e-2 * tolerance * (1 + jnp.abs(value))
        moved = jnp.where(converged | ~jnp.isfinite(updates).all(), x, x + updates)
        return moved, value, steps + 1, converged, state

    start = (x, jnp.zeros((), x.dtype), 0, False, optimizer.init(x))
    return Solution(*lax.while_loop(lambda carry: ~carry[3] & (carry[2] < max_steps), step, start)[:4])
