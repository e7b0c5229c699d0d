"""Whether a larger model fits better than chance would have it."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from eigm.results.fit import Fit

SLACK = 0.05  # in log-likelihood: how far two searches of the same optimum may end apart


def likelihood_ratio(one: Fit, other: Fit) -> pd.Series:
    """The `statistic`, `df` and `p` of two fits by "ml" to the same answers, one a special case of the other.

    Where the smaller model holds a spread at 0, the true `p` is about half of this one.
    """
    for fit in (one, other):
        if not isinstance(fit, Fit) or fit.aic is None:
            raise ValueError(
                f'a likelihood-ratio test needs two fits by method="ml" that have an AIC, not {fit!r}'
            )
    small, large = sorted((one, other), key=lambda fit: fit.record["parameters"])
    shared = small.record.keys() & large.record.keys() & {"answers", "learners", "outcomes"}
    if any(small.record[name] != large.record[name] for name in shared):
        raise ValueError("the two fits are of different answers, so their likelihoods cannot be compared")
    if not np.isclose(
        one.context.constants.get("dispersion", 1), other.context.constants.get("dispersion", 1)
    ):
        raise ValueError(
            "the two fits weigh partial credit differently; give both models the same dispersion="
        )
    if len({getattr(fit.model, "nodes", None) or 1 for fit in (one, other)}) > 1:
        raise ValueError("the two likelihoods are approximated differently; give both models the same nodes=")
    df, gain = (
        large.record["parameters"] - small.record["parameters"],
        large.log_likelihood - small.log_likelihood,
    )
    if not df or gain < -SLACK or not _parts(small) <= _parts(large):
        raise ValueError(
            "neither fit is a special case of the other; compare them by their aic, or with eigm.compare"
        )
    statistic = 2 * max(gain, 0)
    return pd.Series({"statistic": statistic, "df": df, "p": chdtrc(df, statistic)})


def _parts(fit: Fit) -> set[object]:
    """The columns and groups of a formula."""
    facts = fit.context.facts
    return {*facts.get("reads", ()), *(frozenset(name.split(":")) for name in facts.get("blocks", ()))}
