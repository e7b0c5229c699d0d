"""Effects and their intervals: exact at any size, from a reference level, and not found where there are none."""

from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import eigm
from eigm.fitting import problem, uncertainty
from eigm.inference.search import elimination
from eigm.models.registry import MODELS
from tests.test_conformance import fitted
from tests.variants import sample_log


def study(learners=120, answers=20, items=60, seed=0):
    """Every other learner is in condition B, which does nothing. A full hint helps by 1 logit, and some by 0.5."""
    rng, learner = np.random.default_rng(seed), np.arange(learners).repeat(answers)
    item, hint = rng.integers(items, size=len(learner)), rng.integers(3, size=len(learner))
    logit = rng.normal(size=learners)[learner] - rng.normal(size=items)[item] + hint / 2
    columns = {
        "learner": learner,
        "item": item,
        "skill": item % 3,
        "correct": rng.random(len(logit)) < expit(logit),
    }
    conditions = {"marked": 1 - learner % 2, "condition": np.where(learner % 2, "A", "B")}
    return pd.DataFrame(columns | conditions | {"hint": np.array(["absent", "some", "full"])[hint]})


@cache
def with_features(*names, model=eigm.KTIRT):
    return model(features={"emission": names}).fit(study())


@given(st.integers(0, 1000), st.integers(1, 4))
def test_elimination_gives_the_inverse_hessians_block(seed, count):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(30, 40)) * rng.lognormal(0, 0.5, (30, 1))
    hessian, few = factor @ factor.T, rng.choice(30, count, replace=False)
    inverse_diagonal = ~np.isin(np.arange(30), few) / np.diag(hessian)
    solver = elimination.Elimination(
        few, hessian[few], lambda vectors: vectors * inverse_diagonal, inverse_diagonal[None]
    )
    with patch.object(elimination, "LEAST_GAIN", 1e-12):
        while len(directions := solver.directions()):
            solver.absorb(directions, directions @ hessian)
    np.testing.assert_allclose((solver.spread.T @ solver.spread)[few], np.linalg.inv(hessian)[few], atol=1e-5)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (eigm.KTIRT(features={"emission": ["condition", "hint"]}), "map"),
        pytest.param(eigm.BKT(features={"emission": ["condition", "item"]}), "map", marks=pytest.mark.slow),
        pytest.param(eigm.Rasch(), "map", marks=pytest.mark.slow),
        pytest.param(eigm.Rasch(), "ml", marks=pytest.mark.slow),
        pytest.param(eigm.DynamicRasch(), "map", marks=pytest.mark.slow),
        pytest.param(eigm.Glicko(), "map", marks=pytest.mark.slow),
    ],
    ids=repr,
)
def test_weights_means_and_spreads_have_the_full_hessians_errors_at_any_size(model, method, monkeypatch):
    whole = model.fit(study(), method).table()
    monkeypatch.setattr(uncertainty, "JOINT_BUDGET", 0)
    ratio = (model.fit(study(), method).table()["estimate_se"] / whole["estimate_se"]).dropna()
    in_tables = whole["table"].isin(["items", "skills"]) | whole["label"].str.contains("item=")
    assert ratio[~in_tables].between(0.98, 1.02).all()
    assert ratio[in_tables].between(0.75, 1.3).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::eigm.ConvergenceWarning")
@pytest.mark.parametrize(
    ("shape", "feature", "method"),
    [((320, 200, 30), "condition", "map"), ((320, 60, 30), "school", "map"), ((600, 60, 60), None, "ml")],
)
def test_ridges_many_levels_and_centred_items(shape, feature, method, monkeypatch):
    frame = study(*shape).assign(school=lambda own: (own["learner"] % 32).astype("category"))
    model = eigm.KTIRT(features={"emission": [feature]} if feature else {})
    found = model.fit(frame, method).table()
    monkeypatch.setattr(uncertainty, "JOINT_BUDGET", 10**12)
    ratio = (
        (found["estimate_se"] / model.fit(frame, method).table()["estimate_se"])
        .groupby(found["parameter"])
        .median()
    )
    assert ratio.filter(["weight", "c0_mean", "sd"]).between(0.97, 1.03).all()
    assert 0.75 < ratio["difficulty"] < 1.33


