"""The columns of dates that have no role, which may show that a log's order is wrong."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from eigm.data.clocks import SPREADSHEET_DAYS, unix_unit
from eigm.data.columns import cells
from eigm.data.read.options import Options
from eigm.data.read.sample import Sample
from eigm.data.roles import plain

ABOUT_TIME = re.compile(r"time|date|stamp|when|epoch|(?:ed|\b|_)(?:at|on|ts)$", re.IGNORECASE)
DURATION = re.compile(r"durat|taken|spent|elapsed|latency|response|overlap|rt$|ms$")
TIME_OF_DAY = re.compile(
    r"\d\d?:\d\d:\d\d(?:\.\d+)?(?: ?[ap]m)?|\d\d?:\d\d ?[ap]m|[012]\d:\d\d", re.IGNORECASE
)
DATE = re.compile(r"(?:19|20)\d\d(?!\d)|\d\d?[./-]\w+[./-]\d\d")
DIGITS_OF_DATE = re.compile(r"(?:19|20)\d\d[01]\d[0-3]\d(?:\d{6})?")  # such as 20260331


class Dates(NamedTuple):
    name: object
    readings: list[
        np.ndarray
    ]  # the sample's values, with the day first and with the month first where both fit
    is_time_of_day: bool = False


def unused_dates(sample: Sample, options: Options) -> Iterator[Dates]:
    log = sample.log
    for position, name in enumerate(log.table.columns.tolist()):
        if name in log.roles.values() or (column := log.table.iloc[:, position]).dtype.kind in "bm":
            continue
        first = _first_filled(column)
        is_about_time = bool(ABOUT_TIME.search(str(name)) and not DURATION.search(plain(name)))
        if TIME_OF_DAY.fullmatch(first):
            if is_about_time and log.dated.get("time"):
                readings = _readings("1970-01-01 " + cells.as_text(sample.column(position)), [None])
                yield from [Dates(name, readings, True)] if readings else []
        elif re.fullmatch(r"\d+(?:\.\d*)?", first):
            is_day = SPREADSHEET_DAYS[0] < float(first) < SPREADSHEET_DAYS[1] or DIGITS_OF_DATE.fullmatch(
                first
            )
            is_unix = unix_unit(float(first), float(first)) and not plain(name).endswith(("id", "number"))
            if is_unix or (is_about_time and is_day):
                yield from _if_readable(name, _readings(sample.column(position), [None]))
        elif len(first) < 80 and DATE.search(first) and cells.is_date(first):
            is_open = options.dayfirst is None and not first[:4].isdecimal()
            ways: Sequence[bool | None] = [True, False] if is_open else [options.dayfirst]
            yield from _if_readable(name, _readings(sample.column(position), ways))


def _if_readable(name: object, readings: list[np.ndarray]) -> list[Dates]:
    return [Dates(name, readings)] if readings else []


def _readings(column: pd.Series, ways: Sequence[bool | None]) -> list[np.ndarray]:
    """The values by those `ways` of ordering day and month that make most cells dates."""
    readings = []
    for way in ways:
        with suppress(ValueError):
            values = cells.times_or_infinity(column, way)
            readings.append(np.where(np.isfinite(values), values, np.nan))
    known = [np.isfinite(each).sum() for each in readings]
    return [each for each, count in zip(readings, known, strict=True) if count == max(known) > 0]


def _first_filled(column: pd.Series) -> str:
    texts = (str(cell).strip() for cell in column.array[:1000] if pd.isna(cell) is not True)
    return next((text for text in texts if text.lower() not in cells.BLANK), "")
