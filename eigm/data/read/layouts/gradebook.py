"""Anybody's matrix, with a row for each learner and a column for each item: which rows and columns those are."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from eigm.data import limits
from eigm.data.columns import cells
from eigm.data.columns.frames import Grid
from eigm.data.labels import Labels, label_text
from eigm.data.read import outcomes
from eigm.data.read.files.trimming import SUMMARY_ROW
from eigm.data.read.layouts import item_columns
from eigm.data.read.layouts.item_columns import NUMBERED_ITEM, Columns
from eigm.data.read.layouts.marks import Question, stacked
from eigm.data.read.options import Options
from eigm.data.read.table import Table, labels
from eigm.data.roles import assign_roles, candidates, find_column, option, plain
from eigm.errors import Caution, counted, listed

TOTALS = frozenset({"score", "result"})  # in a log, these are the outcome
ROW_NAMES = frozenset({"id", "name", "subject", "unnamed0"})
AVERAGE_ROW = (
    rf"{SUMMARY_ROW}|.* (?:average|mean)|(?:average|mean)\b.*|(?:%|percent|proportion) (?:correct|right)"
)
MAXIMA_ROW = (
    r"(?:max(?:imum|\.)? (?:points|marks?|score)|(?:points|marks) (?:possible|available)"
    r"|max\. \w+|possible points|out of):?"
)
BARE_MAXIMA_ROW = r"(?:max|maximum|points|marks):?"  # only where the marks bear it out, as Max is also a name
SPREAD_ROW = r"(?:sd|s\.d\.|std|variance|minimum):?"
KEY_ROW = r"(?:answer )?key:?"
# "Q1 /2", "Q1 / 2", "Essay/10", "Essay (10 pts)" or "Q1 (out of 2)", but not "12 / 4", "Halve 1/2" or "Quiz 3/10".
STATED_MAXIMUM = re.compile(
    r"(?:.*[^\W\d].* /|(?:q|question|item)\W*\d+\w? / |.*[^\W\d]{3} ?/ ?"
    r"|.*[(\[](?:out of|max\.?:?|/) ?|.*[(\[](?=[\d.,]+ ?(?:p|marks?)))"
    r"(\d+(?:[.,]\d+)?)(?: ?(?:p|pts?\.?|points?|marks?))?[)\]]?",
    re.IGNORECASE | re.DOTALL,
)
TITLE_COLUMNS = 4


def may_be_matrix(headers: Sequence[object], options: Options) -> bool:
    """Whether no column is the outcome, unless it be a total beside items."""
    if options.said("wide"):
        return True
    found = candidates(headers, options.named)
    if options.named.get("correct") is not None or found.keys() & {"item", "skill", "difficulty", "order"}:
        return False
    if "correct" in found and plain(found["correct"][0]) in TOTALS:
        return (
            bool(options.key) or sum(bool(NUMBERED_ITEM.fullmatch(plain(header))) for header in headers) > 1
        )
    return "correct" not in found


def as_gradebook(table: Table, options: Options) -> Table | None:
    """None if the table is not plainly a matrix and `wide=` was not given."""
    headers = table.frame.columns.tolist()
    if not may_be_matrix(headers, options) or len(table.frame) == 0:
        return None
    if not table.frame.columns.is_unique:
        twice = table.frame.columns[table.frame.columns.duplicated()][0]
        if options.wide or NUMBERED_ITEM.fullmatch(plain(twice)):
            find_column(headers, twice, "the matrix")
        return None
    limits.check_answers(table.frame.size)
    table = _with_whole_names(table, options)
    headers = table.frame.columns.tolist()
    roles = assign_roles(headers, {**options.named, "correct": ""}, ())
    table, grid, most = _without_titled_rows(table, Grid.of(table.frame), options)
    most = np.where(np.isnan(most), [_stated_maximum(name) for name in headers], most)
    columns = Columns.of(headers, grid, most, options)
    if "learner" not in roles and (names := _row_names(table.frame, columns, options)) is not None:
        roles["learner"] = names
    if (
        not options.count and plain(roles.get("learner", "Unnamed: 0")) == "unnamed0"
    ):  # R numbers a table's rows
        options = replace(options, count=item_columns.frequencies(columns))
    taken = [
        *roles.values(),
        *(find_column(headers, name, "the counts or the maxima") for name in _named_columns(options)),
    ]
    free = [at for at, name in enumerate(headers) if name not in taken]
    if not (items := item_columns.named(columns, free, options)):
        if "learner" in roles and (again := labels(own := table.frame[roles["learner"]]).duplicated()).any():
            if (columns.in_series & columns.are_outcomes).sum() < 2:
                return None
            cause = f"has a row already; if a learner may have several, name the items with {option('wide')}"
            cells.reject(own, again.to_numpy(), cause)
        if not (items := item_columns.evident(columns, free, "learner" in roles, options)):
            return None
        table = _noting_suspects(table, item_columns.suspects(columns, free, items, options))
    elif not options.said("wide"):
        before = (options.fitted or {})["headers"]
        suspects = item_columns.suspects(columns, free, items, options)
        table = _noting_suspects(table, [name for name in suspects if plain(name) not in before])
    if left := [headers[at] for at in np.setdiff1d(free, items)]:
        table = table.noting(f"not taken as items: {listed(left)}")
    grid = grid.take(columns=items)
    averages = np.zeros(len(table.frame), bool) if options.key else _averages(grid)
    table, grid = table.without(averages, "the average or sum of the others"), grid.take(~averages)
    table = _with_learners(table, roles.get("learner"))
    if all(NUMBERED_ITEM.fullmatch(plain(headers[at])) for at in items):
        table = replace(table, local_labels=(*table.local_labels, "item"))
    table = table.noting(f"a matrix of {counted(len(table.frame), 'row')} by {counted(len(items), 'item')}")
    place = table.frame.columns.get_indexer([headers[at] for at in items])
    questions = [
        Question(own, label_text(headers[at]), most[at]) for own, at in zip(place, items, strict=True)
    ]
    return stacked(replace(table, layout="matrix"), questions, grid, options)


def _with_whole_names(table: Table, options: Options) -> Table:
    """A first and a last name are the learner together, unless another column is."""
    parts = [
        *table.present("first name", "given name")[:1],
        *table.present("last name", "surname", "family name")[:1],
    ]
    headers = table.frame.columns
    if (
        len(parts) < 2
        or "learner" in {*options.named, *candidates(headers, {})}
        or ROW_NAMES & set(map(plain, headers))
    ):
        return table
    frame = table.frame.drop(columns=[part.name for part in parts])
    frame.insert(0, "name", (labels(parts[0]) + " " + labels(parts[1]).array).array)
    return replace(table, frame=frame)


def _noting_suspects(table: Table, suspects: list[object]) -> Table:
    note = f"left out {listed(map(repr, suspects), 5)}, which may be covariates or questions"
    return (
        table.noting(Caution(f"{note}: name the items with {option('wide')} to settle it"))
        if suspects
        else table
    )


def _named_columns(options: Options) -> list[str]:
    return [name for name in (options.count, options.points) if isinstance(name, str)]


def _stated_maximum(header: object) -> float:
    found = STATED_MAXIMUM.fullmatch(text) if re.search(r"[/(\[]", text := str(header).strip()) else None
    return float(found[1].replace(",", ".")) if found else np.nan


def _without_titled_rows(table: Table, grid: Grid, options: Options) -> tuple[Table, Grid, np.ndarray]:
    """Less the rows that are no learner's by their titles, and each column's maximum if such a row gives it."""
    titles = grid.take(columns=slice(TITLE_COLUMNS))
    if table.index.dtype == "str":
        titles = Grid.of(table.frame.iloc[:, :TITLE_COLUMNS].reset_index(allow_duplicates=True))

    def titled(pattern: str) -> np.ndarray:
        """A title that many rows have is a label, such as the ability group "average"."""
        found = titles.map(lambda text: text.str.fullmatch(pattern))
        is_first = np.cumsum(titles.map(lambda text: text != ""), axis=1) == 1
        rows = (found & is_first).any(axis=1)
        return rows & (rows.sum() <= max(1, len(rows) // 3))

    maxima, most = titled(MAXIMA_ROW), np.full(grid.codes.shape[1], np.nan)
    marks = outcomes.marks_of(grid.texts).value
    if not maxima.any() and (bare := titled(BARE_MAXIMA_ROW)).any() and not options.key:
        own, highest = marks[grid.codes[bare.argmax()]], np.fmax.reduce(marks[grid.codes], axis=0)
        usable = np.isfinite(own)
        maxima = bare & bool((own == highest)[usable].all() and (own > 1)[usable].any())
        maxima &= ~titled("max") | (not options.points and (own > 1)[usable].sum() > 1)
    if maxima.any():
        most = np.where(np.isfinite(own := marks[grid.codes[maxima.argmax()]]), own, np.nan)
    skipped = {"the maximum marks": maxima, "averages": titled(AVERAGE_ROW) & ~maxima}
    skipped |= {"the key": titled(KEY_ROW), "statistics": titled(SPREAD_ROW)}
    kept = np.ones(len(maxima), bool)
    for what, rows in skipped.items():
        table, kept = table.without(rows[kept], what), kept & ~rows
    return table, grid.take(kept), most


def _averages(grid: Grid) -> np.ndarray:
    """Which of the last rows is the mean or the sum of those above it, whatever it is called."""
    found, marks = np.zeros(len(grid.codes), bool), outcomes.marks_of(grid.texts).value
    for last in range(max(len(found) - 4, 2), len(found)):
        if np.isin(own := marks[grid.codes[last]], (0, 1)).all():
            continue
        above = np.where(np.isfinite(marks), marks, np.nan)[grid.codes[:last]]
        total, count = np.nansum(above, axis=0), (~np.isnan(above)).sum(axis=0)
        mean = total / np.maximum(count, 1)
        is_summary = any(
            (np.abs(own - each) <= 0.0501).all() for each in (mean, total / last, total, 100 * mean)
        )
        # A learner may happen to be average, but not with marks that nobody else has.
        if is_summary and (~(above == own).any(axis=0) & ~np.isin(own, (0, 0.5, 1))).any():
            found[last] = True
            break
    return found


def _row_names(frame: pd.DataFrame, columns: Columns, options: Options) -> object | None:
    """The first column, or else one with a header such as `name`, if it gives each row a name of its own."""
    if options.named.get("learner") == "":
        return None
    chosen = item_columns.named(columns, list(range(frame.shape[1])), options)
    first_names = not columns.are_outcomes[0] and not columns.in_series[0] and not columns.may_be_marks(0)
    for position, name in enumerate(frame.columns):
        names = plain(name) in ROW_NAMES or (position == 0 and first_names)
        if names and position not in chosen and len(Labels.of(frame[name])) == len(frame):
            return name
    return None


def _with_learners(table: Table, names: object | None) -> Table:
    if names is not None:
        return table.adding("learner", table.frame[names].array, names)
    if table.index.name is not None or not pd.api.types.is_integer_dtype(table.index):
        return table.adding("learner", table.index.to_flat_index(), "the index")
    numbers = np.arange(1, len(table.frame) + 1)
    return replace(table.adding("learner", numbers, "the row's number"), local_labels=("learner",))
