"""The generalised linear mixed model (Sigfrid et al., section 3.1.6)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import expit, logit

from eigm.contract.estimates import Estimates, boundary_warning
from eigm.contract.params import Link, Normal, Param, Values
from eigm.contract.protocols import ByLabel, Shardable
from eigm.contract.rows import Context, Input, Row, encode
from eigm.contract.settings import choice, number
from eigm.contract.step import Block, State
from eigm.data.lanes import pad
from eigm.data.responses import Responses
from eigm.errors import listed
from eigm.fitting.blocks import sum_over_parts
from eigm.fitting.problem import Problem
from eigm.fitting.stacked import Problems
from eigm.fitting.uncertainty import ALWAYS_JOINT, Uncertainty, by_differences
from eigm.inference import chebyshev, quadrature
from eigm.inference.devices.sharding import add_blocks
from eigm.inference.devices.work import working_on
from eigm.inference.logistic import log_bernoulli
from eigm.inference.methods import MAP, ML, Method
from eigm.models.dispersion import LEAST_DISPERSION, estimate_dispersion
from eigm.models.mixed.clock import (
    TIME,
    level_at,
    level_constants,
    level_in,
    levels_of,
    padded_like_labels,
    with_counts,
)
from eigm.models.mixed.glmm_likelihood import Answers, columns_of
from eigm.models.mixed.mixed_model import SINGULAR, VARIANCE_OF_ANSWER, MixedModel
from eigm.models.model import numbered_learners
from eigm.models.ratings.elo import NEEDS_DIFFICULTIES
from eigm.scoring.tracing import BLOCK_ANSWERS

FEWEST_ANSWERS = 10  # a level with fewer is thin, and shares its mean with the next ones ...
SHARED_ANSWERS = 50  # ... until they hold this many
MOST_COUPLED = 2000  # levels; the full Hessian of more would cost more than the fit
SCORING_NODES = {1: 64, 2: 32}  # along each axis, by the number of effects
SHORT, NODES_IF_SHORT = 15, 7  # answers for each learner
FARTHEST_LOGIT = 30.0


@dataclass(frozen=True, repr=False)
class GLMM(MixedModel, ByLabel, Shardable):
    """`p = sigmoid(mean[t] + u - difficulty)`, where each learner's `u` is normal and is integrated out.

    Attributes:
        trend: "factor" gives each iteration its own mean, and "linear" puts the means on a line.
        slope: Whether each learner also has a slope, correlated with `u`.
        clock: "iteration", or "time" to put the `time` column in its place.
        nodes: Of the adaptive Gauss-Hermite rule, for each effect. 1 is Laplace's approximation. `None`
            is that too, except under "map" where learners have few answers, since it would shrink `sd`.
        scoring: "mode" adds the mode of `u` given the learner's answers so far, and "fixed" is the mean alone.
        sd: The spread of `u`.
        dispersion: Divides each answer's log-likelihood. `None` estimates it, as 1 without partial credit.
        formula: Any fixed terms and groups in lme4's syntax, in place of the curve and its settings, such as
            "correct ~ opportunity * condition + (1 + opportunity | learner) + (1 | item)".
    """

    trend: Literal["factor", "linear"] = choice("factor", "linear")
    slope: bool = choice(False, True)
    clock: Literal["iteration", "time"] = choice("iteration", "time")
    nodes: int | None = None  # type: ignore[assignment]
    scoring: Literal["mode", "fixed"] = choice("mode", "fixed")
    sd: float | None = number(least=0)
    dispersion: float | None = number(None, LEAST_DISPERSION, 1)
    formula: str | None = field(default=None, kw_only=True)

    name = "glmm"
    methods = ("map", "ml", "nuts", "slice")

    def __new__(cls, *args: Any, formula: str | None = None, **settings: Any) -> Any:
        if formula is None:
            return super().__new__(cls)
        from eigm.models.formula.model import FormulaGLMM  # the paper's model needs none of its imports

        if given := [
            *map(repr, args),
            *sorted(settings.keys() - {each.name for each in fields(FormulaGLMM)}),
        ]:
            raise ValueError(f"a formula states the whole model, so it takes no {listed(given)}")
        return FormulaGLMM(formula=formula, **settings)

    # The log.

    def prepare(self, log: Responses) -> Context:
        facts = {"difficulties": log.difficulty is not None or log.item is not None}
        if self.clock == "time":
            time = encode(log, {"time": TIME}, Context())["time"]
            levels, last = levels_of(log, time), log.processes.max(time.max())
            counts = log.processes.sum(np.bincount(level_at(levels, time), minlength=len(levels)))
        else:
            last = log.processes.max(log.lengths.max())
            by_length = log.processes.sum(np.bincount(log.lengths, minlength=last + 1))
            levels, counts = np.arange(1, last + 1), np.cumsum(by_length[:0:-1])[::-1]
        if self.trend == "factor" and self.priors != "flat":
            begins = _without_thin_levels(counts, min(FEWEST_ANSWERS, (log.total_learners + 1) // 2))
            levels, counts = levels[begins], np.add.reduceat(counts, begins)
        constants = level_constants(levels) | {
            "span": np.array(float(last - levels[0]) or 1.0),
            "dispersion": np.array(estimate_dispersion(self, log, scoring="mode")),
            "curve_variance": padded_like_labels(np.zeros(len(levels))),
        }
        return Context({self.clock: pd.Index(levels)}, constants, facts | {"n": counts.tolist()})

    def inputs(self, context: Context) -> dict[str, Input]:
        needed = NEEDS_DIFFICULTIES if context.facts["difficulties"] else None
        inputs = {"difficulty": Input("difficulty", "number", needed)}
        return inputs | {"time": TIME} if self.clock == "time" else inputs

    def _read(self, log: Responses, context: Context) -> tuple[np.ndarray, np.ndarray]:
        """Each answer's clock and difficulty."""
        rows = encode(log, self.inputs(context), context)
        clock = rows["time"] if self.clock == "time" else log.iteration
        return clock, rows["difficulty"] if context.facts["difficulties"] else np.nan_to_num(
            rows["difficulty"]
        )

    def pack(self, log: Responses, context: Context) -> Block:
        clock, difficulty = self._read(log, context)
        levels, learner = context.labels[self.clock].to_numpy(), numbered_learners(log)
        elapsed = (clock - levels[0]).astype(float)
        by_answer = {"difficulty": difficulty}
        if self.trend == "factor":
            by_answer["level"] = level_at(levels, clock).astype(np.int32)
        if self.trend == "linear" or self.slope:
            by_answer["elapsed"] = elapsed
        sums = np.stack([log.lengths, log.learner.counts(elapsed**2)], axis=1) if self.slope else log.lengths
        information = pad(VARIANCE_OF_ANSWER / context.constants["dispersion"] * sums, len(learner))
        return columns_of(log, by_answer) | {"learner": learner, "information": information}

    # The parameters and their priors.

    def parameters(self, log: Responses, context: Context, flat: bool) -> dict[str, Param]:
        levels, span = context.labels[self.clock].to_numpy(), float(context.constants["span"])
        n = np.array(context.facts["n"])

        def by_level(part: Responses) -> np.ndarray:
            clock, difficulty = self._read(part, context)
            level = level_at(levels, clock)
            return np.array([np.bincount(level, each, len(n)) for each in (part.correct, difficulty)])

        right, hardness = sum_over_parts(by_level, log, BLOCK_ANSWERS // 4)
        share = (right.sum() + 0.5) / (n.sum() + 1)
        weight = share * (1 - share) * 0.8 / float(context.constants["dispersion"])
        rough = hardness / n + logit((right + 2 * share) / (n + 2))

        elapsed = levels - levels[0]
        centred = elapsed - n @ elapsed / n.sum()
        rate = (n * centred) @ rough / ((n * centred) @ centred or 1)
        line = n @ rough / n.sum() + rate * centred
        # Of what a learner's answers say about the level, this much is left once `u` may differ.
        between = log.processes.sum((weight * log.lengths / (1 + weight * log.lengths)).sum())
        if self.trend == "factor":
            separated = flat & ((right == 0) | (right == n))
            params = {"mean": Param(rough, Normal(line, 2.5), weight * n, at_bound=separated, dim=self.clock)}
        else:
            within = weight * (n * centred) @ centred
            params = {
                "start": Param(line[0], Normal(line[0], 2.5), between),
                "rate": Param(rate, Normal(0.0, 5 / span), within, free=len(levels) > 1),
            }
        params["sd"] = Param.unless_given(self.sd, 0.8, Normal(0.0, 1.0), between, link="positive")
        if self.slope:
            prior = Normal(-np.log(span), 1.0)
            params["slope_sd"] = Param(0.8 / span, prior, between / 3, link="positive")
            params["correlation"] = Param(
                0.0, Normal(0.0, 1.0), between / 3, self.sd != 0, link="correlation"
            )
        return params

    def _mean(self, values: Values, when: Row) -> Any:
        if self.trend == "factor":
            return values["mean"][when["level"]]
        return values["start"] + values["rate"] * when["elapsed"]

    def derive(self, values: Values) -> Values:
        if self.trend == "factor":
            return values
        return values | {"mean": self._mean(values, {"elapsed": values["levels"] - values["levels"][0]})}

    def reported(self, params: Mapping[str, Param]) -> dict[str, tuple[str | None, Link]]:
        return super().reported(params) | {"mean": (self.clock, "real")}

    # The likelihood.

    def effect_root(self, values: Values) -> jax.Array:
        sd = jnp.maximum(values["sd"], 1e-12)
        if not self.slope:
            return sd.reshape(1, 1)
        slope_sd, correlation = values["slope_sd"], values["correlation"]
        unshared = jnp.sqrt(jnp.maximum(1 - correlation**2, 1e-12))
        return jnp.array([[sd, 0], [slope_sd * correlation, slope_sd * unshared]])

    def answers(self, values: Values, block: Block) -> Answers:
        mean = self._mean(values, block)
        covariates = (1.0, block["elapsed"]) if self.slope else (1.0,)
        weight = block["weight"] / values["dispersion"]
        return Answers(mean - block["difficulty"], covariates, block["y"], weight, block["unit"])

    def log_likelihood_by(self, dim: str, values: Values, effects: Any, block: Block) -> jax.Array | None:
        if self.trend != "factor" or dim != self.clock:
            return None
        terms = self.answers(values, block).terms(effects)
        return jax.ops.segment_sum(terms.ravel(), block["level"].ravel(), len(values["mean"]))

    def new_learners(
        self, values: Values, log: Responses, context: Context, rng: np.random.Generator
    ) -> np.ndarray:
        """Each answer's chance of being right for learners newly drawn from the population."""
        clock, difficulty = self._read(log, context)
        levels, root = context.labels[self.clock].to_numpy(), np.asarray(self.effect_root(values))
        mean = self._mean(values, {"level": level_at(levels, clock), "elapsed": clock - levels[0]})
        u = (rng.normal(size=(len(log.learner), len(root))) @ root.T)[log.learner.codes]
        return expit(mean + u[:, 0] + (u[:, 1] * (clock - levels[0]) if self.slope else 0) - difficulty)

    # Fitting.

    def solved_as(self, method: Method, log: Responses) -> GLMM:
        # Without priors no level shares its mean, so that the model is the one that other programs fit.
        if isinstance(method, ML):
            return self._without_priors
        is_short = isinstance(method, MAP) and log.total_answers < SHORT * log.total_learners
        return replace(self, nodes=NODES_IF_SHORT) if is_short and self.nodes is None else self

    def amended(self, fit: Estimates, log: Responses) -> Estimates:
        fit = with_counts(fit, self.clock)
        constants, curve = dict(fit.context.constants), fit.tables[self.clock]
        if "chains" not in fit.record:
            # An error that all the means share is made up by the learner's own effect.
            shared = fit.tables[""]["sd"] ** 2 / log.total_learners
            constants["curve_variance"] = padded_like_labels(np.maximum(curve["mean_se"] ** 2 - shared, 0))
            if fit.model.priors == "flat":
                fit = replace(fit, warnings=boundary_warning(self._singular(fit)) | dict(fit.warnings))
        return replace(fit, model=self, context=replace(fit.context, constants=constants))

    @cached_property
    def _without_priors(self) -> GLMM:
        return replace(self, priors="flat")

    def _singular(self, fit: Estimates) -> list[str]:
        """The covariance's estimates at a bound. The likelihood is so flat there that a search stops short."""
        found, span = fit.tables[""], fit.context.constants["span"]
        gaps = {"sd": found["sd"]} if self.sd is None else {}
        if self.slope:
            gaps |= {"slope_sd": found["slope_sd"] * span, "correlation": 1 - np.abs(found["correlation"])}
        return [name for name, gap in gaps.items() if gap[0] < SINGULAR]

    def variances(self, problems: Problems, x: np.ndarray, gradient: np.ndarray) -> list[Uncertainty] | None:
        # The coupling leaves out how the nodes move, which matters most for short sequences. Those have few levels.
        coupled = [
            ALWAYS_JOINT - 3 < each.constants["last_level"] + 1 <= MOST_COUPLED for each in problems.each
        ]
        if self.trend != "factor" or not any(coupled):
            return None
        with working_on(once=True):
            between = problems.stack.map(_coupling, x, running=coupled)
        couplings = [("mean", own) if used else None for own, used in zip(between, coupled, strict=True)]
        return by_differences(problems, x, gradient, couplings)

    def shared_variance(self, values: Values, log: Responses) -> Values:
        return {"mean": values["sd"] ** 2 / log.total_learners}

    # Scoring. The log-likelihood of a learner's answers is held on a grid of `u`, or with a slope on a grid of
    # the learner's deviations at the two ends of the curve. `z` is the mode of the standardised effects.

    def begin(self, values: Values, row: Row) -> State:
        dim = 1 + self.slope
        learner = {"count": jnp.zeros((), int), "z": jnp.zeros(dim), "spread": jnp.eye(dim)}
        if self.scoring == "mode":
            learner["heights"] = jnp.zeros((SCORING_NODES[dim],) * dim)
        return {"learner": learner}

    def predict(self, values: Values, state: State, row: Row) -> Row:
        learner = state["learner"]
        mean, _, shares = self._at(values, row, learner["count"] + 1)
        ability = mean + shares @ self._ends(values) @ learner["z"]
        gap = jnp.clip(ability - jnp.nan_to_num(row["difficulty"]), -FARTHEST_LOGIT, FARTHEST_LOGIT)
        return {"p_correct": jax.nn.sigmoid(gap)}

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        learner = state["learner"] | {"count": state["learner"]["count"] + 1}
        if self.scoring == "fixed":
            return {"learner": learner}
        mean, _, shares = self._at(values, row, learner["count"])
        ends = self._ends(values)
        reach = 6 + 2.5 * jnp.sqrt((ends**2).sum(axis=1))
        grid = chebyshev.linear(shares * reach, len(learner["heights"]))
        term = log_bernoulli(mean - jnp.nan_to_num(row["difficulty"]) + grid, y)
        heights, to_grid = learner["heights"] + term / values["dispersion"], ends / reach[:, None]

        def derivatives(z: jax.Array) -> tuple[jax.Array, jax.Array]:
            slope, curvature = chebyshev.slope_and_curvature(heights, to_grid @ z[0])
            precision = _at_least_the_priors(to_grid.T @ curvature @ to_grid + jnp.eye(len(ends)))
            return (slope @ to_grid - z[0])[None], precision[None]

        z = quadrature.find_modes(derivatives, learner["z"][None])
        z /= jnp.maximum(1, jnp.abs(to_grid @ z[0]).max())  # the grid says nothing beyond its edge
        spread = quadrature.covariance_root(derivatives(z)[1])[0]
        return {"learner": learner | {"heights": heights, "z": z[0], "spread": spread}}

    def describe(self, values: Values, state: State, row: Row) -> Row:
        learner = state["learner"]
        mean, variance, shares = self._at(values, row, jnp.maximum(learner["count"], 1))
        loading = shares @ self._ends(values)
        variance += ((loading @ learner["spread"]) ** 2).sum()
        return {"ability": mean + loading @ learner["z"], "ability_sd": jnp.sqrt(variance)}

    def _at(self, values: Values, row: Row, iteration: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The curve's mean and variance at a row, and each end's share in the learner's deviation there."""
        clock = row["time"] if self.clock == "time" else iteration
        level = level_in(values, clock)
        elapsed = clock - values["levels"][0]
        mean = self._mean(values, {"level": level, "elapsed": elapsed})
        # A learner's own slope is followed for one more span, beyond which the grid could not resolve it.
        late = jnp.clip(elapsed / values["span"], -1, 2)
        return (
            mean,
            values["curve_variance"][level],
            jnp.stack([1 - late, late]) if self.slope else jnp.ones(1),
        )

    def _ends(self, values: Values) -> jax.Array:
        """The matrix from standardised effects to the deviations at the ends of the curve."""
        root = self.effect_root(values)
        return jnp.stack([root[0], root[0] + values["span"] * root[1]]) if self.slope else root


def _at_least_the_priors(precision: jax.Array) -> jax.Array:
    """Answers never widen a posterior here, but under a huge spread the grid's ripples can make it seem so."""
    first, last, between = precision[0, 0], precision[-1, -1], precision[0, -1] * (len(precision) - 1)
    least = (first + last) / 2 - jnp.hypot((first - last) / 2, between)
    return precision + jnp.where(least < 0.99, 1 - least, 0) * jnp.eye(len(precision))


def _coupling(problem: Problem, x: jax.Array) -> jax.Array:
    """The log-likelihood's negative Hessian among the means, off its diagonal."""

    def of_block(values: Values, block: Block) -> jax.Array:
        answers, root = problem.model.answers(values, block), problem.model.effect_root(values)
        return answers.coupling(root, len(block["learner"]), block["level"], len(values["mean"]))

    return add_blocks(
        of_block, problem.complete(problem.values_and_prior(x)[0]), problem.blocks, problem.mesh
    )


def _without_thin_levels(counts: np.ndarray, fewest: int) -> np.ndarray:
    """The levels that begin a mean of their own. A last run that stays thin joins the mean before it."""
    begins, wanted = [], 0
    for level, count in enumerate(counts.tolist()):
        if wanted <= 0:
            begins.append(level)
            wanted = SHARED_ANSWERS if count < fewest else 0
        wanted -= count
    return np.array(begins[:-1] if wanted > 0 and len(begins) > 1 else begins)
