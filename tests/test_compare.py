import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import log_loss, roc_auc_score

import eigm
from eigm.evaluation import trials
from tests.conftest import repeated_rows

FRAME = eigm.simulate.growth(60, 20).drop(columns="item")
MODELS = {"still": eigm.Elo(k=0, start=-1), "growth": eigm.EloGrowth(), "twin": eigm.EloGrowth(k=0.501)}


@dataclass(frozen=True, repr=False)
class Broken(eigm.Elo):
    def prepare(self, log):
        raise RuntimeError("out of memory")


@pytest.fixture(scope="module")
def compared():
    return eigm.compare(FRAME, MODELS | {"broken": Broken()}, reference="reference")


def test_a_small_log_is_scored_in_folds_that_never_saw_their_learners(compared):
    log = eigm.read(FRAME)
    assert compared.protocol == "5 folds of learners"
    assert compared.predictions.index.equals(FRAME.index)
    held = FRAME["learner"].isin(log.learner.text()[log.shuffled_learners(0) % 5 == 0])
    fit = eigm.EloGrowth().fit(FRAME[~held])
    pd.testing.assert_frame_equal(compared.fits["growth"].params["curve"], fit.params["curve"])
    expected = fit.predict(FRAME[held])
    assert compared.predictions.loc[expected.index, "growth"].to_numpy() == pytest.approx(expected)


def test_the_table_holds_the_metrics_of_the_predictions(compared):
    y, table = compared.answers["correct"], compared.table
    assert y.equals(FRAME["correct"].astype(float).loc[y.index])
    for name, p in compared.predictions.items():
        assert table.loc[name, ["auc", "log_loss"]].tolist() == pytest.approx(
            [roc_auc_score(y, p), log_loss(y, p)]
        )
    assert table["log_loss"].dropna().is_monotonic_increasing
    assert table["auc_diff"].dropna().to_numpy() == pytest.approx(
        table["auc"].dropna() - table["auc"].iloc[0]
    )


def test_differences_are_paired(compared):
    twin = compared.table.iloc[1]
    assert (
        twin["log_loss_diff_high"] - twin["log_loss_diff_low"]
        < (twin["log_loss_high"] - twin["log_loss_low"]) / 20
    )
    assert compared.table.loc["still", "log_loss_diff_low"] > 0
    assert "still" not in compared.rivals


def test_a_tie_is_no_clear_lead():
    tied = eigm.compare(FRAME, {"a": MODELS["growth"], "b": MODELS["growth"]}, rank_by="auc")
    assert (tied.best, tied.rivals) == ("a", ["b"])


def test_abilities_are_measured_against_the_reference(compared):
    error = -1 - FRAME["reference"]
    assert compared.table.loc["still", "ability_rmse"] == pytest.approx(np.sqrt((error**2).mean()))
    assert compared.table.loc["still", "ability_bias"] == pytest.approx(error.mean())
    by_iteration = compared.by_iteration.loc["still", "bias"]
    assert by_iteration.to_dict() == pytest.approx(error.groupby(FRAME["order"]).mean().to_dict())


def test_one_failure_is_reported_and_the_rest_still_run(compared):
    assert compared.errors == {"broken": "RuntimeError: out of memory"}
    assert compared.table.index[-1] == "broken"
    assert compared.table["converged"].tolist() == [True, True, True, False]
    assert "broken failed: RuntimeError: out of memory" in repr(compared)
    with pytest.raises(eigm.DataError, match=r"no model could be fitted.*out of memory"):
        eigm.compare(FRAME, [Broken()])


def test_a_fit_that_did_not_converge_is_flagged():
    found = eigm.compare(FRAME, [(eigm.EloGrowth(), eigm.MAP(max_steps=1))])
    assert not found.table["converged"].item()
    assert "did not converge" in repr(found)


def test_a_split_by_time_scores_the_last_answers_given_the_earlier():
    frame = FRAME.assign(correct=FRAME["correct"].mask(FRAME.index == 19)).set_axis(FRAME.index + 100)
    before = frame.copy()
    found = eigm.compare(frame, ["elo-growth"], by="time", reference="reference")
    last = frame[(frame["order"] > 16) & frame["correct"].notna()]
    traced = eigm.EloGrowth().fit(frame[frame["order"] <= 16]).trace(frame).loc[last.index]
    assert found.predictions["elo-growth"].to_dict() == pytest.approx(traced["p_correct"].to_dict())
    assert found.table["ability_spearman"].item() == pytest.approx(
        spearmanr(traced["ability"], last["reference"])[0]
    )
    pd.testing.assert_frame_equal(frame, before)


