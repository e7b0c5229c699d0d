"""How well chains have mixed: rank-normalised split R-hat and bulk effective sample size (Vehtari et al. 2021)."""

import numpy as np
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy.special import ndtri
from scipy.stats import rankdata

COLUMNS_AT_ONCE = 256


def _normal_scores(halves: np.ndarray) -> np.ndarray:
    pooled = halves.reshape(-1, halves.shape[2]).T
    return ndtri((rankdata(pooled, axis=1) - 0.375) / (pooled.shape[1] + 0.25)).T.reshape(halves.shape)


def mixing(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """R-hat and the effective sample size of each column of `draws[chains, draws, columns]`.

    A column that never moves has an infinite R-hat and no effective draws.
    """
    half, rhat, size = draws.shape[1] // 2, [], []
    for first in range(0, draws.shape[2], COLUMNS_AT_ONCE):
        some = draws[:, :, first : first + COLUMNS_AT_ONCE]
        halves = np.concatenate([some[:, :half], some[:, -half:]])
        bulk, tails = _normal_scores(halves), _normal_scores(np.abs(halves - np.median(halves, axis=(0, 1))))
        count = len(halves) * half
        with np.errstate(divide="ignore", invalid="ignore"):
            rhat.append(np.maximum(gelman_rubin(bulk), gelman_rubin(tails)))
            # Draws that alternate can make the estimated autocorrelation time tiny, or negative.
            size.append(count / np.maximum(count / effective_sample_size(bulk), 1 / np.log10(count)))
    return np.nan_to_num(np.concatenate(rhat), nan=np.inf, posinf=np.inf), np.nan_to_num(np.concatenate(size))
