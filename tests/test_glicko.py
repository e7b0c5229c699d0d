"""Glicko and Glicko-2 against Glickman's worked example, and against his steps written out plainly."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import expit

import eigm
from eigm.models.ratings.glicko import new_volatility
from tests.variants import sample_log

POINTS = 400 / np.log(10)


def g(variance):
    return 1 / np.sqrt(1 + 3 * variance / np.pi**2)


def step_five(x, sigma, variance, v, delta, tau):
    total = variance + v + np.exp(x)
    return np.exp(x) * (delta**2 - total) / (2 * total**2) - (x - np.log(sigma**2)) / tau**2


def plain_periods(frame, start, deviation, drift=None, volatility=None, tau=None):
    """The rating and deviation at the last row of each period."""
    ends = {}
    for _, own in frame.groupby("learner"):
        rating, variance, sigma = start, deviation**2, volatility
        for number, (_, period) in enumerate(own.groupby((own["week"] != own["week"].shift()).cumsum())):
            weight = g(period["spread"].to_numpy() ** 2)
            p = expit(weight * (rating - period["difficulty"].to_numpy()))
            v, score = 1 / np.sum(weight**2 * p * (1 - p)), weight @ (period["correct"].to_numpy() - p)
            if volatility is None:
                variance += drift**2 * (number > 0)
            else:
                sigma = np.exp(brentq(step_five, -30, 2, (sigma, variance, v, v * score, tau)) / 2)
                variance += sigma**2
            variance = 1 / (1 / variance + 1 / v)
            rating += variance * score
            ends[period.index[-1]] = {"ability": rating, "ability_sd": np.sqrt(variance)}
    return pd.DataFrame.from_dict(ends, "index").sort_index()


@pytest.mark.parametrize(
    ("model", "settings", "rating", "deviation"),
    [
        (eigm.Glicko, {"drift": 0.2}, 1464.1065, 151.3989),
        (eigm.Glicko2, {"volatility": 0.06, "tau": 0.5}, 1464.0507, 151.5165),
    ],
)
def test_glickmans_example(model, settings, rating, deviation):
    games = {"difficulty": [1400, 1550, 1700], "sd": np.array([30, 100, 300]) / POINTS, "correct": [1, 0, 0]}
    log = eigm.read(pd.DataFrame(games).assign(learner="player", month="May"), scale="elo")
    fit = model(0, 200 / POINTS, period="month", difficulty_sd="sd", **settings).fit(log)
    last = fit.trace(log).iloc[-1]
    assert 1500 + POINTS * last["ability"] == pytest.approx(rating, abs=1e-4)
    assert POINTS * last["ability_sd"] == pytest.approx(deviation, abs=1e-4)


def test_the_volatility_in_glickmans_example():
    weight = g((np.array([30, 100, 300]) / POINTS) ** 2)
    p = expit(weight * np.array([100, -50, -200]) / POINTS)
    with jax.enable_x64(True):
        found = solved(
            0.06, (200 / POINTS) ** 2, weight @ ([1, 0, 0] - p), weight**2 @ (p * (1 - p)), 0.5, 1.0
        )
    assert float(found) == pytest.approx(0.05999598, abs=1e-8)


solved = jax.jit(new_volatility)


@given(
    st.floats(0.001, 1), st.floats(1e-4, 4), st.floats(-300, 300), st.floats(1e-9, 300), st.floats(0.05, 3)
)
def test_the_solver_ends_at_a_root_or_at_its_ceiling(sigma, variance, score, information, tau):
    with jax.enable_x64(True):
        found = float(solved(sigma, variance, score, information, tau, 1.0))
    miss = step_five(np.log(found**2), sigma, variance, 1 / information, score / information, tau)
    assert abs(miss) < 1e-6 or (found == pytest.approx(1, abs=1e-4) and miss > 0)


@pytest.mark.parametrize("periods", [False, True])
@pytest.mark.parametrize(
    ("model", "settings"), [(eigm.Glicko, {"drift": 0.15}), (eigm.Glicko2, {"volatility": 0.2, "tau": 0.9})]
)
def test_many_periods_follow_his_steps(model, settings, periods):
    frame = sample_log()
    frame["correct"] = frame["correct"].mask(frame["order"] % 6 == 0, 0.5)
    frame["week"] = [f"week {order // 3 if periods else order}" for order in frame["order"]]
    fit = model(-0.3, 1.2, period="week" if periods else None, difficulty_sd="spread", **settings).fit(frame)
    expected = plain_periods(frame, -0.3, 1.2, **settings)
    traced = fit.trace(frame.assign(week="later " + frame["week"]))
    pd.testing.assert_frame_equal(traced.loc[expected.index, expected.columns], expected, atol=1e-9)


def test_a_prediction_allows_for_both_uncertainties():
    fit = eigm.Glicko(0.5, 1.0, 0.3, difficulty_sd="spread").fit(sample_log())
    frame = pd.DataFrame({"learner": "u", "correct": [1, 0], "difficulty": [0, 1], "spread": 0.4})
    traced = fit.trace(frame)
    rating, deviation = traced.loc[0, ["ability", "ability_sd"]]
    expected = expit([g(1 + 0.16) * 0.5, g(deviation**2 + 0.09 + 0.16) * (rating - 1)])
    assert traced["p_correct"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("period", [None, "week"])
@pytest.mark.parametrize("model", [eigm.Glicko, eigm.Glicko2])
def test_ratings_stay_sane_over_any_run(model, period):
    settings = {"drift": 0.5} if model is eigm.Glicko else {"volatility": 0.3, "tau": 1.2}
    fit = model(0, 2, period=period, **settings).fit(sample_log().assign(week=1))
    t = np.arange(5000)
    runs = {
        "right": (1, 0),
        "wrong": (0, 0),
        "alternating": (t % 2, 0),
        "upsets": (t % 2, np.where(t % 2, 8, -8)),
        "swings": (t // 500 % 2, 0),
        "far off": (t % 2, 20),
    }
    parts = [
        pd.DataFrame({"learner": n, "correct": y, "difficulty": d, "week": t // 250})
        for n, (y, d) in runs.items()
    ]
    traced = fit.trace(fit.read(pd.concat(parts, ignore_index=True), scale="logit"))
    assert traced["ability"].abs().max() < 30
    assert traced["ability_sd"].between(0.01, 2.02).all()
    assert traced["p_correct"].between(0, 1, inclusive="neither").all()


def random_walks(learners=400, answers=40, tries=1):
    rng = np.random.default_rng(0)
    truth = (
        0.5
        + 0.8 * rng.normal(size=(learners, 1))
        + 0.15 * rng.normal(size=(learners, answers)).cumsum(axis=1)
    )
    bank, item = rng.normal(size=30), rng.integers(30, size=truth.size)
    correct = rng.binomial(tries, expit(truth.ravel() - bank[item])) / tries
    columns = {"item": item, "difficulty": bank[item], "correct": correct, "truth": truth.ravel()}
    return pd.DataFrame({"learner": np.arange(learners).repeat(answers), **columns})


@pytest.mark.parametrize("tries", [1, 4])
@pytest.mark.parametrize("model", [eigm.Glicko, pytest.param(eigm.Glicko2, marks=pytest.mark.slow)])
def test_estimated_settings_are_near_the_truth_and_intervals_cover(model, tries):
    frame = random_walks(tries=tries)
    fit = model().fit(frame)
    found, traced = fit.params["population"].iloc[0], fit.trace(frame)
    assert found[["start", "deviation"]].tolist() == pytest.approx([0.5, 0.8], abs=0.15)
    assert found.get("drift", found.get("volatility")) == pytest.approx(0.15, abs=0.03)
    assert 0.87 < ((traced["ability"] - frame["truth"]).abs() < 1.645 * traced["ability_sd"]).mean() < 0.93


def test_unknown_difficulties_are_estimated():
    frame = random_walks()
    found = eigm.Glicko().fit(frame.drop(columns="difficulty")).params["items"]["difficulty"]
    truth = frame.groupby(frame["item"].astype(str))["difficulty"].first()
    assert (found - truth).std() < 0.15


def test_deviations_in_rating_points_are_refused():
    with pytest.raises(eigm.DataError, match="logits"):
        eigm.Glicko(difficulty_sd="rd").fit(sample_log().assign(rd=50))
    with pytest.raises(eigm.DataError, match="month"):
        eigm.Glicko(period="month").fit(sample_log())
