"""Where a log to be scored fails to match the one that was fitted."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from eigm.contract.bank import Bank
from eigm.contract.rows import Context, Input, labels_in
from eigm.data.read.options import Options
from eigm.data.responses import AS_READ, Responses
from eigm.data.roles import ROLES, option, plain
from eigm.errors import counted, listed


def unknown_labels(
    log: Responses, inputs: Mapping[str, Input], context: Context, bank: Bank
) -> dict[str, str]:
    """By column, a message that counts the labels which get the population's values."""
    found = {}
    for name, (column, kind, _) in inputs.items():
        if kind not in ("label", "components"):
            continue
        labels = labels_in(log, column)
        if column == "item" and log.difficulty is not None:  # a known difficulty is all that a new item needs
            labels = labels.take(np.flatnonzero(np.isnan(log.difficulty)))
        names = labels.names
        if kind == "components":
            names = labels.take(np.unique(labels.codes, return_index=True)[1]).components().names
        new = names[
            (context.labels[name].get_indexer(names) < 0) & (names != "") & ~bank.lists(column, names)
        ]
        if len(new):
            what = counted(len(names), column if column in ROLES else f"{column!r} label")
            found[column] = f"{len(new):,} of {what} {new_to_the_fit(new.tolist(), context.labels[name])}"
    return found


def new_to_the_fit(new: Sequence[str], known: pd.Index) -> str:
    """The end of a message about labels, with one that the fit may have under another spelling."""
    verbs = "is new to the fit, and gets" if len(new) == 1 else "are new to the fit, and get"
    message = f"{verbs} the population's values: {listed(map(repr, new), 3)}"
    spelled = {_loosely(label): label for label in known[:100_000].tolist()}
    if alike := next((label for label in new[:100] if _loosely(label) in spelled), None):
        message += f". The fit has {spelled[_loosely(alike)]!r}; if that is {alike!r}, spell them alike"
        message += ", for instance by passing the file's path, since pandas turns labels into numbers" * (
            isinstance(_loosely(alike), float)
        )
    return message


def _loosely(label: str) -> float | str:
    with suppress(ValueError):
        return float(label)
    return plain(label)


def read_another_way(log: Responses, fitted: Mapping[str, Any]) -> Iterator[str]:
    """The options that the fit's log was read with, which bear on this log and which it was read without."""
    own = log.reading.get("options")
    if own is None or not fitted.get("options"):
        return
    recalled = Options(fitted=fitted).for_headers(log.reading["headers"])
    for role, name in recalled.named.items():
        differs = plain(log.roles.get(role, "")) != plain(name)
        if differs and role in fitted["options"] and role not in own and role not in ("learner", "correct"):
            yield option(role, name)
    # Any other word for right would have been refused, as no outcome.
    if recalled.right == "0" and "right" not in own and not log.table.attrs.get(AS_READ):
        yield option("right", recalled.right)
