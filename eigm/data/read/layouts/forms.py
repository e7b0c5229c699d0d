"""Google's and Microsoft's quizzes. Each question has columns for the chosen answer, its marks and feedback."""

import re

import numpy as np
import pandas as pd

from eigm.data.columns import cells
from eigm.data.columns.frames import Grid
from eigm.data.read import outcomes
from eigm.data.read.layouts.marks import (
    Question,
    as_quiz,
    naming_everyone,
    stacked,
    with_addresses,
    with_dates,
)
from eigm.data.read.options import Options
from eigm.data.read.table import Table
from eigm.data.roles import candidates, option, plain
from eigm.errors import Caution, listed

# The word for marks or feedback, in any language, beside the question's own header. pandas may have numbered it.
GOOGLE = re.compile(r"(?P<question>.*\S)\s+\[(?P<word>[^\[\]]+)\](?:\.\d+|_duplicated_\d+)?", re.DOTALL)
MICROSOFT = re.compile(r"(?P<word>[^-\u2013]{2,30}?) [-\u2013] (?P<question>.+)", re.DOTALL)
NAMES = re.compile(r"(?:your|full|student|pupil)*s?(?:name|id|idnumber|number)")


def as_forms(table: Table, options: Options) -> Table | None:
    headers = [str(name).strip() for name in table.frame.columns]
    for pattern in (GOOGLE, MICROSOFT):
        by_word = _columns_by_word(headers, pattern)
        marks = next(
            (own for own in by_word.values() if _are_marks(table.frame.iloc[:, list(own)], pattern)), None
        )
        if marks and not options.key:
            break
    else:
        return None
    asked = set(marks.values())
    beside = [at for at, name in enumerate(headers) if name in asked]
    beside += [at for own in by_word.values() for at, question in own.items() if question in asked]
    about = table.frame.iloc[:, np.setdiff1d(np.arange(len(headers)), beside)]
    platform = f"a {'Google' if pattern is GOOGLE else 'Microsoft'} Forms quiz"
    table = as_quiz(table, platform, _learners(table.frame, about), with_dates(about), options)
    grid = Grid.of(table.frame.iloc[:, list(marks)])
    value, most = (each[grid.codes] for each in outcomes.marks_of(grid.texts))
    maxima = np.fmax.reduce(most, axis=0, initial=np.nan)
    if pattern is MICROSOFT and options.points is None:
        table, maxima = _with_evident_maxima(table, list(marks.values()), value)
    questions = [
        Question(at, " ".join(name.split()), maxima[n]) for n, (at, name) in enumerate(marks.items())
    ]
    # A form asks for names as it asks questions, and those are not worth a warning.
    real = [n for n, own in enumerate(questions) if own.most > 0 or not NAMES.fullmatch(plain(own.item))]
    real = real if np.isnan(np.delete(value, real, axis=1)).all() else list(range(len(questions)))
    return stacked(table, [questions[n] for n in real], grid.take(columns=real), options, drop=beside)


def _columns_by_word(headers: list[str], pattern: re.Pattern[str]) -> dict[str, dict[int, str]]:
    """For each word such as "Score", its columns' positions and their questions."""
    known, found = set(headers), dict[str, dict[int, str]]()
    for at, name in enumerate(headers):
        if (match := pattern.fullmatch(name)) and (pattern is GOOGLE or match["question"].strip() in known):
            found.setdefault(match["word"], {})[at] = match["question"].strip()
    return found


def _are_marks(columns: pd.DataFrame, pattern: re.Pattern[str]) -> bool:
    texts = Grid.of(columns.iloc[:1000]).texts
    texts = texts[~texts.isin(cells.BLANK)]
    if pattern is GOOGLE:
        return (
            len(texts) > 0 and texts.str.replace(",", ".").str.fullmatch(outcomes.OUT_OF.pattern).mean() > 0.5
        )
    return len(texts) > 0 and np.isfinite(cells.numbers_or_infinity(texts.str.replace(",", "."))).mean() > 0.5


def _learners(frame: pd.DataFrame, about: pd.DataFrame) -> list[pd.Series]:
    """The address that the form collected, else the name. An id that counts the responses is no learner's."""
    frame = frame.loc[:, ~frame.columns.duplicated()]
    usual = candidates(about.columns, {}).get("learner", [])
    names = [name for name in frame if NAMES.fullmatch(plain(name)) and plain(name) != "id"]
    addresses = [
        own for own in with_addresses(about) if len(own) < 3 or own.nunique() > 1
    ]  # not the teacher's
    # A word that everyone shares is "anonymous" in some language.
    others = [frame[name] for name in [*usual, *names] if len(frame) < 2 or frame[name].nunique() > 1]
    return addresses + [column for column in naming_everyone(others) if "mail" not in plain(column.name)]


def _with_evident_maxima(table: Table, items: list[str], marks: np.ndarray) -> tuple[Table, np.ndarray]:
    """Microsoft's export has no maxima. Where a question gave one mark or none, that mark is taken for full."""
    earned = np.where((marks > 0) & np.isfinite(marks), marks, np.nan)
    least, most = (end.reduce(earned, axis=0, initial=np.nan) for end in (np.fmin, np.fmax))
    maxima = np.where((least == most) & (most != 1), most, np.nan)
    if unearned := [
        repr(item) for item, own in zip(items, marks.T, strict=True) if np.nanmax([-1, *own]) == 0
    ]:
        note = f"nobody has a mark for {listed(unearned, 3)}, so all count as wrong"
        table = table.noting(
            Caution(f"{note}; if it was worth none, give its maximum as 0 with {option('points')}")
        )
    if taken := [f"{most:g} for {item!r}" for item, most in zip(items, maxima, strict=True) if most > 0]:
        note = f"the export has no maxima, so full marks are taken to be {listed(taken, 3)}"
        table = table.noting(Caution(f"{note}; give others with {option('points')}"))
    return table, maxima
