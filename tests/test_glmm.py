"""The GLMM against other programs' values, plain integration, and the logs that break mixed models."""

from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.special import expit, log_expit, logsumexp

import eigm
from eigm.inference.devices.work import under_own_settings
from tests.variants import sample_log

SLOPE = {"trend": "linear", "slope": True}


@cache
def fitted(method="map", **settings):
    return eigm.GLMM(**settings).fit(sample_log(), method)


def population(fit):
    return fit.params["population"].iloc[0]


def all_finite(fit, frame):
    tables = [*fit.params.values(), fit.trace(frame)]
    return fit.converged and all(np.isfinite(table).all(axis=None) for table in tables)


def drawn(learners, iterations, sd, parts=1, seed=0):
    """Answers from the model itself, with a mean of 0."""
    rng = np.random.default_rng(seed)
    ability = np.repeat(rng.normal(0, sd, learners), iterations)
    difficulty = rng.normal(size=len(ability))
    columns = {"learner": np.repeat(np.arange(learners), iterations), "difficulty": difficulty}
    correct = rng.binomial(parts, expit(ability - difficulty)) / parts
    return pd.DataFrame(columns | {"correct": correct, "reference": ability})


def plain_mode(offset, y, design, covariance):
    """One learner's most probable effects and their covariance."""
    precision = np.linalg.inv(covariance)

    def hessian(u):
        p = expit(offset + design @ u)
        return design.T * (p * (1 - p)) @ design + precision

    def gradient(u):
        return precision @ u - design.T @ (y - expit(offset + design @ u))

    mode = optimize.root(gradient, np.zeros(len(precision)), jac=hessian, method="lm").x
    return mode, np.linalg.inv(hessian(mode))


def covariance_of(fit):
    found = population(fit)
    if not fit.model.slope:
        return np.array([[found["sd"] ** 2]])
    sds = found[["sd", "slope_sd"]].to_numpy()
    return np.outer(sds, sds) * [[1, found["correlation"]], [found["correlation"], 1]]


def by_learner(fit, frame):
    """Each learner's means, difficulties, outcomes and design matrix."""
    for _, own in frame.groupby("learner"):
        iteration = np.arange(1, len(own) + 1)
        mean = fit.params["curve"]["mean"].reindex(iteration, method="ffill").to_numpy()
        design = np.c_[np.ones(len(own)), iteration - 1][:, : 1 + fit.model.slope]
        yield mean, own["difficulty"].to_numpy(), own["correct"].to_numpy(), design


# Other programs: lme4 2.0.6 and glmmTMB 1.1.14.


@pytest.mark.parametrize(
    ("settings", "log_likelihood", "expected"),
    [
        ({"trend": "linear"}, -3540.817, {"sd": 0.5014, "start": 6.2816, "rate": 0.02000}),
        pytest.param({"trend": "linear", "nodes": 15}, -3540.491, {"sd": 0.5034}, marks=pytest.mark.slow),
        pytest.param(
            SLOPE,
            -3521.241,
            {"sd": 0.8651, "slope_sd": 0.02168, "correlation": -0.8566},
            marks=pytest.mark.slow,
        ),
    ],
)
@pytest.mark.slow
def test_chess_on_a_line(real_data, settings, log_likelihood, expected):
    fit = eigm.GLMM(**settings).fit(real_data("chess/decisive.csv"), "ml")
    assert fit.log_likelihood == pytest.approx(log_likelihood, abs=1e-3)
    assert population(fit)[list(expected)].to_dict() == pytest.approx(expected, rel=3e-4)


@pytest.mark.slow
def test_chess_with_time_as_a_factor(real_data):
    fit = eigm.GLMM().fit(real_data("chess/decisive.csv"), "ml")
    curve = fit.params["curve"].loc[[1, 10, 25, 50]]
    assert fit.log_likelihood == pytest.approx(-3497.763, abs=1e-3)
    assert population(fit)["sd"] == pytest.approx(0.5036, abs=2e-4)
    np.testing.assert_allclose(curve["mean"], [6.1040, 6.3525, 6.7170, 7.3185], atol=2e-4)
    np.testing.assert_allclose(curve["mean_se"], [0.19303, 0.19744, 0.20145, 0.23223], rtol=0.01)
    assert fit.aic == pytest.approx(2 * 3497.763 + 2 * 51, abs=0.01)
    assert fit.bic == pytest.approx(2 * 3497.763 + np.log(7350) * 51, abs=0.01)


