"""Platforms' exports: their rules on small tables, and real files against counts made with `csv` alone."""

import csv
import gzip
import io
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

import eigm
from eigm import DataError
from eigm.data.write.tables import write_table


def records(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file, delimiter="\t" if ".txt" in path.name else ",")
    return header, rows


def datashop(path):
    header, rows = records(path)
    outcome = next(name for name in ("First Attempt", "Correct First Attempt", "Outcome") if name in header)
    for row in rows:
        named = dict(zip(header, row, strict=True))
        if named.get("Attempt At Step", "1") == "1":
            cells = [
                cell
                for name, cell in zip(header, row, strict=True)
                if name in ("KC (Default)", "KC(Default)")
            ]
            skills = frozenset("~~".join(cells).split("~~")) - {""}
            item = named["Problem Name"], named["Step Name"]
            yield named["Anon Student Id"], item, skills, named[outcome].lower() in ("1", "correct")


def assistments(path):
    header, rows = records(path)
    for row in {row[0]: dict(zip(header, row, strict=True)) for row in rows}.values():
        yield row["user_id"], row["problem_id"], row["skill_id"], row["correct"] == "1"


def moodle(path):
    finished = [row for row in records(path)[1] if row[5] == "Finished"]
    first = {}
    for row in sorted(finished, key=lambda row: datetime.strptime(row[6], "%d %B %Y %I:%M %p")):
        first.setdefault(row[4], row[10:])
    for email, marks in first.items():
        yield from ((email, question, None, mark == "1.00") for question, mark in enumerate(marks))


def matrix(path):
    for learner, row in enumerate(records(path)[1], 1):
        yield from ((str(learner), item, None, cell == "1") for item, cell in enumerate(row))


@pytest.mark.parametrize(
    ("name", "plain_reader", "counts"),
    [
        ("exports/datashop_student_step_ds96.txt", datashop, (951, 7, 253, 14)),
        ("exports/datashop_transactions_ds96.txt", datashop, (1012, 7, 253, 14)),
        ("exports/kddcup2010_algebra_head.txt.gz", datashop, (18_220, 11, 12_559, 230)),
        ("exports/assistments_skill_builder_head.csv", assistments, (10, 4, 10, 2)),
        ("exports/moodle_grades_report.csv", moodle, (2448, 272, 9, 1)),
        ("classic/LSAT.csv", matrix, (5000, 1000, 5, 1)),
    ],
)
def test_real_exports_against_an_independent_count(name, plain_reader, counts, real_data, tmp_path):
    path = real_data(name)
    learner, item, skill, right = zip(*plain_reader(path), strict=True)
    assert (len(right), len(set(learner)), len(set(item)), len(set(skill))) == counts
    right_by_learner = pd.Series(right).groupby(list(learner)).sum().to_dict()
    log = eigm.read(path)
    write_table(log.beside(pd.DataFrame({"p_correct": np.zeros(len(log))})), tmp_path / "trace.csv")
    by_pandas = pd.read_csv(path, sep="\t" if ".txt" in name else ",")
    for each in log, eigm.read(by_pandas), eigm.read(tmp_path / "trace.csv"):
        assert (each.size, len(each.learner), len(each.item), len(each.skill_or_blank)) == counts
        assert (
            dict(zip(each.learner.names, each.learner.counts(each.correct), strict=True)) == right_by_learner
        )


def test_an_export_without_outcomes_says_so(real_data):
    with pytest.raises(DataError, match="there are no outcomes"):
        eigm.read(real_data("exports/datashop_transactions_ds76_times_only.txt"))


def read(text, **options):
    return eigm.read(io.StringIO(text), **options)


TRANSACTIONS = """\
Anon Student Id,Time,Problem Name,Step Name,Attempt At Step,Outcome,KC (Default),KC (Default),KC (Coarse)
ana,2026-01-01 10:05,p1,s2,1,CORRECT,b,a,all
ana,2026-01-01 10:01,p1,s1,2,CORRECT,a,,all
ana,2026-01-01 10:00,p1,s1,1,HINT,a,,all
ana,2026-01-01 10:06,p2,s1,1,STUDY,a,,all
ana,2026-01-01 10:07,p2,,,,,,
ana,2026-01-01 10:08,p3,s1,1,INCORRECT,,,all
"""


def test_transactions_give_first_attempts_in_order_of_time():
    log = read(TRANSACTIONS)
    assert log.item.text().tolist() == ["p1 | s1", "p1 | s2", "p3 | s1"]
    assert log.skill.text().tolist() == ["a", "a~~b", ""]
    assert log.correct.tolist() == [0, 1, 0]
    assert log.index.tolist() == [0, 2, 5]
    assert "skipped 2 rows (study trials, and actions with no outcome); skipped 1 row (later" in repr(log)
    assert read(TRANSACTIONS, attempts="all").correct.tolist() == [0, 1, 1, 0]
    assert read(TRANSACTIONS.replace("Attempt At Step", "Other")).index.tolist() == [0, 2, 5]


def test_a_skill_model_is_chosen_by_name():
    for name in ("coarse", "KC (Coarse)"):
        assert read(TRANSACTIONS, skill=name).skill.names.tolist() == ["all"]
    assert read(TRANSACTIONS, skill="Problem Name").skill.names.tolist() == ["p1", "p3"]
    with pytest.raises(DataError, match="no skill model 'fine'; the models are Default, Coarse"):
        read(TRANSACTIONS, skill="fine")
    with pytest.raises(DataError, match=r"several skill models, Fine, Coarse.*--skill"):
        read(TRANSACTIONS.replace("Default", "Fine"))


