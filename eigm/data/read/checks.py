"""Logs that can be read, but evidently not as they were meant. Each check refuses one kind, and names the way out."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from eigm.data.clocks import unix_unit
from eigm.data.columns import cells
from eigm.data.labels import Labels
from eigm.data.read.files.workbooks import UNCALCULATED
from eigm.data.read.options import Options
from eigm.data.read.order import STRAY
from eigm.data.read.sample import Sample
from eigm.data.read.table import Table
from eigm.data.responses import Responses, pair_codes
from eigm.data.roles import USUAL_NAMES, option, plain
from eigm.errors import Caution, DataError

SESSIONS = re.compile(r"(?:session|block|run|phase|wave|day|week)(?:id|no|num|number)?")
ABOUT_TIME = re.compile(r"time|date|stamp|when|epoch|(?:ed|\b|_)(?:at|on|ts)$", re.IGNORECASE)
TIME_OF_DAY = re.compile(
    r"\d\d?:\d\d:\d\d(?:\.\d+)?(?: ?[ap]m)?|\d\d?:\d\d ?[ap]m|[012]\d:\d\d", re.IGNORECASE
)
DURATION = re.compile(r"durat|taken|spent|elapsed|latency|response|rt$")
FEWEST_DIFFICULTIES = (
    10  # answers; a later log, which is often a few of one learner's, needs twenty times as many
)


def check_calculated(columns: pd.DataFrame) -> None:
    """Refuse a workbook's formulas that were saved without their values."""
    for _, column in columns.items():
        if column.dtype == "str" and (bad := (column == UNCALCULATED).to_numpy()).any():
            cause = "is a formula with no saved value; open the workbook in a spreadsheet, recalculate it and save it"
            cells.reject(column.mask(bad, "=..."), bad, cause)


def with_order_checked(log: Responses, table: Table, options: Options) -> Responses:
    """Refuse a sequence that other evidence contradicts. A column that the user named is taken at their word."""
    if table.layout != "log" or log.size == len(log.learner):
        return log
    sample = Sample(log, options.group)
    if log.order is not None and log.time is not None:
        log = _with_time_agreeing(log, sample, options)
    elif log.key == "time" and "time" not in options.named and not log.dated.get("time"):
        _check_moments(log, sample, options)
    if log.key == "time" and "time" not in options.named:
        _check_own_time(log, sample)
    if options.named.get("time") is None and not options.named.get("order"):
        log = _with_dates_agreeing(log, sample, options)
    return log


def _with_time_agreeing(log: Responses, sample: Sample, options: Options) -> Responses:
    order, time = log.roles["order"], log.roles["time"]
    astray = sample.out_of_place(sample.of("time"))
    if not len(astray) or (options.named.get("order") and options.named.get("time")):
        return log
    fault = f"the order {order!r} contradicts the time {time!r} {_where(sample, astray)}"
    if len(astray) <= STRAY * len(sample.answers) or options.named.get("order"):
        return log.noting(Caution(f"{fault}; the order is used"))
    seconds = "" if log.dated.get("time") else ", which is right if it is how long each answer took"
    raise DataError(
        f"{fault}. If the order starts again in each session, go by the time with {option('order', '')}; "
        f"or ignore the time with {option('time', '')}{seconds}"
    )


def _check_moments(log: Responses, sample: Sample, options: Options) -> None:
    """Refuse plain numbers that may be how long each answer took, and not when it was given."""
    name, time = log.roles["time"], sample.of("time")
    rises, falls = sample.rises_and_falls(time)
    if plain(name) in USUAL_NAMES["time"] or (options.fitted or {}).get("roles", {}).get("time") == name:
        return
    # Durations rise and fall equally often. A clock falls now and then, where the rows go by skill, say.
    disorder = 0.3 if plain(name) == "time" else STRAY
    if min(rises, falls) < max(2, disorder * (rises + falls)) or _is_clock(sample, time):
        return
    raise DataError(
        f"column {name!r} rises and falls from one of a learner's rows to the next, so it may be how long each "
        f"answer took. If so, keep the order of the rows with {option('time', '')}; if it is when each was given, "
        f"say so with {option('time', name)}"
    )


def _check_own_time(log: Responses, sample: Sample) -> None:
    """Refuse a `created_at` or the like that is the item's, where it would reorder the rows."""
    if "creat" not in plain(name := log.roles["time"]):
        return
    time = sample.of("time")
    if min(sample.rises_and_falls(time)) > STRAY * len(time) and sample.goes_with_item(time):
        raise DataError(
            f"column {name!r} is the same for all answers to an item, and disagrees with the order of the rows. "
            f"If it is the item's own date, give {option('time', '')}; if not, give {option('time', name)}"
        )


