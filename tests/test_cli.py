import io
import os
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import eigm
from eigm.cli import main
from eigm.data.write.tables import write_table
from tests.conftest import ROOT
from tests.variants import sample_log

SAVED = ROOT / "tests" / "saved" / "format-1" / "elo.eigm"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in a folder that holds log.csv, and return its exit status, output and messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EIGM_CACHE_DIR", "")
    sample_log().to_csv("log.csv", index=False)

    def run(command):
        monkeypatch.setattr(sys, "argv", ["eigm", *command.split()])
        with pytest.raises(SystemExit) as ended:
            main.main()
        return ended.value.code, *capsys.readouterr()

    return run


def test_simulate_fit_and_trace_as_processes(tmp_path):
    def run(command):
        arguments = [sys.executable, "-m", "eigm", *command.split()]
        return subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True)

    run("simulate growth --learners 30 --iterations 20 --shape jumps --dropout 0.05 -o log.csv")
    fitted = run("fit log.csv --model elo-growth --set k=.4 -o fit.eigm")
    assert not fitted.stdout
    assert "30 learners" in fitted.stderr
    traced = pd.read_csv(io.StringIO(run("trace fit.eigm log.csv").stdout))
    frame = pd.read_csv(tmp_path / "log.csv")
    pd.testing.assert_frame_equal(traced, frame.join(eigm.EloGrowth(k=0.4).fit(frame).trace(frame)))


def test_settings_learners_and_summary(run):
    assert (
        run('fit log.csv --model BKT --set forget=none --set features={"emission":["hint"]} -o fit.eigm')[0]
        == 0
    )
    assert eigm.load("fit.eigm").model == eigm.BKT(forget=None, features={"emission": ["hint"]})
    assert "emission: hint=full" in run("summary fit.eigm")[1]
    assert run("trace fit.eigm log.csv --learners -o learners.csv")[0] == 0
    assert len(pd.read_csv("learners.csv")) == 40


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit no-outcome.csv --model elo-growth", "correct"),
        ("fit bad-outcome.csv --model elo-growth", "'maybe'"),
        ("fit empty.csv --model elo-growth", "empty"),
        ("fit absent.csv --model elo-growth", "absent.csv"),
        ("fit log.csv --model elo-growth --learner pupil", "pupil"),
        ("fit log.csv --model eloo", "elo-growth"),
        ("fit log.csv --model elo-growth --set step=1", "bandwidth"),
        ("fit log.csv --model elo-growth --set k=-1", "above 0"),
        ("fit log.csv --model elo-growth --method em", "map, ml"),
        ("trace empty.csv log.csv", "damaged"),
        ("simulate growth --learners 0", "at least 1"),
        ("simulate growth --learners 100000000000", "limit"),
    ],
)
def test_bad_input_gets_one_line_and_harms_nothing(run, tmp_path, command, cause):
    sample_log().drop(columns="correct").to_csv("no-outcome.csv", index=False)
    sample_log().assign(correct="maybe").to_csv("bad-outcome.csv", index=False)
    (tmp_path / "empty.csv").touch()
    (tmp_path / "out.csv").write_text("earlier")
    status, output, messages = run(f"{command} -o out.csv")
    assert (status, output) == (2, "")
    assert messages.splitlines()[-1].startswith("error: ")
    assert cause in messages.splitlines()[-1]
    assert (tmp_path / "out.csv").read_text() == "earlier"


def test_an_input_is_never_the_output(run):
    status, _, messages = run("fit log.csv --model elo-growth -o ./log.csv")
    assert status == 2
    assert "also an input" in messages
    assert len(pd.read_csv("log.csv")) == len(sample_log())
    sample_log().groupby("item")["difficulty"].first().to_csv("bank.csv")
    assert "also an input" in run("fit log.csv --model elo-growth --difficulties bank.csv -o bank.csv")[2]


def shell(command, folder, before="", **environment):
    line = f"{before}{shlex.quote(sys.executable)} -m eigm {command}"
    return subprocess.run(line, shell=True, cwd=folder, capture_output=True, env=os.environ | environment)


@pytest.mark.parametrize(
    "command",
    [
        "fit -o {} log.csv --model elo",
        "trace fit.eigm -o {} log.csv",
        "compare -o {} log.csv --models elo",
        "compare --report {} log.csv --models elo",
    ],
)
@pytest.mark.parametrize("name", ["w1.csv", "w1.csv.gz", "w1.xlsx", "w1.parquet", "other.eigm"])
def test_a_slip_of_the_shell_replaces_no_log_and_no_fit(run, tmp_path, command, name):
    if name.endswith(".eigm"):
        shutil.copy(SAVED, name)
    else:
        write_table(sample_log(), name)
    shutil.copy(SAVED, "fit.eigm")
    before = (tmp_path / name).read_bytes()
    status, _, said = run(command.format(name))
    if name.endswith(".eigm") and command.startswith("fit"):
        assert status == 0
    else:
        assert (status, "not an earlier" in said, (tmp_path / name).read_bytes() == before) == (2, True, True)


@pytest.mark.parametrize("output", ["out.csv", "out.csv.gz", "out.xlsx", "out.parquet"])
def test_a_command_replaces_its_own_earlier_result(run, output):
    assert run("fit log.csv --model elo -o fit.eigm")[0] == 0
    for flags in ("", "--learners", ""):
        assert run(f"trace fit.eigm log.csv {flags} -o {output}")[0] == 0


