"""Files as people save them read as clean ones do, and damaged ones give `DataError` and nothing else."""

import csv
import gzip
import io
import re
import tracemalloc
import zipfile
from contextlib import suppress
from datetime import datetime, timedelta
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

import eigm
from eigm import DataError
from eigm.data import limits, responses
from eigm.data.columns import cells, coded
from eigm.data.read.files import parquet, pieces, streams

HEADER = ["learner", "item", "skill", "correct", "difficulty", "time", "seconds"]
LABELS = st.sampled_from(
    ["007", "7", "NA", "Zoë", "a,b", "x;y", 'say "hi"', "two\nlines", "1,5", "=1+1", "€ 5"]
)
ANSWERS = st.lists(
    st.tuples(
        LABELS,
        LABELS,
        st.sampled_from(["", "add", "a~~b", "Brüche"]),
        st.sampled_from([0, 1, 0.25, None]),
        st.integers(-300, 300).map(lambda hundredths: hundredths / 100),
        st.integers(0, 10**6).map(lambda minutes: datetime(2024, 1, 1) + timedelta(minutes=minutes)),
        st.integers(0, 50_000).map(lambda tenths: tenths / 10),
    ),
    min_size=1,
    max_size=8,
    unique_by=lambda answer: answer[5],
)
DATE_SPELLINGS = {
    "%Y-%m-%d %H:%M:%S": None,
    "%Y-%m-%dT%H:%MZ": None,
    "%d.%m.%Y %H:%M": None,
    "%d %B %Y %I:%M %p": None,
    "%d/%m/%Y %H:%M": True,
    "%m/%d/%y %I:%M %p": False,
}


def read(content, **options):
    return eigm.read(io.BytesIO(content.encode() if isinstance(content, str) else content), **options)


def workbook(**sheets):
    stream = io.BytesIO()
    options = {"strings_to_formulas": False, "default_date_format": "yyyy-mm-dd hh:mm", "in_memory": True}
    with xlsxwriter.Workbook(stream, options) as book:
        book.set_properties({"created": datetime(2026, 1, 1)})
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return stream.getvalue()


def assert_holds(log, answers):
    """Compare with the answers themselves, not with another reading of them."""
    learner, item, skill, correct, difficulty, time, seconds = map(list, zip(*answers, strict=True))
    frame = log.to_frame()
    assert frame.index.tolist() == list(range(len(answers)))
    assert [frame[role].tolist() for role in ("learner", "item", "skill")] == [learner, item, skill]
    np.testing.assert_array_equal(frame["correct"], np.array(correct, float))
    assert frame["difficulty"].tolist() == difficulty
    np.testing.assert_allclose(
        frame["time"], [(t - datetime(1970, 1, 1)) / timedelta(1) for t in time], rtol=1e-12
    )
    assert cells.numbers(log.column("seconds"))[log.answer_of_row].tolist() == seconds


@settings(max_examples=120)
@given(ANSWERS, st.data())
def test_any_delimited_form_reads_back_the_same(answers, data):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    separator, mark, dates = pick(*",;\t|"), pick(*".,"), pick(*DATE_SPELLINGS)
    words = pick({}, {1: " Correct", 0: "WRONG "}, {1: "TRUE", 0: "false"})
    case = pick(str, str.upper, " {} ".format)

    def spell(number):
        return "" if number is None else str(number).replace(".", mark)

    rows = [list(map(case, HEADER))]
    for *labels, correct, difficulty, time, seconds in answers:
        rows += [
            [
                *labels,
                words.get(correct, spell(correct)),
                spell(difficulty),
                time.strftime(dates),
                spell(seconds),
            ]
        ]
        rows += pick([], [], [[]], [[""] * len(HEADER)], [["  "]])
    trailing = pick([], [""])
    rows = pick([], [["Results, class 7b"], []], [["Exported", "today"]]) + [row + trailing for row in rows]
    text = io.StringIO()
    end = pick("\n", "\r\n", "\r")
    for row in rows:
        line = io.StringIO()
        csv.writer(line, delimiter=separator, quoting=pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)).writerow(row)
        text.write(line.getvalue().removesuffix("\r\n") + end)
    raw = pick(str, lambda whole: whole.removesuffix(end))(text.getvalue())
    raw = pick(bytes, gzip.compress)(raw.encode(pick("utf-8", "utf-8-sig", "utf-16", "cp1252")))
    with patch.object(pieces, "PIECE_BYTES", pick(100, pieces.PIECE_BYTES)):
        assert_holds(read(raw, dayfirst=DATE_SPELLINGS[dates]), answers)


