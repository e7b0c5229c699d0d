"""Tables that describe a log, and both papers' experiments on one. `eigm.plot` draws them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from eigm.data.columns import cells
from eigm.data.read.options import Options
from eigm.data.read.pipeline import Source, read, read_with
from eigm.data.responses import Responses
from eigm.data.roles import ROLES
from eigm.errors import DataError
from eigm.evaluation.metrics import ability_errors
from eigm.evaluation.trials import Entries, Split, fit_all, fit_quietly, named_entries
from eigm.models.growth.elo_growth import EloGrowth
from eigm.models.ratings.elo import Elo
from eigm.results.fit import Fit

PAPER_STEPS = tuple(step / 10 for step in range(1, 16))


def describe(log: Source) -> pd.Series:
    """The statistics of Khajah et al.'s table 1. A sequence is one learner's answers in one skill."""
    log = read(log).for_fitting()
    figures = {
        "answers": log.size,
        "learners": len(log.learner),
        "items": len(log.item or ()),
        "skills": len(log.skill or ()),
        "mean_sequence_length": log.size / int(log.sequences()[0].max() + 1),
        "mean_correct": float(log.correct.mean()),
    }
    return pd.Series(figures, dtype=object)


def item_positions(log: Source, within: Literal["skill", "learner"] = "skill") -> pd.DataFrame:
    """Each item's `mean` position from 1, its `sd` and its `answers`, earliest first (their figure 3).

    Positions are counted in a learner's answers to the item's skill, or in all of the learner's answers.
    """
    if within not in ("skill", "learner"):
        raise ValueError(f"within is 'skill' or 'learner', not {within!r}")
    log = read(log).for_fitting()
    if log.item is None:
        raise DataError("the log has no item column")
    position = pd.Series(log.sequences()[1] + 1 if within == "skill" else log.iteration)
    table = position.groupby(log.item.codes).agg(mean="mean", sd="std", answers="size")
    return table.set_axis(log.item.names.rename("item")).sort_values("mean", kind="stable")


def estimated_learning(fit: Fit, log: Source) -> pd.Series:
    """For each learner and skill, the probability of the learned state at the last answer less that at the first.

    Both are `learned_before`, so the first is the skill's prior (Khajah et al., figure 4).
    """
    log = fit.scorer.with_history(log)
    if "learned_before" not in fit.model.columns:
        raise ValueError(f"{type(fit.model).__name__} has no mastery to learn; BKT and KTIRT do")
    return change_in(fit, log, "learned_before").rename("learning")


def change_in(fit: Fit, log: Responses, column: str) -> pd.Series:
    """For each learner and skill, a column of the trace at the last answer less that at the first."""
    answers = _by_sequence(log).assign(**fit.scorer.trace_answers(log, only=(column,)))[
        ~np.isnan(log.correct)
    ]
    own = answers.groupby(["learner", "skill"], observed=True)[column]
    return own.last() - own.first()


def learning_curves(log: Source, fit: Fit | None = None) -> pd.DataFrame:
    """By skill and opportunity from 1: the mean outcome `observed`, `n` answers, and a fit's `predicted`."""
    log = read(log) if fit is None else fit.scorer.with_history(log)
    answers = _by_sequence(log).assign(observed=log.correct)
    if fit is not None:
        answers["predicted"] = fit.scorer.trace_answers(log, only=("p_correct",))["p_correct"]
    answered = ~np.isnan(log.correct)
    answers = answers[answered].assign(opportunity=log.select(answered).sequences()[1] + 1)
    groups = (
        answers[log.reported[answered]]
        .drop(columns="learner")
        .groupby(["skill", "opportunity"], observed=True)
    )
    return groups.mean().assign(n=groups.size())


def skill_gains(log: Source) -> pd.DataFrame:
    """By skill, how the same learners' mean outcome changes from the `early` half of their answers to the `late`.

    It rests on no model. `gain` has a 95% interval over the `learners` with two answers or more, and `harder`
    is the change in known difficulty.
    """
    from scipy.special import stdtrit

    log = read(log).for_fitting()
    sequence, place = log.sequences()
    length = np.bincount(sequence)[sequence]
    first, second = place < length // 2, place >= length - length // 2
    difficulty = np.nan if log.difficulty is None else log.difficulty
    halves = _by_sequence(log).assign(
        early=np.where(first, log.correct, np.nan),
        late=np.where(second, log.correct, np.nan),
        before=np.where(first, difficulty, np.nan),
        after=np.where(second, difficulty, np.nan),
    )
    each = halves.groupby(["learner", "skill"], observed=True).mean()
    each = each.assign(gain=each["late"] - each["early"], harder=each.pop("after") - each.pop("before"))
    skills = each.groupby("skill", observed=True)
    table = skills[["early", "late", "gain", "harder"]].mean().assign(learners=skills["gain"].count())
    margin = stdtrit(table["learners"] - 1, 0.975) * skills["gain"].sem()
    table = table.assign(gain_low=table["gain"] - margin, gain_high=table["gain"] + margin)
    return table.set_axis(table.index.astype("str"))


