"""Where learners stand in each skill."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from eigm.contract.bank import TYPICAL_ITEMS
from eigm.contract.step import MASTERED
from eigm.data.responses import Responses
from eigm.scoring.follower import Follower
from eigm.scoring.store import Store

PATIENCE = 10  # answers before a learner can be stuck, and the further ones that are looked ahead to
ANSWERS_AT_ONCE = 1 << 18  # under one draw


def skills_in(follower: Follower, log: Responses) -> pd.DataFrame:
    """A row for each of the log's learners in each skill that they have answered."""
    parts = []
    for block in log.blocks(max(ANSWERS_AT_ONCE // follower.layout.draws, 1)):
        follower.run(store := Store(follower.sizes), block)
        parts.append(standing(follower, store, *store.names("skill")))
    table = pd.concat(parts, ignore_index=True)
    return table[table["learner"].isin(log.learner.names[log.learner.counts(log.reported) > 0])].reset_index(
        drop=True
    )


def standing(
    follower: Follower, store: Store, learners: list[str], skills: list[str], **columns: Any
) -> pd.DataFrame:
    """A row for each pair. One with answers is as the last left it, and a new one is as it would begin now."""
    met = follower.layout.summary(store.table("skill", learners, skills)[1:])
    shown = {name: met.last[name].copy() for name in ("proficiency", "mastery") if name in met.last}
    names = pd.DataFrame({"learner": learners, "skill": skills}, dtype="str")
    if len(new := np.flatnonzero(met.answers == 0)):
        traced = follower.as_they_stand(store, _typical(follower, names.take(new), columns))
        for name, column in shown.items():
            column[new] = traced[name]
    first = np.where(met.answers > 0, met.first["proficiency"], np.nan)
    table = names.assign(answers=met.answers.astype(int), proficiency_first=first, **shown)
    if "mastery" in table:
        stuck = (met.answers >= PATIENCE) & (shown["mastery"] < 0.5)
        if stuck.any():
            stuck[stuck] = ~_about_to_master(follower, store, _typical(follower, names[stuck], columns))
        status = {"new": met.answers == 0, "mastered": shown["mastery"] >= MASTERED, "stuck": stuck}
        table["status"] = pd.array(np.select(list(status.values()), list(status), "learning"), dtype="str")
    return table


def _typical(follower: Follower, names: pd.DataFrame, columns: dict[str, Any]) -> Responses:
    return follower.typical_rows(names["learner"].tolist(), names["skill"].tolist(), **columns)


def _about_to_master(follower: Follower, store: Store, log: Responses) -> np.ndarray:
    """Whether further answers to typical items reach mastery, if each earns just the share that is expected."""
    typical, reached = follower.scorer.typical_of(log.skill_or_blank), np.zeros(log.size, bool)
    for rows in follower.supposing(store, log, complete=False):
        traced, ahead = rows.answer(np.nan)
        for answer in range(PATIENCE):
            traced, ahead = ahead.answer(traced["proficiency"], typical[rows.rows, answer % TYPICAL_ITEMS])
            reached[rows.rows] |= traced["mastery"] >= MASTERED
    return reached


def learners_in(follower: Follower, store: Store, learners: Sequence[str]) -> pd.DataFrame:
    """The rows of `Fit.learners` that a store can give."""
    layout, kept = follower.layout, follower.stepping.step.columns
    own = layout.summary(store.table("learner", list(learners), [""] * len(learners))[1:])
    index = pd.Index(learners, dtype="str", name="learner")
    table = pd.DataFrame({"answers": own.answers.astype(int), "correct": own.credit / own.answers}, index)
    owners, skills = store.names("skill", learners)
    by_skill = pd.DataFrame(layout.summary(store.table("skill", owners, skills)[1:]).last).groupby(
        owners or np.zeros(0)
    )
    states = {"learner": pd.DataFrame(own.last, index), "skill": by_skill.mean()}
    return table.assign(**{name: states[by][name] for name, by in kept.items() if by != "answer"})
