"""DataShop's student-step and transaction exports, and the KDD Cup's files, which are student-step exports."""

import re
from collections.abc import Iterable
from dataclasses import replace
from unicodedata import normalize

import numpy as np
import pandas as pd

from eigm.data.columns import cells
from eigm.data.labels import SKILL_JOINER, Labels
from eigm.data.read.options import Options
from eigm.data.read.table import Table, first_filled, labels
from eigm.data.roles import assign_roles, called, option, plain
from eigm.errors import DataError, listed

OUTCOMES = ("First Attempt", "Correct First Attempt", "Outcome")
TIMES = ("First Transaction Time", "Time", "Step End Time", "Step Start Time")
WORDS = {"ok": "1"} | dict.fromkeys(("hint", "initial_hint", "hint_level_change", "bug", "error"), "0")
BUILT_IN_MODELS = ("singlekc", "uniquestep")
STEP_JOINER = " | "
# "KC (Default)", as R's `read.delim` spells it, and as `clean_names` does. Each reader numbers a repeated header.
SKILL_MODELS = (
    re.compile(r"kc\s*\((.+)\)\s*(?:\.+\d+|_duplicated_\d+)?", re.IGNORECASE),
    re.compile(r"kc\.\.?(?!category\.)([^.].*?)\.(?:\.\d+)?", re.IGNORECASE),
    re.compile(r"kc_(?!category_)(.+?)(?:_\d)?"),
)


def is_header(row: Iterable[object]) -> bool:
    return {"anonstudentid", "problemname"} <= set(map(plain, row))


def _skill_model(header: object) -> str | None:
    text = normalize("NFKC", str(header)).strip()
    return next((found[1].strip() for pattern in SKILL_MODELS if (found := pattern.fullmatch(text))), None)


def _is_open(role: str, table: Table, options: Options) -> bool:
    """Whether neither the user nor a column with the role's own name has settled a role."""
    return options.named.get(role) is None and not called(table.frame, role)


def as_datashop(table: Table, options: Options) -> Table | None:
    if not is_header(headers := table.frame.columns):
        return None
    zones = called(headers, "Time Zone")
    table = replace(table, layout="export", zones=zones[0] if zones else None)
    transactions = bool(called(headers, "Outcome")) and not called(headers, "First Attempt")
    table = table.noting(f"a DataShop {'transaction' if transactions else 'student-step'} export")
    chosen = options.named.get("correct")
    outcomes = table.present(*([chosen] if chosen else OUTCOMES))
    if not outcomes:  # this raises unless another column has them, or none is needed
        assign_roles(headers, options.named, ["correct"] * (options.needs_outcomes and chosen != ""))
    elif chosen or _is_open("correct", table, options):
        words = cells.tidy(outcomes[0])
        table = table.adding("correct", words.replace(WORDS).array, outcomes[0].name)
        no_answer = words.isin(("study", "unknown")) | (words.isin(cells.BLANK) & transactions)
        table = table.without(no_answer, "study trials, and actions with no outcome")
    if _is_open("item", table, options):
        problem, *step = map(labels, table.present("Problem Name", "Step Name"))
        item = problem + STEP_JOINER + step[0].array if step else problem
        table = table.adding("item", item.array, "Problem Name" + " + Step Name" * len(step))
    if _is_open("time", table, options) and (times := table.present(*TIMES)):
        table = table.adding("time", first_filled(times).array, times[0].name)
    table = _with_skill_model(table, options)
    if (sample := table.present("Sample", "Sample Name")) and sample[0].nunique() > 1:
        key = _keys(table, "Transaction Id", "Problem View", "Attempt At Step", *TIMES)
        first_sample = labels(sample[0]).groupby(key).transform("first").array
        table = table.without(labels(sample[0]) != first_sample, "listed again in another sample")
    if transactions and options.attempts != "all":
        table = table.without(_attempt_at_step(table, options) > 1, "later attempts at a step")
    return table


def _keys(table: Table, *others: str) -> list[np.ndarray]:
    columns = table.present("Anon Student Id", "Problem Name", "Step Name", *others)
    return [Labels.of(column).codes for column in columns]


def _attempt_at_step(table: Table, options: Options) -> np.ndarray:
    if stated := table.present("Attempt At Step"):
        return cells.numbers(stated[0])
    time = table.present("time")
    moment = pd.Series(cells.times(time[0], options.dayfirst) if time else np.zeros(len(table.frame)))
    return moment.groupby(_keys(table, "Problem View")).rank(method="first").to_numpy()


def _with_skill_model(table: Table, options: Options) -> Table:
    """The skills under one model. An item with several has them joined, or in columns of the same name."""
    models: dict[str, list[int]] = {}
    for position, header in enumerate(table.frame.columns):
        if model := _skill_model(header):
            models.setdefault(model, []).append(position)
    wanted = options.named.get("skill")
    if wanted:
        found = called(models, _skill_model(wanted) or wanted)
        if not found and models and not called(table.frame, wanted):
            raise DataError(f"there is no skill model {wanted!r}; the models are {listed(models, 20)}")
    elif _is_open("skill", table, options):
        own = [name for name in models if plain(name) not in BUILT_IN_MODELS]
        found = called(models, "Default") or list[object](own or list(models)[:1])
    else:
        found = []
    if len(found) > 1:
        raise DataError(
            f"there are several skill models, {listed(found, 20)}; choose one with {option('skill')}"
        )
    if not found:
        return table
    first, *rest = (labels(table.frame.iloc[:, at]).replace(".", "") for at in models[str(found[0])])
    for column in rest:
        first += SKILL_JOINER + column.array
    return table.adding("skill", first.array, f"KC ({found[0]})")
