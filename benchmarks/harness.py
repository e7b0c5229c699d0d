"""Runs each side of a case on the same logs, one process after another, and prints the ratios."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("EIGM_DATA", ROOT.parent / "shared" / "data"))
PEERS = Path(os.environ.get("EIGM_PEERS", ROOT / ".peers"))
WITH_OWN_PYTHON = ("glmm", "gpboost", "pybkt", "stan")

# How far two sides' checks may differ, as a share of the peer's.
SAME_OBJECTIVE, SAME_MODEL = 0.001, 0.01  # the second allows for priors, bounds and local optima


class Unavailable(Exception):
    """A data set or a peer is not installed."""


class Crashed(Exception):
    """A side that is installed gave no result."""


@dataclass(frozen=True)
class Side:
    name: str
    function: str  # module:function in benchmarks.sides
    options: dict = field(default_factory=dict)
    target: float | None = None  # for a peer: how many times as fast our later calls must be
    needs: str | None = None  # what `install-peers` must have installed
    rounds: int | None = None  # for a slow peer: fewer logs than the case has
    agreement: float | None = SAME_OBJECTIVE  # `None` where the two sides do not compute the same thing


@dataclass(frozen=True)
class Case:
    name: str
    log: Callable[[int], pd.DataFrame]  # a different log of similar size for each round
    ours: Side
    peers: tuple[Side, ...] = ()
    rounds: int = 6

    def beside_release(self) -> "Case":
        """The case with one peer: its own side, run on the released eigm."""
        return replace(
            self, peers=(replace(self.ours, name="the released eigm", needs="released", target=0.8),)
        )


@dataclass(frozen=True)
class Timing:
    seconds: list[float]  # by round
    checks: list[float | None]
    megabytes: float

    @property
    def first(self) -> float:
        return self.seconds[0]

    @property
    def later(self) -> float:
        """NaN after a single round, so that no warm call is set against a cold one."""
        return statistics.median(self.seconds[1:] or [np.nan])


def real(name: str) -> pd.DataFrame:
    if not (DATA / name).exists():
        raise Unavailable(f"{name} is not in EIGM_DATA")
    return pd.read_csv(DATA / name)


def most_learners(frame: pd.DataFrame, column: str, round: int, percent_left_out: int = 1) -> pd.DataFrame:
    """The whole log in round 0, and afterwards a new one that lacks some of the learners."""
    learners = frame[column].unique()
    count = -(-len(learners) * percent_left_out // 100) * (round > 0)
    left_out = np.random.default_rng(round).choice(learners, count, replace=False)
    return frame[~frame[column].isin(left_out)].reset_index(drop=True)


def time_side(side: Side, logs: list[Path]) -> Timing:
    python, logs, path = Path(sys.executable), logs[: side.rounds], [ROOT]
    if side.needs and not (PEERS / side.needs).exists():
        raise Unavailable(f"run `benchmarks/install-peers {side.needs}`")
    if side.needs in WITH_OWN_PYTHON:
        python = PEERS / side.needs / "bin" / "python"
        for log in logs:  # its pandas may not read our pickles
            pd.read_pickle(log).to_csv(log.with_suffix(".csv"), index=False)
        logs = [log.with_suffix(".csv") for log in logs]
    if side.needs == "released":
        path.insert(0, PEERS / "released")
    # With a safe path, the working folder's eigm cannot hide the released one.
    settings = {
        "EIGM_PEERS": str(PEERS),
        "PYTHONPATH": os.pathsep.join(map(str, path)),
        "PYTHONSAFEPATH": "1",
    }
    command = [python, "-m", "benchmarks.worker", side.function, json.dumps(side.options), *logs]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | settings)
    if done.returncode:
        raise Crashed(" ".join([f"exit status {done.returncode}:", *done.stderr.strip().splitlines()[-1:]]))
    return Timing(**json.loads(done.stdout.splitlines()[-1]))


def _row(name: str, timing: Timing) -> str:
    check = "" if timing.checks[0] is None else f"{timing.checks[0]:.7g}"
    return f"  {name:<26}{timing.first:>10.4g}{timing.later:>11.4g}{timing.megabytes:>9.0f}{check:>13}"


def verdict(ours: Timing, theirs: Timing, peer: Side) -> tuple[bool, str]:
    """Whether the two sides agree and the target is met, and the ratios in words."""
    rounds = len(theirs.seconds)
    ours = Timing(ours.seconds[:rounds], ours.checks[:rounds], ours.megabytes)  # on the same logs
    later, met = theirs.later / ours.later, True
    words = [
        f"first {theirs.first / ours.first:.2f}x, later {later:.2f}x, memory {theirs.megabytes / ours.megabytes:.2f}x"
    ]
    if peer.target is not None:
        met = later >= peer.target
        words.append(f"target {peer.target:.3g}x {'met' if met else 'MISSED'}")
    if peer.agreement is not None:
        # A missing check is NaN, which agrees with nothing.
        gap = np.abs(np.array(ours.checks, float) / np.array(theirs.checks, float) - 1).max()
        met &= bool(gap <= peer.agreement)
        words.append(f"checks {'agree' if gap <= peer.agreement else 'DIFFER'} ({gap:.1e})")
    return met, "; ".join(words)


def run(case: Case) -> bool:
    """Print a case's timings, and return whether every installed side ran, agreed and met its target."""
    with tempfile.TemporaryDirectory() as folder:
        logs = [Path(folder, f"{round}.pkl") for round in range(case.rounds)]
        try:
            for round, path in enumerate(logs):
                frame = case.log(round)
                frame.to_pickle(path)
        except Unavailable as reason:
            print(f"{case.name}: skipped, {reason}")
            return True
        print(f"{case.name} ({len(frame):,} rows)\n{'':<28}   first s    later s  peak MB        check")
        try:
            ours = time_side(case.ours, logs)
        except Crashed as reason:
            print(f"  {case.ours.name}: FAILED, {reason}")
            return False
        print(_row(case.ours.name, ours), f"  {ours.later / len(frame) * 1e9:,.0f} ns a row", flush=True)
        results = [_against(peer, ours, logs) for peer in case.peers]
    return all(results)


def _against(peer: Side, ours: Timing, logs: list[Path]) -> bool:
    try:
        theirs = time_side(peer, logs)
    except Unavailable as reason:
        print(f"  {peer.name}: skipped, {reason}")
        return True
    except Crashed as reason:
        print(f"  {peer.name}: FAILED, {reason}")
        return False
    met, words = verdict(ours, theirs, peer)
    print(_row(peer.name, theirs), f"  {words}", flush=True)
    return met
