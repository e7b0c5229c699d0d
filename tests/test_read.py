"""Roles, labels, outcomes, order and item banks, from tables in memory."""

import datetime as dt
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import eigm
from eigm import DataError
from eigm.data import threads
from eigm.data.columns import cells


def table(**columns):
    size = len(next(iter(columns.values())))
    return pd.DataFrame({"learner": ["ana"] * size, "correct": [1] * size} | columns)


def test_roles_go_by_their_own_name_then_a_usual_one_in_any_case():
    frame = pd.DataFrame({"User ID": [1], " CORRECT": [1], "score": [17], "problem_id": [4], "email": ["x"]})
    log = eigm.read(frame)
    assert log.roles == {"learner": "User ID", "correct": " CORRECT", "item": "problem_id"}
    assert log.to_frame().columns.tolist() == ["learner", "correct", "item", "score", "email"]
    assert eigm.read(frame, learner="EMAIL", item="").roles == {"learner": "email", "correct": " CORRECT"}


@pytest.mark.parametrize(
    ("columns", "named", "message"),
    [
        (["student", "user", "correct"], {}, r"'student', 'user' could each be the learner.*--learner"),
        (["learner", "correct", "correct"], {}, "2 columns are called 'correct'"),
        (["learner", "item"], {}, "there are no outcomes.*--correct"),
        (["who", "correct"], {}, "no column for 'learner' among who, correct"),
        (["learner", "correct"], {"skill": "topic"}, "no column 'topic' for the skill"),
    ],
)
def test_a_missing_or_doubtful_column_is_named(columns, named, message):
    with pytest.raises(DataError, match=message):
        eigm.read(pd.DataFrame(1, range(2), columns), **named)


@pytest.mark.parametrize("option", [{"scale": "rating"}, {"attempts": "last"}, {"decimal": ";"}])
def test_an_unknown_choice_is_refused(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} is"):
        eigm.read(table(item=[1]), **option)


def test_a_log_is_read_once():
    log = eigm.read(table(item=["q"]))
    assert eigm.read(log) is log
    with pytest.raises(ValueError, match="read already"):
        eigm.read(log, attempts="all")


def test_a_role_may_be_on_the_index():
    frame = table(learner=["ana", "ben"]).set_index("learner")
    assert eigm.read(frame).learner.names.tolist() == ["ana", "ben"]


def test_labels_are_text_and_never_patterns():
    log = eigm.read(table(learner=["007", "7", "NA", "7 "], skill=["a(b", "C++", "x.y", "xzy"]))
    assert log.learner.names.tolist() == ["007", "7", "NA"]
    assert log.skill.names.tolist() == ["a(b", "C++", "x.y", "xzy"]


def test_one_label_may_be_spelled_in_several_ways():
    log = eigm.read(table(item=[7.0, np.nan, 7, 7], skill=["b~~é", None, "e\u0301 ~~b~~b", ""]))
    assert log.item.text().tolist() == ["7", "", "7", "7"]
    assert log.skill.text().tolist() == ["b~~é", "", "b~~é", ""]


def test_a_no_break_space_is_a_space():
    assert eigm.read(table(item=["a b", "a\xa0b"])).item.names.tolist() == ["a b"]


def test_outcomes_are_numbers_words_shares_or_blank():
    spelled = [1, "0", " Yes", "INCORRECT", True, "draw", 0.7, "0,25", "50%", None, "", "NA"]
    expected = [1, 0, 1, 0, 1, 0.5, 0.7, 0.25, 0.5, np.nan, np.nan, np.nan]
    np.testing.assert_array_equal(eigm.read(table(correct=spelled)).correct, expected)
    np.testing.assert_array_equal([cells.outcome(cell) for cell in spelled], expected)


@pytest.mark.parametrize("bad", [2, -1, "maybe", np.inf, "1_0", [1]])
def test_any_other_outcome_names_its_row(bad):
    with pytest.raises(DataError, match=r"row b, column 'correct': .* is not an outcome"):
        eigm.read(table(correct=[0.7, bad, 1]).set_axis(list("abc")))


def test_one_of_two_words_can_be_the_right_one():
    frame = table(correct=["Severe", "mild", "", "severe"])
    np.testing.assert_array_equal(eigm.read(frame, right="severe").correct, [1, 0, np.nan, 1])
    with pytest.raises(DataError, match="'severe', 'mild'"):
        eigm.read(frame, right="sever")


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (table(learner=["ana", None]), "row 1, column 'learner': a blank names no learner"),
        (table(order=[1, None]), "row 1, column 'order': a blank cannot be put in order"),
        (table(time=["2026-01-01", "soon", "2026-01-02"]), "row 1, column 'time': 'soon' is unreadable"),
        (table(time=["1", "2", "2026-01-02"]), "row 2, column 'time'"),
        (table(time=["10:30", "10:45"]), "row 0, column 'time'"),
        (table(time=["31/02/2026"]), "row 0, column 'time'"),
        (table(time=["13/01/2026", "01/13/2026"]), "day first in '13/01/2026' and the month first"),
        (table(difficulty=["0.5", "1,5", "2.5"]), "row 1, column 'difficulty'"),
        (table(difficulty=[1450, 1600]), 'scale="elo"'),
        (table(skill=[["a"], ["b"]]), "holds lists"),
        (table(item=[]), "no rows"),
    ],
)
def test_bad_cells_are_named(frame, message):
    with pytest.raises(DataError, match=message):
        eigm.read(frame)