@pytest.mark.slow
def test_a_learners_condition_has_the_error_of_a_difference_between_learners():
    fit = eigm.KTIRT(features={"emission": ["marked"]}).fit(study(500, 40, 240))
    # Each half's mean ability is known as well as 250 abilities, each measured with a variance of about 0.15.
    assert fit.params["features"]["weight_se"].item() == pytest.approx(np.sqrt(2 * 1.15 / 250), rel=0.1)


def test_levels_are_differences_from_the_first():
    fit = with_features("condition", "hint")
    table = fit.params["features"]
    assert (table.loc[["emission: condition=A", "emission: hint=absent"]] == 0).all(axis=None)
    assert (
        table.loc["emission: hint=full", "weight_low"] < 1 < table.loc["emission: hint=full", "weight_high"]
    )
    alone = fit.contrast({"condition[B]": 1})
    assert alone.iloc[:4].tolist() == pytest.approx(table.loc["emission: condition=B"].tolist())
    assert alone["p"] > 0.05


@pytest.mark.slow
def test_text_gives_what_numbers_give_and_a_contrast_what_another_reference_gives():
    text, numbers = with_features("condition", "hint"), with_features("marked", "hint")
    np.testing.assert_allclose(
        text.contrast({"condition=B": 1})[:4], numbers.contrast({"marked": 1})[:4], atol=0.01
    )
    reordered = study().astype({"hint": pd.CategoricalDtype(["some", "absent", "full"])})
    expected = text.model.fit(reordered).params["features"].loc["emission: hint=full"]
    np.testing.assert_allclose(text.contrast({"hint[full]": 1, "hint[some]": -1})[:4], expected, atol=1e-3)


@pytest.mark.slow
def test_a_sampler_gives_the_same_differences(tmp_path):
    point = with_features("hint", model=eigm.BKT)
    point.model.fit(study(), eigm.NUTS(chains=2, draws=400)).save(tmp_path / "fit.eigm")
    sampled, terms = eigm.load(tmp_path / "fit.eigm"), {"hint[full]": 1, "hint[some]": -1}
    np.testing.assert_allclose(sampled.params["features"], point.params["features"], atol=0.08)
    np.testing.assert_allclose(sampled.contrast(terms), point.contrast(terms)[:4], atol=0.08)


def test_a_contrast_names_what_is_wrong():
    for fit, terms, cause in [
        (with_features("condition", "hint"), {"hint[none]": 1}, "hint=full"),
        (with_features("condition", "hint"), {}, "one or more"),
        (fitted("bkt with features"), {"hint[full]": 1}, "learn: hint=full"),
        (fitted("elo"), {"k": 1}, "has none"),
    ]:
        with pytest.raises(ValueError, match=cause):
            fit.contrast(terms)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n == "bkt" else pytest.mark.slow) for n in MODELS]
)
def test_the_table_has_every_estimate_with_its_scale(name):
    fit = fitted(name)
    table, params = fit.table(), fit.params
    assert (table["scale"] != "").all()
    assert table.loc[table["scale"] == "probability", "estimate"].between(0, 1).all()
    for (title, parameter), rows in table.groupby(["table", "parameter"]):
        assert rows["estimate"].tolist() == params[title][parameter].tolist()
    errors = sum(own.filter(regex="_se$").size for own in params.values())
    assert table["estimate_se"].count() == errors


def test_a_small_rate_is_not_shown_as_zero():
    frame = sample_log().assign(time=lambda own: 1e6 * own["order"])
    fit = eigm.GLMM(trend="linear", clock="time").fit(frame)
    assert f"{fit.params['population']['rate'].item():.2e}" in fit.summary()


