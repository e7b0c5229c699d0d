"""Following learners live, one answer at a time."""

from __future__ import annotations

import json
import math
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from eigm.contract.estimates import Estimates
from eigm.contract.protocols import LearnsItems
from eigm.contract.rows import Context, encode, labels_in
from eigm.data.lanes import Lanes
from eigm.data.read.options import Options
from eigm.data.read.pipeline import Source, read_with
from eigm.data.responses import Responses
from eigm.data.roles import KEYS
from eigm.errors import DataError, warn_of_data
from eigm.inference.devices.work import under_own_settings
from eigm.results import archive, saving
from eigm.results.candidates import candidate_table
from eigm.scoring.arrival import waves
from eigm.scoring.keywords import LEAST_WIDTH, Answer, Keywords, learner_of, outcome_of, width_for
from eigm.scoring.live_step import NOT_FINITE, Advance, Step
from eigm.scoring.scorer import Scorer
from eigm.scoring.slots import Layout
from eigm.scoring.store import SHARED, Store, key_for
from eigm.scoring.tracing import cells_of

NOT_GIVEN: Any = object()
MOST_REMEMBERED = 1 << 14  # answers that are kept ready, for each set of keywords
MOST_SPELLINGS = 64

_STEPS: WeakKeyDictionary[Estimates, dict[tuple[bool, int], Step]] = WeakKeyDictionary()


