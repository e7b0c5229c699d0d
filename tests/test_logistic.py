"""The logistic presets against scikit-learn, on features that are counted here by hand."""

from collections import defaultdict
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import eigm
from eigm.fitting import problem
from eigm.models.logistic import hessian as logistic_hessian
from tests.conftest import new_labels
from tests.variants import sample_log

TIGHT = eigm.MAP(tolerance=1e-13)


@cache
def answers():
    """Skills alone and in pairs, and items that come again."""
    frame = sample_log().drop(columns="difficulty")
    return frame.assign(item=frame["item"].str[1:].astype(int).mod(12).astype(str))


def design(frame, preset):
    """One column a weight, named by its table, its row and its column in `fit.params`."""
    counts, rows = defaultdict(lambda: np.zeros(2)), []
    for learner, item, skills, y in frame[["learner", "item", "skill", "correct"]].to_numpy():
        row = {}
        for skill in skills.split("~~"):
            right, tries = counts[learner, "skill", skill]
            terms = {
                eigm.AFM: {"per_attempt": tries},
                eigm.PFA: {"per_success": right, "per_failure": tries - right},
                eigm.BestLR: {"per_success": np.log1p(right), "per_attempt": np.log1p(tries)},
            }[preset] | {"skill_difficulty": -1}
            row |= {("skills", skill, name): value for name, value in terms.items()}
            counts[learner, "skill", skill] += y, 1
        if preset is eigm.AFM:
            row["learners", learner, "ability"] = 1
        if preset is eigm.BestLR:
            row["items", item, "difficulty"] = -1
            for prefix, key in (("", learner), ("item_", (learner, item))):
                for name, value in zip(("successes", "attempts"), np.log1p(counts[key]), strict=True):
                    row["population", 0, prefix + name] = value
                counts[key] += y, 1
        rows.append(row)
    return pd.DataFrame(rows).fillna(0)


def weights(fit, columns, suffix=""):
    params = fit.params
    return np.array([params[table].loc[row, name + suffix] for table, row, name in columns])


def shared(matrix):
    return np.array([column[0] != "learners" for column in matrix])


@pytest.mark.parametrize("penalty", [0.2, 3.0])
@pytest.mark.parametrize("preset", [eigm.AFM, eigm.PFA, eigm.BestLR])
def test_weights_and_errors_agree_with_scikit_learn(preset, penalty):
    frame, fit = answers(), preset(penalty=penalty).fit(answers(), TIGHT)
    named, intercept = design(frame, preset), preset is eigm.BestLR
    matrix, columns = named.to_numpy(), named.columns[shared(named)]
    peer = LogisticRegression(C=1 / penalty, fit_intercept=intercept, solver="newton-cholesky", tol=1e-12)
    p = peer.fit(matrix, frame["correct"]).predict_proba(matrix)[:, 1]
    np.testing.assert_allclose(weights(fit, columns), peer.coef_[0, shared(named)], atol=1e-4)
    if preset is not eigm.AFM:  # which infers a learner's ability from their earlier answers alone
        np.testing.assert_allclose(fit.predict(frame), p, atol=1e-5)

    full = np.c_[matrix, np.ones((len(frame), int(intercept)))]
    prior = np.diag([penalty] * matrix.shape[1] + [0] * intercept)
    inverse = np.linalg.inv(full.T * (p * (1 - p)) @ full + prior)
    variances = np.diag(inverse)
    if preset is not eigm.AFM:
        scores = pd.DataFrame(full).mul(frame["correct"].to_numpy() - p, axis=0)
        scores = scores.groupby(frame["learner"].to_numpy()).sum().to_numpy()
        meat = scores.T @ scores * len(scores) / (len(scores) - 1) + prior
        variances = np.maximum(variances, np.diag(inverse @ meat @ inverse))
    errors = np.sqrt(variances)[: matrix.shape[1]][shared(named)]
    # An item's own part of its error is not taken by learner.
    tolerance = np.where([table == "items" for table, *_ in columns], 0.15, 1e-3)
    assert (np.abs(weights(fit, columns, "_se") / errors - 1) < tolerance).all()


