"""Where `KTIRT`'s samplers look for each item's difficulty, given its skill's parameters.

The answers fix an item's share of right answers closely, and say little of how it divides among `c0`, `gap`, the
chance of mastery and the difficulty. That is a narrow, curved ridge for every skill, which no mass matrix follows.
Measured from the difficulty that would give the observed share, the ridge is nearly straight and along an axis.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from eigm.contract.params import Values
from eigm.contract.rows import Context, labels_in, only_skill
from eigm.data.labels import Labels
from eigm.data.lanes import pad
from eigm.data.responses import Responses
from eigm.models import items

PLACES = 4  # evenly spaced quantiles that stand for an item's places in the sequences
WIDEST_GAP = 30.0
# With a wide gap the exact centre leaps from one state's logit to the other's as mastery passes the share, and
# NUTS diverges there. So what a gap has beyond about this is handed over gradually.
EXACT_GAP = 3.5


class ItemCentres(NamedTuple):
    """Arrays by item."""

    skill: Any  # -1 for an item of several skills, which would tie them together
    share: Any  # of right answers
    places: Any  # [PLACES, items]

    @classmethod
    def of(cls, log: Responses, context: Context, size: int) -> ItemCentres:
        names = context.labels["item"]
        item = Labels(labels_in(log, "item").codes_in(names), names)
        place, counts = log.sequences()[1], item.counts()
        ranks = np.cumsum(counts) - counts + np.outer((np.arange(PLACES) + 0.5) / PLACES, counts)
        places = place[np.lexsort((place, item.codes))][ranks.astype(int)]
        return cls(
            pad(only_skill(log, context), size, -1),
            pad(items.share_right(item, log.correct), size, 0.5),
            np.ascontiguousarray(pad(places.T.astype(float), size).T),
        )

    @property
    def guided(self) -> Values:
        """The entries that have a centre."""
        return {"difficulty": self.skill >= 0}

    def centres(self, values: Values) -> Values:
        """The difficulties at which the expected shares are the observed ones, approximately."""
        # Forgetting is taken to come before learning, which keeps the memory from being negative.
        memory = jnp.clip((1 - values["learn"]) * (1 - values["forget"]), 1e-9, 1 - 1e-6)
        eventual = jnp.minimum(values["learn"] / (1 - memory), 1)
        left = jnp.exp(jnp.log(memory)[self.skill][None] * self.places).mean(axis=0)
        mastery = eventual[self.skill] + (values["prior"] - eventual)[self.skill] * left
        # Averaging over normal abilities flattens the logistic curve by about this factor.
        slope = (1 + np.pi / 8 * values["sd"] ** 2) ** -0.5
        gap, p = jnp.minimum(values["gap"], WIDEST_GAP), self.share
        # The mixture of the two states equals p: a quadratic in the odds midway between them.
        exact = jnp.where(gap > EXACT_GAP, EXACT_GAP + jnp.tanh(gap - EXACT_GAP), gap)
        half = jnp.exp(slope * exact / 2)[self.skill]
        excess = ((mastery - p) * half + (1 - mastery - p) / half) / (2 * jnp.sqrt(p * (1 - p)))
        midway = (jnp.log(p / (1 - p)) / 2 - jnp.arcsinh(excess)) / slope
        beyond = (gap - exact)[self.skill] / 2 * excess / jnp.sqrt(1 + excess**2)
        return {"difficulty": (values["c0"] + gap / 2)[self.skill] - midway + beyond}
