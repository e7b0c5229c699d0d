"""Rows that repeat one answer, once for each of its skills."""

from dataclasses import replace

import numpy as np
import pandas as pd

from eigm.data.labels import SKILL_JOINER, Labels, skill_text
from eigm.data.overlap import tied
from eigm.data.read.table import counted
from eigm.data.responses import Responses, pair_codes

STRAY_CONFLICTS = 0.25  # of the conflicts that independent answers would have


def merge_repeated_rows(log: Responses, even_with_one_skill: bool) -> Responses:
    """Make one answer of rows that repeat it for each of its skills, so that none predicts its twin."""
    if log.order is None or log.skill is None:
        return log
    ties = tied(log, log.order)
    if not ties.any():
        return log
    moment = np.cumsum(~ties)
    answer = pair_codes(moment, pd.factorize(log.correct)[0])
    if log.item is not None:
        answer = pair_codes(answer, log.item.codes)
    elif _conflict_like_chance(log.correct, ties):
        if not (ties[1:] & (np.diff(log.skill.codes) != 0)).any():
            return log
        note = "rows that share an order were not merged, as their outcomes often differ"
        return replace(log, notes=(*log.notes, note))
    first = np.unique(answer, return_index=True)[1][answer]
    repeats = (
        first != np.arange(log.size) if even_with_one_skill else log.skill.codes != log.skill.codes[first]
    )
    merged = np.bincount(answer, repeats)[answer] > 0
    if not merged.any():
        return log
    skills = log.skill.text().to_numpy(object)
    combined = pd.Series(skills[merged] + SKILL_JOINER).groupby(first[merged]).sum()
    skills[combined.index] = combined.to_numpy()
    kept_as = np.where(merged, first, np.arange(log.size))
    note = f"merged {merged.sum():,} rows that repeat an answer into {counted(len(combined), 'answer')}"
    skill = Labels.of(pd.Index(skills), skill_text)
    whole = replace(
        log,
        skill=skill,
        answer_of_row=kept_as[log.answer_of_row],
        source_row=log.source_rows(),
    )
    return replace(whole.select(kept_as == np.arange(log.size)), notes=(*log.notes, note))


def _conflict_like_chance(correct: np.ndarray, ties: np.ndarray) -> bool:
    """Whether tied rows differ too often to be repeats, so that the order is coarse: a week, say."""
    outcome = pd.factorize(correct, use_na_sentinel=False)[0]
    counts = np.bincount(outcome[ties | np.roll(ties, -1)])
    chance = 1 - np.sum((counts / counts.sum()) ** 2)
    return bool((np.diff(outcome) != 0)[ties[1:]].mean() > STRAY_CONFLICTS * chance)
