import os
import subprocess
import sys

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import eigm
from eigm.data.groups import by_group
from eigm.fitting import jobs, solving
from eigm.fitting.stacked import Problems
from eigm.inference import progress
from eigm.inference.devices import stack, threads
from eigm.inference.devices.work import work
from eigm.models import batches
from eigm.models.registry import MODELS, model_class
from tests.conftest import repeated_rows
from tests.variants import sample_log

QUICK = ("bkt", "glmm", "elo-growth")
every_model = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in MODELS]
)


def classes():
    """Nine logs of different sizes."""
    frame = sample_log()
    number = frame["learner"].str[1:].astype(int)
    return {f"class {n}": frame[(number + 7 * n) % 40 < 20 + 2 * n] for n in range(9)}


def assert_same(found, expected, within=1e-5):
    assert found.model == expected.model
    assert found.record["answers"] == expected.record["answers"]
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, abs=100 * within)
    assert found.params.keys() == expected.params.keys()
    for name, table in expected.params.items():
        pd.testing.assert_frame_equal(found.params[name], table, atol=within, rtol=10 * within)


@every_model
def test_each_fit_of_a_batch_is_its_single_fit(name):
    model, logs = model_class(name)(), classes()
    fits = eigm.fit_many(model, logs)
    assert list(fits) == list(logs)
    for key in ("class 0", "class 8"):
        assert_same(fits[key], model.fit(logs[key]))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_side_by_side_as_on_a_gpu_gives_the_same_fits(name, monkeypatch):
    monkeypatch.setattr(stack, "IN_TURN", ())
    model, logs = model_class(name)(), list(classes().values())[-2:]
    assert_same(eigm.fit_many(model, logs)[-1], model.fit(logs[-1]))


def test_logs_of_about_one_size_are_solved_in_one_stack_for_each_core(monkeypatch):
    counts, of = [], stack.Stack.of
    monkeypatch.setattr(stack.Stack, "of", lambda each, room: counts.append(len(each)) or of(each, room))
    monkeypatch.setattr(jobs, "cores", lambda: 2)
    eigm.fit_many(eigm.BKT(), classes())
    assert sorted(counts) == [4, 5]


def test_a_log_that_fails_while_it_is_solved_spoils_no_other_in_its_stack(monkeypatch):
    logs, start_of = classes(), solving.start_of

    def failing(problems, *rest):
        if any(problem.answers == len(logs["class 3"]) for problem in problems.each):
            raise np.linalg.LinAlgError("singular")
        return start_of(problems, *rest)

    monkeypatch.setattr(solving, "start_of", failing)
    with pytest.warns(eigm.BatchWarning, match="1 of 9 fits failed.*'class 3'.*singular"):
        eigm.fit_many(eigm.BKT(), logs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "method"),
    [
        (eigm.Rasch(), "ml"),
        (eigm.BKT(), "em"),
        (eigm.Elo(), eigm.MAP(starts=3)),
        (eigm.Elo(), eigm.MAP(optimizer=optax.lbfgs())),
    ],
)
@pytest.mark.filterwarnings("ignore::eigm.BoundaryWarning")
def test_every_kind_of_search_gives_the_single_fit_in_a_batch(model, method):
    logs = classes()
    assert_same(eigm.fit_many(model, logs, method)["class 8"], model.fit(logs["class 8"], method), 1e-4)


def test_a_bad_log_spoils_nothing_else(monkeypatch):
    monkeypatch.setitem(batches.WAVE_LOGS, "cpu", 3)
    good = sample_log()
    logs = {
        "unreadable": good.assign(correct="perhaps"),
        "good": good,
        "no difficulties": good.drop(columns="difficulty"),
        "missing": "no such file.csv",
        "also good": good,
    }
    with pytest.warns(
        eigm.BatchWarning, match="3 of 5 fits failed.*'unreadable', 'no difficulties', 'missing'"
    ):
        fits = eigm.fit_many(eigm.EloGrowth(), logs)
    assert "perhaps" in str(fits["unreadable"])
    assert isinstance(fits["no difficulties"], eigm.DataError)
    for key in ("good", "also good"):
        assert_same(fits[key], eigm.EloGrowth().fit(good))


