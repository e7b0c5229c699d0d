"""A tracker with a database: durable, shared, and with `trace`'s numbers. Each test runs on SQLite and PostgreSQL."""

import json
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import count

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sql

import eigm
from eigm.scoring import database
from tests import postgres
from tests.conftest import ROOT, new_labels
from tests.test_conformance import fitted
from tests.test_tracker import assert_same, live_log, one_by_one
from tests.variants import sample_log

pytestmark = new_labels
NUMBERS = count()


@pytest.fixture(scope="module")
def server():
    if not postgres.is_installed() and not os.environ.get("EIGM_NEEDS_POSTGRES"):
        pytest.skip("PostgreSQL's initdb is not on the path")
    with postgres.server() as folder:
        yield folder


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'tutor.db'}"
    return postgres.url(request.getfixturevalue("server"), f"test{next(NUMBERS)}")


def execute(url, *statements):
    with sql.create_engine(url, poolclass=sql.NullPool).begin() as connection:
        results = [connection.execute(each) for each in statements]
        return [row for result in results if result.returns_rows for row in result]


def assert_states_are_the_traces(tracker):
    log = tracker.log()
    assert_same(tracker.learners(), tracker.fit.learners(log).sort_index())
    for learner, expected in tracker.fit.skills(log).groupby("learner"):
        expected = expected.drop(columns="learner").set_index("skill")
        assert_same(tracker.skills(learner).loc[expected.index], expected)


def test_trackers_take_turns_and_give_the_numbers_of_trace(url):
    fit, frame = fitted("bkt"), live_log()
    expected, (one, other) = fit.trace(frame), (fit.tracker(store=url) for _ in range(2))
    assert_same(one_by_one(one, frame[:40]), expected[:40])
    assert_same(other.update(frame[40:90]), expected[40:90])
    row = frame.iloc[90].to_dict()
    assert one.predict(**row) == pytest.approx(expected["p_correct"].iloc[90])
    assert_same(one_by_one(one, frame[90:]), expected[90:])
    assert len(other.log()) == frame["correct"].notna().sum()
    assert_states_are_the_traces(other)
    in_memory = fit.tracker()
    one_by_one(in_memory, frame)
    assert other.state(row["learner"])["mastery"] == pytest.approx(in_memory.state(row["learner"])["mastery"])
    assert "nobody" not in one
    assert one.predict("nobody", skill="a") == in_memory.predict("nobody", skill="a")
    one.update("nobody", [None], skill="a")
    assert repr(one) == repr(in_memory)


@pytest.mark.parametrize("stored", [False, True])
def test_an_id_counts_once_for_each_learner(url, stored, tmp_path):
    tracker = fitted("bkt").tracker(store=url if stored else None)
    first, second = (tracker.update("ana", 1, skill="a", answer_id=number) for number in (1, 2))
    assert tracker.update("ana", 1, skill="a", answer_id="1") == first != second
    assert tracker.update("ben", 1, skill="a", answer_id=1) == first
    rows = tracker.update("ana", [1] * 5, skill="a", answer_id=[2, 3, 3, None, None])
    assert rows.iloc[0].to_dict() == second
    assert rows.iloc[1].equals(rows.iloc[2].rename(1))
    assert tracker.update("ana", 1, skill="a", answer_id=3) == rows.iloc[1].to_dict()
    assert tracker.state("ana")["answers"] == 5
    tracker.save(tmp_path / "tracker.eigm")
    assert eigm.load(tmp_path / "tracker.eigm").update("ana", 1, skill="a", answer_id=1) == first
    chosen_options = pd.DataFrame({"user_id": "cy", "correct": [1, 1], "skill": "a", "answer_id": 7})
    with pytest.warns(eigm.DataWarning, match="not taken as ids") if stored else nullcontext():
        assert tracker.update(chosen_options)["mastery"].nunique() == 2
    long = [2**62 + 1, 2**62 + 2, None]
    tracker.update(
        [{"learner": "di", "correct": 1, "skill": "a", "order": 1, "answer_id": each} for each in long]
    )
    tracker.update("di", [1, 1, 1], skill="a", answer_id=long)
    assert tracker.state("di")["answers"] == 4
    with pytest.raises(eigm.DataError, match="rounded"):
        tracker.update(pd.DataFrame({"learner": "di", "correct": 1, "skill": "a", "answer_id": long}))


