"""`KTIRT`, with its predictions corrected by what the learner's recent answers say."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy.special import logit
from scipy.special import expit

from eigm.contract.estimates import Estimates, Table
from eigm.contract.params import Values
from eigm.contract.protocols import Amends
from eigm.contract.rows import Context, Input, Row, encode
from eigm.contract.step import State, Wrapped
from eigm.data.lanes import pad, round_up
from eigm.data.responses import Responses
from eigm.fitting.uncertainty import with_intervals
from eigm.inference.methods import Method
from eigm.inference.varying_slopes import Grouping, Regression
from eigm.models import items
from eigm.models.abilities import merged
from eigm.models.tracing import signals
from eigm.models.tracing.kt_irt import KTIRT
from eigm.scoring import tracing
from eigm.scoring.scorer import Scorer

# The signals on which each item and each skill has a slope of its own.
VARYING = {
    "item": ("constant", "ability", "mastery", "form_2", "form_10", "skill_residual"),
    "skill": ("constant", "ability", "wrong_streak", "skill_three_right", "same_skill", "item_rarity"),
}
LEVEL_SD = 0.3  # of a slope on the constant
SETTLED_ANSWERS = 20  # with fewer, an item's estimated difficulty is not a signal


@dataclass(frozen=True, kw_only=True, repr=False)
class RichKTIRT(KTIRT, Amends):
    """`KTIRT.rich()`: `logit p = logit p_KTIRT + sum of (weight + item's slope + skill's slope) * signal`.

    `KTIRT` is fitted first and then held, so its parameters, abilities and mastery are exactly the plain model's.
    Fitted together, the signals would take over the work of ability and mastery, and those would mean little.
    """

    name = "kt-irt-rich"
    methods = ("map", "em", "nuts", "slice")

    def solved_as(self, method: Method, log: Responses) -> KTIRT:
        return self._plain()

    def _plain(self) -> KTIRT:
        return KTIRT(**{setting.name: getattr(self, setting.name) for setting in fields(self)})

    def untrained(self) -> tuple[Any, Values]:
        return self._plain().untrained()

    def amended(self, plain: Estimates, log: Responses) -> Estimates:
        fit = replace(plain, model=self, context=plain.context.merged(_signal_context(log)))
        names, x, offset = training_signals(fit, log)
        total = log.processes.sum
        centre = _centre(x, total)
        groupings = _groupings(plain, log, names, offset)
        regression = Regression(x, log.correct, offset, list(groupings.values()), total)
        failure = {} if regression.solve() else {"convergence": f"the signals of {self!r} did not converge"}

        weight, tables = regression.weights.value[0], dict(fit.tables)
        constants = {"signal_centre": centre, "signal_weight": weight}
        table: Table = {"weight": weight}
        table |= with_intervals({"weight": ("real", weight, regression.weights.variance[0])})["weight"]
        for (dim, grouping), slopes in zip(groupings.items(), regression.slopes, strict=True):
            constants[f"{dim}_slopes"] = pad(slopes.value, round_up(grouping.labels + 1))
            columns = [f"slope_{names[i]}" for i in grouping.columns]
            tables[dim] = tables[dim] | dict(zip(columns, slopes.value.T, strict=True))
            table[f"{dim}_spread"] = np.zeros(len(names))
            table[f"{dim}_spread"][grouping.columns] = np.sqrt(slopes.prior_variance)
        at = names.index("confidence")  # which predictions take from the logit as it is
        predicted = regression.logit + weight[at] * (signals.confidence(offset) - centre[at] - x[:, at])
        return replace(
            fit,
            context=fit.context.merged(Context({"signal": pd.Index(names)}, constants)),
            tables=tables | {"signal": table | {"centre": centre}},
            log_likelihood=regression.log_likelihood_at(predicted),
            warnings=failure | dict(fit.warnings),
        )

    def inputs(self, context: Context) -> dict[str, Input]:
        timed = "time_unit" in context.constants
        return super().inputs(context) | ({"time": Input("time", "number")} if timed else {})

    # The step.

    @property
    def history(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*super().history, *signals.COUNTED]))

    def begin(self, values: Values, row: Row) -> State:
        return merged(super().begin(values, row), signals.begin())

    def uncorrected(self, values: Values, state: State, row: Row) -> tuple[Row, jax.Array, jax.Array]:
        """The plain model's prediction, its logit, and the signals."""
        plain = super().predict(values, state, row)
        ability = self.weights(state) @ self.grid_abilities(values)
        offset = _logit(plain["p_correct"])
        return plain, offset, signals.read(state, row, values, offset, ability, plain["learned_before"])

    def predict(self, values: Values, state: State, row: Row) -> Row:
        plain, offset, found = self.uncorrected(values, state, row)
        x = jnp.nan_to_num(found - values["signal_centre"])
        shift = x @ values["signal_weight"]
        for dim in VARYING:
            if dim in row:
                shift += x[np.array(_varying(dim, signals.names(row)))] @ values[f"{dim}_slopes"][row[dim]]
        return plain | {"p_correct": jax.nn.sigmoid(offset + shift)}

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        p, easiness = super().predict(values, state, row)["p_correct"], self.easiness(values, row)
        difficulty = 0.0 if easiness is None else -easiness
        if "item" in row:
            difficulty *= values["item_settled"][row["item"]]
        return merged(super().update(values, state, row, y), signals.update(state, row, y, p, difficulty))


