"""A Rasch model in which abilities follow a smooth curve, and each learner drifts around it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import logit

from eigm.contract.estimates import Estimates
from eigm.contract.params import Link, Normal, Param, Pooled, Values
from eigm.contract.protocols import Amends, Smooths
from eigm.contract.rows import Context, Input, Row, encode, labels_in
from eigm.contract.settings import choice, number
from eigm.contract.step import Block, State
from eigm.data.lanes import WIDEST, Lanes, round_up
from eigm.data.responses import Responses
from eigm.errors import DataError
from eigm.fitting.protocols import EstimatesItems, KnowsCurvature
from eigm.fitting.uncertainty import Z_95
from eigm.inference.devices.compiled import jit
from eigm.inference.devices.work import under_own_settings
from eigm.models import items
from eigm.models.dispersion import LEAST_DISPERSION, estimate_dispersion
from eigm.models.mixed import clock as clocks
from eigm.models.mixed import drift
from eigm.models.mixed.drift import Belief, Evidence
from eigm.models.model import Model, numbered_learners
from eigm.scoring import tracing
from eigm.scoring.scorer import Scorer

WAVES = 15  # the cosines that bend the curve
# Growth is seen within items. Of the variance in when answers are given, this share must lie within them ...
LEAST_WITHIN_ITEMS = 0.05
LEAST_AMONG_KNOWN = 0.25  # ... or the answers of known difficulty must have this share of it among themselves


@dataclass(frozen=True, repr=False)
class DynamicRasch(Model, KnowsCurvature, EstimatesItems, Amends, Smooths):
    """`p = sigmoid(mean[t] + sd[t] v[t] - difficulty)`, where each learner's `v` is an autoregression.

    Difficulties that the log lacks are estimated with the curve.

    Attributes:
        clock: "iteration", or "time".
        origin: Time counts from each learner's "first" answer, or is "shared", as age or the date is.
        half_life: How long, on that clock, the correlation between a learner's deviations takes to halve.
        spread: The abilities' standard deviation where the curve starts.
        spread_ratio: That deviation at the curve's end, divided by `spread`.
        dispersion: Divides each answer's log-likelihood. `None` estimates it, as 1 without partial credit.
    """

    clock: Literal["iteration", "time"] = choice("iteration", "time")
    half_life: float | None = number(least=0, open=True)
    spread: float | None = number(least=0)
    spread_ratio: float | None = number(least=0, open=True)
    dispersion: float | None = number(None, LEAST_DISPERSION, 1)
    origin: Literal["first", "shared"] = choice("first", "shared")

    name = "dynamic-rasch"
    methods = ("map", "ml", "nuts")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.origin == "shared" and self.clock != "time":
            raise ValueError('origin="shared" needs clock="time", and a log whose time is the shared clock')

    # The log.

    def prepare(self, log: Responses) -> Context:
        clock = self._clock(log)
        levels = clocks.levels_of(log, clock)
        level = clocks.level_at(levels, clock)
        n = np.bincount(level)
        # Progress is the share of answers given so far, so the curve is stiffer where few learners remain.
        middle = (np.cumsum(n) - n / 2) / log.size
        _require_separable(log, middle[level])
        if self.clock == "time" and self.origin == "first":
            _require_separable(log, log.iteration)
        progress = clocks.padded_like_labels((middle - middle[0]) / (np.ptp(middle) or 1))
        wave = np.arange(1, round_up(WAVES + 1) + 1)
        # These are a random walk's principal components, so equal priors on them make the curve one.
        waves = (
            np.sqrt(2) * np.cos(np.pi * np.outer(clocks.padded_like_labels(middle), wave)) / (np.pi * wave)
        )
        constants = {
            "progress": progress,
            "waves": waves * (wave <= WAVES),
            "dispersion": np.array(estimate_dispersion(self, log)),
        }
        labels = {self.clock: pd.Index(levels), "wave": pd.RangeIndex(1, WAVES + 1)}
        return Context(labels, constants | clocks.level_constants(levels), {"n": n.tolist()}).merged(
            items.context(log).merged(items.sparsity(log))
        )

    def inputs(self, context: Context) -> dict[str, Input]:
        return items.inputs(context) | ({"time": clocks.TIME} if self.clock == "time" else {})

    def _clock(self, log: Responses) -> np.ndarray:
        """Each answer's iteration, or its time since the origin. It never runs backward."""
        if self.clock == "iteration":
            return log.iteration
        time = encode(log, {"time": clocks.TIME}, Context())["time"]
        answered = pd.Series(np.where(np.isnan(log.correct), -np.inf, time))
        latest = answered.groupby(log.learner.codes).cummax().to_numpy()
        if self.origin == "shared":
            return np.maximum(time, latest)
        first = answered.replace(-np.inf, np.nan).groupby(log.learner.codes).transform("first").to_numpy()
        return np.where(np.isfinite(latest), np.maximum(time, latest) - first, 0)

    def pack(self, log: Responses, context: Context) -> Block:
        return self._lay_out(log, context)[1]

    def _lay_out(self, log: Responses, context: Context) -> tuple[Lanes, Block]:
        clock, answered = self._clock(log), ~np.isnan(log.correct)
        cells = {
            "row": items.rows(log, context),
            "y": np.nan_to_num(log.correct),
            "answered": answered,
            "learner": log.learner.codes + 1,
            "level": clocks.level_at(context.labels[self.clock].to_numpy(), clock).astype(np.int32),
            "gap": np.maximum(np.diff(clock, prepend=clock[0]), 0).astype(float),
            "goes_on": np.diff(log.learner.codes, prepend=-1) == 0,
        }
        lanes = Lanes.of(log.lengths, widest=4 * WIDEST)
        return lanes, {"cells": jax.tree.map(lanes.spread, cells), "learner": numbered_learners(log)}

    # The parameters and their priors.

    def parameters(self, log: Responses, context: Context, flat: bool) -> dict[str, Param]:
        clock, count = self._clock(log), len(context.labels[self.clock])
        share = (log.correct.sum() + 0.5) / (log.size + 1)
        weight = items.INFORMATION_SHARE * share * (1 - share) / float(context.constants["dispersion"])
        between = (weight * log.lengths / (1 + weight * log.lengths)).sum()
        within = weight * log.size
        middle = items.level(log) + float(logit(share))
        span = float((clock[log.starts[1:] - 1] - clock[log.starts[:-1]]) @ log.lengths / log.size) or 1.0
        wave = np.arange(1, WAVES + 1)
        # Without priors or known difficulties, nothing else says where 0 is.
        anchored = not flat or context.facts["difficulties"] or log.item is None
        positive: dict[str, Any] = {"information": between / 3, "link": "positive"}
        params = {
            "middle": Param(middle, Normal(middle, 2.5), between, anchored),
            "trend": Param(0.0, Normal(0.0, 3.0), within / 24, count > 1),
            "bend": Param(
                0.0, Pooled(Normal(-0.5, 1.5)), within / (np.pi * wave) ** 2, wave <= count - 2, dim="wave"
            ),
            "spread": Param.unless_given(self.spread, 1.0, Normal(0.0, 1.0), **positive),
            "spread_ratio": Param.unless_given(self.spread_ratio, 1.0, Normal(0.0, 0.5), **positive),
            "half_life": Param.unless_given(self.half_life, span, Normal(np.log(span), 1.5), **positive),
        }
        for name, param in items.parameters(log, flat, middle).items():
            sharper = param.information / context.constants["dispersion"]
            # Courses often run from easy to hard. Pooled around one mean, such items would pass for decline.
            position = (
                np.bincount(labels_in(log, "item").codes, self._when(log)) / labels_in(log, "item").counts()
            )
            params[name] = replace(param, information=sharper, covariate=position - 0.5)
        return params

    def _when(self, log: Responses) -> np.ndarray:
        """Each answer's progress: the share of all answers given before it, with ties halved."""
        _, level, n = np.unique(self._clock(log), return_inverse=True, return_counts=True)
        return ((np.cumsum(n) - n / 2) / log.size)[level]

    def origin_variance(self, estimates: Estimates, log: Responses) -> float:
        is_pooled = "difficulty_sd" in estimates.draws and "difficulty_mean" not in estimates.draws
        return (
            float(estimates.draws["difficulty_sd"].mean() ** 2 / len(labels_in(log, "item")))
            if is_pooled
            else 0.0
        )

    def exact_entries(self, constants: Values) -> Values:
        return {"bend": slice(None)}  # the curve follows from these and single numbers

    def derive(self, values: Values) -> Values:
        mean, sd = _curve(values, slice(None))
        return values | {"mean": mean, "sd": sd, "growth": mean - mean[0]}

    def reported(self, params: Mapping[str, Param]) -> dict[str, tuple[str | None, Link]]:
        curve: dict[str, tuple[str | None, Link]] = {
            "mean": (self.clock, "real"),
            "sd": (self.clock, "positive"),
            "growth": (self.clock, "real"),
        }
        hidden = ("middle", "trend", "bend")
        return curve | {name: each for name, each in super().reported(params).items() if name not in hidden}

    def amended(self, fit: Estimates, log: Responses) -> Estimates:
        return clocks.with_counts(fit, self.clock)

    # The likelihood.

    def log_likelihood(self, values: Values, effects: Any, block: Block) -> jax.Array:
        cells = block["cells"]
        terms = jnp.where(cells["answered"], drift.filtered(*_evidence(values, cells))[1], 0)
        return jax.ops.segment_sum(terms.ravel(), cells["learner"].ravel() - 1, len(block["learner"]))

    # Scoring.

    @property
    def columns(self) -> Mapping[str, str]:
        return {"ability": "learner", "ability_sd": "learner"}

    def begin(self, values: Values, row: Row) -> State:
        zero = jnp.zeros_like(values["spread"])
        names = ("mean", "count", "first", "clock")
        return {"learner": dict.fromkeys(names, zero) | {"variance": zero + 1}}

    def _ahead(self, values: Values, learner: Row, row: Row) -> tuple[Row, Belief, jax.Array, jax.Array]:
        """The learner's clock at this row, and the belief there, with the logit's offset and loading."""
        now = {"count": learner["count"] + 1, "clock": learner["count"] + 1}
        if self.clock == "time":
            begun = learner["count"] > 0
            now["first"] = jnp.where(begun | (self.origin == "shared"), learner["first"], row["time"])
            now["clock"] = jnp.maximum(
                row["time"] - now["first"], jnp.where(begun, learner["clock"], -jnp.inf)
            )
        persistence = _persistence(values, jnp.maximum(now["clock"] - learner["clock"], 0))
        belief = drift.drifted(Belief(learner["mean"], learner["variance"]), persistence)
        mean, sd = _curve(values, clocks.level_in(values, now["clock"]))
        return now, belief, mean - items.difficulty(values, row), sd

    def predict(self, values: Values, state: State, row: Row) -> Row:
        return {"p_correct": drift.chance(*self._ahead(values, state["learner"], row)[1:])}

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        now, belief, offset, sd = self._ahead(values, state["learner"], row)
        belief, _ = drift.absorb(belief, Evidence(offset, sd, y, 1 / values["dispersion"]))
        return {"learner": state["learner"] | now | belief._asdict()}

    def describe(self, values: Values, state: State, row: Row) -> Row:
        learner = state["learner"]
        mean, sd = _curve(values, clocks.level_in(values, learner["clock"]))
        return {"ability": mean + sd * learner["mean"], "ability_sd": sd * jnp.sqrt(learner["variance"])}

    # Looking back.

    def _path(self, draws: Values, constants: Values, log: Responses, context: Context) -> Row:
        """Each answer's smoothed ability, its level, and the change from it to the learner's last answer."""
        lanes, block = self._lay_out(log, context)
        last = lanes.spread(np.bincount(_last_answers(log), minlength=log.size) > 0)
        grids = _smooth(draws, constants, block["cells"], last) | {"level": block["cells"]["level"]}
        return {name: lanes.collect(grid) for name, grid in grids.items()}

    def smooth(self, values: Values, log: Responses, context: Context) -> dict[str, np.ndarray]:
        path = self._path({}, values, log, context)
        return {"ability_smoothed": path["ability"], "ability_sd_smoothed": path["ability_sd"]}

    @under_own_settings
    def describe_learners(self, fit: Estimates, log: Responses) -> pd.DataFrame:
        """Each learner's smoothed `start` and `end`, and the `growth` between them with a 95% interval."""
        curve, given, parts = fit.tables.get(self.clock, {}), Scorer(fit).on_device, []
        # A Bayesian fit's draws already carry the curve's uncertainty.
        of_curve = curve.get("growth_se", np.zeros(len(fit.context.labels[self.clock]))) * (
            fit.method != "nuts"
        )
        for part in log.blocks(tracing.BLOCK_ANSWERS):
            path, first, last = (
                self._path(*given, part, fit.context),
                part.starts[:-1],
                _last_answers(part),
            )
            start, end = path["ability"][first], path["ability"][last]
            between = np.sqrt(
                np.abs(of_curve[path["level"][last]] ** 2 - of_curve[path["level"][first]] ** 2)
            )
            reach = Z_95 * np.hypot(path["change_sd"][first], between)
            growth = {
                "growth": end - start,
                "growth_low": end - start - reach,
                "growth_high": end - start + reach,
            }
            parts.append(pd.DataFrame({"start": start, "end": end} | growth))
        return pd.concat(parts, ignore_index=True)


