"""Sums over a stack of blocks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def sum_blocks(function: Callable[[Any, Any], jax.Array], shared: Any, own: Any, blocks: Any) -> jax.Array:
    """The sum of `function((shared, own[i]), blocks[i])` over a stack of blocks.

    Each block is differentiated on its own, so working memory is that of one block however many there are.
    """
    if jax.tree.leaves(blocks)[0].shape[0] == 1:
        own, block = jax.tree.map(lambda leaf: leaf[0], (own, blocks))
        return function((shared, own), block)
    return _sum_many(function, shared, own, blocks)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _sum_many(function: Callable[[Any, Any], jax.Array], shared: Any, own: Any, blocks: Any) -> jax.Array:
    return lax.map(lambda each: function((shared, each[0]), each[1]), (own, blocks)).sum()


@_sum_many.defjvp
def _sum_many_jvp(function: Callable[[Any, Any], jax.Array], primals: Any, tangents: Any) -> Any:
    shared, own, blocks = primals

    def add(total: Any, each: Any) -> tuple[Any, Any]:
        value, (by_shared, by_own) = jax.value_and_grad(function)((shared, each[0]), each[1])
        return jax.tree.map(jnp.add, total, by_shared), (value, by_own)

    by_shared, (values, by_own) = lax.scan(add, jax.tree.map(jnp.zeros_like, shared), (own, blocks))
    products = jax.tree.map(jnp.vdot, (by_shared, by_own), tuple(tangents[:2]))
    return values.sum(), sum(jax.tree.leaves(products))
