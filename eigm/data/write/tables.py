"""Tables as CSV, Parquet and workbooks."""

import gzip
import io
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eigm.data.columns import cells, coded
from eigm.data.columns.formulas import escaped
from eigm.data.columns.frames import with_distinct_headers
from eigm.data.roles import LABEL_ROLES, candidates
from eigm.data.threads import each_column
from eigm.data.write.replacing import replacing

SHEET_ROWS, SHEET_COLUMNS, CELL_LETTERS = 1_048_576, 16_384, 32_767
LEAST_ROUNDED = 10**15  # a sheet keeps 15 digits
LEAST_WITH_EXPONENT = 1e10  # as Arrow spells floats
_NUMBER = (
    r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:e[+-][0-9]{1,2})?"  # not 007, nor an id too long for a double
)
_LOSES_DIGITS = r"\.[0-9]+0$|^-?[1-9][0-9.]{18}"  # 1.10 may be a section or a version
SEPARATORS = ",;\t|"  # a spreadsheet splits at whichever its settings say


def write_table(table: pd.DataFrame, path: str | os.PathLike[str] | None) -> None:
    """Write a table without its index: Parquet, a workbook or TSV by the suffix, and otherwise CSV.

    A further `.gz` compresses it. Without a path, or with `-`, CSV goes to standard output.
    """
    write_parts([table], path, table, len(table))


def write_parts(
    parts: Iterable[pd.DataFrame], path: str | os.PathLike[str] | None, source: pd.DataFrame, rows: int
) -> None:
    """`write_table` for a table that comes in parts. Text may become numbers if `source` has its whole column."""
    if path is None or os.fspath(path) == "-":
        return _write_text(parts, sys.stdout.buffer)
    name = Path(path).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix in (".xls", ".xlsb", ".xlsm", ".ods", ".feather", ".json", ".zip"):
        raise ValueError(f"cannot write {suffix} files; use .csv, .tsv, .parquet or .xlsx")
    if suffix == ".xlsx":
        _check_sheet(rows, source.shape[1])
    if suffix in (".xlsx", ".parquet", ".pq"):
        parts = map(partial(_typed, kinds=_number_kinds(source)), parts)
    write = _WRITERS.get(suffix, _write_text)
    with replacing(path) as stream:
        if not name.endswith(".gz"):
            return write(parts, stream)
        with gzip.GzipFile("", "wb", 6, stream, mtime=0) as packed:
            return write(parts, packed)


def _text_positions(table: pd.DataFrame) -> list[int]:
    return [position for position, kind in enumerate(table.dtypes) if kind.kind in "OUS"]


def _headers(table: pd.DataFrame) -> pd.Series:
    return cells.as_text(table.columns.to_flat_index().to_series())


def _number_kinds(table: pd.DataFrame) -> dict[str, str | None]:
    """By header, the type for numbers that were read from a file as text. Labels stay text."""
    kinds: dict[str, str | None] = {}
    for position in _text_positions(table):
        name, column, kind = _headers(table).iloc[position], table.iloc[:, position], None
        roles = candidates([name], {}).keys()
        if not roles & LABEL_ROLES and _numerals(column.iloc[:1000]) is not None:
            distinct = _numerals(column)
            if distinct is not None and not roles and distinct.str.contains(_LOSES_DIGITS).any():
                distinct = None
            if distinct is not None and len(distinct) and pd.Index(cells.numbers(distinct)).is_unique:
                kind = "Float64" if distinct.str.contains("[.e]").any() else "Int64"
        kinds[name] = kind if kinds.get(name, kind) == kind else None  # namesakes must agree
    return kinds


def _numerals(column: pd.Series) -> pd.Series | None:
    """A column's distinct texts, if all are numbers."""
    text = coded.texts_in_use(column) if coded.is_coded(column) else cells.as_text(column).drop_duplicates()
    text = text[text != ""]
    return text if text.str.fullmatch(_NUMBER).all() else None


def _typed(table: pd.DataFrame, kinds: dict[str, str | None]) -> pd.DataFrame:
    table = table.set_axis(_headers(table).array, axis=1)
    for position in _text_positions(table):
        text = cells.as_text(table.iloc[:, position])
        kind = kinds.get(str(text.name))
        table.isetitem(position, pd.array(cells.numbers(text), kind) if kind else text.array)
    for position, held in enumerate(table.dtypes):
        if held in (np.int8, np.int16, np.int32):  # as a long log holds them
            table.isetitem(position, table.iloc[:, position].to_numpy(np.int64))
    return table


