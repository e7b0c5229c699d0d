"""The dynamic Rasch model against exact filtering on a grid, and against the truth of simulated logs."""

from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, log_expit, logsumexp

import eigm
from eigm.data.simulate import growth
from eigm.inference.devices.work import under_own_settings
from eigm.models.mixed import drift
from tests.variants import sample_log


@cache
def fitted(clock="iteration"):
    return eigm.DynamicRasch(clock=clock).fit(sample_log())


def rmse(traced, frame):
    """Taken at each iteration, then averaged."""
    return ((traced["ability"] - frame["reference"]) ** 2).groupby(frame["order"]).mean().pow(0.5).mean()


def coverage(traced, frame, kind=""):
    return (
        (traced[f"ability{kind}"] - frame["reference"]).abs() < 1.645 * traced[f"ability_sd{kind}"]
    ).mean()


def on_a_grid(fit, own):
    """One learner's exact trace, log-likelihood and deviation of growth, with `v` as a fine Markov chain."""
    v = np.linspace(-6, 6, 601)
    clock = own["order"] if fit.model.clock == "iteration" else own["time"] - own["time"].iloc[0]
    curve = fit.params["curve"].reindex(clock, method="ffill")
    ability = curve[["mean"]].to_numpy() + curve[["sd"]].to_numpy() * v
    p = expit(ability - own[["difficulty"]].to_numpy())
    likelihood = np.where(own[["correct"]], p, 1 - p)
    kept = np.r_[0, 0.5 ** (np.diff(clock) / fit.params["population"]["half_life"][0])]
    moves = [stats.norm.pdf(v, rho * v[:, None], np.sqrt(1 - rho**2)) for rho in kept]
    moves = [move / move.sum(axis=1, keepdims=True) for move in moves]
    forward, backward, chances = [np.full(len(v), 1 / len(v))], [np.ones(len(v))], []
    for move, chance, seen in zip(moves, p, likelihood, strict=True):
        chances.append(forward[-1] @ move @ chance / forward[-1].sum())
        forward.append(forward[-1] @ move * seen)
    ends = np.diag(forward[1])
    for t in range(1, len(own)):
        backward.insert(0, moves[-t] @ (likelihood[-t] * backward[0]))
        ends = ends @ moves[t] * likelihood[t]

    def moments(mass, values):
        mean = np.average(values, axis=-1, weights=mass)
        return mean, np.sqrt(np.average(values**2, axis=-1, weights=mass) - mean**2)

    columns = [chances, *moments(forward[1:], ability), *moments(np.array(forward[1:]) * backward, ability)]
    change = moments(ends.ravel(), (ability[-1] - ability[0][:, None]).ravel())
    return np.transpose(columns), change


@given(st.floats(-8, 8), st.floats(0.01, 2.5), st.floats(0.01, 1), st.floats(0, 1), st.floats(1, 5))
@under_own_settings
def test_one_answer_matches_the_posteriors_moments(offset, loading, variance, y, weight):
    v = np.linspace(-12, 12, 24001)
    heights = weight * (y * log_expit(offset + loading * v) + (1 - y) * log_expit(-offset - loading * v))
    heights += stats.norm.logpdf(v, 0.5, np.sqrt(variance))
    mass = np.exp(heights - logsumexp(heights))
    after, log_likelihood = jax.jit(drift.absorb)(
        drift.Belief(0.5, variance), drift.Evidence(offset, loading, y, weight)
    )
    assert float(after.mean) == pytest.approx(mass @ v, abs=0.01)
    assert float(after.variance) == pytest.approx(mass @ v**2 - (mass @ v) ** 2, rel=0.03)
    assert float(log_likelihood) == pytest.approx(logsumexp(heights) + np.log(0.001), abs=0.01)


@pytest.mark.parametrize("clock", ["iteration", pytest.param("time", marks=pytest.mark.slow)])
def test_filter_smoother_and_growth_match_the_exact_chain(clock):
    fit, frame = fitted(clock), sample_log()
    traced, learners = fit.trace(frame, smooth=True), fit.learners(frame)
    for name, own in list(frame.groupby("learner"))[:4]:
        expected, (change, change_sd) = on_a_grid(fit, own)
        np.testing.assert_allclose(traced.loc[own.index].drop(columns="proficiency"), expected, atol=0.03)
        found = learners.loc[name]
        assert found[["start", "end", "growth"]].tolist() == pytest.approx(
            [*expected[[0, -1], 3], change], abs=0.03
        )
        of_curve = fit.params["curve"]["growth_se"].asof(
            len(own) if clock == "iteration" else np.ptp(own["time"])
        )
        width = found["growth_high"] - found["growth_low"]
        assert width == pytest.approx(2 * 1.96 * np.hypot(change_sd, of_curve), rel=0.02)


def test_the_log_likelihood_is_that_of_the_predictions():
    frame = sample_log()
    p = fitted().predict(frame)
    assert fitted().log_likelihood == pytest.approx(
        np.log(p.where(frame["correct"] == 1, 1 - p)).sum(), abs=1e-3
    )


