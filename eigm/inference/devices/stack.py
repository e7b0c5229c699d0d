"""Independent problems' data along a leading axis, so that one call of compiled code serves them all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh

from eigm.inference.devices.compiled import jit
from eigm.inference.devices.sharding import AXIS, SPLIT, on_each_device, put
from eigm.inference.devices.work import platform

STACK_ON_CPU, STACK_ON_GPU = 128, 4096  # the most problems in a stack, for each device
FEWEST_STACKED = 8  # on a CPU, fewer do not repay compiling for a stack
IN_TURN = ("cpu",)  # platforms that take a stack's problems one after another, and not side by side
CPU_BYTES = 16 << 20  # of a stack's data
WORKING_MEMORY = 60  # times the data's bytes, with a wide margin


@dataclass(frozen=True)
class Stack:
    """The data of `count` problems, on the devices. Without `room` it is one problem's, with no leading axis."""

    data: Any
    count: int = 1
    room: int = 0
    mesh: Mesh | None = None  # the devices that each hold a run of the problems

    @classmethod
    def of(cls, each: Sequence[Any], room: int) -> Stack:
        devices = stack_devices()
        mesh = Mesh(np.array(devices), (AXIS,)) if len(devices) > 1 else None
        data = jax.tree.map(lambda *leaves: _filled(np.array(leaves), room), *each)
        return cls(put(data, mesh, SPLIT), len(each), room, mesh)

    def map(self, function: Callable[..., Any], *args: Any, running: Any = True, static: Any = ()) -> Any:
        """`function(*static, data, *args)` for each problem, on the host. Each argument and result is `[count, ...]`.

        The results of a problem that is not `running` mean nothing.
        """
        if not self.room:
            results = _for_one(function, static, self.data, [each[0] for each in args])
            return jax.tree.map(lambda leaf: np.asarray(leaf)[None], results)
        used = np.zeros(self.room, bool)
        used[: self.count] = running
        filled = [_filled(each, self.room) for each in args]
        results = _for_each(function, static, platform() in IN_TURN, self.mesh, used, self.data, filled)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[: self.count], results)


def stack_devices() -> list[Any]:
    chosen = jax.default_device.value
    return [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=platform())


def room_for(problems: int, nbytes: int) -> int:
    """How many of so many problems, each with data of this size, a stack has room for. 0 is no stack."""
    devices = stack_devices()
    if platform() in IN_TURN:
        most = STACK_ON_CPU * (problems >= FEWEST_STACKED)
    else:  # spare room is computed too, so there is little of it
        most = min(STACK_ON_GPU, 4 ** -(-(problems - 1).bit_length() // 2))
    memory = (devices[0].memory_stats() or {}).get("bytes_limit", 0) // WORKING_MEMORY or CPU_BYTES
    room = min(most, 1 << max(memory // nbytes, 1).bit_length() - 1) * len(devices)
    return room if min(room, problems) > 1 else 0


def _filled(stack: np.ndarray, room: int) -> np.ndarray:
    """Spare room holds copies of the first problem, on which every loop ends."""
    return (
        stack if len(stack) == room else np.concatenate([stack, stack[:1].repeat(room - len(stack), axis=0)])
    )


@partial(jit, static_argnums=(0, 1))
def _for_one(function: Any, static: Any, data: Any, args: Any) -> Any:
    return function(*static, data, *args)


@partial(jit, static_argnums=(0, 1, 2, 3))
def _for_each(function: Any, static: Any, in_turn: bool, mesh: Any, used: Any, data: Any, args: Any) -> Any:
    @jax.jit  # so that finding the results' shapes does not trace it again
    def one(given: Any) -> Any:
        return function(*static, given[0], *given[1])

    def nothing(given: Any) -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(one, given))

    def many(used: jax.Array, given: Any) -> Any:
        if not in_turn:
            return jax.vmap(one)(given)
        # On a CPU, `vmap` would take both branches of each choice, and go on with problems that are solved.
        return lax.map(lambda each: lax.cond(each[0], one, nothing, each[1]), (used, given))

    return (many if mesh is None else on_each_device(many, mesh, SPLIT, SPLIT))(used, (data, args))
