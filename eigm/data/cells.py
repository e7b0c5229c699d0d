"""Columns of cells as numbers: outcomes, plain numbers and times."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from eigm.errors import DataError

RIGHT = frozenset({"true", "t", "yes", "y", "correct", "right", "pass", "passed", "success", "win", "won"})
WRONG = frozenset(
    {"false", "f", "no", "n", "incorrect", "wrong", "fail", "failed", "failure", "loss", "lose", "lost"}
)
BLANK = frozenset({"", "na", "n/a", "nan", "null", "none", "-", "."})
EPOCH = pd.Timestamp(0, tz="UTC")


def reject(column: pd.Series, bad: np.ndarray, cause: str) -> NoReturn:
    """Raise for the first bad cell, naming its row and column."""
    first = int(np.argmax(bad))
    cell = column.iloc[first]
    shown = "a blank" if pd.isna(cell) or cell == "" else repr(str(cell))
    others = int(bad.sum()) - 1
    more = f" ({others:,} more like it)" if others else ""
    raise DataError(f"row {column.index[first]}, column {column.name!r}: {shown} {cause}{more}")


def number(cell: Any) -> float:
    """One cell as a number, NaN when it is blank. Raises `ValueError` otherwise."""
    if isinstance(cell, str):
        return np.nan if cell.strip().lower() in BLANK else float(cell)
    return np.nan if pd.isna(cell) else float(cell)


def outcome(cell: Any) -> float:
    """One cell as an outcome: a number, or a word for right, wrong or a draw."""
    word = cell.strip().lower() if isinstance(cell, str) else None
    if word in RIGHT or word in WRONG:
        return float(word in RIGHT)
    return 0.5 if word == "draw" else number(cell)


def _convert(column: pd.Series, parse: Callable[[Any], float], cause: str) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(np.float64, copy=True, na_value=np.nan)
    else:
        codes, cells = pd.factorize(column)
        parsed = np.full(len(cells) + 1, np.nan)  # a missing cell's code, -1, points to the last
        for position, cell in enumerate(cells.tolist()):
            try:
                parsed[position] = parse(cell)
            except (ValueError, TypeError):
                parsed[position] = np.inf
        values = parsed[codes]
    if np.isinf(values).any():
        reject(column, np.isinf(values), cause)
    return values


def numbers(column: pd.Series) -> np.ndarray:
    """Finite numbers, with NaN for blanks."""
    return _convert(column, number, "is not a finite number")


def outcomes(column: pd.Series) -> np.ndarray:
    """Outcomes from 0 to 1, with NaN for blanks."""
    cause = "is not an outcome; use 1, 0, a share between them, or a word such as correct or incorrect"
    values = _convert(column, outcome, cause)
    outside = (values < 0) | (values > 1)
    if outside.any():
        reject(column, outside, cause)
    return values


def times(column: pd.Series) -> np.ndarray:
    """Numbers as they are, and dates as days since 1970, with NaN for blanks."""
    if pd.api.types.is_timedelta64_dtype(column):
        return (column / pd.Timedelta(days=1)).to_numpy(np.float64)
    if not pd.api.types.is_datetime64_any_dtype(column):
        try:
            return numbers(column)
        except DataError:
            pass
    dates = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
    unread = (dates.isna() & column.notna() & (column != "")).to_numpy()
    if unread.any():
        reject(column, unread, "is neither a number nor a date such as 2026-03-31 14:05")
    return ((dates - EPOCH) / pd.Timedelta(days=1)).to_numpy(np.float64)
