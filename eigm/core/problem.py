"""A model and a log as a function of one vector, for the optimisers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from eigm.core import params as scales
from eigm.core.blocks import parts_of, stack
from eigm.core.effects import Placement, WithEffects
from eigm.core.params import Param, Values, static
from eigm.core.rows import Context
from eigm.core.tracing import BLOCK_ANSWERS, Block
from eigm.data.responses import Responses
from eigm.inference.sharding import SPLIT, in_threads, map_blocks, mesh_for, put, reduce_blocks, sum_blocks

if TYPE_CHECKING:
    from eigm.core.model import Model


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """Everything that a fit computes with. Only `model`, which holds no numbers, and `mesh` are static.

    The vector `x` holds the whitened parameters in order of name. When the problem is `variational`, each
    unit's whitened centre and spread follow.
    """

    params: dict[str, Param]
    constants: Values
    blocks: Block  # each array has a leading axis of blocks
    placement: Placement | None = None  # where quadrature nodes are held
    model: Any = static()
    mesh: Mesh | None = static()  # the devices that share the blocks

    @classmethod
    def of(cls, model: Model, log: Responses, flat: bool) -> tuple[Problem, Context]:
        context = model.prepare(log)
        blocks = packed(model, log, context)
        flat = flat or model.priors == "flat"
        params = scales.with_priors(model.parameters(log, context, flat), "flat" if flat else model.priors)
        params = {
            name: scales.padded(param, len(context.labels[param.dim]) if param.dim else None)
            for name, param in params.items()
        }
        return cls(params, dict(context.constants), blocks, model=model.structure), context

    def on_device(self) -> Problem:
        """The problem in the devices' memory, with several blocks shared among several devices."""
        mesh = self.mesh or mesh_for(len(self.blocks["learner"]))
        if mesh is None:
            return jax.device_put(self)
        copied = put(replace(self, blocks={}), mesh)
        return replace(copied, blocks=put(self.blocks, mesh, SPLIT), mesh=mesh)

    @property
    def has_effects(self) -> bool:
        return isinstance(self.model, WithEffects)

    @property
    def variational(self) -> bool:
        return self.has_effects and self.model.variational_nodes is not None and self.placement is None

    @property
    def coordinates(self) -> dict[str, np.ndarray]:
        """Where each parameter lies in `x`, and under "" the units, `[blocks, units, 2]`."""
        shapes = {name: self.params[name].value.shape for name in sorted(self.params)}
        if self.variational:
            shapes[""] = (*self.blocks["learner"].shape, 2)
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])
        return {
            name: np.arange(end - np.prod(shape, dtype=int), end).reshape(shape)
            for (name, shape), end in zip(shapes.items(), ends, strict=True)
        }

    def longest_moves(self) -> np.ndarray:
        moves = [np.ravel(scales.longest_move(self.params[name])) for name in sorted(self.params)]
        if self.variational:
            centre = np.sqrt(self.blocks["information"] + 1)
            moves.append(scales.LONGEST_MOVE * np.stack([centre, np.ones_like(centre)], axis=-1).ravel())
        return np.concatenate(moves)

    def starting_at(self, values: Values) -> Problem:
        moved = {
            name: replace(p, value=np.asarray(values.get(name, p.value))) for name, p in self.params.items()
        }
        return replace(self, params=moved)

    def split(self, x: jax.Array) -> Values:
        return {
            name: x[at.flat[0] : at.flat[-1] + 1].reshape(at.shape) for name, at in self.coordinates.items()
        }

    def values_and_prior(self, x: jax.Array, jacobian: bool = False) -> tuple[Values, Values]:
        """The parameters' values at `x`, and each entry's log prior in whitened coordinates."""
        unconstrained, stretch = scales.unwhiten(self.params, self.split(x))
        values = scales.constrain(self.params, unconstrained)
        priors = scales.log_priors(self.params, unconstrained, values, jacobian)
        return values, {name: prior + stretch.get(name, 0) for name, prior in priors.items()}

    def complete(self, values: Values) -> Values:
        """The parameters' values with the constants and what the model derives."""
        return self.model.derive(self.constants | values)

    def place(self, x: jax.Array) -> Placement:
        """Where a variational problem's `x` puts each unit's effect."""
        values = self.complete(self.values_and_prior(x)[0])

        def of_block(values: Values, whitened: jax.Array, block: Block) -> Any:
            return None, self.model.unwhiten_effects(values, whitened, block)

        return reduce_blocks(of_block, values, self.split(x)[""], self.blocks, self.mesh)[1]

    def by_unit(self, values: Values, block: Block, placement: Placement | None = None) -> jax.Array:
        """Each unit's log-likelihood in one block, with its effect integrated out."""
        values = self.complete(values)
        if not self.has_effects:
            return self.model.log_likelihood(values, None, block)
        if placement is None:
            return self.model.marginal(values, block)
        return self.model.integrated(values, placement, block)

    def log_likelihood(self, values: Values) -> jax.Array:
        def total(inputs: Any, data: Any) -> jax.Array:
            return replace(self, constants=data[2]).by_unit(inputs[0], *data[:2]).sum()

        return sum_blocks(
            total, values, None, (self.blocks, self.placement, self.constants_by_block()), self.mesh
        )

    def constants_by_block(self) -> Values:
        # Passed with the blocks, since a function with its own derivative rule cannot close over arrays.
        count = len(self.blocks["learner"])
        return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *jnp.shape(leaf))), self.constants)

    def _lower_bound(self, x: jax.Array, values: Values, expected: Any) -> jax.Array:
        """The variational bound. Given an E-step's `expected` counts, the bound that EM raises."""
        model = self.model

        def total(inputs: Any, data: Any) -> jax.Array:
            block, counts, constants = data
            complete = model.derive(constants | inputs[0])
            placement = model.unwhiten_effects(complete, inputs[1], block)
            effects, weights = model.variational_points(placement)
            heights = jax.vmap(lambda e, c: _given_counts(model, complete, e, block, c))(effects, counts)
            return (weights[:, None] * heights).sum() - model.divergence(complete, placement).sum()

        return sum_blocks(
            total, values, self.split(x)[""], (self.blocks, expected, self.constants_by_block()), self.mesh
        )

    def _given_expected(self, values: Values, expected: Any) -> jax.Array:
        def total(inputs: Any, data: Any) -> jax.Array:
            return _given_counts(self.model, self.model.derive(data[2] | inputs[0]), None, *data[:2]).sum()

        return sum_blocks(total, values, None, (self.blocks, expected, self.constants_by_block()), self.mesh)

    def loss(self, x: jax.Array, expected: Any = None) -> jax.Array:
        """The negative log posterior, or with `expected` counts its complete-data form."""
        values, priors = self.values_and_prior(x)
        if self.variational:
            fit = self._lower_bound(x, values, expected)
        elif expected is None:
            fit = self.log_likelihood(values)
        else:
            fit = self._given_expected(values, expected)
        return -fit - sum(prior.sum() for prior in priors.values()) - self._shared_volume(values)

    def _shared_volume(self, values: Values) -> Any:
        """Laplace's term counts a parameter's information given all the others. This gives back what they share."""
        total: Any = 0.0
        for name, variance in self.model.confounding(self.constants | values).items():
            param = self.params[name]
            alone = param.information * values[f"{name}_sd"] ** 2
            shared = alone / (1 + param.information * variance)
            total += jnp.sum(param.free * jnp.log((1 + alone) / (1 + shared))) / 2
        return total


