"""Running a model's step over every answer of a log."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from eigm.contract.params import Values
from eigm.contract.rows import Row, labels_in
from eigm.contract.step import Block, State, Stepper, check_step
from eigm.data.lanes import WIDEST, Lanes, round_up
from eigm.data.responses import Responses, pair_codes
from eigm.inference.devices.compiled import jit
from eigm.inference.devices.threads import in_threads
from eigm.inference.devices.work import working_on

Columns = dict[str, np.ndarray]

BLOCK_ANSWERS = 1 << 20


def advance(
    model: Stepper, values: Values, state: State, row: Row, y: Any, answered: Any
) -> tuple[State, Row]:
    """One answer of one learner: the state after it, and its trace row. A blank advances nothing."""
    before = model.predict(values, state, row)
    updated = model.update(values, state, row, y)
    check_step(model, state, updated, before)
    state = jax.tree.map(lambda new, old: jnp.where(answered, new, old), updated, state)
    return state, before | model.describe(values, state, row)


def resumed(model: Stepper, values: Values, row: Row, kept: State, known: Mapping[str, Any]) -> State:
    """The state of a row's slots: what was `kept` for those that are `known`, and else a beginning."""
    return {
        kind: {
            name: jnp.where(known[kind], kept[kind][name].T, jnp.asarray(new).T).T
            for name, new in fresh.items()
        }
        for kind, fresh in model.begin(values, row).items()
    }


def cells_of(log: Responses, rows: Row, slots: Mapping[str, np.ndarray]) -> Block:
    """What `scan_from` reads of each answer. `slots` says which entries of each kind's table it names."""
    answered = ~np.isnan(log.correct)
    outcomes = {"y": np.where(answered, log.correct, 0), "answered": answered}
    return outcomes | {"row": rows, "learner": log.learner.codes + 1, "slot": slots}


def pack(log: Responses, rows: Row, slots: tuple[str, ...]) -> tuple[Lanes, Block]:
    """Lay a log out for `scan`, one learner after another in each lane. Each lane has a run of each table."""
    lanes = Lanes.of(log.lengths, widest=WIDEST if slots else 4 * WIDEST)
    cells = jax.tree.map(
        lanes.spread, cells_of(log, rows, {kind: _slot_numbers(log, kind) for kind in slots})
    )
    room = {}
    for kind, numbers in cells["slot"].items():
        run = round_up(numbers.max() + 1)
        numbers += run * np.arange(lanes.width, dtype=np.int32).reshape(-1, *[1] * (numbers.ndim - 2))
        room[kind] = np.zeros((run * lanes.width, 0))  # without content: its length is the table's
    return lanes, {"cells": cells, "room": room}


def _slot_numbers(log: Responses, kind: str) -> np.ndarray:
    """Each answer's slots, numbered from 1 within its learner. Slot 0 takes what empty cells write."""
    codes = log.skill_or_blank.components().codes if kind == "component" else labels_in(log, kind).codes
    width = codes.size // log.size
    pair = pair_codes(np.repeat(log.learner.codes, width), codes.ravel() + 1).reshape(codes.shape)
    first = np.repeat(pair[log.starts[:-1]].reshape(-1, width)[:, 0], log.lengths)
    return np.where(codes < 0, 0, (pair.T - first).T + 1).astype(np.int32)


def scan_from(model: Stepper, values: Values, cells: Block, tables: Any) -> tuple[Any, Row]:
    """The tables after all cells, and every cell's trace row, `[steps, width]`.

    A table is `(owner[entries], arrays[entries, ...])`. An entry is marked with the learner who last wrote it, and
    counts as new for anyone else, so nothing has to be cleared. Unless cells name them, entries are the lanes' own.
    """

    def one(cell: Block, kept: State, owners: Any) -> tuple[Any, Row]:
        known = {kind: owner == cell["learner"] for kind, owner in owners.items()}
        state = resumed(model, values, cell["row"], kept, known)
        state, traced = advance(model, values, state, cell["row"], cell["y"], cell["answered"])
        return {
            k: (jnp.where(cell["answered"], cell["learner"], owners[k]), state[k]) for k in owners
        }, traced

    def step(tables: Any, cell: Block) -> tuple[Any, Row]:
        at = {kind: cell["slot"].get(kind, slice(None)) for kind in tables}
        kept = {kind: {name: each[at[kind]] for name, each in tables[kind][1].items()} for kind in tables}
        after, traced = jax.vmap(one)(cell, kept, {kind: tables[kind][0][at[kind]] for kind in tables})
        for kind, where in at.items():
            after[kind] = jax.tree.map(partial(_written, where), tables[kind], after[kind])
        return after, traced

    return lax.scan(step, tables, cells)


