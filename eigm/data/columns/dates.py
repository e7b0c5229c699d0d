"""The usual spellings of dates, as days since 1970. A date without a zone is in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eigm.errors import DataError

EPOCH = datetime(1970, 1, 1)
MICROSECONDS_A_DAY = 86_400e6

# Hours east of UTC. Where a name has several meanings, this is the North American one.
ZONES = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "mez": 1, "mesz": 2}
ZONES |= {"eet": 2, "eest": 3, "msk": 3, "jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
ZONES |= {"ast": -4, "adt": -3, "est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8}
ZONES |= {"pdt": -7, "akst": -9, "akdt": -8, "hst": -10}
# The first that has all of a column's months is taken for its language.
LANGUAGES = (
    "de es fr pt it nl ca gl eu sv da nb fi is pl cs sk sl hr sr hu ro bg ru uk el tr et lv lt he ar id"
)

_DAY_AND_CLOCK = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* +)?(?P<day>.*?)"
    r"(?:(?:t|,? +at +|[ ,]+)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    rf" *(?:(?P<half>[ap])\.? ?m\.?)?(?: uhr)? *(?P<zone>{'|'.join(ZONES)})?"
    r"(?:(?P<sign>[+-])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?)?$"
)
_ZONE_NAME = r" \([^)]*\)$"  # JavaScript writes one after the offset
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


def days_of_text(text: pd.Series, dayfirst: bool | None, in_doubt: bool | None) -> np.ndarray:
    """Tidy, lower-case dates as days, with infinity for what is not a date."""
    parts = pc.extract_regex(
        pa.array(text.str.replace(r"\s", " ", regex=True).str.replace(_ZONE_NAME, "", regex=True)),
        _DAY_AND_CLOCK,
    )

    def part(name: str) -> pd.Series:
        return pc.struct_field(parts, name).to_pandas()

    def amount(name: str) -> np.ndarray:
        return ("0" + part(name).str.replace(",", ".")).astype("float64[pyarrow]").to_numpy(np.float64)

    codes, spelled = pd.factorize(part("day"))
    if dayfirst is None:
        dayfirst = _is_day_first(spelled.tolist(), text.name, in_doubt)
    days = np.array([_midnight(day, dayfirst) for day in spelled.tolist()])
    if np.isinf(days).any():
        days = np.minimum(days, _in_another_language(spelled.tolist()))
    midnight = days[codes]
    hour = np.where(part("half") == "", amount("hour"), amount("hour") % 12 + 12 * (part("half") == "p"))
    zone = np.where(part("sign") == "-", -1, 1) * (60 * amount("zone_hour") + amount("zone_minute"))
    zone += 60 * part("zone").map(ZONES).fillna(0).to_numpy(np.float64)
    clock = np.round(((60 * hour + amount("minute") - zone) * 60 + amount("second")) * 1e6)
    return (midnight * MICROSECONDS_A_DAY + clock) / MICROSECONDS_A_DAY


def _is_day_first(days: list[str], column: object, in_doubt: bool | None) -> bool:
    """What the dates themselves show. Dates with points, such as 01.02.2026, have the day first."""
    found = [match for day in days if (match := _YEAR_LAST.fullmatch(day))]
    short = (re.fullmatch(r"\d\d.(?:0\d|1[0-2]).(?:0[1-9]|[12]\d|3[01])", match[0]) for match in found)
    if found and all(short):
        leading, trailing = ({match[part] for match in found} for part in (1, 4))
        # Years vary less than days do.
        if in_doubt is None and (found[0][2] == "-" or len(leading) < len(trailing)):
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
        if in_doubt is not None:
            return in_doubt
        raise DataError(
            f"column {column!r}: {open_ended!r} could have the day or the month first; "
            "say which with dayfirst=True or False (--dayfirst or --monthfirst)"
        )
    return not second


def day_was_first(text: str, days: float) -> bool | None:
    """Which way a date such as 03/04/2026 was read, given what it was read as. None for any other date."""
    found = _YEAR_LAST.match(text.strip())
    if not found or int(found[1]) == int(found[3]) or not np.isfinite(days):
        return None
    return (EPOCH + timedelta(days)).month == int(found[3])


def in_utc(local: np.ndarray, zone: str) -> np.ndarray | None:
    """Days on a zone's own clock as days in UTC. None if there is no such zone."""
    if (name := zone.lower()) in ZONES:
        return local - ZONES[name] / 24
    if offset := re.fullmatch(r"(?:utc|gmt)? ?([+-])(\d\d?):?(\d\d)?", name):
        return local - int(offset[1] + "1") * (int(offset[2]) / 24 + int(offset[3] or 0) / 1440)
    if zone not in available_timezones():
        return None
    clock = pd.to_datetime(np.round(local * MICROSECONDS_A_DAY), unit="us")
    aware = clock.tz_localize(zone, ambiguous=np.ones(len(clock), bool), nonexistent="shift_forward")
    return days_of_timestamps(pa.array(aware))


def _in_another_language(days: list[str]) -> np.ndarray:
    """Days such as `3 de marzo de 2025`, `3 tháng 3 2025` or `2025年3月3日`, with infinity for other text."""
    numbers = [re.findall(r"[0-9]+", day) for day in days]
    words = [re.split(r"[\d\s.,'’/-]+", day) for day in days]  # noqa: RUF001
    worded = [own for own, digits in zip(words, numbers, strict=True) if sorted(map(len, digits))[1:] == [4]]
    languages = map(_months, LANGUAGES.split() if worded else ())
    months = next((own for own in languages if all(own.keys() & set(some) for some in worded)), {})
    found = np.full(len(days), np.inf)
    for at, (day, digits) in enumerate(zip(days, numbers, strict=True)):
        # A weekday comes first, and may be spelled like a month: "mar" is also Tuesday.
        named = [str(months[word]) for word in words[at] if word in months][-1:]
        if len(digits) == 2 and named:
            digits.insert(1, named[0])
        elif not re.search("tháng|[年년]", day):
            continue
        with suppress(ValueError):
            year, month, date = map(int, digits if len(digits[0]) == 4 else digits[::-1])
            found[at] = days_of_moment(datetime(year, month, date)) if year > 999 else np.inf
    return found


def _months(language: str) -> dict[str, int]:
    from babel import Locale

    return {
        re.split(r"[\s'’]", name.lower())[-1].rstrip("."): month  # noqa: RUF001
        for widths in Locale(language).months.values()
        for width in ("abbreviated", "wide")
        for month, name in widths[width].items()
    }


def _midnight(day: str, dayfirst: bool) -> float:
    spellings: tuple[str, ...] = _UNAMBIGUOUS
    if _YEAR_LAST.fullmatch(day):
        spellings = ("%d %m %Y", "%d %m %y") if dayfirst else ("%m %d %Y", "%m %d %y")
    words = " ".join(re.split(r"(?:(?<=\d)(?:st|nd|rd|th))?[ ,./-]+", re.sub(r"\bsept\b", "sep", day)))
    for spelling in spellings:
        with suppress(ValueError):
            return days_of_moment(datetime.strptime(words, spelling))
    return np.inf
