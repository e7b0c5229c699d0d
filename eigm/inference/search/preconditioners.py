"""What is known of a loss's curvature beforehand. `stretch` multiplies by the root of the inverse Hessian."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import numpy as np


class Blocks(NamedTuple):
    """A small dense Hessian within each row of coordinates `at[rows, k]`."""

    at: Any
    root: Any  # [rows, k, k]
    inverse_root: Any

    @classmethod
    def of(cls, at: np.ndarray, inverse_hessian: np.ndarray) -> Blocks:
        size, axes = np.linalg.eigh(np.nan_to_num(inverse_hessian))
        stretch = np.sqrt(np.clip(size, 1e-2, 1e3))[:, None, :]
        return cls(at, (axes * stretch) @ axes.swapaxes(1, 2), (axes / stretch) @ axes.swapaxes(1, 2))

    def _times(self, matrices: jax.Array, vector: jax.Array) -> jax.Array:
        return vector.at[self.at].set((matrices * vector[self.at][:, None]).sum(axis=2))

    def stretch(self, vector: jax.Array) -> jax.Array:
        return self._times(self.root, vector)

    def shrink(self, vector: jax.Array) -> jax.Array:
        return self._times(self.inverse_root, vector)


class Ridges(NamedTuple):
    """Directions that share no coordinate, along each of which the loss is nearly flat."""

    ridge: Any  # [size]: the ridge that each coordinate is part of
    direction: Any  # [size]: of length 1 within each ridge, and 0 outside them all
    factor: Any  # [ridges]

    @classmethod
    def of(cls, ridge: np.ndarray, move: np.ndarray, curvature: np.ndarray) -> Ridges:
        """From a `move` along each ridge, and the loss's curvature over that move."""
        length = np.sqrt(np.maximum(np.bincount(ridge, move**2, len(curvature)), 1e-12))
        return cls(ridge, move / length[ridge], np.maximum(length / np.sqrt(curvature), 1))

    def _scaled(self, factor: jax.Array, vector: jax.Array) -> jax.Array:
        along = jax.ops.segment_sum(self.direction * vector, self.ridge, len(factor))
        return vector + self.direction * ((factor - 1) * along)[self.ridge]

    def stretch(self, vector: jax.Array) -> jax.Array:
        return self._scaled(self.factor, vector)

    def shrink(self, vector: jax.Array) -> jax.Array:
        return self._scaled(1 / self.factor, vector)


Preconditioner = Blocks | Ridges
