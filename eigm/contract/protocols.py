"""What a model may opt into, by extending these classes. `WithEffects` is in `effects`."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import jax
import numpy as np
import pandas as pd

from eigm.contract.estimates import Estimates
from eigm.contract.params import Param, Values
from eigm.contract.rows import Context
from eigm.contract.step import Block
from eigm.data.responses import Responses
from eigm.inference.methods import Method

Protocol = TypeVar("Protocol")


def as_protocol(protocol: type[Protocol], model: Any) -> Protocol:
    """The model if it has opted in, and else the protocol's defaults."""
    return model if isinstance(model, protocol) else protocol()


class WithHiddenStates:
    """A model that "em" fits by its hidden states. Both methods are JAX."""

    def expected_counts(self, values: Values, effects: Any, block: Block) -> Any:
        """The E-step."""
        raise NotImplementedError

    def complete_log_likelihood(self, values: Values, effects: Any, block: Block, counts: Any) -> jax.Array:
        """Each unit's log-likelihood, given those counts."""
        raise NotImplementedError


class ByLabel:
    """A model in which a dimension's labels share no term, so that they can move at once. Both methods are JAX."""

    def log_likelihood_by(self, dim: str, values: Values, effects: Any, block: Block) -> jax.Array | None:
        """For each label of `dim`, all terms that its parameters touch; `None` if labels share terms.

        Where the block holds `wanted[labels]`, the other labels may be skipped.
        """
        return None

    def draw_states(self, dim: str, values: Values, key: jax.Array, effects: Any, block: Block) -> Block:
        """Where the labels share no term only given hidden states, a draw of those, to be added to the block."""
        return {}


class SeveralStarts(ByLabel):
    """A model whose likelihood is the sum over the labels of `starts_by`, each with local optima of its own."""

    starts_by: ClassVar[str]

    def start_moves(self, params: Mapping[str, Param], count: int | None, rng: np.random.Generator) -> Any:
        """For each of `count` starts, or as many as is usual, moves by parameter on the unconstrained scale."""
        raise NotImplementedError


class Smooths:
    """A model that can look back over a learner's whole history."""

    def smooth(self, values: Values, log: Responses, context: Context) -> dict[str, np.ndarray]:
        """The `*_smoothed` columns, one entry an answer."""
        raise NotImplementedError

    def describe_learners(self, estimates: Estimates, log: Responses) -> pd.DataFrame | None:
        """More columns for `fit.learners`, one row for each of the log's learners."""
        return None


class Amends:
    """A model with something to add to the estimates of its likelihood. Each method is optional."""

    def solved_as(self, method: Method, log: Responses) -> Any:
        """The model whose likelihood is solved, or else a `SolvesAlone`."""
        return self

    def amended(self, estimates: Estimates, log: Responses) -> Estimates:
        return estimates


class SolvesAlone:
    """A model with a solver of its own, in place of `parameters` and the likelihood."""

    def solve(self, log: Responses, method: Any, seed: int) -> Estimates:
        raise NotImplementedError


class LearnsItems:
    """A model whose tracker learns items in a way of its own."""

    def learning_items(self) -> Any:
        """The model with a "bank" slot, which all learners share, for an item's `difficulty` and `answers`."""
        raise NotImplementedError


class Shardable:
    """A model whose set-up takes its statistics from all of `log.processes`, so that it can fit a shard."""
