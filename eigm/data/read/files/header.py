"""Where a file's header is, and what separates its cells."""

import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from eigm.data.read.files.parser import ragged_rows

SEPARATORS = ",\t;|"
SEARCHED_ROWS = 100
ROW_NAMES = ""  # the header of the column of R's row names

HeaderTest = Callable[[Sequence[str]], bool]


class Header(NamedTuple):
    names: list[str]
    above: int  # rows above it
    separator: str
    end: int  # where the rows below it start, in bytes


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


def find_header(text: bytes, is_header: HeaderTest) -> Header:
    ends = [line.end() for line in islice(re.finditer(rb"[^\r\n]*+(?:\r\n?|\n|$)", text), SEARCHED_ROWS)]
    head = text[: ends[-1]]
    found = [_split_by(mark, head, is_header) for mark in SEPARATORS if mark.encode() in head]
    (passed, alike, _), separator, rows, position = max(
        found or [_split_by(",", head, is_header)], key=lambda each: each[0]
    )
    # Titles and labels are full of spaces, so a space separates only where it makes every row alike.
    if not passed and 2 * alike <= len(rows) and b" " in head:
        spaced = _split_by(" ", head, is_header)
        if (
            len(widths := [len(row) for row in spaced[2] if any(row)]) > 1
            and len(set(widths[1:])) == 1 < widths[1]
        ):
            _, separator, rows, position = spaced
    names, below = rows[position], [row for row in rows[position + 1 :] if "".join(row).strip()]
    lines = position + sum(len(re.findall(r"\r\n?|\n", cell)) for row in rows[: position + 1] for cell in row)
    end = ends[min(lines, len(ends) - 1)]
    if _lacks_row_names(head, separator, rows[position:]):
        return Header([ROW_NAMES, *names], position, separator, end)
    written = len(names)
    while len(names) > 1 and not names[-1].strip():
        names.pop()
    if below and not "".join(below[0][written:]).strip():
        names += [""] * (len(below[0]) - len(names))  # every row may end with a separator
    return Header(names, position, separator, end)


def without_spaces_before_quotes(text: bytes, separator: str) -> bytes:
    """A space before a quote would stop it from quoting."""
    mark = re.escape(separator.encode())
    if separator == " " or b' "' not in text[: 1 << 22] or not re.search(mark + b' +"', text[: 1 << 22]):
        return text
    return re.sub(rb"(^|[\r\n]|" + mark + rb') *("(?:[^"]|"")*+")', rb"\1\2", text)


def _split_by(
    separator: str, head: bytes, is_header: HeaderTest
) -> tuple[tuple[bool, int, int], str, list[list[str]], int]:
    """How well a separator fits, and with it the rows and the header's position."""
    rows = ragged_rows(without_spaces_before_quotes(head, separator), separator) or [[""]]
    passed, width, position = header_row(rows, is_header)
    if not passed and _lacks_row_names(head, separator, rows):
        position = 0
    short = _lacks_row_names(head, separator, rows[position:])
    alike = sum(len(row) == len(rows[position]) + short > 1 for row in rows) + short
    return (passed, alike, width), separator, rows, position


def _lacks_row_names(head: bytes, separator: str, rows: list[list[str]]) -> bool:
    """Whether this is R's `write.table`, which starts each row with its name and gives those no header.

    A decimal comma also adds a cell to each row, so it takes more than that: R's quotes, spaces or numbering.
    """
    header, *below = (row for row in rows if any(row)) if any(map(any, rows)) else [[]]
    names = [row[0] for row in below]
    if len(header) < 2 or {len(row) for row in below} != {len(header) + 1} or len(set(names)) < len(names):
        return False
    quoted = f'"{names[0]}"{separator}'.encode() in head and f'"{header[0]}"{separator}'.encode() in head
    numbered = separator != "," and all(map(str.isdecimal, names))
    return any(row[-1] for row in below) and (quoted or numbered or separator == " ")
