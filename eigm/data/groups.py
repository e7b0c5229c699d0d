"""One log as many, by the labels of a column."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from eigm.data.labels import Labels
from eigm.data.responses import Responses, stable_order
from eigm.data.roles import ROLES


def by_group(log: Responses, column: str) -> dict[str, Responses]:
    """Each label's answers, as if its rows had been read alone. History is left out."""
    log = log.select(log.reported)
    held = {role: getattr(log, role) for role in ROLES if getattr(log, role) is not None}
    groups = held[column] if isinstance(held.get(column), Labels) else Labels.of(log.column(column))
    ends = np.r_[0, np.cumsum(groups.counts())]
    as_read = stable_order(log.table_row)
    as_read = as_read[stable_order(groups.codes[as_read])]
    coded = {
        role: _coded_apart(each, groups, as_read) for role, each in held.items() if isinstance(each, Labels)
    }
    order = stable_order(coded["learner"][0])

    columns: dict[str, Any] = {"table_row": log.table_row[order]}
    names = {}
    for role, each in held.items():
        if role in coded:
            codes, first, labels = coded[role]
            columns[role] = (codes - first[groups.codes]).astype(np.int32)[order]
            names[role] = [labels[a:b] for a, b in pairwise(first.tolist())]
        else:
            columns[role] = each[order]
    index, rows = log.table.index[columns["table_row"]], np.arange(np.diff(ends).max(), dtype=np.int32)
    parts = {}
    for number, (label, (a, b)) in enumerate(
        zip(groups.names.tolist(), pairwise(ends.tolist()), strict=True)
    ):
        own = {role: each[a:b] for role, each in columns.items()}
        own |= {role: Labels(own[role], each[number]) for role, each in names.items()}
        parts[label] = replace(
            log, **own, index=index[a:b], answer_of_row=rows[: b - a], source_row=None, notes=()
        )
    return parts


def _coded_apart(
    labels: Labels, groups: Labels, as_read: np.ndarray
) -> tuple[np.ndarray, np.ndarray, pd.Index]:
    """Codes that run on from group to group in order of first appearance, each group's first code, and the names."""
    codes = np.empty(len(as_read), np.int64)
    codes[as_read], pairs = pd.factorize(
        groups.codes[as_read].astype(np.int64) * len(labels) + labels.codes[as_read]
    )
    group, label = np.divmod(pairs, len(labels))
    return codes, np.searchsorted(group, np.arange(len(groups) + 1)), labels.names.take(label)
