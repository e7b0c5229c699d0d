"""Drawing an outcome with a given mean, from the shares of credit that a log has.

Each share has a base weight, which is tilted exponentially to give the mean. That is exact for right and wrong, and
for a count of parts that are right independently.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

MOST_SHARES = 33
MEANS = np.linspace(0, 1, 101)
TILTS = np.sinh(np.linspace(-8, 8, 2001))
FITTING_ROUNDS = 30


class Credit(NamedTuple):
    shares: Any  # from 1 down to 0
    reached: Any  # `[means, shares]`: the probability of at least each share

    @classmethod
    def of(cls, outcomes: np.ndarray, predicted: np.ndarray) -> "Credit":
        """With base weights under which these predictions give each share as often as the outcomes have it."""
        if len(np.unique(outcomes)) > MOST_SHARES:
            outcomes = np.round(outcomes * (MOST_SHARES - 1)) / (MOST_SHARES - 1)
        shares, counts = (each[::-1] for each in np.unique(np.r_[0, outcomes, 1], return_counts=True))
        at_mean = np.bincount(np.round(predicted * (len(MEANS) - 1)).astype(int), minlength=len(MEANS))
        base = np.zeros(len(shares))
        for _ in range(FITTING_ROUNDS):
            tilted = softmax(base + np.outer(TILTS, shares), axis=1)
            chances = np.column_stack([np.interp(MEANS, tilted @ shares, each) for each in tilted.T])
            base += np.log(counts / (at_mean @ chances + 1))
        return cls(shares, chances.cumsum(axis=1))

    def drawn(self, mean: Any, uniform: Any, xp: Any = np) -> Any:
        place = mean * (len(MEANS) - 1)
        below = xp.clip(place.astype(int), 0, len(MEANS) - 2)
        low, high = self.reached[below, :-1], self.reached[below + 1, :-1]
        return self.shares[
            (uniform[..., None] >= low + (place - below)[..., None] * (high - low)).sum(axis=-1)
        ]
