"""What a model says of each parameter: its shape, constraint, prior and scale."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from eigm.errors import listed

Link = Literal["real", "positive", "probability", "correlation"]
Values = dict[str, Any]

SLOPE_SCALE = 5.0  # of the prior on a pooled mean's slope
LONGEST_MOVE = 3.0  # in unconstrained units; a longer step tends to land on a plateau


def static(default: Any = None) -> Any:
    """A dataclass field that is structure under `jit`, not data."""
    return field(default=default, metadata={"static": True})


class Normal(NamedTuple):
    """A normal prior on the unconstrained scale."""

    loc: Any
    scale: Any

    def log_prob(self, x: jax.Array) -> jax.Array:
        return -(((x - self.loc) / self.scale) ** 2) / 2 - jnp.log(self.scale) - np.log(2 * np.pi) / 2


class Pooled(NamedTuple):
    """A normal prior on the unconstrained scale whose spread `<name>_sd` and mean `<name>_mean` are estimated.

    `spread` is the prior of the spread's logarithm. Without a prior for the `mean`, the mean is 0.
    """

    spread: Normal
    mean: Normal | None = None


class Limit(NamedTuple):
    """An upper bound that is a `function` of the parameters `names`, in plain arithmetic."""

    function: Callable[..., Any]
    names: tuple[str, ...]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Param:
    """One parameter: a number, or one number for each label of `dim`.

    Attributes:
        value: Where the fit starts, or the value held where `free` is false.
        prior: `Normal`, `Pooled`, a NumPyro distribution of the value, or `None` for flat.
        information: The log-likelihood's expected curvature in the unconstrained number. It sets the scale,
            and for a pooled parameter the Laplace term that keeps its spread from collapsing.
        upper: A probability's upper bound.
        limit: A further bound, which depends on other parameters.
        covariate: For a pooled parameter, a number for each entry on which the mean depends, by `<name>_slope`.
        at_bound: Where maximum likelihood is known to have no finite answer.
    """

    value: Any
    prior: Any = None
    information: Any = 1.0
    free: Any = True
    upper: Any = 1.0
    at_bound: Any = False
    padding: Any = False
    covariate: Any = None
    link: Link = static("real")
    dim: str | None = static()
    limit: Limit | None = static()

    @classmethod
    def unless_given(
        cls, given: float | None, start: Any, prior: Any, information: Any, **rest: Any
    ) -> Param:
        """A parameter that is held at a setting's number, or estimated when the setting is `None`."""
        return cls(start if given is None else given, prior, information, free=given is None, **rest)


def inverse_share(logit: Any, xp: Any = jnp) -> Any:
    return 1 + xp.exp(-xp.clip(logit, -60, 35))


def to_value(link: Link, unconstrained: Any, upper: Any = 1.0, xp: Any = jnp) -> Any:
    match link:
        case "positive":
            return xp.exp(xp.minimum(unconstrained, 80))
        case "probability":
            return upper / inverse_share(unconstrained, xp)
        case "correlation":
            return xp.tanh(unconstrained)
    return unconstrained


def to_unconstrained(link: Link, value: Any, upper: Any = 1.0, xp: Any = jnp) -> Any:
    match link:
        case "positive":
            return xp.log(xp.maximum(value, 1e-30))
        case "probability":
            share = xp.clip(value / xp.maximum(upper, 1e-30), 1e-30, 1 - 1e-15)
            return xp.log(share / (1 - share))
        case "correlation":
            return xp.arctanh(xp.clip(value, -1 + 1e-15, 1 - 1e-15))
    return value


def link_slope(link: Link, value: Any, upper: Any = 1.0) -> Any:
    """The derivative of a value by its unconstrained number."""
    match link:
        case "positive":
            return value
        case "probability":
            return value * (1 - value / upper)
        case "correlation":
            return 1 - value**2
    return 1.0


def upper_bound(param: Param, values: Mapping[str, Any], xp: Any = jnp) -> Any:
    if param.limit is None:
        return param.upper
    return xp.minimum(param.upper, param.limit.function(*(values[name] for name in param.limit.names)))


def in_order_of_need(params: Mapping[str, Param]) -> list[str]:
    """The names, each after its pool's own parameters and those in its limit."""

    def depth(name: str) -> int:
        param = params[name]
        if param.limit:
            return 2 + max(map(depth, param.limit.names))
        return int(isinstance(param.prior, Pooled))

    return sorted(params, key=depth)


def with_priors(params: Mapping[str, Param], priors: Any) -> dict[str, Param]:
    """The parameters under a model's `priors=`, with each pooled one's mean and spread added."""
    if not params:
        raise ValueError("a model needs a parameter, if only one that is held: Param(0.0, free=False)")
    complete: dict[str, Param] = {}
    for name, param in params.items():
        if priors == "flat" or name in (priors or ()):
            prior = "flat" if priors == "flat" else priors[name]
            param = replace(param, prior=None if isinstance(prior, str) else prior)
        if isinstance(param.prior, Pooled) and not np.asarray(param.free).any():
            param = replace(param, prior=None)
        complete[name] = param
        if isinstance(param.prior, Pooled):
            complete |= _hyperparameters(name, params)
    if isinstance(priors, Mapping):
        if unknown := priors.keys() - complete.keys():
            raise ValueError(
                f"priors= names {listed(sorted(unknown))}; the parameters are {listed(complete, 30)}"
            )
        for name in priors.keys() - params.keys():
            complete[name] = replace(
                complete[name], prior=None if isinstance(priors[name], str) else priors[name]
            )
    return complete


def _hyperparameters(name: str, params: Mapping[str, Param]) -> dict[str, Param]:
    param = params[name]
    spread = np.exp(param.prior.spread.loc)
    values = {other: each.value for other, each in params.items()}
    start = to_unconstrained(param.link, param.value, upper_bound(param, values, np), np)
    free = np.asarray(param.free)
    weight = free * param.information / (1 + param.information * spread**2) + 0 * start
    found = {}
    if param.prior.mean is not None:
        mean = ((weight * start).sum() + param.prior.mean.loc) / (weight.sum() + 1)
        found[f"{name}_mean"] = Param(mean, param.prior.mean, weight.sum(), free.any())
    if param.covariate is not None:
        found[f"{name}_slope"] = Param(0.0, Normal(0.0, SLOPE_SCALE), np.sum(weight * param.covariate**2))
    reliable = 2 * ((weight * spread**2) ** 2).sum()
    found[f"{name}_sd"] = Param(spread, param.prior.spread, reliable, free.any(), link="positive")
    return found
