"""From a log to a stack of blocks."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from eigm.data.lanes import round_up
from eigm.data.processes import Processes
from eigm.data.responses import Responses
from eigm.inference.devices.sharding import mesh_of_all_processes, put_own
from eigm.inference.devices.threads import in_threads

BY_UNIT = ("learner", "information")
ALIGNMENT = 64  # in bytes; the CPU's devices use such an array in place, and copy any other


def parts_of(log: Responses, most: int) -> tuple[int, Iterator[Responses]]:
    """A number of blocks, and at most that many runs of whole learners. Up to `most` answers are one block.

    Several blocks hold half that or less, since each device works on one at a time. Their number is one of 4, 6, 8,
    12, 16, ..., which devices can share, whatever the machine. Processes agree on one that suits their devices.
    """
    count = 1 if log.size <= most else round_up(-(-2 * log.size // most), least=4)
    if (mesh := shared_mesh(log.processes)) is not None:
        devices = len(mesh.local_devices)
        count = -(-int(log.processes.max(count)) // devices) * devices
    return count, log.blocks(-(-log.size // count))


def sum_over_parts(function: Callable[[Responses], np.ndarray], log: Responses, most: int) -> np.ndarray:
    """The sum of an array over runs of whole learners with about `most` answers, in all processes."""
    return log.processes.sum(reduce(np.add, in_threads(function, log.blocks(most))))


def shared_mesh(processes: Processes) -> Mesh | None:
    """The devices of several processes, or `None` for one."""
    if processes.count == 1:
        return None
    mesh = mesh_of_all_processes()
    processes.require_same(len(mesh.local_devices), "the number of devices")
    return mesh


def stack(blocks: Iterable[Any], count: int) -> Any:
    """Up to `count` blocks as one stack, each array filled up with zeros to the largest of its kind.

    Each block is let go once it is copied, so the log is never held twice.
    """
    stacks: list[Any] = []
    for number, block in enumerate(blocks):
        if count == 1:
            return jax.tree.map(lambda leaf: leaf[None], block)
        # An array that a block leaves out, such as the mark of partial credit, is all padding there.
        leaves, structure = jax.tree.flatten(block, is_leaf=lambda leaf: leaf is None)
        stacks = stacks or [None] * len(leaves)
        for i, leaf in enumerate(leaves):
            if leaf is not None:
                stacks[i] = with_room(stacks[i], (count, *leaf.shape), leaf.dtype, number)
                stacks[i][number, *map(slice, leaf.shape)] = leaf
    return jax.tree.map(lambda each: each[: number + 1], jax.tree.unflatten(structure, stacks))


def join_stacks(own: dict[str, Any], count: int, processes: Processes, mesh: Mesh) -> dict[str, Any]:
    """Every process's stack, filled up to `count` blocks, as one on the devices. No answers are sent.

    What is held by unit is gathered whole on the host, where it sets the search's coordinates.
    """
    leaves, structure = jax.tree.flatten(own, is_leaf=lambda leaf: leaf is None)
    own.clear()
    forms = processes.gather_json(
        [None if leaf is None else (leaf.shape[1:], leaf.dtype.str) for leaf in leaves]
    )
    for i, of_leaf in enumerate(zip(*forms, strict=True)):
        for shape, dtype in filter(None, of_leaf):
            leaves[i] = with_room(leaves[i], (count, *shape), dtype, count)
    return {
        name: processes.concatenate(each) if name in BY_UNIT else put_own(each, mesh)
        for name, each in jax.tree.unflatten(structure, leaves).items()
    }


def with_room(stacked: np.ndarray | None, shape: tuple[int, ...], dtype: Any, filled: int) -> np.ndarray:
    """A stack large enough for `shape` and `dtype`, in which the first `filled` blocks are kept."""
    if stacked is None:
        return aligned_zeros(shape, dtype)
    shape, dtype = tuple(map(max, stacked.shape, shape)), np.result_type(stacked, dtype)
    if stacked.shape == shape and stacked.dtype == dtype:
        return stacked
    larger, kept = aligned_zeros(shape, dtype), stacked[:filled]
    larger[tuple(map(slice, kept.shape))] = kept
    return larger


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)
