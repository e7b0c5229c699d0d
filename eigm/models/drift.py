"""A hidden standard normal `v` that drifts as an autoregression, seen through logistic answers.

After each answer the belief about `v` is replaced by the normal with the same mean and variance (assumed-density
filtering). These functions take numbers, or arrays of one shape.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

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


def _rough_posterior(belief: Belief, seen: Evidence) -> Belief:
    """Where to put the nodes. Unlike Newton's, steps on Jaakkola and Jordan's quadratic bound cannot run away."""
    offset, loading, y, weight = seen
    mean, variance = belief
    for _ in range(2):
        size = jnp.sqrt((offset + loading * mean) ** 2 + loading**2 * variance + 1e-3)
        bend = (jax.nn.sigmoid(size) - 0.5) / size
        variance = 1 / (1 / belief.variance + weight * bend * loading**2)
        mean = variance * (belief.mean / belief.variance + weight * loading * (y - 0.5 - bend * offset))
    p = jax.nn.sigmoid((offset + loading * mean) * lax.rsqrt(1 + loading**2 * variance))
    return Belief(mean, 1 / (1 / belief.variance + weight * p * (1 - p) * loading**2))


def absorb(belief: Belief, seen: Evidence) -> tuple[Belief, jax.Array]:
    """The belief after an answer, and the answer's log-likelihood, by adaptive quadrature."""
    rough = _rough_posterior(belief, seen)
    points, weights = _rule(POSTERIOR_NODES, rough.mean)
    deviation = jnp.sqrt(rough.variance)

    def height(v: jax.Array) -> jax.Array:
        likelihood = seen.weight * log_bernoulli(seen.offset + seen.loading * v, seen.y)
        return likelihood - (v - belief.mean[None]) ** 2 / (2 * belief.variance[None])

    heights = height(rough.mean + deviation * points) + points**2 / 2
    top = lax.stop_gradient(heights.max(axis=0))
    mass = weights * jnp.exp(heights - top)
    total = mass.sum(axis=0)
    first, second = ((mass * points**power).sum(axis=0) / total for power in (1, 2))
    after = Belief(rough.mean + deviation * first, rough.variance * jnp.maximum(second - first**2, 1e-3))
    return after, top + jnp.log(total * deviation * lax.rsqrt(belief.variance))


def filtered(persistence: jax.Array, seen: Evidence) -> tuple[Belief, jax.Array]:
    """Each cell's belief after its answer, and its log-likelihood, for grids of `[steps, lanes]`.

    A `persistence` of 0 begins a new learner.
    """

    @jax.checkpoint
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