@pytest.mark.parametrize("name", ["pfa", pytest.param("kt-irt-rich", marks=pytest.mark.slow)])
def test_a_newer_fit_replays_each_learner_when_they_are_met(url, name):
    frame = live_log().assign(answer_id=lambda own: own.index)
    older, learner = fitted("bkt").tracker(store=url), frame["learner"].iloc[0]
    older.update(frame[:60])
    one_by_one(older, frame[60:])
    newer, expected = fitted(name).tracker(store=url), fitted(name).tracker(frame)
    asked = {"skill": "a", "item": "Q01", "time": 30}
    assert newer.predict(learner, **asked) == pytest.approx(expected.predict(learner, **asked))
    fits = [fit for (fit,) in execute(url, sql.select(database.OWNERS.c.fit))]
    assert sorted(pd.Series(fits).value_counts()) == [1, 7]
    one_by_one(newer, frame)  # all of them again
    newer.update(learner, 0, **asked)
    assert len(newer.log()) == frame["correct"].notna().sum() + 1
    assert_states_are_the_traces(newer)
    assert_states_are_the_traces(older)


def test_the_log_is_fit_to_be_fitted(url):
    tracker = eigm.BKT().tracker(items=pd.DataFrame({"item": ["x", "y"], "skill": ["007", "b"]}), store=url)
    assert tracker.log().columns.tolist() == ["learner", "correct", "answer_id", "order"]
    times = [
        pd.Timestamp("2026-03-02 10:00", tz="CET"),
        "2026-03-01 09:00",
        np.datetime64("2026-03-01T09:00"),
    ]
    for time in times:  # late, and then alike
        tracker.update("7", np.True_, question_id="x", time=time, hints=np.int8(2))
    tracker.update([{"learner": "007", "correct": 0.5, "item": "y", "time": "2026-03-05", "hints": 1}])
    log = eigm.read(tracker.log())
    assert log.to_frame()[["learner", "correct", "item", "skill", "hints"]].to_numpy().tolist() == [
        *[["7", 1, "x", "007", 2]] * 3,
        ["007", 0.5, "y", "b", 1],
    ]
    assert np.round(24 * (log.time - log.time[1])).tolist() == [24, 0, 0, 87]


def test_a_history_is_not_taken_again_at_a_restart(url):
    for _ in range(2):
        tracker = fitted("bkt").tracker(sample_log(), store=url)
    assert len(tracker.log()) == len(sample_log())
    tracker.forget("L01")
    assert "L01" not in fitted("bkt").tracker(sample_log().sample(frac=1, random_state=0), store=url)
    longer = pd.concat([sample_log().query("learner != 'L01'"), sample_log()[:3].assign(learner="new")])
    assert fitted("bkt").tracker(longer, store=url).learners()["answers"].sum() == len(longer)


def test_answers_that_a_newer_fit_cannot_read_lock_nobody_out(url):
    older = fitted("bkt").tracker(store=url)
    for difficulty in ("hard", None, 1.5):
        older.update("ana", 1, skill="a", difficulty=difficulty, timestamp="12 s" if difficulty else 3)
    assert older.log()[["difficulty", "time", "unused_difficulty"]].count().tolist() == [1, 1, 1]
    newer, usual = fitted("elo").tracker(store=url), sample_log()["difficulty"].mean()
    with pytest.warns(eigm.DataWarning, match="cannot read all of a stored answer of 'ana'"):
        state = newer.state("ana")
    expected = fitted("elo").tracker().update("ana", [1] * 3, difficulty=[usual, usual, 1.5])
    assert state["ability"] == pytest.approx(expected["ability"].iloc[-1])


def test_a_fits_own_difficulty_does_not_come_back_as_a_known_one(url):
    fit = eigm.Elo().fit(sample_log().drop(columns="difficulty"))
    tracker = fit.tracker(store=url)
    best = tracker.recommend("ana", fit.params["items"]).iloc[0]
    tracker.update("ana", 1, **best)
    tracker.update("ana", [1], item=best["item"], difficulty=best["difficulty"])
    tracker.update("ana", 1, item="new", difficulty=0.5)
    np.testing.assert_equal(eigm.read(tracker.log()).difficulty, [np.nan, np.nan, 0.5])


def test_items_that_are_learned_are_shared_and_a_replay_leaves_them(url):
    frame = live_log().drop(columns=["difficulty", "time"])
    alone, one, other = (eigm.Elo().tracker(store=store) for store in (None, url, url))
    expected = one_by_one(alone, frame)
    assert_same(pd.concat([one_by_one(one, frame[:70]), other.update(frame[70:])]), expected)
    assert_same(one.items().sort_index(), alone.items().sort_index())
    newer = eigm.Elo(k=0.3).tracker(store=url)
    assert newer.learners()["answers"].sum() == frame["correct"].notna().sum()
    assert newer.items().empty
    longer_bank = eigm.Elo().tracker(items=["another"], store=url)
    assert_same(longer_bank.items().drop("another").sort_index(), alone.items().sort_index())


