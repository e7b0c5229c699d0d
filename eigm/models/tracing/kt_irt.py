"""Knowledge tracing with item response theory (Khajah et al., equation 3)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import logit

from eigm.contract import bank
from eigm.contract.params import LONGEST_MOVE, Link, Param, Values
from eigm.contract.rows import Context, Input, Row
from eigm.contract.settings import choice, number
from eigm.contract.step import NOT_YET_MASTERED, Block, State
from eigm.data.lanes import pad, round_up
from eigm.data.responses import Responses
from eigm.fitting.problem import SPARSE, Problem
from eigm.fitting.protocols import GuidesSamplers
from eigm.fitting.stacked import Problems
from eigm.inference.methods import Method, PointEstimate, Sampling
from eigm.inference.search.preconditioners import Ridges, Start
from eigm.models import items
from eigm.models.abilities import HasAbility, grid, merged
from eigm.models.registry import model_class
from eigm.models.tracing import features, mastery, standard
from eigm.models.tracing.item_centres import ItemCentres
from eigm.models.tracing.knowledge_tracing import KnowledgeTracing, pooled_by_skill

START_GAP, NO_GAP = 1.8, 0.01
GAP_INFORMATION = 0.3  # about its logarithm at the start, as a share of that about a logit of both states


@dataclass(frozen=True, kw_only=True, repr=False)
class KTIRT(HasAbility, KnowledgeTracing, GuidesSamplers):
    """Knowledge tracing in which `p = sigmoid(ability - difficulty + c)`, where `c` is `c0` or, once mastered, `c1`.

    `c1 = c0 + gap` with `gap > 0`, so a right answer never counts against a learner.

    Attributes:
        prior, learn, forget: As in `BKT`, but forgetting is estimated by default.
        c0, gap: See above.
        ability: "shared" is one ability a learner, and "per_skill" one for each learner and skill.
        sd: The abilities' standard deviation.
        standard: `mastery` is the probability that the chance on a typical item of the skill exceeds this.
        features: For any of "emission", "learn", "forget" and "prior", the columns that add to that logit.
    """

    c0: float | None = number()
    gap: float | None = number(least=0)
    ability: Literal["shared", "per_skill"] = choice("shared", "per_skill")
    sd: float | None = number(least=0)
    standard: float = number(0.6, 0.01, 0.99, words=())

    name = "kt-irt"

    @staticmethod
    def rich(**settings: Any) -> KTIRT:
        """The preset for the best predictions, `RichKTIRT`. It takes the same settings."""
        return model_class("kt-irt-rich")(**settings)  # type: ignore[return-value]

    def method_settings(self, method: str | Method, dtype: str) -> Method:
        settings = super().method_settings(method, dtype)
        if isinstance(settings, Sampling) and self.priors == "flat":
            raise ValueError(
                f"with flat priors {type(self).__name__} has no proper posterior to sample, since the likelihood "
                "levels off as gap grows; keep the default priors, or give wide ones by parameter"
            )
        return settings

    def prepare(self, log: Responses) -> Context:
        context = super().prepare(log).merged(items.context(log)).merged(items.sparsity(log))
        constants = {"level": np.array(items.level(log)), "gap_variance": _gap_variance(log)}
        if _are_long(np.bincount(self.units(log)) if self.ability == "per_skill" else log.lengths, log):
            constants["long_units"] = np.zeros(0)  # structure, so without content
        return context.merged(Context(constants=constants)).merged(_items_in_skills(log, self.c0))

    def elbo_nodes(self, constants: Values) -> int:
        # Two are quicker. But a few answers can fit two far abilities, one in each state, and `sd` then runs away.
        return 2 if "long_units" in constants else 3

    def inputs(self, context: Context) -> dict[str, Input]:
        return super().inputs(context) | items.inputs(context)

    def item_rows(self, log: Responses, context: Context) -> Row:
        return items.rows(log, context)

    def parameters(self, log: Responses, context: Context, flat: bool) -> dict[str, Param]:
        skill, level = log.skill_or_blank, items.level(log)
        typical = level + logit(items.share_right(skill, log.correct))
        information = items.information(skill, log.correct)
        # Within one skill, a state that lasts fits as well as an ability does. On a sparse log the two can tie, and
        # the prior then gives the difference to ability.
        is_tied = SPARSE in context.constants and (len(skill) == 1 or self.ability == "per_skill")
        usual_gap = NO_GAP if is_tied else START_GAP
        params = super().parameters(log, context, flat) | {
            "c0": pooled_by_skill(self.c0, typical - START_GAP / 2, level, 0.5 * information),
            "gap": pooled_by_skill(
                self.gap,
                np.sqrt(START_GAP * usual_gap),
                np.log(usual_gap),
                GAP_INFORMATION * information,
                link="positive",
            ),
            "sd": self.spread_parameter(log),
        }
        if flat and log.item is not None:
            params["centre_items"] = Param(1.0, free=False)
        return params | items.parameters(log, flat, typical[skill.codes])

    def derive(self, values: Values) -> Values:
        c1 = values["c0"] + values["gap"]
        # For the average learner, on an item of the usual difficulty.
        rates = {
            "guess": jax.nn.sigmoid(values["c0"] - values["level"]),
            "slip": jax.nn.sigmoid(values["level"] - c1),
        }
        if "centre_items" in values:
            difficulty, group, share = values["difficulty"], values["item_group"], values["item_share"]
            mean = jax.ops.segment_sum(share * difficulty, group, len(c1))[group]
            bounded = jnp.clip(difficulty - mean, -items.BOUND, items.BOUND)
            values = values | {"difficulty": jnp.where(share > 0, bounded, difficulty)}
        return super().derive(values) | rates | {"c1": c1}

    def reported(self, params: Any) -> dict[str, tuple[str | None, Link]]:
        own = {name: where for name, where in super().reported(params).items() if name != "centre_items"}
        return own | {
            "c1": ("skill", "real"),
            "guess": ("skill", "probability"),
            "slip": ("skill", "probability"),
        }

    def shared_variance(self, values: Values, log: Responses) -> Values:
        skills = len(log.skill_or_blank)
        of_level, shared = np.full(skills, self.variance_of_mean(values["sd"], log)), {}
        if log.item is not None and "difficulty_sd" in values:
            of_items = values["difficulty_sd"] ** 2 * values["c0_confounding"][:skills]
            if "c0_sd" in values:
                of_items = of_items / (1 + of_items / values["c0_sd"] ** 2)
            of_level += of_items
            shared["difficulty"] = of_items[values["item_skill"][: len(log.item)]]
        if log.item is not None and "centre_items" in values:
            # Items' errors are found by moving them all at once, and centring takes that move away.
            shared["difficulty"] = 1 / items.information(log.item, log.correct)
        rates = {name: values[name][: len(of_level)] for name in ("guess", "slip")}
        return (
            shared
            | {"c0": of_level, "c1": of_level}
            | {n: of_level * (p * (1 - p)) ** 2 for n, p in rates.items()}
        )

    def start(self, problems: Problems, method: PointEstimate) -> Start:
        if not {"difficulty_sd", "c0_sd"} <= problems.each[0].params.keys():
            return Start()
        return Start(None, Ridges(*map(np.array, zip(*map(_ridges, problems.each), strict=True))))

    def guide(self, problem: Problem, log: Responses, context: Context) -> ItemCentres | None:
        if "difficulty" not in problem.params:
            return None
        return ItemCentres.of(log, context, len(problem.params["difficulty"].value))

    def confounding(self, values: Values) -> Values:
        added = {}
        if "gap_sd" in values:
            # The larger the gap, the better its logarithm is known. Were that ignored, many small skills would
            # each get a level of their own for free, from a huge gap with a narrow spread.
            mean_square = jnp.average(values["gap"] ** 2, weights=1.0 * (values["gap_variance"] > 0))
            added["gap"] = values["gap_variance"] * (START_GAP**2 / mean_square - 1)
        if "difficulty_sd" not in values:
            return added
        shares = {name: values[f"{name}_confounding"] for name in ("c0", "prior") if f"{name}_sd" in values}
        return added | {name: share * values["difficulty_sd"] ** 2 for name, share in shares.items()}

    def state_logits(self, values: Values) -> tuple[jax.Array, jax.Array]:
        return values["c0"] - values["level"], values["c0"] - values["level"] + values["gap"]

    def easiness(self, values: Values, row: Row) -> Any:
        return (
            values["level"] - items.difficulty(values, row) if {"item", "difficulty"} & row.keys() else None
        )

    @property
    def columns(self) -> Mapping[str, str]:
        return self.ability_columns | dict(super().columns)

    def for_scoring(self, draws: Values) -> Values:
        typical = draws["typical_difficulty"]
        return {
            "threshold": standard.threshold(typical, self.standard),
            "standard": np.full(len(typical), self.standard),
        }

    def typical_easiness(self, values: Values, row: Row) -> jax.Array:
        if self.easiness(values, row) is None:
            return jnp.zeros(1)
        return values["level"] - values["typical_difficulty"][row[bank.SKILL]]

    # A skill's slot also holds the `evidence` of its answers at each ability, and their likelihood and odds at each of
    # the levels in `standard`. Zeros there say that only the ability and `learned` are known.

    def begin(self, values: Values, row: Row) -> State:
        by_level = jnp.zeros(len(standard.LEVELS))
        own = {
            "evidence": 0 * self.grid_abilities(values),
            "level_likelihood": by_level,
            "level_odds": by_level,
        }
        own["withheld"] = jnp.asarray(1 - NOT_YET_MASTERED)
        return self.with_prior_weights(merged(super().begin(values, row), {"skill": own}))

    def _levels(self, values: Values, state: State, row: Row) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The skill's `evidence`, `level_likelihood` and `level_odds`."""
        own, learned = state["skill"], jnp.minimum(self._learned(values, state, row), 1 - 1e-12)
        begun = own["level_likelihood"][0] > 0
        return (
            jnp.where(begun, own["evidence"], 1),
            jnp.where(begun, own["level_likelihood"], 1),
            jnp.where(begun, own["level_odds"], learned / (1 - learned)),
        )

    def _origin(self, values: Values, row: Row) -> jax.Array:
        """The ability at level 0."""
        return values["threshold"][row[bank.SKILL]] - (values["c0"] + values["gap"] / 2)[row["skill"]]

    def _level_prior(self, values: Values, state: State, row: Row) -> jax.Array:
        elsewhere = self.weights(state) / self._levels(values, state, row)[0]
        return standard.level_prior(elsewhere, self.grid_abilities(values), self._origin(values, row))

    def mastery_of(self, values: Values, state: State, row: Row) -> jax.Array:
        _, likelihood, odds = self._levels(values, state, row)
        weights = likelihood * self._level_prior(values, state, row)
        levels = standard.LEVELS + self._typical_emission(values, state, row)
        meets = standard.meets(levels, standard.SPACING, odds / (1 + odds), values["gap"][row["skill"]])
        return jnp.minimum(weights @ meets / weights.sum(), 1 - state["skill"]["withheld"])

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        logits, (evidence, likelihood, odds) = (
            self._logits_at(values, state, row),
            self._levels(values, state, row),
        )
        evidence *= self.chain_step(logits, self.grid_abilities(values), self._odds(values, state, row), y)[1]
        odds, of_answer = self.chain_step(logits, standard.LEVELS + self._origin(values, row), odds, y)
        likelihood *= of_answer
        on_average = self._level_prior(values, state, row) @ likelihood
        own = {
            "evidence": jnp.maximum(evidence / evidence.max(), standard.LEAST_EVIDENCE),
            "level_likelihood": jnp.maximum(likelihood / on_average, standard.LEAST_SHARE),
            "level_odds": odds,
            "withheld": standard.withheld(self.mastery_of(values, state, row), y >= values["standard"]),
        }
        return merged(super().update(values, state, row, y), {"skill": own})

    def describe(self, values: Values, state: State, row: Row) -> Row:
        return super().describe(values, state, row) | self.describe_ability(values, self.weights(state))

    def smooth_block(self, values: Values, block: Block) -> tuple[Row, Row]:
        chains, sequences, abilities = block["chains"], block["sequences"], self.grid_abilities(values)
        at_zero, origin = self.logits(values, None, block), self._origin(values, sequences)

        def logits(ability: jax.Array) -> mastery.Logits:
            own = {state: at_zero.by_sequence[state] + ability for state in mastery.STATES}
            return at_zero._replace(by_sequence=at_zero.by_sequence | own)

        def heights(base: Any, nodes: Any) -> jax.Array:
            """Each sequence's log-likelihood, `[groups, width, nodes]`."""
            by_node = jax.lax.map(lambda node: mastery.log_likelihood(logits(base + node), chains), nodes)
            return jnp.moveaxis(by_node, 0, -1)

        def average(of_node: Any, weights: jax.Array, *nodes: Any) -> jax.Array:
            def add(total: jax.Array, each: Any) -> tuple[jax.Array, None]:
                return total + each[0][chains.group] * of_node(*each[1:]), None

            return jax.lax.scan(add, jnp.zeros(chains.right.shape), (jnp.moveaxis(weights, -1, 0), *nodes))[0]

        evidence = heights(0.0, abilities)
        by_unit = self.by_unit(evidence, block) + np.log(grid()[2])[None]
        weights, elsewhere = jax.nn.softmax(by_unit), jax.nn.softmax(by_unit[sequences["unit"]] - evidence)
        learned = average(
            lambda a: mastery.smoothed(logits(a), chains), weights[sequences["unit"]], abilities
        )

        prior = jax.vmap(jax.vmap(standard.level_prior, (0, None, 0)), (0, None, 0))(
            elsewhere, abilities, origin
        )
        added = features.typical_emission(self.features, values, block["rows"])
        gap = values["gap"][sequences["skill"]][chains.group]

        def meets(level: jax.Array, spacing: jax.Array) -> jax.Array:
            return standard.meets(
                level + added, spacing, mastery.smoothed(logits(origin + level), chains), gap
            )

        posterior = jax.nn.softmax(jnp.log(prior) + heights(origin, standard.LEVELS))
        met = average(meets, posterior, standard.LEVELS, standard.SPACING)
        any_right = jax.ops.segment_max(chains.right, chains.group, len(chains.steps)) >= values["standard"]
        met = jnp.minimum(met, 1 - standard.withheld(jnp.zeros(()), any_right[chains.group]))
        return {"mastery": met, "learned": learned}, self.describe_ability(values, weights)


