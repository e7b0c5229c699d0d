"""CSV and its relatives, as tables of text."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from eigm.data import limits
from eigm.data.read.files import pieces
from eigm.data.read.files.streams import Bytes, count_lines
from eigm.data.read.table import counted
from eigm.data.roles import LABEL_ROLES, candidates
from eigm.errors import DataError

SEPARATORS = ",\t;|"
HEADER_SEARCH_ROWS = 100
BLOCK_BYTES = 4 << 20  # also the longest row
EXTRA_CELLS = "quote a cell that holds the separator"

HeaderTest = Callable[[Sequence[str]], bool]


class Delimited(NamedTuple):
    frame: pd.DataFrame  # the rows below the header, labelled as a spreadsheet numbers them
    above: int  # rows above the header
    separator: str
    encoding: str


def read_delimited(raw: Bytes, is_header: HeaderTest, named: Mapping[str, str | None]) -> Delimited:
    if len(raw) > pieces.PIECE_BYTES and _is_utf8(raw[: raw.rfind(b"\n", 0, BLOCK_BYTES) + 1]):
        text, start, separator, header, above = _layout(raw, is_header)
        found = candidates(header, named)
        labels, numbers = (
            [header.index(str(name)) for role in roles for name in found.get(role, [])]
            for roles in (LABEL_ROLES, ("difficulty", "order", "time"))
        )
        frame = pieces.read_in_pieces(text, start, separator, len(header), labels, numbers)
        if frame is not None:
            frame.index, frame.columns = pd.RangeIndex(above + 2, above + 2 + len(frame)), header
            return Delimited(frame, above, separator, "utf_8")
    raw, encoding = _as_utf8(raw)
    text, start, separator, header, above = _layout(raw, is_header)
    return Delimited(_body(text, start, separator, header, above + 2), above, separator, encoding)


def _is_utf8(raw: Bytes) -> bool:
    with suppress(pa.ArrowInvalid):
        ends = pa.py_buffer(np.array([0, len(raw)], np.int64))
        pa.Array.from_buffers(pa.large_string(), 1, [None, ends, pa.py_buffer(raw)]).validate(full=True)
        return b"\0" not in raw[:BLOCK_BYTES]
    return False


def _as_utf8(raw: Bytes) -> tuple[Bytes, str]:
    """The text in UTF-8, and the encoding that it had."""
    if _is_utf8(raw):  # most files need no decoding, which would take as long as parsing
        return raw, "utf_8"
    # Tables are full of symbols, so no amount of them may count against an encoding.
    found = charset_normalizer.from_bytes(
        raw[:], cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=np.inf
    )
    best = found.best()
    text = "" if best is None else str(best)
    if best is None or "\0" in text[:BLOCK_BYTES].rstrip("\0").partition("\n")[0]:
        raise DataError("it is not text in UTF-8, UTF-16 or Windows-1252, nor a workbook or Parquet")
    return text.encode(), best.encoding


def header_row(rows: Sequence[Sequence[str]], is_header: HeaderTest) -> tuple[bool, int, int]:
    """Whether a row passes the test, the table's width, and the header's position.

    Failing the test, the header is the first full row. Its first cell may be blank, above the rows' names.
    """
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    for position, row in enumerate(rows):
        if filled[position] > 1 and is_header(row):
            return True, filled[position], position
    width = max(filled, default=0)
    full = (at for at, row in enumerate(rows) if row and filled[at] + (not row[0].strip()) >= width)
    return False, width, next(full, 0)


def _layout(text: Bytes, is_header: HeaderTest) -> tuple[Bytes, int, str, list[str], int]:
    """The text to parse, where its rows start, the separator, the header, and how many rows lie above that."""
    start = len(codecs.BOM_UTF8) * (text[:3] == codecs.BOM_UTF8)
    head = text[start:BLOCK_BYTES]
    if not head.strip():
        raise DataError("the file is empty")
    separator, rows, position = _find_header(head, is_header)
    mark = re.escape(separator.encode())
    if b' "' in head and re.search(mark + b' +"', head):  # a space before a quote would stop it from quoting
        quoted = rb"(^|[\r\n]|" + mark + rb') *("(?:[^"]|"")*+")'
        text, start = re.sub(quoted, rb"\1\2", text[start:]), 0
        head = text[:BLOCK_BYTES]
    header = rows[position]
    written = len(header)
    while len(header) > 1 and not header[-1].strip():
        header.pop()
    below = next((row for row in rows[position + 1 :] if "".join(row).strip()), header)
    if not "".join(below[written:]).strip():
        header += [""] * (len(below) - len(header))  # every row may end with a separator
    reader = _records(head, separator)
    skipped_lines = [reader.line_num for _ in islice(reader, position + 1)][-1]
    start += sum(len(line[0]) for line in islice(re.finditer(rb"[^\r\n]*\r?\n?", head), skipped_lines))
    return text, start, separator, header, position


def _records(text: bytes, separator: str, strict: bool = False) -> Any:
    lines = io.TextIOWrapper(io.BytesIO(text), "utf-8", "replace", newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _find_header(head: bytes, is_header: HeaderTest) -> tuple[str, list[list[str]], int]:
    options = []
    for separator in SEPARATORS:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows.extend(islice(_records(head, separator), HEADER_SEARCH_ROWS))
        if rows:
            passed, width, position = header_row(rows, is_header)
            alike = sum(len(row) == len(rows[position]) > 1 for row in rows)
            options.append(((passed, alike, width), (separator, rows, position)))
    if not options:
        raise DataError("it is not a table: its first line has no end")
    return max(options, key=lambda option: option[0])[1]


def _body(whole: Bytes, start: int, separator: str, header: list[str], first_row: int) -> pd.DataFrame:
    text = pa.py_buffer(whole)[start:]
    lines = count_lines(whole, start) + (whole[-1:] not in b"\r\n")
    limits.check_answers(lines - 1)
    if lines * len(header) > max(len(text) + 1, limits.SMALL_BYTES // 4):
        raise DataError(f"it is not a table: most of its lines lack the header's {len(header):,} cells")
    quoted = whole.find(b'"', start) >= 0
    table, uneven = _parse(text, separator, len(header), quoted)
    # A quote that is never closed swallows the rows after it, and the parser does not mind.
    if quoted and table.num_rows + len(uneven) < lines and (row := _unclosed_quote(whole[start:], separator)):
        if separator != "\t":
            raise DataError(f"row {first_row + row - 1} has a quote that is not closed where its cell ends")
        table, uneven = _parse(text, separator, len(header), False)  # tab-separated exports seldom quote
    frame = table.to_pandas().set_axis(pd.RangeIndex(first_row, first_row + table.num_rows))
    if uneven:
        frame = _with_uneven_rows(frame, uneven, separator, header, first_row)
    return frame.set_axis(header, axis=1)


def _parse(
    text: pa.Buffer, separator: str, width: int, quoted: bool, threads: bool = True
) -> tuple[pa.Table, dict[int, str]]:
    """The rows that have `width` cells, and the others' text by their position."""
    uneven: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven[(row.number or 0) - 1] = row.text
        return "skip"

    threads = threads and len(text) > BLOCK_BYTES
    names = [str(position) for position in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text or b"\n"),
            pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES, use_threads=threads),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char=quoted and '"',
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid as error:
        raise DataError("it is not a table: a row has no end, or a quote is not closed") from error
    # With threads, the parser does not number the rows that it sets aside.
    return _parse(text, separator, width, quoted, False) if uneven and threads else (table, uneven)


