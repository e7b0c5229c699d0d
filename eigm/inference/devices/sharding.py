"""Work on a stack of blocks, spread over devices and processes.

Each device of a mesh holds an equal run of the blocks, and a copy of everything else. Without a mesh, one
device takes the blocks in turn. A function of a block must get its arrays as arguments, not from a closure.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.multihost_utils import process_allgather
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from eigm.inference.devices.private import cpu_devices
from eigm.inference.devices.threads import cores
from eigm.inference.devices.work import platform

AXIS = "blocks"
COPIED, SPLIT = PartitionSpec(), PartitionSpec(AXIS)


def local_devices() -> list[Any]:
    """This process's devices to spread work over: those of JAX's default platform, or the one that it names.

    Where JAX sees the CPU as one device, there is one for each core instead.
    """
    chosen = jax.default_device.value
    devices = jax.local_devices(backend=platform())
    if len(devices) == 1 and devices[0].platform == "cpu" and cores() > 1:
        return cpu_devices(cores())
    return [chosen] if hasattr(chosen, "platform") else devices


def mesh_for(blocks: int) -> Mesh | None:
    """As many local devices as can share the blocks equally, or `None` if that is one."""
    devices = local_devices() if blocks > 1 else [None]
    count = max(count for count in range(1, len(devices) + 1) if blocks % count == 0)
    return Mesh(np.array(devices[:count]), (AXIS,)) if count > 1 else None


def mesh_of_all_processes() -> Mesh:
    """Every process's devices on the default platform, process by process."""
    devices = sorted(jax.devices(platform()), key=lambda device: device.process_index)
    return Mesh(np.array(devices), (AXIS,))


def gather_bytes(message: bytes) -> list[bytes]:
    """Every process's message, in order. All processes must call it."""
    sizes = process_allgather(np.array([len(message)], np.int64).view(np.uint8)).view(np.int64).ravel()
    room = 1 << max(int(sizes.max()).bit_length(), 14)  # few lengths, since each is compiled
    rows = process_allgather(np.frombuffer(message.ljust(room, b"\0"), np.uint8))
    return [row[:size].tobytes() for row, size in zip(rows, sizes, strict=True)]


def put_own(blocks: Any, mesh: Mesh | None) -> Any:
    """This process's blocks as its part of a stack that a mesh shares."""
    if mesh is None:
        return blocks
    return jax.tree.map(partial(jax.make_array_from_process_local_data, NamedSharding(mesh, SPLIT)), blocks)


def put(tree: Any, mesh: Mesh | None, spec: PartitionSpec = COPIED) -> Any:
    """Whole arrays on a mesh's devices."""
    if mesh is None:
        return jax.device_put(tree)
    sharding = NamedSharding(mesh, spec)

    def placed(leaf: Any) -> jax.Array:
        if getattr(getattr(leaf, "sharding", None), "mesh", None) == mesh:
            return jax.device_put(leaf, sharding)
        return jax.make_array_from_callback(np.shape(leaf), sharding, np.asarray(leaf).__getitem__)

    return jax.tree.map(placed, tree)


def _count(blocks: Any) -> int:
    return len(jax.tree.leaves(blocks)[0])


def _first(blocks: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[0], blocks)


def on_each_device(function: Callable[..., Any], mesh: Mesh, given: Any, results: Any) -> Any:
    # The checks would refuse a scan that starts from a constant, and add a second sum to gradients.
    return jax.shard_map(function, mesh=mesh, in_specs=given, out_specs=results, check_vma=False)


def map_blocks(
    function: Callable[[Any, Any], Any], shared: Any, blocks: Any, mesh: Mesh | None = None
) -> Any:
    """The stack of `function(shared, blocks[i])`. Each result stays on its block's device."""

    def in_turn(shared: Any, blocks: Any) -> Any:
        return lax.map(partial(function, shared), blocks)

    return (in_turn if mesh is None else on_each_device(in_turn, mesh, (COPIED, SPLIT), SPLIT))(
        shared, blocks
    )


def reduce_blocks(
    function: Callable[[Any, Any, Any], tuple[Any, Any]],
    shared: Any,
    own: Any,
    blocks: Any,
    mesh: Mesh | None,
) -> tuple[Any, Any]:
    """Of the pairs `function(shared, own[i], blocks[i])`, the sum of the firsts and the stack of the seconds.

    `own` and both results are copied on every device.
    """
    if _count(blocks) == 1:
        total, each = function(shared, *_first((own, blocks)))
        return total, jax.tree.map(lambda leaf: leaf[None], each)

    def in_turn(shared: Any, own: Any, blocks: Any) -> tuple[Any, Any]:
        terms, each = lax.map(lambda block: function(shared, *block), (own, blocks))
        return jax.tree.map(lambda leaf: leaf.sum(axis=0), terms), each

    def on_device(shared: Any, own: Any, blocks: Any) -> tuple[Any, Any]:
        count = _count(blocks)
        first = lax.axis_index(AXIS) * count
        total, each = in_turn(
            shared, jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, first, count), own), blocks
        )
        # One exchange serves both: each device fills its own part of the stack, and leaves zeros in the rest.
        stacks = jax.tree.map(
            lambda leaf: lax.dynamic_update_slice_in_dim(
                jnp.zeros((count * lax.axis_size(AXIS), *leaf.shape[1:]), leaf.dtype), leaf, first, 0
            ),
            each,
        )
        flat, unravel = ravel_pytree((total, stacks))
        return unravel(lax.psum(flat, AXIS))

    if mesh is None:
        return in_turn(shared, own, blocks)
    return on_each_device(on_device, mesh, (COPIED, COPIED, SPLIT), COPIED)(shared, own, blocks)


def add_blocks(
    function: Callable[[Any, Any], Any], shared: Any, blocks: Any, mesh: Mesh | None = None
) -> Any:
    """The sum of the arrays `function(shared, blocks[i])`. To differentiate a sum, use `sum_blocks`."""
    return reduce_blocks(
        lambda shared, _, block: (function(shared, block), None), shared, None, blocks, mesh
    )[0]


def sum_blocks(
    function: Callable[[Any, Any], jax.Array], shared: Any, own: Any, blocks: Any, mesh: Mesh | None = None
) -> jax.Array:
    """The sum of the numbers `function((shared, own[i]), blocks[i])`.

    Each block is differentiated on its own, so working memory is that of one block however many there are.
    """
    if _count(blocks) == 1:
        own, block = _first((own, blocks))
        return function((shared, own), block)
    return _sum_many(function, mesh, shared, own, blocks)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _sum_many(function: Any, mesh: Mesh | None, shared: Any, own: Any, blocks: Any) -> jax.Array:
    def value(shared: Any, own: Any, block: Any) -> Any:
        return function((shared, own), block), None

    return reduce_blocks(value, shared, own, blocks, mesh)[0]


@_sum_many.defjvp
def _sum_many_jvp(function: Any, mesh: Mesh | None, primals: Any, tangents: Any) -> Any:
    def with_gradient(shared: Any, own: Any, block: Any) -> Any:
        value, (by_shared, by_own) = jax.value_and_grad(function)((shared, own), block)
        return (value, by_shared), by_own

    shared, own, blocks = primals
    (value, by_shared), by_own = reduce_blocks(with_gradient, shared, own, blocks, mesh)
    products = jax.tree.map(jnp.vdot, (by_shared, by_own), tuple(tangents[:2]))
    return value, sum(jax.tree.leaves(products))
