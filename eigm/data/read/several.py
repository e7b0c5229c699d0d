"""Several sources as one log."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from eigm.data import limits
from eigm.data.columns import coded
from eigm.data.overlap import check_one_sequence
from eigm.data.read import remembered
from eigm.data.read.files.sources import source_name
from eigm.data.read.local_labels import stem_of
from eigm.data.read.options import Options
from eigm.data.read.repeats import merge_skills
from eigm.data.responses import Responses, joined
from eigm.data.roles import KEYS
from eigm.errors import Caution, DataError, counted

ReadOne = Callable[
    [Any, str | None, int], Responses
]  # a source, the name that the user gave it, and its place


def read_several(
    sources: Sequence[Any] | Mapping[str, Any], read_one: ReadOne, options: Options
) -> Responses:
    if not sources:
        raise DataError("there is nothing to read: no file or table was given")
    named = sources if isinstance(sources, Mapping) else dict(zip(_names(sources), sources, strict=True))
    logs, notes = {}, []
    for place, (name, source) in enumerate(named.items(), 1):
        if isinstance(source, Responses):
            raise TypeError(
                "a log that has been read cannot be read with others; give its to_frame() instead"
            )
        if isinstance(source, list | tuple | np.ndarray | pd.Series):
            raise TypeError(
                f"{name!r} is not a table or a path; make columns or rows into a table with pd.DataFrame(...)"
            )
        log = read_one(source, str(name) if named is sources else None, place)
        rows = pd.MultiIndex.from_product([[name], log.table.index.to_flat_index()])
        origin = coded.from_codes(np.zeros(len(rows), np.int8), [str(name)])
        frame = log.table.rename(columns={"source": "own_source"}).assign(source=origin)
        logs[name] = replace(log, table=frame.set_axis(rows))
        notes += _notes(name, log)
    del log, frame  # `joined` frees what only `logs` holds
    limits.check_answers(sum(part.size for part in logs.values()))
    found = [part.roles for part in logs.values()]
    reading = remembered.of_several([part.reading for part in logs.values()])
    log = joined(logs)
    for role in KEYS:
        if getattr(log, role) is None and any(role in own for own in found):
            notes.append(f"not every source has the {role}, so it is not used across them")
    roles: dict[str, Any] = {}
    for role in dict.fromkeys(role for own in found for role in own if getattr(log, role) is not None):
        names = list(dict.fromkeys(own[role] for own in found if role in own))
        roles[role] = names[0] if len(names) == 1 else " or ".join(map(str, names))
    notes.insert(
        0, counted(len(found), "source") + ", one after another" * (log.key is None and len(found) > 1)
    )
    log = replace(log, index=pd.RangeIndex(len(log)), roles=roles, notes=tuple(notes), reading=reading)
    log = merge_skills(log, options)  # an answer's rows may lie in different sources
    check_one_sequence(log, log.table.index.codes[0][log.table_row], "the sources")
    return log


def _notes(name: str, log: Responses) -> list[str]:
    plain = [note for note in log.notes if not isinstance(note, Caution)]
    plain += [
        f"as {own['name']!r}" for own in log.reading.get("sources", ()) if own["name"] not in ("", name)
    ]
    cautions = [Caution(f"{name}: {note}") for note in log.notes if isinstance(note, Caution)]
    return [*[f"{name}: {', '.join(plain)}"] * bool(plain), *cautions]


def _names(sources: Sequence[Any]) -> list[str]:
    """Each file's name without its folder and suffix, or its whole path where those would clash."""
    paths = [source_name(source) for source in sources]
    files = [os.path.realpath(path) for path in paths if path]
    if len(set(files)) < len(files):
        raise DataError(f"{max(files, key=files.count)} is given twice")
    stems = [stem_of(source) or f"table {number}" for number, source in enumerate(sources, 1)]
    return [stem if stems.count(stem) == 1 else path or stem for stem, path in zip(stems, paths, strict=True)]
