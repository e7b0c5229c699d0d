"""The model that the manual shows, from a file of its own."""

import re
import runpy
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import eigm
from eigm.contract.rows import Context, Input, encode
from eigm.models import registry
from eigm.scoring import tracing
from tests.conftest import ROOT
from tests.variants import sample_log

SOURCE = re.search(r"^```python\n(.*?)^```", (ROOT / "docs" / "architecture.md").read_text(), re.S | re.M)[1]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "skill_elo.py"
    path.write_text(SOURCE)
    return path


@pytest.fixture(scope="module")
def fit(file):
    yield runpy.run_path(str(file))["SkillElo"]().fit(sample_log())
    registry.REGISTERED.clear()


def test_its_trace_is_that_of_a_plain_loop_with_its_own_columns(fit):
    start, k = fit.params["skills"]["start"], fit.params["population"]["k"].item()
    ratings, rows = {}, []
    for row in sample_log().itertuples():
        before = ratings.get((row.learner, row.skill), start[row.skill])
        ratings[row.learner, row.skill] = after = before + k * (row.correct - expit(before))
        rows.append((expit(before), before, after, expit(after)))
    expected = pd.DataFrame(rows, sample_log().index, ["p_correct", "rating_before", "rating", "proficiency"])
    pd.testing.assert_frame_equal(fit.trace(sample_log()), expected)
    means = pd.Series(ratings).groupby(level=0).mean()
    np.testing.assert_allclose(fit.learners(sample_log())["rating"][means.index], means)


def test_it_saves_tracks_and_compares(fit, tmp_path):
    frame = sample_log()
    fit.tracker(frame[:-1]).save(tmp_path / "tracker.eigm")
    tracker, last = eigm.load(tmp_path / "tracker.eigm"), frame.iloc[-1]
    row = tracker.update(last["learner"], correct=last["correct"], skill=last["skill"])
    assert row == pytest.approx(fit.trace(frame).iloc[-1].to_dict())
    assert tracker.state(last["learner"])["rating"][last["skill"]] == row["rating"]
    assert set(eigm.compare(frame, ["skill-elo", "elo"], folds=2).table.index) >= {"skill-elo", "elo"}


def test_the_command_takes_its_file_and_says_so_when_it_is_missing(file, fit):
    fit.save(saved := file.with_suffix(".eigm"))
    known, unknown = (
        subprocess.run(
            [sys.executable, "-m", "eigm", *flags, "summary", saved], capture_output=True, text=True
        )
        for flags in (["--models-from", file], [])
    )
    assert known.stdout.strip() == fit.summary()
    assert "--models-from" in unknown.stderr


def test_a_subclass_is_not_saved_as_its_parent(tmp_path):
    class Shy(eigm.Elo):
        def predict(self, values, state, row):
            return {"p_correct": super().predict(values, state, row)["p_correct"] * 0.9}

    fit = Shy().fit(sample_log())
    for own in (fit, fit.tracker()):
        with pytest.raises(ValueError, match=r"eigm\.register"):
            own.save(tmp_path / "shy.eigm")


def test_a_column_that_is_not_declared_is_not_dropped_silently():
    @dataclass(frozen=True)
    class Talkative(eigm.Elo):
        def describe(self, values, state, row):
            return super().describe(values, state, row) | {"count": state["learner"]["count"]}

    with pytest.raises(ValueError, match=r"Talkative .* gives \['ability', 'count', 'p_correct'"):
        Talkative().fit(sample_log()).trace(sample_log())


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("bkt", type("Mine", (eigm.Model,), {}), "already"),
        ("skill-elo", type("Mine", (eigm.Model,), {}), "already"),
        ("mine", eigm.BKT, "called 'bkt' already"),
        ("My model", None, "small letters"),
        ("mine", dict, r"extends eigm\.Model"),
    ],
)
def test_a_bad_registration_is_refused(fit, name, kind, message):
    with pytest.raises((ValueError, TypeError), match=message):
        eigm.register(name)(kind)


def changed(old, new):
    """The manual's model with a slip, under no name."""
    source, names = SOURCE.replace('@eigm.register("skill-elo")', ""), {"__name__": __name__}
    assert old in source
    exec(source.replace(old, new), names)
    return names["SkillElo"]()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('slots = ("skill",)', 'slots = ("skill")', "slots is a tuple"),
        ('slots = ("skill",)', 'slots = ("learner", "skill")', "slots is a tuple"),
        ('slots = ("skill",)', "", "not among its slots"),
        ('"rating_before"', '"correct"', "cannot call a column 'correct'"),
        ('link="positive"', 'link="log"', "the link of k"),
        (', dim="skill"', "", "needs dim="),
        ('dim="skill"', 'dim="item"', "needs labels"),
        ('"label")', '"labels")', "the input 'skill'"),
        ('{"p_correct": jax.nn.sigmoid(rating), "rating_before": rating}', "rating", "must return a dict"),
        ('{"rating": rating + ', '{"ratings": rating + ', "all that begin gave"),
    ],
)
def test_a_slip_is_named(old, new, message):
    with pytest.raises((ValueError, TypeError), match=message):
        changed(old, new).fit(sample_log()).trace(sample_log())


def test_a_whole_number_in_begin_does_not_cut_the_state():
    class Counting(eigm.Elo):
        def begin(self, values, row):
            return {"learner": {"rating": 0, "count": 0}}

    with pytest.raises(TypeError, match="makes 'rating' a fraction"):
        Counting().fit(sample_log())


def test_a_logit_in_place_of_a_chance_does_not_pass_as_converged():
    with pytest.warns(eigm.ConvergenceWarning):
        changed('"p_correct": jax.nn.sigmoid(rating)', '"p_correct": rating').fit(sample_log())


def test_an_input_may_be_named_like_a_role():
    log = eigm.read(sample_log().drop(columns="time"))
    rows = encode(log, {"time": Input("seconds", "number")}, Context())
    np.testing.assert_array_equal(rows["time"], log.column("seconds"))


def test_only_the_deviation_of_another_column_is_averaged_as_one():
    traced = {"a": 3.0, "a_sd": 4.0, "b_sd": 2.0}
    assert tracing.moments(traced) == traced | {"a_sd": 25.0}
    assert tracing.from_moments(tracing.moments(traced), np) == traced
