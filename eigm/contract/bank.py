"""What a fit knows of its items, even if the model reads none: their skills, and what is typical of each skill."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from eigm.data.labels import Labels
from eigm.data.responses import Responses
from eigm.errors import DataError, listed

TYPICAL_ITEMS = 5
SCORED_DRAWS = 50
USUAL_SHARE = 0.75  # of an item's answers must name one skill, for the item alone to imply it
STEPS_PER_LOGIT = 16  # without items, answers whose difficulties round alike count as one item
SKILL = "bank skill"  # the input that indexes `typical_difficulty`


class Uses(NamedTuple):
    """One entry for each item and skill that were met together."""

    item: np.ndarray
    skill: np.ndarray  # or the number of skills, for none
    answers: np.ndarray  # or 0 where they are not known
    difficulty: np.ndarray  # the mean of those that the log gave, or NaN
    varied: np.ndarray  # whether they differed, as an opponent's rating does


def _no_labels() -> pd.Index:
    return pd.Index([], dtype="str")


@dataclass(frozen=True, eq=False)
class Bank:
    """By default, that of a fit which has seen no item.

    Attributes:
        typical: `[draws, skills + 1, 5]`: the mean difficulty in each fifth of a skill's answers, from the
            easiest up. The last entry is of all answers, and serves new skills.
    """

    items: pd.Index = field(default_factory=_no_labels)
    skills: pd.Index = field(default_factory=_no_labels)
    uses: Uses = field(
        default_factory=lambda: Uses(*(np.zeros(0, kind) for kind in (int, int, int, float, bool)))
    )
    typical: np.ndarray = field(default_factory=lambda: np.zeros((1, 1, TYPICAL_ITEMS)))

    @classmethod
    def of(cls, log: Responses, estimated: np.ndarray | None = None) -> Bank:
        """The bank of a training log, given any difficulties `estimated[draws, items]` for its items."""
        uses, skills = _uses_in(log), log.skill_or_blank.names
        if estimated is None:
            difficulty = np.nan_to_num(uses.difficulty)[None]
        else:
            difficulty = estimated[scored_draws(len(estimated))][:, uses.item]
        typical = typical_difficulties(difficulty, uses.answers, uses.skill, len(skills))
        return (
            cls(skills=skills, typical=typical)
            if log.item is None
            else cls(log.item.names, skills, uses, typical)
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        """By item: its `answers`, and the `skill` and `difficulty` that it implies, blank where it implies none."""
        uses, count = self.uses, len(self.items)
        answers = np.bincount(uses.item, uses.answers, count)
        usual = (uses.answers > USUAL_SHARE * answers[uses.item]) | (np.bincount(uses.item)[uses.item] == 1)
        skill, difficulty = np.full(count, None), np.full(count, np.nan)
        skill[uses.item[usual]] = np.r_[self.skills.to_numpy(object), [""]][uses.skill[usual]]
        difficulty[uses.item] = uses.difficulty
        difficulty[uses.item[uses.varied | ~np.isclose(difficulty[uses.item], uses.difficulty)]] = np.nan
        columns = {"skill": pd.array(skill, dtype="str"), "difficulty": difficulty, "answers": answers}
        return pd.DataFrame(columns, self.items.rename("item"))

    def lists(self, column: str, labels: Sequence[str] | pd.Index) -> np.ndarray:
        """Whether it has each of a column's labels. One that a user listed is no surprise, even if it is new."""
        return {"item": self.items, "skill": self.skills}.get(column, self.items[:0]).get_indexer(labels) >= 0

    def skills_of(self, item: str) -> list[str]:
        return self.skills[self.uses.skill[self.uses.item == self.items.get_loc(item)]].tolist()

    def ambiguous(self, item: str) -> DataError:
        return DataError(
            f"the item {item!r} was met under the skills {listed(map(repr, self.skills_of(item)), 3)}, "
            "so its skill must be given"
        )

    def unknown(self, item: str) -> DataError:
        return DataError(f"the item {item!r} is new to the fit, so its skill must be given")

    def with_skills(self, log: Responses, strict: bool) -> Responses:
        """The log with each missing skill taken from its item. If `strict`, an item that implies none is refused."""
        skill = log.skill_or_blank
        # A blank that the fit knows as a skill is not missing.
        if log.item is None or "" not in skill.names or (log.skill is not None and "" in self.skills):
            return log
        at = log.item.codes_in(self.items)
        missing = (skill.codes == skill.names.get_loc("")) & (at < len(self.items))
        implied = self.table["skill"].array.take(at[missing])
        if strict and implied.isna().any():
            raise self.ambiguous(self.items[at[missing][implied.isna().argmax()]])
        if not missing.any():
            return log
        if strict and log.skill is None and not missing.all():
            raise self.unknown(log.item.names[log.item.codes[missing.argmin()]])
        texts = pd.Series(skill.text())
        texts[missing] = implied
        return replace(log, skill=Labels.of(texts))

    def extended(self, listed: Bank) -> Bank:
        """The bank with those of another's items that it lacks. Their skills, if new, are like all."""
        items, skills = self.items.append(listed.items).unique(), self.skills.append(listed.skills).unique()
        skills = self.skills if self.skills.tolist() == [""] else skills  # a fit without skills reads none
        parts = []
        for own in (self, listed):
            item = items.get_indexer(own.items)[own.uses.item]
            skill = np.r_[skills.get_indexer(own.skills), -1][own.uses.skill] % (len(skills) + 1)
            kept = item >= len(self.items) * (own is listed)
            parts.append([each[kept] for each in own.uses._replace(item=item, skill=skill)])
        typical = self.typical[:, np.minimum(np.arange(len(skills) + 1), len(self.skills))]
        return Bank(items, skills, Uses(*map(np.concatenate, zip(*parts, strict=True))), typical)


