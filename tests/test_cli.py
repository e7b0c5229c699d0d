import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import eigm
from eigm.cli import main
from tests.variants import sample_log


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
