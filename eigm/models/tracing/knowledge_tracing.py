"""What `BKT` and `KTIRT` share (Khajah et al., equations 2 and 3): a chain of mastery for each learner and skill.

They differ only in the two states' logits of a right answer.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from eigm.contract import bank
from eigm.contract.params import Link, Normal, Param, Pooled, Values
from eigm.contract.protocols import Shardable, Smooths, WithHiddenStates
from eigm.contract.rows import Context, Input, Row
from eigm.contract.settings import number
from eigm.contract.step import Block, State
from eigm.data.lanes import pad, round_up
from eigm.data.responses import Responses
from eigm.fitting.protocols import KnowsCurvature
from eigm.inference.devices.compiled import jit
from eigm.inference.logistic import bounded, logit
from eigm.models import history, items
from eigm.models.abilities import HasAbility, merged
from eigm.models.model import Model, numbered_learners
from eigm.models.tracing import features, mastery
from eigm.models.tracing.mastery import STATES, Logits
from eigm.models.tracing.mastery_draws import SlicesByMastery
from eigm.models.tracing.sequences import PackedSequences, Sequences


def pooled_by_skill(given: float | None, start: Any, centre: float, information: Any, **rest: Any) -> Param:
    """A skill's parameter, pooled on the unconstrained scale around a mean whose prior is at `centre`."""
    prior = Pooled(Normal(0.0, 0.6), Normal(centre, 1.5))
    return Param.unless_given(given, start, prior, information, dim="skill", **rest)


