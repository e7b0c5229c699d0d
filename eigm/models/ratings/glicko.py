"""Glickman's Glicko and Glicko-2 ratings, in logits, with the item as the opponent (Sigfrid et al., 3.1.5)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.special import logit

from eigm.contract.params import Normal, Param, Values
from eigm.contract.rows import Context, Input, Row, has_column
from eigm.contract.settings import number
from eigm.contract.step import Block, State
from eigm.data.columns import cells
from eigm.data.responses import Responses
from eigm.inference.forward import in_forward_mode
from eigm.inference.logistic import bounded
from eigm.models import items
from eigm.models.dispersion import LEAST_DISPERSION, estimate_dispersion
from eigm.models.model import Model
from eigm.models.ratings.elo import rated_context, rated_inputs, start_parameter

UNRATED = 350 / 173.7178  # Glickman's deviation of an unrated player, which drift never takes anyone past
LONGEST_MOVE = 5.0  # of a rating in one period; the update is one Newton step, which a long period overshoots
LARGEST_DIFFICULTY_SD = 10.0
MOST_VOLATILITY = 1.0
MOST_SOLVER_STEPS = 60

Rating = dict[str, Any]  # "rating" and "variance", and for Glicko-2 "volatility"


def attenuation(variance: Any) -> jax.Array:
    """Glickman's g: how much an uncertainty in the ratings flattens the curve."""
    return lax.rsqrt(1 + 3 * variance / np.pi**2)


