"""What compiled code is being run for: the log's size, the precision and the device."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import wraps
from threading import Event
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar

import jax

from eigm.inference.devices import forks

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Effort = Literal["plain", "quick", "full"]  # that the compiler spends on optimising

# Up to this many answers, optimising would cost more than a hundred fits gain, and more than one fit gains.
# Timings play no part in the choice, since the kinds of code round differently and a fit must be repeatable.
SMALL, MIDDLING = 5000, 250_000


class Work(NamedTuple):
    answers: int | None = None
    light: bool = False  # whether there is little arithmetic, however many the answers
    once: bool = False  # whether the code runs for one fit only, or for one pass of it
    dtype: str = "float64"  # of the search's passes over the answers
    stop: Event | None = None  # set when nobody waits for the result any more, as after Ctrl-C

    @property
    def abandoned(self) -> bool:
        return self.stop is not None and self.stop.is_set()

    @property
    def effort(self) -> Effort:
        if platform() != "cpu":
            return "full"
        answers = math.inf if self.answers is None else self.answers
        if self.light or answers <= SMALL:
            return "plain"
        return "quick" if self.once and answers <= MIDDLING else "full"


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


def under_own_settings(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run with 64-bit floats, one kind of random key and no mesh, whatever the user has set for their own JAX."""

    @wraps(function)
    def isolated(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if forks.jax_is_stranded():
            raise RuntimeError(forks.WAY_OUT)
        # `set_mesh` is refused inside `jit`, where a user may well ask for an objective.
        no_mesh = nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(None)
        with no_mesh, jax.enable_x64(True), jax.default_prng_impl("threefry2x32"):
            return function(*args, **kwargs)

    return isolated


def under_same_settings(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function` for another thread, with this thread's precision, kind of key, device and work."""
    precise, keys, device = jax.enable_x64.value, jax.default_prng_impl.value, jax.default_device.value
    facts = work()._asdict()

    def elsewhere(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with (
            jax.enable_x64(precise),
            jax.default_prng_impl(keys),
            jax.default_device(device),
            working_on(**facts),
        ):
            return function(*args, **kwargs)

    return elsewhere
