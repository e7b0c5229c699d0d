"""The files of knowledge-tracing code that give each learner a few lines, with a cell for each answer."""

import re

import pandas as pd

from eigm.errors import DataError, counted

# What the lines after a learner's first hold. The first has the count of answers, or in pyKT `learner,count`.
LINES = (
    ("questions", "responses"),
    ("questions", "concepts", "responses"),
    ("questions", "concepts", "responses", "timestamps", "usetimes"),
)
START = re.compile(rb"\s*(?:[^\r\n,;\t]+[,;\t])?\d+[,;\t ]*[\r\n]")
ABSENT = ["NA"]


def read_sequences(text: bytes) -> pd.DataFrame | None:
    """A row for each learner, with lists for cells. None if the file does not open as such a one does."""
    has_separators = re.search(rb"[,;\t]", text)
    lines = {
        number: re.split(r"[,;\t]" if has_separators else " +", filled)
        for number, line in enumerate(text.decode().splitlines(), 1)
        if (filled := line.strip(",;\t "))
    }
    rows, numbers = list(lines.values()), list(lines)
    names = next((own for own in LINES if _opens_with(rows, own)), None)
    if names is None:
        return None
    records: dict[int, dict[str, object]] = {}
    for first in range(0, len(rows), len(names) + 1):
        head, *own = rows[first : first + len(names) + 1]
        if len(own) < len(names):
            raise DataError(f"the file ends within the learner of line {numbers[first]}, so it is cut short")
        for number, cells in zip(numbers[first + 1 :], own, strict=False):
            if cells != ABSENT and str(len(cells)) != head[-1].strip():
                raise DataError(
                    f"line {number} has {counted(len(cells), 'cell')}, and line {numbers[first]} "
                    f"announces {head[-1][:20]!r} answers; make them agree"
                )
        learner = head[0] if len(head) > 1 else len(records) + 1
        given = {name: cells for name, cells in zip(names, own, strict=True) if cells != ABSENT}
        records[numbers[first]] = {"uid": learner, **given}
    return pd.DataFrame(list(records.values()), list(records))


def _opens_with(rows: list[list[str]], names: tuple[str, ...]) -> bool:
    """Whether the first learner has these lines, and then the file ends or the next learner starts."""
    head, own, after = rows[0], rows[1 : len(names) + 1], rows[len(names) + 1 : len(names) + 3]
    if len(own) < len(names) or (len(head) > 1) != (names == LINES[-1]):
        return False
    if len(head) > 1 and {len(row) for row in rows[:100]} == {2}:  # a table of two columns
        return False
    outcomes = own[names.index("responses")]
    follows = not after or (len(after[0]) == len(head) and after[0][-1].strip().isdecimal())
    return (
        follows
        and str(len(outcomes)) == head[-1].strip()
        and {cell.strip() for cell in outcomes} <= {"0", "1"}
    )
