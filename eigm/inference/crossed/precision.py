"""The precision `H = I + L' Z' W Z L` of standardised effects, where `L` holds each group's covariance root.

The first group's levels share no answer, so they are eliminated. Scaled level by level, `H` is `[[I, C], [C', R]]`,
and what remains is `S = R - C'C`. It is inverted outright while it is small, as in MixedModels.jl, and else by
conjugate gradients with random probes, as in GPBoost.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from eigm.inference.crossed.design import Blocks, Design

# Inverting costs about `eliminated * remaining^2` operations, and iterating this many for each entry of `C`.
ALWAYS_INVERTED, ITERATING_COSTS, MOST_DENSE_ENTRIES = 2e9, 1e4, 3e7
MOST_FACTORED = 4000  # remaining effects, for an exact determinant
FEWEST_PROBES, MOST_PROBES, PROBED_ENTRIES = 8, 64, 4e6
SOLVED, PROBED = 1e-6, 1e-3  # the residual's share at which iteration stops
MOST_ITERATIONS = 2000


class Precision:
    def __init__(self, design: Design, gram: Blocks, roots: Sequence[np.ndarray]) -> None:
        self.design, self.roots = design, roots
        whole = {(g, h): _between(roots[g].T, own, roots[h].T) for (g, h), own in gram.items()}
        for g, root in enumerate(roots):
            whole[g, g] += np.eye(len(root))[:, :, None]
        first, rest = design.groups[0].size, design.starts[-1] - design.groups[0].size
        affordable = max(ALWAYS_INVERTED, ITERATING_COSTS * len(design.across.rows))
        self.is_exact = first * rest**2 <= affordable and first * rest <= MOST_DENSE_ENTRIES
        # By level, the inverse root of its diagonal block. Iteration needs the others' too, as its preconditioner.
        self.scales = [_inverse_root(whole[0, 0])]
        for h in range(1, len(roots)):
            left, right = design.pairs[0, h]
            across = whole[0, h] = _product(self.scales[0].take(left, axis=2), whole[0, h])
            if self.is_exact:
                self.scales.append(np.eye(len(roots[h])))
                continue
            shared = _sum_by(right, _product(_flipped(across), across), design.groups[h].levels)
            self.scales.append(_inverse_root(whole[h, h] - shared))
        scaled = self._rescaled(whole, self.scales)
        self._across = {key: own for key, own in scaled.items() if key[0] == 0 < key[1]}
        halved = {(g, h): own / 2 if g == h else own for (g, h), own in scaled.items() if g > 0}
        matrices = design.across.matrix(scaled), design.among_rest.matrix(halved)
        self._remaining = (_Inverted if self.is_exact else _Iterated)(*matrices)

    def _rescaled(self, blocks: Blocks, scales: Sequence[np.ndarray]) -> Blocks:
        """With the scales of all groups but the first applied on their sides."""
        if self.is_exact:
            return blocks
        scaled = {}
        for (g, h), own in blocks.items():
            left, right = self.design.pairs[g, h]
            own = _product(scales[g].take(left, axis=2), own) if g else own
            scaled[g, h] = _product(own, _flipped(scales[h].take(right, axis=2))) if h else own
        return scaled

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """`H^-1 vectors[size, count]`."""
        design, across = self.design, self._remaining.across
        first, rest = np.split(design.times(self.scales, vectors), [design.starts[1]])
        rest = self._remaining.solve(rest - across.T @ first)
        return design.times(list(map(_flipped, self.scales)), np.concatenate([first - across @ rest, rest]))

    def log_determinant(self) -> float:
        scaling = sum(np.log(np.diagonal(scale)).sum() for scale in self.scales)
        return self._remaining.log_determinant() - 2 * scaling

    def covariance(self) -> Blocks:
        """`H^-1` at the design's pairs."""
        design, scales = self.design, list(map(_flipped, self.scales))
        pulled, among_rest = self._remaining.inverse()
        blocks, own = design.among_rest.blocks(among_rest), np.eye(len(self.roots[0]))[:, :, None]
        for key, each in design.across.blocks(pulled).items():
            left = design.pairs[key][0]
            own = own + _sum_by(left, _product(each, _flipped(self._across[key])), design.groups[0].levels)
            blocks[key] = _product(-scales[0].take(left, axis=2), each)
        blocks[0, 0] = _product(_product(scales[0], own), self.scales[0])
        blocks = self._rescaled(blocks, scales)
        return {(g, h): (own + _flipped(own)) / 2 if g == h else own for (g, h), own in blocks.items()}

    def variances(self, covariance: Blocks) -> np.ndarray:
        """The variance of each answer's logit, from that `covariance`."""
        roots = self.roots
        return self.design.variances(
            {(g, h): _between(roots[g], own, roots[h]) for (g, h), own in covariance.items()}
        )


class _Inverted:
    """`S`, from `C` and half of `R`."""

    def __init__(self, across: Any, half: Any) -> None:
        self._places, self.across, upper = (across.coords, half.coords), across.toarray(), half.toarray()
        self._matrix = upper + upper.T - self.across.T @ self.across

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return self._inverse @ vectors if "_inverse" in vars(self) else np.linalg.solve(self._matrix, vectors)

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.inv(self._matrix)

    def log_determinant(self) -> float:
        return np.linalg.slogdet(self._matrix)[1]

    def inverse(self) -> tuple[np.ndarray, np.ndarray]:
        """`C S^-1` at the entries of `C`, and `S^-1` at those of `R`."""
        return (self.across @ self._inverse)[self._places[0]], self._inverse[self._places[1]]


