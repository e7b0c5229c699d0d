"""Matrices, and several sources as one log."""

import io

import pandas as pd
import pytest

import eigm
from eigm import DataError


def answers(log):
    return log.to_frame()[["learner", "item", "correct"]].to_numpy().tolist()


def read(text, **options):
    return eigm.read(io.StringIO(text), **options)


@pytest.mark.parametrize("first", ["student", "Name", "", "who"])
def test_a_matrix_has_an_answer_in_each_filled_cell(first):
    log = read(f"Test 1\n{first},school,add,divide,Total\nana,north,1,,1\nben,south,wrong,0.5,0.5\n")
    assert answers(log) == [["ana", "add", 1], ["ben", "add", 0], ["ben", "divide", 0.5]]
    assert log.column("school").tolist() == ["north", "south", "south"]
    assert "not taken as items: school, Total; a matrix of 2 rows by 2 items; skipped 1 blank cell" in repr(
        log
    )


def test_a_matrix_without_names_goes_by_its_index_or_numbers_its_rows():
    frame = pd.DataFrame({"a": [1, 0], "b": [0, 0]})
    assert answers(eigm.read(frame)) == [["1", "a", 1], ["1", "b", 0], ["2", "a", 0], ["2", "b", 0]]
    assert eigm.read(frame.set_axis(["x", "y"])).learner.names.tolist() == ["x", "y"]


def test_numbered_items_may_be_followed_by_remarks():
    assert read("Item 1,Item 2,Remarks\n1,0,late\n1,1,late\n").correct.tolist() == [1, 0, 1, 1]


def test_a_score_beside_numbered_items_is_their_total():
    assert answers(read("user,Q1,Q2,score\nana,0,1,0.5\n")) == [["ana", "Q1", 0], ["ana", "Q2", 1]]
    assert read("user,Q1,Q2,score\nana,0,1,0.5\n", correct="score").correct.tolist() == [0.5]


def test_item_columns_can_be_named():
    text = "user,female,Q1,q2,score\nana,1,0,1,0.5\nana,1,1,1,1\n"
    assert [row[1:] for row in answers(read(text, wide="Q*"))] == [["Q1", 0], ["q2", 1], ["Q1", 1], ["q2", 1]]
    with pytest.raises(DataError, match="no column matches wide='Z"):
        read(text, wide=["Q1", "Z*"])


def test_a_slip_in_a_matrix_is_an_error_and_not_a_dropped_item():
    with pytest.raises(DataError, match="row 7, column 'b': '11'"):
        read("a,b,c\n" + "1,0,1\n" * 5 + "1,11,1\n")


@pytest.mark.parametrize(
    "text",
    [
        "user,ok,hint\nana,1,0\nana,0,1\n",
        "user,question,ok,hint\nana,q,1,0\nben,q,0,1\n",
        "who,ok,hint\nana,1,0\nana,0,1\n",
        "user,ok\nana,1\nben,0\n",
        "1,0\n0,1\n1,1\n",
    ],
)
def test_other_tables_are_not_mistaken_for_matrices(text):
    with pytest.raises(DataError, match="no column for"):
        read(text)


@pytest.fixture
def files(tmp_path):
    def write(**texts):
        for name, text in texts.items():
            (tmp_path / f"{name}.csv").write_text(text)
        return [tmp_path / f"{name}.csv" for name in texts]

    return write


def test_several_files_are_one_log_with_a_source_column(files):
    log = eigm.read(
        files(may="user,item,correct,time\na,q,1,5\nb,q,0,1\n", april="Time;Student;Score\n2;a;0,5\n")
    )
    assert answers(log) == [["a", "q", 1], ["b", "q", 0], ["a", "", 0.5]]
    assert log.correct.tolist() == [0.5, 1, 0]
    assert log.to_frame()["source"].to_dict() == {0: "may", 1: "may", 2: "april"}
    assert "learner='user or Student'" in repr(log)


def test_numbered_items_and_unnamed_learners_belong_to_their_source():
    frame = pd.DataFrame({"Q1": [1], "Q2": [0]})
    log = eigm.read({"quiz": frame, "exam": frame})
    assert log.item.names.tolist() == ["quiz: Q1", "quiz: Q2", "exam: Q1", "exam: Q2"]
    assert log.learner.names.tolist() == ["quiz: 1", "exam: 1"]
    assert len(eigm.read([frame.set_axis(["add", "divide"], axis=1)] * 2).item) == 2


def test_files_of_one_name_in_different_folders(tmp_path):
    paths = [tmp_path / folder / "quiz.csv" for folder in "ab"]
    for path in paths:
        path.parent.mkdir()
        path.write_text("user,Q1,Q2\nana,1,0\n")
    assert len(eigm.read(paths).item) == 4
    with pytest.raises(DataError, match="given twice"):
        eigm.read([*paths, paths[0]])


def test_an_order_that_starts_again_is_refused(files):
    paths = files(one="user,order,correct\na,1,1\na,2,1\n", two="user,order,correct\na,1,0\na,2,0\n")
    with pytest.raises(DataError, match=r"row 2 of one and row 2 of two .* start again .*--order"):
        eigm.read(paths)
    assert eigm.read(paths, order="").correct.tolist() == [1, 1, 0, 0]


def test_an_answer_repeated_in_another_file_is_merged(files):
    with pytest.warns(eigm.DataWarning, match="merged 2 rows"):
        log = eigm.read(files(**{skill: f"user,order,skill,correct\na,1,{skill},1\n" for skill in "xy"}))
    assert (log.skill.text().tolist(), len(log)) == (["x~~y"], 2)


def test_a_fault_names_its_file(files):
    with pytest.raises(DataError, match=r"two\.csv: row 2, column 'correct'"):
        eigm.read(files(one="user,correct\na,1\n", two="user,correct\na,3\n"))
    with pytest.raises(DataError, match="nothing to read"):
        eigm.read([])


def test_long_integers_that_one_source_lacks_are_not_rounded():
    answer = pd.DataFrame({"learner": ["a"], "correct": 1})
    assert eigm.read([answer.assign(event=2**60 + 1), answer]).column("event").iloc[0] == 2**60 + 1
