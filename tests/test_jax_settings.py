"""A user's JAX settings are for their own code, and change none of our results."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import eigm
from tests.conftest import ROOT
from tests.variants import sample_log


def results():
    log = sample_log()
    fit = eigm.Rasch().fit(log)
    tracker = fit.tracker(log)
    samplers = eigm.NUTS(chains=2, draws=10, warmup=20), eigm.Slice(chains=2, draws=10, warmup=20)
    return [
        fit.log_likelihood,
        fit.trace(log)["ability"].mean(),
        tracker.update("new", 1, difficulty=0.0)["ability"],
        *tracker.recommend("new", {"a": 0.5, "b": -1.0})["p_correct"],
        *(each.log_likelihood for each in eigm.fit_many(eigm.Elo(), [log[::2], log] * 4)),
        *(eigm.Rasch().fit(log, sampler).params["population"]["sd"].item() for sampler in samplers),
    ]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::eigm.ConvergenceWarning", "ignore:.* new to the fit:eigm.DataWarning")
def test_another_kind_of_key_strict_ranks_and_a_mesh():
    program = (
        "import json, jax; from tests.test_jax_settings import results; "
        "jax.set_mesh(mesh := jax.make_mesh((2,), ('own',))); found = results(); "
        "assert jax.sharding.get_mesh() == mesh and jax.default_prng_impl.value == 'rbg'; "
        "print(json.dumps(found))"
    )
    settings = {"JAX_DEFAULT_PRNG_IMPL": "rbg", "JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=os.environ | settings)
    with jax.default_device("cpu"):
        np.testing.assert_allclose(json.loads(printed), results(), rtol=1e-6)


def test_an_objective_can_be_made_inside_jit():
    def log_likelihood(shift):
        objective = eigm.BKT().objective(sample_log())
        params = objective.params | {"learn": objective.params["learn"] + shift}
        return objective.log_likelihood(params, objective.data)

    np.testing.assert_allclose(jax.jit(log_likelihood)(1.0), log_likelihood(1.0), rtol=1e-4)
