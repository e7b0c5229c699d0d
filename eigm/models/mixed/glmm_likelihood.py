"""The likelihood of logistic answers with a few normal effects a learner.

Learners are independent given the curve, so all their modes are found at once. The effects are standardised,
`u = root @ z`, which keeps every formula finite when a variance is 0 or a correlation 1.
"""

from __future__ import annotations

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from eigm.contract.step import Block
from eigm.data.lanes import round_up
from eigm.data.responses import Responses
from eigm.fitting.blocks import BY_UNIT
from eigm.inference import quadrature
from eigm.inference.logistic import log_bernoulli

HEIGHT = 8  # a power of two
LAST_MOVE = 3e-4  # Newton's error after such a move is about its square, and one more step follows
ENTRIES_AT_ONCE = 1 << 22  # of a table by unit and level


def columns_of(log: Responses, by_answer: dict[str, np.ndarray]) -> Block:
    """Answers in `[HEIGHT, columns]` grids, in which a column holds a run of one learner's, and its `unit`.

    A learner's sum is then a few whole rows added, which vectorises, and unequal lengths waste little.
    """
    lengths = log.lengths
    needed = -(-lengths // HEIGHT)
    ends = needed.cumsum()
    width = round_up(ends[-1])
    place = np.arange(log.size) + ((ends - needed) * HEIGHT - log.starts[:-1]).repeat(lengths)
    cell = (place & HEIGHT - 1) * width + (place >> HEIGHT.bit_length() - 1)
    grids = {}
    for name, values in (by_answer | {"y": log.correct, "weight": np.ones(1, bool)}).items():
        grids[name] = np.zeros((HEIGHT, width), values.dtype)
        grids[name].ravel()[cell] = values
    unit = np.zeros(width, np.int32)
    unit[: ends[-1]] = np.arange(len(needed)).repeat(needed)
    return grids | {"unit": unit}


def without_spare_columns(blocks: Block) -> Block:
    """A stack of blocks, rounded up more finely. That pays for a run so long that compiling is little of it."""
    used = int((blocks["weight"][:, 0] > 0).sum(axis=1).max())
    width = used + -used % (1 << max(used.bit_length() - 5, 4))
    by_column = blocks.keys() - set(BY_UNIT)
    return blocks | {name: np.ascontiguousarray(blocks[name][..., :width]) for name in by_column}


class Answers(NamedTuple):
    """A block's answers, whose logits are `offset + u . covariates`. The grids are `[HEIGHT, columns]`."""

    offset: Any
    covariates: tuple[Any, ...]  # for each effect, a grid or a number
    y: Any
    weight: Any  # 0 for padding, and else the same throughout a column
    unit: Any  # [columns]

    def shift(self, effects: jax.Array) -> jax.Array:
        """What `effects[units, dim]` add to each logit."""
        own = effects[self.unit]
        return reduce(jnp.add, (own[:, k][None] * each for k, each in enumerate(self.covariates)))

    def terms(self, effects: jax.Array) -> jax.Array:
        """Each answer's log-likelihood."""
        return self.weight * log_bernoulli(self.offset + self.shift(effects), self.y)

    def by_unit(self, grid: jax.Array, units: int) -> jax.Array:
        return jax.ops.segment_sum(_add_rows(grid), self.unit, units)

    def log_likelihood(self, effects: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(
            _by_column(self.offset + self.shift(effects), self.y, self.weight), self.unit, len(effects)
        )

    def derivatives(self, root: jax.Array, z: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The gradient and negative Hessian of each unit's joint density in its standardised effects."""
        p = jax.nn.sigmoid(self.offset + self.shift(_times(root, z)))
        residual, variance = self.weight * (self.y - p), self.weight * p * (1 - p)
        axes, covariates = range(len(root)), self.covariates
        score = [self.by_unit(residual * each, len(z)) for each in covariates]
        moments = {
            (i, j): self.by_unit(variance * (covariates[i] * covariates[j]), len(z))
            for i in axes
            for j in range(i + 1)
        }
        slope = sum(score[i][:, None] * root[i][None] for i in axes) - z
        bend = sum(
            moments[max(i, j), min(i, j)][:, None, None] * jnp.outer(root[i], root[j])[None]
            for i in axes
            for j in axes
        )
        return slope, bend + jnp.eye(len(root), dtype=root.dtype)[None]

    def modes(self, root: jax.Array, units: int) -> jax.Array:
        """Each unit's most probable standardised effects."""
        start = jnp.zeros((units, len(root)), self.offset.dtype)
        return quadrature.find_modes(lambda z: self.derivatives(root, z), start, LAST_MOVE)

    def marginal(self, root: jax.Array, units: int, nodes: int) -> jax.Array:
        """Each unit's log-likelihood by quadrature whose nodes follow the parameters, as lme4's do."""
        held, held_root = lax.stop_gradient((self, root))
        centre, spread = quadrature.follow_modes(
            lambda z: self.derivatives(root, z), held.modes(held_root, units)
        )
        standard = jnp.eye(len(root), dtype=root.dtype)

        def joint(z: jax.Array) -> jax.Array:
            return self.log_likelihood(_times(root, z)) + quadrature.log_normal(z, standard)

        return quadrature.integrate(joint, centre, spread, nodes)

    def coupling(self, root: jax.Array, units: int, level: jax.Array, levels: int) -> jax.Array:
        """The negative Hessian between the means of the answers' `level`s, off its diagonal.

        Integrating out a unit's effects takes the product of two of its answers' leverages from the curvature
        between their logits.
        """
        z = self.modes(root, units)
        p = jax.nn.sigmoid(self.offset + self.shift(_times(root, z)))
        spread = root[None] @ quadrature.covariance_root(self.derivatives(root, z)[1])
        leverage = jnp.stack(
            [self.weight * p * (1 - p) * self.shift(spread[:, :, k]) for k in range(len(root))]
        )
        run = min(units, ENTRIES_AT_ONCE // levels)

        def add(between: jax.Array, first: jax.Array) -> tuple[jax.Array, None]:
            row = jnp.where(self.unit >= first, self.unit - first, run)[None]
            by_unit = jnp.zeros((len(root), run, levels)).at[:, row, level].add(leverage, mode="drop")
            return between - jnp.einsum("kui,kuj->ij", by_unit, by_unit), None

        return lax.scan(add, jnp.zeros((levels, levels)), jnp.arange(0, units, run))[0]


def _by_column_and_residuals(
    logit: jax.Array, y: jax.Array, weight: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """A logarithm costs more than all the rest, so a column takes one, of a product of factors from 1/2 to 1."""
    likelier = 1 / (1 + jnp.exp(-jnp.abs(logit)))
    product = reduce(jnp.multiply, jnp.where(weight > 0, likelier, 1))
    total = reduce(jnp.add, weight * (y * logit - jnp.maximum(logit, 0))) + weight[0] * jnp.log(product)
    return total, weight * (y - jnp.where(logit >= 0, likelier, 1 - likelier))


@jax.custom_jvp
def _by_column(logit: jax.Array, y: jax.Array, weight: jax.Array) -> jax.Array:
    """Each column's log-likelihood. Only the logits have a derivative."""
    return _by_column_and_residuals(logit, y, weight)[0]


@_by_column.defjvp
def _by_column_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    total, residuals = _by_column_and_residuals(*primals)
    return total, (residuals * tangents[0]).sum(axis=0)


@jax.custom_jvp
def _add_rows(grid: jax.Array) -> jax.Array:
    """The sum over rows. Written out, it fuses with the arithmetic before it, but its derivative would not."""
    return sum(grid[1:], grid[0])


_add_rows.defjvps(lambda change, total, grid: change.sum(axis=0))


def _times(root: jax.Array, z: jax.Array) -> jax.Array:
    return sum(z[:, k, None] * root[None, :, k] for k in range(len(root)))  # type: ignore[return-value]
