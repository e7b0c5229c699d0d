"""A fit reads later logs as its own was read, and says what fails to match."""

import io
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest

import eigm
from eigm import DataError, DataWarning
from tests.conftest import ROOT
from tests.test_read_marks import ENGLISH, as_text, moodle


@pytest.fixture(scope="module")
def frame():
    return eigm.simulate.growth(30, 12, items="shuffled").drop(columns="reference")


def saved(fit, tmp_path):
    fit.save(tmp_path / "fit.eigm")
    return eigm.load(tmp_path / "fit.eigm")


def test_options_are_remembered_and_yield_to_a_table_that_they_do_not_suit(frame, tmp_path):
    own = pd.DataFrame({"who": frame["learner"], "nr": frame["order"], "item": frame["item"], "time": 7})
    own = own.assign(mark=frame["correct"] * 5, rating=1500 + frame["difficulty"] * 400 / np.log(10))[::-1]
    options = {"learner": "who", "order": "nr", "correct": "mark", "difficulty": "rating", "time": ""}
    log = eigm.read(own, **options, points=5, scale="elo")
    fit = saved(eigm.Elo().fit(log), tmp_path)
    expected = fit.predict(log)
    for later in (own, frame, log.to_frame()):
        np.testing.assert_allclose(fit.predict(later).sort_index(), expected.sort_index())
    np.testing.assert_allclose(fit.tracker().update(own)["p_correct"], expected)
    assert fit.read(own, points=10).correct.max() == 0.5
    with pytest.warns(DataWarning, match='read with order="nr"'):
        fit.predict(eigm.read(own, **options | {"order": None}, points=5, scale="elo"))


def test_a_log_s_own_frame_is_not_scored_twice(frame):
    log = eigm.read(frame.assign(correct=1 - frame["correct"]), right="0")
    fit = eigm.Elo().fit(log)
    pd.testing.assert_series_equal(
        fit.predict(log.to_frame()), fit.predict(frame.assign(correct=1 - frame["correct"]))
    )


def test_a_remembered_word_need_not_occur(frame):
    fit = eigm.Elo().fit(eigm.read(frame.assign(correct=frame["correct"] + 1), right="2"))
    assert [fit.read(frame[:2].assign(correct=own)).correct.tolist() for own in ([1, 1], [2, 1], [0, 1])] == [
        [0, 0],
        [1, 0],
        [0, 1],
    ]


def test_a_key_is_remembered_by_item():
    fit = eigm.Elo().fit(eigm.read(io.StringIO("name,Q1,Q2,Q3\na,A,B,A\nb,C,B,C\n"), key=["A", "B", "C"]))
    for later in ("name,Q2,Q1\na,B,C\n", "name,Q1,Q2\na,1,0\n"):
        assert fit.read(io.StringIO(later)).correct.tolist() == [1, 0]


def test_shares_are_never_silently_divided_again(frame):
    fit = eigm.Elo().fit(eigm.read(frame.assign(correct=frame["correct"] * 4), points=4))
    with pytest.warns(DataWarning, match="none is above 1"):
        fit.predict(frame)
    row = {"learner": "z", "correct": 1, "difficulty": 0.3}
    assert fit.tracker().update([row]).iloc[0].to_dict() == pytest.approx(fit.tracker().update(**row))


def test_games_that_are_still_to_be_played():
    fit = eigm.Elo().fit(io.StringIO("white,black,result\na,b,1-0\nb,a,0-1\n"))
    assert len(fit.predict(io.StringIO("white,black\na,b\n"))) == 2


def test_the_bank_is_remembered(frame, tmp_path):
    bank, bare = frame.groupby("item")["difficulty"].first(), frame.drop(columns="difficulty")
    fit = saved(eigm.EloGrowth().fit(eigm.read(bare, difficulties=bank)), tmp_path)
    pd.testing.assert_series_equal(fit.predict(bare), fit.predict(frame))


def test_the_fit_s_spelling_settles_what_a_later_file_leaves_open():
    head = "learner;correct;date;order\n"
    fit = eigm.Elo().fit(io.StringIO(head + "a;0,5;30/01/2026;1\na;1;31/01/2026;2\n"))
    log = fit.read(io.StringIO(head + "a;1;02/01/1970;1.000\na;0;01/01/1970;999\n"))
    assert (log.order.tolist(), log.time.tolist()) == ([999, 1000], [0, 1])
    assert fit.read(io.StringIO(head + "a;1;01/13/1970;1\n")).time.tolist() == [12]


def test_scoring_needs_no_outcomes(frame):
    fit, asked = eigm.Elo().fit(frame), frame[frame["order"] == 12]
    expected = fit.predict(frame)[asked.index]
    bare, history = asked.drop(columns="correct"), frame[frame["order"] < 12]
    pd.testing.assert_series_equal(fit.predict(bare, history), expected)
    np.testing.assert_allclose(
        fit.predict(io.StringIO("Next week\n" + bare.to_csv(index=False)), history), expected
    )
    with pytest.warns(DataWarning, match="if they are in 'ok', name it with correct="):
        fit.predict(frame.rename(columns={"correct": "ok"}))
    for needs_them in (lambda: fit.predict(asked, bare), lambda: eigm.Elo().fit(bare)):
        with pytest.raises(DataError, match="there are no outcomes"):
            needs_them()


