"""Scoring logs under a fit's estimates."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import pandas as pd

from eigm.contract.estimates import Estimates
from eigm.contract.params import Values
from eigm.contract.protocols import Smooths
from eigm.contract.rows import encode
from eigm.contract.step import declared_columns
from eigm.data.clocks import check_alike, check_one_unit, doubt_about_units
from eigm.data.lanes import round_up
from eigm.data.read.local_labels import doubt_about_tables, sources_in
from eigm.data.read.options import Options
from eigm.data.read.pipeline import Source, read_with
from eigm.data.responses import Responses
from eigm.errors import DataError, listed, warn_of_data
from eigm.inference.devices.work import under_own_settings
from eigm.scoring import mismatches, tracing

TRACED_DRAWS = 50


class Scorer:
    def __init__(self, estimates: Estimates) -> None:
        self.model, self.context = estimates.model, estimates.context
        self.draws, self.record = estimates.draws, estimates.record

    def read(self, source: Source, **keywords: Any) -> Responses:
        return read_with(source, replace(Options.of(**keywords), fitted=self.reading, needs_outcomes=False))

    @under_own_settings
    def trace_answers(self, log: Responses, smooth: bool = False) -> dict[str, np.ndarray]:
        """The trace's columns in the log's own order of answers, history included."""
        return tracing.by_blocks(partial(self._trace_block, smooth=smooth), self.as_fitted(log))

    def _trace_block(self, log: Responses, smooth: bool) -> dict[str, np.ndarray]:
        draws, constants = self.on_device
        rows = encode(log, self.model.inputs(self.context), self.context)
        traced = tracing.trace(self.model.structure, draws, constants, log, rows)
        traced = {name: traced[name] for name in declared_columns(self.model, traced)}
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
        if not isinstance(self.model, Smooths):
            raise ValueError(f"{type(self.model).__name__} has no smoothed values, so leave out smooth=")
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


def padded_draws(draws: Values, kept: np.ndarray) -> Values:
    """Some of a fit's draws, with each labelled one filled up with the population's entry."""

    def padded(each: np.ndarray) -> np.ndarray:
        return np.pad(each, ((0, 0), (0, round_up(each.shape[1]) - each.shape[1])), "edge")

    return {name: each[kept] if each.ndim == 1 else padded(each[kept]) for name, each in draws.items()}
