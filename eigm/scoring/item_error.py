"""Abilities' deviations that allow for the error of their items' difficulties.

An ability is about a mean of difficulties, each weighted by its answer's information `w = p (1 - p)`. Their errors
raise its variance by the share `sum(w^2 error^2) / (1 + sum(w))`, and the error that they all have is added to that.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eigm.contract.estimates import Estimates
from eigm.contract.params import Values
from eigm.contract.rows import Row
from eigm.contract.step import State, Wrapped
from eigm.data.lanes import pad, round_up

VARIANCES = "item_variances"


def with_item_errors(fit: Estimates, origin_variance: float) -> Estimates:
    """The fit with each item's own variance, a new item's last. A sampler's draws carry those of the known ones."""
    table, is_point = fit.tables["item"], "chains" not in fit.record
    own = np.maximum(table.get("difficulty_se", 0 * table["difficulty"]) ** 2 - origin_variance, 0) * is_point
    new = np.mean(fit.draws.get("difficulty_sd", np.std(table["difficulty"]))) ** 2
    constants = {
        VARIANCES: pad(own, round_up(len(own) + 1), new),
        "origin_variance": np.array(origin_variance * is_point),
    }
    return replace(fit, context=replace(fit.context, constants={**fit.context.constants, **constants}))


def sums_of(values: Values, row: Row, p: Any, xp: Any) -> Any:
    """What answers with the chances `p` add to the two sums."""
    is_given = ~xp.isnan(row["difficulty"]) & (row["item"] >= values.get("own_items", 0))
    information = p * (1 - p) / values.get("dispersion", 1)
    return xp.stack([information**2 * xp.where(is_given, 0, values[VARIANCES][row["item"]]), information])


def widened(deviation: Any, sums: Any, values: Values, xp: Any) -> Any:
    return xp.sqrt(deviation**2 * (1 + sums[0] / (1 + sums[1])) + values["origin_variance"])


@dataclass(frozen=True)
class WithItemErrors(Wrapped):
    def _with_sums(self, state: State, sums: jax.Array) -> State:
        slot = self.columns["ability_sd"]
        return state | {slot: state[slot] | {"item_errors": sums}}

    def _sums(self, state: State) -> jax.Array:
        return state[self.columns["ability_sd"]]["item_errors"]

    def begin(self, values: Values, row: Row) -> State:
        return self._with_sums(self.model.begin(values, row), jnp.zeros(2))

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        added = sums_of(values, row, self.model.predict(values, state, row)["p_correct"], jnp)
        return self._with_sums(self.model.update(values, state, row, y), self._sums(state) + added)

    def describe(self, values: Values, state: State, row: Row) -> Row:
        described = self.model.describe(values, state, row)
        return described | {"ability_sd": widened(described["ability_sd"], self._sums(state), values, jnp)}
