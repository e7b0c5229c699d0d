"""Rows that repeat one answer: copies of it, or one for each of its skills.

Real answers that share a moment, as retries under a coarse clock do, often differ in outcome, and repeats never do.
So the log as a whole says which it has. Judging row by row would merge just the retries that went alike.
"""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from eigm.data.clocks import unix_unit
from eigm.data.columns import coded
from eigm.data.labels import SKILL_JOINER, Labels, skill_text
from eigm.data.read.options import Options
from eigm.data.read.sample import Sample
from eigm.data.responses import Responses, earlier_alike, pair_codes
from eigm.data.roles import called, option, plain
from eigm.data.threads import each_column
from eigm.errors import Caution, counted

STRAY_WITHIN_A_SECOND = 0.6  # nobody tries again so soon, so there it takes far more conflicts
STRAY_CONFLICTS = 0.15  # of the conflicts that independent answers would have
BY_CHANCE = 0.001  # under a coarse clock, rows are merged only if answers would agree so well this seldom
SEARCHED_AT_ONCE = 1 << 18
TELLS_TRIES_APART = re.compile(r"(?:attempt|try|retry)(?:no|num|number|index|atstep)?|problemview|side")


def merge_repeats(log: Responses, options: Options, declared: bool = False) -> Responses:
    """Make one answer of rows that repeat it, so that none predicts its twin.

    `declared` says that rows with one order are one answer by the format's own rule.
    """
    if log.key is None:
        return log
    # Where the first learners' many tied rows are plainly answers of their own, all are.
    if log.size > SEARCHED_AT_ONCE and not declared:
        first = next(log.blocks(SEARCHED_AT_ONCE // 4))
        if first.size <= SEARCHED_AT_ONCE and len(_sharing(first, options, declared)[0]) > first.size / 4:
            judged = merge_repeats(first, options)
            if judged.size == first.size:
                return replace(log, notes=(*log.notes, *judged.notes))
    shared = _sharing(log, options, declared)
    if declared or options.attempts != "all":
        size, log = log.size, _merge_copies(log, *shared, declared)
        shared = shared if log.size == size else _sharing(log, options, declared)
    return _merge_twins(log, *shared, declared)


def merge_skills(log: Responses, options: Options) -> Responses:
    """Make one answer, with all their skills, of rows that list it once for each."""
    if log.key is None or log.skill is None:
        return log
    return _merge_twins(log, *_sharing(log, options, False), False)


def _merge_copies(log: Responses, rows: np.ndarray, cell: np.ndarray, declared: bool) -> Responses:
    if log.order is not None and log.time is not None and len(rows) and not declared:
        for key in (log.order, log.time):
            cell = pair_codes(cell, pd.factorize(key[rows])[0] + 1)
    if log.skill is not None and len(rows):
        cell = pair_codes(cell, log.skill.codes[rows])
    repeated = (np.bincount(cell)[cell] > 1) & ~np.isnan(log.correct[rows])
    if not repeated.any():
        return log
    rows, cell = rows[repeated], pd.factorize(cell[repeated])[0]
    alike = pair_codes(cell, pd.factorize(log.correct[rows])[0])
    if alike.max() + 1 == len(rows):
        return log
    conflicts = np.bincount(cell[_firsts(alike)]) > 1
    copies = int(np.gcd.reduce(np.bincount(alike))) if len(rows) == (~np.isnan(log.correct)).sum() else 1
    coarse, all_repeated = _is_coarse(log, rows), copies > 1 and len(conflicts) > 2
    stray = STRAY_WITHIN_A_SECOND if not coarse and _counts_seconds(log, rows) else STRAY_CONFLICTS
    if declared or _agree(conflicts, log.correct[rows], coarse, all_repeated, stray):
        answer = alike
    elif copies > 1 and alike.max() >= 10:  # a log of real retries, and all of it several times over
        turn, each = earlier_alike(alike), np.bincount(alike)[alike] // copies
        side_by_side = (alike.reshape(-1, copies) == alike[::copies, None]).all()
        answer = pair_codes(alike, turn // copies if side_by_side else turn % each)
    else:
        kept = f"rows that agree in learner, item, outcome and {log.key} were kept as retries"
        if conflicts.any():
            return log.noting(f"{kept}, as outcomes often differ within one {log.key}")
        return log.noting(f"{kept}, since the {log.key} is coarse")
    way_out = f"; if they are retries, keep them with {option('attempts', 'all')}"
    return _merged(log, rows, answer, "are copies of one another", None if declared else way_out)


def _merge_twins(log: Responses, rows: np.ndarray, cell: np.ndarray, declared: bool) -> Responses:
    if log.skill is None or not len(rows):
        return log
    own = pair_codes(cell, log.skill.codes[rows])
    several = np.bincount(cell[_firsts(own)])[cell] > 1
    if not several.any():
        return log
    rows, cell, own = rows[several], pd.factorize(cell[several])[0], pd.factorize(own[several])[0]
    correct = np.nan_to_num(log.correct[rows], nan=-1)
    share = pd.factorize((np.bincount(own, correct) / np.bincount(own)).round(9))[0][own]
    conflicts = np.bincount(cell[_firsts(pair_codes(cell, share))]) > 1
    needs_proof = log.item is None and (log.order is None or not log.tied(log.order).any())
    is_stray = log.item is not None and conflicts.sum() <= 1
    if not (declared or is_stray or _agree(conflicts, correct, needs_proof, False)):
        return log.noting(f"rows that share their {log.key} were not merged, as their outcomes may differ")
    outcome = pd.factorize(correct)[0]
    answer = pair_codes(pair_codes(cell, outcome), earlier_alike(pair_codes(own, outcome)))
    return _merged(log, rows, answer, "repeat an answer for each of its skills", None if declared else "")


def noting_unplaced_twins(log: Responses) -> Responses:
    """Warn of neighbours that evidently repeat an answer, though no order or time says that they do."""
    if log.item is None:
        return log
    sample = Sample(log)
    correct = sample.of("correct")
    again = sample.follows & (np.diff(sample.of("item")) == 0) & ~np.isnan(np.diff(correct))
    if again.sum() < 0.1 * len(correct) or not _agree(
        np.diff(correct)[again] != 0, correct[1:][again], True, False
    ):
        return log
    return log.noting(
        Caution(
            f"{again.mean():.0%} of the rows repeat the item and the outcome of the row before, and count as answers "
            "of their own; if they are not, give the rows of one answer the same order or time"
        )
    )


def _sharing(log: Responses, options: Options, declared: bool) -> tuple[np.ndarray, np.ndarray]:
    """The answers that share their moment and item with another, and a code for each such set."""
    ties = log.tied(getattr(log, str(log.key)))
    if log.order is not None and log.time is not None and (log.item or not ties.any()) and not declared:
        ties |= log.tied(log.time)  # an order may number the rows, and not the answers
    if not ties.any():
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    moment = np.cumsum(~ties, dtype=np.int32)
    bounds = np.unique(np.r_[np.searchsorted(moment, moment[::SEARCHED_AT_ONCE]), log.size])

    def search(_: str, run: slice) -> np.ndarray:
        keys = moment[run].astype(np.int64) << 32 | (0 if log.item is None else log.item.codes[run])
        ranked = np.sort(keys)
        twice = ranked[1:][ranked[1:] == ranked[:-1]]
        found = twice[np.minimum(np.searchsorted(twice, keys), len(twice) - 1)] == keys if len(twice) else []
        return run.start + np.flatnonzero(found)

    runs = {str(first): slice(first, last) for first, last in pairwise(bounds.tolist())}
    rows = np.concatenate(list(each_column(search, runs, log.size).values()))
    if not len(rows):
        return rows, rows
    item = log.item.codes[rows] if log.item else pd.factorize(_difficulties(log, rows))[0] + 1
    cell = pair_codes(moment[rows], item)
    group = called(log.table.columns, options.group) if options.group else []
    for position, name in enumerate(log.table.columns):
        if name in group or TELLS_TRIES_APART.fullmatch(plain(name)):
            column = coded.rows_of(log.table.iloc[:, [position]], log.table_row[rows]).iloc[:, 0]
            cell = pair_codes(cell, Labels.of(column).codes)
    return rows, cell


def _difficulties(log: Responses, rows: np.ndarray) -> np.ndarray:
    return np.zeros(len(rows)) if log.difficulty is None else log.difficulty[rows]


def _firsts(codes: np.ndarray) -> np.ndarray:
    """Where each code first occurs, for codes in order of first appearance."""
    return np.flatnonzero(np.r_[True, np.diff(np.maximum.accumulate(codes)) > 0])


def _is_coarse(log: Responses, rows: np.ndarray) -> bool:
    """Whether one moment may well hold several answers: it is a whole day, or often holds several items."""
    if log.item is None:
        return True
    if (
        log.order is None
        and log.dated.get("time")
        and log.time is not None
        and (log.time[rows] % 1 == 0).all()
    ):
        return True
    ties = log.tied(getattr(log, str(log.key)))
    return bool((ties[1:] & (np.diff(log.item.codes) != 0)).sum() > 0.05 * log.size)


def _counts_seconds(log: Responses, rows: np.ndarray) -> bool:
    if log.time is None or not log.dated.get("time"):
        return log.time is not None and unix_unit(log.time[rows].min(), log.time[rows].max()) is not None
    return bool((np.round(log.time[rows] * 86_400) % 60 != 0).mean() > 0.5)


def _agree(
    conflicts: np.ndarray,
    correct: np.ndarray,
    needs_proof: bool,
    all_repeated: bool,
    stray: float = STRAY_CONFLICTS,
) -> bool:
    """Whether sets of rows differ in outcome too seldom to be answers of their own."""
    counts = np.bincount(pd.factorize(correct)[0])
    chance = 1 - np.sum((counts / counts.sum()) ** 2)
    if conflicts.mean() > stray * chance:
        return False
    return bool(
        not needs_proof or (all_repeated and chance > 0) or (1 - chance) ** len(conflicts) < BY_CHANCE
    )


def _merged(log: Responses, rows: np.ndarray, answer: np.ndarray, why: str, way_out: str | None) -> Responses:
    """With the `rows` that share an `answer` as one. Without a way out, the merge is no news and gets no warning."""
    sizes = np.bincount(answer)
    if not (merged := sizes[answer] > 1).any():
        return log
    first = rows[_firsts(answer)][answer]
    kept_as = np.arange(log.size, dtype=np.int32)
    kept_as[rows] = first
    whole = replace(log, answer_of_row=kept_as[log.answer_of_row], source_row=log.source_rows())
    if log.skill is not None and (log.skill.codes[rows] != log.skill.codes[first]).any():
        whole = replace(whole, skill=_combined(log.skill, rows[merged], first[merged]))
    note = f"merged {merged.sum():,} rows that {why} into {counted(int((sizes > 1).sum()), 'answer')}"
    notes = (*log.notes, note if way_out is None else Caution(note + way_out))
    return replace(whole.select(kept_as == np.arange(log.size)), notes=notes)


def _combined(skill: Labels, rows: np.ndarray, first: np.ndarray) -> Labels:
    """Each `first` with the skills of all its `rows`. Text is joined once for each combination, not each answer."""
    codes, names = skill.codes.copy(), skill.names.tolist()
    turn = earlier_alike(pd.factorize(first)[0])
    for number in range(1, turn.max() + 1):
        to, added = first[turn == number], skill.codes[rows[turn == number]]
        pair = pair_codes(codes[to], added)
        seen, count = _firsts(pair), len(names)
        names += [
            names[a] + SKILL_JOINER + names[b] for a, b in zip(codes[to][seen], added[seen], strict=True)
        ]
        codes[to] = count + pair
    tidied = Labels.of(pd.Index(names, dtype="str"), skill_text)
    codes, used = pd.factorize(tidied.codes[codes])
    return Labels(codes.astype(np.int32), tidied.names[used])
