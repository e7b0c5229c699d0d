"""Models in which each unit (a learner, as a rule) has a normal effect that is integrated out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from eigm.contract.params import Values
from eigm.inference import quadrature
from eigm.scoring.tracing import Block


class Placement(NamedTuple):
    """Where each unit's effect probably lies: `centre[units, dim]` and a triangular `root[units, dim, dim]`."""

    centre: Any
    root: Any


class WithEffects:
    """A mixin for such models. Their blocks hold `information[units]`, each effect's expected curvature."""

    log_likelihood: Callable[..., jax.Array]  # the model's, given the effects

    effect_dim: int = 1
    nodes: int = 9  # for the integrals that are reported, and that "ml" maximises
    variational_nodes: int | None = None  # with these, "map" and "em" maximise a Gaussian lower bound instead

    def effect_root(self, values: Values) -> jax.Array:
        """The lower Cholesky factor of the effects' covariance."""
        return values["sd"].reshape(1, 1)

    def joint(self, values: Values, effects: jax.Array, block: Block) -> jax.Array:
        """Each unit's log density of its answers and its effect."""
        return self.log_likelihood(values, effects, block) + quadrature.log_normal(
            effects, self.effect_root(values)
        )

    def integrated(self, values: Values, placement: Placement, block: Block) -> jax.Array:
        """Each unit's log-likelihood by quadrature around `placement`."""
        total = quadrature.integrate(
            lambda effects: self.joint(values, effects, block), *placement, self.nodes
        )
        return jnp.where(block["learner"] > 0, total, 0)

    def marginal(self, values: Values, block: Block) -> jax.Array:
        """Each unit's log-likelihood by quadrature around its mode, for a single effect."""
        held = lax.stop_gradient(values)
        prior_precision = self.effect_root(held)[0, 0] ** -2

        def derivatives(effects: jax.Array) -> tuple[jax.Array, jax.Array]:
            slope, curvature = quadrature.slope_and_curvature(lambda e: self.joint(held, e, block), effects)
            return slope, jnp.maximum(curvature, prior_precision / 2)  # a mixture need not be concave

        centre = quadrature.find_modes(
            derivatives, jnp.zeros((len(block["learner"]), 1), prior_precision.dtype)
        )
        return self.integrated(values, Placement(centre, derivatives(centre)[1] ** -0.5), block)

    def unwhiten_effects(self, values: Values, whitened: jax.Array, block: Block) -> Placement:
        """Single effects from `whitened[units, 2]`: a centre, and the logarithm of a deviation."""
        deviation = lax.rsqrt(block["information"] + self.effect_root(values)[0, 0] ** -2)
        spread = deviation * jnp.exp(whitened[:, 1] / jnp.sqrt(2))
        return Placement((deviation * whitened[:, 0])[:, None], spread[:, None, None])

    def bound_nodes(self, values: Values) -> int:
        assert self.variational_nodes is not None
        return self.variational_nodes

    def variational_points(self, values: Values, placement: Placement) -> tuple[jax.Array, jax.Array]:
        """Effects `[nodes, units, 1]` and weights that average over each unit's Gaussian."""
        points, weights = quadrature.normal_rule(self.bound_nodes(values))
        return placement.centre[None] + placement.root[None, :, 0] * points[:, None], jnp.asarray(weights)

    def divergence(self, values: Values, placement: Placement) -> jax.Array:
        """Each unit's Kullback-Leibler divergence from the population's distribution."""
        sd = self.effect_root(values)[0, 0]
        centre, spread = placement.centre[:, 0] / sd, placement.root[:, 0, 0] / sd
        return (centre**2 + spread**2 - 1) / 2 - jnp.log(spread)
