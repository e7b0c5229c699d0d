"""FAST's features (Gonzalez-Brenes et al.): linear terms on the logits of knowledge tracing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from eigm.contract.params import Normal, Param, Values
from eigm.contract.rows import Context, Input, Row, encode, has_column, labels_in
from eigm.data.lanes import pad, round_up
from eigm.data.responses import Responses
from eigm.data.roles import LABEL_ROLES, plain
from eigm.errors import DataError, listed
from eigm.models import history
from eigm.models.covariates import level_order, numbers_unless_categories

LOGITS = ("emission", "learn", "forget", "prior")
MOST_EXACT, MOST_EXACT_OF_ROLE = 300, 30  # levels, for their errors to be exact on a large log
MISSING = "the model uses it as a feature"

Features = tuple[tuple[str, tuple[str, ...]], ...]


def normalise(features: Any) -> Features:
    """A `features=` setting in a form that can be hashed."""
    try:
        given = dict(features or ())
        names = {logit: [each] if isinstance(each, str) else list(each) for logit, each in given.items()}
        usable = names.keys() <= set(LOGITS) and all(
            isinstance(n, str) for each in names.values() for n in each
        )
    except (TypeError, ValueError):
        usable = False
    if not usable:
        raise ValueError(f"features maps any of {listed(LOGITS)} to a list of columns, not {features!r}")
    return tuple((logit, tuple(dict.fromkeys(names[logit]))) for logit in LOGITS if names.get(logit))


def _terms(features: Features) -> Iterator[tuple[str, str]]:
    return ((logit, name) for logit, names in features for name in names)


def history_names(features: Features) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for _, name in _terms(features) if name in history.FEATURES))


def _column(name: str) -> str:
    """`C(column)` takes a column of numbers as categories."""
    return found[1] if (found := re.fullmatch(r"C\((.+)\)", name)) else name


def _numbers(log: Responses, name: str) -> np.ndarray | None:
    """A feature's values, or `None` if it is categorical."""
    if name in history.FEATURES:
        if has_column(log, name):
            raise DataError(f"{name!r} is both a history feature and a column of the log; rename the column")
        return history.columns(log, (name,))[name]
    if plain(_column(name)) in {"correct", plain(log.roles.get("correct", "correct"))}:
        raise DataError(
            f"{name!r} is the outcome itself; as a feature it would show each prediction its answer"
        )
    if name == _column(name):
        return numbers_unless_categories(log, name)
    log.column(_column(name))  # which refuses one that is not there
    return None


def prepare(features: Features, log: Responses) -> Context:
    """One weight for each numeric feature and for each level of a categorical one."""
    labels: dict[str, pd.Index] = {}
    weights: list[str] = []
    layout, centres, shares, references, exact = [], [], [], [], []
    for logit, name in _terms(features):
        numbers, first = _numbers(log, name), len(weights)
        if numbers is None:
            levels = labels[f"feature {name}"] = log.processes.union(labels_in(log, _column(name)).names)
            weights += [f"{logit}: {_column(name)}={level}" for level in levels.tolist()]
            counts = np.bincount(labels_in(log, _column(name)).codes_in(levels), minlength=len(levels))
            shares.append(log.processes.sum(counts) / log.total_answers)
            most = MOST_EXACT_OF_ROLE if _column(name) in LABEL_ROLES else MOST_EXACT
            references += [first + int(level_order(log, _column(name), levels)[0])] * len(levels)
            exact += [at == references[-1] or len(levels) <= most for at in range(first, len(weights))]
        elif np.isnan(centre := log.processes.mean(numbers[~np.isnan(numbers)])):
            raise DataError(f"the feature {name!r} is blank throughout")
        else:
            weights.append(f"{logit}: {name}")
            shares.append(np.zeros(1))
            references.append(-1)
            exact.append(True)
        layout.append((first, len(weights) - first))
        centres.append(0.0 if numbers is None else centre)
    if not weights:
        return Context()
    constants = {"feature_layout": np.array(layout, np.int32), "feature_centre": np.array(centres)}
    room = round_up(len(weights) + 1)
    constants |= {
        "feature_share": pad(np.concatenate(shares), room),
        "feature_reference": pad(np.array(references, np.int32), room, -1),
        "feature_exact": pad(np.array(exact), room),
    }
    return Context(labels | {"feature": pd.Index(weights)}, constants)