@given(ANSWERS)
def test_workbooks_and_parquet_read_back_the_same(answers):
    assert_holds(read(workbook(notes=[["About"]], answers=[["Results"], [], HEADER, *answers])), answers)
    assert_holds(read(pd.DataFrame(answers, columns=HEADER).to_parquet()), answers)


CLEAN = b'learner,item,correct,difficulty,time\nana,"q,1",1,0.5,2026-01-31 10:00\nben,q2,0,-1,2026-02-01\n'
SOUND = [
    CLEAN,
    CLEAN.decode().encode("utf-16"),
    gzip.compress(CLEAN, mtime=0),
    pd.read_csv(io.BytesIO(CLEAN)).to_parquet(),
    workbook(answers=list(csv.reader(CLEAN.decode().splitlines()))),
    b"name;Q1;Q2\nana;1;0,5\nben;0;1\n",
    b"Email address,State,Started on,Q. 1 /2.00\na@example.com,Finished,3 March 2021 9:05 AM,1.00\n",
    b"Anon Student Id\tProblem Name\tStep Name\tTime\tOutcome\tKC (a)\tKC (a)\nana\tp\ts\t2026-01-01\tHINT\tx\ty\n",
]
NOISE = st.binary(max_size=3) | st.sampled_from(
    [b'"', b"\n", b"\r", b",", b"\t", b";", b"\0", b"1e999", b"\xff"]
)


