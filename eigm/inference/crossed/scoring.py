"""Fisher scoring of a `Marginal`, and the curvature at its optimum.

Expectation propagation and random probes give a gradient and no loss to compare, which rules out a line search.
The average information of Gilmour, Thompson and Cullis (1995) is close enough to the Hessian to need none.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from eigm.inference import progress
from eigm.inference.crossed.marginal import Answers, Marginal, Posterior, WeightPrior
from eigm.inference.crossed.spreads import Spreads
from eigm.inference.devices.work import work

REMEMBERED = 4  # moves whose change of gradient corrects the information
LONGEST_SHIFT = 4.0  # of any logit, by one move of the weights
WEIGHT_NUDGE, SPREAD_NUDGE = 0.02, 0.003  # of a standard error, and of the spread
FLATTEST = 1e-3  # curvature, as a share of the information
# The sites alone give the weights' curvature, within 1% where each effect has this many answers, and for many weights.
ENOUGH_ANSWERS, MOST_NUDGED = 20, 24
LEAST_GAIN = 2e-4  # in log-likelihood, of an approximate gradient


class Point(NamedTuple):
    weights: np.ndarray
    spreads: np.ndarray  # their vector
    effects: np.ndarray
    weight_covariance: np.ndarray  # given the spreads; empty unless the weights are integrated out


class Optimum(NamedTuple):
    point: Point
    moves: Point  # each with a last axis of independent errors, in which the search's vector moves by one deviation
    effect_covariances: list[np.ndarray]  # by group, given that vector: [columns, columns, levels]
    log_likelihood: float
    steps: int
    converged: bool


class Scoring:
    """With priors the weights are integrated out. Without them they lead the vector, before the spreads."""

    def __init__(self, answers: Answers, spreads: Spreads, prior: WeightPrior) -> None:
        self.marginal, self.spreads, self.prior = Marginal(answers), spreads, prior
        self.weights = 0 if spreads.has_priors else answers.fixed.shape[1]

    def evaluate(self, x: np.ndarray, coarseness: float) -> tuple[Posterior, np.ndarray]:
        """The posterior and the gradient, whose error grows with `coarseness`, from 0 to 1."""
        spreads, (weights, own) = self.spreads, np.split(x, [self.weights])
        roots = spreads.roots(own)
        if spreads.has_priors:
            posterior = self.marginal.by_propagation(self.prior, roots, 1e-6 * 3000**coarseness)
        else:
            posterior = self.marginal.by_laplace(weights, roots, 3e-3 * 100**coarseness)
        by_spread = [2 * (posterior.by_covariance[g] * move).sum() for g, move in spreads.directions(roots)]
        return posterior, np.r_[
            posterior.by_weight, by_spread - spreads.prior_precision * (own - spreads.start)
        ]

    def information(self, posterior: Posterior) -> np.ndarray:
        linearised, (*_, fixed, design) = posterior.linearised, self.marginal.answers
        directions, effects = self.spreads.directions(linearised.roots), design.split(posterior.effects)
        changes = np.zeros((len(posterior.effects), len(directions)))
        bends = np.diag(self.spreads.prior_precision + 1e-6)
        for at, (g, move) in enumerate(directions):
            design.split(changes)[g][:, :, at] = (move + move.T) @ effects[g]
        # A covariance is quadratic in its root, which near a spread of 0 is all the curvature that there is.
        for g in range(len(effects) * (not self.spreads.has_priors)):
            root, own = linearised.roots[g], [at for at, each in enumerate(directions) if each[0] == g]
            inverse, moves = np.linalg.inv(root), np.array([root @ directions[at][1] for at in own])
            slopes, axes = np.linalg.eigh(inverse.T @ posterior.by_covariance[g] @ inverse)
            falling = (axes * np.maximum(-2 * slopes, 0)) @ axes.T
            bends[np.ix_(own, own)] += np.einsum("aij,ik,bkj->ab", moves, falling, moves) if own else 0
        of_spreads = linearised.absorbed(linearised.shift(changes))[1] / 2 + bends
        if self.spreads.has_priors:
            return of_spreads
        return block_diag(linearised.absorbed(fixed)[1] + 1e-9 * self.prior.precision, of_spreads)

    def rough_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights and their information, near the priors' centre for the spreads."""
        roots = self.spreads.roots(self.spreads.start)
        self.marginal.rough_weights(roots, self.prior)
        posterior = self.marginal.by_propagation(self.prior, roots, 1e-2)
        return posterior.weights, posterior.linearised.absorbed(self.marginal.answers.fixed)[1]

    def given(self, roots: list[np.ndarray]) -> Optimum:
        """The weights and effects, were these roots known."""
        self.marginal.rough_weights(roots, self.prior)
        posterior = self.marginal.by_propagation(self.prior, roots, 1e-4)
        point = self._estimates(posterior)
        return Optimum(
            point,
            Point(*(np.zeros((*own.shape, 0)) for own in point)),
            posterior.effect_covariances(),
            np.nan,
            0,
            True,
        )

    def _limited(self, x: np.ndarray, step: np.ndarray) -> np.ndarray:
        weights, own = np.split(step, [self.weights])
        shift = np.abs(self.marginal.answers.fixed @ weights).max() / LONGEST_SHIFT if self.weights else 0
        return step / max(
            1, shift, (np.abs(own) / self.spreads.longest_moves(x[self.weights :])).max(initial=0)
        )

    def climb(self, least_gain: float, max_steps: int) -> Optimum:
        start = self.spreads.start
        x = np.r_[self.marginal.rough_weights(self.spreads.roots(start), self.prior)[: self.weights], start]
        posterior, gradient = self.evaluate(x, coarseness := 1.0)
        if self.spreads.has_priors or not posterior.linearised.precision.is_exact:
            least_gain = max(least_gain, LEAST_GAIN)
        secants: list[tuple[np.ndarray, np.ndarray]] = []
        steps = 1
        while True:
            information = curvature = self.information(posterior)
            for move, change in secants[-REMEMBERED:]:
                bent = curvature @ move
                curvature = (
                    curvature
                    + np.outer(change, change) / (change @ move)
                    - np.outer(bent, bent) / (bent @ move)
                )
            step = np.linalg.solve(curvature, gradient)
            gain = gradient @ step / 2
            if (converged := gain <= least_gain and not coarseness) or steps >= max_steps or work().abandoned:
                break
            step, coarseness = self._limited(x, step), float(np.clip(np.log10(gain + 1e-300) / 4 + 0.5, 0, 1))
            while True:
                del posterior  # on a large log, two do not fit in memory
                (posterior, there), steps = self.evaluate(x + step, coarseness), steps + 1
                progress.report(f"{steps:,} passes over the answers")
                # Where the slope has turned round so far, the move has lost height.
                if there @ step >= -gradient @ step or gain <= least_gain or steps >= max_steps:
                    break
                step, gain = step / 3, gain / 3
            if (gradient - there) @ step > 0.02 * step @ information @ step:
                secants.append((step, gradient - there))
            x, gradient = x + step, there
        centre, covariances = self._estimates(posterior), posterior.effect_covariances()
        fixed = self.marginal.answers.fixed
        follow = (
            posterior.linearised.absorbed(fixed)[0] if self.weights else np.zeros((len(centre.effects), 0))
        )
        del posterior
        roots = self.spreads.roots(centre.spreads)
        moves = self._moves(
            x, gradient, information, centre, -self.marginal.answers.design.times(roots, follow)
        )
        log_likelihood = self.marginal.log_likelihood(centre.weights, roots)
        return Optimum(centre, moves, covariances, log_likelihood, steps, bool(converged))

    def _moves(
        self, x: np.ndarray, gradient: np.ndarray, information: np.ndarray, centre: Point, follow: np.ndarray
    ) -> Point:
        """From nudging the optimum `x`. The effects `follow[size, weights]` the weights that are in it."""
        # Along the `basis`, the information is the identity and the Hessian is near it.
        basis, hessian, count = np.linalg.inv(np.linalg.cholesky(information)).T, np.eye(len(x)), self.weights
        slopes = Point(*(np.zeros((*own.shape, len(x))) for own in centre))
        slopes.weights[:count], slopes.effects[:, :count] = (
            basis[:count][: len(centre.weights)],
            follow @ basis[:count, :count],
        )
        is_sparse = len(self.marginal.answers.y) < ENOUGH_ANSWERS * len(centre.effects)
        first = 0 if is_sparse and count <= MOST_NUDGED else count
        reach = SPREAD_NUDGE * np.minimum(self.spreads.longest_moves(centre.spreads), 1)
        for at in range(first, len(x)):
            length = WEIGHT_NUDGE if at < count else 1 / np.max(np.abs(basis[count:, at]) / reach, initial=2)
            there, slope = self.evaluate(x + length * basis[:, at], 0.0)
            hessian[:, at] = basis.T @ (gradient - slope) / length
            for own, new, old in zip(slopes, self._estimates(there), centre, strict=True):
                own[..., at] = (new - old) / length
            del there
        hessian[first:, :first] = hessian[:first, first:].T
        bends, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        return Point(*(own @ (axes / np.sqrt(np.maximum(bends, FLATTEST))) for own in slopes))

    def _estimates(self, posterior: Posterior) -> Point:
        roots, root = posterior.linearised.roots, posterior.weight_root
        effects = self.marginal.answers.design.times(roots, posterior.effects)
        return Point(posterior.weights, self.spreads.vector(roots), effects, root @ root.T)