def differences(values: Values) -> jax.Array:
    """Each level's weight less its reference level's. Alone, it could not be told from the logit's own level."""
    reference = values["feature_reference"]
    return values["weight"] - jnp.where(reference < 0, 0, values["weight"][reference])


def inputs(features: Features, context: Context) -> dict[str, Input]:
    return {
        key: Input(_column(name), "label" if key in context.labels else "number", MISSING)
        for _, name in _terms(features)
        if name not in history.FEATURES and (key := f"feature {name}")
    }


def with_history(row: Row, counts: Mapping[str, Any]) -> Row:
    return row | {f"feature {name}": count for name, count in counts.items()}


def rows(features: Features, log: Responses, context: Context) -> Row:
    """Every feature for every answer."""
    names = history_names(features)
    return with_history(
        encode(log, inputs(features, context), context), history.columns(log, names) if names else {}
    )


def parameters(features: Features, log: Responses, context: Context, flat: bool) -> dict[str, Param]:
    if not features:
        return {}
    columns, scales, information, free = rows(features, log, context), [], [], []
    for logit, name in _terms(features):
        column = columns[f"feature {name}"]
        per_answer = {"emission": 0.12, "prior": 0.005}.get(logit, 0.002)
        if column.dtype.kind == "i":
            counts = log.processes.sum(np.bincount(column, minlength=len(context.labels[f"feature {name}"])))
            scales.append(np.ones(len(counts)))
            information.append(per_answer * counts)
            # Else the commonest is the base.
            free.append((np.arange(len(counts)) != counts.argmax()) | (not flat))
        else:
            spread = log.processes.mean((column - log.processes.mean(column)) ** 2) ** 0.5
            scales.append(np.array([1 / (spread or 1)]))
            information.append(np.array([per_answer * log.total_answers * spread**2]))
            free.append(np.array([spread > 0]))
    prior = Normal(0.0, np.concatenate(scales))
    return {"weight": Param(0.0, prior, np.concatenate(information), np.concatenate(free), dim="feature")}


def linear_terms(
    features: Features, values: Values, row: Row, logits: tuple[str, ...] = LOGITS
) -> dict[str, Any]:
    """What the features add to each of `logits` that has any. A level that the fit never saw adds nothing."""
    terms: dict[str, Any] = {}
    for i, (logit, name) in enumerate(_terms(features)):
        if logit in logits:
            terms[logit] = terms.get(logit, 0) + _term(values, i, row[f"feature {name}"])
    return terms


def typical_emission(features: Features, values: Values, row: Row) -> Any:
    """What the features add to the logit of a typical item.

    The learner, the skill and the learner's record are the row's. The item is one that the learner has not met, and
    any other column is at its training average.
    """
    total: Any = 0.0
    for i, (logit, name) in enumerate(_terms(features)):
        if logit != "emission":
            continue
        if name in history.FEATURES or _column(name) in ("learner", "skill"):
            total += _term(values, i, row[f"feature {name}"] * (not name.startswith("item_")))
        else:
            (first, count), at = values["feature_layout"][i], jnp.arange(len(values["weight"]))
            total += ((first <= at) & (at < first + count)) @ (
                values.get("feature_share", 0) * values["weight"]
            )
    return total


def _term(values: Values, feature: int, column: Any) -> Any:
    first, count = values["feature_layout"][feature]
    if jnp.issubdtype(column.dtype, jnp.integer):
        return jnp.where(column < count, values["weight"][first + jnp.minimum(column, count - 1)], 0)
    # A log cannot hold a blank, but a row that is only supposed does.
    return values["weight"][first] * jnp.where(
        jnp.isnan(column), 0, column - values["feature_centre"][feature]
    )
