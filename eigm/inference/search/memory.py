"""What a quasi-Newton search has learned of each problem's inverse Hessian.

Both kinds take the `rows` of the problems that moved, with `[rows, size]` arrays, and start as the identity.
The products are `einsum`s, since BLAS's threads would compete with XLA's.
"""

from typing import Any

import numpy as np

REMEMBERED = 12


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("pn,pn->p", first, second)


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("pmn,pn->pm", matrices, vectors)


class BFGS:
    def __init__(self, count: int, size: int) -> None:
        self.inverse = np.tile(np.eye(size), (count, 1, 1))

    def learn(self, rows: Any, moved: np.ndarray, changed: np.ndarray) -> None:
        """Take in a move and the gradient's change over it. Their product is positive."""
        rate, pulled = 1 / dot(moved, changed)[:, None], times(self.inverse[rows], changed)
        other = rate * ((1 + rate * dot(changed, pulled)[:, None]) * moved / 2 - pulled)
        self.inverse[rows] += np.stack([moved, other], axis=2) @ np.stack([other, moved], axis=1)

    def scale(self, rows: Any, gradient: np.ndarray) -> np.ndarray:
        return times(self.inverse[rows], gradient)


class LimitedBFGS:
    """In the compact form, which takes a few products where the two-loop recursion takes fifty."""

    def __init__(self, count: int, size: int) -> None:
        # Rings, with the oldest overwritten.
        self.moves, self.changes = np.zeros((2, count, REMEMBERED, size))
        self.learned, self.guess = np.zeros(count, int), np.ones((count, 1))
        # Each move's product with its own and each later change, and the changes' products with each other.
        self.crossed = np.tile(np.eye(REMEMBERED), (count, 1, 1))
        self.squares = np.zeros_like(self.crossed)

    def learn(self, rows: Any, moved: np.ndarray, changed: np.ndarray) -> None:
        each, at = np.arange(len(self.learned))[rows], self.learned[rows] % REMEMBERED
        self.moves[each, at], self.changes[each, at] = moved, changed
        self.crossed[each, at] = 0
        self.crossed[each, :, at] = times(self.moves[rows], changed)
        self.squares[each, at] = self.squares[each, :, at] = times(self.changes[rows], changed)
        self.guess[rows, 0] = self.crossed[each, at, at] / self.squares[each, at, at]
        self.learned[rows] += 1

    def scale(self, rows: Any, gradient: np.ndarray) -> np.ndarray:
        moves, changes, crossed, guess = (
            a[rows] for a in (self.moves, self.changes, self.crossed, self.guess)
        )
        inverse = np.linalg.inv(crossed)
        of_changes = times(inverse, times(moves, gradient))
        left = times(self.squares[rows], of_changes) - times(changes, gradient)
        of_moves = times(inverse.swapaxes(1, 2), crossed.diagonal(0, 1, 2) * of_changes + guess * left)
        rest = gradient - np.einsum("pm,pmn->pn", of_changes, changes)
        return guess * rest + np.einsum("pm,pmn->pn", of_moves, moves)
