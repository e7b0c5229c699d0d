import json
import os
import re
import socket
import subprocess
import sys
import time
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import eigm
from eigm.data import labels, responses
from eigm.data.processes import ALONE
from eigm.data.simulate import growth
from eigm.fitting import blocks, problem
from eigm.inference.devices import sharding, threads
from eigm.models.growth import curve as growth_curve
from eigm.models.growth import ranks
from eigm.models.mixed import glmm
from eigm.results.saving import to_saved
from tests.conftest import ROOT
from tests.process_of_two import CASES, batch_of_logs, growth_log, mastery_log


def assert_same_fit(found, expected, atol=1e-6):
    assert found.params.keys() == expected.params.keys()
    for name, table in expected.params.items():
        pd.testing.assert_frame_equal(found.params[name], table, atol=atol, rtol=0)
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, rel=atol)
    assert [found.record[name] for name in ("answers", "learners")] == [
        expected.record[name] for name in ("answers", "learners")
    ]


@pytest.fixture
def three_cores(monkeypatch):
    for module in (sharding, threads):
        monkeypatch.setattr(module, "cores", lambda: 3)


@pytest.mark.parametrize(("count", "devices"), [(6, 3), (4, 2), (5, 0)])
def test_a_sum_over_devices_has_the_plain_value_and_gradient(three_cores, count, devices):
    rng = np.random.default_rng(0)
    shared, own, data = rng.normal(size=3), rng.normal(size=(count, 3)), rng.normal(size=(count, 3))
    mesh = sharding.mesh_for(count)
    assert (0 if mesh is None else mesh.size) == devices

    def total(shared, own, data):
        return sharding.sum_blocks(lambda x, y: jnp.sum(x[0] ** 2 * x[1] * y), shared, own, data, mesh)

    with jax.enable_x64(True):
        placed = sharding.put(data, mesh, sharding.SPLIT)
        value, gradients = jax.jit(jax.value_and_grad(total, (0, 1)))(shared, own, placed)
    assert value == pytest.approx((shared**2 * own * data).sum())
    np.testing.assert_allclose(gradients[0], (2 * shared * own * data).sum(axis=0))
    np.testing.assert_allclose(gradients[1], shared**2 * data)
    assert len(jax.devices()) == 1


def test_threads_keep_the_order_and_the_callers_precision(three_cores):
    with jax.enable_x64(True):
        found = list(threads.in_threads(lambda i: (i, jax.enable_x64.value), range(9)))
    assert found == [(i, True) for i in range(9)]


def test_a_stack_makes_room_for_larger_wider_and_missing_arrays():
    each = [{"a": np.ones((1, 2), np.float32), "b": None}, {"a": np.full((2, 1), 0.1), "b": np.ones(1)}]
    stacked = blocks.stack(iter(each), 4)
    assert stacked["a"].tolist() == [[[1, 1], [0, 0]], [[0.1, 0], [0.1, 0]]]
    assert stacked["b"].tolist() == [[0], [1]]


def test_counts_and_sequences_do_not_depend_on_their_runs(monkeypatch):
    monkeypatch.setattr(labels, "COUNTED_AT_ONCE", 100)
    monkeypatch.setattr(responses, "SORTED_AT_ONCE", 100)
    frame = mastery_log()
    log, pairs = eigm.read(frame), frame.groupby(["learner", "skill"], sort=False)
    np.testing.assert_array_equal(log.sequences(), [pairs.ngroup(), pairs.cumcount()])
    np.testing.assert_array_equal(
        log.item.counts(log.correct), frame.groupby("item", sort=False)["correct"].sum()
    )


@given(st.lists(st.lists(st.integers(0, 6), min_size=4, max_size=4), min_size=1, max_size=4))
def test_ranks_over_blocks_are_those_of_the_whole(counts):
    sizes = -np.sort(-np.array([*counts, [1] * 4]), axis=1)
    table = pd.DataFrame({"group": np.repeat(np.tile(range(4), len(sizes)), sizes.ravel())})
    table["rating"] = np.random.default_rng(0).integers(8, size=len(table)) / 2
    by_group = table.groupby("group")["rating"]
    ratings, z = (
        np.split(table["rating"].to_numpy(), sizes.sum(axis=1).cumsum()[:-1]),
        np.zeros((len(sizes), 24)),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranks, "RANKED_AT_ONCE", 12)
        knots, alone = (
            ranks.rank_blocks(ratings, sizes, lambda share: share, ALONE, out) for out in (z, None)
        )
    np.testing.assert_allclose(z[z > 0], (by_group.rank() - 0.5) / by_group.transform("size"))
    np.testing.assert_array_equal(knots.rating, np.concatenate([np.unique(each) for _, each in by_group]))
    np.testing.assert_equal(alone, knots)


