"""Bayesian fits of the models."""

from functools import cache

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import eigm
from benchmarks import calibration
from benchmarks.mixing import disagreement
from eigm.fitting import problem
from eigm.fitting.bayes import sampling
from eigm.fitting.bayes.centring import recentred
from eigm.fitting.bayes.density import UNITS, Density, potential
from eigm.fitting.bayes.pools import Pools
from eigm.fitting.bayes.slicing import WHOLE, Slicer, _given
from eigm.fitting.objective import own_copy
from eigm.inference.mcmc import nuts
from eigm.inference.mcmc.metric import Metric
from eigm.inference.methods import METHODS
from eigm.inference.slice import SliceState
from eigm.models.registry import MODELS, model_class
from tests.variants import sample_log

short_runs = pytest.mark.filterwarnings("ignore::eigm.ConvergenceWarning")
SMALL_BKT = eigm.BKT(prior=0.3, guess=0.2, priors={"learn": dist.Beta(2.0, 3.0), "slip": dist.Beta(1.0, 6.0)})


def small_log():
    return eigm.simulate.mastery(12, 1, 6, ability_sd=0, difficulty_sd=0, seed=3)


@cache
def small_fit(method):
    return SMALL_BKT.fit(small_log(), METHODS[method](draws=10_000, warmup=200))


def small_posterior():
    """A grid of learn and slip with its weights, and each answer's prediction there."""
    learn, slip = np.meshgrid((np.arange(300) + 0.5) / 300, 0.8 * (np.arange(300) + 0.5) / 300)
    weight, predictions = stats.beta.pdf(learn, 2, 3) * stats.beta.pdf(slip, 1, 6), []
    for _, answers in small_log().groupby("learner")["correct"]:
        known = 0.3
        for right in answers:
            predictions.append(p := known * (1 - slip) + (1 - known) * 0.2)
            weight = weight * (p if right else 1 - p)
            known = known * (1 - slip) / p if right else known * slip / (1 - p)
            known = known + (1 - known) * learn
    return {"learn": learn, "slip": slip}, weight / weight.sum(), np.array(predictions)


@pytest.mark.parametrize("method", ["nuts", pytest.param("slice", marks=pytest.mark.slow)])
def test_a_small_posterior_matches_numerical_integration(method):
    fit, (grid, weight, predictions) = small_fit(method), small_posterior()
    skill = fit.params["skills"].iloc[0]
    for name, value in grid.items():
        mean = (weight * value).sum()
        deviation = np.sqrt((weight * (value - mean) ** 2).sum())
        assert skill[name] == pytest.approx(mean, abs=0.05 * deviation)
        assert skill[f"{name}_se"] == pytest.approx(deviation, rel=0.05)
        assert weight[value < skill[f"{name}_low"]].sum() == pytest.approx(0.025, abs=0.012)
        assert weight[value > skill[f"{name}_high"]].sum() == pytest.approx(0.025, abs=0.012)
    assert (skill["prior"], skill["guess"]) == (0.3, 0.2)
    assert "prior_low" not in skill
    np.testing.assert_allclose(fit.predict(small_log()), (weight * predictions).sum(axis=(1, 2)), atol=0.03)
    assert fit.converged
    assert f"R-hat at most {fit.record['rhat']:.3f}" in fit.summary()
    assert ("0 divergences" in fit.summary()) == (method == "nuts")


def test_a_fit_saves_with_its_draws_and_is_repeatable(tmp_path):
    fit = small_fit("nuts")
    fit.save(tmp_path / "fit.eigm")
    for other in eigm.load(tmp_path / "fit.eigm"), small_fit.__wrapped__("nuts"):
        jax.tree.map(np.testing.assert_array_equal, (other.draws, other.extras), (fit.draws, fit.extras))
        pd.testing.assert_frame_equal(other.trace(small_log()), fit.trace(small_log()), check_exact=True)
        assert other.summary() == fit.summary()
    assert not jax.config.jax_enable_x64


@pytest.mark.slow
def test_a_bad_run_warns_and_says_what_to_try():
    with pytest.warns(
        eigm.ConvergenceWarning, match=r"sample size is \d+ for .* of skill 'S1'.*Slice\(draws=1000"
    ):
        assert not SMALL_BKT.fit(small_log(), eigm.Slice(draws=10, warmup=20)).converged
    with pytest.warns(eigm.ConvergenceWarning, match=r"draws diverged.*target_accept=0.802"):
        fit = SMALL_BKT.fit(small_log(), eigm.NUTS(target_accept=0.01, warmup=100, draws=200))
    assert "NOT converged" in fit.summary()


@pytest.mark.slow
def test_without_a_number_of_draws_the_run_doubles_until_it_has_mixed(monkeypatch):
    monkeypatch.setattr(sampling, "DRAWS", 200)
    record = SMALL_BKT.fit(small_log(), eigm.NUTS(max_tree_depth=1, warmup=100)).record
    assert record["draws"] == 200
    assert record["thin"] > 1
    assert record["ess"] >= 400 or record["thin"] == sampling.MOST_THINNING
    assert record["ess"] > 200


