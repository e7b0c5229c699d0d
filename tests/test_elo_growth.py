import jax
import numpy as np
import numpyro.distributions as dist
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import eigm
from eigm.data.simulate import growth
from eigm.models.growth.ranks import rank
from tests.plain_growth import PlainGrowth


def rmse(fit, frame):
    return np.sqrt(
        ((fit.trace(frame)["ability"] - frame["reference"]) ** 2).groupby(frame["order"]).mean()
    ).mean()


@pytest.mark.parametrize(
    "simulated",
    [
        {},
        {"dropout": 0.15},
        {"parts": 3, "shape": "jumps"},
        {"items": "fixed", "shape": "decline"},
        {"learners": 10, "shape": "flat"},
    ],
    ids=str,
)
def test_curve_and_abilities_match_the_plain_version(simulated):
    settings = {"learners": 60, "iterations": 30} | simulated
    train = growth(**settings, seed=3).sample(frac=1, random_state=0)
    stronger = growth(8, 36, seed=4).assign(difficulty=lambda frame: frame["difficulty"] + 1)
    fit, plain = eigm.EloGrowth().fit(train, "ml"), PlainGrowth(train)
    np.testing.assert_allclose(fit.params["curve"], plain.curve, atol=1e-4)
    assert list(fit.params["curve"].index) == list(plain.curve.index)
    for frame in (stronger, train[train["learner"].isin(train["learner"][:8])]):
        np.testing.assert_allclose(fit.trace(frame)[["p_correct", "ability"]], plain.trace(frame), atol=1e-4)
    p = fit.predict(train)
    assert fit.log_likelihood == pytest.approx(
        (np.log(p) * train["correct"] + np.log(1 - p) * (1 - train["correct"])).sum()
    )


@pytest.mark.parametrize(
    "distribution", ["logistic", stats.logistic, stats.logistic(), dist.Logistic(0.0, 1.0)]
)
def test_other_distributions(distribution, tmp_path):
    train = growth(60, 30, seed=3)
    fit = eigm.EloGrowth(0.3, 1.2, distribution).fit(train, "ml")
    np.testing.assert_allclose(
        fit.params["curve"], PlainGrowth(train, 0.3, 1.2, stats.logistic.ppf).curve, atol=1e-4
    )
    fit.save(tmp_path / "fit.eigm")
    pd.testing.assert_frame_equal(
        eigm.load(tmp_path / "fit.eigm").model.fit(train, "ml").params["curve"], fit.params["curve"]
    )


@pytest.mark.parametrize(
    "optimizer", [optax.lbfgs(), optax.adam(optax.exponential_decay(0.05, 300, 0.5))], ids=["lbfgs", "adam"]
)
@pytest.mark.slow
def test_any_optax_optimiser_finds_the_same_curve(optimizer):
    train = growth(12, 30, shape="flat", seed=3).assign(difficulty=0.0)
    own, other = (
        eigm.EloGrowth().fit(train, eigm.ML(optimizer=each)).params["curve"] for each in (None, optimizer)
    )
    assert (own["sd"] == 0).any()
    np.testing.assert_allclose(other, own, atol=1e-3)


def test_the_fit_maximises_the_objective():
    train = growth(60, 30, seed=3)
    objective, curve = eigm.EloGrowth().objective(train), eigm.EloGrowth().fit(train).params["curve"]
    with jax.enable_x64(True):
        posterior = jax.grad(
            lambda params: objective.log_likelihood(params, objective.data) + objective.log_prior(params)
        )
        gradient = jax.device_get(posterior({name: curve[name].to_numpy() for name in ("mean", "sd")}))
    assert np.abs(gradient["mean"]).max() < 0.01
    assert np.abs(gradient["sd"][curve["sd"] > 0]).max() < 0.01


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=30), min_size=1, max_size=6))
def test_ranks_are_midranks_with_near_ties(groups):
    groups = sorted(groups, key=len, reverse=True)
    ratings = np.concatenate(groups) + np.random.default_rng(0).uniform(0, 1e-10, sum(map(len, groups)))
    expected = np.concatenate([(stats.rankdata(group) - 0.5) / len(group) for group in groups])
    np.testing.assert_allclose(
        rank(ratings, np.array([len(group) for group in groups]), lambda share: share)[0], expected
    )


