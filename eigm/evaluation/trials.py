"""Which models a comparison runs, on which splits, and one model's run."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from eigm.data.labels import Labels
from eigm.data.read.pipeline import read
from eigm.data.responses import Responses
from eigm.errors import DataError, listed
from eigm.inference.methods import METHODS, Method, as_method
from eigm.models.batches import Pair, fit_each
from eigm.models.model import Model
from eigm.models.registry import MODELS, model_class
from eigm.results.fit import Fit

Entry: TypeAlias = Model | str | tuple[Model | str, str | Method]
Entries: TypeAlias = Mapping[str, Entry] | Iterable[Entry] | Model
By: TypeAlias = Literal["learner", "time", "tail"]

HELD_OUT_SHARE = 0.2
FEWEST_HELD_OUT = 100  # learners; with fewer, every learner is held out in turn
FOLDS = 5
NEED_DIFFICULTIES = ("elo-growth", "glicko", "glicko2", "glmm")
NEED_SKILLS = ("afm", "pfa", "bkt", "kt-irt", "kt-irt-rich")


def has_difficulties(log: Responses) -> bool:
    return log.difficulty is not None and not np.isnan(log.difficulty).any()


def _needs_difficulties(model: Model) -> bool:
    return model.name in NEED_DIFFICULTIES and isinstance(model, model_class(model.name))


def allowed_models(log: Responses) -> list[str]:
    """The names of the models that can make use of the log's columns as they stand."""
    left_out: set[str] = set()
    if not has_difficulties(log):
        plain = log.item is None and log.difficulty is None  # every answer is then equally hard
        left_out |= {"elo-growth"} if plain else set(NEED_DIFFICULTIES)
    if log.skill is None:
        left_out |= set(NEED_SKILLS)
    if log.skill is None and log.item is None:
        left_out.add("best-lr")
    return [name for name in MODELS if name not in left_out]


def named_entries(models: Entries) -> dict[str, tuple[Model, Method]]:
    """Each entry's model and method. One given without a name is called `model` or `model:method`."""
    if isinstance(models, Model | str) or (isinstance(models, tuple) and _is_method(models[-1:])):
        models = [models]
    given = models.items() if isinstance(models, Mapping) else ((None, entry) for entry in models)
    entries = {}
    for name, entry in given:
        model, method = _model_and_method(entry)
        if name is None:
            name = model.name if method.name == "map" else f"{model.name}:{method.name}"
        if str(name) in entries:
            raise ValueError(f"two models are called {name!r}; give a mapping from names to models")
        entries[str(name)] = model, method
    if not entries:
        raise ValueError("there are no models to compare")
    return entries


def _is_method(entries: tuple[Any, ...]) -> bool:
    return any(isinstance(each, Method) or (isinstance(each, str) and each in METHODS) for each in entries)


def _model_and_method(entry: Any) -> tuple[Model, Method]:
    model, method = entry if isinstance(entry, tuple) else (entry, "map")
    if isinstance(model, str):
        model, _, suffix = model.partition(":")
        model, method = model_class(model)(), suffix.strip() or method
    if not isinstance(model, Model):
        raise TypeError(f"expected a model such as eigm.BKT(), its name or (model, method), not {entry!r}")
    return model, as_method(method)


def fit_all(jobs: Iterable[Pair], method: str | Method = "map", seed: int = 0) -> Iterator[Fit]:
    """Each `(model, log)`'s fit, in batches. An error is raised, and warnings are left in `fit.warnings`."""
    for result in fit_each(jobs, method, seed):
        if isinstance(result, Exception):
            raise result
        yield result


def fit_quietly(model: Model, log: Any, method: str | Method = "map", seed: int = 0) -> Fit:
    return next(fit_all([(model, log)], method, seed))


@dataclass(frozen=True, eq=False)
class Split:
    train: Responses
    test: Responses

    @cached_property
    def scored(self) -> np.ndarray:
        """Which of `test`'s answers count: those held out that have an outcome."""
        return self.test.reported & ~np.isnan(self.test.correct)

    @cached_property
    def calibrated(self) -> Split:
        """The split with its unknown difficulties estimated from the training rows alone."""
        assert self.test.item is not None
        assert self.train.item is not None
        bank = fit_quietly(model_class("dynamic-rasch")(), self.train).params["items"]["difficulty"]
        items = bank.index.union(self.test.item.names).union(self.train.item.names)
        bank = bank.reindex(items, fill_value=bank.mean())
        return Split(*(read(own, difficulties=bank, scale="logit") for own in (self.train, self.test)))

    def as_needed_by(self, model: Model) -> Split:
        log = self.train
        lacking = log.item is not None and not (has_difficulties(log) and has_difficulties(self.test))
        return self.calibrated if lacking and _needs_difficulties(model) else self


def make_splits(
    log: Responses, by: By, test: float | None, folds: int | str | None, seed: int
) -> list[Split]:
    learners = len(log.learner)
    if folds is not None and (by != "learner" or test is not None):
        raise ValueError("folds hold out whole learners in turn, so they take no test share and no other by")
    if by == "learner" and learners < 2:
        raise DataError("one learner cannot be split by learner; hold out the last answers with by='time'")
    if folds is None and test is None and by == "learner" and learners * HELD_OUT_SHARE < FEWEST_HELD_OUT:
        folds = min(FOLDS, learners)
    if folds is None:
        return [Split(*log.split(by, HELD_OUT_SHARE if test is None else test, seed))]
    if isinstance(folds, str):
        fold = Labels.of(log.column(folds)).codes
        mixed = fold != np.repeat(fold[log.starts[:-1]], log.lengths)
        if mixed.any():
            names = log.learner.take(mixed).names
            raise DataError(f"column {folds!r} puts a learner in more than one fold: {listed(names)}")
        if not fold.any():
            raise DataError(f"column {folds!r} names only one fold")
    elif folds in range(2, learners + 1):
        fold = log.shuffled_learners(seed) % int(folds)
    else:
        raise ValueError(f"folds must be from 2 to the number of learners, {learners:,}, not {folds}")
    return [Split(log.select(fold != each), log.select(fold == each)) for each in range(fold.max() + 1)]


def row_order(splits: list[Split]) -> np.ndarray:
    """What puts the scored answers, listed split after split, in the order of the log's rows."""
    return np.argsort(np.concatenate([split.test.table_row[split.scored] for split in splits]), kind="stable")


@dataclass(frozen=True, eq=False)
class Trial:
    """One model's fit to each split, and its trace of the scored answers, in the order of the log's rows."""

    fits: tuple[Fit, ...]
    traced: pd.DataFrame
    seconds: float


def run_trial(model: Model, method: Method, splits: list[Split], seed: int) -> Trial:
    splits = [split.as_needed_by(model) for split in splits]
    began = time.perf_counter()
    fits = list(fit_all(((model, split.train) for split in splits), method, seed))
    seconds, parts = time.perf_counter() - began, []
    for fit, split in zip(fits, splits, strict=True):
        columns = fit.scorer.trace_answers(split.test, only=("p_correct", *{"ability"} & set(model.columns)))
        parts.append(pd.DataFrame({name: column[split.scored] for name, column in columns.items()}))
    traced = pd.concat(parts).take(row_order(splits)).reset_index(drop=True)
    if not np.isfinite(traced["p_correct"]).all():
        raise FloatingPointError("some of its predictions are not numbers")
    return Trial(tuple(fits), traced, seconds / len(splits))
