"""Writing files so that a failure leaves what was there, and so that text stays text in a spreadsheet."""

import gzip
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from eigm.data import cells, coded
from eigm.data.roles import LABEL_ROLES, candidates
from eigm.data.tables import with_distinct_headers

SHEET_ROWS, SHEET_COLUMNS, CELL_LETTERS = 1_048_576, 16_384, 32_767
# What a spreadsheet would run. Apostrophes already there count, so that the escape can be undone.
_FORMULA = r"'*(?:\s*[=+\-@]|[\t\r])"
# A number that loses nothing by being stored as one: not 007, nor an id too long for a double.
_LOSSLESS_NUMBER = r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:e[+-][0-9]{1,2})?"


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device cannot be replaced
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with open(draft, "xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def write_table(table: pd.DataFrame, path: str | os.PathLike[str] | None) -> None:
    """Write a table without its index: Parquet, a workbook or TSV by the suffix, and otherwise CSV.

    A further `.gz` compresses it. Without a path, or with `-`, CSV goes to standard output.
    """
    if path is None or os.fspath(path) == "-":
        return _write_text(table, sys.stdout.buffer)
    name = Path(path).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix in (".xls", ".xlsb", ".xlsm", ".ods", ".feather", ".json", ".zip"):
        raise ValueError(f"cannot write {suffix} files; use .csv, .tsv, .parquet or .xlsx")
    write = _WRITERS.get(suffix, _write_text)
    with replacing(path) as stream:
        if not name.endswith(".gz"):
            return write(table, stream)
        with gzip.GzipFile("", "wb", 6, stream, mtime=0) as packed:
            return write(table, packed)


def escaped(table: pd.DataFrame) -> pd.DataFrame:
    """With an apostrophe before any text that a spreadsheet would take for a formula."""

    def escape(text: pd.Series) -> pd.Series:
        risky = text.str.match(_FORMULA)
        if not risky.any():
            return text
        return text.mask(
            risky & ~text.str.fullmatch(r"[+-]?(?:[0-9]+\.?[0-9]*(?:[eE][+-]?[0-9]+)?)|-"), "'" + text
        )

    return _each_text(table, escape)


def unescaped(table: pd.DataFrame) -> pd.DataFrame:
    """The inverse of `escaped`."""

    def unescape(text: pd.Series) -> pd.Series:
        return text.str.replace(f"^'({_FORMULA})", r"\1", regex=True)

    table = table.set_axis(unescape(pd.Series(table.columns, dtype="str")).array, axis=1)
    for position in _text_positions(table):
        column = table.iloc[:, position]
        if (coded.texts_of(column) if coded.is_coded(column) else column).str.startswith("'").any():
            table.isetitem(position, coded.respelled(column, unescape))
    return table


def _text_positions(table: pd.DataFrame) -> list[int]:
    return [position for position, kind in enumerate(table.dtypes) if kind.kind in "OUS"]


def _each_text(table: pd.DataFrame, change: Callable[[pd.Series], pd.Series]) -> pd.DataFrame:
    table = table.set_axis(change(cells.as_text(table.columns.to_flat_index().to_series())).array, axis=1)
    for position in _text_positions(table):
        table.isetitem(position, change(cells.as_text(table.iloc[:, position])).array)
    return table


def _typed(table: pd.DataFrame) -> pd.DataFrame:
    """Numbers that were read from a file as text, as numbers again. Labels stay text."""
    table = _each_text(table, lambda text: text)
    for position in _text_positions(table):
        text = table.iloc[:, position]
        if candidates([text.name], {}).keys() & LABEL_ROLES:
            continue
        distinct = text[text != ""].drop_duplicates()
        numeric = len(distinct) and distinct.str.fullmatch(_LOSSLESS_NUMBER).all()
        if numeric and pd.Index(cells.numbers(distinct)).is_unique:
            kind = "Float64" if distinct.str.contains("[.e]").any() else "Int64"
            table.isetitem(position, pd.array(cells.numbers(text), kind))
    return table


def _write_text(table: pd.DataFrame, stream: Any, separator: str = ",") -> None:
    table = escaped(table)
    # The writer quotes a carriage return only where its own lines end in one.
    returns = any(table.iloc[:, at].str.contains("\r", regex=False).any() for at in _text_positions(table))
    table.to_csv(stream, index=False, sep=separator, lineterminator="\r\n" if returns else None)


def _write_parquet(table: pd.DataFrame, stream: Any) -> None:
    with_distinct_headers(_typed(table)).to_parquet(stream, index=False)


def _write_workbook(table: pd.DataFrame, stream: Any) -> None:
    import xlsxwriter

    if len(table) >= SHEET_ROWS or table.shape[1] > SHEET_COLUMNS:
        raise ValueError(
            f"a sheet holds {SHEET_ROWS - 1:,} rows of {SHEET_COLUMNS:,} columns, and there are "
            f"{len(table):,} of {table.shape[1]:,}; write .csv or .parquet"
        )
    table = _typed(table)
    options = {"constant_memory": True, "nan_inf_to_errors": True, "remove_timezone": True}
    with xlsxwriter.Workbook(stream, options | {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
        sheet = book.add_worksheet("results")
        sheet.add_write_handler(str, _write_string)  # `write` would make formulas and links of some text
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, table.columns, book.add_format({"bold": True}))
        for position, kind in enumerate(table.dtypes):
            if isinstance(kind, pd.DatetimeTZDtype):
                table.isetitem(position, table.iloc[:, position].dt.tz_convert(None))
            sheet.set_column(position, position, 19 if kind.kind in "MO" else 12)
        rows = table.astype(object).where(table.notna(), None).itertuples(index=False, name=None)
        for number, row in enumerate(rows, 1):
            sheet.write_row(number, 0, row)


def _write_string(sheet: Any, row: int, column: int, text: str, *style: Any) -> int:
    if len(text) > CELL_LETTERS:
        raise ValueError(f"row {row + 1} has more text than a sheet's cell holds; write .csv or .parquet")
    return sheet.write_string(row, column, text, *style) if text else 0


_WRITERS: dict[str, Callable[[pd.DataFrame, Any], None]] = {
    ".parquet": _write_parquet,
    ".pq": _write_parquet,
    ".xlsx": _write_workbook,
    ".tsv": lambda table, stream: _write_text(table, stream, "\t"),
}
