"""Where a search keeps its state, when its data are on a mesh.

Every device holds a copy, except of a long search's history of steps. That is many times as large as the rest, and
is split by coordinate.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from eigm.inference.devices.sharding import AXIS, COPIED, put

LONG = 1 << 15  # coordinates
DIVISIBLE = 3840  # by most numbers of devices


def _spec(leaf: Any, mesh: Any) -> PartitionSpec:
    is_history = leaf.ndim == 2 and leaf.shape[1] >= LONG and leaf.shape[1] % mesh.size == 0
    return PartitionSpec(None, AXIS) if is_history else COPIED


def beside(data: Any, search: Any) -> Any:
    """A search on the mesh that `data` is on, if any.

    Each step must find it in the same places, or be compiled again.
    """
    mesh = getattr(getattr(next(iter(jax.tree.leaves(data)), None), "sharding", None), "mesh", None)
    return search if mesh is None else jax.tree.map(lambda leaf: put(leaf, mesh, _spec(leaf, mesh)), search)


def with_split_history(rule: optax.GradientTransformation, size: int) -> optax.GradientTransformation:
    """A rule for vectors of `size`, whose history stays as `beside` placed it."""
    if size < LONG:
        return rule

    def padded(vector: Any) -> jax.Array:
        return jnp.pad(vector, (0, -size % DIVISIBLE))

    def update(gradient: Any, state: Any, x: Any = None) -> Any:
        mesh = jax.typeof(state[0]).sharding.mesh

        def pinned(leaf: jax.Array) -> jax.Array:
            return (
                leaf
                if AXIS not in mesh.axis_names
                else lax.with_sharding_constraint(leaf, NamedSharding(mesh, _spec(leaf, mesh)))
            )

        gradient, x = pinned(padded(gradient)), pinned(padded(x))
        scaled, state = jax.tree.map(pinned, rule.update(gradient, state, x))
        return scaled[:size], state

    return optax.GradientTransformation(lambda x: rule.init(padded(x)), update)
