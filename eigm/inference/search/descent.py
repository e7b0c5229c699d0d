"""One quasi-Newton search, as pure JAX."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import lax

from eigm.inference.search.directions import scale_by_bfgs
from eigm.inference.search.preconditioners import Preconditioner
from eigm.inference.search.search_state import with_split_history

State = TypeVar("State")

RUNNING, CONVERGED, STUCK = 0, 1, 2
LARGEST_DENSE = 100  # above this many parameters, L-BFGS takes over from BFGS


class Search(NamedTuple):
    """A quasi-Newton descent with a weak Wolfe line search, advanced one evaluation at a time.

    With a single place where the loss is evaluated it is compiled once, and in a batch no problem waits for
    another's line search.
    """

    x: jax.Array
    loss: jax.Array
    gradient: jax.Array
    direction: jax.Array
    step: jax.Array  # the next trial is x + step * direction
    longest: jax.Array  # the trial is never longer than this
    memory: Any
    calm: jax.Array  # moves in a row after which little gain was expected
    evaluations: jax.Array
    status: jax.Array
    preconditioner: Preconditioner | None


def _rule(size: int) -> optax.GradientTransformation:
    return (
        scale_by_bfgs()
        if size <= LARGEST_DENSE
        else with_split_history(optax.scale_by_lbfgs(memory_size=12), size)
    )


def begin(x: jax.Array) -> Search:
    zero, none = jnp.zeros((), x.dtype), jnp.zeros((), jnp.int32)
    flat = jnp.zeros_like(x)
    return Search(x, zero + jnp.inf, flat, flat, zero, zero, _rule(len(x)).init(x), none, none, none, None)


def only_if(wanted: Any, change: Callable[[State], State], state: State) -> State:
    """A choice as a loop of one turn or none. XLA works a loop in place, but copies all that a `cond` returns."""
    return lax.while_loop(lambda carry: carry[0], lambda carry: (False, change(carry[1])), (wanted, state))[1]


def absorb(search: Search, loss: jax.Array, gradient: jax.Array, limit: jax.Array, tolerance: Any) -> Search:
    """Take in the loss at the trial point, and choose the next trial. `limit` caps each coordinate's move."""
    slope = jnp.sum(search.gradient * search.direction)
    small = tolerance * (1 + jnp.abs(jnp.minimum(loss, search.loss)))
    finite = jnp.isfinite(loss) & jnp.isfinite(gradient).all()
    fell = finite & (loss <= search.loss + 1e-4 * search.step * slope)
    flattened = jnp.sum(gradient * search.direction) >= 0.9 * slope

    def move(search: Search) -> Search:
        x = search.x + search.step * search.direction
        if (preconditioner := search.preconditioner) is None:
            scaled, memory = _rule(len(x)).update(gradient, search.memory, x)
        else:
            pulled = preconditioner.stretch(gradient)
            scaled, memory = _rule(len(x)).update(pulled, search.memory, preconditioner.shrink(x))
            scaled = preconditioner.stretch(scaled)
        # Where the loss curves downward, the memory may point uphill.
        direction = -jnp.where(jnp.sum(scaled * gradient) > 0, scaled, gradient)
        longest = 1 / jnp.maximum(jnp.max(jnp.abs(direction) / limit), 1e-6)
        gain = -jnp.sum(gradient * direction) / 2
        calm = jnp.where(gain <= small, search.calm + 1, 0)
        status = jnp.where((calm >= 3) | (gain <= 1e-4 * small), CONVERGED, RUNNING).astype(jnp.int32)
        step = jnp.minimum(1, longest)
        return search._replace(
            x=x,
            loss=loss,
            gradient=gradient,
            direction=direction,
            step=step,
            longest=longest,
            memory=memory,
            calm=calm,
            status=status,
        )

    parabola = -slope * search.step / (2 * (loss - search.loss - slope * search.step))
    shorter = search.step * jnp.clip(jnp.where(finite, parabola, 0), 0.1, 0.5)
    step = jnp.where(fell, jnp.minimum(4 * search.step, search.longest), shorter)
    hopeless = ~(-slope * step > 1e-4 * small) & ~fell
    ending = jnp.where(jnp.isfinite(search.loss) & (-slope <= 1e4 * small), CONVERGED, STUCK)
    moves = fell & (flattened | (search.step >= search.longest))
    retry = search._replace(
        step=jnp.where(moves, search.step, step),
        longest=jnp.where(fell, search.longest, step),
        status=jnp.where(hopeless, ending, RUNNING).astype(jnp.int32),
        evaluations=search.evaluations + 1,
    )
    return only_if(moves, move, retry)


def descend(
    loss: Callable[[jax.Array], jax.Array], x: jax.Array, limit: Any, goes_on: Callable[[Search], Any]
) -> Search:
    """Search from `x` for as long as `goes_on`, or until no gain is left."""

    def evaluate(search: Search) -> Search:
        value, gradient = jax.value_and_grad(loss)(search.x + search.step * search.direction)
        return absorb(search, value, gradient, limit, 0.0)

    return lax.while_loop(lambda search: (search.status == RUNNING) & goes_on(search), evaluate, begin(x))
