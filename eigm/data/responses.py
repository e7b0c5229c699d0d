"""A log of answers, sorted into each learner's sequence."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pandas as pd

from eigm.data.labels import Labels
from eigm.data.roles import ROLES, find_column
from eigm.errors import DataError

LABEL_ROLES = ("learner", "item", "skill")
_PER_ANSWER = (*ROLES, "table_row")


@dataclass(frozen=True, eq=False, repr=False)
class Responses:
    """Answers as `eigm.read` understood them.

    The arrays have one entry an answer, learner by learner and in each learner's order. Results are
    reported for *rows*: `answer_of_row` gives the answer of each label in `index`. Several rows may share an
    answer, and an answer that no row points to is history: it informs predictions and is not reported.
    """

    learner: Labels
    correct: np.ndarray  # NaN where blank
    table: pd.DataFrame  # the source's columns
    table_row: np.ndarray  # each answer's position in `table`
    index: pd.Index
    answer_of_row: np.ndarray
    item: Labels | None = None
    skill: Labels | None = None
    difficulty: np.ndarray | None = None  # logits, NaN where unknown
    order: np.ndarray | None = None
    time: np.ndarray | None = None  # dates are in days
    roles: Mapping[str, object] = field(default_factory=dict)  # role -> the source's column
    notes: tuple[str, ...] = ()  # rows that were merged or skipped

    def __len__(self) -> int:
        """The number of rows that results are reported for."""
        return len(self.index)

    @property
    def size(self) -> int:
        """The number of answers, history included."""
        return len(self.correct)

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each learner's answers begin, and at the end their number: `[learners + 1]`."""
        return np.searchsorted(self.learner.codes, np.arange(len(self.learner) + 1, dtype=np.int32))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @cached_property
    def reported(self) -> np.ndarray:
        """Whether each answer has a row of its own, as opposed to being history."""
        reported = np.zeros(self.size, bool)
        reported[self.answer_of_row] = True
        return reported

    @property
    def iteration(self) -> np.ndarray:
        """Each answer's number among its learner's, from 1. A blank has the number of the next answer."""
        answered = ~np.isnan(self.correct)
        earlier = np.cumsum(answered) - answered
        return earlier - np.repeat(earlier[self.starts[:-1]], self.lengths) + 1

    @cached_property
    def skill_or_blank(self) -> Labels:
        """The skills. Without a skill column, all answers share the blank one."""
        return self.skill or Labels.blank(self.size)

    def column(self, name: str) -> pd.Series:
        """A role or any other column, one entry an answer, labelled by the source's rows."""
        held = getattr(self, name) if name in ROLES else None
        if held is not None:
            values = held.text() if isinstance(held, Labels) else held
            return pd.Series(values, self.table.index[self.table_row], name=name)
        return self.table[find_column(self.table.columns, name, "this use")].take(self.table_row)

    def to_frame(self) -> pd.DataFrame:
        """The reported rows, with each role under its own name, followed by the other columns."""
        roles = [role for role in ROLES if getattr(self, role) is not None]
        others = [name for name in self.table if name not in self.roles.values() and name not in roles]
        known = pd.DataFrame({role: self.column(role).array for role in roles})
        rest = self.table[others].take(self.table_row).reset_index(drop=True)
        return pd.concat([known, rest], axis=1).take(self.answer_of_row).set_axis(self.index)

    def beside(self, results: pd.DataFrame) -> pd.DataFrame:
        """The source's rows as they were read, followed by their results, which replace columns of the same name."""
        return self.table.loc[self.index].assign(**{name: results[name].to_numpy() for name in results})

    def in_order(self) -> Responses:
        """Sorted by learner, then by `order`, else `time`. Ties keep their place."""
        key = self.order if self.order is not None else self.time
        step = np.diff(self.learner.codes)
        order = None if (step >= 0).all() else stable_order(self.learner.codes)
        if key is not None:
            same = step == 0 if order is None else np.diff(self.learner.codes[order]) == 0
            if (same & (np.diff(key if order is None else key[order]) < 0)).any():
                by_key = stable_order(pd.factorize(key, sort=True)[0])
                order = by_key[stable_order(self.learner.codes[by_key])]
        if order is None:
            return self
        position = np.empty(self.size, np.int32)
        position[order] = np.arange(self.size, dtype=np.int32)
        moved = {
            name: held.reorder(order) if isinstance(held, Labels) else held[order]
            for name, held in self._per_answer().items()
        }
        return replace(self, **moved, answer_of_row=position[self.answer_of_row])

    def select(self, keep: np.ndarray) -> Responses:
        """The answers where `keep` is true, with their rows."""
        if keep.all():
            return self
        rows = keep[self.answer_of_row]
        position = np.cumsum(keep, dtype=np.int32) - 1
        return self._take(np.flatnonzero(keep), self.index[rows], position[self.answer_of_row[rows]])

    def reporting(self, keep: np.ndarray) -> Responses:
        """The same answers, with those where `keep` is false turned into history."""
        rows = keep[self.answer_of_row]
        return replace(self, index=self.index[rows], answer_of_row=self.answer_of_row[rows])

    def for_fitting(self) -> Responses:
        """The log's own answers that have an outcome."""
        keep = self.reported & ~np.isnan(self.correct)
        if not keep.any():
            raise DataError("there is nothing to fit: no row has an outcome")
        return self.select(keep)

    def after(self, history: Responses) -> Responses:
        """This log with `history` merged in by `order` or `time` (failing both, before it)."""
        old, new = history._per_answer(), self._per_answer()
        new["table_row"] = self.table_row + len(history.table)
        merged: dict[str, Any] = {"order": None, "time": None}
        for name in old.keys() | new.keys():
            if name in merged and not (name in old and name in new):
                continue
            first, second = old.get(name, history._blank(name)), new.get(name, self._blank(name))
            merged[name] = first.followed_by(second) if name in LABEL_ROLES else np.r_[first, second]
        table = pd.concat([part.loc[:, ~part.columns.duplicated()] for part in (history.table, self.table)])
        return replace(
            self, **merged, table=table, answer_of_row=self.answer_of_row + history.size
        ).in_order()

    def blocks(self, most: int) -> Iterator[Responses]:
        """Runs of whole learners with about equal numbers of answers, `most` or so at a time."""
        if self.size <= most:
            yield self
            return
        marks = np.linspace(0, self.size, -(-self.size // most) + 1)
        for first, last in pairwise(np.unique(self.starts[np.searchsorted(self.starts, marks)])):
            yield self._take(slice(first, last), self.index[:0], self.answer_of_row[:0])

    def sequences(self) -> tuple[np.ndarray, np.ndarray]:
        """Each answer's learner-skill sequence, numbered by first appearance, and its place in it from 0."""
        sequence = pair_codes(self.learner.codes, self.skill_or_blank.codes)
        lengths = np.bincount(sequence)
        place = np.empty(self.size, np.int32)
        place[stable_order(sequence)] = np.arange(self.size) - np.repeat(
            np.cumsum(lengths) - lengths, lengths
        )
        return sequence, place

    def split(
        self, by: Literal["learner", "time", "tail"] = "learner", test: float = 0.2, seed: int = 0
    ) -> tuple[Responses, Responses]:
        """Hold out a share of the log, and return `(train, test)`.

        `by="learner"` holds out whole learners at random, `"time"` each learner's last answers, and `"tail"`
        the end of each learner-skill sequence. With the last two, `test` carries the rest as its history.
        """
        if not 0 < test < 1:
            raise ValueError(f"test is the share to hold out, between 0 and 1, not {test}")
        if by == "learner":
            count = min(max(int(test * len(self.learner) + 0.5), 1), len(self.learner) - 1)
            held = self.shuffled_learners(seed) < count
        elif by in ("time", "tail"):
            sequence, place = (replace(self, skill=None) if by == "time" else self).sequences()
            lengths = np.bincount(sequence)
            held = place >= (lengths - np.floor(test * lengths + 0.5 + 1e-9))[sequence]
        else:
            raise ValueError(f"by is 'learner', 'time' or 'tail', not {by!r}")
        if not (held & self.reported).any() or not (~held & self.reported).any():
            raise DataError(f"the log is too small to hold out {test:.0%} by {by}: one part would be empty")
        return self.select(~held), self.select(held) if by == "learner" else self.reporting(held)

    def shuffled_learners(self, seed: int) -> np.ndarray:
        """Each answer's learner's place in a random order, which does not depend on the order of rows."""
        place = np.empty(len(self.learner), np.int32)
        place[self.learner.names.argsort()] = np.random.default_rng(seed).permutation(len(place))
        return place[self.learner.codes]

    def __repr__(self) -> str:
        own = int(self.reported.sum())
        counts = [_count(own, "answer")]
        counts += [_count(len(held), role) for role in LABEL_ROLES if (held := getattr(self, role))]
        if blank := int(np.isnan(self.correct[self.reported]).sum()):
            counts.append(f"{blank:,} without an outcome")
        if own < self.size:
            counts.append(f"{self.size - own:,} more answers as history")
        columns = ", ".join(f"{role}={column!r}" for role, column in self.roles.items())
        return "; ".join([", ".join(counts), *self.notes]) + f"\ncolumns: {columns}"

    def _per_answer(self) -> dict[str, Any]:
        return {name: held for name in _PER_ANSWER if (held := getattr(self, name)) is not None}

    def _blank(self, name: str) -> Labels | np.ndarray:
        return Labels.blank(self.size) if name in LABEL_ROLES else np.full(self.size, np.nan)

    def _take(self, answers: np.ndarray | slice, index: pd.Index, answer_of_row: np.ndarray) -> Responses:
        taken = {
            name: held.take(answers) if isinstance(held, Labels) else held[answers]
            for name, held in self._per_answer().items()
        }
        return replace(self, **taken, index=index, answer_of_row=answer_of_row, notes=())


def pair_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A code for each distinct pair, in order of first appearance."""
    return pd.factorize(first.astype(np.int64) * (int(second.max()) + 2) + second)[0]


def stable_order(codes: np.ndarray) -> np.ndarray:
    """A stable argsort of small non-negative integers, as one plain sort, which NumPy vectorises."""
    keys = (codes.astype(np.int64) << 32) | np.arange(len(codes))
    keys.sort()
    keys &= 0xFFFFFFFF
    return keys


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
