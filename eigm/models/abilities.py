"""A constant, normally distributed ability: integrated out while fitting, and inferred while tracing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eigm.contract.effects import WithEffects
from eigm.contract.estimates import Estimates
from eigm.contract.params import Normal, Param, Values
from eigm.contract.rows import Row
from eigm.contract.step import Block, State
from eigm.data.lanes import pad, round_up
from eigm.data.responses import Responses
from eigm.fitting.protocols import EstimatesItems
from eigm.inference.logistic import bounded, log_bernoulli
from eigm.models import items

GRID_NODES = 96
GRID_REACH = 5.5  # in standard deviations


def grid() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Standardised abilities, their spacing and their prior weights. They lie closest where most learners do."""
    points = np.sinh(np.linspace(-2, 2, GRID_NODES)) * GRID_REACH / np.sinh(2)
    spacing = np.gradient(points)
    weights = spacing * np.exp(-(points**2) / 2)
    return points, spacing, weights / weights.sum()


class HasAbility(WithEffects, EstimatesItems):
    """A mixin. A unit, which has one ability, is a learner or with `ability="per_skill"` a learner in a skill."""

    log_likelihood: Callable[..., jax.Array]  # the model's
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

    def origin_variance(self, estimates: Estimates, log: Responses) -> float:
        if "own_items" not in estimates.context.constants:  # known difficulties set the scale
            return 0.0
        return float(self.variance_of_mean(estimates.draws["sd"].mean(), log))

    def variance_of_mean(self, sd: Any, log: Responses) -> Any:
        """Of the mean ability of the log's units."""
        return sd**2 / log.processes.sum(self.units(log).max() + 1)

    def spread_parameter(self, log: Responses) -> Param:
        units = log.total_learners if self.ability == "shared" else log.total_answers / 10
        return Param.unless_given(self.sd, 0.8, Normal(0.0, 0.7), units, link="positive")

    @property
    def ability_columns(self) -> dict[str, str]:
        return dict.fromkeys(("ability", "ability_sd"), self.ability_slot)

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

    def chance_on_grid(self, values: Values, state: State, offset: Any) -> jax.Array:
        """The chance of a right answer whose logit is the ability plus `offset`."""
        return self.weights(state) @ jax.nn.sigmoid(bounded(self.grid_abilities(values) + offset))

    def weighed_on_grid(self, values: Values, state: State, offset: Any, y: jax.Array) -> State:
        """The state after the outcome `y` of such an answer."""
        heights = log_bernoulli(bounded(self.grid_abilities(values) + offset), y) / values["dispersion"]
        return self.reweighted(state, jnp.exp(heights - heights.max()))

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
