"""Matrices with a row for each learner and a column for each item."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from eigm.data import limits
from eigm.data.columns import cells
from eigm.data.labels import Labels, label_text
from eigm.data.read.table import Choices, Table, counted
from eigm.data.roles import assign_roles, called, candidates, find_column, plain
from eigm.errors import DataError, listed

TOTALS = frozenset({"score", "result"})  # in a log, these are the outcome
NOT_ITEMS = re.compile(
    r"sex|gender|group|class|(?:total|sum|mean|average|avg|percent(?:age|ile)?|pct|grade|score|result|pass(?:ed)?"
    r"|fail(?:ed)?|final|overall|raw|test|points|marks?|number|proportion|correct|%)+(?:outof\d+)?"
)
ROW_NAMES = frozenset({"id", "name", "subject", "unnamed0"})
NUMBERED_ITEM = re.compile(r"(?:q|question|item|i|v|x)?\d{1,3}")


def stacked(table: Table, items: Sequence[object], outcomes: np.ndarray, others: pd.DataFrame) -> Table:
    """One row for each of `outcomes`, `[rows, items]`, that is not blank, beside that row of `others`."""
    row, item = np.nonzero(~np.isnan(outcomes))
    long = replace(table, frame=others.take(row), index=pd.RangeIndex(len(row)))
    long = long.adding("item", pd.array(list(map(label_text, items)), "str").take(item), "the headers")
    span = f"{label_text(items[0])} to {label_text(items[-1])}"
    long = long.adding("correct", outcomes[row, item], span)
    blank = outcomes.size - len(row)
    return long.noting(f"skipped {counted(blank, 'blank cell')}") if blank else long


def may_be_matrix(headers: Sequence[object], choices: Choices) -> bool:
    """Whether no column is the outcome, unless it be a total beside numbered items."""
    if choices.named.get("correct"):
        return False
    outcomes = candidates(headers, choices.named).get("correct", [])
    if outcomes and plain(outcomes[0]) in TOTALS:
        return sum(bool(NUMBERED_ITEM.fullmatch(plain(header))) for header in headers) > 1
    return not outcomes


def from_matrix(table: Table, choices: Choices) -> Table | None:
    """A matrix as one row an answer. None if the table is not plainly a matrix and `wide=` was not given."""
    frame = table.frame
    roles = assign_roles(frame.columns, {**choices.named, "correct": ""}, ())
    if choices.wide and not frame.columns.is_unique:
        find_column(frame.columns, frame.columns[frame.columns.duplicated()][0], "the matrix")
    if not frame.columns.is_unique or len(frame) == 0:
        return None
    limits.check_answers(frame.size)
    scored = frame if choices.right is None else _in_ones_and_zeros(frame, choices.right)
    if "learner" not in roles and (names := _row_names(scored, choices)) is not None:
        roles["learner"] = names
    free = [name for name in frame if name not in roles.values()]
    items = _named_items(free, choices.wide) if choices.wide else _evident_items(scored, free, roles)
    if not items:
        return None
    others = frame.drop(columns=items)
    if left := [name for name in free if name not in items]:
        table = table.noting(f"not taken as items: {listed(left)}")
    if "learner" in roles:
        learner, origin = frame[roles["learner"]].array, roles["learner"]
    elif table.index.name is not None or not pd.api.types.is_integer_dtype(table.index):
        learner, origin = table.index.to_flat_index(), "the index"
    else:
        learner, origin = np.arange(1, len(frame) + 1), "the row's number"
        table = replace(table, numbered_within=("learner",))
    if _are_numbered(items):
        table = replace(table, numbered_within=(*table.numbered_within, "item"))
    table = replace(table, frame=others).adding("learner", learner, origin)
    table = table.noting(f"a matrix of {counted(len(frame), 'row')} by {counted(len(items), 'item')}")
    if choices.right is None:
        outcomes = np.column_stack([cells.outcomes(frame[name]) for name in items])
    else:
        every = pd.Series(frame[items].to_numpy(object).ravel(), name=f"{items[0]} to {items[-1]}")
        outcomes = cells.are(every, choices.right).reshape(len(frame), -1)
    return stacked(replace(table, is_scored=True), items, outcomes, table.frame)


def _is_summary(name: object) -> bool:
    """Whether a header names a total or a grouping, less any maximum or unit: `Total /10`, `Score (%)`."""
    return bool(NOT_ITEMS.fullmatch(plain(re.sub(r"\(.*\)|/\s*[\d.,]+", "", str(name)))))


def _in_ones_and_zeros(frame: pd.DataFrame, right: str) -> pd.DataFrame:
    """With 1 for the word `right`, and 0 for the word that most often shares its columns."""
    words = frame.apply(lambda column: cells.words(column).set_axis(frame.index))
    is_right = words == cells.words(pd.Series([right])).iloc[0]
    others = words.mask(is_right | words.isin(cells.BLANK)).loc[:, is_right.any()].to_numpy().ravel()
    return words.mask(words.isin(pd.Series(others).mode()[:1].tolist() or ["-"]), "0").mask(is_right, "1")


def _are_numbered(items: Sequence[object]) -> bool:
    return all(NUMBERED_ITEM.fullmatch(plain(name)) for name in items)


def _row_names(frame: pd.DataFrame, choices: Choices) -> object | None:
    """The first column, or else one with a header such as `name`, if it gives each row a name of its own."""
    if choices.named.get("learner") == "":
        return None
    for position, (name, column) in enumerate(frame.items()):
        names = plain(name) in ROW_NAMES or (
            position == 0 and _share_of_outcomes(column) < _least_share(name)
        )
        chosen = any(_matches(name, pattern) for pattern in choices.wide)
        if names and not chosen and len(Labels.of(column)) == len(column):
            return name
    return None


def _least_share(name: object) -> float:
    """A column with this share of outcomes is an item, and its other cells are mistakes."""
    return 0.5 if NUMBERED_ITEM.fullmatch(plain(name)) else 0.8


def _matches(name: object, pattern: str) -> bool:
    return bool(
        called([name], pattern) if "*" not in pattern else fnmatchcase(str(name).lower(), pattern.lower())
    )


def _named_items(columns: list[object], patterns: Sequence[str]) -> list[object]:
    for pattern in patterns:
        if not any(_matches(name, pattern) for name in columns):
            raise DataError(f"no column matches wide={pattern!r}; the columns are {listed(columns, 20)}")
    return [name for name in columns if any(_matches(name, pattern) for pattern in patterns)]


def _share_of_outcomes(column: pd.Series) -> float:
    values = cells.outcomes_or_infinity(column)
    return np.isfinite(values).sum() / max((~np.isnan(values)).sum(), 1)


def _evident_items(frame: pd.DataFrame, free: list[object], roles: dict[str, object]) -> list[object]:
    """The columns of outcomes, unless the table looks like a log whose own columns went unrecognised."""
    if roles.keys() & {"item", "skill", "difficulty", "order"}:
        return []
    if "learner" in roles and len(Labels.of(frame[roles["learner"]])) < len(frame):
        return []
    shares = {name: _share_of_outcomes(frame[name]) for name in free if not _is_summary(name)}
    items = [name for name, share in shares.items() if share >= _least_share(name)]
    # Any other column might be the learner, unless the table plainly opens with its items.
    opens_with_items = frame.columns[0] in items and _are_numbered(items)
    others = [name for name in shares if name not in items and (cells.tidy(frame[name]) != "").any()]
    if others and "learner" not in roles and not opens_with_items:
        return []
    headless = _share_of_outcomes(pd.Series(items, dtype="str")) == 1 and all(
        isinstance(n, str) for n in items
    )
    return items if len(items) > 1 and not headless else []
