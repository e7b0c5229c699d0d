"""Learning items' difficulties as answers arrive, for any model that reads a difficulty.

Each item has a normal belief about its difficulty, which an answer moves by one step of Fisher scoring on the
model's own prediction. All learners share it, in the slot "bank".
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from eigm.contract.estimates import Estimates
from eigm.contract.params import Values
from eigm.contract.protocols import LearnsItems
from eigm.contract.rows import Context, Input, Row
from eigm.contract.step import State, Wrapped
from eigm.data.lanes import round_up
from eigm.scoring.proficiency import with_proficiency
from eigm.scoring.scorer import Scorer

ITEM = "bank item"  # the input that places an item among the fit's
NAMED = "named item"  # the input that is 0 for an answer without an item
KNOWN = 1e12  # the precision of a difficulty that was given


def learning_items(fit: Estimates) -> Scorer:
    """A scorer whose step moves the items too. Only a tracker can run it."""
    scorer, items = Scorer(fit), fit.context.labels.get("item", pd.Index([], dtype="str"))
    if isinstance(fit.model, LearnsItems):
        model = fit.model.structure.learning_items()  # type: ignore[attr-defined]
        scorer.context = scorer.context.merged(Context({"item": items}))
        scorer.step, scorer.own_inputs = with_proficiency(model), model.inputs(scorer.context)
    elif "difficulty" in scorer.own_inputs:
        scorer.context = scorer.context.merged(Context({ITEM: items}))
        scorer.step, scorer.added = LearningItems(scorer.step), _beliefs(fit)
        scorer.own_inputs |= {"difficulty": Input("difficulty", "number"), ITEM: Input("item", "label")}
    else:
        name = type(fit.model).__name__
        raise ValueError(f"learn_items=True needs a model that rates items, and {name} reads no difficulty")
    scorer.step = NamedItemsOnly(scorer.step)
    scorer.own_inputs |= {NAMED: Input("item", "key")}
    return scorer


def _beliefs(fit: Estimates) -> Values:
    """Where each of the fit's items starts, and after them a new one."""
    start = {
        "difficulty": fit.bank.typical[:, -1:].mean(axis=(0, 2)),
        "precision": np.ones(1),
        "answers": np.zeros(1),
    }
    if "difficulty" in (table := fit.tables.get("item", {})):
        error = np.r_[
            table.get("difficulty_se", 0 * table["difficulty"]), np.mean(fit.draws.get("difficulty_sd", 1))
        ]
        start = {
            "difficulty": fit.draws["difficulty"].mean(axis=0),
            "precision": 1 / np.fmax(error**2, 1 / KNOWN),
            "answers": np.r_[fit.bank.table["answers"].iloc[: len(error) - 1], 0.0],
        }
    return {
        f"bank_{name}": np.pad(own, (0, round_up(len(own)) - len(own)), "edge") for name, own in start.items()
    }


@dataclass(frozen=True)
class LearningItems(Wrapped):
    @property
    def slots(self) -> tuple[str, ...]:
        return (*self.model.slots, "bank")

    def begin(self, values: Values, row: Row) -> State:
        belief = {name: values[f"bank_{name}"][row[ITEM]] for name in ("difficulty", "precision", "answers")}
        return self.model.begin(values, row) | {"bank": belief}

    def _is_given(self, values: Values, row: Row) -> jax.Array:
        return ~jnp.isnan(row["difficulty"]) & (row[ITEM] >= values.get("own_items", 0))

    def _difficulty(self, values: Values, state: State, row: Row) -> jax.Array:
        return jnp.where(self._is_given(values, row), row["difficulty"], state["bank"]["difficulty"])

    def _for_model(
        self, values: Values, state: State, row: Row, shift: float = 0.0
    ) -> tuple[Values, State, Row]:
        own = {kind: slot for kind, slot in state.items() if kind != "bank"}
        return (
            values | {"own_items": 0},
            own,
            row | {"difficulty": self._difficulty(values, state, row) + shift},
        )

    def predict(self, values: Values, state: State, row: Row) -> Row:
        return self.model.predict(*self._for_model(values, state, row))

    def describe(self, values: Values, state: State, row: Row) -> Row:
        return self.model.describe(*self._for_model(values, state, row))

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        def chance(shift: float) -> jax.Array:
            return self.model.predict(*self._for_model(values, state, row, shift))["p_correct"]

        belief, (p, slope) = state["bank"], jax.jvp(chance, (0.0,), (1.0,))
        weight = slope / jnp.maximum(p * (1 - p), 1e-12)
        precision = jnp.where(self._is_given(values, row), KNOWN, belief["precision"] + weight * slope)
        difficulty = self._difficulty(values, state, row) + weight * (y - p) / precision
        moved = {"difficulty": difficulty, "precision": precision, "answers": belief["answers"] + 1}
        return self.model.update(*self._for_model(values, state, row), y) | {"bank": moved}


@dataclass(frozen=True)
class NamedItemsOnly(Wrapped):
    """Answers without an item have nothing in common, so they leave the bank as it is."""

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        after = self.model.update(values, state, row, y)
        named = row[NAMED] != 0
        return after | {
            "bank": jax.tree.map(lambda new, old: jnp.where(named, new, old), after["bank"], state["bank"])
        }