@settings(max_examples=500)
@given(
    st.sampled_from(SOUND), st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 4), NOISE), max_size=3)
)
def test_damage_gives_a_log_or_a_data_error(raw, damage):
    for place, length, noise in damage:
        start = place % (len(raw) + 1)
        raw = raw[:start] + noise + (raw[start + length :] if length < 4 else b"")
    with suppress(DataError), patch.object(pieces, "PIECE_BYTES", 40 if len(raw) % 2 else 1 << 20):
        log = read(raw)
        assert len(log.to_frame()) == len(log) > 0
        assert not ((log.correct < 0) | (log.correct > 1)).any()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("\ufeff \n\n", "the file is empty"),
        ("learner,correct", "no rows"),
        ("Title\n\nlearner,correct\na,1\n\n \nb,2\n", "row 7, column 'correct': '2'"),
        ('learner,correct\n"a\nb",1\nc,2\n', "row 3, column 'correct'"),
        ("learner,correct\na,1\nb,0,5\n", "row 3 has 3 cells where the header has 2"),
        ("learner,item,correct\na,q,1\nb,1", "row 3 has 2 cells where the header has 3"),
        ('learner,correct,note\na,1,\nb,1,"oops\nc,0,\n', "row 3 has a quote that is not closed"),
        ("Title\nwho;item;ok\na;q;1\n", "no column for 'learner' among who, item, ok"),
        ("learner;correct;difficulty\na;1;1,234\n", "decimals or thousands.*--decimal"),
        (b"\x89PNG\0\0\x81\x8d", "not text"),
        (gzip.compress(CLEAN)[:-9], "damaged or cut short"),
        (SOUND[3][:-9], "Parquet file is damaged"),
        (SOUND[4][:-99], "not a workbook, or is damaged"),
        (workbook(blank=[]), "the workbook is empty"),
        (workbook(a=[["Title"], ["user", "correct"], ["a", 1], ["b", 7]]), "row 4, column 'correct': '7'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_a_fault_is_named_with_the_row_that_a_spreadsheet_shows(content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_messages_name_the_file(tmp_path):
    with pytest.raises(DataError, match=r"absent\.csv: cannot be read: No such file"):
        eigm.read(tmp_path / "absent.csv")


def test_results_line_up_with_pandas_reading_the_same_file():
    text = "learner,correct,order\nb,1,2\na,0,1\n\nb,0,1\n"
    joined = pd.read_csv(io.StringIO(text)).join(eigm.read(io.StringIO(text)).to_frame().add_suffix("_read"))
    assert joined["correct_read"].tolist() == joined["correct"].tolist() == [1, 0, 0]


def test_what_was_skipped_or_assumed_is_said():
    log = read("Week 1\nlearner;correct\nZoë;0,5\nben;1\nAverage;0,75\n".encode("cp1252"))
    assert repr(log).splitlines()[0] == (
        "2 answers, 2 learners; read as Windows-1252; skipped 1 row above the header; "
        "skipped 1 row (the last, headed 'Average'); decimal commas"
    )


def test_one_column_shows_the_decimal_mark_of_the_others():
    log = read("learner;correct;difficulty\n1,5;0,5;1.900\n", scale="elo")
    assert (log.learner.names[0], log.difficulty[0]) == ("1,5", pytest.approx(np.log(10)))
    doubtful = "learner;correct;time\na;1;1,234\n"
    assert [read(doubtful, decimal=mark).time[0] for mark in ",."] == [1.234, 1234]


def test_quotes_after_spaces_and_stray_quotes_between_tabs():
    assert read('correct, learner\n1, "a, b"\n0, "c"\n').learner.names.tolist() == ["a, b", "c"]
    assert read('learner\tcorrect\tnote\na\t1\t"oops\nb\t0\t\n').correct.tolist() == [1, 0]


def test_a_sheet_is_chosen_by_name():
    raw = workbook(one=[["user", "correct"], ["a", 1]], two=[["user", "correct"], [7, 0]])
    with pytest.raises(DataError, match=r"'one', 'two' could each be meant.*--sheet"):
        read(raw)
    assert read(raw, sheet="two").learner.names.tolist() == ["7"]


def test_a_workbook_s_error_cells_are_reported():
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["user", "correct"])
        sheet.write(1, 0, "ana")
        sheet.write_formula(1, 1, "=1/0", None, "#DIV/0!")
    assert "1 without an outcome; sheet 'Sheet1'; the workbook's error cells" in repr(read(stream.getvalue()))


def sheet_of(fill):
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream) as book:
        fill(book.add_worksheet())
    return stream.getvalue()


def test_merged_cells_give_their_value_to_every_row():
    def fill(sheet):
        sheet.merge_range("A1:C1", "Week 1")
        for number, row in enumerate([["user", "skill", "correct"], *[["a", "", 1]] * 3], 1):
            sheet.write_row(number, 0, row)
        sheet.merge_range("B3:B4", "add")

    assert read(sheet_of(fill)).skill.text().tolist() == ["add", "add", ""]


@pytest.mark.parametrize("value", [0, ""])
@pytest.mark.parametrize(
    "header", [["user", "correct", "note"], ["user", "Q1", "Q2"], ["user", "Total", "correct"]]
)
def test_a_formula_without_its_value_is_refused_where_it_would_be_read(header, value):
    def fill(sheet):
        sheet.write_row(0, 0, header)
        sheet.write_row(1, 0, ["a", None, 1])
        sheet.write_formula(1, 1, "=1*1", None, value)

    if "Total" in header:
        assert read(sheet_of(fill)).correct.tolist() == [1]
    else:
        with pytest.raises(DataError, match=r"row 2, .* formula with no saved value; open the workbook"):
            read(sheet_of(fill))