def test_a_longer_list_of_items_keeps_what_a_fits_tracker_learned(url):
    first = fitted("elo").tracker(items=["x"], learn_items=True, store=url)
    first.update("ana", 0, item="x")
    later = fitted("elo").tracker(items=["x", "y"], learn_items=True, store=url)
    assert later.items().loc["x"].tolist() == first.items().loc["x"].tolist()


def test_forget_removes_every_row(url, tmp_path):
    tracker = fitted("bkt").tracker(store=url)
    for learner in ("ana-forgotten", "ben"):
        tracker.update(learner, 1, item="Q01", answer_id="x")
    tracker.forget("ana-forgotten")
    tables = database.OWNERS, database.SLOTS, database.ANSWERS
    assert set(execute(url, *(sql.select(table.c.learner) for table in tables))) == {("ben",)}
    assert not [path for path in tmp_path.glob("tutor.db*") if b"ana-forgotten" in path.read_bytes()]
    assert tracker.update("ana-forgotten", 0, item="Q01", answer_id="x")["mastery"] < 0.9
    assert tracker.log()["correct"].tolist() == [1, 0]


def test_labels_stay_text(url):
    tracker = fitted("bkt").tracker(store=url)
    labels = ["'; drop table eigm_answers; --", '"%s" :name %(x)s ?', "Ana", "ana", "a_a", "\\", "😀" * 255]
    for label in labels:
        tracker.update(label, 1, skill=label * 20, item=label, answer_id=label, **{label: label})
    tracker.forget("%")
    assert tracker.learners().index.tolist() == sorted(labels)
    assert tracker.log()[["learner", "item", "answer_id"]].to_numpy().tolist() == [
        [each] * 3 for each in labels
    ]
    assert all(list(tracker.state(label)["mastery"]) == [label * 20] for label in labels)
    for bad, cause in [
        ({"learner": "x" * 256}, "limit of 255"),
        ({"answer_id": "x" * 256}, "limit of 255"),
        ({"learner": "a\0b"}, "NUL"),
        ({"skill": "a\0b"}, "NUL"),
        ({"learner": "\udc80"}, "undecodable"),
        ({"correct": [1, 2]}, "row 1"),
    ]:
        with pytest.raises(eigm.DataError, match=cause):
            tracker.update(**{"learner": "new", "correct": 1, "skill": "a"} | bad)
    assert len(tracker.log()) == len(tracker.learners()) == len(labels)


def test_what_cannot_be_a_store_is_refused(url, tmp_path):
    fit = fitted("bkt")
    with pytest.raises(eigm.DataError, match="needs the answers"):
        fit.tracker(store=url).restore(fit.tracker().state("ana"))
    execute(url, database.VERSIONS.update().values(version=99))
    with pytest.raises(eigm.DataError, match="newer eigm"):
        fit.tracker(store=url)
    with pytest.raises(ValueError, match="store="):
        fit.tracker().log()


def test_a_store_that_cannot_be_opened_is_named_and_left_alone(tmp_path):
    (path := tmp_path / "answers.csv").write_text(text := "learner,correct\n" * 100)
    for store in (path, tmp_path / "no folder" / "tutor.db", f"postgresql://me:secret@/x?host={tmp_path}"):
        with pytest.raises(eigm.DataError, match="cannot open the store") as caught:
            fitted("bkt").tracker(store=store)
        assert "secret" not in str(caught.value)
    assert path.read_text() == text
    with pytest.raises(ValueError, match="SQLAlchemy URL"):
        fitted("bkt").tracker(store="nosuch://x")


def test_a_store_of_version_1_opens(tmp_path):
    with sqlite3.connect(path := tmp_path / "tutor.db") as connection:
        connection.executescript((ROOT / "tests" / "saved" / "format-2" / "store.sql").read_text())
    connection.close()
    tracker = fitted("bkt").tracker(store=path)
    assert tracker.log()["answer_id"].tolist() == ["1", "2", "3"]
    assert_states_are_the_traces(tracker)


def test_threads_with_trackers_of_their_own_meet_new_learners_at_once(url):
    def work(number):
        tracker, learners = fitted("bkt").tracker(store=url), [f"L{n}" for n in range(10)]
        for learner in learners:
            tracker.update(learner, number % 2, skill="a")
        tracker.update([each + " too" for each in learners[:: (-1) ** number]], [1] * 10, skill="b")

    fitted("bkt").tracker()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    tracker = fitted("bkt").tracker(store=url)
    assert tracker.learners()["answers"].tolist() == [4] * 20
    assert_states_are_the_traces(tracker)


