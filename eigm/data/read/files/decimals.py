"""Which mark a table's decimals have, since the other may group its thousands."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from eigm.data.columns import cells, coded
from eigm.data.columns.frames import Grid, with_text_changed
from eigm.data.read.options import Options
from eigm.data.read.table import Table
from eigm.data.roles import LABEL_ROLES, candidates

EITHER = ".,"
SAMPLE_ROWS, SAMPLE_RUN = 2000, 200


def with_marks_settled(table: Table, separator: str | None, options: Options) -> Table:
    """The table with decimal points, and with the doubts that its own numbers leave.

    Only delimited text, which has a `separator`, is searched for its mark. Other tables hold numbers as numbers.
    """
    if separator is None and not (options.decimal or options.in_doubt("decimal")):
        return table
    frame = table.frame
    shown, marked = _marks_shown(frame, _unlabelled(frame, options))
    if options.decimal:
        return _respelled(table, options.decimal, shown, marked)
    marks = set(shown.values()) & {".", ","} | {"." for kind in frame.dtypes if kind.kind == "f"}
    if marks == {","} and separator != ",":
        return _respelled(table, ",", shown, marked).noting("decimal commas")
    if not marks and options.in_doubt("decimal") and separator not in (",", None):
        return _respelled(table, options.in_doubt("decimal"), shown, marked)
    undecided = [at for at in marked if shown[at] == EITHER]
    if marks == {"."}:
        grouped = [
            at for at in undecided if _distinct(frame.iloc[:, at]).str.contains(",", regex=False).any()
        ]
        return _respelled(table, ".", shown, grouped)
    doubts = {}
    for at in undecided if separator else ():
        text = _distinct(frame.iloc[:, at])
        if text.str.contains(".", regex=False).any() and cells.marks_of(text) == EITHER:
            text = cells.tidy(text)
            pointed = text.str.contains(".", regex=False)
            # Between commas a point marks decimals, unless only some numbers have one, as in 999 and 1.000.
            if separator != "," or marks or (~pointed & ~text.isin(cells.BLANK | {"0"})).any():
                doubts[frame.columns[at]] = text[pointed].iloc[0]
    if doubts and not marks and options.in_doubt("decimal"):
        return _respelled(table, options.in_doubt("decimal"), shown, marked)
    return replace(table, doubts=doubts)


def _marks_shown(frame: pd.DataFrame, positions: list[int]) -> tuple[dict[int, str], list[int]]:
    """By position, the marks that a sample of each column can be read with; and the columns that may have one."""
    if not positions:
        return {}, []
    grid = Grid.of(_sample(frame if len(positions) == frame.shape[1] else frame.iloc[:, positions]))
    point, comma = (np.ravel(grid.map(partial(cells.readable_with, mark)).all(axis=0)) for mark in EITHER)
    marked = grid.map(lambda text: text.str.contains("[., ']")).any(axis=0) | (len(frame) > SAMPLE_ROWS)
    shown = {at: "." * bool(p) + "," * bool(c) for at, p, c in zip(positions, point, comma, strict=True)}
    return shown, np.array(positions)[marked].tolist()


def _respelled(table: Table, mark: str, shown: dict[int, str], positions: list[int]) -> Table:
    """The columns of numbers respelled plainly, so that nothing later needs to know the decimal mark."""
    frame, sampled = table.frame, len(table.frame) > SAMPLE_ROWS
    numbers = [
        at
        for at in positions
        if mark in shown[at] and (not sampled or mark in cells.marks_of(frame.iloc[:, at]))
    ]
    frame = with_text_changed(frame, numbers, lambda text: cells.with_point(cells.tidy(text), mark))
    return replace(table, frame=frame, decimal=mark)


def _unlabelled(frame: pd.DataFrame, options: Options) -> list[int]:
    """The positions of the columns of text that may hold numbers."""
    found = candidates(frame.columns, options.named)
    labels = [column for role in LABEL_ROLES for column in found.get(role, [])] + list(options.players or ())
    return [
        at
        for at, (name, kind) in enumerate(frame.dtypes.items())
        if name not in labels and (isinstance(kind, pd.StringDtype) or cells.is_text(frame.iloc[:, at]))
    ]


def _sample(frame: pd.DataFrame) -> pd.DataFrame:
    """Runs of rows from all over a table. Slices cost nothing, where picking rows would copy it."""
    if len(frame) <= SAMPLE_ROWS:
        return frame
    starts = range(0, len(frame), len(frame) * SAMPLE_RUN // SAMPLE_ROWS)
    runs = pd.concat([frame.iloc[start : start + SAMPLE_RUN] for start in starts])
    return coded.rows_of(runs, np.arange(len(runs)))


def _distinct(column: pd.Series) -> pd.Series:
    return coded.texts_in_use(column) if coded.is_coded(column) else column
