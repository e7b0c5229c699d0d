"""Many fits at once, each written as if it were alone.

Each fit is a greenlet that runs its host code until it calls compiled code. Calls of one function on the same
shapes are then stacked and run as one computation, while other fits' host code goes on.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from greenlet import getcurrent, greenlet
from jax import lax
from jax.sharding import Mesh

from eigm.inference import progress
from eigm.inference.devices.compiled import entry_point, without_collecting
from eigm.inference.devices.sharding import AXIS, SPLIT, on_each_device, put
from eigm.inference.devices.threads import SECONDS_PER_WAIT, cores
from eigm.inference.devices.work import Effort, Work, current_work, platform, under_same_settings, work

STACK_ON_CPU, STACK_ON_GPU = 32, 4096  # the most calls in a stack, for each device
FEWEST_STACKED, FEWEST_OPTIMISED = 8, 200  # jobs that repay compiling code for them
IN_TURN = ("cpu",)  # platforms that take the calls of a stack one after another, and not side by side
CPU_BYTES = 16 << 20  # of a stack's arguments
WORKING_MEMORY = 60  # times the arguments' bytes, with a wide margin: five starts and their gradients
MOST_PADDING = 4  # times a log's own bytes, to share another's shape


class Kind(NamedTuple):
    """What calls must share to be stacked."""

    entry: entry_point
    effort: Effort
    static: tuple[Any, ...]
    structure: Any
    shapes: tuple[Any, ...]


def attempt(function: Callable[..., Any], *args: Any) -> Any:
    """The result, or the exception."""
    try:
        return function(*args)
    except Exception as error:
        return error


class Batch:
    """Runs numbered jobs together."""

    def __init__(self, jobs: int, done: int = 0) -> None:
        self._done, self._answered = done, 0  # jobs, with those of earlier batches, and calls
        chosen = jax.default_device.value
        self._devices = [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=platform())
        self._mesh = Mesh(np.array(self._devices), (AXIS,))
        self._side_by_side = platform() not in IN_TURN
        stack = min(STACK_ON_GPU, 4 ** -(-(jobs - 1).bit_length() // 2))
        self._most = stack if self._side_by_side else STACK_ON_CPU if jobs >= FEWEST_STACKED else 1
        self._few = jobs < FEWEST_OPTIMISED
        memory = self._devices[0].memory_stats() or {}
        self._bytes = memory.get("bytes_limit", 0) // WORKING_MEMORY or CPU_BYTES
        self._ready: deque[tuple[greenlet, Any]] = deque()
        self._calls: dict[Kind, tuple[int, list[tuple[greenlet, list[Any]]]]] = {}
        self._unshaped: dict[Any, list[tuple[greenlet, list[Any]]]] = defaultdict(list)
        self._running: dict[Future[Any], list[greenlet]] = {}

    # What a job calls.

    def call(self, entry: entry_point, args: tuple[Any, ...]) -> Any:
        leaves, structure = jax.tree.flatten([None if i in entry.static else a for i, a in enumerate(args)])
        leaves = list(map(np.asarray, leaves))
        static = tuple(args[i] for i in entry.static)
        kind = Kind(
            entry,
            work().effort if self._few else "full",
            static,
            structure,
            tuple([(leaf.shape, leaf.dtype) for leaf in leaves]),
        )
        if (queue := self._calls.get(kind)) is None:
            queue = self._calls[kind] = self._room(sum(leaf.nbytes for leaf in leaves)), []
        queue[1].append((getcurrent(), leaves))
        if len(queue[1]) == queue[0]:
            self._submit(kind)
        return self._pause()

    def in_common_shape(self, tree: Any) -> Any:
        """Arrays in which zeros are padding, filled up to the shapes of other jobs' that are about as large."""
        leaves, structure = jax.tree.flatten(tree)
        self._unshaped[structure, *(leaf.dtype for leaf in leaves)].append((getcurrent(), leaves))
        return jax.tree.unflatten(structure, map(_padded, leaves, self._pause()))

    def _pause(self) -> Any:
        result = self._scheduler.switch()
        if isinstance(result, Exception):
            raise result
        return result

    # The scheduler.

    def run(self, jobs: Mapping[int, Callable[[], Any]]) -> Iterator[tuple[int, Any]]:
        """Each job's number and its result or exception, as they finish."""
        own: Work = work()._replace(batch=self)

        def work_on(number: int, _: None) -> tuple[int, Any]:
            current_work.set(own)
            return number, attempt(jobs[number])

        self._scheduler = getcurrent()
        fibres = [greenlet(partial(work_on, number)) for number in jobs]
        self._ready.extend((fibre, None) for fibre in fibres)
        # Devices that share a stack must be given it by one thread.
        self._pool = ThreadPoolExecutor(cores() if len(self._devices) == 1 else 1)
        try:
            with without_collecting():
                while self._ready or self._refill():
                    fibre, answer = self._ready.popleft()
                    ended = fibre.switch(answer)
                    self._done += fibre.dead
                    self._report()
                    if fibre.dead:
                        yield ended
        finally:
            self._pool.shutdown(cancel_futures=True)
            for fibre in filter(None, fibres):
                with suppress(Exception):
                    fibre.throw()

    def _report(self) -> None:
        # Jobs advance together and finish late, so the calls are what shows that the work goes on.
        progress.report(f"{self._done:,} done, {self._answered:,} steps")

    def _refill(self) -> bool:
        """Wait until some job can go on, and say whether any can."""
        for members in self._unshaped.values():
            self._ready.extend(_common_shapes(members))
        self._unshaped.clear()
        while not self._ready and (self._running or self._calls):
            # A stack that is not full goes once a core is idle. On a GPU, more calls may still join it.
            while self._calls and len(self._running) < (1 if self._side_by_side else cores()):
                self._submit(max(self._calls, key=lambda kind: len(self._calls[kind][1])))
            for future in wait(self._running, SECONDS_PER_WAIT, FIRST_COMPLETED).done:
                fibres, error = self._running.pop(future), future.exception()
                results = [error] * len(fibres) if error else _unstacked(len(fibres), *future.result())
                self._ready.extend(zip(fibres, results, strict=True))
                self._answered += len(fibres)
            self._report()
        return bool(self._ready)

    def _room(self, nbytes: int) -> int:
        """How many calls of this size make a stack: a power of two for each device."""
        fitting = 1 << max(self._bytes // max(nbytes, 1), 1).bit_length() - 1
        return min(self._most, fitting) * len(self._devices)

    def _submit(self, kind: Kind) -> None:
        room, members = self._calls.pop(kind)
        fibres, leaves = zip(*members, strict=True)
        future = self._pool.submit(under_same_settings(self._compute), kind, room, leaves)
        self._running[future] = list(fibres)

    def _compute(self, kind: Kind, room: int, leaves: Any) -> tuple[Any, list[np.ndarray]]:
        if room == 1:
            results, structure = jax.tree.flatten(kind.entry.run(kind.effort, *_arguments(kind, leaves[0])))
            return structure, [np.asarray(leaf)[None] for leaf in results]
        stacks = [np.array(each) for each in zip(*leaves, *[leaves[0]] * (room - len(leaves)), strict=True)]
        calls = np.arange(room) < len(leaves), stacks
        if len(self._devices) > 1:
            calls = put(calls, self._mesh, SPLIT)
        results, structure = jax.tree.flatten(
            _run_stack.run(kind.effort, kind, self._side_by_side, self._mesh, *calls)
        )
        return structure, list(map(np.asarray, results))


def _arguments(kind: Kind, leaves: Any) -> list[Any]:
    args = kind.structure.unflatten(leaves)
    for position, value in zip(kind.entry.static, kind.static, strict=True):
        args[position] = value
    return args


def _unstacked(count: int, structure: Any, stacks: list[np.ndarray]) -> list[Any]:
    return [structure.unflatten([stack[i, ...] for stack in stacks]) for i in range(count)]


@partial(entry_point, static_argnums=(0, 1, 2))
def _run_stack(kind: Kind, side_by_side: bool, mesh: Mesh, used: jax.Array, stacks: Any) -> Any:
    """The results of the calls that are `used`. Several devices each take a run of them."""

    @jax.jit
    def one(leaves: Any) -> Any:
        return kind.entry.function(*_arguments(kind, leaves))

    def nothing(leaves: Any) -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(one, leaves))

    def many(used: jax.Array, stacks: Any) -> Any:
        if side_by_side:
            return jax.vmap(one)(stacks)
        # On a CPU, `vmap` would take both branches of each choice, and make every search as long as the longest.
        return lax.map(lambda each: lax.cond(each[0], one, nothing, each[1]), (used, stacks))

    return (on_each_device(many, mesh, SPLIT, SPLIT) if mesh.size > 1 else many)(used, stacks)


def _common_shapes(members: list[tuple[greenlet, list[Any]]]) -> Iterator[tuple[greenlet, Any]]:
    """Each member with its arrays' padded shapes. From the largest down, as many as is cheap share theirs."""
    alike = defaultdict(list)
    for fibre, leaves in members:
        alike[tuple([leaf.shape for leaf in leaves])].append(fibre)

    def cells(shapes: Any) -> int:
        return sum(int(np.prod(shape)) for shape in shapes)

    groups: list[tuple[Any, list[greenlet]]] = []
    for shapes in sorted(alike, key=cells, reverse=True):
        common = (
            [tuple(map(max, *pair)) for pair in zip(groups[-1][0], shapes, strict=True)] if groups else shapes
        )
        if groups and cells(common) <= MOST_PADDING * cells(shapes):
            groups[-1] = common, groups[-1][1] + alike[shapes]
        else:
            groups.append((shapes, alike[shapes]))
    return ((fibre, shapes) for shapes, fibres in groups for fibre in fibres)


def _padded(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape == shape:
        return array
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
