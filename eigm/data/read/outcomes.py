"""Cells as outcomes: words, shares, marks out of a maximum, or choices against a key."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from eigm.data.columns import cells
from eigm.data.columns.frames import Grid
from eigm.data.read.options import Options
from eigm.data.roles import option, plain
from eigm.errors import DataError, listed

OUT_OF = re.compile(r"(-?\d+(?:\.\d+)?|-+) ?/ ?(\d+(?:\.\d+)?)")  # such as 1.00 / 2
ROUNDING = 1e-9


class Marks(NamedTuple):
    """What cells say. A blank is NaN, and a cell that is no mark is infinite."""

    value: np.ndarray
    most: np.ndarray  # NaN unless the cell gives its own maximum, as a word or a percentage does


def marks_of(texts: pd.Series) -> Marks:
    """Of tidy texts."""
    texts = texts.str.replace(",", ".")  # a mark has no thousands
    words = texts.map(cells.OUTCOME_WORDS).to_numpy(np.float64)
    value = np.where(np.isnan(words), cells.numbers_or_infinity(texts), words)
    most = np.where(~np.isnan(words) | texts.str.endswith("%").to_numpy(), 1.0, np.nan)
    for at in np.flatnonzero(texts.str.contains("/", regex=False)):
        if found := OUT_OF.fullmatch(texts.iloc[at]):
            value[at], most[at] = float(found[1]) if found[1].strip("-") else np.nan, float(found[2])
    return Marks(value, most)


def canonical(texts: pd.Series | Sequence[str]) -> np.ndarray:
    """Texts as they are compared with a key or a code, so that `9`, `9.0` and `9,0` are one."""
    tidy = cells.tidy(pd.Series(texts, dtype="str"))
    whole = tidy.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    return whole.to_numpy(object)


def is_missing(texts: pd.Series, options: Options) -> np.ndarray:
    return (
        np.isin(canonical(texts), canonical(options.missing))
        if options.missing
        else np.zeros(len(texts), bool)
    )


def shares(
    grid: Grid, options: Options, most: Any = np.nan, key: Any = None, name: object = None
) -> np.ndarray:
    """Each cell's share of its maximum, with NaN for no answer and infinity for what cannot be scored.

    `most` and `key` broadcast against the grid. Shares outside 0 to 1 are left for the caller to judge.
    """
    missing = is_missing(grid.texts, options)
    if key is not None and (options.said("key") or not _is_scored(grid, key)):
        return _against_key(grid, missing, key, options)
    if options.right is not None and (found := _of_two_words(grid, missing, options, name)) is not None:
        return found
    value, own_most = marks_of(grid.texts)
    value = np.where(missing, np.nan, value)[grid.codes]
    if np.isnan(own_most).all() and np.isnan(most).all():
        return value
    most = np.where(np.isnan(own_most)[grid.codes], np.nan_to_num(most, nan=1), own_most[grid.codes])
    with np.errstate(invalid="ignore", divide="ignore"):
        share = value / most
    return np.where(np.abs(share - 1) < ROUNDING, 1, share)


def _is_scored(grid: Grid, key: Any) -> bool:
    """Whether a later table holds outcomes, where the fit's held choices."""
    found, keys = (
        set(canonical(grid.texts[np.unique(grid.codes)])) - cells.BLANK,
        set(canonical(np.ravel(key))),
    )
    return (
        found <= {"0", "1"} and not keys <= {"0", "1"} and ("0" in found or not any(map(str.isdecimal, keys)))
    )


def _against_key(grid: Grid, missing: np.ndarray, key: Any, options: Options) -> np.ndarray:
    choices = canonical(grid.texts)
    codes, distinct = pd.factorize(np.r_[choices, canonical(np.ravel(key))])
    chosen, wanted = codes[: len(choices)][grid.codes], codes[len(choices) :].reshape(np.shape(key))
    # A choice such as "None" is an answer wherever a key has it, and "none" is one anyway.
    unspoken = grid.texts.isin(cells.BLANK - {"none"} - set(distinct[wanted.ravel()]) | {""}).to_numpy()
    right = np.where((missing | unspoken)[grid.codes], np.nan, chosen == wanted)
    if options.said("key") and not (right == 1).any() and not np.isnan(right).all():
        raise DataError(
            f"no answer matches the key: it has {listed(map(repr, distinct[np.unique(wanted)]), 5)}, "
            f"and the answers are {listed(map(repr, distinct[np.unique(chosen)]), 5)}"
        )
    return right


