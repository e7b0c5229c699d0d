"""The covariance of an optimum, from differences of its gradient.

A covariance is returned as `spread[k, size]`, with covariance `spread.T @ spread`, so that a caller gets the
variance of any function by differentiating it along each row.
"""

from collections.abc import Callable, Sequence

import numpy as np

Gradient = Callable[[np.ndarray], np.ndarray]

NUDGE = 1e-5
FLATTEST = 1e-7  # the curvature given to directions that the data do not determine


class Curvature:
    """Products of the Hessian at `x` with sums of coordinate axes, at one gradient each."""

    def __init__(self, gradient: Gradient, x: np.ndarray) -> None:
        self._gradient, self._x, self._at_x = gradient, x, gradient(x)

    def along(self, coordinates: np.ndarray) -> np.ndarray:
        nudged = self._x.copy()
        nudged[coordinates] += NUDGE
        return (self._gradient(nudged) - self._at_x) / NUDGE

    def blocks(self, table: np.ndarray, colours: int = 1) -> np.ndarray:
        """The Hessian `[rows, k, k]` within each row of coordinates `table[rows, k]`; -1 is no coordinate.

        Rows are nudged together, so whatever couples them leaks in. More `colours` nudge fewer at a time.
        """
        present = table >= 0
        blocks = np.zeros((*table.shape, table.shape[1]))
        for colour in range(min(colours, len(table))):
            rows = table[colour::colours]
            for k, column in enumerate(rows.T):
                blocks[colour::colours, :, k] = self.along(column[column >= 0])[rows]
        return np.where(present[:, :, None] & present[:, None, :], blocks, np.eye(table.shape[1]))

    def joint_spread(self, coordinates: np.ndarray, nuisance: np.ndarray | None) -> np.ndarray:
        """The full covariance of `coordinates`, allowing for the independent rows of `nuisance[units, k]`."""
        columns = np.array([self.along(coordinates[i : i + 1]) for i in range(len(coordinates))])
        hessian = columns[:, coordinates]
        if nuisance is not None:
            through = np.einsum("puk,ukl->pul", columns[:, nuisance], inverse_root(self.blocks(nuisance)))
            through = through.reshape(len(coordinates), -1)
            hessian -= through @ through.T
        return self._spread(coordinates, hessian)

    def coupled_spread(self, coupled: np.ndarray, between: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The full covariance, where the Hessian `between` the coordinates `coupled` is known off its diagonal."""
        coordinates, count = np.r_[coupled, others], len(coupled)
        hessian = np.zeros((len(coordinates), len(coordinates)))
        hessian[:count, :count] = between + np.diag(self.along(coupled)[coupled] - between.sum(axis=1))
        for i in range(count, len(coordinates)):
            hessian[i] = hessian[:, i] = self.along(coordinates[i : i + 1])[coordinates]
        return self._spread(coordinates, hessian)

    def _spread(self, coordinates: np.ndarray, hessian: np.ndarray) -> np.ndarray:
        spread = np.zeros((len(coordinates), len(self._x)))
        spread[:, coordinates] = inverse_root(hessian).T
        return spread

    def separate_spread(self, tables: Sequence[np.ndarray]) -> np.ndarray:
        """The covariance within each row of each table, with all else held at its estimate."""
        spreads = []
        for table in tables:
            root = inverse_root(self.blocks(table, colours=4 if table.shape[1] == 1 else 1))
            spread = np.zeros((table.shape[1], len(self._x)))
            spread[:, table[table >= 0]] = root[table >= 0].T
            spreads.append(spread)
        return np.concatenate(spreads)


def inverse_root(hessian: np.ndarray) -> np.ndarray:
    """`root` with `root @ root.T` the inverse of the Hessian, for one matrix or a stack."""
    size, axes = np.linalg.eigh((hessian + np.swapaxes(hessian, -1, -2)) / 2)
    return axes / np.sqrt(np.maximum(size, FLATTEST))[..., None, :]