def test_rating_points_become_logits():
    log = eigm.read(table(difficulty=[1500, 1900, None]), scale="elo")
    np.testing.assert_allclose(log.difficulty, [0, np.log(10), np.nan])


@pytest.mark.parametrize(
    "moment",
    [
        "2024-01-31 13:05",
        "2024-01-31T14:05:00.0+01:00",
        "2024-01-31T13:05:00Z",
        "2024/01/31 13:05 UTC",
        "31/01/2024 13:05",
        "1/31/24 1:05 PM",
        "31.01.2024 13:05:00",
        "31-Jan-24 13:05",
        "31 January 2024  1:05 PM",
        "Wednesday, 31 January 2024, 1:05\u202fp.m.",
        "Jan 31st, 2024 at 08:05 -0500",
        dt.datetime(2024, 1, 31, 13, 5),
        pd.Timestamp("2024-01-31 14:05", tz="Europe/Paris"),
        np.datetime64("2024-01-31T13:05"),
    ],
)
def test_a_moment_is_the_same_number_of_days_however_it_is_spelled(moment):
    days = (19_753 * 1440 + 13 * 60 + 5) / 1440
    assert cells.time(moment) == cells.times(pd.Series([moment]))[0] == pytest.approx(days, abs=1e-9)
    np.testing.assert_array_equal(cells.times(pd.Series([None, moment])), [np.nan, cells.time(moment)])


def test_other_times():
    assert [cells.time(each) for each in (3, "2.5", dt.timedelta(hours=36), "1970-02")] == [3, 2.5, 1.5, 31]
    assert [cells.time(f"2 Jan 1970 12:00 {half}") for half in ("AM", "PM")] == [1, 1.5]
    assert np.isnan([cells.time(each) for each in (None, "", pd.NaT)]).all()
    with pytest.raises(ValueError, match="'soon' is not a number or a date"):
        cells.time("soon")


def test_day_or_month_first_is_never_guessed():
    frame = table(time=["01/02/1970", "02/01/1970"])
    with pytest.raises(DataError, match=r"'01/02/1970' could have the day or the month first.*--dayfirst"):
        eigm.read(frame)
    assert eigm.read(frame, dayfirst=True).to_frame()["time"].tolist() == [31, 1]
    assert eigm.read(frame, dayfirst=False).to_frame()["time"].tolist() == [1, 31]
    assert eigm.read(table(time=["01/02/1970", "01/13/1970"])).time.tolist() == [1, 12]


def test_a_column_shows_its_own_decimal_mark():
    assert cells.numbers(pd.Series(["1,234", "0,5", "1.000,5", "\u22122"])).tolist() == [
        1.234,
        0.5,
        1000.5,
        -2,
    ]
    assert cells.numbers(pd.Series(["1,234", "0.5", "1 000"])).tolist() == [1234, 0.5, 1000]
    with pytest.raises(DataError, match="'1,234' could mark decimals or thousands"):
        cells.numbers(pd.Series(["1,234", "12"]))


