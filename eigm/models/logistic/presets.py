"""One logistic model over counts of earlier answers, with three presets (Sigfrid et al., 3.1.1 and 3.1.2)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logit

from eigm.contract.params import Normal, Param, Pooled, Values
from eigm.contract.rows import Context, Input, Row
from eigm.contract.settings import number
from eigm.contract.step import Block, State
from eigm.data.labels import Labels
from eigm.data.lanes import pad, round_up
from eigm.data.responses import Responses, pair_codes
from eigm.fitting.protocols import KnowsCurvature
from eigm.fitting.stacked import Problems
from eigm.fitting.uncertainty import Uncertainty
from eigm.inference.logistic import bounded, log_bernoulli
from eigm.inference.methods import PointEstimate
from eigm.inference.search.preconditioners import Start
from eigm.models import history, items
from eigm.models.abilities import HasAbility
from eigm.models.dispersion import LEAST_DISPERSION, estimate_dispersion
from eigm.models.logistic import hessian
from eigm.models.model import Model, numbered_learners


@dataclass(frozen=True, repr=False)
class Logistic(Model, KnowsCurvature):
    """The logit is a sum over the answer's single skills, and perhaps terms for its item and the learner's record.

    A skill adds its weights times the learner's counts in it, less its `skill_difficulty`.
    """

    penalty: float | None = number(least=0, open=True)

    methods = ("map", "ml", "nuts")
    skill_weights: ClassVar[Mapping[str, str]]  # a weight that each skill has -> the count that it multiplies
    logarithmic: ClassVar[bool] = False  # whether a skill's count n enters as log(1 + n)
    features: ClassVar[tuple[str, ...]] = ()  # history features, each with one weight

    def prepare(self, log: Responses) -> Context:
        return Context({"component": log.skill_or_blank.components().names})

    def inputs(self, context: Context) -> dict[str, Input]:
        named = not context.has_no_skills
        return {"component": Input("skill", "components", "the model was fitted by skill" if named else None)}

    def parameters(self, log: Responses, context: Context, flat: bool) -> dict[str, Param]:
        answer, skill, counts = self._skill_terms(log, context)
        skills, y = Labels(skill, context.labels["component"]), log.correct[answer]
        information = items.information(skills, y) / context.constants.get("dispersion", 1)
        right = skills.counts(y)
        extreme = flat * ((right == 0).astype(int) - (right == skills.counts()))
        start = -logit(items.share_right(skills, y)) * log.size / len(y)
        start = np.where(extreme, items.BOUND * extreme, start)
        prior = self._prior(Pooled(Normal(0.0, 0.7), Normal(0.0, 2.0)))
        params = {
            "skill_difficulty": Param(
                start, prior, information, extreme == 0, at_bound=extreme != 0, dim="component"
            )
        }
        spread = 0.2 if self.logarithmic else 0.1
        for name, count in counts.items():
            curvature = information * skills.counts(count**2) / skills.counts()
            prior = self._prior(Pooled(Normal(np.log(spread), 1.0), Normal(0.0, 5 * spread)))
            free = (not flat) | ((curvature > 0) & (extreme == 0))
            params[name] = Param(0.0, prior, curvature, free, dim="component")
        return params

    def _prior(self, default: Any) -> Any:
        return default if self.penalty is None else Normal(0.0, self.penalty**-0.5)

    def _counts(self, tally: history.Tally, xp: Any) -> dict[str, Any]:
        counts = {name: history.count_of(tally, count) for name, count in self.skill_weights.items()}
        return {name: xp.log1p(count) for name, count in counts.items()} if self.logarithmic else counts

    def _skill_terms(self, log: Responses, context: Context) -> tuple[np.ndarray, np.ndarray, Row]:
        """Each pair of an answer and one of its skills, with its counts. Every answer's first pair comes first."""
        components = log.skill_or_blank.components()
        further = components.codes[:, 1:] >= 0

        def listed(each: np.ndarray) -> np.ndarray:
            return np.concatenate([each[:, 0], each[:, 1:][further]])

        answer = np.concatenate([np.arange(log.size), np.nonzero(further)[0]])
        tally = jax.tree.map(listed, history.tally_before(log, components.codes))
        return answer, listed(components.codes_in(context.labels["component"])), self._counts(tally, np)

    def _of_skills(self, values: Values, skill: jax.Array, counts: Row) -> jax.Array:
        weights = jnp.stack([values[name] for name in ("skill_difficulty", *counts)], axis=1)[skill]
        return sum(weights[:, 1 + k] * count for k, count in enumerate(counts.values())) - weights[:, 0]

    def _of_answer(self, values: Values, row: Row) -> jax.Array | float:
        """The terms that belong to no skill. `row` holds the history features too."""
        return 0.0

    # The likelihood.

    def _answer_terms(self, log: Responses, context: Context) -> Row:
        return {}

    def pack(self, log: Responses, context: Context) -> Block:
        answer, skill, counts = self._skill_terms(log, context)
        pairs = {"skill": skill, "counts": counts}
        answered = ~np.isnan(log.correct)
        answers = {
            "y": np.where(answered, log.correct, 0),
            "learner": np.where(answered, log.learner.codes + 1, 0),
            "row": self._answer_terms(log, context),
            "first": jax.tree.map(lambda each: each[: log.size], pairs),
        }
        further = jax.tree.map(lambda each: each[log.size :], pairs | {"answer": answer.astype(np.int32) + 1})
        return {
            "answers": jax.tree.map(lambda each: pad(each, round_up(log.size)), answers),
            "further": jax.tree.map(lambda each: pad(each, round_up(len(each))), further),
            "learner": numbered_learners(log),
        }

    def logits(self, values: Values, effects: Any, block: Block) -> jax.Array:
        """Each of a block's answers' logit."""
        answers, further = block["answers"], block["further"]
        logits = self._of_skills(values, **answers["first"]) + self._of_answer(values, answers["row"])
        more = self._of_skills(values, further["skill"], further["counts"])
        logits = logits.at[further["answer"] - 1].add(jnp.where(further["answer"] > 0, more, 0))
        return logits if effects is None else logits + effects[answers["learner"] - 1, 0]

    def log_likelihood(self, values: Values, effects: Any, block: Block) -> jax.Array:
        terms = log_bernoulli(self.logits(values, effects, block), block["answers"]["y"])
        return jax.ops.segment_sum(terms, block["answers"]["learner"] - 1, len(block["learner"]))

    def start(self, problems: Problems, method: PointEstimate) -> Start:
        return Start(hessian.search(problems, method))

    def variances(self, problems: Problems, x: np.ndarray, gradient: np.ndarray) -> list[Uncertainty] | None:
        return hessian.variances(problems, x)

    # The step.

    @property
    def slots(self) -> tuple[str, ...]:
        return ("component", *history.slots(self.features))

    def _logit(self, values: Values, state: State, row: Row) -> jax.Array:
        terms = self._of_skills(values, row["component"], self._counts(state["component"], jnp))
        rest = self._of_answer(values, row | history.read(self.features, state))
        return jnp.where(row["component"] >= 0, terms, 0).sum() + rest

    def begin(self, values: Values, row: Row) -> State:
        return {"component": history.no_answers(row["component"].shape)} | history.begin(self.features)

    def predict(self, values: Values, state: State, row: Row) -> Row:
        return {"p_correct": jax.nn.sigmoid(bounded(self._logit(values, state, row)))}

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        return {"component": history.with_answer(state["component"], y)} | history.update(
            self.features, state, y
        )


