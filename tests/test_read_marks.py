"""Matrices of marks from gradebooks and platforms, and games."""

import csv
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import eigm
from eigm import DataError, DataWarning
from tests.test_read_files import workbook

MARKS = np.array([[2, 1, 0.5], [0, 1, 0], [2, 0, 0.5], [0, 0, 0.5]])
MOST = np.array([2, 1, 0.5])
ASKED = ["Whales are fish", "7 x 8", "Is 9 a prime?"]
CHOSEN = ["True", "1", "No"]  # each of which would pass for an outcome
WHO = ["ina", "leo", "zoe", "max"]


def read(text, **options):
    return eigm.read(io.StringIO(text), **options)


def moodle(heads, question, state, date, average, numbers=("1", "2a", "3.1")):
    rows = [[*heads, *(f"{question}{n} /{most:.2f}" for n, most in zip(numbers, MOST, strict=True))]]
    for who, marks in zip(WHO, MARKS, strict=True):
        rows.append(
            [who, "A", f"{who}@example.org", state, date.format(3), date.format(3), "5", sum(marks), *marks]
        )
    rows.insert(
        1, [WHO[0], "A", f"{WHO[0]}@example.org", state, date.format(12), date.format(12), "5", 0, 0, 0, 0]
    )
    rows.append(["new", "A", "new@example.org", *["-"] * 8])
    rows.append(["busy", "A", "busy@example.org", "...", date.format(3), *["-"] * 6])
    return [*rows, [average, *[""] * 6, 1.9, *MARKS.mean(axis=0)]]


def canvas():
    heads = [
        cell
        for n, (asked, most) in enumerate(zip(ASKED, MOST, strict=True))
        for cell in (f"50{n}: {asked}", most)
    ]
    rows = [["name", "id", "section", "submitted", "attempt", *heads, "n correct", "n incorrect", "score"]]
    rows.append(["Sam", WHO[0], "S1", "2025-03-15 09:00:00 UTC", 2, *["", 0] * 3, 0, 1, 0])
    for who, marks in zip(WHO, MARKS, strict=True):
        cells = [cell for pair in zip(CHOSEN, marks, strict=True) for cell in pair]
        rows.append(["Sam", who, "S1", "2025-03-14 09:00:00 UTC", 1, *cells, 1, 1, 1])
    return rows


def google(score="Score", feedback="Feedback"):
    rows = [
        [
            "Timestamp",
            "Username",
            "Total score",
            *(f"{q}{w}" for q in ["Name", *ASKED] for w in ("", f" [{score}]", f" [{feedback}]")),
        ]
    ]
    for who, marks in zip(WHO, MARKS, strict=True):
        cells = [
            c for a, m, most in zip(CHOSEN, marks, MOST, strict=True) for c in (a, f"{m:.2f} / {most:g}", "")
        ]
        rows.append(
            ["2025/03/14 9:00:00 AM EST", f"{who}@example.org", "1.00 / 3.5", who, "-- / 0", "", *cells]
        )
    return rows


def microsoft(points="Points - ", feedback="Feedback - "):
    rows = [
        [
            "ID",
            "Start time",
            "Email",
            "Name",
            "Total points",
            *(f"{w}{q}" for q in ASKED for w in ("", points, feedback)),
        ]
    ]
    for number, (who, marks) in enumerate(zip(WHO, MARKS, strict=True)):
        cells = [cell for chosen, mark in zip(CHOSEN, marks, strict=True) for cell in (chosen, mark, "")]
        rows.append([number, "3/14/25 9:00:00", "anonymous", who, 1, *cells])
    return rows


def gradebook(heads, *extra):
    return [
        ["Student", "Section", *heads],
        *extra[:1],
        *([who, "A", *marks] for who, marks in zip(WHO, MARKS, strict=True)),
        *extra[1:],
    ]


