"""A model and a log as a function of one vector, for the optimisers."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from eigm.contract import params as scales
from eigm.contract.definition import Definition
from eigm.contract.effects import (
    Placement,
    WithEffects,
    divergence,
    elbo_points,
    integrated,
    unwhiten_effects,
)
from eigm.contract.params import Values, static
from eigm.contract.protocols import LearnsItems, WithHiddenStates, as_protocol
from eigm.contract.rows import Context
from eigm.contract.step import SLOTS, Block
from eigm.data.responses import Responses
from eigm.fitting.blocks import join_stacks, parts_of, shared_mesh, stack
from eigm.fitting.coordinates import Params
from eigm.fitting.protocols import KnowsCurvature
from eigm.inference.devices.sharding import SPLIT, map_blocks, mesh_for, put, reduce_blocks, sum_blocks
from eigm.inference.devices.threads import in_threads
from eigm.scoring.tracing import BLOCK_ANSWERS

SPARSE = "sparse_items"  # a constant where items have few answers, which holds each one's number of them
# Of an item's variance. A variational bound charges a little more for it than the integral does. The share was set
# on simulated logs; docs/intervals.md says how far it holds.
BOUND_SHARE = 0.95


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """Everything that a fit computes with. Its static fields hold no numbers.

    The vector `x` holds the whitened parameters in order of name. When the problem is `variational`, each
    unit's whitened centre and spread follow.
    """

    params: Params
    constants: Values
    blocks: Block  # each array has a leading axis of blocks
    placement: Placement | None = None  # where quadrature nodes are held
    answers: Any = 0
    model: Any = static()
    dtype: str = static("float64")  # of the work on each answer; sums over units are always in float64
    mesh: Mesh | None = static()  # the devices that share the blocks

    @classmethod
    def of(cls, model: Definition, log: Responses, flat: bool) -> tuple[Problem, Context]:
        if isinstance(model.slots, str) or not set(model.slots) <= set(SLOTS):
            raise ValueError(f"slots is a tuple of any of {SLOTS}, not {model.slots!r}")
        context = model.prepare(log)
        blocks = packed(model, log, context)
        flat = flat or model.priors == "flat"
        params = scales.with_priors(model.parameters(log, context, flat), "flat" if flat else model.priors)
        numbers = Params.of(params, context.labels), dict(context.constants)
        if (mesh := shared_mesh(log.processes)) is not None:
            # Processes that set out from different numbers would each take their own path.
            checksum = zlib.crc32(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(numbers)))
            log.processes.require_same(checksum, "the checksum of the model's set-up")
        return cls(*numbers, blocks, None, np.array(log.total_answers), model.structure, mesh=mesh), context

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
    def effect_dim(self) -> int:
        return self.blocks["information"][0, 0].size

    @property
    def variational(self) -> bool:
        return (
            self.has_effects and self.placement is None and self.model.elbo_nodes(self.constants) is not None
        )

    @property
    def coordinates(self) -> dict[str, np.ndarray]:
        """Where each parameter lies in `x`, and under "" the units, `[blocks, units, 2]`."""
        at = dict(sorted(self.params.named(np.arange(self.params.size)).items()))
        if self.variational:
            units = self.blocks["learner"]
            at[""] = self.params.size + np.arange(2 * units.size).reshape(*units.shape, 2)
        return at

    @property
    def free(self) -> np.ndarray:
        """Whether each entry of `x` is estimated."""
        units = [np.repeat(self.blocks["learner"].ravel() > 0, 2)] if self.variational else []
        return np.concatenate([self.params.entries.free > 0, *units])

    def longest_moves(self) -> np.ndarray:
        moves = [self.params.longest_moves()]
        if self.variational:
            centre = np.sqrt(self.blocks["information"] + 1)
            moves.append(scales.LONGEST_MOVE * np.stack([centre, np.ones_like(centre)], axis=-1).ravel())
        return np.concatenate(moves)

    def units_in(self, x: jax.Array) -> jax.Array:
        return x[self.params.size :].reshape(*self.blocks["learner"].shape, 2)

    def values_and_prior(self, x: jax.Array) -> tuple[Values, Values]:
        """The parameters' values at `x`, and each entry's log prior in whitened coordinates."""
        values, priors = self.params.at(x[: self.params.size])
        return values, self.params.named(priors)

    def narrowed(self, tree: Any) -> Any:
        """Arrays in the precision of the work on each answer."""
        return jax.tree.map(lambda leaf: leaf.astype(self.dtype) if leaf.dtype == float else leaf, tree)

    def complete(self, values: Values) -> Values:
        """The parameters' values with the constants and what the model derives."""
        return self.model.derive(self.constants | values)

    def place(self, x: jax.Array) -> Placement:
        """Where a variational problem's `x` puts each unit's effect."""
        values = self.complete(self.values_and_prior(x)[0])

        def of_block(values: Values, whitened: jax.Array, block: Block) -> Any:
            return None, unwhiten_effects(self.model, values, whitened, block)

        return reduce_blocks(of_block, values, self.units_in(x), self.blocks, self.mesh)[1]

    def by_unit(self, values: Values, block: Block, placement: Placement | None = None) -> jax.Array:
        """Each unit's log-likelihood in one block, with its effect integrated out."""
        values = self.complete(values)
        if not self.has_effects:
            return self.model.log_likelihood(values, None, block)
        if placement is None:
            return self.model.marginal(values, block)
        return integrated(self.model, values, placement, block)

    def log_likelihood(self, values: Values) -> jax.Array:
        def total(inputs: Any, data: Any) -> jax.Array:
            inputs, data = self.narrowed((inputs, data))
            return replace(self, constants=data[2]).by_unit(inputs[0], *data[:2]).sum(dtype=float)

        return sum_blocks(
            total, values, None, (self.blocks, self.placement, self.constants_by_block()), self.mesh
        )

    def log_likelihood_given(self, complete: Values, effects: Any) -> jax.Array:
        """The log-likelihood at the units' `effects[blocks, units, dim]`, on one device."""
        # Whole numbers have no derivative, and a function with a rule of its own cannot close over them.
        smooth = {name: value for name, value in complete.items() if name not in self.constants}

        def total(inputs: Any, data: Any) -> jax.Array:
            return self.model.log_likelihood(data[1] | inputs[0], inputs[1], data[0]).sum()

        return sum_blocks(total, smooth, effects, (self.blocks, self.constants_by_block()))

    def constants_by_block(self) -> Values:
        # Passed with the blocks, since a function with its own derivative rule cannot close over arrays.
        count = len(self.blocks["learner"])
        return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *jnp.shape(leaf))), self.constants)

    def _elbo(self, x: jax.Array, values: Values, expected: Any) -> jax.Array:
        """The variational bound. Given an E-step's `expected` counts, the bound that EM raises."""
        model = self.model

        def total(inputs: Any, data: Any) -> jax.Array:
            block, counts, constants = data
            complete = model.derive(constants | inputs[0])
            placement = unwhiten_effects(model, complete, inputs[1], block)
            effects, weights = elbo_points(model, complete, placement)
            narrow, effects, block = self.narrowed((complete, effects, block))
            heights = jax.vmap(lambda e, c: _given_counts(model, narrow, e, block, c))(effects, counts)
            return (weights[:, None] * heights).sum() - divergence(model, complete, placement).sum()

        return sum_blocks(
            total, values, self.units_in(x), (self.blocks, expected, self.constants_by_block()), self.mesh
        )

    def _given_expected(self, values: Values, expected: Any) -> jax.Array:
        def total(inputs: Any, data: Any) -> jax.Array:
            return _given_counts(self.model, self.model.derive(data[2] | inputs[0]), None, *data[:2]).sum()

        return sum_blocks(total, values, None, (self.blocks, expected, self.constants_by_block()), self.mesh)

    def loss_and_fit(self, x: jax.Array, expected: Any = None) -> tuple[jax.Array, jax.Array]:
        """The negative log posterior and the likelihood's part, or with `expected` counts their complete forms."""
        values, priors = self.params.at(x[: self.params.size])
        values, regained = self.with_item_errors(values)
        if self.variational:
            fit = self._elbo(x, values, expected)
        elif expected is None:
            fit = self.log_likelihood(values)
        else:
            fit = self._given_expected(values, expected)
        return -fit - priors.sum() - self._shared_volume(values) - regained, fit

    @property
    def averages_over_items(self) -> bool:
        return SPARSE in self.constants and "difficulty_sd" in self.params

    def with_item_errors(self, values: Values) -> tuple[Values, Any]:
        """The values under which the likelihood is averaged over each item's posterior, and the rest of that bound.

        Taken at their modes, items with few answers would shrink every spread, and a tracing model's gap. So half of
        an item's answers meet it one deviation harder, and half one easier, which costs no further pass.
        """
        if not self.averages_over_items:
            return values, 0.0
        items = self.params["difficulty"]
        variance = (
            BOUND_SHARE * (self.constants[SPARSE] > 1) / (items.information + values["difficulty_sd"] ** -2)
        )
        # Laplace's term among the priors already stands for what a normal likelihood would lose by this.
        regained = jnp.sum(items.free * items.information * variance) / 2
        return values | {"difficulty_error": items.free * jnp.sqrt(variance + 1e-12)}, regained

    def expected_counts(self, x: jax.Array) -> Any:
        """The E-step at `x`. Without hidden states there is none, and EM's steps climb the loss itself."""
        model: Any = self.model
        if not isinstance(model, WithHiddenStates):
            return None

        def expect(values: Values, each: Any) -> Any:
            block, placement = each
            if placement is None:
                return model.expected_counts(values, None, block)
            effects = elbo_points(model, values, placement)[0]
            return jax.vmap(lambda e: model.expected_counts(values, e, block))(effects)

        values, placement = (
            self.complete(self.with_item_errors(self.values_and_prior(x)[0])[0]),
            self.place(x) if self.variational else None,
        )
        return map_blocks(expect, values, (self.blocks, placement), self.mesh)

    def _shared_volume(self, values: Values) -> Any:
        """Laplace's term counts a parameter's information given all the others. This gives back what they share."""
        total: Any = 0.0
        for name, variance in (
            as_protocol(KnowsCurvature, self.model).confounding(self.constants | values).items()
        ):
            param = self.params[name]
            alone = param.information * values[f"{name}_sd"] ** 2
            shared = alone / (1 + param.information * variance)
            total += jnp.sum(param.free * jnp.log((1 + alone) / (1 + shared))) / 2
        return total


def _given_counts(model: Any, values: Values, effects: Any, block: Block, counts: Any) -> jax.Array:
    if counts is None:
        return model.log_likelihood(values, effects, block)
    return model.complete_log_likelihood(values, effects, block, counts)


def packed(model: Definition, log: Responses, context: Context) -> Block:
    """The log as a stack of blocks."""
    # Items that are rated as answers arrive tie all learners together.
    is_tied = isinstance(model, LearnsItems) and "item" in context.labels
    count, parts = parts_of(log, log.size if is_tied else BLOCK_ANSWERS)
    own = stack(in_threads(lambda part: model.pack(part, context), parts), count)
    mesh = shared_mesh(log.processes)
    return own if mesh is None else join_stacks(own, count, log.processes, mesh)
