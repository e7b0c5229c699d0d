"""What is particular to each platform's export. Each becomes a table with the roles under their own names."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from unicodedata import normalize

import numpy as np
import pandas as pd

from eigm.data.columns import cells
from eigm.data.labels import SKILL_JOINER, Labels
from eigm.data.read.layouts.gradebook import stacked
from eigm.data.read.table import Choices, Table, counted
from eigm.data.roles import assign_roles, called, find_column, plain
from eigm.errors import DataError, listed

DATASHOP_OUTCOMES = ("First Attempt", "Correct First Attempt", "Outcome")
DATASHOP_TIMES = ("First Transaction Time", "Time", "Step End Time", "Step Start Time")
DATASHOP_WORDS = {"ok": "1"} | dict.fromkeys(
    ("hint", "initial_hint", "hint_level_change", "bug", "error"), "0"
)
DATASHOP_BUILT_IN_MODELS = ("singlekc", "uniquestep")
STEP_JOINER = " | "
# pandas and Polars each add a suffix to a repeated header.
SKILL_MODEL = re.compile(r"\s*kc\s*\((.+)\)\s*(?:\.\d+|_duplicated_\d+)?", re.IGNORECASE)

MOODLE_QUESTION = re.compile(r"\s*q\.\s*(\d+)\s*/\s*(\d+(?:[.,]\d+)?)\s*", re.IGNORECASE)
MOODLE_UNFINISHED = ("in progress", "overdue", "never submitted", "abandoned", "not started", "submitted")
MOODLE_UNGRADED = ("requires grading", "not yet graded")

Adapter = Callable[[Table, Choices], Table]


def platform_of(headers: Iterable[object]) -> Adapter | None:
    """The adapter for an export with these headers."""
    headers = list(headers)
    names = set(map(plain, headers))
    if {"anonstudentid", "problemname"} <= names:
        return _datashop
    if {"orderid", "userid", "problemid", "correct"} <= names and names & {"skillid", "skillname"}:
        return _assistments
    if names & {"state", "status"} and any(MOODLE_QUESTION.fullmatch(str(header)) for header in headers):
        return _moodle
    return None


def _present(frame: pd.DataFrame, *names: str) -> list[pd.Series]:
    return [frame[find_column(frame, name, "this export")] for name in names if called(frame, name)]


def _is_open(role: str, table: Table, choices: Choices) -> bool:
    """Whether neither the user nor a column with the role's own name has settled a role."""
    return choices.named.get(role) is None and not called(table.frame, role)


def _text(column: pd.Series) -> pd.Series:
    return pd.Series(Labels.of(column).text(), column.index, name=column.name)


def _first_filled(columns: list[pd.Series]) -> pd.Series:
    filled = _text(columns[0])
    for column in columns[1:]:
        blank = cells.tidy(filled).isin(cells.BLANK).to_numpy()
        filled = filled.mask(blank, _text(column).array) if blank.any() else filled
    return filled


def _datashop(table: Table, choices: Choices) -> Table:
    """Student-step and transaction exports, and the KDD Cup's files, which are student-step exports."""
    headers = table.frame.columns
    transactions = bool(called(headers, "Outcome")) and not called(headers, "First Attempt")
    table = table.noting(f"a DataShop {'transaction' if transactions else 'student-step'} export")
    chosen = choices.named.get("correct")
    outcomes = _present(table.frame, *([chosen] if chosen else DATASHOP_OUTCOMES))
    if not outcomes:
        assign_roles(headers, choices.named, ["correct"])  # raises unless another column has the outcomes
    elif chosen or _is_open("correct", table, choices):
        words = cells.tidy(outcomes[0])
        table = table.adding("correct", words.replace(DATASHOP_WORDS).array, outcomes[0].name)
        no_answer = words.isin(("study", "unknown")) | (words.isin(cells.BLANK) & transactions)
        table = table.without(no_answer, "study trials, and actions with no outcome")
    if _is_open("item", table, choices):
        problem, *step = map(_text, _present(table.frame, "Problem Name", "Step Name"))
        item = problem + STEP_JOINER + step[0].array if step else problem
        table = table.adding("item", item.array, "Problem Name" + " + Step Name" * len(step))
    if _is_open("time", table, choices) and (times := _present(table.frame, *DATASHOP_TIMES)):
        table = table.adding("time", _first_filled(times).array, times[0].name)
    table = _with_skill_model(table, choices)
    if (sample := _present(table.frame, "Sample", "Sample Name")) and sample[0].nunique() > 1:
        key = _keys(table, "Transaction Id", "Problem View", "Attempt At Step", *DATASHOP_TIMES)
        first_sample = _text(sample[0]).groupby(key).transform("first").array
        table = table.without(_text(sample[0]) != first_sample, "listed again in another sample")
    if transactions and choices.attempts == "first":
        table = table.without(_attempt_at_step(table, choices) > 1, "later attempts at a step")
    return table


def _keys(table: Table, *others: str) -> list[np.ndarray]:
    columns = _present(table.frame, "Anon Student Id", "Problem Name", "Step Name", *others)
    return [Labels.of(column).codes for column in columns]


