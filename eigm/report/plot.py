"""Figures. Each function draws on the matplotlib axis `ax`, or on a new one, and returns it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from eigm.data.columns import cells
from eigm.data.labels import label_text, skill_text
from eigm.data.read.pipeline import Source, read
from eigm.data.responses import Responses
from eigm.errors import DataError, listed
from eigm.evaluation import diagnostics
from eigm.evaluation.comparison import Comparison
from eigm.evaluation.metrics import calibration_curve
from eigm.inference.devices.work import under_own_settings
from eigm.models.growth.elo_growth import EloGrowth
from eigm.report.style import BLUE, GREY, PLAIN, RED, axis, label, legend, lines, name_rows
from eigm.results.fit import Fit

ABILITY = "Ability (logits)"
ABILITY_RMSE = "RMSE of ability (logits)"
METRIC_NAMES = {
    "auc": "AUC (higher is better)",
    "log_loss": "Log loss (lower is better)",
    "rmse": "RMSE of predictions (lower is better)",
    "calibration": "Calibration error (lower is better)",
}
MOST_SKILLS = 6
FEWEST_ANSWERS = 10  # behind a point of a learning curve


def growth_curve(
    fit: Fit,
    log: Source | None = None,
    *,
    at: Iterable[float] | None = None,
    resamples: int = 200,
    seed: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The mean ability, with the distribution of abilities `at` some iterations (Sigfrid et al., figure 1).

    Given the training `log`, the band is from refits to resamples of its learners. Without it, the band is the
    fit's own interval, if it has one.
    """
    if "curve" not in fit.params:
        raise ValueError(
            f"{type(fit.model).__name__} has no growth curve; EloGrowth, GLMM and DynamicRasch do"
        )
    curve = fit.params["curve"]
    band = curve if log is None else diagnostics.curve_band(fit, log, resamples, seed)
    ax = axis(ax, str(curve.index.name).capitalize(), ABILITY, counts=True)
    drawn = lines(ax, {"Mean": curve["mean"]}, marker="o" if len(curve) == 1 else "")
    if "mean_low" in band:
        name = "95% interval" if log is None else "95% bootstrap band"
        drawn[name] = ax.fill_between(
            band.index, band["mean_low"], band["mean_high"], color=BLUE, alpha=0.25, lw=0
        )
    spread = curve.get("sd", fit.params.get("population", curve).get("sd"))
    if spread is not None:
        spread = np.broadcast_to(spread, len(curve))
        first, last = curve.index[[0, -1]]
        at = first + (last - first) * np.array([0.1, 0.4, 0.7]) if at is None else list(at)
        z, height = _shape(fit)
        for place in np.unique(curve.index.astype(float).get_indexer(at, method="nearest")):
            t, ability = curve.index[place], curve["mean"].iloc[place] + spread[place] * z
            outline = t + height * max(last - first, 1) * 0.12
            drawn["Spread of learners"] = ax.fill_betweenx(ability, t, outline, color=RED, alpha=0.3, lw=0)
    legend(ax, drawn)
    return ax


