"""A workbook's sheet as a table of text."""

import io
import re
import zipfile
import zlib
from datetime import timedelta
from typing import Any

import pandas as pd

from eigm.data import limits
from eigm.data.labels import label_text
from eigm.data.read.files.delimited import HEADER_SEARCH_ROWS, HeaderTest, header_row
from eigm.errors import DataError, listed

ZIP_SIGNATURE = b"PK\x03\x04"
SIGNATURES = (ZIP_SIGNATURE, b"\xd0\xcf\x11\xe0")  # .xlsx, .xlsb and .ods; .xls
_CELL_NAME = re.compile(rb"<(?:\w+:)?c [^>]*?\br=[\"']([A-Z]{1,3})(\d{1,9})")


def read_workbook(
    raw: bytes, is_header: HeaderTest, sheet: str | None
) -> tuple[pd.DataFrame, int, list[str]]:
    """The rows below the header, labelled by their numbers; the rows above it; and notes."""
    sheets, has_errors = _sheets(raw, sheet)
    headers = {
        name: header_row(rows[:HEADER_SEARCH_ROWS], is_header) for name, rows in sheets.items() if rows
    }
    usable = [name for name, (passed, _, _) in headers.items() if passed] or list(headers)
    if not usable:
        raise DataError("the workbook is empty" if sheet is None else f"sheet {sheet!r} is empty")
    if len(usable) > 1:
        raise DataError(
            f"sheets {listed(map(repr, usable))} could each be meant; choose one with sheet= (--sheet)"
        )
    rows, position = sheets[usable[0]], headers[usable[0]][2]
    numbers = pd.RangeIndex(position + 2, len(rows) + 1)
    notes = [
        f"sheet {usable[0]!r}",
        *["the workbook's error cells, such as #DIV/0!, count as blank"] * has_errors,
    ]
    return pd.DataFrame(rows[position + 1 :], numbers, rows[position], "str"), position, notes


def _sheets(raw: bytes, wanted: str | None) -> tuple[dict[str, list[list[str]]], bool]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        has_errors = raw.startswith(ZIP_SIGNATURE) and _survey(raw)
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        if wanted is not None and wanted not in book.sheet_names:
            raise DataError(f"there is no sheet {wanted!r}; the sheets are {listed(book.sheet_names)}")
        return {
            name: [
                list(map(_text, row))
                for row in book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
            ]
            for name in book.sheet_names
            if wanted in (None, name)
        }, has_errors
    except DataError:
        raise
    except (
        CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        RuntimeError,
        ValueError,
    ) as error:
        raise DataError(f"it is not a workbook, or is damaged ({error})") from error


def _text(cell: Any) -> str:
    if isinstance(cell, timedelta):
        cell /= timedelta(days=1)
    return cell if isinstance(cell, str) else label_text(cell)


def _survey(raw: bytes) -> bool:
    """Refuse what would unpack, or spread over a sheet, beyond the limits. Return whether a cell is an error."""
    has_errors = False
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        limits.check_size(sum(member.file_size for member in archive.infolist()), len(raw))
        for member in archive.infolist():
            # Reading a member to its end also shows that its stated size is true.
            with archive.open(member) as stream:
                last_row, last_column, carried = 0, b"", b""
                while chunk := stream.read(1 << 20):
                    if found := _CELL_NAME.findall(carried + chunk):
                        last_column = max(last_column, *(letters.rjust(3, b"@") for letters, _ in found))
                        last_row = max(last_row, *(int(row) for _, row in found))
                    has_errors |= b' t="e"' in carried + chunk
                    carried = chunk[-200:]
            width = sum((letter - ord("@")) * 26**place for place, letter in enumerate(last_column[::-1]))
            if last_row * width > limits.MOST_SHEET_CELLS:
                raise DataError(
                    f"a sheet spans {last_row:,} rows and {width:,} columns, and the limit is "
                    f"{limits.MOST_SHEET_CELLS:,} cells; delete stray cells far from the table"
                )
    return has_errors
