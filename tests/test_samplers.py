"""The samplers and their parts, on targets that are no model."""

import _thread
import io
import sys
import threading
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro.infer import MCMC
from scipy import special, stats

import eigm
from eigm.data.lanes import Lanes
from eigm.inference.mcmc import chains, metric
from eigm.inference.mcmc.chains import Chains, Target, thinned
from eigm.inference.mcmc.mixing import mixing
from eigm.inference.mcmc.nuts import NoUTurn
from eigm.inference.slice import Block, SliceKernel
from eigm.models.tracing.mastery import Logits
from eigm.models.tracing.mastery_draws import draw_mastery
from eigm.models.tracing.sequences import PackedSequences

SHAPES = np.array([0.7, 2.0, 9.0])  # the logarithms of gamma variables lean to the left
LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def skewed(x, shapes):
    return jnp.sum(jnp.exp(x) - shapes * x)


def skewed_chains(seed=0, **settings):
    method = eigm.NUTS(**{"warmup": 200} | settings)
    return Chains(NoUTurn(skewed, method), Target(skewed, SHAPES, np.zeros(3), np.ones(3)), method, seed)


def assert_log_gamma(draws):
    below = stats.gamma.cdf(np.exp(draws.reshape(-1, 3, 1)), SHAPES[:, None]) < LEVELS
    np.testing.assert_allclose(below.mean(axis=0), np.tile(LEVELS, (3, 1)), atol=0.02)


def test_nuts_recovers_a_skewed_target():
    with skewed_chains() as run:
        run.warm_up()
        records = run.draw(4000)
    assert_log_gamma(records["x"])
    assert not records["diverging"].any()
    x = records["x"]
    np.testing.assert_allclose(records["lp"], (SHAPES * x - np.exp(x)).sum(axis=2), atol=1e-9)


@pytest.mark.parametrize("length", [0.15, 30.0])
def test_the_slice_kernel_recovers_it_under_numpyro_however_wrong_the_scale(length):
    block = Block(lambda key, x: lambda x: SHAPES * x - jnp.exp(x), np.arange(3), np.full((3, 3), length))
    with jax.enable_x64(True):
        mcmc = MCMC(SliceKernel([block]), num_warmup=100, num_samples=16000, progress_bar=False)
        mcmc.run(jax.random.key(0), init_params=np.zeros(3))
        assert_log_gamma(np.asarray(mcmc.get_samples()))


def test_draws_depend_on_the_seed_and_not_on_how_the_run_is_cut(monkeypatch):
    def draws(seed, count, thin):
        with skewed_chains(seed) as run:
            run.warm_up()
            return run.draw(count, thin)["x"]

    whole = draws(0, 90, 1)
    monkeypatch.setattr(chains, "SECONDS_PER_CALL", 0)
    np.testing.assert_array_equal(draws(0, 30, 3), whole[:, 2::3])
    assert len(np.unique([whole[:, -1], draws(1, 90, 1)[:, -1]])) == 2 * 4 * 3


def test_thinning_loses_no_divergence():
    records = thinned({"diverging": np.array([[True, False, False, False]]), "lp": np.arange(4.0)[None]}, 2)
    assert {name: each.tolist() for name, each in records.items()} == {
        "diverging": [[True, False]],
        "lp": [[1, 3]],
    }


def test_ctrl_c_stops_every_chain():
    before = threading.active_count()
    with skewed_chains() as run:
        run.warm_up()
        timer = threading.Timer(0.2, _thread.interrupt_main)
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            run.draw(1, thin=10**12)
    timer.join()
    assert threading.active_count() == before