def scored_draws(count: int) -> np.ndarray:
    """The draws that scoring averages over, thinned evenly."""
    return np.linspace(0, count - 1, min(count, SCORED_DRAWS)).astype(int)


def typical_difficulties(
    difficulty: np.ndarray, answers: np.ndarray, skill: np.ndarray, skills: int
) -> np.ndarray:
    """`Bank.typical`, from `difficulty[draws, uses]`. A skill without a use is taken to be like all."""
    # Each use counts again toward the entry for all skills.
    difficulty, answers = np.tile(difficulty, 2), np.r_[answers * (skill < skills), answers]
    skill = np.r_[skill, np.full_like(skill, skills)]
    order, totals = np.lexsort((difficulty.mean(axis=0), skill)), np.bincount(skill, answers)
    shares = np.arange(TYPICAL_ITEMS + 1) / TYPICAL_ITEMS
    edges = (np.cumsum(totals) - totals)[:, None] + totals[:, None] * shares
    reached = np.r_[0, np.cumsum(answers[order])]
    sums = [np.interp(edges, reached, np.r_[0, np.cumsum((each * answers)[order])]) for each in difficulty]
    used = np.where(totals > 0, np.arange(skills + 1), skills)
    return np.diff(sums)[:, used] / np.diff(edges)[used]


def _uses_in(log: Responses) -> Uses:
    skills, given = len(log.skill_or_blank), log.difficulty
    if log.item is not None:
        item = log.item.codes
    else:
        item = np.zeros(1) if given is None else np.round(np.nan_to_num(given) * STEPS_PER_LOGIT)
    code, pairs = pd.factorize(item.astype(np.int64) * skills + log.skill_or_blank.codes)
    sums = np.zeros((4, len(pairs)))  # of answers, and of the given difficulties to the powers 0, 1 and 2
    sums[0] = np.bincount(code)
    if given is not None:
        known, given = ~np.isnan(given), np.nan_to_num(given)
        sums[1:] = [np.bincount(code, each) for each in (known, given, given**2)]
    # Sorted, so that the bank does not depend on how the log is divided among processes.
    pairs, code = np.unique(log.processes.concatenate(pairs), return_inverse=True)
    answers, count, total, squares = (np.bincount(code, log.processes.concatenate(each)) for each in sums)
    count[count == 0] = np.nan
    varied = squares / count - (total / count) ** 2 > 1e-6
    return Uses(pairs // skills, pairs % skills, answers.astype(int), total / count, varied)