ENGLISH = [
    "Last name",
    "First name",
    "Email address",
    "State",
    "Started on",
    "Completed",
    "Time taken",
    "Grade/3.50",
]
FRENCH = [
    "Nom",
    "Prénom",
    "Adresse de courriel",
    "État",
    "Commencé le",
    "Terminé",
    "Temps utilisé",
    "Note/3,50",
]
JAPANESE = ["姓", "名", "メールアドレス", "状態", "開始日時", "受験完了", "所要時間", "評点/3.50"]
RUSSIAN = [
    "Фамилия",
    "Имя",
    "Почта",
    "Состояние",
    "Тест начат",
    "Завершено",
    "Затраченное время",
    "Оценка/3,50",
]
QUIZZES = {
    "moodle": moodle(
        ENGLISH, "Q. ", "Finished", "{} March 2025 9:00 AM", "Overall average", ("i", "ii", "A")
    ),
    "moodle, fr": moodle(FRENCH, "Q. ", "Terminé", "{} février 2025  09:00", "Moyenne globale"),
    "moodle, ja": moodle(JAPANESE, "問題", "終了", "2025年 03月 {}日 09:00", "全平均"),
    "moodle, ru": moodle(RUSSIAN, "В. ", "Завершены", "{} марта 2025 09:00", "Общее среднее"),  # noqa: RUF001
    "canvas": canvas(),
    "google": google(),
    "google, de": google("Punktzahl", "Rückmeldung"),
    "microsoft": microsoft(),
    "microsoft, de": microsoft("Punkte \u2013 ", "Feedback \u2013 "),
    "maxima in headers": gradebook(["Q1 /2", "Quiz (1 pt)", "Essay (out of 0.5)"]),
    "a row of maxima": gradebook(
        ["Essay (501)", "Quiz (502)", "Lab (503)"],
        ["  Points Possible", "", *MOST],
        ["Ø", "", *MARKS.mean(axis=0)],
    ),
}


def as_text(rows, separator=",", mark="."):
    def spell(cell):
        return f"{cell:g}".replace(".", mark) if isinstance(cell, float) else cell

    csv.writer(stream := io.StringIO(), delimiter=separator).writerows(
        [list(map(spell, row)) for row in rows]
    )
    return stream.getvalue()


SAVINGS = {
    "csv": lambda rows: io.StringIO(as_text(rows)),
    "semicolons": lambda rows: io.BytesIO(as_text([["Results"], [], *rows, []], ";", ",").encode("utf-16")),
    "workbook": lambda rows: io.BytesIO(workbook(results=rows)),
    "pandas": lambda rows: pd.read_csv(io.StringIO(as_text(rows))),
    "polars": lambda rows: pl.read_csv(as_text(rows).encode()),
}


@pytest.mark.filterwarnings("ignore:the export has no maxima")
@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("quiz", QUIZZES)
def test_every_platform_gives_the_same_shares(quiz, saving):
    log = eigm.read(SAVINGS[saving](QUIZZES[quiz]))
    assert [name.split("@")[0] for name in log.learner.names] == WHO
    assert log.correct.tolist() == (MARKS / MOST).ravel().tolist()
    assert len(log.item) == 3


def test_a_moodle_report_with_its_columns_moved():
    log = read(as_text([row[::-1] for row in QUIZZES["moodle, fr"]]))
    assert log.correct.tolist() == (MARKS / MOST)[:, ::-1].ravel().tolist()


def test_a_canvas_question_without_its_maximum_is_not_dropped():
    with pytest.raises(DataError, match="the header after '2: b' is that question's maximum"):
        read("id,1: a,1,2: b,n/a\n7,x,1,y,0\n")


def test_other_reports_and_columns_are_not_taken_for_marks_or_learners():
    responses = [
        row[:8] + (["Réponse 1", "Réponse 2"] if row[0] == "Nom" else [1, 0]) for row in QUIZZES["moodle, fr"]
    ]
    with pytest.raises(DataError, match="report of responses"):
        read(as_text(responses))
    taught = [["Teacher" if row[0] == "Timestamp" else "t@example.org", *row] for row in google()]
    assert len(read(as_text(taught)).learner) == 4
    assert read("user,item,answer,user_answer\na,1,A,A\na,2,B,C\n", key="answer").correct.tolist() == [1, 0]
    assert read("player1,player2,winner,score\na,b,b,3-1\n").correct.tolist() == [0, 1]
    assert np.isnan(read("white,black,result,white_elo,black_elo\na,b,1-0,1500,0\n").difficulty[0])


