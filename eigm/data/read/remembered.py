"""How a log was read, as JSON that its fit keeps in order to read later logs the same way."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from eigm.data.clocks import clock_of
from eigm.data.columns import cells, coded, dates
from eigm.data.read.options import Options
from eigm.data.read.sample import Sample
from eigm.data.read.table import Table
from eigm.data.responses import Responses
from eigm.data.roles import KEYS, plain

MOST_HEADERS = 200


def with_reading(log: Responses, table: Table, headers: Sequence[object], options: Options) -> Responses:
    """`headers` are those of the source itself."""
    reading: dict[str, Any] = {
        "options": options.to_remember() | dict(table.settled),
        "roles": {role: str(name) for role, name in log.roles.items() if role not in table.derived},
        "headers": [plain(name) for name in headers[:MOST_HEADERS]],
        "decimal": table.decimal,
        "dayfirst": _day_was_first(log, table) if options.dayfirst is None else options.dayfirst,
    }
    if log.time is not None and not log.dated.get("time", True):
        sample = Sample(log)
        reading["time"] = clock_of(sample.of("time"), sample.learner)
    return replace(log, reading={name: value for name, value in reading.items() if value is not None})


def _day_was_first(log: Responses, table: Table) -> bool | None:
    for role in (role for role in KEYS if log.dated.get(role)):
        column = log.table[role if role in table.derived else log.roles[role]]
        if cells.is_text(column) and not re.match(r"\s*\d{4}", str(column.iloc[0])):
            answers = np.unique(np.linspace(0, log.size - 1, 200).astype(int))
            texts = cells.as_text(coded.rows_of(column.to_frame(), log.table_row[answers]).iloc[:, 0])
            ways = [
                way for way in map(dates.day_was_first, texts, getattr(log, role)[answers]) if way is not None
            ]
            if ways:
                return 2 * sum(ways) > len(ways)
    return None


def of_several(readings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """One reading for sources that were read together."""
    merged = {name: value for own in readings[::-1] for name, value in own.items()}
    merged["headers"] = list(dict.fromkeys(name for own in readings for name in own["headers"]))[
        :MOST_HEADERS
    ]
    if sources := [source for own in readings for source in own.get("sources", ())]:
        merged["sources"] = sources
    return merged
