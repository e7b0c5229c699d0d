"""What passes between the steps of reading: the user's choices, and a table on its way to being a log."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from eigm.data.columns import coded


@dataclass(frozen=True)
class Choices:
    """The keywords of `eigm.read`."""

    named: Mapping[str, str | None] = field(default_factory=dict)  # role -> column, or "" for none
    scale: str = "logit"
    attempts: str = "first"
    wide: Sequence[str] = ()
    right: str | None = None
    dayfirst: bool | None = None
    decimal: str | None = None
    sheet: str | None = None


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of cells. Messages name a row by `frame.index`, and results go on `index`."""

    frame: pd.DataFrame
    index: pd.Index
    notes: tuple[str, ...] = ()
    derived: Mapping[str, str] = field(default_factory=dict)  # role -> what its added column was made from
    doubts: Mapping[object, str] = field(default_factory=dict)  # column -> a number with two readings
    numbered_within: tuple[str, ...] = ()  # roles whose labels, such as "Q1", mean nothing in another table
    repeats_answers: bool = False  # whether rows with one order are one answer even when their skills agree
    is_scored: bool = False  # whether `right` has been applied to its outcomes
    is_quiz: bool = False  # whether its items always take the name of its file

    def noting(self, note: str) -> Table:
        return replace(self, notes=(*self.notes, note))

    def without(self, skipped: np.ndarray | pd.Series, what: str) -> Table:
        """The other rows, with a note that counts these."""
        kept = ~np.asarray(skipped, bool)
        if kept.all():
            return self
        note = f"skipped {counted(int((~kept).sum()), 'row')} ({what})"
        return replace(self, frame=coded.pruned(self.frame[kept]), index=self.index[kept]).noting(note)

    def adding(self, role: str, cells: object, origin: object) -> Table:
        """With a column for `role`, under the role's own name."""
        frame = self.frame.loc[:, self.frame.columns != role].assign(**{role: cells})
        return replace(self, frame=frame, derived={**self.derived, role: str(origin)})


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def with_distinct_headers(frame: pd.DataFrame) -> pd.DataFrame:
    """Repeated headers numbered as pandas numbers them: `a`, `a.1`, `a.2`."""
    if frame.columns.is_unique:
        return frame
    taken, seen, headers = set(frame.columns), Counter[object](), []
    for header in frame.columns:
        while seen[header] and f"{header}.{seen[header]}" in taken:
            seen[header] += 1
        headers.append(f"{header}.{seen[header]}" if seen[header] else header)
        seen[header] += 1
    return frame.set_axis(headers, axis=1)
