"""The tracker gives `trace`'s numbers, whatever the model, the route, the threads or the interruptions."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import eigm
from eigm.models.load import load_fit
from eigm.models.registry import MODELS
from eigm.scoring import live_step as steps
from eigm.scoring import slots
from tests.conftest import ROOT, new_labels
from tests.test_conformance import fitted
from tests.variants import VARIANTS, sample_log

pytestmark = new_labels

QUICK = ("bkt", "elo", "pfa", "elo-growth")
every_model = pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in QUICK else pytest.mark.slow) for n in [*MODELS, *VARIANTS]]
)


@cache
def live_log():
    """Learners in turn, with blanks, partial credit, and labels that no fit has seen."""
    frame = sample_log().sort_values("order", kind="stable")
    frame = frame[frame["learner"].isin(frame["learner"].unique()[:8])]
    number = np.arange(len(frame))
    return frame.assign(
        correct=frame["correct"].mask(number % 7 == 0).mask(number % 11 == 3, 0.3),
        item=frame["item"].mask(number % 5 == 1, "new item"),
        skill=frame["skill"].mask(number % 9 == 2, "new~~a").mask(number % 13 == 4, ""),
    )


def one_by_one(tracker, frame):
    return pd.DataFrame([tracker.update(**row) for row in frame.to_dict("records")], frame.index)


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, atol=1e-8, rtol=0)


@every_model
def test_every_route_gives_the_numbers_of_trace(name, monkeypatch):
    fit, frame = fitted(name), live_log()
    expected, tracker = fit.trace(frame), fit.tracker()
    for row, traced in zip(frame.to_dict("records"), expected.to_dict("records"), strict=True):
        assert tracker.predict(**row) == pytest.approx(traced["p_correct"], abs=1e-8)
        assert tracker.update(**row) == pytest.approx(traced, abs=1e-8)

    ranked = tracker.recommend(row["learner"], [row])
    assert ranked["p_correct"].item() == pytest.approx(tracker.predict(**row), abs=1e-8)

    early, middle, late = frame[:50], frame[50:100], frame[100:]
    assert_same(fit.tracker(early).update(frame[50:]), expected[50:])
    monkeypatch.setattr(slots, "FEWEST_SCANNED", 1)
    scanned = fit.tracker(early)
    assert_same(scanned.update(middle), expected[50:100])
    moved = fit.tracker()
    for learner in frame["learner"].unique():
        moved.restore(json.dumps(scanned.state(learner), allow_nan=False))
    assert_same(one_by_one(moved, late), expected[100:])
    for own in (tracker, moved):
        shown = own.learners().sort_index()
        assert_same(shown, fit.learners(frame[frame["correct"].notna()]).sort_index()[shown.columns])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::eigm.ConvergenceWarning")
@pytest.mark.parametrize("model", [eigm.KTIRT, eigm.PFA])
def test_a_bayesian_fit_averages_the_draws_that_trace_does(model, monkeypatch):
    fit = model().fit(sample_log(), eigm.NUTS(chains=2, warmup=40, draws=40))
    expected = fit.trace(live_log())
    assert_same(one_by_one(fit.tracker(), live_log()), expected)
    monkeypatch.setattr(slots, "FEWEST_SCANNED", 1)
    assert_same(fit.tracker().update(live_log()), expected)


def test_several_draws_and_arrays_too_long_to_build_in(monkeypatch):
    monkeypatch.setattr(steps, "LARGEST_BUILT_IN", 8)
    fit = fitted("bkt")
    fit = replace(fit, draws={name: np.concatenate([each, 0.8 * each]) for name, each in fit.draws.items()})
    assert_same(one_by_one(fit.tracker(), live_log()), fit.trace(live_log()))


def test_logits_that_overflow_an_exponential():
    fit = eigm.Elo(k=5000.0).fit(sample_log())
    frame = pd.DataFrame({"learner": "a", "correct": [0, 0, 1, 1], "difficulty": 0.0})
    tracker = fit.tracker()
    assert_same(one_by_one(tracker, frame), fit.trace(frame))


@pytest.mark.slow
def test_the_time_is_dates_or_plain_numbers_as_in_the_fit(tmp_path):
    frame = sample_log()
    eigm.DynamicRasch(clock="time").fit(frame.assign(time=pd.to_datetime(frame["time"], unit="D"))).save(
        tmp_path / "dated.eigm"
    )
    dated, numbered = eigm.load(tmp_path / "dated.eigm"), fitted("dynamic-rasch by time")
    answer = {"learner": "a", "correct": 1, "item": "Q01", "difficulty": 0}
    for fit, own, other in [
        (dated, "2026-01-01", 1_767_225_600),
        (numbered, "4", pd.Timestamp("2026-01-02")),
    ]:
        tracker, wrong = fit.tracker(), answer | {"time": other}
        tracker.update(**answer, time=own)
        for call in (
            partial(tracker.update, **wrong),
            partial(tracker.update, [wrong]),
            partial(fit.trace, pd.DataFrame([wrong])),
        ):
            with pytest.raises(eigm.DataError, match=r"time is dates in .* and numbers in"):
                call()
        assert tracker.state("a")["answers"] == 1
    assert len(fitted("elo").trace(frame.assign(time="2026-01-01"))) == len(frame)  # it reads no time


def test_one_right_answer_by_hand():
    fit = eigm.BKT(prior=0.3, learn=0.1, guess=0.2, slip=0.1).fit(sample_log())
    tracker = fit.tracker()
    row = tracker.update("ana", correct=1, skill="a")
    assert [row[name] for name in ("p_correct", "mastery_before", "mastery")] == pytest.approx(
        [0.41, 0.3, 0.692683]
    )
    assert tracker.state("ana")["mastery"] == {"a": row["mastery"]}
    assert (tracker.state("ana")["answers"], tracker.state("ben")["answers"]) == (1, 0)
    assert ("ana" in tracker, "ben" in tracker) == (True, False)
    tracker.forget("ana")
    assert tracker.update("ana", correct="right", skill="a") == row


def test_state_shows_what_learners_shows():
    fit, frame = fitted("elo-growth"), sample_log()
    tracker = fit.tracker(frame)
    for learner, row in fit.learners(frame).iterrows():
        state = tracker.state(learner)
        assert (state["answers"], state["ability"]) == (row["answers"], pytest.approx(row["ability"]))
    assert tracker.state("nobody")["ability"] == fit.params["curve"]["mean"].iloc[0]


def test_labels_and_keywords_are_read_as_in_a_log():
    tracker = fitted("bkt").tracker()
    for learner in ("007", 7, 7.0, " 7", "NA"):
        tracker.update(learner, 1, Skill_Name="b ~~a")
    assert [tracker.state(learner)["answers"] for learner in ("007", "7", "NA")] == [1, 3, 1]
    assert list(tracker.state("7")["mastery"]) == ["a~~b"]
    for skill in (1, True, 1.0):  # equal as keys, but not as labels
        tracker.update("b", 1, skill=skill)
    assert list(tracker.state("b")["mastery"]) == ["1", "True"]


@pytest.mark.slow
def test_a_feature_may_be_spelled_true_or_false():
    fit, frame = fitted("bkt with features"), live_log()[:6].assign(seconds=["True", " false"] * 3)
    assert_same(one_by_one(fit.tracker(), frame), fit.trace(frame.assign(seconds=[1, 0] * 3)))


def test_the_forms_of_a_batch():
    fit, frame = fitted("pfa"), live_log().reset_index(drop=True)
    expected = fit.trace(frame)
    assert_same(fit.tracker().update(frame.to_dict("records")), expected)
    assert_same(fit.tracker().update(**frame.to_dict("list")), expected)
    assert fit.tracker(frame[:0]).update([]).shape == (0, 2)
    train, test = eigm.read(frame).split(by="time")
    assert_same(fit.tracker().update(test), fit.trace(test))
    assert_same(fit.tracker(train).update(test), fit.trace(test))  # the history that both hold counts once


def test_an_answer_with_very_many_skills():
    skills = ["a", "~~".join(["a", "b", *map(str, range(9))]), "3~~b"]
    frame = pd.DataFrame({"learner": "u", "correct": [1, 0, 1], "skill": skills})
    assert_same(one_by_one(fitted("pfa").tracker(), frame), fitted("pfa").trace(frame))
    assert_same(fitted("pfa").tracker().update(frame), fitted("pfa").trace(frame))


def test_recommend_ranks_by_distance_from_the_target():
    tracker = fitted("elo").tracker(sample_log())
    learner = sample_log()["learner"].iloc[0]
    before, bank = tracker.state(learner), {f"q{n}": n / 2 for n in range(-8, 8)}
    p = {item: tracker.predict(learner, difficulty=difficulty) for item, difficulty in bank.items()}
    table = pd.Series(bank, name="difficulty").rename_axis("item").to_frame()
    for candidates in (bank, table, table["difficulty"], table.reset_index().to_dict("records")):
        ranked = tracker.recommend(learner, candidates, target=0.6)
        assert ranked["item"].tolist() == sorted(bank, key=lambda item: abs(p[item] - 0.6))
        assert ranked["p_correct"].tolist() == [p[item] for item in ranked["item"]]
    assert tracker.recommend(learner, []).empty
    assert tracker.state(learner) == before
    with pytest.raises(ValueError, match="target"):
        tracker.recommend(learner, bank, target=75)
    with pytest.raises(eigm.DataError, match="difficulty"):
        tracker.recommend(learner, list(bank))


def test_columns_that_the_model_does_not_read_are_ignored():
    tracker, unread = (
        fitted("bkt").tracker(),
        {"difficulty": "easy", "time": "2 min", "question_id": 1, "question": "?"},
    )
    ranked = tracker.recommend("ana", pd.DataFrame({"skill": ["a"], **unread}))
    p = tracker.predict("ana", skill="a")
    assert ranked.to_dict("records") == [{"skill": "a", **unread, "p_correct": p}]
    assert tracker.predict("ana", skill="a", **unread) == p
    with pytest.raises(eigm.DataError, match="'kc', 'topic' could each be the skill; rename"):
        tracker.recommend("ana", [{"kc": "a", "topic": "b"}])


@pytest.mark.parametrize(
    "features", [None, pytest.param({"emission": ["item_successes"]}, marks=pytest.mark.slow)]
)
def test_recommend_takes_bare_skills(features):
    fit = eigm.BKT(features=features).fit(sample_log().drop(columns="item")) if features else fitted("bkt")
    tracker = fit.tracker()
    ranked = tracker.recommend("ana", ["a", "b", "c"], target=1, order=7)
    assert ranked["skill"].tolist() == sorted("abc", key=lambda skill: -tracker.predict("ana", skill=skill))
    assert tracker.recommend("ana", ["Q01"], skill="a")["item"].tolist() == ["Q01"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"correct": 2}, "not an outcome"),
        ({"correct": -1}, "not an outcome"),
        ({"correct": "maybe"}, "not an outcome"),
        ({"learner": " "}, "names no learner"),
        ({"learner": None}, "names no learner"),
        ({"learner": ["a", "b"]}, "one label"),
        ({"difficulty": None}, "blank"),
        ({"difficulty": np.inf}, "finite"),
        ({"difficulty": [1, 2]}, "finite"),
        ({"difficulty": 1650}, "logits"),
        ({"correct": [1, 0, 3]}, "row 2"),
        ({"correct": [1, 0], "difficulty": [0, None]}, "row 1"),
    ],
)
def test_a_rejected_update_changes_nothing(arguments, cause):
    tracker, good = fitted("elo").tracker(), {"learner": "ana", "correct": 1, "difficulty": 0.3}
    tracker.update(**good)
    before = tracker.state("ana"), repr(tracker)
    with pytest.raises(eigm.DataError, match=cause):
        tracker.update(**good | arguments)
    assert (tracker.state("ana"), repr(tracker)) == before


@pytest.mark.parametrize("correct", [1, [1, 0]])
def test_a_result_that_is_not_finite_is_not_kept(correct):
    fit = fitted("elo")
    tracker = replace(fit, draws=fit.draws | {"k": np.array([np.inf])}).tracker()
    with pytest.raises(eigm.DataError, match="not finite"):
        tracker.update("ana", correct, difficulty=0)
    assert "ana" not in tracker


def test_missing_and_misspelt_keywords_are_named():
    tracker = fitted("bkt").tracker()
    with pytest.raises(eigm.DataError, match="skill= is missing"):
        tracker.predict("ana")
    with pytest.raises(eigm.DataError, match="reads skill=, not skil="):
        tracker.predict("ana", skil="a")
    with pytest.raises(TypeError, match="correct="):
        tracker.update("ana", skill="a")
    with pytest.raises(ValueError, match="rates items"):
        fitted("bkt").tracker(learn_items=True)


def test_a_column_that_only_resembles_one_of_the_models_is_ignored():
    frame = pd.read_csv(ROOT / "examples" / "mastery.csv")[:40].assign(item_type="open", skill_level=2)
    for tracker in (fitted("elo").tracker(learn_items=True), eigm.Elo().tracker()):
        assert len(one_by_one(tracker, frame)) == 40
        with pytest.raises(eigm.DataError, match="not dificulty="):
            tracker.update("ana", 1, item="Q01", dificulty=0.5)


@pytest.mark.parametrize("name", ["bkt", "elo", pytest.param("kt-irt", marks=pytest.mark.slow)])
def test_an_item_implies_its_skill_and_difficulty(name):
    fit, frame = fitted(name), sample_log()[:60]
    expected, bare = fit.trace(frame), frame[["learner", "correct", "item"]]
    assert_same(one_by_one(fit.tracker(), bare), expected)
    assert_same(fit.tracker().update(bare), expected)
    assert_same(fit.trace(frame.drop(columns="skill")), expected)


def test_an_item_that_implies_no_skill_is_named():
    frame = sample_log()
    frame.loc[frame.index[frame["item"] == "Q01"][::2], "skill"] = "c"
    fit = eigm.BKT().fit(frame)
    tracker = fit.tracker()
    for correct in (1, [1]):
        with pytest.raises(eigm.DataError, match="'Q01' was met under the skills"):
            tracker.update("ana", correct, item="Q01")
    with pytest.raises(eigm.DataError, match="'other' is new to the fit, so its skill"):
        tracker.update("ana", [1, 1], item=["Q02", "other"])
    ranked = tracker.recommend("ana", fit.params["items"])
    assert sorted(ranked[ranked["item"] == "Q01"]["skill"]) == ["b", "c"]


WITHOUT_A_PLATFORM = """
import sys, eigm
for tracker in (eigm.load(sys.argv[1]), eigm.Rasch().tracker()):
    tracker.update("ana", [1] * 2100, item="Q01")
    print(tracker.update("ana", 1, item="Q01")["p_correct"], tracker.skills("ana"), tracker.recommend("ana", ["Q01"]))
