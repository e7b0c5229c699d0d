"""Logits, and the log-likelihood of an outcome between 0 and 1."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

LARGEST_LOGIT = 34.0  # of one term, so that no probability rounds to 0 or 1


@jax.custom_jvp
def log_bernoulli(logit: Any, y: Any) -> jax.Array:
    """`y log p + (1 - y) log(1 - p)` for `p = sigmoid(logit)`."""
    return y * logit - jnp.maximum(logit, 0) - jnp.log(1 + jnp.exp(-jnp.abs(logit)))


@log_bernoulli.defjvp
def _log_bernoulli_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    logit, y = primals
    return log_bernoulli(logit, y), (y - jax.nn.sigmoid(logit)) * tangents[0] + logit * tangents[1]


def logit(p: Any, xp: Any = np) -> Any:
    """SciPy's, which takes longer to import than a small fit takes."""
    return xp.log(p / (1 - p))


def bounded(logit: Any) -> jax.Array:
    return jnp.clip(logit, -LARGEST_LOGIT, LARGEST_LOGIT)


def log_bernoulli_of(p: Any, y: Any, xp: Any = jnp) -> Any:
    """The same from `p`, kept finite where it has rounded to 0 or 1."""
    least = xp.finfo(p.dtype).tiny
    return y * xp.log(xp.maximum(p, least)) + (1 - y) * xp.log(xp.maximum(1 - p, least))
