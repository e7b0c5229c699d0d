"""Logs that can be read, but evidently not as they were meant. Each check refuses one kind, and names the way out."""

import re

import numpy as np
import pandas as pd

from eigm.data.clocks import SPREADSHEET_DAYS, unix_unit
from eigm.data.columns import cells
from eigm.data.labels import Labels
from eigm.data.read.files.workbooks import UNCALCULATED
from eigm.data.read.options import Options
from eigm.data.read.order import STRAY
from eigm.data.read.sample import Sample
from eigm.data.read.table import Table
from eigm.data.read.unused_dates import unused_dates
from eigm.data.responses import Responses, pair_codes
from eigm.data.roles import OTHER_KEYS, USUAL_NAMES, option, plain
from eigm.errors import Caution, DataError

SESSIONS = re.compile(r"(?:session|block|run|phase|wave|day|week)(?:id|no|num|number)?")
OF_THE_ITEM = re.compile(r"due|deadline|release|publish|creat|expir")
FEWEST_DIFFICULTIES = 10  # answers; a later log, often a few of one learner's, needs twenty times as many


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
    if log.key is not None and log.key not in options.named:
        _check_guess(log, log.key, sample)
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


def _check_guess(log: Responses, role: str, sample: Sample) -> None:
    """Refuse a key under a less usual name that would reorder the rows, and may well be something else."""
    name, key = log.roles[role], sample.of(role)
    if plain(name) not in map(plain, OTHER_KEYS[role]) or min(sample.rises_and_falls(key)) <= STRAY * len(
        key
    ):
        return
    if (role == "order" or OF_THE_ITEM.search(plain(name))) and sample.goes_with_item(key):
        own = "date" if role == "time" else "number"
        doubt = f"is the same for all answers to an item. If it is the item's own {own}"
    elif role == "order" and "logid" not in plain(name) and not sample.is_shuffled:
        doubt = "may be an id in no order. If so"
    else:
        return
    raise DataError(
        f"column {name!r} disagrees with the order of the rows, and {doubt}, give {option(role, '')}; "
        f"if it says when each answer was given, give {option(role, name)}"
    )


def _is_clock(sample: Sample, time: np.ndarray) -> bool:
    """Whether numbers in no order are moments all the same."""
    least, low, below, middle, high = np.quantile(time, [0, 0.1, 0.4, 0.5, 0.9])
    if unix_unit(low, high) or (SPREADSHEET_DAYS[0] < low and high < min(SPREADSHEET_DAYS[1], low + 2000)):
        return True
    gaps, firsts = np.diff(time)[sample.follows], time[np.r_[True, ~sample.follows]]
    if gaps.std() < 0.5 * gaps.mean() and (gaps > 0).all() and (len(gaps) > 20 or gaps.std() == 0):
        return True  # far more even than chance draws are
    if len(firsts) > 2 and (firsts == 0).all() and (time == 0).sum() < 1.2 * len(firsts):
        return True  # counted from each learner's first answer
    # A clock is as busy from its start as later on, where durations have a floor, a hump and a long tail. Moments
    # have a tail too if some learners stop early, but then those who stay reach further.
    is_flat = (
        least < 0.08 * middle
        and low - least < 1.7 * (middle - below)
        and high - middle < 1.6 * (middle - low)
    )
    by_learner = pd.Series(time).groupby(sample.learner).agg(["size", "median"]).rank()
    reaches = len(by_learner) >= 20 and by_learner.std().all() and by_learner.corr().iloc[0, 1] > 0.6
    return sample.is_shuffled and len(time) > 50 and bool(is_flat or reaches)


def _with_dates_agreeing(log: Responses, sample: Sample, options: Options) -> Responses:
    """Wherever no time decides, a column of dates that has no role must not run backwards."""
    run = sample.learner
    if log.time is not None:
        ties = sample.follows & (np.diff(sample.of("time")) == 0)
        if not ties.any():
            return log
        run = np.cumsum(np.r_[True, ~ties])
    for name, readings, is_time_of_day in unused_dates(sample, options):
        astray, dates = min(
            ((sample.out_of_place(own, run), own) for own in readings), key=lambda x: len(x[0])
        )
        if not len(astray) or ((log.key or OF_THE_ITEM.search(plain(name))) and sample.goes_with_item(dates)):
            continue
        used = f"the {log.key} {log.roles[log.key]!r}" if log.key else "the order of the rows"
        fault = f"column {name!r} is not used, and disagrees with {used} {_where(sample, astray)}"
        if len(astray) <= STRAY * len(dates):
            log = log.noting(Caution(fault))
            continue
        take = option("time", name) + (f" and {option('order', '')}" if log.order is not None else "")
        if is_time_of_day:
            take = "it and the date joined in one column"
        keep = option("time", log.roles.get("time", ""))
        raise DataError(f"{fault}. If it says when each answer was given, go by {take}; if not, give {keep}")
    return log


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
    sample = Sample(log, most=10_000)
    difficulty = sample.of("difficulty")
    known = difficulty[~np.isnan(difficulty)]
    enough = len(known) >= FEWEST_DIFFICULTIES * (20 if options.fitted else 1)
    fault = _as_levels_or_shares(known) if enough else None
    if fault is None and _weighs_less_than(-0.1, sample, difficulty):
        fault = "are higher where answers are more often right, as easiness is"
    elif fault is None and enough and known.min() >= 0 and _weighs_less_than(0.6, sample, difficulty):
        fault = (
            "are all positive and bear far less on the answers than logits would, as ratings of difficulty do"
        )
    if fault:
        own = "difficulty" in log.roles
        source = f"column {log.roles['difficulty']!r}" if own else "the item bank"
        ignore = f"with {option('difficulty', '')}" if own else "by leaving the bank out"
        raise DataError(
            f"the difficulties in {source} {fault}, so they are not logits. Have them estimated {ignore}; "
            f"or if they are logits, say so with {option('scale', 'logit')}"
        )


def _as_levels_or_shares(known: np.ndarray) -> str | None:
    low, high = known.min(), known.max()
    if low < -1:
        return None
    in_steps = (known % 1 == 0).mean() > 0.9 or (low >= 1 and (known % 0.5 == 0).all())
    if in_steps and (
        0 <= low < high or (low == -1 and high > 2 and 0 not in known)
    ):  # -1 may stand for unrated
        return f"go in steps from {low:g} to {high:g}, as authors' levels do"
    if low >= 0 and high <= 1 and len(np.unique(known[known % 1 > 0])) > 2:
        return "all lie from 0 to 1, as shares right or wrong do"
    return None


def _weighs_less_than(weight: float, sample: Sample, difficulty: np.ndarray) -> bool:
    """Whether a unit of difficulty clearly counts for less than `weight` logits, by a score test.

    Of two answers in a row of which one is right, that is the first with the odds `exp(second - first)` of their
    difficulties in logits, whatever the learner's ability. So neither ability nor slow growth can pass for it.
    """
    harder, better = np.diff(difficulty), np.diff(sample.of("correct"))
    usable = np.flatnonzero(sample.follows & (np.abs(better) == 1) & ~np.isnan(harder))
    harder, first_is_right = harder[usable], better[usable] < 0
    terms = harder * (first_is_right - 1 / (1 + np.exp(-weight * harder)))
    # Neighbouring pairs share an answer, which makes the sum up to twice as variable.
    return bool(terms.sum() < -4 * np.sqrt(2 * (terms**2).sum()))
