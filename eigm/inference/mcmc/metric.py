"""A posterior's rough covariance, as a scale for each coordinate and a few stretched directions.

It is NUTS's inverse mass matrix, and gives the slice sampler its directions. The stretched directions are the
ridges (all abilities against all difficulties, say), which a diagonal misses and a dense matrix pays the square
of the size for.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from eigm.inference.search.curvature import NUDGE, Gradient

LARGEST_EXACT = 1000  # up to this size the whole Hessian is taken, at one gradient a coordinate
MOST_PROBES = 400  # gradients spent on a larger one
FLATTEST = 2e-3  # the least curvature believed at the mode, where 1 is typical
PRIOR_DRAWS = 10  # what the previous metric is worth against new draws
LARGEST_IN_FULL = 25_000  # coordinates


def affordable(count: int, size: int) -> int:
    """How many vectors of `size` to work with, of a wanted `count`, lest they cost far more than the gradients."""
    return max(count * LARGEST_IN_FULL // max(size, LARGEST_IN_FULL), count // 16)


class Metric(NamedTuple):
    """The map `x = scale * (w + axes' ((stretch - 1) * axes w))` from about standard normal `w`."""

    scale: Any  # [size]
    axes: Any  # [rank, size], orthonormal
    stretch: Any  # [rank]

    def _stretched(self, vectors: Any, power: int) -> Any:
        return vectors + (vectors @ self.axes.T * (self.stretch**power - 1)) @ self.axes

    def position(self, w: Any) -> Any:
        return self.scale * self._stretched(w, 1)

    def standardise(self, x: Any) -> Any:
        return self._stretched(x / self.scale, -1)

    def pull_back(self, gradient: Any) -> Any:
        """A gradient by `x` as a gradient by `w`."""
        return self._stretched(gradient * self.scale, 1)

    def covariance_times(self, vectors: Any) -> Any:
        return self.position(self.pull_back(vectors))

    def precision_among(self, coordinates: np.ndarray) -> np.ndarray:
        """The inverse covariance of some coordinates, given the rest."""
        axes, scale = self.axes[:, coordinates], self.scale[coordinates]
        return (np.eye(len(scale)) + axes.T * (self.stretch**-2 - 1) @ axes) / np.outer(scale, scale)

    def strongest(self, rank: int) -> Metric:
        """With exactly `rank` axes: those that differ most from no stretch."""
        kept = np.argsort(-np.abs(np.log(self.stretch)))[:rank]
        missing = rank - len(kept)
        axes = np.pad(self.axes[kept], ((0, missing), (0, 0)))
        return Metric(self.scale, axes, np.pad(self.stretch[kept], (0, missing), constant_values=1))


def _bounded(hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The curvatures, made positive, and their axes as rows."""
    curvature, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    return np.maximum(np.abs(curvature), FLATTEST), axes.T


def from_curvature(gradient: Gradient, mode: np.ndarray, rng: np.random.Generator) -> Metric:
    """Laplace's approximation. The scale takes what it can, so that few axes have much stretch left."""
    if len(mode) > LARGEST_EXACT:
        return _from_probes(gradient, mode, rng)
    nudged = np.array([gradient(x) for x in mode + NUDGE * np.eye(len(mode))])
    curvature, axes = _bounded((nudged - gradient(mode)) / NUDGE)
    scale = ((1 / curvature) @ axes**2 / (curvature @ axes**2)) ** 0.25
    axes = axes * scale
    curvature, axes = np.linalg.eigh(axes.T * curvature @ axes)
    return Metric(scale, axes.T, curvature**-0.5)


def _from_probes(gradient: Gradient, mode: np.ndarray, rng: np.random.Generator) -> Metric:
    """The same within the subspace in which Lanczos's iteration finds the extremes."""
    basis = np.zeros((affordable(MOST_PROBES, len(mode)), len(mode)))
    products, at_mode, probe = np.zeros_like(basis), gradient(mode), rng.normal(size=len(mode))
    for i in range(len(basis)):
        probe = probe + 1e-4 * rng.normal(size=len(mode))  # so that repeated eigenvalues do not end it
        for _ in range(2):
            probe -= basis[:i] @ probe @ basis[:i]
        basis[i] = probe / np.linalg.norm(probe)
        probe = products[i] = (gradient(mode + NUDGE * basis[i]) - at_mode) / NUDGE
    curvature, axes = _bounded(products @ basis.T)
    return Metric(np.ones(len(mode)), axes @ basis, curvature**-0.5)


def from_draws(draws: np.ndarray, gradients: np.ndarray, previous: Metric) -> Metric:
    """The geometric mean of the draws' covariance and the inverse covariance of their gradients.

    For a normal target both are the covariance, and their errors cancel, so far fewer draws are needed than
    for either alone. `draws` and `gradients` are `[count, size]`.
    """
    draws, gradients = draws - draws.mean(axis=0), gradients - gradients.mean(axis=0)
    spread, steepness = (
        (each**2).sum(axis=0) + PRIOR_DRAWS * previous.scale**power
        for each, power in ((draws, 2), (gradients, -2))
    )
    scale = (spread / steepness) ** 0.25
    draws, gradients, previous = (
        draws / scale,
        gradients * scale,
        previous._replace(scale=previous.scale / scale),
    )
    seen = np.concatenate([draws, gradients, previous.axes * previous.scale])
    basis = np.eye(len(scale)) if len(seen) >= len(scale) else np.linalg.qr(seen.T)[0].T
    before = previous.covariance_times(basis) @ basis.T
    draws, gradients = draws @ basis.T, gradients @ basis.T
    # With fewer draws than coordinates, the two span different subspaces, which would pass for stretch.
    weight = max(PRIOR_DRAWS, (len(scale) - len(draws)) / 4)
    root = np.linalg.cholesky(gradients.T @ gradients + weight * np.linalg.inv(before))
    size, axes = np.linalg.eigh(root.T @ (draws.T @ draws + weight * before) @ root)
    half = np.linalg.solve(root.T, axes * np.abs(size) ** 0.25)
    variance, axes = np.linalg.eigh(half @ half.T)
    return Metric(scale, axes.T @ basis, np.sqrt(np.maximum(variance, 1e-12)))
