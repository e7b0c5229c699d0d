"""CSV and its relatives, as tables of text."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eigm.data import limits
from eigm.data.read.files import parser
from eigm.data.read.files.header import Header
from eigm.data.read.files.streams import count_lines
from eigm.errors import DataError, counted


def read_rows(text: bytes, header: Header) -> pd.DataFrame:
    """The rows below the header, labelled as a spreadsheet numbers them."""
    body, width, first_row = pa.py_buffer(text)[header.end :], len(header.names), header.above + 2
    lines = count_lines(text, header.end) + (text[-1:] not in b"\r\n")
    limits.check_answers(lines - 1)
    if lines * width > max(len(body) + 1, limits.SMALL_BYTES // 4):
        raise DataError(f"it is not a table: most of its lines lack the header's {width:,} cells")

    def parse(rows: pa.Buffer, quoted: bool) -> tuple[pa.Table, dict[int, tuple[int, str]]]:
        try:
            return parser.parse(rows, header.separator, [parser.TEXT] * width, quoted, len(rows) > 1 << 22)
        except pa.ArrowInvalid as error:
            raise parser.row_too_long() from error

    table, uneven = parse(body, quoted=text.find(b'"', header.end) >= 0)
    if len(body) and table.num_rows + len(uneven) < lines:  # some cell has several lines
        # A quote that is never closed swallows the rows after it, and the parser does not mind.
        if (sound := _well_quoted(text, header)) < len(text):
            if header.separator != "\t":
                above, others = parse(body[: sound - header.end + 1], quoted=True)
                row = first_row + above.num_rows + len(others) - 1
                raise DataError(f"row {row} has a quote that is not closed where its cell ends; close it")
            table, uneven = parse(body, quoted=False)  # tab-separated exports seldom quote
        if (
            np.max(sum(pc.binary_length(column).to_numpy() for column in table), initial=0)
            > limits.MOST_ROW_BYTES
        ):
            raise parser.row_too_long()
    frame = table.to_pandas().set_axis(pd.RangeIndex(first_row, first_row + table.num_rows))
    frame = _with_uneven_rows(frame, uneven, header) if uneven else frame
    frame.columns = header.names
    return frame


def _well_quoted(text: bytes, header: Header) -> int:
    """Where the first cell starts that opens with a quote and does not end with one, or else the text's end."""
    inside = rb"[^\r\n" + re.escape(header.separator.encode()) + b"]"
    cell = rb'(?<!%b)"(?:[^"]++|"")*+"(?!%b)' % (inside, inside)
    found = re.compile(rb'(?:[^"]++|%b|(?<=%b)")*+' % (cell, inside)).match(text, header.end)
    return found.end() if found else header.end


def _with_uneven_rows(
    frame: pd.DataFrame, uneven: dict[int, tuple[int, str]], header: Header
) -> pd.DataFrame:
    """Put back rows that differ from the header only by empty cells. With any other, cells may be shifted."""
    width, first_row = len(header.names), header.above + 2
    named = max((at + 1 for at, name in enumerate(header.names) if name.strip()), default=0)
    lines = [line for _, line in uneven.values()]
    rows = parser.ragged_rows("\n".join([*lines, ""]).encode(), header.separator)
    mended = {}
    for position, line, cells in zip(uneven, lines, rows, strict=False):
        if "".join(cells[width:]).strip() or (len(cells) < named and "".join(cells).strip()):
            advice = (
                "quote a cell that holds the separator" if len(cells) > width else "fill it in or delete it"
            )
            raise DataError(
                f"row {first_row + position} has {counted(len(cells), 'cell')} where the header has "
                f"{named}: {line[:60]!r}; {advice}"
            )
        mended[first_row + position] = (cells + [""] * width)[:width]
    numbers = pd.RangeIndex(first_row, first_row + len(frame) + len(mended)).difference(list(mended))
    rest = pd.DataFrame(list(mended.values()), list(mended), frame.columns, "str")
    return pd.concat([frame.set_axis(numbers), rest]).sort_index()
