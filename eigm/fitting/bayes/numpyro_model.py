"""A model and a log as a NumPyro program, for users' own samplers and guides."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

from eigm.contract.params import Normal, Param, Pooled, Values, in_order_of_need, upper_bound
from eigm.contract.rows import Context
from eigm.fitting.objective import own_copy
from eigm.fitting.problem import Problem


def program_of(problem: Problem, context: Context) -> Callable[[], None]:
    params = problem.params
    order = in_order_of_need(params)
    dims = {name: dim for name, (dim, _) in problem.model.reported(params).items()}

    def program() -> None:
        values: Values = {}
        sites = set()
        for name in order:
            param = params[name]
            values[name] = own_copy(param.value)
            if not param.free.any():
                continue
            at = np.flatnonzero(param.free) if param.dim else ...
            whole = not param.dim or param.free.sum() == len(context.labels[param.dim])
            sites.add(site := f"{name}_share" if param.limit else name if whole else f"{name}_free")
            sample = _sample_share if param.limit else _sample
            values[name] = values[name].at[at].set(sample(site, name, param, at, values))
        own = replace(problem, blocks=own_copy(problem.blocks), constants=own_copy(problem.constants))
        complete = own.complete(values)
        for name, dim in dims.items():
            if name not in sites and (name not in params or params[name].free.any()):
                numpyro.deterministic(
                    name, complete[name][: len(context.labels[dim])] if dim else complete[name]
                )
        effects = _sample_effects(problem, complete) if problem.has_effects else None
        numpyro.factor("correct", own.log_likelihood_given(complete, effects))

    return program


def _sample_share(site: str, name: str, param: Param, at: Any, earlier: Values) -> jax.Array:
    """`_sample` as a share of a bound that moves, since NumPyro would report draws under the first bound it saw."""
    upper = upper_bound(replace(param, upper=own_copy(param.upper)), earlier)[at]
    of_share = param.prior if isinstance(param.prior, Normal | Pooled) else None
    unbounded = replace(param, prior=of_share, upper=np.ones_like(param.upper), limit=None)
    value = upper * _sample(site, name, unbounded, at, earlier)
    if of_share is None:
        with jax.numpy_rank_promotion("allow"):  # NumPyro's densities rely on it
            own = 0 if param.prior is None else own_copy(param.prior).log_prob(value)
        numpyro.factor(f"{site}_prior", (own + jnp.log(upper)).sum())
    return value


def _sample(site: str, name: str, param: Param, at: Any, earlier: Values) -> jax.Array:
    """A parameter's free entries `at`, on the natural scale."""
    upper, shape = own_copy(np.asarray(param.upper))[at], param.value[at].shape
    links: dict[str, list[Any]] = {
        "real": [],
        "positive": [transforms.ExpTransform()],
        "probability": [
            transforms.SigmoidTransform(),
            transforms.AffineTransform(0, upper, constraints.unit_interval),
        ],
        "correlation": [
            transforms.AffineTransform(0, 2),
            transforms.SigmoidTransform(),
            transforms.AffineTransform(-1, 2, constraints.unit_interval),
        ],
    }
    link, prior = links[param.link], param.prior
    if isinstance(prior, Pooled):
        centre = earlier.get(f"{name}_mean", 0.0)
        if param.covariate is not None:
            centre = centre + earlier[f"{name}_slope"] * param.covariate[at]
        prior = Normal(centre, earlier[f"{name}_sd"])
    elif isinstance(prior, Normal):
        prior = Normal(*own_copy((prior.loc[at], prior.scale[at])))
    if isinstance(prior, Normal):
        normal = dist.Normal(*(jnp.broadcast_to(each, shape) for each in prior))
        prior = dist.TransformedDistribution(normal, link) if link else normal
        return numpyro.sample(site, prior.to_event(len(shape)))
    if prior is not None and _keeps_in_range(param):
        return numpyro.sample(site, own_copy(prior).expand(shape).to_event(len(shape)))
    support = transforms.ComposeTransform(link).codomain if link else constraints.real
    value = numpyro.sample(site, dist.ImproperUniform(support, shape, ()).to_event(len(shape)))
    if prior is not None:
        with jax.numpy_rank_promotion("allow"):  # NumPyro's densities rely on it
            numpyro.factor(f"{site}_prior", own_copy(prior).log_prob(value).sum())
    return value


def _keeps_in_range(param: Param) -> bool:
    """Whether a user's prior allows only values that the parameter can take."""
    ranges = {"positive": (0, np.inf), "probability": (0, np.min(param.upper)), "correlation": (-1, 1)}
    (least, most), support = ranges.get(param.link, (-np.inf, np.inf)), param.prior.support
    return bool(
        np.all(getattr(support, "lower_bound", -np.inf) >= least)
        and np.all(getattr(support, "upper_bound", np.inf) <= most)
    )


def _sample_effects(problem: Problem, values: Values) -> jax.Array:
    """The units' effects, as `[blocks, units, dim]` with zeros for padding."""
    present, root = problem.blocks["learner"] > 0, problem.model.effect_root(values)
    centre = jnp.zeros((int(present.sum()), len(root)))
    if len(root) == 1:
        each = dist.Normal(centre[:, 0], root[0, 0])
    else:
        each = dist.MultivariateNormal(centre, scale_tril=root[None])
    effects = numpyro.sample("ability", each.to_event(1))
    return jnp.zeros((*present.shape, len(root))).at[np.nonzero(present)].set(effects.reshape(-1, len(root)))