@pytest.mark.parametrize(
    "text",
    [
        '"learner" "item" "correct"\n"1" "ana b" "q1" 1\n"2" "ben" "q2" 0\n',
        '"learner" "item" "correct"\n"ana b" "q1" TRUE\n"ben" "q2" FALSE\n',
        '"learner","item","correct"\n"x","ana b","q1",1\n"y","ben","q2",0\n',
        "learner\titem\tcorrect\n1\tana b\tq1\t1\n2\tben\tq2\t0\n",
        '{"user": "ana b", "item": "q1", "correct": true}\n\n{"correct": 0, "item": "q2", "user": "ben"}',
        '[{"user": "ana b", "item": "q1", "correct": 1},\n {"user": "ben", "item": "q2", "correct": 0}]',
        '{"subject_id": "ana b", "responses": {"q1": 1}}\n{"subject_id": "ben", "responses": {"q2": 0}}\n',
        '{"user": "ana b", "item": ["q1"], "correct": [1]}\n{"user": "ben", "item": ["q2"], "correct": [0]}\n',
        '{"user":"ana b","answers":[{"item":"q1","correct":1}]}\n{"user":"ben","answers":[{"item":"q2","correct":0}]}',
        '{"user":"ana b","score":9,"responses":[["q1",1]]}\n{"user":"ben","score":9,"responses":[["q2",0]]}',
        '{"user":"ana b","items":["q1"],"responses":[0],"is_correct":[1]}\n'
        '{"user":"ben","items":["q2"],"responses":[1],"is_correct":[0]}',
        "ana b,1\nq1\nNA\n1\nNA\nNA\nben,1\nq2\nNA\n0\nNA\nNA\n",
    ],
)
def test_the_files_of_research_code(text):
    for raw in (text.encode(), text.replace("\n", "\r\n").encode("utf-16")):
        assert read(raw).to_frame()[["learner", "item", "correct"]].to_numpy().tolist() == [
            ["ana b", "q1", 1],
            ["ben", "q2", 0],
        ]


def test_a_matrix_from_r_has_its_row_names_as_learners():
    log = read('"Q1" "Q2"\n"ana" 1 NA\n"ben" 0 1\n')
    assert (log.learner.text().tolist(), log.correct.tolist()) == (["ana", "ben", "ben"], [1, 0, 1])


@given(
    st.lists(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 1)), min_size=1, max_size=5), min_size=1),
    st.data(),
)
def test_three_lines_for_each_learner(learners, data):
    end = data.draw(st.sampled_from(["\n", ",\n", "\r\n"]))
    lines = [line for own in learners for line in ([len(own)], *zip(*own, strict=True))]
    log = read("".join(",".join(map(str, line)) + end for line in lines))
    assert log.lengths.tolist() == list(map(len, learners))
    assert list(zip(log.item.text().astype(int), log.correct, strict=True)) == [
        a for own in learners for a in own
    ]


def test_pykt_s_sequences_lose_their_padding_and_their_repeats():
    log = read(
        "fold,uid,questions,concepts,responses,selectmasks,is_repeat\n"
        '0,7,"5,5,5","1,2,1","0,0,0","1,1,1","0,1,0"\n0,7,"5,6,-1","2,3_4,-1","0,1,-1","1,1,-1","1,0,-1"\n'
    )
    assert (log.skill.text().tolist(), log.correct.tolist()) == (["1~~2", "1~~2", "3~~4"], [0, 0, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2\n4,7\n0,1\n3\n7,7\n1,0\n", "line 5 has 2 cells, and line 4 announces '3' answers"),
        ("2\n4,7\n0,1\n2\n7,7\n", "cut short"),
        ('{"user": "a", "correct": 1}\n{"user": "b"\n', "line 2 is not JSON"),
        ('{"user": "a", "item": [1], "correct": [1, 0]}\n', "row 1: 'item' and 'correct' differ in length"),
        ("learner,correct\n1,0,5\n2,0,5\n", "row 2 has 3 cells"),
    ],
)
def test_faults_in_those_files_are_named(text, message):
    with pytest.raises(DataError, match=message):
        read(text)


@pytest.mark.parametrize(
    "row", ["x" * (6 << 20), '"' + ("x" * 1023 + "\n") * (5 << 10) + '"'], ids=["line", "lines"]
)
@pytest.mark.parametrize("others", [1, 2_000_000])
def test_a_row_past_the_limit_is_refused(row, others):
    with pytest.raises(DataError, match="a row has more than 4,194,304 bytes"):
        read("learner,correct,note\n" + "a,1,\n" * others + f"b,1,{row}\nc,0,\n")


