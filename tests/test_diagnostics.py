import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_1samp

import eigm
from eigm.evaluation import diagnostics

GROWTH = eigm.simulate.growth(60, 20).drop(columns="item")
SMALL = pd.DataFrame(
    {
        "learner": list("aaaaabbb"),
        "skill": list("xxyxxxyx"),
        "item": list("pqrstqrp"),
        "correct": [0, 1, 1, np.nan, 1, 0, 0, 1],
    }
)


def test_the_statistics_of_a_small_log():
    expected = {"answers": 7, "learners": 2, "items": 4, "skills": 2}
    expected |= {"mean_sequence_length": 7 / 4, "mean_correct": 4 / 7}
    assert diagnostics.describe(SMALL).to_dict() == pytest.approx(expected)


def test_geometry_has_the_papers_counts(real_data):
    found = diagnostics.describe(real_data("tutors/geometry.csv"))
    assert found[["answers", "learners", "items", "skills"]].tolist() == [5104, 59, 139, 18]
    assert found["mean_correct"] == pytest.approx(0.75, abs=0.005)


def test_item_positions():
    assert diagnostics.item_positions(SMALL)["mean"].to_dict() == {"r": 1, "p": 1.5, "q": 1.5, "t": 3}
    assert diagnostics.item_positions(SMALL, "learner")["mean"].to_dict() == {
        "q": 1.5,
        "p": 2,
        "r": 2.5,
        "t": 4,
    }
    with pytest.raises(eigm.DataError, match="no item column"):
        diagnostics.item_positions(GROWTH)


def test_estimated_learning_follows_bayes_rule():
    fit = eigm.BKT(prior=0.3, learn=0.1, guess=0.2, slip=0.1).fit(SMALL)
    learning = diagnostics.estimated_learning(fit, SMALL)
    after_a_mistake = 0.3 * 0.1 / (0.3 * 0.1 + 0.7 * 0.8)
    assert learning["b", "x"] == pytest.approx(after_a_mistake + (1 - after_a_mistake) * 0.1 - 0.3)
    assert learning["a", "y"] == 0


def test_learning_curves_skip_blanks():
    curve = diagnostics.learning_curves(SMALL).loc["x"]
    assert curve.to_dict("list") == {"observed": [0, 1, 1], "n": [2, 2, 1]}


def test_skill_gains_are_a_paired_t_interval():
    frame = eigm.simulate.mastery(30, 2, 5)
    gains = []
    for _, y in frame[frame["skill"] == "S1"].groupby("learner")["correct"]:
        if half := len(y) // 2:
            gains.append(y.tail(half).mean() - y.head(half).mean())
    found = diagnostics.skill_gains(frame).loc["S1", ["gain", "gain_low", "gain_high", "learners"]]
    assert found.tolist() == pytest.approx(
        [np.mean(gains), *ttest_1samp(gains, 0).confidence_interval(), len(gains)]
    )


def test_the_band_is_as_wide_as_the_curve_varies_between_cohorts():
    band = diagnostics.curve_band(eigm.EloGrowth().fit(GROWTH), GROWTH, 60)
    cohorts = (eigm.simulate.growth(60, 20, seed=seed) for seed in range(60))
    means = np.array([eigm.EloGrowth().fit(each).params["curve"]["mean"] for each in cohorts])
    width = (band["mean_high"] - band["mean_low"]).mean()
    assert width == pytest.approx(2 * 1.96 * means.std(axis=0).mean(), rel=0.25)


def mean_rmse(fit, frame):
    squares = (fit.trace(frame)["ability"] - frame["reference"]) ** 2
    return np.sqrt(squares.groupby(frame["order"]).mean()).mean()


def test_the_sweep_over_k_matches_fits_made_one_by_one():
    sweep = diagnostics.sweep_k(GROWTH, steps=[0.2, 0.9])
    fit = eigm.EloGrowth(k=0.9).fit(GROWTH)
    elo = eigm.Elo(k=0.9, start=fit.params["population"]["start"].item()).fit(GROWTH)
    assert sweep.loc[0.9, ["elo-growth", "elo"]].tolist() == pytest.approx(
        [mean_rmse(f, GROWTH) for f in (fit, elo)]
    )


def test_the_largest_training_size_is_the_whole_training_log():
    test = eigm.simulate.growth(60, 20, seed=1).drop(columns="item")
    sweep = diagnostics.sweep_training_size(GROWTH, test, ["elo-growth"], [58, 60], repeats=2)["elo-growth"]
    assert sweep[60] == pytest.approx(mean_rmse(eigm.EloGrowth().fit(GROWTH), test))
    assert sweep[58] != sweep[60]
    with pytest.raises(ValueError, match="60 training learners"):
        diagnostics.sweep_training_size(GROWTH, test, ["elo-growth"], [61])
