import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from eigm.inference.devices import compiled
from tests.variants import sample_log

LOGGING = (
    "import sys, jax; jax.config.update('jax_log_compiles', True); from eigm.cli.main import main; main()"
)
IN_BLOCKS = (
    "from eigm.fitting import problem; from eigm.inference.devices import sharding; "
    "problem.BLOCK_ANSWERS = 200; sharding.cores = lambda: 2"
)


def run(command, folder):
    sample_log().to_csv(folder / "log.csv", index=False)
    program = (
        f"{IN_BLOCKS}; {LOGGING}" if "in-blocks" in command else LOGGING
    )  # on several devices, as if large
    done = subprocess.run(
        [sys.executable, "-c", program, *command.split()],
        cwd=folder,
        env=os.environ | {"EIGM_CACHE_DIR": "cache"},
        capture_output=True,
        text=True,
        check=True,
    )
    lines = (done.stdout + done.stderr).splitlines()
    assert not [line for line in lines if line.startswith("warning") and "cache" in line]
    figures = [line.split()[:8] for line in lines if line.startswith(("log-lik", "elo", "pfa"))]
    assert figures
    return figures, done.stderr.count("Finished XLA compilation") - done.stderr.count("cache hit")


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "fit log.csv --model bkt -o fit.eigm",
        "fit log.csv --model kt-irt --method ml -o in-blocks.eigm",
        "fit log.csv --model rasch --method slice -o fit.eigm",
        "compare log.csv --models elo,pfa --folds 8",
    ],
)
def test_a_command_run_again_compiles_nothing_and_says_the_same(command, tmp_path):
    figures, compilations = run(command, tmp_path)
    assert compilations > 0
    assert run(command, tmp_path) == (figures, 0)


@pytest.mark.slow
def test_a_cache_that_is_damaged_or_cannot_be_made_costs_only_time(tmp_path):
    command, cache = "fit log.csv --model elo -o fit.eigm", tmp_path / "cache"
    cache.write_text("a file")
    expected = run(command, tmp_path)
    assert cache.read_text() == "a file"
    cache.unlink()
    run(command, tmp_path)
    for path in cache.glob("*-cache"):
        path.write_bytes(path.read_bytes()[:-9])
    assert run(command, tmp_path) == expected


@pytest.mark.parametrize(("model", "programs"), [("BKT", 2), ("KTIRT", 3)])
def test_a_fit_compiles_its_loss_once(model, programs):
    program = (
        "import jax, eigm; from tests.variants import sample_log; jax.config.update('jax_log_compiles', True); "
        f"[eigm.{model}().fit(sample_log(), eigm.MAP(starts=n)) for n in (None, 2)]"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stderr.count("Finished XLA compilation") == programs


@pytest.mark.skipif(not compiled.MOST_MAPPINGS.exists(), reason="only Linux limits memory mappings")
@pytest.mark.slow
def test_our_code_and_not_the_users_is_dropped_before_the_memory_mappings_run_out():
    program = """
import jax, numpy as np
from eigm.inference.devices import compiled
count, traces = lambda: len(compiled.MAPPINGS.read_text().splitlines()), []
double, users = compiled.jit(lambda x: 2 * x), jax.jit(lambda x: traces.append(1) or 3 * x)
double(np.ones(100)), users(1.0)
before = count()
compiled.FULL = (before + 60) / int(compiled.MOST_MAPPINGS.read_text())
assert [np.asarray(double(np.ones(size))).sum() for size in range(1, 60)] == list(range(2, 120, 2))
assert count() < before + 100
assert users(2.0) == 6 and traces == [1]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("name", ["cumsum", "sort"])
def test_one_kernel_gives_the_functions_values_whatever_its_operations(name):
    x = np.array([3, 1, 2], np.float32)
    assert compiled.as_one_kernel(getattr(jax.numpy, name), x)(x).tolist() == getattr(np, name)(x).tolist()
