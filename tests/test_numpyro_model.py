"""`model.numpyro_model`, in NumPyro's own hands."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.util import log_density
from numpyro.optim import Adam

import eigm
from eigm.contract.params import upper_bound
from eigm.fitting.bayes.density import Density
from eigm.fitting.problem import Problem
from eigm.models.registry import MODELS, model_class
from tests.variants import VARIANTS, sample_log

SAMPLED = {name: model_class(name) for name in MODELS} | VARIANTS
SAMPLED = {name: build for name, build in SAMPLED.items() if "nuts" in build().methods} | {
    "bkt, flat": lambda: eigm.BKT(priors="flat", forget=None),
    "bkt, own priors": lambda: eigm.BKT(priors={"slip": dist.Beta(2, 6), "learn_sd": dist.HalfNormal(0.5)}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLED)
def test_its_density_is_that_of_our_samplers(name):
    """The two differ by the Jacobian of our coordinates, which is taken here by brute force, and a constant."""
    model, log = SAMPLED[name](), eigm.read(sample_log()).for_fitting()
    program = model.numpyro_model(log)
    with jax.enable_x64(True):
        problem, context = Problem.of(model, log, flat=False)
        density = Density.of(problem, log, context)
        used = np.flatnonzero(~density.spare)

        def sites(free, density):
            x = jax.numpy.zeros(len(density.spare)).at[used].set(free)
            values, found = density.values_and_prior(x)[0], {}
            for name, param in problem.params.items():
                if param.free.any():
                    whole = not param.dim or param.free.sum() == len(context.labels[param.dim])
                    own = values[name][np.flatnonzero(param.free)] if param.dim else values[name]
                    if param.limit:
                        found[f"{name}_share"] = own / upper_bound(param, values)[np.flatnonzero(param.free)]
                    else:
                        found[name if whole else f"{name}_free"] = own
            if problem.has_effects:
                effects = density.effects_and_prior(x, values)[0][np.nonzero(problem.blocks["learner"])]
                found["ability"] = effects[:, 0] if effects.shape[1] == 1 else effects
            return found, density.log_density(x)

        @jax.jit
        def gap(free, density):
            found, ours = sites(free, density)
            jacobian = jax.jacfwd(lambda x: jax.flatten_util.ravel_pytree(sites(x, density)[0])[0])(free)
            return log_density(program, (), {}, found)[0] + jax.numpy.linalg.slogdet(jacobian)[1] - ours

        gaps = [float(gap(x, density)) for x in np.random.default_rng(0).normal(0, 0.7, (3, len(used)))]
    assert np.isfinite(gaps).all()
    assert np.ptp(gaps) < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "table", "names"),
    [
        (eigm.GLMM(trend="linear"), "curve", ["mean"]),
        (
            eigm.BKT(priors={"guess": dist.Beta(3, 9), "slip": dist.Beta(2, 12)}),
            "skills",
            ["guess", "slip", "learn"],
        ),
    ],
)
def test_plain_nuts_gives_our_posterior(model, table, names):
    log = (
        eigm.simulate.growth(60, 15, seed=0) if table == "curve" else eigm.simulate.mastery(60, 2, 8, seed=0)
    )
    ours = model.fit(log, "nuts")
    chain = MCMC(NUTS(model.numpyro_model(log), target_accept_prob=0.9), num_warmup=400, num_samples=1500)
    chain.progress_bar = False
    with jax.numpy_rank_promotion("allow"):  # for NumPyro's own Beta
        chain.run(jax.random.key(0))
    for name in names:
        draws, expected = np.asarray(chain.get_samples()[name]), ours.params[table]
        error = draws.std(axis=0) * np.sqrt(1 / effective_sample_size(draws[None]) + 1 / ours.record["ess"])
        assert (np.abs(draws.mean(axis=0) - expected[name]) < 4 * error).all()
        np.testing.assert_allclose(draws.std(axis=0), expected[f"{name}_se"], rtol=0.2)


def test_svi_finds_the_difficulties():
    log = sample_log().drop(columns="difficulty")
    program = eigm.Rasch().numpyro_model(log)
    guide = AutoNormal(program)
    result = SVI(program, guide, Adam(0.05), Trace_ELBO()).run(jax.random.key(0), 500, progress_bar=False)
    expected = eigm.Rasch().fit(log).params["items"]["difficulty"]
    assert np.corrcoef(guide.median(result.params)["difficulty"], expected)[0, 1] > 0.9


def test_the_prior_can_be_drawn_from_and_conditioned():
    program = eigm.BKT(max_guess=0.4, priors={"prior": dist.Beta(20, 2)}).numpyro_model(sample_log())
    draws = Predictive(handlers.condition(program, {"guess_sd": 1e-6}), num_samples=50)(jax.random.key(0))
    assert draws["guess"].shape == (50, 4)
    assert (draws["guess"] < 0.4).all()
    assert (draws["guess"] + draws["slip"] < 1).all()
    assert np.ptp(np.asarray(draws["guess"]), axis=1).max() < 1e-4
    assert draws["prior"].mean() == pytest.approx(20 / 22, abs=0.02)
    assert "forget" not in draws


@pytest.mark.parametrize(("model", "cause"), [(eigm.Elo(), "not nuts"), (eigm.KTIRT(priors="flat"), "flat")])
def test_a_model_without_a_posterior_is_refused(model, cause):
    with pytest.raises(ValueError, match=cause):
        model.numpyro_model(sample_log())
