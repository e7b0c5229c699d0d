"""Elo ratings (Sigfrid et al., section 3.1.4)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from eigm.contract.estimates import Estimates
from eigm.contract.params import Normal, Param, Values
from eigm.contract.protocols import Amends, LearnsItems
from eigm.contract.rows import Context, Input, Row, difficulties_in, encode, labels_in
from eigm.contract.settings import number
from eigm.contract.step import Block, State
from eigm.data.responses import Responses, earlier_alike, places_in_runs, stable_order
from eigm.inference.devices.compiled import jit
from eigm.inference.forward import in_forward_mode
from eigm.inference.logistic import bounded, log_bernoulli_of
from eigm.models import items
from eigm.models.model import Model, numbered_learners
from eigm.scoring.arrival import waves
from eigm.scoring.scorer import padded_draws
from eigm.scoring.tracing import advance

NEEDS_DIFFICULTIES = (
    "this model needs every answer's difficulty. Join an item bank with difficulties= (--difficulties), "
    'or calibrate one from the log with eigm.DynamicRasch().fit(log).params["items"]'
)
ITEM_STEPS = {"item_k": 0.8, "item_decay": 0.05}  # where estimates start, and the values where there are none


def elo_step(rating: Any, difficulty: Any, y: Any, k: Any, k_wrong: Any = None) -> jax.Array:
    """`rating + k (y - p)`. With `k_wrong`, the wrong share of an answer takes a step of its own."""
    p = jax.nn.sigmoid(rating - difficulty)
    return rating + (k * (y - p) if k_wrong is None else k * y * (1 - p) - k_wrong * (1 - y) * p)


def rated_context(log: Responses) -> Context:
    """A rating model's context. It has items only if some answer's difficulty must come from its item."""
    context = items.context(log)
    return context if np.isnan(difficulties_in(log)).any() else Context(facts=context.facts)


def rated_inputs(context: Context) -> dict[str, Input]:
    if "item" in context.labels:
        return items.inputs(context)
    return {
        "difficulty": Input(
            "difficulty", "number", NEEDS_DIFFICULTIES if context.facts["difficulties"] else None
        )
    }


def start_parameter(given: float | None, log: Responses) -> Param:
    """Every learner's first rating, which is expected to be near the first difficulties."""
    first = np.nan_to_num(difficulties_in(log)[log.starts[:-1]], nan=items.level(log)).mean()
    return Param.unless_given(given, first, Normal(first, 2.0), len(log.learner))


@dataclass(frozen=True, repr=False)
class Elo(Model, Amends, LearnsItems):
    """After each answer, `ability += k (y - p) / (1 + decay n)`, where `n` counts the earlier answers.

    While fitting, an item without a difficulty is rated too, in the opposite direction and in the order in
    which the answers arrived. `trace` holds it at its last value.

    Attributes:
        k: The step.
        start: Every learner's ability before the first answer.
        decay: How fast the step shrinks.
        k_wrong: The step after a wrong answer (PFAE). `"same"` uses `k`.
        item_k: The step of an item whose difficulty is not known.
        item_decay: How fast that step shrinks with the item's answers.
    """

    k: float | None = number(least=0)
    start: float | None = number()
    decay: float | None = number(0.0, 0)
    k_wrong: float | Literal["same"] | None = number("same", 0, words=(None, "same"))
    item_k: float | None = number(least=0)
    item_decay: float | None = number(least=0)

    name = "elo"

    def prepare(self, log: Responses) -> Context:
        context = rated_context(log)
        if "item" in context.labels:
            return context
        # What a tracker needs to learn items, where the log had none to learn.
        steps = {
            n: usual if getattr(self, n) is None else getattr(self, n) for n, usual in ITEM_STEPS.items()
        }
        new_item = {"difficulty": [items.level(log)], "answers": [0]}
        return context.merged(
            Context(constants={n: np.array(v, float) for n, v in (steps | new_item).items()})
        )

    def inputs(self, context: Context) -> dict[str, Input]:
        return rated_inputs(context)

    def parameters(self, log: Responses, context: Context, flat: bool) -> dict[str, Param]:
        def step(name: str, usual: float) -> Param:
            prior = Normal(np.log(usual), 2.0 if "decay" in name else 1.5)
            return Param.unless_given(getattr(self, name), usual, prior, 0.02 * log.size, link="positive")

        params = {
            "start": start_parameter(self.start, log),
            "k": step("k", 0.4),
            "decay": step("decay", 0.05),
        }
        if self.k_wrong != "same":
            params["k_wrong"] = step("k_wrong", 0.4)
        if "item" in context.labels:
            params |= {name: step(name, usual) for name, usual in ITEM_STEPS.items()}
            first = np.nan_to_num(items.known_by_item(log), nan=items.level(log))
            params["difficulty"] = Param(first, free=False, dim="item")
            params["answers"] = Param(0.0, free=False, dim="item")
        return params

    # Fitting with unknown difficulties.

    def pack(self, log: Responses, context: Context) -> Block:
        if "item" not in context.labels:
            return super().pack(log, context)
        row = encode(log, self.inputs(context), context)
        lanes, of_item = waves(log, row["item"]), np.empty(log.size, np.int64)
        order = stable_order(lanes.cell)
        of_item[order] = earlier_alike(row["item"][order])
        earlier = np.stack([places_in_runs(log.lengths), of_item], axis=1).astype(np.int32)
        cells = {
            "row": row,
            "y": log.correct,
            "answered": np.ones(log.size, bool),
            "learner": log.learner.codes,
            "earlier": earlier,  # answers of the learner, and to the item
        }
        return {"waves": jax.tree.map(lanes.spread, cells), "learner": numbered_learners(log)}

    def log_likelihood(self, values: Values, effects: Any, block: Block) -> jax.Array:
        names = ["start", "k", "k_wrong", "decay", *(ITEM_STEPS if "waves" in block else ())]
        few, predicted = {name: values[name] for name in names if name in values}, super().log_likelihood
        if "waves" not in block:
            return in_forward_mode(lambda few, block: predicted(few, None, block), few, block)
        return in_forward_mode(self.learning_items().rate_together, few, (values["difficulty"], block))[1]

    def amended(self, fit: Estimates, log: Responses) -> Estimates:
        if "item" not in fit.context.labels:
            return fit
        values = {name: draws[0] for name, draws in padded_draws(fit.draws, np.zeros(1, int)).items()}
        rated = _rate_items(self.structure.learning_items(), values, self.pack(log, fit.context))
        answers = labels_in(log, "item").counts().astype(float)
        table = {"difficulty": np.array(rated)[: len(answers)], "answers": answers}
        unseen = {"difficulty": table["difficulty"].mean(), "answers": 0}
        draws = fit.draws | {name: np.r_[column, unseen[name]][None] for name, column in table.items()}
        return replace(fit, draws=draws, tables={**fit.tables, "item": table})

    def learning_items(self) -> EloWithItems:
        learning = object.__new__(EloWithItems)  # a structure's blanked settings would not pass the checks
        vars(learning).update({each.name: getattr(self, each.name) for each in fields(self)})
        return learning

    # The step.

    @property
    def columns(self) -> Mapping[str, str]:
        return {"ability": "learner"}

    def begin(self, values: Values, row: Row) -> State:
        return {"learner": {"rating": values["start"], "count": jnp.zeros_like(values["start"])}}

    def _difficulty(self, values: Values, state: State, row: Row) -> Any:
        return items.difficulty(values, row)

    def predict(self, values: Values, state: State, row: Row) -> Row:
        return {
            "p_correct": jax.nn.sigmoid(
                bounded(state["learner"]["rating"] - self._difficulty(values, state, row))
            )
        }

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        learner = state["learner"]
        steps = [
            values[k] / (1 + values["decay"] * learner["count"]) for k in ("k", "k_wrong") if k in values
        ]
        rating = elo_step(learner["rating"], self._difficulty(values, state, row), y, *steps)
        return {"learner": {"rating": rating, "count": learner["count"] + 1}}

    def describe(self, values: Values, state: State, row: Row) -> Row:
        return {"ability": state["learner"]["rating"]}