@dataclass(frozen=True)
class _Signals(Wrapped):
    """The step that gives the regression its rows."""

    model: RichKTIRT

    def predict(self, values: Values, state: State, row: Row) -> Row:
        _, offset, found = self.model.uncorrected(values, state, row)
        return {"offset": offset, "x": found.astype(jnp.float32)}

    def describe(self, values: Values, state: State, row: Row) -> Row:
        return {}


def _signal_context(log: Responses) -> Context:
    constants = {}
    if (unit := signals.time_unit(log)) is not None:
        constants["time_unit"] = np.array(unit)
    if log.item is not None:
        answers, size = log.item.counts().astype(float), round_up(len(log.item) + 1)
        # A rare item's estimate was judged against the rest of each learner's answers, later ones included.
        # As a signal it would tell the regression of those, which it cannot do for a new learner.
        settled = (answers >= SETTLED_ANSWERS) | ~np.isnan(items.known_by_item(log))
        constants |= {"item_answers": pad(answers, size), "item_settled": pad(settled * 1.0, size, 1)}
    return Context(constants=constants)


def training_signals(fit: Estimates, log: Responses) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The signals' names, their values `[answers, signals]`, and the plain model's logits."""
    scorer = Scorer(fit)
    rows = encode(log, scorer.inputs, scorer.context)
    traced = tracing.trace(_Signals(fit.model.structure), *scorer.on_device, log, rows)
    names, x, offset = signals.names(rows), traced["x"], traced["offset"]
    if log.item is not None and "difficulty_sd" in fit.draws:
        # A training answer has pulled its item's difficulty toward itself, and a new one has not. A function
        # of the logit would learn from that, so the pull is undone by one Newton step.
        p = expit(offset)
        others = log.item.counts(p * (1 - p))[log.item.codes] - p * (1 - p)
        pull = (log.correct - p) / (others + fit.draws["difficulty_sd"].mean() ** -2)
        x[:, names.index("confidence")] = signals.confidence(offset - pull)
    return names, x, offset


def _centre(x: np.ndarray, total: Any) -> np.ndarray:
    """Take each signal's mean off it in place, and return the means. What is missing counts as the mean."""
    missing = np.isnan(x)
    x[missing] = 0
    centre = total(x.sum(axis=0, dtype=float)) / np.maximum(total(len(x) - missing.sum(axis=0)), 1)
    centre[0] = 0  # the constant
    x -= centre.astype(x.dtype)
    x[missing] = 0
    return centre


def _groupings(plain: Estimates, log: Responses, names: list[str], offset: np.ndarray) -> dict[str, Grouping]:
    groupings = {}
    if (item := log.item) is not None:
        # An item's level is its difficulty over again, which has used these answers. Its prior is put where
        # it cancels their pull, so that the level only makes up for what the signals add at that item.
        sd = float(np.mean(plain.draws.get("difficulty_sd", LEVEL_SD)))
        mean = -(sd**2) * item.counts(log.correct - expit(offset))
        mean -= mean.mean()  # so that 0 suits an unseen item
        groupings["item"] = Grouping(item.codes, len(item), _varying("item", names), sd, mean)
    skill = log.skill_or_blank
    return groupings | {"skill": Grouping(skill.codes, len(skill), _varying("skill", names), LEVEL_SD)}


def _varying(dim: str, names: list[str]) -> list[int]:
    return [names.index(name) for name in VARYING[dim] if name in names]


def _logit(p: jax.Array) -> jax.Array:
    least = jnp.finfo(p.dtype).eps
    return logit(jnp.clip(p, least, 1 - least))
