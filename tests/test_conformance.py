"""What every model promises. A model in the table of models is tested here without being named."""

from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest

import eigm
from eigm.models.registry import MODELS, model_class
from tests.conftest import new_labels
from tests.variants import VARIANTS, sample_log

every_model = pytest.mark.parametrize("name", [*MODELS, *VARIANTS])


def build(name):
    return VARIANTS[name]() if name in VARIANTS else model_class(name)()


@cache
def fitted(name):
    return build(name).fit(sample_log())


@every_model
def test_results_are_finite_and_on_the_input_index(name):
    frame = sample_log().sample(frac=1, random_state=0).rename(index="row {}".format)
    fit, traced = fitted(name), fitted(name).trace(frame)
    assert fit.converged
    assert np.isfinite(fit.log_likelihood)
    assert traced.index.equals(frame.index)
    assert np.isfinite(frame.join(traced)[traced.columns]).all(axis=None)
    assert traced["p_correct"].between(0, 1, inclusive="neither").all()
    pd.testing.assert_series_equal(fit.predict(frame), traced["p_correct"])
    assert all(
        np.isfinite(table.filter(regex="^(?!correlation)")).all(axis=None) for table in fit.params.values()
    )
    assert repr(fit.model) in repr(fit)
    assert all(table in fit.summary() for table in fit.params)
    assert fit.learners(frame)["answers"].to_dict() == frame["learner"].value_counts().to_dict()


@every_model
def test_no_prediction_sees_its_own_answer_or_a_later_one(name):
    frame = sample_log()
    flipped = frame.assign(correct=frame["correct"].where(frame["order"] != 6, 1 - frame["correct"]))
    moved = (fitted(name).predict(frame) - fitted(name).predict(flipped)).abs()
    assert moved[frame["order"] <= 6].max() == 0
    assert moved[frame["order"] > 6].max() > 0


@every_model
def test_the_same_result_twice_and_the_input_unchanged(name):
    frame = sample_log()
    again = build(name).fit(frame)
    pd.testing.assert_frame_equal(again.trace(frame), fitted(name).trace(frame), check_exact=True)
    assert again.log_likelihood == fitted(name).log_likelihood
    pd.testing.assert_frame_equal(frame, sample_log())
    assert not jax.config.jax_enable_x64


@every_model
def test_scores_depend_neither_on_other_learners_nor_on_interleaving(name):
    frame = sample_log()
    whole = fitted(name).trace(frame)
    some = frame[frame["learner"].isin(frame["learner"].unique()[5:])]
    pd.testing.assert_frame_equal(fitted(name).trace(some), whole.loc[some.index], atol=1e-9, rtol=0)
    interleaved = frame.sort_values("order", kind="stable").drop(columns=["order"])
    pd.testing.assert_frame_equal(fitted(name).trace(interleaved).sort_index(), whole, atol=1e-9, rtol=0)


@every_model
def test_history_gives_the_results_of_the_whole_log(name):
    frame = sample_log()
    whole, late = fitted(name).trace(frame), frame["order"] > 4
    pd.testing.assert_frame_equal(
        fitted(name).trace(frame[late], history=frame[~late]), whole[late], atol=1e-9
    )
    test = eigm.read(frame).split(by="tail")[1]
    pd.testing.assert_frame_equal(fitted(name).trace(test), whole.loc[test.index], atol=1e-9)


@every_model
def test_a_blank_outcome_is_predicted_and_advances_nothing(name):
    frame = sample_log()
    blank = frame["order"].isin([1, 5])
    traced = fitted(name).trace(frame.assign(correct=frame["correct"].mask(blank)))
    assert np.isfinite(traced).all(axis=None)
    pd.testing.assert_frame_equal(traced[~blank], fitted(name).trace(frame[~blank]), atol=1e-9, rtol=0)


@every_model
@new_labels
def test_unseen_labels_are_all_treated_alike(name):
    frame = sample_log()
    first, second = (fitted(name).trace(frame.assign(item=label, skill=label)) for label in ("new", "newer"))
    assert np.isfinite(first).all(axis=None)
    pd.testing.assert_frame_equal(first, second)


@every_model
def test_save_and_load(name, tmp_path):
    fit = fitted(name)
    fit.save(tmp_path / "fit.eigm")
    loaded = eigm.load(tmp_path / "fit.eigm")
    pd.testing.assert_frame_equal(loaded.trace(sample_log()), fit.trace(sample_log()), check_exact=True)
    assert (loaded.model, loaded.summary(), loaded.record) == (fit.model, fit.summary(), fit.record)
    for table in fit.params:
        pd.testing.assert_frame_equal(loaded.params[table], fit.params[table], check_exact=True)


@pytest.mark.slow
@every_model
def test_objective_under_jit_grad_and_vmap(name):
    objective = build(name).objective(sample_log())
    params, data = objective.params, objective.data
    assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(data))

    def density(params, data):
        return objective.log_likelihood(params, data) + objective.log_prior(params)

    single_precision = jax.jit(density)(params, data)
    rng = np.random.default_rng(0)
    direction = jax.tree.map(lambda leaf: rng.normal(size=np.shape(leaf)), params)
    three = jax.tree.map(
        lambda leaf, step: np.stack([leaf - 1e-5 * step, leaf, leaf + 1e-5 * step]), params, direction
    )
    with jax.enable_x64(True):
        below, value, above = np.asarray(jax.jit(jax.vmap(density, (0, None)))(three, data))
        gradient = jax.device_get(jax.jit(jax.grad(density))(params, data))
    assert single_precision == pytest.approx(value, rel=1e-3)
    slope = sum(np.sum(gradient[key] * direction[key]) for key in params)
    assert slope == pytest.approx((above - below) / 2e-5, rel=1e-3, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"elo-growth"}))
def test_a_log_of_only_learners_and_outcomes(name):
    frame = sample_log()[["learner", "correct"]]
    assert np.isfinite(build(name).fit(frame).learners(frame)).all(axis=None)
