"""A model's posterior as a density of one vector, for the samplers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from eigm.contract.params import LONGEST_MOVE, Pooled, Values
from eigm.contract.protocols import as_protocol
from eigm.contract.rows import Context
from eigm.contract.step import Block
from eigm.data.lanes import pad
from eigm.data.responses import Responses
from eigm.fitting.problem import Problem
from eigm.fitting.protocols import GuidesSamplers, KnowsCurvature
from eigm.inference import quadrature
from eigm.inference.devices.compiled import jit
from eigm.inference.newton import solve_small

UNITS = ""  # the name under which the units' effects lie among the parameters


class Guide(Protocol):
    """A model's word on where the answers put some real parameters' entries, given the other parameters."""

    @property
    def guided(self) -> Values: ...

    def centres(self, values: Values) -> Values: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Density:
    """The joint density of a problem's free parameters and its units' effects.

    The vector `x` holds them whitened. A few spare standard normals follow, so that similar logs share code.
    """

    problem: Problem
    places: Values  # each entry's place in `x`, or -1 where it is held; the units' are [blocks, units, dim]
    joined_places: Any  # the parameters' places as one vector
    spare: Any  # [size], whether a coordinate is spare
    information: Any = None  # [blocks, units, dim, dim], each effect's expected curvature
    guide: Guide | None = None  # a guided entry's starting value is an offset from its moving centre

    @classmethod
    def of(cls, problem: Problem, log: Responses, context: Context) -> Density:
        helper = as_protocol(GuidesSamplers, problem.model)
        guide = helper.guide(problem, log, context)
        problem = replace(
            problem if guide is None else _guided(problem, guide), blocks=helper.trimmed(problem.blocks)
        )
        free = {name: param.free for name, param in problem.params.items()}
        information = None
        if problem.has_effects:
            dim = problem.effect_dim
            free[UNITS] = np.repeat((problem.blocks["learner"] > 0)[..., None], dim, axis=-1)
            information = problem.blocks["information"][..., None, None] if dim == 1 else _curvature(problem)
        places, count = {}, 0
        for name, mask in free.items():
            places[name] = np.where(mask, count + np.cumsum(mask).reshape(mask.shape) - 1, -1).astype(
                np.int32
            )
            count += int(mask.sum())
        grain = 1 << max(count.bit_length() - 4, 2)
        spare = np.arange(count + -count % grain) >= count
        return cls(
            problem, places, problem.params.joined(places, np), spare, jax.device_get(information), guide
        )

    def position_of(self, start: np.ndarray | None) -> np.ndarray:
        """The `x` of the problem's own `start[1, size]`, or of its starting values."""
        x, free = np.zeros(len(self.spare)), np.flatnonzero(self.joined_places >= 0)
        if start is not None:
            x[self.joined_places[free]] = start[0, free]
        return x

    def longest_moves(self) -> np.ndarray:
        moves = self.problem.params.named(self.problem.params.longest_moves())
        if self.problem.has_effects:
            moves[UNITS] = LONGEST_MOVE * np.sqrt(np.einsum("buii->bui", self.information) + 1)
        longest = [moves[name][place >= 0] for name, place in self.places.items()]
        return pad(np.concatenate(longest), len(self.spare), 1)

    def unwhiten(self, x: jax.Array) -> tuple[jax.Array, jax.Array, Values]:
        """The vectors of unconstrained numbers and log Jacobians, and how far the guide has moved any centres."""
        params = self.problem.params
        unconstrained, stretch = params.unwhiten(x[self.joined_places])
        if self.guide is None:
            return unconstrained, stretch, {}
        shifts, moved = {}, params.named(unconstrained)
        for name, centre in self.guide.centres(params.constrain(unconstrained)).items():
            param = params[name]
            shifts[name] = jnp.where(self.guide.guided[name] & param.free, centre, 0)
            # Pooling leaves an entry this share of the way from the mean to its centre.
            variance = jnp.exp(2 * params.named(stretch)[name])
            moved[name] += shifts[name] * (
                param.information * variance if isinstance(param.prior, Pooled) else 1
            )
        return params.joined(moved), stretch, shifts

    def whiten(self, x: jax.Array, unconstrained: jax.Array) -> jax.Array:
        """`x` with its pooled entries moved to these unconstrained numbers."""
        params = self.problem.params
        pooled = {name: param.free & isinstance(param.prior, Pooled) for name, param in params.items()}
        places = jnp.where(params.joined(pooled), self.joined_places, len(x))
        for _pass in range(1 if self.guide is None else 2):  # a guided entry's centre waits for the others
            now, log_deviation, _ = self.unwhiten(x)
            x = x.at[places].add((unconstrained - now) * jnp.exp(-log_deviation))
        return x

    def values_and_prior(self, x: jax.Array) -> tuple[Values, jax.Array]:
        """The parameters' values with the constants and what the model derives, and each entry's log prior."""
        params, (unconstrained, stretch, _) = self.problem.params, self.unwhiten(x)
        values = params.constrain(unconstrained)
        return self.problem.complete(values), params.log_priors(unconstrained, values, True) + stretch

    def effects_and_prior(self, x: jax.Array, values: Values) -> tuple[Any, jax.Array]:
        """The effects `[blocks, units, dim]`, and each unit's log prior.

        Like a pooled parameter, an effect is measured in its expected posterior deviation: centred for a
        learner with many answers, and non-centred for one with few.
        """
        if not self.problem.has_effects:
            return None, jnp.zeros(self.problem.blocks["learner"].shape)
        place, root = self.places[UNITS], self.problem.model.effect_root(values)
        precision = jax.vmap(solve_small, (None, 0))(root @ root.T, jnp.eye(len(root)))
        effects, stretch = _unwhiten(
            jnp.where(place >= 0, x[place], 0), self.information + precision[None, None]
        )
        prior = quadrature.log_normal(effects.reshape(-1, len(root)), root).reshape(stretch.shape)
        return effects, jnp.where(place[..., 0] >= 0, prior + stretch, 0)

    def over_blocks(self, function: Any, *own: Any) -> Any:
        """`function(*own[i], blocks[i])` for each block, stacked."""
        inputs = *own, self.problem.blocks
        if len(self.problem.blocks["learner"]) > 1:
            return lax.map(lambda each: function(*each), inputs)
        return jax.tree.map(lambda leaf: leaf[None], function(*jax.tree.map(lambda leaf: leaf[0], inputs)))

    def log_density(self, x: jax.Array) -> jax.Array:
        values, priors = self.values_and_prior(x)
        effects, prior = self.effects_and_prior(x, values)
        fit = self.problem.log_likelihood_given(values, effects)
        return fit + prior.sum() + priors.sum() - jnp.sum(self.spare * x**2) / 2


