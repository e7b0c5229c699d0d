"""The rich preset: its regression and signals against plain slow versions, and what it gains and keeps."""

from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import eigm
from eigm.evaluation.metrics import score
from eigm.inference import varying_slopes
from eigm.inference.varying_slopes import Grouping, Regression
from eigm.models.tracing.rich_kt_irt import training_signals
from eigm.scoring import tracing
from tests.conftest import new_labels
from tests.test_conformance import fitted
from tests.variants import sample_log


def test_the_regression_finds_the_mode_and_the_spreads(monkeypatch):
    monkeypatch.setattr(varying_slopes, "CHUNK", 5000)
    monkeypatch.setattr(varying_slopes, "TOLERANCE", 1e-13)
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(12_000), rng.normal(size=(12_000, 3))]
    first, second, offset = (
        rng.integers(40, size=len(x)),
        rng.integers(7, size=len(x)),
        rng.normal(size=len(x)),
    )
    p = expit(offset + x @ [0, 0.5, -0.3, 0] + rng.normal(0, 0.6, 40)[first] * x[:, 1])
    y = (rng.random(len(x)) < p).astype(float)
    groupings = [
        Grouping(first, 40, [0, 1, 2], 0.05, rng.normal(0, 0.1, 40)),
        Grouping(second, 7, [0, 3], 0.3),
    ]
    found = Regression(x, y, offset, groupings, lambda part: part)
    assert found.solve()

    blocks = [np.eye(g.labels)[g.codes][:, :, None] * x[:, None, g.columns] for g in groupings]
    design = np.hstack([x, *(block.reshape(len(x), -1) for block in blocks)])
    value, mean, variance = (
        np.concatenate(
            [np.broadcast_to(getattr(e, name), e.value.shape).ravel() for e in (found.weights, *found.slopes)]
        )
        for name in ("value", "prior_mean", "prior_variance")
    )
    p = expit(offset + design @ value)
    covariance = np.linalg.inv(design.T @ (design * (p * (1 - p))[:, None]) + np.diag(1 / variance))
    np.testing.assert_allclose(covariance @ (design.T @ (y - p) - (value - mean) / variance), 0, atol=1e-4)
    np.testing.assert_allclose(found.weights.variance[0], covariance.diagonal()[:4], rtol=0.1)
    assert found.slopes[0].prior_variance[1:] ** 0.5 == pytest.approx([0.6, 0], abs=0.12)


def slow_signals(answers, unit, item_answers):
    """The signals for the last of a learner's answers, each of which has the plain model's trace."""
    now, past = answers.iloc[-1], answers.iloc[:-1]
    own = past[past["skill"] == now["skill"]]
    tries = past[past["item"] == now["item"]]["correct"]

    def streak(holds):
        return int(holds.to_numpy()[::-1].cumprod().sum())

    def decayed(column, kept):
        return column.to_numpy()[::-1] @ kept ** np.arange(len(column))

    def form(some, kept):
        p = some["p_correct"]
        return decayed(some["correct"] - p, kept) / (decayed(p * (1 - p), kept) + 0.5)

    run = streak(past["skill"] == now["skill"])
    return {
        "constant": 1,
        "ability": past["ability"].iloc[-1] if len(past) else 0,
        "mastery": 2 * now["learned_before"],
        "confidence": logit(now["p_correct"]) ** 2 / 4,
        **{f"form_{memory}": form(past, 1 - 1 / memory) for memory in (2, 10, 50)},
        "skill_form": form(own, 0.9),
        "run_form": form(past.tail(run), 0.9),
        "skill_residual": 2 * decayed(own["correct"] - own["p_correct"], 0.0),
        "recent_failures": np.log1p(2 * decayed(1 - past["correct"], 0.5)),
        "wrong_streak": np.log1p(streak(past["correct"] == 0)),
        "skill_three_right": streak(own["correct"] == 1) >= 3,
        "skill_five_wrong": streak(own["correct"] == 0) >= 5,
        "new_skill": own.empty,
        "run_length": np.log1p(run) / 2,
        "same_skill": run > 0,
        "answers_away": 0 if own.empty else np.log1p(streak(past["skill"] != now["skill"])) / 2,
        "attempts": np.log1p(len(past)) / 2,
        "time_away": 0 if own.empty else np.log1p((now["time"] - own["time"].iloc[-1]) / unit) / 2,
        "skill_difficulty": 0.2 * decayed(own["difficulty"], 0.8),
        "item_successes": np.log1p(tries.sum()),
        "item_failures": np.log1p((1 - tries).sum()),
        "item_rarity": 5 / (5 + item_answers[now["item"]]),
    }


