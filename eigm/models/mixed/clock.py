"""The levels of a curve: the iterations or times at which it has a value."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from eigm.contract.estimates import Estimates
from eigm.contract.params import Values
from eigm.contract.rows import Input
from eigm.data.lanes import pad, round_up
from eigm.data.responses import Responses

TIME = Input("time", "number", 'clock="time" needs the time of every answer')


def levels_of(log: Responses, clock: np.ndarray) -> np.ndarray:
    """Where each level begins. It lasts until the next does.

    Each distinct value of `clock[answers]` is a level, unless few answers share one, as with timestamps. Then
    the levels hold equal numbers of answers, about one from each learner.
    """
    distinct = np.unique(log.processes.concatenate(pd.unique(clock)))
    longest, answers = log.processes.max(log.lengths.max()), log.total_answers
    if len(distinct) <= max(2 * longest, answers / 10) and len(distinct) <= 20 * longest:
        return distinct
    count = max(round(answers / log.total_learners), 2)
    return np.unique(np.sort(log.processes.concatenate(clock))[np.arange(count) * answers // count])


def level_at(levels: np.ndarray, clock: np.ndarray) -> np.ndarray:
    """The level that each value of the clock falls in. Values before the first fall in the first."""
    if clock.dtype.kind == "i" and levels[0] == 1 and levels[-1] == len(levels):
        return np.minimum(clock, len(levels)) - 1
    return np.searchsorted(levels[1:], clock, "right")


def padded_like_labels(by_level: np.ndarray) -> np.ndarray:
    """A constant with one entry a level, at a parameter's padded size, repeating its last entry."""
    return pad(np.asarray(by_level, float), round_up(len(by_level) + 1), by_level[-1])


def level_constants(levels: np.ndarray) -> dict[str, np.ndarray]:
    """What `level_in` reads."""
    return {"levels": padded_like_labels(levels), "last_level": np.array(len(levels) - 1)}


def level_in(values: Values, clock: jax.Array) -> jax.Array:
    """`level_at` for a model's step."""
    return jnp.clip(jnp.searchsorted(values["levels"], clock, "right") - 1, 0, values["last_level"])


def with_counts(fit: Estimates, clock: str) -> Estimates:
    """The fit with each level's number of answers in its curve, and its dispersion among the single numbers."""
    added = {
        clock: fit.tables[clock] | {"n": np.array(fit.context.facts["n"])},
        "": fit.tables[""] | {"dispersion": fit.context.constants["dispersion"][None]},
    }
    return replace(fit, tables={**fit.tables, **added})
