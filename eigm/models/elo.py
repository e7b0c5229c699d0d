"""Elo ratings (Sigfrid et al., section 3.1.4)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from eigm.core.model import Model
from eigm.core.params import Normal, Param, Values
from eigm.core.rows import Context, Input, Row, numbers_in
from eigm.core.tracing import State
from eigm.data.responses import Responses

NEEDS_DIFFICULTIES = (
    "this model needs every answer's difficulty. Join an item bank with difficulties= (--difficulties), "
    'or calibrate one from the log with eigm.DynamicRasch().fit(log).params["items"]'
)


def elo_step(rating: Any, difficulty: Any, y: Any, k: Any, k_wrong: Any = None) -> jax.Array:
    """`rating + k (y - p)`. With `k_wrong`, the wrong share of an answer takes a step of its own."""
    p = jax.nn.sigmoid(rating - difficulty)
    return rating + (k * (y - p) if k_wrong is None else k * y * (1 - p) - k_wrong * (1 - y) * p)


@dataclass(frozen=True, repr=False)
class Elo(Model):
    """After each answer, `ability += k (y - p) / (1 + decay n)`, where `n` counts the earlier answers.

    Attributes:
        k: The step.
        start: Every learner's ability before the first answer.
        decay: How fast the step shrinks.
        k_wrong: The step after a wrong answer (PFAE). `"same"` uses `k`.
    """

    k: float | None = None
    start: float | None = None
    decay: float | None = 0.0
    k_wrong: float | Literal["same"] | None = "same"

    name = "elo"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("start")
        for name in ("k", "decay", *(["k_wrong"] if self.k_wrong != "same" else [])):
            self.require(name, least=0)

    def prepare(self, log: Responses) -> Context:
        return Context(facts={"difficulties": log.difficulty is not None or log.item is not None})

    def inputs(self, context: Context) -> dict[str, Input]:
        return {
            "difficulty": Input(
                "difficulty", "number", NEEDS_DIFFICULTIES if context.facts["difficulties"] else None
            )
        }

    def parameters(self, log: Responses, context: Context, flat: bool) -> dict[str, Param]:
        first = np.nan_to_num(numbers_in(log, "difficulty")[log.starts[:-1]]).mean()
        step: dict[str, Any] = {"information": 0.02 * log.size, "link": "positive"}
        params = {
            "start": Param.unless_given(self.start, first, Normal(first, 2.0), len(log.learner)),
            "k": Param.unless_given(self.k, 0.4, Normal(np.log(0.4), 1.5), **step),
            "decay": Param.unless_given(self.decay, 0.05, Normal(np.log(0.05), 2.0), **step),
        }
        if self.k_wrong != "same":
            params["k_wrong"] = Param.unless_given(self.k_wrong, 0.4, Normal(np.log(0.4), 1.5), **step)
        return params

    def begin(self, values: Values, row: Row) -> State:
        return {"learner": {"rating": values["start"], "count": jnp.zeros_like(values["start"])}}

    def predict(self, values: Values, state: State, row: Row) -> Row:
        return {"p_correct": jax.nn.sigmoid(state["learner"]["rating"] - jnp.nan_to_num(row["difficulty"]))}

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        learner = state["learner"]
        steps = [
            values[k] / (1 + values["decay"] * learner["count"]) for k in ("k", "k_wrong") if k in values
        ]
        rating = elo_step(learner["rating"], jnp.nan_to_num(row["difficulty"]), y, *steps)
        return {"learner": {"rating": rating, "count": learner["count"] + 1}}

    def describe(self, values: Values, state: State, row: Row) -> Row:
        return {"ability": state["learner"]["rating"]}
