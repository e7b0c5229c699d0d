"""Several models, fitted and scored on the same split."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from eigm.data.columns import cells
from eigm.data.read.pipeline import Source, read
from eigm.data.responses import Responses
from eigm.errors import DataError
from eigm.evaluation import metrics
from eigm.evaluation.trials import (
    By,
    Entries,
    Split,
    Trial,
    allowed_models,
    make_splits,
    named_entries,
    row_order,
    run_trial,
)
from eigm.inference.devices.choice import computing_on
from eigm.inference.progress import showing
from eigm.results.fit import Fit

RANKINGS = ("log_loss", "auc", "rmse")
HELD_OUT = {"time": "each learner's last answers", "tail": "the end of each learner-skill sequence"}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `eigm.compare` found.

    Attributes:
        table: One row a model, best first. `<metric>_diff` is the model's figure less the best model's, and
            `_low` and `_high` end the 95% intervals. A model that failed has only its `error`.
        fold_fits: Each model's fit to each split's training rows.
        answers: The held-out answers, on the log's index: `learner`, `iteration`, `correct` and any `reference`.
        predictions: Each model's `p_correct` for `answers`.
        by_iteration: With a reference, the abilities' `rmse`, `bias` and `spearman` by model and iteration.
        protocol: In words, what was held out.
    """

    table: pd.DataFrame
    fold_fits: Mapping[str, tuple[Fit, ...]]
    answers: pd.DataFrame
    predictions: pd.DataFrame
    by_iteration: pd.DataFrame | None
    protocol: str
    rank_by: str
    resample: str
    log: Responses

    @property
    def fits(self) -> dict[str, Fit]:
        """Each model's fit to the training rows; with folds, to those of the first."""
        return {name: fits[0] for name, fits in self.fold_fits.items()}

    @property
    def best(self) -> str:
        """The name of the model that leads by `rank_by`."""
        return self.table.index[0]

    @property
    def errors(self) -> dict[str, str]:
        """Why each model that failed did so."""
        return self.table["error"].dropna().to_dict()

    @property
    def rivals(self) -> list[str]:
        """The models whose paired difference from the best could be chance. With none, its lead is clear."""
        others = self.table.drop(index=[self.best, *self.errors])
        low, high = (others[f"{self.rank_by}_diff_{end}"] for end in ("low", "high"))
        return others.index[~((low > 0) | (high < 0))].tolist()

    def __repr__(self) -> str:
        ran = self.table.drop(index=list(self.errors))
        shown = pd.DataFrame(index=ran.index.rename(None))
        for name in ("auc", "log_loss", f"{self.rank_by}_diff"):
            shown[name] = ran.apply(_with_range, axis=1, name=name)
        rest = ["rmse", "calibration", "ability_rmse", "ability_bias", "ability_spearman", "converged"]
        shown = shown.join(ran.filter(rest)).assign(seconds=ran["seconds"].map("{:.2f}".format))
        lines = [
            f"{len(self.answers):,} answers held out ({self.protocol}); 95% intervals over {self.resample}",
            shown.to_string(float_format="{:.3f}".format, na_rep=""),
        ]
        lines += [f"{name} warned: {text}" for name, text in self.table["warning"].dropna().items()]
        return "\n".join(lines + [f"{name} failed: {text}" for name, text in self.errors.items()])


def _with_range(row: pd.Series, name: str) -> str:
    return "{:.3f} ({:.3f}, {:.3f})".format(*row[[name, f"{name}_low", f"{name}_high"]])


