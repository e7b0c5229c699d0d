"""A matrix of marks with their maxima, as one row an answer. Gradebooks and every platform's quizzes come here."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from eigm.data import limits
from eigm.data.columns import cells, coded
from eigm.data.columns.frames import Grid, distinct_names
from eigm.data.labels import Labels
from eigm.data.read import outcomes
from eigm.data.read.options import Options
from eigm.data.read.table import Table, labels
from eigm.data.roles import assign_roles, find_column, option
from eigm.errors import Caution, DataError, counted, listed


class Question(NamedTuple):
    column: int  # the position of its marks
    item: str
    most: float = np.nan  # its maximum, where the table states one


def stacked(
    table: Table, questions: Sequence[Question], grid: Grid, options: Options, drop: Sequence[int] = ()
) -> Table:
    """One row for each mark in `grid`, `[rows, questions]`, beside its row's other columns but those to `drop`."""
    limits.check_answers(grid.codes.size)
    items = list(map(str, distinct_names(question.item for question in questions)))
    most = _maxima(table, questions, items, options)
    if (most == 0).all():
        raise DataError(
            f"there are no outcomes: no question carries marks; give the maxima with {option('points')}"
        )
    span = f"{items[0]} to {items[-1]}"
    if (
        key := _key(items, options)
    ) is not None:  # by item, as a later table may have its columns in another order
        table = replace(table, settled={"key": dict(zip(items, key[0].tolist(), strict=True))})
    shares = outcomes.shares(grid, options, np.where(most == 0, 1, most), key, span)
    if table.layout == "matrix" and key is None:
        shares[:, _has_several_maxima(grid)] = np.inf
    if (unmarked := (most == 0)[0] if len(most) == 1 else np.zeros(len(items), bool)).any():
        shares[:, unmarked] = np.nan
    if table.layout == "quiz" and (negative := int((shares < 0).sum())):
        table, shares = (
            table.noting(f"{counted(negative, 'negative mark')} counted as 0"),
            np.maximum(shares, 0),
        )
    if (bad := (shares < 0) | (shares > 1)).any():
        at = int(bad.any(axis=0).argmax())
        column = table.frame.iloc[:, questions[at].column]
        no_item = f"; if the column is no item, name those that are with {option('wide')}" * (
            table.layout == "matrix"
        )
        outcomes.refuse(
            column, bad[:, at], grid.texts[np.unique(grid.codes)], not np.isnan(most[0, at]), no_item
        )
    for skipped, why in (
        (unmarked, "worth no marks"),
        (np.isnan(shares).all(axis=0) & ~unmarked, "with no marks"),
    ):
        if skipped.any() and len(shares):
            names = np.array(items)[skipped]
            table = table.noting(
                Caution(f"skipped {counted(len(names), 'question')} {why}: {listed(names, 5)}")
            )
    blank = int(np.isnan(shares[:, ~unmarked]).sum())
    kept = np.setdiff1d(
        np.arange(table.frame.shape[1]), [*drop, *(question.column for question in questions)]
    )
    table = replace(table, frame=table.frame.iloc[:, kept], is_scored=True)
    if options.count:
        table, shares = _each_learner(table, shares, counts_in(table, options.count))
        table = table.noting(f"each row stands for {options.count!r} learners")
    if len(Labels.of(table.frame["learner"])) == len(shares):
        table = replace(table, repeats="never")
    filled = ~np.isnan(shares)
    row = np.repeat(np.arange(len(shares)), filled.sum(axis=1))
    item = np.broadcast_to(np.arange(len(items), dtype=np.min_scalar_type(-len(items) - 1)), filled.shape)[
        filled
    ]
    long = table.repeating(row).adding("item", coded.from_codes(item, items), "the headers")
    long = long.adding("correct", shares[filled], span)
    long = replace(long, frame=coded.pruned(long.frame)) if blank or unmarked.any() else long
    return long.noting(f"skipped {counted(blank, 'blank cell')}") if blank else long


def _has_several_maxima(grid: Grid) -> np.ndarray:
    """Whether each column has cells such as 1/2 and 1/3, which are fractions given as answers and not marks."""
    most = np.where(grid.texts.str.contains("/", regex=False), outcomes.marks_of(grid.texts).most, np.nan)
    if np.isnan(most).all():
        return np.zeros(grid.codes.shape[1], bool)
    return np.fmin.reduce(most[grid.codes], axis=0) < np.fmax.reduce(most[grid.codes], axis=0)


