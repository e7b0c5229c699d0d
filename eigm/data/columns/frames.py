"""Work on all of a table's columns at once. Column by column, a wide table would take a long time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from eigm.data.columns import cells, coded

SHORT = 1000  # rows; Arrow works a chunk at a time, so shorter columns are worth copying into one
TEXT = pa.large_string()


class Grid(NamedTuple):
    """A table's cells, as codes for their distinct texts."""

    codes: np.ndarray  # [rows, columns]
    texts: pd.Series  # tidy

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Grid:
        parts = [_codes_and_texts(column) for _, column in frame.items()]
        texts = pa.chunked_array([own for _, own in parts], TEXT).combine_chunks().fill_null("")
        distinct = texts.dictionary_encode()
        tidied, tidy = pd.factorize(cells.tidy(distinct.dictionary.to_pandas()))
        new = tidied.astype(np.int32)[distinct.indices.to_numpy()]
        codes, first = np.empty(frame.shape[::-1], np.int32), 0
        for position, (own, text) in enumerate(parts):
            codes[position], first = new[first : first + len(text)][own], first + len(text)
        return cls(codes.T, pd.Series(tidy, dtype="str"))

    def map(self, convert: Callable[[pd.Series], np.ndarray | pd.Series]) -> np.ndarray:
        """`convert` of every cell, made once for each text."""
        return np.asarray(convert(self.texts))[self.codes]

    def take(self, rows: np.ndarray | slice = slice(None), columns: list[int] | slice = slice(None)) -> Grid:
        return Grid(self.codes[rows][:, columns], self.texts)


def _codes_and_texts(column: pd.Series) -> tuple[np.ndarray | slice, pa.Array]:
    if isinstance(column.dtype, pd.StringDtype):
        return slice(None), _arrow(column)
    if coded.is_coded(column):  # a missing cell's code, -1, points to the last text
        return column.array.codes, pa.concat_arrays([_arrow(coded.texts_of(column)), pa.array([""], TEXT)])
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        codes, values = pd.factorize(column.to_numpy(), use_na_sentinel=False)
        return codes, pa.array(values, from_pandas=True).cast(TEXT)
    return slice(None), _arrow(cells.as_text(column))


def _arrow(text: pd.Series) -> pa.Array:
    held = _chunks(text)
    return held.chunk(0) if held.num_chunks == 1 else held.combine_chunks()


def _chunks(text: pd.Series) -> pa.ChunkedArray:
    held = text.array.__arrow_array__(TEXT)
    return held if isinstance(held, pa.ChunkedArray) else pa.chunked_array([held])


def with_text_changed(
    frame: pd.DataFrame, positions: Iterable[int], change: Callable[[pd.Series], pd.Series]
) -> pd.DataFrame:
    """The table with `change` made to each cell of text in the columns at `positions`."""
    if not (positions := list(positions)):
        return frame
    columns = [column for _, column in frame.items()]
    arrays = [column.array for column in columns]
    for at in positions:
        if coded.is_coded(columns[at]):
            arrays[at] = coded.respelled(columns[at], change)
    if plain := [at for at in positions if isinstance(columns[at].dtype, pd.StringDtype)]:
        joined = pa.chunked_array([chunk for at in plain for chunk in _chunks(columns[at]).chunks], TEXT)
        before = pd.Series(joined if len(frame) > SHORT else joined.combine_chunks(), dtype="str")
        if (changed := change(before)) is not before:
            kind, held = changed.dtype, _chunks(changed)
            for number, at in enumerate(plain):
                arrays[at] = pd.arrays.ArrowStringArray(
                    held.slice(number * len(frame), len(frame)), dtype=kind
                )
    changed_frame = pd.DataFrame(dict(enumerate(arrays)), frame.index, copy=False)
    changed_frame.columns = frame.columns
    return changed_frame


def distinct_names(names: Iterable[object]) -> list[object]:
    """Repeated names numbered as pandas numbers them: `a`, `a.1`, `a.2`."""
    names = list(names)
    taken, seen, distinct = set(names), Counter[object](), []
    for name in names:
        while seen[name] and f"{name}.{seen[name]}" in taken:
            seen[name] += 1
        distinct.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return distinct


def with_distinct_headers(frame: pd.DataFrame) -> pd.DataFrame:
    return frame if frame.columns.is_unique else frame.set_axis(distinct_names(frame.columns), axis=1)