@pytest.mark.parametrize("clock", ["iteration", pytest.param("time", marks=pytest.mark.slow)])
def test_blank_outcomes_change_no_smoothed_value(clock):
    frame = sample_log()
    blank = frame["order"].isin([1, 5, 20]) | (frame["learner"] == "L01")
    masked = frame.assign(correct=frame["correct"].mask(blank))
    fit = fitted(clock)
    pd.testing.assert_frame_equal(
        fit.trace(masked, smooth=True)[~blank], fit.trace(frame[~blank], smooth=True)
    )
    columns = ["start", "end", "growth", "growth_low", "growth_high"]
    with_blanks, without = fit.learners(masked)[columns], fit.learners(frame[~blank])[columns]
    pd.testing.assert_frame_equal(with_blanks.loc[without.index], without, atol=1e-6)
    assert with_blanks.loc["L01", "growth"] == pytest.approx(0)


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["paper", "flat", "jumps", "decline"])
def test_it_beats_the_growth_model_and_its_intervals_cover(shape):
    train, test = (growth(300, 50, shape=shape, seed=seed) for seed in (1, 2))
    traced = eigm.DynamicRasch().fit(train).trace(test, smooth=True)
    assert rmse(traced, test) < rmse(eigm.EloGrowth().fit(train).trace(test), test)
    assert 0.87 < coverage(traced, test) < 0.93
    assert 0.87 < coverage(traced, test, "_smoothed") < 0.93


@pytest.mark.slow
@pytest.mark.parametrize("parts", [2, 5, 20])
def test_intervals_cover_with_partial_credit(parts):
    train, test = (growth(300, 50, parts=parts, seed=seed) for seed in (1, 2))
    fit = eigm.DynamicRasch().fit(train)
    assert fit.params["population"]["dispersion"][0] == pytest.approx(1 / parts, abs=0.04)
    assert 0.87 < coverage(fit.trace(test), test) < 0.93


@pytest.mark.slow
def test_chess_with_draws(real_data):
    games = pd.read_csv(real_data("chess/with_draws.csv"))
    folds = (
        eigm.DynamicRasch().fit(games[games["fold"] != k]).trace(own) for k, own in games.groupby("fold")
    )
    traced = pd.concat(folds).sort_index()
    assert rmse(traced, games) < 0.41
    assert 0.87 < coverage(traced, games) < 0.93


@pytest.mark.slow
def test_unknown_difficulties_give_the_growth_and_an_item_bank():
    frame = growth(300, 50, items="shuffled")
    bare = frame.drop(columns="difficulty")
    fit = eigm.DynamicRasch().fit(bare)
    truth = frame.groupby("learner")["reference"].agg(lambda own: own.iloc[-1] - own.iloc[0])
    learners = fit.learners(bare)
    assert fit.params["curve"]["growth"].iloc[-1] == pytest.approx(truth.mean(), rel=0.1)
    assert learners["growth"].mean() == pytest.approx(truth.mean(), rel=0.1)
    assert 0.92 < truth.between(learners["growth_low"], learners["growth_high"]).mean() < 0.99
    assert (fit.params["items"]["difficulty"] - frame.groupby("item")["difficulty"].first()).std() < 0.2
    mean = eigm.EloGrowth().fit(eigm.read(bare, difficulties=fit.params["items"])).params["curve"]["mean"]
    assert mean.iloc[-1] - mean.iloc[0] == pytest.approx(truth.mean(), rel=0.15)


@pytest.mark.slow
def test_known_difficulties_anchor_items_in_one_order():
    frame = growth(300, 50, items="fixed")
    frame[["difficulty", "reference"]] += 5
    anchored = frame.assign(difficulty=frame["difficulty"].where(frame["order"] % 7 == 1))
    mean = eigm.DynamicRasch().fit(anchored).params["curve"]["mean"]
    np.testing.assert_allclose(mean, frame.groupby("order")["reference"].mean(), atol=0.35)


@pytest.mark.slow
def test_quitting_after_wrong_answers_is_not_growth():
    frame = growth(2000, 50, shape="flat", items="shuffled", dropout=0.1)
    stayers = frame.groupby("order")["reference"].mean()
    assert stayers.iloc[-1] - stayers.iloc[0] > 0.5
    fit = eigm.DynamicRasch().fit(frame)
    last = fit.params["curve"].iloc[-1]
    assert last["growth_low"] < 0 < last["growth_high"] < 0.25
    assert abs(fit.learners(frame)["growth"].mean()) < 0.08


@pytest.mark.parametrize("clock", ["iteration", "time"])
def test_items_in_one_order_are_refused(clock):
    frame = growth(40, 20, items="fixed", dropout=0.05).drop(columns="difficulty")
    frame["time"] = frame["order"] * (1 + frame["learner"].str[1:].astype(int))
    for log in (frame, frame.sample(frac=0.95, random_state=0), frame.assign(item=frame.index)):
        with pytest.raises(eigm.DataError, match=r"growth cannot be told from difficulty.*Rasch"):
            eigm.DynamicRasch(clock=clock).fit(log)


@pytest.mark.slow
@pytest.mark.parametrize(
    "frame",
    [growth(60, 1), growth(10, 8).assign(correct=1), growth(1, 5000)],
    ids=["one answer each", "all right", "one long learner"],
)
def test_degenerate_logs_give_finite_results(frame):
    fit = eigm.DynamicRasch().fit(frame)
    tables = [*fit.params.values(), fit.trace(frame, smooth=True), fit.learners(frame)]
    assert all(np.isfinite(table).all(axis=None) for table in tables)


@pytest.mark.slow
def test_intervals_cover_over_long_learners():
    frame = growth(30, 5000, shape="flat", items="shuffled").drop(columns="item")
    assert 0.87 < coverage(eigm.DynamicRasch().fit(frame).trace(frame), frame) < 0.93


@pytest.mark.slow
def test_items_that_are_always_right_or_seen_once():
    frame = sample_log().drop(columns="difficulty")
    frame.loc[frame["item"] == "Q03", "correct"] = 1
    frame.loc[0, "item"] = "once"
    assert eigm.DynamicRasch().fit(frame).params["items"]["difficulty"].abs().max() < 5
    with pytest.warns(eigm.BoundaryWarning, match="Q03"):
        eigm.DynamicRasch().fit(frame, "ml")