def _is_clock(sample: Sample, time: np.ndarray) -> bool:
    """Whether numbers in no order are moments all the same."""
    low, middle, high = np.quantile(time, [0.1, 0.5, 0.9])
    if unix_unit(low, high) or (low > 20_000 and high < 1.2 * low):  # or a spreadsheet's days
        return True
    gaps, firsts = np.diff(time)[sample.follows], time[np.r_[True, ~sample.follows]]
    if gaps.std() < 0.5 * gaps.mean() and (gaps > 0).all() and (len(gaps) > 20 or gaps.std() == 0):
        return True  # far more even than chance draws are
    if len(firsts) > 2 and (firsts == 0).all() and (time == 0).sum() < 1.2 * len(firsts):
        return True  # counted from each learner's first answer
    # Durations have a long tail. So do the moments of learners who stop early, but those who stay reach further.
    by_learner = pd.Series(time).groupby(sample.learner).agg(["size", "median"]).rank()
    reaches = len(by_learner) >= 20 and by_learner.std().all() and by_learner.corr().iloc[0, 1] > 0.6
    return sample.is_shuffled and len(time) > 50 and bool(high - middle < 1.6 * (middle - low) or reaches)


def _with_dates_agreeing(log: Responses, sample: Sample, options: Options) -> Responses:
    """Wherever no time decides, a column of dates that has no role must not run backwards."""
    run = sample.learner
    if log.time is not None:
        ties = sample.follows & (np.diff(sample.of("time")) == 0)
        if not ties.any():
            return log
        run = np.cumsum(np.r_[True, ~ties])
    for name, readings in _unused_dates(log, sample, options):
        astray, dates = min(
            ((sample.out_of_place(own, run), own) for own in readings), key=lambda x: len(x[0])
        )
        if not len(astray) or (log.key and sample.goes_with_item(dates)):
            continue
        used = f"the {log.key} {log.roles[log.key]!r}" if log.key else "the order of the rows"
        fault = f"column {name!r} is not used, and disagrees with {used} {_where(sample, astray)}"
        if len(astray) <= STRAY * len(dates):
            log = log.noting(Caution(fault))
            continue
        take = option("time", name) + (f" and {option('order', '')}" if log.order is not None else "")
        if TIME_OF_DAY.fullmatch(_first_filled(log.table[name])):
            take = "it and the date joined in one column"
        keep = option("time", log.roles.get("time", ""))
        raise DataError(f"{fault}. If it says when each answer was given, go by {take}; if not, give {keep}")
    return log


def _unused_dates(
    log: Responses, sample: Sample, options: Options
) -> Iterator[tuple[object, list[np.ndarray]]]:
    """Each column of dates, Unix times or times of day, with its values by each way of reading them."""
    for position, (name, kind) in enumerate(log.table.dtypes.items()):
        if (
            name in log.roles.values()
            or kind.kind in "bm"
            or (kind.kind in "iuf" and not ABOUT_TIME.search(str(name)))
        ):
            continue
        first = _first_filled(log.table.iloc[:, position])
        if TIME_OF_DAY.fullmatch(first):
            if log.dated.get("time") and ABOUT_TIME.search(str(name)) and not DURATION.search(plain(name)):
                yield (
                    name,
                    [
                        _finite(
                            cells.times_or_infinity("1970-01-01 " + cells.as_text(sample.column(position)))
                        )
                    ],
                )
        elif _may_be_moment(first, name):
            own = sample.column(position)
            ways = (
                (True, False)
                if options.dayfirst is None and first[:4].strip("0123456789")
                else (options.dayfirst,)
            )
            try:
                readings = [_finite(cells.times_or_infinity(own, way)) for way in ways]
            except DataError:
                continue
            known = [np.isfinite(each).sum() for each in readings]
            if max(known):
                yield name, [each for each, count in zip(readings, known, strict=True) if count == max(known)]


def _first_filled(column: pd.Series) -> str:
    texts = (str(cell).strip() for cell in column.array[:1000] if pd.isna(cell) is not True)
    return next((text for text in texts if text.lower() not in cells.BLANK), "")


