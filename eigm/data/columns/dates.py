"""The usual spellings of dates, as days since 1970. A date without a zone is in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eigm.errors import DataError

EPOCH = datetime(1970, 1, 1)
MICROSECONDS_A_DAY = 86_400e6

_DAY_AND_CLOCK = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* +)?(?P<day>.*?)"
    r"(?:(?:t|,? +at +|[ ,]+)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r" *(?:(?P<half>[ap])\.?m\.?)? *(?:z|utc|gmt)?"
    r"(?:(?P<sign>[+-])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?)?$"
)
_YEAR_LAST = re.compile(r"(\d\d?)([./-]) ?(\d\d?)\2 ?(\d\d|\d{4})", re.ASCII)
_UNAMBIGUOUS = (
    "%Y %m %d",
    "%Y %m",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%d %b %y",
    "%b %Y",
    "%B %Y",
)


def days_of_moment(moment: datetime) -> float:
    since = moment - (EPOCH if moment.tzinfo is None else EPOCH.replace(tzinfo=UTC))
    return ((since.days * 86_400 + since.seconds) * 1_000_000 + since.microseconds) / MICROSECONDS_A_DAY


def days_of_timestamps(stamps: pa.Array | pa.ChunkedArray) -> np.ndarray:
    ticks = stamps.cast(pa.timestamp("us", stamps.type.tz), safe=False).cast(pa.int64())
    days, done = np.empty(len(ticks)), 0
    for chunk in getattr(ticks, "chunks", [ticks]):  # joining them would be a further copy
        np.divide(
            chunk.to_numpy(zero_copy_only=False), MICROSECONDS_A_DAY, out=days[done : done + len(chunk)]
        )
        done += len(chunk)
    return days


def days_of_text(text: pd.Series, dayfirst: bool | None) -> np.ndarray:
    """Tidy, lower-case dates as days, with infinity for what is not a date."""
    parts = pc.extract_regex(pa.array(text.str.replace(r"\s", " ", regex=True)), _DAY_AND_CLOCK)

    def part(name: str) -> pd.Series:
        return pc.struct_field(parts, name).to_pandas()

    def amount(name: str) -> np.ndarray:
        return ("0" + part(name).str.replace(",", ".")).astype("float64[pyarrow]").to_numpy(np.float64)

    codes, spelled = pd.factorize(part("day"))
    if dayfirst is None:
        dayfirst = _is_day_first(spelled.tolist(), text.name)
    midnight = np.array([_midnight(day, dayfirst) for day in spelled.tolist()])[codes]
    hour = np.where(part("half") == "", amount("hour"), amount("hour") % 12 + 12 * (part("half") == "p"))
    zone = np.where(part("sign") == "-", -1, 1) * (60 * amount("zone_hour") + amount("zone_minute"))
    clock = np.round(((60 * hour + amount("minute") - zone) * 60 + amount("second")) * 1e6)
    return (midnight * MICROSECONDS_A_DAY + clock) / MICROSECONDS_A_DAY


def _is_day_first(days: list[str], column: object) -> bool:
    """What the dates themselves show. Dates with points, such as 01.02.2026, have the day first."""
    found = [match for day in days if (match := _YEAR_LAST.fullmatch(day))]
    short = (re.fullmatch(r"\d\d.(?:0\d|1[0-2]).(?:0[1-9]|[12]\d|3[01])", match[0]) for match in found)
    if found and all(short):
        leading, trailing = ({match[part] for match in found} for part in (1, 4))
        if found[0][2] == "-" or len(leading) < len(trailing):  # years vary less than days do
            raise DataError(
                f"column {column!r}: {found[0][0]!r} could have the year first or last; write it with four "
                "digits, or if it is last say dayfirst=True or False (--dayfirst or --monthfirst)"
            )
    first = next((match[0] for match in found if int(match[1]) > 12), None)
    second = next((match[0] for match in found if int(match[3]) > 12), None)
    if first and second:
        raise DataError(f"column {column!r} has the day first in {first!r} and the month first in {second!r}")
    open_ended = next(
        (match[0] for match in found if match[2] != "." and int(match[1]) != int(match[3])), None
    )
    if open_ended and not (first or second):
        raise DataError(
            f"column {column!r}: {open_ended!r} could have the day or the month first; "
            "say which with dayfirst=True or False (--dayfirst or --monthfirst)"
        )
    return not second


def _midnight(day: str, dayfirst: bool) -> float:
    spellings: tuple[str, ...] = _UNAMBIGUOUS
    if _YEAR_LAST.fullmatch(day):
        spellings = ("%d %m %Y", "%d %m %y") if dayfirst else ("%m %d %Y", "%m %d %y")
    words = " ".join(re.split(r"(?:(?<=\d)(?:st|nd|rd|th))?[ ,./-]+", re.sub(r"\bsept\b", "sep", day)))
    for spelling in spellings:
        with suppress(ValueError):
            return days_of_moment(datetime.strptime(words, spelling))
    return np.inf
