"""Adaptive Gauss-Hermite quadrature over many small, independent effects at once.

A density here maps `effects[units, dim]` to `log density[units]`, each unit depending on its own effect alone.
One node is Laplace's approximation.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from eigm.inference.newton import solve_small

Density = Callable[[jax.Array], jax.Array]

MOST_NEWTON_STEPS = 100


def normal_rule(nodes: int, dim: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Points `[nodes^dim, dim]` and weights that average over a standard normal."""
    points, weights = np.polynomial.hermite_e.hermegauss(nodes)
    grid = np.array(list(product(range(nodes), repeat=dim)))
    return points[grid], (weights / weights.sum())[grid].prod(axis=1)


def log_normal(effects: jax.Array, root: jax.Array) -> jax.Array:
    """The log density of `effects[units, dim]` under a centred normal with the lower Cholesky factor `root`."""
    standard: list[jax.Array] = []
    for i in range(len(root)):
        standard.append((effects[:, i] - sum(root[i, j] * standard[j] for j in range(i))) / root[i, i])
    constant = jnp.log(jnp.diagonal(root)).sum() + len(root) * np.log(2 * np.pi) / 2
    return -sum(z**2 for z in standard) / 2 - constant


def integrate(density: Density, centre: jax.Array, root: jax.Array, nodes: int) -> jax.Array:
    """Each unit's log integral, with nodes at `centre + root @ point`; `root[units, dim, dim]` is triangular."""
    dim = centre.shape[1]
    points, weights = normal_rule(nodes, dim)
    log_weights = np.log(weights) + (points**2).sum(axis=1) / 2 + dim * np.log(2 * np.pi) / 2
    heights = jax.vmap(lambda point: density(centre + (root * point[None, None]).sum(axis=2)))(
        jnp.asarray(points)
    )
    volume = sum(jnp.log(root[:, i, i]) for i in range(dim))
    return jax.nn.logsumexp(heights + log_weights[:, None], axis=0) + volume


def slope_and_curvature(density: Density, effects: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The gradient `[units, dim]` and the negative Hessian `[units, dim, dim]`."""
    gradient = jax.grad(lambda effects: density(effects).sum())

    def along(axis: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.jvp(gradient, (effects,), (jnp.broadcast_to(axis, effects.shape),))

    slope, bend = jax.vmap(along, out_axes=(None, 1))(jnp.eye(effects.shape[1], dtype=effects.dtype))
    return slope, -bend


def find_modes(
    derivatives: Callable[[jax.Array], tuple[jax.Array, jax.Array]], start: jax.Array, last_move: float = 0.0
) -> jax.Array:
    """Each unit's mode by Newton's method, given its gradient and a positive definite curvature.

    A step is cut to a radius that halves whenever the unit overshoots, so that no unit can cycle. The search
    ends when no move exceeds `last_move`, or what the precision allows.
    """
    tolerance = max(float(jnp.finfo(start.dtype).eps) ** 0.4, last_move)

    def step(carry: Any) -> Any:
        effects, last, radius, count = carry
        slope, curvature = derivatives(effects)
        move = jax.vmap(solve_small)(curvature, slope)
        radius = jnp.where((slope * last).sum(axis=1) < 0, radius / 2, radius * 1.2)
        move *= jnp.minimum(1, radius / jnp.maximum(jnp.abs(move).max(axis=1), tolerance))[:, None]
        return effects + move, move, radius, count + 1

    def unsettled(carry: tuple[jax.Array, ...]) -> jax.Array:
        return (carry[3] == 0) | ((jnp.abs(carry[1]).max() > tolerance) & (carry[3] < MOST_NEWTON_STEPS))

    radius = jnp.full(len(start), 2, start.dtype)
    return lax.while_loop(unsettled, step, (start, jnp.zeros_like(start), radius, jnp.zeros((), int)))[0]


def follow_modes(
    derivatives: Callable[[jax.Array], tuple[jax.Array, jax.Array]], modes: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The `centre` and `root` for `integrate`, differentiable in whatever `derivatives` closes over.

    A Newton step from the `modes` goes nowhere, but its derivative is theirs (the implicit function theorem).
    """
    slope, curvature = derivatives(modes)
    centre = modes + jax.vmap(solve_small)(lax.stop_gradient(curvature), slope)
    return centre, covariance_root(derivatives(centre)[1])


def covariance_root(curvature: jax.Array) -> jax.Array:
    """The lower Cholesky factor of the inverse of `curvature[units, dim, dim]`."""
    if curvature.shape[1] > 2:
        return jnp.linalg.cholesky(jnp.linalg.inv(curvature))
    last = lax.rsqrt(curvature[:, -1, -1])
    if curvature.shape[1] == 1:
        return last[:, None, None]
    pull = curvature[:, 0, 1] / curvature[:, 1, 1]
    first = lax.rsqrt(curvature[:, 0, 0] - pull * curvature[:, 0, 1])
    return jnp.stack([first, jnp.zeros_like(first), -pull * first, last], axis=1).reshape(-1, 2, 2)
