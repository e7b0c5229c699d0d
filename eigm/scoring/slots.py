"""A model's step on flat vectors, since every array that crosses into compiled code has a price.

A *slot* is what is kept for one learner, or for one of a learner's skills or items. Its vector holds a `Summary`
of its answers, and then its state under each draw. A new slot is all zeros.

An answer's *head* holds its outcome, NaN for a blank, and then the model's inputs.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eigm.contract.params import Values
from eigm.contract.rows import Input, Row
from eigm.contract.step import Block, State, Stepper, declared_columns
from eigm.data.lanes import Lanes, pad, round_up
from eigm.inference.devices.compiled import jit
from eigm.scoring import tracing

Tables = dict[str, Any]  # by kind, one slot's vector to a row
Given = tuple[Values, Values]  # a fit's draws and constants

FEWEST_SCANNED = 2000  # a shorter batch takes less time one answer after another than a scan takes to compile


class Field(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: Any


class Summary(NamedTuple):
    """Views of the start of slots' vectors."""

    answers: Any
    credit: Any  # the sum of their outcomes
    first: Row  # the trace row of the first answer
    last: Row


@dataclass(frozen=True)
class Layout:
    """Where everything lies in the vectors. It holds no numbers, so fits of one structure share their code."""

    model: Stepper
    inputs: tuple[tuple[str, str], ...]  # name and kind
    fields: tuple[tuple[str, tuple[Field, ...]], ...]  # by kind of slot, the learner's first
    columns: tuple[str, ...]
    draws: int
    width: int  # how many single skills an answer has room for

    @classmethod
    def of(cls, model: Stepper, inputs: Mapping[str, Input], given: Given, width: int) -> Layout:
        kinds = tuple((name, each.kind) for name, each in inputs.items())

        def first_answer(draws: Values, constants: Values) -> tuple[State, Row]:
            values = constants | {name: each[0] for name, each in draws.items()}
            row = _row(kinds, width, jnp.zeros(1 + len(kinds) * width))
            state = model.begin(values, row)
            return state, tracing.advance(model, values, state, row, jnp.zeros(()), True)[1]

        state, traced = jax.eval_shape(first_answer, *given)
        fields = tuple(
            (
                kind,
                tuple(
                    Field(n, a.shape[kind == "component" :], a.dtype) for n, a in state.get(kind, {}).items()
                ),
            )
            for kind in dict.fromkeys(["learner", "skill", *model.slots])
        )
        draws = max(map(len, given[0].values()), default=1)
        return cls(model, kinds, fields, declared_columns(model, traced), draws, width)

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The length of each kind's vector."""
        return {
            kind: self.state_at + self.draws * sum(math.prod(field.shape) for field in fields)
            for kind, fields in self.fields
        }

    @property
    def state_at(self) -> int:
        return 2 + 2 * len(self.columns)

    @property
    def last_at(self) -> int:
        return 2 + len(self.columns)

    def summary(self, vectors: Any) -> Summary:
        first, last = (
            {n: vectors[..., at + k] for k, n in enumerate(self.columns)} for at in (2, self.last_at)
        )
        return Summary(vectors[..., 0], vectors[..., 1], first, last)

    @cached_property
    def head(self) -> int:
        """The length of an answer's head."""
        return 1 + sum(self.width if kind == "components" else 1 for _, kind in self.inputs)

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each kind's slots lie among those that an answer names."""
        lengths = [size * (self.width if kind == "component" else 1) for kind, size in self.sizes.items()]
        return dict(zip(self.sizes, starmap(slice, pairwise(accumulate([0, *lengths]))), strict=True))

    @cached_property
    def length(self) -> int:
        """The length of a head and the slots that it names."""
        return self.head + max(span.stop for span in self.spans.values())

    def unpack(self, kind: str, vectors: Any) -> dict[str, Any]:
        """The state in `vectors[..., size]`, each array `[..., draws, *shape]`."""
        state, at = {}, self.state_at
        for name, shape, dtype in dict(self.fields)[kind]:
            end = at + self.draws * math.prod(shape)
            state[name] = vectors[..., at:end].reshape(*vectors.shape[:-1], self.draws, *shape).astype(dtype)
            at = end
        return state

    def advance(self, given: Given, head: jax.Array, slots: Tables) -> Tables:
        """The slots after one answer. Each is `[size]`, and the single skills' are `[width, size]`."""
        row, answered = _row(self.inputs, self.width, head), ~jnp.isnan(head[0])
        axes = {kind: int(kind == "component") for kind in slots}  # where the draws lie

        def under(draw: Values, kept: State) -> tuple[State, Row]:
            values = given[1] | draw
            state = tracing.resumed(self.model, values, row, kept, {k: slots[k][..., 0] > 0 for k in slots})
            state, traced = tracing.advance(
                self.model, values, state, row, jnp.where(answered, head[0], 0), answered
            )
            return {kind: state.get(kind, {}) for kind in slots}, traced

        kept = {kind: self.unpack(kind, slot) for kind, slot in slots.items()}
        if self.draws == 1:  # `vmap` would turn each look-up into a gather
            draw = {name: each[0] for name, each in given[0].items()}
            state, traced = under(
                draw, {k: {n: a.squeeze(axes[k]) for n, a in kept[k].items()} for k in kept}
            )
        else:
            state, traced = jax.vmap(under, (0, axes), (axes, 0))(given[0], kept)
            traced = tracing.from_moments(jax.tree.map(jnp.mean, tracing.moments(traced)))
        shown = jnp.concatenate([traced[name].reshape(1) for name in self.columns])
        after = {}
        for kind, fields in self.fields:
            outer = slots[kind].shape[:-1]
            count, last = slots[kind][..., :1], jnp.broadcast_to(shown, (*outer, len(shown)))
            first = jnp.where(count > 0, slots[kind][..., 2 : self.last_at], last)
            parts = [count + 1, slots[kind][..., 1:2] + head[0], first, last]
            parts += [state[kind][field.name].reshape(*outer, -1) for field in fields]
            after[kind] = jnp.concatenate(parts, axis=-1, dtype=head.dtype)
        return after

    def advance_flat(self, given: Given, head: jax.Array, vector: jax.Array) -> jax.Array:
        """`advance` on slots that lie end to end."""
        slots = {kind: vector[span] for kind, span in self.spans.items()}
        slots = {k: slot.reshape(self.width, -1) if k == "component" else slot for k, slot in slots.items()}
        return jnp.concatenate([slot.ravel() for slot in self.advance(given, head, slots).values()])

    def run(self, given: Given, cells: Block, tables: Tables, lanes: Lanes) -> tuple[np.ndarray, Tables]:
        """Many answers' `cells`: their trace rows `[answers, columns]`, and the tables after them.

        Row 0 of each table takes what padding writes.
        """
        held = {}
        for kind, fields in self.fields:
            if fields:
                table = pad(tables[kind], round_up(len(tables[kind])))
                used = np.where(table[:, 0] > 0, 0, -1).astype(np.int32)
                state = {name: each.swapaxes(0, 1) for name, each in self.unpack(kind, table).items()}
                held[kind] = np.tile(used, (self.draws, 1)), state
        # No two learners share an entry by chance, so all of them can own it under one mark.
        grids = jax.tree.map(lanes.spread, cells | {"learner": np.zeros(len(cells["y"]), np.int32)})
        held, traced = jax.device_get(_scan(self.model, given, grids, held))
        shown = np.column_stack([lanes.collect(traced[name]) for name in self.columns])
        order, after = np.flatnonzero(cells["answered"]), {}
        order = order[np.argsort(lanes.cell[order])]
        for kind, fields in self.fields:
            size, named = len(tables[kind]), cells["slot"][kind].reshape(len(shown), -1)[order]
            head = tables[kind][:, : self.state_at].copy()
            # Of a slot's several answers, the one that is written last stays.
            head[named[::-1].copy(), 2 : self.last_at] = shown[order[::-1], None]
            head[named, self.last_at :] = shown[order, None]
            begun = tables[kind][:, 0] > 0
            head[begun, 2 : self.last_at] = tables[kind][begun, 2 : self.last_at]
            head[:, 0] += np.bincount(named.ravel(), minlength=size)
            head[:, 1] += np.bincount(named.ravel(), np.repeat(cells["y"][order], named.shape[1]), size)
            arrays = [
                held[kind][1][field.name][:, :size].swapaxes(0, 1).reshape(size, -1) for field in fields
            ]
            after[kind] = np.hstack([head, *arrays])
        return shown, after


def _row(inputs: tuple[tuple[str, str], ...], width: int, head: jax.Array) -> Row:
    row, at = {}, 1
    for name, kind in inputs:
        entry = head[at : at + width] if kind == "components" else head[at]
        row[name] = entry if kind == "number" else entry.astype(jnp.int32)
        at += entry.size
    return row


@partial(jit, static_argnums=0)
def _scan(model: Stepper, given: Given, cells: Block, tables: Any) -> tuple[Any, Row]:
    def under(draw: Any) -> tuple[Any, Row]:
        return tracing.scan_from(model, given[1] | draw[0], cells, draw[1])

    return tracing.average_over_draws(under, (given[0], tables))