def _by_sequence(log: Responses) -> pd.DataFrame:
    roles = {"learner": log.learner, "skill": log.skill_or_blank}
    return pd.DataFrame(
        {role: pd.Categorical.from_codes(each.codes, each.names) for role, each in roles.items()}
    )


def curve_band(fit: Fit, log: Source, resamples: int = 200, seed: int = 0) -> pd.DataFrame:
    """The 95% band, `mean_low` to `mean_high`, of a fit's curve over refits to resamples of the learners."""
    if "curve" not in fit.params or resamples < 2:
        raise ValueError("a band needs a fit with a growth curve, and at least two resamples")
    log = fit.read(log).for_fitting()
    answers = replace(
        log, index=pd.RangeIndex(log.size), answer_of_row=np.arange(log.size), source_row=None
    ).to_frame()
    model = fit.model
    if isinstance(model, EloGrowth):  # settings that were chosen from the data are not chosen again
        model = replace(model, **fit.params["population"][["k", "bandwidth"]].iloc[0].to_dict())
    rng = np.random.default_rng(seed)

    as_read = Options({role: role if getattr(log, role) is not None else "" for role in ROLES}, as_given=True)

    def resample() -> Responses:
        drawn = rng.integers(len(log.learner), size=len(log.learner))
        lengths = log.lengths[drawn]
        rows = np.arange(lengths.sum()) + np.repeat(log.starts[drawn] + lengths - lengths.cumsum(), lengths)
        return read_with(
            answers.take(rows).assign(learner=np.repeat(np.arange(len(drawn)), lengths)), as_read
        )

    refits = fit_all(
        ((model, resample()) for _ in range(resamples)), "ml" if fit.method == "ml" else "map", seed
    )
    curves = [refit.params["curve"]["mean"] for refit in refits]
    means = pd.concat(curves, axis=1).reindex(fit.params["curve"].index)
    return means.quantile([0.025, 0.975], axis=1).set_axis(["mean_low", "mean_high"]).T


def errors_by_iteration(fit: Fit, log: Source, reference: str = "reference") -> pd.DataFrame:
    """At each iteration, the `rmse`, `bias` and `spearman` of a fit's abilities against a column of true ones."""
    log = fit.scorer.with_history(log)
    traced = fit.scorer.trace_answers(log)
    if "ability" not in traced:
        raise ValueError(f"{type(fit.model).__name__} estimates no ability")
    columns = cells.numbers(log.column(reference)), traced["ability"], log.iteration
    scored = log.reported & ~np.isnan(log.correct)
    return ability_errors(*(column[scored] for column in columns)).rename_axis("iteration")


def sweep_k(log: Source, reference: str = "reference", steps: Iterable[float] = PAPER_STEPS) -> pd.DataFrame:
    """For each step `k`, the RMSE of `elo` and of `elo-growth`, and Elo's `spearman` (Sigfrid et al., figure 2).

    Each is taken at every iteration and averaged, on the rows that were fitted: pass the training log. Elo starts
    where the growth model does.
    """
    log, rows, steps = read(log), {}, list(steps)
    growths = list(fit_all((EloGrowth(k=k), log) for k in steps))
    starts = [growth.params["population"]["start"].item() for growth in growths]
    elos = fit_all((Elo(k=k, start=start), log) for k, start in zip(steps, starts, strict=True))
    for k, growth, plain in zip(steps, growths, elos, strict=True):
        elo = errors_by_iteration(plain, log, reference).mean()
        rmse = errors_by_iteration(growth, log, reference)["rmse"].mean()
        rows[k] = {"elo": elo["rmse"], "elo-growth": rmse, "spearman": elo["spearman"]}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("k")


def sweep_training_size(
    train: Source,
    test: Source,
    models: Entries,
    sizes: Iterable[int],
    reference: str = "reference",
    *,
    repeats: int = 1,
    seed: int = 0,
) -> pd.DataFrame:
    """Each model's RMSE on `test`, averaged over iterations, by the number of training learners (figure 6).

    Each of the `repeats` draws its own learners, and their results are averaged.
    """
    train, test, entries, rows = read(train), read(test), named_entries(models), []
    for size in sizes:
        if not 1 <= size <= len(train.learner):
            raise ValueError(f"a size is from 1 to the {len(train.learner):,} training learners, not {size}")
        for repeat in range(repeats):
            split, row = Split(train.select(train.shuffled_learners(seed + repeat) < size), test), {}
            for name, (model, method) in entries.items():
                own = split.as_needed_by(model)
                fit = fit_quietly(model, own.train, method, seed)
                row[name] = errors_by_iteration(fit, own.test, reference)["rmse"].mean()
            rows.append(pd.Series(row, name=size))
    return pd.DataFrame(rows).rename_axis("learners").groupby("learners").mean()
