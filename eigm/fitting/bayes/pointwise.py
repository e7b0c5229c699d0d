"""What each draw of a Bayesian fit says of a log: each learner's log-likelihood, and replicated answers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax

from eigm.contract.params import Values
from eigm.contract.protocols import as_protocol
from eigm.contract.rows import Context, Row, encode
from eigm.contract.step import Block, State, Stepper, Wrapped
from eigm.data.responses import Responses
from eigm.fitting.problem import Problem
from eigm.fitting.protocols import GuidesSamplers
from eigm.inference.devices.compiled import jit
from eigm.inference.devices.threads import in_threads
from eigm.scoring import tracing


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
        right = y < self.predict(values, state, row)["p_correct"]
        return self.model.update(values, state, row, right.astype(y.dtype))


@partial(jit, static_argnums=0)
def _answer(model: Stepper, values: Values, block: Block, uniform: jax.Array) -> jax.Array:
    block = block | {"cells": block["cells"] | {"y": uniform}}
    return uniform < tracing.scan(_Answering(model), values, block)["p_correct"]


def _answering(model: Any, context: Context, log: Responses) -> Callable[[Values, Any], np.ndarray]:
    """`(values, rng) -> answers`. A model whose predictions are not its predictive distribution draws its own."""
    lanes, block = tracing.pack(log, encode(log, model.inputs(context), context), model.slots)
    block = jax.device_put(block)

    def answer(values: Values, rng: np.random.Generator) -> np.ndarray:
        if (
            chances := as_protocol(GuidesSamplers, model).new_learners(values, log, context, rng)
        ) is not None:
            return rng.random(log.size) < chances
        return lanes.collect(_answer(model.structure, values, block, lanes.spread(rng.random(log.size))))

    return answer


def replicate(model: Any, context: Context, draws: Values, log: Responses) -> np.ndarray:
    """Answers `[draws, answers]` of new learners who meet the log's items in the log's order."""

    def of_draw(answer: Any, each: Any) -> np.ndarray:
        draw, seed = jax.tree.map(lambda leaf: leaf[0], each)
        return answer(dict(context.constants) | draw, np.random.default_rng(seed)).astype(np.int8)[None]

    rng, count = np.random.default_rng(0), len(next(iter(draws.values())))
    parts = [
        for_each_draw(
            partial(of_draw, _answering(model, context, part)), (draws, rng.integers(2**63, size=count)), 1
        )
        for part in log.blocks(tracing.BLOCK_ANSWERS)
    ]
    return np.concatenate(parts, axis=1)