def compare(
    log: Source,
    models: Entries | None = None,
    *,
    by: By = "learner",
    test: float | None = None,
    folds: int | str | None = None,
    reference: str | None = None,
    rank_by: Literal["log_loss", "auc", "rmse"] = "log_loss",
    resample: Literal["learners", "answers"] = "learners",
    resamples: int = 1000,
    seed: int = 0,
    device: Any = None,
    progress: Callable[[str], object] | None = None,
) -> Comparison:
    """Fit models to the same training rows, and score them on the same held-out answers.

    Args:
        models: Models, their names or `(model, method)` pairs, in a list or a mapping from names. By default,
            all that the log's columns allow. One that fails is reported in the table, and the rest still run.
        by: What to hold out, as in `Responses.split`.
        test: The share to hold out, by default 0.2.
        folds: How many folds of learners to hold out in turn, or the column that names them. Five is the
            default where one split by learner would hold out fewer than 100.
        reference: A column of true abilities, in logits, to measure the estimated ones against.
        rank_by: The metric that decides which model is best.
        resample: What the bootstrap draws. A learner's answers are alike, so "answers" claims too much.
        device: "cpu" or "gpu". By default JAX chooses.
        progress: Called with each model's name before it is fitted.
    """
    if rank_by not in RANKINGS:
        raise ValueError(f"rank_by is one of {', '.join(RANKINGS)}, not {rank_by!r}")
    if resample not in ("learners", "answers") or resamples < 0:
        raise ValueError("resample is 'learners' or 'answers', and resamples cannot be negative")
    computing_on(device)  # a missing device is no failure of one model
    log = read(log)
    entries = named_entries(allowed_models(log) if models is None else models)
    splits = make_splits(log, by, test, folds, seed)
    answers = pd.concat([_held_out(split, reference) for split in splits]).take(row_order(splits))
    if answers.empty:
        raise DataError("none of the held-out rows has an outcome")
    if reference is not None and answers["reference"].isna().all():
        raise DataError(f"column {reference!r} is blank in every held-out row")

    trials, errors = {}, {}
    for name, (model, method) in entries.items():
        if progress is not None:
            progress(name)
        try:
            with computing_on(device), showing(f"fitting {name}"):
                trials[name] = run_trial(model, method, splits, seed)
        except Exception as error:  # whatever stops one model must not cost the others' results
            errors[name] = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
    if not trials:
        raise DataError(
            "no model could be fitted. " + " ".join(f"{name}: {why}." for name, why in errors.items())
        )

    unit = (
        pd.factorize(answers["learner"], sort=True)[0] if resample == "learners" else np.arange(len(answers))
    )
    table = _scores(answers, trials, unit, rank_by, resamples, seed)
    table = table.reindex(pd.Index([*table.index, *errors], name="model"))
    table["method"] = pd.Series({name: method.name for name, (_, method) in entries.items()})
    table["converged"] = [n in trials and all(fit.converged for fit in trials[n].fits) for n in table.index]
    table["seconds"] = pd.Series({name: trial.seconds for name, trial in trials.items()})
    table["warning"] = pd.Series({name: _warning(trial) for name, trial in trials.items()}, dtype="str")
    table["error"] = pd.Series(errors, dtype="str")

    ranked = {name: trials[name] for name in table.index if name in trials}
    predictions = {name: trial.traced["p_correct"].to_numpy() for name, trial in ranked.items()}
    protocol = f"{len(splits)} folds of learners" if len(splits) > 1 else HELD_OUT.get(by, "whole learners")
    return Comparison(
        table,
        {name: trial.fits for name, trial in ranked.items()},
        answers,
        pd.DataFrame(predictions, answers.index),
        _by_iteration(answers, ranked),
        protocol,
        rank_by,
        resample,
        log,
    )


def _held_out(split: Split, reference: str | None) -> pd.DataFrame:
    log = split.test
    answers = pd.DataFrame(
        {"learner": log.learner.text(), "iteration": log.iteration, "correct": log.correct}
    ).set_axis(log.column("correct").index)
    if reference is not None:
        answers["reference"] = cells.numbers(log.column(reference))
    return answers[split.scored]


def _abilities(answers: pd.DataFrame, trials: Mapping[str, Trial]) -> dict[str, np.ndarray]:
    """The abilities that can be measured against a reference."""
    if "reference" not in answers:
        return {}
    return {
        name: trial.traced["ability"].to_numpy()
        for name, trial in trials.items()
        if "ability" in trial.traced
    }


def _scores(
    answers: pd.DataFrame,
    trials: Mapping[str, Trial],
    unit: np.ndarray,
    rank_by: str,
    resamples: int,
    seed: int,
) -> pd.DataFrame:
    y, abilities = answers["correct"].to_numpy(), _abilities(answers, trials)
    statistics: dict[tuple[str, str], metrics.Statistic] = {}
    for name, trial in trials.items():
        own = metrics.of_predictions(y, trial.traced["p_correct"].to_numpy(), unit)
        if name in abilities:
            own |= metrics.of_abilities(answers["reference"].to_numpy(), abilities[name], unit)
        statistics |= {(name, metric): statistic for metric, statistic in own.items()}
    drawn = metrics.bootstrap(statistics, unit.max() + 1, resamples, seed, len(y))
    if unit.max() == 0:
        drawn.iloc[1:] = np.nan  # resamples of one learner are all alike, and show no uncertainty
    order = drawn.xs(rank_by, axis=1, level=1).iloc[0].sort_values(ascending=rank_by != "auc", kind="stable")
    rows: dict[str, dict[str, float]] = {name: {} for name in order.index}
    for name, row in rows.items():
        for metric, values in drawn[name].items():
            row |= metrics.with_interval(metric, values)
        if name in abilities:
            overall = metrics.ability_errors(answers["reference"], abilities[name])
            row["ability_spearman"] = overall["spearman"].mean()
        for metric in RANKINGS:
            row |= metrics.with_interval(
                f"{metric}_diff", drawn[name, metric] - drawn[order.index[0], metric]
            )
    return pd.DataFrame(list(rows.values()), order.index)


def _by_iteration(answers: pd.DataFrame, trials: Mapping[str, Trial]) -> pd.DataFrame | None:
    tables = {
        name: metrics.ability_errors(answers["reference"], ability, answers["iteration"])
        for name, ability in _abilities(answers, trials).items()
    }
    return pd.concat(tables, names=["model", "iteration"]) if tables else None


def _warning(trial: Trial) -> str | None:
    """The first message of each kind."""
    messages = {kind: text for fit in reversed(trial.fits) for kind, text in fit.warnings.items()}
    return ". ".join(messages.values()) or None
