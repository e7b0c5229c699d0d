"""One log as many, by the labels of a column."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from eigm.data.columns.coded import rows_of
from eigm.data.labels import Labels
from eigm.data.read.options import Options
from eigm.data.read.repeats import merge_skills
from eigm.data.responses import Responses, stable_order
from eigm.data.roles import LABEL_ROLES, ROLES, called, find_column
from eigm.errors import DataError


def by_group(log: Responses, column: str) -> dict[str, Responses]:
    """Each label's answers, as if its rows had been read alone. History is left out."""
    log = log.select(log.reported)
    held = {role: getattr(log, role) for role in ROLES if getattr(log, role) is not None}
    groups = _groups(log, column)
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
        part = replace(log, **own, index=index[a:b], answer_of_row=rows[: b - a], source_row=None, notes=())
        # Groups that use the same names for their learners hide one another's repeated rows.
        parts[label] = merge_skills(part, Options())
    return parts


def _groups(log: Responses, column: str) -> Labels:
    """Each answer's group."""
    for role in LABEL_ROLES:
        if (held := getattr(log, role)) and called([role, log.roles.get(role, role)], column):
            return held
    if column in ROLES and getattr(log, column) is not None:
        return Labels.of(log.column(column))
    found = find_column(log.table.columns, column, "the group")
    if log.source_row is None:
        return Labels.of(log.column(column))
    of_row = Labels.of(rows_of(log.table[[found]], log.source_row).iloc[:, 0])
    codes = np.empty(log.size, np.int32)
    codes[log.answer_of_row] = of_row.codes
    if len(astray := np.flatnonzero(codes[log.answer_of_row] != of_row.codes)):
        first, answer = astray[0], log.answer_of_row[astray[0]]
        raise DataError(
            f"rows with {of_row.names[of_row.codes[first]]!r} and {of_row.names[codes[answer]]!r} in column "
            f"{found!r} were read as one answer of learner {log.learner.names[log.learner.codes[answer]]!r}; "
            "if they are different answers, give each group's learners their own names"
        )
    return Labels(codes, of_row.names)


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
