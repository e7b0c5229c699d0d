"""Minimisation: running a search for one problem or several, or a user's optimiser.

A loss is a module-level function `loss(x, data)`, so that its compiled code serves the next data set. `x` is
a vector, scaled so that a unit is about one standard error.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from eigm.inference import progress
from eigm.inference.devices.compiled import entry_point
from eigm.inference.devices.work import work
from eigm.inference.search.descent import CONVERGED, RUNNING, Search, absorb, begin, only_if
from eigm.inference.search.preconditioners import Preconditioner
from eigm.inference.search.search_state import beside

Loss = Callable[[jax.Array, Any], jax.Array]
# (x[problems, size], data, running[problems]) -> losses and gradients; stopped problems may be skipped.
BatchLoss = Callable[[jax.Array, Any, jax.Array], tuple[jax.Array, jax.Array]]

# The host looks in after so many evaluations, or passes over answers, to hear Ctrl-C and to report progress.
EVALUATIONS_PER_CALL, ANSWERS_PER_CALL = 200, 30_000_000
MOST_PROBES, PROBED_ENTRIES = 32, 1 << 15  # of the gradients that one call returns


class Solution(NamedTuple):
    x: np.ndarray
    loss: Any
    steps: Any
    converged: Any
    preconditioner: Any = None
    inverse: Any = None  # BFGS's estimate of the inverse Hessian


class Start(NamedTuple):
    x: np.ndarray
    preconditioner: Preconditioner | None = None


@lru_cache(maxsize=64)
def _shapes_of_search(shape: tuple[int, ...]) -> tuple[list[Any], Any]:
    each = begin if len(shape) == 1 else jax.vmap(begin)
    return jax.tree.flatten(jax.eval_shape(each, jax.ShapeDtypeStruct(shape, float)))


def _begin_on_host(x: np.ndarray, preconditioner: Preconditioner | None = None) -> Search:
    """`begin` for one search or a stack, with nothing to compile: all else that it holds is zeros."""
    leaves, structure = _shapes_of_search(x.shape)
    blank = structure.unflatten([np.zeros(leaf.shape, leaf.dtype) for leaf in leaves])
    return blank._replace(x=x, loss=np.full(x.shape[:-1], np.inf), preconditioner=preconditioner)


class Probes(NamedTuple):
    """Points at which to take the gradient: for each `k < count`, `x` with `nudge` added where `group == k`."""

    group: Any
    count: Any = 0
    nudge: Any = 0.0


def _probes_per_call(size: int) -> int:
    return min(max(PROBED_ENTRIES // size, 1), MOST_PROBES)


@partial(entry_point, static_argnums=0)
def _descend(
    loss: Loss, data: Any, search: Search, limit: Any, tolerance: Any, until: Any, probes: Probes
) -> tuple[Search, jax.Array]:
    """`descend`, after any probes' gradients. They share its code, which is most of what a fit compiles."""

    def evaluate(carry: Any) -> Any:
        search, done, gradients = carry
        probing = done < probes.count
        move = jnp.where(probing, probes.nudge * (probes.group == done), search.step * search.direction)
        value, gradient = jax.value_and_grad(loss)(search.x + move, data)
        search = only_if(~probing, lambda search: absorb(search, value, gradient, limit, tolerance), search)
        return search, done + probing, gradients.at[jnp.where(probing, done, len(gradients))].set(gradient)

    def unfinished(carry: Any) -> jax.Array:
        search, done, _ = carry
        return (done < probes.count) | ((search.status == RUNNING) & (search.evaluations < until))

    gradients = jnp.zeros((_probes_per_call(len(search.x)), len(search.x)))
    return lax.while_loop(unfinished, evaluate, (search, 0, gradients))[::2]


@partial(entry_point, static_argnums=0)
def _descend_each(
    loss: BatchLoss, data: Any, search: Search, limit: Any, tolerance: Any, until: Any
) -> Search:
    def running(search: Search) -> jax.Array:
        return (search.status == RUNNING) & (search.evaluations < until)

    def evaluate(search: Search) -> Search:
        active = running(search)
        values, gradients = loss(search.x + search.step[:, None] * search.direction, data, active)
        moved = jax.vmap(absorb, (0, 0, 0, 0, None))(search, values, gradients, limit, tolerance)
        return jax.tree.map(lambda new, old: jnp.where(active, new.T, old.T).T, moved, search)

    return lax.while_loop(lambda search: running(search).any(), evaluate, search)


