"""Any source as a `Table`: a DataFrame, an Arrow or Polars table, or a file as people save it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eigm.data import cells, limits, workbooks
from eigm.data.delimited import HeaderTest, as_utf8, read_delimited
from eigm.data.output import unescaped
from eigm.data.roles import LABEL_ROLES, candidates
from eigm.data.streams import STANDARD_INPUT, Bytes, read_bytes
from eigm.data.tables import Choices, Table, counted
from eigm.errors import DataError

PARQUET_SIGNATURE = b"PAR1"
SUMMARY_ROW = (
    r"(?:grand |overall |class )?(?:totals?|sum|average|avg|mean|median|st(?:an)?d?(?:ard)?\.? ?dev\w*\.?):?"
)
STATISTIC_ROW = (
    r"(?:sd|s\.d\.|std|var|variance|min|minimum|max|maximum|count|n):?"  # alone, these may be names
)
SUMMARY_SEARCH_ROWS = 12
DECIMAL_SAMPLE_ROWS = 2000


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
        return _from_file(source, is_header, choices)
    else:
        raise TypeError(f"expected a table, a path or a list of them, not {type(source).__name__}")
    return _with_decimal_points(table, choices.decimal, choices) if choices.decimal else table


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
        coded = pyarrow.parquet.ParquetFile(
            pa.BufferReader(raw), read_dictionary=range(file.metadata.num_columns)
        ).read()
        coded.validate(full=True)
        limits.check_size(
            size + sum(_label_bytes(chunk) for column in coded for chunk in column.chunks), allowed
        )
        return _from_arrow(coded.cast(schema))
    except DataError:
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        raise DataError(f"the Parquet file is damaged ({error})") from error


def _label_bytes(chunk: pa.Array) -> int:
    """What dictionary-coded text takes once it is spelled out."""
    if not pa.types.is_dictionary(chunk.type) or pa.types.is_primitive(chunk.type.value_type):
        return 0
    return pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0


def _from_file(source: Any, is_header: HeaderTest, choices: Choices) -> Table:
    raw = read_bytes(source)
    if raw[:4] == PARQUET_SIGNATURE:
        return _from_parquet(raw)
    separator = ","
    if raw[:4] in workbooks.SIGNATURES:
        frame, above, notes = workbooks.read_workbook(raw[:], is_header, choices.sheet)
    else:
        raw, encoding = as_utf8(raw)
        frame, above, separator = read_delimited(raw, is_header)
        frame = unescaped(frame) if raw.find(b"'") >= 0 else frame
        notes = ["read as Windows-1252"] * (encoding == "cp1252")
    if above:
        notes.append(f"skipped {counted(above, 'row')} above the header")
    frame = _without_empty_parts(frame)
    table = _without_summary(Table(frame, pd.RangeIndex(len(frame)), tuple(notes)))
    if choices.decimal:
        return _with_decimal_points(table, choices.decimal, choices)
    if separator != "," and _has_decimal_commas(table.frame, choices):
        return _with_decimal_points(table, ",", choices).noting("decimal commas")
    return table


def _is_empty(column: pd.Series) -> np.ndarray:
    return ((column == "") | column.str.isspace()).to_numpy()


def _without_empty_parts(frame: pd.DataFrame) -> pd.DataFrame:
    """Less the rows and the nameless columns that hold nothing."""
    empty = np.flatnonzero(
        frame.iloc[:, 0] < "!"
    )  # one quick pass finds what is empty or starts with a space
    for position in range(frame.shape[1]):
        if len(empty):
            empty = empty[_is_empty(frame.iloc[empty, position])]
    if len(empty):
        frame = frame.drop(index=frame.index[empty])
    headers = [name.strip() for name in frame.columns]
    kept = [at for at, name in enumerate(headers) if name or not _is_empty(frame.iloc[:, at]).all()]
    return frame.iloc[:, kept].set_axis([headers[at] or f"Unnamed: {at}" for at in kept], axis=1)


def _without_summary(table: Table) -> Table:
    """Less the last rows from one headed "Total" or "Average", where no other row has their headings."""
    frame, titles, skipped = table.frame, [], 0
    for row in frame.iloc[1:].iloc[: -SUMMARY_SEARCH_ROWS - 1 : -1].to_numpy():
        position, title = next(((at, cell) for at, cell in enumerate(row) if cell.strip()), (0, ""))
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


def _unlabelled(frame: pd.DataFrame, choices: Choices) -> list[int]:
    """The positions of the columns of text that may hold numbers."""
    found = candidates(frame.columns, choices.named)
    labels = [column for role in LABEL_ROLES for column in found.get(role, [])]
    return [
        at for at, (name, kind) in enumerate(frame.dtypes.items()) if name not in labels and kind == "str"
    ]


def _all_numbers(column: pd.Series, mark: str) -> bool:
    text = cells.tidy(column.drop_duplicates())
    return bool((text.str.fullmatch(cells.NUMBER[mark]) | text.isin(cells.BLANK)).all())


def _has_decimal_commas(frame: pd.DataFrame, choices: Choices) -> bool:
    """Whether some column can only be read with decimal commas, and none only with decimal points."""
    sample = frame.iloc[:: max(len(frame) // DECIMAL_SAMPLE_ROWS, 1), _unlabelled(frame, choices)]
    marks = {(_all_numbers(column, "."), _all_numbers(column, ",")) for _, column in sample.items()}
    return (False, True) in marks and (True, False) not in marks


def _with_decimal_points(table: Table, mark: str, choices: Choices) -> Table:
    """The columns of numbers respelled plainly, so that nothing later needs to know the decimal mark."""
    frame = table.frame.copy(deep=False)
    for position in _unlabelled(frame, choices):
        column = frame.iloc[:, position]
        if _all_numbers(column.iloc[:DECIMAL_SAMPLE_ROWS], mark) and _all_numbers(column, mark):
            frame.isetitem(position, cells.with_point(cells.tidy(column), mark))
    return replace(table, frame=frame)
