"""Some of a log's learners, from whom to judge how its rows and columns were meant."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from eigm.data.columns import coded
from eigm.data.labels import Labels
from eigm.data.responses import Responses, places_in_runs, stable_order
from eigm.data.roles import called


@dataclass(frozen=True, eq=False)
class Sample:
    """Whole learners from all over a log, or all of a short one. Its arrays are in the learners' sequences."""

    log: Responses
    group: str | None = None  # with this column, a learner has only the answers of their first group
    most: int = 50_000  # answers, roughly

    @cached_property
    def answers(self) -> np.ndarray:
        log, answers = self.log, np.arange(min(self.log.size, self.most))
        if log.size > self.most:
            chosen = np.arange(0, len(log.learner), -(-log.size // self.most))
            lengths = np.minimum(log.lengths[chosen], self.most)
            answers = np.repeat(log.starts[chosen], lengths) + places_in_runs(lengths)
        found = [
            column
            for name in (self.group, log.roles.get(str(self.group)))
            if name
            for column in called(log.table, name)
        ]
        if len(found) == 0:
            return answers
        group = Labels.of(coded.rows_of(log.table[found[:1]], log.table_row[answers]).iloc[:, 0]).codes
        learner = log.learner.codes[answers]
        return answers[group == group[np.searchsorted(learner, learner)]]

    @cached_property
    def learner(self) -> np.ndarray:
        return self.of("learner")

    @cached_property
    def row(self) -> np.ndarray:
        return self.of("table_row")

    @cached_property
    def follows(self) -> np.ndarray:
        """For each answer but the first, whether its learner gave the one before."""
        return self.learner[1:] == self.learner[:-1]

    @cached_property
    def as_listed(self) -> np.ndarray:
        """The sample's positions learner by learner, in the order of the table's rows."""
        by_row = stable_order(self.row)
        return by_row[stable_order(self.learner[by_row])]

    def of(self, role: str) -> np.ndarray:
        held = getattr(self.log, role)
        held = held.codes if isinstance(held, Labels) else held
        return held if len(self.answers) == len(held) else held[self.answers]

    def column(self, position: int) -> pd.Series:
        return coded.rows_of(self.log.table.iloc[:, [position]], self.row).iloc[:, 0]

    def steps(self, values: np.ndarray) -> np.ndarray:
        """The changes from each of a learner's rows to their next in the table."""
        return np.diff(values[self.as_listed])[self.follows]

    def rises_and_falls(self, values: np.ndarray) -> tuple[int, int]:
        steps = self.steps(values)
        return int((steps > 0).sum()), int((steps < 0).sum())

    @cached_property
    def is_shuffled(self) -> bool:
        """Whether a learner's rows lie scattered as by chance: not together, in turns, or in bursts."""
        gaps = self.steps(self.row.astype(float))
        return len(gaps) > 0 and bool(0.5 < gaps.std() / gaps.mean() < 1.5 and (gaps == 1).mean() < 0.6)

    def out_of_place(self, values: np.ndarray, run: np.ndarray | None = None) -> np.ndarray:
        """The fewer of the answers that follow a later one and those that precede an earlier one, within runs."""
        run = self.learner if run is None else run
        known = np.flatnonzero(~np.isnan(values))
        values, run = values[known], run[known]
        if not ((values[1:] < values[:-1]) & (run[1:] == run[:-1])).any():
            return known[:0]
        late = values < pd.Series(values).groupby(run).cummax().to_numpy()
        early = values > pd.Series(values[::-1]).groupby(run[::-1]).cummin().to_numpy()[::-1]
        return known[min(late, early, key=np.sum)]

    def goes_with_item(self, values: np.ndarray) -> bool:
        """Whether each item has one value for all learners, as a due date has and an answer's own time has not."""
        if self.log.item is None:
            return False
        by_item = pd.Series(values).groupby(self.of("item"))
        return 2 * by_item.ngroups <= len(values) and bool((by_item.nunique() <= 1).all())
