"""How eigm's JAX code is compiled and entered."""

from collections.abc import Callable
from functools import partial, wraps
from typing import ParamSpec, TypeVar

import jax

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# For functions that the host calls. They cannot be nested in another `jit`. Wide vectors help every loop here, and
# YNNPACK's sums are several times slower than XLA's own along a short axis.
entry_point = partial(
    jax.jit, compiler_options={"xla_cpu_prefer_vector_width": 512, "xla_cpu_experimental_ynn_fusion_type": ""}
)


def in_float64(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run with 64-bit floats, leaving JAX's global setting alone."""

    @wraps(function)
    def precise(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return precise
