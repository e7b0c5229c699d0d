"""A Bayesian fit for ArviZ."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from eigm.contract.estimates import Estimates, shown_dim
from eigm.data.read.pipeline import Source
from eigm.data.responses import Responses
from eigm.errors import DataError
from eigm.fitting.bayes.pointwise import by_learner, replicate
from eigm.fitting.coordinates import Params
from eigm.fitting.problem import Problem, packed
from eigm.inference.devices.work import under_own_settings
from eigm.scoring.scorer import Scorer, padded_draws

REPLICATES_PER_CHAIN = 50


@under_own_settings
def to_arviz(fit: Estimates, log: Source | None, log_likelihood: bool, predictive: bool) -> Any:
    if "chains" not in fit.record:
        raise ValueError(f"a fit by {fit.method} has no draws; fit with method='nuts' or 'slice'")
    import arviz

    groups = {"posterior": _posterior(fit), "sample_stats": _statistics(fit)}
    if log_likelihood or predictive:
        answers = _answers(fit, log)
        # `loo_pit` needs the same units in all three groups.
        unit = "learner" if log_likelihood and predictive else "answer"
        groups |= _observed(answers, unit)
        if log_likelihood:
            groups["log_likelihood"] = _log_likelihood(fit, answers)
        if predictive:
            groups["posterior_predictive"] = _predictive(fit, answers, unit, groups["observed_data"])
    # `compare` pairs learners by position, whatever order the logs had.
    groups = {name: own.sortby("learner") if "learner" in own.dims else own for name, own in groups.items()}
    tree = xr.DataTree.from_dict(groups)
    return arviz.InferenceData.from_datatree(tree) if arviz.__version__.startswith("0.") else tree


def _answers(fit: Estimates, log: Source | None) -> Responses:
    if log is None:
        if fit.training is None:
            raise ValueError(
                "a saved fit does not keep its log; pass it, as in to_arviz(log, log_likelihood=True)"
            )
        return fit.training
    answers = Scorer(fit).with_history(log)
    if not answers.reported.all():
        raise DataError("this log carries history from `split`, and the unit here is the whole learner")
    return answers.for_fitting()


def _by_chain(
    fit: Estimates, variables: dict[str, tuple[str, np.ndarray]], labels: dict[str, Any]
) -> xr.Dataset:
    """A group from each variable's dimension ("" for none) and its draws, one chain after another."""
    chains = fit.record["chains"]
    arrays = {
        name: (
            ("chain", "draw", dim)[: 1 + draws.ndim],
            np.array(draws).reshape(chains, -1, *draws.shape[1:]),
        )
        for name, (dim, draws) in variables.items()
    }
    coordinates = {"chain": np.arange(chains), "draw": np.arange(fit.record["draws"])} | labels
    return xr.Dataset(arrays, coordinates, {"inference_library": "eigm"})


def _posterior(fit: Estimates) -> xr.Dataset:
    """Every column of `fit.params` that has an interval."""
    variables = {}
    labels: dict[str, Any] = {}
    for dim, table in fit.tables.items():
        shown = shown_dim(dim)
        for name in (name for name in table if f"{name}_se" in table and fit.has_draws_of(name)):
            draws = fit.draws_of(name)
            variables[name] = shown, draws[:, : len(table[name])] if dim else draws
            labels |= {shown: fit.context.labels[dim].to_numpy()} if dim else {}
    return _by_chain(fit, variables, labels)


def _statistics(fit: Estimates) -> xr.Dataset:
    kept = (name for name in fit.extras if name.startswith("statistic "))
    return _by_chain(fit, {name.split()[1]: ("", fit.extras[name].ravel()) for name in kept}, {})


def _log_likelihood(fit: Estimates, log: Responses) -> xr.Dataset:
    problem = Problem(
        Params.of({}, {}),
        dict(fit.context.constants),
        packed(fit.model, log, fit.context),
        model=fit.model.structure,
    )
    terms = by_learner(
        problem, padded_draws(fit.draws, np.arange(fit.record["chains"] * fit.record["draws"]))
    )
    return _by_chain(fit, {"correct": ("learner", terms)}, {"learner": log.learner.names.to_numpy()})


def _observed(log: Responses, unit: str) -> dict[str, xr.Dataset]:
    if unit == "learner":
        labels, share = {unit: log.learner.names.to_numpy()}, log.learner.counts(log.correct) / log.lengths
        own = {"correct": share}, {"answers": log.lengths}
    else:
        rows = log.table.index[log.table_row]
        # NetCDF takes no tuples, such as the source and row of a log of several sources.
        rows = rows.map(lambda parts: ": ".join(map(str, parts))) if rows.nlevels > 1 else rows
        labels, own = {unit: rows.to_numpy()}, ({"correct": log.correct}, {"learner_of": log.learner.text()})
    return {
        group: xr.Dataset({name: (unit, np.asarray(each)) for name, each in variables.items()}, labels)
        for group, variables in zip(("observed_data", "constant_data"), own, strict=True)
    }


def _predictive(fit: Estimates, log: Responses, unit: str, observed: xr.Dataset) -> xr.Dataset:
    chains, draws = fit.record["chains"], fit.record["draws"]
    count = draws if unit == "learner" else min(draws, REPLICATES_PER_CHAIN)
    thinned = np.linspace(0, draws - 1, count).round().astype(int)
    kept = padded_draws(fit.draws, (draws * np.arange(chains)[:, None] + thinned).ravel())
    answers = replicate(Scorer(fit), kept, log, unit == "learner")
    return _by_chain(fit, {"correct": (unit, answers)}, {"draw": thinned, unit: observed[unit].to_numpy()})