@pytest.mark.parametrize("spelling", ["{}.0", "00{}"])
def test_labels_that_pandas_has_respelled_are_counted(frame, spelling):
    items = frame["item"].str[1:].astype(int).map(spelling.format)
    text = frame.drop(columns="difficulty").assign(item=items).to_csv(index=False)
    fit, later = eigm.Elo().fit(io.StringIO(text)), pd.read_csv(io.StringIO(text))
    for score in (
        fit.predict,
        fit.learners,
        fit.tracker,
        lambda rows: fit.tracker().recommend("a", rows[["item"]]),
    ):
        with pytest.warns(DataWarning, match="12 of 12 items are new to the fit.*The fit has") as caught:
            score(later)
        assert caught[0].filename == __file__
    tracker = fit.tracker()
    with pytest.warns(DataWarning, match="the item is new to the fit"):
        tracker.update("a", 1, item=7)
    assert tracker.update("a", 1, item=8)["p_correct"] > 0  # and no more warnings


def test_a_history_of_strangers_is_a_warning(frame):
    with pytest.warns(DataWarning, match="the history changes nothing"):
        eigm.Elo().fit(frame).trace(frame, history=frame.assign(learner="x" + frame["learner"]))


def test_time_in_another_unit(frame):
    seconds = frame.drop(columns="order").assign(created_at=1_740_000_000 + frame["order"] * 3600)
    fit = eigm.GLMM(clock="time", trend="linear").fit(seconds)
    milliseconds = seconds.assign(created_at=seconds["created_at"] * 1000)
    row = seconds.iloc[0].to_dict()
    assert fit.tracker().update(**row)["p_correct"] == pytest.approx(fit.predict(seconds)[0])
    for refused in (
        lambda: fit.trace(milliseconds),
        lambda: fit.trace(seconds.assign(created_at=seconds["created_at"] / 86_400)),
        lambda: fit.tracker().update(**milliseconds.iloc[0].to_dict()),
        lambda: eigm.read([seconds, milliseconds]),
    ):
        with pytest.raises(DataError, match="the time is Unix seconds in"):
            refused()
    hours = seconds.assign(created_at=(seconds["created_at"] - 1_740_000_000) / 3600)
    with pytest.warns(DataWarning, match="typically 60 apart in time, and were 1 apart"):
        eigm.GLMM(clock="time", trend="linear").fit(hours).trace(
            hours.assign(created_at=hours["created_at"] * 60)
        )


def test_renaming_a_file_changes_no_label(tmp_path):
    def download(name, month):
        rows = moodle(ENGLISH, "Q. ", "Finished", f"{{}} {month} 2025 9:00 AM", "Overall average")
        (tmp_path / name).write_text(as_text(rows))
        return tmp_path / name

    weeks, renamed = (
        [download("week1.csv", "March"), download("week2.csv", "April")],
        [download("b.csv", "March"), download("a.csv", "April")],
    )
    assert eigm.read(weeks).item.names.tolist() == eigm.read(renamed).item.names.tolist()
    assert len(eigm.read(weeks).item) == 6
    one, both = (saved(eigm.Elo().fit(source), tmp_path) for source in (weeks[0], weeks))
    pd.testing.assert_series_equal(one.predict(renamed[0]), one.predict(weeks[0]))
    assert both.read(renamed[1]).item.names[0] == both.read(renamed[::-1]).item.names[0] == "table 2: Q. 1"
    for fit, source in ((one, weeks[1]), (one, eigm.read(weeks[1])), (both, eigm.read(weeks[::-1]))):
        with pytest.warns(DataWarning, match="week2 shares no attempt with the fit's week1"):
            fit.predict(source)
    with pytest.warns(DataWarning, match="3 of 3 items are new"):
        both.predict(download("week3.csv", "May"))


def test_a_released_fit_whose_labels_have_its_file_s_name(tmp_path):
    folder = ROOT / "tests" / "saved" / "format-1"
    fit, expected = (
        eigm.load(folder / "elo-on-a-quiz.eigm"),
        pd.read_json(folder / "elo-on-a-quiz.json", typ="series"),
    )
    for name in ("week1.csv", "week1 (1).csv"):
        shutil.copy(folder / "week1.csv", tmp_path / name)
        np.testing.assert_allclose(fit.predict(tmp_path / name), expected, rtol=1e-8)


def test_a_file_saved_under_numpy_2_1_opens(frame, tmp_path):
    fit = saved(eigm.Elo().fit(frame), tmp_path)
    with (
        zipfile.ZipFile(tmp_path / "fit.eigm", "a") as archive,
        archive.open("allow_pickle.npy", "w") as entry,
    ):
        np.save(entry, False)
    pd.testing.assert_frame_equal(eigm.load(tmp_path / "fit.eigm").trace(frame), fit.trace(frame))
