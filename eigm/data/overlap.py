"""Logs that cannot be joined: their order starts again, or they hold the same answers."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from eigm.data.columns.cells import row_name
from eigm.errors import DataError


def check_one_sequence(log: Any, source: np.ndarray, parts: str) -> None:
    """Refuse joined `Responses` whose parts restart the order or overlap. `source` numbers each answer's part."""
    if (role := log.key) is None:
        return
    ties = log.tied(getattr(log, role))
    shared = np.flatnonzero(ties & (source != np.roll(source, 1)))
    if not len(shared):
        return

    def refuse(at: int, cause: str) -> DataError:
        first, second = map(row_name, log.table.index[log.table_row[[at - 1, at]]])
        return DataError(f"{first} and {second} have the same learner and {role}, so {parts} seem to {cause}")

    answers = pd.DataFrame({"source": source, "moment": np.cumsum(~ties), "correct": log.correct})
    moments = answers.groupby([log.learner.codes, "source"])["moment"]
    ends, begins = (moments.transform(end).eq(answers["moment"]).to_numpy() for end in ("max", "min"))
    within = shared[~(ends[shared - 1] & begins[shared])]  # as opposed to where one part hands over
    # Under a coarse key and without items, a tie at the boundary often agrees by chance.
    by_chance = log.item is None and ties.sum() > len(shared)
    labels = {name: held.codes for name in ("item", "skill") if (held := getattr(log, name)) is not None}
    answers = answers.assign(**labels)[answers["moment"].isin(answers["moment"].iloc[shared])]
    copies = _beyond_largest_source(answers)
    if by_chance:
        overlap = 2 * copies >= len(answers) and (len(within) > 0 or len(answers) == log.size)
    else:
        overlap = copies == _beyond_largest_source(answers[["source", "moment"]])
    ignore = f"ignore it with {role}=\"\" (--{role} '') when reading"
    if overlap:
        cause = "overlap, which would count answers twice; leave the shared answers out of one"
        raise refuse(shared[0], f"{cause}, or if they are new and the {role} starts again, {ignore}")
    if role == "order" and len(within):
        raise refuse(within[0], f"start again from the same order; {ignore}, to go by time or else by row")


def _beyond_largest_source(answers: pd.DataFrame) -> int:
    """How many rows have a twin, alike in all but `source`, in the source that has most such rows."""
    counts = answers.value_counts(dropna=False, sort=False)
    alike = [name for name in answers.columns if name != "source"]
    return len(answers) - int(counts.groupby(level=alike, dropna=False).max().sum())
