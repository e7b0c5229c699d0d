"""Local logistic regression: at each position, the line `a + b z` that fits the nearby observations.

A Gaussian kernel weights the observations' log-likelihoods. A block's are in order of position, so a window is
a run of them, and the work is that of the windows however unevenly the observations are spread.
"""

import math
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh

from eigm.inference.devices.compiled import jit
from eigm.inference.devices.sharding import add_blocks
from eigm.inference.devices.work import platform
from eigm.inference.logistic import log_bernoulli
from eigm.inference.newton import newton_step
from eigm.inference.search.optimise import follow

KERNEL_REACH = 5.3  # bandwidths; beyond it a weight is below 1e-6
CHUNK = 1024  # observations summed in one step: enough to hide its overhead, few enough to stay in the cache
# Windows that are vmapped at once. Each also reads its neighbours' observations, at no weight.
TOGETHER_ON_CPU, TOGETHER_ELSEWHERE = 4, 256


class Points(NamedTuple):
    """Observations of `y ~ Bernoulli(sigmoid(a + b z - offset))`, as `[blocks, points]`.

    Each block ends with a `CHUNK` or more of padding.
    """

    z: Any
    offset: Any
    y: Any
    weight: Any
    position: Any
    ends: Any  # [blocks, positions + 1]: where each position's points begin


class Windows(NamedTuple):
    """One regression to an entry: its kernel, its positions `first:last`, and a normal prior on `(a, b)`."""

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


