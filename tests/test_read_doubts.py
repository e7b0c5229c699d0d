"""Input that could be read in two ways, and logs that must not be joined."""

import io

import numpy as np
import pandas as pd
import pytest

import eigm
from eigm import DataError
from eigm.contract.rows import numbers_in


def read(text, **options):
    return eigm.read(io.StringIO(text), **options)


def steps(keys, correct=1, role="order", **columns):
    return pd.DataFrame({"learner": "a", role: keys, "correct": correct, **columns})


@pytest.fixture(params=["history", "sources"])
def join(request):
    if request.param == "history":
        return lambda old, new: eigm.read(new).after(eigm.read(old))
    return lambda old, new: eigm.read([old, new])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (steps([1, 2, 2, 3]), steps([1, 2, 3], 0), "start again"),
        (steps([1, 2, 3]), steps([1], 0), "start again"),
        (steps([1, 2, 3]), steps([3, 4]), "overlap"),
        (steps([1, 1], [0, None]), steps([1, 1], [0, None]), "overlap"),
        (steps([1, 1, 2], role="time"), steps([1, 1, 2], role="time"), "overlap"),
        (steps([1, 2], role="time", item=["p", "q"]), steps([2, 2], role="time", item=["q", "r"]), "overlap"),
    ],
)
def test_a_restart_or_an_overlap_is_refused(join, old, new, message):
    with pytest.raises(DataError, match=message):
        join(old, new)


def test_a_coarse_key_may_be_shared(join):
    assert join(steps([1, 1, 2], [0, 0, 1]), steps([2, 3], [1, 0])).correct.tolist() == [0, 0, 1, 1, 0]
    old, new = (steps([1, 2], role="time", item=item) for item in "pq")
    assert join(old, new).item.text().tolist() == list("pqpq")


@pytest.mark.parametrize(
    ("text", "options", "correct"),
    [
        ("name,Q1,Q2\na,yes,yes\nb,yes,yes\n", {"right": "yes", "wide": "Q*"}, [1, 1, 1, 1]),
        ("name,Q1,Q2,Q3\na,ok,bad,bad\nb,ok,ok,bad\n", {"right": "ok"}, [1, 0, 0, 1, 1, 0]),
        ("name,Q1,Q2\na,+,-\nb,,-\n", {"right": "+"}, [1, 0, 0]),
        ("learner,correct\na,+\na,-\na,\n", {"right": "+"}, [1, 0, np.nan]),
        ("name,Q1,Q2,Total score,Percentage,Passed\na,1,0,1,50%,yes\nb,0,0,0,0%,no\n", {}, [1, 0, 0, 0]),
        ("name,Q1,Q2\na,1,0\nMax,0,0\nAverage,0.5,0\nSD,0.5,0\n", {}, [1, 0, 0, 0]),
        ("item,learner,correct\nq,a,1\nq,b,0\n,Average,0.5\n", {}, [1, 0]),
        ("learner,correct,\na,1,late\nb,0,\n", {}, [1, 0]),
        ("learner,correct,date,time\na,1,2026-02-01,3\na,0,2026-01-01,9\n", {"time": "date"}, [0, 1]),
        ("learner,correct,date\na,1,01-02-26\na,0,31-01-26\n", {"dayfirst": True}, [0, 1]),
    ],
)
def test_outcomes_are_read_as_meant(text, options, correct):
    np.testing.assert_array_equal(read(text, **options).correct, correct)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("learner,correct\na,1\nb,1\n", {"right": "yes"}, "must hold that"),
        ("learner;correct;difficulty\na;1;1.500\na;0;980\n", {"scale": "elo"}, "thousands"),
        (
            "learner;correct;order\na;1;999\na;0;1.000\n",
            {},
            "point in '1.000' could mark decimals or thousands",
        ),
        ("learner,correct,order\na,1,999\na,0,1.000\n", {}, "'order'.*thousands"),
        ("learner\tcorrect\ttime\na\t1\t1.500\na\t0\t2.250\n", {}, "'time'.*thousands"),
        ("learner;correct;x;y;time\na;1;0.5;0,5;1.500\n", {}, "'time'.*thousands"),
        ("learner,correct,difficulty\na,1,-0.5\n", {"scale": "elo"}, "no rating"),
        ("learner,correct,item,difficulty\na,1,q,1600\n", {"scale": "elo", "difficulties": {"q": 1}}, "bank"),
        ("learner,correct,timestamp,time\na,1,2026-01-01,12\n", {}, "time="),
        ("learner,correct,date,time\na,1,2026-01-01,10:31\n", {}, "time="),
        ("learner,correct,date\na,1,26-01-31\na,1,26-02-01\n", {}, "year first or last"),
        ("learner,correct,date\na,1,26/01/31\na,1,26/02/01\n", {}, "year first or last"),
        (f"learner,correct,order\na,1,{2**53 + 1}\na,1,{2**53}\n", {}, "too large"),
        ("name,Q1,Q2,Q3\na,#DIV/0!,0,1\nb,1,1,0\nc,0,1,1\n", {}, "row 2, column 'Q1'"),
        ("name,Q1,Q1\na,1,0\n", {"wide": "Q*"}, "2 columns are called 'Q1'"),
    ],
)
def test_doubts_are_errors(text, options, message):
    with pytest.raises(DataError, match=message):
        read(text, **options)


