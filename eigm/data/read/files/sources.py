"""Any source as a `Table`: a DataFrame, an Arrow or Polars table, or a file as people save it."""

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from eigm.data.columns import coded
from eigm.data.columns.formulas import unescaped
from eigm.data.labels import label_text
from eigm.data.read.files import parquet, workbooks
from eigm.data.read.files.decimals import with_decimal_points, with_marks_settled
from eigm.data.read.files.delimited import HeaderTest, read_delimited
from eigm.data.read.files.streams import STANDARD_INPUT, Bytes, read_bytes
from eigm.data.read.table import Choices, Table, counted
from eigm.errors import DataError

SUMMARY_ROW = (
    r"(?:grand |overall |class )?(?:totals?|sum|average|avg|mean|median|st(?:an)?d?(?:ard)?\.? ?dev\w*\.?):?"
)
STATISTIC_ROW = (
    r"(?:sd|s\.d\.|std|var|variance|min|minimum|max|maximum|count|n):?"  # alone, these may be names
)
SUMMARY_SEARCH_ROWS = 12


def source_name(source: Any) -> str | None:
    """What messages call a source, if it has a name."""
    if not isinstance(source, str | os.PathLike):
        return None
    return "standard input" if os.fspath(source) == STANDARD_INPUT else os.fspath(source)


@contextmanager
def naming_source(source: Any, unnamed: str | None = None) -> Iterator[None]:
    """Start the message of a `DataError` with the source that it is about."""
    try:
        yield
    except DataError as error:
        if name := source_name(source) or unnamed:
            error.args = (f"{name}: {error}",)
        raise


def load(source: Any, is_header: HeaderTest, choices: Choices) -> Table:
    """A source's cells. `is_header` tells the header of a file from the rows above it."""
    if isinstance(source, pd.DataFrame):
        frame = source.copy(deep=False)
    elif hasattr(source, "__arrow_c_stream__") and not isinstance(source, pd.Series):
        frame = parquet.from_arrow(pa.table(source))
    elif isinstance(source, str | os.PathLike) or hasattr(source, "read"):
        raw = read_bytes(source)
        if raw[:4] != parquet.SIGNATURE:
            return _from_cells(raw, is_header, choices)
        frame = parquet.read_parquet(raw, choices.named)
    else:
        raise TypeError(f"expected a table, a path or a list of them, not {type(source).__name__}")
    table = Table(frame, frame.index)
    return with_decimal_points(table, choices.decimal, choices) if choices.decimal else table


def _from_cells(raw: Bytes, is_header: HeaderTest, choices: Choices) -> Table:
    """A workbook, or delimited text."""
    separator = None
    if raw[:4] in workbooks.SIGNATURES:
        frame, above, notes = workbooks.read_workbook(raw[:], is_header, choices.sheet)
    else:
        frame, above, separator, encoding = read_delimited(raw, is_header, choices.named)
        frame = unescaped(frame) if isinstance(raw, mmap.mmap) or raw.find(b"'") >= 0 else frame
        notes = ["read as Windows-1252"] * (encoding == "cp1252")
    if above:
        notes.append(f"skipped {counted(above, 'row')} above the header")
    frame = _without_empty_parts(frame)
    table = _without_summary(Table(frame, pd.RangeIndex(len(frame)), tuple(notes)))
    if choices.decimal:
        return with_decimal_points(table, choices.decimal, choices)
    return table if separator is None else with_marks_settled(table, separator, choices)


def _is_empty(column: pd.Series) -> np.ndarray:
    if coded.is_coded(column):
        return coded.by_text(column, _is_empty)
    return ((column == "") | column.str.isspace() if column.dtype == "str" else column.isna()).to_numpy()


def _without_empty_parts(frame: pd.DataFrame) -> pd.DataFrame:
    """Less the rows and the nameless columns that hold nothing."""
    first = frame.iloc[:, 0]
    # In text, one quick pass finds what is empty or starts with a space.
    empty = np.flatnonzero(first < "!" if first.dtype == "str" else _is_empty(first))
    for position in range(frame.shape[1]):
        if len(empty):
            empty = empty[_is_empty(frame.iloc[empty, position])]
    if len(empty):
        frame = frame.drop(index=frame.index[empty])
    headers = [name.strip() for name in frame.columns]
    kept = [at for at, name in enumerate(headers) if name or not _is_empty(frame.iloc[:, at]).all()]
    frame = frame if len(kept) == len(headers) else frame.iloc[:, kept]
    return frame.set_axis([headers[at] or f"Unnamed: {at}" for at in kept], axis=1)


def _without_summary(table: Table) -> Table:
    """Less the last rows from one headed "Total" or "Average", where no other row has their headings."""
    frame, titles, skipped = table.frame, [], 0
    for row in frame.iloc[1:].iloc[-SUMMARY_SEARCH_ROWS:].iloc[::-1].to_numpy(object):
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
