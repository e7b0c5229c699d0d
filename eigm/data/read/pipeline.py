"""From tables and files to `Responses`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from eigm.data import limits
from eigm.data.columns import cells, coded
from eigm.data.labels import Labels, label_text, skill_text
from eigm.data.overlap import check_one_sequence
from eigm.data.read.bank import logits, with_bank
from eigm.data.read.files.sources import load, naming_source, source_name
from eigm.data.read.files.streams import STANDARD_INPUT
from eigm.data.read.layouts.datashop import platform_of
from eigm.data.read.layouts.gradebook import from_matrix, may_be_matrix
from eigm.data.read.repeats import merge_repeated_rows
from eigm.data.read.table import Choices, Table, counted
from eigm.data.responses import KEYS, Responses, joined, pair_codes, put_in_order
from eigm.data.roles import REQUIRED, assign_roles, candidates
from eigm.data.threads import each_column
from eigm.errors import DataError

LARGEST_EXACT = 2**53

Source: TypeAlias = Responses | pd.DataFrame | str | os.PathLike[str] | Sequence[Any] | Mapping[str, Any]


def read(
    source: Source,
    *,
    learner: str | None = None,
    correct: str | None = None,
    item: str | None = None,
    skill: str | None = None,
    difficulty: str | None = None,
    order: str | None = None,
    time: str | None = None,
    scale: Literal["logit", "elo"] = "logit",
    difficulties: Mapping[Any, float] | pd.Series | pd.DataFrame | str | os.PathLike[str] | None = None,
    attempts: Literal["first", "all"] = "first",
    wide: str | Sequence[str] | None = None,
    right: str | None = None,
    dayfirst: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    sheet: str | None = None,
) -> Responses:
    """Read answers from a table or a file, or from several in a list or in a mapping by name.

    A table is a pandas, Polars or Arrow one. A file is delimited text, a workbook or Parquet, perhaps in
    gzip, and `-` is standard input. DataShop, KDD Cup, ASSISTments and Moodle exports are recognised, and so
    are learner-by-item matrices.

    Each role's keyword names its column, or with `""` says that it has none. Left out, a role is found under
    its own name or a usual one. `scale="elo"` reads difficulties as rating points. `difficulties` is an item
    bank, joined on `item` wherever the log itself gives no difficulty. `attempts="all"` keeps the later
    attempts in DataShop transactions and Moodle reports. `wide` names a matrix's item columns, with `*` for
    any text. `right` is the one of two outcome words that counts as 1. `dayfirst`, `decimal` and `sheet`
    settle what a file leaves open.
    """
    named = {"learner": learner, "correct": correct, "item": item, "skill": skill}
    named |= {"difficulty": difficulty, "order": order, "time": time}
    _check_choice("scale", scale, "logit", "elo")
    _check_choice("attempts", attempts, "first", "all")
    _check_choice("dayfirst", dayfirst, True, False, None)
    _check_choice("decimal", decimal, ".", ",", None)
    patterns = (wide,) if isinstance(wide, str) else tuple(map(str, wide or ()))
    given = {role: name for role, name in named.items() if name is not None}
    choices = Choices(given, scale, attempts, patterns, right, dayfirst, decimal, sheet)
    if isinstance(source, Responses):
        if choices != (Choices() if difficulties is None else Choices(scale=scale, decimal=decimal)):
            raise ValueError("this log has been read already; only difficulties= can be added to it")
        log = source
    elif isinstance(source, list | tuple | Mapping):
        log = _read_several(source, choices)
    else:
        with naming_source(source):
            table = _long_table(source, choices)
            log = _coded(table, choices)
        if table.is_quiz and isinstance(source, str | os.PathLike) and os.fspath(source) != STANDARD_INPUT:
            log = _within(log, ["item"], _stem(source))
        log = merge_repeated_rows(log, table.repeats_answers)
    return log if difficulties is None else with_bank(log, difficulties, choices)


def _check_choice(name: str, value: object, *allowed: object) -> None:
    if value not in allowed:
        raise ValueError(f"{name} is {' or '.join(map(repr, allowed))}, not {value!r}")


def _long_table(source: Any, choices: Choices) -> Table:
    """A source with one row an answer."""

    def is_header(row: Sequence[str]) -> bool:
        return platform_of(row) is not None or candidates(row, choices.named).keys() >= set(REQUIRED)

    table = load(source, is_header, choices)
    if any(table.frame.index.names):
        table = _with_index_as_columns(table, choices)
    headers = table.frame.columns.tolist()
    if not choices.wide and (adapt := platform_of(headers)):
        return adapt(table, choices)
    if choices.wide or may_be_matrix(headers, choices):
        return from_matrix(table, choices) or table
    return table


def _with_index_as_columns(table: Table, choices: Choices) -> Table:
    """Levels of the index may play the roles that no column does."""
    frame = table.frame
    played = candidates(frame.columns, choices.named)
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    for role, names in candidates(levels, choices.named).items():
        if role not in played:
            frame = frame.assign(**{str(name): frame.index.get_level_values(name) for name in names})
    return replace(table, frame=frame)


def _coded(table: Table, choices: Choices) -> Responses:
    frame = table.frame
    named = {**choices.named, **{role: role for role in table.derived}}
    roles = assign_roles(frame.columns.tolist(), named)
    if len(frame) == 0:
        raise DataError("; ".join(["the table has no rows of answers", *table.notes]))
    limits.check_answers(len(frame))
    column = {role: frame[name] for role, name in roles.items()}
    for role, origin in table.derived.items():
        column[role].name = roles[role] = origin
    if "time" in roles and "time" not in named:
        _check_one_time(frame, column["time"])
    choices = replace(choices, right=None) if table.is_scored else choices
    for role in (role for role in KEYS if role in roles):
        cells.check_mark(roles[role], table.doubts)
    held = each_column(partial(_code, choices=choices), column, len(frame))
    key = "order" if "order" in held else "time"
    if key in held and not held[key].max() < LARGEST_EXACT:  # one pass finds blanks too
        _check_key(key, column[key], held[key], held["learner"])
    keys = [role for role in KEYS if role in held and not np.isnan(held[role]).all()]
    dated = {role: cells.holds_dates(column[role]) for role in keys}
    put_in_order(held)
    source: dict[str, Any] = {
        "table": frame,
        "index": table.index,
        "notes": table.notes,
        "doubts": table.doubts,
    }
    return Responses(**held, **source, roles=roles, dated=dated)


def _check_one_time(frame: pd.DataFrame, time: pd.Series) -> None:
    """Beside a date, a column called `time` may be the seconds taken or the time of day."""
    rivals = candidates([name for name in frame.columns if name != time.name], {}).get("time")
    if rivals and not cells.holds_dates(time):
        raise DataError(
            f"columns {time.name!r} and {rivals[0]!r} could each be the time; choose one with time= (--time), "
            "or join a date and a time of day in one column"
        )


def _check_key(role: str, column: pd.Series, values: np.ndarray, learner: Labels) -> None:
    """Refuse blanks, and orders that only rounding makes equal."""
    ignore = f"or ignore the column with {role}=\"\" (--{role} '')"
    if np.isnan(values).any():
        cells.reject(column, np.isnan(values), f"cannot be put in order; fill it in, {ignore}")
    if role == "order":
        rounded, exact = (
            pd.Series(pair_codes(learner.codes, codes)).duplicated().to_numpy()
            for codes in (pd.factorize(values)[0], Labels.of(column).codes)
        )
        if (rounded & ~exact).any():
            cause = f"is too large to tell from its neighbours; subtract the smallest order, {ignore}"
            cells.reject(column, rounded & ~exact, cause)


def _code(role: str, column: pd.Series, choices: Choices) -> Labels | np.ndarray:
    if role == "correct":
        return cells.outcomes(column) if choices.right is None else cells.are(column, choices.right)
    if role == "difficulty":
        return logits(column, choices)
    if role in KEYS:
        return cells.times(column, choices.dayfirst)
    labels = coded.labels_of(column, skill_text if role == "skill" else label_text)
    if role == "learner" and "" in labels.names.tolist():
        cells.reject(column, labels.codes == labels.names.get_loc(""), "names no learner")
    return labels


def _stem(path: Any) -> str:
    return Path(Path(path).name.removesuffix(".gz")).stem


def _within(log: Responses, roles: Sequence[str], source: str) -> Responses:
    """Labels that mean something only within one source, prefixed with its name."""
    for role in roles:
        held = getattr(log, role)
        prefixed: dict[str, Any] = {role: Labels(held.codes, f"{source}: " + held.names)}
        log = replace(
            log, **prefixed, table=log.table.assign(**{role: f"{source}: " + cells.as_text(log.table[role])})
        )
    return log


def _source_names(sources: Sequence[Any]) -> list[str]:
    """Each file's name without its folder and suffix, or its whole path where those would clash."""
    paths = [source_name(source) for source in sources]
    files = [os.path.realpath(path) for path in paths if path]
    if len(set(files)) < len(files):
        raise DataError(f"{max(files, key=files.count)} is given twice")
    stems = [_stem(path) if path else f"table {number}" for number, path in enumerate(paths, 1)]
    return [stem if stems.count(stem) == 1 else path or stem for stem, path in zip(stems, paths, strict=True)]


