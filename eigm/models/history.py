"""Features that count a learner's earlier answers, for a whole log or one answer at a time.

Each is `log(1 + count)`. A share of credit is that much of a success and the rest of a failure.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np

from eigm.contract.rows import labels_in
from eigm.contract.step import State
from eigm.data.responses import Responses, stable_order

COUNTS = ("attempts", "successes", "failures")

# name -> the kind of slot that it is counted in, and what it counts
FEATURES = {
    prefix + count: (kind, count)
    for prefix, kind in (("", "learner"), ("skill_", "skill"), ("item_", "item"))
    for count in COUNTS
}

Tally = dict[str, Any]  # a slot's successes and failures


def no_answers(shape: tuple[int, ...] = ()) -> Tally:
    return {"history_successes": jnp.zeros(shape), "history_failures": jnp.zeros(shape)}


def with_answer(tally: Tally, y: Any) -> Tally:
    return {
        "history_successes": tally["history_successes"] + y,
        "history_failures": tally["history_failures"] + (1 - y),
    }


def count_of(tally: Tally, count: str) -> Any:
    """A tally's attempts, successes or failures."""
    if count == "attempts":
        return tally["history_successes"] + tally["history_failures"]
    return tally[f"history_{count}"]


def _kinds(names: Iterable[str]) -> list[str]:
    return sorted({FEATURES[name][0] for name in names})


def slots(names: Iterable[str]) -> tuple[str, ...]:
    """The kinds of slot, besides the learner's, that the features need."""
    return tuple(kind for kind in _kinds(names) if kind != "learner")


def begin(names: Iterable[str]) -> State:
    """The features' part of a state, before any answer."""
    return {kind: no_answers() for kind in _kinds(names)}


def read(names: Iterable[str], state: State) -> dict[str, Any]:
    """The features' values in a state."""
    return {name: jnp.log1p(count_of(state[FEATURES[name][0]], FEATURES[name][1])) for name in names}


def update(names: Iterable[str], state: State, y: Any) -> State:
    """The features' part of the state after the outcome `y`."""
    return {kind: with_answer(state[kind], y) for kind in _kinds(names)}


def columns(log: Responses, names: Iterable[str]) -> dict[str, np.ndarray]:
    """What `read` gives before each answer of a log."""
    names = list(names)
    tallies = {kind: tally_by(log, kind) for kind in _kinds(names)}
    return {name: np.log1p(count_of(tallies[FEATURES[name][0]], FEATURES[name][1])) for name in names}


def tally_by(log: Responses, kind: str) -> Tally:
    """`tally_before` in one kind of slot."""
    return tally_before(log, None if kind == "learner" else labels_in(log, kind).codes)


def tally_before(log: Responses, codes: np.ndarray | None) -> Tally:
    """Each answer's tally of the learner's earlier answers, in the shape of `codes`.

    With `codes[answers]` or `codes[answers, most]`, only answers that have the same code are counted.
    """
    shape = (log.size,) if codes is None else codes.shape
    order: Any = slice(None)
    answer: Any = slice(None)
    if codes is not None:
        # Learners lie end to end, so a stable sort by code leaves each learner's run of a code together.
        order = stable_order(codes.ravel() + 1)
        answer = order if codes.size == log.size else order // shape[1]
    learner, y = log.learner.codes[answer], log.correct[answer]
    begins = np.r_[True, learner[1:] != learner[:-1]]
    if codes is not None:
        ordered = codes.ravel()[order]
        begins[1:] |= ordered[1:] != ordered[:-1]
    first = np.maximum.accumulate(np.where(begins, np.arange(len(y)), 0))
    tally = {}
    for name, share in (("history_successes", y), ("history_failures", 1 - y)):
        running = np.zeros(len(y))
        np.cumsum(np.fmax(share[:-1], 0), out=running[1:])  # a blank adds nothing
        tally[name] = np.empty(shape)
        tally[name].reshape(-1)[order] = running - running[first]
    return tally