@dataclass(frozen=True, repr=False)
class PFA(Logistic):
    """Performance factors analysis: `sum(per_success successes + per_failure failures - skill_difficulty)`.

    The sum runs over the answer's skills, and the counts are the learner's earlier answers in each.

    Attributes:
        penalty: A ridge penalty on every weight, scikit-learn's `1 / C`. `None` pools the skills instead.
    """

    name = "pfa"
    skill_weights: ClassVar = {"per_success": "successes", "per_failure": "failures"}

    def untrained(self) -> tuple[Any, Values]:
        return self, {"per_success": 0.2, "per_failure": -0.2}  # at their priors' 0, no answer would matter


@dataclass(frozen=True, repr=False)
class AFM(HasAbility, Logistic):
    """The additive factors model: `ability + sum(per_attempt attempts - skill_difficulty)`.

    Abilities are normal. They are integrated out while fitting, and inferred from the answers while tracing.

    Attributes:
        penalty: A ridge penalty on every weight and ability, scikit-learn's `1 / C`; "map" then finds their
            joint mode. `None` pools the skills instead.
        sd: The abilities' standard deviation. By default it is estimated, or follows from the penalty.
        dispersion: Divides each answer's log-likelihood. `None` estimates it, as 1 without partial credit.
    """

    sd: float | None = number(least=0)
    dispersion: float | None = number(None, LEAST_DISPERSION, 1)

    name = "afm"
    ability = "shared"
    skill_weights: ClassVar = {"per_attempt": "attempts"}

    def prepare(self, log: Responses) -> Context:
        constants = {"dispersion": np.array(estimate_dispersion(self, log))}
        if self.penalty is not None:
            constants["penalised"] = np.zeros(0)  # structure, so without content
        return super().prepare(log).merged(Context(constants=constants))

    def untrained(self) -> tuple[Any, Values]:
        return self, {"per_attempt": 0.05}  # at its prior's 0, practice would teach nothing

    def elbo_nodes(self, constants: Values) -> int:
        return 1 if "penalised" in constants else 3

    def parameters(self, log: Responses, context: Context, flat: bool) -> dict[str, Param]:
        sd = self.spread_parameter(log)
        if self.sd is None and self.penalty is not None:
            sd = replace(sd, value=self.penalty**-0.5, free=False)
        return super().parameters(log, context, flat) | {"sd": sd}

    def pack(self, log: Responses, context: Context) -> Block:
        units = self.pack_units(log, self.units(log))
        units["information"] /= context.constants["dispersion"]
        return super().pack(log, context) | units

    def log_likelihood(self, values: Values, effects: Any, block: Block) -> jax.Array:
        return Logistic.log_likelihood(self, values, effects, block) / values["dispersion"]

    @property
    def columns(self) -> Mapping[str, str]:
        return self.ability_columns

    def begin(self, values: Values, row: Row) -> State:
        return self.with_prior_weights(super().begin(values, row))

    def predict(self, values: Values, state: State, row: Row) -> Row:
        return {"p_correct": self.chance_on_grid(values, state, self._logit(values, state, row))}

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        weighed = self.weighed_on_grid(values, state, self._logit(values, state, row), y)
        return weighed | super().update(values, state, row, y)

    def describe(self, values: Values, state: State, row: Row) -> Row:
        return self.describe_ability(values, self.weights(state))