def _write_text(parts: Iterable[pd.DataFrame], stream: Any, separator: str = ",") -> None:
    """Arrow makes the lines, ten times as fast as pandas. Its own CSV writer would quote all text."""
    between, end, nothing = (pa.scalar(mark, pa.large_string()) for mark in (separator, "\n", ""))
    for number, part in enumerate(parts):
        if number == 0:
            stream.write((separator.join(_cells(_headers(part)).to_pylist()) + "\n").encode())
        columns = {str(at): column for at, (_, column) in enumerate(part.items())}
        *others, last = each_column(lambda _, column: _cells(column), columns, len(part)).values()
        lines = pc.binary_join_element_wise(*others, pc.binary_join_element_wise(last, end, nothing), between)
        if len(lines):
            stream.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


def _cells(column: pd.Series) -> pa.Array:
    """A column as it is spelled in delimited text."""
    if column.dtype.kind in "iufM":
        values = pa.array(column)
        if pa.types.is_timestamp(values.type):
            with suppress(pa.ArrowInvalid):  # no decimals where the seconds are whole
                values = values.cast(pa.timestamp("s", values.type.tz))
        values = _spelled(values).fill_null("")
    else:
        text = escaped(cells.as_text(column))
        if (special := text.str.contains(f'["\r\n{SEPARATORS}]')).any():
            text = text.mask(special, '"' + text.str.replace('"', '""') + '"')
        values = pa.array(text, pa.large_string())
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _spelled(values: pa.Array) -> pa.Array:
    """Numbers or dates as text. A long whole number, which may be a label, gets no exponent."""
    text = values.cast(pa.large_string())
    if values.type != pa.float64() or (pc.max(values).as_py() or 0) < LEAST_WITH_EXPONENT:
        return text
    whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
    return pc.if_else(whole, values.cast(pa.int64(), safe=False).cast(pa.large_string()), text)


def _write_parquet(parts: Iterable[pd.DataFrame], stream: Any) -> None:
    import pyarrow.parquet

    tables = (pa.Table.from_pandas(with_distinct_headers(part), preserve_index=False) for part in parts)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(stream, first.schema) as file:
        for table in chain([first], tables):
            file.write_table(table)


def _check_sheet(rows: int, columns: int) -> None:
    if rows >= SHEET_ROWS or columns > SHEET_COLUMNS:
        raise ValueError(
            f"a sheet holds {SHEET_ROWS - 1:,} rows of {SHEET_COLUMNS:,} columns, and there are "
            f"{rows:,} of {columns:,}; write .csv or .parquet"
        )


def _write_workbook(parts: Iterable[pd.DataFrame], stream: Any) -> None:
    from xlsxwriter.exceptions import FileCreateError

    whole = io.BytesIO()  # a workbook's writer goes back in its file, which gzip cannot
    table = pd.concat(parts)  # a sheet is small
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            _fill_workbook(table, whole, folder)
    except (OSError, FileCreateError) as error:
        cause = error if isinstance(error, OSError) else error.args[0]
        raise OSError(
            cause.errno, f"{cause.strerror} in {tempfile.gettempdir()}; TMPDIR names another folder"
        ) from None
    stream.write(whole.getbuffer())


def _fill_workbook(table: pd.DataFrame, whole: io.BytesIO, folder: str) -> None:
    import xlsxwriter

    _check_sheet(*table.shape)
    options = {"constant_memory": True, "nan_inf_to_errors": True, "remove_timezone": True, "tmpdir": folder}
    with xlsxwriter.Workbook(whole, options | {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
        sheet = book.add_worksheet("results")
        sheet.add_write_handler(str, _write_string)  # `write` would make formulas and links of some text
        sheet.add_write_handler(int, _write_integer)
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, table.columns, book.add_format({"bold": True}))
        for position, kind in enumerate(table.dtypes):
            if kind.kind == "M" and table.iloc[:, position].dt.tz is not None:
                table.isetitem(position, table.iloc[:, position].dt.tz_convert(None))
            sheet.set_column(position, position, 19 if kind.kind in "MO" else 12)
        rows = table.astype(object).where(table.notna(), None).itertuples(index=False, name=None)
        for number, row in enumerate(rows, 1):
            sheet.write_row(number, 0, row)


def _write_integer(sheet: Any, row: int, column: int, number: int, *style: Any) -> int:
    if abs(number) < LEAST_ROUNDED:
        return sheet.write_number(row, column, number, *style)
    return sheet.write_string(row, column, str(number), *style)


def _write_string(sheet: Any, row: int, column: int, text: str, *style: Any) -> int:
    if len(text) > CELL_LETTERS:
        raise ValueError(f"row {row + 1} has more text than a sheet's cell holds; write .csv or .parquet")
    return sheet.write_string(row, column, text, *style) if text else 0


_WRITERS: dict[str, Callable[[Iterable[pd.DataFrame], Any], None]] = {
    ".parquet": _write_parquet,
    ".pq": _write_parquet,
    ".xlsx": _write_workbook,
    ".tsv": partial(_write_text, separator="\t"),
}
