"""A Bayesian fit for ArviZ."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from eigm.contract.estimates import Estimates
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
        rows = {"answer": answers.table.index[answers.table_row].to_flat_index().to_numpy()}
        groups["observed_data"] = xr.Dataset({"correct": ("answer", answers.correct)}, rows)
        groups["constant_data"] = xr.Dataset(
            {"learner_of": ("answer", np.asarray(answers.learner.text()))}, rows
        )
        if log_likelihood:
            groups["log_likelihood"] = _log_likelihood(fit, answers)
        if predictive:
            groups["posterior_predictive"] = _predictive(fit, answers).assign_coords(rows)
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
        shown = "skill" if dim == "component" else dim
        for name in (name for name in table if f"{name}_se" in table):
            draws = fit.draws[name] if name in fit.draws else fit.extras[f"derived {name}"]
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


def _predictive(fit: Estimates, log: Responses) -> xr.Dataset:
    chains, draws = fit.record["chains"], fit.record["draws"]
    thinned = np.linspace(0, draws - 1, min(draws, REPLICATES_PER_CHAIN)).astype(int)
    kept = padded_draws(fit.draws, (draws * np.arange(chains)[:, None] + thinned).ravel())
    return _by_chain(
        fit, {"correct": ("answer", replicate(fit.model, fit.context, kept, log))}, {"draw": thinned}
    )
