"""All of a model's parameters as one vector.

Three scales meet here. Models compute with *values*, on the natural scale. Priors and `model.objective` use
*unconstrained* numbers. Optimisers and samplers move in *whitened* coordinates, in which the starting point is
0 and a unit is about one standard error.

The transforms work on the whole vector, so their compiled code does not grow with the number of parameters.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sized
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np

from eigm.contract.params import (
    LONGEST_MOVE,
    Limit,
    Link,
    Normal,
    Param,
    Pooled,
    Values,
    in_order_of_need,
    inverse_share,
    link_slope,
    to_unconstrained,
    to_value,
    upper_bound,
)
from eigm.data.lanes import round_up

LINKS, PRIORS = get_args(Link), ("normal", "pooled", "other")
POOL_PARTS = ("mean", "sd", "slope")  # a pool's own parameters are `<name>_<part>`
FLAT_PRECISION = 0.1  # what scales a parameter whose prior is not normal


class ParamSpan(NamedTuple):
    """What is structure about a parameter. Its entries are `size` in a row from `first`."""

    name: str
    first: int
    size: int
    link: Link
    dim: str | None
    limit: Limit | None
    prior: Literal["normal", "pooled", "other"]

    @property
    def where(self) -> Any:
        return slice(self.first, self.first + self.size) if self.dim else (..., self.first)


class Entries(NamedTuple):
    """One number for each entry of the vector. The first seven are `Param`'s."""

    value: Any
    information: Any
    upper: Any
    free: Any
    at_bound: Any
    padding: Any
    covariate: Any
    loc: Any  # of a normal prior
    scale: Any
    start: Any  # unconstrained
    step: Any  # how far a whitened unit moves an entry that is free and not pooled
    link: Any  # its position in LINKS
    prior: Any  # its position in PRIORS
    mean_at: Any  # where a pool's own parameters lie, or past the end
    sd_at: Any
    slope_at: Any


