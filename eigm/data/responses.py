"""A log of answers, sorted into each learner's sequence."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np
import pandas as pd

from eigm.data.clocks import check_alike, check_one_unit
from eigm.data.columns import coded
from eigm.data.columns.frames import with_distinct_headers
from eigm.data.labels import Labels
from eigm.data.overlap import check_one_sequence
from eigm.data.processes import ALONE, Processes
from eigm.data.roles import KEYS, LABEL_ROLES, ROLES, find_column
from eigm.data.threads import each_column
from eigm.errors import DataError, counted

AS_READ = "read by eigm"  # marks a frame whose marks and ratings must not be converted a second time
IN_ORDER = "in order"  # as that mark's value, it also says that each row is one answer, in its true order
SORTED_AT_ONCE = 1 << 18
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
    table: pd.DataFrame  # the source's columns, with each row labelled as messages name it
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
    source_row: np.ndarray | None = None  # each row's position in `table`, where rows share answers
    dated: Mapping[str, bool] = field(default_factory=dict)  # for `order` and `time`, whether they were dates
    doubts: Mapping[object, str] = field(default_factory=dict)  # column -> a number with two readings
    reading: Mapping[str, Any] = field(default_factory=dict)  # how it was read, as JSON for a fit to keep
    processes: Processes = ALONE  # those that hold the rest of the log, while a shard is fitted

    def __len__(self) -> int:
        """The number of rows that results are reported for."""
        return len(self.index)

    @property
    def size(self) -> int:
        """The number of answers, history included."""
        return len(self.correct)

    @property
    def total_answers(self) -> int:
        """The number of answers in all processes."""
        return int(self.processes.sum(self.size))

    @property
    def total_learners(self) -> int:
        return int(self.processes.sum(len(self.learner)))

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
        return self.skill or Labels.blank(self.size, self.processes)

    def tied(self, key: np.ndarray) -> np.ndarray:
        """Whether each answer has the learner and the `key` of the one before."""
        codes = self.learner.codes
        return np.r_[False, (codes[1:] == codes[:-1]) & (key[1:] == key[:-1])]

    @property
    def key(self) -> str | None:
        """The role that puts each learner's answers in order, if any does."""
        return next((role for role in KEYS if getattr(self, role) is not None), None)

    def column(self, name: str) -> pd.Series:
        """A role or any other column, one entry an answer, labelled by the source's rows."""
        held = getattr(self, name) if name in ROLES else None
        if held is not None:
            values = held.text() if isinstance(held, Labels) else held
            return pd.Series(values, self.table.index[self.table_row], name=name)
        found = find_column(self.table.columns, name, "this use")
        return coded.spelled(coded.taken(self.table[found], self.table_row))

    def first_row(self, answers: np.ndarray) -> Any:
        """The label of the source's first row among the answers that are marked, for a message."""
        return self.table.index[self.table_row[answers].min()]

    def table_of_answers(self, names: Sequence[object]) -> pd.DataFrame:
        """Some of the source's columns, one row an answer."""
        return coded.rows_of(self.table.loc[:, ~self.table.columns.duplicated()][list(names)], self.table_row)

    def to_frame(self) -> pd.DataFrame:
        """The reported rows, with each role under its own name, followed by the other columns."""
        roles = [role for role in ROLES if getattr(self, role) is not None]
        others = ~self.table.columns.isin([*self.roles.values(), *roles])
        known = pd.DataFrame({role: self.column(role).array for role in roles})
        parts = known.take(self.answer_of_row), coded.rows_of(self.table.loc[:, others], self.source_rows())
        frame = pd.concat([part.reset_index(drop=True) for part in parts], axis=1).set_axis(self.index)
        frame.attrs[AS_READ] = True
        return frame

    def source_rows(self) -> np.ndarray:
        """Each row's position in `table`."""
        return self.table_row[self.answer_of_row] if self.source_row is None else self.source_row

    def beside(self, results: pd.DataFrame, rows: slice = slice(None)) -> pd.DataFrame:
        """The source's rows as they were read, followed by `results`, which replace their namesakes."""
        positions = (
            self.table_row[self.answer_of_row[rows]] if self.source_row is None else self.source_row[rows]
        )
        table = coded.rows_of(self.table, positions).set_axis(self.index[rows])
        table = table.loc[:, ~table.columns.isin(results.columns)]
        return table.assign(**{name: results[name].to_numpy() for name in results})

    def select(self, keep: np.ndarray) -> Responses:
        """The answers where `keep` is true, with their rows."""
        if keep.all():
            return self
        position = np.cumsum(keep, dtype=np.int32) - 1
        own = self.reporting(keep)
        return own._take(np.flatnonzero(keep), answer_of_row=position[own.answer_of_row])

    def rearranged(self, order: np.ndarray) -> Responses:
        """The same answers in another `order`, which must keep the learners in theirs."""
        position = np.empty(self.size, np.int32)
        position[order] = np.arange(self.size, dtype=np.int32)
        return replace(self._take(order, answer_of_row=position[self.answer_of_row]), notes=self.notes)

    def noting(self, note: str) -> Responses:
        return replace(self, notes=(*self.notes, note))

    def reporting(self, keep: np.ndarray) -> Responses:
        """The same answers, with those where `keep` is false turned into history."""
        rows = keep[self.answer_of_row]
        return replace(
            self,
            index=self.index[rows],
            answer_of_row=self.answer_of_row[rows],
            source_row=None if self.source_row is None else self.source_row[rows],
        )

    def for_fitting(self) -> Responses:
        """The log's own answers that have an outcome."""
        keep = self.reported & ~np.isnan(self.correct)
        if not keep.any():
            raise DataError("there is nothing to fit: no row has an outcome")
        return self.select(keep)

    def after(self, history: Responses) -> Responses:
        """This log with `history` merged in by `order` or `time` (failing both, before it)."""
        log = joined({"the history": history.reporting(np.zeros(history.size, bool)), "the log": self})
        check_one_sequence(log, log.table_row >= len(history.table), "the history and the log")
        return replace(log, index=self.index)

    def blocks(self, most: int) -> Iterator[Responses]:
        """Runs of whole learners with about equal numbers of answers, `most` or so at a time."""
        if self.size <= most and self.processes.count == 1:
            yield self
            return
        for first, last in _runs(self.starts, most):
            yield self._take(
                slice(first, last),
                index=self.index[:0],
                answer_of_row=self.answer_of_row[:0],
                source_row=None,
                processes=ALONE,
            )

    def sequences(self) -> tuple[np.ndarray, np.ndarray]:
        """Each answer's learner-skill sequence, numbered by first appearance, and its place in it from 0."""
        return self._sequences

    @cached_property
    def _sequences(self) -> tuple[np.ndarray, np.ndarray]:
        sequence, place = np.empty((2, self.size), np.int32)
        skill, runs = self.skill_or_blank.codes, [slice(*ends) for ends in _runs(self.starts, SORTED_AT_ONCE)]

        def number(_: str, run: slice) -> int:
            own = sequence[run] = pair_codes(self.learner.codes[run], skill[run])
            place[run] = earlier_alike(own)
            return int(own.max()) + 1

        counts = each_column(number, {str(run): run for run in runs}, self.size * (len(runs) > 1)).values()
        for run, earlier in zip(runs[1:], accumulate(counts), strict=False):
            sequence[run] += earlier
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
        names = self.processes.union(self.learner.names)
        place = np.empty(len(names), np.int32)
        place[names.argsort()] = np.random.default_rng(seed).permutation(len(place))
        return place[self.learner.codes_in(names)]

    def __repr__(self) -> str:
        own = int(self.reported.sum())
        counts = [counted(own, "answer")]
        counts += [counted(len(held), role) for role in LABEL_ROLES if (held := getattr(self, role))]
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

    def _take(self, answers: np.ndarray | slice, **rows: Any) -> Responses:
        taken: dict[str, Any] = {
            name: held.take(answers) if isinstance(held, Labels) else held[answers]
            for name, held in self._per_answer().items()
        }
        return replace(self, **taken, **rows, notes=())


