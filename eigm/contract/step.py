"""A model's step: how one learner's state moves with one answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from eigm.contract.params import Values
from eigm.contract.rows import Row

# By kind of slot ("learner", "skill", "item" or "component"), the arrays kept for the slot that a row names.
State = dict[str, dict[str, Any]]
Block = dict[str, Any]  # a run of whole learners as arrays, in which zeros are padding

SLOTS = ("skill", "item", "component")
MASTERED = 0.95  # the `mastery` at which a learner passes
NOT_YET_MASTERED = 0.9  # the most that wrong answers can lead to
# Names that `fit.learners` and `tracker.state` use.
RESERVED = ("learner", "answers", "correct", "fit", "format", "slots", "checksum")


class Stepper:
    """`trace` scans these methods, and the tracker calls them.

    The last four are pure JAX, written for a single row. Under `jit`, `self` holds only structure: every number
    comes through `values`.
    """

    @property
    def slots(self) -> tuple[str, ...]:
        """What state is kept by, besides the learner: any of "skill", "item" and "component"."""
        return ()

    @property
    def columns(self) -> Mapping[str, str]:
        """The trace's columns after `p_correct`, each with what it describes: "answer", "learner" or "skill".

        A column `<name>_sd` is the standard deviation of `<name>`.
        """
        return {}

    def for_scoring(self, draws: Values) -> Values:
        """On the host, more values `[draws, ...]` for the step, which fitting does not need."""
        return {}

    def begin(self, values: Values, row: Row) -> State:
        """The state of each slot that this row names, were it the slot's first."""
        raise NotImplementedError

    def predict(self, values: Values, state: State, row: Row) -> Row:
        """`p_correct`, and any other column from before the answer. It is never shown the outcome."""
        raise NotImplementedError

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        """The state after the outcome `y`."""
        raise NotImplementedError

    def describe(self, values: Values, state: State, row: Row) -> Row:
        """The trace's columns for a state, such as `ability`."""
        return {}


@dataclass(frozen=True)
class Wrapped(Stepper):
    """Another model's step, for a subclass that changes a part of it."""

    model: Stepper

    @property
    def slots(self) -> tuple[str, ...]:
        return self.model.slots

    @property
    def columns(self) -> Mapping[str, str]:
        return self.model.columns

    def begin(self, values: Values, row: Row) -> State:
        return self.model.begin(values, row)

    def predict(self, values: Values, state: State, row: Row) -> Row:
        return self.model.predict(values, state, row)

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        return self.model.update(values, state, row, y)

    def describe(self, values: Values, state: State, row: Row) -> Row:
        return self.model.describe(values, state, row)


def _name_of(step: Stepper) -> str:
    return _name_of(step.model) if isinstance(step, Wrapped) else type(step).__name__


def declared_columns(model: Stepper, traced: Row) -> tuple[str, ...]:
    """The trace's columns in order, once the step is known to give just those."""
    name, names = _name_of(model), ("p_correct", *model.columns)
    if set(names) != set(traced):
        raise ValueError(f"{name} declares the columns {sorted(names)}, but its step gives {sorted(traced)}")
    if unknown := set(model.columns.values()) - {"answer", "learner", "skill"}:
        raise ValueError(
            f"a column of {name} describes {unknown.pop()!r}; that is 'answer', 'learner' or 'skill'"
        )
    if taken := set(names) & set(RESERVED):
        raise ValueError(f"{name} cannot call a column {taken.pop()!r}, since results use that name")
    return names


def check_step(model: Stepper, state: State, updated: State, predicted: Any) -> None:
    """Refuse a step whose state would be cut or lost, while it is traced."""
    name = _name_of(model)
    wanted, given = ({slot: set(arrays) for slot, arrays in each.items()} for each in (state, updated))
    if not isinstance(predicted, dict):
        raise TypeError(f'{name}.predict must return a dict, such as {{"p_correct": p}}')
    if given != wanted:
        raise ValueError(f"{name}.update must return all that begin gave: {wanted}, not {given}")
    for slot, arrays in state.items():
        for key, old in arrays.items():
            if jnp.result_type(updated[slot][key]).kind == "f" != jnp.result_type(old).kind:
                raise TypeError(f"{name}.update makes {key!r} a fraction, so begin must too: write 0.0")