def _read_several(sources: Sequence[Any] | Mapping[str, Any], choices: Choices) -> Responses:
    if not sources:
        raise DataError("there is nothing to read: no file or table was given")
    if not isinstance(sources, Mapping):
        sources = dict(zip(_source_names(sources), sources, strict=True))
    logs, notes, repeats = {}, [], True
    for name, source in sources.items():
        if isinstance(source, Responses):
            raise TypeError(
                "a log that has been read cannot be read with others; give its to_frame() instead"
            )
        if isinstance(source, list | tuple | np.ndarray | pd.Series):
            raise TypeError(
                f"{name!r} is not a table or a path; make columns or rows into a table with pd.DataFrame(...)"
            )
        with naming_source(source, name):
            table = _long_table(source, choices)
            log = _within(_coded(table, choices), [*table.numbered_within, *["item"] * table.is_quiz], name)
        log = merge_repeated_rows(log, table.repeats_answers)
        rows = pd.MultiIndex.from_product([[name], log.table.index.to_flat_index()])
        origin = coded.from_codes(np.zeros(len(rows), np.int8), [str(name)])
        frame = log.table.rename(columns={"source": "own_source"}).assign(source=origin)
        logs[name] = replace(log, table=frame.set_axis(rows))
        notes += [f"{name}: {', '.join(log.notes)}"] * bool(log.notes)
        repeats &= table.repeats_answers
    del log, table, frame  # `joined` frees what only `logs` holds
    limits.check_answers(sum(part.size for part in logs.values()))
    found = [part.roles for part in logs.values()]
    log = joined(logs)
    for role in KEYS:
        if getattr(log, role) is None and any(role in own for own in found):
            notes.append(f"not every source has the {role}, so it is not used across them")
    roles: dict[str, Any] = {}
    for role in dict.fromkeys(role for own in found for role in own if getattr(log, role) is not None):
        names = list(dict.fromkeys(own[role] for own in found if role in own))
        roles[role] = names[0] if len(names) == 1 else " or ".join(map(str, names))
    log = replace(
        log, index=pd.RangeIndex(len(log)), roles=roles, notes=(counted(len(found), "source"), *notes)
    )
    log = merge_repeated_rows(log, repeats)  # an answer's rows may lie in different sources
    check_one_sequence(log, log.table.index.codes[0][log.table_row], "the sources")
    return log
