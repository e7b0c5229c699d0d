"""The CSV parser: Arrow's."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.csv

from eigm.data import limits
from eigm.data.read.files.streams import Bytes
from eigm.errors import DataError

TEXT = pa.large_string()


def parse(
    text: Bytes | pa.Buffer, separator: str, kinds: Sequence[pa.DataType], quoted: bool, threads: bool = False
) -> tuple[pa.Table, dict[int, tuple[int, str]]]:
    """The rows that have a cell for each of `kinds`, and by position the others' number of cells and text."""
    uneven: dict[int, tuple[int, str]] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven[(row.number or 0) - 1] = row.actual_columns, row.text
        return "skip"

    table = _read(text, separator, kinds, quoted, threads, set_aside)
    # With threads, the parser does not number the rows that it sets aside.
    return parse(text, separator, kinds, quoted) if uneven and threads else (table, uneven)


def parse_even(text: pa.Buffer, separator: str, kinds: Sequence[pa.DataType], quoted: bool) -> pa.Table:
    """The rows that are not empty. Raises `ArrowInvalid` unless each has a cell of each of `kinds`."""
    return _read(text, separator, kinds, quoted, False, None)


def _read(
    text: Bytes | pa.Buffer,
    separator: str,
    kinds: Sequence[pa.DataType],
    quoted: bool,
    threads: bool,
    uneven: Any,
) -> pa.Table:
    names = [str(position) for position in range(len(kinds))]
    block = min(len(text) + 2, limits.MOST_ROW_BYTES * (1 if threads else 4))
    return pyarrow.csv.read_csv(
        pa.BufferReader(text if len(text) else b"\n"),
        pyarrow.csv.ReadOptions(column_names=names, block_size=block, use_threads=threads),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            quote_char=quoted and '"',
            newlines_in_values=quoted,
            ignore_empty_lines=uneven is None,
            invalid_row_handler=uneven,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict(zip(names, kinds, strict=True)), null_values=[""], check_utf8=False
        ),
    )


def ragged_rows(text: bytes, separator: str) -> list[list[str]]:
    """Each row's cells, however many it has."""
    single, uneven = parse(text, separator, [TEXT], quoted=True)
    rows, by_width = dict[int, list[str]](), dict[int, list[int]]()
    for position, (width, _) in uneven.items():
        by_width.setdefault(width, []).append(position)
    for width, positions in by_width.items():
        lines = "\n".join(uneven[position][1] for position in positions).encode()
        columns = [column.to_pylist() for column in parse(lines, separator, [TEXT] * width, quoted=True)[0]]
        rows.update(zip(positions, map(list, zip(*columns, strict=True)), strict=False))
    alone = iter(single[0].to_pylist())
    return [rows.get(at) or [next(alone, "")] for at in range(single.num_rows + len(uneven))]


def check_line_lengths(text: Bytes, start: int = 0, stop: int | None = None) -> None:
    stop = len(text) if stop is None else stop
    while (reach := start + limits.MOST_ROW_BYTES + 1) <= stop:
        end = text.rfind(b"\n", start, reach)
        if end < 0 and (end := text.rfind(b"\r", start, reach)) < 0:
            raise row_too_long()
        start = end + 1


def row_too_long() -> DataError:
    return DataError(
        f"a row has more than {limits.MOST_ROW_BYTES:,} bytes, which is the limit; "
        "close any open quote, or save the table as Parquet"
    )
