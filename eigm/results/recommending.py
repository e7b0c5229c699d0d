"""What a tracker is asked to recommend from, and what each candidate is worth."""

import math
import zlib
from typing import Any

import numpy as np
import pandas as pd

from eigm.contract.bank import Bank
from eigm.contract.rows import Row
from eigm.data.labels import Labels
from eigm.data.read.options import Options
from eigm.data.read.pipeline import read_with
from eigm.data.responses import Responses
from eigm.errors import listed
from eigm.results.listed_items import item_table
from eigm.scoring.follower import Follower, Supposed
from eigm.scoring.store import Store

GOALS = {"target": "p_correct", "information": "information", "learning": "gain"}  # with the column of each
TIED = 1e-10  # scores this close differ only by rounding


def read_candidates(
    follower: Follower, learner: str, candidates: Any, columns: dict[str, Any]
) -> tuple[pd.DataFrame, Responses | None]:
    """The candidates as a table and, unless it is empty, as the learner's log."""
    scorer, keywords = follower.stepping, follower.keywords
    table = item_table(candidates, "")
    if "" in table:  # bare labels
        labels, bank = Labels.of(table[""]).names, scorer.bank
        are_items, are_skills = (bank.lists(role, labels).all() for role in ("item", "skill"))
        by_skill = are_skills > are_items if scorer.reads("item") else are_skills >= are_items
        by_skill &= scorer.reads("skill") and "skill" not in columns
        table = table.rename(columns={"": "skill" if by_skill else "item"})
    if len(table) == 0:
        return table, None
    table = table.rename(columns=str)
    spelling = keywords.spelling(tuple(dict.fromkeys([*table.columns, *columns])))
    if scorer.reads("skill") and "skill" not in spelling and spelling.get("item") in table:
        table = with_skills(table, spelling["item"], scorer.bank)
        spelling |= {"skill": "skill"} if "skill" in table and not scorer.context.has_no_skills else {}
    asked = table.assign(**columns)[list(spelling.values())].set_axis(list(spelling), axis=1)
    if "skill" in asked and "item" not in asked:
        asked["item"] = ""
    asked = asked.assign(learner=learner, correct=math.nan)
    log = read_with(asked, Options({"learner": "learner", "correct": "correct"}, as_given=True))
    for column, message in scorer.mismatches_in(log).items():
        keywords.warn_once(column, message)
    return table, follower.as_tracked(log)


def with_skills(table: pd.DataFrame, item: str, bank: Bank) -> pd.DataFrame:
    """The candidates with the skills of their column `item`: a row for each, where one was met under several."""
    at = Labels.of(table[item]).codes_in(bank.items)
    if bank.skills.tolist() in ([], [""]) or at.max() == len(bank.items):
        return table
    usual = bank.table["skill"].take(at)
    if usual.notna().all():
        return table.assign(skill=usual.array)
    skills = [bank.skills_of(name) if pd.isna(skill) else skill for name, skill in usual.items()]
    return table.assign(skill=skills).explode("skill").astype({"skill": "str"})


def scores(follower: Follower, store: Store, log: Responses, goal: str) -> dict[str, np.ndarray]:
    """Each row's `p_correct` and, unless the goal is the target, the column that it ranks by."""
    runs = [_scores(rows, goal) for rows in follower.supposing(store, log)]
    return {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}


def _scores(rows: Supposed, goal: str) -> dict[str, np.ndarray]:
    now = rows.answer(np.nan)[0]
    p = now["p_correct"]
    if goal == "target":
        return {"p_correct": p}
    if goal == "information" and "ability_sd" not in now:
        return {"p_correct": p, "information": p * (1 - p)}

    def worth(traced: Row) -> np.ndarray:
        return traced["proficiency"] if goal == "learning" else np.maximum(traced["ability_sd"], 1e-6) ** -2

    expected = p * worth(rows.answer(1.0)[0]) + (1 - p) * worth(rows.answer(0.0)[0])
    return {"p_correct": p, GOALS[goal]: expected - worth(now)}


def check_goal(follower: Follower, goal: str, target: float) -> None:
    name = type(follower.scorer.model).__name__
    if goal not in GOALS:
        raise ValueError(f"goal is one of {listed(map(repr, GOALS))}, not {goal!r}")
    if not 0 <= target <= 1:
        raise ValueError(f"target is a probability, from 0 to 1, not {target!r}")
    if goal == "information" and "ability" not in follower.layout.columns:
        raise ValueError(f'goal="information" is about ability, and {name} has none')
    if goal == "learning" and not follower.scorer.reads("skill"):
        raise ValueError(f'goal="learning" needs a model in which skills are learned, and {name} has none')


def ranking(cost: np.ndarray, seed: int | None, learner: str, answers: int) -> np.ndarray:
    """The cheapest first. Ties fall at random, and afresh for each learner and after each answer."""
    own = [seed or 0, zlib.crc32(learner.encode(errors="replace")), answers]
    rng = np.random.default_rng(None if seed is None else own)
    order = np.argsort(cost, kind="stable")
    tie = np.cumsum(np.diff(cost[order], prepend=-np.inf) > TIED)
    return order[np.lexsort((rng.random(len(order)), tie))]
