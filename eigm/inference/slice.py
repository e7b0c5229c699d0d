"""Slice sampling with stepping out and shrinkage (Neal 2003), for many independent parts at once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from numpyro.infer.mcmc import MCMCKernel

Density = Callable[[jax.Array], jax.Array]

WIDTH = 6.0  # of the first interval, in lengths of a direction
MOST_WIDTHS = 3  # the interval steps out to this many
MOST_EVALUATIONS = 100  # by then the interval has shrunk to the starting point


class Block(NamedTuple):
    """Parts of the position `x[size]` that are independent given the rest, and so can move at once.

    Attributes:
        given: `(key, x) -> density`. `density(x)[parts]` holds, for each part, every term of the log density
            that it touches. The key is for drawing hidden variables that make the parts independent.
        part: `[size]`, the part that each coordinate belongs to.
        directions: `[moves, size]`. In each move, every part travels its own distance along its share of the
            direction, which should be about one standard deviation long. Coordinates of no part are 0.
    """

    given: Callable[[jax.Array, jax.Array], Density]
    part: Any
    directions: Any


class SliceState(NamedTuple):
    x: Any
    key: Any
    evaluations: Any  # of a density, in the last sweep


class _Search(NamedTuple):
    """Each part's interval. A part steps out to the left, then to the right, and then shrinks."""

    ends: jax.Array  # [2, parts]
    steps_left: jax.Array  # [2, parts]
    distance: jax.Array
    height: jax.Array  # at that distance
    done: jax.Array
    evaluations: jax.Array


def slice_each(key: jax.Array, density: Density, height: jax.Array) -> tuple[jax.Array, ...]:
    """One update of every part from distance 0, where `density(distances[parts])` is `height`.

    Returns the distances, their heights and the number of evaluations. Parts do not wait for each other
    between the phases, so the density is compiled once and evaluated as often as the slowest part needs.
    """
    depth, offset, share = jax.random.uniform(jax.random.fold_in(key, MOST_EVALUATIONS), (3, len(height)))
    level = height + jnp.log1p(-depth)
    leftward = jnp.floor(MOST_WIDTHS * share)
    outward = jnp.array([[-WIDTH], [WIDTH]])

    def evaluate(search: _Search) -> _Search:
        left, right = search.steps_left > 0
        stepping, shrinking = jnp.stack([left, right & ~left]), ~(left | right | search.done)
        within = jax.random.uniform(jax.random.fold_in(key, search.evaluations), height.shape)
        low, high = search.ends
        trial = jnp.where(left, low, jnp.where(right, high, low + within * (high - low)))
        found = density(trial)
        inside = found >= level
        accepted, rejected = shrinking & inside, shrinking & ~inside & jnp.stack([trial < 0, trial >= 0])
        return _Search(
            jnp.where(rejected, trial, search.ends + outward * (stepping & inside)),
            jnp.where(stepping, inside * (search.steps_left - 1), search.steps_left),
            jnp.where(accepted, trial, search.distance),
            jnp.where(accepted, found, search.height),
            search.done | accepted,
            search.evaluations + 1,
        )

    ends, steps = WIDTH * jnp.stack([-offset, 1 - offset]), jnp.stack([leftward, MOST_WIDTHS - 1 - leftward])
    start = _Search(ends, steps, jnp.zeros_like(height), height, jnp.isnan(height), jnp.zeros((), int))
    end = lax.while_loop(lambda s: ~s.done.all() & (s.evaluations < MOST_EVALUATIONS), evaluate, start)
    return end.distance, end.height, end.evaluations


def _update(block: Block, state: SliceState) -> SliceState:
    key, hidden, moves = jax.random.split(state.key, 3)
    density, part = block.given(hidden, state.x), jnp.asarray(block.part)

    def move(carry: Any, each: Any) -> tuple[Any, jax.Array]:
        (x, height), (key, direction) = carry, each
        distance, height, evaluations = slice_each(key, lambda t: density(x + t[part] * direction), height)
        return (x + distance[part] * direction, height), evaluations

    each = jax.random.split(moves, len(block.directions)), jnp.asarray(block.directions)
    (x, _), evaluations = lax.scan(move, (state.x, density(state.x)), each)
    return SliceState(x, key, state.evaluations + evaluations.sum() + 1)


class SliceKernel(MCMCKernel):
    """A NumPyro kernel that sweeps over `blocks`: `MCMC(SliceKernel(blocks), ...).run(key, init_params=x)`."""

    sample_field = "x"

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks

    def init(
        self, rng_key: Any, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> Any:
        return SliceState(jnp.asarray(init_params), rng_key, jnp.zeros((), int))

    def sample(self, state: SliceState, model_args: Any = (), model_kwargs: Any = None) -> SliceState:
        state = state._replace(evaluations=jnp.zeros_like(state.evaluations))
        for block in self.blocks:
            state = _update(block, state)
        return state
