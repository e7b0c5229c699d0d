"""A table on its way to being a log."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from eigm.data.columns import cells, coded
from eigm.data.labels import Labels
from eigm.data.roles import called, find_column
from eigm.errors import counted


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of cells. Messages name a row by `frame.index`, and results go on `index`."""

    frame: pd.DataFrame
    index: pd.Index
    notes: tuple[str, ...] = ()
    derived: Mapping[str, str] = field(default_factory=dict)  # role -> what its added column was made from
    doubts: Mapping[object, str] = field(default_factory=dict)  # column -> a number with two readings
    decimal: str | None = None  # the decimal mark, where the file shows it
    # "log" is anybody's; an "export" has a platform's known columns; a "matrix" or "quiz" had a column an item.
    layout: Literal["log", "export", "matrix", "quiz"] = "log"
    # Whether rows at one moment "may" be one answer, "do" so by the format's own rule, or "never" are.
    repeats: Literal["may", "do", "never"] = "may"
    is_scored: bool = False  # whether its outcomes and difficulties are shares and logits already
    local_labels: tuple[str, ...] = ()  # roles whose labels, such as "Q1", mean nothing in another table
    # Options as the table worked them out, for a fit to keep.
    settled: Mapping[str, Any] = field(default_factory=dict)
    is_workbook: bool = False
    zones: object = None  # the column that has each time's zone

    def noting(self, note: str) -> Table:
        return replace(self, notes=(*self.notes, note))

    def without(self, skipped: np.ndarray | pd.Series, what: str) -> Table:
        """The other rows, with a note that counts these."""
        kept = ~np.asarray(skipped, bool)
        if kept.all():
            return self
        note = f"skipped {counted(int((~kept).sum()), 'row')} ({what})"
        return replace(self, frame=coded.pruned(self.frame[kept]), index=self.index[kept]).noting(note)

    def adding(self, role: str, values: object, origin: object) -> Table:
        """With a column for `role`, under the role's own name."""
        frame = (self.frame.drop(columns=role) if role in self.frame else self.frame).assign(**{role: values})
        return replace(self, frame=frame, derived={**self.derived, role: str(origin)})

    def repeating(self, rows: np.ndarray) -> Table:
        """With these rows, some of them several times. Results are then numbered afresh."""
        return replace(self, frame=self.frame.take(rows), index=pd.RangeIndex(len(rows)))

    def present(self, *names: object) -> list[pd.Series]:
        """Those of these columns that it has."""
        headers = self.frame.columns.tolist()
        return [self.frame[find_column(headers, name, "this use")] for name in names if called(headers, name)]


def labels(column: pd.Series) -> pd.Series:
    """A column's cells as the text of their labels."""
    return pd.Series(Labels.of(column).text(), column.index, name=column.name)


def first_filled(columns: list[pd.Series]) -> pd.Series:
    """In each row, the label in the first of these columns that is not blank."""
    filled = labels(columns[0])
    for column in columns[1:]:
        blank = cells.tidy(filled).isin(cells.BLANK).to_numpy()
        filled = filled.mask(blank, labels(column).array) if blank.any() else filled
    return filled
