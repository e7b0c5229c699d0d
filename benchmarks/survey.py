"""Every model on logs of awkward shapes, to find the worst gap: `python -m benchmarks.survey [shapes or models]`.

Each line is one process. Its figures are seconds: the first fit, a second fit, a first trace, and 1,000 live updates.
"""

import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd

import eigm
from benchmarks.worker import peak_megabytes
from eigm.api.models import MODELS, model_class
from eigm.evaluation.trials import NEED_DIFFICULTIES

# learners, answers from each, skills, items
SHAPES = {
    "class": (30, 40, 4, 60),
    "short": (100_000, 3, 10, 200),
    "long": (5, 20_000, 3, 300),
    "skills": (1500, 200, 5000, 10_000),
    "items": (3000, 100, 50, 100_000),
}
PATIENCE = 180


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


def measure(shape, name):
    model, _, method = name.partition(":")
    frame = log_of(shape) if model in NEED_DIFFICULTIES else log_of(shape).drop(columns="difficulty")
    settings = model_class(model)()
    warnings.simplefilter("ignore", eigm.ConvergenceWarning)
    fit, _ = (seconds(lambda: settings.fit(frame, method or "map")) for _ in range(2))
    seconds(lambda: fit.trace(frame))
    tracker, rows = fit.tracker(), frame.head(1001).to_dict("records")
    tracker.update(**rows[0])
    seconds(lambda: [tracker.update(**row) for row in rows[1:]])
    print(
        f"{peak_megabytes():>7.0f}{fit.record.get('steps', 0):>7}{'' if fit.converged else '  not converged'}",
        end="",
    )


def main(names):
    print(f"{'':<26}    first   second    trace  updates     MB  steps")
    for shape in [name for name in names if name in SHAPES] or SHAPES:
        for model in [name for name in names if name not in SHAPES] or MODELS:
            print(f"{shape:<8}{model:<18}", end="", flush=True)
            program = f"from benchmarks.survey import measure; measure({shape!r}, {model!r})"
            try:
                done = subprocess.run(
                    [sys.executable, "-c", program], stderr=subprocess.PIPE, text=True, timeout=PATIENCE
                )
                print(f"  {done.stderr.splitlines()[-1][:150]}" if done.returncode else "")
            except subprocess.TimeoutExpired:
                print(f"  stopped after {PATIENCE} s")


if __name__ == "__main__":
    main(sys.argv[1:])
