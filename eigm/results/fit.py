"""A fitted model."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd

from eigm.contract.params import Values
from eigm.contract.rows import Context, encode
from eigm.contract.settings import decode_setting, encode_setting
from eigm.data.clocks import check_alike, check_one_unit, doubt_about_units
from eigm.data.lanes import round_up
from eigm.data.read.local_labels import doubt_about_tables, sources_in
from eigm.data.read.options import Options
from eigm.data.read.pipeline import Source, read_with
from eigm.data.responses import Responses
from eigm.errors import BoundaryWarning, ConvergenceWarning, DataError, listed, warn_of_data
from eigm.inference.devices.choice import computing_on
from eigm.inference.devices.work import under_own_settings
from eigm.results import archive
from eigm.results.summary import Summary, headline, summarise
from eigm.scoring import mismatches, tracing

if TYPE_CHECKING:
    from eigm.models.model import Model
    from eigm.results.tracker import Tracker

Table = dict[str, np.ndarray]

TABLE_NAMES = {"": "population", "iteration": "curve", "time": "curve", "component": "skills"}
COLUMN_ORDER = ("p_correct", "ability", "ability_sd", "mastery_before", "mastery")
TRACED_DRAWS = 50


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """What a model learned about a population: its curve, items and skills. It knows no single learner.

    Attributes:
        model: The settings that were fitted.
        method: "map", "ml", "em", "nuts" or "slice".
        log_likelihood: Of the training answers, with learners' effects integrated out.
        record: Counts of the training log, and the solver's or sampler's own figures.
    """

    model: Model
    method: str
    context: Context
    draws: Values  # each [draws, ...]; a labelled one ends with the population's entry
    tables: Mapping[str, Table]  # by dimension, with "" for single numbers
    log_likelihood: float
    record: Mapping[str, Any]
    warnings: Mapping[str, str] = field(default_factory=dict)  # under "convergence" or "boundary"
    extras: Values = field(default_factory=dict)  # arrays that scoring does not need
    training: Responses | None = None  # a Bayesian fit's log, for `to_arviz`; never saved

    @property
    def converged(self) -> bool:
        """Whether the search ended at an optimum, or the chains mixed."""
        return "convergence" not in self.warnings

    @property
    def params(self) -> dict[str, pd.DataFrame]:
        """The estimates as labelled tables. Single numbers are the one row of `"population"`."""
        named = {}
        for dim, table in sorted(self.tables.items(), key=lambda entry: entry[0] == ""):
            index = self.context.labels[dim].rename("skill" if dim == "component" else dim) if dim else None
            named[TABLE_NAMES.get(dim, f"{dim}s")] = pd.DataFrame(table, index, copy=True)
        return named

    @property
    def aic(self) -> float | None:
        """Akaike's criterion, for a fit by maximum likelihood."""
        return self._criterion(2)

    @property
    def bic(self) -> float | None:
        """The Bayesian information criterion, with the answers as the sample, for maximum likelihood."""
        return self._criterion(np.log(self.record["answers"]))

    def _criterion(self, price: float) -> float | None:
        count = self.record.get("parameters")
        return None if count is None else float(price * count - 2 * self.log_likelihood)

    def read(self, source: Source, **keywords: Any) -> Responses:
        """Read a log as the fit's own was read, except where `keywords`, those of `eigm.read`, say otherwise.

        It needs no column of outcomes. `trace`, `predict` and `learners` read their tables and paths this way.
        """
        return read_with(source, replace(Options.of(**keywords), fitted=self.reading, needs_outcomes=False))

    def trace(
        self, log: Source, history: Source | None = None, *, smooth: bool = False, device: Any = None
    ) -> pd.DataFrame:
        """One row an answer, on the log's index: the prediction before it and the state after it.

        `history` holds earlier answers, which inform the result and are not reported. `smooth=True` adds
        `*_smoothed` columns, which see each learner's whole history.
        """
        log = self.with_history(log, history)
        with computing_on(device):
            columns = self.trace_answers(log, smooth)
        by_row = {name: columns.pop(name)[log.answer_of_row] for name in list(columns)}
        return pd.DataFrame(by_row, log.index, copy=False)

    def predict(self, log: Source, history: Source | None = None, *, device: Any = None) -> pd.Series:
        """Each answer's probability of being right, given only the learner's earlier answers."""
        return self.trace(log, history, device=device)["p_correct"]

    def learners(self, log: Source, history: Source | None = None) -> pd.DataFrame:
        """One row a learner: the number of answers, their mean outcome, and the state after the last.

        What is kept by skill is averaged over the skills that the learner has met.
        """
        log = self.with_history(log, history)
        traced = self.trace_answers(log)
        answered = ~np.isnan(log.correct)
        table = pd.DataFrame({"answers": log.learner.counts(answered).astype(int)})
        table["correct"] = log.learner.counts(np.where(answered, log.correct, 0)) / table["answers"]
        state = pd.DataFrame(
            {name: traced[name] for name in ("ability", "ability_sd", "mastery") if name in traced}
        )
        by_skill = [
            name for name in state if name == "mastery" or getattr(self.model, "ability", "") == "per_skill"
        ]
        last = state.reindex(log.starts[1:] - 1).reset_index(drop=True)
        if by_skill:
            sequences = (
                state[by_skill].assign(learner=log.learner.codes).groupby(self.as_fitted(log).sequences()[0])
            )
            last[by_skill] = sequences.last().groupby("learner").mean()
        table = table.join(last)
        more = self.model.describe_learners(self, log)
        table = table if more is None else table.assign(**more)
        return table.set_axis(log.learner.names.rename("learner"))[log.learner.counts(log.reported) > 0]

    def tracker(self, history: Source | None = None, *, learn_items: bool = False) -> Tracker:
        """A tracker that takes one answer at a time, starting from `history` if there is one."""
        from eigm.results.tracker import Tracker

        return Tracker(self, history, learn_items=learn_items)

    def to_arviz(
        self, log: Source | None = None, *, log_likelihood: bool = False, predictive: bool = False
    ) -> Any:
        """A Bayesian fit as the installed ArviZ takes it.

        `log_likelihood` adds each learner's, and `predictive` adds replicated answers. Both are of `log`, which
        is by default the training log.
        """
        from eigm.results.posterior import to_arviz

        return to_arviz(self, log, log_likelihood, predictive)

    def summary(self) -> Summary:
        """The fit and its estimates as text."""
        return summarise(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit for `eigm.load`. An existing file is replaced only once the new one is whole."""
        archive.write(path, "fit", *self.to_saved())

    def __repr__(self) -> str:
        return headline(self)

    def warn(self) -> None:
        """Issue the fit's `warnings`."""
        for kind, message in self.warnings.items():
            warnings.warn(
                message, BoundaryWarning if kind == "boundary" else ConvergenceWarning, stacklevel=4
            )

    @under_own_settings
    def trace_answers(self, log: Responses, smooth: bool = False) -> dict[str, np.ndarray]:
        """The trace's columns in the log's own order of answers, history included."""
        return tracing.by_blocks(partial(self._trace_block, smooth=smooth), self.as_fitted(log))

    def _trace_block(self, log: Responses, smooth: bool) -> dict[str, np.ndarray]:
        draws, constants = self.on_device
        rows = encode(log, self.model.inputs(self.context), self.context)
        traced = tracing.trace(self.model.structure, draws, constants, log, rows)
        traced = {name: traced[name] for name in COLUMN_ORDER if name in traced}
        return traced | self._smoothed(log) if smooth else traced

    @cached_property
    def reading(self) -> Mapping[str, Any]:
        """How the fit's log was read. A fit that was saved without it has only its labels to go by."""
        if "reading" in self.record:
            return self.record["reading"]
        return {"sources": sources_in(self.context.labels.get("item", pd.Index([])))}

    def with_history(self, log: Source, history: Source | None = None) -> Responses:
        """The answers to score, with a warning of whatever fails to match the fit or the history."""
        log = self.read(log)
        doubts = self.mismatches_in(log)
        if history is not None and not (isinstance(history, pd.DataFrame) and history.empty):
            if not log.reported.all():
                raise DataError(
                    "this log already carries its history, from `split`; more would count answers twice"
                )
            earlier = read_with(history, Options(fitted=self.reading))
            if not earlier.learner.names.isin(log.learner.names).any():
                has, needs = (listed(map(repr, own.learner.names), 3) for own in (earlier, log))
                warn_of_data(
                    f"the history changes nothing: its learners are {has}, and the log's are {needs}"
                )
            log, doubts = log.after(earlier), self.mismatches_in(earlier) | doubts
        for message in doubts.values():
            warn_of_data(message)
        return log

    def mismatches_in(self, log: Responses) -> dict[str, str]:
        """Messages, by their subject, on what in a log is not as it was in the fit's."""
        found = mismatches.unknown_labels(self.as_fitted(log), self.model.inputs(self.context), self.context)
        if "time" in self.dated and (
            doubt := doubt_about_units(self.reading.get("time"), log.reading.get("time"))
        ):
            found["time"] = doubt
        if doubt := doubt_about_tables(self.reading, log.reading):
            found["tables"] = doubt
        if ignored := list(mismatches.read_another_way(log, self.reading)):
            found["reading"] = (
                f"the fit's log was read with {listed(ignored)}, and this one was not; use fit.read"
            )
        return found

    @cached_property
    def dated(self) -> dict[str, bool]:
        """For the `order` and `time`, if the model reads them, whether they were dates. Their unit depends on it."""
        columns = {each.column for each in self.model.inputs(self.context).values()}
        return {role: kind for role, kind in self.record["dated"].items() if role in columns}

    def as_fitted(self, log: Responses) -> Responses:
        """The log with the roles that the fit had: items if it had them, and no skills if it had none."""
        if "item" in self.context.labels and log.item is None and log.difficulty is None:
            raise DataError("the log has no item column: the model was fitted by item")
        for role, kind in self.dated.items():
            check_alike(role, {"the fit's log": kind, "this log": log.dated.get(role)})
        if "time" in self.dated:
            check_one_unit({"the fit's log": self.reading.get("time"), "this log": log.reading.get("time")})
        return replace(log, skill=None) if self.context.has_no_skills and log.skill else log

    def _smoothed(self, log: Responses) -> dict[str, np.ndarray]:
        draws, constants = jax.device_get(self.on_device)
        count = len(next(iter(draws.values())))
        mean: dict[str, Any] = {}
        for draw in range(count):
            values = constants | {name: each[draw] for name, each in draws.items()}
            whole = tracing.moments(self.model.smooth(values, log, self.context))
            mean = {name: mean.get(name, 0) + column / count for name, column in whole.items()}
        return tracing.from_moments(mean, np)

    @cached_property
    @under_own_settings
    def on_device(self) -> tuple[Values, Values]:
        """The draws that scoring averages over, thinned evenly and padded, and the constants."""
        count = max(map(len, self.draws.values()))
        kept = np.linspace(0, count - 1, min(count, TRACED_DRAWS)).astype(int)
        return jax.device_put((padded_draws(self.draws, kept), dict(self.context.constants)))

    def to_saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The fit as JSON content and named arrays."""
        content = {
            "model": self.model.name,
            "settings": {
                each.name: encode_setting(getattr(self.model, each.name)) for each in fields(self.model)
            },
            "method": self.method,
            "labels": {dim: labels.tolist() for dim, labels in self.context.labels.items()},
            "facts": dict(self.context.facts),
            "log_likelihood": self.log_likelihood,
            "record": dict(self.record),
            "warnings": dict(self.warnings),
        }
        groups = {"draws": self.draws, "constants": self.context.constants, "extras": self.extras}
        groups |= {f"table {dim}": table for dim, table in self.tables.items()}
        content["arrays"] = {group: list(members) for group, members in groups.items()}
        arrays = {
            f"{group}:{name}": np.asarray(a)
            for group, members in groups.items()
            for name, a in members.items()
        }
        return content, arrays

    @classmethod
    def from_saved(
        cls, model_class: type[Model], content: Mapping[str, Any], arrays: Mapping[str, Any]
    ) -> Fit:
        """The fit that `to_saved` described."""
        model = model_class(**{name: decode_setting(value) for name, value in content["settings"].items()})
        groups = {
            group: {n: arrays[f"{group}:{n}"] for n in names} for group, names in content["arrays"].items()
        }
        labels = {dim: pd.Index(names) for dim, names in content["labels"].items()}
        context = Context(labels, groups.pop("constants"), content["facts"])
        draws, extras = groups.pop("draws"), groups.pop("extras")
        tables = {group.removeprefix("table "): table for group, table in groups.items()}
        figures = content["log_likelihood"], content["record"], content["warnings"]
        return cls(model, content["method"], context, draws, tables, *figures, extras)


def padded_draws(draws: Values, kept: np.ndarray) -> Values:
    """Some of a fit's draws, with each labelled one filled up with the population's entry."""

    def padded(each: np.ndarray) -> np.ndarray:
        return np.pad(each, ((0, 0), (0, round_up(each.shape[1]) - each.shape[1])), "edge")

    return {name: each[kept] if each.ndim == 1 else padded(each[kept]) for name, each in draws.items()}


def counts_of(log: Responses) -> dict[str, Any]:
    """What a fit's record keeps of its log."""
    counts = {"answers": log.total_answers, "learners": log.total_learners, "dated": dict(log.dated)}
    reading = dict(log.reading)  # every process keeps the first one's, so that all have the same fit
    return counts | {"reading": log.processes.gather_json(reading)[0] if log.processes.count > 1 else reading}