class Tracker:
    """Learners' states under one fit, moved by each answer as it arrives. `Fit.tracker` makes one.

    Its numbers are those of `Fit.trace`. Any method may be called from any thread, and a call that raises
    changes nothing. Keywords are a row's columns, such as `item=`, `skill=`, `difficulty=` and `time=`.

    Attributes:
        fit: The fit that it follows.
        learn_items: Whether answers move their items' difficulties too.
    """

    @under_own_settings
    def __init__(self, fit: Estimates, history: Source | None = None, *, learn_items: bool = False) -> None:
        model, self._context = fit.model, fit.context
        if learn_items:
            if not isinstance(model, LearnsItems):
                raise ValueError(
                    f"learn_items=True needs a model that rates items, and {type(model).__name__} does not"
                )
            model = model.learning_items()
            self._context = Context({"item": pd.Index([], dtype="str")}).merged(fit.context)
        self.fit: Any = fit
        self._scorer, self.learn_items = Scorer(fit), bool(learn_items)
        self._model, self._inputs = model.structure, model.inputs(fit.context)
        self._keywords = Keywords(
            self._inputs, self._context, model.slots, self._scorer.dated, self._scorer.reading
        )
        if learn_items:  # new items are what it is for
            self._keywords.unwarned.discard("item")
        # One answer is too little work to send to an accelerator.
        self._given = jax.device_put(self._scorer.on_device, jax.local_devices(backend="cpu")[0])
        self._steps = _STEPS.setdefault(fit, {})  # a fit's trackers share their code
        self._layout = self._step(LEAST_WIDTH).layout
        self._columns = self._layout.columns
        self._store = Store(self._layout.sizes)
        self._owners = self._store.owners
        self._items = self._owners[SHARED] if learn_items else None
        self._readers: dict[tuple[str, ...], Any] = {}
        self._lock = threading.Lock()
        # This compiles the step, so that the first learner does not wait for it.
        self._unknown = self._prepared(math.nan, self._keywords.read({}, complete=False), checked=False)(
            {}, {}
        )
        if history is not None:
            self.update(history)

    def predict(self, learner: Any, **columns: Any) -> float:
        """The probability that the learner's next answer is right."""
        return self._take(learner, math.nan, columns)["p_correct"]

    def update(self, learner: Any, correct: Any = NOT_GIVEN, **columns: Any) -> Any:
        """Take one answer, and return its trace row as a dict.

        Or take a batch, all of it or none, and return its trace as a DataFrame. A batch is a log in place of
        `learner`, a list of mappings, or lists in place of `correct` and of any other argument.
        """
        if type(correct) in (int, float, bool):
            return self._take(learner, correct, columns)
        if correct is NOT_GIVEN:
            if columns or (isinstance(learner, str) and not os.path.exists(learner)):
                raise TypeError("update() needs correct=, the answer's outcome, or a log that exists")
            return self._update_batch(learner)
        if is_list_like(correct):
            given = {"learner": learner, "correct": correct, **columns}
            lists = {name: list(each) for name, each in given.items() if is_list_like(each)}  # by position
            if len(set(map(len, lists.values()))) > 1:
                raise DataError(
                    "the lengths differ: " + ", ".join(f"{n} {len(each)}" for n, each in lists.items())
                )
            return self._update_batch(pd.DataFrame(given | lists), of_keywords=True)
        return self._take(learner, outcome_of(correct), columns)

    def recommend(self, learner: Any, candidates: Any, target: float = 0.75, **columns: Any) -> pd.DataFrame:
        """The candidates with their `p_correct`, those nearest to `target` first.

        `candidates` is a table or a list of mappings with the columns that `predict` takes, a mapping from
        items to difficulties, or a list of items (of skills, for a model that reads no item). Keywords apply
        to all of them.
        """
        if not 0 <= target <= 1:
            raise ValueError(f"target is a probability, from 0 to 1, not {target!r}")
        # A slot alone may go unused.
        reads_items = any(each.column == "item" for each in self._inputs.values())
        by_skill = "skill" in self._keywords.columns and "skill" not in columns and not reads_items
        table = candidate_table(candidates, "skill" if by_skill else "item")
        if len(table) == 0:
            return table.assign(p_correct=np.zeros(0))
        asked = table.rename(columns=str).assign(**columns)
        spelling = self._keywords.spelling(tuple(asked.columns))
        asked = asked[list(spelling.values())].set_axis(list(spelling), axis=1)
        asked = asked.assign(learner=learner_of(learner), correct=math.nan)
        log = read_with(asked, Options({"learner": "learner", "correct": "correct"}, as_given=True))
        for column, message in self._scorer.mismatches_in(log).items():
            self._keywords.warn_once(column, message)
        p = self._run(log)["p_correct"].to_numpy()
        return table.assign(p_correct=p).take(np.argsort(np.abs(p - target), kind="stable"))

    def state(self, learner: Any) -> dict[str, Any]:
        """What is known of a learner, as plain JSON values that `restore` takes back.

        It holds `answers`, and where the model has them `ability`, `ability_sd` and `mastery` by skill, each
        as the last answer that bore on it left it. The other entries are for `restore`.
        """
        learner = learner_of(learner)
        with self._lock:
            own, skills = (
                self._store.of("learner", learner).get("", np.zeros(1)),
                self._store.of("skill", learner),
            )
            kept = self._store.to_text(learner)
        last = self._shown(own) if own[0] else self._unknown
        state: dict[str, Any] = {"learner": learner, "answers": int(own[0])}
        for name, by in self._model.columns.items():
            if by == "skill" and name not in ("ability", "ability_sd"):  # those are always one number
                state[name] = {skill: self._shown(slot)[name] for skill, slot in skills.items()}
            elif by != "answer" and math.isfinite(last[name]):
                state[name] = last[name]
        return state | {"fit": self._fit_digest, "slots": kept, "checksum": archive.digest(kept, {})}

    def restore(self, state: Mapping[str, Any] | str | bytes) -> None:
        """Put a learner back as `state` returned them, from that mapping or its JSON text."""
        try:
            given = json.loads(state) if isinstance(state, str | bytes) else state
            learner, kept = learner_of(given["learner"]), given["slots"]
            if given["fit"] != self._fit_digest:
                raise DataError(
                    f"the state of {learner!r} was made under another fit; "
                    "move to this one by passing their answers to fit.tracker(history)"
                )
            if archive.digest(kept, {}) != given["checksum"]:
                raise DataError(f"the state of {learner!r} is damaged: it does not match its checksum")
            with self._lock:
                self._store.put_text(learner, kept)
        except DataError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise DataError("this is damaged, or is not what Tracker.state returned") from error

    def forget(self, learner: Any) -> None:
        """Drop a learner's state. What their answers taught about items stays."""
        with self._lock:
            self._store.put_text(learner_of(learner), {})

    def items(self) -> pd.DataFrame:
        """The items as they stand: the fit's, and with `learn_items` what answers have made of them since."""
        fitted = self.fit.params.get("items")
        if not self.learn_items:
            if fitted is None:
                raise ValueError(
                    "this fit has no items; for a model that rates them, use tracker(learn_items=True)"
                )
            return fitted
        with self._lock:
            slots = self._store.of("item", SHARED)
        vectors = np.reshape(list(slots.values()), (len(slots), self._store.sizes["item"]))
        state = self._layout.unpack("item", vectors)
        index = pd.Index(list(slots), dtype="str", name="item")
        names = sorted(state, key=lambda name: name != "difficulty")
        learned = pd.DataFrame({name: state[name].mean(axis=1) for name in names}, index)
        if fitted is None:
            return learned
        both = pd.concat([fitted[learned.columns], learned])
        return both.groupby(level="item", sort=False).last()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the tracker and its fit for `eigm.load`. A file is replaced only once the new one is whole."""
        with self._lock:
            listing = self._store.listing()
        names, slots = self._store.to_saved(listing)
        fit, arrays = saving.to_saved(self.fit)
        content = {"fit": fit, "learn_items": self.learn_items, "names": names}
        saving.write(path, "tracker", self.fit.model, content, arrays | slots)

    @classmethod
    def from_saved(
        cls, fit: Estimates, content: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> Tracker:
        tracker = cls(fit, learn_items=content["learn_items"])
        tracker._store.put_saved(content["names"], arrays)
        return tracker

    def __contains__(self, learner: Any) -> bool:
        """Whether the learner has answered."""
        return learner_of(learner) in self._owners

    def __repr__(self) -> str:
        count = len(self._owners) - 1  # less the shared one
        return f"Tracker of {count:,} learner{'s' * (count != 1)} under {self.fit.model!r}"

    @cached_property
    def _fit_digest(self) -> str:
        return archive.digest(*saving.to_saved(self.fit))

    @under_own_settings
    def _step(self, width: int) -> Step:
        if (key := (self.learn_items, width)) not in self._steps:
            self._steps[key] = Step(Layout.of(self._model, self._inputs, self._given, width), self._given)
        return self._steps[key]

    def _shown(self, slot: np.ndarray) -> dict[str, float]:
        return dict(zip(self._columns, slot[1 : 1 + len(self._columns)].tolist(), strict=True))

    def _take(self, learner: Any, correct: float, columns: dict[str, Any]) -> dict[str, float]:
        """One answer. Each call and look-up here is a measurable share of its cost."""
        try:
            ready, pick = self._readers[tuple(columns)]
            advance = ready(correct, *pick(columns))
        except (KeyError, TypeError):  # new keywords, or a value that cannot be remembered
            ready, pick = self._reader(tuple(columns))
            advance = ready.__wrapped__(correct, *pick(columns))
        with self._lock:
            # A learner who is known by this very text needs no tidying.
            known = type(learner) is str and learner and self._owners.get(learner)
            own = known or self._owners.get(learner := learner_of(learner), {})
            row = advance(own, own if self._items is None else self._items)
            if own and not known:
                self._owners[learner] = own
        return row

    def _reader(self, keywords: tuple[str, ...]) -> tuple[Any, Callable[[dict[str, Any]], tuple[Any, ...]]]:
        """What makes an answer ready from its outcome and the values that the model reads, and what picks those."""
        spelling = self._keywords.spelling(keywords)
        names = list(spelling.values())

        @lru_cache(MOST_REMEMBERED, typed=True)
        def ready(correct: float, *values: Any) -> Advance:
            y, answer = outcome_of(correct), self._keywords.read(dict(zip(spelling, values, strict=False)))
            return self._prepared(y, answer)

        if len(self._readers) >= MOST_SPELLINGS:
            self._readers.clear()
        # Given one name, `itemgetter` would return no tuple.
        pick = itemgetter(*names, *names[: len(names) == 1]) if names else lambda _: ()
        self._readers[keywords] = ready, pick
        return ready, pick

    def _prepared(self, y: float, answer: Answer, checked: bool = True) -> Advance:
        keys = {kind: [key_for(kind, label) for label in labels] for kind, labels in answer.labels.items()}
        step = self._steps.get((self.learn_items, answer.width)) or self._step(answer.width)
        return step.prepare([y, *answer.inputs], keys, checked)

    def _update_batch(self, source: Any, of_keywords: bool = False) -> pd.DataFrame:
        if isinstance(source, Mapping) and "correct" in source:
            source = pd.DataFrame(source if is_list_like(source["correct"]) else [source])
            of_keywords = True
        if isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
            source = pd.DataFrame(source)
            of_keywords = "correct" in source
        if isinstance(source, pd.DataFrame) and len(source) == 0:
            return pd.DataFrame(columns=self._columns, dtype=float)
        options = Options(fitted=self._scorer.reading)
        # Each entry is what a single call would take, unless an order says that some are one answer.
        if of_keywords:
            named = {role: role for role in KEYS if role in source}
            options = replace(
                options, named=named, is_converted=True, as_given="order" not in source, scale="logit"
            )
        log = read_with(source, options)
        for column, message in self._scorer.mismatches_in(log).items():
            if not (self.learn_items and column == "item"):
                warn_of_data(message)
        if not log.reported.all():  # from `split`: a learner whom the tracker knows has had that history
            known = np.array([name in self for name in log.learner.names.tolist()])
            log = log.select(log.reported | ~known[log.learner.codes])
        return self._run(log)

    @under_own_settings
    def _run(self, log: Responses) -> pd.DataFrame:
        log = self._scorer.as_fitted(log)
        inputs, width = encode(log, self._inputs, self._context), LEAST_WIDTH
        for name, each in self._inputs.items():
            if each.kind == "components":
                width = width_for(inputs[name].shape[1])
                inputs[name] = _widened(inputs[name], width, -1)
        rows, keys = {}, {}
        for kind in self._store.sizes:
            rows[kind], *keys[kind] = _slots_in(log, kind, shared=self.learn_items and kind == "item")
            rows[kind] = _widened(rows[kind], width, 0) if kind == "component" else rows[kind]
        lanes = waves(log, rows["item"]) if self.learn_items else Lanes.of(log.lengths)
        with self._lock:
            tables = {kind: self._store.table(kind, *named) for kind, named in keys.items()}
            shown, tables = self._step(width).run(self._given, cells_of(log, inputs, rows), tables, lanes)
            if not np.isfinite(shown).all():
                row = log.table.index[log.table_row[~np.isfinite(shown).all(axis=1)].min()]
                raise DataError(f"row {row}: {NOT_FINITE}")
            if not np.isnan(log.correct).all():
                for kind, (owners, labels) in keys.items():
                    self._store.put_rows(kind, owners, labels, tables[kind][1:])
        return pd.DataFrame(shown[log.answer_of_row], log.index, list(self._columns))


def _widened(codes: np.ndarray, width: int, fill: int) -> np.ndarray:
    return np.pad(codes, ((0, 0), (0, width - codes.shape[1])), constant_values=fill)


def _slots_in(log: Responses, kind: str, shared: bool) -> tuple[np.ndarray, list[str], list[str]]:
    """The slots of one kind that a log names: each answer's, numbered from 1, and their owners and labels."""
    learners = log.learner.names.to_numpy(object)
    if kind == "learner":
        return log.learner.codes + 1, learners.tolist(), [""] * len(learners)
    labels = log.skill_or_blank.components() if kind == "component" else labels_in(log, kind)
    names = labels.names.to_numpy(object)
    if shared:
        return labels.codes + 1, [SHARED] * len(names), names.tolist()
    named = labels.codes >= 0
    pairs = (log.learner.codes.astype(np.int64) * len(names) + labels.codes.T).T
    numbers = np.zeros(pairs.shape, np.int32)
    numbers[named], distinct = pd.factorize(pairs[named])
    return numbers + named, learners[distinct // len(names)].tolist(), names[distinct % len(names)].tolist()