def test_student_steps_in_two_samples_and_without_a_first_time():
    log = read(
        "Sample,Anon Student Id,Problem Name,Step Name,First Transaction Time,Step End Time,First Attempt\n"
        "All,ana,p,s1,,2026-01-03,hint\nAll,ana,p,s2,2026-01-02,2026-01-04,correct\n"
        "Some,ana,p,s2,2026-01-02,2026-01-04,correct\n"
    )
    assert log.correct.tolist() == [1, 0]
    assert "skipped 1 row (listed again in another sample)" in repr(log)


def test_assistments_rows_with_one_order_id_are_one_answer():
    log = read(
        "order_id,user_id,assistment_id,problem_id,correct,skill_id,skill_name\n"
        "9,1,1,5,1,3,Area\n9,1,1,5,1,4,\n8,1,1,6,0,3,Area\n8,1,1,6,0,3,Area\n"
    )
    assert (log.skill.text().tolist(), log.answer_of_row.tolist()) == (["Area", "4~~Area"], [1, 1, 0, 0])


QUIZ = """\
Surname;Email address;State;Started on;Grade/6,00;Q. 1 /2,00;Q. 2 /4,00
A;a@example.com;Finished;2 March 2026 1:00 PM;6,00;2,00;4,00
A;a@example.com;Finished;2 March 2026 9:00 AM;1,00;-;1,00
B;b@example.com;In progress;1 March 2026 9:00 AM;-;-;-
B;b@example.com;Finished;3 March 2026 9:00 AM;Not yet graded;-0,50;Requires grading
Group average;;;;3,00;1,00;2,50
Overall average;;;;3,00;1,00;2,50
"""


@pytest.mark.filterwarnings("ignore:.*not yet graded")
def test_moodle_marks_are_shares_of_first_finished_attempts():
    with pytest.warns(eigm.DataWarning, match="1 answer not yet graded"):
        log = read(QUIZ)
    assert log.to_frame()[["learner", "item", "correct"]].to_numpy().tolist() == [
        ["a@example.com", "Q. 1", 0],
        ["a@example.com", "Q. 2", 0.25],
        ["b@example.com", "Q. 1", 0],
    ]
    for said in ("1 row (unfinished attempts)", "1 row (later attempts)", "1 negative mark", "1 blank cell"):
        assert said in repr(log)
    assert read(QUIZ, attempts="all").correct.tolist() == [0, 0.25, 1, 1, 0]
    assert read(QUIZ, learner="Surname").learner.names.tolist() == ["A", "B"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-;1,00", "-;5,00", "row 3, column 'Q. 2 /4,00': .* more than the question's maximum"),
        ("In progress", "En cours", "row 4, column 'State'"),
        ("b@example.com", "", "row 5, column 'Email address': a blank names no learner"),
    ],
)
def test_a_faulty_report_is_named(old, new, message):
    with pytest.raises(DataError, match=message):
        read(QUIZ.replace(old, new))


@pytest.mark.parametrize(
    ("headers", "label"),
    [
        ("KC..Default.,KC..Default..1,KC.Category..Default.", "a~~b"),
        ("kc_default,kc_default_2,kc_category_default", "a~~b"),
    ],
)
def test_headers_that_r_has_respelled_keep_their_skills(headers, label):
    log = read(
        f"Anon.Student.Id,Problem.Name,Step.Name,First.Attempt,KC..Single.KC.,{headers}\nana,p,s,hint,all,a,b,c\n"
    )
    assert log.skill.names.tolist() == [label]


def test_each_transaction_s_time_zone_counts():
    text = "Anon Student Id,Time,Time Zone,Problem Name,Outcome\n" + "".join(
        f"ana,2026-07-01 {clock},{zone},{zone},CORRECT\n"
        for clock, zone in [
            ("09:00", "US/Pacific"),
            ("11:30", "EDT"),
            ("14:00", "UTC"),
            ("17:00", "UTC+02:00"),
        ]
    )
    assert (read(text).time % 1 * 24).round(6).tolist() == [14, 15, 15.5, 16]
    with pytest.raises(DataError, match="row 3, column 'Time Zone': 'Mars' is no time zone"):
        read(text.replace("EDT", "Mars"))


@pytest.mark.parametrize(("skill", "first"), [(None, "9~~Ratios~~Rounding"), ("skill_id", "3~~8~~9")])
def test_a_collapsed_assistments_row_has_all_its_skills(skill, first):
    text = (
        "order_id,user_id,assistment_id,problem_id,correct,skill_id,skill_name\n"
        "1,5,9,90,1,3_8_9,Rounding\n2,5,9,91,0,3,Rounding\n3,5,9,92,1,8,Ratios\n"
    )
    assert read(text, skill=skill).skill.text()[0] == first


def test_coin_flips_listed_once_for_each_skill_cannot_be_predicted():
    rng = np.random.default_rng(0)
    flips = pd.DataFrame({"user_id": np.arange(2000) // 20, "order_id": range(2000)})
    flips = flips.assign(problem_id=rng.integers(5, size=2000), correct=rng.integers(2, size=2000))
    frame = pd.concat([flips.assign(skill_id=skill) for skill in "ab"], ignore_index=True)
    with pytest.warns(eigm.DataWarning, match="merged 4,000 rows"):
        p_correct = eigm.Elo(k=1.0).fit(frame).predict(frame).to_numpy()
    np.testing.assert_array_equal(p_correct[:2000], p_correct[2000:])
    right = frame["correct"].to_numpy() == 1
    assert (p_correct[right, None] > p_correct[None, ~right]).mean() == pytest.approx(0.5, abs=0.04)
