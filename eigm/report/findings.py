"""What a whole log says about its learners, items and skills."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from eigm.data.responses import Responses
from eigm.errors import DataError
from eigm.evaluation import diagnostics
from eigm.evaluation.trials import fit_quietly
from eigm.fitting.uncertainty import Z_95
from eigm.models.items import known
from eigm.models.registry import model_class
from eigm.results.fit import Fit

FEWEST_LEARNERS = 5  # behind a verdict on a skill
ALREADY_KNOWN = 0.85  # the share right from the start that leaves little to learn
SLIGHT_GAIN = 0.05  # in the share right
LARGE_GAIN = 0.15
ENDS_RIGHT = 0.9  # the share of sequences that end in a right answer, under a tutor that stops at mastery
HARDER = 0.2  # logits
NOT_LEARNED = "no sign of learning"


class Growth(NamedTuple):
    """The learners' mean change from their first answer to their last, in logits, with a 95% interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Findings:
    """Each table has the most worrying rows first.

    Attributes:
        standing: The fit that placed the learners: `DynamicRasch` where the log can show growth, else `Rasch`.
        growth: The growth, or why the log cannot show it.
        tracing: A knowledge tracing fit, if the log has skills.
    """

    log: Responses
    standing: Fit
    growth: Growth | str
    tracing: Fit | None
    learners: pd.DataFrame
    items: pd.DataFrame | None
    skills: pd.DataFrame | None

    @classmethod
    def of(cls, log: Responses) -> Findings:
        log = log.for_fitting()
        standing, no_growth = _standing(log)
        learners = standing.learners(log)
        # In a group that grows, the lowest abilities are simply those of whoever has answered least.
        peers = (
            0
            if no_growth
            else standing.params["curve"]["mean"].reindex(learners["answers"], method="ffill").to_numpy()
        )
        learners = learners.iloc[np.argsort(learners["ability"].to_numpy() - peers, kind="stable")]
        growth = no_growth or _mean_growth(standing, learners)
        tracing = skills = None
        if log.skill is not None:
            tracing = fit_quietly(model_class("kt-irt")(), log)
            skills = _skills(log, tracing)
        return cls(log, standing, growth, tracing, learners, _items(log, standing), skills)

    @property
    def warnings(self) -> list[str]:
        return [text for fit in (self.standing, self.tracing) if fit for text in fit.warnings.values()]


def _standing(log: Responses) -> tuple[Fit, str | None]:
    if log.lengths.max() == 1:
        reason = "Nobody answered more than once."
    elif (log.item is None or len(log.item) == 1) and not len(known(log)):
        reason = "The log names no items or difficulties, so easier questions would look like learning."
    elif _may_be_sorted_by_skill(log):
        reason = (
            "Every learner's rows go through the skills one at a time in the same order, so the log may be "
            "sorted by skill and not by time. If it is in order of time, say so with a time or order column."
        )
    else:
        try:
            return fit_quietly(model_class("dynamic-rasch")(), log), None
        except DataError:
            reason = (
                "In this log, learning cannot be told from the items' difficulty. That takes known "
                "difficulties, or items that some learners meet early and others late."
            )
    return fit_quietly(model_class("rasch")(), log), reason


def _may_be_sorted_by_skill(log: Responses) -> bool:
    """Whether the rows' order is the only clock, and one order of the skills fits every learner's rows."""
    if log.skill is None or log.time is not None or log.order is not None:
        return False
    skill, skills = log.skill.codes, len(log.skill)
    before = np.flatnonzero((np.diff(skill) != 0) & (np.diff(log.learner.codes) == 0))
    follows = coo_array((np.ones(len(before)), (skill[before], skill[before + 1])), (skills, skills))
    return len(before) > 0 and connected_components(follows, connection="strong")[0] == skills


def _mean_growth(fit: Fit, learners: pd.DataFrame) -> Growth:
    """Every learner's estimate leans on the one curve, so the curve's uncertainty does not average away."""
    curve = fit.params["curve"]
    moved = learners[learners["answers"] > 1]
    shared = (curve["growth_high"] - curve["growth_low"]).reindex(moved["answers"], method="ffill").mean()
    own = (moved["growth_high"] - moved["growth_low"]).mean() / np.sqrt(len(moved))
    mean, reach = moved["growth"].mean(), np.hypot(shared, own) / 2
    return Growth(mean, mean - reach, mean + reach)


def _items(log: Responses, fit: Fit) -> pd.DataFrame | None:
    if log.item is None:
        return None
    answers = log.item.counts()
    table = pd.DataFrame(
        {"answers": answers, "correct": log.item.counts(log.correct) / answers}, log.item.names
    )
    table["difficulty"] = fit.params["items"]["difficulty"]
    return table.sort_values("difficulty", ascending=False, kind="stable")


def _skills(log: Responses, fit: Fit) -> pd.DataFrame:
    table = diagnostics.skill_gains(log)
    learning = diagnostics.change_in(fit, log, "proficiency").groupby("skill", observed=True).mean()
    table["learning"] = learning.set_axis(learning.index.astype("str"))
    # A flat share right may hide learning on ever harder items, so the model, which allows for that, must agree.
    flat = (
        (table["gain"] < SLIGHT_GAIN) & (table["gain_high"] < LARGE_GAIN) & (table["learning"] < SLIGHT_GAIN)
    )
    verdicts = {
        "too few answers": table["learners"] < FEWEST_LEARNERS,
        "improving": (table["gain_low"] > 0) & ~_gain_may_come_from_stopping(log).reindex(table.index),
        "known already": table[["early", "late"]].min(axis=1) >= ALREADY_KNOWN,
        NOT_LEARNED: flat & ~(table["harder"] > HARDER),
    }
    table["verdict"] = np.select(list(verdicts.values()), list(verdicts), "unclear")
    worry = table["verdict"].map({NOT_LEARNED: 0, "too few answers": 2}).fillna(1)
    return table.iloc[np.lexsort((table["gain"], worry))]


def _gain_may_come_from_stopping(log: Responses) -> pd.Series:
    """A tutor that stops after a run of right answers makes every later half look better.

    Stopping cannot bias the share right over all later answers together, so that must beat the first answers'.
    """
    sequence, place = log.sequences()
    skill, y = log.skill_or_blank, log.correct
    first, last = place == 0, place == np.bincount(sequence)[sequence] - 1
    counts = skill.counts(first), np.maximum(skill.counts(~first), 1)
    early, later = skill.counts(first * y) / counts[0], skill.counts(~first * y) / counts[1]
    share = skill.counts(y) / skill.counts()
    error = np.sqrt(share * (1 - share) * (1 / counts[0] + 1 / counts[1]))
    stops = skill.counts(last * y) / counts[0] >= ENDS_RIGHT
    return pd.Series(stops & (later - early <= Z_95 * error), skill.names)
