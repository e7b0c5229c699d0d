"""The likelihood of `logit = offset + X weights + Z L u` with the standard normal effects `u` integrated out.

Both approximations put a normal site in each answer's place. Each call starts from the sites of the last.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from eigm.inference.crossed.design import Blocks, Design
from eigm.inference.crossed.precision import Precision
from eigm.inference.crossed.sites import Sites, chance, expanded_at, log_likelihoods, matched

MOST_SWEEPS = 200
ENTRIES_AT_ONCE = 1 << 20

Roots = Sequence[np.ndarray]  # by group, the lower Cholesky factor of its effects' covariance


class Answers(NamedTuple):
    y: np.ndarray
    weight: float  # of each log-likelihood
    offset: np.ndarray
    fixed: Any  # `X`, dense or sparse
    design: Design


class WeightPrior(NamedTuple):
    mean: np.ndarray
    precision: np.ndarray


@dataclass(frozen=True)
class Linearised:
    """The linear mixed model that some sites make."""

    answers: Answers
    sites: Sites
    roots: Roots
    gram: Blocks
    precision: Precision

    def gathered(self, by_answer: Any) -> np.ndarray:
        """`L' Z' by_answer`."""
        design = self.answers.design
        return design.times([root.T for root in self.roots], dense(design.transposed @ by_answer))

    def shift(self, effects: np.ndarray) -> np.ndarray:
        """`Z L effects`."""
        design = self.answers.design
        return design.matrix @ design.times(self.roots, effects)

    def effects_for(self, pull: np.ndarray) -> np.ndarray:
        return self.precision.solve(self.gathered(pull)[:, None])[:, 0]

    def absorbed(self, columns: Any) -> tuple[np.ndarray, np.ndarray]:
        """The effects that take up a unit of each of `columns[answers, count]`, and the information left on those."""
        weighted = columns * self.sites.precision[:, None]
        pulls = self.gathered(weighted)
        effects = self.precision.solve(pulls)
        return effects, dense(columns.T @ weighted) - pulls.T @ effects

    def variances_along(self, weights: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Each logit's variance from independent moves of the weights and effects, one in each column."""
        fixed = self.answers.fixed
        return row_squares(
            lambda some: fixed @ weights[:, some] + self.shift(effects[:, some]), len(weights), fixed.shape[0]
        )

    def joint_mean(self, prior: WeightPrior) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The weights, a root of their covariance, the effects, and how those move along that root."""
        fixed, pull = self.answers.fixed, self.sites.pull - self.sites.precision * self.answers.offset
        follow, information = self.absorbed(fixed)
        root = np.linalg.inv(np.linalg.cholesky(information + prior.precision)).T
        slope = fixed.T @ pull - follow.T @ self.gathered(pull) + prior.precision @ prior.mean
        weights = root @ (root.T @ slope)
        return weights, root, self.effects_for(pull) - follow @ weights, -follow @ root


class Posterior(NamedTuple):
    linearised: Linearised
    weights: np.ndarray
    effects: np.ndarray  # standardised, as the next two are
    covariances: list[np.ndarray]  # by group, [columns, columns, levels]
    # By group, the log-likelihood's gradient in `S`, for the covariance `L S L'`.
    by_covariance: list[np.ndarray]
    by_weight: np.ndarray  # its gradient in the weights, or nothing where they are integrated out
    weight_root: np.ndarray  # of their covariance, or nothing where they are not

    def effect_covariances(self) -> list[np.ndarray]:
        """The `covariances` of `L u`."""
        pairs = zip(self.linearised.roots, self.covariances, strict=True)
        return [np.einsum("ia,abl,jb->ijl", root, own, root) for root, own in pairs]


class Marginal:
    def __init__(self, answers: Answers) -> None:
        self.answers, self._effects = answers, np.zeros(answers.design.starts[-1])
        self._last: Any = None
        self._expand_at(np.zeros(len(answers.y)))

    def _expand_at(self, logit: np.ndarray) -> None:
        self._logit, self._sites = logit, expanded_at(logit, self.answers.y, self.answers.weight)

    def _linearised(self, roots: Roots) -> Linearised:
        """Under the present sites. A call often begins with those of the last, or with its roots too."""
        design, last, self._last = self.answers.design, self._last, None
        gram = last.gram if last is not None and last.sites is self._sites else None
        if gram is None or not all(map(np.array_equal, roots, last.roots)):
            del last  # on a large log, two do not fit in memory
            gram = gram or design.gram(self._sites.precision)
            last = Linearised(self.answers, self._sites, roots, gram, Precision(design, gram, roots))
        self._last = last
        return last

    def rough_weights(self, roots: Roots, prior: WeightPrior) -> np.ndarray:
        """Near the joint mode of weights and effects, where both approximations can start."""
        *_, offset, fixed, _ = self.answers
        for _ in range(2):
            linearised = self._linearised(roots)
            weights, _, self._effects, _ = linearised.joint_mean(prior)
            logit = offset + fixed @ weights + linearised.shift(self._effects)
            self._expand_at(np.clip(logit, -5, 5))
        return weights

    def _mode(self, weights: np.ndarray, roots: Roots, tolerance: float) -> np.ndarray:
        """The logits at the most probable effects, by Newton's method."""
        y, weight, offset, fixed, _ = self.answers
        base = offset + fixed @ weights

        def height(logit: np.ndarray, effects: np.ndarray) -> float:
            return weight * log_likelihoods(logit, y).sum() - (effects**2).sum() / 2

        for _ in range(MOST_SWEEPS):
            linearised = self._linearised(roots)
            effects = linearised.effects_for(self._sites.pull - self._sites.precision * base)
            logit = base + linearised.shift(effects)
            if (moved := np.abs(logit - self._logit).max()) > 1:  # only so long a step can overshoot
                last = base + linearised.shift(self._effects)
                to_beat = height(last, self._effects)
                while height(logit, effects) < to_beat and np.abs(logit - last).max() > 0.1:
                    logit, effects = (logit + last) / 2, (effects + self._effects) / 2
            self._effects = effects
            self._expand_at(logit)
            if moved < tolerance:
                break
        return logit

    def log_likelihood(self, weights: np.ndarray, roots: Roots) -> float:
        """By Laplace's method."""
        self._expand_at(self._logit)
        logit = self._mode(weights, roots, 1e-2)
        volume = self._linearised(roots).precision.log_determinant()
        fit = self.answers.weight * log_likelihoods(logit, self.answers.y).sum()
        return float(fit - ((self._effects**2).sum() + volume) / 2)

    def by_laplace(self, weights: np.ndarray, roots: Roots, tolerance: float) -> Posterior:
        """`tolerance` is the last move of any logit, whose square is about the error."""
        y, weight, _, fixed, design = self.answers
        p, effects = chance(self._mode(weights, roots, tolerance)), self._effects
        linearised = self._linearised(roots)
        covariance, precision = linearised.precision.covariance(), self._sites.precision
        # The determinant depends on each logit through its site's precision, and the mode moves with the parameters.
        skew = linearised.precision.variances(covariance) * precision * (p - 0.5)
        skewed = linearised.effects_for(skew)
        by_weight = fixed.T @ (weight * (y - p) + skew - precision * linearised.shift(skewed))
        covariances = [covariance[g, g] for g in range(len(roots))]
        gradients = map(
            _by_covariance, design.split(effects), design.split(effects + 2 * skewed), covariances
        )
        return Posterior(
            linearised, weights, effects, covariances, list(gradients), by_weight, np.zeros((0, 0))
        )

    def by_propagation(self, prior: WeightPrior, roots: Roots, tolerance: float) -> Posterior:
        """Expectation propagation, with the weights integrated out too. `tolerance` is the sites' mean last change."""
        y, weight, offset, fixed, design = self.answers
        step, moved = 1.0, np.inf
        for _ in range(MOST_SWEEPS):
            linearised = self._linearised(roots)
            covariance = linearised.precision.covariance()
            weights, root, effects, follow = linearised.joint_mean(prior)
            mean, variance = (
                offset + fixed @ weights + linearised.shift(effects),
                linearised.precision.variances(covariance),
            )
            variance += linearised.variances_along(root, follow)
            new = matched(self._sites, mean, variance, y, weight)
            change = new.pull - self._sites.pull - (new.precision - self._sites.precision) * mean
            before, moved = moved, np.abs(change).mean() / weight
            step /= 1 + (moved > before)
            self._sites = Sites(
                *(old + step * (own - old) for old, own in zip(self._sites, new, strict=True))
            )
            self._effects, self._logit = effects, mean
            if moved < tolerance:
                break
        covariances = [
            covariance[g, g] + np.einsum("ilw,jlw->ijl", own, own)
            for g, own in enumerate(design.split(follow))
        ]
        gradients = map(_by_covariance, design.split(effects), design.split(effects), covariances)
        return Posterior(linearised, weights, effects, covariances, list(gradients), np.zeros(0), root)


def _by_covariance(effects: np.ndarray, partners: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    squares = np.einsum("il,jl->ij", effects, partners)
    return ((squares + squares.T) / 2 + covariance.sum(axis=2) - effects.shape[1] * np.eye(len(effects))) / 2


def row_squares(columns: Callable[[slice], np.ndarray], count: int, rows: int) -> np.ndarray:
    """Each row's sum of squares, in a matrix whose `count` columns are made a few at a time."""
    total, width = np.zeros(rows), max(ENTRIES_AT_ONCE // rows, 1)
    for first in range(0, count, width):
        part = columns(slice(first, first + width))
        total += np.einsum("ij,ij->i", part, part)
    return total


def dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