def _attempt_at_step(table: Table, choices: Choices) -> np.ndarray:
    if stated := _present(table.frame, "Attempt At Step"):
        return cells.numbers(stated[0])
    time = _present(table.frame, "time")
    moment = pd.Series(cells.times(time[0], choices.dayfirst) if time else np.zeros(len(table.frame)))
    return moment.groupby(_keys(table, "Problem View")).rank(method="first").to_numpy()


def _with_skill_model(table: Table, choices: Choices) -> Table:
    """The skills under one model. An item with several has them joined, or in columns of the same name."""
    models: dict[str, list[int]] = {}
    for position, header in enumerate(table.frame.columns):
        if match := SKILL_MODEL.fullmatch(normalize("NFKC", str(header))):
            models.setdefault(match[1].strip(), []).append(position)
    wanted = choices.named.get("skill")
    if wanted:
        found = called(models, match[1] if (match := SKILL_MODEL.fullmatch(wanted)) else wanted)
        if not found and models and not called(table.frame, wanted):
            raise DataError(f"there is no skill model {wanted!r}; the models are {listed(models, 20)}")
    elif _is_open("skill", table, choices):
        own = [name for name in models if plain(name) not in DATASHOP_BUILT_IN_MODELS]
        found = called(models, "Default") or list[object](own or list(models)[:1])
    else:
        found = []
    if len(found) > 1:
        raise DataError(
            f"there are several skill models, {listed(found, 20)}; choose one with skill= (--skill)"
        )
    if not found:
        return table
    first, *rest = (_text(table.frame.iloc[:, at]).replace(".", "") for at in models[str(found[0])])
    for column in rest:
        first += SKILL_JOINER + column.array
    return table.adding("skill", first.array, f"KC ({found[0]})")


def _assistments(table: Table, choices: Choices) -> Table:
    """The skill-builder layout, in which `order_id` names an answer and some skills have an id but no name."""
    skills = _present(table.frame, "skill_name", "skill_id")
    if len(skills) > 1 and _is_open("skill", table, choices):
        table = table.adding("skill", _first_filled(skills).array, skills[0].name)
    exported = bool(called(table.frame, "assistment_id")) and choices.named.get("order") is None
    return replace(table, repeats_answers=True).noting("an ASSISTments export") if exported else table


def _moodle(table: Table, choices: Choices) -> Table:
    """A quiz's grade report: one row an attempt, with each question's maximum in its header."""
    table = table.noting("a Moodle grade report")
    surname, *_ = *_present(table.frame, "Surname", "Last name"), table.frame.iloc[:, 0]
    averages = cells.tidy(surname).str.fullmatch("(?:overall|group) average.*")
    table = table.without(averages, "averages")
    state = _present(table.frame, "State", "Status")[0]
    words = cells.tidy(state)
    if (unknown := ~words.isin(("finished", *MOODLE_UNFINISHED))).any():
        cells.reject(state, unknown.to_numpy(), "is not a state of an attempt, such as Finished")
    table = table.without(words != "finished", "unfinished attempts")

    email = called(table.frame, "Email address")
    named = {"learner": choices.named.get("learner") or (str(email[0]) if email else None)}
    learner = table.frame[assign_roles(table.frame, named, ["learner"])["learner"]]
    table = table.adding("learner", _text(learner).array, learner.name)
    moment = np.arange(len(table.frame), dtype=np.float64)
    if _is_open("time", table, choices) and (started := _present(table.frame, "Started on", "Started")):
        table = table.adding("time", started[0].array, started[0].name)
        moment = cells.times(started[0], choices.dayfirst)
    if choices.attempts == "first":
        attempt = pd.Series(moment).groupby(Labels.of(learner).codes).rank(method="first").to_numpy()
        table = table.without((attempt > 1) & (_text(learner) != ""), "later attempts")
    return _moodle_marks(table)


def _moodle_marks(table: Table) -> Table:
    questions = {name: match for name in table.frame if (match := MOODLE_QUESTION.fullmatch(str(name)))}
    items, shares = [], []
    for name, match in questions.items():
        marks = table.frame[find_column(table.frame, name, "the marks")]
        words = cells.tidy(marks).str.replace(",", ".")
        if not (most := float(match[2].replace(",", "."))):
            table = table.noting(f"skipped Q. {match[1]}, which carries no marks")
            continue
        items.append(f"Q. {match[1]}")
        shares.append(cells.numbers(words.replace({"-": "0"} | dict.fromkeys(MOODLE_UNGRADED, ""))) / most)
        if (shares[-1] > 1).any():
            cells.reject(marks, shares[-1] > 1, "is more than the question's maximum")
    if not items:
        raise DataError("there are no outcomes: no question carries marks")
    outcomes = np.column_stack(shares)
    if negative := int((outcomes < 0).sum()):
        table = table.noting(f"{counted(negative, 'negative mark')} counted as 0")
    others = table.frame.drop(columns=list(questions))
    return stacked(replace(table, is_quiz=True), items, np.maximum(outcomes, 0), others)
