"""Following learners live, one answer at a time."""

from __future__ import annotations

import json
import math
import os
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from eigm.contract.estimates import Estimates
from eigm.contract.rows import labels_in
from eigm.contract.step import MASTERED
from eigm.data.read.pipeline import Source
from eigm.data.responses import Responses
from eigm.errors import DataError, OtherFitError, counted
from eigm.results import archive, format_one, journal, recommending, saving
from eigm.results.batch_input import answer_ids, read_batch
from eigm.results.skills import learners_in, standing
from eigm.scoring.follower import Follower
from eigm.scoring.keywords import label_of, learner_of, outcome_of
from eigm.scoring.store import SHARED, Store, Taken, key_for

NOT_GIVEN: Any = object()
LISTED_AT_ONCE = 2000  # learners


class Tracker:
    """Learners' states under one fit, moved by each answer as it arrives. `Fit.tracker` and `Model.tracker` make one.

    Its numbers are those of `Fit.trace`. Any method may be called from any thread, and a call that raises
    changes nothing. Keywords are a row's columns, such as `item=`, `skill=`, `difficulty=` and `time=`.

    Attributes:
        fit: The fit that it follows.
        learn_items: Whether answers move their items' difficulties too.
    """

    def __init__(
        self, fit: Estimates, history: Source | None = None, *, learn_items: bool = False, store: Any = None
    ) -> None:
        self.fit: Any = fit
        self.learn_items = bool(learn_items)
        follower = self._follower = Follower(fit, self.learn_items)
        self._layout = follower.layout
        self._unknown = follower.unanswered()  # this compiles the step, so that no learner waits for it
        self._memory, self._database, self._lock = Store(follower.sizes), None, threading.Lock()
        self._keeper = journal.Keeper(fit)
        if store is not None:
            from eigm.scoring.database import Database  # SQLAlchemy is slow to import

            maker = archive.digest([self._fit_digest, self.learn_items, archive.FORMAT_VERSION], {})
            # What was learned of the items outlives a longer list of them.
            items = archive.digest(repr(fit.model), fit.draws if fit.record["answers"] else {})
            self._database = Database(store, maker, items, follower.sizes, follower.replay)
            self._lock = self._database.lock
        if history is not None:
            self._begin_with(history)

    @property
    def _roll(self) -> Any:
        """Whichever of the two knows who the learners are."""
        return self._memory if self._database is None else self._database

    @contextmanager
    def _holding(
        self, learners: Sequence[str], keys: Collection[str] | None = None, writing: bool = False
    ) -> Iterator[Store]:
        with self._lock:
            if self._database is None:
                yield self._memory
            else:
                with self._database.holding(learners, keys, writing=writing) as store:
                    yield store

    # Answers.

    def predict(self, learner: Any, **columns: Any) -> float:
        """The probability that the learner's next answer is right."""
        return self._take(learner, math.nan, None, columns)["p_correct"]

    def update(self, learner: Any, correct: Any = NOT_GIVEN, *, answer_id: Any = None, **columns: Any) -> Any:
        """Take one answer, and return its trace row as a dict. An `answer_id` counts once for each learner.

        Or take a batch, all of it or none, and return its trace as a DataFrame. A batch is a log in place of
        `learner`, a list of mappings, or lists in place of `correct` and of any other argument.
        """
        if type(correct) in (int, float, bool):
            return self._take(learner, correct, answer_id, columns)
        if correct is NOT_GIVEN:
            if columns or answer_id is not None or (isinstance(learner, str) and not os.path.exists(learner)):
                raise TypeError("update() needs correct=, the answer's outcome, or a log that exists")
            return self._update_batch(read_batch(self._follower, learner))
        if not is_list_like(correct):
            return self._take(learner, outcome_of(correct), answer_id, columns)
        if answer_id is not None and not is_list_like(answer_id):
            raise DataError("with a list of outcomes, answer_id= is a list too, with an id for each")
        given = {"learner": learner, "correct": correct, "answer_id": answer_id, **columns}
        lists = {name: list(each) for name, each in given.items() if is_list_like(each)}  # by position
        if len(set(map(len, lists.values()))) > 1:
            raise DataError(
                "the lengths differ: " + ", ".join(f"{n} {len(each)}" for n, each in lists.items())
            )
        return self._update_batch(read_batch(self._follower, given | lists))

    def _take(
        self, learner: Any, correct: float, answer_id: Any, columns: dict[str, Any]
    ) -> dict[str, float]:
        ready = self._follower.ready(correct, columns)
        # A learner who is known by this very text needs no tidying.
        if not (type(learner) is str and learner and learner in self._memory.owners):
            learner = learner_of(learner)
        answer_id = "" if answer_id is None else label_of("answer_id", answer_id)
        if self._database is None:
            with self._lock:
                return self._follower.take(self._memory, learner, ready, answer_id)
        answered, of_id = not math.isnan(ready.y), key_for("answer", answer_id)
        with self._holding([learner], [*ready.keys, of_id], writing=answered) as store:
            if answered and of_id not in store.owners.get(learner, ()):
                kept = self._keeper.kept({**self._follower.keywords.by_role(columns), **ready.columns})
                store.record([Taken(learner, ready.y, answer_id, kept)])
            return self._follower.take(store, learner, ready, answer_id)

    def _begin_with(self, history: Source) -> None:
        if (log := read_batch(self._follower, history)) is None:
            return
        if self._database is None:
            self._update_batch(log)
            return
        # Were it taken again at each start, it would bring back the learners who have been forgotten since.
        names, order = log.learner.names.sort_values(return_indexer=True)
        sums = {
            "answers": log.lengths[order],
            "credit": log.learner.counts(np.nan_to_num(log.correct))[order],
        }
        mark = archive.digest(names.tolist(), {name: each.round(6) for name, each in sums.items()})
        with self._lock:
            is_new = not self._database.has_mark(mark)
        if is_new:
            self._update_batch(log, is_history=True)
            with self._lock:
                self._database.put_mark(mark)

    def _update_batch(self, log: Responses | None, is_history: bool = False) -> pd.DataFrame:
        columns = list(self._layout.columns)
        if log is None:
            return pd.DataFrame(columns=columns, dtype=float)
        ids = answer_ids(log, warn=self._database is not None and not is_history)
        names, texts = log.learner.names.tolist(), ids.names.to_numpy(object)[ids.codes]
        has_id, shown = (
            (ids.names != "")[ids.codes] & ~np.isnan(log.correct),
            np.zeros((log.size, len(columns))),
        )

        def slots_of(answers: np.ndarray) -> tuple[list[str], list[str]]:
            return log.learner.names[log.learner.codes[answers]].tolist(), texts[answers].tolist()

        with_id, repeated = slots_of(has_id), np.zeros(log.size, bool)
        repeated[has_id] = pd.DataFrame(
            {"learner": log.learner.codes[has_id], "id": ids.codes[has_id]}
        ).duplicated()
        with self._holding(names, writing=True) as store:
            repeated[has_id] |= store.table("answer", *with_id)[1:, 0] > 0
            # A learner whom the tracker knows has had their history, such as the one that `split` attaches.
            known = np.array([name in store.owners for name in names])[log.learner.codes]
            new = ~repeated & ~(known & (is_history | ~log.reported))
            if new.any():
                shown[new] = self._follower.run(store, taken := log.select(new))
                first = new & has_id
                store.put_rows("answer", *slots_of(first), np.c_[np.ones(first.sum()), shown[first]])
                store.record(journal.taken_from(taken, texts[new], self._keeper))
            shown[has_id] = store.table("answer", *with_id)[1:, 1:]
        return pd.DataFrame(shown[log.answer_of_row], log.index, columns)

    # Decisions.

    def recommend(
        self,
        learner: Any,
        candidates: Any,
        target: float = 0.75,
        *,
        goal: str = "target",
        exclude_seen: bool = False,
        seed: int | None = 0,
        **columns: Any,
    ) -> pd.DataFrame:
        """The candidates with their `p_correct`, the best for the goal first.

        Args:
            candidates: A table or a list of mappings with the columns that `predict` takes, a mapping from items
                to difficulties, or a list of items or of skills. Other keywords apply to all of them.
            goal: "target" puts first the chances nearest to `target`. "information" adds and ranks by the expected
                rise in the ability's precision. "learning" leaves out mastered skills, and adds and ranks by the
                expected `gain` in proficiency.
            exclude_seen: Whether to leave out the items that the learner has answered.
            seed: Sets the random order of ties.
        """
        recommending.check_goal(self._follower, goal, target)
        learner = learner_of(learner)
        table, log = recommending.read_candidates(self._follower, learner, candidates, columns)
        if log is None:
            return table.assign(**dict.fromkeys(["p_correct", recommending.GOALS[goal]], np.zeros(0)))
        if exclude_seen and log.item is None:
            raise DataError("exclude_seen=True needs candidates that name their items")
        with self._holding([learner]) as store:
            scores = recommending.scores(self._follower, store, log, goal)
            answers = int(store.table("learner", [learner], [""])[1, 0])
            seen, skills = store.of("seen", learner) if exclude_seen else {}, store.of("skill", learner)
        keep = ~labels_in(log, "item").text().isin(list(seen))
        if goal == "learning":
            passed = [s for s, slot in skills.items() if self._shown(slot).get("mastery", 0) >= MASTERED]
            keep &= ~log.skill_or_blank.text().isin(passed)
        cost = np.abs(scores["p_correct"] - target) if goal == "target" else -scores[recommending.GOALS[goal]]
        order = recommending.ranking(cost[log.answer_of_row], seed, learner, answers)
        scores = {name: column[log.answer_of_row] for name, column in scores.items()}
        return table.assign(**scores).take(order[keep[log.answer_of_row][order]])

    def skills(self, learner: Any, **columns: Any) -> pd.DataFrame:
        """A learner's rows of `Fit.skills`, indexed by skill, with the fit's skills that they have not yet met.

        Keywords, such as `time=`, are for the proficiency in those.
        """
        learner = learner_of(learner)
        columns = {name: self._follower.keywords.number(name, each) for name, each in columns.items()}
        with self._holding([learner]) as store:
            skills = list(dict.fromkeys([*self.fit.bank.skills.tolist(), *store.of("skill", learner)]))
            table = standing(self._follower, store, [learner] * len(skills), skills, **columns)
        return table.drop(columns="learner").set_index("skill")

    def learners(self) -> pd.DataFrame:
        """One row for each learner who has answered, as in `Fit.learners`."""
        parts, everyone = [], self._everyone()
        for first in range(0, len(everyone) or 1, LISTED_AT_ONCE):
            with self._holding(some := everyone[first : first + LISTED_AT_ONCE]) as store:
                parts.append(
                    learners_in(self._follower, store, [name for name in some if name in store.owners])
                )
        return pd.concat(parts)

    def items(self) -> pd.DataFrame:
        """The items as they stand: the fit's, and with `learn_items` what answers have made of them since."""
        bank, fitted = self.fit.bank.table, self.fit.params.get("items")
        if not self.learn_items:
            if fitted is None and bank.empty:
                raise ValueError("this fit has no items; to learn them, use tracker(learn_items=True)")
            return bank.copy() if fitted is None else fitted
        with self._holding([]) as store:
            owners, labels = store.names("bank", [SHARED])
            state = self._layout.unpack("bank", store.table("bank", owners, labels)[1:])
        index = pd.Index(labels, dtype="str", name="item")
        learned = pd.DataFrame({name: state[name].mean(axis=1) for name in ("difficulty", "answers")}, index)
        known = [table.filter(learned.columns) for table in (bank, fitted) if table is not None]
        both = pd.concat([*known, learned.drop(index="", errors="ignore")])
        return both.groupby(level="item", sort=False).last()[learned.columns]

    def log(self) -> pd.DataFrame:
        """The store's answers as they arrived, with their keywords, for the next fit."""
        if self._database is None:
            raise ValueError("only a tracker with store= keeps its answers")
        with self._lock:
            answers = self._database.answers()
        return journal.as_log(answers)

    # Keeping state.

    def state(self, learner: Any) -> dict[str, Any]:
        """What is known of a learner, as plain JSON values that `restore` takes back.

        It holds `answers`, and where the model has them `ability`, `ability_sd` and, by skill, `proficiency`,
        `mastery` and `learned`, each as the last answer that bore on it left it. The rest is for `restore`.
        """
        learner = learner_of(learner)
        with self._holding([learner]) as store:
            own, skills = store.of("learner", learner).get(""), store.of("skill", learner)
            kept = store.to_text(learner)
        last = self._unknown if own is None else self._shown(own)
        state: dict[str, Any] = {"learner": learner, "answers": 0 if own is None else int(own[0])}
        for name, by in self._follower.stepping.step.columns.items():
            if by == "skill" and name not in ("ability", "ability_sd"):  # those are always one number
                state[name] = {skill: self._shown(slot)[name] for skill, slot in skills.items()}
            elif by != "answer" and math.isfinite(last[name]):
                state[name] = last[name]
        marks = {"format": archive.FORMAT_VERSION, "fit": self._fit_digest}
        return state | marks | {"slots": kept, "checksum": archive.digest(kept, {})}

    def restore(self, state: Mapping[str, Any] | str | bytes) -> None:
        """Put a learner back as `state` returned them, from that mapping or its JSON text."""
        try:
            given = json.loads(state) if isinstance(state, str | bytes) else state
            learner, kept, version = learner_of(given["learner"]), given["slots"], given.get("format", 1)
            archive.check_version(version, f"the state of {learner!r}")
            if given["fit"] != (
                self._fit_digest if version > 1 else self.fit.context.facts.get(format_one.DIGEST)
            ):
                raise OtherFitError(
                    f"the state of {learner!r} was made under another fit; "
                    "move to this one by passing their answers to fit.tracker(history)"
                )
            if archive.digest(kept, {}) != given["checksum"]:
                raise DataError(f"the state of {learner!r} is damaged: it does not match its checksum")
            if self._database is not None:
                raise DataError(
                    "a store needs the answers behind a state, for later fits; pass those to update"
                )
            store = self._empty_store(version)
            store.put_text(learner, kept)
            kept = self._upgraded(store, version).to_text(learner)
            with self._lock:
                self._memory.put_text(learner, kept)
        except DataError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise DataError("this is damaged, or is not what Tracker.state returned") from error

    def forget(self, learner: Any) -> None:
        """Drop a learner's state, and from a store their answers. What those taught about items stays."""
        with self._lock:
            self._roll.forget(learner_of(learner))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the states and the fit for `eigm.load`. A file is replaced only once the new one is whole."""
        with self._holding([] if self._database is None else self._everyone(), writing=True) as store:
            listing = store.listing()
        names, slots = store.to_saved(listing)
        fit, arrays = saving.to_saved(self.fit)
        content = {"fit": fit, "learn_items": self.learn_items, "names": names}
        saving.write(path, "tracker", self.fit.model, content, arrays | slots)

    @classmethod
    def from_saved(cls, fit: Estimates, saved: archive.Saved) -> Tracker:
        tracker = cls(fit, learn_items=saved.content["learn_items"])
        store = tracker._empty_store(saved.version)
        store.put_saved(saved.content["names"], saved.arrays)
        tracker._memory = tracker._upgraded(store, saved.version)
        return tracker

    def __contains__(self, learner: Any) -> bool:
        """Whether the learner has answered."""
        with self._lock:
            return learner_of(learner) in self._roll

    def __repr__(self) -> str:
        with self._lock:
            count = len(self._roll)
        return f"Tracker of {counted(count, 'learner')} under {self.fit.model!r}"

    def _everyone(self) -> list[str]:
        with self._lock:
            return self._roll.learners()

    def _empty_store(self, version: int) -> Store:
        return Store(self._follower.sizes) if version > 1 else format_one.empty_store(self._follower)

    def _upgraded(self, store: Store, version: int) -> Store:
        return store if version > 1 else format_one.upgraded_store(self._follower, store)

    @cached_property
    def _fit_digest(self) -> str:
        return archive.digest(*saving.to_saved(self.fit))

    def _shown(self, slot: np.ndarray) -> dict[str, float]:
        return {name: float(value) for name, value in self._layout.summary(slot).last.items()}
