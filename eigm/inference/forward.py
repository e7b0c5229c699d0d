"""Differentiating a function of a few numbers by forward mode, even inside a gradient.

Reverse mode through a long loop keeps every step's intermediate values, and pays for a whole table wherever a step
reads a few of its entries. With few inputs it is cheaper to carry their derivatives along.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def in_forward_mode(function: Callable[[Any, Any], Any], few: Any, held: Any) -> Any:
    """`function(few, held)`, which has no derivative by `held`.

    The leaves of `few` are numbers, or arrays on which the function works entry by entry.
    """
    return function(few, held)


@in_forward_mode.defjvp
def _in_forward_mode_jvp(function: Callable[[Any, Any], Any], primals: Any, tangents: Any) -> Any:
    few, held = primals
    leaves, structure = jax.tree.flatten(few)

    def along(axis: jax.Array) -> Any:
        moved = [jnp.broadcast_to(axis[i], leaf.shape).astype(leaf.dtype) for i, leaf in enumerate(leaves)]
        return jax.jvp(lambda few: function(few, held), (few,), (jax.tree.unflatten(structure, moved),))

    def change(slopes: jax.Array) -> Any:
        return sum(slopes[i] * tangent for i, tangent in enumerate(jax.tree.leaves(tangents[0])))

    result, slopes = jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(leaves)))
    return result, jax.tree.map(change, slopes)