def test_a_list_of_settings_is_fitted_to_one_log():
    models = [eigm.EloGrowth(k=k) for k in (0.2, 0.7)]
    for fit, model in zip(eigm.fit_many(models, sample_log(), "ml"), models, strict=True):
        assert_same(fit, model.fit(sample_log(), "ml"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::eigm.BoundaryWarning")
def test_a_fit_has_its_own_starts_whichever_settings_share_its_batch():
    log, forgetting = eigm.read(eigm.simulate.mastery(12, 12, 8, seed=0)), eigm.BKT(forget=None)
    fits = eigm.fit_many([eigm.BKT(forget=0.05), *[forgetting] * 8], log, "ml")
    assert fits[1].log_likelihood == pytest.approx(fits[8].log_likelihood, abs=1e-6)
    assert fits[1].log_likelihood == pytest.approx(forgetting.fit(log, "ml").log_likelihood, abs=2e-3)


@pytest.mark.parametrize("column", ["hint", "skill", "Item"])
def test_a_group_is_its_rows_read_alone(column):
    frame = sample_log().sample(frac=1, random_state=0)
    parts = by_group(eigm.read(frame), column)
    assert parts.keys() == set(frame[column.lower()])
    for label in list(parts)[:4]:
        alone = eigm.read(frame[frame[column.lower()] == label])
        for role in ("learner", "item", "skill"):
            assert getattr(parts[label], role).names.equals(getattr(alone, role).names)
        for name in ("learner", "item", "correct", "time", "seconds"):
            pd.testing.assert_series_equal(parts[label].column(name), alone.column(name))


def one_row_a_skill(seed):
    """Each answer is on two rows, and learners have the same names whatever the seed."""
    answers = eigm.simulate.mastery(10, 2, 5, seed=seed)[["learner", "order", "skill", "correct"]]
    return pd.concat([answers, answers.assign(skill="c")]).assign(run=seed)


@repeated_rows
def test_repeated_rows_are_merged_in_groups_that_share_names():
    parts = by_group(
        eigm.read(pd.concat(map(one_row_a_skill, range(4)), ignore_index=True), order="order"), "run"
    )
    for seed in range(4):
        alone = eigm.read(one_row_a_skill(seed))
        assert parts[str(seed)].size == alone.size == 100
        for name in ("learner", "skill", "correct"):
            assert parts[str(seed)].column(name).tolist() == alone.column(name).tolist()


@repeated_rows
def test_an_answer_is_never_given_to_one_of_its_rows_groups():
    frame = one_row_a_skill(0).rename(columns={"skill": "KC"})
    log = eigm.read(frame.assign(run=np.arange(200) // 100, half=frame["order"] > 5))
    assert by_group(log, "KC").keys() == {"S1~~c", "S2~~c"}
    assert {label: part.size for label, part in by_group(log, "half").items()} == {"False": 50, "True": 50}
    with pytest.raises(eigm.DataError, match="'0' and '1' in column 'run' were read as one answer"):
        by_group(log, "run")


def test_an_interrupt_stops_the_searches_of_other_threads(monkeypatch):
    calls, evaluate = [], Problems.evaluate

    def interrupting(problems, *given):
        if len(problems.each) == 5:
            raise KeyboardInterrupt
        calls.append(work().stop.wait(10))
        return evaluate(problems, *given)

    monkeypatch.setattr(Problems, "evaluate", interrupting)
    for module in (jobs, threads):
        monkeypatch.setattr(module, "cores", lambda: 2)
    with pytest.raises(KeyboardInterrupt):
        eigm.fit_many(eigm.GLMM(trend="linear"), classes())
    assert all(calls)
    assert len(calls) < 7  # one step, and the standard errors of three parameters


def test_warnings_are_gathered_into_one():
    with pytest.warns(eigm.ConvergenceWarning, match="9 of 9 fits did not converge") as caught:
        eigm.fit_many(eigm.BKT(), classes(), eigm.MAP(max_steps=2))
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": eigm.BKT(), "logs": sample_log()}, "mapping or list of logs"),
        ({"model": "bkt", "logs": [sample_log()]}, "expected a model"),
        ({"model": [eigm.BKT()], "logs": sample_log(), "group": "hint"}, "one log"),
        ({"model": eigm.BKT(), "logs": sample_log(), "group": "school"}, "'school' for the group"),
        ({"model": eigm.BKT(), "logs": sample_log(), "group": ["hint", "skill"]}, "one column"),
        ({"model": eigm.Elo(), "logs": [sample_log()], "method": "nuts"}, "not nuts"),
        ({"model": eigm.BKT(), "logs": [], "device": "tpu"}, "device is"),
        ({"model": eigm.BKT(), "logs": [], "dtype": "float16"}, "dtype is"),
        ({"model": eigm.BKT(), "logs": [sample_log()], "method": "em", "dtype": "float32"}, "needs dtype"),
    ],
)
def test_a_wrong_call_is_refused_at_once(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eigm.fit_many(**arguments)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="there is a GPU")
def test_an_absent_gpu_is_a_clear_error():
    fit = eigm.EloGrowth().fit(sample_log(), device="cpu")
    for call in (fit.model.fit, fit.predict, eigm.compare):
        with pytest.raises(ValueError, match="finds no GPU"):
            call(sample_log(), device="gpu")


@every_model
def test_single_precision_stays_within_a_twentieth_of_a_standard_error(name):
    model, log = model_class(name)(), sample_log()
    single, double = model.fit(log, dtype="float32"), model.fit(log)
    assert single.converged
    np.testing.assert_allclose(single.predict(log), double.predict(log), atol=5e-3)
    for key, table in double.params.items():
        for error in table.filter(regex="_se$"):
            gap = (single.params[key] - table)[error.removesuffix("_se")].abs()
            assert (gap <= 0.05 * table[error] + 1e-9).all()


@pytest.mark.slow
def test_a_batch_is_shared_among_several_devices():
    program = """
import eigm
from eigm.inference.devices import stack
from tests.test_batches import assert_same, classes
run, seen = stack._for_each, set()
stack._for_each = lambda *given: seen.add(len(given[-2].answers.devices())) or run(*given)
logs = [*classes().values()] * 4
fits = eigm.fit_many(eigm.GLMM(), logs)
assert seen == {2}
for number in (0, 35):
    assert_same(fits[number], eigm.GLMM().fit(logs[number]))
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"}, check=True)


def test_a_long_job_shows_progress_on_a_terminal_alone(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    for terminal in (False, True):
        monkeypatch.setattr(sys.stderr, "isatty", lambda terminal=terminal: terminal)
        eigm.fit_many(eigm.EloGrowth(), [sample_log()] * 2)
        assert ("2 fits: " in capsys.readouterr().err) == terminal


def test_progress_is_reported_before_any_fit_is_done(monkeypatch):
    lines = []
    monkeypatch.setattr(progress, "report", lines.append)
    eigm.fit_many(eigm.BKT(), [sample_log()] * 2)
    assert (lines[0], lines[-1]) == ("1 prepared", "2 done")


def test_progress_leaves_standard_output_alone(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with progress.showing("job"):
        progress.report("begun")
        print("a result")
    assert capsys.readouterr().out == "a result\n"