"""


def test_a_tracker_starts_none_of_jaxs_platforms(saved):
    environment = os.environ | {"JAX_PLATFORMS": "none-such"}  # so that starting any would fail
    subprocess.run(
        [sys.executable, "-c", WITHOUT_A_PLATFORM, saved], check=True, env=environment, stdout=subprocess.PIPE
    )


def test_threads_lose_no_update(tmp_path):
    fit, frame = fitted("bkt"), live_log()
    tracker, alone = fit.tracker(), fit.tracker()

    def work(own):
        for _ in range(50):
            tracker.update("everyone", 1, skill="a")
        tracker.save(tmp_path / "tracker.eigm")
        return one_by_one(tracker, own)

    with ThreadPoolExecutor(8) as pool:
        traced = pd.concat(pool.map(work, [own for _, own in frame.groupby("learner")]))
    assert_same(traced.loc[frame.index], fit.trace(frame))
    alone.update("everyone", [1] * 400, skill="a")
    assert tracker.state("everyone") == alone.state("everyone")
    assert "everyone" in eigm.load(tmp_path / "tracker.eigm")


def test_neither_new_labels_nor_a_long_history_compile_or_keep_more(caplog):
    tracker = fitted("pfa").tracker()
    tracker.update("ana", 1, skill="a")
    size = len(json.dumps(tracker.state("ana")["slots"]))
    with jax.log_compiles():
        for number in range(10_000):
            tracker.update("ana", number % 2, skill="a")
        tracker.update("new", 0.5, skill="x~~y~~z", item="new")
        tracker.recommend("newer", ["p", "q~~r"])
    assert not caplog.records
    assert len(json.dumps(tracker.state("ana")["slots"])) == size


def test_a_state_belongs_to_its_fit(tmp_path):
    fit = fitted("elo")
    tracker = fit.tracker(sample_log())
    state = tracker.state(sample_log()["learner"].iloc[0])
    fit.save(tmp_path / "fit.eigm")
    same = eigm.load(tmp_path / "fit.eigm").tracker()
    same.restore(json.dumps(state, sort_keys=True))
    assert same.state(state["learner"]) == state
    with pytest.raises(eigm.OtherFitError, match="another fit"):
        eigm.Elo(k=0.3).fit(sample_log()).tracker().restore(state)


@given(st.data())
def test_a_damaged_state_is_refused_or_unharmed(data):
    tracker = fitted("bkt").tracker()
    tracker.update("ana", 1, skill="a")
    before = tracker.state("ana")
    text = json.dumps(before)
    at = data.draw(st.integers(text.index('"answers"'), len(text) - 1))
    damaged = text[:at] + data.draw(st.sampled_from(["", "0", "A", '"', "{"])) + text[at + 1 :]
    with suppress(eigm.DataError):
        tracker.restore(damaged)
    assert tracker.state("ana") == before


@pytest.mark.parametrize("state", [None, 3, "[]", "{}", b"\xff", {"learner": "ana"}])
def test_what_is_no_state_is_refused(state):
    with pytest.raises(eigm.DataError):
        fitted("bkt").tracker().restore(state)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "tracker.eigm"
    fitted("bkt").tracker(live_log()[:80]).save(path)
    return path


def test_a_saved_tracker_goes_on_in_a_new_process(saved, tmp_path):
    live_log()[80:].to_pickle(tmp_path / "rest.pkl")
    script = (
        "import sys, eigm, pandas as pd; tracker = eigm.load(sys.argv[1]); rest = pd.read_pickle(sys.argv[2]);"
        "pd.DataFrame([tracker.update(**row) for row in rest.to_dict('records')], rest.index).to_pickle(sys.argv[2])"
    )
    subprocess.run([sys.executable, "-c", script, saved, tmp_path / "rest.pkl"], check=True)
    unbroken = one_by_one(fitted("bkt").tracker(), live_log())[80:]
    pd.testing.assert_frame_equal(pd.read_pickle(tmp_path / "rest.pkl"), unbroken, check_exact=True)
    assert load_fit(saved).summary() == fitted("bkt").summary()


def test_an_empty_tracker_saves(tmp_path):
    fitted("pfa").tracker().save(tmp_path / "empty.eigm")
    assert repr(eigm.load(tmp_path / "empty.eigm")) == "Tracker of 0 learners under PFA()"


@given(st.data())
def test_a_damaged_file_is_refused_or_unharmed(saved, data):
    raw = bytearray(saved.read_bytes())
    at = data.draw(st.integers(0, len(raw) - 1))
    raw[at] ^= data.draw(st.integers(1, 255))
    damaged = saved.with_name("damaged.eigm")
    damaged.write_bytes(raw[: at if data.draw(st.booleans()) else None])
    try:
        loaded = eigm.load(damaged)
    except eigm.DataError:
        return
    assert_same(loaded.update(live_log()[80:]), fitted("bkt").trace(live_log())[80:])


KILLED_WHILE_SAVING = """
import sys, time, numpy, eigm

