"""A constant, normally distributed ability: integrated out while fitting, and inferred while tracing."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from eigm.contract.effects import WithEffects
from eigm.contract.params import Normal, Param, Values
from eigm.contract.rows import Row
from eigm.data.lanes import pad, round_up
from eigm.data.responses import Responses
from eigm.models import items
from eigm.scoring.tracing import Block, State

GRID_NODES = 96
GRID_REACH = 5.5  # in standard deviations


def grid() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Standardised abilities, their spacing and their prior weights. They lie closest where most learners do."""
    points = np.sinh(np.linspace(-2, 2, GRID_NODES)) * GRID_REACH / np.sinh(2)
    spacing = np.gradient(points)
    weights = spacing * np.exp(-(points**2) / 2)
    return points, spacing, weights / weights.sum()


class HasAbility(WithEffects):
    """A mixin. A unit, which has one ability, is a learner or with `ability="per_skill"` a learner in a skill."""

    ability: str
    sd: float | None

    @property
    def ability_slot(self) -> str:
        return "learner" if self.ability == "shared" else "skill"

    def units(self, log: Responses) -> np.ndarray:
        """Each answer's unit."""
        return log.learner.codes if self.ability == "shared" else log.sequences()[0]

    def pack_units(self, log: Responses, unit: np.ndarray) -> Block:
        count = int(unit.max()) + 1
        learner = np.zeros(round_up(count), np.int32)
        learner[unit] = log.learner.codes + 1
        # From the unit's own answers alone, so that the search does not depend on how a log is divided.
        answers = np.bincount(unit)
        share = (np.bincount(unit, np.nan_to_num(log.correct)) + 0.5) / (answers + 1)
        information = items.INFORMATION_SHARE * answers * share * (1 - share)
        return {"learner": learner, "information": pad(information, len(learner))}

    def spread_parameter(self, log: Responses) -> Param:
        units = log.total_learners if self.ability == "shared" else log.total_answers / 10
        return Param.unless_given(self.sd, 0.8, Normal(0.0, 0.7), units, link="positive")

    def effect_root(self, values: Values) -> jax.Array:
        return jnp.maximum(values["sd"], 1e-8).reshape(
            1, 1
        )  # so that sd=0 is the limit, and no division by 0

    # Tracing keeps the posterior weight of each ability on the grid.

    def grid_abilities(self, values: Values) -> jax.Array:
        return values["sd"] * grid()[0]

    def with_prior_weights(self, state: State) -> State:
        return merged(state, {self.ability_slot: {"weight": jnp.asarray(grid()[2])}})

    def weights(self, state: State) -> jax.Array:
        return state[self.ability_slot]["weight"]

    def reweighted(self, state: State, likelihood: jax.Array) -> State:
        weight = self.weights(state) * likelihood
        # The floor lets an ability that was ruled out come back.
        return merged(state, {self.ability_slot: {"weight": jnp.maximum(weight / weight.sum(), 1e-250)}})

    def describe_ability(self, values: Values, weight: jax.Array) -> Row:
        """The mean and deviation under weights `[..., nodes]`."""
        points, spacing, _ = grid()
        mean = weight @ points
        # After very many answers one node holds all the weight, and stands for the whole of its cell.
        variance = jnp.maximum(weight @ points**2 - mean**2, weight @ spacing**2 / 12)
        return {
            "ability": values.get("mean", 0) + values["sd"] * mean,
            "ability_sd": values["sd"] * jnp.sqrt(variance),
        }

    def grid_posterior(self, values: Values, block: Block) -> jax.Array:
        """Each unit's weights `[units, nodes]` given all of its answers."""
        units = len(block["learner"])
        heights = jax.lax.map(
            lambda a: self.log_likelihood(values, jnp.full((units, 1), a), block), self.grid_abilities(values)
        )
        return jax.nn.softmax(heights.T + np.log(grid()[2])[None], axis=1)


def merged(state: State, more: State) -> State:
    """The state with entries added or replaced, slot by slot."""
    return state | {slot: state.get(slot, {}) | entries for slot, entries in more.items()}
