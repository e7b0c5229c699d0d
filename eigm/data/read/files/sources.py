"""Any source as a `Table`: a DataFrame, an Arrow or Polars table, or a file as people save it."""

import codecs
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from eigm.data.columns.formulas import unescaped
from eigm.data.read.files import delimited, json_lines, parquet, parser, pieces, sequences, workbooks
from eigm.data.read.files.decimals import with_marks_settled
from eigm.data.read.files.header import Header, HeaderTest, find_header, without_spaces_before_quotes
from eigm.data.read.files.streams import STANDARD_INPUT, Bytes, read_bytes
from eigm.data.read.files.text import in_utf8, whole_text
from eigm.data.read.files.trimming import without_empty_parts, without_summary
from eigm.data.read.options import Options
from eigm.data.read.table import Table
from eigm.errors import DataError, counted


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


def load(source: Any, is_header: HeaderTest, options: Options) -> Table:
    """A source's cells. `is_header` tells the header of a file from the rows above it."""
    if isinstance(source, pd.DataFrame):
        return _typed(source.copy(deep=False), options)
    if hasattr(source, "__arrow_c_stream__") and not isinstance(source, pd.Series):
        return _typed(parquet.from_arrow(pa.table(source)), options)
    if not isinstance(source, str | os.PathLike) and not hasattr(source, "read"):
        raise TypeError(f"expected a table, a path or a list of them, not {type(source).__name__}")
    raw = read_bytes(source)
    if raw[:4] == parquet.SIGNATURE:
        return _typed(parquet.read_parquet(raw, options.named), options)
    if raw[:4] in workbooks.SIGNATURES:
        table = _trimmed(*workbooks.read_workbook(raw[:], is_header, options), None, options)
        return replace(table, is_workbook=True)
    return _long_and_regular(raw, is_header, options) or _from_text(raw, is_header, options)


def _typed(frame: pd.DataFrame, options: Options) -> Table:
    return with_marks_settled(Table(frame, frame.index), None, options.for_headers(frame.columns))


def _long_and_regular(raw: Bytes, is_header: HeaderTest, options: Options) -> Table | None:
    """A long file of delimited text that can be parsed where it lies, without ever being held whole."""
    if len(raw) <= pieces.PIECE_BYTES:
        return None
    head, encoding = in_utf8(raw[: raw.rfind(b"\n", 0, pieces.SAMPLE_BYTES) + 1]) or (b"", "")
    if encoding != "utf_8" or not head.strip() or json_lines.START.match(head) or sequences.START.match(head):
        return None
    header = find_header(head, is_header)
    if b"\0" in head or without_spaces_before_quotes(head, header.separator) is not head:
        return None
    header = header._replace(end=header.end + len(codecs.BOM_UTF8) * (raw[:3] == codecs.BOM_UTF8))
    frame = pieces.read_in_pieces(raw, header, options.for_headers(header.names).named)
    return None if frame is None else _from_delimited(frame, raw, header, [], options)


def _from_text(raw: Bytes, is_header: HeaderTest, options: Options) -> Table:
    text, encoding = whole_text(raw)
    notes = ["read as Windows-1252"] * (encoding == "cp1252")
    if json_lines.START.match(text):
        frame = json_lines.read_records(text)
        return Table(frame, pd.RangeIndex(len(frame)), tuple(notes))
    parser.check_line_lengths(text)
    if sequences.START.match(text) and (lists := sequences.read_sequences(text)) is not None:
        return Table(lists, pd.RangeIndex(len(lists)), tuple(notes))
    header = find_header(text, is_header)
    if (closed_up := without_spaces_before_quotes(text, header.separator)) is not text:
        text, header = closed_up, find_header(closed_up, is_header)
    return _from_delimited(delimited.read_rows(text, header), text, header, notes, options)


def _from_delimited(
    frame: pd.DataFrame, text: Bytes, header: Header, notes: list[str], options: Options
) -> Table:
    frame = unescaped(frame) if isinstance(text, mmap.mmap) or b"'" in text else frame
    return _trimmed(frame, header.above, notes, header.separator, options)


def _trimmed(
    frame: pd.DataFrame, above: int, notes: list[str], separator: str | None, options: Options
) -> Table:
    notes = notes + [f"skipped {counted(above, 'row')} above the header"] * bool(above)
    frame = without_empty_parts(frame)
    table = without_summary(Table(frame, pd.RangeIndex(len(frame)), tuple(notes)))
    return with_marks_settled(table, separator, options.for_headers(frame.columns))
