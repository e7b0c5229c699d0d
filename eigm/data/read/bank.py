"""Difficulties: their scale, and item banks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from eigm.data.columns import cells
from eigm.data.labels import Labels
from eigm.data.read.files.sources import load, naming_source
from eigm.data.read.options import Options
from eigm.data.responses import Responses
from eigm.data.roles import assign_roles, candidates, option
from eigm.errors import DataError, counted, listed

ELO_CENTRE = 1500
ELO_POINTS_PER_LOGIT = 400 / np.log(10)
LARGEST_USUAL_LOGIT = 50


def logits(column: pd.Series, options: Options) -> np.ndarray:
    values = cells.numbers_or_infinity(column)
    estimated = f"have the difficulties estimated with {option('difficulty', '')}"
    if np.isinf(values).any():
        cells.reject(column, np.isinf(values), f"is not a number; correct it, or {estimated}")
    large = (values > LARGEST_USUAL_LOGIT) | (values < -LARGEST_USUAL_LOGIT)
    if options.scale == "elo" and (options.said("scale") or large.any()):
        if (small := np.abs(values) <= LARGEST_USUAL_LOGIT).any():
            if not large.any():
                cause = 'is no rating, as all lie within ±50; scale="elo" is for the log and its bank alike'
                cells.reject(column, small, f'{cause}, so give both in one unit, or see decimal=","')
            grouped = small.copy()
            grouped[small] = cells.tidy(column[small]).str.fullmatch(r"[1-9]\d?\.\d{3}")
            if grouped.any() and options.decimal is None and cells.is_text(column):
                cause = 'may have its thousands grouped; name the decimal mark with decimal="," or "."'
                cells.reject(column, grouped, f"{cause} (--decimal)")
        return (values - ELO_CENTRE) / ELO_POINTS_PER_LOGIT
    if large.any():
        cause = f"is too large for logits; read rating points with {option('scale', 'elo')}, or {estimated}"
        cells.reject(column, large, cause)
    return values


def with_bank(log: Responses, bank: Any, options: Options, strict: bool = True) -> Responses:
    """The log with the bank's difficulty wherever it has none of its own. Unless `strict`, it may have no item."""
    if log.item is None:
        raise DataError("difficulties are joined on the item, and the log has no item column")
    with naming_source(bank, "the item bank"):
        item, difficulty = _columns(bank, log, options)
        items, values = Labels.of(item), logits(difficulty, options)
        by_item = np.full(len(items) + 1, np.nan)
        by_item[items.codes] = values
        clash = ~np.isclose(by_item[items.codes], values, equal_nan=True)
        if clash.any():
            raise DataError(f"item {items.text()[np.argmax(clash)]!r} has two difficulties")
        joined = by_item[log.item.codes_in(items.names)]
        if strict and np.isnan(joined).all():
            raise DataError(f"it has none of the log's items, such as {log.item.names[0]!r}")
    if log.difficulty is not None:
        joined = np.where(np.isnan(log.difficulty), joined, log.difficulty)
    notes = log.notes
    if len(lacking := log.item.take(np.flatnonzero(np.isnan(joined))).names):
        notes += (f"the item bank lacks {counted(len(lacking), 'item')}: {listed(lacking, 3)}",)
    known = {
        name: value
        for name, value in zip(items.names.tolist(), by_item.tolist(), strict=False)
        if not math.isnan(value)
    }
    reading = {**log.reading, "bank": known | log.reading.get("bank", {})}
    return replace(log, difficulty=joined, notes=notes, reading=reading)


def _columns(bank: Any, log: Responses, options: Options) -> tuple[pd.Series | pd.Index, pd.Series]:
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

    frame = load(bank, is_header, Options(decimal=options.decimal)).frame
    found = assign_roles(frame.columns, roles(frame.columns), ())
    on_index = isinstance(bank, pd.DataFrame) or frame.index.name is not None
    if "difficulty" not in found or not ("item" in found or on_index):
        raise DataError(f"it needs the columns item and difficulty, and has {listed(frame.columns, 20)}")
    return frame[found["item"]] if "item" in found else frame.index, frame[found["difficulty"]]