def _curve(values: Values, level: Any) -> tuple[jax.Array, jax.Array]:
    """The abilities' mean and standard deviation at some levels."""
    progress = values["progress"][level]
    mean = values["middle"] + values["trend"] * (progress - 0.5) + values["waves"][level] @ values["bend"]
    return mean, values["spread"] * values["spread_ratio"] ** progress


def _persistence(values: Values, gap: jax.Array) -> jax.Array:
    return jnp.exp(-np.log(2) / values["half_life"] * gap)


def _evidence(values: Values, cells: Block) -> tuple[jax.Array, Evidence]:
    mean, sd = (by_level[cells["level"]] for by_level in _curve(values, slice(None)))
    weight = cells["answered"] / values["dispersion"]
    persistence = jnp.where(cells["goes_on"], _persistence(values, cells["gap"]), 0)
    return persistence, Evidence(mean - items.difficulty(values, cells["row"]), sd, cells["y"], weight)


@jit
def _smooth(draws: Values, constants: Values, cells: Block, last: jax.Array) -> Row:
    def one(draw: Values) -> Row:
        values = constants | draw
        persistence, seen = _evidence(values, cells)
        belief, covariance = drift.smoothed(persistence, seen, last)
        ability = _curve(values, slice(None))[0][cells["level"]] + seen.loading * belief.mean
        variance = seen.loading**2 * belief.variance

        def at_last(grid: jax.Array) -> jax.Array:
            learner = cells["learner"].ravel()
            by_learner = jax.ops.segment_sum(jnp.where(last, grid, 0).ravel(), learner, len(learner) + 1)
            return by_learner[cells["learner"]]

        of_change = variance + at_last(variance) - 2 * seen.loading * at_last(seen.loading) * covariance
        return {
            "ability": ability,
            "ability_sd": jnp.sqrt(variance),
            "change": at_last(ability) - ability,
            "change_sd": jnp.sqrt(jnp.maximum(of_change, 0)),
        }

    return tracing.average_over_draws(lambda draw: (None, one(draw)), draws)[1]