def test_parquet_keeps_its_types_and_its_index():
    columns = {"learner": pd.Categorical(["b", "a"]), "correct": [True, False], "tags": [["x"], []]}
    frame = pd.DataFrame(columns | {"item": pd.Categorical([7, 8])}, pd.Index(["r", "s"], name="row"))
    assert read(frame.to_parquet()).to_frame()["item"].to_dict() == {"r": "7", "s": "8"}


def test_parquet_with_views_of_text():
    table, file = (
        pa.table({"learner": pa.array(["a", "b"], pa.string_view()), "correct": [1, 0]}),
        io.BytesIO(),
    )
    pyarrow.parquet.write_table(table, file)
    assert read(file.getvalue()).to_frame()["learner"].tolist() == ["a", "b"]


def test_parquet_that_repeats_a_long_label_is_refused_before_it_is_spelled_out():
    learner = pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int32), ["x" * 500_000])  # 10 GB
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pa.table({"learner": learner}), stream, store_schema=False)
    with pytest.raises(DataError, match="unpacks to more than"):
        read(stream.getvalue())


def test_a_file_of_many_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_ROW_BYTES", 4096)
    monkeypatch.setattr(streams, "MAPPED_BYTES", 4096)
    monkeypatch.setattr(streams, "CHUNK_BYTES", 7)
    lines = ["learner,correct", *(f"é{n % 7},{n % 2}" for n in range(5000))]
    path = tmp_path / "long.csv"
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes("\r\n".join(lines).encode(encoding))
        assert eigm.read(path).to_frame()["correct"].tolist() == [0, 1] * 2500
    assert streams.count_lines("\r\n".join(lines).encode()) == 5000
    path.write_bytes("\n".join([*lines, " ", "x,1,1"]).encode())
    with pytest.raises(DataError, match="row 5003 has 3 cells"):
        eigm.read(path)


def long_table(rows=3000):
    rng = np.random.default_rng(0)
    order = rng.permutation(rows)
    return pd.DataFrame(
        {
            "learner": rng.choice(["é", " é", "007", "7", "'=1", *map(str, range(200))], rows),
            "skill": rng.choice(["a~~b", "b~~a", "", "c, d"], rows),
            "correct": rng.choice(["1", "0", "wrong", ""], rows),
            "difficulty": rng.normal(size=rows).astype(str),
            "order": order.astype(str),
            "time": (pd.Timestamp("2026-01-01") + pd.to_timedelta(order, "s")).astype(str),
            "hints": rng.choice(["0", "1", "12"], rows),
            "note": [f"note {row}" for row in range(rows)],
        }
    )


LONG_FORMS = {
    "plain": lambda t: t.to_csv(index=False),
    "semicolons": lambda t: t.assign(difficulty=t["difficulty"].str.replace(".", ",")).to_csv(
        index=False, sep=";"
    ),
    "title and total": lambda t: f"Results\r\n{t.to_csv(index=False)},,,,,,,\nTotal,,9,,,,,\n\n",
    "semicolons and an empty row": lambda t: LONG_FORMS["semicolons"](t) + ";;;;;;;\n",
    "a total after a blank number": lambda t: (
        t.iloc[:, [3, 4, 0, 2, 5, 6]].to_csv(index=False) + ",,Total,,,\n"
    ),
    "a total that spells a date another way": lambda t: (
        t.assign(time="13/01/2026").to_csv(index=False) + "Total,,,,,01/14/2026,,\n"
    ),
    "parquet of text alone": lambda t: t[100:].to_parquet(),
    "a late date in words": lambda t: t.to_csv(index=False) + "x,,1,,9999,3 May 2026,0,\n",
    "parquet": lambda t: (
        t.assign(skill=t["skill"].replace("", None), order=t["order"].astype(int))
        .set_index("note")
        .to_parquet()
    ),
}


