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
    Link,
    Normal,
    Param,
    Pooled,
    Values,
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


class Slot(NamedTuple):
    """What is structure about a parameter. Its entries are `size` in a row from `first`."""

    name: str
    first: int
    size: int
    link: Link
    dim: str | None
    below_complement_of: str | None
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

    def __init__(self, slots: tuple[Slot, ...], table: Any, distributions: Mapping[str, Any]) -> None:
        self.slots, self.table, self.distributions = slots, table, distributions

    @classmethod
    def of(cls, params: Mapping[str, Param], labels: Mapping[str, Sized]) -> Params:
        """Parameters with an entry for each label. Padding follows those: its first entry is the population."""
        counts = {name: len(labels[param.dim]) if param.dim else 1 for name, param in params.items()}
        slots = _laid_out(
            tuple(
                (
                    name,
                    round_up(counts[name] + 1) if p.dim else 1,
                    p.link,
                    p.dim,
                    p.below_complement_of,
                    _kind(p),
                )
                for name, p in params.items()
            )
        )
        given = {
            s.name: params[s.name].prior
            for s in slots
            if s.prior == "other" and params[s.name].prior is not None
        }
        table = _blank_table(slots).copy()
        made = cls(slots, table, jax.tree.map(lambda leaf: np.array(leaf, float), given))
        entries = made.entries
        for slot in slots:
            count = counts[slot.name]
            own, rest = (
                slice(slot.first, slot.first + count),
                slice(slot.first + count, slot.first + slot.size),
            )
            _write(entries, own, params[slot.name])
            if slot.dim:
                entries.value[rest] = np.add.reduce(entries.value[own]) / count
                entries.upper[rest] = np.maximum.reduce(entries.upper[own])
                entries.padding[rest] = np.maximum.reduce(entries.free[own])
        return made._scaled()

    def __or__(self, changed: Mapping[str, Param]) -> Params:
        """The same parameters with some of their numbers changed, on the host."""
        copy = Params(self.slots, np.array(self.table), self.distributions)
        for name, param in changed.items():
            _write(copy.entries, self._slot[name].where, param)
        return copy._scaled()

    def _scaled(self) -> Params:
        """Fill in `start` and `step`."""
        entries = self.entries
        entries.start[:] = self.unconstrained(entries.value)
        entries.step[:] = entries.free / np.sqrt(self.precision)
        return self

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.table, self.distributions), self.slots

    @classmethod
    def tree_unflatten(cls, slots: tuple[Slot, ...], children: Any) -> Params:
        return cls(slots, *children)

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
    def _slot(self) -> dict[str, Slot]:
        return {slot.name: slot for slot in self.slots}

    def __iter__(self) -> Iterator[str]:
        return iter(self._slot)

    def __len__(self) -> int:
        return len(self.slots)

    def __contains__(self, name: object) -> bool:
        return name in self._slot

    def __getitem__(self, name: str) -> Param:
        return self._views[name] if isinstance(self.table, np.ndarray) else self._view(name)

    @cached_property
    def _views(self) -> dict[str, Param]:
        return {name: self._view(name) for name in self._slot}

    def _view(self, name: str) -> Param:
        slot = self._slot[name]
        own = self.table[:, slot.where] if slot.dim else self.table[:, slot.first]
        value, information, upper, free, at_bound, padding, covariate, loc, scale = own[:9]
        prior: Any = self.distributions.get(name)
        if slot.prior != "other":
            prior = Normal(loc, scale) if slot.prior == "normal" else Pooled(Normal(0.0, 1.0))
        covariate = covariate if f"{name}_slope" in self else None
        flags = free != 0, upper, at_bound != 0, padding != 0
        return Param(
            value, prior, information, *flags, covariate, slot.link, slot.dim, slot.below_complement_of
        )

    def unconstrained(self, values: np.ndarray) -> np.ndarray:
        """A vector of values on the unconstrained scale, on the host."""
        vector, upper = values.copy(), self.entries.upper.copy()
        for slot in self.slots:
            if slot.below_complement_of:
                other = values[self._slot[slot.below_complement_of].where]
                upper[slot.where] = np.minimum(upper[slot.where], 1 - other)
        for link in {slot.link for slot in self.slots} - {"real"}:
            own = self.entries.link == LINKS.index(link)
            vector[own] = to_unconstrained(link, values[own], upper[own], np)
        return vector

    def named(self, vector: Any) -> Values:
        """Each parameter's part of a vector."""
        return {slot.name: vector[slot.where] for slot in self.slots}

    def joined(self, parts: Values, xp: Any = jnp) -> Any:
        """The vector of each parameter's part."""
        return xp.concatenate([xp.ravel(parts[name]) for name in sorted(self._slot)])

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
        pooled = [slot.name for slot in self.slots if slot.prior == "pooled"]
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
        if all(slot.prior != "pooled" for slot in self.slots):
            return plain, jnp.zeros_like(plain), normal
        pooled, spread = entries.prior == PRIORS.index("pooled"), jnp.exp(log_spread)
        weight = jnp.where(
            pooled, 1 + entries.information * spread**2, 1
        )  # of the data and the prior, to the prior's
        moved = entries.start * (weight - 1) + mean + spread * jnp.sqrt(weight) * entries.free * whitened
        log_jacobian = jnp.where(pooled, entries.free * (log_spread - jnp.log(weight) / 2), 0)
        return jnp.where(pooled, moved, plain) / weight, log_jacobian, normal

    def constrain(self, unconstrained: jax.Array) -> Values:
        """The values by name."""
        entries, vector, divisor = self.entries, unconstrained, jnp.ones_like(unconstrained)
        moves = entries.free + entries.padding > 0
        for link in sorted({slot.link for slot in self.slots} - {"real"}):
            own = moves & (entries.link == LINKS.index(link))
            if link == "probability":
                vector = jnp.where(own, entries.upper, vector)
                divisor = jnp.where(own, inverse_share(unconstrained), 1)
            else:
                vector = jnp.where(own, to_value(link, unconstrained), vector)
        values = self.named(jnp.where(moves, vector, entries.value) / divisor)
        for slot in self.slots:
            if slot.below_complement_of:
                param = self[slot.name]
                narrowed = values[slot.name] * upper_bound(param, values) / param.upper
                values[slot.name] = jnp.where(moves[slot.where], narrowed, param.value)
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
        for slot in self.slots:
            if slot.prior == "other" and (jacobian or slot.name in self.distributions):
                param = self[slot.name]
                upper = upper_bound(param, values)
                # A held value may lie outside the prior's support, and would spoil the gradient.
                value = jnp.where(param.free, values[slot.name], to_value(slot.link, 0.0, upper))
                with jax.numpy_rank_promotion("allow"):  # NumPyro's densities rely on it
                    term = 0.0 if param.prior is None else param.prior.log_prob(value)
                stretch = jnp.log(link_slope(slot.link, value, upper)) if jacobian else 0.0
                terms = terms.at[slot.where].set(term + stretch)
        return jnp.where(self.entries.free > 0, terms, 0)

    def at(self, whitened: jax.Array) -> tuple[Values, jax.Array]:
        """The values at a point, and each entry's log prior in whitened coordinates."""
        unconstrained, stretch, normal = self._unwhiten(whitened)
        values = self.constrain(unconstrained)
        return values, self._log_priors(unconstrained, values, False, *normal) + stretch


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
def _laid_out(described: tuple[tuple[Any, ...], ...]) -> tuple[Slot, ...]:
    first, end = {}, 0
    for name, size, *_ in sorted(described, key=lambda each: each[0]):
        first[name], end = end, end + size
    return tuple(Slot(name, first[name], *rest) for name, *rest in described)


@lru_cache(maxsize=16)
def _blank_table(slots: tuple[Slot, ...]) -> np.ndarray:
    """A table that holds only what follows from the slots."""
    size, first = sum(slot.size for slot in slots), {slot.name: slot.first for slot in slots}
    entries = Entries(*(table := np.zeros((len(Entries._fields), size))))
    entries.scale[:] = 1
    for slot in slots:
        entries.link[slot.where], entries.prior[slot.where] = LINKS.index(slot.link), PRIORS.index(slot.prior)
        for part, row in zip(POOL_PARTS, entries[-3:], strict=True):
            row[slot.where] = first.get(f"{slot.name}_{part}", size) if slot.prior == "pooled" else size
    return table
