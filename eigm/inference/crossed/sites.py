"""Normal stand-ins for each answer's likelihood, as a function of its logit."""

from typing import Any, NamedTuple

import numpy as np

from eigm.inference.quadrature import normal_rule

AT_ONCE = 1 << 13  # answers, so that their nodes stay in the processor's cache
NODES_BY_VARIANCE = ((0.1, 3), (0.5, 5), (2.0, 9), (np.inf, 31))
LEAST_PRECISION = 1e-12


class Sites(NamedTuple):
    """Each log-likelihood is taken to be `pull * logit - precision * logit^2 / 2`, and a constant."""

    precision: np.ndarray
    pull: np.ndarray


def chance(logit: np.ndarray) -> np.ndarray:
    """The logistic function, several times as fast as SciPy's."""
    odds = np.exp(np.minimum(logit, 700))
    odds /= odds + 1
    return odds


def log_likelihoods(logit: np.ndarray, y: Any) -> np.ndarray:
    return y * logit - np.maximum(logit, 0) - np.log(1 + np.exp(-np.abs(logit)))


def expanded_at(logit: np.ndarray, y: np.ndarray, weight: float) -> Sites:
    """Laplace's sites, for answers whose log-likelihoods count `weight` times."""
    p = chance(logit)
    precision = weight * p * (1 - p)
    return Sites(precision, weight * (y - p) + precision * logit)


def matched(sites: Sites, mean: np.ndarray, variance: np.ndarray, y: np.ndarray, weight: float) -> Sites:
    """A step of expectation propagation (Minka 2001), from each logit's posterior under the present `sites`.

    A new site gives its logit the mean and variance that the answer itself would, given all other sites.
    """
    new = Sites(np.empty(len(y)), np.empty(len(y)))
    variance = np.clip(variance, 0, 0.95 / np.maximum(sites.precision, LEAST_PRECISION))
    rule = np.searchsorted([most for most, _ in NODES_BY_VARIANCE], variance)
    for number, (_, nodes) in enumerate(NODES_BY_VARIANCE):
        (points, shares), own = normal_rule(nodes), np.flatnonzero(rule == number)
        for at in np.split(own, range(AT_ONCE, len(own), AT_ONCE)):
            precision, centre, spread = sites.precision[at], mean[at], variance[at]
            slope, moves = sites.pull[at] - precision * centre, points * np.sqrt(spread)
            logit = centre + moves
            heights = weight * log_likelihoods(logit, y[at]) - moves * (slope - precision * moves / 2)
            mass = shares[:, None] * np.exp(heights - heights.max(axis=0))
            mass /= mass.sum(axis=0)
            p = chance(logit)
            first, second = (mass * p).sum(axis=0), (mass * p * p).sum(axis=0)
            # The derivatives of the answer's log-likelihood in the mean of the cavity, which lacks its site.
            score, bend = weight * (y[at] - first), weight * (first - second - weight * (second - first**2))
            cavity = spread / (1 - precision * spread)
            bend = np.maximum(bend, LEAST_PRECISION)
            new.precision[at] = precision = bend / np.maximum(1 - cavity * bend, 0.05)
            new.pull[at] = score + precision * (centre + cavity * (score - slope))
    return new
