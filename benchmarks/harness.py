"""Runs each side of a case on the same logs, one process after another, and prints the ratios."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("EIGM_DATA", ROOT.parent / "shared" / "data"))
PEERS = Path(os.environ.get("EIGM_PEERS", ROOT / ".peers"))


class Unavailable(Exception):
    """A data set or a peer is not installed."""


@dataclass(frozen=True)
class Side:
    name: str
    function: str  # module:function in benchmarks.sides
    options: dict = field(default_factory=dict)
    target: float | None = None  # for a peer: how many times as fast our later calls must be
    environment: str | None = None  # a folder of PEERS with a Python of its own
    rounds: int | None = None  # for a slow peer: fewer logs than the case has
    first_target: float | None = None  # like `target`, for the first call


@dataclass(frozen=True)
class Case:
    name: str
    log: Callable[[int], pd.DataFrame]  # a different log of similar size for each round
    ours: Side
    peers: tuple[Side, ...] = ()
    rounds: int = 6


@dataclass(frozen=True)
class Timing:
    first: float
    later: float
    megabytes: float
    check: float | None


def real(name: str) -> pd.DataFrame:
    if not (DATA / name).exists():
        raise Unavailable(f"{name} is not in EIGM_DATA")
    return pd.read_csv(DATA / name)


def most_learners(frame: pd.DataFrame, column: str, round: int) -> pd.DataFrame:
    """The whole log in round 0, and afterwards a new one that lacks 1% of the learners."""
    learners = frame[column].unique()
    left_out = np.random.default_rng(round).choice(
        learners, -(-len(learners) // 100) * (round > 0), replace=False
    )
    return frame[~frame[column].isin(left_out)].reset_index(drop=True)


def time_side(side: Side, logs: list[Path]) -> Timing:
    python = Path(sys.executable) if side.environment is None else PEERS / side.environment / "bin" / "python"
    if not python.exists():
        raise Unavailable(f"run `benchmarks/install-peers {side.environment}`")
    logs = logs[: side.rounds]
    if side.environment:  # its pandas may not read our pickles
        for log in logs:
            pd.read_pickle(log).to_csv(log.with_suffix(".csv"), index=False)
        logs = [log.with_suffix(".csv") for log in logs]
    command = [python, "-m", "benchmarks.worker", side.function, json.dumps(side.options), *logs]
    done = subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, env=os.environ | {"EIGM_PEERS": str(PEERS)}
    )
    if done.returncode:
        raise Unavailable(f"it failed: {done.stderr.strip().splitlines()[-1:]}")
    result = json.loads(done.stdout.splitlines()[-1])
    first, *later = result["seconds"]
    return Timing(first, statistics.median(later or [first]), result["megabytes"], result["checks"][0])


def _row(name: str, timing: Timing) -> str:
    check = "" if timing.check is None else f"{timing.check:.7g}"
    return f"  {name:<26}{timing.first:>10.4g}{timing.later:>11.4g}{timing.megabytes:>9.0f}{check:>13}"


def run(case: Case) -> bool:
    """Print a case's timings, and return whether every target that could be tried was met."""
    met = True
    with tempfile.TemporaryDirectory() as folder:
        logs = [Path(folder, f"{round}.pkl") for round in range(case.rounds)]
        try:
            for round, path in enumerate(logs):
                frame = case.log(round)
                frame.to_pickle(path)
        except Unavailable as reason:
            print(f"{case.name}: skipped, {reason}")
            return True
        print(
            f"{f'{case.name} ({len(frame):,} rows)':<28}\n{'':<28}   first s    later s  peak MB        check"
        )
        ours = time_side(case.ours, logs)
        print(_row(case.ours.name, ours), f"  {ours.later / len(frame) * 1e9:,.0f} ns a row", flush=True)
        for peer in case.peers:
            try:
                theirs = time_side(peer, logs)
            except Unavailable as reason:
                print(f"  {peer.name}: skipped, {reason}")
                continue
            first, later = theirs.first / ours.first, theirs.later / ours.later
            ratios = (
                f"first {first:.2f}x, later {later:.2f}x, memory {theirs.megabytes / ours.megabytes:.2f}x"
            )
            for name, ratio, target in (
                ("target", later, peer.target),
                ("at first", first, peer.first_target),
            ):
                if target is not None:
                    met &= ratio >= target
                    ratios += f"; {name} {target:.3g}x {'met' if ratio >= target else 'MISSED'}"
            print(_row(peer.name, theirs), f"  {ratios}", flush=True)
    return met
