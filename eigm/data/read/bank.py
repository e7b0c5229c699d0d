"""Difficulties: their scale, and item banks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from eigm.data.columns import cells
from eigm.data.labels import Labels
from eigm.data.read.files.sources import load, naming_source
from eigm.data.read.table import Choices, counted
from eigm.data.responses import Responses
from eigm.data.roles import assign_roles, candidates
from eigm.errors import DataError, listed

ELO_CENTRE = 1500
ELO_POINTS_PER_LOGIT = 400 / np.log(10)
LARGEST_USUAL_LOGIT = 50


def logits(column: pd.Series, choices: Choices) -> np.ndarray:
    values = cells.numbers(column)
    large = (values > LARGEST_USUAL_LOGIT) | (values < -LARGEST_USUAL_LOGIT)
    if choices.scale == "elo":
        if (small := np.abs(values) <= LARGEST_USUAL_LOGIT).any():
            if not large.any():
                cause = 'is no rating, as all lie within ±50; scale="elo" is for the log and its bank alike'
                cells.reject(column, small, f'{cause}, so give both in one unit, or see decimal=","')
            grouped = small.copy()
            grouped[small] = cells.tidy(column[small]).str.fullmatch(r"[1-9]\d?\.\d{3}")
            if grouped.any() and choices.decimal is None and cells.is_text(column):
                cause = 'may have its thousands grouped; name the decimal mark with decimal="," or "."'
                cells.reject(column, grouped, f"{cause} (--decimal)")
        return (values - ELO_CENTRE) / ELO_POINTS_PER_LOGIT
    if large.any():
        cause = 'is too large for logits; read rating points with scale="elo" (--scale elo)'
        cells.reject(column, large, cause)
    return values


def with_bank(log: Responses, bank: Any, choices: Choices) -> Responses:
    """The log with the bank's difficulty wherever it has none of its own."""
    if log.item is None:
        raise DataError("difficulties are joined on the item, and the log has no item column")
    with naming_source(bank, "the item bank"):
        item, difficulty = _columns(bank, log, choices)
        items, values = Labels.of(item), logits(difficulty, choices)
        by_item = np.full(len(items) + 1, np.nan)
        by_item[items.codes] = values
        clash = ~np.isclose(by_item[items.codes], values, equal_nan=True)
        if clash.any():
            raise DataError(f"item {items.text()[np.argmax(clash)]!r} has two difficulties")
        joined = by_item[log.item.codes_in(items.names)]
        if np.isnan(joined).all():
            raise DataError(f"it has none of the log's items, such as {log.item.names[0]!r}")
    if log.difficulty is not None:
        joined = np.where(np.isnan(log.difficulty), joined, log.difficulty)
    notes = log.notes
    if len(lacking := log.item.take(np.flatnonzero(np.isnan(joined))).names):
        notes += (f"the item bank lacks {counted(len(lacking), 'item')}: {listed(lacking, 3)}",)
    return replace(log, difficulty=joined, notes=notes)


def _columns(bank: Any, log: Responses, choices: Choices) -> tuple[pd.Series | pd.Index, pd.Series]:
    """The bank's items and difficulties. The item column may go by the name that it has in the log."""
    if isinstance(bank, Mapping | pd.Series):
        difficulty = pd.Series(bank if isinstance(bank, pd.Series) else dict(bank), name="difficulty")
        return difficulty.index, difficulty

    def roles(headers: Sequence[object]) -> dict[str, str | None]:
        as_in_log = {"item": str(log.roles.get("item", "item"))}
        item = as_in_log["item"] if "item" in candidates(headers, as_in_log) else None
        return dict.fromkeys(("learner", "correct", "skill", "order", "time"), "") | {"item": item}

    def is_header(row: Sequence[str]) -> bool:
        return {"item", "difficulty"} <= candidates(row, roles(row)).keys()

    frame = load(bank, is_header, Choices(decimal=choices.decimal)).frame
    found = assign_roles(frame.columns, roles(frame.columns), ())
    on_index = isinstance(bank, pd.DataFrame) or frame.index.name is not None
    if "difficulty" not in found or not ("item" in found or on_index):
        raise DataError(f"it needs the columns item and difficulty, and has {listed(frame.columns, 20)}")
    return frame[found["item"]] if "item" in found else frame.index, frame[found["difficulty"]]
