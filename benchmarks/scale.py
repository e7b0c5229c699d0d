"""Time and memory for one large log: `python -m benchmarks.scale [MODEL...] [--most MILLIONS]`.

Each fit runs in a process of its own, on a log simulated there. Seconds leave out reading and compilation. A pass
is one of the fit's `steps`, and carries its share of everything else. KTIRT is stopped after 50 passes, to save
time. Peak memory is the whole process's, with the simulated table.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd

from benchmarks.worker import peak_megabytes

MILLIONS = {"elo-growth": (1, 10, 100), "bkt": (1, 10, 100), "kt-irt": (1, 10), "glmm": (1, 10)}
SKILLS, ITEMS_IN_SKILL, SKILLS_MET = 100, 20, 5
MOST_SLOWDOWN, MOST_BYTES, LEAST_SPEEDUP = 2, 100, 1.6


def _right(rng, logit):
    return (rng.random(logit.shape, np.float32) * (1 + np.exp(-logit)) < 1).astype(np.int8)


def growth(rng, learners):
    """Learners who give 20 to 80 answers each, to questions near their ability."""
    lengths = rng.integers(20, 81, learners)
    learner, t = np.nonzero(np.arange(80) < lengths[:, None])
    ability = (rng.normal(size=learners)[learner] + np.log1p(t / 5)).astype(np.float32)
    difficulty = np.round(ability + rng.standard_normal(len(t), np.float32), 2)
    return {"learner": learner, "difficulty": difficulty, "correct": _right(rng, ability - difficulty)}


def mastery(rng, learners):
    """Learners who each practise five skills in turn, 5 to 35 times."""
    truth = np.random.default_rng(0)
    learn, difficulty = truth.uniform(0.05, 0.3, SKILLS), truth.normal(0, 0.7, SKILLS * ITEMS_IN_SKILL)
    skill = ((rng.integers(SKILLS, size=(learners, 1)) + np.arange(SKILLS_MET)) % SKILLS).ravel()
    mastered_at = rng.geometric(learn[skill]) * (rng.random(len(skill)) > 0.3)
    sequence, t = np.nonzero(np.arange(35) < rng.integers(5, 36, len(skill))[:, None])
    learner, skill = sequence // SKILLS_MET, skill[sequence].astype(np.int16)
    item = skill * ITEMS_IN_SKILL + rng.integers(ITEMS_IN_SKILL, size=len(t), dtype=np.int16)
    logit = 3 * (t >= mastered_at[sequence]) - 1 + rng.normal(0, 0.7, learners)[learner] - difficulty[item]
    return {
        "learner": learner,
        "skill": skill,
        "item": item,
        "correct": _right(rng, logit.astype(np.float32)),
    }


def simulated(model, millions):
    """About a million answers at a time, so that simulating sets no peak."""
    draw, learners = (mastery, 10_000) if model in ("bkt", "kt-irt") else (growth, 20_000)
    columns, size = {}, 0
    for seed in range(millions):
        part = draw(np.random.default_rng(seed + 1), learners)
        part["learner"] = (part["learner"] + seed * learners).astype(np.int32)
        columns = columns or {name: np.empty(1_100_000 * millions, each.dtype) for name, each in part.items()}
        for name, each in part.items():
            columns[name][size : size + len(each)] = each
        size += len(each)
    return pd.DataFrame({name: each[:size] for name, each in columns.items()}, copy=False)


def measure(name, millions, cores):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    import jax

    import eigm
    from eigm.models.registry import MODELS

    model, log, spans = getattr(eigm, MODELS[name][1])(), eigm.read(simulated(name, millions)), []
    method = eigm.MAP(max_steps=50) if name == "kt-irt" else eigm.MAP()
    warnings.simplefilter("ignore" if name == "kt-irt" else "error", eigm.ConvergenceWarning)
    jax.monitoring.register_event_time_span_listener(lambda _, *span, **__: spans.append(span))

    def timed():
        spans.clear()
        began = time.time()
        fit = model.fit(log, method)
        seconds, reached = time.time() - began, began
        for first, last in sorted(spans):  # tracing and compiling, which nest
            seconds -= max(last - max(first, reached), 0)
            reached = max(reached, last)
        return seconds, fit.record["steps"]

    (seconds, passes), megabytes = timed(), peak_megabytes()
    if seconds < 4:
        seconds = min(timed()[0] for _ in range(2))
    print(json.dumps({"answers": log.size, "seconds": seconds, "passes": passes, "megabytes": megabytes}))


def run(name, millions, cores):
    code = f"from benchmarks.scale import measure; measure({name!r}, {millions}, {cores})"
    found = json.loads(subprocess.check_output([sys.executable, "-c", code]).splitlines()[-1])
    found["ns"] = found["seconds"] / found["answers"] / found["passes"] * 1e9
    found["bytes"] = max(found["megabytes"] * 2**20 - 1e9, 0) / found["answers"]
    row = "{answers:>13,}{cores:>7}{seconds:>9.2f}{passes:>8}{ns:>22.1f}{megabytes:>9.0f}{bytes:>21.0f}"
    print(f"{name:<11}" + row.format(**found, cores=cores), flush=True)
    return found


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MILLIONS), help=", ".join(MILLIONS))
    parser.add_argument("--most", type=int, default=100, choices=(10, 100), help="millions of answers")
    arguments, met = parser.parse_args(), True
    print(
        "model            answers  cores  seconds  passes  ns an answer and pass  peak MB  B an answer past 1 GB"
    )
    for name in arguments.models:
        runs = {size: run(name, size, 2) for size in MILLIONS[name] if size <= arguments.most}
        speedup = run(name, 10, 1)["seconds"] / runs[10]["seconds"]
        slowdown, memory = max(each["ns"] for each in runs.values()) / runs[1]["ns"], runs[max(runs)]["bytes"]
        targets = {
            f"a pass costs at most {slowdown:.2f}x that at a million": slowdown <= MOST_SLOWDOWN,
            f"{memory:.0f} bytes an answer": memory <= MOST_BYTES,
            f"two cores are {speedup:.2f}x one": speedup >= LEAST_SPEEDUP,
        }
        print("  " + "; ".join(f"{words} ({'met' if ok else 'MISSED'})" for words, ok in targets.items()))
        met &= all(targets.values())
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
