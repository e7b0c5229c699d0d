"""A workbook's sheet as a table of text."""

import io
import zipfile
import zlib
from datetime import timedelta
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

import pandas as pd

from eigm.data.labels import label_text
from eigm.data.read.files import xlsx
from eigm.data.read.files.header import SEARCHED_ROWS, HeaderTest, header_row
from eigm.data.read.options import Options
from eigm.data.roles import option
from eigm.errors import DataError, listed

ZIP_SIGNATURE = b"PK\x03\x04"
SIGNATURES = (ZIP_SIGNATURE, b"\xd0\xcf\x11\xe0")  # .xlsx, .xlsb and .ods; .xls
UNCALCULATED = "#UNCALCULATED"  # stands in a cell whose formula has no saved value


class Sheet(NamedTuple):
    rows: list[list[str]]
    merged: list[tuple[tuple[int, int], tuple[int, int]]]  # each range's first and last (row, column)


def read_workbook(raw: bytes, is_header: HeaderTest, options: Options) -> tuple[pd.DataFrame, int, list[str]]:
    """The rows below the header, labelled by their numbers; the rows above it; and notes."""
    sheets, has_errors = _sheets(raw, options.sheet)
    headers = {
        name: header_row(own.rows[:SEARCHED_ROWS], is_header) for name, own in sheets.items() if own.rows
    }
    usable = [name for name, (passed, _, _) in headers.items() if passed] or list(headers)
    if (before := (options.fitted or {}).get("options", {}).get("sheet")) in headers:
        usable = [before]
    if not usable:
        raise DataError(
            "the workbook is empty" if options.sheet is None else f"sheet {options.sheet!r} is empty"
        )
    if len(usable) > 1:
        raise DataError(
            f"sheets {listed(map(repr, usable))} could each be meant; choose one with {option('sheet')}"
        )
    (rows, merged), position = sheets[usable[0]], headers[usable[0]][2]
    for (top, left), (bottom, right) in merged:
        if position < top < len(rows) and left < len(rows[top]):
            for row in rows[top : bottom + 1]:
                row[left : right + 1] = [rows[top][left]] * len(row[left : right + 1])
    numbers = pd.RangeIndex(position + 2, len(rows) + 1)
    notes = [
        f"sheet {usable[0]!r}",
        *["the workbook's error cells, such as #DIV/0!, count as blank"] * has_errors,
    ]
    return pd.DataFrame(rows[position + 1 :], numbers, rows[position], "str"), position, notes


def _sheets(raw: bytes, wanted: str | None) -> tuple[dict[str, Sheet], bool]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        survey = xlsx.survey(raw) if raw.startswith(ZIP_SIGNATURE) else xlsx.Survey()
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        if wanted is not None and wanted not in book.sheet_names:
            raise DataError(f"there is no sheet {wanted!r}; the sheets are {listed(book.sheet_names)}")
        return {
            name: _sheet(book, name, survey.uncalculated.get(name, []))
            for name in book.sheet_names
            if wanted in (None, name)
        }, survey.has_errors
    except DataError:
        raise
    except (
        CalamineError,
        ParseError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        OSError,
        RuntimeError,
        ValueError,
    ) as error:
        raise DataError(f"it is not a workbook, or is damaged ({error}); save it again") from error


def _sheet(book: Any, name: str, uncalculated: list[tuple[int, int]]) -> Sheet:
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    for row, column in uncalculated:
        if row < len(rows) and column < len(rows[row]):
            rows[row][column] = UNCALCULATED
    for (top, left), (bottom, _) in merged:  # a header may span the rows above it too
        if top < len(rows) and left < len(rows[top]):
            for below in rows[top + 1 : bottom + 1]:
                below[left] = rows[top][left]
    return Sheet(rows, merged)


def _text(cell: Any) -> str:
    if isinstance(cell, timedelta):
        cell /= timedelta(days=1)
    return cell if isinstance(cell, str) else label_text(cell)
