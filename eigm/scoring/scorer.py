"""Scoring logs under a fit's estimates."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import pandas as pd

from eigm.contract import bank
from eigm.contract.estimates import Estimates
from eigm.contract.params import Values
from eigm.contract.protocols import Smooths
from eigm.contract.rows import Context, Input, encode
from eigm.contract.step import declared_columns
from eigm.data.clocks import check_alike, check_one_unit, doubt_about_units
from eigm.data.columns import cells
from eigm.data.labels import Labels
from eigm.data.lanes import round_up
from eigm.data.read.local_labels import doubt_about_tables, sources_in
from eigm.data.read.options import Options
from eigm.data.read.pipeline import Source, read_with
from eigm.data.responses import Responses
from eigm.errors import DataError, listed, warn_of_data
from eigm.inference.devices.work import under_own_settings
from eigm.scoring import item_error, mismatches, tracing
from eigm.scoring.proficiency import with_proficiency


class Scorer:
    def __init__(self, estimates: Estimates) -> None:
        self.model, self.bank = estimates.model, estimates.bank
        self.draws, self.record = estimates.draws, estimates.record
        self.context = estimates.context.merged(Context({bank.SKILL: self.bank.skills}))
        self.step = with_proficiency(self.model.structure)
        if item_error.VARIANCES in self.context.constants:
            self.step = item_error.WithItemErrors(self.step)
        self.own_inputs = self.model.inputs(self.context)
        self.added: Values = {}  # constants for the step

    @property
    def inputs(self) -> dict[str, Input]:
        """What the step reads. With neither a log nor a bank to go by, no label is needed."""
        optional = () if self.record["answers"] else ("item",) if len(self.bank.skills) else ("item", "skill")
        own = {
            name: each._replace(needed=None) if each.column in optional else each
            for name, each in self.own_inputs.items()
        }
        return own | {bank.SKILL: Input("skill", "label")}

    @property
    def watched(self) -> dict[str, Input]:
        """The inputs in which a label that the fit never saw is worth a warning."""
        learned = "item" if "bank" in self.step.slots else None
        return {
            n: i
            for n, i in self.own_inputs.items()
            if len(self.context.labels.get(n, ())) and i.column != learned
        }

    def typical_of(self, skill: Labels) -> np.ndarray:
        """The difficulties of typical items, `[answers, items]`."""
        return self.bank.typical.mean(axis=0)[skill.codes_in(self.bank.skills)]

    def read(self, source: Source, **keywords: Any) -> Responses:
        return read_with(source, replace(Options.of(**keywords), fitted=self.reading, needs_outcomes=False))

    @under_own_settings
    def trace_answers(
        self, log: Responses, smooth: bool = False, only: tuple[str, ...] = ()
    ) -> dict[str, np.ndarray]:
        """The trace's columns, or `only` some, in the log's own order of answers, history included."""
        return tracing.by_blocks(partial(self._trace_block, smooth=smooth, only=only), self.as_fitted(log))

    def _trace_block(self, log: Responses, smooth: bool, only: tuple[str, ...]) -> dict[str, np.ndarray]:
        rows = encode(log, self.inputs, self.context)
        traced = tracing.trace(self.step, *self.on_device, log, rows, only)
        traced = traced if only else {name: traced[name] for name in declared_columns(self.step, traced)}
        if "p_correct" in traced and (wrong := np.isnan(traced["p_correct"])).any():
            row = cells.row_name(log.table.index[log.table_row[wrong.argmax()]])
            raise DataError(
                f"{row}: the prediction is not a number; some value there is outside the model's range"
            )
        if not smooth:
            return traced
        traced |= self._smoothed(log)
        if item_error.VARIANCES in (constants := dict(self.context.constants)):
            unit = log.sequences()[0] if self.step.columns["ability_sd"] == "skill" else log.learner.codes
            added = item_error.sums_of(constants, rows, traced["p_correct"], np) * ~np.isnan(log.correct)
            sums = [np.bincount(unit, own)[unit] for own in added]
            traced["ability_sd_smoothed"] = item_error.widened(
                traced["ability_sd_smoothed"], sums, constants, np
            )
        return traced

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
        found = mismatches.unknown_labels(self.as_fitted(log), self.watched, self.context, self.bank)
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
        columns = {each.column for each in self.own_inputs.values()}
        return {role: kind for role, kind in self.record["dated"].items() if role in columns}

    def as_fitted(self, log: Responses) -> Responses:
        """The log with the roles that the fit had, and with the skills that its items imply."""
        if len(self.context.labels.get("item", ())) and log.item is None and log.difficulty is None:
            raise DataError("the log has no item column: the model was fitted by item")
        for role, kind in self.dated.items():
            check_alike(role, {"the fit's log": kind, "this log": log.dated.get(role)})
        if "time" in self.dated:
            check_one_unit({"the fit's log": self.reading.get("time"), "this log": log.reading.get("time")})
        if self.context.has_no_skills:
            return replace(log, skill=None) if log.skill else log
        return self.bank.with_skills(log, strict=self.needs("skill"))

    def reads(self, column: str) -> bool:
        return any(each.column == column for each in self.own_inputs.values())

    def needs(self, column: str) -> bool:
        return any(each.column == column and each.needed for each in self.inputs.values())

    @cached_property
    def implied_difficulties(self) -> pd.Series:
        """By item of the bank, its given difficulty if the model reads one and has none of its own, or else NaN."""
        given = self.bank.table["difficulty"]
        return given.where(~given.index.isin(self.context.labels.get("item", ())) & self.reads("difficulty"))

    def _smoothed(self, log: Responses) -> dict[str, np.ndarray]:
        if not isinstance(self.model, Smooths):
            raise ValueError(f"{type(self.model).__name__} has no smoothed values, so leave out smooth=")
        draws, constants = self.values
        count = len(next(iter(draws.values())))
        mean: dict[str, Any] = {}
        for draw in range(count):
            values = constants | {name: each[draw] for name, each in draws.items()}
            whole = tracing.moments(self.model.smooth(values, log, self.context))
            mean = {name: mean.get(name, 0) + column / count for name, column in whole.items()}
        return tracing.from_moments(mean, np)

    @cached_property
    def values(self) -> tuple[Values, Values]:
        """The draws that scoring averages over, padded, and the constants."""
        kept, typical = bank.scored_draws(max(map(len, self.draws.values()))), self.bank.typical
        draws = padded_draws(self.draws, kept)
        skills = np.minimum(np.arange(round_up(typical.shape[1])), typical.shape[1] - 1)
        draws["typical_difficulty"] = np.broadcast_to(typical, (len(kept), *typical.shape[1:]))[:, skills]
        new_item = np.array(len(self.context.labels.get("item", ())), np.int32)
        return draws | self.model.for_scoring(draws), {
            **self.context.constants,
            **self.added,
            "new_item": new_item,
        }

    @cached_property
    @under_own_settings
    def on_device(self) -> tuple[Values, Values]:
        return jax.device_put(self.values)


def padded_draws(draws: Values, kept: np.ndarray) -> Values:
    """Some of a fit's draws, with each labelled one filled up with the population's entry."""

    def padded(each: np.ndarray) -> np.ndarray:
        return np.pad(each, ((0, 0), (0, round_up(each.shape[1]) - each.shape[1])), "edge")

    return {name: each[kept] if each.ndim == 1 else padded(each[kept]) for name, each in draws.items()}
