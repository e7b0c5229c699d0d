import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

import eigm
from eigm.inference.devices import code_cache, compiled
from eigm.inference.devices.work import working_on
from tests.variants import sample_log

IN_BLOCKS = (
    "from eigm.core import problem; from eigm.inference import sharding; "
    "problem.BLOCK_ANSWERS = 200; sharding.cores = lambda: 2"
)
traces = []


def scaled(factor, numbers):
    traces.append(factor)
    return {name: factor * each for name, each in numbers.items()}


@pytest.fixture
def next_run(tmp_path, monkeypatch):
    """Each call gives `scaled` as a new process would find it, with nothing but the folder in common."""
    monkeypatch.setattr(code_cache, "folder", tmp_path / "cache")
    traces.clear()
    shared = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    compilation_cache.reset_cache()
    yield lambda: compiled.entry_point(lambda factor, numbers: scaled(factor, numbers), 0)
    compilation_cache.set_cache_dir(shared)
    compilation_cache.reset_cache()


def test_a_later_run_neither_traces_nor_compiles(next_run):
    for number in (1.0, 4.0):
        assert next_run()(2, {"a": np.full(3, number)})["a"].tolist() == [2 * number] * 3
    assert traces == [2]


def test_whatever_differs_in_a_call_gets_code_of_its_own(next_run):
    calls = [(2, "a", np.ones(3)), (3, "a", np.ones(3)), (2, "b", np.ones(3)), (2, "a", np.ones(4))]
    calls += [(2, "a", np.ones(3, np.int32))]
    for _ in range(2):
        for factor, name, numbers in calls:
            for precise in (False, True):
                with jax.enable_x64(precise):
                    found, expected = (
                        next_run()(factor, {name: numbers})[name],
                        factor * jax.numpy.asarray(numbers),
                    )
                np.testing.assert_array_equal(found, expected, strict=True)
    assert len(traces) == 2 * len(calls)
    with working_on(answers=10):
        next_run()(2, {"a": np.ones(3)})
    assert len(traces) == 2 * len(calls) + 1


def test_another_installation_does_not_use_the_code(next_run, monkeypatch):
    next_run()(2, {"a": 1.0})
    monkeypatch.setattr(code_cache, "version", lambda name: "0")
    monkeypatch.setattr(code_cache, "_installation", code_cache._installation.__wrapped__)
    next_run()(2, {"a": 1.0})
    assert traces == [2, 2]


@pytest.mark.parametrize(
    "damage", [lambda kept: b"", lambda kept: kept[:-9], lambda kept: kept[:99] + kept[100:]]
)
def test_damaged_code_is_compiled_again(next_run, damage):
    next_run()(2, {"a": 1.0})
    (path,) = code_cache.folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [next_run()(2, {"a": 1.0})["a"] for _ in range(2)] == [2, 2]
    assert traces == [2, 2]


def test_the_longest_unused_code_goes_first_and_other_files_stay(next_run, monkeypatch):
    for factor in (2, 3):
        next_run()(factor, {"a": 1.0})
    kept = list(code_cache.folder.iterdir())
    monkeypatch.setattr(code_cache, "MOST_BYTES", 2.5 * kept[0].stat().st_size)
    (notes := code_cache.folder / "notes.txt").write_bytes(bytes(100_000))
    for path in (*kept, notes):
        os.utime(path, (0, 0))
    for factor in (2, 4, 2, 4, 3):
        next_run()(factor, {"a": 1.0})
    assert traces == [2, 3, 4, 3]
    assert notes.exists()


def test_a_folder_that_cannot_be_made_costs_only_time(next_run):
    code_cache.folder.write_text("a file")
    assert next_run()(2, {"a": 1.0})["a"] == 2
    assert code_cache.folder.read_text() == "a file"


def test_a_users_own_jax_cache_is_used_alone(next_run, tmp_path):
    compilation_cache.set_cache_dir(str(tmp_path / "jax"))
    assert next_run()(2, {"a": 1.0})["a"] == 2
    assert not code_cache.folder.exists()


def test_without_jit_the_function_simply_runs(next_run):
    entry = next_run()
    with jax.disable_jit():
        assert [entry(2, {"a": 1.0})["a"] for _ in range(2)] == [2, 2]
    assert traces == [2, 2]


def test_a_thread_may_compile_after_the_main_one_has_ended():
    program = """
import threading
from eigm.inference.compiled import entry_point
def late():
    threading.main_thread().join()
    print(entry_point(lambda x: 2 * x)(4))
threading.Thread(target=late).start()
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "8\n"


def test_threads_that_make_the_same_call_trace_it_once(next_run):
    entry = next_run()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda number: entry(2, {"a": number})["a"], range(8))) == list(range(0, 16, 2))
    assert traces == [2]


@pytest.mark.parametrize(
    ("model", "method"), [(eigm.BKT(), "map"), (eigm.KTIRT(), "map"), (eigm.PFA(), "map")]
)
def test_what_is_compiled_ahead_is_what_the_fit_then_calls(model, method, monkeypatch):
    called, run = set(), compiled.entry_point.run
    monkeypatch.setattr(compiled, "_code", {})

    def noted(entry, effort, *given):
        called.add(entry._code_for(effort, given))
        for prepare in compiled.work().upcoming or ():
            prepare()
        return run(entry, effort, *given)

    monkeypatch.setattr(compiled.entry_point, "run", noted)
    model.fit(sample_log(), method)
    assert len(called) > 1
    assert set(compiled._code.values()) == called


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
def test_a_command_run_again_compiles_none_of_its_own_code_and_says_the_same(command, tmp_path):
    sample_log().to_csv(tmp_path / "log.csv", index=False)
    program = (
        "import sys, jax; jax.config.update('jax_log_compiles', True); from eigm.cli.main import main; main()"
    )
    if "in-blocks" in command:  # on several devices, as a large log is
        program = f"{IN_BLOCKS}; {program}"
    first, second = (
        subprocess.run(
            [sys.executable, "-c", program, *command.split()],
            cwd=tmp_path,
            env=os.environ | {"EIGM_CACHE_DIR": "cache"},
            capture_output=True,
            text=True,
            check=True,
        )
        for _ in range(2)
    )
    assert "Compiling jit(_" in first.stderr
    assert "Compiling jit(_" not in second.stderr
    figures = [
        [
            line.split()[:8]
            for line in (done.stdout + done.stderr).splitlines()
            if line.startswith(("log-lik", "elo", "pfa"))
        ]
        for done in (first, second)
    ]
    assert figures[0]
    assert figures[0] == figures[1]


@pytest.mark.skipif(not compiled.MOST_MAPPINGS.exists(), reason="only Linux limits memory mappings")
@pytest.mark.slow
def test_compiled_code_is_dropped_before_it_exhausts_the_memory_mappings():
    program = """
import numpy as np
from eigm.inference import compiled
count = lambda: len(compiled.MAPPINGS.read_text().splitlines())
double = compiled.entry_point(lambda x: 2 * x)
double(np.ones(100))
before = count()
compiled.FULL = (before + 60) / int(compiled.MOST_MAPPINGS.read_text())
assert [double(np.ones(size)).sum() for size in range(1, 60)] == list(range(2, 120, 2))
assert count() < before + 100
"""
    subprocess.run([sys.executable, "-c", program], check=True)
