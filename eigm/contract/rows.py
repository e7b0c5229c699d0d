"""What a model's step reads of each answer."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from eigm.contract import bank
from eigm.data.columns import cells
from eigm.data.labels import Labels, skill_components
from eigm.data.responses import Responses
from eigm.data.roles import LABEL_ROLES, ROLES, plain
from eigm.errors import DataError

Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Context:
    """What a fit takes from its training log without estimating it.

    `labels` names the entries of each dimension. `constants` reach the model's mathematics among its values.
    `facts` are small JSON values that only the host reads.
    """

    labels: Mapping[str, pd.Index] = field(default_factory=dict)
    constants: Mapping[str, np.ndarray] = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)

    @property
    def has_no_skills(self) -> bool:
        """Whether the model was fitted without skills, so that all answers are of one."""
        return any(list(self.labels.get(dim, ())[:2]) == [""] for dim in ("skill", "component", bank.SKILL))

    @cached_property
    def _positions(self) -> dict[str, dict[str, int]]:
        return {}

    def coded(self, name: str, kind: str, label: str) -> list[int]:
        """A label as the `Input` of this name and kind gives it to the step, in a log and in a live answer alike."""
        if kind == "key":
            return [zlib.crc32(label.encode(errors="replace")) >> 1]
        if kind not in ("label", "components") or name not in self.labels:
            raise ValueError(
                f"the input {name!r} is a 'number' or a 'key', or else a 'label' or 'components' with labels of that "
                "name in the Context from prepare"
            )
        if (known := self._positions.get(name)) is None:
            known = self._positions[name] = {each: at for at, each in enumerate(self.labels[name].tolist())}
        return [
            known.get(part, len(known)) for part in ([label] if kind == "label" else skill_components(label))
        ]

    def merged(self, other: Context) -> Context:
        return Context(
            {**self.labels, **other.labels},
            {**self.constants, **other.constants},
            {**self.facts, **other.facts},
        )


class Input(NamedTuple):
    """One entry of a row.

    A number is NaN where blank. A label is its position in `context.labels[name]`, or their count when the fit
    never saw it. Components are the row's single skills as such positions, filled up with -1.
    A key is a number that equal labels share, whether or not the fit saw them, and 0 for a blank.
    """

    column: str  # a role, or any other column
    kind: Literal["number", "label", "components", "key"]
    needed: str | None = None  # why the column cannot be absent, or a number blank


def has_column(log: Responses, column: str) -> bool:
    if column in ROLES and getattr(log, column) is not None:
        return True
    return plain(column) in map(plain, log.table.columns)


def labels_in(log: Responses, column: str) -> Labels:
    """A role's or a column's labels. An absent column is blank throughout."""
    if column in LABEL_ROLES:
        return getattr(log, column) or Labels.blank(log.size)
    return Labels.of(log.column(column)) if has_column(log, column) else Labels.blank(log.size)


def numbers_in(log: Responses, column: str) -> np.ndarray:
    """A role's or a column's numbers. An absent column is blank throughout."""
    if column in ROLES and getattr(log, column) is not None:
        return getattr(log, column)
    if not has_column(log, column):
        return np.full(log.size, np.nan)
    found = log.column(column)
    if found.dtype == "str" and cells.tidy(found[:1000]).isin(cells.BOOLEANS).any():
        found = cells.tidy(found).replace(cells.BOOLEANS)
    cells.check_mark(found.name, log.doubts)
    return cells.numbers(found)


def difficulties_in(log: Responses) -> np.ndarray:
    return np.full(log.size, np.nan) if log.difficulty is None else log.difficulty


def encode(log: Responses, inputs: Mapping[str, Input], context: Context) -> Row:
    """Each input as an array with one entry an answer."""
    rows = {}
    for name, (column, kind, needed) in inputs.items():
        # A column that was denied its role, such as a `time` of durations, may still be a feature.
        absent = getattr(log, name) is None if name == column in ROLES else not has_column(log, column)
        if needed and absent:
            raise DataError(f"the log has no {column} column: {needed}")
        if kind == "number" and absent:
            rows[name] = np.full(log.size, np.nan)
        elif kind == "number":
            rows[name] = numbers_in(log, column)
            if needed and np.isnan(rows[name]).any():
                row = log.first_row(np.isnan(rows[name]))
                raise DataError(
                    f"{cells.row_name(row)}, column {log.roles.get(column, column)!r} is blank: {needed}"
                )
        else:
            labels = labels_in(log, column)
            if kind == "label" and labels.names is context.labels.get(name):  # as in the training log
                rows[name] = labels.codes
                continue
            coded = [context.coded(name, kind, label) for label in labels.names.tolist()]
            codes = np.array(list(zip_longest(*coded, fillvalue=-1)), np.int32).T
            rows[name] = (codes if kind == "components" else codes[:, 0])[labels.codes]
    return rows


def only_skill(log: Responses, context: Context) -> np.ndarray:
    """Each item's skill, or -1 for an item that is met under several."""
    item, skill = (labels_in(log, role).codes_in(context.labels[role]) for role in ("item", "skill"))
    only = np.full(len(context.labels["item"]) + 1, -1, np.int32)
    only[item] = skill
    only[item[only[item] != skill]] = -1
    return only
