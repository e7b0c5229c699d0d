"""The Rasch model (Khajah et al., equation 1)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logit

from eigm.contract.params import Normal, Param, Values
from eigm.contract.protocols import ByLabel, Smooths
from eigm.contract.rows import Context, Input, Row
from eigm.contract.settings import choice, number
from eigm.contract.step import Block, State
from eigm.data.lanes import Lanes
from eigm.data.responses import Responses
from eigm.fitting.protocols import KnowsCurvature
from eigm.inference.devices.compiled import jit
from eigm.inference.logistic import log_bernoulli
from eigm.models import items
from eigm.models.abilities import HasAbility
from eigm.models.dispersion import LEAST_DISPERSION, estimate_dispersion
from eigm.models.model import Model


@dataclass(frozen=True, repr=False)
class Rasch(HasAbility, Model, KnowsCurvature, ByLabel, Smooths):
    """`p = sigmoid(ability - difficulty)`, with normal abilities that never change.

    Abilities have mean 0, unless known difficulties set the scale; then their `mean` is estimated.

    Attributes:
        ability: "shared" is one ability a learner, and "per_skill" one for each learner and skill.
        sd: The abilities' standard deviation.
        dispersion: Divides each answer's log-likelihood. `None` estimates it, as 1 without partial credit.
    """

    ability: Literal["shared", "per_skill"] = choice("shared", "per_skill")
    sd: float | None = number(least=0)
    dispersion: float | None = number(None, LEAST_DISPERSION, 1)

    name = "rasch"
    methods = ("map", "ml", "em", "nuts", "slice")

    def prepare(self, log: Responses) -> Context:
        context = items.context(log).merged(items.sparsity(log))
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
        of_mean = self.variance_of_mean(values["sd"], log)
        return {} if "mean" in values else {"difficulty": of_mean}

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
        of_sequence = {
            "unit": lanes.spread_sequences(np.arange(1, len(lanes.position) + 1, dtype=np.int32)),
            "group": lanes.group,
        }
        units = self.pack_units(log, unit)
        units["information"] /= context.constants["dispersion"]
        return units | of_sequence | {"cells": jax.tree.map(lanes.spread, cells)}

    def _terms(self, values: Values, effects: jax.Array, block: Block) -> jax.Array:
        cells, ability = block["cells"], values.get("mean", 0) + effects[block["unit"] - 1, 0]
        logits = ability[block["group"]] - items.difficulty(values, cells["row"])
        return jnp.where(cells["answered"], log_bernoulli(logits, cells["y"]) / values["dispersion"], 0)

    def log_likelihood(self, values: Values, effects: Any, block: Block) -> jax.Array:
        by_sequence = jax.ops.segment_sum(
            self._terms(values, effects, block), block["group"], len(block["unit"])
        )
        return jax.ops.segment_sum(by_sequence.ravel(), block["unit"].ravel() - 1, len(effects))

    def log_likelihood_by(self, dim: str, values: Values, effects: Any, block: Block) -> jax.Array | None:
        item = block["cells"]["row"]["item"]
        return jax.ops.segment_sum(
            self._terms(values, effects, block).ravel(), item.ravel(), len(values["difficulty"])
        )

    # The step.

    @property
    def slots(self) -> tuple[str, ...]:
        return () if self.ability == "shared" else ("skill",)

    @property
    def columns(self) -> Mapping[str, str]:
        return self.ability_columns

    def begin(self, values: Values, row: Row) -> State:
        return self.with_prior_weights({})

    def predict(self, values: Values, state: State, row: Row) -> Row:
        return {"p_correct": self.chance_on_grid(values, state, _offset(values, row))}

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        return self.weighed_on_grid(values, state, _offset(values, row), y)

    def describe(self, values: Values, state: State, row: Row) -> Row:
        return self.describe_ability(values, self.weights(state))

    def smooth(self, values: Values, log: Responses, context: Context) -> dict[str, np.ndarray]:
        by_unit = jax.device_get(_given_all_answers(self.structure, values, self.pack(log, context)))
        return {f"{name}_smoothed": column[self.units(log)] for name, column in by_unit.items()}


def _offset(values: Values, row: Row) -> Any:
    return values.get("mean", 0) - items.difficulty(values, row)


@partial(jit, static_argnums=0)
def _given_all_answers(model: Rasch, values: Values, block: Block) -> Row:
    return model.describe_ability(values, model.grid_posterior(values, block))