def test_a_tracker_outlives_a_crash_of_its_server(server):
    tracker = fitted("bkt").tracker(store=postgres.url(server, "crash"))
    tracker.update("ana", 1, skill="a")
    postgres.control(server, "restart")
    tracker.update("ana", 1, skill="a")
    assert tracker.state("ana")["answers"] == 2


WORKER = """
import json, sys, eigm

tracker, worker = eigm.load(sys.argv[1]).tracker(store=sys.argv[2]), int(sys.argv[3])
print("ready", flush=True)
input()
for n in range(int(sys.argv[4])):
    # Each fourth answer is sent by every worker.
    answer_id = f"{worker if n % 4 else 'all'}-{n}"
    row = tracker.update(f"L{n % 3}", int(n % 5 < 3), item=f"Q0{1 + n % 7}", answer_id=answer_id)
    print(json.dumps([answer_id, row]), flush=True)
"""


@pytest.mark.slow
def test_four_processes_share_learners_while_one_is_killed(url, tmp_path):
    fit = fitted("kt-irt")
    fit.save(path := tmp_path / "fit.eigm")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen([sys.executable, "-c", WORKER, path, url, str(n), "120" if n else "99999"], **pipes)
        for n in range(4)
    ]
    assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 4
    for worker in workers:
        print(file=worker.stdin, flush=True)
    lines = [workers[0].stdout.readline() for _ in range(40)]
    workers[0].kill()
    for worker in workers:
        with worker:
            lines += [line for line in worker.stdout if line.endswith("\n")]
    assert [worker.returncode for worker in workers] == [-9, 0, 0, 0]

    tracker = fit.tracker(store=url)
    log = tracker.log().set_index("answer_id")
    ids, rows = zip(*map(json.loads, lines), strict=True)
    assert log.index.is_unique
    assert len(set(log.index) - set(ids)) <= 1  # the killed worker's last, if it was never acknowledged
    assert_same(pd.DataFrame(rows), fit.trace(log).loc[list(ids)].reset_index(drop=True))
    assert_states_are_the_traces(tracker)


FORKING = """
import multiprocessing, signal, sys, warnings, eigm, pandas as pd

warnings.simplefilter("ignore")
fit = eigm.load(sys.argv[1])

def early(_):
    return fit.tracker().predict("ana", item="Q01")

def work(number):
    signal.alarm(120)
    for n in range(20):
        tracker.update("ana", n % 2, item="Q01")
    assert len(tracker.recommend("ana", fit.params["items"], goal="information")) == len(fit.params["items"])
    assert len(fit.tracker().update("ben", [1] * 2100, item="Q01")) == 2100
    for call in (eigm.Elo().tracker, lambda: fit.trace(tracker.log()), lambda: eigm.BKT().fit(tracker.log())):
        try:
            call()
        except RuntimeError as error:
            assert "spawn" in str(error)
        else:
            return "it ran"
    return tracker.skills("ana").loc["b", "answers"] >= 20

with multiprocessing.get_context("fork").Pool(1) as pool:
    [p] = pool.map(early, [0])  # JAX has not started yet
tracker = fit.tracker(store=sys.argv[2])
assert tracker.update("ana", 1, item="Q01")["p_correct"] == p
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map_async(work, range(2), 1).get(150) == [True, True]
assert tracker.state("ana")["answers"] == 41
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_forked_workers_track_and_refuse_at_once_what_would_hang(url, tmp_path):
    fit = fitted("kt-irt")
    fit.save(path := tmp_path / "fit.eigm")
    subprocess.run([sys.executable, "-c", FORKING, path, url], check=True, timeout=300)
    assert_states_are_the_traces(fit.tracker(store=url))


@pytest.mark.slow
def test_the_example_tutor(tmp_path):
    command = [sys.executable, "-W", "error::UserWarning", ROOT / "examples" / "tutor.py", tmp_path]
    days = subprocess.check_output(command, text=True).splitlines()[:3]
    mastered = [json.loads(day[day.index("{") :].replace("'", '"')).get("mastered", 0) for day in days]
    assert mastered[0] < mastered[2]
    log = eigm.load(tmp_path / "fit.eigm").tracker(store=tmp_path / "tutor.db").log()
    assert not log.duplicated(["learner", "item"]).any()
    assert log["item"].nunique() > 30
