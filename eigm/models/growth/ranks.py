"""The growth model's ranks: each rating as a standard score among the learners at the same iteration."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from eigm.data.lanes import pad, round_up
from eigm.data.processes import Processes
from eigm.inference.devices.threads import in_threads

Quantile = Callable[[np.ndarray], np.ndarray]

TIE = 1e-9
STEPS_IN_MIDDLE_HALF = 400  # of z between the quartiles; a fit keeps two knots for each such step
ALL_KEPT = 1000  # learners
RANKED_AT_ONCE = 1 << 19


class Knots(NamedTuple):
    """Ratings and their z, ascending within groups. Those of group g are `ends[g]:ends[g + 1]`."""

    rating: np.ndarray
    z: np.ndarray
    ends: np.ndarray

    def thinned(self, step: float) -> Knots:
        """The first and last knot within each `step` of z, so that no interpolated z moves by a step."""
        cell = np.floor(self.z / step)
        begins = np.ones(len(cell) + 1, bool)
        np.not_equal(cell[1:], cell[:-1], out=begins[1:-1])
        begins[self.ends] = True
        kept = np.flatnonzero(begins[:-1] | begins[1:])
        return Knots(self.rating[kept], self.z[kept], np.searchsorted(kept, self.ends))

    @classmethod
    def joined(cls, parts: Sequence[Knots]) -> Knots:
        """The groups of each part, one part after another."""
        if len(parts) == 1:
            return parts[0]
        rating, z, sizes = map(
            np.concatenate, zip(*((*part[:2], np.diff(part.ends)) for part in parts), strict=True)
        )
        return cls(rating, z, np.r_[0, np.cumsum(sizes)])


def rank(ratings: np.ndarray, sizes: np.ndarray, quantile: Quantile) -> tuple[np.ndarray, Knots]:
    """`z = quantile((midrank - 1/2) / n)` within consecutive groups, whose `sizes` never grow, and the knots."""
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
    knots, edges = _knots(ranked, sizes, quantile)
    ranked[order] = np.repeat(knots.z, np.diff(edges))
    return ranked, knots


def _knots(ranked: np.ndarray, sizes: np.ndarray, quantile: Quantile) -> tuple[Knots, np.ndarray]:
    """The knots of groups that are each sorted, and where each knot's run of ties begins."""
    ends = np.r_[0, np.cumsum(sizes)]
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
    return Knots(ranked[distinct[:-1]], knot_z, knot_ends), edges


def rank_blocks(
    ratings: Sequence[np.ndarray],
    sizes: np.ndarray,
    quantile: Quantile,
    processes: Processes,
    z: np.ndarray | None = None,
) -> Knots:
    """Rank each group among all blocks of all processes, and return the knots that a fit keeps.

    `sizes[blocks, groups]` counts every process's ratings, and `ratings` holds this process's blocks, group by
    group. Their z go into the rows of `z`. Groups are exchanged and ranked a few at a time, to bound memory.
    """
    ends = np.pad(np.cumsum(sizes, axis=1), ((0, 0), (1, 0)))
    own = len(sizes) // processes.count * processes.index
    step = np.ptp(quantile(np.array([0.25, 0.75]))) / STEPS_IN_MIDDLE_HALF

    def gathered(first: int, last: int) -> tuple[int, int, list[np.ndarray]]:
        pieces = [each[ends[b, first] : ends[b, last]] for b, each in enumerate(ratings, own)]
        return first, last, pieces if processes.count == 1 else processes.gather(np.concatenate(pieces))

    def rank_run(run: tuple[int, int, list[np.ndarray]]) -> Knots:
        first, last, pieces = run
        counts = sizes[:, first:last]
        by_group, place = _by_group(pieces[0] if len(pieces) == 1 else np.concatenate(pieces), counts)
        if z is None:  # a plain sort is several times as fast as finding each rating's place
            ranked = np.concatenate([np.sort(each) for each in _cut(by_group, counts.sum(axis=0))])
            knots = _knots(ranked, counts.sum(axis=0), quantile)[0]
        else:
            ranked, knots = rank(by_group, counts.sum(axis=0), quantile)
            for b, each in enumerate(_cut(ranked[place], counts.sum(axis=1))[own:][: len(ratings)]):
                z[b, ends[own + b, first] : ends[own + b, last]] = each
        return knots if counts[:, 0].sum() <= ALL_KEPT else knots.thinned(step)

    firsts = np.unique(ends[:, :-1].sum(axis=0) // RANKED_AT_ONCE, return_index=True)[1]
    return Knots.joined(list(in_threads(rank_run, starmap(gathered, pairwise([*firsts, sizes.shape[1]])))))


def _cut(array: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    return [array[first:last] for first, last in pairwise([0, *np.cumsum(sizes).tolist()])]


def _by_group(by_block: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, Any]:
    """Entries that are listed block by block, `counts[blocks, groups]`, group by group, and where each went."""
    if 1 in counts.shape:
        return by_block, slice(None)
    moves = np.cumsum(counts.T).reshape(counts.T.shape).T.ravel() - np.cumsum(counts)
    place, by_group = np.repeat(moves, counts.ravel()) + np.arange(len(by_block)), np.empty_like(by_block)
    by_group[place] = by_block
    return by_group, place


def lookup_tables(before: Knots, after: Knots | None, ranked_again: np.ndarray) -> dict[str, np.ndarray]:
    """What `standing` searches: all knots, and each iteration's range of them before and after the answer.

    Where nobody leaves, the ratings after an answer are those before the next. `after` holds the other
    iterations, those `ranked_again`.
    """
    count = len(ranked_again)
    ends = before.ends[: count + 2]
    spans = np.stack([ends[:-1], ends[1:]], axis=1)
    later = pad(spans[1:], count)
    knots, knot_z = [before.rating[: ends[-1]]], [before.z[: ends[-1]]]
    if after is not None:
        later[ranked_again] = ends[-1] + np.stack([after.ends[:-1], after.ends[1:]], axis=1)
        knots.append(after.rating)
        knot_z.append(after.z)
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
