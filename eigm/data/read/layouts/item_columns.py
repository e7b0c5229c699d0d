"""Which of a matrix's columns are items, as opposed to totals, covariates, counts and chosen answers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from eigm.data.columns import cells
from eigm.data.columns.frames import Grid
from eigm.data.read import outcomes
from eigm.data.read.options import Options
from eigm.data.roles import option, plain
from eigm.errors import DataError, listed

NUMBERED_ITEM = re.compile(r"(?:q|question|item|i|v|x)?\d{1,3}")
TOTAL = re.compile(
    r"(?!(?:test|final)+$)"  # alone, these are assessments
    r"(?:total|sum|mean|average|avg|percent(?:age|ile)?|pct|grade|score|result|pass(?:ed)?|fail(?:ed)?|final|current"
    r"|overall|raw|test|points|marks?|number|num|proportion|(?:n|in)*correct|%)+(?:outof\d+)?"
    r"|(?!(?:q|question|item)\d).*total"
)
COVARIATE = re.compile(
    r"(?:is|has)?(?:sex|gender|(?:fe)?male|(?:wo)?man|boy|girl|age|year|group|class|section|school|cohort|form"
    r"|treat(?:ed|ment)?|control|condition|intervention|arm|ell|esl|eal|lep|iep|sen|sped|frl|frpl|fsm|ses|gifted"
    r"|minority|ethnicity|race|hispanic|urban|rural|native|consent|finished|completed?|progress|attend(?:ed|ance)"
    r"|present|absent|late|excluded?|weight|wt|focal|id|name|wave|grade(?=\d))(?:id|code|group|\d+)?|(?:student|user|sis)\w*id|unnamed0"
)
# Words that, beside a question's number or name, say what a column holds of it.
NOT_MARKS = re.compile(
    r"(?<![a-z])(?:time|rt|secs?|seconds|ms|duration|latency|conf|confidence|feedback|comments?|hints?|attempts?"
    r"|date|answer|ans|response|resp|choice|chosen|raw)(?![a-z])"
)
MARKS = re.compile(r"(?<![a-z])(?:scored?|points?|pts|marks?|correct)(?![a-z])")
JUDGED_ROWS = 5000
COUNTS = ("count", "n", "obs", "observed", "cases", "weight", "weights", "f")


def is_total(header: object) -> bool:
    """Whether a header names a total, less any maximum or unit: `Total /10`, `Score (%)`."""
    return bool(TOTAL.fullmatch(plain(re.sub(r"\(.*\)|/\s*[\d.,]+", "", str(header)))))


def _words(header: object) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", str(header)).lower()


@dataclass(frozen=True, eq=False)
class Columns:
    """What each column of a table is like. Arrays have an entry a column."""

    headers: list[object]
    marks: np.ndarray  # of the first rows, NaN where blank and infinite where no mark
    filled: np.ndarray
    are_outcomes: np.ndarray  # nearly all cells are, so that any other is a mistake
    are_numbers: np.ndarray
    are_true_or_false: np.ndarray
    in_series: np.ndarray  # numbered like others, as Q1 and Q2 are
    has_maximum: np.ndarray

    @classmethod
    def of(cls, headers: list[object], grid: Grid, most: np.ndarray, options: Options) -> Columns:
        value, own_most = outcomes.marks_of(grid.texts)
        value[outcomes.is_missing(grid.texts, options)] = np.nan
        is_outcome = (value >= 0) & (value <= np.nan_to_num(own_most, nan=1))
        if options.right is not None:
            is_outcome |= _is_one_of_two_words(grid, options.right)
        filled = (~np.isnan(value) | is_outcome)[grid.codes].sum(axis=0)

        def share(test: np.ndarray | pd.Series) -> np.ndarray:
            return np.asarray(test)[grid.codes].sum(axis=0) / np.maximum(filled, 1)

        stems = [found[1] if (found := re.match(r"(\D*)\d", plain(name))) else None for name in headers]
        sizes = Counter(stems)
        numbered = np.array([bool(NUMBERED_ITEM.fullmatch(plain(name))) for name in headers])
        in_series = np.array([stem is not None and sizes[stem] > 1 and stem != "unnamed" for stem in stems])
        return cls(
            headers,
            value[grid.codes[:JUDGED_ROWS]],
            filled,
            share(is_outcome) >= np.where(numbered, 0.5, 0.8),
            share(np.isfinite(value)) >= 0.8,
            share(grid.texts.isin(("true", "false", "yes", "no"))) > 0.5,
            in_series,
            ~np.isnan(most) & (share(np.isfinite(value)) >= 0.5),
        )

    def may_be_marks(self, at: int) -> bool:
        """Whether the table says that a column of numbers has a maximum."""
        return bool(self.has_maximum[at] and not COVARIATE.fullmatch(plain(self.headers[at])))


def _is_one_of_two_words(grid: Grid, right: str) -> np.ndarray:
    """For each text, whether it is the word `right` or the one that most often shares its columns."""
    is_right = outcomes.canonical(grid.texts) == outcomes.canonical([right])[0]
    counts = np.bincount(grid.codes[:, is_right[grid.codes].any(axis=0)].ravel(), minlength=len(is_right))
    counts[is_right | grid.texts.isin(cells.BLANK)] = 0
    return is_right | (
        (counts == counts.max()) & (counts > 0) if counts.any() else (grid.texts == "-").to_numpy()
    )


def frequencies(columns: Columns) -> str | None:
    """The column that counts the learners who gave each pattern of answers, in a matrix that names no learner."""
    for at, name in enumerate(columns.headers):
        if plain(name) in ("freq", "frequency"):
            return str(name)
        own = columns.marks[:, at]
        if plain(name) in COUNTS and np.isfinite(own).all() and (own % 1 == 0).all() and own.max() > 1:
            raise DataError(
                f"column {name!r} may count the learners who gave each row's answers. If so, give "
                f"{option('count', name)}; if not, drop the column"
            )
    return None


def named(columns: Columns, free: list[int], options: Options) -> list[int]:
    """The columns that `wide=` names. Only `*` is special in a pattern."""
    found: set[int] = set()
    by_name: dict[object, list[int]] = {}
    for at in free if options.wide else ():
        for name in (str(columns.headers[at]), (plain(columns.headers[at]),)):
            by_name.setdefault(name, []).append(at)
    for pattern in options.wide or ():
        own = by_name.get(pattern) or by_name.get((plain(pattern),), [])
        if "*" in pattern and pattern not in by_name:
            wanted = re.compile(".*".join(map(re.escape, pattern.split("*"))), re.IGNORECASE | re.DOTALL)
            own = [at for at in free if wanted.fullmatch(str(columns.headers[at]))]
        if not own and options.said("wide"):
            headers = listed((columns.headers[at] for at in free), 20)
            raise DataError(f"no column matches wide={pattern!r}; the columns are {headers}")
        found.update(own)
    return sorted(found)


def evident(columns: Columns, free: list[int], has_learner: bool, options: Options) -> list[int]:
    """The items, unless the table looks like a log whose own columns went unrecognised.

    A question whose cells are no outcomes is an item too, so that it is refused and not dropped.
    """
    headers = columns.headers
    before = (
        (options.fitted or {}).get("headers", ())
        if (options.fitted or {}).get("roles", {}).get("correct")
        else ()
    )
    open_ = [at for at in free if not (is_total(headers[at]) or COVARIATE.fullmatch(plain(headers[at])))]
    open_ = _without_companions(columns, [at for at in open_ if plain(headers[at]) not in before], options)
    series = [at for at in open_ if columns.in_series[at]]
    told = _told(columns, free, open_, options)
    marked = [at for at in open_ if columns.are_outcomes[at] or columns.has_maximum[at] or at in told]
    sums = _sums(columns, [at for at in open_ if not columns.in_series[at]], series or marked)
    apart = [at for at in marked if not columns.in_series[at] and at not in sums]
    is_preamble = (
        series and max(apart, default=0) < series[0] and NUMBERED_ITEM.fullmatch(plain(headers[series[0]]))
    )
    if len(series) > len(apart) or is_preamble:
        apart = [
            at
            for at in apart
            if columns.has_maximum[at] or (at in told and not isinstance(options.points, float))
        ]
    items = sorted({*series, *apart, *(told - set(open_))})
    if not items and has_learner:  # marks out of more than 1, which the reader of marks will ask about
        items = [at for at in open_ if columns.are_numbers[at] and at not in sums]
    if len(items) < 2 - bool(options.key):
        return []
    between = [at for at in open_ if items[0] < at < items[-1] and not series and at not in sums]
    items = sorted({*items, *(at for at in between if columns.are_numbers[at])})
    others = [
        at for at in set(open_) - set(items) - sums if columns.filled[at] and not columns.are_numbers[at]
    ]
    # Any other column might be the learner, unless the table plainly opens with its items.
    if others and not has_learner and not (items[0] == 0 and series) and not options.key:
        return []
    if all(isinstance(headers[at], str) for at in items) and _is_headless([headers[at] for at in items]):
        return []
    asked = [
        at for at in items if columns.are_true_or_false[at] and re.search(r"\?|\w \w+ \w", str(headers[at]))
    ]
    if asked and not (options.key or options.right):
        raise DataError(
            f"column {headers[asked[0]]!r} may hold the answers that were chosen, and not whether they were right. "
            f"If so, give the right ones with {option('key')}; if not, name the items with {option('wide')}"
        )
    return items


def _is_headless(headers: list[object]) -> bool:
    """Whether the first row is answers like the rest."""
    return bool(np.isfinite(cells.outcomes_or_infinity(pd.Series(headers, dtype="str"))).all())


def _told(columns: Columns, free: list[int], open_: list[int], options: Options) -> set[int]:
    """The columns that `key=` or `points=` make items of."""
    given = options.key or options.points
    if isinstance(given, Mapping):
        names = set(map(plain, given))
        return {at for at in free if plain(columns.headers[at]) in names}
    if options.key:
        series = [at for at in open_ if columns.in_series[at]]
        return set(series if len(series) == len(options.key) else open_)
    return {at for at in open_ if columns.are_numbers[at]} if given else set()


def _without_companions(columns: Columns, open_: list[int], options: Options) -> list[int]:
    """Less what else the table holds of each question: the time taken, or the chosen answer beside its marks."""
    words = {at: _words(columns.headers[at]) for at in open_}
    scored = {plain(MARKS.sub("", text)) for text in words.values() if MARKS.search(text) and not options.key}
    bare = {plain(text) for text in words.values() if not NOT_MARKS.search(text)}

    numbers = {at: re.findall(r"\d+", text)[:1] for at, text in words.items()}
    asked = {own[0] for at, own in numbers.items() if own and not NOT_MARKS.search(words[at])}

    def is_companion(at: int) -> bool:
        if NOT_MARKS.search(words[at]):
            return bool(asked & set(numbers[at])) or plain(NOT_MARKS.sub("", words[at])) in bare | scored
        return plain(words[at]) in scored and not MARKS.search(words[at])

    kept = [at for at in open_ if not is_companion(at)]
    if options.key:
        return [at for at in open_ if not MARKS.search(words[at])] if len(kept) < 2 else kept
    return kept if len(kept) > 1 else open_


def _sums(columns: Columns, candidates: list[int], items: list[int]) -> set[int]:
    """The columns that are the sum, the mean or the percentage of the items, whatever they are called."""
    if not candidates:
        return set()
    marks = np.nan_to_num(columns.marks[:, items], nan=0, posinf=0)
    total, found, counted = marks.sum(axis=1), set(), set(items)
    for at in (at for at in candidates if columns.are_numbers[at]):
        own = np.nan_to_num(columns.marks[:, at], nan=0, posinf=0)
        rest, count = total - own * (at in counted), max(len(items) - (at in counted), 1)
        if ((own != 0) & (own != 1)).any() and count > 1 and len(own) > 2:
            sums = ((rest, 1e-6), (rest / count, 0.0051), (100 * rest / count, 0.51))
            found |= {at} if any(np.abs(own - each).max() <= near for each, near in sums) else set()
    return found


def suspects(columns: Columns, free: list[int], items: list[int], options: Options) -> list[object]:
    """Of the columns that were not taken, those that might have been meant as items."""
    left = sorted(set(_without_companions(columns, free, options)) - set(items))
    sums = _sums(columns, left, items)

    def is_suspect(at: int) -> bool:
        name = columns.headers[at]
        if is_total(name) or at in sums or not columns.filled[at]:
            return False
        is_known = COVARIATE.fullmatch(plain(name)) or NOT_MARKS.search(_words(name))
        is_among_marks = columns.are_numbers[at] or items[0] < at < items[-1]
        return bool(columns.are_outcomes[at] or (is_among_marks and not is_known))

    return [columns.headers[at] for at in left if is_suspect(at)]
