"""How eigm's JAX code is compiled and entered."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import update_wrapper, wraps
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Wide vectors help every loop here, and YNNPACK's sums are several times slower than XLA's own along a short axis.
OPTIMISED = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_experimental_ynn_fusion_type": ""}
# This code takes a quarter as long to compile, and a few times as long to run.
PLAIN = OPTIMISED | {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):
    PLAIN["xla_cpu_use_fusion_emitters"] = False
# Up to this many answers, optimising would cost more than a hundred fits gain. The choice depends on nothing but
# the log, since the two round differently and a fit must be repeatable.
SMALL = 5000
MAPPINGS, MOST_MAPPINGS, FULL = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count"), 0.8


class Work(NamedTuple):
    """What compiled code is being run for."""

    answers: int | None = None
    dtype: str = "float64"  # of the search's passes over the answers
    batch: Any = None  # a `Batch`, where this is one of many fits

    @property
    def is_small(self) -> bool:
        return self.answers is not None and self.answers <= SMALL and platform() == "cpu"


current_work: ContextVar[Work | None] = ContextVar("work", default=None)


def work() -> Work:
    return current_work.get() or Work()


@contextmanager
def working_on(**facts: Any) -> Iterator[None]:
    token = current_work.set(work()._replace(**facts))
    try:
        yield
    finally:
        current_work.reset(token)


def platform() -> str:
    """The kind of device that JAX computes on by default."""
    chosen = jax.default_device.value
    return getattr(chosen, "platform", chosen) or jax.default_backend()


_newly_compiled = Event()


def make_room_for_code() -> None:
    """Drop all compiled code if it is filling the process's table of memory mappings.

    A model takes about a thousand for each shape of log. Linux allows 65,530 as a rule, and past that XLA crashes.
    """
    if not _newly_compiled.is_set():
        return
    _newly_compiled.clear()
    if MOST_MAPPINGS.exists() and MAPPINGS.read_bytes().count(b"\n") > FULL * int(MOST_MAPPINGS.read_text()):
        jax.clear_caches()
        gc.collect()


class entry_point:
    """`jax.jit` for a function that the host calls. It cannot be nested in another `jit`."""

    def __init__(self, function: Callable[..., Any], static_argnums: int | tuple[int, ...] = ()) -> None:
        @wraps(function)
        def traced(*args: Any) -> Any:
            _newly_compiled.set()
            return function(*args)

        self.function = traced
        self.static = (static_argnums,) if isinstance(static_argnums, int) else static_argnums
        self.optimised, self.plain = (
            jax.jit(traced, static_argnums=static_argnums, compiler_options=options)
            for options in (OPTIMISED, PLAIN)
        )
        update_wrapper(self, function, updated=())

    def __call__(self, *args: Any) -> Any:
        make_room_for_code()
        if (now := current_work.get()) is None:
            return self.optimised(*args)
        if now.batch is not None:
            return now.batch.call(self, args)
        return (self.plain if now.is_small else self.optimised)(*args)


def in_float64(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run with 64-bit floats, leaving JAX's global setting alone."""

    @wraps(function)
    def precise(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return precise