def _maxima(table: Table, questions: Sequence[Question], items: list[str], options: Options) -> np.ndarray:
    """`[1, questions]`, or `[rows, questions]` from a column."""
    most = np.array([[question.most for question in questions]])
    if isinstance(options.points, Mapping):
        given = np.array([outcomes.by_item(options.points, items, "points", options)], float)
        return np.where(np.isnan(given), most, given)
    if isinstance(options.points, str):
        column = table.frame[find_column(table.frame.columns, options.points, option("points"))]
        return cells.numbers(column)[:, None] * np.ones_like(most)
    return most if options.points is None else np.where(most == 0, 0, options.points)


def _key(items: list[str], options: Options) -> np.ndarray | None:
    key = options.key
    if key is None:
        return None
    choices = outcomes.by_item(key, items, "key", options) if isinstance(key, Mapping) else key
    if isinstance(choices, str) or len(choices) != len(items):
        raise DataError(
            f"the key must list a choice for each of the {counted(len(items), 'item')}, {listed(items, 5)}; "
            f"give a list or a mapping, or name the items with {option('wide')}"
        )
    if lacking := [item for item, choice in zip(items, choices, strict=True) if not choice]:
        raise DataError(
            f"the key lacks {listed(lacking, 5)}; add to it, or name the items with {option('wide')}"
        )
    return np.array([choices], object)


def counts_in(table: Table, name: str) -> np.ndarray:
    column = table.frame[find_column(table.frame.columns, name, "the counts")]
    cells.check_mark(column.name, table.doubts)
    counts = cells.numbers(column)
    if (bad := ~(counts >= 0) | (counts % 1 != 0)).any():
        cells.reject(column, bad, "is not a count, which is a whole number from 0")
    limits.check_answers(int(counts.sum()))
    return counts.astype(np.int64)


def _each_learner(table: Table, shares: np.ndarray, counts: np.ndarray) -> tuple[Table, np.ndarray]:
    """A row for each of the learners who gave a pattern of answers, numbered within it."""
    limits.check_answers(int(counts.sum()) * shares.shape[1])
    rows = np.repeat(np.arange(len(counts)), counts)
    table = table.repeating(rows)
    number = table.frame.groupby(Labels.of(table.frame["learner"]).codes).cumcount() + 1
    learner = labels(table.frame["learner"]).array + " #" + number.astype("str").array
    return table.adding("learner", learner, table.derived["learner"]), shares[rows]


def as_quiz(
    table: Table, platform: str, learners: Sequence[pd.Series], time: pd.Series | None, options: Options
) -> Table:
    """A platform's report with a row an attempt: each row's learner and time, and only first attempts.

    The learner is the first of `learners` that names everyone. Failing all, each row is a learner.
    """
    table = replace(table, layout="quiz").noting(platform)
    if name := options.named.get("learner"):
        learners = [table.frame[assign_roles(table.frame.columns, {"learner": name}, ["learner"])["learner"]]]
    if learners and name != "":
        learner = labels(learners[0])
        table = table.adding("learner", learner.array, learner.name)
    else:
        learner = pd.Series(np.arange(1, len(table.frame) + 1))
        table = replace(table.adding("learner", learner.array, "the row's number"), local_labels=("learner",))
    moment = np.zeros(len(learner))
    if name := options.named.get("time"):
        time = table.frame[find_column(table.frame.columns, name, "the time")]
    if time is not None and name != "":
        read = cells.times_or_infinity(time, options.dayfirst, options.in_doubt("dayfirst"))
        if np.isfinite(read).all():
            table, moment = table.adding("time", time.array, time.name), read
        elif not name:
            note = f"the dates in {time.name!r} cannot be read, so attempts are in the order of the rows"
            table = table.noting(Caution(note) if learner.duplicated().any() else note)
    if options.attempts == "all":
        return table
    if numbered := table.present("attempt"):
        moment = cells.numbers(numbered[0])
    attempt = pd.Series(moment).groupby(Labels.of(learner).codes).rank(method="first").to_numpy()
    return table.without((attempt > 1) & (learner != "").to_numpy(), "later attempts")


def naming_everyone(columns: Sequence[pd.Series]) -> list[pd.Series]:
    return [column for column in columns if not cells.tidy(column).isin({"", "anonymous"}).any()]


def with_addresses(frame: pd.DataFrame) -> list[pd.Series]:
    """The columns of email addresses, whatever language their headers are in."""
    texts = ((column, cells.tidy(column)) for _, column in frame.items())
    return [
        column for column, text in texts if (text != "").any() and text.str.fullmatch(r"(?:\S+@\S+)?").all()
    ]


def with_dates(frame: pd.DataFrame) -> pd.Series | None:
    """The first column of dates with times of day."""
    timed = r".*(?:\d{4}|\d[/.-]\d\d).*\d[:.]\d\d.*"
    return next(
        (column for _, column in frame.items() if cells.as_text(column).str.fullmatch(timed).all()), None
    )
