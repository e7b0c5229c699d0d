"""Local logistic regression: at each position, the line `a + b z` that fits the nearby observations.

A Gaussian kernel weights the observations' log-likelihoods. They are in order of position, so a window is a run
of them, and the work is that of the windows however unevenly the observations are spread.
"""

from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from eigm.inference.compiled import entry_point
from eigm.inference.directions import newton
from eigm.inference.logistic import log_bernoulli
from eigm.inference.optimise import follow

KERNEL_REACH = 5.3  # bandwidths; beyond it a weight is below 1e-6
CHUNK = 1024  # observations summed in one step: enough to hide its overhead, few enough to stay in the cache


class Points(NamedTuple):
    """Observations of `y ~ Bernoulli(sigmoid(a + b z - offset))`, followed by a `CHUNK` or more of padding."""

    z: Any
    offset: Any
    y: Any
    weight: Any
    position: Any


class Windows(NamedTuple):
    """One regression to an entry: its kernel, its points `first:last`, and a normal prior on `(a, b)`."""

    position: Any
    bandwidth: Any
    first: Any
    last: Any
    prior_mean: Any  # [..., 2]
    prior_precision: Any  # [..., 2]


class Lines(NamedTuple):
    coefficients: Any  # [windows, 2]
    hessian: Any  # [windows, 2, 2]
    steps: Any
    converged: Any