@pytest.mark.parametrize(
    ("text", "options", "order"),
    [
        ("learner;correct;order\na;1;1.000\na;0;999\n", {"decimal": ","}, [999, 1000]),
        ("learner;correct;order\na;1;1.000\na;0;999\n", {"decimal": "."}, [1, 999]),
        ("learner;correct;order\na;0,5;1.000\na;0;999\n", {}, [999, 1000]),
        ("learner;correct;order\na;0.5;1.000\na;0;999\n", {}, [1, 999]),
        ("learner;correct;order\na;1;1.000\na;0;1.000.000\n", {}, [1000, 10**6]),
        ('learner,correct,order\na,0.5,"1,000"\na,0,999\n', {}, [999, 1000]),
        ("learner,correct,order\na,1,1.250\na,0,0\n", {}, [0, 1.25]),
    ],
)
def test_thousands_are_told_from_decimals(text, options, order):
    assert read(text, **options).order.tolist() == order


def test_a_doubtful_column_is_refused_only_where_its_numbers_are_used():
    text = "learner;correct;difficulty;ms\na;1;1.250;850\na;0;2;1.200\n"
    assert read(text).difficulty.tolist() == [1.25, 2]  # as logits, it cannot be 1250
    with pytest.raises(DataError, match=r"'ms'.*thousands"):
        numbers_in(eigm.read([io.StringIO(text), steps([1])]), "ms")
    assert numbers_in(read(text.replace("1.250", "1"), decimal=","), "ms").tolist() == [850, 1200]


@pytest.mark.parametrize("role", ["order", "time"])
def test_dates_are_not_merged_with_numbers(join, role):
    dates, numbers = steps(["2026-01-01"], role=role), steps([3], role=role)
    for old, new in [(dates, numbers), (numbers, dates)]:
        with pytest.raises(DataError, match=f"the {role} is dates in .* and numbers in"):
            join(old, new)
    assert join(dates, steps(pd.to_datetime(["2025-01-01"]), 0, role)).correct.tolist() == [0, 1]


def test_a_matrix_may_have_its_names_last():
    assert read("Q1,Q2,Name\n1,0,ana\n0,0,ben\n").learner.names.tolist() == ["ana", "ben"]


def test_a_stray_conflict_does_not_stop_the_merge_and_many_are_noted():
    frame = steps(np.arange(80) // 2, np.arange(80) // 2 % 2, skill=["x", "y"] * 40)
    frame.loc[0, "correct"] = 1
    with pytest.warns(eigm.DataWarning, match="merged 78 rows"):
        assert eigm.read(frame).size == 41
    coarse = eigm.read(frame[:6])
    assert (coarse.size, "not merged" in repr(coarse)) == (6, True)


def test_sources_that_cannot_be_joined_say_why():
    with pytest.raises(DataError, match="dates in table 1 and numbers in table 2"):
        eigm.read([steps(["2026-01-01"], role="time"), steps([3], role="time")])
    with pytest.raises(TypeError, match=r"pd\.DataFrame"):
        eigm.read({"learner": ["a"], "correct": [1]})
    with pytest.raises(TypeError, match="to_frame"):
        eigm.read([eigm.read(steps([1]))] * 2)
