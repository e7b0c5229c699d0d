"""The growth model's ranks: each rating as a standard score among the learners at the same iteration."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from eigm.data.lanes import pad, round_up

Quantile = Callable[[np.ndarray], np.ndarray]

TIE = 1e-9


class Ranking(NamedTuple):
    """Ratings ranked within groups. The distinct ratings of group g are `knots[ends[g]:ends[g + 1]]`."""

    z: np.ndarray  # for each rating, in the order given
    knots: np.ndarray
    knot_z: np.ndarray
    ends: np.ndarray


def rank(ratings: np.ndarray, sizes: np.ndarray, quantile: Quantile) -> Ranking:
    """`z = quantile((midrank - 1/2) / n)` within consecutive groups, whose `sizes` never grow."""
    ends = np.r_[0, np.cumsum(sizes)]
    order = np.empty(len(ratings), np.int64)
    group = 0
    while group < len(sizes):  # groups within a factor of two in size sort as one padded matrix
        width = sizes[group]
        last = np.searchsorted(-sizes, -(width // 2))
        run = slice(ends[group], ends[last])
        if sizes[last - 1] == width:
            np.add(
                ratings[run].reshape(-1, width).argsort(axis=1),
                ends[group:last, None],
                out=order[run].reshape(-1, width),
            )
        else:
            present = np.arange(width) < sizes[group:last, None]
            matrix = np.full(present.shape, np.inf)
            matrix[present] = ratings[run]
            order[run] = (matrix.argsort(axis=1) + ends[group:last, None])[present]
        group = last

    ranked = ratings.take(order)
    distinct = np.ones(len(ranked) + 1, bool)
    np.greater(ranked[1:] - ranked[:-1], TIE, out=distinct[1:-1])
    distinct[ends] = True
    edges = np.flatnonzero(distinct)
    knot_ends: Any = np.searchsorted(edges, ends)
    per_group = np.diff(knot_ends)
    halves = edges[:-1] + edges[1:]  # twice the middle of each run of ties
    halves -= np.repeat(2 * ends[:-1], per_group)
    if sizes[0] == sizes[-1] and len(halves) > 2 * sizes[0]:  # equal groups share their few quantiles
        knot_z = np.r_[0, quantile(np.arange(1, 2 * sizes[0]) / (2 * sizes[0]))].take(halves)
    else:
        knot_z = quantile(halves / np.repeat(2.0 * sizes, per_group))
    knots = ranked[distinct[:-1]]
    ranked[order] = np.repeat(knot_z, np.diff(edges))
    return Ranking(ranked, knots, knot_z, knot_ends)


def lookup_tables(before: Ranking, after: Ranking | None, ranked_again: np.ndarray) -> dict[str, np.ndarray]:
    """What `standing` searches: all knots, and each iteration's range of them before and after the answer.

    Where nobody leaves, the ratings after an answer are those before the next. `after` holds the other
    iterations, those `ranked_again`.
    """
    count = len(ranked_again)
    ends = before.ends[: count + 2]
    spans = np.stack([ends[:-1], ends[1:]], axis=1)
    later = pad(spans[1:], count)
    knots, knot_z = [before.knots[: ends[-1]]], [before.knot_z[: ends[-1]]]
    if after is not None:
        later[ranked_again] = ends[-1] + np.stack([after.ends[:-1], after.ends[1:]], axis=1)
        knots.append(after.knots)
        knot_z.append(after.knot_z)
    used = sum(map(len, knots))
    padding = np.zeros(round_up(used) - used)
    return {
        "knots": np.concatenate([*knots, padding]),
        "knot_z": np.concatenate([*knot_z, padding]),
        "span_before": pad(spans[:count], round_up(count + 1)),
        "span_after": pad(later, round_up(count + 1)),
    }


def standing(
    rating: jax.Array, first: jax.Array, last: jax.Array, knots: Any, knot_z: Any
) -> tuple[Any, Any]:
    """A rating's z, interpolated among `knots[first:last]`, and how far beyond their range it lies."""
    inside = jnp.clip(rating, knots[first], knots[last - 1])

    def halve(bracket: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bracket
        middle = (low + high + 1) // 2
        above = knots[middle] <= inside
        return jnp.where(above, middle, low), jnp.where(above, high, middle - 1)

    low = lax.while_loop(lambda bracket: bracket[0] < bracket[1], halve, (first, last - 1))[0]
    high = jnp.minimum(low + 1, last - 1)
    share = (inside - knots[low]) / jnp.where(high > low, knots[high] - knots[low], 1)
    return knot_z[low] + share * (knot_z[high] - knot_z[low]), rating - inside