def _sum_together(terms: Any, count: int, lines: jax.Array, windows: Windows, block: Points) -> jax.Array:
    """`[windows, count]`: neighbouring windows' sums in one block of the arrays in `terms(logit, y, z, weight)`.

    They overlap, so each chunk of observations is read once and `vmap` takes it to them all.
    """
    begins, ends = block.ends[windows.first], block.ends[windows.last]
    begin, end = jnp.where(begins < ends, begins, len(block.z)).min(), jnp.where(begins < ends, ends, 0).max()

    def add(chunk: Any, sums: Any) -> Any:
        first = begin + chunk * CHUNK
        z, offset, y, weight, position = (lax.dynamic_slice_in_dim(leaf, first, CHUNK) for leaf in block[:-1])

        def of_window(line: jax.Array, window: Windows) -> Any:
            kernel = jnp.exp((position - window.position) ** 2 * (-0.5 / window.bandwidth**2))
            inside = (window.first <= position) & (position < window.last)
            return terms(line[0] + line[1] * z - offset, y, z, jnp.where(inside, weight * kernel, 0))

        return jax.tree.map(jnp.add, sums, jax.vmap(of_window)(lines, windows))

    def total() -> jax.Array:
        # Adding whole chunks vectorises, where reducing each chunk does not.
        zeros = (jnp.zeros((len(lines), CHUNK), lines.dtype),) * count
        sums = lax.fori_loop(0, -((begin - end) // CHUNK), add, zeros)
        folded = [reduce(jnp.add, jnp.split(each, 8, axis=1)).sum(axis=1) for each in sums]
        return jnp.stack(folded, axis=1)

    return lax.cond(begin < end, total, lambda: jnp.zeros((len(lines), count), lines.dtype))


def _sum_windows(
    terms: Any, count: int, lines: jax.Array, windows: Windows, points: Points, mesh: Mesh | None
) -> jax.Array:
    """`[windows, count]`: each window's sums over all blocks."""
    together = math.gcd(len(lines), TOGETHER_ON_CPU if platform() == "cpu" else TOGETHER_ELSEWHERE)

    def of_block(every: Any, block: Points) -> jax.Array:
        runs = jax.tree.map(lambda leaf: leaf.reshape(-1, together, *leaf.shape[1:]), every)
        sums = lax.map(lambda run: _sum_together(terms, count, run[0], run[1], block), runs)
        return sums.reshape(-1, count).astype(float)

    # Summing in the points' own precision: float32 is twice as fast, and moves the lines by under 1e-6.
    narrow = jax.tree.map(lambda a: a.astype(points.z.dtype) if a.dtype == float else a, (lines, windows))
    return add_blocks(of_block, narrow, points, mesh)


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


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def log_likelihood(lines: jax.Array, windows: Windows, points: Points, mesh: Mesh | None) -> jax.Array:
    """The sum of the windows' weighted log-likelihoods, at `lines[windows, 2]`."""
    return _sum_windows(_likelihood_terms, 1, lines, windows, points, mesh).sum()


@log_likelihood.defjvp
def _log_likelihood_jvp(mesh: Mesh | None, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    # A loop whose length is data has no reverse derivative.
    lines, windows, points = primals
    slopes = _sum_windows(_derivative_terms, 5, lines, windows, points, mesh)[:, :2]
    return log_likelihood(lines, windows, points, mesh), jnp.vdot(slopes, tangents[0])


def _loss_derivatives(
    lines: jax.Array, windows: Windows, points: Points, mesh: Mesh | None
) -> tuple[jax.Array, jax.Array]:
    """Each window's gradient and Hessian of the negative log posterior."""
    sums = _sum_windows(_derivative_terms, 5, lines, windows, points, mesh)
    gradient = windows.prior_precision * (lines - windows.prior_mean) - sums[:, :2]
    hessian = jnp.stack([sums[:, 2:4], sums[:, 3:5]], axis=1) + jax.vmap(jnp.diag)(windows.prior_precision)
    return gradient, hessian


@partial(jit, static_argnums=(0, 1))
def fit_lines(
    optimizer: Any,
    mesh: Mesh | None,
    start: Any,
    windows: Windows,
    points: Points,
    tolerance: Any,
    max_steps: Any,
) -> Lines:
    """Every window's best line with `b >= 0`, by Newton's method or by an optax optimiser vmapped over windows."""
    if optimizer is None:
        return _by_newton(start, windows, points, mesh, tolerance, max_steps)
    # A line search compares nearly equal values.
    points = points._replace(z=points.z.astype(float), y=points.y.astype(float))
    information = jnp.diagonal(_loss_derivatives(start, windows, points, mesh)[1], axis1=1, axis2=2)

    def fit(line: jax.Array, window: Windows, information: jax.Array, free: jax.Array) -> Any:
        def loss(line: jax.Array) -> jax.Array:
            penalty = window.prior_precision * (line * free - window.prior_mean) ** 2
            alone = jax.tree.map(lambda leaf: leaf[None], (line * free, window))
            return penalty.sum() / 2 - log_likelihood(alone[0], alone[1], points, mesh)

        line, _, steps, converged = follow(optimizer, loss, line, information, tolerance / 100, max_steps)
        return line * free, steps, converged

    # The loss is convex: where the best line slopes down, the best that does not is flat.
    lines = jax.vmap(fit)(start, windows, information, jnp.ones_like(start))[0]
    lines, steps, converged = jax.vmap(fit)(lines, windows, information, (lines >= 0).at[:, 0].set(True))
    return Lines(lines, _loss_derivatives(lines, windows, points, mesh)[1], steps.max(), converged.all())


def _by_newton(
    start: jax.Array, windows: Windows, points: Points, mesh: Mesh | None, tolerance: Any, max_steps: Any
) -> Lines:
    reach = jnp.stack([1.0, jnp.abs(points.z).max().astype(float)])

    def improve(line: jax.Array, gradient: jax.Array, hessian: jax.Array) -> jax.Array:
        step = newton_step(gradient, hessian, reach)
        # A step that would make b negative stops at 0, and from there `a` moves alone.
        alone = newton_step(gradient[:1], hessian[:1, :1], reach[:1])
        short = (line + step * line[1] / -jnp.minimum(step[1], -1e-300)).at[1].set(0)
        blocked = jnp.where(line[1] > 0, short, line.at[:1].add(alone))
        return jnp.where(line[1] + step[1] < 0, blocked, line + step)

    def step(carry: Lines) -> Lines:
        lines, running = carry.coefficients, ~carry.converged
        open_windows = windows._replace(last=jnp.where(running, windows.last, windows.first))
        gradient, hessian = _loss_derivatives(lines, open_windows, points, mesh)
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
