"""Results in each format, and files that survive a failed write."""

import csv
import os
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

import eigm
from eigm.data.write.replacing import replacing
from eigm.data.write.tables import write_table

RISKY = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "{=A1}", "'=1+1", "https://example.com", "007", "-5"]
SUFFIXES = [".csv", ".tsv", ".csv.gz", ".parquet", ".xlsx"]


def results(labels):
    return pd.DataFrame({"learner": labels, "correct": 1, "=ability": -1.5})


def test_csv_keeps_text_from_running_and_numbers_as_numbers(tmp_path):
    write_table(results(RISKY).assign(read="-0.25", short="-.5"), tmp_path / "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header[2] == "'=ability"
    assert [row[0] for row in rows[:6]] == ["'=1+1", "'+A1", "'-2+3", "'@SUM(A1)", "{=A1}", "''=1+1"]
    assert rows[-1] == ["-5", "1", "-1.5", "-0.25", "-.5"]


def test_a_workbook_has_no_formulas_or_links(tmp_path):
    moment = pd.Timestamp("2026-01-01 12:00", tz="Europe/Paris")
    write_table(results(RISKY).assign(read="-0.25", code="01", gap=np.nan, at=moment), tmp_path / "out.xlsx")
    rows = (
        CalamineWorkbook.from_path(tmp_path / "out.xlsx")
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()
    )
    assert [row[0] for row in rows] == ["learner", *RISKY]
    assert rows[1][1:] == [1, -1.5, -0.25, "01", "", pd.Timestamp("2026-01-01 11:00")]
    with zipfile.ZipFile(tmp_path / "out.xlsx") as book:
        sheet = book.read("xl/worksheets/sheet1.xml")
    assert b"<f" not in sheet
    assert b"hyperlink" not in sheet


def test_parquet_has_numbers_for_numbers_and_text_for_labels(tmp_path):
    table = pd.DataFrame(
        {"user_id": ["7", "8"], "hints": ["2", ""], "version": ["1.1", "1.10"], "p": [0.5, 1]}
    ).assign(small=np.int8(100))
    write_table(pd.concat([table, table[["p"]]], axis=1), tmp_path / "out.parquet")
    written = pd.read_parquet(tmp_path / "out.parquet")
    assert (written.pop("small") * 2).tolist() == [200, 200]
    assert written.iloc[0].to_dict() == {"user_id": "7", "hints": 2, "version": "1.1", "p": 0.5, "p.1": 0.5}


LABEL = st.sampled_from(RISKY) | st.text("=+-@'\", \t\r\n;1aé", min_size=1, max_size=5).map(str.strip).filter(
    len
)


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(labels=st.lists(LABEL, min_size=1, max_size=6))
def test_eigm_reads_its_own_output_back(suffix, labels, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / f"own{suffix}"
    write_table(results(labels), path)
    frame = eigm.read(path).to_frame()
    assert frame["learner"].tolist() == labels
    assert frame["=ability"].astype(float).tolist() == [-1.5] * len(labels)


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".xlsx.gz"])
@pytest.mark.parametrize("ids", [[10**17 + 1, 10**17 + 2], [12345678901.0, 7.0]])
def test_long_numbers_stay_the_same_labels(suffix, ids, tmp_path):
    write_table(results(ids), tmp_path / f"out{suffix}")
    assert eigm.read(tmp_path / f"out{suffix}").learner.names.tolist() == [str(int(each)) for each in ids]


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx"])
def test_text_that_a_number_would_respell_stays_text(suffix, tmp_path):
    table = results(["a", "b"]).assign(
        section=["1.10", "2.5"], difficulty=["1.10", "2.5"], hints=["1.5", "2"]
    )
    write_table(table, tmp_path / f"out{suffix}")
    if suffix == ".xlsx":
        row = (
            CalamineWorkbook.from_path(tmp_path / "out.xlsx")
            .get_sheet_by_index(0, load_merged_cells=False)
            .to_python()[1]
        )
    else:
        row = pd.read_parquet(tmp_path / "out.parquet").iloc[0].tolist()
    assert row[3:] == ["1.10", 1.1, 1.5]


def test_no_formula_appears_where_a_spreadsheet_splits_at_semicolons(tmp_path):
    labels = ["a;=1+1", "a;=1+1;b", 'a;@SUM(1)&"', "a\t=1", "a;'=1;"]
    write_table(results(labels)[["learner", "correct"]], tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text().splitlines()[1:]
    assert lines == ['"a;=1+1",1', '"a;\'=1+1;b",1', '"a;\'@SUM(1)&""",1', '"a\t=1",1', "\"a;''=1;\",1"]
    assert eigm.read(tmp_path / "out.csv").learner.names.tolist() == labels


def test_standard_output(capsysbinary):
    write_table(results(["é"]), None)
    assert capsysbinary.readouterr().out.decode().splitlines()[1] == "é,1,-1.5"


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("out.xlsx", pd.DataFrame({"p": np.zeros(1 << 20)}), "a sheet holds 1,048,575 rows"),
        ("out.xlsx", results(["x" * 40_000]), "more text than"),
        ("out.xls", results(["a"]), "cannot write .xls"),
    ],
)
def test_what_does_not_fit_is_refused_and_the_old_file_stays(name, table, message, tmp_path):
    (tmp_path / name).write_text("old")
    with pytest.raises(ValueError, match=message):
        write_table(table, tmp_path / name)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "old")]


def test_a_process_killed_while_writing_leaves_the_old_file(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    script = (
        "import sys; from eigm.data.write.replacing import replacing\n"
        "with replacing(sys.argv[1]) as file:\n"
        "    file.write(b'new'); file.flush(); print('half', flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script, path], stdin=-1, stdout=-1) as process:
        assert process.stdout.readline().strip() == b"half"
        process.kill()
    assert path.read_text() == "old"


@pytest.mark.skipif(os.name != "posix", reason="modes and links")
def test_replacing_keeps_the_mode_and_follows_a_link(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with replacing(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "new", 0o600)