@pytest.fixture
def in_pieces(monkeypatch):
    def switch_on():
        monkeypatch.setattr(pieces, "PIECE_BYTES", 20_000)
        monkeypatch.setattr(pieces, "SAMPLE_BYTES", 5000)
        monkeypatch.setattr(streams, "MAPPED_BYTES", 1)
        monkeypatch.setattr(parquet, "FEWEST_COMPACT_ROWS", 1)
        monkeypatch.setattr(coded, "SEARCHED_AT_ONCE", 100)
        monkeypatch.setattr(responses, "SORTED_AT_ONCE", 100)

    return switch_on


@pytest.mark.parametrize("form", LONG_FORMS)
def test_a_long_file_is_held_compactly_and_reads_as_a_short_one_does(form, in_pieces, tmp_path):
    content, path = LONG_FORMS[form](long_table()), tmp_path / "long"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    other = pd.DataFrame({"learner": ["new"], "correct": 1, "order": 1, "time": "2026-01-01", "hints": "2"})
    sources = [path, [path, other], [other[["learner", "correct", "order", "time"]], path]]
    expected = [eigm.read(source) for source in sources]
    in_pieces()
    for log, plain in zip(map(eigm.read, sources), expected, strict=True):
        assert coded.is_coded(log.table["hints"])
        assert (repr(log), log.table_row.tolist()) == (repr(plain), plain.table_row.tolist())
        pd.testing.assert_frame_equal(log.to_frame(), plain.to_frame())
        pd.testing.assert_series_equal(log.column("hints"), plain.column("hints"))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b"x,,7,0,0,2026-01-01,0,", "row 3002, column 'correct': '7'"),
        (b"x,,1,0,,2026-01-01,0,", "row 3002, column 'order': a blank"),
        (b",,1,0,0,2026-01-01,0,", "row 3002, column 'learner'"),
        (b"x,1", "row 3002 has 2 cells"),
        (b'x,,1,0,0,2026-01-01,0,"oops\ny,,1,0,0,2026-01-01,0,', "row 3002 has a quote"),
    ],
)
def test_a_late_fault_in_a_long_file_is_named(row, message, in_pieces):
    in_pieces()
    with pytest.raises(DataError, match=message):
        read(long_table().to_csv(index=False).encode() + row)


def test_a_long_file_with_a_late_accent_in_windows_1252(in_pieces):
    in_pieces()
    assert (
        read(("learner,correct\n" + "a,1\n" * 10_000 + "Zoë,0\n").encode("cp1252")).learner.names[1] == "Zoë"
    )


def test_an_archive_that_unpacks_too_far_is_refused_in_little_memory(monkeypatch):
    monkeypatch.setattr(limits, "SMALL_BYTES", 1 << 20)
    raw = gzip.compress(b"learner,correct\n") + gzip.compress(b"a,1\n" * (1 << 20)) * 1000  # 4 GB
    monkeypatch.setattr(limits, "MOST_EXPANSION", 10)
    tracemalloc.start()
    with pytest.raises(DataError, match="unpacks to more than 10 times its size"):
        read(raw)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20


def test_a_large_archive_within_the_limits_is_read_whole(monkeypatch):
    monkeypatch.setattr(limits, "SMALL_BYTES", 50)
    assert read(gzip.compress(CLEAN)).correct.tolist() == [1, 0]


@pytest.mark.parametrize("raw", SOUND[:6], ids=range(6))
@pytest.mark.parametrize(("limit", "message"), [("MOST_ANSWERS", "1 answers"), ("MOST_BYTES", "1 bytes")])
def test_limits_hold_in_every_form(raw, limit, message, monkeypatch):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(DataError, match=f"more than {message}, which is the limit"):
        read(raw)


def test_tables_that_are_nearly_all_empty_are_refused():
    with pytest.raises(DataError, match="most of its lines lack"):
        read("learner,correct," + ",".join(f"x{n}" for n in range(1000)) + "\n" * 10**6)
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(SOUND[4])) as sound, zipfile.ZipFile(stream, "w") as stray:
        for name in sound.namelist():
            stray.writestr(name, re.sub(b'r="E3"', b'r="XFD1048576"', sound.read(name)))
    with pytest.raises(DataError, match="1,048,576 rows and 16,384 columns"):
        read(stream.getvalue())