@dataclass(frozen=True, repr=False)
class Periodic(Model):
    """What the two systems share. After each answer, the rating is what it would be if the period ended there.

    A learner's state holds that rating, the one that opened the period, and the period's sums so far.
    """

    start: float | None = number()
    deviation: float | None = number(least=0, open=True)
    period: str | None = field(default=None, kw_only=True)
    difficulty_sd: str | None = field(default=None, kw_only=True)
    dispersion: float | None = number(None, LEAST_DISPERSION, 1, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("period", "difficulty_sd"):
            if not isinstance(getattr(self, name), str | None):
                raise ValueError(f"{name} is the name of a column, not {getattr(self, name)!r}")

    def prepare(self, log: Responses) -> Context:
        if self.difficulty_sd is not None and has_column(log, self.difficulty_sd):
            column = log.column(self.difficulty_sd)
            spread = cells.numbers(column)
            if (bad := (spread < 0) | (spread > LARGEST_DIFFICULTY_SD)).any():
                cells.reject(column, bad, "is not a deviation in logits; divide rating points by 173.7178")
        return rated_context(log)

    def inputs(self, context: Context) -> dict[str, Input]:
        inputs = rated_inputs(context)
        if self.period is not None:
            inputs["period"] = Input(self.period, "key", "the model was fitted with it as period=")
        if self.difficulty_sd is not None:
            inputs["difficulty_sd"] = Input(
                self.difficulty_sd, "number", "the model was fitted with it as difficulty_sd="
            )
        return inputs

    def parameters(self, log: Responses, context: Context, flat: bool) -> dict[str, Param]:
        # A given deviation is on Glickman's own scale, on which a draw is as noisy as a win.
        as_published = self.deviation is not None and self.dispersion is None
        params = {
            "start": start_parameter(self.start, log),
            "deviation": Param.unless_given(
                self.deviation, 1.0, Normal(0.0, 0.7), len(log.learner), link="positive"
            ),
            "dispersion": Param(
                1.0 if as_published else estimate_dispersion(self, log), free=False, link="positive"
            ),
        }
        if "item" not in context.labels:
            return params
        # An estimated start takes the items' mean; a given one leaves that to them.
        level = items.level(log) + logit((log.correct.sum() + 1) / (log.size + 2))
        if self.start is None:
            params["start"] = replace(
                params["start"], value=level, free=not flat or context.facts["difficulties"]
            )
        return params | items.parameters(
            log, flat, params["start"].value, estimate_mean=self.start is not None
        )

    def log_likelihood(self, values: Values, effects: Any, block: Block) -> jax.Array:
        row, predicted = block["cells"]["row"], super().log_likelihood
        if "item" not in row:
            few = {setting.name: values[setting.name] for setting in fields(self) if setting.name in values}
            held = {"dispersion": few.pop("dispersion")}, block
            return in_forward_mode(lambda few, held: predicted(few | held[0], None, held[1]), few, held)
        # Looked up inside the scan, the items' gradient would cost a whole table at every step.
        row = {name: each for name, each in row.items() if name != "item"} | {
            "difficulty": items.difficulty(values, row)
        }
        return predicted(values, effects, block | {"cells": block["cells"] | {"row": row}})

    def first_rating(self, values: Values) -> Rating:
        return {"rating": values["start"], "variance": values["deviation"] ** 2}

    def drifted(self, values: Values, rating: Rating, is_first: jax.Array) -> jax.Array:
        """The variance with which a period that follows `rating` is entered."""
        raise NotImplementedError

    def closed(
        self, values: Values, opening: Rating, is_first: jax.Array, score: Any, information: Any
    ) -> Rating:
        """The rating after a period whose log-likelihood has this slope and curvature."""
        return _absorbed(
            values, opening["rating"], self.drifted(values, opening, is_first), score, information
        )

    @property
    def columns(self) -> Mapping[str, str]:
        return {"ability": "learner", "ability_sd": "learner"}

    def begin(self, values: Values, row: Row) -> State:
        rating, zero = self.first_rating(values), jnp.zeros_like(values["start"])
        learner = rating | {"periods": zero}
        if self.period is not None:
            learner |= {f"opening_{name}": each for name, each in rating.items()}
            learner |= {"period": jnp.zeros((), jnp.int32), "score": zero, "information": zero}
        return {"learner": learner}

    def _continues(self, learner: Rating, row: Row) -> Any:
        return self.period is not None and (row["period"] == learner["period"]) & (row["period"] != 0)

    def predict(self, values: Values, state: State, row: Row) -> Row:
        learner = state["learner"]
        drifted = _capped(values, self.drifted(values, learner, learner["periods"] == 0))
        variance = jnp.where(self._continues(learner, row), learner["variance"], drifted)
        gap = learner["rating"] - items.difficulty(values, row)
        return {
            "p_correct": jax.nn.sigmoid(
                bounded(attenuation(variance + row.get("difficulty_sd", 0) ** 2) * gap)
            )
        }

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        learner = state["learner"]
        continues = self._continues(learner, row)
        opening = {
            name: jnp.where(continues, learner.get(f"opening_{name}", 0), learner[name])
            for name in self.first_rating(values)
        }
        g = attenuation(row.get("difficulty_sd", 0.0) ** 2)
        p = jax.nn.sigmoid(g * (opening["rating"] - items.difficulty(values, row)))
        sums = {
            name: term / values["dispersion"] + jnp.where(continues, learner.get(name, 0), 0)
            for name, term in (("score", g * (y - p)), ("information", g**2 * p * (1 - p)))
        }
        periods = learner["periods"] + jnp.where(continues, 0, 1)
        after = self.closed(values, opening, periods == 1, **sums) | {"periods": periods}
        if self.period is not None:
            after |= (
                {f"opening_{name}": each for name, each in opening.items()} | sums | {"period": row["period"]}
            )
        return {"learner": after}

    def describe(self, values: Values, state: State, row: Row) -> Row:
        return {"ability": state["learner"]["rating"], "ability_sd": jnp.sqrt(state["learner"]["variance"])}


def _capped(values: Values, variance: jax.Array) -> jax.Array:
    return jnp.minimum(variance, jnp.maximum(values["deviation"], UNRATED) ** 2)


def _absorbed(values: Values, rating: jax.Array, variance: jax.Array, score: Any, information: Any) -> Rating:
    variance = 1 / (1 / _capped(values, variance) + information)
    return {"rating": rating + jnp.clip(variance * score, -LONGEST_MOVE, LONGEST_MOVE), "variance": variance}


@dataclass(frozen=True, repr=False)
class Glicko(Periodic):
    """A rating with a deviation, which answers shrink and each new period widens.

    Attributes:
        start: Every learner's first rating.
        deviation: Its standard deviation.
        drift: The standard deviation of a rating's change from one period to the next, Glickman's c.
        period: A column. A run of answers that share its value is one period; by default each answer is.
        difficulty_sd: A column with each difficulty's standard deviation, in logits. By default that is 0.
        dispersion: How noisy an answer is, where 1 is an outcome of 0 or 1. It is estimated from partial
            credit, unless `deviation` is given.
    """

    drift: float | None = number(least=0)

    name = "glicko"

    def parameters(self, log: Responses, context: Context, flat: bool) -> dict[str, Param]:
        return super().parameters(log, context, flat) | {"drift": _change_parameter(self.drift, log)}

    def drifted(self, values: Values, rating: Rating, is_first: jax.Array) -> jax.Array:
        return rating["variance"] + jnp.where(is_first, 0, values["drift"] ** 2)


@dataclass(frozen=True, repr=False)
class Glicko2(Periodic):
    """Glicko in which each learner has a drift of their own, the volatility, which surprises raise.

    Attributes:
        start: Every learner's first rating.
        deviation: Its standard deviation.
        volatility: Every learner's first volatility.
        tau: How far the logarithm of the squared volatility may move in a period.
        period: A column. A run of answers that share its value is one period; by default each answer is.
        difficulty_sd: A column with each difficulty's standard deviation, in logits. By default that is 0.
        dispersion: How noisy an answer is, where 1 is an outcome of 0 or 1. It is estimated from partial
            credit, unless `deviation` is given.
    """

    volatility: float | None = number(least=0, open=True)
    tau: float | None = number(least=0)

    name = "glicko2"

    def parameters(self, log: Responses, context: Context, flat: bool) -> dict[str, Param]:
        return super().parameters(log, context, flat) | {
            "volatility": _change_parameter(self.volatility, log),
            "tau": Param.unless_given(self.tau, 0.5, Normal(np.log(0.5), 0.5), 1.0, link="positive"),
        }

    def first_rating(self, values: Values) -> Rating:
        return super().first_rating(values) | {"volatility": values["volatility"]}

    def drifted(self, values: Values, rating: Rating, is_first: jax.Array) -> jax.Array:
        return rating["variance"] + rating["volatility"] ** 2

    def closed(
        self, values: Values, opening: Rating, is_first: jax.Array, score: Any, information: Any
    ) -> Rating:
        most = jnp.maximum(values["volatility"], MOST_VOLATILITY)
        volatility = new_volatility(
            opening["volatility"], opening["variance"], score, information, values["tau"], most
        )
        moved = {"volatility": volatility}
        return super().closed(values, opening | moved, is_first, score, information) | moved


def _change_parameter(given: float | None, log: Responses) -> Param:
    return Param.unless_given(given, 0.1, Normal(np.log(0.1), 1.0), 0.01 * log.size, link="positive")


def new_volatility(
    volatility: Any, variance: Any, score: Any, information: Any, tau: Any, most: Any
) -> jax.Array:
    """Step 5 of Glicko-2, no higher than `most`.

    His f is rewritten so that nothing divides by `tau` or by the information, either of which may be 0. Its
    root is found by Newton's method inside a bracket that shrinks at every step.
    """

    def f_and_slope(x: jax.Array, *given: Any) -> tuple[jax.Array, jax.Array]:
        old, variance, score, information, tau = given
        square = jnp.exp(x)
        shrink = 1 / (1 + information * (variance + square))
        surprise, expected = square * (score * shrink) ** 2, square * information * shrink
        bend = surprise * (1 - 2 * expected) - expected * (1 - expected)
        return tau**2 * (surprise - expected) / 2 - (x - old), tau**2 * bend / 2 - 1

    given = (2 * jnp.log(volatility), variance, score, information, tau)
    held, ceiling = lax.stop_gradient((given, 2 * jnp.log(most)))
    tolerance = jnp.finfo(ceiling.dtype).eps ** 0.4

    def narrow(carry: Any) -> Any:
        x, low, high, _, steps = carry
        f, slope = f_and_slope(x, *held)
        low, high = jnp.where(f > 0, x, low), jnp.where(f > 0, high, x)
        newton = x - f / slope
        moved = jnp.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        return moved, low, high, jnp.abs(moved - x), steps + 1

    first = (held[0], held[0] - held[-1] ** 2 / 2, ceiling, ceiling + jnp.inf, 0)
    x = lax.while_loop(lambda carry: (carry[3] > tolerance) & (carry[4] < MOST_SOLVER_STEPS), narrow, first)[
        0
    ]
    # One more step, which is the one that derivatives see.
    f, slope = f_and_slope(x, *given)
    return jnp.minimum(jnp.exp((x - jnp.clip(f / jnp.minimum(slope, -1e-3), -1, 1)) / 2), most)