class EloWithItems(Elo):
    """Elo's step when items move too. All learners share an item's slot, so `trace` cannot use it."""

    @property
    def slots(self) -> tuple[str, ...]:
        return ("bank",)

    def inputs(self, context: Context) -> dict[str, Input]:
        return {
            "item": Input("item", "label", "with learn_items=True, every answer names its item"),
            "difficulty": Input("difficulty", "number"),
        }

    def begin(self, values: Values, row: Row) -> State:
        item = {name: values[name][row["item"]] for name in ("difficulty", "answers")}
        return super().begin(values, row) | {"bank": item}

    def _difficulty(self, values: Values, state: State, row: Row) -> Any:
        return jnp.where(jnp.isnan(row["difficulty"]), state["bank"]["difficulty"], row["difficulty"])

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        answers = state["bank"]["answers"]
        k = jnp.isnan(row["difficulty"]) * values["item_k"] / (1 + values["item_decay"] * answers)
        moved = elo_step(self._difficulty(values, state, row), state["learner"]["rating"], 1 - y, k)
        return super().update(values, state, row, y) | {"bank": {"difficulty": moved, "answers": answers + 1}}

    def rate_together(self, values: Values, given: tuple[jax.Array, Block]) -> tuple[jax.Array, jax.Array]:
        """From the items' first difficulties, their last ones and each learner's log-likelihood."""
        first, block = given
        items, learners = len(first), len(block["learner"])

        def step(ratings: jax.Array, cell: Block) -> tuple[jax.Array, jax.Array]:
            at = jnp.stack([items + cell["learner"], cell["row"]["item"]])
            old, earlier = ratings[at], cell["earlier"].T.astype(ratings.dtype)
            state = {
                "learner": {"rating": old[0], "count": earlier[0]},
                "bank": {"difficulty": old[1], "answers": earlier[1]},
            }
            state, traced = advance(self, values, state, cell["row"], cell["y"], cell["answered"])
            new = jnp.stack([state["learner"]["rating"], state["bank"]["difficulty"]])
            return ratings.at[at].add(new - old), traced["p_correct"]  # so that empty cells do nothing

        cells = block["waves"]
        last, p = lax.scan(step, jnp.concatenate([first, jnp.full(learners, values["start"])]), cells)
        terms = jnp.where(cells["answered"], log_bernoulli_of(p, cells["y"]), 0)
        return last[:items], jax.ops.segment_sum(terms.ravel(), cells["learner"].ravel(), learners)


@partial(jit, static_argnums=0)
def _rate_items(model: EloWithItems, values: Values, block: Block) -> jax.Array:
    return model.rate_together(values, (values["difficulty"], block))[0]