@pytest.mark.slow
def test_toenail_where_laplace_is_poor(real_data):
    visits = pd.read_csv(real_data("classic/toenail.csv"))
    severe = visits["outcome"] == "moderate or severe"
    frame = pd.DataFrame({"learner": visits["patientID"], "time": visits["visit"], "correct": severe})
    fit = eigm.GLMM(trend="linear", clock="time", nodes=25).fit(frame, "ml")
    assert fit.log_likelihood == pytest.approx(-623.470, abs=1e-3)
    assert population(fit)["sd"] == pytest.approx(4.117, abs=1e-3)
    np.testing.assert_allclose(fit.params["curve"]["mean"], -0.386 - 0.8995 * np.arange(1, 8), atol=1e-3)
    laplace = eigm.GLMM(trend="linear", clock="time").fit(frame, "ml")
    assert population(laplace)["sd"] == pytest.approx(4.7, abs=0.05)


# Plain versions.


@pytest.mark.parametrize("settings", [{}, SLOPE])
def test_the_log_likelihood_is_laplaces(settings):
    fit, total = fitted(**settings), 0.0
    prior = stats.multivariate_normal(cov=covariance_of(fit))
    for mean, difficulty, y, design in by_learner(fit, sample_log()):
        mode, covariance = plain_mode(mean - difficulty, y, design, prior.cov)
        total += log_expit((2 * y - 1) * (mean - difficulty + design @ mode)).sum() + prior.logpdf(mode)
        total += np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
    assert fit.log_likelihood == pytest.approx(total, abs=1e-6)


@pytest.mark.slow
def test_quadrature_in_two_effects_matches_a_fine_grid():
    fit, total = fitted(**SLOPE, nodes=9), 0.0
    z = np.stack(np.meshgrid(*[np.linspace(-7, 7, 141)] * 2)).reshape(2, -1)
    u, weights = np.linalg.cholesky(covariance_of(fit)) @ z, stats.norm.pdf(z).prod(axis=0) * 0.01
    for mean, difficulty, y, design in by_learner(fit, sample_log()):
        total += logsumexp(
            log_expit((2 * y - 1) * (mean - difficulty + u.T @ design.T)).sum(axis=1), b=weights
        )
    assert fit.log_likelihood == pytest.approx(total, abs=1e-3)


@pytest.mark.slow
@under_own_settings
def test_standard_errors_match_the_full_hessian():
    model, frame = eigm.GLMM(priors="flat"), eigm.simulate.growth(300, 30, items="shuffled", dropout=0.1)
    fit, objective = model.fit(frame), model.objective(frame)
    gradient = jax.jit(
        jax.grad(lambda x: objective.log_likelihood({"mean": x[1:], "sd": x[0]}, objective.data))
    )
    at = np.r_[np.log(population(fit)["sd"]), fit.params["curve"]["mean"]]
    hessian = np.array([gradient(at - step) - gradient(at + step) for step in 1e-5 * np.eye(len(at))]) / 2e-5
    errors = np.sqrt(np.diag(np.linalg.inv(hessian)))
    np.testing.assert_allclose(fit.params["curve"]["mean_se"], errors[1:], rtol=0.01)
    assert population(fit)["sd_se"] == pytest.approx(errors[0] * population(fit)["sd"], rel=0.01)


@pytest.mark.parametrize("settings", [{}, SLOPE])
@given(answers=st.lists(st.tuples(st.sampled_from([0, 0.5, 1]), st.floats(-4, 8)), min_size=1, max_size=16))
def test_scoring_is_the_mode_given_the_answers_so_far(settings, answers):
    fit = fitted(**settings)
    frame = pd.DataFrame(answers, columns=["correct", "difficulty"]).assign(learner="a")
    traced, ((mean, difficulty, y, design),) = fit.trace(frame), by_learner(fit, frame)
    for t in range(len(frame)):
        before, after = (
            plain_mode((mean - difficulty)[:n], y[:n], design[:n], covariance_of(fit)) for n in (t, t + 1)
        )
        expected = expit(mean[t] + design[t] @ before[0] - difficulty[t]), mean[t] + design[t] @ after[0]
        assert tuple(traced.iloc[t, :2]) == pytest.approx(expected, abs=1e-4)
        of_effects = design[t] @ after[1] @ design[t]
        of_curve = traced["ability_sd"][t] ** 2 - of_effects
        assert -1e-3 < of_curve < fit.params["curve"]["mean_se"].max() ** 2


def test_fixed_scoring_is_the_mean_alone_and_holds_the_last():
    fit, frame = fitted(scoring="fixed"), drawn(1, 30, 1.0)
    mean = fit.params["curve"]["mean"].reindex(range(1, 31), method="ffill").to_numpy()
    np.testing.assert_allclose(fit.trace(frame)["ability"], mean)
    np.testing.assert_allclose(fit.predict(frame), expit(mean - frame["difficulty"]))


