"""Which mark a table's decimals have, since the other may group its thousands."""

from dataclasses import replace

import pandas as pd

from eigm.data.columns import cells, coded
from eigm.data.read.table import Choices, Table
from eigm.data.roles import LABEL_ROLES, candidates

EITHER = ".,"
SAMPLE_ROWS, SAMPLE_RUN = 2000, 200


def with_marks_settled(table: Table, separator: str, choices: Choices) -> Table:
    """A delimited file with decimal points, as its own numbers show, and with the doubts that they leave."""
    frame = table.frame
    shown = {at: cells.marks_of(_sample(frame.iloc[:, at])) for at in _unlabelled(frame, choices)}
    marks = set(shown.values()) & {".", ","} | {"." for kind in frame.dtypes if kind.kind == "f"}
    if marks == {","} and separator != ",":
        return with_decimal_points(table, ",", choices).noting("decimal commas")
    undecided = [at for at, mark in shown.items() if mark == EITHER]
    if marks == {"."}:
        grouped = [
            at for at in undecided if _distinct(frame.iloc[:, at]).str.contains(",", regex=False).any()
        ]
        return _respelled(table, ".", grouped)
    doubts = {}
    for at in undecided:
        text = _distinct(frame.iloc[:, at])
        if text.str.contains(".", regex=False).any() and cells.marks_of(text) == EITHER:
            text = cells.tidy(text)
            pointed = text.str.contains(".", regex=False)
            # Between commas a point marks decimals, unless only some numbers have one, as in 999 and 1.000.
            if separator != "," or marks or (~pointed & ~text.isin(cells.BLANK | {"0"})).any():
                doubts[frame.columns[at]] = text[pointed].iloc[0]
    return replace(table, doubts=doubts)


def with_decimal_points(table: Table, mark: str, choices: Choices) -> Table:
    """The columns of numbers respelled plainly, so that nothing later needs to know the decimal mark."""
    return _respelled(table, mark, _unlabelled(table.frame, choices))


def _respelled(table: Table, mark: str, positions: list[int]) -> Table:
    frame = table.frame.copy(deep=False)
    for position in positions:
        column = frame.iloc[:, position]
        if mark in cells.marks_of(column.iloc[:SAMPLE_ROWS]) and mark in cells.marks_of(column):
            respelled = coded.respelled(column, lambda text: cells.with_point(cells.tidy(text), mark))
            frame.isetitem(position, respelled)
    return replace(table, frame=frame)


def _unlabelled(frame: pd.DataFrame, choices: Choices) -> list[int]:
    """The positions of the columns of text that may hold numbers."""
    found = candidates(frame.columns, choices.named)
    labels = [column for role in LABEL_ROLES for column in found.get(role, [])]
    return [
        at for at, (name, column) in enumerate(frame.items()) if name not in labels and cells.is_text(column)
    ]


def _sample(column: pd.Series) -> pd.Series:
    """Runs of cells from all over a column. Slices cost nothing, where picking cells would copy it."""
    if len(column) <= SAMPLE_ROWS:
        return column
    starts = range(0, len(column), len(column) * SAMPLE_RUN // SAMPLE_ROWS)
    return pd.concat([cells.as_text(column.iloc[start : start + SAMPLE_RUN]) for start in starts])


def _distinct(column: pd.Series) -> pd.Series:
    return coded.texts_in_use(column) if coded.is_coded(column) else column
