"""The covariance of an optimum, from differences of its gradient.

A covariance is returned as `spread[k, size]`, with covariance `spread.T @ spread`, so that a caller gets the
variance of any function by differentiating it along each row.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

import numpy as np

Gradient = Callable[[np.ndarray], np.ndarray]

NUDGE = 1e-5
FLATTEST = 1e-7  # the curvature given to directions that the data do not determine


class Probes(NamedTuple):
    """Disjoint sets of coordinates to nudge, and what makes a spread of the Hessian times each set's axes."""

    sets: list[np.ndarray]
    spread: Callable[[np.ndarray], Any]  # of those products, `[sets, size]`


def nudged(x: np.ndarray, probes: Sequence[Probes]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each problem's `x` with its first set nudged, then its second, and so on, and which problems have that set."""
    counts = np.array([len(each.sets) for each in probes])
    for k in range(counts.max()):
        moved = x.copy()
        for number in np.flatnonzero(counts > k).tolist():
            moved[number, probes[number].sets[k]] += NUDGE
        yield moved, counts > k


def joint_probes(coordinates: np.ndarray, nuisance: np.ndarray | None) -> Probes:
    """For the full covariance of `coordinates`, allowing for the independent rows of `nuisance[units, k]`."""
    count = len(coordinates)

    def spread(columns: np.ndarray) -> np.ndarray:
        hessian = columns[:count, coordinates]
        if nuisance is not None:
            own = inverse_root(columns[count:, nuisance].transpose(1, 2, 0))
            through = np.einsum("puk,ukl->pul", columns[:count, nuisance], own).reshape(count, -1)
            hessian -= through @ through.T
        return _spread(coordinates, hessian, columns.shape[1])

    return Probes([*coordinates[:, None], *(() if nuisance is None else nuisance.T)], spread)


def coupled_probes(coupled: np.ndarray, between: np.ndarray, others: np.ndarray) -> Probes:
    """For the full covariance, where the Hessian `between` the coordinates `coupled` is known off its diagonal."""
    coordinates, count = np.concatenate([coupled, others]), len(coupled)

    def spread(columns: np.ndarray) -> np.ndarray:
        hessian = np.zeros((len(coordinates), len(coordinates)))
        hessian[:count, :count] = between + np.diag(columns[0, coupled] - between.sum(axis=1))
        hessian[count:] = columns[1:, coordinates]
        hessian[:count, count:] = hessian[count:, :count].T
        return _spread(coordinates, hessian, columns.shape[1])

    return Probes([coupled, *others[:, None]], spread)


class Tables:
    """The covariance within each row of each `table[rows, k]`, with all else held at its estimate.

    An entry of -1 is no coordinate. Rows are nudged together, so whatever couples them leaks in. A table of one
    column can afford to nudge them a quarter at a time.
    """

    def __init__(self, tables: Sequence[np.ndarray]) -> None:
        self._tables = tables
        self._colours = [min(4 if table.shape[1] == 1 else 1, len(table)) for table in tables]
        parts = [
            t[first::count] for t, count in zip(tables, self._colours, strict=True) for first in range(count)
        ]
        self.sets = [column[column >= 0] for part in parts for column in part.T]

    def roots(self, columns: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each table with its rows' `inverse_root`, from the Hessian's products with the sets."""
        roots, found = [], iter(columns)
        for table, count in zip(self._tables, self._colours, strict=True):
            present, blocks = table >= 0, np.zeros((*table.shape, table.shape[1]))
            for first, k in product(range(count), range(table.shape[1])):
                blocks[first::count, :, k] = next(found)[table[first::count]]
            both = present[:, :, None] & present[:, None]
            roots.append((table, inverse_root(np.where(both, blocks, np.eye(table.shape[1])))))
        return roots


def spread_of(roots: Sequence[tuple[np.ndarray, np.ndarray]], size: int) -> np.ndarray:
    """A spread that is right within each row of each table."""
    spreads = [np.zeros((0, size))]
    for table, root in roots:
        spreads.append(np.zeros((table.shape[1], size)))
        spreads[-1][:, table[table >= 0]] = root[table >= 0].T
    return np.concatenate(spreads)


def solved_by(roots: Sequence[tuple[np.ndarray, np.ndarray]], vectors: np.ndarray) -> np.ndarray:
    """The tables' covariance times each of `vectors[k, size]`."""
    solved = np.zeros_like(vectors)
    for table, root in roots:
        own = (vectors[:, table] * (table >= 0)).transpose(1, 0, 2) @ (root @ root.swapaxes(1, 2))
        solved[:, table[table >= 0]] = own.transpose(1, 0, 2)[:, table >= 0]
    return solved


def _spread(coordinates: np.ndarray, hessian: np.ndarray, size: int) -> np.ndarray:
    # Cholesky's factor is several times as quick as the eigenvalues, and serves unless some direction is flat.
    root, spread = None, np.zeros((len(coordinates), size))
    with suppress(np.linalg.LinAlgError):
        root = np.linalg.inv(np.linalg.cholesky((hessian + hessian.T) / 2)).T
    spread[:, coordinates] = (
        root if root is not None and np.vdot(root, root) < 1 / FLATTEST else inverse_root(hessian)
    ).T
    return spread


def inverse_root(hessian: np.ndarray) -> np.ndarray:
    """`root` with `root @ root.T` the inverse of the Hessian, for one matrix or a stack."""
    size, axes = np.linalg.eigh((hessian + np.swapaxes(hessian, -1, -2)) / 2)
    return axes / np.sqrt(np.maximum(size, FLATTEST))[..., None, :]