@dataclass(frozen=True, kw_only=True, repr=False)
class KnowledgeTracing(SlicesByMastery, Model, WithHiddenStates, Smooths, KnowsCurvature, Shardable):
    prior: float | None = number(None, 0, 1)
    learn: float | None = number(None, 0, 1)
    forget: float | None = number(None, 0, 1)
    features: Any = field(default=())

    methods: ClassVar[tuple[str, ...]] = ("map", "ml", "em", "nuts", "slice")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "features", features.normalise(self.features))
        if self.forget == 0 and "forget" in dict(self.features):
            raise ValueError("features on forgetting need forget=None, or a value above 0")

    # What the two models define.

    def state_logits(self, values: Values) -> tuple[jax.Array, jax.Array]:
        """Each skill's logits of a right answer, unmastered and mastered."""
        raise NotImplementedError

    def easiness(self, values: Values, row: Row) -> Any:
        """What the row adds to both, if anything."""
        return None

    def item_rows(self, log: Responses, context: Context) -> Row:
        return {}

    def pack_units(self, log: Responses, unit: np.ndarray) -> Block:
        return {"learner": numbered_learners(log)}

    def units(self, log: Responses) -> np.ndarray:
        return log.learner.codes

    # Set-up.

    def prepare(self, log: Responses) -> Context:
        # Without forgetting the chain is cheaper, so its presence is structure: a constant without content.
        own = Context(
            {"skill": log.skill_or_blank.names}, {} if self.forget == 0 else {"forgets": np.zeros(0)}
        )
        return own.merged(features.prepare(self.features, log))

    def inputs(self, context: Context) -> dict[str, Input]:
        return {"skill": items.skill_input(context)} | features.inputs(self.features, context)

    def parameters(self, log: Responses, context: Context, flat: bool) -> dict[str, Param]:
        answers, sequences = log.skill_or_blank.counts(), self.sequence_counts(log)
        changes = np.sqrt((answers - sequences) * sequences)
        return {
            "prior": pooled_by_skill(self.prior, 0.5, 0.0, 0.06 * sequences, link="probability"),
            "learn": pooled_by_skill(self.learn, 0.15, -1.7, 0.04 * changes, link="probability"),
            "forget": pooled_by_skill(self.forget, 0.03, -3.0, 0.015 * changes, link="probability"),
        } | features.parameters(self.features, log, context, flat)

    def derive(self, values: Values) -> Values:
        return values | ({"weight_": features.differences(values)} if "feature_reference" in values else {})

    def reported(self, params: Mapping[str, Param]) -> dict[str, tuple[str | None, Link]]:
        return {
            "weight_" if name == "weight" else name: each for name, each in super().reported(params).items()
        }

    def exact_entries(self, constants: Values) -> Values:
        return {"weight": constants["feature_exact"]} if self.features else {}

    @staticmethod
    def sequence_counts(log: Responses) -> np.ndarray:
        return log.skill_or_blank.counts(log.sequences()[1] == 0)

    # The likelihood.

    def pack(self, log: Responses, context: Context) -> Block:
        return self._pack(log, context, may_merge=True)[1]

    def _pack(self, log: Responses, context: Context, may_merge: bool) -> tuple[Sequences, Block]:
        rows = self.item_rows(log, context) | features.rows(self.features, log, context)
        partial = bool((log.correct * (1 - log.correct) > 0).any())
        sequences = Sequences.of(log, may_merge and not (rows or partial or isinstance(self, HasAbility)))
        lanes, unit = sequences.lanes, self.units(log)
        group, lane = np.divmod(lanes.position[sequences.stand_in], lanes.width)
        members = np.stack([group, lane, unit[sequences.first] + 1]).astype(np.int32)
        of_sequence = {
            "skill": log.skill_or_blank.codes_in(context.labels["skill"])[sequences.packed],
            "unit": unit[sequences.packed].astype(np.int32),
            "copies": np.bincount(sequences.stand_in).astype(np.int32),
            "row": {
                name: rows[f"feature {name}"][sequences.packed]
                for name in dict(self.features).get("prior", ())
            },
        }
        return sequences, self.pack_units(log, unit) | {
            "chains": PackedSequences.of(lanes, log.correct[sequences.answers], partial),
            "rows": jax.tree.map(lanes.spread, rows),
            "sequences": jax.tree.map(lanes.spread_sequences, of_sequence),
            "members": np.ascontiguousarray(
                pad(members.T, round_up(len(group))).T
            ),  # each sequence's group, lane and unit
        }

    def skill_logits(self, values: Values) -> dict[str, jax.Array]:
        names = ("prior", "learn", "forget") if "forgets" in values else ("prior", "learn")
        logits = {
            name: logit(jnp.clip(values[name], 1e-30, 1 - jnp.finfo(values[name].dtype).eps), jnp)
            for name in names
        }
        return logits | dict(zip(STATES, self.state_logits(values), strict=True))

    def row_logits(self, values: Values, row: Row) -> dict[str, Any]:
        """What a row adds to the logits of its answer and of the change after it."""
        terms = features.linear_terms(self.features, values, row, ("emission", "learn", "forget"))
        parts = [
            part for part in (terms.pop("emission", None), self.easiness(values, row)) if part is not None
        ]
        return terms | ({"emission": sum(parts)} if parts else {})

    def logits(self, values: Values, effects: Any, block: Block) -> Logits:
        of_sequence = block["sequences"]
        # The barrier keeps XLA from taking each skill's logarithms again for each of its sequences.
        by_skill = jax.lax.optimization_barrier(self.skill_logits(values))
        by_sequence = {name: each[of_sequence["skill"]] for name, each in by_skill.items()}
        first = features.with_history({}, of_sequence["row"])
        by_sequence["prior"] += features.linear_terms(self.features, values, first, ("prior",)).get(
            "prior", 0
        )
        if effects is not None:
            ability = effects[:, 0][of_sequence["unit"]]
            by_sequence |= {state: by_sequence[state] + ability for state in STATES}
        return Logits(by_sequence, self.row_logits(values, block["rows"]))

    @staticmethod
    def by_unit(by_sequence: jax.Array, block: Block) -> jax.Array:
        group, lane, unit = block["members"]
        return jax.ops.segment_sum(by_sequence[group, lane], unit - 1, len(block["learner"]))

    @staticmethod
    def by_skill(by_sequence: jax.Array, block: Block, skills: int) -> jax.Array:
        return jax.ops.segment_sum(
            (by_sequence * block["sequences"]["copies"]).ravel(), block["sequences"]["skill"].ravel(), skills
        )

    def log_likelihood(self, values: Values, effects: Any, block: Block) -> jax.Array:
        return self.by_unit(
            mastery.log_likelihood(self.logits(values, effects, block), block["chains"]), block
        )

    def expected_counts(self, values: Values, effects: Any, block: Block) -> mastery.Counts:
        return mastery.expected_counts(self.logits(values, effects, block), block["chains"])

    def complete_log_likelihood(self, values: Values, effects: Any, block: Block, counts: Any) -> jax.Array:
        logits = self.logits(values, effects, block)
        return self.by_unit(mastery.complete_log_likelihood(logits, block["chains"], counts), block)

    # The step. `KTIRT` keeps the odds of the second state at each ability of a grid, and `BKT` at one.

    def grid_abilities(self, values: Values) -> jax.Array:
        return jnp.zeros(1)

    def weights(self, state: State) -> jax.Array:
        return jnp.ones(1)

    def reweighted(self, state: State, likelihood: jax.Array) -> State:
        return state

    @property
    def history(self) -> tuple[str, ...]:
        return features.history_names(self.features)

    @property
    def slots(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(["skill", *history.slots(self.history)]))

    def _logits_at(self, values: Values, state: State, row: Row) -> dict[str, jax.Array]:
        """Each logit for this row, at an ability of 0."""
        row = features.with_history(row, history.read(self.history, state))
        added = self.row_logits(values, row) | features.linear_terms(self.features, values, row, ("prior",))
        return {
            name: bounded(by_skill[row["skill"]]) + bounded(added.get(mastery.term_of(name), 0.0))
            for name, by_skill in self.skill_logits(values).items()
        }

    def _typical_emission(self, values: Values, state: State, row: Row) -> Any:
        row = features.with_history(row, history.read(self.history, state))
        return features.typical_emission(self.features, values, row)

    def typical_easiness(self, values: Values, row: Row) -> jax.Array:
        """What each typical item of the row's skill adds to the logits."""
        return jnp.zeros(1)

    def _odds(self, values: Values, state: State, row: Row) -> jax.Array:
        """The odds of the second state."""
        # The prior is taken at the first answer, whose history features `begin` cannot see.
        first = jnp.exp(self._logits_at(values, state, row)["prior"])
        return jnp.where(state["skill"]["odds"] < 0, first, state["skill"]["odds"])

    def _learned(self, values: Values, state: State, row: Row) -> jax.Array:
        odds = self._odds(values, state, row)
        return self.weights(state) @ (odds / (1 + odds))

    def mastery_of(self, values: Values, state: State, row: Row) -> jax.Array:
        return self._learned(values, state, row)

    def _chance(self, values: Values, state: State, row: Row, logits: list[jax.Array]) -> jax.Array:
        """The mean chance of a right answer on items with the two states' `logits[items]`."""
        odds, against = self._odds(values, state, row), jnp.exp(-self.grid_abilities(values))
        low, high = ((1 / (1 + jnp.outer(jnp.exp(-each), against))).mean(axis=0) for each in logits)
        return self.weights(state) @ ((low + odds * high) / (1 + odds))

    def chain_step(
        self, logits: dict[str, jax.Array], abilities: jax.Array, odds: jax.Array, y: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """At each ability, the odds after the outcome `y` and the chance to learn, and the outcome's likelihood."""
        whole, share = jnp.exp(abilities), jnp.exp(y * abilities)
        low, high = (logits[name] for name in STATES)
        powers = jnp.exp(y * low) * share, jnp.exp(y * high) * share
        unmastered, ratio = mastery.weigh(jnp.exp(low) * whole, jnp.exp(high) * whole, y, 1 - y, powers)
        changes = (jax.nn.sigmoid(logits[name]) for name in ("learn", "forget") if name in logits)
        return mastery.next_odds(odds * ratio, *changes), unmastered * (1 + odds * ratio) / (1 + odds)

    @property
    def columns(self) -> Mapping[str, str]:
        states = {
            "mastery_before": "answer",
            "mastery": "skill",
            "learned_before": "answer",
            "learned": "skill",
        }
        return states | {"proficiency": "skill"}

    def begin(self, values: Values, row: Row) -> State:
        unmet = -jnp.ones_like(self.grid_abilities(values))
        return merged(history.begin(self.history), {"skill": {"odds": unmet}})

    def predict(self, values: Values, state: State, row: Row) -> Row:
        logits = self._logits_at(values, state, row)
        return {
            "p_correct": self._chance(values, state, row, [logits[name] for name in STATES]),
            "mastery_before": self.mastery_of(values, state, row),
            "learned_before": self._learned(values, state, row),
        }

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        logits, before = self._logits_at(values, state, row), self._odds(values, state, row)
        odds, likelihood = self.chain_step(logits, self.grid_abilities(values), before, y)
        after = self.reweighted(merged(state, {"skill": {"odds": odds}}), likelihood)
        return merged(after, history.update(self.history, state, y))

    def describe(self, values: Values, state: State, row: Row) -> Row:
        added = self.typical_easiness(values, row) + self._typical_emission(values, state, row)
        typical = [bounded(each[row["skill"]]) + bounded(added) for each in self.state_logits(values)]
        return {
            "mastery": self.mastery_of(values, state, row),
            "learned": self._learned(values, state, row),
            "proficiency": self._chance(values, state, row, typical),
        }

    def smooth(self, values: Values, log: Responses, context: Context) -> dict[str, np.ndarray]:
        sequences, block = self._pack(log, context, may_merge=False)
        in_bank = log.skill_or_blank.codes_in(context.labels[bank.SKILL])[sequences.packed]
        block["sequences"][bank.SKILL] = sequences.lanes.spread_sequences(in_bank)
        by_cell, by_unit = jax.device_get(_smooth(self.structure, values, block))
        columns = {name: column[self.units(log)] for name, column in by_unit.items()}
        columns |= {name: sequences.lanes.collect(by_cell[name]) for name in ("mastery", "learned")}
        return {f"{name}_smoothed": column for name, column in columns.items()}

    def smooth_block(self, values: Values, block: Block) -> tuple[Row, Row]:
        """Each cell's `mastery` and `learned`, and any columns by unit, given all answers."""
        learned = mastery.smoothed(self.logits(values, None, block), block["chains"])
        return {"mastery": learned, "learned": learned}, {}

    def untrained(self) -> tuple[Any, Values]:
        return replace(self, features=()), {}  # their weights' prior is around 0


@partial(jit, static_argnums=0)
def _smooth(model: KnowledgeTracing, values: Values, block: Block) -> tuple[Row, Row]:
    return model.smooth_block(values, block)
