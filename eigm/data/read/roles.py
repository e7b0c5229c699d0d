"""A table with a row an answer as `Responses`: its columns get their roles, and their cells become numbers."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from eigm.data import limits
from eigm.data.columns import cells, coded, dates
from eigm.data.columns.frames import Grid
from eigm.data.labels import Labels, label_text, skill_text
from eigm.data.read import order, outcomes
from eigm.data.read.bank import logits
from eigm.data.read.options import Options
from eigm.data.read.table import Table
from eigm.data.responses import Responses, pair_codes, put_in_order
from eigm.data.roles import KEYS, assign_roles, called, candidates, option, plain
from eigm.data.threads import each_column
from eigm.errors import Caution, DataError, counted, listed

LARGEST_EXACT = 2**53
ONE_LEARNER = "1"
CHOSEN = ("response", "answer", "choice", "user_answer", "answer_value")  # the outcome's column, given a key


def to_responses(table: Table, options: Options) -> Responses:
    if options.named.get("learner") == "" and "learner" not in table.derived:
        table = table.adding(
            "learner", coded.from_codes(np.zeros(len(table.frame), np.int8), [ONE_LEARNER]), ""
        )
    if len(table.frame) == 0:
        raise DataError("; ".join(["the table has no rows of answers", *table.notes]))
    roles = _roles(table, options)
    limits.check_answers(len(table.frame))
    if "correct" not in roles:
        table = _noting_no_outcomes(table, roles, options)
    elif options.missing and not table.is_scored:
        missing = Grid.of(table.frame[[roles["correct"]]]).map(partial(outcomes.is_missing, options=options))
        table = table.without(missing[:, 0], "no answer, by missing=")
        if len(table.frame) == 0:
            raise DataError(f"every outcome is one of the codes in {option('missing')}")
    if "points" in options.recalled and not table.is_scored and "correct" in roles:
        table = _noting_shares(table, table.frame[roles["correct"]])
    frame = table.frame
    column = {role: frame[name] for role, name in roles.items()}
    for role, origin in table.derived.items():
        column[role].name = roles[role] = origin
    for role in (role for role in KEYS if role in roles):
        cells.check_mark(roles[role], table.doubts)
    held = each_column(partial(_code, table=table, columns=column, options=options), column, len(frame))
    if "correct" not in held:
        held["correct"] = np.full(len(frame), np.nan)
    key = "order" if "order" in held else "time"
    if key in held and not held[key].max() < LARGEST_EXACT:  # one pass finds blanks too
        _check_key(key, column[key], held[key], held["learner"])
    keys = [role for role in KEYS if role in held and not np.isnan(held[role]).all()]
    dated = {role: cells.holds_dates(column[role]) for role in keys}
    if table.zones is not None and dated.get("time"):
        held["time"] = _in_utc(held["time"], column["time"], frame[table.zones])
    put_in_order(held)
    source: dict[str, Any] = {
        "table": frame,
        "index": table.index,
        "notes": table.notes,
        "doubts": table.doubts,
    }
    return Responses(**held, **source, roles=roles, dated=dated)


def _roles(table: Table, options: Options) -> dict[str, object]:
    headers = table.frame.columns.tolist()
    named = {**options.named, **{role: role for role in table.derived}}
    if options.key and "correct" not in named:
        keys = called(headers, options.key) if isinstance(options.key, str) else []
        chosen = [column for name in CHOSEN for column in called(headers, name) if column not in keys]
        if len(chosen) > 1:
            raise DataError(
                f"columns {listed(map(repr, chosen))} could each be the answer; choose with {option('correct')}"
            )
        named |= {"correct": str(chosen[0])} if chosen else {}
    scores_only = named.get("correct") == "" or not options.needs_outcomes
    roles = assign_roles(headers, named, ["learner", *["correct"] * (not scores_only)])
    return roles if options.as_given else order.with_keys(roles, table, replace(options, named=named))


def _noting_no_outcomes(table: Table, roles: Mapping[str, object], options: Options) -> Table:
    """Outcomes under an unknown header would leave every prediction at its start, so suspects are named."""
    if options.named.get("correct") == "":
        return table
    before = (options.fitted or {}).get("headers", ())
    suspects = [
        name
        for name, column in table.frame.iloc[:1000].items()
        if name not in roles.values() and plain(name) not in before
        if np.isfinite(values := cells.outcomes_or_infinity(column)).any() and not np.isinf(values).any()
    ]
    if not suspects and not candidates(table.frame.columns, options.named).keys() - {"learner"}:
        assign_roles(table.frame.columns, options.named)  # raises: nothing here is an answer
    if not suspects:
        return table.noting("no column of outcomes")
    way_out = f"if they are in {listed(map(repr, suspects), 3)}, name it with {option('correct')}"
    return table.noting(
        Caution(f"no column of outcomes was found, so no prediction learns from one; {way_out}")
    )


def _noting_shares(table: Table, marks: pd.Series) -> Table:
    """Under the header that eigm itself writes, marks that are all at most 1 may be shares already."""
    if marks.name != "correct" or np.isinf(cells.outcomes_or_infinity(marks)).any():
        return table
    note = "the outcomes are read as marks, as the fit's were, though none is above 1"
    return table.noting(Caution(f"{note}; if they are shares, give {option('points')} as 1"))


def _code(
    role: str, column: pd.Series, table: Table, columns: Mapping[str, pd.Series], options: Options
) -> Labels | np.ndarray:
    if role == "correct":
        return _outcomes(column, table, columns.get("item"), Options() if table.is_scored else options)
    if role == "difficulty":
        return cells.numbers(column) if role in table.derived else logits(column, options)
    if role in KEYS:
        return cells.times(column, options.dayfirst, options.in_doubt("dayfirst"))
    labels = coded.labels_of(column, skill_text if role == "skill" else label_text)
    if role == "learner" and "" in labels.names.tolist():
        cause = "names no learner; fill it in, or delete the row"
        cells.reject(column, labels.codes == labels.names.get_loc(""), cause)
    return labels


def _outcomes(column: pd.Series, table: Table, item: pd.Series | None, options: Options) -> np.ndarray:
    if options.right is None and options.points is None and options.key is None:
        values = cells.outcomes_or_infinity(column)
    else:
        most, key = (_for_each_row(name, table, item, options) for name in ("points", "key"))
        most = np.nan if most is None else most
        values = outcomes.shares(Grid.of(column.to_frame()), options, most, key, column.name)[:, 0]
        values = np.where((values < 0) | (values > 1), np.inf, values)
    if (bad := np.isinf(values)).any():
        outcomes.refuse(column, bad, column.drop_duplicates(), options.points is not None)
    return values


def _for_each_row(name: str, table: Table, item: pd.Series | None, options: Options) -> Any:
    """The maxima or the key as `[rows, 1]`, from a number, a column or a mapping by item."""
    given = getattr(options, name)
    if given is None or isinstance(given, float):
        return given
    if isinstance(given, str):
        if not (found := table.present(given)):
            raise DataError(f"there is no column {given!r} for {option(name)}")
        if name == "key":
            return Labels.of(found[0]).text().to_numpy(object)[:, None]
        if not ((most := cells.numbers(found[0])) > 0).all():
            cells.reject(found[0], ~(most > 0), "is no maximum; each must be above 0")
        return most[:, None]
    if item is None or not isinstance(given, Mapping):
        raise DataError(
            f"with a row for each answer, {option(name)} is a column, or a mapping by an item column"
        )
    labels = Labels.of(item)
    values = outcomes.by_item(given, labels.names.tolist(), name, options)
    if name == "key" and (lacking := labels.names[[value is None for value in values]]).size:
        raise DataError(f"the key lacks {counted(len(lacking), 'item')}: {listed(lacking, 5)}")
    return np.array(values, float if name == "points" else object)[labels.codes, None]


def _in_utc(local: np.ndarray, time: pd.Series, zone: pd.Series) -> np.ndarray:
    if getattr(time.dtype, "tz", None) is not None:
        return local
    zones, days = Labels.of(zone), local.copy()
    for code, name in enumerate(zones.names.tolist()):
        own = zones.codes == code
        if name.lower() not in cells.BLANK and (shifted := dates.in_utc(local[own], name)) is not None:
            days[own] = shifted
        elif (
            name.lower() not in cells.BLANK and len(zones) > 1
        ):  # one zone, whichever it is, changes no order
            cells.reject(zone, own, "is no time zone; write one such as US/Eastern or UTC-5")
    return days


def _check_key(role: str, column: pd.Series, values: np.ndarray, learner: Labels) -> None:
    """Refuse blanks, and orders that only rounding makes equal."""
    ignore = f"or ignore the column with {option(role, '')}"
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
