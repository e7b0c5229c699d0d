"""One answer's step under one fit: `Layout.advance`, compiled so that a call costs as little as it can."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakSet

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import serialize_executable

from eigm.contract.rows import Input
from eigm.contract.step import Block, Stepper
from eigm.data.lanes import Lanes
from eigm.errors import DataError
from eigm.inference.devices import forks
from eigm.inference.devices.compiled import as_one_kernel
from eigm.inference.devices.private import cpu_devices
from eigm.inference.devices.work import under_own_settings
from eigm.scoring import slots
from eigm.scoring.slots import Given, Layout, Tables
from eigm.scoring.store import SEEN

NOT_FINITE = "the result is not finite, so nothing was changed; some number is far outside the fit's range"
LARGEST_BUILT_IN = 1 << 14  # a longer array is passed at each call, since it would slow compilation

Slots = dict[Any, bytes]
Keys = Mapping[str, Sequence[Hashable]]  # by kind, the slots that an answer names
# Takes the answer into a learner's slots and those of the items, unless it is blank, and returns its trace row.
Advance = Callable[[Slots, Slots], dict[str, float]]


class Step:
    @under_own_settings
    def __init__(self, model: Stepper, inputs: Mapping[str, Input], given: Given, width: int) -> None:
        with jax.default_device(_cpu()):
            self.layout, self._given = Layout.of(model, inputs, given, width), given
        self._new = {kind: bytes(8 * size) for kind, size in self.layout.sizes.items()}
        self._call: Callable[[bytes], bytes] = self._first_call
        _STEPS.add(self)

    def prepare(self, head: Sequence[float], keys: Keys, checked: bool) -> Advance:
        """Precompute what depends only on the outcome and the inputs.

        If `checked`, a result that is not finite will be refused.
        """
        layout, seen, answered = self.layout, keys.get("seen", ()), not math.isnan(head[0])
        columns, shown = (
            layout.columns,
            struct.Struct(f"{8 * layout.last_at}x{len(layout.columns)}d").unpack_from,
        )
        start, named, read = struct.pack(f"{len(head)}d", *head), [], []
        for kind, span in layout.spans.items():
            new, at = self._new[kind], 8 * span.start
            for key in keys[kind]:
                named.append((kind == "bank", key, slice(at, at := at + len(new))))
                read.append((kind == "bank", key, new))
            read += [(False, None, bytes(8 * span.stop - at))] * (at < 8 * span.stop)  # room for more skills

        def advance(own: Slots, items: Slots) -> dict[str, float]:
            before = [(items if of_item else own).get(key, new) for of_item, key, new in read]
            after = self._call(start + b"".join(before))
            row = shown(after)
            if checked and not math.isfinite(sum(row)):
                raise DataError(NOT_FINITE)
            if answered:
                for of_item, key, place in named:
                    (items if of_item else own)[key] = after[place]
                for key in seen:
                    own[key] = SEEN
            return dict(zip(columns, row))  # noqa: B905

        return advance

    def run(
        self, cells: Block, tables: Tables, lanes: Lanes, often: bool = False
    ) -> tuple[np.ndarray, Tables]:
        """`Layout.run`, which a short batch does one answer after another. One that comes `often` repays compiling."""
        if len(cells["y"]) >= slots.FEWEST_SCANNED / (8 if often else 1) and not forks.jax_is_stranded():
            return self._scan(cells, tables, lanes)
        heads = np.column_stack([np.where(cells["answered"], cells["y"], np.nan), *cells["row"].values()])
        held = {(kind, at): row.tobytes() for kind, table in tables.items() for at, row in enumerate(table)}
        named = {kind: own.reshape(len(heads), -1).tolist() for kind, own in cells["slot"].items()}
        shown = np.empty((len(heads), len(self.layout.columns)))
        for answer in np.argsort(lanes.cell).tolist():
            keys = {kind: [(kind, at) for at in own[answer] if at] for kind, own in named.items()}
            shown[answer] = [*self.prepare(heads[answer].tolist(), keys, False)(held, held).values()]
        after = {kind: b"".join(held[kind, at] for at in range(len(table))) for kind, table in tables.items()}
        return shown, {kind: np.frombuffer(after[kind]).reshape(tables[kind].shape) for kind in tables}

    @under_own_settings
    def _scan(self, cells: Block, tables: Tables, lanes: Lanes) -> tuple[np.ndarray, Tables]:
        with jax.default_device(_cpu()):
            return self.layout.run(jax.device_put(self._given, _cpu()), cells, tables, lanes)

    @cached_property
    def _passed(self) -> dict[int, np.ndarray]:
        return {
            at: leaf for at, leaf in enumerate(jax.tree.leaves(self._given)) if leaf.size > LARGEST_BUILT_IN
        }

    @cached_property
    @under_own_settings
    def _compiled(self) -> Any:
        """From a head followed by the slots that it names, to those slots after the answer.

        Each argument of a call has a price, so the fit's numbers are built in. Floats travel as their bits,
        which JAX leaves alone whatever its precision is set to.
        """
        layout, (leaves, tree) = self.layout, jax.tree.flatten(self._given)

        def step(bits: jax.Array, passed: dict[int, jax.Array]) -> jax.Array:
            given = jax.tree.unflatten(
                tree, [passed[at] if at in passed else jnp.asarray(leaf) for at, leaf in enumerate(leaves)]
            )
            vector = bits.view(jnp.float64)
            return layout.advance_flat(given, vector[: layout.head], vector[layout.head :])

        with jax.default_device(_cpu()):
            arguments = jax.device_put((np.zeros(2 * layout.length, np.uint32), self._passed), _cpu())
            return (
                as_one_kernel(step, *arguments)
                if layout.draws == 1
                else jax.jit(step).lower(*arguments).compile()
            )

    def _first_call(self, before: bytes) -> bytes:
        compiled, cpu = self._compiled, _cpu()
        with jax.enable_x64(True), jax.default_device(cpu):
            if forks.jax_is_stranded():  # the compiler is lost, but a new client can load what it made
                code, takes, gives = serialize_executable.serialize(compiled)
                compiled = serialize_executable.deserialize_and_load(
                    code, takes, gives, backend=cpu.client, execution_devices=[cpu]
                )
            passed = jax.device_put(self._passed, cpu)
        self._call = lambda before: memoryview(compiled(np.frombuffer(before, np.uint32), passed)).tobytes()
        return self._call(before)


def _cpu() -> Any:
    """A client of our own: it needs no platform of JAX's, so it starts no GPU, and it hands no work to a thread."""
    return cpu_devices(asynchronous=False)[0]


_STEPS: WeakSet[Step] = WeakSet()


def _load_again() -> None:
    for step in _STEPS:
        step._call = step._first_call


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_load_again)
