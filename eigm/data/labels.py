"""Text labels held as integer codes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from eigm.data.processes import ALONE, Processes
from eigm.errors import DataError

SKILL_JOINER = "~~"
COUNTED_AT_ONCE = 1 << 20  # answers; counting takes a copy of 16 bytes each


def label_text(value: Any) -> str:
    """A cell as a label. A blank is the empty label, and 7.0 is 7, as pandas spells it beside a blank."""
    if isinstance(value, str):
        # Text that looks the same is one label: an accent may be stored apart from its letter.
        return normalize("NFC", value.strip().replace("\N{NO-BREAK SPACE}", " "))
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def skill_components(skill: str) -> list[str]:
    """The single skills in a combination, sorted. A blank skill is one skill."""
    return sorted({part.strip() for part in skill.split(SKILL_JOINER)} - {""}) or [""]


def skill_text(value: Any) -> str:
    """A cell as a skill label, so that `b~~a` and `a~~b` are the same."""
    text = label_text(value)
    return SKILL_JOINER.join(skill_components(text)) if SKILL_JOINER in text else text


def _factorize(cells: Any) -> tuple[np.ndarray, pd.Index]:
    """`pd.factorize`, hashing text once for each run where it comes in runs, as learners usually do."""
    if cells.dtype == "str" and len(cells) > 50_000 and (cells[1:200] == cells[:199]).mean() > 0.8:
        starts = np.r_[0, np.flatnonzero(cells[1:] != cells[:-1]) + 1]
        codes, values = cells.take(starts).factorize()
        return np.repeat(codes.astype(np.int32), np.diff(starts, append=len(cells))), pd.Index(values)
    codes, values = cells.factorize()
    return codes, pd.Index(values)


@dataclass(frozen=True, eq=False)
class Labels:
    """`names[codes]` is each answer's label. Every name is used, in one of the `processes` at least."""

    codes: np.ndarray  # [answers], int32
    names: pd.Index
    processes: Processes = ALONE  # those that share the names

    @classmethod
    def of(cls, column: pd.Series | pd.Index, text: Callable[[Any], str] = label_text) -> Labels:
        """Code a column, with names in order of first appearance."""
        try:
            codes, values = _factorize(column.array)
        except (TypeError, NotImplementedError) as error:
            raise DataError(
                f"column {column.name!r} holds lists or the like, not labels; join skills with {SKILL_JOINER}"
            ) from error
        if pd.api.types.is_integer_dtype(values) and codes.min(initial=0) == 0:
            return cls(codes.astype(np.int32, copy=False), values.astype("str"))
        names = values.tolist()
        if values.dtype == "str" and codes.min(initial=0) == 0:
            tidy = str.strip if text is label_text and "".join(names).isascii() else text
            if names == list(map(tidy, names)):
                return cls(codes.astype(np.int32, copy=False), values)
        names = list(map(text, names))
        if codes.min(initial=0) < 0:
            names.append("")  # a missing cell's code, -1, points here
        merged, distinct = pd.factorize(pd.Index(names, dtype="str"))
        return cls(merged.astype(np.int32)[codes], distinct)

    @classmethod
    def blank(cls, size: int, processes: Processes = ALONE) -> Labels:
        return cls(np.zeros(size, np.int32), pd.Index([""], dtype="str"), processes)

    def __len__(self) -> int:
        return len(self.names)

    def take(self, answers: np.ndarray | slice) -> Labels:
        """Some answers' labels, less the names that they do not use."""
        codes = self.codes[answers]
        used = np.zeros(len(self), bool)
        used[codes] = True
        return Labels((np.cumsum(used, dtype=np.int32) - 1)[codes], self.names[used])

    @classmethod
    def joined(cls, parts: Sequence[Labels]) -> Labels:
        """The answers of each part, one part after another."""
        names = parts[0].names.append([part.names for part in parts[1:]]).unique()
        return cls(np.concatenate([part.codes_in(names) for part in parts]), names)

    def codes_in(self, names: pd.Index) -> np.ndarray:
        """Each answer's position in `names`, or `len(names)` for a label that is not there."""
        if names is self.names:
            return self.codes
        position = names.get_indexer(self.names)
        return np.where(position < 0, len(names), position).astype(np.int32)[self.codes]

    def text(self) -> pd.Index:
        return self.names.take(self.codes)

    def counts(self, weights: np.ndarray | None = None) -> np.ndarray:
        """For each name, the number of its answers or the sum of their weights, in all processes."""
        step = max(COUNTED_AT_ONCE, len(self))
        runs = (slice(first, first + step) for first in range(0, len(self.codes) or 1, step))
        parts = (
            np.bincount(self.codes[run], None if weights is None else weights[run], len(self)) for run in runs
        )
        return self.processes.sum(reduce(np.add, parts))

    def components(self) -> Labels:
        """For skills: the single skills of each answer, `[answers, most]`, with -1 where it has fewer."""
        parts = [skill_components(name) for name in self.names.tolist()]
        single = Labels.of(pd.Index([part for some in parts for part in some], dtype="str"))
        sizes = np.array([len(some) for some in parts])
        codes = np.full((len(parts), sizes.max()), -1, np.int32)
        codes[np.arange(sizes.max()) < sizes[:, None]] = single.codes
        return Labels(codes[self.codes], single.names)
