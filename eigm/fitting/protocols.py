"""The protocols that only fitting asks for. The others are in `eigm.contract.protocols`."""

from typing import Any

import numpy as np

from eigm.contract.estimates import Estimates
from eigm.contract.params import Values
from eigm.contract.rows import Context
from eigm.contract.step import Block
from eigm.data.responses import Responses
from eigm.inference.methods import PointEstimate
from eigm.inference.search.preconditioners import Start


class KnowsCurvature:
    """A model that knows more of its Hessian than each `Param.information`. Each method is optional."""

    def start(self, problems: Any, method: PointEstimate) -> Start:
        """Where the search of these `Problems` begins, and in which coordinates."""
        return Start()

    def variances(self, problems: Any, x: np.ndarray, gradient: np.ndarray) -> Any:
        """For `Problems` at their optima, a list of each one's `Uncertainty`. `None` leaves it to differences."""
        return None

    def exact_entries(self, constants: Values) -> Values:
        """By parameter, an index of the entries whose errors must be exact at any size, as single numbers' are."""
        return {}

    def shared_variance(self, values: Values, log: Responses) -> Values:
        """Variance that a table's standard errors miss when they take it given the others."""
        return {}

    def confounding(self, values: Values) -> Values:
        """For pooled parameters, the variance that other pooled parameters add to each entry's estimate. JAX."""
        return {}


class EstimatesItems:
    """A model with `ability_sd` that estimates each item's `difficulty`, so that the former allows for its error."""

    def origin_variance(self, estimates: Estimates, log: Responses) -> float:
        """Of the error that all abilities and difficulties share, since only a sample says where 0 is."""
        raise NotImplementedError


class GuidesSamplers:
    """A model that helps its samplers. Each method is optional."""

    def guide(self, problem: Any, log: Responses, context: Context) -> Any:
        """A `density.Guide` to where the answers put some parameters, given the others."""
        return None

    def trimmed(self, blocks: Block) -> Block:
        """The blocks with less padding, which over a long run is worth compiling for."""
        return blocks

    def new_learners(self, values: Values, log: Responses, context: Context, rng: np.random.Generator) -> Any:
        """Each answer's chance for newly drawn learners, where the step's predictions do not give that."""
        return None