@pytest.mark.parametrize("shape", [stats.norm(), stats.logistic(scale=50)], ids=["normal", "wide"])
def test_a_large_logs_knots_are_few_and_nearly_exact(shape):
    ratings = np.random.default_rng(0).gamma(2, size=200_000).round(5)
    knots = ranks.rank_blocks([ratings], np.array([[len(ratings)]]), shape.ppf, ALONE)
    exact = shape.ppf((stats.rankdata(ratings) - 0.5) / len(ratings))
    error = np.abs(np.interp(ratings, knots.rating, knots.z) - exact) / np.ptp(shape.ppf([0.25, 0.75]))
    assert len(knots.z) < 6000
    assert error.max() < 1 / 400
    assert error.mean() < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "method", "log"),
    [
        (eigm.EloGrowth(), eigm.MAP(optimizer=optax.lbfgs()), lambda: growth(40, 12, dropout=0.1)),
        (
            eigm.BKT(),
            eigm.EM(tolerance=1e-13),
            lambda: mastery_log().assign(correct=lambda f: f["correct"].mask(f.index == 2800, 0.5)),
        ),
    ],
    ids=["optax", "em"],
)
def test_several_devices_give_one_blocks_fit(model, method, log, three_cores, monkeypatch):
    frame = log()
    expected = model.fit(frame, method)
    for module in (problem, growth_curve, glmm):
        monkeypatch.setattr(module, "BLOCK_ANSWERS", len(frame) // 3 + 1)
    assert_same_fit(model.fit(frame, method), expected, 1e-5)


def test_a_learner_who_fills_several_blocks_leaves_others_empty(three_cores, monkeypatch):
    frame = pd.concat([growth(1, 600).assign(learner="long"), growth(30, 12, dropout=0.1)], ignore_index=True)
    expected = eigm.EloGrowth().fit(frame)
    monkeypatch.setattr(growth_curve, "BLOCK_ANSWERS", 300)
    assert_same_fit(eigm.EloGrowth().fit(frame), expected)


def test_one_process_may_fit_a_shard():
    assert_same_fit(eigm.EloGrowth().fit(eigm.shard(growth_log())), eigm.EloGrowth().fit(growth_log()), 0)


@pytest.fixture(scope="module")
def two_processes(tmp_path_factory):
    """The folder that two processes, with two devices each, leave their results in."""
    folder = tmp_path_factory.mktemp("processes")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "tests.process_of_two", str(port)]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    environment["JAX_COMPILATION_CACHE_DIR"] = jax.config.jax_compilation_cache_dir
    both = [subprocess.Popen([*command, index, folder, *CASES], cwd=ROOT, env=environment) for index in "01"]
    deadline = time.monotonic() + 900
    try:
        while None in (codes := [each.poll() for each in both]) and not any(codes):
            assert time.monotonic() < deadline
            time.sleep(0.2)
    finally:
        for each in both:
            each.kill()
            each.wait()
    assert codes == [0, 0]
    return folder


@pytest.mark.slow
def test_two_processes_give_the_fit_of_one_and_share_their_errors(two_processes):
    for case, (model, method, log) in CASES.items():
        first, second = (eigm.load(two_processes / f"{case}-{index}.eigm") for index in (0, 1))
        expected = model.fit(log(), method)
        assert_same_fit(first, expected)
        np.testing.assert_equal(to_saved(first), to_saved(second))
        np.testing.assert_allclose(first.predict(log()), expected.predict(log()), atol=1e-6)
    assert_same_fit(eigm.load(two_processes / "plain.eigm"), eigm.EloGrowth().fit(growth_log()))

    for key, index in product("abc", (0, 1)):
        expected = eigm.EloGrowth().fit(batch_of_logs(two_processes)[key])
        assert_same_fit(eigm.load(two_processes / f"batch-{key}-{index}.eigm"), expected)
        assert re.match("DataError.*absent.csv", (two_processes / f"batch-{index}.txt").read_text())

    causes = {
        "missing file": "absent.csv",
        "shared learner": "learner 'L37' is in processes 0 and 1",
        "missing column": "optional columns must be the same",
        "blank difficulty": "column 'difficulty' is blank",
        "other settings": "1 has EloGrowth(k=1.3)",
        "other model": "glicko cannot fit a shard",
        "sampling": "not by nuts",
    }
    for index in (0, 1):
        messages = json.loads((two_processes / f"refusals-{index}.json").read_text())
        assert {name: cause for name, cause in causes.items() if cause in messages[name]} == causes
