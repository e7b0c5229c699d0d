"""Which column says when an answer was given, and what decides between answers that it ties."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from eigm.data.columns import cells
from eigm.data.read.options import Options
from eigm.data.read.sample import Sample
from eigm.data.read.table import Table
from eigm.data.responses import Responses
from eigm.data.roles import OTHER_KEYS, candidates, option, plain
from eigm.errors import Caution, DataError

PROBED_ROWS = 2000
STRAY = 0.05  # of a log's answers may be out of place, as clocks and queues leave them


def with_keys(roles: dict[str, object], table: Table, options: Options) -> dict[str, object]:
    """The roles, with a time, or failing any time an order, from a column under a less usual name."""
    frame = table.frame
    if "time" in roles and "time" not in options.named:
        _check_one_time(frame, frame[roles["time"]])
    for role in ("time", "order") if table.layout == "log" else ():
        if role not in options.named and not roles.keys() & {role, "time"}:
            found = _other_columns(role, frame, roles)
            usable = (name for name in found if _is_key(role, frame[name][:PROBED_ROWS], roles, options))
            if (name := next(usable, None)) is not None:
                roles = roles | {role: name}
    return roles


def _other_columns(role: str, frame: pd.DataFrame, roles: Mapping[str, object]) -> Iterator[object]:
    headers = frame.columns.tolist()
    free = {plain(name): name for name in headers if name not in roles.values()}
    return (
        free[name] for name in map(plain, OTHER_KEYS[role]) if name in free and headers.count(free[name]) == 1
    )


def _is_key(role: str, column: pd.Series, roles: dict[str, object], options: Options) -> bool:
    if role == "order":
        return bool(np.isfinite(cells.numbers_or_infinity(column)).all())
    if column.dtype.kind == "b" or (
        "order" in roles and not cells.holds_dates(column) and not _is_large(column)
    ):
        return False
    try:
        values = cells.times_or_infinity(column, options.dayfirst, options.in_doubt("dayfirst"))
    except DataError:  # dates with two readings, which matter little beside an order
        return "order" not in roles
    return bool(np.isfinite(values).all() and not np.isin(values, (0, 1)).all())  # `submitted` may be a flag


def _is_large(column: pd.Series) -> bool:
    return bool((cells.numbers_or_infinity(column) > 1e8).all())


def _check_one_time(frame: pd.DataFrame, time: pd.Series) -> None:
    """Beside a date, a column called `time` may be the seconds taken or the time of day."""
    rivals = candidates([name for name in frame.columns if name != time.name], {}).get("time")
    if rivals and not cells.holds_dates(time):
        raise DataError(
            f"columns {time.name!r} and {rivals[0]!r} could each be the time; choose one with {option('time')}, "
            "or join a date and a time of day in one column"
        )


def _noting_no_key(log: Responses, options: Options) -> Responses:
    note = "no order or time, so each learner's answers are in the order of the rows"
    name = None if "time" in options.named else next(_other_columns("time", log.table, log.roles), None)
    if name is not None and cells.holds_dates(log.table[name]):
        cause = f"column {name!r} has blanks or cells that are no dates; {option('time', name)} names them"
        return log.noting(Caution(f"{note}: {cause}"))
    return log.noting(note)


def with_ties_settled(log: Responses, table: Table, options: Options) -> Responses:
    """Answers that the key ties go by a finer column, and failing that by the direction in which the rows run."""
    if log.key is None:
        if table.layout in ("matrix", "quiz") or log.size == len(log.learner):
            return log
        return _noting_no_key(log, options)
    key = getattr(log, log.key)
    if table.layout in ("matrix", "quiz") or not (ties := log.tied(key)).any():
        return log
    sample = Sample(log, options.group)
    finer, name = _finer_key(log, sample, table, options)
    newest_first = _runs_newest_first(sample, sample.of(log.key))
    keys = [each for each in (-log.table_row if newest_first else None, finer) if each is not None]
    if keys:
        log = log.rearranged(np.lexsort([*keys, np.cumsum(~ties)]))
    if finer is not None:
        return log.noting(f"answers that share their {log.key} go by {name!r}")
    if newest_first:
        return log.noting(f"the rows run newest first, so those that share their {log.key} are read upwards")
    return _noting_ties(log, sample)


def _noting_ties(log: Responses, sample: Sample) -> Responses:
    """Say where the rows' own order decides between answers, and warn where that order is arbitrary."""
    key = sample.of(str(log.key))
    differ = np.diff(sample.of("correct" if log.item is None else "item")) != 0  # or they may be one answer
    if not (share := (sample.follows & (np.diff(key) == 0) & differ).sum() / len(key)):
        return log
    note = f"answers that share their {log.key} are in the order of the rows"
    if share > 0.25 and min(sample.rises_and_falls(key)) > max(0.1 * len(key), 10):
        return log.noting(
            Caution(f"{note}, though the rows are in no order; a finer {log.key} would settle it")
        )
    return log.noting(note)


def _finer_key(
    log: Responses, sample: Sample, table: Table, options: Options
) -> tuple[np.ndarray | None, object]:
    """The time beside a coarse order, or beside a coarse time a log's own numbering where the two agree."""
    if log.order is not None:
        if (
            log.time is None
            or np.isnan(log.time).any()
            or not (log.tied(log.order) > log.tied(log.time)).any()
        ):
            return None, None
        return log.time, log.roles["time"]
    if table.layout == "log" and "order" not in options.named:
        for name in _other_columns("order", log.table, log.roles):
            numbers = cells.numbers_or_infinity(log.table[name])[log.table_row]
            own = numbers[sample.answers]
            by_both = own[np.lexsort([own, sample.of("time"), sample.learner])]
            if np.isfinite(numbers).all() and len(sample.out_of_place(by_both)) <= STRAY * len(own):
                return numbers, name
    return None, None


def _runs_newest_first(sample: Sample, key: np.ndarray) -> bool:
    rises, falls = sample.rises_and_falls(key)
    if rises or falls:
        return rises <= STRAY * falls
    # Each learner has one day, say; the table as a whole may tell.
    steps = np.diff(key[np.argsort(sample.row)])
    return bool((steps < 0).sum() > 2 and not (steps > 0).any())