def _of_two_words(grid: Grid, missing: np.ndarray, options: Options, name: object) -> np.ndarray | None:
    """1 for the word `right` and 0 for the other. None where a fit's word does not bear on these cells."""
    texts, wanted = canonical(grid.texts), canonical([str(options.right)])[0]
    used = np.bincount(grid.codes.ravel(), minlength=len(texts)) > 0
    blank = missing | np.isin(texts, list(cells.BLANK - {wanted, "none"}))
    if not wanted.isalnum() and (blank | (texts == wanted))[used].all():
        blank &= texts != "-"  # the opposite of a plus or a tick
    found = list(dict.fromkeys(texts[used & ~blank]))
    if wanted not in found and not options.said("right"):
        plain_outcomes = np.isfinite(cells.outcomes_or_infinity(pd.Series(found, dtype="str"))).all()
        if plain_outcomes and (len(found) > 1 or not wanted.isdecimal()):
            return None
        found.append(wanted)  # a later log may hold wrong answers alone
    if len(found) > 2 or (found and wanted not in found):
        raise DataError(
            f"with right={options.right!r}, column {name!r} must hold that and at most one other word, "
            f"but it holds {listed(map(repr, found))}; name codes for no answer with {option('missing')}"
        )
    return np.where(blank, np.nan, texts == wanted)[grid.codes]


def by_item(given: Mapping[str, Any], items: Sequence[object], name: str, options: Options) -> list[Any]:
    """A mapping's value for each item, or None. Items match exactly, or else as headers do."""
    labels = [str(item) for item in items]
    loose = {plain(item): given[item] for item in given.keys() - set(labels)}
    known = {*labels, *map(plain, labels)}
    stray = [item for item in given if item not in known and plain(item) not in known]
    if stray and options.said(name):
        raise DataError(f"{name}= names {listed(map(repr, stray), 5)}, but the items are {listed(labels)}")
    return [given.get(label, loose.get(plain(label))) for label in labels]


def refuse(
    column: pd.Series, bad: np.ndarray, every: pd.Series, has_maximum: bool, otherwise: str = ""
) -> NoReturn:
    """Raise for a cell that is no outcome, with the way out that `every` distinct cell suggests."""
    texts = cells.tidy(every)
    texts = texts[~texts.isin(cells.BLANK)].drop_duplicates()
    values, first = marks_of(texts).value, marks_of(cells.tidy(column[bad][:1])).value[0]
    no_answer = f"if it stands for no answer, say so with {option('missing')}"
    if has_maximum and 0 < first < np.inf:
        cause = (
            f"is more than the question's maximum; give the right one with {option('points')}, or {no_answer}"
        )
    elif texts.str.fullmatch(r"(?:1 ?[-:] ?0|0 ?[-:] ?1)").any():
        cause = f"is the result of a game; name the two players' columns with {option('players')}"
    elif len(texts) == 2 and not ((values >= 0) & (values <= 1)).all():
        cause = (
            f"is not an outcome; say which of {texts.iloc[0]!r} and {texts.iloc[1]!r} is right with "
            f"{option('right')}, or give the maximum marks with {option('points')}, or {no_answer}"
        )
    elif 1 < first < np.inf:
        cause = (
            f"is not an outcome; give the maximum marks with {option('points')}, or the right choices with "
            f"{option('key')}, or {no_answer}"
        )
    else:
        cause = f"{cells.NOT_AN_OUTCOME}; {no_answer}, or if it is a chosen answer give {option('key')}"
    cells.reject(column, bad, cause + otherwise)