def test_a_header_that_comes_twice():
    assert len(read(as_text([[*row, row[2]] for row in QUIZZES["moodle"]])).learner) == 4
    with pytest.raises(DataError, match="2 columns are called 'black'"):
        read("white,black,result,black\na,b,1-0,b\n")


def test_equal_maxima_that_pandas_has_numbered():
    text = (
        "name,id,submitted,1: a,1,2: b,1,3: c,1,4: d,1.0,5: e,1.0\nA,1,2025-03-14 09:00,x,1,x,1,x,1,x,1,x,0\n"
    )
    assert eigm.read(pd.read_csv(io.StringIO(text))).correct.tolist() == [1, 1, 1, 1, 0]


def test_microsoft_s_maxima_are_said_or_asked_for():
    rows = microsoft()
    with pytest.warns(DataWarning, match="full marks are taken to be 2 for 'Whales are fish', 0.5 for"):
        read(as_text(rows))
    rows[1][6] = 3
    with pytest.raises(DataError, match=r"column 'Points - Whales are fish'.*points="):
        read(as_text(rows))
    assert read(as_text(rows), points={ASKED[0]: 4, ASKED[2]: 0.5}).correct[:3].tolist() == [0.75, 1, 1]


@pytest.mark.parametrize(
    ("text", "cause", "way_out", "correct"),
    [
        (
            "id,Q1,Q2,Q3\na,1,0,2\nb,1,1,2\nc,0,0,1\n",
            "'Q3'",
            {"points": {"q3": 2}},
            [1, 0, 1, 1, 1, 1, 0, 0, 0.5],
        ),
        (
            "name,add,essay,spell\na,1,4,0\nb,0,2,1\n",
            "'essay'",
            {"points": {"essay": 4}},
            [1, 1, 0, 0, 0.5, 1],
        ),
        ("Q1,Q2\n3,4\n2,0\n", "'Q1'", {"points": 4}, [0.75, 1, 0.5, 0]),
        ("id,Q1,Q2\na,1,9\nb,-1,0\n", "'Q1'", {"missing": [9.0, -1]}, [1, 0]),
        ("id,Q1,Q2\na,1,abs\nb,Abs,0\n", "'Q1'", {"missing": "abs"}, [1, 0]),
        ("id,Q1,Q2\na,2,1\nb,2,2\n", "'Q1'", {"right": "2"}, [1, 0, 1, 1]),
        ("id,Q1,Q2\na,A,T\nb,c,F\nc,,T\n", "'Q1'", {"key": ["C", "T"]}, [0, 1, 1, 0, 1]),
        ("id,age,Q1,Q2\na,9,1,3\nb,8,2,3.0\n", "'Q1'", {"key": {"Q2": 3, "Q1": 2}}, [0, 1, 1, 1]),
        (
            "name,Whales are fish,Is 9 odd?\na,True,Yes\nb,False,No\n",
            "were chosen",
            {"key": [False, "yes"]},
            [0, 1, 1, 0],
        ),
        ("user,Q1,Q2\na,1,0\na,1,1\n", "row 3, .* has a row already", {"wide": "Q*"}, [1, 0, 1, 1]),
        ("name,add,spell\na,10,5\nb,0,2.5\n", "'add'", {"points": 10}, [1, 0.5, 0, 0.25]),
        ("name,Q1,Q2\na,1/2,3/4\nb,1/3,3/4\n", "'Q1'", {"key": ["1/2", "3/4"]}, [1, 1, 0, 1]),
        (
            "name,Q1,Q2,Address 1,Address 2\na,1,0,x,y\nb,0,0,z,y\n",
            "'Address 1'",
            {"wide": "Q*"},
            [1, 0, 0, 0],
        ),
        (
            "user,item,answer,user_answer\na,1,A,A\na,2,B,C\n",
            "no outcomes",
            {"correct": "user_answer", "key": "answer"},
            [1, 0],
        ),
        ("white,black,result\na,b,1\nb,a,2\n", "not a result", {"right": "2"}, [0, 0, 1, 1]),
        ("Q1,Q2,n\n1,0,2\n1,1,0\n0,0,1\n", "may count", {"count": "n"}, [1, 0, 1, 0, 0, 0]),
        ("user,item,score,max\na,q,3,4\na,r,1,2\n", "'score'", {"points": "max"}, [0.75, 0.5]),
        ("user,item,score\na,q,3\na,r,1\nb,q,0\n", "'score'", {"points": {"q": 4}}, [0.75, 1, 0]),
        ("user,item,correct\na,q,1\na,v,-1\nb,q,0\n", "'-1'", {"missing": -1}, [1, 0]),
        ("user,item,result\na,q,A\na,r,B\nb,q,C\n", "'A'", {"key": {"q": "a", "r": "c"}}, [1, 0, 0]),
        ("item,result\na,W\nb,L\na,D\n", "no column for 'learner'", {"learner": ""}, [1, 0, 0.5]),
        ("x,y,result\na,b,1-0\n", "no column for 'learner'", {"players": ("y", "x")}, [1, 0]),
    ],
)
def test_a_refusal_names_the_option_that_gives_the_right_result(text, cause, way_out, correct):
    with pytest.raises(DataError, match=cause) as refusal:
        read(text)
    assert f"{next(iter(way_out))}=" in str(refusal.value)
    for source in (io.StringIO(text), pd.read_csv(io.StringIO(text))):
        assert eigm.read(source, **way_out).correct.tolist() == correct


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": ["A"]}, "a choice for each of the 2 items"),
        ({"key": {"Q1": "A"}}, "the key lacks Q2"),
        ({"key": {"Q1": "A", "Q2": "B", "Q7": "C"}}, "key= names 'Q7'"),
        ({"key": [1, 2]}, "no answer matches the key"),
        ({"points": 0}, "points is a number above 0"),
        ({"points": 2, "key": ["A", "B"]}, "give one of them"),
        ({"players": "id"}, "names two columns"),
        ({"count": "Q1", "key": ["B"]}, "'A' is not a finite number"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        read("id,Q1,Q2\na,A,B\n", **options)


@pytest.mark.parametrize(
    ("text", "left_out"),
    [
        ("ID,male,ladder,violin\n1,1,1,0\n2,0,1,1\n3,1,0,0\n", "'male'"),
        ("ID,Q1,Q2,vegetarian\n1,1,0,1\n2,1,1,0\n3,0,0,1\n", "'vegetarian'"),
        ("name,ladder,violin,essay\na,1,0,7\nb,1,1,3\nc,0,0,9\n", "'essay'"),
        ("name,Q1,Q2,Q3\na,1,0,\nb,1,1,\nc,0,0,\n", "1 question with no marks: Q3"),
        ("name,ladder,violin,Richtig\na,1,0,0.5\nb,1,1,1\nc,0,0,0\n", None),
        ("name,Q1,Q1 time,Q2,Q2 time\na,1,12,0,1\nb,1,9,1,1\nc,0,7,0,1\n", None),
        ("name,Q1,Q1 score,Q2,Q2 score\na,T,1,T,0\nb,T,1,F,1\nc,F,0,T,0\n", None),
        ("name,answer1,answer2,score1,score2\na,T,T,1,0\nb,T,F,1,1\nc,F,T,0,0\n", None),
        ("name,Q1 elapsed time,Q2 running total\na,1,0\nb,1,1\nc,0,0\n", None),
        ("name,Quiz 3/10,Halve 1/2\na,1,0\nb,1,1\nc,0,0\n", None),
        ("name,Quiz /5,Final /50\na,5,0\nb,5,50\nc,0,0\n", None),
        ("name,Q1,Q2\nPoints,1,2\na,1,0\nb,1,2\nc,0,0\nSD,0.5,0.5\n", None),
        ("First name,Last name,Q1,Q2\na,x,1,0\na,y,1,1\nc,x,0,0\n", None),
        ('"","i1","i2","Freq"\n"1",1,0,1\n"2",1,1,1\n"3",0,1,0\n"4",0,0,1\n', None),
        ("id,tutored,repeater,Q1,Q2\na,1,0,1,0\nb,0,0,1,1\nc,1,1,0,0\n", "'tutored', 'repeater'"),
        ("id,Q1,Q2,wave1,wave2\na,1,0,1,0\nb,1,1,0,1\nc,0,0,0,1\n", "'wave1', 'wave2'"),
        ("name,Q1,Q2\nClass average,0.67,0.33\na,1,0\nb,1,1\nc,0,0\n", None),
        ("name,Q1,Q2\na,1,0\nb,1,1\nc,0,0\nKeskiarvo,0.67,0.33\n", None),
        ("name,Q1,Q2\na,1,0\nb,1,1\nc,0,0\n,67%,33%\n", None),
        ("name,Q1,Q2\na,1,0\nb,1,1\nc,0,0\nYhteensä,2,1\n", None),
    ],
)
def test_only_items_and_learners_are_taken_and_a_doubt_is_a_warning(text, left_out, recwarn):
    assert read(text).correct.tolist() == [1, 0, 1, 1, 0, 0]
    assert [left_out in str(each.message) for each in recwarn] == [True] * bool(left_out)


def test_brackets_in_a_pattern_are_text():
    assert read("id,a [Score],b [Score],cc\nx,1,0,1\n", wide="*[Score]").item.names.tolist() == [
        "a [Score]",
        "b [Score]",
    ]


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(1, 6), st.integers(2, 5))
def test_patterns_with_their_counts_are_the_learners_themselves(seed, patterns, items):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers(2, size=(patterns, items))).add_prefix("Q")
    counts = rng.integers(1, 9, patterns)
    log = eigm.read(frame.assign(Freq=counts))
    assert len(log.learner) == counts.sum()
    assert log.correct.tolist() == frame.to_numpy().repeat(counts, axis=0).ravel().tolist()


