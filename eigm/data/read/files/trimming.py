"""What lies around a file's table: empty rows and columns, and totals below it."""

import re

import numpy as np
import pandas as pd

from eigm.data.columns import coded
from eigm.data.columns.frames import Grid
from eigm.data.labels import label_text
from eigm.data.read.table import Table

SUMMARY_ROW = (
    r"(?:grand |overall |class |group |gesamt|klassen)?"
    r"(?:totals?|sum|average|avg|mean|median|st(?:an)?d?(?:ard)?\.? ?dev\w*\.?|summe|gesamt|durchschnitt|mittelwert"
    r"|moyenne|somme|promedio|m[eé]dia|totale|gemiddelde|totaal|średnia|среднее|итого|平均|合計|合计):?"
)
STATISTIC_ROW = (
    r"(?:sd|s\.d\.|std|var|variance|min|minimum|max|maximum|count|n):?"  # alone, these may be names
)
SEARCHED_ROWS = 12
NARROWING_COLUMNS = 8


def _is_empty(column: pd.Series) -> np.ndarray:
    if coded.is_coded(column):
        return coded.by_text(column, _is_empty)
    return (column.str.strip() == "" if column.dtype == "str" else column.isna()).to_numpy()


def without_empty_parts(frame: pd.DataFrame) -> pd.DataFrame:
    """Less the rows and the nameless columns that hold nothing."""
    first = frame.iloc[:, 0]
    # In text, one quick pass finds what is empty or starts with a space.
    empty = np.flatnonzero(first < "!" if first.dtype == "str" else _is_empty(first))
    for position in range(min(frame.shape[1], NARROWING_COLUMNS)):
        if len(empty):
            empty = empty[_is_empty(frame.iloc[empty, position])]
    if len(empty):
        empty = empty[Grid.of(frame.iloc[empty]).map(lambda text: text == "").all(axis=1)]
        frame = frame.drop(index=frame.index[empty])
    headers = [name.strip() for name in frame.columns]
    kept = [at for at, name in enumerate(headers) if name or not _is_empty(frame.iloc[:, at]).all()]
    frame = frame if len(kept) == len(headers) else frame.iloc[:, kept]
    frame.columns = [headers[at] or f"Unnamed: {at}" for at in kept]
    return frame


def without_summary(table: Table) -> Table:
    """Less the last rows from one headed "Total" or "Average", where no other row has their headings."""
    frame, titles, skipped = table.frame.iloc[:, : 10 * NARROWING_COLUMNS], [], 0
    for row in frame.iloc[max(len(frame) - SEARCHED_ROWS, 1) :].to_numpy(object)[::-1]:
        position, title = next(((at, str(cell)) for at, cell in enumerate(row) if label_text(cell)), (0, ""))
        word = title.strip().lower()
        if (
            not re.fullmatch(f"{SUMMARY_ROW}|{STATISTIC_ROW}", word)
            or (frame.iloc[:, position] == title).sum() > 1
        ):
            break
        titles.append(title)
        skipped = len(titles) if re.fullmatch(SUMMARY_ROW, word) else skipped
    if not skipped:
        return table
    headings = ", ".join(map(repr, reversed(titles[:skipped])))
    return table.without(np.arange(len(frame)) >= len(frame) - skipped, f"the last, headed {headings}")
