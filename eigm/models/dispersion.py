"""How much less noisy partial credit is than an outcome of 0 or 1."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from eigm.data.responses import Responses
from eigm.fitting.jobs import Job, estimate
from eigm.inference.methods import MAP
from eigm.inference.quadrature import normal_rule
from eigm.scoring.scorer import Scorer

LEAST_DISPERSION = 0.05


def estimate_dispersion(model: Any, log: Responses, **first_fit: Any) -> float:
    """`phi = 1 - mean(y (1 - y)) / mean(p (1 - p))`, by which a model divides each answer's log-likelihood.

    It is the model's own `dispersion` if that is given, and 1 where every outcome is 0 or 1. Otherwise `p`
    comes from a fit with the settings `first_fit`, averaged over what it does not know of the learner's ability.
    """
    if model.dispersion is not None:
        return float(model.dispersion)
    partial = (
        float(log.processes.sum(log.correct.sum() - np.einsum("i,i", log.correct, log.correct)))
        / log.total_answers
    )
    if partial <= 0:
        return 1.0
    traced = Scorer(estimate(Job(replace(model, dispersion=1.0, **first_fit), log, MAP()), 0)).trace_answers(
        log, only=("p_correct", "ability", "ability_sd")
    )
    centre, deviation = logit(traced["p_correct"]), traced["ability_sd"]
    points, weights = normal_rule(5)
    chances = (expit(centre + point * deviation) for point in points[:, 0])
    variance = sum(
        weight * log.processes.mean(p * (1 - p)) for weight, p in zip(weights, chances, strict=True)
    )
    return max(1 - partial / float(variance), LEAST_DISPERSION)
