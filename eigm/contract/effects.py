"""Models in which each unit (a learner, as a rule) has a normal effect that is integrated out."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from eigm.contract.params import Values
from eigm.contract.step import Block
from eigm.inference import quadrature


class Placement(NamedTuple):
    """Where each unit's effect probably lies: `centre[units, dim]` and a triangular `root[units, dim, dim]`."""

    centre: Any
    root: Any


class WithEffects:
    """Its blocks hold each effect's expected curvature, `information[units]` or `[units, dim]`."""

    nodes: int = 9  # for the integrals that are reported, and that "ml" maximises

    def effect_root(self, values: Values) -> jax.Array:
        """The lower Cholesky factor of the effects' covariance."""
        # So that sd=0 is the limit, and no division by 0.
        return jnp.maximum(values["sd"], 1e-8).reshape(1, 1)

    def elbo_nodes(self, constants: Values) -> int | None:
        """With these, "map" and "em" maximise a Gaussian lower bound. With one, its maximum is the joint mode."""
        return 3

    def marginal(self, values: Values, block: Block) -> jax.Array:
        """Each unit's log-likelihood by quadrature around its mode, for a single effect."""
        held = lax.stop_gradient(values)
        prior_precision = self.effect_root(held)[0, 0] ** -2

        def derivatives(effects: jax.Array) -> tuple[jax.Array, jax.Array]:
            slope, curvature = quadrature.slope_and_curvature(partial(_joint, self, held, block), effects)
            return slope, jnp.maximum(curvature, prior_precision / 2)  # a mixture need not be concave

        centre = quadrature.find_modes(
            derivatives, jnp.zeros((len(block["learner"]), 1), prior_precision.dtype)
        )
        return integrated(self, values, Placement(centre, derivatives(centre)[1] ** -0.5), block)


def _joint(model: Any, values: Values, block: Block, effects: jax.Array) -> jax.Array:
    """Each unit's log density of its answers and its effect."""
    return model.log_likelihood(values, effects, block) + quadrature.log_normal(
        effects, model.effect_root(values)
    )


def integrated(model: WithEffects, values: Values, placement: Placement, block: Block) -> jax.Array:
    """Each unit's log-likelihood by quadrature around `placement`."""
    total = quadrature.integrate(partial(_joint, model, values, block), *placement, model.nodes)
    return jnp.where(block["learner"] > 0, total, 0)


def unwhiten_effects(model: WithEffects, values: Values, whitened: jax.Array, block: Block) -> Placement:
    """Single effects from `whitened[units, 2]`: a centre, and the logarithm of a deviation."""
    deviation = lax.rsqrt(block["information"] + model.effect_root(values)[0, 0] ** -2)
    # One node says nothing of a deviation, so it stays as expected.
    spread = deviation if model.elbo_nodes(values) == 1 else deviation * jnp.exp(whitened[:, 1] / np.sqrt(2))
    return Placement((deviation * whitened[:, 0])[:, None], spread[:, None, None])


def elbo_points(model: Any, values: Values, placement: Placement) -> tuple[jax.Array, jax.Array]:
    """Effects `[nodes, units, 1]` and weights that average over each unit's Gaussian."""
    points, weights = quadrature.normal_rule(model.elbo_nodes(values))
    return placement.centre[None] + placement.root[None, :, 0] * points[:, None], jnp.asarray(weights)


def divergence(model: WithEffects, values: Values, placement: Placement) -> jax.Array:
    """Each unit's Kullback-Leibler divergence from the population's distribution."""
    sd = model.effect_root(values)[0, 0]
    centre, spread = placement.centre[:, 0] / sd, placement.root[:, 0, 0] / sd
    return (centre**2 + spread**2 - 1) / 2 - jnp.log(spread)
