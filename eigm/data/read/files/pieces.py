"""A long file of delimited text, parsed a piece at a time on every core, into compact columns.

This takes only regular files: UTF-8, with each line one whole row. `delimited` takes the rest, and names faults.
"""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eigm.data import limits
from eigm.data.columns import cells, coded
from eigm.data.read.files import parser
from eigm.data.read.files.header import Header
from eigm.data.read.files.parser import TEXT
from eigm.data.read.files.streams import Bytes, count_lines, release
from eigm.data.roles import KEYS, LABEL_ROLES, OTHER_KEYS, candidates, plain
from eigm.data.threads import each_column

PIECE_BYTES = 8 << 20
SAMPLE_BYTES = 1 << 20
MOST_DISTINCT = 0.8  # of a sample's cells, in a column that is worth coding

CODED = pa.dictionary(pa.int32(), TEXT)
NUMBERS_AND_DATES = (pa.int64(), pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
UNCOPIED = {kind: pd.ArrowDtype(kind) for kind in NUMBERS_AND_DATES if pa.types.is_timestamp(kind)}


def read_in_pieces(text: Bytes, header: Header, named: Mapping[str, str]) -> pd.DataFrame | None:
    """The rows below the header, labelled as a spreadsheet numbers them, if they are regular."""
    found, start, width = candidates(header.names, named), header.end, len(header.names)
    labels, numbers = (
        [header.names.index(str(name)) for role in roles for name in found.get(role, [])]
        for roles in (LABEL_ROLES, ("difficulty", *KEYS))
    )
    if "time" not in found and "time" not in named:
        headers = list(map(plain, header.names))
        numbers += [headers.index(name) for name in map(plain, OTHER_KEYS["time"]) if name in headers][:1]
    parse = partial(_parse, text, header.separator)
    try:
        sample = parse([TEXT] * width, next(_spans(text, start, SAMPLE_BYTES)))
    except (pa.ArrowInvalid, StopIteration):
        return None
    kinds = [CODED if at in labels else _kind(column, at in numbers) for at, column in enumerate(sample)]
    as_text = [kind if kind == CODED else TEXT for kind in kinds]
    for attempt in (
        [kinds] if as_text == kinds else [kinds, as_text]
    ):  # a late cell may be spelled another way
        with suppress(pa.ArrowInvalid), ThreadPoolExecutor(pa.cpu_count()) as pool:
            chunks: dict[Any, list[pa.Array]] = {at: [] for at in range(width)}
            rows = 0
            for piece in pool.map(partial(parse, attempt), _spans(text, start, PIECE_BYTES)):
                limits.check_answers(rows := rows + piece.num_rows)
                for at, column in enumerate(piece):
                    chunks[at] += column.chunks
            frame = pd.DataFrame(each_column(lambda _, own: joined_chunks(own), chunks, rows), copy=False)
            frame.index, frame.columns = (
                pd.RangeIndex(header.above + 2, header.above + 2 + rows),
                header.names,
            )
            return frame
    return None


def joined_chunks(chunks: list[pa.Array]) -> Any:
    """One column for pandas. The list is emptied, and the chunks' memory given back."""
    if pa.types.is_dictionary(chunks[0].type):
        column = coded.from_chunks(chunks)
    elif chunks[0].type == TEXT:
        column = pd.array(pa.chunked_array(chunks), "str")
    else:
        # Beside a blank, integers would become floats, which round long ones and pass for decimals.
        kinds = UNCOPIED | {pa.int64(): pd.Int64Dtype()} if any(c.null_count for c in chunks) else UNCOPIED
        column = pa.chunked_array(chunks).to_pandas(types_mapper=kinds.get).array
    chunks.clear()
    pa.default_memory_pool().release_unused()
    return column


def narrowed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A coded column with codes of the fewest bytes that will do."""
    if not pa.types.is_dictionary(column.type):
        return column
    most = max(len(chunk.dictionary) for chunk in column.chunks)
    codes = pa.from_numpy_dtype(np.min_scalar_type(-most - 1))
    return column.cast(pa.dictionary(codes, column.type.value_type), safe=False)


def _kind(sample: pa.ChunkedArray, holds_numbers: bool) -> pa.DataType:
    if pc.count_distinct(sample).as_py() <= MOST_DISTINCT * len(sample):
        return CODED
    for kind in NUMBERS_AND_DATES if holds_numbers else ():
        with suppress(pa.ArrowInvalid):
            sample[:8].cast(kind)  # a failure is slow in proportion to the cells that fail
            sample.cast(kind)
            if kind != pa.float64() or cells.marks_of(sample.to_pandas()) == ".":
                return kind
    return TEXT


def _spans(text: Bytes, start: int, size: int) -> Iterator[tuple[int, int]]:
    """Runs of whole lines, less the empty ones at the end."""
    tail = text[max(len(text) - SAMPLE_BYTES, start) :]
    end = len(text) - len(tail) + len(tail.rstrip(b"\r\n"))
    while start < end:
        stop = text.find(b"\n", start + size, end) + 1 or end
        yield start, stop
        start = stop


def _parse(text: Bytes, separator: str, kinds: list[pa.DataType], span: tuple[int, int]) -> pa.Table:
    """Raises `ArrowInvalid` unless each line is a row with a cell of each kind."""
    start, stop = span
    if stop - start > PIECE_BYTES + limits.MOST_ROW_BYTES:
        raise pa.ArrowInvalid("a line has no end")
    parser.check_line_lengths(text, start, stop)
    quoted = text.find(b'"', start, stop) >= 0
    table = parser.parse_even(pa.py_buffer(text)[start:stop], separator, kinds, quoted)
    for chunk in (chunk for column in table for chunk in column.chunks):
        getattr(chunk, "dictionary", chunk).validate(full=True)  # UTF-8, once for each distinct text
    lines = count_lines(text, start, stop) + (text[stop - 1 : stop] != b"\n")
    last_line = text[max(text.rfind(b"\n", start, stop - 1), start) : stop]
    if table.num_rows != lines or last_line.count(b'"') % 2:
        raise pa.ArrowInvalid("a line is empty, or a cell has several")
    release(text, start, stop)
    return pa.table([narrowed(column) for column in table], table.column_names)
