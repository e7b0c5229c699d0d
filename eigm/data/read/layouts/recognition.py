"""Which layout a table has."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from eigm.data.read import checks
from eigm.data.read.layouts import assistments, canvas, datashop, forms, games, gradebook, moodle, sequences
from eigm.data.read.layouts.item_columns import is_total
from eigm.data.read.layouts.marks import counts_in
from eigm.data.read.options import Options
from eigm.data.read.table import Table
from eigm.data.roles import REQUIRED, candidates

Layout = Callable[[Table, Options], Table | None]  # None for a table that it does not know

EXPORTS: tuple[Layout, ...] = (
    datashop.as_datashop,
    assistments.as_assistments,
    games.as_games,
    sequences.as_sequences,
    moodle.as_moodle,
    canvas.as_canvas,
    forms.as_forms,
)


def is_header(row: Sequence[str], options: Options) -> bool:
    """Whether a file's row names the columns of answers, as opposed to being a title."""
    options = options.for_headers(row)
    found = candidates(row, options.named).keys() | {
        role for role, name in options.named.items() if name == ""
    }
    if found >= set(REQUIRED) and len(found) > sum(name == "" for name in options.named.values()):
        return True
    if not options.needs_outcomes and found >= {"learner"} and found & {"item", "skill", "difficulty"}:
        return True
    return datashop.is_header(row) or moodle.is_header(row) or games.players_in(row, options) is not None


def with_a_row_an_answer(table: Table, options: Options) -> Table:
    if any(table.frame.index.names):
        table = _with_index_as_columns(table, options)
    if table.is_workbook:
        _check_calculated(table, options)
    layouts = (*(() if options.said("wide") else EXPORTS), gradebook.as_gradebook)
    found = next((own for layout in layouts if (own := layout(table, options)) is not None), table)
    if options.count and found.layout not in ("matrix", "quiz"):
        rows = np.repeat(np.arange(len(found.frame)), counts_in(found, options.count))
        return replace(found.repeating(rows), repeats="never")
    return found


def _with_index_as_columns(table: Table, options: Options) -> Table:
    """Levels of the index may play the roles that no column does."""
    frame = table.frame
    played = candidates(frame.columns, options.named)
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    for role, names in candidates(levels, options.named).items():
        if role not in played:
            frame = frame.assign(**{str(name): frame.index.get_level_values(name) for name in names})
    return replace(table, frame=frame)


def _check_calculated(table: Table, options: Options) -> None:
    """A formula without its value matters only in a column that may be read."""
    headers = table.frame.columns
    if gradebook.may_be_matrix(headers.tolist(), options):
        used = [not is_total(name) for name in headers]
    else:
        used = headers.isin([name for some in candidates(headers, options.named).values() for name in some])
    checks.check_calculated(table.frame.loc[:, used])