class _Iterated:
    """The same where the diagonal blocks of `S` are the identity, so that only the rest of its inverse is probed."""

    def __init__(self, across: Any, half: Any) -> None:
        self.across, self._half = across, half
        self._transposed = across.T, half.T

    def _times(self, vectors: np.ndarray) -> np.ndarray:
        across, half = self._transposed
        return self._half @ vectors + half @ vectors - across @ (self.across @ vectors)

    def _iterate(self, vectors: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
        """Conjugate gradients on each column: the solutions, and each iteration's step and ratio of residuals."""
        solved, residual, direction = np.zeros_like(vectors), vectors.copy(), vectors.copy()
        size = start = _dot(residual, residual) + 1e-300
        history = []
        for _ in range(MOST_ITERATIONS):
            bent = self._times(direction)
            step = size / (_dot(direction, bent) + 1e-300)
            solved += step * direction
            residual -= step * bent
            size, before = _dot(residual, residual) + 1e-300, size
            history.append((step, size / before))
            if (size <= tolerance**2 * start + 1e-200).all():
                break
            direction = residual + size / before * direction
        return solved, np.array(history)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return self._iterate(vectors, SOLVED)[0]

    def _probes(self, count: int) -> np.ndarray:
        """Columns whose outer products add up to the identity on average. They are the same at every call."""
        size = self.across.shape[1]
        if size <= MOST_PROBES:
            return np.eye(size)
        return np.random.default_rng(0).choice([-1.0, 1.0], (size, count)) / np.sqrt(count)

    def log_determinant(self) -> float:
        across, size = self.across.tocsr(), self.across.shape[1]
        if size <= MOST_FACTORED:
            matrix = (self._half + self._transposed[1] - across.T @ across).toarray()
            return 2 * np.log(np.diagonal(np.linalg.cholesky(matrix))).sum()
        # Lanczos quadrature, on the tridiagonal matrix that the iteration implies. It is of `log(S) - (S - I)`, which
        # has the same trace and less noise.
        steps, ratios = self._iterate(self._probes(MOST_PROBES), PROBED)[1].transpose(1, 2, 0)
        at, lanczos = np.arange(steps.shape[1]), np.zeros((*steps.shape, steps.shape[1]))
        lanczos[:, at, at] = 1 / steps + np.pad((ratios / steps)[:, :-1], ((0, 0), (1, 0)))
        lanczos[:, at[1:], at[:-1]] = (np.sqrt(ratios) / steps)[:, :-1]
        nodes, axes = np.linalg.eigh(lanczos)
        return size * (axes[:, 0] ** 2 * (np.log(nodes) - nodes + 1)).sum(axis=1).mean()

    def inverse(self) -> tuple[np.ndarray, np.ndarray]:
        # With `N = I - S`, the inverse is `I + N + N S^-1 N`, and `N` is zero in the diagonal blocks.
        across, half = self.across, self._half
        probes = self._probes(int(np.clip(PROBED_ENTRIES / across.nnz, FEWEST_PROBES, MOST_PROBES)))
        moved = probes - self._times(probes)
        beyond = self._iterate(moved, PROBED)[0]
        pulled = across.data.copy()
        for left, right in zip((across @ beyond).T.copy(), probes.T.copy(), strict=True):
            pulled += left.take(across.row) * right.take(across.col)
        among = _dot(beyond[half.row].T, probes[half.col].T)
        diagonal = half.row == half.col
        among[diagonal] = 1 + _dot(beyond.T, moved.T)[half.row[diagonal]]
        return pulled, among


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)


# These take small matrices with their many instances last, `[rows, columns, instances]`.


def _flipped(blocks: np.ndarray) -> np.ndarray:
    return blocks.swapaxes(0, 1)


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a * b if len(b) == 1 else np.einsum("ijp,jkp->ikp", a, b)


def _between(left: np.ndarray, blocks: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ block @ right.T` for each."""
    return np.einsum(
        "ijk,kp->ijp",
        np.einsum("ia,jb->ijab", left, right).reshape(len(left), len(right), -1),
        blocks.reshape(-1, blocks.shape[2]),
    )


def _sum_by(level: np.ndarray, blocks: np.ndarray, levels: int) -> np.ndarray:
    return np.array([[np.bincount(level, entry, levels) for entry in row] for row in blocks])


def _inverse_root(blocks: np.ndarray) -> np.ndarray:
    """The inverse of each one's lower Cholesky factor."""
    rest, inverse = blocks.copy(), np.eye(len(blocks))[:, :, None] + np.zeros_like(blocks)
    for i in range(len(blocks)):
        factors = (rest[i + 1 :, i] / rest[i, i])[:, None]
        inverse[i + 1 :] -= factors * inverse[i]
        inverse[i] /= np.sqrt(rest[i, i])
        rest[i + 1 :] -= factors * rest[i]
    return inverse