@pytest.mark.slow
@pytest.mark.parametrize("model", [eigm.PFA(), eigm.BestLR()], ids=repr)
def test_errors_allow_for_a_learners_answers_being_alike(model):
    fits = [
        model.fit(study(100, 60, 6000, seed).assign(skill="a").drop(columns="item"), "ml")
        for seed in range(40)
    ]
    rows = pd.concat(fit.params["skills"] for fit in fits)
    assert rows["per_success_se"].mean() / rows["per_success"].std() == pytest.approx(1, abs=0.3)


@pytest.mark.slow
def test_errors_of_pooled_slopes_allow_for_their_unknown_spread():
    frame = eigm.simulate.mastery(30, 6, 8)[["learner", "skill", "correct"]]
    point, sampled = (
        eigm.AFM().fit(frame, method).params["skills"] for method in ("map", eigm.NUTS(chains=2, draws=600))
    )
    assert (point / sampled).filter(regex="_se$").stack().between(0.8, 1.25).all()


@pytest.mark.parametrize("model", [eigm.Rasch(), eigm.Elo()], ids=repr)
def test_groups_that_share_no_item_are_warned_of(model):
    frame = study(40)
    apart = frame.assign(item=frame["item"] + 100 * frame["marked"])
    with pytest.warns(
        eigm.DataWarning, match=r"2 groups of learners share no item \(20 with '0', 20 with '1'\)"
    ):
        assert "cannot be compared" in model.fit(apart).summary()
    with pytest.warns(eigm.DataWarning, match="1 of 2 fits have learners who cannot be compared"):
        eigm.fit_many(model, [apart, frame])
    anchored = apart.assign(difficulty=np.where(apart["item"] % 100 == 0, 0.0, np.nan))
    one_stray = frame.assign(item=frame["item"] + 100 * (frame["learner"] == 0))
    assert not model.fit(anchored).warnings | model.fit(one_stray).warnings


def test_elo_rates_items_across_what_would_be_blocks(monkeypatch):
    whole = eigm.Elo().fit(study(40))
    monkeypatch.setattr(problem, "BLOCK_ANSWERS", 100)
    assert eigm.Elo().fit(study(40)).log_likelihood == pytest.approx(whole.log_likelihood)


@pytest.mark.slow
def test_a_curve_on_a_shared_clock():
    rng = np.random.default_rng(0)
    learner = np.arange(400).repeat(12)
    age = rng.uniform(-3, 3, 400)[learner] + np.tile(
        np.linspace(0, 0.2, 12), 400
    )  # centred, so of either sign
    difficulty = 0.5 * age + rng.normal(size=len(age))
    right = rng.logistic(size=len(age)) < 0.6 * age + rng.normal(0, 0.7, 400)[learner] - difficulty
    frame = pd.DataFrame({"learner": learner, "time": age, "difficulty": difficulty, "correct": right})
    fit = eigm.DynamicRasch(clock="time", origin="shared").fit(frame)
    curve, traced = fit.params["curve"], fit.trace(frame)
    assert (curve["mean"] - 0.6 * curve.index).abs().max() < 0.4
    assert np.log(traced["p_correct"].where(right, 1 - traced["p_correct"])).sum() == pytest.approx(
        fit.log_likelihood
    )
    growth = fit.learners(frame)
    assert ((growth["growth_low"] < 0.12) & (growth["growth_high"] > 0.12)).mean() > 0.9
    with pytest.raises(ValueError, match='clock="time"'):
        eigm.DynamicRasch(origin="shared")


@pytest.mark.parametrize("slope", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore::eigm.ConvergenceWarning")
def test_huge_difficulties_leave_an_ability_no_less_certain_than_the_prior(slope):
    rng = np.random.default_rng(0)
    columns = {"difficulty": rng.choice([-30, 30], 1200), "correct": rng.integers(2, size=1200)}
    log = eigm.read(pd.DataFrame({"learner": np.arange(60).repeat(20), **columns}), scale="logit")
    fit = eigm.GLMM(trend="linear", slope=slope).fit(log)
    spreads = fit.params["population"].iloc[0]
    assert (fit.trace(log)["ability_sd"] < 1.1 * spreads["sd"] + 20 * spreads.get("slope_sd", 0)).all()