@dataclass(frozen=True, repr=False)
class BestLR(Logistic):
    """Best-LR (Gervet et al. 2020): a term for each item and skill, and `log(1 + n)` of earlier successes and
    attempts, counted in each skill, on the item and overall.

    Attributes:
        penalty: A ridge penalty on every weight but the intercept, scikit-learn's `1 / C`. `None` pools the
            items and the skills instead.
    """

    name = "best-lr"
    skill_weights: ClassVar = {"per_success": "successes", "per_attempt": "attempts"}
    logarithmic = True
    features = ("successes", "attempts", "item_successes", "item_attempts")

    def prepare(self, log: Responses) -> Context:
        return super().prepare(log).merged(items.context(log))

    def inputs(self, context: Context) -> dict[str, Input]:
        return super().inputs(context) | items.inputs(context)

    def parameters(self, log: Responses, context: Context, flat: bool) -> dict[str, Param]:
        params = super().parameters(log, context, flat)
        share = (log.correct.sum() + 1) / (log.size + 2)
        information, start = log.size * share * (1 - share), items.level(log) + logit(share)
        # Without priors, a term that others can stand in for is held, since it has no estimate of its own.
        prior = Normal(items.level(log), 3.0) if self.penalty is None else None
        params["intercept"] = Param(start, prior, information, free=not flat)
        skill, one_skill = params["skill_difficulty"], len(context.labels["component"]) == 1
        held = _absorbed_by_items(log) if flat else np.False_
        params["skill_difficulty"] = replace(
            skill,
            value=np.where(skill.at_bound & ~held, skill.value, 0),
            prior=self._prior(Pooled(Normal(np.log(0.5), 0.7))),
            free=skill.free & ~held,
            at_bound=skill.at_bound & ~held,
        )
        for name, column in history.columns(log, self.features).items():
            repeats = log.item is None if name.startswith("item_") else flat and one_skill
            free = not repeats and (column.any() or not flat)
            params[name] = Param(0.0, self._prior(Normal(0.0, 1.0)), information * np.mean(column**2), free)
        for name, param in items.parameters(log, flat, start).items():
            params[name] = replace(param, prior=self._prior(param.prior))
        return params

    def untrained(self) -> tuple[Any, Values]:
        # About the log odds of the record in the skill.
        return self, {"per_success": 1.0, "per_attempt": -0.6}

    def _answer_terms(self, log: Responses, context: Context) -> Row:
        return items.rows(log, context) | history.columns(log, self.features)

    def _of_answer(self, values: Values, row: Row) -> jax.Array:
        record = sum(values[name] * row[name] for name in self.features)
        return values["intercept"] + record - items.difficulty(values, row)


def _absorbed_by_items(log: Responses) -> np.ndarray:
    """For each single skill, whether its answers are exactly those of some items with unknown difficulties."""
    skills = log.skill_or_blank.components()
    if log.item is None:
        return np.zeros(len(skills), bool)
    answer, place = np.nonzero(skills.codes >= 0)
    skill, item = skills.codes[answer, place], log.item.codes[answer]
    pair = pair_codes(skill, item)
    whole = (np.bincount(pair)[pair] == log.item.counts()[item]) & np.isnan(items.known_by_item(log))[item]
    return np.bincount(skill, ~whole) == 0