def _may_be_moment(cell: str, header: object) -> bool:
    if re.fullmatch(r"\d+(?:\.\d*)?", cell):
        return bool(ABOUT_TIME.search(str(header)) and unix_unit(float(cell), float(cell)))
    return len(cell) < 60 and bool(re.search(r"(?:19|20)\d\d(?!\d)|\d\d?[./-]\w+[./-]\d\d", cell))


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


def _where(sample: Sample, astray: np.ndarray) -> str:
    row = cells.row_name(sample.log.table.index[sample.row[astray].min()])
    return f"in {max(len(astray) / len(sample.answers), 0.001):.1%} of the answers, such as {row}"


def check_order_goes_on(log: Responses, table: Table, options: Options) -> None:
    """Refuse an order that starts again in each session, skill or item: sorting by it would interleave them."""
    if log.order is None or log.time is not None or table.layout != "log" or "order" in options.named:
        return
    sample = Sample(log, options.group)
    order = sample.of("order")
    ties = np.flatnonzero(sample.follows & (np.diff(order) == 0))
    if len(ties) < max(2, 0.25 * len(order)):
        return
    if (within := _restarts_within(sample, order, ties)) is not None:
        name = log.roles["order"]
        raise DataError(
            f"the order {name!r} starts again within a learner{within}, so sorting by it would interleave their "
            f"answers. Keep the order of the rows with {option('order', '')}, or name a time with "
            f"{option('time')}; to sort by it all the same, give {option('order', name)}"
        )


def _restarts_within(sample: Sample, order: np.ndarray, ties: np.ndarray) -> str | None:
    for position, name in enumerate(sample.log.table.columns):
        if SESSIONS.fullmatch(plain(name)):
            session = Labels.of(sample.column(position)).codes
            if (session[ties] != session[ties + 1]).mean() > 0.9 and (np.diff(session) == 0).mean() < 0.5:
                return f", in each {name!r}"
    steps, listed = sample.steps(order), order[sample.as_listed]
    if sample.is_shuffled or not ((steps > 0).any() and (steps < 0).any()):
        return None
    first = order[np.searchsorted(sample.learner, sample.learner)]
    at_first = listed == first
    if (
        max(at_first[1:][sample.follows][steps < 0].mean(), at_first[:-1][sample.follows][steps > 0].mean())
        > 0.9
    ):
        return ""
    for role in ("skill", "item"):
        if getattr(sample.log, role) is not None:
            sequence = pair_codes(sample.learner, sample.of(role))[sample.as_listed]
            counts = pd.Series(listed).groupby(sequence).diff().dropna()
            if len(counts) >= 0.25 * len(order) and (counts == 1).mean() > 0.95:
                return f", in each {role}"
    return None


def check_logits(log: Responses, options: Options) -> None:
    """Refuse difficulties that are authors' levels or shares, or in which higher means easier."""
    if log.difficulty is None or options.scale is not None:
        return
    sample = Sample(log)
    difficulty = sample.of("difficulty")
    known = difficulty[~np.isnan(difficulty)]
    fault = None
    if len(known) >= FEWEST_DIFFICULTIES * (20 if options.fitted else 1):
        low, high = known.min(), known.max()
        if 0 <= low < high and (known == known.round()).all():
            fault = f"are whole numbers from {low:g} to {high:g}, as authors' levels are"
        elif low >= 0 and high <= 1 and len(np.unique(known)) >= 5:
            fault = "all lie from 0 to 1, as shares right or wrong do"
    if fault is None and _higher_is_easier(sample, difficulty):
        fault = "are higher where answers are more often right, as easiness is"
    if fault:
        own = "difficulty" in log.roles
        source = f"column {log.roles['difficulty']!r}" if own else "the item bank"
        ignore = f"with {option('difficulty', '')}" if own else "by leaving the bank out"
        raise DataError(
            f"the difficulties in {source} {fault}, so they are not logits. Have them estimated {ignore}; "
            f"or if they are logits, say so with {option('scale', 'logit')}"
        )


def _higher_is_easier(sample: Sample, difficulty: np.ndarray) -> bool:
    """From each answer to the learner's next, so that neither ability nor growth can pass for it."""
    harder, better = np.diff(difficulty), np.diff(sample.of("correct"))
    usable = sample.follows & ~np.isnan(harder + better)
    harder, better = harder[usable], better[usable]
    together = harder * better
    # Neighbouring changes share an answer, which makes the sum half as variable again.
    clear = together.sum() > 4 * np.sqrt(1.5 * (together**2).sum())
    return bool(clear and together.sum() > 0.02 * (harder**2).sum() / max(harder.std(), 1))
