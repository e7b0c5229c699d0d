"""A hidden standard normal `v` that drifts as an autoregression, seen through logistic answers.

After each answer the belief about `v` is replaced by the normal with the same mean and variance (assumed-density
filtering). These functions take numbers, or arrays of one shape.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from eigm.inference.forward import in_forward_mode
from eigm.inference.logistic import log_bernoulli
from eigm.inference.quadrature import normal_rule

POSTERIOR_NODES = 9
PREDICTIVE_NODES = 21


class Belief(NamedTuple):
    mean: Any
    variance: Any


class Evidence(NamedTuple):
    """An outcome `y` whose logit is `offset + loading v`, and whose log-likelihood counts `weight` times."""

    offset: Any
    loading: Any
    y: Any
    weight: Any


def drifted(belief: Belief, persistence: Any) -> Belief:
    """The belief about a later `v`, whose correlation with this one is `persistence`."""
    return Belief(persistence * belief.mean, 1 + persistence**2 * (belief.variance - 1))


def _rule(nodes: int, like: jax.Array) -> tuple[np.ndarray, np.ndarray]:
    points, weights = (each.reshape(-1, *[1] * like.ndim).astype(like.dtype) for each in normal_rule(nodes))
    return points, weights


def chance(belief: Belief, offset: jax.Array, loading: jax.Array) -> jax.Array:
    """The probability of a right answer, averaged over the belief."""
    points, weights = _rule(PREDICTIVE_NODES, offset)
    v = belief.mean + jnp.sqrt(belief.variance) * points
    return (weights * jax.nn.sigmoid(offset + loading * v)).sum(axis=0)


def _rough_posterior(centre: Any, reach: Any, y: Any, weight: Any) -> Belief:
    """Where to put the nodes. Unlike Newton's, steps on Jaakkola and Jordan's quadratic bound cannot run away."""
    mean, variance = 0.0, 1.0
    for _ in range(2):
        size = jnp.sqrt((centre + reach * mean) ** 2 + reach**2 * variance + 1e-3)
        bend = (jax.nn.sigmoid(size) - 0.5) / size
        variance = 1 / (1 + weight * bend * reach**2)
        mean = variance * weight * reach * (y - 0.5 - bend * centre)
    p = jax.nn.sigmoid((centre + reach * mean) * lax.rsqrt(1 + reach**2 * variance))
    return Belief(mean, 1 / (1 + weight * p * (1 - p) * reach**2))


def _standard_posterior(logit: Any, outcome: Any) -> tuple[Belief, jax.Array]:
    """`absorb` for a standard normal `z`, where the logit is `centre + reach z`."""
    (centre, reach), (y, weight) = logit, outcome
    rough = _rough_posterior(centre, reach, y, weight)
    points, weights = _rule(POSTERIOR_NODES, rough.mean)
    deviation = jnp.sqrt(rough.variance)

    def height(point: Any) -> jax.Array:
        z = rough.mean + deviation * point
        return weight * log_bernoulli(centre + reach * z, y) + (point**2 - z**2) / 2

    heights = jax.vmap(height)(points)
    top = lax.stop_gradient(heights.max(axis=0))
    mass = weights * jnp.exp(heights - top[None])
    total = mass.sum(axis=0)
    first, second = ((mass * points**power).sum(axis=0) / total for power in (1, 2))
    after = Belief(rough.mean + deviation * first, rough.variance * jnp.maximum(second - first**2, 1e-3))
    return after, top + jnp.log(total * deviation)


def absorb(belief: Belief, seen: Evidence) -> tuple[Belief, jax.Array]:
    """The belief after an answer, and the answer's log-likelihood, by adaptive quadrature."""
    deviation = jnp.sqrt(belief.variance)
    logit = seen.offset + seen.loading * belief.mean, seen.loading * deviation
    z, log_likelihood = in_forward_mode(_standard_posterior, logit, (seen.y, seen.weight))
    return Belief(belief.mean + deviation * z.mean, belief.variance * z.variance), log_likelihood


def filtered(persistence: jax.Array, seen: Evidence) -> tuple[Belief, jax.Array]:
    """Each cell's belief after its answer, and its log-likelihood, for grids of `[steps, lanes]`.

    A `persistence` of 0 begins a new learner.
    """

    def step(belief: Belief, cell: Any) -> tuple[Belief, Any]:
        after, log_likelihood = absorb(drifted(belief, cell[0]), cell[1])
        return after, (after, log_likelihood)

    start = Belief(jnp.zeros_like(persistence[0]), jnp.ones_like(persistence[0]))
    return lax.scan(step, start, (persistence, seen))[1]


def smoothed(persistence: jax.Array, seen: Evidence, last: jax.Array) -> tuple[Belief, jax.Array]:
    """Each cell's belief given all its learner's answers (Rauch, Tung and Striebel's backward pass), and its
    covariance with the cell that is marked as that learner's `last`."""

    def step(later: Any, cell: Any) -> Any:
        (ahead, covariance, onward), (belief, from_before, is_last) = later, cell
        expected = drifted(belief, onward)
        gain = onward * belief.variance / expected.variance
        mean = belief.mean + gain * (ahead.mean - expected.mean)
        variance = belief.variance + gain**2 * (ahead.variance - expected.variance)
        result = Belief(mean, variance), jnp.where(is_last, variance, gain * covariance)
        return (*result, from_before), result

    zeros = jnp.zeros_like(persistence[0])
    cells = filtered(persistence, seen)[0], persistence, last
    return lax.scan(step, (Belief(zeros, zeros), zeros, zeros), cells, reverse=True)[1]
