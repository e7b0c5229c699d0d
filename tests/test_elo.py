"""Elo against a plain loop, with known difficulties and with items that it rates itself."""

from collections import defaultdict
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import eigm
from eigm.data.read.options import Options
from eigm.data.read.pipeline import read_with
from eigm.scoring import slots
from eigm.scoring.arrival import arrival_order, waves
from tests.conftest import new_labels
from tests.variants import sample_log

RATED = ["p_correct", "ability"]


def plain_elo(frame, start, k, decay=0, k_wrong=None, item_k=0, item_decay=0, items=None):
    """The trace in the order of the rows. `items` maps each to its difficulty and answers, and is updated."""
    learners, rows = defaultdict(lambda: (start, 0)), []
    items = defaultdict(lambda: (0, 0)) if items is None else items
    for row in frame.to_dict("records"):
        (rating, n), (d, seen) = learners[row["learner"]], items[row.get("item")]
        known = not np.isnan(row.get("difficulty", np.nan))
        d = row["difficulty"] if known else d
        p, y = expit(rating - d), row["correct"]
        rating += (k * y * (1 - p) - (k if k_wrong is None else k_wrong) * (1 - y) * p) / (1 + decay * n)
        learners[row["learner"]] = rating, n + 1
        items[row.get("item")] = d - (not known) * item_k * (y - p) / (1 + item_decay * seen), seen + 1
        rows.append({"p_correct": p, "ability": rating})
    return pd.DataFrame(rows, frame.index)


def log_likelihood(frame, traced):
    y, p = frame["correct"], traced["p_correct"]
    return (y * np.log(p) + (1 - y) * np.log(1 - p)).sum()


def estimates(fit):
    row = fit.params["population"].iloc[0]
    return {name: row[name] for name in row.index if not name.endswith(("_se", "_low", "_high"))}


def as_table(items):
    return pd.DataFrame(items.values(), pd.Index(list(items), name="item"), ["difficulty", "answers"], float)


@cache
def without_difficulties():
    return sample_log().drop(columns="difficulty").sort_values("time")


@cache
def rated():
    return eigm.Elo().fit(without_difficulties(), "ml")


@given(st.floats(-2, 2), st.floats(0, 2), st.floats(0, 1), st.none() | st.floats(0, 2))
def test_given_settings_follow_the_plain_loop(start, k, decay, k_wrong):
    frame = sample_log()
    frame["correct"] = frame["correct"].mask(frame["order"] % 5 == 0, 0.25)
    fit = eigm.Elo(k, start, decay, "same" if k_wrong is None else k_wrong).fit(frame)
    expected = plain_elo(frame, start, k, decay, k_wrong)
    pd.testing.assert_frame_equal(fit.trace(frame)[RATED], expected, atol=1e-10)
    assert fit.log_likelihood == pytest.approx(log_likelihood(frame, expected))


def test_estimates_maximise_the_plain_loops_likelihood():
    frame = sample_log()
    best = minimize(lambda x: -log_likelihood(frame, plain_elo(frame, *x)), [0, 0.4], method="Nelder-Mead")
    fit = eigm.Elo().fit(frame, "ml")
    assert [estimates(fit)["start"], estimates(fit)["k"]] == pytest.approx(best.x, abs=2e-3)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-4)


def test_a_log_without_items_has_difficulty_zero():
    frame = sample_log()[["learner", "correct"]]
    pd.testing.assert_frame_equal(
        eigm.Elo(0.4, 0.1).fit(frame).trace(frame)[RATED], plain_elo(frame, 0.1, 0.4)
    )


def test_a_fit_with_known_difficulties_needs_them():
    with pytest.raises(eigm.DataError, match="item bank"):
        eigm.Elo().fit(sample_log()).predict(without_difficulties())


def test_unknown_difficulties_move_against_the_ratings_in_order_of_time():
    frame, items, found = without_difficulties(), defaultdict(lambda: (0, 0)), estimates(rated())
    best = log_likelihood(frame, plain_elo(frame, **found, items=items))
    assert rated().log_likelihood == pytest.approx(best)
    pd.testing.assert_frame_equal(rated().params["items"], as_table(items), check_like=True)
    for name in ("start", "k", "item_k", "item_decay"):
        for factor in (0.95, 1.05):
            assert log_likelihood(frame, plain_elo(frame, **found | {name: found[name] * factor})) < best
    shuffled = eigm.Elo().fit(frame.sample(frac=1, random_state=0), "ml")
    pd.testing.assert_frame_equal(shuffled.params["items"], as_table(items), check_like=True, atol=1e-4)


