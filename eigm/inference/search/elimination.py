"""The exact covariance of a few coordinates of an optimum, with all the others free to follow them.

That is the inverse of a Schur complement, and takes one solve with the others' Hessian for each of the few. Block
conjugate gradients do those together, from products with the Hessian alone.
"""

from collections.abc import Callable

import numpy as np

from eigm.inference.search.curvature import inverse_root

# Stop once a further step would raise no variance by this share. Later steps add up to more, so standard errors end
# within about 2% of their limit.
LEAST_GAIN = 1e-3
MOST_ROUNDS = 40


class Elimination:
    """Ask for `directions`, `absorb` the Hessian's products with them, and repeat until there are none.

    Args:
        few: The coordinates.
        columns: The Hessian's rows for them, `[few, size]`.
        roughly_inverse: A rough inverse of the Hessian among the others, for `[k, size]`. It gives 0 elsewhere.
        first: Directions among the others to begin with. They should span any ridge that the rough inverse misses,
            or the little that each step gains along it would pass for convergence.
    """

    def __init__(
        self,
        few: np.ndarray,
        columns: np.ndarray,
        roughly_inverse: Callable[[np.ndarray], np.ndarray],
        first: np.ndarray,
    ) -> None:
        self._few, self._precondition, self._rounds = few, roughly_inverse, 0
        self._first = first
        self._schur, self._residual = columns[:, few], columns.copy()
        self._follow = np.zeros_like(columns)  # how the others move with each of the few
        # Directions that are orthonormal under the Hessian, and its products with them.
        self._basis, self._products = np.zeros((2, 0, columns.shape[1]))

    def directions(self) -> np.ndarray:
        """`[k, size]`, each with 1 as its largest entry."""
        if not self._rounds and len(self._first) and len(self._few):
            return self._first / np.abs(self._first).max(axis=1, keepdims=True)
        residual = inverse_root(self._schur).T @ self._residual  # of combinations with unit variance
        steps = self._precondition(residual)
        gains, mixes = np.linalg.eigh(steps @ residual.T)
        steps = mixes.T[(gains > LEAST_GAIN) & (self._rounds < MOST_ROUNDS)] @ steps
        steps -= steps @ self._products.T @ self._basis
        return steps / np.abs(steps).max(axis=1, keepdims=True)

    def absorb(self, directions: np.ndarray, products: np.ndarray) -> None:
        sizes, axes = np.linalg.eigh((directions @ products.T + products @ directions.T) / 2)
        curved = sizes > 1e-7 * sizes.max(initial=0)
        scaled = (axes[:, curved] / np.sqrt(sizes[curved])).T
        basis, products = scaled @ directions, scaled @ products
        along = self._residual @ basis.T
        self._schur = self._schur - along @ along.T
        self._follow -= along @ basis
        self._residual -= along @ products
        self._basis, self._products = np.vstack([self._basis, basis]), np.vstack([self._products, products])
        self._rounds += 1 if curved.any() else MOST_ROUNDS

    @property
    def spread(self) -> np.ndarray:
        """Of the few, and of the others as far as they follow."""
        moves = self._follow.copy()
        moves[:, self._few] = np.eye(len(self._few))
        return inverse_root(self._schur).T @ moves
