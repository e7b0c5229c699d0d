"""Columns of cells as numbers: outcomes, plain numbers and times.

While a column is converted, NaN marks a blank and infinity marks a cell that cannot be read.
"""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa

from eigm.data.columns import coded, dates
from eigm.errors import DataError

RIGHT = ("true", "t", "yes", "y", "correct", "right", "pass", "passed", "success", "win", "won", "w")
WRONG = (
    "false",
    "f",
    "no",
    "n",
    "incorrect",
    "wrong",
    "fail",
    "failed",
    "failure",
    "loss",
    "lose",
    "lost",
    "l",
)
DRAWN = ("draw", "drawn", "d", "tie", "1\N{FRACTION SLASH}2")  # the last is ½, once tidied
OUTCOME_WORDS = dict.fromkeys(RIGHT, 1.0) | dict.fromkeys(WRONG, 0.0) | dict.fromkeys(DRAWN, 0.5)
BOOLEANS = {"true": "1", "false": "0"}  # as a file spells them in a feature
BLANK = frozenset({"", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "."})
NOT_AN_OUTCOME = "is not an outcome; use 1, 0, a share between them, or a word such as correct or incorrect"
LONGEST_SHOWN = 60

# A number by its decimal mark. The other mark, a space or an apostrophe may group the thousands.
NUMBER = {
    mark: rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} '][0-9]{{3}})+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
    r"(?:[eE][+-]?[0-9]+)?"
    for mark, group in (".,", ",.")
}
NOT_A_DATE = re.compile(rf"{NUMBER['.']}|{NUMBER[',']}|\d\d?:\d\d[^ ]*(?: [a-z.]+)?")  # or a time of day


def row_name(label: object) -> str:
    """A row for a message. In a log of several files, a row's label is its source and its number."""
    return f"row {label[1]} of {label[0]}" if isinstance(label, tuple) and len(label) == 2 else f"row {label}"


def reject(column: pd.Series, bad: np.ndarray, cause: str) -> NoReturn:
    """Raise for the first bad cell, naming its row and column."""
    first = int(np.argmax(bad))
    text = as_text(column.iloc[first : first + 1]).iloc[0]
    shown = repr(text[:LONGEST_SHOWN] + "..." * (len(text) > LONGEST_SHOWN)) if text.strip() else "a blank"
    others = int(bad.sum()) - 1
    more = f" ({others:,} more like it)" if others else ""
    raise DataError(f"{row_name(column.index[first])}, column {column.name!r}: {shown} {cause}{more}")


def is_text(column: pd.Series) -> bool:
    return column.dtype == "str" or coded.is_coded(column)


def as_text(column: pd.Series) -> pd.Series:
    """Every cell as text, and a missing one as the empty text."""
    column = coded.spelled(column)
    if column.dtype != "str":
        column = column.astype(object).map(str, na_action="ignore").astype("str")
    return column.fillna("")


def tidy(column: pd.Series) -> pd.Series:
    """Cells as lower-case text without stray spaces or typographic forms."""
    text = as_text(column)
    if not text.str.isascii().all():
        text = text.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-")
    return text.str.strip().str.lower()


def with_point(text: pd.Series, mark: str) -> pd.Series:
    """Numbers written with the decimal `mark`, in the plain spelling."""
    return text.str.replace("[. ']" if mark == "," else "[, ']", "", regex=True).str.replace(",", ".")


def readable_with(mark: str, text: pd.Series) -> np.ndarray:
    """Whether each tidy cell is blank, or a number with this decimal mark."""
    return (text.str.fullmatch(NUMBER[mark]) | text.isin(BLANK)).to_numpy()


def marks_of(column: pd.Series) -> str:
    """The decimal marks that every filled cell can be read with: both, one, or none if they are not numbers."""
    text = tidy(column.drop_duplicates())
    return "".join(mark for mark in ".," if readable_with(mark, text).all())


def check_mark(name: object, doubts: Mapping[object, str]) -> None:
    """Refuse to take numbers from a column whose decimal mark is in doubt."""
    if name in doubts:
        raise _open_mark(name, "point", doubts[name])


def _open_mark(name: object, mark: str, cell: str) -> DataError:
    return DataError(
        f"column {name!r}: the {mark} in {cell!r} could mark decimals or thousands; "
        'name the decimal mark with decimal="," or "." (--decimal)'
    )


def number(cell: Any) -> float:
    """One cell as a number, NaN when it is blank. Raises `ValueError` otherwise."""
    if not isinstance(cell, str):
        return np.nan if pd.isna(cell) else float(cell)
    if "_" not in cell:  # Python alone reads 1_0 as ten
        with suppress(ValueError):
            return float(cell)
    return _one(cell, _numbers_of_text, "a number")


def outcome(cell: Any) -> float:
    """One cell as an outcome: a number, or a word for right, wrong or a draw."""
    word = cell.strip().lower() if isinstance(cell, str) else None
    return OUTCOME_WORDS[word] if word in OUTCOME_WORDS else number(cell)


def time(cell: Any) -> float:
    """One number, date or duration in the unit of `times`, NaN when blank. Raises `ValueError` otherwise."""
    if isinstance(cell, int | float):
        return float(cell)
    if isinstance(cell, str) and cell[4:5] == "-" == cell[7:8]:
        with suppress(ValueError):
            cell = datetime.fromisoformat(cell)
    if isinstance(cell, datetime):
        return np.nan if cell is pd.NaT else dates.days_of_moment(cell)
    return _one(cell, times_or_infinity, "a number or a date")


