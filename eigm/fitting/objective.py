"""A model's log-likelihood, for users' own JAX code."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eigm.contract.params import Values
from eigm.fitting.problem import Problem


class Objective(NamedTuple):
    """Pure functions to `jit`, `grad` and `vmap`, or to put in a NumPyro model.

    Attributes:
        params: The starting point: each estimated parameter, unconstrained, in the order of its table.
        data: The packed log, as NumPy arrays.
        log_likelihood: `(params, data) -> scalar`, with learners' effects integrated out.
        log_prior: `params -> scalar`, a density of the unconstrained parameters.
        constrain: `params ->` the values on their natural scale.
    """

    params: Values
    data: Any
    log_likelihood: Callable[[Values, Any], jax.Array]
    log_prior: Callable[[Values], jax.Array]
    constrain: Callable[[Values], Values]


def own_copy(tree: Any) -> Any:
    """Arrays to close over. JAX remembers a NumPy array that a float32 `jit` has seen at that precision."""
    return jax.tree.map(lambda leaf: jnp.asarray(np.array(leaf)), tree)


def objective_of(problem: Problem) -> Objective:
    start = problem.params.named(problem.params.entries.start)
    free = {name: param for name, param in problem.params.items() if param.free.any()}
    sizes = {name: int((~param.padding).sum()) for name, param in free.items() if param.dim}

    def filled(params: Values) -> tuple[Any, jax.Array, Values]:
        specs, unconstrained = own_copy((problem.params, start))
        for name in free:
            given = jnp.asarray(params[name])
            unconstrained[name] = unconstrained[name].at[: sizes[name]].set(given) if name in sizes else given
        vector = specs.joined(unconstrained)
        return specs, vector, specs.constrain(vector)

    def unpadded(values: Values) -> Values:
        return {name: values[name][: sizes[name]] if name in sizes else values[name] for name in free}

    def log_likelihood(params: Values, data: Any) -> jax.Array:
        return replace(problem, **jax.tree.map(jnp.asarray, data)).log_likelihood(filled(params)[2])

    def log_prior(params: Values) -> jax.Array:
        specs, vector, values = filled(params)
        return specs.log_priors(vector, values, jacobian=True).sum()

    params = jax.tree.map(np.array, unpadded(start))
    data = {"blocks": problem.blocks, "constants": problem.constants}
    return Objective(params, data, log_likelihood, log_prior, lambda params: unpadded(filled(params)[2]))