@short_runs
@pytest.mark.slow
def test_a_default_run_that_diverges_starts_again_with_shorter_steps(monkeypatch):
    monkeypatch.setattr(nuts, "CAREFUL_ACCEPT", 0.1)
    held, free = (SMALL_BKT.fit(small_log(), eigm.NUTS(draws=draws, warmup=100)) for draws in (1000, None))
    assert held.record["divergences"] > held.record["restarts"] == 0
    assert free.record["restarts"] > free.record["divergences"] == 0
    shorter = nuts.SHORTER ** free.record["restarts"] * held.extras["statistic step_size"]
    np.testing.assert_allclose(free.extras["statistic step_size"], shorter)


def test_what_cannot_be_sampled_is_refused():
    with pytest.raises(ValueError, match="nothing to sample"):
        eigm.BKT(prior=0.3, learn=0.1, guess=0.2, slip=0.1).fit(small_log(), "nuts")
    with pytest.raises(ValueError, match="no proper posterior"):
        eigm.KTIRT(priors="flat").fit(small_log(), "slice")


def density_of(model, frame):
    log = eigm.read(frame).for_fitting()
    found, context = problem.Problem.of(model, log, flat=False)
    return Density.of(found, log, context), log, context


SLICED = {
    "kt-irt": eigm.KTIRT,
    "bkt with features": lambda: eigm.BKT(features={"emission": ["seconds"], "learn": ["hint"]}),
    "rasch by skill": lambda: eigm.Rasch(ability="per_skill"),
    "glmm with slopes": lambda: eigm.GLMM(slope=True),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SLICED)
def test_a_blocks_parts_are_independent_and_add_up_to_the_whole(name, monkeypatch):
    monkeypatch.setattr(problem, "BLOCK_ANSWERS", 400)
    frame = sample_log()
    frame.loc[frame["order"] == 1, "skill"] = "a"  # so that some items have several skills
    rng = np.random.default_rng(0)
    with jax.enable_x64(True):
        model = SLICED[name]()
        density, log, context = density_of(
            model, frame if "glmm" in name else frame.drop(columns="difficulty")
        )
        size = len(density.spare)
        x, slicer = rng.normal(size=size), Slicer.of(density, log, context)
        metric = Metric(np.ones(size), np.linalg.qr(rng.normal(size=(size, 5)))[0].T, np.full(5, 3.0))

        def heights(dim, part, points):
            each = jax.jit(lambda d, part, x: jax.lax.map(_given(dim, d, part, jax.random.key(0), x), points))
            return np.asarray(each(density, part, x))

        assert slicer.layouts
        for dim, layout in slicer.layouts.items():
            move, odd = layout.directions(metric)[0], layout.part % 2 == 1
            points = np.stack([x, x + move, x + move * odd])
            still, moved, some = heights(dim, layout.part, points)
            np.testing.assert_allclose(some, np.where(np.arange(len(some)) % 2, moved, still), atol=1e-9)
            if (name, dim) != ("kt-irt", "item"):  # whose terms are given drawn states
                whole = heights(WHOLE, layout.part, points)[:, 0]
                assert (moved - still).sum() == pytest.approx(whole[1] - whole[0], abs=1e-8)


def test_a_pools_move_draws_its_mean_and_spread_given_its_members():
    with jax.enable_x64(True):
        density = density_of(eigm.KTIRT(), eigm.simulate.mastery(12, 4, 6, seed=3))[0]
        pools, x = Pools.of(density.problem.params), np.random.default_rng(0).normal(size=len(density.spare))

        def step(state, _):
            state = pools.move(density, state)
            return state, density.values_and_prior(state.x)[0]

        density, pools = own_copy((density, pools))
        draws = jax.device_get(jax.lax.scan(step, SliceState(x, jax.random.key(0), 0), length=3000)[1])
    for name in ("prior", "learn", "forget", "c0", "gap", "difficulty"):
        np.testing.assert_allclose(np.ptp(draws[name][:, :4], axis=0), 0, atol=1e-8)
    mean, log_sd = np.meshgrid(np.linspace(-7, 7, 400), np.linspace(-4, 3, 400))
    members = stats.norm.pdf(draws["c0"][0, :4, None, None], mean, np.exp(log_sd)).prod(axis=0)
    weight = members * stats.norm.pdf(mean, 0, 1.5) * stats.norm.pdf(log_sd, 0, 0.6)
    for found, grid in ((draws["c0_mean"], mean), (np.log(draws["c0_sd"]), log_sd)):
        centre = np.average(grid, weights=weight)
        deviation = np.average((grid - centre) ** 2, weights=weight) ** 0.5
        assert found.mean() == pytest.approx(centre, abs=0.1 * deviation)
        assert found.std() == pytest.approx(deviation, rel=0.08)


