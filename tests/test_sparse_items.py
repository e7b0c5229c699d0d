"""Spreads and learners' intervals where items have few answers, and conditions that were given by class."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import eigm
from tests.conftest import new_labels

CROSSED = "correct ~ (1 | learner) + (1 | item)"


def crossed(learners, answers, items, seed=0):
    """Rasch answers in which both spreads are 1."""
    rng, learner = np.random.default_rng(seed), np.arange(learners).repeat(answers)
    item, ability = rng.integers(items, size=len(learner)), rng.normal(size=learners)[learner]
    correct = rng.random(len(item)) < expit(ability - rng.normal(size=items)[item])
    return pd.DataFrame({"learner": learner, "item": item, "correct": correct, "truth": ability})


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [eigm.Rasch(), eigm.KTIRT(), eigm.DynamicRasch(), eigm.GLMM(formula=CROSSED)], ids=repr
)
def test_spreads_are_not_shrunk(model):
    rows = model.fit(crossed(9000, 5, 10_000)).table()
    spreads = rows.query(
        "table in ('population', 'spreads') and parameter in ('sd', 'spread', 'difficulty_sd')"
    )
    assert spreads["estimate"].tolist() == pytest.approx([1, 1], abs=0.08)  # at their modes, about 0.7


@pytest.mark.slow
@pytest.mark.parametrize("items", [5000, 10_000])
def test_spreads_are_not_inflated_by_items_with_one_or_two_answers(items):
    found = eigm.Rasch().fit(crossed(400, 25, items)).params["population"].loc[0, ["sd", "difficulty_sd"]]
    assert found.tolist() == pytest.approx([1, 1], abs=0.2)


@pytest.mark.slow
def test_spreads_hold_where_an_items_answers_lie_in_different_blocks(monkeypatch):
    monkeypatch.setattr("eigm.fitting.problem.BLOCK_ANSWERS", 8000)
    found = eigm.Rasch().fit(crossed(2250, 20, 10_000)).params["population"].loc[0, ["sd", "difficulty_sd"]]
    assert found.tolist() == pytest.approx([1, 1], abs=0.1)


@pytest.mark.slow
def test_the_gap_is_not_shrunk():
    frame = eigm.simulate.mastery(2000, 4, 5, items=2000, seed=1)
    truth, skills = pd.DataFrame(frame.attrs["skills"]), eigm.KTIRT(forget=0).fit(frame).params["skills"]
    gaps = np.log((1 / truth["slip"] - 1) * (1 / truth["guess"] - 1))
    assert skills["gap"].mean() == pytest.approx(gaps.mean(), rel=0.2)


def test_a_sparse_fit_depends_neither_on_the_order_of_learners_nor_on_the_search():
    frame = crossed(200, 6, 250)
    fit = eigm.Rasch().fit(frame)
    assert "sparse_items" in fit.context.constants
    for other in (
        eigm.Rasch().fit(frame.sort_values("learner", ascending=False, kind="stable")),
        eigm.Rasch().fit(frame, "em"),
    ):
        np.testing.assert_allclose(other.params["population"], fit.params["population"], atol=5e-3)
    # The log-likelihood is the model's own, and not the bound that was searched.
    p = fit.predict(frame)
    assert fit.log_likelihood == pytest.approx(np.log(p.where(frame["correct"], 1 - p)).sum(), abs=0.01)


@new_labels
def test_an_ability_is_less_sure_on_items_that_are_less_known():
    frame = crossed(200, 6, 250)
    fit = eigm.Rasch().fit(frame)
    mean, spread = fit.params["population"].loc[0, ["difficulty_mean", "difficulty_sd"]]
    new = pd.DataFrame({"learner": "a", "item": [f"new {n}" for n in range(20)], "correct": [0, 1] * 10})
    known, unknown = (fit.trace(own, smooth=True).iloc[-1] for own in (new.assign(difficulty=mean), new))
    assert known["ability"] == pytest.approx(unknown["ability"])
    # The delta method: each difficulty moves the ability by its answer's information, 1/4, times the variance.
    added = 20 * (known["ability_sd"] ** 2 / 4 * spread) ** 2
    assert unknown["ability_sd"] ** 2 - known["ability_sd"] ** 2 == pytest.approx(added, rel=0.25)
    assert unknown["ability_sd_smoothed"] == pytest.approx(unknown["ability_sd"])


@pytest.mark.slow
def test_intervals_allow_for_the_error_that_a_small_class_shares():
    covered = []
    for seed in range(30):
        frame = crossed(10, 300, 40, seed)
        last = frame.join(eigm.Rasch().fit(frame).trace(frame)).groupby("learner").last()
        covered.append(((last["ability"] - last["truth"]).abs() < 1.96 * last["ability_sd"]).mean())
    assert 0.85 < np.mean(covered) < 0.995


@pytest.mark.slow
def test_a_null_condition_by_class_is_seldom_found():
    found = []
    for seed in range(100):
        frame = crossed(60, 10, 10, seed).assign(room=lambda own: own["learner"] % 6)
        rng = np.random.default_rng(seed)
        frame["correct"] = rng.random(600) < expit(frame["truth"] + rng.normal(size=6)[frame["room"]])
        fit = eigm.GLMM(formula="correct ~ treated + (1 | room / learner)").fit(
            frame.assign(treated=frame["room"] % 2)
        )
        found.append(fit.contrast({"treated": 1})["p"] < 0.05)
    assert np.mean(found) <= 0.08


def test_the_papers_glmm_is_not_shrunk_by_short_sequences():
    frame = crossed(3000, 4, 1).drop(columns="item")
    sd = {
        nodes: eigm.GLMM(nodes=nodes).fit(frame).params["population"].loc[0, "sd"] for nodes in (None, 1, 25)
    }
    assert sd[None] == pytest.approx(sd[25], abs=0.005)
    assert sd[1] < sd[25] - 0.04
