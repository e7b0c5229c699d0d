"""Canvas's student analysis of a quiz: for each question, the chosen answer and then its marks under its maximum."""

import re
from collections import Counter
from unicodedata import normalize

from eigm.data.columns.frames import Grid
from eigm.data.read.layouts.marks import Question, as_quiz, naming_everyone, stacked, with_dates
from eigm.data.read.options import Options
from eigm.data.read.table import Table
from eigm.errors import DataError

QUESTION = re.compile(r"\d+:(?: .*)?", re.DOTALL)
MAXIMUM = re.compile(r"(\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?)(?:\.\d+|_duplicated_\d+)?")


def as_canvas(table: Table, options: Options) -> Table | None:
    headers = [normalize("NFKC", str(name)).strip() for name in table.frame.columns]
    asked = {
        at: MAXIMUM.fullmatch(headers[at + 1])
        for at, name in enumerate(headers[:-1])
        if QUESTION.fullmatch(name)
    }
    if not any(asked.values()):
        return None
    questions, seen = [], Counter[str]()
    for at, found in asked.items():
        if found is None:
            raise DataError(
                f"in Canvas's analysis, the header after {headers[at][:60]!r} is that question's maximum, "
                f"but it is {headers[at + 1][:60]!r}; correct it, or download the analysis again"
            )
        most = found[1]
        # pandas numbers the second "1" as "1.1", and the third as "1.2".
        if (parts := most.rpartition("."))[2] == str(seen[parts[0]] or None):
            most = parts[0]
        seen[most] += 1
        questions.append(Question(at + 1, " ".join(headers[at].split()), float(most.replace(",", "."))))
    about = table.frame.iloc[:, : questions[0].column - 1]
    time = with_dates(about)
    # In any language the name and the id come first, except in an anonymous report, which opens with the section.
    named = time is not None and about.columns.get_indexer_for([time.name])[0] > 3
    learners = table.present("id", "sis_id", "name") or [
        column for _, column in about.iloc[:, 1 : 1 + named].items()
    ]
    table = as_quiz(table, "a Canvas student analysis", naming_everyone(learners), time, options)
    grid = Grid.of(table.frame.iloc[:, [question.column for question in questions]])
    return stacked(table, questions, grid, options, drop=[question.column - 1 for question in questions])
