"""Every model, method and interface on logs of awkward shapes, to find the worst gap.

`python -m benchmarks.survey [shapes] [models] [methods] [commands] [compare]`; what is left out means all of its
kind. Each line is one process, and its figures are seconds. The samplers run a fixed, short length.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import eigm
from benchmarks.worker import peak_megabytes
from eigm.evaluation.trials import NEED_DIFFICULTIES
from eigm.inference.methods import METHODS
from eigm.models.registry import MODELS, model_class

# learners, answers from each, skills, items
SHAPES = {
    "class": (30, 40, 4, 60),
    "short": (100_000, 3, 10, 200),
    "long": (5, 20_000, 3, 300),
    "skills": (1500, 200, 5000, 10_000),
    "items": (3000, 100, 50, 100_000),
}
SHORT_RUNS = {
    "nuts": eigm.NUTS(chains=2, warmup=20, draws=20, max_tree_depth=5),
    "slice": eigm.Slice(chains=2, warmup=20, draws=20),
}
PATIENCE = 300


def log_of(shape):
    """Learners who improve within each skill, and who stay on a skill for about five answers."""
    learners, answers, skills, items = SHAPES[shape]
    rng, size = np.random.default_rng(0), learners * answers
    learner, skill = (
        np.repeat(np.arange(learners), answers),
        rng.integers(skills, size=size // 5 + 1).repeat(5)[:size],
    )
    item = skill + skills * rng.integers(items // skills, size=size)
    frame = pd.DataFrame({"learner": learner, "skill": skill, "item": item})
    practice, difficulty = frame.groupby(["learner", "skill"]).cumcount(), rng.normal(size=items)[item]
    logit = rng.normal(0, 0.8, learners)[learner] + 2 * np.tanh(practice / 6) - 0.5 - difficulty
    return frame.assign(correct=(rng.logistic(size=size) < logit).astype(int), difficulty=difficulty)


def seconds(call):
    began = time.perf_counter()
    result = call()
    print(f"{time.perf_counter() - began:>9.3f}", end="", flush=True)
    return result


def log_for(shape, model):
    return log_of(shape) if model in NEED_DIFFICULTIES else log_of(shape).drop(columns="difficulty")


def library(shape, model, method):
    """first fit, second fit, first trace, 1,000 live updates, peak MB, steps"""
    frame, settings = log_for(shape, model), model_class(model)()
    warnings.simplefilter("ignore")
    fit = seconds(lambda: settings.fit(frame, SHORT_RUNS.get(method, method)))
    if method in SHORT_RUNS:
        print(" " * 9, end="")
    else:
        seconds(lambda: settings.fit(frame, method))
    seconds(lambda: fit.trace(frame))
    tracker, rows = fit.tracker(), frame.head(1001).to_dict("records")
    tracker.update(**rows[0])
    seconds(lambda: [tracker.update(**row) for row in rows[1:]])
    failure = "" if fit.converged or method in SHORT_RUNS else "  not converged"
    print(f"{peak_megabytes():>7.0f}{fit.record.get('steps', ''):>7}{failure}", end="")


def commands(shape, model):
    """`eigm fit` with an empty cache and again, then `eigm trace` likewise"""
    with tempfile.TemporaryDirectory() as folder:
        log_for(shape, model).to_csv(Path(folder, "log.csv"), index=False)
        settings = {"cwd": folder, "env": os.environ | {"EIGM_CACHE_DIR": "cache"}, "capture_output": True}
        for words in (f"fit log.csv --model {model} -o fit.eigm", "trace fit.eigm log.csv -o trace.csv"):
            command = [sys.executable, "-m", "eigm", *words.split()]
            for _ in range(2):
                seconds(lambda command=command: subprocess.run(command, check=True, **settings))


def compare(shape):
    """comparison of all models, its fits alone, report, peak MB"""
    frame = log_of(shape).drop(columns="difficulty")
    compared = seconds(lambda: eigm.compare(frame))
    folds = len(compared.fold_fits[compared.best])
    print(f"{folds * compared.table['seconds'].sum():>9.3f}", end="")
    with tempfile.TemporaryDirectory() as folder:
        seconds(lambda: eigm.write_report(compared, Path(folder, "report.html")))
    print(f"{peak_megabytes():>7.0f}  {compared.errors or ''}", end="")


def in_processes(function, jobs):
    if jobs:
        print(f"{function.__name__}: {function.__doc__}")
    for job in jobs:
        print(f"{' '.join(job):<28}", end="", flush=True)
        program = f"from benchmarks.survey import *; {function.__name__}(*{job!r})"
        try:
            done = subprocess.run(
                [sys.executable, "-c", program], stderr=subprocess.PIPE, text=True, timeout=PATIENCE
            )
            print(f"  {done.returncode}: {done.stderr.splitlines()[-1:]}" if done.returncode else "")
        except subprocess.TimeoutExpired:
            print(f"  stopped after {PATIENCE} s")


def main(names):
    kinds = SHAPES, MODELS, [*METHODS, "commands", "compare"]
    if unknown := set(names).difference(*kinds):
        sys.exit(f"unknown: {', '.join(unknown)}")
    shapes, models, ways = ([name for name in kind if name in names] or kind for kind in kinds)
    pairs = [(shape, model) for shape in shapes for model in models]
    in_processes(
        library, [(*pair, way) for way in ways for pair in pairs if way in model_class(pair[1]).methods]
    )
    in_processes(commands, pairs if "commands" in ways else [])
    in_processes(compare, [(shape,) for shape in shapes if "compare" in ways])


if __name__ == "__main__":
    main(sys.argv[1:])
