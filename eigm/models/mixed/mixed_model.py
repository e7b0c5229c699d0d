"""What the paper's GLMM and a formula's share: logistic answers, with normal effects for each learner."""

import numbers
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from eigm.contract.effects import WithEffects
from eigm.contract.params import Values
from eigm.contract.protocols import Amends
from eigm.contract.settings import require_number
from eigm.contract.step import Block
from eigm.fitting.protocols import GuidesSamplers, KnowsCurvature
from eigm.models.mixed.glmm_likelihood import Answers, without_spare_columns
from eigm.models.model import Model

MOST_NODES = 100
SINGULAR = 0.01  # a spread below this is at its bound
VARIANCE_OF_ANSWER = 0.2  # p (1 - p), roughly


class MixedModel(Model, WithEffects, KnowsCurvature, GuidesSamplers, Amends):
    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("nodes", self.nodes, 1, MOST_NODES)
        if not isinstance(self.nodes, numbers.Integral | None):
            raise ValueError(f"nodes must be a whole number, not {self.nodes!r}")

    def answers(self, values: Values, block: Block) -> Answers:
        """A block's answers, with all of each logit but the learner's own effects."""
        raise NotImplementedError

    def log_likelihood(self, values: Values, effects: Any, block: Block) -> jax.Array:
        return self.answers(values, block).log_likelihood(effects)

    def marginal(self, values: Values, block: Block) -> jax.Array:
        units = len(block["learner"])
        total = self.answers(values, block).marginal(self.effect_root(values), units, self.nodes or 1)
        return jnp.where(block["learner"] > 0, total, 0)

    def elbo_nodes(self, constants: Values) -> None:
        """Its `marginal` is quick enough to be searched itself."""

    def trimmed(self, blocks: Block) -> Block:
        return without_spare_columns(blocks)

    @property
    def columns(self) -> Mapping[str, str]:
        return {"ability": "learner", "ability_sd": "learner"}