@pytest.mark.parametrize("preset", [eigm.PFA, eigm.BestLR])
def test_maximum_likelihood_counts_only_what_can_be_estimated(preset):
    frame, matrix = answers(), design(answers(), preset).to_numpy()
    fit = preset().fit(frame, "ml")
    peer = LogisticRegression(C=1e8, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    chances = peer.fit(matrix, frame["correct"]).predict_log_proba(matrix)
    assert fit.log_likelihood == pytest.approx(
        chances[np.arange(len(frame)), frame["correct"]].sum(), abs=1e-3
    )
    assert fit.record["parameters"] == np.linalg.matrix_rank(matrix)


@pytest.mark.parametrize("penalty", [None, 1.0])
def test_afm_integrates_the_ability_out_and_infers_it_while_tracing(penalty):
    frame, fit = answers(), eigm.AFM(penalty).fit(answers())
    named = design(frame, eigm.AFM)
    columns = named.columns[shared(named)]
    grid = np.linspace(-7, 7, 1001)
    abilities = fit.params["population"]["sd"].item() * grid
    p = expit((named[columns].to_numpy() @ weights(fit, columns))[:, None] + abilities)
    terms = pd.DataFrame(np.log(np.where(frame[["correct"]] == 1, p, 1 - p)))
    joint = terms.groupby(frame["learner"].to_numpy()).cumsum().to_numpy() - grid**2 / 2
    after, before = (
        np.exp(h - logsumexp(h, axis=1, keepdims=True)) for h in (joint, joint - terms.to_numpy())
    )
    traced = fit.trace(frame)
    np.testing.assert_allclose(traced["p_correct"], (before * p).sum(axis=1), atol=1e-4)
    np.testing.assert_allclose(traced["ability"], after @ abilities, atol=1e-3)
    last = ~frame["learner"].duplicated(keep="last")
    total = logsumexp(joint[last], axis=1) - logsumexp(-(grid**2) / 2)
    assert fit.log_likelihood == pytest.approx(total.sum(), abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("tries", [1, 4])
def test_afm_recovers_the_truth_and_its_intervals_cover(tries):
    rng = np.random.default_rng(0)
    truth, attempts = rng.normal(0, 0.9, (800, 1)), np.arange(24) // 2
    correct = rng.binomial(tries, expit(truth + 0.15 * attempts - np.tile([1, 0], 12))) / tries
    frame = pd.DataFrame(
        {"learner": np.arange(800).repeat(24), "skill": ["a", "b"] * 9600, "correct": correct.ravel()}
    )
    fit = eigm.AFM().fit(frame)
    np.testing.assert_allclose(fit.params["skills"]["per_attempt"], 0.15, atol=0.02)
    assert fit.params["population"]["sd"].item() == pytest.approx(0.9, abs=0.06)
    found = fit.learners(frame)
    assert 0.87 < ((found["ability"] - truth[:, 0]).abs() < 1.645 * found["ability_sd"]).mean() < 0.93


def test_known_difficulties_are_an_offset_in_best_lr():
    frame = sample_log().drop(columns="item")
    fit = eigm.BestLR().fit(frame)
    harder = fit.predict(frame.assign(difficulty=frame["difficulty"] + 1))
    np.testing.assert_allclose(harder, expit(np.log(1 / (1 / fit.predict(frame) - 1)) - 1))


def test_separation_is_finite_by_default_and_named_by_maximum_likelihood():
    easy = pd.DataFrame(
        {"learner": ["x"] * 5, "item": "once", "skill": "easy", "correct": 1, "order": range(5)}
    )
    frame = pd.concat([answers()[easy.columns], easy], ignore_index=True)
    fit = eigm.PFA().fit(frame)
    assert fit.params["skills"].abs().max(axis=None) < 5
    long = pd.DataFrame({"learner": "y", "skill": "easy", "correct": np.ones(5000)})
    assert fit.predict(long).max() < 1
    with pytest.warns(eigm.BoundaryWarning, match="easy"):
        eigm.PFA().fit(frame, "ml")


@pytest.mark.slow
@pytest.mark.parametrize("preset", [eigm.AFM, eigm.PFA, eigm.BestLR])
def test_blocks_and_the_general_search_reach_the_same_fit(preset, monkeypatch):
    expected = preset().fit(answers(), TIGHT).params["skills"]
    monkeypatch.setattr(problem, "BLOCK_ANSWERS", 250)
    pd.testing.assert_frame_equal(preset().fit(answers(), TIGHT).params["skills"], expected, atol=1e-3)
    monkeypatch.setattr(logistic_hessian, "MOST_DENSE", 0)
    general = preset().fit(answers(), TIGHT).params["skills"]
    np.testing.assert_allclose(general["skill_difficulty"], expected["skill_difficulty"], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("preset", [eigm.AFM, eigm.PFA, eigm.BestLR])
def test_learners_with_one_answer_and_no_skills(preset):
    frame = pd.DataFrame({"learner": range(20), "correct": 1})
    fit = preset().fit(frame)
    assert all(np.isfinite(table).all(axis=None) for table in fit.params.values())
    assert fit.predict(frame).between(0.8, 0.999).all()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "auc"), [("statics_by_learner", 0.826), ("assistments09", 0.768)])
@new_labels
def test_best_lr_on_held_out_learners(real_data, name, auc):
    frame = pd.read_csv(real_data(f"tutors/{name}.csv.gz"))
    train, test = frame[frame["split"] == "train"], frame[frame["split"] == "test"]
    assert roc_auc_score(test["correct"], eigm.BestLR().fit(train).predict(test)) > auc - 0.005
