"""The groups' covariance roots as one vector."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

SPREAD_PRIOR, CORRELATION_PRIOR = 1.0, 0.8  # the normal priors' scales
SMALLEST = 1e-5  # of a root's diagonal, which is divided by


class Spreads(NamedTuple):
    """Without priors the vector holds the roots' entries, so that a spread of 0 is an ordinary optimum.

    With them it holds each row's diagonal entry as a logarithm, and the others as ratios to that entry.
    """

    free: Sequence[np.ndarray]  # by group, which entries of its root are estimated
    typical: Sequence[np.ndarray]  # by group, the diagonal at the priors' centre
    has_priors: bool

    def _joined(self, matrices: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([matrix[free] for matrix, free in zip(matrices, self.free, strict=True)])

    @property
    def start(self) -> np.ndarray:
        return self._joined([np.diag(np.log(own) if self.has_priors else own) for own in self.typical])

    @property
    def prior_precision(self) -> np.ndarray:
        scales = [np.where(np.eye(len(own)), SPREAD_PRIOR, CORRELATION_PRIOR) for own in self.free]
        return self.has_priors / self._joined(scales) ** 2

    def longest_moves(self, x: np.ndarray) -> np.ndarray:
        return np.ones(len(x)) if self.has_priors else np.maximum(np.abs(x), 0.4)

    def roots(self, x: np.ndarray) -> list[np.ndarray]:
        roots, first = [], 0
        for free in self.free:
            entries = np.zeros(free.shape)
            entries[free] = x[first : (first := first + free.sum())]
            diagonal, below = np.diagonal(entries), np.tril(entries, -1)
            if self.has_priors:
                roots.append(np.exp(diagonal)[:, None] * (below + np.eye(len(free))))
            else:
                roots.append(below + np.diag(np.copysign(np.maximum(np.abs(diagonal), SMALLEST), diagonal)))
        return roots

    def vector(self, roots: Sequence[np.ndarray]) -> np.ndarray:
        if not self.has_priors:
            return self._joined(roots)
        diagonals = [np.diagonal(root) for root in roots]
        return self._joined(
            [
                np.tril(root / own[:, None], -1) + np.diag(np.log(own))
                for root, own in zip(roots, diagonals, strict=True)
            ]
        )

    def directions(self, roots: Sequence[np.ndarray]) -> list[tuple[int, np.ndarray]]:
        """For each entry of the vector, its group, and `L^-1 dL` for that group's root `L`."""
        found = []
        for group, (root, free) in enumerate(zip(roots, self.free, strict=True)):
            inverse = np.linalg.inv(root)
            for row, column in np.argwhere(free).tolist():
                change = np.eye(len(root))[column]
                if self.has_priors:
                    change = root[row] if row == column else root[row, row] * change
                found.append((group, np.outer(inverse[:, row], change)))
        return found
