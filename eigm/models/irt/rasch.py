"""The Rasch model (Khajah et al., equation 1)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logit

from eigm.contract.params import Normal, Param, Values
from eigm.contract.rows import Context, Input, Row
from eigm.data.lanes import Lanes
from eigm.data.responses import Responses
from eigm.inference.devices.compiled import entry_point
from eigm.inference.logistic import log_bernoulli
from eigm.models import items
from eigm.models.abilities import HasAbility
from eigm.models.dispersion import LEAST_DISPERSION, estimate_dispersion
from eigm.models.model import Model
from eigm.models.tracing.mastery import bounded
from eigm.scoring.tracing import Block, State


@dataclass(frozen=True, repr=False)
class Rasch(HasAbility, Model):
    """`p = sigmoid(ability - difficulty)`, with normal abilities that never change.

    Abilities have mean 0, unless known difficulties set the scale; then their `mean` is estimated.

    Attributes:
        ability: "shared" is one ability a learner, and "per_skill" one for each learner and skill.
        sd: The abilities' standard deviation.
        dispersion: Divides each answer's log-likelihood. `None` estimates it, as 1 without partial credit.
    """

    ability: Literal["shared", "per_skill"] = "shared"
    sd: float | None = None
    dispersion: float | None = None

    name = "rasch"
    methods = ("map", "ml", "em", "nuts", "slice")
    variational_nodes = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_one_of("ability", "shared", "per_skill")
        self.require("sd", least=0)
        self.require("dispersion", LEAST_DISPERSION, 1)

    def prepare(self, log: Responses) -> Context:
        context = items.context(log)
        by_skill = {"skill": log.skill_or_blank.names} if self.slots else {}
        return context.merged(Context(by_skill, {"dispersion": np.array(estimate_dispersion(self, log))}))

    def inputs(self, context: Context) -> dict[str, Input]:
        return items.inputs(context) | ({"skill": items.skill_input(context)} if self.slots else {})

    def parameters(self, log: Responses, context: Context, flat: bool) -> dict[str, Param]:
        params, mean = {"sd": self.spread_parameter(log)}, 0.0
        if context.facts["difficulties"] or log.item is None:
            mean = items.level(log) + logit((log.correct.sum() + 1) / (log.size + 2))
            params["mean"] = Param(mean, Normal(items.level(log), 3.0), 0.15 * log.size)
        for name, param in items.parameters(log, flat, mean, estimate_mean=True).items():
            params[name] = replace(param, information=param.information / context.constants["dispersion"])
        return params

    def shared_variance(self, values: Values, log: Responses) -> Values:
        of_mean = values["sd"] ** 2 / (self.units(log).max() + 1)
        return {"mean" if "mean" in values else "difficulty": of_mean}

    # The likelihood.

    def pack(self, log: Responses, context: Context) -> Block:
        unit = self.units(log)
        if self.ability == "shared":
            lanes = Lanes.of(log.lengths, widest=16)
        else:
            lanes = Lanes.of(np.bincount(unit), *log.sequences(), widest=16)
        answered = ~np.isnan(log.correct)
        cells = {
            "y": np.where(answered, log.correct, 0),
            "answered": answered,
            "row": items.rows(log, context),
        }
        seats = {
            "unit": lanes.seated(np.arange(1, len(lanes.seat) + 1, dtype=np.int32)),
            "group": lanes.group,
        }
        units = self.pack_units(log, unit)
        units["information"] /= context.constants["dispersion"]
        return units | seats | {"cells": jax.tree.map(lanes.spread, cells)}

    def _terms(self, values: Values, effects: jax.Array, block: Block) -> jax.Array:
        cells, ability = block["cells"], values.get("mean", 0) + effects[block["unit"] - 1, 0]
        logits = ability[block["group"]] - items.difficulty(values, cells["row"])
        return jnp.where(cells["answered"], log_bernoulli(logits, cells["y"]) / values["dispersion"], 0)

    def log_likelihood(self, values: Values, effects: Any, block: Block) -> jax.Array:
        by_seat = jax.ops.segment_sum(self._terms(values, effects, block), block["group"], len(block["unit"]))
        return jax.ops.segment_sum(by_seat.ravel(), block["unit"].ravel() - 1, len(effects))

    def log_likelihood_by(self, dim: str, values: Values, effects: Any, block: Block) -> jax.Array | None:
        item = block["cells"]["row"]["item"]
        return jax.ops.segment_sum(
            self._terms(values, effects, block).ravel(), item.ravel(), len(values["difficulty"])
        )

    def expected_counts(self, values: Values, effects: Any, block: Block) -> None:
        """There are no hidden states, so EM's steps climb the variational bound itself."""

    # The step.

    @property
    def slots(self) -> tuple[str, ...]:
        return () if self.ability == "shared" else ("skill",)

    def _logits_at(self, values: Values, row: Row) -> jax.Array:
        return bounded(values.get("mean", 0) + self.grid_abilities(values) - items.difficulty(values, row))

    def begin(self, values: Values, row: Row) -> State:
        return self.with_prior_weights({})

    def predict(self, values: Values, state: State, row: Row) -> Row:
        return {"p_correct": self.weights(state) @ jax.nn.sigmoid(self._logits_at(values, row))}

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        heights = log_bernoulli(self._logits_at(values, row), y) / values["dispersion"]
        return self.reweighted(state, jnp.exp(heights - heights.max()))

    def describe(self, values: Values, state: State, row: Row) -> Row:
        return self.describe_ability(values, self.weights(state))

    def smooth(self, values: Values, log: Responses, context: Context) -> dict[str, np.ndarray]:
        by_unit = jax.device_get(_given_all_answers(self.structure, values, self.pack(log, context)))
        return {f"{name}_smoothed": column[self.units(log)] for name, column in by_unit.items()}


@partial(entry_point, static_argnums=0)
def _given_all_answers(model: Rasch, values: Values, block: Block) -> Row:
    return model.describe_ability(values, model.grid_posterior(values, block))
