"""A fit's step applied to the slots in a `Store`: for one answer, for a batch, or for supposed answers."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from eigm.contract.estimates import Estimates
from eigm.contract.rows import Row, difficulties_in, encode, labels_in
from eigm.contract.step import Block
from eigm.data.labels import Labels
from eigm.data.lanes import Lanes
from eigm.data.responses import Responses
from eigm.errors import DataError, warn_of_data
from eigm.scoring.arrival import waves
from eigm.scoring.item_learning import learning_items
from eigm.scoring.keywords import LEAST_WIDTH, Answer, Keywords, outcome_of, width_for
from eigm.scoring.live_step import NOT_FINITE, Advance, Step
from eigm.scoring.scorer import Scorer
from eigm.scoring.slots import Tables
from eigm.scoring.store import SHARED, Store, Taken, key_for
from eigm.scoring.tracing import cells_of

MOST_REMEMBERED = 1 << 14  # answers that are kept ready, for each set of keywords
MOST_SPELLINGS = 64
MOST_SUPPOSED = 1 << 24  # numbers in the copies of slots that are held at once

_STEPS: WeakKeyDictionary[Estimates, dict[tuple[bool, int], Step]] = WeakKeyDictionary()


class Ready(NamedTuple):
    """An answer that waits only for its learner."""

    y: float
    advance: Advance
    keys: list[str]  # of the slots that it names
    columns: Mapping[str, Any]  # those that were read or implied, under their own names


class Follower:
    def __init__(self, fit: Estimates, learn_items: bool) -> None:
        self.scorer = self.stepping = Scorer(fit)
        if learn_items:
            self.stepping = learning_items(fit)
        self.keywords, self.learn_items = Keywords(self.stepping), learn_items
        self._steps = _STEPS.setdefault(fit, {})  # a fit's trackers share their code
        self.layout = self._step(LEAST_WIDTH).layout
        self.sizes = self.layout.sizes | {"seen": 1, "answer": 1 + len(self.layout.columns)}
        self._warned_of_replay = False
        self._readers: dict[tuple[str, ...], Any] = {}

    def _step(self, width: int) -> Step:
        if (key := (self.learn_items, width)) not in self._steps:
            self._steps[key] = Step(self.stepping.step, self.stepping.inputs, self.stepping.values, width)
        return self._steps[key]

    # One answer. Each call and look-up here is a measurable share of its cost.

    def ready(self, correct: Any, columns: Mapping[str, Any]) -> Ready:
        try:
            ready, pick = self._readers[tuple(columns)]
            return ready(correct, *pick(columns))
        except (KeyError, TypeError):  # new keywords, or a value that cannot be remembered
            ready, pick = self._reader(tuple(columns))
            return ready.__wrapped__(correct, *pick(columns))

    def _reader(self, keywords: tuple[str, ...]) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
        """What makes an answer ready from its outcome and the values that are read, and what picks those."""
        spelling = self.keywords.spelling(keywords)
        names = list(spelling.values())

        @lru_cache(MOST_REMEMBERED, typed=True)
        def ready(correct: float, *values: Any) -> Ready:
            y, answer = outcome_of(correct), self.keywords.read(dict(zip(spelling, values, strict=False)))
            return self._prepared(y, answer)

        if len(self._readers) >= MOST_SPELLINGS:
            self._readers.clear()
        # Given one name, `itemgetter` would return no tuple.
        pick = itemgetter(*names, *names[: len(names) == 1]) if names else lambda _: ()
        self._readers[keywords] = ready, pick
        return ready, pick

    def _prepared(self, y: float, answer: Answer, checked: bool = True) -> Ready:
        keys = {kind: [key_for(kind, label) for label in labels] for kind, labels in answer.labels.items()}
        advance = self._step(answer.width).prepare([y, *answer.inputs], keys, checked)
        return Ready(y, advance, [key for own in keys.values() for key in own], answer.columns)

    def unanswered(self) -> dict[str, float]:
        """The trace row of a learner of whom nothing is known."""
        return self._prepared(math.nan, self.keywords.read({}, complete=False), checked=False).advance({}, {})

    def take(self, store: Store, learner: str, ready: Ready, answer_id: str) -> dict[str, float]:
        """The answer's trace row. With an id that the learner has used, it is that of the first time."""
        own = store.owners.get(learner, {})
        if answer_id and (earlier := own.get(key := key_for("answer", answer_id))):
            return dict(zip(self.layout.columns, np.frombuffer(earlier)[1:].tolist(), strict=True))
        row = ready.advance(own, store.owners[SHARED])
        if answer_id and not math.isnan(ready.y):
            own[key] = np.array([1.0, *row.values()]).tobytes()
        if own:
            store.owners[learner] = own
        return row

    def replay(self, store: Store, answers: Iterable[Taken]) -> None:
        """Take answers that were first taken under another fit. They have taught the items all that they can."""
        for learner, correct, answer_id, columns in answers:
            scratch = Store(self.sizes)
            scratch.owners = {learner: store.owners.setdefault(learner, {})}
            scratch.owners[SHARED] = ChainMap({}, store.owners[SHARED])  # type: ignore[assignment]
            try:
                self.take(scratch, learner, self.ready(correct, columns), answer_id)
            except DataError as error:
                # An answer from before a column was logged must not lock its learner out.
                with suppress(DataError):
                    self.take(scratch, learner, self._in_part(correct, columns), answer_id)
                if not self._warned_of_replay:
                    self._warned_of_replay = True
                    warn_of_data(
                        f"this fit cannot read all of a stored answer of {learner!r} ({error}). Such answers count "
                        "with usual values in its place, or not at all if they lack a time that the model needs"
                    )

    def _in_part(self, correct: float, columns: Mapping[str, Any]) -> Ready:
        given = self.keywords.readable(columns)
        if self.stepping.needs("difficulty") and given.get("difficulty") is None:
            given["difficulty"] = self.scorer.bank.typical[:, -1].mean()
        with suppress(DataError):  # for an item of several skills
            return self._prepared(correct, self.keywords.read(given, complete=False))
        return self._prepared(correct, self.keywords.read(given | {"item": None}, complete=False))

    # Many answers. Their logs must be `as_tracked`.

    def as_tracked(self, log: Responses) -> Responses:
        """The log as fitted, with the difficulties that its items imply."""
        log, implied = self.scorer.as_fitted(log), self.scorer.implied_difficulties
        if (
            log.item is None
            or np.isnan(found := np.r_[implied, np.nan][log.item.codes_in(implied.index)]).all()
        ):
            return log
        given = difficulties_in(log)
        return replace(log, difficulty=np.where(np.isnan(given), found, given))

    def _laid_out(
        self, log: Responses, store: Store, inputs: Any
    ) -> tuple[Step, Block, Tables, dict[str, Any]]:
        """The step, the cells, the tables of the slots that they name, and those slots' owners and labels."""
        rows, width = encode(log, inputs, self.stepping.context), LEAST_WIDTH
        for name, each in inputs.items():
            if each.kind == "components":
                width = width_for(rows[name].shape[1])
                rows[name] = _widened(rows[name], width, -1)
        slots, names = {}, {}
        for kind in self.layout.sizes:
            slots[kind], *names[kind] = _slots_in(log, kind)
            slots[kind] = _widened(slots[kind], width, 0) if kind == "component" else slots[kind]
        tables = {kind: store.table(kind, *named) for kind, named in names.items()}
        return self._step(width), cells_of(log, rows, slots), tables, names

    def run(self, store: Store, log: Responses) -> np.ndarray:
        """Take all of a log's answers or none, and return their trace rows `[answers, columns]`."""
        step, cells, tables, names = self._laid_out(log, store, self.stepping.inputs)
        lanes = waves(log, cells["slot"]["bank"]) if self.learn_items else Lanes.of(log.lengths)
        shown, tables = step.run(cells, tables, lanes)
        if not np.isfinite(shown).all():
            row = log.first_row(~np.isfinite(shown).all(axis=1))
            raise DataError(f"row {row}: {NOT_FINITE}")
        for kind, (owners, labels) in names.items():
            store.put_rows(kind, owners, labels, tables[kind][1:])
        if log.item is not None:
            numbers, owners, labels = _slots_in(log, "item")
            seen = np.bincount(numbers, cells["answered"])[1:] * (np.array(labels, object) != "") > 0
            store.put_rows("seen", owners, labels, seen[:, None])
        return shown

    def supposing(self, store: Store, log: Responses, complete: bool = True) -> Iterator[Supposed]:
        """The log's rows in runs, each row with a copy of its slots. Unless `complete`, any column may be blank."""
        inputs = {
            n: each if complete else each._replace(needed=None) for n, each in self.stepping.inputs.items()
        }
        step, cells, tables, _ = self._laid_out(log, store, inputs)
        most = max(MOST_SUPPOSED // step.layout.length, 1)
        for rows in (slice(first, first + most) for first in range(0, log.size, most)):
            named = {kind: own[rows] for kind, own in cells["slot"].items()}
            copies = {kind: tables[kind][np.r_[0, own.ravel()]] for kind, own in named.items()}
            slots = {k: (own > 0) * np.arange(1, own.size + 1).reshape(own.shape) for k, own in named.items()}
            yield Supposed(
                step, rows, {name: each[rows] for name, each in cells["row"].items()}, slots, copies
            )

    def as_they_stand(self, store: Store, log: Responses) -> Row:
        """The trace's columns for `typical_rows`, were they left blank."""
        runs = [rows.answer(np.nan)[0] for rows in self.supposing(store, log, complete=False)]
        return {name: np.concatenate([run[name] for run in runs]) for name in self.layout.columns}

    def typical_rows(self, learners: list[str], skills: list[str], **columns: Any) -> Responses:
        """For `supposing`, a row for each of these learners in each of these skills, with no item."""
        table, places = pd.DataFrame(columns, pd.RangeIndex(len(learners))), np.arange(len(learners))
        learner, skill = (Labels.of(pd.Index(each, dtype="str")) for each in (learners, skills))
        difficulty = self.scorer.typical_of(skill).mean(axis=1)
        blank = np.full(len(learners), np.nan)
        return Responses(
            learner, blank, table, places, table.index, places, skill=skill, difficulty=difficulty
        )


@dataclass(frozen=True)
class Supposed:
    """Some `rows` of a log, which can be answered without any effect on the store or on each other."""

    step: Step
    rows: slice
    inputs: Row
    slots: dict[str, np.ndarray]
    tables: Tables

    def answer(self, y: Any, difficulty: np.ndarray | None = None) -> tuple[Row, Supposed]:
        """The trace's columns for outcomes `y`, NaN for none, and the same rows after them."""
        count = len(self.slots["learner"])
        y, row = np.full(count, y, float), dict(self.inputs)
        if difficulty is not None and "difficulty" in row:
            row["difficulty"] = difficulty
        cells = {"y": np.nan_to_num(y), "answered": ~np.isnan(y), "row": row, "slot": self.slots}
        shown, tables = self.step.run(cells, self.tables, Lanes.of(np.ones(count, int)), often=True)
        return dict(zip(self.step.layout.columns, shown.T, strict=True)), replace(self, tables=tables)


def _widened(codes: np.ndarray, width: int, fill: int) -> np.ndarray:
    return np.pad(codes, ((0, 0), (0, width - codes.shape[1])), constant_values=fill)


def _slots_in(log: Responses, kind: str) -> tuple[np.ndarray, list[str], list[str]]:
    """The slots of one kind that a log names: each answer's, numbered from 1, and their owners and labels."""
    learners = log.learner.names.to_numpy(object)
    if kind == "learner":
        return log.learner.codes + 1, learners.tolist(), [""] * len(learners)
    if kind == "bank":
        items = labels_in(log, "item")
        return items.codes + 1, [SHARED] * len(items), items.names.tolist()
    labels = log.skill_or_blank.components() if kind == "component" else labels_in(log, kind)
    names, named = labels.names.to_numpy(object), labels.codes >= 0
    pairs = (log.learner.codes.astype(np.int64) * len(names) + labels.codes.T).T
    numbers = np.zeros(pairs.shape, np.int32)
    numbers[named], distinct = pd.factorize(pairs[named])
    return numbers + named, learners[distinct // len(names)].tolist(), names[distinct % len(names)].tolist()