def is_date(cell: Any) -> bool:
    """`holds_dates`, for one cell that `time` has read."""
    if isinstance(cell, str):
        return not NOT_A_DATE.fullmatch(cell.strip().lower())
    return isinstance(cell, date | np.datetime64)


def numbers(column: pd.Series) -> np.ndarray:
    """Finite numbers, with NaN for blanks. The column's own cells show which decimal mark it uses."""
    return _checked(column, numbers_or_infinity(column), "is not a finite number")


def numbers_or_infinity(column: pd.Series) -> np.ndarray:
    return _convert(column, _numbers_of_text)


def outcomes_or_infinity(column: pd.Series) -> np.ndarray:
    """Outcomes from 0 to 1, with NaN for blanks and infinity for anything else."""
    values = _convert(column, _outcomes_of_text)
    outside = (values < 0) | (values > 1)
    return np.where(outside, np.inf, values) if outside.any() else values


def holds_dates(column: pd.Series) -> bool:
    """Whether the first filled cell is neither a number nor a time of day."""
    if column.dtype.kind in "biufmM":
        return column.dtype.kind == "M"
    if (
        len(column)
        and isinstance(cell := column.iloc[0], str)
        and cell.isascii()
        and cell.strip().lower() not in BLANK
    ):
        return is_date(cell)
    chunks = (tidy(column.iloc[first : first + 1000]) for first in range(0, len(column), 1000))
    filled = (text for chunk in chunks for text in chunk[~chunk.isin(BLANK)])
    return is_date(next(filled, "0"))


def times(column: pd.Series, dayfirst: bool | None = None, in_doubt: bool | None = None) -> np.ndarray:
    """Numbers as they are, and dates as days since 1970, with NaN for blanks.

    `in_doubt` stands in for `dayfirst` only where the dates themselves do not show it.
    """
    cause = "is unreadable: the column must hold only numbers, or only dates such as 2026-03-31 14:05"
    return _checked(column, times_or_infinity(column, dayfirst, in_doubt), cause)


def _one(cell: Any, convert: Callable[[pd.Series], np.ndarray], wanted: str) -> float:
    value = float(convert(pd.Series([cell], name="given"))[0])
    if math.isinf(value):
        raise DataError(f"{cell!r} is not {wanted}")
    return value


def _checked(column: pd.Series, values: np.ndarray, cause: str) -> np.ndarray:
    if np.isinf(values).any():
        reject(column, np.isinf(values), cause)
    return values


def _cast(text: pd.Series, kind: pa.DataType) -> pa.Array | None:
    """The quick way, for a column of text in which every cell has the plain spelling."""
    if text.dtype == "str":
        with suppress(pa.ArrowInvalid):
            cells = pa.array(text)
            cells[:8].cast(kind)  # a failure is slow in proportion to the cells that fail
            return cells.cast(kind)
    return None


def _convert(column: pd.Series, of_text: Callable[[pd.Series], np.ndarray]) -> np.ndarray:
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    if coded.is_coded(column):
        return coded.by_text(column, lambda texts: _convert(texts, of_text))
    if (plain := _cast(column, pa.float64())) is not None:
        return np.require(plain.to_numpy(zero_copy_only=False), requirements="W")
    codes, distinct = pd.factorize(as_text(column))
    return of_text(pd.Series(distinct, name=column.name))[codes]


def _numbers_of_text(column: pd.Series) -> np.ndarray:
    text = tidy(column)
    values = np.where(text.isin(BLANK), np.nan, np.inf)
    percent, text = text.str.endswith("%").to_numpy(), text.str.removesuffix("%").str.rstrip()
    point, comma = (text.str.fullmatch(NUMBER[mark]).to_numpy() for mark in ".,")
    only_point, only_comma = (point & ~comma).sum(), (comma & ~point).sum()
    if not only_point and not only_comma and len(either := text[point & text.str.contains(",")]):
        raise _open_mark(column.name, "comma", either.iloc[0])
    mark, readable = (",", comma) if only_comma > only_point else (".", point)
    values[readable] = pa.array(with_point(text[readable], mark)).cast(pa.float64())
    return np.where(percent, values / 100, values)


def _outcomes_of_text(column: pd.Series) -> np.ndarray:
    text = tidy(column).str.replace(",", ".")  # an outcome has no thousands
    words = text.map(OUTCOME_WORDS).to_numpy(np.float64)
    return np.where(np.isnan(words), _numbers_of_text(text), words)


def times_or_infinity(
    column: pd.Series, dayfirst: bool | None = None, in_doubt: bool | None = None
) -> np.ndarray:
    if coded.is_coded(column):
        return coded.by_text(column, lambda texts: times_or_infinity(texts, dayfirst, in_doubt))
    if column.dtype.kind == "m":
        return (column / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind == "M" and pa.types.is_timestamp((stamps := pa.array(column)).type):
        return dates.days_of_timestamps(stamps)
    if column.dtype == "str" and len(column) and "-" in str(column.iloc[0]):
        for zone in (None, "UTC"):
            if (stamps := _cast(column, pa.timestamp("us", zone))) is not None:
                return dates.days_of_timestamps(stamps)

    def of_text(distinct: pd.Series) -> np.ndarray:
        plain = _numbers_of_text(distinct)
        others = np.isinf(plain)
        if not others.any():
            return plain
        days = np.where(np.isnan(plain), np.nan, np.inf)
        days[others] = dates.days_of_text(tidy(distinct[others]), dayfirst, in_doubt)
        return days if np.isfinite(days).sum() >= np.isfinite(plain).sum() else plain

    return _convert(column, of_text)
