"""What the samplers need of the tracing models.

Given the abilities, skills are independent with mastery summed out. Items are independent only given the
mastery states, so the slice sampler draws those first, by forward filtering and backward sampling.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from eigm.contract.params import Values
from eigm.contract.protocols import ByLabel
from eigm.contract.step import Block
from eigm.inference.logistic import bounded, log_bernoulli
from eigm.models.tracing import mastery
from eigm.models.tracing.mastery import STATES, Logits
from eigm.models.tracing.sequences import PackedSequences


def draw_mastery(key: jax.Array, logits: Logits, chains: PackedSequences) -> jax.Array:
    """Whether the skill was mastered at each answer, `[steps, width]`: one draw given all the answers.

    There must be an "emission" term by answer.
    """
    odds = mastery.filtered_odds(logits, chains)

    def chance(name: str) -> Any:
        if name not in logits.by_sequence:
            return 0.0
        own = jax.nn.sigmoid(bounded(logits.by_sequence[name]))[chains.group]
        factor = jnp.exp(bounded(logits.by_answer.get(name, 0.0)))
        return own * factor / (own * factor + 1 - own)

    learn, forget, uniform = (
        chance("learn"),
        chance("forget"),
        jax.random.uniform(key, odds.shape, odds.dtype),
    )
    last = jnp.zeros(len(odds), bool).at[chains.offset + chains.steps - 1].set(True)[:, None]

    def outcome(if_mastered: Any, if_not: Any) -> jax.Array:
        """The draw, given the chances of the next state from each of the two."""
        weight = odds * jnp.where(last, 1, if_mastered)
        return uniform * (weight + jnp.where(last, 1, if_not)) < weight

    def step(later: jax.Array, outcomes: Any) -> tuple[jax.Array, jax.Array]:
        now = jnp.where(later, outcomes[0], outcomes[1])
        return now, now

    outcomes = outcome(1 - forget, learn), outcome(forget, 1 - learn)
    return lax.scan(step, jnp.zeros(odds.shape[1], bool), outcomes, reverse=True)[1]


class SlicesByMastery(ByLabel):
    """A mixin of the tracing models."""

    def draw_states(self: Any, dim: str, values: Values, key: jax.Array, effects: Any, block: Block) -> Block:
        """What each answer's logit owes to its learner and its skill, in a drawn state of mastery."""
        if dim != "item":
            return {}
        logits, chains = self.logits(values, effects, block), block["chains"]
        unmastered, mastered = (bounded(logits.by_sequence[state])[chains.group] for state in STATES)
        return {"state_logit": jnp.where(draw_mastery(key, logits, chains), mastered, unmastered)}

    def log_likelihood_by(
        self: Any, dim: str, values: Values, effects: Any, block: Block
    ) -> jax.Array | None:
        chains = block["chains"]
        if dim == "skill":
            if "wanted" in block:
                wanted = block["wanted"][block["sequences"]["skill"]] & (block["sequences"]["copies"] > 0)
                chains = chains._replace(steps=chains.steps * wanted.any(axis=1))
            by_sequence = mastery.log_likelihood(self.logits(values, effects, block), chains).astype(float)
            return self.by_skill(by_sequence, block, len(values["prior"]))
        if dim != "item":
            return None
        logit = block["state_logit"] + bounded(self.row_logits(values, block["rows"])["emission"])
        terms = jnp.where(
            chains.right + chains.wrong > 0, log_bernoulli(logit, chains.right.astype(float)), 0
        )
        return jax.ops.segment_sum(terms.ravel(), block["rows"]["item"].ravel(), len(values["difficulty"]))
