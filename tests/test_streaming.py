"""`eigm trace` writes a long log in parts, and the parts make the table that one pass gives."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import eigm
from eigm.cli.main import app
from eigm.data.columns import coded
from eigm.data.read.files import pieces
from eigm.data.write import streaming
from eigm.scoring import tracing
from tests.conftest import repeated_rows
from tests.test_conformance import fitted
from tests.variants import sample_log


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 9), st.sampled_from("ab")), min_size=1),
    st.integers(1, 9),
)
@repeated_rows
def test_every_row_gets_its_own_answers_results(rows, size):
    frame = pd.DataFrame(rows, columns=["learner", "order", "skill"]).assign(correct=1, item="q")
    log = eigm.read(frame, order="order")
    numbers = np.arange(log.size, dtype=float)
    blocks = ({"n": numbers[at : at + 4], "m": -numbers[at : at + 4]} for at in range(0, log.size, 4))
    expected = log.beside(pd.DataFrame({"n": numbers, "m": -numbers}).take(log.answer_of_row))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streaming, "PART_ROWS", size)
        patch.setattr(coded, "SLAB_ROWS", 3)
        parts = list(streaming.rows_with_results(log, log.answer_of_row, blocks))
    pd.testing.assert_frame_equal(pd.concat(parts), expected)


def test_rows_come_before_later_learners_are_traced(monkeypatch):
    monkeypatch.setattr(streaming, "PART_ROWS", 3000)
    log = eigm.read(pd.DataFrame({"learner": np.arange(9000) // 10, "correct": 1}))
    blocks = iter([{"n": np.arange(4500.0)}, None])
    assert next(streaming.rows_with_results(log, log.answer_of_row, blocks))["n"].tolist() == [*range(3000)]
    assert next(blocks) is None


@pytest.fixture
def trace(tmp_path, monkeypatch):
    def run(frame, *options):
        frame.to_csv("log.csv", index=False)
        with monkeypatch.context() as patch:
            patch.setattr(tracing, "BLOCK_ANSWERS", 200)
            patch.setattr(streaming, "PART_ROWS", 100)
            patch.setattr(pieces, "PIECE_BYTES", 10_000)
            patch.setenv("EIGM_CACHE_DIR", "")
            return CliRunner().invoke(app, ["trace", "fit.eigm", "log.csv", *options])

    monkeypatch.chdir(tmp_path)
    fitted("elo").save("fit.eigm")
    return run


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_log_of_interleaved_learners_with_a_history(trace, name):
    frame = sample_log().sample(frac=1, random_state=0)
    earlier, later = frame[frame["order"] < 5], frame[frame["order"] >= 5].reset_index(drop=True)
    later["hints"] = np.where(later.index < 300, "1", "0.5")  # early parts alone would pass for integers
    earlier.assign(only_earlier=1).to_csv("earlier.csv", index=False)
    assert trace(later, "--history", "earlier.csv", "--device", "cpu", "-o", name).exit_code == 0
    written = pd.read_csv(name) if name.endswith("csv") else pd.read_parquet(name)
    expected = later.astype({"hints": float}).join(fitted("elo").trace(later, earlier))
    pd.testing.assert_frame_equal(written, expected, check_dtype=False)


def test_a_number_with_two_readings_is_written_as_it_was(trace):
    frame = pd.DataFrame({"learner": "a", "correct": 1, "difficulty": 0, "points": ["999", "1.500"]})
    assert trace(frame, "-o", "out.parquet").exit_code == 0
    assert pd.read_parquet("out.parquet")["points"].tolist() == ["999", "1.500"]


def test_a_fault_in_a_late_block_leaves_the_old_file(trace, tmp_path):
    frame = sample_log()
    frame.loc[frame.index[-1], "difficulty"] = np.nan
    (tmp_path / "out.csv").write_text("old")
    assert "is blank" in str(trace(frame, "-o", "out.csv").exception)
    assert (tmp_path / "out.csv").read_text() == "old"
    assert not list(tmp_path.glob(".*.part"))