def put_in_order(columns: dict[str, Any]) -> None:
    """Sort a log's columns by learner, then by `order`, else `time`. Ties keep their place.

    Each column is replaced as soon as it is sorted, so that a long log is never held twice. Without `table_row`
    and `answer_of_row`, the answers are the table's rows, and both are added.
    """
    learner, size = columns["learner"], len(columns["correct"])
    order = _sequence_order(learner, next((columns[k] for k in KEYS if columns.get(k) is not None), None))
    if order is None:
        if "table_row" not in columns:
            columns["table_row"] = columns["answer_of_row"] = np.arange(size, dtype=np.int32)
        return

    def move(name: str, _: None) -> None:
        held: Any = columns.get(name)
        if name == "answer_of_row":
            position = np.empty(size, np.int32)
            position[order] = np.arange(size, dtype=np.int32)
            columns[name] = position if held is None else position[held]
        elif name == "learner":
            columns[name] = Labels(np.repeat(np.arange(len(held), dtype=np.int32), held.counts()), held.names)
        elif held is not None:
            columns[name] = Labels(held.codes[order], held.names) if isinstance(held, Labels) else held[order]

    each_column(move, dict.fromkeys([*_PER_ANSWER, "answer_of_row"]), size)
    columns.setdefault("table_row", order)


