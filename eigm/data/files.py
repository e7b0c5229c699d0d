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
import pyarrow.compute as pc

from eigm.data import coded, limits, workbooks
from eigm.data.decimals import with_decimal_points, with_marks_settled
from eigm.data.delimited import HeaderTest, read_delimited
from eigm.data.output import unescaped
from eigm.data.pieces import joined_chunks
from eigm.data.streams import STANDARD_INPUT, Bytes, read_bytes, release
from eigm.data.tables import Choices, Table, counted
from eigm.errors import DataError

PARQUET_SIGNATURE = b"PAR1"
TEXT_TYPES = (pa.string(), pa.large_string())
SUMMARY_ROW = (
    r"(?:grand |overall |class )?(?:totals?|sum|average|avg|mean|median|st(?:an)?d?(?:ard)?\.? ?dev\w*\.?):?"
)
STATISTIC_ROW = (
    r"(?:sd|s\.d\.|std|var|variance|min|minimum|max|maximum|count|n):?"  # alone, these may be names
)
SUMMARY_SEARCH_ROWS = 12
FEWEST_CODED_ROWS = 200_000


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
        table = Table(source.copy(deep=False), source.index)
    elif hasattr(source, "__arrow_c_stream__") and not isinstance(source, pd.Series):
        table = _from_arrow(pa.table(source))
    elif isinstance(source, str | os.PathLike) or hasattr(source, "read"):
        raw = read_bytes(source)
        if raw[:4] != PARQUET_SIGNATURE:
            return _from_cells(raw, is_header, choices)
        table = _from_parquet(raw)
    else:
        raise TypeError(f"expected a table, a path or a list of them, not {type(source).__name__}")
    return with_decimal_points(table, choices.decimal, choices) if choices.decimal else table


def _from_arrow(table: pa.Table) -> Table:
    limits.check_answers(table.num_rows)
    frame = table.to_pandas(integer_object_nulls=True)  # as floats, long ids would collide
    return Table(frame, frame.index)


def _from_parquet(raw: Bytes) -> Table:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(raw))
        groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        limits.check_answers(sum(group.num_rows for group in groups))
        limits.check_size(sum(group.total_byte_size for group in groups), len(raw))
        # A repeated value is stored once, so the stated size can be a sliver of the real one.
        schema, allowed = file.schema_arrow, len(raw) * limits.PARQUET_ALLOWANCE
        size = 8 * len(schema) * sum(group.num_rows for group in groups)
        limits.check_size(size, allowed)
        table = pyarrow.parquet.ParquetFile(
            pa.BufferReader(raw), read_dictionary=range(file.metadata.num_columns)
        ).read()
        release(raw, 0, len(raw))
        table.validate(full=True)
        limits.check_size(
            size + sum(_label_bytes(chunk) for column in table for chunk in column.chunks), allowed
        )
        if table.num_rows < FEWEST_CODED_ROWS:
            return _from_arrow(table.cast(schema))
        # The labels of a long file stay coded. The other columns, and pandas' index, take the usual way.
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        names = [field.name for field in schema if field.name not in index]
        texts = {f.name: table[f.name].chunks for f in schema if f.type in TEXT_TYPES and f.name in names}
        rest = pa.schema([field for field in schema if field.name not in texts], schema.metadata)
        table = table.drop_columns(list(texts)).cast(rest)
        columns = {name: joined_chunks(chunks) for name, chunks in texts.items()}
        frame = _from_arrow(table).frame
        for name, column in columns.items():
            frame.insert(names.index(name), name, column)
        return Table(frame, frame.index)
    except DataError:
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        raise DataError(f"the Parquet file is damaged ({error})") from error


def _label_bytes(chunk: pa.Array) -> int:
    """What dictionary-coded text takes once it is spelled out."""
    if not pa.types.is_dictionary(chunk.type) or pa.types.is_primitive(chunk.type.value_type):
        return 0
    return pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0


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
        position, title = next(((at, str(cell)) for at, cell in enumerate(row) if str(cell).strip()), (0, ""))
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
