"""A fit's estimates in one table, and contrasts of its weights."""

import math
import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from eigm.contract.estimates import CONTRASTED, SUFFIXES, Estimates, estimated_columns
from eigm.errors import listed
from eigm.fitting.uncertainty import degrees_of_freedom

FIGURES = [f"estimate{end}" for end in ("", *SUFFIXES)]
NO_ESTIMATES = ("n", "answers", "centre")
NAMES_BY_SCALE = {
    "probability": "prior learn forget guess slip",
    "log": "gap_mean gap_sd",
    "ratio": "spread_ratio dispersion decay item_decay tau",
    "clock": "half_life bandwidth",
    "correlation": "correlation",
    "logit": "mean sd growth start k item_k k_wrong deviation drift volatility spread c0 c1 gap weight intercept "
    "difficulty skill_difficulty bend_sd successes attempts item_successes item_attempts item_spread skill_spread",
    "logit per step": "rate slope_sd per_success per_failure per_attempt",
}
SCALES = {name: scale for scale, names in NAMES_BY_SCALE.items() for name in names.split()}


def long_table(fit: Estimates) -> pd.DataFrame:
    parts = []
    for title, table in fit.params.items():
        labels = (
            ""
            if title == "population"
            else table.index.map(" | ".join)
            if table.index.nlevels > 1
            else table.index.astype("str")
        )
        for name in (name for name in estimated_columns(table) if name not in NO_ESTIMATES):
            figures = {f"estimate{end}": table.get(name + end, np.nan) for end in ("", *SUFFIXES)}
            parts.append(
                pd.DataFrame(
                    {"table": title, "parameter": name, "label": labels, "scale": _scale(name, title)}
                    | figures
                )
            )
    return pd.concat(parts).dropna(subset="estimate").reset_index(drop=True)


def _scale(name: str, title: str) -> str:
    """Blank for a name that none of our models has."""
    if title.endswith((" effects", "fixed")):
        return "logit"
    pooled = re.sub("_(mean|sd|slope|[0-9]+)$|^slope_.*", "", name) or "weight"
    return SCALES.get(name) or SCALES.get(pooled, "").replace("probability", "logit")


def contrast(fit: Estimates, weights: Mapping[str, float]) -> pd.Series:
    from scipy.special import stdtr, stdtrit  # slow to import

    if not hasattr(weights, "items"):
        raise TypeError(f"a contrast maps terms to numbers, and cannot be {weights!r}")
    weights = dict(weights)
    if CONTRASTED not in fit.tables:
        raise ValueError(f"a contrast is among the weights of features, and {fit.model!r} has none")
    labels, (name, *_) = fit.context.labels[CONTRASTED], fit.tables[CONTRASTED]
    at, factors = [_position(term, labels) for term in weights], np.array(list(weights.values()), float)
    if not at or not np.isfinite(factors).all():
        raise ValueError("a contrast maps one or more terms to finite numbers")
    if "chains" in fit.record:
        draws = fit.draws_of(name)[:, at] @ factors
        figures = [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.025, 0.975])]
        return pd.Series(figures, FIGURES)
    if "covariance" not in fit.extras:
        raise ValueError("this fit was saved without its weights' covariance; fit it again")
    rows = pd.Index(fit.extras["covariance of"]).get_indexer(at)
    if rows.min() < 0:
        raise ValueError(
            f"{labels[at[rows.argmin()]]!r} is one of many levels on a large log, whose covariance is not kept; "
            'fit by "nuts" to contrast it'
        )
    estimate = fit.tables[CONTRASTED][name][at] @ factors
    variance = max(factors @ fit.extras["covariance"][np.ix_(rows, rows)] @ factors, 0)
    moves = fit.extras.get("covariance moves", np.zeros((0, *fit.extras["covariance"].shape)))
    df = (
        degrees_of_freedom(variance, moves[:, rows][:, :, rows] @ factors @ factors) if len(moves) else np.inf
    )
    error = math.sqrt(variance)
    reach, p = stdtrit(df, 0.975) * error, 2 * stdtr(df, -abs(estimate) / error) if error else math.nan
    return pd.Series([estimate, error, estimate - reach, estimate + reach, p], [*FIGURES, "p"])


def _factors(term: str) -> list[str]:
    return sorted(term.replace(" ", "").split(":"))


def _position(term: str, labels: pd.Index) -> int:
    """`emission: hint=full` may also be called `hint=full` or `hint[full]`, unless another logit has it too."""
    if term in labels:
        return labels.get_loc(term)
    spelled = re.sub(r"\[(.*)\]$", r"=\1", str(term))
    found = [
        at
        for at, label in enumerate(labels.tolist())
        if spelled in (label, label.partition(": ")[2]) or _factors(label) == _factors(str(term))
    ]
    if len(found) != 1:
        raise ValueError(
            f"{term!r} is not just one of the terms {listed(map(repr, labels[found or slice(None)]), 20)}"
        )
    return found[0]