def _sum_window(terms: Any, count: int, line: jax.Array, window: Windows, points: Points) -> jax.Array:
    """The window's sums of the `count` arrays in `terms(logit, y, z, weight)`."""

    def add(chunk: Any, sums: Any) -> Any:
        first = window.first + chunk * CHUNK
        z, offset, y, weight, position = (lax.dynamic_slice_in_dim(leaf, first, CHUNK) for leaf in points)
        weight = weight * jnp.exp((position - window.position) ** 2 * (-0.5 / window.bandwidth**2))
        weight = jnp.where(jnp.arange(CHUNK) < window.last - first, weight, 0)
        return jax.tree.map(jnp.add, sums, terms(line[0] + line[1] * z - offset, y, z, weight))

    def total() -> jax.Array:
        # Adding whole chunks vectorises, where reducing each chunk does not.
        zeros = (jnp.zeros(CHUNK, line.dtype),) * count
        sums = lax.fori_loop(0, -((window.first - window.last) // CHUNK), add, zeros)
        return jnp.stack([reduce(jnp.add, each.reshape(8, -1)).sum() for each in sums])

    return lax.cond(window.first < window.last, total, lambda: jnp.zeros(count, line.dtype))


def _derivative_terms(
    logit: jax.Array, y: jax.Array, z: jax.Array, weight: jax.Array
) -> tuple[jax.Array, ...]:
    odds_against = jnp.exp(jnp.minimum(-logit, 80))
    p = 1 / (1 + odds_against)
    q = odds_against * p  # 1 - p, without its rounding
    residual, variance = weight * (y * q - (1 - y) * p), weight * p * q
    return residual, residual * z, variance, variance * z, variance * z * z


def _likelihood_terms(
    logit: jax.Array, y: jax.Array, z: jax.Array, weight: jax.Array
) -> tuple[jax.Array, ...]:
    return (weight * log_bernoulli(logit, y),)


@jax.custom_jvp
def log_likelihood(line: jax.Array, window: Windows, points: Points) -> jax.Array:
    """One window's weighted log-likelihood at `line = (a, b)`."""
    return _sum_window(_likelihood_terms, 1, line, window, points)[0]


@log_likelihood.defjvp
def _log_likelihood_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    # A loop whose length is data has no reverse derivative.
    return log_likelihood(*primals), _sum_window(_derivative_terms, 5, *primals)[:2] @ tangents[0]


def _loss_derivatives(lines: jax.Array, windows: Windows, points: Points) -> tuple[jax.Array, jax.Array]:
    """Each window's gradient and Hessian of the negative log posterior."""
    # Summing in the points' own precision: float32 is twice as fast, and moves the lines by under 1e-6.
    narrow = jax.tree.map(lambda a: a.astype(points.z.dtype) if a.dtype == float else a, (lines, windows))
    sums = lax.map(lambda each: _sum_window(_derivative_terms, 5, each[0], each[1], points), narrow).astype(
        float
    )
    gradient = windows.prior_precision * (lines - windows.prior_mean) - sums[:, :2]
    hessian = jnp.stack([sums[:, 2:4], sums[:, 3:5]], axis=1) + windows.prior_precision[:, None] * jnp.eye(2)
    return gradient, hessian


@partial(entry_point, static_argnums=0)
def fit_lines(
    optimizer: Any, start: Any, windows: Windows, points: Points, tolerance: Any, max_steps: Any
) -> Lines:
    """Every window's best line with `b >= 0`, by `newton` or by another optax optimiser vmapped over windows."""
    if optimizer is None:
        return _by_newton(start, windows, points, tolerance, max_steps)
    points = Points(*(leaf.astype(float) for leaf in points))  # a line search compares nearly equal values
    information = jnp.diagonal(_loss_derivatives(start, windows, points)[1], axis1=1, axis2=2)

    def fit(line: jax.Array, window: Windows, information: jax.Array, free: jax.Array) -> Any:
        def loss(line: jax.Array) -> jax.Array:
            penalty = window.prior_precision * (line * free - window.prior_mean) ** 2
            return penalty.sum() / 2 - log_likelihood(line * free, window, points)

        line, _, steps, converged = follow(optimizer, loss, line, information, tolerance / 100, max_steps)
        return line * free, steps, converged

    # The loss is convex: where the best line slopes down, the best that does not is flat.
    lines = jax.vmap(fit)(start, windows, information, jnp.ones_like(start))[0]
    lines, steps, converged = jax.vmap(fit)(lines, windows, information, (lines >= 0).at[:, 0].set(True))
    return Lines(lines, _loss_derivatives(lines, windows, points)[1], steps.max(), converged.all())


def _by_newton(start: jax.Array, windows: Windows, points: Points, tolerance: Any, max_steps: Any) -> Lines:
    rule, reach = newton(), jnp.stack([1.0, jnp.abs(points.z).max().astype(float)])

    def improve(line: jax.Array, gradient: jax.Array, hessian: jax.Array) -> jax.Array:
        step = rule.update(gradient, (), hessian=hessian, reach=reach)[0]
        # A step that would make b negative stops at 0, and from there `a` moves alone.
        alone = rule.update(gradient[:1], (), hessian=hessian[:1, :1], reach=reach[:1])[0]
        short = (line + step * line[1] / -jnp.minimum(step[1], -1e-300)).at[1].set(0)
        blocked = jnp.where(line[1] > 0, short, line.at[:1].add(alone))
        return jnp.where(line[1] + step[1] < 0, blocked, line + step)

    def step(carry: Lines) -> Lines:
        lines, running = carry.coefficients, ~carry.converged
        open_windows = windows._replace(last=jnp.where(running, windows.last, windows.first))
        gradient, hessian = _loss_derivatives(lines, open_windows, points)
        moved = jnp.where(running[:, None], jax.vmap(improve)(lines, gradient, hessian), lines)
        # Newton's error after a step is under half the mean square by which it moved the logits.
        change = moved - lines
        square = (change[:, :, None] * hessian * change[:, None]).sum(axis=(1, 2)) / hessian[:, 0, 0]
        settled = (square <= 1e5 * tolerance) & ((moved[:, 1] > 0) == (lines[:, 1] > 0))
        return Lines(
            moved, jnp.where(running[:, None, None], hessian, carry.hessian), carry.steps + 1, settled
        )

    begun = Lines(start, jnp.zeros((len(start), 2, 2)), 0, windows.last <= windows.first)
    ended = lax.while_loop(lambda carry: ~carry.converged.all() & (carry.steps < max_steps), step, begun)
    return ended._replace(converged=ended.converged.all())
