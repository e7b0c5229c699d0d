"""A smooth function on [-1, 1]^dim, held as its values on a grid of Chebyshev nodes.

Functions held this way add entry by entry, so a log-likelihood takes the same room after any number of answers.
The barycentric formulas are those of Berrut and Trefethen (2004).
"""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np


def nodes(count: int) -> np.ndarray:
    return np.cos(np.pi * np.arange(count) / (count - 1))


def _weights(count: int) -> np.ndarray:
    return (-1.0) ** np.arange(count) * np.r_[0.5, np.ones(count - 2), 0.5]


def _differentiation(count: int) -> np.ndarray:
    """The matrix that turns a polynomial's values at the nodes into its derivative's."""
    at, weight = nodes(count), _weights(count)
    matrix = weight / weight[:, None] / (at[:, None] - at + np.eye(count))
    return matrix - np.diag(matrix.sum(axis=1))


def linear(coefficients: jax.Array, count: int) -> jax.Array:
    """`coefficients @ x` at every node `x` of the grid: `[count] * dim`."""
    return reduce(
        lambda grid, axis: jnp.add.outer(grid, axis), [each * nodes(count) for each in coefficients]
    )


def slope_and_curvature(heights: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The gradient and negative Hessian at `x[dim]`. Past the grid, the function goes on as a quadratic."""
    count, inside = len(heights), jnp.clip(x, -1, 1)
    matrix = _differentiation(count)
    orders = np.concatenate([matrix, matrix @ matrix], axis=1)
    partials = heights  # each axis in turn is replaced by the derivatives of order 0, 1 and 2 along it
    for coordinate in inside:
        gap = coordinate - nodes(count)
        shares = _weights(count) / jnp.where(gap == 0, 1e-30, gap)
        shares /= shares.sum()
        rows = jnp.concatenate([shares, shares @ orders]).reshape(3, count)
        partials = jnp.tensordot(partials, rows, (0, 1))
    axes = np.eye(len(x), dtype=int)
    slope = jnp.stack([partials[tuple(a)] for a in axes])
    curvature = -jnp.array([[partials[tuple(a + b)] for a in axes] for b in axes])
    return slope - (curvature * (x - inside)[None]).sum(axis=1), curvature
