"""`eigm.read`, and the one way from a source to `Responses`: file, table, roles, checks."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias

import pandas as pd

from eigm.data.read import checks, order, repeats, several
from eigm.data.read.bank import with_bank
from eigm.data.read.files.sources import load, naming_source, source_name
from eigm.data.read.layouts.recognition import is_header, with_a_row_an_answer
from eigm.data.read.local_labels import with_local_labels
from eigm.data.read.options import Options
from eigm.data.read.remembered import with_reading
from eigm.data.read.roles import to_responses
from eigm.data.responses import AS_READ, IN_ORDER, Responses
from eigm.errors import Caution, warn_of_data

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
    scale: Literal["logit", "elo"] | None = None,
    difficulties: Mapping[Any, float] | pd.Series | pd.DataFrame | str | os.PathLike[str] | None = None,
    attempts: Literal["first", "all"] | None = None,
    wide: str | Sequence[str] | None = None,
    right: str | None = None,
    points: float | str | Mapping[Any, float] | None = None,
    missing: Any = None,
    key: str | Sequence[Any] | Mapping[Any, Any] | None = None,
    count: str | None = None,
    players: Sequence[str] | None = None,
    ratings: Sequence[str] | None = None,
    dayfirst: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    sheet: str | None = None,
) -> Responses:
    """Read answers from a table or a file, or from several in a list or in a mapping by name.

    A table is a pandas, Polars or Arrow one. A file is delimited text, a workbook, Parquet, JSON lines or a file
    of sequences, perhaps in gzip, and `-` is standard input. Platforms' exports, matrices of marks and game results
    are recognised. What cannot be read as it was meant is a `DataError` that names the keyword to give.

    Each role's keyword names its column, or with `""` says that it has none: `learner=""` is one learner. Left
    out, a role is found under its own name or a usual one.

    Args:
        scale: "elo" reads difficulties as rating points. "logit" insists that they are logits.
        difficulties: An item bank, joined on `item` wherever the log itself gives no difficulty.
        attempts: "all" keeps later attempts in exports and quizzes, and identical rows at one moment.
        wide: A matrix's item columns, with `*` for any text.
        right: The one of two outcome words that counts as 1.
        points: The maximum marks: a number, a mapping by item, or a column.
        missing: The codes for no answer.
        key: The right choices: a mapping by item, a list in the order of the columns, or a column.
        count: A column that says how many learners, or answers, each row stands for.
        players: The columns of a game's two players. The result is the first one's.
        ratings: The columns of their ratings. Each is the other's difficulty.
        dayfirst: How to read `01/02/2026`.
        decimal: How to read `1,234` and `1.500`.
        sheet: Which sheet of a workbook.
    """
    keywords = {name: value for name, value in locals().items() if name != "source" and value is not None}
    if isinstance(source, Responses) and not keywords:
        return source
    return read_with(source, Options.of(**keywords))


def read_with(source: Source, options: Options) -> Responses:
    """`read`, for a caller that knows more than its keywords can say."""
    if isinstance(source, Responses):
        with_bank_only = Options(scale=options.scale, decimal=options.decimal)
        said = replace(
            options, fitted=None, needs_outcomes=True, group=None, as_given=False, is_converted=False
        )
        said = replace(said, attempts=None) if said.attempts == "first" else said
        if said != (
            Options() if options.difficulties is None and options.scale != "logit" else with_bank_only
        ):
            raise ValueError("this log has been read already; only difficulties= can be added to it")
        log, seen = source, len(source.notes)
    elif isinstance(source, list | tuple | Mapping):
        log, seen = several.read_several(source, partial(_read_one, options=options), options), 0
    else:
        log, seen = _read_one(source, options=options), 0
    if options.difficulties is not None:
        log = with_bank(log, options.difficulties, options)
        if not options.as_given:
            checks.check_logits(log, options)
    elif log is not source and (bank := (options.fitted or {}).get("bank")) and log.item is not None:
        log = with_bank(log, bank, replace(options, scale=None), strict=False)
    name = source_name(source)
    for note in log.notes[seen:]:
        if isinstance(note, Caution):
            warn_of_data(f"{name}: {note}" if name else note)
    return log


def _read_one(
    source: Any, given: str | None = None, place: int | None = None, *, options: Options
) -> Responses:
    """One source. Among several it has a `place`, and perhaps a `given` name."""
    if mark := getattr(source, "attrs", {}).get(AS_READ):
        options = replace(options, is_converted=True)
    with naming_source(source, given or (place and f"table {place}") or None):
        table = load(source, partial(is_header, options=options), options)
        headers = table.frame.columns.tolist()
        options = options.for_headers(headers)
        table = with_a_row_an_answer(table, options)
        log = to_responses(table, options)
        if not options.as_given and mark != IN_ORDER:
            log = order.with_ties_settled(log, table, options)
            log = checks.with_order_checked(log, table, options)
            if table.repeats != "never":
                log = repeats.merge_repeats(log, options, declared=table.repeats == "do")
            if table.repeats == "may" and table.layout == "log" and options.attempts != "all":
                log = repeats.noting_unplaced_twins(log)
            checks.check_order_goes_on(log, table, options)
        if not options.as_given and "difficulty" not in table.derived:
            checks.check_logits(log, options)
        log = with_reading(log, table, headers, options)
        return with_local_labels(log, table, source, options, given, place)