@pytest.mark.skipif(os.name != "posix", reason="the shell's redirections")
def test_redirected_files_are_left_whole(tmp_path):
    (tmp_path / "in.csv").write_text(text := "learner,correct,p_correct\na,1,0.5\n")
    for command in ("- -o in.csv < in.csv", "in.csv >> in.csv"):
        done = shell(f"trace {SAVED} {command}", tmp_path)
        assert (done.returncode, b"also an input" in done.stderr) == (2, True)
    assert (
        shell("simulate growth --learners 1 --iterations 2 -o /dev/stdout >> in.csv", tmp_path).returncode
        == 0
    )
    assert (tmp_path / "in.csv").read_text().startswith(text + "learner,order,")


@pytest.mark.skipif(os.name != "posix", reason="a limit on files' size stands in for a full disk")
@pytest.mark.parametrize("name", ["out.xlsx", "out.csv", "out.parquet"])
@pytest.mark.parametrize("learners", [2, 100])
def test_a_full_disk_gets_one_line(tmp_path, name, learners):
    done = shell(f"simulate growth --learners {learners} -o {name}", tmp_path, before="ulimit -f 2; ")
    assert (done.returncode, done.stderr.count(b"\n"), list(tmp_path.iterdir())) == (2, 1, [])
    assert done.stderr.startswith(f"error: {name}: File too large".encode())


def test_redirected_text_is_utf_8_whatever_the_code_page(tmp_path):
    frame = sample_log().drop(columns="difficulty").replace({"skill": {"a": "ł"}})
    eigm.PFA().fit(frame).save(tmp_path / "fit.eigm")
    assert "ł" in shell("summary fit.eigm", tmp_path, PYTHONIOENCODING="cp1252").stdout.decode()


def test_patterns_are_expanded_for_files_alone(run, tmp_path, monkeypatch):
    for name in ("Quiz[1].csv", "Quiz[2].csv"):
        (tmp_path / name).write_text(f"user,Q1,Q2,male\n{name},1,0,1\nb{name},0,1,0\n")
    given = {}
    monkeypatch.setattr(
        main, "app", lambda app=main.app, **options: app(**(given.update(options) or options))
    )
    assert "8 answers" in run("fit Quiz[*.csv --wide Q* --model elo -o fit.eigm")[2]
    assert given == {"windows_expand_args": False}


@pytest.mark.parametrize(
    ("text", "flags", "correct"),
    [
        ("id,Q1,Q2\na,2,9\nb,1,3\n", "--points Q1=2 --points Q2=4 --missing 9,-1", [1, 0.5, 0.75]),
        ("id,Q1,Q2\na,2,4\nb,1,3\n", "--points 4", [0.5, 1, 0.25, 0.75]),
        ("id,Q1,Q2\na,A,B\nb,C,B\n", "--key A,B", [1, 1, 0, 1]),
        ("id,Q1,Q2\na,A,B\nb,C,B\n", "--key Q1=C,Q2=B", [0, 1, 1, 1]),
        ("x,y,result,rx,ry\na,b,1-0,1500,1600\n", "--players x,y --ratings rx,ry", [1, 0]),
        ("Q1,Q2,n\n1,0,2\n", "--count n", [1, 0, 1, 0]),
        ("item,score,out of\nq,1,2\nr,4,4\n", "--learner= --points out_of", [0.5, 1]),
    ],
)
def test_flags_score_the_marks_and_the_fit_remembers_them(run, tmp_path, text, flags, correct):
    (tmp_path / "in.csv").write_text(text)
    assert run(f"fit in.csv {flags} --model elo -o fit.eigm")[0] == 0
    traced = run("trace fit.eigm in.csv")[1]
    assert eigm.load("fit.eigm").read("in.csv").correct.tolist() == correct
    assert len(pd.read_csv(io.StringIO(traced))) == len(correct)


@pytest.mark.filterwarnings("ignore::eigm.BatchWarning")
def test_each_group_is_fitted_and_saved_under_a_safe_name(run, tmp_path):
    frame = sample_log()
    frame["class"] = np.array(["../a", "A", "a", "=bad"])[frame["learner"].str[1:].astype(int) % 4]
    frame.loc[frame["class"] == "=bad", "correct"] = None
    frame.to_csv("classes.csv", index=False)
    command = "fit classes.csv --model elo-growth --group Class --device cpu -o fits"
    status, _, said = run(command)
    assert (status, "1 of 4 groups could not be fitted" in said) == (2, True)
    listed = pd.read_csv("fits/groups.csv").dropna(subset="file").set_index("group")
    assert sorted(path.name for path in tmp_path.rglob("fits/*.eigm")) == ["1-A.eigm", "2-a.eigm", "4-a.eigm"]
    alone = eigm.EloGrowth().fit(frame[frame["class"] == "../a"])
    assert eigm.load(f"fits/{listed.at['../a', 'file']}").log_likelihood == pytest.approx(
        alone.log_likelihood
    )
    assert "new or empty folder" in run(command)[2]


def test_a_formula_is_fitted_and_compared(run):
    formula = "correct~hint+(1|learner)"
    assert run(f"fit log.csv --formula {formula} --method ml -o fit.eigm")[0] == 0
    assert eigm.load("fit.eigm").aic == pytest.approx(eigm.GLMM(formula=formula).fit(sample_log(), "ml").aic)
    assert "hint[some]" in run("summary fit.eigm")[1]
    assert formula in run(f"compare log.csv --formula {formula} --test 0.3")[1]
    assert run(f"fit log.csv --formula {formula} --set trend=linear -o other.eigm")[0] == 2
    assert "give --model" in run("fit log.csv -o other.eigm")[2]
