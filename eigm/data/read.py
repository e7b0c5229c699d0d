"""From a table or a file to `Responses`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from eigm.data import cells
from eigm.data.files import read_file
from eigm.data.labels import SKILL_JOINER, Labels, skill_text
from eigm.data.responses import Responses, pair_codes
from eigm.data.roles import assign_roles, find_column, plain
from eigm.errors import DataError

Source: TypeAlias = Responses | pd.DataFrame | str | os.PathLike[str] | Sequence[Any]

ELO_CENTRE = 1500
ELO_POINTS_PER_LOGIT = 400 / np.log(10)
LARGEST_USUAL_LOGIT = 50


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
) -> Responses:
    """Read answers from a DataFrame or a file.

    Each role's keyword names its column. Left out, a role is found under its own name or a usual one.
    `scale="elo"` reads difficulties as rating points. `difficulties` is an item bank, joined on `item`
    wherever the log itself gives no difficulty.
    """
    named = {"learner": learner, "correct": correct, "item": item, "skill": skill}
    named |= {"difficulty": difficulty, "order": order, "time": time}
    if scale not in ("logit", "elo"):
        raise ValueError(f"scale is 'logit' or 'elo', not {scale!r}")
    if isinstance(source, Responses):
        if any(named.values()) or scale != "logit":
            raise ValueError("this log has been read already; only difficulties= can be added to it")
        log = source
    else:
        log = _from_table(_table(source, named), named, scale)
    return log if difficulties is None else _with_bank(log, difficulties, scale)


def _table(source: Any, named: Mapping[str, str | None]) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source.copy(deep=False)
    if isinstance(source, str | os.PathLike):
        return read_file(Path(source), named)
    raise TypeError(f"expected a DataFrame or a path, not {type(source).__name__}")


def _from_table(table: pd.DataFrame, named: Mapping[str, str | None], scale: str) -> Responses:
    roles = assign_roles(table.columns, named)
    if len(table) == 0:
        raise DataError("the table has no rows")
    column = {role: table[name] for role, name in roles.items()}
    learner = Labels.of(column["learner"])
    if "" in learner.names.tolist():
        cells.reject(column["learner"], learner.codes == learner.names.get_loc(""), "names no learner")
    held: dict[str, Any] = {role: cells.times(column[role]) for role in ("order", "time") if role in column}
    for role, values in held.items():
        if np.isnan(values).any():
            cells.reject(column[role], np.isnan(values), "cannot be put in order")
        break  # only the first of them sorts
    if "item" in column:
        held["item"] = Labels.of(column["item"])
    if "skill" in column:
        held["skill"] = Labels.of(column["skill"], skill_text)
    if "difficulty" in column:
        held["difficulty"] = _logits(column["difficulty"], scale)
    rows = np.arange(len(table), dtype=np.int32)
    log = Responses(learner, cells.outcomes(column["correct"]), table, rows, table.index, rows, **held)
    return _merge_skill_rows(replace(log, roles=roles).in_order())


def _logits(column: pd.Series, scale: str) -> np.ndarray:
    values = cells.numbers(column)
    if scale == "elo":
        return (values - ELO_CENTRE) / ELO_POINTS_PER_LOGIT
    large = np.abs(values) > LARGEST_USUAL_LOGIT
    if large.any():
        cells.reject(
            column, large, 'is too large for logits; read rating points with scale="elo" (--scale elo)'
        )
    return values


def _with_bank(log: Responses, bank: Any, scale: str) -> Responses:
    if log.item is None:
        raise DataError("difficulties are joined on the item, and the log has no item column")
    if isinstance(bank, str | os.PathLike):
        bank = read_file(Path(bank), {"learner": "item", "correct": "difficulty"})
    if isinstance(bank, pd.DataFrame):
        if "item" in map(plain, bank.columns):
            bank = bank.set_index(find_column(bank.columns, "item", "the item bank"))
        bank = bank[find_column(bank.columns, "difficulty", "the item bank")]
    bank = pd.Series(bank, name="difficulty")
    items = Labels.of(bank.index)
    values = _logits(bank, scale)
    by_item = np.full(len(items) + 1, np.nan)
    by_item[items.codes] = values
    clash = ~np.isclose(by_item[items.codes], values, equal_nan=True)
    if clash.any():
        raise DataError(f"the item bank gives item {bank.index[np.argmax(clash)]!r} two difficulties")
    joined = by_item[log.item.codes_in(items.names)]
    if np.isnan(joined).all():
        raise DataError(f"the item bank has none of the log's items, such as {log.item.names[0]!r}")
    if log.difficulty is not None:
        joined = np.where(np.isnan(log.difficulty), joined, log.difficulty)
    return replace(log, difficulty=joined)


def _merge_skill_rows(log: Responses) -> Responses:
    """Make one answer of rows that repeat it for each of its skills, so that none predicts its twin."""
    if log.order is None or log.skill is None:
        return log
    tied = np.r_[False, (np.diff(log.learner.codes) == 0) & (np.diff(log.order) == 0)]
    if not tied.any():
        return log
    moment = np.cumsum(~tied)
    answer = pair_codes(moment, pd.factorize(log.correct)[0])
    if log.item is not None:
        answer = pair_codes(answer, log.item.codes)
    elif answer.max() + 1 > moment[-1]:
        return log  # outcomes differ within an order, so it is coarse (a week, say) and names no answer
    first = np.unique(answer, return_index=True)[1][answer]
    merged = np.bincount(answer, log.skill.codes != log.skill.codes[first])[answer] > 0
    if not merged.any():
        return log
    skills = log.skill.text().to_numpy(object)
    joined = pd.Series(skills[merged] + SKILL_JOINER).groupby(first[merged]).sum()
    skills[joined.index] = joined.to_numpy()
    kept_as = np.where(merged, first, np.arange(log.size))
    kept = kept_as == np.arange(log.size)
    log = replace(
        log, skill=Labels.of(pd.Index(skills), skill_text), answer_of_row=kept_as[log.answer_of_row]
    )
    note = f"{merged.sum():,} rows that repeat an answer for each skill became {len(joined):,} answers"
    return replace(log.select(kept), notes=(*log.notes, note))