def test_a_real_test_scored_by_its_key(real_data):
    choices = pd.read_csv(path := real_data("classic/SAT12.csv")).to_numpy()
    key = list(map(int, "14523121312421534414334135131545"))
    assert eigm.read(path, key=key).correct.tolist() == (choices == key).ravel().tolist()
    assert eigm.read(path, key=key, missing=8).size == (choices != 8).sum()


@pytest.mark.parametrize(
    "text",
    [
        "white,black,result,white_elo,black_elo\na,b,1-0,1500,1900\nb,c,1/2-1/2,1900,1100\nc,a,0-1,1100,1500\n",
        "White;Black;Result;WhiteElo;BlackElo\na;b;1\u20130;1500;1900\nb;c;½-½;1900;1100\nc;a;0:1;1100;1500\n",
        "player1,player2,outcome,player1_rating,player2_rating\na,b,W,1500,1900\nb,c,D,1900,1100\nc,a,L,1100,1500\n",
        "white_id,black_id,winner,white_rating,black_rating\na,b,white,1500,1900\nb,c,draw,1900,1100\nc,a,a,1100,1500\n",
        "winner,loser,draw,winner_elo,loser_elo\na,b,0,1500,1900\nb,c,1,1900,1100\na,c,0,1500,1100\n",
    ],
)
def test_each_game_is_two_answers_against_the_opponent_s_rating(text):
    log = read(text)
    assert log.learner.text().tolist() == list("aabbcc")
    assert log.correct.tolist() == [1, 1, 0, 0.5, 0.5, 0]
    np.testing.assert_allclose(log.difficulty / np.log(10), [1, -1, 0, -1, 1, 0])


def test_games_on_one_day_stay_and_those_without_a_result_count_for_nothing():
    text = "date,white,black,result\n" + "2025.03.14,a,b,1-0\n" * 2 + "2025.03.14,b,a,*\n"
    assert read(text).for_fitting().correct.tolist() == [1, 1, 0, 0]
    with pytest.raises(DataError, match=r"row 4, column 'result': '[+]/-' is not a result.*missing="):
        read(text.replace("*", "+/-"))
