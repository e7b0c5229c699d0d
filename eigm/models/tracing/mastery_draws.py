"""What the samplers need of the tracing models.

Given the abilities, skills are independent with mastery summed out. Items are independent only given the
mastery states, so the slice sampler draws those first, by forward filtering and backward sampling.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from eigm.contract.effects import WithEffects
from eigm.contract.params import Values
from eigm.contract.rows import Context
from eigm.data.responses import Responses
from eigm.fitting.problem import Problem
from eigm.inference.logistic import log_bernoulli
from eigm.inference.methods import Method, Sampling
from eigm.models.model import Model
from eigm.models.tracing import mastery
from eigm.models.tracing.item_centres import ItemCentres
from eigm.models.tracing.mastery import STATES, Chains, Logits, bounded
from eigm.scoring.tracing import Block


def draw_mastery(key: jax.Array, logits: Logits, chains: Chains) -> jax.Array:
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


class SlicesByMastery:
    """A mixin of the tracing models."""

    needs_states = ("item",)  # the dimensions whose labels are independent only given `draw_states`

    def method_settings(self: Any, method: str | Method, dtype: str) -> Method:
        settings = Model.method_settings(self, method, dtype)
        if isinstance(settings, Sampling) and isinstance(self, WithEffects) and self.priors == "flat":  # type: ignore[attr-defined]
            raise ValueError(
                f"with flat priors {type(self).__name__} has no proper posterior to sample, since the likelihood "
                "levels off as gap grows; keep the default priors, or give wide ones by parameter"
            )
        return settings

    def guide(self, problem: Problem, log: Responses, context: Context) -> ItemCentres | None:
        if not {"difficulty", "gap"} <= problem.params.keys():
            return None
        return ItemCentres.of(log, context, len(problem.params["difficulty"].value))

    def draw_states(self: Any, values: Values, key: jax.Array, effects: Any, block: Block) -> Block:
        """What each answer's logit owes to its learner and its skill, in a drawn state of mastery."""
        logits, chains = self.logits(values, effects, block), block["chains"]
        unmastered, mastered = (bounded(logits.by_sequence[state])[chains.group] for state in STATES)
        return {"state_logit": jnp.where(draw_mastery(key, logits, chains), mastered, unmastered)}

    def log_likelihood_by(
        self: Any, dim: str, values: Values, effects: Any, block: Block
    ) -> jax.Array | None:
        chains = block["chains"]
        if dim == "skill":
            by_seat = mastery.log_likelihood(self.logits(values, effects, block), chains)
            return self.by_skill(by_seat, block, len(values["prior"]))
        if dim != "item":
            return None
        logit = block["state_logit"] + bounded(self.row_logits(values, block["rows"])["emission"])
        terms = jnp.where(
            chains.right + chains.wrong > 0, log_bernoulli(logit, chains.right.astype(float)), 0
        )
        return jax.ops.segment_sum(terms.ravel(), block["rows"]["item"].ravel(), len(values["difficulty"]))