tracker = eigm.load(sys.argv[1])
tracker.update("late", 1, skill="a")
write_array, written = numpy.lib.format.write_array, []

def stall(stream, array, **options):
    write_array(stream, array, **options)
    written.append(array)
    if len(written) == 10:
        print("midway", flush=True)
        time.sleep(60)

numpy.lib.format.write_array = stall
tracker.save(sys.argv[1])
"""


def test_a_process_killed_while_saving_leaves_the_earlier_file_whole(saved, tmp_path):
    path = tmp_path / "tracker.eigm"
    path.write_bytes(saved.read_bytes())
    with subprocess.Popen([sys.executable, "-c", KILLED_WHILE_SAVING, path], stdout=subprocess.PIPE) as child:
        reached = child.stdout.readline()
        child.kill()
    assert reached.strip() == b"midway"
    assert path.read_bytes() == saved.read_bytes()
    assert "late" not in eigm.load(path)


def test_slips_are_read_as_meant_or_refused():
    fit = eigm.Elo().fit(sample_log().drop(columns="difficulty"))
    tracker, expected = fit.tracker(), fit.tracker().update("a", correct=[1, 0], item=["Q01", "Q02"])
    unaligned = tracker.update("a", correct=pd.Series([1, 0], [5, 6]), item=pd.Series(["Q01", "Q02"]))
    pd.testing.assert_frame_equal(unaligned, expected)
    pd.testing.assert_frame_equal(tracker.update({"learner": "b", "correct": 1, "item": "Q01"}), expected[:1])
    assert tracker.recommend("c", pd.Series({"hard": 9.0, "fair": 0.0}))["item"].tolist() == ["fair", "hard"]
    for call, cause in [
        (lambda: tracker.predict("a"), "item= is missing"),
        (lambda: tracker.update("a", correct=[1]), "no item column"),
        (lambda: tracker.update("a", correct=[1, 0], item=["Q01"]), "lengths differ"),
        (lambda: fit.tracker(learn_items=True).update("a", correct=1, item=None), "item= is blank"),
    ]:
        with pytest.raises(eigm.DataError, match=cause):
            call()
