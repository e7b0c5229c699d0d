"""Migrations from format 1, whose fits have no bank, and whose slots have fewer columns and a shorter head."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from eigm.contract.bank import TYPICAL_ITEMS, Bank, Uses, scored_draws, typical_difficulties
from eigm.contract.estimates import Estimates
from eigm.contract.rows import Context
from eigm.results import archive
from eigm.scoring.follower import Follower
from eigm.scoring.slots import Layout
from eigm.scoring.store import SHARED, Store

DIGEST = "format 1 digest"  # the fact by which a fit still knows the states that were made under it
NEW_COLUMNS = ("learned_before", "learned", "proficiency")
NEW_FIELDS = ("evidence", "level_likelihood", "level_odds", "withheld")  # for which zeros say "not known"
# A fit without items kept no difficulties. The first of these that it has lies among them.
NEAR_THE_DIFFICULTIES = ("level", "difficulty", "mean", "start", "intercept")


def upgraded_fit(fit: Estimates, content: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Estimates:
    """The fit with the bank that its estimates imply, in which all items count alike."""
    labels, values = fit.context.labels, {**fit.draws, **fit.context.constants}
    skills = labels.get("skill", labels.get("component", pd.Index([], dtype="str")))
    if count := len(labels.get("item", ())):
        home = values.get("item_skill", np.full(count, len(skills)))[:count]
        difficulty = values["difficulty"][scored_draws(len(values["difficulty"])), :count]
        typical = typical_difficulties(difficulty, np.ones(count), home, len(skills))
        uses = Uses(
            np.arange(count), home, np.zeros(count, int), np.full(count, np.nan), np.zeros(count, bool)
        )
        bank = Bank(labels["item"], skills, uses, typical)
    else:
        shown = {name: column for table in fit.tables.values() for name, column in table.items()} | values
        near = [shown[name] for name in NEAR_THE_DIFFICULTIES if name in shown]
        level = np.mean(near[0]) if near and fit.context.facts.get("difficulties", True) else 0.0
        bank = Bank(skills=skills, typical=np.full((1, len(skills) + 1, TYPICAL_ITEMS), level))
    own = {
        f"{group}:{n}": arrays[f"{group}:{n}"] for group, names in content["arrays"].items() for n in names
    }
    return replace(
        fit, bank=bank, context=fit.context.merged(Context(facts={DIGEST: archive.digest(content, own)}))
    )


def empty_store(follower: Follower) -> Store:
    """A store for slots as format 1 laid them out."""
    layout, slots = follower.layout, ("learner", *follower.stepping.step.slots)
    sizes = {kind: 1 + len(_columns(layout)) + np.count_nonzero(_kept(layout, kind)) for kind in slots}
    return Store({"item" if kind == "bank" else kind: int(size) for kind, size in sizes.items()})


def upgraded_store(follower: Follower, old: Store) -> Store:
    layout, store = follower.layout, Store(follower.sizes)
    columns = _columns(layout)
    for old_kind in old.sizes:
        owners, labels = old.names(old_kind)
        kind = "bank" if owners[:1] == [SHARED] else old_kind
        if not owners:
            continue
        vectors, kept = old.table(old_kind, owners, labels)[1:], _kept(layout, kind)
        table = np.full((len(owners), layout.sizes[kind]), np.nan)
        table[:, 0], table[:, layout.state_at :] = vectors[:, 0], 0
        table[:, layout.state_at + np.flatnonzero(kept)] = vectors[:, 1 + len(columns) :]
        last = layout.summary(table).last
        for name, column in last.items():
            if (was := name.replace("learned", "mastery")) in columns:
                column[:] = vectors[:, 1 + columns.index(was)]
        store.put_rows(kind, owners, labels, table)

    # What the states say of proficiency and mastery.
    owners, skills = store.names("skill")
    if owners:
        table = store.table("skill", owners, skills)[1:].copy()
        last = layout.summary(table).last
        traced = follower.as_they_stand(store, follower.typical_rows(owners, skills))
        for name in last.keys() & {"proficiency", "mastery"}:
            last[name][:] = traced[name]
        store.put_rows("skill", owners, skills, table)
    return store


def _columns(layout: Layout) -> list[str]:
    return [name for name in layout.columns if name not in NEW_COLUMNS]


def _kept(layout: Layout, kind: str) -> np.ndarray:
    """Whether format 1 had each number of a slot's state."""
    fields = dict(layout.fields)[kind]
    lengths = [layout.draws * math.prod(field.shape) for field in fields]
    return np.repeat(np.array([field.name not in NEW_FIELDS for field in fields], bool), lengths)