@under_own_settings
def test_the_terms_by_iteration_are_the_terms_by_learner():
    fit, log = fitted(), eigm.read(sample_log())
    values = {**fit.context.constants, **{name: draws[0] for name, draws in fit.draws.items()}}
    block = fit.model.pack(log, fit.context)
    effects = np.random.default_rng(0).normal(size=(len(block["learner"]), 1))
    logit = values["mean"][log.iteration - 1] + effects[log.learner.codes, 0] - log.difficulty
    terms = log_expit((2 * log.correct - 1) * logit)
    by_iteration = fit.model.log_likelihood_by("iteration", values, effects, block)
    np.testing.assert_allclose(by_iteration[:20], np.bincount(log.iteration - 1, terms))
    np.testing.assert_allclose(
        fit.model.log_likelihood(values, effects, block)[:40], log.learner.counts(terms)
    )


# Awkward logs.


def test_an_iteration_with_only_right_answers():
    frame = sample_log()
    frame.loc[frame["order"] == 3, "correct"] = 1
    fit = eigm.GLMM().fit(frame)
    assert all_finite(fit, frame)
    assert fit.predict(frame).max() < 0.9999
    with pytest.warns(eigm.BoundaryWarning, match="mean of iteration 3"):
        eigm.GLMM().fit(frame, "ml")


@pytest.mark.slow
def test_late_iterations_that_few_reach_share_their_means():
    frame = pd.concat([drawn(40, 10, 1.0), drawn(1, 130, 1.0, seed=1).assign(learner=-1)], ignore_index=True)
    fit = eigm.GLMM().fit(frame)
    assert fit.params["curve"]["n"].to_dict() == dict.fromkeys(range(1, 11), 41) | {11: 50, 61: 70}
    assert fit.params["curve"]["mean"].abs().max() < 1.5
    with pytest.warns(eigm.BoundaryWarning, match="120 estimates"):
        assert len(eigm.GLMM().fit(frame, "ml").params["curve"]) == 130


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, SLOPE])
@pytest.mark.parametrize(
    "frame",
    [drawn(60, 1, 1.0), drawn(1, 1, 1.0), drawn(10, 8, 1.0).assign(correct=1), drawn(1, 5000, 1.0)],
    ids=["one answer each", "one answer", "all right", "one long learner"],
)
def test_degenerate_logs_give_finite_results(settings, frame):
    assert all_finite(eigm.GLMM(**settings).fit(frame), frame)


def test_a_variance_at_zero():
    frame = drawn(40, 16, 0.0).assign(difficulty=0.0)
    frame["correct"] = (frame.index + frame["learner"]) % 2  # every learner has the same total
    fit = eigm.GLMM().fit(frame)
    assert all_finite(fit, frame)
    assert 0 < population(fit)["sd"] < 0.25
    with pytest.warns(eigm.BoundaryWarning, match="bound: sd"):
        eigm.GLMM().fit(frame, "ml")
    held = eigm.GLMM(sd=0).fit(frame, "ml")
    assert held.log_likelihood == pytest.approx(len(frame) * np.log(0.5))
    np.testing.assert_allclose(held.predict(frame), 0.5, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trend", "frame"),
    [("linear", drawn(150, 5000, 1.0)), ("factor", drawn(300, 30, 1.0)), ("factor", drawn(300, 30, 1.0, 4))],
    ids=["long learners", "whole answers", "partial credit"],
)
def test_intervals_cover(trend, frame):
    traced = eigm.GLMM(trend=trend).fit(frame).trace(frame)
    covered = (traced["ability"] - frame["reference"]).abs() < 1.645 * traced["ability_sd"]
    assert 0.85 < covered.mean() < 0.95


@pytest.mark.slow
def test_timestamps_are_binned_and_their_unit_does_not_matter():
    frame = sample_log()
    in_seconds = frame.assign(time=1.7e9 + 86400 * frame["time"])
    assert len(eigm.GLMM(clock="time").fit(frame).params["curve"]) == round(len(frame) / 40)
    first, second = (eigm.GLMM(clock="time", **SLOPE).fit(log).trace(log) for log in (frame, in_seconds))
    pd.testing.assert_frame_equal(first, second, atol=1e-3)


def test_what_is_refused():
    with pytest.raises(eigm.DataError, match="difficulty"):
        eigm.GLMM().fit(sample_log().drop(columns="difficulty"))
    with pytest.raises(eigm.DataError, match="time"):
        eigm.GLMM(clock="time").fit(sample_log().drop(columns="time"))
    for name, value in [("nodes", 0), ("nodes", 2.5), ("trend", "cubic"), ("sd", -1), ("scoring", "refit")]:
        with pytest.raises(ValueError, match=name):
            eigm.GLMM(**{name: value})


def test_one_learner_who_stops_early_leaves_a_small_class_its_curve():
    rows = [(f"l{j}", int(t >= 5)) for j in range(5) for t in range(10)] + [("z", 0)]
    curve = eigm.GLMM().fit(pd.DataFrame(rows, columns=["learner", "correct"])).params["curve"]
    assert list(curve.index) == list(range(1, 11))
    assert curve["mean"][10] - curve["mean"][1] > 4
