"""A Moodle quiz's grade report. Its headers come in any language, so its columns are known by their places."""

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
from eigm.data.roles import candidates, plain
from eigm.errors import Caution, counted

OUT_OF = re.compile(r"\s*(.*?\S)\s*/\s*(\d+(?:[.,]\d+)?)\s*")  # such as "Q. 2a /1.00" or "Bewertung/3,00"
DATE = r"(?:\d{4}|\d[/.-]\d\d?[/.-]\d\d).*\d[:.h]\s?\d\d|^\d{4}-\d\d-\d\d"
UNFINISHED = ("in progress", "overdue", "never submitted", "abandoned", "not started", "submitted", "-")
STATE_BEFORE_GRADE = 4  # then come when it was started and completed, and the time taken


def is_header(row: Sequence[object]) -> bool:
    return _places([normalize("NFKC", str(name)) for name in row if str(name)]) is not None


def _places(headers: list[str]) -> tuple[int, int | None, list[Question]] | None:
    """The positions of the state and the overall grade, and the questions."""
    marked = {
        at: found for at, name in enumerate(headers) if "/" in name and (found := OUT_OF.fullmatch(name))
    }
    if not marked:
        return None
    grade = next((at for at, own in marked.items() if not re.search(r"\d|^q\. ", own[1].lower())), None)
    names = {at: found[1] for at, found in marked.items() if at != grade}
    # Each question's header opens with the language's short word for one, such as "Q." or "F".
    prefixes = {re.split(r"\d|(?<=[ .:])(?![ .:])", name)[0] for name in names.values()}
    prefix = prefixes.pop() if len(prefixes) == 1 else ""
    state = next((at for at, name in enumerate(headers) if plain(name) in ("state", "status")), None)
    if state is None and grade is not None and grade > STATE_BEFORE_GRADE and " /" not in headers[grade]:
        state = grade - STATE_BEFORE_GRADE
    if state is None or not prefix.strip() or (grade is None and plain(prefix) != "q"):
        return None
    most = {at: float(marked[at][2].replace(",", ".")) for at in names}
    return (
        state,
        grade,
        [Question(at, f"Q. {name[len(prefix) :].strip()}", most[at]) for at, name in names.items()],
    )


def as_moodle(table: Table, options: Options) -> Table | None:
    headers = [normalize("NFKC", str(name)) for name in table.frame.columns]
    if (places := _places(headers)) is None:
        return None
    state, grade, questions = places
    about = np.setdiff1d(np.arange(len(headers)), [question.column for question in questions])
    timed = [at for at in about if at > state or grade != state + STATE_BEFORE_GRADE]
    timed = [at for at in timed if _is_timed(table.frame.iloc[:, at]).any()][
        :2
    ]  # when started, and when completed
    if "Q. " not in headers[questions[0].column] and not timed:
        return None  # somebody's own gradebook
    table = table.without(cells.tidy(table.frame.iloc[:, state]) == "", "averages")
    table = table.without(
        ~_is_finished(table.frame.iloc[:, state], table.frame.iloc[:, timed]), "unfinished attempts"
    )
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


def _is_timed(column: pd.Series) -> np.ndarray:
    return cells.as_text(column).str.contains(DATE).to_numpy()


def _is_finished(state: pd.Series, times: pd.DataFrame) -> np.ndarray:
    """In another language, a finished attempt is one with a time of completion."""
    words = cells.tidy(state)
    known = words.isin(("finished", *UNFINISHED)).to_numpy()
    if times.shape[1] < 2 and not known.all():
        cells.reject(
            state, ~known, "is not a state such as Finished; download the report with all of its columns"
        )
    return np.where(known, words == "finished", np.all([_is_timed(own) for _, own in times.items()], axis=0))


def _learners(frame: pd.DataFrame) -> list[pd.Series]:
    """The email address, else a user's name or number, else the surname and first name."""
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
