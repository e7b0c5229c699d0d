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
# Names that `fit.learners` and `tracker.state` use.
RESERVED = ("learner", "answers", "correct", "fit", "slots", "checksum")


class Stepper:
    """`trace` scans these methods, and the tracker calls them.

    All four are pure JAX, written for a single row. Under `jit`, `self` holds only structure: every number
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
    """Another model's state and update, for a subclass that reads something else from them."""

    model: Stepper

    @property
    def slots(self) -> tuple[str, ...]:
        return self.model.slots

    def begin(self, values: Values, row: Row) -> State:
        return self.model.begin(values, row)

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        return self.model.update(values, state, row, y)


def declared_columns(model: Stepper, traced: Row) -> tuple[str, ...]:
    """The trace's columns in order, once the step is known to give just those."""
    name, names = type(model).__name__, ("p_correct", *model.columns)
    if set(names) != set(traced):
        raise ValueError(f"{name} declares the columns {sorted(names)}, but its step gives {sorted(traced)}")
    if unknown := set(model.columns.values()) - {"answer", "learner", *({"skill"} & set(model.slots))}:
        raise ValueError(
            f"a column of {name} describes {unknown.pop()!r}; that is 'answer', 'learner' or, with that slot, 'skill'"
        )
    if taken := set(names) & set(RESERVED):
        raise ValueError(f"{name} cannot call a column {taken.pop()!r}, since results use that name")
    return names


def check_step(model: Stepper, state: State, updated: State, predicted: Any) -> None:
    """Refuse a step whose state would be cut or lost, while it is traced."""
    name = type(model).__name__
    wanted, given = ({slot: set(arrays) for slot, arrays in each.items()} for each in (state, updated))
    if not isinstance(predicted, dict):
        raise TypeError(f'{name}.predict must return a dict, such as {{"p_correct": p}}')
    if given != wanted:
        raise ValueError(f"{name}.update must return all that begin gave: {wanted}, not {given}")
    for slot, arrays in state.items():
        for key, old in arrays.items():
            if jnp.result_type(updated[slot][key]).kind == "f" != jnp.result_type(old).kind:
                raise TypeError(f"{name}.update makes {key!r} a fraction, so begin must too: write 0.0")