def _sequence_order(learner: Labels, key: np.ndarray | None) -> np.ndarray | None:
    """The answers in each learner's sequence, or None if they are in it already."""
    codes = learner.codes
    order = None if _ascends(codes) else stable_order(codes).astype(np.int32)
    if key is None or _ascends(key):
        return order
    starts = (
        np.searchsorted(codes, np.arange(len(learner) + 1, dtype=np.int32))
        if order is None
        else np.r_[0, np.cumsum(learner.counts())]
    )
    for first, last in _runs(starts, SORTED_AT_ONCE):
        own = slice(first, last) if order is None else order[first:last]
        grouped, keys = codes[own], key[own]
        if ((keys[1:] < keys[:-1]) & (grouped[1:] == grouped[:-1])).any():
            order = np.arange(len(codes), dtype=np.int32) if order is None else order
            by_key = stable_order(pd.factorize(keys, sort=True)[0])
            order[first:last] = order[first:last][by_key[stable_order(grouped[by_key])]]
    return order


def _runs(starts: np.ndarray, most: int) -> Iterator[tuple[int, int]]:
    """The bounds of runs of whole learners, with about equal numbers of answers, `most` or so at a time."""
    marks = np.linspace(0, starts[-1], -(-starts[-1] // most) + 1)
    return pairwise(np.unique(starts[np.searchsorted(starts, marks)]).tolist())


def joined(named: dict[str, Responses]) -> Responses:
    """Several logs as one, merged by `order` or `time` where all have it, and otherwise one after another.

    The logs are taken out of `named`, so that each of their columns can be freed once it is joined.
    """
    roles = [
        r for r in ROLES if (all if r in KEYS else any)(getattr(log, r) is not None for log in named.values())
    ]
    for role in roles:
        check_alike(role, {name: log.dated.get(role) for name, log in named.items()})
    check_one_unit({name: log.reading.get("time") for name, log in named.items()})
    shared = any(log.source_row is not None for log in named.values())
    parts = [_fields(named.pop(name), roles, shared) for name in list(named)]
    table_starts = np.cumsum([0, *(len(part["table"]) for part in parts)])
    answer_starts = np.cumsum([0, *(len(part["correct"]) for part in parts)])

    def taken(name: str) -> list[Any]:
        return [part.pop(name) for part in parts]

    def shifted(name: str, starts: np.ndarray) -> np.ndarray:
        return np.concatenate([held + int(start) for held, start in zip(taken(name), starts, strict=False)])

    merged: dict[str, Any] = {"table": coded.one_below_another(taken("table"))}
    merged |= {
        role: (Labels.joined if role in LABEL_ROLES else np.concatenate)(taken(role)) for role in roles
    }
    merged["table_row"] = shifted("table_row", table_starts)
    merged["answer_of_row"] = shifted("answer_of_row", answer_starts)
    merged["source_row"] = shifted("source_row", table_starts) if shared else None
    put_in_order(merged)
    merged["index"] = pd.RangeIndex(len(merged["answer_of_row"]))
    merged["dated"] = {role: kind for own in taken("dated") for role, kind in own.items() if role in roles}
    merged["doubts"] = {name: cell for own in taken("doubts") for name, cell in own.items()}
    return Responses(**{name: held for name, held in parts[-1].items() if name not in ROLES} | merged)


def _fields(log: Responses, roles: Sequence[str], with_source_rows: bool) -> dict[str, Any]:
    """A log's fields by name, with blanks for the roles that it lacks."""
    own = {each.name: getattr(log, each.name) for each in fields(log)}
    own |= {role: log._blank(role) for role in roles if own[role] is None}
    own["table"] = with_distinct_headers(log.table)
    return own | {"source_row": log.source_rows() if with_source_rows else None}


def _ascends(values: np.ndarray) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def pair_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A code for each distinct pair, in order of first appearance."""
    return pd.factorize(first.astype(np.int64) * (int(second.max()) + 2) + second)[0]


def places_in_runs(lengths: np.ndarray) -> np.ndarray:
    """Counting from 0 within consecutive runs."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def earlier_alike(codes: np.ndarray) -> np.ndarray:
    """For each code, how often it has come before."""
    counts = np.empty(len(codes), np.int64)
    counts[stable_order(codes)] = places_in_runs(np.bincount(codes))
    return counts


def stable_order(codes: np.ndarray) -> np.ndarray:
    """A stable argsort of small non-negative integers, as one plain sort, which NumPy vectorises."""
    keys = np.left_shift(codes, 32, dtype=np.int64)
    keys |= np.arange(len(codes), dtype=np.uint32)
    keys.sort()
    keys &= 0xFFFFFFFF
    return keys
