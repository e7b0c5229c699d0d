"""The associative scans that a GPU runs, against the loops that a CPU runs."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import eigm
from eigm.data.lanes import Lanes
from eigm.models.tracing import mastery, mastery_scan
from tests.variants import sample_log

CENTRES = {"prior": -1, "learn": -3, "forget": -4, "unmastered": -0.5, "mastered": 1.5}
LENGTHS = np.array([4000, 3, 2500, 1, 700, 40, 40, 2, 9])


def example(forgets, varying, partial, seed=0):
    rng, lanes = np.random.default_rng(seed), Lanes.of(LENGTHS)
    y = 1.0 * (rng.random(LENGTHS.sum()) < rng.choice([0.4, 0.85], LENGTHS.sum() // 5).repeat(5))
    y[rng.random(len(y)) < 0.05] = 0.3 if partial else np.nan
    by_sequence = {
        name: rng.normal(centre, 0.3, lanes.length.shape)
        for name, centre in CENTRES.items()
        if forgets or name != "forget"
    }
    by_answer = {name: rng.normal(0, 0.5, (lanes.steps, lanes.width)) for name in varying}
    return mastery.Logits(by_sequence, by_answer), mastery.PackedSequences.of(lanes, y, partial)


def results(logits, chains):
    value, pull = jax.vjp(lambda each: mastery.log_likelihood(each, chains), logits)
    return value, pull(jnp.ones_like(value)), mastery.smoothed(logits, chains)


def on(platform, monkeypatch, function, *args):
    monkeypatch.setattr(mastery, "platform", lambda: platform)
    with jax.enable_x64(True):
        return jax.device_get(jax.jit(lambda *given: function(*given))(*args))


def assert_close(found, expected, tolerance):
    for mine, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("forgets", "varying", "partial", "dtype", "tolerance"),
    [
        (False, (), False, np.float64, 1e-8),
        (True, ("learn", "forget", "emission"), True, np.float64, 1e-8),
        (False, ("emission",), False, np.float32, 2e-3),
        (True, (), True, np.float32, 2e-3),
    ],
)
def test_likelihood_gradient_and_smoothed_states(monkeypatch, forgets, varying, partial, dtype, tolerance):
    logits, chains = example(forgets, varying, partial)
    found = on("gpu", monkeypatch, results, jax.tree.map(lambda leaf: leaf.astype(dtype), logits), chains)
    assert all(leaf.dtype == dtype for leaf in jax.tree.leaves(found))
    assert_close(found, on("cpu", monkeypatch, results, logits, chains), tolerance)


def test_a_batch_of_logs_takes_few_dependent_steps(monkeypatch):
    examples = [example(True, ("emission",), False, seed) for seed in (0, 1)]
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *examples)
    monkeypatch.setattr(mastery, "platform", lambda: "gpu")
    program = str(
        jax.make_jaxpr(jax.vmap(jax.grad(lambda *each: mastery.log_likelihood(*each).sum())))(*batch)
    )
    assert "while[" not in program
    assert 0 < sum(map(int, re.findall(r"length=(\d+)", program))) < 200 < LENGTHS.max()


@pytest.mark.slow
def test_a_whole_fit_is_the_same(monkeypatch):
    class Untraced(eigm.KTIRT):
        """A model for which nothing is compiled yet."""

    frame, calls, passes = sample_log(), [], mastery_scan.passes
    expected = eigm.KTIRT().fit(frame)
    monkeypatch.setattr(mastery, "platform", lambda: "gpu")
    monkeypatch.setattr(mastery_scan, "passes", lambda *given: calls.append(1) or passes(*given))
    found = Untraced().fit(frame)
    assert calls
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-4)
    assert_close(found.tables, expected.tables, 1e-3)


@pytest.mark.parametrize("size", [1, 32, 33, 1100])
def test_running_combinations_keep_their_order(size):
    codes = np.random.default_rng(0).integers(1, 100, size) * (np.arange(size) % 70 == 0)
    latest = jax.jit(lambda each: mastery_scan.running(lambda a, b: jnp.where(b > 0, b, a), each))(codes)
    np.testing.assert_array_equal(latest, codes[np.arange(size) // 70 * 70])
