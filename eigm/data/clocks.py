"""Whether the times of two logs are on one clock."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from eigm.data.roles import option
from eigm.errors import DataError

UNIX_SECONDS = (6e8, 4e9)  # from 1989 to 2096
SPREADSHEET_DAYS = (35_000, 55_000)  # from 1995 to 2050
UNIX_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")
FEWEST_GAPS = 20
SUSPICIOUS_RATIO = 20  # of typical gaps; days are 24 hours, and every other pair of units is further apart

Clock = Mapping[str, Any]  # a time of plain numbers: its `least` and `most`, and the typical `gap` or None


def clock_of(time: np.ndarray, learner: np.ndarray) -> Clock | None:
    """Describe the times of answers that are in their learners' sequences."""
    gaps = np.diff(time)[learner[1:] == learner[:-1]]
    gaps, known = gaps[gaps > 0], time[~np.isnan(time) & (time != 0)]  # 0 often stands for no time
    if not len(known):
        return None
    gap = float(np.median(gaps)) if len(gaps) >= FEWEST_GAPS else None
    return {"least": float(known.min()), "most": float(known.max()), "gap": gap}


def unix_unit(least: float, most: float) -> str | None:
    """The unit in which these numbers are Unix times, if there is one."""
    for power, unit in enumerate(UNIX_UNITS):
        if UNIX_SECONDS[0] <= least / 1000**power and most / 1000**power <= UNIX_SECONDS[1]:
            return unit
    return None


def check_alike(role: str, dated: Mapping[str, bool | None]) -> None:
    """Refuse a key that is dates in one place and plain numbers in another. None says that it is neither."""
    places = {kind: place for place, kind in dated.items() if kind is not None}
    if len(places) > 1:
        raise DataError(
            f"the {role} is dates in {places[True]} and numbers in {places[False]}; "
            f"write them alike, or ignore it in both with {option(role, '')}"
        )


def check_one_unit(clocks: Mapping[str, Clock | None]) -> None:
    """Refuse Unix times in one place beside numbers of quite another size in another."""
    known = {place: clock for place, clock in clocks.items() if clock}
    units = {place: unix_unit(clock["least"], clock["most"]) for place, clock in known.items()}
    if not (unix := next((place for place in units if units[place]), None)):
        return
    for place, clock in known.items():
        # Large numbers that are no Unix times may be milliseconds since a learner began, on the same clock.
        if units[place] != units[unix] and (units[place] or clock["most"] < 1e6):
            other = f"Unix {units[place]}" if units[place] else f"numbers up to {clock['most']:g}"
            raise DataError(
                f"the time is Unix {units[unix]} in {unix} and {other} in {place}; give both in one unit"
            )


def doubt_about_units(fitted: Clock | None, later: Clock | None) -> str | None:
    """What suggests that a later log counts its time in another unit than the fit's did."""
    if not (fitted and later and fitted["gap"] and later["gap"]) or unix_unit(later["least"], later["most"]):
        return None
    if 1 / SUSPICIOUS_RATIO < later["gap"] / fitted["gap"] < SUSPICIOUS_RATIO:
        return None
    return (
        f"a learner's answers are typically {later['gap']:g} apart in time, and were {fitted['gap']:g} apart in the "
        "fit's log; if the unit is another, convert it"
    )
