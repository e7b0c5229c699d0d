"""A fitted model."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from eigm.contract.estimates import Estimates
from eigm.contract.protocols import Smooths, as_protocol
from eigm.data.read.pipeline import Source
from eigm.data.responses import Responses
from eigm.errors import WARNINGS
from eigm.inference.devices.choice import computing_on
from eigm.results import saving, tables
from eigm.results.listed_items import listed_bank
from eigm.results.skills import skills_in
from eigm.results.summary import Summary, headline, summarise
from eigm.results.tracker import Tracker
from eigm.scoring.follower import Follower
from eigm.scoring.scorer import Scorer


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Estimates):
    """What a model learned about a population: its curve, items and skills. It knows no single learner.

    Attributes:
        model: The settings that were fitted.
        method: "map", "ml", "em", "nuts" or "slice"; or "prior" under `Model.tracker`.
        log_likelihood: Of the training answers, with learners' effects integrated out.
        record: Counts of the training log, and the solver's or sampler's own figures.
    """

    @classmethod
    def of(cls, estimates: Estimates) -> Fit:
        return cls(**vars(estimates))

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self)

    def read(self, source: Source, **keywords: Any) -> Responses:
        """Read a log as the fit's own was read, except where `keywords`, those of `eigm.read`, say otherwise.

        It needs no column of outcomes. `trace`, `predict` and `learners` read their tables and paths this way.
        """
        return self.scorer.read(source, **keywords)

    def trace(
        self, log: Source, history: Source | None = None, *, smooth: bool = False, device: Any = None
    ) -> pd.DataFrame:
        """One row an answer, on the log's index: the prediction before it and the state after it.

        `history` holds earlier answers, which inform the result and are not reported. `smooth=True` adds
        `*_smoothed` columns, which see each learner's whole history.
        """
        log = self.scorer.with_history(log, history)
        with computing_on(device):
            columns = self.scorer.trace_answers(log, smooth)
        by_row = {name: columns.pop(name)[log.answer_of_row] for name in list(columns)}
        return pd.DataFrame(by_row, log.index, copy=False)

    def predict(self, log: Source, history: Source | None = None, *, device: Any = None) -> pd.Series:
        """Each answer's probability of being right, given only the learner's earlier answers."""
        log = self.scorer.with_history(log, history)
        with computing_on(device):
            p = self.scorer.trace_answers(log, only=("p_correct",))["p_correct"]
        return pd.Series(p[log.answer_of_row], log.index, name="p_correct", copy=False)

    def learners(self, log: Source, history: Source | None = None) -> pd.DataFrame:
        """One row a learner: the number of answers, their mean outcome, and the state after the last.

        What is kept by skill is averaged over the skills that the learner has met.
        """
        log = self.scorer.with_history(log, history)
        traced = self.scorer.trace_answers(log)
        answered = ~np.isnan(log.correct)
        table = pd.DataFrame({"answers": log.learner.counts(answered).astype(int)})
        table["correct"] = log.learner.counts(np.where(answered, log.correct, 0)) / table["answers"]
        kept = {name: by for name, by in self.scorer.step.columns.items() if by != "answer"}
        state, by_skill = (
            pd.DataFrame({name: traced[name] for name in kept}),
            [n for n in kept if kept[n] == "skill"],
        )
        last = state.reindex(log.starts[1:] - 1).reset_index(drop=True)
        if by_skill:
            sequences = (
                state[by_skill]
                .assign(learner=log.learner.codes)
                .groupby(self.scorer.as_fitted(log).sequences()[0])
            )
            last[by_skill] = sequences.last().groupby("learner").mean()
        table = table.join(last)
        more = as_protocol(Smooths, self.model).describe_learners(self, log)
        table = table if more is None else table.assign(**more)
        return table.set_axis(log.learner.names.rename("learner"))[log.learner.counts(log.reported) > 0]

    def skills(self, log: Source, history: Source | None = None) -> pd.DataFrame:
        """One row for each learner and skill: the number of answers, and the proficiency after the first and last.

        A model with mastery adds the last `mastery`, and a `status` of "learning", "mastered" or "stuck".
        """
        return skills_in(Follower(self, False), self.scorer.as_fitted(self.scorer.with_history(log, history)))

    def tracker(
        self,
        history: Source | None = None,
        *,
        items: Any = None,
        learn_items: bool = False,
        store: Any = None,
    ) -> Tracker:
        """A tracker that takes one answer at a time.

        Args:
            history: Earlier answers to start from. Those of learners whom the store knows are passed over.
            items: A table of items that the log may have lacked, with their `skill` and any known `difficulty`.
            learn_items: Whether answers move their items' difficulties too.
            store: A SQLAlchemy URL, or a SQLite file's path, where answers and states are kept and shared.
        """
        fit = self if items is None else replace(self, bank=self.bank.extended(listed_bank(items)))
        return Tracker(fit, history, learn_items=learn_items, store=store)

    def to_arviz(
        self, log: Source | None = None, *, log_likelihood: bool = False, predictive: bool = False
    ) -> Any:
        """A Bayesian fit as the installed ArviZ takes it.

        `log_likelihood` adds each learner's, and `predictive` adds replicated answers. Both are of `log`, which
        is by default the training log.
        """
        from eigm.results.posterior import to_arviz

        return to_arviz(self, log, log_likelihood, predictive)

    def table(self) -> pd.DataFrame:
        """Every estimate of `params` in a row of its own, with its scale, standard error and 95% interval."""
        return tables.long_table(self)

    def contrast(self, weights: Mapping[str, float]) -> pd.Series:
        """A weighted sum of features' weights, such as `{"hint[full]": 1, "hint[some]": -1}`, with its interval."""
        return tables.contrast(self, weights)

    def summary(self) -> Summary:
        """The fit and its estimates as text."""
        return summarise(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit for `eigm.load`. An existing file is replaced only once the new one is whole."""
        saving.write(path, "fit", self.model, *saving.to_saved(self))

    def __repr__(self) -> str:
        return headline(self)

    def warn(self) -> None:
        """Issue the fit's `warnings`."""
        for kind, message in self.warnings.items():
            warnings.warn(message, WARNINGS[kind], stacklevel=4)