@pytest.mark.parametrize(("terminal", "progress"), list(product([True, False], repeat=2)))
def test_the_progress_bar_appears_only_on_a_terminal(terminal, progress, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    with skewed_chains(progress=progress) as run:
        run.warm_up()
        run.draw(10)
    assert "sampling" in screen.getvalue() if terminal and progress else not screen.getvalue()


def covariance_of(found):
    return found.covariance_times(np.eye(len(found.scale)))


@given(st.integers(2, 12), st.integers(0, 1000))
def test_both_metrics_find_a_normal_targets_covariance(size, seed):
    rng = np.random.default_rng(seed)
    root = np.linalg.qr(rng.normal(size=(size, size)))[0] * rng.choice([0.3, 1, 1, 8], size)
    covariance = root @ root.T
    precision = np.linalg.inv(covariance)
    at_mode = metric.from_curvature(lambda x: precision @ x, np.zeros(size), rng)
    np.testing.assert_allclose(covariance_of(at_mode), covariance, atol=1e-6)
    draws = rng.normal(size=(20000, size)) @ root.T
    learned = metric.from_draws(
        draws, draws @ precision, metric.Metric(np.ones(size), np.eye(size), np.ones(size))
    )
    np.testing.assert_allclose(np.linalg.eigvals(covariance_of(learned) @ precision).real, 1, atol=0.05)
    np.testing.assert_allclose(learned.position(learned.standardise(draws[:3])), draws[:3], atol=1e-9)
    np.testing.assert_allclose(at_mode.precision_among(np.arange(2)), precision[:2, :2], atol=1e-6)


def test_a_ridge_is_found_with_fewer_probes_and_draws_than_coordinates(monkeypatch):
    monkeypatch.setattr(metric, "LARGEST_EXACT", 30)
    monkeypatch.setattr(metric, "MOST_PROBES", 30)
    rng, ridge = np.random.default_rng(0), np.full(400, 400**-0.5)
    precision = np.eye(400) - 0.99 * np.outer(ridge, ridge)
    found = metric.from_curvature(lambda x: precision @ x, np.zeros(400), rng).strongest(4)
    assert ridge @ found.covariance_times(ridge) == pytest.approx(100, rel=1e-3)
    draws = found.position(rng.normal(size=(100, 400)))
    assert ridge @ metric.from_draws(draws, draws @ precision, found).covariance_times(ridge) > 50


@pytest.mark.filterwarnings("ignore::FutureWarning:arviz")
def test_rhat_and_effective_size_agree_with_arviz():
    import arviz

    draws = np.random.default_rng(0).normal(size=(4, 1001, 4))
    for t in range(1, 1001):
        draws[:, t] += np.array([0, 0.8, 0.5, -0.3]) * draws[:, t - 1]
    draws[0, :, 2] *= 2  # only the folded R-hat sees this
    rhat, size = mixing(np.exp(draws))
    for i, column in enumerate(np.exp(draws).transpose(2, 0, 1)):
        assert rhat[i] == pytest.approx(arviz.rhat(column), abs=1e-3)
        assert size[i] == pytest.approx(arviz.ess(column), rel=0.06)
    stuck = mixing(np.arange(4.0)[:, None, None] * np.ones((4, 100, 1)))
    assert stuck[0][0] > 100
    assert stuck[1][0] < 10


def test_drawn_mastery_paths_have_their_exact_probabilities():
    rng, lengths = np.random.default_rng(0), np.array([3, 2, 3, 1, 3])
    lanes, y = Lanes.of(lengths, widest=4), rng.integers(2, size=lengths.sum()).astype(float)
    base = {"prior": -0.4, "learn": -0.8, "forget": -1.2, "unmastered": -0.7, "mastered": 1.1}
    easiness, teaching = rng.normal(size=(2, len(y)))
    by_answer = {"emission": easiness, "learn": teaching}
    logits = Logits(
        {n: np.full(lanes.length.shape, v) for n, v in base.items()}, jax.tree.map(lanes.spread, by_answer)
    )
    with jax.enable_x64(True):
        draw = jax.jit(jax.vmap(draw_mastery, (0, None, None)))
        grids = draw(jax.random.split(jax.random.key(0), 20000), logits, PackedSequences.of(lanes, y, False))
    drawn = lanes.collect(np.moveaxis(np.asarray(grids), 0, -1))

    def chance(event, name, added=0.0):
        return special.expit((2 * event - 1) * (base[name] + added))

    for answers in np.split(np.arange(len(y)), np.cumsum(lengths)[:-1]):
        paths = list(product([0, 1], repeat=len(answers)))
        weights = np.array([chance(path[0], "prior") for path in paths])
        for i, path in enumerate(paths):
            for t, answer in enumerate(answers):
                weights[i] *= chance(y[answer], "mastered" if path[t] else "unmastered", easiness[answer])
                for later in path[t + 1 : t + 2]:
                    weights[i] *= (
                        chance(1 - later, "forget") if path[t] else chance(later, "learn", teaching[answer])
                    )
        shares = [(path == drawn[answers].T).all(axis=1).mean() for path in paths]
        np.testing.assert_allclose(shares, weights / weights.sum(), atol=0.012)


@pytest.mark.parametrize(
    "settings", [{"chains": 0}, {"draws": 3}, {"draws": 100.5}, {"warmup": True}, {"target_accept": 1}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        eigm.NUTS(**settings)
