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
MOST_EVALUATIONS = 100  # a move, on average; by then the interval has shrunk to the starting point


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
    """Each part's current move. A part steps out to the left, then to the right, and then shrinks."""

    level: jax.Array  # [parts]
    ends: jax.Array  # [2, parts]
    steps_left: jax.Array  # [2, parts]

    @classmethod
    def begin(cls, height: jax.Array, uniforms: jax.Array) -> "_Search":
        depth, offset, share = uniforms
        leftward = jnp.floor(MOST_WIDTHS * share)
        steps = jnp.stack([leftward, MOST_WIDTHS - 1 - leftward])
        return cls(height + jnp.log1p(-depth), WIDTH * jnp.stack([-offset, 1 - offset]), steps)

    def trial(self, uniform: jax.Array) -> jax.Array:
        (left, right), (low, high) = self.steps_left > 0, self.ends
        return jnp.where(left, low, jnp.where(right, high, low + uniform * (high - low)))

    def after(self, trial: jax.Array, height: jax.Array) -> tuple["_Search", jax.Array]:
        """The search once it has seen the height at a trial distance, and whether that is accepted."""
        (left, right), inside = self.steps_left > 0, height >= self.level
        stepping, shrinking = jnp.stack([left, right & ~left]), ~(left | right)
        rejected = (shrinking & ~inside)[None] & jnp.stack([trial < 0, trial >= 0])
        widened = self.ends + jnp.array([[-WIDTH], [WIDTH]]) * (stepping & inside[None])
        ends = jnp.where(rejected, trial, widened)
        steps = jnp.where(stepping, inside[None] * (self.steps_left - 1), self.steps_left)
        return _Search(self.level, ends, steps), shrinking & inside


def _update(block: Block, state: SliceState) -> SliceState:
    """All of a block's moves.

    Parts wait for each other neither between phases nor between moves, so the density is compiled once, and
    evaluated as often as the slowest part needs in all.
    """
    if not len(block.directions):
        return state
    key, hidden, starts, trials = jax.random.split(state.key, 4)
    density, part, directions = block.given(hidden, state.x), jnp.asarray(block.part), block.directions
    height, moves = density(state.x), len(directions)
    uniforms = jax.random.uniform(starts, (moves, 3, len(height)), height.dtype)

    def of_move(by_move: jax.Array, move: jax.Array) -> jax.Array:
        index = jnp.expand_dims(move, range(by_move.ndim - 1))
        return jnp.take_along_axis(by_move, index, axis=0, mode="clip")[0]

    def evaluate(carry: Any) -> Any:
        x, move, search, count = carry
        trial = search.trial(
            jax.random.uniform(jax.random.fold_in(trials, count), height.shape, height.dtype)
        )
        trial = jnp.where(move < moves, trial, 0)
        moved = x + trial[part] * of_move(jnp.asarray(directions), move[part])
        found = density(moved)
        search, accepted = search.after(trial, found)
        move += accepted
        fresh = _Search.begin(found, of_move(uniforms, move))
        search = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), fresh, search)
        return jnp.where(accepted[part], moved, x), move, search, count + 1

    def unfinished(carry: Any) -> jax.Array:
        return (carry[1] < moves).any() & (carry[3] < moves * MOST_EVALUATIONS)

    start = state.x, moves * jnp.isnan(height).astype(int), _Search.begin(height, uniforms[0]), 0
    x, _, _, count = lax.while_loop(unfinished, evaluate, start)
    return SliceState(x, key, state.evaluations + count + 1)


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
