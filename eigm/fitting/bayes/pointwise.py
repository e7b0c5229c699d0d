"""What each draw of a Bayesian fit says of a log: each learner's log-likelihood, and replicated answers."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from eigm.contract.params import Values
from eigm.contract.protocols import as_protocol
from eigm.contract.rows import Row, encode
from eigm.contract.step import Block, State, Stepper, Wrapped
from eigm.data.lanes import Lanes
from eigm.data.responses import Responses
from eigm.fitting.bayes.credit import Credit
from eigm.fitting.problem import Problem
from eigm.fitting.protocols import GuidesSamplers
from eigm.inference.devices.compiled import jit
from eigm.inference.devices.threads import in_threads
from eigm.scoring import tracing
from eigm.scoring.scorer import Scorer


def for_each_draw(function: Callable[[Any], Any], draws: Any, at_once: int) -> Any:
    """A compiled function of `at_once` draws, applied to any number of them and joined on the host."""
    count = len(jax.tree.leaves(draws)[0])

    def some(first: int) -> Any:
        taken = np.minimum(np.arange(first, first + at_once), count - 1)
        return jax.device_get(function(jax.tree.map(lambda leaf: leaf[taken], draws)))

    parts = list(in_threads(some, range(0, count, at_once)))
    return jax.tree.map(lambda *each: np.concatenate(each)[:count], *parts)


@jit
def _by_unit(problem: Problem, draws: Values) -> jax.Array:
    values = {name: each[0] for name, each in draws.items()}
    return lax.map(partial(problem.by_unit, values), problem.blocks)[None]


def by_learner(problem: Problem, draws: Values) -> np.ndarray:
    """Each learner's log-likelihood, `[draws, learners]`, with effects integrated out."""
    learner = np.asarray(problem.blocks["learner"])
    counts = learner.max(axis=1)
    owner = np.where(learner > 0, learner + (np.cumsum(counts) - counts)[:, None], 0).ravel()
    problem = jax.device_put(problem)

    def of_draw(draw: Values) -> np.ndarray:
        return np.bincount(owner, np.ravel(_by_unit(problem, draw)))[None, 1:]

    return for_each_draw(of_draw, draws, 1)


class _Answering(Wrapped):
    """A model that answers for itself. The outcome that it is handed is a uniform number."""

    def predict(self, values: Values, state: State, row: Row) -> Row:
        return {"p_correct": self.model.predict(values, state, row)["p_correct"]}

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        outcome = values["credit"].drawn(self.predict(values, state, row)["p_correct"], y, jnp)
        return self.model.update(values, state, row, outcome)

    def describe(self, values: Values, state: State, row: Row) -> Row:
        return {}


@partial(jit, static_argnums=0)
def _chances(step: Stepper, values: Values, block: Block, uniform: jax.Array) -> jax.Array:
    block = block | {"cells": block["cells"] | {"y": uniform}}
    return tracing.scan(_Answering(step), values, block)["p_correct"]


def _answering(scorer: Scorer, credit: Credit, log: Responses) -> Callable[[Values, Any], np.ndarray]:
    """`(values, rng) -> answers`. A model whose predictions are not its predictive distribution draws its own."""
    model, guides = scorer.model, as_protocol(GuidesSamplers, scorer.model)

    @cache
    def packed() -> tuple[Lanes, Block]:
        lanes, block = tracing.pack(log, encode(log, scorer.inputs, scorer.context), model.slots)
        return lanes, jax.device_put(block)

    def answer(values: Values, rng: np.random.Generator) -> np.ndarray:
        chances, uniform = guides.new_learners(values, log, scorer.context, rng), rng.random(log.size)
        if chances is None:
            lanes, block = packed()
            chances = _chances(model.structure, values | {"credit": credit}, block, lanes.spread(uniform))
            chances = lanes.collect(chances)
        return credit.drawn(np.asarray(chances), uniform)

    return answer


def replicate(scorer: Scorer, draws: Values, log: Responses, by_learner: bool, seed: int = 0) -> np.ndarray:
    """The answers of new learners who meet the log's items in the log's order.

    They are `[draws, answers]`, or else each learner's mean, `[draws, learners]`.
    """
    is_partial = not np.isin(log.correct, (0, 1)).all()
    predicted = scorer.trace_answers(log, only=("p_correct",))["p_correct"] if is_partial else log.correct
    credit, (scored, constants) = Credit.of(log.correct, predicted), scorer.values
    # What only mastery and proficiency read plays no part, so any draw's will do.
    constants = {name: each[0] for name, each in scored.items()} | constants

    def of_draw(part: Responses, answer: Any, each: Any) -> np.ndarray:
        draw, own_seed = jax.tree.map(lambda leaf: leaf[0], each)
        answers = answer(constants | draw, np.random.default_rng(own_seed))
        if by_learner:
            return (part.learner.counts(answers) / part.lengths)[None]
        return answers.astype(np.float32 if is_partial else np.int8)[None]

    rng, count = np.random.default_rng(seed), len(next(iter(draws.values())))
    parts = [
        for_each_draw(
            partial(of_draw, part, _answering(scorer, credit, part)),
            (draws, rng.integers(2**63, size=count)),
            1,
        )
        for part in log.blocks(tracing.BLOCK_ANSWERS)
    ]
    return np.concatenate(parts, axis=1)