@repeated_rows
def test_rows_that_repeat_an_answer_count_once():
    twice = pd.concat([FRAME.assign(skill="a"), FRAME.assign(skill="b")], ignore_index=True)
    once, again = (
        eigm.compare(each, ["elo-growth"]).table.drop(columns="seconds") for each in (FRAME, twice)
    )
    pd.testing.assert_frame_equal(once, again)


def test_a_large_log_is_split_once_and_folds_may_come_from_a_column():
    large = eigm.read(eigm.simulate.growth(500, 2).assign(room=lambda frame: frame["learner"].str[-1]))
    assert [len(split.test.learner) for split in trials.make_splits(large, "learner", None, None, 0)] == [100]
    rooms = [
        split.test.column("room").unique() for split in trials.make_splits(large, "learner", None, "room", 0)
    ]
    assert sorted(np.concatenate(rooms)) == list("0123456789")


def test_the_default_models_follow_the_columns():
    def allowed(frame):
        return set(trials.allowed_models(eigm.read(frame)))

    tutor = eigm.simulate.mastery(5, 2, 2)
    assert allowed(FRAME) == {"elo-growth", "elo", "glicko", "glicko2", "glmm", "dynamic-rasch", "rasch"}
    assert allowed(tutor) == {
        "elo",
        "dynamic-rasch",
        "afm",
        "pfa",
        "best-lr",
        "rasch",
        "bkt",
        "kt-irt",
        "kt-irt-rich",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": ["elo", "elo"]}, "two models are called 'elo'"),
        ({"models": []}, "no models"),
        ({"models": ["eloo"]}, "no model 'eloo'"),
        ({"models": ["elo:guess"]}, "method is one of"),
        ({"folds": 1}, "from 2 to"),
        ({"folds": 3, "by": "time"}, "no other by"),
        ({"folds": "order"}, "more than one fold"),
        ({"by": "item"}, "by is"),
        ({"reference": "truth"}, "no column 'truth'"),
        ({"rank_by": "speed"}, "rank_by is one of"),
        ({"resample": "items"}, "resample is"),
    ],
)
def test_bad_settings_are_refused_before_any_fit(options, message):
    with pytest.raises(ValueError, match=message):
        eigm.compare(FRAME, **{"models": ["elo"], "progress": pytest.fail} | options)


@pytest.mark.slow
def test_items_are_calibrated_without_the_held_out_answers():
    frame = eigm.simulate.growth(60, 20, items="shuffled").drop(columns="difficulty")
    first = eigm.compare(frame, ["elo-growth"], test=0.3)
    last = first.answers.index[first.answers["iteration"] == 20]
    flipped = frame.assign(correct=frame["correct"].mask(frame.index.isin(last), 1 - frame["correct"]))
    pd.testing.assert_frame_equal(
        eigm.compare(flipped, ["elo-growth"], test=0.3).predictions, first.predictions
    )
    assert first.table["auc"].item() > 0.7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "model", "target"),
    [
        ("geometry.csv", "bkt", 0.616),
        ("geometry.csv", "rasch", 0.675),
        pytest.param("geometry.csv", "kt-irt", 0.683, marks=pytest.mark.xfail(reason="it reaches 0.666")),
        ("statics.csv.gz", "bkt", 0.664),
        ("statics.csv.gz", "rasch", 0.762),
        ("statics.csv.gz", "kt-irt", 0.777),
    ],
)
def test_the_tail_split_reaches_its_target(real_data, name, model, target):
    frame = pd.read_csv(real_data(f"tutors/{name}")).drop(columns="order", errors="ignore")
    # The targets take abilities from all the training rows, so those come first. The split stays the same.
    train, test = eigm.read(frame).split("tail")
    table = eigm.compare(
        frame.loc[[*train.index.sort_values(), *test.index.sort_values()]], [model], by="tail", resamples=0
    ).table
    assert table["auc"].item() > target - 0.015


@pytest.mark.slow
def test_the_command_prints_the_table_and_writes_it_with_the_report(tmp_path):
    FRAME.to_csv(tmp_path / "class.csv", index=False)

    def run(*flags):
        command = [
            sys.executable,
            "-m",
            "eigm",
            "compare",
            "class.csv",
            "--models",
            "elo-growth, elo",
            *flags,
        ]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    done = run("--folds", "5", "-o", "table.csv", "--report", "report.html")
    assert done.returncode == 0, done.stderr
    assert "1,200 answers held out (5 folds of learners)" in done.stdout
    expected = eigm.compare(FRAME, ["elo-growth"]).table["auc"].item()
    assert pd.read_csv(tmp_path / "table.csv", index_col=0).loc["elo-growth", "auc"] == pytest.approx(
        expected
    )
    assert "Learners are improving" in (tmp_path / "report.html").read_text("utf-8")
    refused = run("--report", "class.csv")
    assert refused.returncode == 2
    assert "also an input" in refused.stderr
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "class.csv"), FRAME)
