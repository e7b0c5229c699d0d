"""The benchmark's verdicts. Nothing here depends on how long anything takes."""

import math
from dataclasses import replace

import pytest

import eigm
from benchmarks import harness
from benchmarks.harness import Case, Side, Timing, verdict

PEER = Side("peer", "plain_growth:numpy_newton")
CASE = Case("case", lambda round: eigm.simulate.growth(40, 8, seed=round), PEER, rounds=2)


def timing(seconds, checks=None):
    return Timing(seconds, checks or [-100.0] * len(seconds), 100.0)


def test_a_warm_call_is_never_set_against_a_cold_one():
    cold = timing([50.0])
    assert math.isnan(cold.later)
    met, words = verdict(timing([5.0, 1.0]), cold, replace(PEER, target=2))
    assert not met
    assert "first 10.00x" in words


def test_later_calls_are_compared_on_the_logs_that_both_sides_had():
    met, words = verdict(timing([9.0, 2.0, 0.1, 0.1]), timing([6.0, 6.0]), replace(PEER, target=4))
    assert not met
    assert "later 3.00x" in words


@pytest.mark.parametrize(
    ("theirs", "agree"),
    [([-100.0, -100.05], True), ([-100.0, -90.0], False), ([-110.0, -100.0], False), ([None, None], False)],
)
def test_the_sides_must_agree_in_every_round(theirs, agree):
    assert verdict(timing([1.0, 1.0]), timing([9.0, 9.0], theirs), PEER)[0] == agree


def test_a_side_that_crashes_fails_its_case_and_one_that_is_absent_does_not(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(harness, "PEERS", tmp_path)
    broken = replace(PEER, options={"no_such_option": 1})
    assert harness.run(replace(CASE, peers=(PEER, replace(PEER, needs="pybkt"))))
    assert "install-peers pybkt" in capsys.readouterr().out
    assert not harness.run(replace(CASE, peers=(broken,)))
    assert "no_such_option" in capsys.readouterr().out
    assert not harness.run(replace(CASE, ours=broken))


def test_the_released_side_imports_the_released_package(monkeypatch, tmp_path):
    monkeypatch.setattr(harness, "PEERS", tmp_path)
    (package := tmp_path / "released" / "eigm").mkdir(parents=True)
    (package / "__init__.py").write_text("raise SystemExit('the released one')")
    (side,) = replace(CASE, ours=Side("eigm", "ours:fit")).beside_release().peers
    with pytest.raises(harness.Crashed, match="the released one"):
        harness.time_side(side, [])