def potential(x: jax.Array, density: Density) -> jax.Array:
    return -density.log_density(x)


def _guided(problem: Problem, guide: Guide) -> Problem:
    """Guided entries start at their centres. They follow the rest, of which the answers then say much less."""
    params = dict(problem.params)
    for name, guided in guide.guided.items():
        params[name] = replace(
            params[name], value=np.where(guided & params[name].free, 0, params[name].value)
        )
    start = problem.constants | {name: param.value for name, param in problem.params.items()}
    for name, variance in as_protocol(KnowsCurvature, problem.model).confounding(start).items():
        alone = params[name].information
        params[name] = replace(params[name], information=alone / (1 + alone * np.maximum(variance, 0)))
    return replace(problem, params=problem.params | params)


def _unwhiten(whitened: jax.Array, precision: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Effects with this precision from standard normals, and the log Jacobian. The last is drawn first."""
    if whitened.shape[-1] == 0:
        return whitened, jnp.zeros(whitened.shape[:-1])
    own, cross = precision[..., 0, 0], precision[..., 0, 1:]
    given_none = precision[..., 1:, 1:] - cross[..., None] * cross[..., None, :] / own[..., None, None]
    later, stretch = _unwhiten(whitened[..., 1:], given_none)
    first = whitened[..., 0] * lax.rsqrt(own) - (cross * later).sum(axis=-1) / own
    return jnp.concatenate([first[..., None], later], axis=-1), stretch - jnp.log(own) / 2


@jit
def _curvature(problem: Problem) -> jax.Array:
    """The log-likelihood's curvature in each unit's effects, at the starting values."""
    model = problem.model
    values = problem.complete({name: param.value for name, param in problem.params.items()})

    def of_block(block: Block) -> jax.Array:
        none = jnp.zeros((len(block["learner"]), problem.effect_dim))
        return quadrature.slope_and_curvature(lambda e: model.log_likelihood(values, e, block), none)[1]

    return lax.map(of_block, problem.blocks)
