"""`KTIRT`'s mastery: the probability that a learner's chance on a typical item of a skill exceeds a standard.

The chain's state is no ground for that, since a learner in the second state may still fail most items. Nor is one
ability for all skills: once a long record has settled it, no run of answers in a skill could move it. So here the
learner has a *level* in each skill, which takes the ability's place in the logit. Its prior is Student's t around
the ability that the other skills' answers show, and the skill's own answers do the rest.

Levels lie on a grid, whose 0 puts the two states equally far below and above the standard.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

from eigm.contract.step import NOT_YET_MASTERED
from eigm.inference.logistic import logit

LEVELS = np.sinh(np.linspace(-2, 2, 40)) * 10 / np.sinh(2)  # logits
SPACING = np.gradient(LEVELS)
DEVIATION = 0.3  # the scale of a level around the ability, with three degrees of freedom
# No level keeps less than this share of its prior weight. A learner who changes more than the chain allows can then
# outweigh any past within a bounded run of answers.
LEAST_SHARE = 1e-4
# Above the floor of the abilities' weights, so that dividing by it revives no ability.
LEAST_EVIDENCE = 1e-200


def threshold(typical: np.ndarray, standard: float) -> np.ndarray:
    """The logit at which the mean chance on items of `typical[..., items]` difficulties is `standard`."""
    low, high = (each(typical, axis=-1) + logit(standard) for each in (np.min, np.max))
    for _ in range(40):
        middle = (low + high) / 2
        above = expit(middle[..., None] - typical).mean(axis=-1) > standard
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return (low + high) / 2


def level_prior(weights: jax.Array, abilities: jax.Array, origin: jax.Array) -> jax.Array:
    """Each level's weight, given weights of `abilities` and the ability at level 0."""
    total, first, second = jnp.stack([abilities**power for power in range(3)]) @ weights
    mean = first / total
    scale = second / total - mean**2 + DEVIATION**2
    prior = SPACING / (1 + (LEVELS + origin - mean) ** 2 / (3 * scale)) ** 2
    return prior / prior.sum()


def meets(level: Any, spacing: Any, learned: jax.Array, gap: jax.Array) -> jax.Array:
    """The probability of exceeding the standard at a level. A node stands for its whole cell."""
    low, high = (jnp.clip((level + side * gap / 2) / spacing + 0.5, 0, 1) for side in (-1, 1))
    return low + learned * (high - low)


def withheld(mastery_before: jax.Array, is_right: jax.Array) -> jax.Array:
    """How far below 1 mastery must stay after an answer. Only a right one may pass a learner."""
    return jnp.where(is_right, 0, 1 - jnp.maximum(mastery_before, NOT_YET_MASTERED))