def _unclosed_quote(text: bytes, separator: str) -> int:
    """The row, from 1, whose quoting is broken, or 0."""
    row = 1
    try:
        for _ in _records(text, separator, strict=True):
            row += 1
    except csv.Error:
        return row
    return 0


def _with_uneven_rows(
    frame: pd.DataFrame, uneven: dict[int, str], separator: str, header: list[str], first_row: int
) -> pd.DataFrame:
    """Put back rows that differ from the header only by empty cells. With any other, cells may be shifted."""
    width, named = len(header), max((at + 1 for at, name in enumerate(header) if name.strip()), default=0)
    mended = {}
    for position, line in uneven.items():
        cells = [line]
        with suppress(csv.Error):
            cells = next(_records(line.encode(), separator), [])
        if "".join(cells[width:]).strip() or (len(cells) < named and "".join(cells).strip()):
            advice = f"; {EXTRA_CELLS}" * (len(cells) > width)
            raise DataError(
                f"row {first_row + position} has {counted(len(cells), 'cell')} where the header has "
                f"{named}: {line[:60]!r}{advice}"
            )
        mended[first_row + position] = (cells + [""] * width)[:width]
    numbers = pd.RangeIndex(first_row, first_row + len(frame) + len(mended)).difference(list(mended))
    rest = pd.DataFrame(list(mended.values()), list(mended), frame.columns, "str")
    return pd.concat([frame.set_axis(numbers), rest]).sort_index()
