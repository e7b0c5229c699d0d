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
    first = min(marked)
    grade = first if not re.search(r"\d|^q\. ", marked[first][1].lower()) else None
    names = {at: found[1] for at, found in marked.items() if at != grade}
    # Each question's header opens with the language's short word for one, such as "Q." or "F".
    prefixes = {re.split(r"\d|(?<=[ .:])(?![ .:])", name)[0] for name in names.values()}
    prefix = prefixes.pop() if len(prefixes) == 1 else ""
    state = next((at for at, name in enumerate(headers[:first]) if plain(name) in ("state", "status")), None)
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
    by_place = grade == state + STATE_BEFORE_GRADE
    started = state + 1 if by_place or plain(headers[state + 1]).startswith("started") else None
    if "Q. " not in headers[questions[0].column] and not (
        by_place and _is_timed(table.frame.iloc[:, state + 1]).any()
    ):
        return None  # somebody's own gradebook
    table = table.without(cells.tidy(table.frame.iloc[:, state]) == "", "averages")
    table = table.without(~_is_finished(table.frame, state, by_place), "unfinished attempts")
    time = None if started is None else table.frame.iloc[:, started]
    table = as_quiz(table, "a Moodle grade report", _learners(table.frame.iloc[:, :state]), time, options)
    grid = Grid.of(table.frame.iloc[:, [question.column for question in questions]])
    # A dash is a question left unanswered. Words say that it still needs grading.
    texts = grid.texts.replace("-", "0")
    ungraded = np.isinf(outcomes.marks_of(texts).value) & ~texts.str.contains(r"\d").to_numpy()
    if waiting := int(ungraded[grid.codes].sum()):
        table = table.noting(Caution(f"skipped {counted(waiting, 'answer')} not yet graded"))
    table = replace(table, local_labels=(*table.local_labels, "item"))
    return stacked(table, questions, Grid(grid.codes, texts.mask(ungraded, "")), options)


def _is_timed(column: pd.Series) -> np.ndarray:
    return cells.as_text(column).str.contains(r"\d[:.h]\s?\d\d").to_numpy()


def _is_finished(frame: pd.DataFrame, state: int, by_place: bool) -> np.ndarray:
    words = cells.tidy(frame.iloc[:, state])
    known = words.isin(("finished", *UNFINISHED)).to_numpy()
    if by_place:
        return np.where(
            known, words == "finished", cells.as_text(frame.iloc[:, state + 2]).str.contains(r"\d")
        )
    if not known.all():
        cause = "is not a state such as Finished; download the report with all of its columns"
        cells.reject(frame.iloc[:, state], ~known, cause)
    return (words == "finished").to_numpy()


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