def _ridges(problem: Problem) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Raising a skill's `c0` and its items' difficulties together changes nothing but the prior."""
    at, scale = problem.coordinates, problem.longest_moves() / LONGEST_MOVE
    skill, move = np.zeros(len(scale), np.int32), np.zeros(len(scale))
    skill[at["c0"]], skill[at["difficulty"]] = np.arange(len(at["c0"])), problem.constants["item_skill"]
    for name in ("c0", "difficulty"):
        move[at[name]] = scale[at[name]] * problem.params[name].free
    # The priors have a spread of about 1, and a known difficulty holds its skill in place.
    item = problem.params["difficulty"]
    held = np.where(item.free, 1, item.information)
    return skill, move, 1 + np.bincount(skill[at["difficulty"]], held, len(at["c0"]))


def _are_long(answers: np.ndarray, log: Responses) -> bool:
    """Whether units with these numbers of answers have 60 on average, and half of them 20."""
    units, long = log.processes.sum(np.array([len(answers), np.count_nonzero(answers >= 20)]))
    return bool(log.total_answers >= 60 * units and 2 * long >= units)


def _gap_variance(log: Responses) -> np.ndarray:
    """The variance of each skill's estimated log gap, at the start."""
    variance = 1 / (GAP_INFORMATION * items.information(log.skill_or_blank, log.correct))
    return pad(variance, round_up(len(variance) + 1))