def test_predictions_follow_from_the_tables():
    training, fit, rng = sample_log(), fitted("kt-irt-rich"), np.random.default_rng(0)
    frame = training.sample(6, random_state=0).sample(60, replace=True, random_state=0)
    frame = frame.assign(learner="ana", order=range(60), time=rng.gamma(1, 1, 60).cumsum())
    frame = frame.assign(skill=rng.choice(["a", "b"], 60), correct=np.repeat([1, 0, 1, 0, 0, 1], 10))
    frame = frame.reset_index(drop=True)
    traced = frame.join(fitted("kt-irt").trace(frame))
    traced["difficulty"] -= training["difficulty"].mean()
    unit = np.exp(np.log(training.groupby("learner")["time"].diff()).mean())
    counts = training["item"].value_counts()
    x = pd.DataFrame([slow_signals(traced[: i + 1], unit, counts) for i in frame.index], dtype=float)
    assert (x.nunique()[1:] > 1).all()

    table = fit.params["signals"]
    x -= table["centre"]
    shift = x @ table["weight"]
    for role in "item", "skill":
        slopes = fit.params[f"{role}s"].filter(like="slope_").rename(columns=lambda name: name[6:])
        shift += (x[slopes.columns] * slopes.loc[frame[role]].to_numpy()).sum(axis=1)
    np.testing.assert_allclose(logit(fit.predict(frame)), logit(traced["p_correct"]) + shift, atol=1e-9)


def test_all_but_the_predictions_are_the_plain_model():
    frame, plain, rich = sample_log(), fitted("kt-irt"), fitted("kt-irt-rich")
    assert rich.model == eigm.KTIRT.rich()
    assert eigm.KTIRT.rich(forget=0, ability="per_skill").solved_as(eigm.MAP(), frame) == eigm.KTIRT(
        forget=0, ability="per_skill"
    )
    for name, table in plain.params.items():
        pd.testing.assert_frame_equal(rich.params[name][table.columns], table, check_exact=True)
    pd.testing.assert_frame_equal(*(fit.trace(frame).drop(columns="p_correct") for fit in (rich, plain)))
    log_loss = score(frame["correct"], rich.predict(frame))["log_loss"]
    assert rich.log_likelihood == pytest.approx(-len(frame) * log_loss, rel=1e-6)


def test_time_has_no_unit_and_may_be_missing():
    frame, fit = sample_log(), fitted("kt-irt-rich")
    seconds = frame.assign(time=frame["time"] * 86_400 + 1e9)
    np.testing.assert_allclose(eigm.KTIRT.rich().fit(seconds).predict(seconds), fit.predict(frame), atol=1e-6)
    assert 0 < (fit.predict(frame.drop(columns="time")) - fit.predict(frame)).abs().max() < 0.05


@pytest.mark.slow
def test_a_log_in_blocks_gives_the_same_signals(monkeypatch):
    fit, log = fitted("kt-irt-rich"), eigm.read(sample_log())
    with jax.enable_x64(True):
        whole = training_signals(fit, log)[1]
        monkeypatch.setattr(tracing, "BLOCK_ANSWERS", 400)
        np.testing.assert_allclose(training_signals(fit, log)[1], whole, atol=1e-6)


@cache
def simulated():
    return eigm.simulate.mastery(400, forget=0.02)[["learner", "skill", "item", "correct"]]


def gain(frame):
    train, test = eigm.read(frame).split(test=0.25)
    rich, y = eigm.KTIRT.rich().fit(train), test.correct[test.answer_of_row]
    return score(y, rich.predict(test)) - score(y, eigm.KTIRT().fit(train).predict(test)), rich


@pytest.mark.slow
def test_signals_shrink_where_the_plain_model_is_true():
    change, fit = gain(simulated())
    assert abs(change["log_loss"]) < 0.001
    assert fit.params["signals"]["weight"].abs().max() < 0.06


@pytest.mark.slow
@new_labels
def test_rare_items_do_not_tell_the_signals_of_later_answers():
    """Items come at random, so the difficulties that a learner has met say nothing of the next answer."""
    frame, rng = simulated(), np.random.default_rng(0)
    frame = frame.assign(item=rng.integers(len(frame) // 3, size=len(frame)))
    flipped = rng.integers(3, size=len(frame) // 3)[frame["item"]]  # some items are easy, and some hard
    moved = (flipped < 2) & (rng.random(len(frame)) < 0.6)
    change, fit = gain(frame.assign(correct=frame["correct"].mask(moved, flipped)))
    assert abs(fit.params["signals"].loc["skill_difficulty", "weight"]) < 0.05
    assert change["log_loss"] < 0.001


@pytest.mark.slow
def test_signals_find_spells_of_giving_up():
    frame = simulated()
    spell = frame.groupby(["learner", frame.groupby("learner").cumcount() // 10]).ngroup()
    gives_up = np.random.default_rng(0).random(spell.max() + 1)[spell] < 0.15
    assert gain(frame.assign(correct=frame["correct"].mask(gives_up, 0)))[0]["log_loss"] < -0.02


@pytest.mark.slow
@pytest.mark.parametrize(("name", "auc"), [("statics_by_learner", 0.84), ("assistments09", 0.79)])
@new_labels
def test_held_out_learners(real_data, name, auc):
    frame = pd.read_csv(real_data(f"tutors/{name}.csv.gz"))
    train, test = (frame[frame["split"] == part] for part in ("train", "test"))
    assert score(test["correct"], eigm.KTIRT.rich().fit(train).predict(test))["auc"] > auc
