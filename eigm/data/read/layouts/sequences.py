"""A row for each learner, whose cells hold all of their answers: lists, mappings by item, or pyKT's joined text."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from eigm.data import limits
from eigm.data.columns import cells
from eigm.data.labels import SKILL_JOINER
from eigm.data.read.options import Options
from eigm.data.read.table import Table
from eigm.data.roles import candidates, plain
from eigm.errors import DataError

ROLES = {"responses": "correct", "questions": "item", "concepts": "skill", "timestamps": "time"}
ROLES |= {"answers": "correct", "items": "item"}
PYKT_LISTS = (*ROLES, "usetimes", "selectmasks", "is_repeat", "qidxs", "rest", "orirow", "cidxs")


def as_sequences(table: Table, options: Options) -> Table | None:
    frame = table.frame
    outcome = candidates(frame.columns, options.named).get("correct", [])
    if not options.named.get("correct"):
        outcome += [name for name in frame if ROLES.get(plain(name)) == "correct"]
    if not outcome or len(frame) == 0 or not frame.columns.is_unique:
        return None
    if all(frame.dtypes[name].kind != "O" for name in outcome):
        return None
    # A single score beside them is their total.
    outcome.sort(key=lambda name: not is_list_like(frame[name].iloc[0]))
    is_pykt = {"uid", "responses"} <= set(frame.columns)
    first = frame[outcome[0]].iloc[0]
    if isinstance(first, Mapping) and "item" in candidates(frame.columns, options.named):
        return None  # its keys are no items
    lists: dict[object, pd.Series]
    if is_pykt and not is_list_like(first):
        lists = {name: cells.as_text(frame[name]).str.split(",") for name in PYKT_LISTS if name in frame}
    elif is_list_like(first):
        lists = {name: column for name, column in frame.items() if column.map(is_list_like).any()}
    else:
        return None
    lengths = _lengths(lists[outcome[0]])
    limits.check_answers(int(lengths.sum()))
    long = replace(table, frame=frame.drop(columns=list(lists))).repeating(
        np.repeat(np.arange(len(frame)), lengths)
    )
    columns: dict[str, Any] = {}
    for name, column in lists.items():
        if (uneven := _lengths(column) != lengths).any():
            if plain(name) not in ROLES and not candidates([name], options.named):
                continue  # something of the learner's own, such as tags
            raise DataError(
                f"{cells.row_name(frame.index[uneven.argmax()])}: {name!r} and {outcome[0]!r} differ in length; "
                "give each an entry for every answer"
            )
        columns |= _flattened(str(name), [cell for cell in column if is_list_like(cell)])
    long = replace(long, frame=long.frame.assign(**columns)).noting("a row of answers for each learner")
    played = candidates(columns, options.named).keys() | options.named.keys()
    roles = {
        name: ROLES[plain(name)]
        for name in columns
        if plain(name) in ROLES and name not in options.named.values()
    }
    long = replace(
        long,
        frame=long.frame.rename(columns={name: role for name, role in roles.items() if role not in played}),
    )
    return _as_pykt(long) if is_pykt else long


def _lengths(column: pd.Series) -> np.ndarray:
    return np.array([len(cell) if is_list_like(cell) else 0 for cell in column], np.int64)


def _flattened(name: str, lists: list[Any]) -> dict[str, Any]:
    """The columns that one of lists gives: its own, with a mapping's keys as the items, or its records' fields."""
    entries = list(chain.from_iterable(own.values() if isinstance(own, Mapping) else own for own in lists))
    found = {}
    if lists and isinstance(lists[0], Mapping):
        found["item"] = np.array(list(chain.from_iterable(lists)), object)
    if entries and all(isinstance(entry, list | tuple) and len(entry) == 2 for entry in entries):
        entries = [{"item": item, "correct": outcome} for item, outcome in entries]
    if entries and all(isinstance(entry, Mapping) for entry in entries):
        return found | {
            str(field): own.to_numpy() for field, own in pd.DataFrame(entries, dtype=object).items()
        }
    return found | {name: pd.Series(entries, dtype=object).infer_objects().array}


def _as_pykt(table: Table) -> Table:
    """Masked entries are padding, or the context of a window. A repeat is the same answer under its next skill."""
    if "selectmasks" in table.frame:
        table = table.without(cells.numbers(table.frame["selectmasks"]) != 1, "padding")
        table = replace(table, index=pd.RangeIndex(len(table.frame)))
    frame = table.frame
    if "skill" in frame:
        frame = frame.assign(skill=cells.as_text(frame["skill"]).str.replace("_", SKILL_JOINER))
    table = replace(table, frame=frame, layout="export", repeats="never")
    if "is_repeat" in frame:
        is_new = pd.Series(cells.numbers(frame["is_repeat"]) == 0)
        order = is_new.groupby(cells.as_text(frame["uid"]).to_numpy()).cumsum().to_numpy()
        table = replace(table.adding("order", order, "is_repeat"), repeats="do")
    return table
