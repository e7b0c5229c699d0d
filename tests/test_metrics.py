import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

from eigm.evaluation import metrics


def sample(seed, size=300, decimals=1, parts=1):
    """Outcomes, predictions with many ties, and learners."""
    rng = np.random.default_rng(seed)
    p = np.clip(rng.random(size).round(decimals), 0.02, 0.98)
    return rng.binomial(parts, p) / parts, p, rng.permutation(size) % 23


def by_scikit_learn(y, p):
    """Each answer as a right one and a wrong one, weighted by their shares."""
    both = {"y_true": np.repeat([1, 0], len(y)), "sample_weight": np.r_[y, 1 - y]}
    return {
        "auc": roc_auc_score(y_score=np.tile(p, 2), **both),
        "log_loss": log_loss(both["y_true"], np.tile(p, 2), sample_weight=both["sample_weight"]),
        "rmse": root_mean_squared_error(y, p),
    }


@given(st.integers(0, 10_000), st.sampled_from([0, 1, 8]), st.sampled_from([1, 2, 5]))
def test_metrics_agree_with_scikit_learn_with_ties_and_partial_credit(seed, decimals, parts):
    y, p, learners = sample(seed, decimals=decimals, parts=parts)
    expected = by_scikit_learn(y, p)
    assert metrics.score(y, p)[list(expected)].to_dict() == pytest.approx(expected, abs=1e-12)
    assert metrics.score(y, p, learners).to_numpy() == pytest.approx(metrics.score(y, p).to_numpy())


@pytest.mark.parametrize("decimals", [1, 8])
def test_calibration_agrees_with_scikit_learn(decimals):
    y, p, _ = sample(0, decimals=decimals)
    observed, predicted = calibration_curve(y, p, n_bins=10, strategy="quantile")
    curve = metrics.calibration_curve(y, p)
    assert curve.to_numpy() == pytest.approx(np.c_[predicted, observed])


def test_calibration_error_weights_each_decile_by_its_answers():
    p = np.repeat([0.2, 0.9], [30, 10])
    y = np.r_[np.tile([1, 0], 15), np.ones(10)]
    assert metrics.score(y, p)["calibration"] == pytest.approx(0.75 * 0.3 + 0.25 * 0.1)


@pytest.mark.parametrize("by_learner", [True, False])
def test_the_bootstrap_equals_a_loop_over_the_same_resamples(by_learner, monkeypatch):
    monkeypatch.setattr(metrics, "CELLS_AT_ONCE", 1)
    y, p, learners = sample(1, parts=2)
    learners = np.sort(learners) if by_learner else np.arange(len(y))
    rng, units, plain = np.random.default_rng(7), learners.max() + 1, []
    for _ in range(30):
        rows = np.concatenate([np.flatnonzero(learners == each) for each in rng.integers(units, size=units)])
        plain.append(by_scikit_learn(y[rows], p[rows]))
    found = metrics.score(y, p, learners if by_learner else None, resamples=30, seed=7)
    for name in plain[0]:
        expected = np.quantile([each[name] for each in plain], [0.025, 0.975])
        assert found[[f"{name}_low", f"{name}_high"]].to_numpy() == pytest.approx(expected, abs=1e-12)


def test_resampling_learners_is_not_fooled_by_repeated_answers():
    y, p, _ = sample(2, size=100)
    y, p, learners = (np.repeat(each, 16) for each in (y, p, np.arange(100)))
    honest, naive = (metrics.score(y, p, units, resamples=500) for units in (learners, None))
    widths = [each["auc_high"] - each["auc_low"] for each in (honest, naive)]
    assert widths[0] / widths[1] == pytest.approx(4, rel=0.2)


@pytest.mark.parametrize("outcome", [0, 1])
def test_one_kind_of_outcome_has_no_auc_and_certainty_a_finite_loss(outcome):
    found = metrics.score([outcome] * 3, [0.0, 0.5, 1.0], resamples=10)
    assert found[["auc", "auc_low", "auc_high"]].isna().all()
    assert found["log_loss"] == pytest.approx(log_loss([outcome] * 3, [0.0, 0.5, 1.0], labels=[0, 1]))


def test_blank_outcomes_count_in_nothing():
    assert metrics.score([1, np.nan, 0], [0.6, 0.1, 0.5]).equals(metrics.score([1, 0], [0.6, 0.5]))


@pytest.mark.parametrize(("y", "p"), [([1, 0], [0.5]), ([], []), ([2], [0.5]), ([1], [np.nan]), ([1], [1.5])])
def test_bad_arrays_are_refused(y, p):
    with pytest.raises(ValueError, match="outcomes"):
        metrics.score(y, p)


@given(st.integers(0, 10_000))
def test_ability_errors_agree_with_scipy_in_each_group(seed):
    rng = np.random.default_rng(seed)
    reference, group = rng.normal(size=90).round(1), np.arange(90) % 3
    ability = (reference + rng.normal(0.3, 1, 90)).round()
    reference[:6] = np.nan
    table = metrics.ability_errors(reference, ability, group)
    for each in range(3):
        true, found = (column[6:][group[6:] == each] for column in (reference, ability))
        expected = root_mean_squared_error(true, found), (found - true).mean(), spearmanr(true, found)[0], 28
        assert table.loc[each].to_numpy() == pytest.approx(expected)


def test_equal_abilities_have_no_rank_correlation():
    assert np.isnan(metrics.ability_errors([1, 2, 3], [0, 0, 0])["spearman"].item())