def _given_counts(model: Any, values: Values, effects: Any, block: Block, counts: Any) -> jax.Array:
    if counts is None:
        return model.log_likelihood(values, effects, block)
    return model.complete_log_likelihood(values, effects, block, counts)


def loss(x: jax.Array, problem: Problem) -> jax.Array:
    return problem.loss(x)


def surrogate(x: jax.Array, problem: Problem) -> Callable[[jax.Array], jax.Array]:
    """The E-step: the complete-data loss under the hidden states' expected counts at `x`."""
    model, values = problem.model, problem.complete(problem.values_and_prior(x)[0])

    def expect(values: Values, each: Any) -> Any:
        block, placement = each
        if placement is None:
            return model.expected_counts(values, None, block)
        return jax.vmap(lambda e: model.expected_counts(values, e, block))(
            model.variational_points(placement)[0]
        )

    placement = problem.place(x) if problem.variational else None
    expected = map_blocks(expect, values, (problem.blocks, placement), problem.mesh)
    return lambda x: problem.loss(x, expected)


def packed(model: Model, log: Responses, context: Context) -> Block:
    """The log as a stack of blocks."""
    count, parts = parts_of(log, BLOCK_ANSWERS)
    return stack(in_threads(lambda part: model.pack(part, context), parts), count)
