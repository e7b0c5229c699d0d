"""Running a model's step over every answer of a log."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from eigm.contract.params import Values
from eigm.contract.rows import Row, labels_in
from eigm.data.lanes import WIDEST, Lanes, round_up
from eigm.data.responses import Responses, pair_codes
from eigm.inference.devices.compiled import entry_point
from eigm.inference.devices.threads import in_threads
from eigm.inference.devices.work import working_on

if TYPE_CHECKING:
    from eigm.models.model import Stepper

# By kind of slot ("learner", "skill", "item" or "component"), the arrays kept for the slot that a row names.
State = dict[str, dict[str, Any]]
Block = dict[str, Any]
Columns = dict[str, np.ndarray]

BLOCK_ANSWERS = 1 << 20


def advance(
    model: Stepper, values: Values, state: State, row: Row, y: Any, answered: Any
) -> tuple[State, Row]:
    """One answer of one learner: the state after it, and its trace row. A blank advances nothing."""
    before = model.predict(values, state, row)
    updated = model.update(values, state, row, y)
    state = jax.tree.map(lambda new, old: jnp.where(answered, new, old), updated, state)
    return state, before | model.describe(values, state, row)


def pack(log: Responses, rows: Row, slots: tuple[str, ...]) -> tuple[Lanes, Block]:
    """Lay a log out for `scan`, one learner after another in each lane."""
    lanes = Lanes.of(log.lengths, widest=WIDEST if slots else 4 * WIDEST)
    answered = ~np.isnan(log.correct)
    numbered = {kind: _slot_numbers(log, kind) for kind in slots}
    cells = {
        "row": rows,
        "y": np.where(answered, log.correct, 0),
        "answered": answered,
        "learner": log.learner.codes + 1,
        "slot": numbered,
    }
    # Arrays without content, whose length tells `jit` how many slots a learner can need.
    room = {kind: np.zeros((round_up(numbers.max() + 1), 0)) for kind, numbers in numbered.items()}
    return lanes, {"cells": jax.tree.map(lanes.spread, cells), "room": room}


def _slot_numbers(log: Responses, kind: str) -> np.ndarray:
    """Each answer's slots, numbered from 1 within its learner. Slot 0 takes what empty cells write."""
    codes = log.skill_or_blank.components().codes if kind == "component" else labels_in(log, kind).codes
    width = codes.size // log.size
    pair = pair_codes(np.repeat(log.learner.codes, width), codes.ravel() + 1).reshape(codes.shape)
    first = np.repeat(pair[log.starts[:-1]].reshape(-1, width)[:, 0], log.lengths)
    return np.where(codes < 0, 0, (pair.T - first).T + 1).astype(np.int32)


def scan(model: Stepper, values: Values, block: Block) -> Row:
    """Every cell's trace row, `[steps, width]`.

    Each lane keeps one table of slots for all its learners. A slot is marked with the learner who last wrote
    it, and counts as new for anyone else, so nothing has to be cleared.
    """
    lane = jnp.arange(block["cells"]["y"].shape[1])

    def place(kind: str, cell: Block) -> Any:
        if kind == "learner":
            return slice(None)
        return lane.reshape(-1, *[1] * (cell["slot"][kind].ndim - 1)), cell["slot"][kind]

    def step(tables: Any, cell: Block) -> tuple[Any, Row]:
        state = jax.vmap(model.begin, (None, 0), axis_size=len(lane))(values, cell["row"])
        for kind, (owner, table) in tables.items():
            at = place(kind, cell)
            known = jax.vmap(jnp.equal)(cell["learner"], owner[at]).T
            state[kind] = {
                name: jnp.where(known, table[name][at].T, new.T).T for name, new in state[kind].items()
            }
        each = jax.vmap(partial(advance, model, values))
        state, traced = each(state, cell["row"], cell["y"], cell["answered"])
        written = {}
        for kind, (owner, table) in tables.items():
            at = place(kind, cell)
            writer = jnp.where(cell["answered"], cell["learner"], owner[at].T).T
            written[kind] = owner.at[at].set(writer), {n: table[n].at[at].set(state[kind][n]) for n in table}
        return written, traced

    shapes = jax.eval_shape(model.begin, values, jax.tree.map(lambda grid: grid[0, 0], block["cells"]["row"]))
    tables = {}
    for kind, slot in shapes.items():
        size = (len(lane),) if kind == "learner" else (len(lane), len(block["room"][kind]))
        own = 1 if kind == "component" else 0
        table = {name: jnp.zeros(size + leaf.shape[own:], leaf.dtype) for name, leaf in slot.items()}
        tables[kind] = jnp.full(size, -1, jnp.int32), table
    return lax.scan(step, tables, block["cells"])[1]


def moments(traced: Mapping[str, Any]) -> Row:
    """A trace in a form that can be averaged over draws: each deviation as a mean square."""
    return {
        name: value**2 + traced[name.replace("_sd", "")] ** 2 if "_sd" in name else value
        for name, value in traced.items()
    }


def from_moments(mean: Mapping[str, Any], xp: Any = jnp) -> Row:
    return {
        name: xp.sqrt(xp.maximum(value - mean[name.replace("_sd", "")] ** 2, 0)) if "_sd" in name else value
        for name, value in mean.items()
    }


def average_over_draws(function: Any, draws: Values) -> Row:
    """The mean of `function(draw)`'s trace, holding one draw's at a time."""
    first = jax.tree.map(lambda leaf: leaf[0], draws)
    count = max((len(leaf) for leaf in jax.tree.leaves(draws)), default=1)
    if count == 1:
        return function(first)

    def add(total: Row, draw: Values) -> tuple[Row, None]:
        return jax.tree.map(lambda sum, term: sum + term / count, total, moments(function(draw))), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, first))
    return from_moments(lax.scan(add, zeros, draws)[0])


@partial(entry_point, static_argnums=0)
def _scan_draws(model: Stepper, draws: Values, constants: Values, block: Block) -> Row:
    return average_over_draws(lambda draw: scan(model, constants | draw, block), draws)


def each_block(function: Callable[[Responses], Columns], log: Responses) -> Iterator[Columns]:
    """`function` of each run of whole learners, in order, worked out on all cores a few runs ahead."""
    return in_threads(function, log.blocks(BLOCK_ANSWERS))


def by_blocks(function: Callable[[Responses], Columns], log: Responses) -> Columns:
    """`each_block`, as whole columns."""
    if log.size <= BLOCK_ANSWERS:
        return function(log)
    whole: Columns = {}
    done = 0
    for block in each_block(function, log):
        whole = whole or {name: np.empty(log.size, column.dtype) for name, column in block.items()}
        for name, column in block.items():
            whole[name][done : done + len(column)] = column
        done += len(column)
    return whole


def trace(
    model: Stepper, draws: Values, constants: Values, log: Responses, rows: Row
) -> dict[str, np.ndarray]:
    """Each answer's trace row in one block, averaged over the parameters' draws."""
    lanes, block = pack(log, rows, model.slots)
    with working_on(answers=log.size * max(map(len, draws.values()), default=1)):
        grids = _scan_draws(model, draws, constants, block)
    return {name: lanes.collect(grid) for name, grid in grids.items()}
