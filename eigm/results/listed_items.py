"""Items that a user lists, as candidates or as a bank."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from eigm.contract.bank import Bank, typical_difficulties
from eigm.data.read.options import Options
from eigm.data.read.pipeline import read_with


def item_table(items: Any, role: str) -> pd.DataFrame:
    """Items as a table. Bare labels play the `role`."""
    if isinstance(items, Mapping) and any(map(is_list_like, items.values())):
        items = pd.DataFrame(items)
    if isinstance(items, pd.DataFrame):
        labelled = items.index.name in {"item", "skill"} - set(items.columns)
        return items.reset_index() if labelled else items
    if isinstance(items, Mapping) or (
        isinstance(items, pd.Series) and (items.name == "difficulty" or items.dtype.kind == "f")
    ):
        return pd.DataFrame(list(items.items()), columns=["item", "difficulty"])
    if not is_list_like(items):
        raise TypeError(f"items are listed in a DataFrame, a mapping or a list, not {items!r}")
    rows = list(items)
    return pd.DataFrame(rows if rows and isinstance(rows[0], Mapping) else {role: rows})


def listed_bank(items: Any) -> Bank:
    """The bank of items that have had no answers, with any skills and difficulties given for them."""
    roles = {"learner": "learner", "correct": "correct", "order": "", "time": ""}
    log = read_with(
        item_table(items, "item").assign(learner="nobody", correct=1), Options(roles, as_given=True)
    )
    bank = Bank.of(log)
    if log.item is None:
        return bank
    uses, known = bank.uses, bank.uses.difficulty[~np.isnan(bank.uses.difficulty)]
    difficulty = np.nan_to_num(uses.difficulty, nan=known.mean() if len(known) else 0)[None]
    typical = typical_difficulties(difficulty, uses.answers, uses.skill, len(bank.skills))
    bank = replace(bank, uses=uses._replace(answers=0 * uses.answers), typical=typical)
    return bank if log.skill else replace(bank, skills=bank.skills[:0], typical=typical[:, -1:])
