"""A long column of text, held as a small code for each cell. It is spelled out wherever a user sees it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from eigm.data.labels import Labels

SEARCHED_AT_ONCE = 1 << 18
SLAB_ROWS = 1 << 20
MARK = "coded text"  # the name of its categories, which tells it from a user's own categorical column


def is_coded(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.categories.name == MARK


def from_codes(codes: np.ndarray, texts: Any) -> pd.Categorical:
    kind = pd.CategoricalDtype(pd.Index(texts, dtype="str", name=MARK))
    return pd.Categorical.from_codes(codes, dtype=kind, validate=False)


def from_chunks(chunks: Sequence[pa.DictionaryArray]) -> pd.Categorical:
    """One column from chunks that each have a dictionary of their own."""
    texts = pa.concat_arrays([chunk.dictionary for chunk in chunks]).dictionary_encode()
    new = texts.indices.to_numpy().astype(np.min_scalar_type(-len(texts.dictionary) - 2))
    codes = np.empty(sum(map(len, chunks)), new.dtype)
    row = entry = 0
    for chunk in chunks:
        own, entry = new[entry : entry + len(chunk.dictionary)], entry + len(chunk.dictionary)
        indices = chunk.indices.fill_null(len(own)) if chunk.null_count else chunk.indices
        own = np.append(own, np.array(-1, own.dtype))  # for a missing cell
        own.take(indices.to_numpy(), out=codes[row : row + len(chunk)], mode="clip")
        row += len(chunk)
    return from_codes(codes, texts.dictionary.to_pandas())


def texts_of(column: pd.Series) -> pd.Series:
    """What a coded column's codes stand for, whether or not a row still has them."""
    return pd.Series(column.dtype.categories.array, name=column.name)


def texts_in_use(column: pd.Series) -> pd.Series:
    return texts_of(column)[_in_use(column)]


def _in_use(column: pd.Series) -> np.ndarray:
    used = np.zeros(len(column.dtype.categories) + 1, bool)
    used[column.array.codes] = True
    return used[:-1]


def pruned(frame: pd.DataFrame) -> pd.DataFrame:
    """Less the texts that no row has, so that a skipped row has no say in how the others are read."""
    frame = frame.copy(deep=False)
    for position, (_, column) in enumerate(frame.items()):
        if is_coded(column) and not (used := _in_use(column)).all():
            new = np.append(np.cumsum(used) - 1, -1).astype(column.array.codes.dtype)
            frame.isetitem(position, from_codes(new[column.array.codes], texts_of(column)[used]))
    return frame


def by_text(column: pd.Series, convert: Callable[[pd.Series], np.ndarray]) -> np.ndarray:
    """`convert` of a coded column, made once for each text. A missing cell is the empty text."""
    codes, texts = column.array.codes, texts_of(column)
    if codes.min(initial=0) < 0:
        texts = pd.concat([texts, pd.Series([""], dtype="str", name=texts.name)], ignore_index=True)
    return convert(texts)[codes]


def respelled(column: pd.Series, change: Callable[[pd.Series], pd.Series]) -> Any:
    """The cells of a column of text after `change`, still coded if they were."""
    if not is_coded(column):
        return change(column).array
    if (changed := change(before := texts_of(column))) is before:
        return column.array
    codes, texts = pd.factorize(changed)
    return from_codes(np.append(codes, -1).astype(np.int32)[column.array.codes], texts)


def labels_of(column: pd.Series, text: Callable[[Any], str]) -> Labels:
    """`Labels.of`, without hashing a coded column again while its codes are in order of first appearance."""
    if is_coded(column) and _appear_in_order(codes := column.array.codes, len(texts := texts_of(column))):
        own = Labels.of(texts, text)
        merged = len(own) < len(texts)
        return Labels(own.codes[codes] if merged else codes.astype(np.int32, copy=False), own.names)
    return Labels.of(column, text)


def _appear_in_order(codes: np.ndarray, count: int) -> bool:
    """Whether all of `count` codes occur, each first just after the one below it, and no cell is missing."""
    seen = 0
    for first in range(0, len(codes), SEARCHED_AT_ONCE):
        some = codes[first : first + SEARCHED_AT_ONCE]
        new = some[(some >= seen) & np.r_[True, some[1:] != some[:-1]]]
        highest = np.maximum.accumulate(np.r_[seen - 1, new.astype(int)])
        if (np.diff(highest) > 1).any():
            return False
        if (seen := highest[-1] + 1) == count:
            return bool(codes.min() == 0)
    return False


def spelled(column: pd.Series) -> pd.Series:
    if not is_coded(column):
        return column
    cells = column.dtype.categories.array.take(column.array.codes, allow_fill=True)
    return pd.Series(cells, column.index, name=column.name)


def rows_of(frame: pd.DataFrame, positions: np.ndarray) -> pd.DataFrame:
    """Some rows, spelled out."""
    rows = taken(frame, positions)
    for position, (_, column) in enumerate(rows.items()):
        if is_coded(column):
            rows.isetitem(position, spelled(column).array)
    return rows


def taken(frame: Any, positions: np.ndarray) -> Any:
    """`take` of a table or a column. Arrow joins all its chunks to take from them, so it is shown a slab at a time."""
    if len(frame) <= SLAB_ROWS or 2 * len(positions) > len(frame):
        return frame.take(positions)
    slab = positions // SLAB_ROWS
    order = np.argsort(slab.astype(np.uint16), kind="stable")
    shares = np.split(positions[order] % SLAB_ROWS, np.cumsum(np.bincount(slab))[:-1])
    taken = [
        frame.iloc[at * SLAB_ROWS : (at + 1) * SLAB_ROWS].take(own)
        for at, own in enumerate(shares)
        if len(own)
    ]
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    return pd.concat(taken or [frame.iloc[:0]]).take(back)


def one_below_another(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """`pd.concat`, which alone would spell out columns whose texts differ, and round integers that some lack."""
    names = frames[0].columns.append([frame.columns for frame in frames[1:]]).unique()
    frames = [frame.copy(deep=False) for frame in frames]
    for frame in frames:
        for name, column in frame.items():
            if column.dtype.kind in "iu" and not all(name in other for other in frames):
                frame[name] = column.convert_dtypes().array
    for name in {name for frame in frames for name, column in frame.items() if is_coded(column)}:
        columns = [frame.get(name, pd.Series(None, frame.index, "category")) for frame in frames]
        texts = [name not in frame or is_coded(frame[name]) or frame[name].dtype == "str" for frame in frames]
        if all(texts):
            parts = [column.astype("category").array for column in columns]
            shared = pd.Index(np.concatenate([part.categories for part in parts]), dtype="str").unique()
            for frame, part in zip(frames, parts, strict=True):
                frame[name] = from_codes(part.set_categories(shared).codes, shared)
        else:
            for frame, column in zip(frames, columns, strict=True):
                frame[name] = spelled(column).array
    return pd.concat(frames)[names]
