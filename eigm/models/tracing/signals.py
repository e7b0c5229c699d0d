"""What a learner's recent answers say beyond a model's own state, one answer at a time.

A *residual* is an outcome less the probability that the model gave it. *Form* is a decayed sum of residuals over
the same sum of their variances: about how many logits better than expected the learner has lately done. A *run*
is an unbroken series of answers in one skill. The signals are scaled alike, since their weights share a prior.
"""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eigm.contract.params import Values
from eigm.contract.rows import Row
from eigm.contract.step import State
from eigm.data.responses import Responses
from eigm.models import history

# By the input that they need, in the order of their table.
SIGNALS = {
    "skill": (
        *("constant", "ability", "mastery", "confidence"),
        *("form_2", "form_10", "form_50", "skill_form", "run_form", "skill_residual"),
        *("recent_failures", "wrong_streak", "skill_three_right", "skill_five_wrong"),
        *("new_skill", "run_length", "same_skill", "answers_away", "attempts"),
    ),
    "time": ("time_away",),
    "difficulty": ("skill_difficulty",),
    "item": ("item_successes", "item_failures", "item_rarity"),
}
# By kind of slot, how many answers each form remembers.
FORMS = {"learner": {"form_2": 2, "form_10": 10, "form_50": 50}, "skill": {"skill_form": 10, "run_form": 10}}
COUNTED = ("attempts", "skill_attempts", "item_successes", "item_failures")  # the history features in use
HALF_RARE = 5  # an item with this many training answers has a rarity of a half


def names(inputs: Container[str]) -> list[str]:
    """The signals that rows with these inputs give."""
    return [name for needed, some in SIGNALS.items() if needed in inputs for name in some]


def time_unit(log: Responses) -> float | None:
    """The geometric mean of the time between a learner's answers, if any passes."""
    if log.time is None:
        return None
    waits = np.diff(log.time)[np.diff(log.learner.codes) == 0]
    unit = np.exp(log.processes.mean(np.log(waits[waits > 0])))
    return None if np.isnan(unit) else float(unit)


def confidence(logit: Any) -> Any:
    return logit.clip(-6, 6) ** 2 / 4


def begin() -> State:
    """The signals' part of a state, before any answer."""
    numbers = {
        "learner": ("wrong_streak", "failures"),
        "skill": ("wrong_streak", "right_streak", "residual", "difficulty", "run", "answer", "time", "timed"),
    }
    return {
        kind: dict.fromkeys(entries, jnp.zeros(()))
        | dict.fromkeys(("residuals", "variances"), jnp.zeros(len(FORMS[kind])))
        for kind, entries in numbers.items()
    }


def _answers_away(state: State) -> jax.Array:
    """How many answers the learner has given since the last in this skill, or since the start."""
    return jnp.round(history.count_of(state["learner"], "attempts") - state["skill"]["answer"])


def _resumed(state: State) -> State:
    """The state with the skill's run cleared, if another skill has broken it."""
    skill, unbroken = state["skill"], _answers_away(state) == 0
    kept = unbroken | np.array([name != "run_form" for name in FORMS["skill"]])
    cleared = {name: skill[name] * kept for name in ("residuals", "variances")}
    return state | {"skill": skill | cleared | {"run": skill["run"] * unbroken}}


def read(state: State, row: Row, values: Values, logit: jax.Array, ability: Any, mastery: Any) -> jax.Array:
    """The signals before an answer, given the model's own view of it. One that a blank time hides is NaN."""
    state = _resumed(state)
    learner, skill = state["learner"], state["skill"]
    counts, first = history.read(COUNTED, state), skill["answer"] == 0
    signals = {
        name: state[kind]["residuals"][i] / (state[kind]["variances"][i] + 0.5)
        for kind, forms in FORMS.items()
        for i, name in enumerate(forms)
    } | {
        "constant": 1.0,
        "ability": ability,
        "mastery": 2 * mastery,
        "confidence": confidence(logit),
        "skill_residual": 2 * skill["residual"],
        "recent_failures": jnp.log1p(2 * learner["failures"]),
        "wrong_streak": jnp.log1p(learner["wrong_streak"]),
        "skill_three_right": jnp.clip(skill["right_streak"] - 2, 0, 1),
        "skill_five_wrong": jnp.clip(skill["wrong_streak"] - 4, 0, 1),
        "new_skill": first,
        "run_length": jnp.log1p(skill["run"]) / 2,
        "same_skill": skill["run"] > 0,
        "answers_away": jnp.where(first, 0, jnp.log1p(_answers_away(state)) / 2),
        "attempts": counts["attempts"] / 2,
        "skill_difficulty": skill["difficulty"],
    }
    if "time" in row:
        away = jnp.log1p(jnp.maximum(row["time"] - skill["time"], 0) / values["time_unit"]) / 2
        signals["time_away"] = jnp.where(first, 0, jnp.where(skill["timed"] > 0, away, jnp.nan))
    if "item" in row:
        signals |= {name: counts[name] for name in ("item_successes", "item_failures")}
        signals["item_rarity"] = HALF_RARE / (HALF_RARE + values["item_answers"][row["item"]])
    return jnp.stack([signals[name] for name in names(row)])


def update(state: State, row: Row, y: jax.Array, p: jax.Array, difficulty: Any) -> State:
    """The signals' part of the state after the outcome `y`, to which the model gave the probability `p`."""
    state = _resumed(state)
    after: State = {}
    for kind, forms in FORMS.items():
        kept, own = 1 - 1 / np.array(list(forms.values())), state[kind]
        after[kind] = {
            "residuals": kept * own["residuals"] + (y - p),
            "variances": kept * own["variances"] + p * (1 - p),
            "wrong_streak": (1 - y) * (own["wrong_streak"] + 1),
        }
    skill, time = state["skill"], row.get("time", jnp.nan * p)
    after["learner"]["failures"] = state["learner"]["failures"] / 2 + (1 - y)
    after["skill"] |= {
        "right_streak": y * (skill["right_streak"] + 1),
        "residual": y - p,
        "difficulty": 0.8 * skill["difficulty"] + 0.2 * difficulty,
        "run": skill["run"] + 1,
        "answer": history.count_of(state["learner"], "attempts") + 1,
        "time": jnp.nan_to_num(time),
        "timed": jnp.isfinite(time).astype(p.dtype),
    }
    return after
