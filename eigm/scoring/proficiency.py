"""Proficiency for any model: its own prediction for typical items of the row's skill."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from eigm.contract import bank
from eigm.contract.params import Values
from eigm.contract.rows import Row
from eigm.contract.step import State, Stepper, Wrapped


def with_proficiency(model: Stepper) -> Stepper:
    return model if "proficiency" in model.columns else _WithProficiency(model)


@dataclass(frozen=True)
class _WithProficiency(Wrapped):
    @property
    def columns(self) -> Mapping[str, str]:
        return {**self.model.columns, "proficiency": "skill"}

    def describe(self, values: Values, state: State, row: Row) -> Row:
        def chance(difficulty: jax.Array) -> jax.Array:
            new_item = {"item": values["new_item"], "difficulty": difficulty, "difficulty_sd": 0.0}
            typical = {name: new_item.get(name, entry) for name, entry in row.items()}
            unmet = {"item": self.begin(values, typical)["item"]} if "item" in state else {}
            return self.predict(values, state | unmet, typical)["p_correct"]

        chances = jax.vmap(chance)(values["typical_difficulty"][row[bank.SKILL]])
        return self.model.describe(values, state, row) | {"proficiency": jnp.mean(chances)}