def _last_answers(log: Responses) -> np.ndarray:
    """The position of each learner's last answer with an outcome, or else of their first row."""
    answered = np.where(np.isnan(log.correct), 0, np.arange(log.size))
    return np.maximum(np.maximum.reduceat(answered, log.starts[:-1]), log.starts[:-1])


def _variance_within_items(log: Responses, when: np.ndarray) -> float:
    """Items of known difficulty count as one. Answers without an item may be to any, so they show nothing."""
    assert log.item is not None
    known = ~np.isnan(items.known_by_item(log))[log.item.codes]
    group = np.where(known, 0, log.item.codes + 1)
    typical = np.bincount(group, when) / np.maximum(np.bincount(group), 1)
    named = known | (log.item.names != "")[log.item.codes]
    return float(np.mean(named * (when - typical[group]) ** 2))


def _require_separable(log: Responses, when: np.ndarray) -> None:
    """Refuse a log in which the items' difficulties could absorb any growth."""
    if log.item is None or len(log.item) == 1:
        return
    known = ~np.isnan(items.known_by_item(log))[log.item.codes]
    within, whole = _variance_within_items(log, when), np.var(when)
    if within < LEAST_WITHIN_ITEMS * whole and not (
        known.any() and np.var(when[known]) >= LEAST_AMONG_KNOWN * whole
    ):
        raise DataError(
            "growth cannot be told from difficulty: learners meet the items in nearly one order, so no item is "
            "seen both early and late. Give the difficulties of some early and some late items (difficulties=, "
            "--difficulties), or use eigm.Rasch, which still gives each learner's standing"
        )
