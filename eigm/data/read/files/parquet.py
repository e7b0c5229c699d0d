"""Parquet files and Arrow tables as DataFrames."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eigm.data import limits
from eigm.data.read.files.pieces import joined_chunks
from eigm.data.read.files.streams import Bytes, release
from eigm.data.roles import candidates
from eigm.errors import DataError

SIGNATURE = b"PAR1"
FEWEST_COMPACT_ROWS = 200_000
# Arrow cannot spell coded text out as views, which Polars' tables have.
VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}


def from_arrow(table: pa.Table) -> pd.DataFrame:
    limits.check_answers(table.num_rows)
    return table.to_pandas(integer_object_nulls=True, split_blocks=True)  # as floats, long ids would collide


def read_parquet(raw: Bytes, named: Mapping[str, str]) -> pd.DataFrame:
    try:
        return _read(raw, named)
    except DataError:
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        raise DataError(f"the Parquet file is damaged ({error})") from error


def _read(raw: Bytes, named: Mapping[str, str]) -> pd.DataFrame:
    """A column at a time. In a long file, text stays coded and the roles' integers take the fewest bytes."""
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(pa.BufferReader(raw))
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    schema, rows = file.schema_arrow, sum(group.num_rows for group in groups)
    limits.check_answers(rows)
    limits.check_size(sum(group.total_byte_size for group in groups), len(raw))
    # A repeated value is stored once, so the stated size can be a sliver of the real one.
    size, allowed = 8 * len(schema) * rows, len(raw) * limits.PARQUET_ALLOWANCE
    limits.check_size(size, allowed)
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(raw), read_dictionary=range(file.metadata.num_columns))
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    roles = [name for some in candidates(schema.names, named).values() for name in some]
    plain: list[tuple[str, pa.ChunkedArray]] = []
    texts: dict[int, tuple[str, pd.Categorical]] = {}  # by position in the frame
    for position, field in enumerate(schema):
        column = file.reader.read_column(position)
        release(raw, 0, len(raw))
        column.validate(full=True)
        limits.check_size(size := size + sum(map(_label_bytes, column.chunks)), allowed)
        compact = rows >= FEWEST_COMPACT_ROWS and field.name not in index
        kind = VIEWS.get(field.type.id, field.type)
        if compact and kind in (pa.string(), pa.large_string()):
            chunks, column = column.chunks, None
            texts[len(texts) + sum(name not in index for name, _ in plain)] = (
                field.name,
                joined_chunks(chunks),
            )
        else:
            narrow = compact and field.name in roles and kind == pa.int64() and not column.null_count
            plain.append((field.name, column.cast(_narrowest(column) if narrow else kind)))
    frame = from_arrow(
        pa.table([column for _, column in plain], [name for name, _ in plain], metadata=schema.metadata)
    )
    if not plain:
        ranges = (range(own["start"], own["stop"], own["step"]) for own in index if isinstance(own, dict))
        frame = pd.DataFrame(index=next((own for own in ranges if len(own) == rows), range(rows)))
    for position, (name, cells) in texts.items():
        frame.insert(position, name, cells, allow_duplicates=True)
    return frame


def _narrowest(column: pa.ChunkedArray) -> pa.DataType:
    largest = max(abs(end) for end in pc.min_max(column).as_py().values())
    return pa.from_numpy_dtype(np.min_scalar_type(-min(largest + 1, 1 << 63)))


def _label_bytes(chunk: pa.Array) -> int:
    """What dictionary-coded text takes once it is spelled out."""
    if not pa.types.is_dictionary(chunk.type) or pa.types.is_primitive(chunk.type.value_type):
        return 0
    return pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0
