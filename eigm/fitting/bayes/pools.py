"""The slice sampler's move of each pool's mean and spread, given its members' values."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eigm.fitting.bayes.density import Density
from eigm.fitting.coordinates import POOL_PARTS, Params
from eigm.inference.slice import Block, SliceKernel, SliceState


class Pools(NamedTuple):
    """Arrays over the parameters' unconstrained vector."""

    pool: Any  # [size]: the pool that an entry is a member or a parameter of, or -1
    directions: Any  # [moves, size]

    @classmethod
    def of(cls, params: Params) -> Pools | None:
        """`None` unless some pool has a free parameter."""
        at, pool = params.named(np.arange(params.size)), np.full(params.size, -1, np.int32)
        directions = np.zeros((len(POOL_PARTS), params.size))
        for number, name in enumerate(span.name for span in params.spans if span.prior == "pooled"):
            pool[at[name]] = number
            for direction, part in zip(directions, POOL_PARTS, strict=True):
                if (own := at.get(f"{name}_{part}")) is not None:
                    pool[own], direction[own] = number, params.entries.step[own]
        return cls(pool, directions[directions.any(axis=1)]) if directions.any() else None

    def move(self, density: Density, state: SliceState) -> SliceState:
        params = density.problem.params
        count = sum(span.prior == "pooled" for span in params.spans)

        def by_pool(unconstrained: jax.Array) -> jax.Array:
            priors = params.log_priors(unconstrained, params.constrain(unconstrained), jacobian=True)
            return jax.ops.segment_sum(priors, self.pool, count)

        before = density.unwhiten(state.x)[0]
        kernel = SliceKernel([Block(lambda key, x: by_pool, self.pool, self.directions)])
        after, key, _ = kernel.sample(state._replace(x=before))
        step = self.directions.sum(axis=0)
        x = state.x.at[density.joined_places].add((after - before) / jnp.where(step > 0, step, 1))
        return state._replace(x=density.whiten(x, after), key=key)
