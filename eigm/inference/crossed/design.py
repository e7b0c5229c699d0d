"""Which effects each answer has, and the sums over answers that every later step works from.

A vector of all effects holds each group's `[columns, levels]` in turn. A symmetric matrix among effects is kept
as `Blocks`, at just the pairs of levels that share an answer.
"""

from collections.abc import Sequence
from copy import copy
from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

Blocks = dict[tuple[int, int], np.ndarray]  # for groups g <= h, [g's columns, h's columns, pairs]


class Group(NamedTuple):
    codes: np.ndarray  # [answers], each one's level
    levels: int
    covariates: Sequence[Any]  # what multiplies each of a level's effects: [answers], or a number

    @property
    def size(self) -> int:
        return self.levels * len(self.covariates)


class Design:
    """The first group is the one that is eliminated, so it should be the largest."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups, self.answers = groups, len(groups[0].codes)
        self.starts = np.cumsum([0, *(group.size for group in groups)]).tolist()
        entries = [
            (first + column * group.levels + group.codes, covariate)
            for first, group in zip(self.starts, groups, strict=False)
            for column, covariate in enumerate(group.covariates)
        ]
        self.matrix = by_answer(entries, self.starts[-1])
        self.transposed = self.matrix.T
        self.pairs: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}
        self._products: dict[tuple[int, int], Any] = {}
        for (g, one), (h, other) in combinations_with_replacement(enumerate(groups), 2):
            if g == h:
                pair, self.pairs[g, h] = one.codes, (np.arange(one.levels, dtype=np.int32),) * 2
            else:
                met, pair = np.unique(one.codes * np.int64(other.levels) + other.codes, return_inverse=True)
                self.pairs[g, h] = (
                    (met // other.levels).astype(np.int32),
                    (met % other.levels).astype(np.int32),
                )
            count, factors = len(self.pairs[g, h][0]), list(product(one.covariates, other.covariates))
            entries = [(at * count + pair, a * b) for at, (a, b) in enumerate(factors)]
            self._products[g, h] = by_answer(entries, count * len(factors))
        self._sums = {key: each.T for key, each in self._products.items()}
        first, size = groups[0].size, self.starts[-1] - groups[0].size
        self.across = Pattern(self, [key for key in self.pairs if key[0] == 0 < key[1]], 0, (first, size))
        self.among_rest = Pattern(self, [key for key in self.pairs if key[0] > 0], first, (size, size))

    def shape(self, key: tuple[int, int]) -> tuple[int, int, int]:
        return (
            len(self.groups[key[0]].covariates),
            len(self.groups[key[1]].covariates),
            len(self.pairs[key][0]),
        )

    def gram(self, weights: np.ndarray) -> Blocks:
        """`Z' diag(weights) Z`, where `Z` is the `matrix`."""
        return {key: (each @ weights).reshape(self.shape(key)) for key, each in self._sums.items()}

    def variances(self, covariance: Blocks) -> np.ndarray:
        """The variance that effects with this covariance give each answer's logit."""
        total = np.zeros(self.answers)
        for (g, h), each in self._products.items():
            total += each @ (covariance[g, h].ravel() * (1 + (g != h)))
        return total

    def split(self, effects: np.ndarray) -> list[np.ndarray]:
        """Views of `effects[size, ...]` by group, `[columns, levels, ...]`."""
        return [
            effects[first : first + group.size].reshape(
                len(group.covariates), group.levels, *effects.shape[1:]
            )
            for first, group in zip(self.starts, self.groups, strict=False)
        ]

    def times(self, matrices: Sequence[np.ndarray], effects: np.ndarray) -> np.ndarray:
        """Each level's effects times its group's `[columns, columns]`, or its own `[columns, columns, levels]`."""
        parts = [
            np.einsum("ij,jl...->il..." if matrix.ndim == 2 else "ijl,jl...->il...", matrix, own)
            for matrix, own in zip(matrices, self.split(effects), strict=True)
        ]
        return np.concatenate([row for part in parts for row in part])


class Pattern:
    """Where some blocks lie in a sparse matrix whose columns are the effects of all groups but the first."""

    def __init__(self, design: Design, keys: list[tuple[int, int]], top: int, shape: tuple[int, int]) -> None:
        self._shapes = {key: design.shape(key) for key in keys}
        places: list[list[np.ndarray]] = [[np.zeros(0, np.int32)], [np.zeros(0, np.int32)]]
        for key, size in self._shapes.items():
            for axis, origin in enumerate((top, design.starts[1])):
                column = np.arange(size[axis], dtype=np.int32).reshape(-1, *[1] * (2 - axis))
                first = design.starts[key[axis]] - origin + column * design.groups[key[axis]].levels
                places[axis].append(np.broadcast_to(first + design.pairs[key][axis], size).ravel())
        self.rows, self.columns = map(np.concatenate, places)
        self._matrix = sparse.coo_array((np.zeros(len(self.rows)), (self.rows, self.columns)), shape)

    def matrix(self, blocks: Blocks) -> Any:
        matrix = copy(self._matrix)  # building one would check every index again
        matrix.data = np.concatenate([np.zeros(0), *(blocks[key].ravel() for key in self._shapes)])
        return matrix

    def blocks(self, entries: np.ndarray) -> Blocks:
        """From the entries at `rows` and `columns`."""
        parts = np.split(entries, np.cumsum([np.prod(size) for size in self._shapes.values()], dtype=int))
        return {
            key: part.reshape(size) for (key, size), part in zip(self._shapes.items(), parts, strict=False)
        }


def by_answer(entries: Sequence[tuple[np.ndarray, Any]], width: int) -> Any:
    """A sparse `[answers, width]` in which every answer has one `(column, value)` of each of the `entries`."""
    shape = len(entries[0][0]), len(entries)
    kind = np.int32 if shape[0] * shape[1] < 2**31 else np.int64
    columns, values = np.empty(shape, kind), np.empty(shape)
    for at, (column, value) in enumerate(entries):
        columns[:, at], values[:, at] = column, value
    starts = np.arange(shape[0] + 1, dtype=kind) * shape[1]
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), (shape[0], width))