@jax.tree_util.register_pytree_node_class
class Params(Mapping[str, Param]):
    """The parameters by name, held as one table. In the vector they lie in order of name."""

    def __init__(self, spans: tuple[ParamSpan, ...], table: Any, distributions: Mapping[str, Any]) -> None:
        self.spans, self.table, self.distributions = spans, table, distributions

    @classmethod
    def of(cls, params: Mapping[str, Param], labels: Mapping[str, Sized]) -> Params:
        """Parameters with an entry for each label. Padding follows those: its first entry is the population."""
        for name, param in params.items():
            _check(name, param, labels)
        counts = {name: len(labels[param.dim]) if param.dim else 1 for name, param in params.items()}
        spans = _laid_out(
            tuple(
                (
                    name,
                    round_up(counts[name] + 1) if p.dim else 1,
                    p.link,
                    p.dim,
                    p.limit,
                    _kind(p),
                )
                for name, p in params.items()
            )
        )
        given = {
            s.name: params[s.name].prior
            for s in spans
            if s.prior == "other" and params[s.name].prior is not None
        }
        table = _blank_table(spans).copy()
        made = cls(spans, table, jax.tree.map(lambda leaf: np.array(leaf, float), given))
        entries = made.entries
        for span in spans:
            count = counts[span.name]
            own, rest = (
                slice(span.first, span.first + count),
                slice(span.first + count, span.first + span.size),
            )
            _write(entries, own, params[span.name])
            if span.dim:
                entries.value[rest] = np.add.reduce(entries.value[own]) / count
                entries.upper[rest] = np.maximum.reduce(entries.upper[own])
                entries.padding[rest] = np.maximum.reduce(entries.free[own])
        return made._scaled()

    def __or__(self, changed: Mapping[str, Param]) -> Params:
        """The same parameters with some of their numbers changed, on the host."""
        copy = Params(self.spans, np.array(self.table), self.distributions)
        for name, param in changed.items():
            _write(copy.entries, self._span[name].where, param)
        return copy._scaled()

    def _scaled(self) -> Params:
        """Fill in `start` and `step`."""
        entries = self.entries
        entries.start[:] = self.unconstrained(entries.value)
        entries.step[:] = entries.free / np.sqrt(self.precision)
        return self

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.table, self.distributions), self.spans

    @classmethod
    def tree_unflatten(cls, spans: tuple[ParamSpan, ...], children: Any) -> Params:
        return cls(spans, *children)

    @property
    def entries(self) -> Entries:
        return self._rows if isinstance(self.table, np.ndarray) else Entries(*self.table)

    @cached_property
    def _rows(self) -> Entries:  # under `jit`, a slice belongs to the trace that took it and cannot be kept
        return Entries(*self.table)

    @property
    def size(self) -> int:
        return self.table.shape[-1]

    @cached_property
    def _span(self) -> dict[str, ParamSpan]:
        return {span.name: span for span in self.spans}

    def __iter__(self) -> Iterator[str]:
        return iter(self._span)

    def __len__(self) -> int:
        return len(self.spans)

    def __contains__(self, name: object) -> bool:
        return name in self._span

    def __getitem__(self, name: str) -> Param:
        return self._views[name] if isinstance(self.table, np.ndarray) else self._view(name)

    @cached_property
    def _views(self) -> dict[str, Param]:
        return {name: self._view(name) for name in self._span}

    def _view(self, name: str) -> Param:
        span = self._span[name]
        own = self.table[:, span.where] if span.dim else self.table[:, span.first]
        value, information, upper, free, at_bound, padding, covariate, loc, scale = own[:9]
        prior: Any = self.distributions.get(name)
        if span.prior != "other":
            prior = Normal(loc, scale) if span.prior == "normal" else Pooled(Normal(0.0, 1.0))
        covariate = covariate if f"{name}_slope" in self else None
        flags = free != 0, upper, at_bound != 0, padding != 0
        return Param(value, prior, information, *flags, covariate, span.link, span.dim, span.limit)

    def unconstrained(self, values: np.ndarray) -> np.ndarray:
        """A vector of values on the unconstrained scale, on the host."""
        vector, upper = values.copy(), self.entries.upper.copy()
        for span in self.spans:
            if span.limit:
                upper[span.where] = upper_bound(self._view(span.name), self.named(values), np)
        for link in {span.link for span in self.spans} - {"real"}:
            own = self.entries.link == LINKS.index(link)
            vector[own] = to_unconstrained(link, values[own], upper[own], np)
        return vector

    def labels_of(self, dim: str) -> int:
        """How many entries each parameter of a dimension has, padding included."""
        return next(span.size for span in self.spans if span.dim == dim)

    def named(self, vector: Any) -> Values:
        """Each parameter's part of a vector."""
        return {span.name: vector[span.where] for span in self.spans}

    def joined(self, parts: Values, xp: Any = jnp) -> Any:
        """The vector of each parameter's part."""
        return xp.concatenate([xp.ravel(parts[name]) for name in sorted(self._span)])

    @property
    def precision(self) -> np.ndarray:
        """The posterior's expected curvature in each entry. A pooled one's prior counts as having a spread of 1."""
        entries = self.entries
        other = entries.prior == PRIORS.index("other")
        return entries.information + np.where(other, FLAT_PRECISION, entries.scale**-2)

    def longest_moves(self) -> np.ndarray:
        """The longest step that an optimiser should take in each whitened entry."""
        return LONGEST_MOVE * np.sqrt(self.precision)

    # These are pure JAX. XLA copies cheap arithmetic into the code for each slice of its result, but never a
    # division, so each vector ends with one.

    def _normal(self, entries: Entries, unconstrained: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each entry's normal prior: its mean and the logarithm of its spread, given the pools' parameters."""
        pooled = [span.name for span in self.spans if span.prior == "pooled"]
        if not pooled:
            return entries.loc, jnp.log(entries.scale)
        sloped = any(f"{name}_slope" in self for name in pooled)
        source = self.table[-3 : None if sloped else -1].astype(jnp.int32)
        mean, log_spread, *slope = unconstrained.at[source].get(mode="fill", fill_value=0)
        return entries.loc + mean + sum(slope) * entries.covariate, jnp.log(entries.scale) + log_spread

    def unwhiten(self, whitened: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The unconstrained numbers, and the part of each entry's log Jacobian that is not constant."""
        return self._unwhiten(whitened)[:2]

    def _unwhiten(self, whitened: jax.Array) -> tuple[jax.Array, Any, tuple[jax.Array, jax.Array]]:
        """A pooled entry is measured from where pooling would put it, in units of its expected posterior deviation.

        That is the centred parametrisation where data are dense, and the non-centred one where they are sparse.
        The Jacobian is then Laplace's term, so the joint mode does not collapse the spread.
        """
        entries = self.entries
        plain = entries.start + entries.step * whitened
        mean, log_spread = normal = self._normal(entries, plain)
        if all(span.prior != "pooled" for span in self.spans):
            return plain, jnp.zeros_like(plain), normal
        pooled, spread = entries.prior == PRIORS.index("pooled"), jnp.exp(log_spread)
        # Of the data and the prior, to the prior's.
        weight = jnp.where(pooled, 1 + entries.information * spread**2, 1)
        moved = entries.start * (weight - 1) + mean + spread * jnp.sqrt(weight) * entries.free * whitened
        log_jacobian = jnp.where(pooled, entries.free * (log_spread - jnp.log(weight) / 2), 0)
        return jnp.where(pooled, moved, plain) / weight, log_jacobian, normal

    def constrain(self, unconstrained: jax.Array) -> Values:
        """The values by name."""
        entries, vector, divisor = self.entries, unconstrained, jnp.ones_like(unconstrained)
        moves = entries.free + entries.padding > 0
        for link in sorted({span.link for span in self.spans} - {"real"}):
            own = moves & (entries.link == LINKS.index(link))
            if link == "probability":
                vector = jnp.where(own, entries.upper, vector)
                divisor = jnp.where(own, inverse_share(unconstrained), 1)
            else:
                vector = jnp.where(own, to_value(link, unconstrained), vector)
        values = self.named(jnp.where(moves, vector, entries.value) / divisor)
        limited = any(span.limit for span in self.spans)
        for span in map(self._span.__getitem__, in_order_of_need(dict(self)) if limited else ()):
            if span.limit:
                param = self[span.name]
                narrowed = values[span.name] * upper_bound(param, values) / param.upper
                values[span.name] = jnp.where(moves[span.where], narrowed, param.value)
        return values

    def log_priors(self, unconstrained: jax.Array, values: Values, jacobian: bool) -> jax.Array:
        """Each entry's log prior. With `jacobian`, a prior on the value becomes a density of the unconstrained."""
        return self._log_priors(unconstrained, values, jacobian, *self._normal(self.entries, unconstrained))

    def _log_priors(
        self, unconstrained: jax.Array, values: Values, jacobian: bool, mean: jax.Array, log_spread: jax.Array
    ) -> jax.Array:
        normal = (
            -(((unconstrained - mean) * jnp.exp(-log_spread)) ** 2) / 2 - log_spread - np.log(2 * np.pi) / 2
        )
        terms = jnp.where(self.entries.prior == PRIORS.index("other"), 0, normal)
        for span in self.spans:
            if span.prior == "other" and (jacobian or span.name in self.distributions):
                param = self[span.name]
                upper = upper_bound(param, values)
                # A held value may lie outside the prior's support, and would spoil the gradient.
                value = jnp.where(param.free, values[span.name], to_value(span.link, 0.0, upper))
                with jax.numpy_rank_promotion("allow"):  # NumPyro's densities rely on it
                    term = 0.0 if param.prior is None else param.prior.log_prob(value)
                stretch = jnp.log(link_slope(span.link, value, upper)) if jacobian else 0.0
                terms = terms.at[span.where].set(term + stretch)
        return jnp.where(self.entries.free > 0, terms, 0)

    def at(self, whitened: jax.Array) -> tuple[Values, jax.Array]:
        """The values at a point, and each entry's log prior in whitened coordinates."""
        unconstrained, stretch, normal = self._unwhiten(whitened)
        values = self.constrain(unconstrained)
        return values, self._log_priors(unconstrained, values, False, *normal) + stretch


def _check(name: str, param: Param, labels: Mapping[str, Sized]) -> None:
    if param.link not in LINKS:
        raise ValueError(f"the link of {name} is one of {LINKS}, not {param.link!r}")
    if param.dim and param.dim not in labels:
        raise ValueError(
            f"{name} has dim={param.dim!r}, so the Context from prepare needs labels of that name"
        )
    if not param.dim and (np.ndim(param.value) or np.ndim(param.information)):
        raise ValueError(f"{name} has an array of values or information, so it needs dim=")


def _kind(param: Param) -> str:
    return (
        "normal"
        if isinstance(param.prior, Normal)
        else "pooled"
        if isinstance(param.prior, Pooled)
        else "other"
    )


def _write(entries: Entries, where: Any, param: Param) -> None:
    entries.value[where], entries.information[where] = param.value, param.information
    entries.upper[where], entries.free[where], entries.at_bound[where] = (
        param.upper,
        param.free,
        param.at_bound,
    )
    if param.covariate is not None:
        entries.covariate[where] = param.covariate
    if isinstance(param.prior, Normal):
        entries.loc[where], entries.scale[where] = param.prior


@lru_cache(maxsize=256)
def _laid_out(described: tuple[tuple[Any, ...], ...]) -> tuple[ParamSpan, ...]:
    first, end = {}, 0
    for name, size, *_ in sorted(described, key=lambda each: each[0]):
        first[name], end = end, end + size
    return tuple(ParamSpan(name, first[name], *rest) for name, *rest in described)


@lru_cache(maxsize=16)
def _blank_table(spans: tuple[ParamSpan, ...]) -> np.ndarray:
    """A table that holds only what follows from the spans."""
    size, first = sum(span.size for span in spans), {span.name: span.first for span in spans}
    entries = Entries(*(table := np.zeros((len(Entries._fields), size))))
    entries.scale[:] = 1
    for span in spans:
        entries.link[span.where], entries.prior[span.where] = LINKS.index(span.link), PRIORS.index(span.prior)
        for part, row in zip(POOL_PARTS, entries[-3:], strict=True):
            row[span.where] = first.get(f"{span.name}_{part}", size) if span.prior == "pooled" else size
    return table
