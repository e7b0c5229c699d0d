"""What a tracker is asked to recommend from."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like


def candidate_table(candidates: Any, role: str) -> pd.DataFrame:
    """Candidates as a table. Bare labels play the `role`."""
    if isinstance(candidates, Mapping) and any(map(is_list_like, candidates.values())):
        candidates = pd.DataFrame(candidates)
    if isinstance(candidates, pd.DataFrame):
        labelled = candidates.index.name in {"item", "skill"} - set(candidates.columns)
        return candidates.reset_index() if labelled else candidates
    if isinstance(candidates, Mapping) or (
        isinstance(candidates, pd.Series)
        and (candidates.name == "difficulty" or candidates.dtype.kind == "f")
    ):
        return pd.DataFrame(list(candidates.items()), columns=["item", "difficulty"])
    if not is_list_like(candidates):
        raise TypeError(f"candidates is a table, a mapping or a list, not {candidates!r}")
    rows = list(candidates)
    return pd.DataFrame(rows if rows and isinstance(rows[0], Mapping) else {role: rows})