@new_labels
def test_trace_holds_the_items_fixed():
    bank = rated().params["items"]["difficulty"]
    frame = without_difficulties().replace({"item": {bank.index[0]: "new"}})
    joined = frame.assign(difficulty=frame["item"].map(bank).fillna(bank.mean()))
    pd.testing.assert_frame_equal(rated().trace(frame)[RATED], plain_elo(joined, **estimates(rated())))


def test_known_difficulties_stay_while_blank_ones_move():
    frame = sample_log().sort_values("time")
    frame["difficulty"] = frame.groupby("item")["difficulty"].transform("first").mask(frame["skill"] == "a")
    items = defaultdict(lambda: (frame["difficulty"].mean(), 0))
    settings = {"start": 0.2, "k": 0.3, "item_k": 0.7, "item_decay": 0.1}
    plain_elo(frame, **settings, items=items)
    pd.testing.assert_frame_equal(
        eigm.Elo(**settings).fit(frame).params["items"], as_table(items), check_like=True
    )


@pytest.mark.parametrize("route", ["answers", "batch", "scan", "saved"])
@new_labels
def test_a_tracker_goes_on_learning_items(route, monkeypatch, tmp_path):
    bank = rated().params["items"]
    frame = without_difficulties().replace({"item": dict.fromkeys(bank.index[:5], "new")})
    items = defaultdict(lambda: (bank["difficulty"].mean(), 0), {i: tuple(row) for i, row in bank.iterrows()})
    expected = plain_elo(frame, **estimates(rated()), items=items)
    monkeypatch.setattr(slots, "FEWEST_SCANNED", 1 if route == "scan" else 10**6)
    tracker = rated().tracker(frame[:300], learn_items=True)
    if route == "saved":
        tracker.save(tmp_path / "tracker.eigm")
        tracker = eigm.load(tmp_path / "tracker.eigm")
    if route == "answers":
        found = pd.DataFrame(
            [tracker.update(**row) for row in frame[300:].to_dict("records")], frame.index[300:]
        )
    else:
        found = tracker.update(frame[300:])
    pd.testing.assert_frame_equal(found[RATED], expected[300:])
    pd.testing.assert_frame_equal(tracker.items(), as_table(items))
    pd.testing.assert_frame_equal(rated().tracker(frame).items(), bank)


def test_a_fit_without_items_can_start_to_learn_them():
    tracker = (
        eigm.Elo(k=0.4, start=0, item_k=1).fit(sample_log()[["learner", "correct"]]).tracker(learn_items=True)
    )
    assert tracker.items().empty
    assert tracker.update("ana", 1, item="q") == {
        "p_correct": 0.5,
        "ability": 0.2,
        "proficiency": pytest.approx(expit(0.2)),
    }
    assert tracker.items().to_dict("index") == {"q": {"difficulty": -0.5, "answers": 1}}
    assert tracker.predict("ben", item="q") == pytest.approx(expit(0.5))


@given(
    st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30), st.integers(0, 9)), min_size=1, max_size=200)
)
def test_waves_keep_each_learners_and_items_answers_in_order(rows):
    frame = pd.DataFrame(rows, columns=["learner", "item", "time"]).assign(correct=1)
    log = read_with(frame, Options(as_given=True))
    order, lanes = arrival_order(log), waves(log, log.item.codes)
    assert log.table_row[order].tolist() == frame.sort_values("time", kind="stable").index.tolist()
    assert len(set(lanes.cell)) == log.size
    steps = pd.Series(lanes.cell[order] // lanes.width)
    for labels in (log.learner, log.item):
        assert (steps.groupby(labels.codes[order]).diff().dropna() > 0).all()


@pytest.mark.slow
def test_rated_items_predict_held_out_learners_on_statics(real_data):
    frame = pd.read_csv(real_data("tutors/statics_by_learner.csv.gz"))
    train, test = frame[frame["split"] == "train"], frame[frame["split"] == "test"]
    assert roc_auc_score(test["correct"], eigm.Elo().fit(train).predict(test)) > 0.8
    blind = eigm.Elo().fit(train.drop(columns="item_id"))
    assert roc_auc_score(test["correct"], blind.tracker(learn_items=True).update(test)["p_correct"]) > 0.77