@under_own_settings
def _shape(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """The standard distribution of abilities: its quantiles, and its density there as a share of the peak."""
    share = 0.5 + 0.495 * np.sin(np.linspace(-np.pi / 2, np.pi / 2, 101))
    z = (fit.model if isinstance(fit.model, EloGrowth) else EloGrowth()).quantile(share)
    density = np.gradient(share, z)
    return z, density / density.max()


def k_sweep(sweep: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The table from `diagnostics.sweep_k`, with each curve's best step marked (Sigfrid et al., figure 2)."""
    ax = axis(ax, "Step k", "RMSE (logits), or correlation")
    names = {"elo-growth": "Growth model: RMSE", "elo": "Elo: RMSE", "spearman": "Elo: Spearman correlation"}
    drawn = lines(ax, {name: sweep[column] for column, name in names.items()})
    for column, name in names.items():
        best = sweep[column].idxmax() if column == "spearman" else sweep[column].idxmin()
        ax.plot(best, sweep.loc[best, column], "o", color=drawn[name].get_color())
    legend(ax, drawn)
    return ax


def rmse_by_iteration(comparison: Comparison | pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Each model's RMSE against the reference (Sigfrid et al., figure 3). Takes a `by_iteration` table too."""
    return _by_iteration(comparison, "rmse", ABILITY_RMSE, ax)


def bias_by_iteration(comparison: Comparison | pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Each model's mean ability less the mean reference (Sigfrid et al., figure 5)."""
    ax = _by_iteration(comparison, "bias", "Estimate less reference (logits)", ax)
    ax.axhline(0, color=GREY, lw=0.8)
    return ax


def _by_iteration(comparison: Comparison | pd.DataFrame, column: str, title: str, ax: Axes | None) -> Axes:
    table = comparison.by_iteration if isinstance(comparison, Comparison) else comparison
    if table is None:
        raise ValueError("this needs a comparison with reference=, and a model that estimates ability")
    ax = axis(ax, "Iteration", title, counts=True)
    legend(ax, lines(ax, {name: table.loc[name, column] for name in table.index.unique("model")}))
    return ax


def learner_path(
    fits: Fit | Mapping[str, Fit],
    log: Source,
    learner: Any,
    *,
    reference: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One learner's ability after each answer, by each fit, beside a column of true ones (figure 4)."""
    log, learner = _read_for(fits, log), label_text(learner)
    if learner not in log.learner.names:
        raise DataError(f"there is no learner {learner!r}; the log has {listed(log.learner.names)}")
    log = log.select((log.learner.codes == log.learner.names.get_loc(learner)) & ~np.isnan(log.correct))
    traces = {name: fit.scorer.trace_answers(log) for name, fit in _named(fits).items()}
    paths = {
        name: pd.Series(each["ability"], log.iteration) for name, each in traces.items() if "ability" in each
    }
    if not paths:
        raise ValueError("none of these fits estimates an ability")
    ax = axis(ax, "Iteration", ABILITY, counts=True)
    drawn = lines(ax, paths)
    if reference is not None:
        drawn[reference] = ax.plot(log.iteration, cells.numbers(log.column(reference)), color=GREY, lw=2.5)[0]
    ax.set_title(label(learner), **PLAIN)
    legend(ax, drawn)
    return ax


def rmse_by_training_size(sweep: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The table from `diagnostics.sweep_training_size` (Sigfrid et al., figure 6)."""
    ax = axis(ax, "Training learners", ABILITY_RMSE)
    legend(ax, lines(ax, dict(sweep.items()), marker="o"))
    ax.set_xscale("log")
    ax.set_xticks(sweep.index, [f"{size:,}" for size in sweep.index])
    ax.xaxis.set_minor_locator(NullLocator())
    return ax


def auc(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Each model's AUC as a bar from chance, with its 95% interval (Khajah et al., figure 2)."""
    table = comparison.table.drop(index=list(comparison.errors))
    ax = axis(ax, METRIC_NAMES["auc"], "Model")
    ax.barh(range(len(table)), table["auc"] - 0.5, left=0.5, color=BLUE, alpha=0.6)
    ax.hlines(range(len(table)), table["auc_low"], table["auc_high"], color="black")
    name_rows(ax, table.index)
    return ax


def differences(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Each model's paired difference from the best, with its 95% interval. One that crosses 0 may be chance."""
    table, column = comparison.table.drop(index=list(comparison.errors)), f"{comparison.rank_by}_diff"
    ax = axis(ax, f"{METRIC_NAMES[comparison.rank_by].partition(' (')[0]} less the best model's", "Model")
    ax.axvline(0, color=GREY, lw=0.8)
    ax.hlines(range(len(table)), table[f"{column}_low"], table[f"{column}_high"], color=BLUE)
    ax.plot(table[column].to_numpy(), range(len(table)), "o", color=BLUE)
    ax.locator_params(axis="x", nbins=5)
    name_rows(ax, table.index)
    return ax


def presentation_order(
    log: Source, within: Literal["skill", "learner"] = "skill", *, ax: Axes | None = None
) -> Axes:
    """Items by their mean position. A flat stretch suggests a random order (Khajah et al., figure 3)."""
    positions = diagnostics.item_positions(log, within)["mean"].to_numpy()
    ax = axis(ax, "Items, earliest first", "Mean position in the sequence", counts=True)
    ax.plot(np.arange(len(positions)) + 1, positions, color=BLUE)
    ax.set_ylim(0, positions.max() * 1.05)
    return ax


def estimated_learning(fits: Fit | Mapping[str, Fit], log: Source, *, ax: Axes | None = None) -> Axes:
    """A box plot of each sequence's gain in the learned state, for the fits that have one (Khajah et al., figure 4)."""
    log = _read_for(fits, log)
    tracing = {name: fit for name, fit in _named(fits).items() if "learned" in fit.model.columns}
    if not tracing:
        raise ValueError("none of these fits has a mastery to learn; BKT and KTIRT do")
    ax = axis(ax, "Chance of the learned state at the last answer less that at the first", "Model")
    ax.boxplot(
        [diagnostics.estimated_learning(fit, log).to_numpy() for fit in tracing.values()],
        positions=range(len(tracing)),
        widths=0.5,
        orientation="horizontal",
        whis=(2.5, 97.5),
        showfliers=False,
        medianprops={"color": RED, "linewidth": 2},
    )
    name_rows(ax, list(tracing))
    return ax


def learning_curves(
    log: Source, fit: Fit | None = None, *, skills: Iterable[Any] | None = None, ax: Axes | None = None
) -> Axes:
    """The share right at each opportunity, for `skills` or the six most practised.

    With a fit, its predictions are the lines and the outcomes are dots. A curve ends once fewer than ten
    learners, or a tenth of those who began, remain.
    """
    table = diagnostics.learning_curves(log, fit)
    answers = table["n"].groupby("skill", observed=True).sum()
    chosen = answers.nlargest(MOST_SKILLS).index if skills is None else [skill_text(s) for s in skills]
    if unknown := [repr(skill) for skill in chosen if skill not in answers.index]:
        raise DataError(f"there is no skill {listed(unknown)}; the log has {listed(answers.index)}")
    curves = {skill: table.loc[skill] for skill in chosen}
    for skill, curve in curves.items():
        began = curve["n"].max()
        curves[skill] = curve[curve["n"] >= max(min(FEWEST_ANSWERS, began / 2), began / 10)]
    ax = axis(ax, "Opportunity to practise the skill", "Share right", counts=True)
    column = "observed" if fit is None else "predicted"
    drawn = lines(ax, {skill: curve[column] for skill, curve in curves.items()})
    for skill, curve in curves.items():
        ax.plot(curve["observed"], ".", color=drawn[skill].get_color(), alpha=0.5)
    ax.set_ylim(0, 1.02)
    legend(ax, drawn)
    return ax


def calibration(
    comparison: Comparison, models: Iterable[str] | None = None, *, ax: Axes | None = None
) -> Axes:
    """The share right against the mean prediction, in each decile of the held-out predictions."""
    y = comparison.answers["correct"].to_numpy()
    curves = {
        name: calibration_curve(y, comparison.predictions[name].to_numpy()).set_index("predicted")["observed"]
        for name in (comparison.predictions if models is None else models)
    }
    ax = axis(ax, "Predicted chance of being right", "Share right")
    ideal = ax.plot([0, 1], [0, 1], color=GREY, lw=0.8)[0]
    legend(ax, lines(ax, curves, marker=".") | {"Perfect calibration": ideal})
    return ax


def posterior_against_point(
    posterior: Fit, point: Fit, parameter: str = "difficulty", *, ax: Axes | None = None
) -> Axes:
    """A parameter's posterior means and intervals against its point estimates, one mark a label."""
    tables = [
        next((table for table in fit.params.values() if parameter in table), None)
        for fit in (posterior, point)
    ]
    if tables[0] is None or tables[1] is None:
        known = (n for table in posterior.params.values() for n in table if f"{n}_low" in table)
        raise ValueError(f"both fits must have a parameter {parameter!r}; the first has {listed(known, 20)}")
    sampled, estimates = tables[0].align(tables[1][parameter], "inner", axis=0)
    ax = axis(ax, f"{parameter} by {point.method}", f"{parameter} by {posterior.method}")
    if f"{parameter}_low" in sampled:
        ax.vlines(estimates, sampled[f"{parameter}_low"], sampled[f"{parameter}_high"], color=BLUE, alpha=0.3)
    ax.plot(estimates.to_numpy(), sampled[parameter].to_numpy(), ".", color=BLUE)
    ax.axline((estimates.mean(), estimates.mean()), slope=1, color=GREY, lw=0.8)
    return ax


def abilities(learners: pd.DataFrame, column: str = "ability", *, ax: Axes | None = None) -> Axes:
    """A histogram of a column of `fit.learners`, such as `ability` or `growth`."""
    ax = axis(ax, f"{column.capitalize()} (logits)", "Learners")
    ax.hist(learners[column].dropna(), "sturges", color=BLUE, alpha=0.6, edgecolor="white")
    ax.locator_params(axis="y", integer=True)
    return ax


def _read_for(fits: Fit | Mapping[str, Fit], log: Source) -> Responses:
    return next((fit.scorer.with_history(log) for fit in _named(fits).values()), None) or read(log)


def _named(fits: Fit | Mapping[str, Fit]) -> Mapping[str, Fit]:
    return {fits.model.name: fits} if isinstance(fits, Fit) else fits
