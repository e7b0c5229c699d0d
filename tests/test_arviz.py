"""`to_arviz`, on whichever ArviZ is installed."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import special

import eigm
from tests.test_bayes import small_fit, small_log

# ArviZ's own use of its dependencies.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:arviz", "ignore::DeprecationWarning:arviz")


@cache
def growth_log():
    return eigm.simulate.growth(60, 8, seed=1)


@cache
def growth_fit(trend="factor"):
    return eigm.GLMM(trend=trend).fit(growth_log(), eigm.NUTS(draws=300, warmup=150))


@pytest.mark.parametrize("method", ["nuts", pytest.param("slice", marks=pytest.mark.slow)])
def test_the_summary_is_labelled_and_agrees_with_the_fit(method):
    import arviz

    fit = small_fit(method)
    data = fit.to_arviz()
    summary = arviz.summary(data, round_to=6)
    assert set(summary.index) == {"learn[S1]", "slip[S1]"}
    assert summary.loc["learn[S1]", "mean"] == pytest.approx(
        fit.params["skills"].loc["S1", "learn"], rel=1e-4
    )
    assert summary["ess_bulk"].min() == pytest.approx(fit.record["ess"], rel=0.1)
    statistic = data["sample_stats"]["diverging" if method == "nuts" else "n_evaluations"]
    assert dict(statistic.sizes) == {"chain": 4, "draw": 10_000}
    data["posterior"]["learn"].values[:] = 0
    assert fit.draws["learn"].min() > 0


def test_each_learners_likelihood_has_the_ability_integrated_out():
    import arviz

    data, frame = growth_fit().to_arviz(log_likelihood=True), growth_log()
    draw = {"chain": 2, "draw": 7}
    mean, sd = (data["posterior"][name].sel(draw) for name in ("mean", "sd"))
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    for learner in "L01", "L37", "L60":
        own = frame[frame["learner"] == learner]
        logit = (mean.sel(iteration=own["order"].to_numpy()).values - own["difficulty"].to_numpy())[:, None]
        chance = special.expit((2 * own[["correct"]].to_numpy() - 1) * (logit + float(sd) * nodes))
        found = data["log_likelihood"]["correct"].sel(draw | {"learner": learner})
        assert float(found) == pytest.approx(np.log(chance.prod(axis=0) @ weights / weights.sum()), abs=0.03)
    assert float(arviz.loo(data, pointwise=True).pareto_k.max()) < 0.7


def test_replicated_answers_come_from_the_model():
    data = small_fit("nuts").to_arviz(predictive=True)
    np.testing.assert_array_equal(data["observed_data"]["correct"], small_log()["correct"])
    answers = data["posterior_predictive"]["correct"]
    drawn = (
        data["posterior"]["learn"].sel(draw=answers["draw"]),
        data["posterior"]["slip"].sel(draw=answers["draw"]),
    )
    learn, slip = (each.values.reshape(-1, 1) for each in drawn)
    known = 1 - 0.7 * (1 - learn) ** np.arange(6)
    expected = known * (1 - slip) + (1 - known) * 0.2
    answers = answers.values.reshape(-1, 12, 6)
    np.testing.assert_allclose(answers.mean(axis=(0, 1)), expected.mean(axis=0), atol=0.03)
    both = 0.3 * (1 - slip) ** 2 + 0.7 * 0.2 * (learn * (1 - slip) + (1 - learn) * 0.2)
    assert (answers[..., 0] * answers[..., 1]).mean() == pytest.approx(both.mean(), abs=0.025)


def test_replicated_learners_differ_as_much_as_the_real_ones():
    replicated = growth_fit().to_arviz(predictive=True)["posterior_predictive"]["correct"].values
    frame = growth_log()
    residual = replicated - replicated.mean(axis=(0, 1))
    totals = residual.reshape(-1, 60, 8).sum(axis=2)
    assert replicated.mean() == pytest.approx(frame["correct"].mean(), abs=0.03)
    assert totals.var() > 1.1 * 8 * residual.var()  # a learner's answers share an ability


def test_a_loaded_fit_needs_its_log_and_a_point_estimate_has_no_draws(tmp_path):
    growth_fit().save(tmp_path / "fit.eigm")
    loaded = eigm.load(tmp_path / "fit.eigm")
    assert loaded.to_arviz()["posterior"]["mean"].equals(growth_fit().to_arviz()["posterior"]["mean"])
    with pytest.raises(ValueError, match="pass it"):
        loaded.to_arviz(log_likelihood=True)
    with pytest.raises(eigm.DataError, match="history"):
        loaded.to_arviz(eigm.read(growth_log()).split("time")[1], log_likelihood=True)
    given = loaded.to_arviz(growth_log()[8:], log_likelihood=True)["log_likelihood"]["correct"]
    whole = growth_fit().to_arviz(log_likelihood=True)["log_likelihood"]["correct"]
    np.testing.assert_allclose(given, whole.sel(learner=given["learner"]), atol=1e-6)
    with pytest.raises(ValueError, match="no draws"):
        eigm.Elo().fit(growth_log()).to_arviz()


@pytest.mark.slow
def test_compare_and_the_plots_work():
    import arviz

    plt.switch_backend("agg")
    both = {
        trend: growth_fit(trend).to_arviz(log_likelihood=True, predictive=True)
        for trend in ("factor", "linear")
    }
    assert both["linear"]["posterior"]["mean"].dims == ("chain", "draw", "iteration")
    assert set(arviz.compare(both).index) == set(both)
    for plot in arviz.plot_trace, arviz.plot_forest, arviz.plot_energy:
        assert plot(both["factor"]) is not None
    assert (
        getattr(arviz, "plot_ppc_pava" if arviz.__version__ >= "1" else "plot_ppc")(both["factor"])
        is not None
    )
    plt.close("all")


def test_learners_are_sorted_so_that_logs_in_any_order_pair_up():
    frame = growth_log()
    one, other = (
        growth_fit().to_arviz(own, log_likelihood=True)["log_likelihood"]["correct"]
        for own in (frame, frame.sample(frac=1, random_state=0))
    )
    np.testing.assert_allclose(one.to_numpy(), other.to_numpy(), atol=1e-6)


def test_loo_pit_is_by_learner_and_near_uniform():
    import arviz

    data = growth_fit().to_arviz(log_likelihood=True, predictive=True)
    pit = arviz.loo_pit(data)["correct"] if arviz.__version__ >= "1" else arviz.loo_pit(data, y="correct")
    assert pit.shape == (60,)
    assert 0.4 < pit.mean() < 0.68  # ArviZ 0.23 counts ties as below
    assert 0.22 < pit.std() < 0.35


def test_a_log_of_several_sources_has_labels_that_netcdf_takes(tmp_path):
    log = eigm.read({"early": growth_log()[:240], "late": growth_log()[240:]})
    observed = growth_fit().to_arviz(log, predictive=True)["observed_data"]["correct"]
    observed.to_netcdf(tmp_path / "observed.nc", engine="scipy")
    assert len(set(observed["answer"].to_numpy())) == 480


@pytest.mark.slow
@pytest.mark.parametrize("model", [eigm.GLMM(trend="linear"), eigm.Rasch()], ids=repr)
def test_replicated_answers_have_the_logs_partial_credit(model):
    frame = eigm.simulate.growth(60, 10, parts=4, seed=1)
    fit = model.fit(frame, eigm.NUTS(chains=2, draws=300, warmup=150))
    replicated = fit.to_arviz(predictive=True)["posterior_predictive"]["correct"].to_numpy().ravel()
    found, expected = (
        pd.Series(each, dtype=float).value_counts(normalize=True).sort_index()
        for each in (replicated, frame["correct"])
    )
    pd.testing.assert_series_equal(found, expected, atol=0.04, check_names=False)
