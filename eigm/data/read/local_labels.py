"""Labels such as `Q1`, which mean something only within their own table, and which table of a fit's a later one is."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from eigm.data.columns import cells
from eigm.data.labels import Labels
from eigm.data.read.files.sources import source_name
from eigm.data.read.options import Options
from eigm.data.read.table import Table
from eigm.data.responses import Responses

SKETCHED_LEARNERS = 16
MOST_ANSWERS = 500_000
PREFIXED = re.compile(r"(.+): (?:q|question|item|i|v|x)?[\W_]*\d{1,3}", re.IGNORECASE)


def stem_of(source: Any) -> str | None:
    """A file's name without its folder and suffix."""
    path = source_name(source)
    return path and Path(Path(path).name.removesuffix(".gz")).stem


def with_local_labels(
    log: Responses, table: Table, source: Any, options: Options, given: str | None, place: int | None
) -> Responses:
    """The log with its table's name before such labels.

    That name is the one `given`; else that of the fit's table with the same answers; else, among several sources,
    their `place`. A file's own name is no part of a label.
    """
    if not table.local_labels:
        return log
    known, hashes = (options.fitted or {}).get("sources", []), _hashes(log)
    name = given
    if name is None and (match := _match(known, hashes, stem_of(source))):
        name = match["name"]
    elif name is None and place is None and len(known) == 1:
        name = known[0]["name"]
    elif name is None:
        taken = {own["name"] for own in known}
        name = "" if place is None else f"{'new ' * (f'table {place}' in taken)}table {place}"
    own: dict[str, Any] = {
        "name": name,
        "file": stem_of(source),
        "sketch": np.unique(hashes)[:SKETCHED_LEARNERS].tolist(),
    }
    # A lone matrix's Q1 is plainly that test's. Any quiz has a Q. 1, and any list a first table.
    own["vouched"] = (
        given is not None or "item" not in table.local_labels or (place is None and table.layout != "quiz")
    )
    log = replace(log, reading={**log.reading, "sources": [own]})
    for role in table.local_labels if name else ():
        if role == "item" or place is not None:
            held: Labels = getattr(log, role)
            prefixed: dict[str, Any] = {role: Labels(held.codes, f"{name}: " + held.names)}
            frame = log.table.assign(**{role: f"{name}: " + cells.as_text(log.table[role])})
            log = replace(log, **prefixed, table=frame)
    return log


def _hashes(log: Responses) -> np.ndarray:
    """A number for each learner's name, time and marks, which a later download of the same answers also has."""
    log = next(log.blocks(MOST_ANSWERS))  # the first learners tell one long table from another
    assert log.item is not None
    learner, item = (pd.util.hash_array(own.names.to_numpy(object)) for own in (log.learner, log.item))
    marks = item[log.item.codes] * (np.nan_to_num(log.correct) * 100 + 1.5).astype(np.uint64)
    whole = learner + np.add.reduceat(marks, log.starts[:-1])
    if log.time is not None:
        whole += pd.util.hash_array(np.nan_to_num(log.time[log.starts[:-1]]).round(2))
    return (pd.util.hash_array(whole) >> np.uint64(32)).astype(np.int64)


def _match(
    known: Sequence[Mapping[str, Any]], hashes: np.ndarray, stem: str | None
) -> Mapping[str, Any] | None:
    """The fit's table that has most of the same learners' marks, or failing that the same file name."""
    shared = [np.isin(own["sketch"], hashes).mean() if own.get("sketch") else 0 for own in known]
    if max(shared, default=0) > 0.5:
        return known[int(np.argmax(shared))]
    return _by_file(known, stem)


def _by_file(known: Sequence[Mapping[str, Any]], stem: str | None) -> Mapping[str, Any] | None:
    names = {stem, re.sub(r" ?\(\d+\)$", "", stem)} if stem else set()  # a browser numbers a second download
    return next((own for own in known if names & {own["file"], own["name"]}), None)


def doubt_about_tables(fitted: Mapping[str, Any], later: Mapping[str, Any]) -> str | None:
    """A later table that has the labels of one of the fit's, and nothing else to show that it is that one."""
    known = {own["name"]: own for own in fitted.get("sources", ())}
    for own in later.get("sources", ()):
        if own["vouched"] or not (namesake := known.get(own["name"])):
            continue
        if not set(own["sketch"]) & set(namesake.get("sketch", ())) and not _by_file([namesake], own["file"]):
            return (
                f"{own['file'] or 'the table'} shares no attempt with the fit's {namesake['file'] or 'table'}, and is "
                'taken for the same questions; if it has others, give it a name of its own, as in {"quiz 2": path}'
            )
    return None


def sources_in(items: pd.Index) -> list[dict[str, Any]]:
    """The tables of a fit that was saved without its reading, whose labels begin with their files' names."""
    found = [PREFIXED.fullmatch(item) for item in items.tolist()]
    return [{"name": name, "file": name} for name in dict.fromkeys(match[1] for match in found if match)]
