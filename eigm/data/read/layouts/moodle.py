"""A Moodle quiz's grade report. Its headers come in any language, so its columns are known by their form."""

import re
from collections.abc import Sequence
from dataclasses import replace
from unicodedata import normalize

import numpy as np
import pandas as pd

from eigm.data.columns import cells
from eigm.data.columns.frames import Grid
from eigm.data.read import outcomes
from eigm.data.read.layouts.marks import Question, as_quiz, naming_everyone, stacked, with_addresses
from eigm.data.read.options import Options
from eigm.data.read.table import Table, labels
from eigm.data.roles import candidates, option, plain
from eigm.errors import Caution, DataError, counted

OUT_OF = re.compile(r"\s*(.*?\S)\s*/\s*(\d+(?:[.,]\d+)?)\s*")  # such as "Q. 2a /1.00" or "Bewertung/3,00"
DATE = r"(?:\d{4}|\d[/.-]\d\d?[/.-]\d\d).*\d[:.h]\s?\d\d|^\d{4}-\d\d-\d\d"
STATES = ("state", "status")
UNFINISHED = ("in progress", "overdue", "never submitted", "abandoned", "not started", "submitted", "-")


def is_header(row: Sequence[object]) -> bool:
    return bool(_questions(row))


def _questions(row: Sequence[object]) -> list[Question]:
    """The questions, if these are a report's headers: they follow an overall grade, or else a state."""
    headers = {at: normalize("NFKC", str(name)) for at, name in enumerate(row) if "/" in str(name)}
    marked = {at: found for at, name in headers.items() if (found := OUT_OF.fullmatch(name))}
    grade = next((at for at, own in marked.items() if not re.search(r"\d|^q\. ", own[1].lower())), None)
    marked = {at: own for at, own in marked.items() if at != grade}
    # Each question's header opens with the language's short word for one, such as "Q." or "F".
    prefixes = {re.split(r"\d|(?<=[ .:])(?![ .:])", own[1])[0] for own in marked.values()}
    if len(prefixes) != 1 or not (prefix := prefixes.pop()).strip():
        return []
    if grade is None and not (plain(prefix) == "q" and set(map(plain, row)) & set(STATES)):
        return []
    return [
        Question(at, f"Q. {own[1][len(prefix) :].strip()}", float(own[2].replace(",", ".")))
        for at, own in marked.items()
    ]


def as_moodle(table: Table, options: Options) -> Table | None:
    if not (questions := _questions(table.frame.columns)):
        if "correct" not in candidates(table.frame.columns, options.named):
            _check_not_responses(table.frame, options)
        return None
    about = np.setdiff1d(np.arange(table.frame.shape[1]), [question.column for question in questions])
    timed = [at for at in about if _is_timed(table.frame.iloc[:, at]).any()][-2:]  # started, and completed
    state = next((at for at in about if plain(table.frame.columns[at]) in STATES), None)
    if len(timed) < 2 and (
        state is None or "q." not in str(table.frame.columns[questions[0].column]).lower()
    ):
        return None  # somebody's own gradebook
    table = table.without(
        cells.tidy(table.frame.iloc[:, timed[0] if state is None else state]) == "", "averages"
    )
    table = table.without(~_is_finished(table.frame, state, timed), "unfinished attempts")
    time = table.frame.iloc[:, timed[0]] if timed else None
    table = as_quiz(table, "a Moodle grade report", _learners(table.frame.iloc[:, about]), time, options)
    grid = Grid.of(table.frame.iloc[:, [question.column for question in questions]])
    # A dash is a question left unanswered. Words say that it still needs grading.
    texts = grid.texts.replace("-", "0")
    ungraded = np.isinf(outcomes.marks_of(texts).value) & ~texts.str.contains(r"\d").to_numpy()
    if waiting := int(ungraded[grid.codes].sum()):
        table = table.noting(Caution(f"skipped {counted(waiting, 'answer')} not yet graded"))
    table = replace(table, local_labels=(*table.local_labels, "item"))
    return stacked(table, questions, Grid(grid.codes, texts.mask(ungraded, "")), options)


def _check_not_responses(frame: pd.DataFrame, options: Options) -> None:
    """The report of responses has the same opening columns, and then what was typed where the marks would be."""
    grade = next(
        (at for at, name in enumerate(frame.columns[:20]) if re.fullmatch(r"\D+/\d+[.,]\d+", str(name))), 0
    )
    if 4 < grade < frame.shape[1] - 1 and not options.key and _is_timed(frame.iloc[:, grade - 3]).any():
        raise DataError(
            "this is Moodle's report of responses, which has no marks for the questions; download its report of "
            f"grades, or give the right responses with {option('key')}"
        )


def _is_timed(column: pd.Series) -> np.ndarray:
    return cells.as_text(column).str.contains(DATE).to_numpy()


def _is_finished(frame: pd.DataFrame, state: int | None, timed: list[int]) -> np.ndarray:
    """In another language, a finished attempt is one with a time of completion."""
    completed = np.all([_is_timed(frame.iloc[:, at]) for at in timed], axis=0)
    if state is None:
        return completed
    words = cells.tidy(frame.iloc[:, state])
    known = words.isin(("finished", *UNFINISHED)).to_numpy()
    if len(timed) < 2 and not known.all():
        cause = "is not a state such as Finished; download the report with all of its columns"
        cells.reject(frame.iloc[:, state], ~known, cause)
    return np.where(known, words == "finished", completed)


def _learners(frame: pd.DataFrame) -> list[pd.Series]:
    """The email address, else a user's name or number, else the surname and first name."""
    frame = frame.loc[:, ~frame.columns.duplicated()]
    found = [column for name, column in frame.items() if "mail" in plain(name)] or with_addresses(frame)
    ids = [
        *candidates(frame.columns, {}).get("learner", []),
        *(name for name in frame if plain(name) == "idnumber"),
    ]
    found += naming_everyone([frame[name] for name in ids])
    if not found and frame.shape[1]:
        first, *second = (labels(column) for _, column in frame.iloc[:, :2].items())
        found = [
            (first + ", " + second[0].array if second else first).rename(
                " + ".join(map(str, frame.columns[:2]))
            )
        ]
    return found
