"""What is known of a loss's curvature beforehand, as coordinates `z` in which its Hessian is near the identity."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Preconditioner:
    """Linear maps for the `rows` of a search's problems, on `[rows, size]` arrays. This one changes nothing."""

    def stretch(self, rows: Any, moves: np.ndarray) -> np.ndarray:
        """From moves in `z` to moves in `x`."""
        return moves

    def pull(self, rows: Any, gradients: np.ndarray) -> np.ndarray:
        """Its transpose: from gradients in `x` to gradients in `z`."""
        return self.stretch(rows, gradients)


class Start(NamedTuple):
    """Where a search begins, `x[problems, size]`. Without it, the search begins at the starting values."""

    x: np.ndarray | None = None
    preconditioner: Preconditioner | None = None


class Blocks(Preconditioner):
    """An inverse Hessian `[problems, groups, k, k]` within each group of coordinates `at[groups, k]`."""

    def __init__(self, at: np.ndarray, inverse: np.ndarray) -> None:
        size, axes = np.linalg.eigh(np.nan_to_num(inverse))
        self.at, self.root = at, axes * np.sqrt(np.clip(size, 1e-2, 1e3))[..., None, :] @ axes.swapaxes(2, 3)

    def stretch(self, rows: Any, moves: np.ndarray) -> np.ndarray:
        stretched = moves.copy()
        stretched[:, self.at] = np.einsum("pgij,pgj->pgi", self.root[rows], moves[:, self.at])
        return stretched


class Ridges(Preconditioner):
    """Directions that share no coordinate, along each of which the loss is nearly flat.

    Each coordinate is part of a `ridge[problems, size]`. The loss has `curvature[problems, ridges]` over the `move`
    along each, which is 0 outside them all.
    """

    def __init__(self, ridge: np.ndarray, move: np.ndarray, curvature: np.ndarray) -> None:
        self.ridge = ridge + curvature.shape[1] * np.arange(len(ridge))[:, None]
        squares = np.bincount(self.ridge.ravel(), move.ravel() ** 2, curvature.size)
        length = np.sqrt(np.maximum(squares, 1e-12))
        self.direction = move / length[self.ridge]
        self.extra = self.direction * np.maximum(length / np.sqrt(curvature.ravel()) - 1, 0)[self.ridge]

    def stretch(self, rows: Any, moves: np.ndarray) -> np.ndarray:
        ridge = self.ridge[rows]
        return (
            moves
            + self.extra[rows] * np.bincount(ridge.ravel(), (self.direction[rows] * moves).ravel())[ridge]
        )


class EachOwn(Preconditioner):
    """For each problem, an object with a `stretch` and a `pull` of one vector."""

    def __init__(self, maps: Sequence[Any]) -> None:
        self.maps, self.numbers = maps, np.arange(len(maps))

    def stretch(self, rows: Any, moves: np.ndarray) -> np.ndarray:
        return np.array([self.maps[n].stretch(z) for n, z in zip(self.numbers[rows], moves, strict=True)])

    def pull(self, rows: Any, gradients: np.ndarray) -> np.ndarray:
        return np.array([self.maps[n].pull(g) for n, g in zip(self.numbers[rows], gradients, strict=True)])