def _items_in_skills(log: Responses, c0: float | None) -> Context:
    """How the items' difficulties trade against their skills' parameters.

    Maximum likelihood holds each skill's mean difficulty at 0, with each item's share in that mean. Skills
    that share an item have one mean between them. A skill with
    a known difficulty or a given `c0` has its scale already, and items at a bound take no part.
    """
    if log.item is None:
        return Context()
    skill, skills = log.skill_or_blank, len(log.skill_or_blank)
    # Sorted by label, so that ties do not depend on the order of rows.
    rank = skill.names.argsort().argsort()
    pairs, times = np.unique(log.item.codes.astype(np.int64) * skills + skill.codes, return_counts=True)
    of_item, of_skill = np.divmod(log.processes.concatenate(pairs), skills)
    weight = log.processes.concatenate(times) * (1 + 1e-9 * rank[of_skill])
    answers = coo_array((weight, (of_item, of_skill))).tocsr()
    home = answers.argmax(axis=1).astype(np.int32)
    known, inside = ~np.isnan(items.known_by_item(log)), items.extremes(log) == 0
    tying = answers[inside | known]
    group = connected_components(tying.T @ tying)[1].astype(np.int32)
    floating = (np.bincount(group[home], known, skills) == 0)[group]
    centred = floating[home] & inside & (c0 is None)
    count = np.bincount(group[home], centred)
    by_item = {
        "item_skill": home,
        "item_group": group[home],
        "item_share": centred / np.maximum(count[group[home]], 1),
    }

    # A skill's level is known no better than its items' mean, and its prior no better than its first items'.
    first = log.item.counts(log.sequences()[1] == 0)
    concentration = np.bincount(home, first**2, skills) / np.maximum(np.bincount(home, first, skills), 1) ** 2
    by_skill = {
        "c0_confounding": floating / np.maximum(np.bincount(home, minlength=skills), 1),
        "prior_confounding": floating * concentration / (START_GAP / 4) ** 2,
    }
    constants = {name: pad(each, round_up(len(each) + 1)) for name, each in (by_item | by_skill).items()}
    return Context(constants=constants, facts={"constraints": int((count > 0).sum())})