def _run(advance: Callable[[Search, int], Search], search: Search, max_steps: int) -> Solution:
    per_call = min(EVALUATIONS_PER_CALL, ANSWERS_PER_CALL // (work().answers or 1) + 1)
    for done in range(0, max_steps, per_call):
        search = advance(search, min(done + per_call, max_steps))
        if (np.asarray(search.status) != RUNNING).all():
            break
        progress.report(f"{done + per_call:,} passes over the answers")
    x, value, steps, status = map(np.asarray, (search.x, search.loss, search.evaluations, search.status))
    return Solution(
        x, value, steps, status == CONVERGED, search.preconditioner, getattr(search.memory, "inverse", None)
    )


def loosened(tolerance: float, free: int) -> float:
    """Each of many parameters may leave a little to be gained and still be within a small share of its error."""
    return tolerance * min(max(free / 100, 1), 40)


def minimise(
    loss: Loss,
    data: Any,
    x: np.ndarray,
    limit: Any,
    tolerance: float,
    max_steps: int,
    preconditioner: Preconditioner | None = None,
    free: int | None = None,
) -> Solution:
    """Minimise by BFGS, or by L-BFGS when `x` is long. `free` counts the coordinates that are not padding."""
    tolerance = loosened(tolerance, len(x) if free is None else free)
    none = Probes(np.zeros(len(x), np.int32))

    def advance(search: Search, until: int) -> Search:
        return beside(data, _descend(loss, data, search, limit, float(tolerance), until, none)[0])

    return _run(advance, beside(data, _begin_on_host(x, preconditioner)), max_steps)


def prepare_minimise(loss: Loss, data: Any, size: int, preconditioner: Preconditioner | None) -> None:
    """Begin to compile `minimise`."""
    x = np.zeros(size)
    search = beside(data, _begin_on_host(x, preconditioner))
    _descend.prepare(loss, data, search, x, 0.0, 0, Probes(np.zeros(size, np.int32)))


def minimise_each(
    loss: BatchLoss, data: Any, x: np.ndarray, limit: Any, tolerance: float, max_steps: int
) -> Solution:
    """Minimise independent problems at once, one to a row of `x`, each stopping by its own convergence."""

    def advance(search: Search, until: int) -> Search:
        return _descend_each(loss, data, search, limit, tolerance, until)

    return _run(advance, beside(data, _begin_on_host(x)), max_steps)


def gradients_near(
    loss: Loss,
    data: Any,
    x: np.ndarray,
    sets: Sequence[np.ndarray],
    nudge: float,
    preconditioner: Preconditioner | None = None,
) -> np.ndarray:
    """The loss's gradient with `nudge` added to each of several disjoint sets of coordinates: `[sets, size]`.

    Passing the search's `preconditioner` reuses the search's compiled code.
    """
    group, per_call = np.full(len(x), -1, np.int32), _probes_per_call(len(x))
    for number, coordinates in enumerate(sets):
        group[coordinates] = number
    search, limit = beside(data, _begin_on_host(x, preconditioner)), np.ones_like(x)
    parts = [
        _descend(loss, data, search, limit, 0.0, 0, Probes(group - at, min(per_call, len(sets) - at), nudge))[
            1
        ]
        for at in range(0, len(sets), per_call)
    ]
    return np.concatenate([np.asarray(part) for part in parts])[: len(sets)]


def gradient_at(loss: Loss, data: Any, x: np.ndarray) -> np.ndarray:
    return gradients_near(loss, data, x, [np.zeros(0, int)], 0.0)[0]


def follow(
    optimizer: Any,
    loss: Callable[[jax.Array], jax.Array],
    x: jax.Array,
    information: Any,
    tolerance: Any,
    max_steps: Any,
) -> tuple[Any, ...]:
    """Apply a user's optax optimiser until the gain that the gradient promises is small.

    `information` is the loss's rough curvature in each coordinate. Returns the fields of a `Solution`.
    """
    optimizer = optax.with_extra_args_support(optimizer)

    def step(carry: Any) -> Any:
        x, _, steps, _, state = carry
        value, gradient = jax.value_and_grad(loss)(x)
        updates, state = optimizer.update(gradient, state, x, value=value, grad=gradient, value_fn=loss)
        converged = jnp.sum(gradient**2 / information) <= 1e-2 * tolerance * (1 + jnp.abs(value))
        return (
            jnp.where(converged | ~jnp.isfinite(updates).all(), x, x + updates),
            value,
            steps + 1,
            converged,
            state,
        )

    start = (x, jnp.zeros((), x.dtype), 0, False, optimizer.init(x))
    return lax.while_loop(lambda carry: ~carry[3] & (carry[2] < max_steps), step, start)[:4]


@partial(entry_point, static_argnums=(0, 1))
def _follow(optimizer: Any, loss: Loss, data: Any, x: Any, tolerance: Any, max_steps: Any) -> Any:
    return follow(optimizer, lambda x: loss(x, data), x, 1.0, tolerance, max_steps)


def minimise_with(
    optimizer: Any, loss: Loss, data: Any, x: np.ndarray, tolerance: float, max_steps: int
) -> Solution:
    """Minimise with a user's optax optimiser."""
    return Solution(*jax.device_get(_follow(optimizer, loss, data, x, tolerance, max_steps)))
