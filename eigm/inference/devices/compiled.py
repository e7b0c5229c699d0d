"""`jax.jit`, with as much optimising as the work repays."""

import gc
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata

from eigm.inference.devices.work import Effort, work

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
MAPPINGS, MOST_MAPPINGS, FULL = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count"), 0.8

_jitted: list[Any] = []


def jit(function: Callable[..., Any], static_argnums: int | tuple[int, ...] = ()) -> Callable[..., Any]:
    """`jax.jit` under the compiler's options for the present `work()`. Only the host may call the result."""

    @wraps(function)
    def traced(*args: Any) -> Any:
        _make_room()
        return function(*args)

    by_effort = {
        effort: jax.jit(traced, static_argnums=static_argnums, compiler_options=options)
        for effort, options in OPTIONS.items()
    }
    _jitted.extend(by_effort.values())
    return wraps(function)(lambda *args: by_effort[work().effort](*args))


def as_one_kernel(function: Callable[..., Any], *args: Any) -> Any:
    """A function of small arrays, compiled for the CPU. Starting its operations one by one would take half its time."""

    def marked(*args: Any) -> Any:
        return set_xla_metadata(jax.jit(function)(*args), xla_cpu_small_call="true", inlineable="false")

    try:
        return jax.jit(marked, compiler_options=_ALWAYS).lower(*args).compile()
    except jax.errors.JaxRuntimeError:
        # jax 0.10 cannot put a sort, a scatter or a library's call in a kernel.
        return jax.jit(function).lower(*args).compile()


def _make_room() -> None:
    """Drop eigm's compiled code if the process's table of memory mappings is filling up.

    A model takes several hundred for each shape of log. Linux allows 65,530 as a rule, and past that XLA crashes.
    """
    if MOST_MAPPINGS.exists() and MAPPINGS.read_bytes().count(b"\n") > FULL * int(MOST_MAPPINGS.read_text()):
        for function in _jitted:
            function.clear_cache()
        gc.collect()