def test_an_items_centre_gives_its_observed_share_right():
    """Exactly so where abilities do not differ, nothing is forgotten and each item has one place."""
    place = np.tile(np.arange(4), 30)
    right = np.random.default_rng(0).binomial(1, 0.2 + 0.2 * place)
    frame = pd.DataFrame({"learner": np.arange(120) // 4, "skill": "a", "item": place, "correct": right})
    given = {"prior": 0.3, "learn": 0.2, "forget": 0.0, "c0": -0.4, "gap": 2.5}
    with jax.enable_x64(True):
        guide = density_of(eigm.KTIRT(), frame)[0].guide
        found = guide.centres({name: np.array([value]) for name, value in given.items()} | {"sd": 0.0})
    logit, known = -0.4 - np.asarray(found["difficulty"])[:4], 1 - 0.7 * 0.8 ** np.arange(4)
    expected = (1 - known) * special.expit(logit) + known * special.expit(logit + 2.5)
    np.testing.assert_allclose(expected, guide.share[:4], atol=1e-9)
    np.testing.assert_allclose(expected, frame.groupby("item")["correct"].mean(), atol=0.02)


@pytest.mark.slow
def test_recentring_changes_the_coordinates_and_not_the_posterior():
    with jax.enable_x64(True):
        density = density_of(eigm.KTIRT(), eigm.simulate.mastery(12, 3, 6, seed=3))[0]
        size = len(density.spare)
        x = 2 * np.random.default_rng(0).normal(size=(40, size))
        new, moved = recentred(density, jax.device_put(density), x)
        assert np.abs(moved - x).max() > 1

        @jax.jit
        def on_the_natural_scale(density, x):
            def values(x):
                found = density.values_and_prior(x)[0]
                found = found | {UNITS: density.effects_and_prior(x, found)[0]}
                at = jax.numpy.append(x, 0)
                for name, place in density.places.items():
                    at = at.at[place].set(found[name])
                return at[:-1]

            return values(x), potential(x, density) + jax.numpy.linalg.slogdet(jax.jacfwd(values)(x))[1]

        before, after = (
            [on_the_natural_scale(d, p) for p in points[:4]] for d, points in [(density, x), (new, moved)]
        )
    np.testing.assert_allclose([each[0] for each in after], [each[0] for each in before], atol=1e-9)
    assert np.ptp([float(a[1]) - float(b[1]) for a, b in zip(after, before, strict=True)]) < 1e-7


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nuts", "slice"])
def test_sampled_abilities_match_integrating_them_out(method):
    frame = eigm.simulate.growth(25, 4, shape="flat", seed=2)
    frame = frame.drop(columns=["item", "difficulty"])
    fit = eigm.Rasch().fit(frame, METHODS[method](draws=2000, warmup=200))
    mean, log_sd = np.meshgrid(np.linspace(-2, 2, 161), np.linspace(-4, 2, 161))
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    p = special.expit(mean[..., None] + np.exp(log_sd)[..., None] * nodes)
    weight = stats.norm.pdf(mean, 0, 3) * stats.norm.pdf(log_sd, 0, 0.7)
    for right in frame.groupby("learner")["correct"].sum():
        weight *= (p**right * (1 - p) ** (4 - right)) @ weights
    row = fit.params["population"].iloc[0]
    for name, value in {"mean": mean, "sd": np.exp(log_sd)}.items():
        centre = np.average(value, weights=weight)
        assert row[name] == pytest.approx(centre, abs=0.08 * row[f"{name}_se"])
        assert row[f"{name}_se"] == pytest.approx(
            np.average((value - centre) ** 2, weights=weight) ** 0.5, rel=0.06
        )


@pytest.mark.slow
@short_runs
@pytest.mark.parametrize("name", [name for name in MODELS if "nuts" in model_class(name).methods])
def test_changing_the_method_is_all_it_takes(name):
    model, frame = model_class(name)(), sample_log()
    point, fit = model.fit(frame), model.fit(frame, eigm.NUTS(chains=2, draws=100, warmup=100))
    assert fit.record["rhat"] < 1.2
    assert {t: list(each) for t, each in fit.params.items()} == {
        t: list(each) for t, each in point.params.items()
    }
    assert all(np.isfinite(table).all(axis=None) for table in fit.params.values())
    assert (fit.predict(frame) - point.predict(frame)).abs().mean() < 0.03


@pytest.mark.slow
@pytest.mark.parametrize(("model", "method"), [("bkt", "nuts"), ("kt-irt", "slice"), ("glmm", "nuts")])
def test_simulation_based_calibration(model, method):
    ranks = calibration.ranks(model, method, 16)
    assert calibration.uniformity(ranks) > 0.01
    assert 0.8 < ((ranks - 0.5).abs() < 0.45).mean(axis=None) < 0.99


def test_the_calibration_check_sees_bias_and_overconfidence():
    z = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 10)))
    found = [calibration.uniformity(each.map(stats.norm.cdf)) for each in (z, z + 0.6, 2 * z)]
    assert found[0] > 0.05 > 0.001 > max(found[1:])


@pytest.mark.slow
@short_runs
def test_the_samplers_agree_on_geometry(real_data):
    log = eigm.read(real_data("tutors/geometry.csv"))
    methods = eigm.NUTS(draws=300, warmup=200), eigm.Slice(draws=400, warmup=200)
    z = disagreement(*(eigm.BKT().fit(log, method) for method in methods))
    assert np.abs(z).max() < 4
    assert z.std() < 1.5
