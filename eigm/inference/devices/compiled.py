"""How eigm's JAX code is compiled and entered."""

import gc
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from functools import partial, update_wrapper
from pathlib import Path
from threading import Lock
from typing import Any

import jax
from jax.sharding import NamedSharding

from eigm.inference.devices import code_cache
from eigm.inference.devices.threads import in_background
from eigm.inference.devices.work import Effort, default_device, platform, work, working_on

# Wide vectors help every loop here, and YNNPACK's sums are several times slower than XLA's own along a short axis.
_ALWAYS = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_experimental_ynn_fusion_type": ""}
_OLDER_EMITTERS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
_LEVEL, _PIECES = "xla_backend_optimization_level", "xla_cpu_parallel_codegen_split_count"
# Against "full", "quick" takes 60% of the time to compile and half as long again to run, and "plain" takes a fifth of
# the time to compile and several times as long to run.
OPTIONS: dict[Effort, dict[str, Any]] = {
    "full": _ALWAYS,
    "quick": _ALWAYS | _OLDER_EMITTERS | {_LEVEL: 1, _PIECES: 2},
    "plain": _ALWAYS | _OLDER_EMITTERS | {_LEVEL: 0, _PIECES: 1},
}
SETTINGS = jax.enable_x64, jax.default_matmul_precision, jax.default_prng_impl, jax.threefry_partitionable
MAPPINGS, MOST_MAPPINGS, FULL = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count"), 0.8

_code: dict[Any, Future[jax.stages.Compiled]] = {}  # by the signature of a call
_tracing = Lock()


class entry_point:
    """`jax.jit` for a function that the host calls. It cannot be nested in another `jit`."""

    def __init__(self, function: Callable[..., Any], static_argnums: int | tuple[int, ...] = ()) -> None:
        self.function = function
        self.static = (static_argnums,) if isinstance(static_argnums, int) else static_argnums
        self._jitted = jax.jit(function, static_argnums=static_argnums)
        update_wrapper(self, function, updated=())

    def __reduce__(self) -> Any:
        return str, (f"{self.function.__module__}.{self.function.__qualname__}",)  # for `code_cache`

    def __call__(self, *args: Any) -> Any:
        now = work()
        return self.run(now.effort, *args) if now.batch is None else now.batch.call(self, args)

    def run(self, effort: Effort, *args: Any) -> Any:
        """Call it outside any batch."""
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return self.function(*args)
        code, upcoming = self._code_for(effort, args), work().upcoming
        while upcoming and not code.done():
            upcoming.pop()()
        return code.result()(*self._numbers(args))

    def prepare(self, *args: Any) -> None:
        """Begin to compile for arguments like these, and do not wait."""
        self._code_for(work().effort, args)

    def _numbers(self, args: tuple[Any, ...]) -> list[Any]:
        return [each for i, each in enumerate(args) if i not in self.static]

    def _code_for(self, effort: Effort, args: tuple[Any, ...]) -> Future[jax.stages.Compiled]:
        leaves, structure = jax.tree.flatten(self._numbers(args))
        places = tuple([leaf.sharding if getattr(leaf, "committed", False) else None for leaf in leaves])
        call = self, tuple(args[i] for i in self.static), structure, tuple(map(jax.typeof, leaves)), places
        signature = *call, effort, default_device(), *(setting.value for setting in SETTINGS)
        if (code := _usable(signature)) is None:
            with _tracing, without_collecting():
                if (code := _usable(signature)) is None:  # else another thread came first
                    _make_room()
                    code = _code[signature] = self._begin(effort, args, signature, _devices_of(places))
        return code

    def _begin(self, effort: Effort, args: Any, signature: Any, devices: list[Any]) -> Future[Any]:
        path = code_cache.path_for(signature, platform())
        if path is not None and (kept := code_cache.read(path)) is not None:
            return in_background(code_cache.load, kept, self._numbers(args), devices)
        lowered = self._jitted.lower(*args)

        def compile() -> jax.stages.Compiled:
            code = lowered.compile(OPTIONS[effort])
            if path is not None:
                code_cache.save(path, code)
            return code

        return in_background(compile)


def _usable(signature: Any) -> Future[jax.stages.Compiled] | None:
    code = _code.get(signature)
    return None if code is None or (code.done() and code.exception()) else code


def _devices_of(places: tuple[Any, ...]) -> list[Any]:
    for place in filter(None, places):
        return list(place.mesh.devices.flat if isinstance(place, NamedSharding) else place.device_set)
    return [default_device()]


def compiling_ahead(preparation: Callable[[], None]) -> AbstractContextManager[None]:
    """Should a call inside have to wait for the compiler, use the time to `prepare` the calls that follow it.

    Tracing is Python and compiling is not, so they share two cores well.
    """
    return working_on(upcoming=[*(work().upcoming or ()), partial(copy_context().run, preparation)])


@contextmanager
def without_collecting() -> Iterator[None]:
    """For work that makes very many lasting objects, among which each search for cycles is time lost."""
    collecting = gc.isenabled()
    if collecting:  # else another thread may be just about to switch it back on
        gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def _make_room() -> None:
    """Drop all compiled code if it is filling the process's table of memory mappings.

    A model takes about a thousand for each shape of log. Linux allows 65,530 as a rule, and past that XLA crashes.
    """
    if MOST_MAPPINGS.exists() and MAPPINGS.read_bytes().count(b"\n") > FULL * int(MOST_MAPPINGS.read_text()):
        _code.clear()
        jax.clear_caches()
        gc.collect()