def _written(where: Any, table: jax.Array, entries: jax.Array) -> jax.Array:
    return table.at[where].set(entries)


def scan(model: Stepper, values: Values, block: Block) -> Row:
    """The trace rows of a block from `pack`, in which every learner begins anew."""
    cells, tables = block["cells"], {}
    shapes = jax.eval_shape(model.begin, values, jax.tree.map(lambda grid: grid[0, 0], cells["row"]))
    for kind, slot in shapes.items():
        if kind not in ("learner", *model.slots):
            raise ValueError(f"{type(model).__name__} keeps state by {kind!r}, which is not among its slots")
        size = cells["y"].shape[1] if kind == "learner" else len(block["room"][kind])
        table = {
            name: jnp.zeros((size, *leaf.shape[kind == "component" :]), leaf.dtype)
            for name, leaf in slot.items()
        }
        tables[kind] = jnp.full(size, -1, jnp.int32), table
    return scan_from(model, values, cells, tables)[1]


def _deviations(traced: Mapping[str, Any]) -> dict[str, str]:
    """Each column that is the deviation of another, with that other."""
    return {name: of for name in traced if (of := name.replace("_sd", "")) != name and of in traced}


def moments(traced: Mapping[str, Any]) -> Row:
    """A trace in a form that can be averaged over draws: each deviation as a mean square."""
    squares = {name: traced[name] ** 2 + traced[of] ** 2 for name, of in _deviations(traced).items()}
    return {**traced, **squares}


def from_moments(mean: Mapping[str, Any], xp: Any = jnp) -> Row:
    variances = {name: mean[name] - mean[of] ** 2 for name, of in _deviations(mean).items()}
    return {**mean, **{name: xp.sqrt(xp.maximum(each, 0)) for name, each in variances.items()}}


def average_over_draws(function: Any, draws: Any) -> tuple[Any, Row]:
    """Of the pairs `function(draw)`, the stack of the firsts and the mean of the traces, holding one at a time."""
    first = jax.tree.map(lambda leaf: leaf[0], draws)
    count = max((len(leaf) for leaf in jax.tree.leaves(draws)), default=1)
    if count == 1:
        own, traced = function(first)
        return jax.tree.map(lambda leaf: leaf[None], own), traced

    def add(total: Row, draw: Any) -> tuple[Row, Any]:
        own, traced = function(draw)
        return jax.tree.map(lambda sum, term: sum + term / count, total, moments(traced)), own

    mean, stack = lax.scan(add, jax.tree.map(jnp.zeros_like, jax.eval_shape(function, first)[1]), draws)
    return stack, from_moments(mean)


@partial(jit, static_argnums=(0, 1))
def _scan_draws(model: Stepper, only: tuple[str, ...], draws: Values, constants: Values, block: Block) -> Row:
    traced = average_over_draws(lambda draw: (None, scan(model, constants | draw, block)), draws)[1]
    return {name: traced[name] for name in only or traced}  # the compiler drops the work of the others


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
    model: Stepper, draws: Values, constants: Values, log: Responses, rows: Row, only: tuple[str, ...] = ()
) -> dict[str, np.ndarray]:
    """Each answer's trace row in one block, averaged over the parameters' draws."""
    lanes, block = pack(log, rows, model.slots)
    with working_on(answers=log.size * max(map(len, draws.values()), default=1)):
        grids = _scan_draws(model, only, draws, constants, block)
    return {name: lanes.collect(grid) for name, grid in grids.items()}
