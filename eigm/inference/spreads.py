"""What not knowing a normal prior's spread adds to the variances of its members and of their mean."""

import numpy as np
from scipy.special import softmax

STEPS = np.linspace(-5, 5, 41)  # of the spread's logarithm, in its rough standard errors


def added_variances(
    offsets: np.ndarray,
    variances: np.ndarray,
    of_mean: float,
    spread: float,
    doubt: float,
    prior: tuple[float, float],
) -> tuple[np.ndarray, float, float]:
    """The gains of each member and of the mean, and the mean square error of the spread's logarithm.

    Each member's evidence is taken to be normal and its own, so that the spread's posterior is a sum over a grid.

    Args:
        offsets: The members' estimates less the mean's.
        variances, of_mean: Theirs and the mean's, given the `spread`. A mean that is held has 0.
        doubt: The rough variance of the spread's logarithm.
        prior: That logarithm's mean and precision.
    """
    # A member's variance is `u spread^2 + u^2 of_mean`, where `u` is the prior's share in its estimate.
    shrunk = 2 * variances / (spread**2 + np.sqrt(spread**4 + 4 * of_mean * variances))
    shrunk = np.clip(shrunk, 1e-9, 1 - 1e-6)
    noise, seen = spread**2 * shrunk / (1 - shrunk), offsets / (1 - shrunk)
    moves = STEPS * min(np.sqrt(doubt), 1)
    squares = (spread * np.exp(moves))[:, None] ** 2
    weight, at_estimate = 1 / (squares + noise), len(STEPS) // 2
    heights = -prior[1] * (np.log(spread) + moves - prior[0]) ** 2 / 2
    mean = mean_variance = np.zeros((len(moves), 1))
    if of_mean:
        from_elsewhere = max(1 / of_mean - weight[at_estimate].sum(), 0)
        mean_variance = 1 / (weight.sum(axis=1, keepdims=True) + from_elsewhere)
        mean = (weight @ seen)[:, None] * mean_variance
        heights += (np.log(mean_variance) - from_elsewhere * mean**2)[:, 0] / 2
    chances = softmax(heights + (np.log(weight) - weight * (seen - mean) ** 2).sum(axis=1) / 2)

    def gain(estimate: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return np.maximum(
            chances @ (variance + (estimate - estimate[at_estimate]) ** 2) - variance[at_estimate], 0
        )

    pulled = noise * weight
    members = gain(seen + pulled * (mean - seen), pulled * squares + pulled**2 * mean_variance)
    return members, float(gain(mean, mean_variance)[0]), float(chances @ moves**2)