ROWS = st.lists(
    st.tuples(st.sampled_from("abc"), st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=20
)


@given(ROWS, st.sampled_from([(), ("time",), ("order",), ("order", "time")]))
def test_answers_sort_by_order_then_time_and_ties_keep_their_place(rows, keys):
    frame = pd.DataFrame(rows, columns=["learner", "order", "time"]).assign(correct=1, item=range(len(rows)))
    frame = frame[["learner", "correct", "item", *keys]].set_axis([f"r{n % 5}" for n in range(len(rows))])
    before = frame.copy()
    with warnings.catch_warnings(action="ignore", category=eigm.DataWarning):
        log = eigm.read(frame, **{key: key for key in keys})
    learners, key = list(dict.fromkeys(frame["learner"])), frame[list(keys)].to_numpy().tolist()
    way = -1 if "newest first" in repr(log) else 1
    steps = frame.groupby("learner")[keys[0]].diff() if keys else []
    assume(way == 1 or (steps < 0).any())
    assert way == 1 or not (steps > 0).any()
    expected = sorted(range(len(rows)), key=lambda n: (learners.index(rows[n][0]), key[n], way * n))
    assert log.item.text().astype(int).tolist() == expected == log.table_row.tolist()
    assert log.to_frame()["item"].astype(int).tolist() == list(range(len(rows)))
    pd.testing.assert_frame_equal(log.beside(pd.DataFrame(index=frame.index)), before)
    pd.testing.assert_frame_equal(frame, before)


def test_long_tables_read_the_same_on_several_threads(monkeypatch):
    frame = eigm.simulate.mastery(20, seed=0).sample(frac=1, random_state=0)
    expected = eigm.read(frame)
    monkeypatch.setattr(threads, "FEWEST_ROWS", 0)
    pd.testing.assert_frame_equal(eigm.read(frame).to_frame(), expected.to_frame())
    np.testing.assert_array_equal(eigm.read(frame).table_row, expected.table_row)


def test_labels_that_come_in_long_runs():
    learners = np.repeat(["b", "a", "b", None, "c"], 12_000)
    assert eigm.read(table(item=learners)).item.counts().tolist() == [24_000, 12_000, 12_000, 12_000]


def test_rows_that_repeat_an_answer_for_each_skill_are_one_answer():
    frame = table(order=[2, 1, 1, 2, 2], item=list("qppqr"), skill=list("cbadc"), correct=[0, 1, 1, 0, 0])
    with pytest.warns(eigm.DataWarning, match="merged 4 rows"):
        log = eigm.read(frame)
    assert log.skill.text().tolist() == ["a~~b", "c~~d", "c"]
    assert log.answer_of_row.tolist() == [1, 0, 0, 1, 2]
    assert "3 answers" in repr(log)
    assert "merged 4 rows that repeat an answer for each of its skills into 2 answers" in repr(log)
    written = log.beside(pd.DataFrame({"p": [1, 2, 3, 4, 5], "item": 0}))
    assert written.columns.tolist() == ["learner", "correct", "order", "skill", "p", "item"]
    assert written["skill"].tolist() == list("cbadc")


@pytest.mark.parametrize("change", [{"correct": [1, 0]}, {"item": [1, 2]}, {"order": [1, 2]}])
def test_rows_that_differ_otherwise_stay_apart(change):
    assert eigm.read(table(**{"order": [1, 1], "item": [1, 1], "skill": ["a", "b"]} | change)).size == 2


def test_iterations_skip_blanks():
    log = eigm.read(table(learner=list("aaaab"), correct=[1, None, 0, None, 1]))
    assert log.iteration.tolist() == [1, 2, 2, 3, 1]
    assert log.for_fitting().correct.tolist() == [1, 0, 1]
    assert repr(log).startswith("5 answers, 2 learners, 2 without an outcome; no order or time, so each")


@pytest.mark.parametrize(
    "bank",
    [
        {7: 0.5, "b": -1},
        pd.Series({"7": 0.5, "b": -1}),
        pd.DataFrame({"difficulty": [0.5, -1], "difficulty_low": 0}, pd.Index(["7", "b"], name="item")),
        pd.DataFrame({"Problem ID": ["7", "b", "b"], "Difficulty": [0.5, -1, -1]}),
        pl.DataFrame({"item": ["7", "b"], "difficulty": [0.5, -1]}),
        "Our bank\n\nquestion;difficulty\n7;0,5\nb;-1\n",
    ],
)
def test_a_bank_fills_in_the_difficulties(bank, tmp_path):
    if isinstance(bank, str):
        (tmp_path / "bank.csv").write_text(bank)
        bank = tmp_path / "bank.csv"
    log = eigm.read(table(item=["b", "7", "7", "new"], difficulty=[None, None, 2, None]), difficulties=bank)
    np.testing.assert_array_equal(log.difficulty, [-1, 0.5, 2, np.nan])
    assert "the item bank lacks 1 item: new" in repr(log)


@pytest.mark.parametrize(
    ("bank", "message"),
    [
        (pd.Series([1, 2], ["q", "q"]), "item 'q' has two difficulties"),
        ({"other": 1}, "none of the log's items"),
        ({}, "none of the log's items"),
        ({"q": 1500}, 'scale="elo"'),
        (pd.DataFrame({"item": ["q"], "b": [1]}), "needs the columns item and difficulty"),
    ],
)
def test_a_bad_bank_is_named(bank, message):
    with pytest.raises(DataError, match=f"the item bank: .*{message}"):
        eigm.read(table(item=["q"]), difficulties=bank)


@pytest.mark.parametrize("kind", [pl.DataFrame, pa.table])
def test_polars_and_arrow_tables(kind):
    columns = {"learner": ["b", "a"], "correct": [True, None], "item": [2**60 + 1, None]}
    log = eigm.read(kind(columns | {"time": [dt.date(1970, 1, 3)] * 2}))
    assert log.item.text().tolist() == [str(2**60 + 1), ""]
    assert log.time.tolist() == [2, 2]
    np.testing.assert_array_equal(log.correct, [1, np.nan])


def test_reading_standard_input_needs_no_jax():
    script = "import sys, eigm; print(eigm.read('-').size, 'jax' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], input=b"user,correct\na,1\nb,0\n", capture_output=True
    )
    assert done.stdout.split() == [b"2", b"False"]