def test_chess_ratings_are_recovered(real_data):
    chess = pd.read_csv(real_data("chess/with_draws.csv"))
    folds = [
        eigm.EloGrowth(k=0.4).fit(chess[chess["fold"] != fold]).trace(part)
        for fold, part in chess.groupby("fold")
    ]
    squares = (pd.concat(folds)["ability"] - chess["reference"]) ** 2
    assert np.sqrt(squares.groupby(chess["order"]).mean()).mean() <= 0.43


def test_settings_chosen_from_the_data_follow_its_shape():
    chosen = {
        shape: eigm.EloGrowth(None, None).fit(growth(300, 30, shape=shape)) for shape in ("flat", "jumps")
    }
    flat, jumps = (fit.params["population"].iloc[0] for fit in chosen.values())
    assert jumps["bandwidth"] < 2 < flat["bandwidth"]
    held_out = growth(300, 30, shape="jumps", seed=9)
    assert rmse(chosen["jumps"], held_out) < rmse(
        eigm.EloGrowth().fit(growth(300, 30, shape="jumps")), held_out
    )


def test_the_default_steadies_the_curve_where_few_learners_remain():
    def error(method):
        curves = [
            eigm.EloGrowth().fit(growth(14, 30, shape="flat", seed=seed), method).params["curve"]
            for seed in range(6)
        ]
        return np.mean([curve["mean"].std() for curve in curves])

    assert error("map") < 0.8 * error("ml")


@pytest.mark.parametrize(
    "frame",
    [
        growth(10, 30),
        growth(1, 30),
        growth(60, 1),
        growth(1, 1),
        growth(60, 30).assign(correct=1),
        growth(60, 30).assign(correct=lambda frame: frame["correct"].mask(frame["order"].isin([1, 7]), 1)),
    ],
    ids=["ten learners", "one learner", "one iteration", "one answer", "all right", "two iterations right"],
)
def test_hard_logs_give_finite_estimates(frame):
    fit = eigm.EloGrowth().fit(frame)
    assert np.isfinite(fit.params["curve"]).all(axis=None)
    assert (fit.params["curve"]["sd"] >= 0).all()
    assert fit.predict(growth(10, 30)).between(0, 1, inclusive="neither").all()


def test_maximum_likelihood_names_what_has_no_finite_estimate():
    frame = growth(60, 30).assign(correct=lambda frame: frame["correct"].mask(frame["order"].isin([1, 7]), 1))
    with pytest.warns(eigm.BoundaryWarning, match="start.*mean of iteration 7"):
        fit = eigm.EloGrowth(bandwidth=0.1).fit(frame, "ml")
    assert np.isfinite(fit.params["curve"]).all(axis=None)


def test_a_given_prior_replaces_the_default():
    fit = eigm.EloGrowth(priors={"sd": dist.Normal(0.25, 1e-3)}).fit(growth(60, 30))
    np.testing.assert_allclose(fit.params["curve"]["sd"], 0.25, atol=1e-3)


def test_missing_difficulties_name_both_ways_to_get_them():
    frame = growth(60, 30)
    with pytest.raises(eigm.DataError, match=r"item bank.*DynamicRasch"):
        eigm.EloGrowth().fit(frame.drop(columns="difficulty"))
    with pytest.raises(eigm.DataError, match="row 5, column 'difficulty'"):
        eigm.EloGrowth().fit(frame.assign(difficulty=frame["difficulty"].mask(frame.index == 5)))


@pytest.mark.parametrize(
    "settings",
    [{"k": 0}, {"k": "big"}, {"bandwidth": np.nan}, {"distribution": "bell"}, {"distribution": "t"}],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        eigm.EloGrowth(**settings)
