"""StanBKT with its defaults: forgetting, and four chains of 1,000 + 1,000 iterations for each skill."""

import os
import sys
import time
from pathlib import Path

# What activating its conda environment would set.
os.environ["CMDSTAN"] = str(Path(sys.prefix, "bin", "cmdstan"))
os.environ["PATH"] = f"{Path(sys.prefix, 'bin')}{os.pathsep}{os.environ['PATH']}"
os.environ["CONDA_PREFIX"] = sys.prefix

import arviz
from stanbkt import MCMCFitOptions, StandardBKT

PARAMETERS = ("pi_know", "learn", "forget", "guess", "slip")


def per_effective_draw(frame):
    answers = frame.rename(columns={"student": "student_id", "skill": "kc_id"})
    answers["timestamp"] = answers.groupby(["student_id", "kc_id"]).cumcount()
    answers["problem_id"] = answers["timestamp"].astype(str)
    # Stan's compilation is not timed.
    StandardBKT().fit(answers[answers["kc_id"] == answers["kc_id"].iloc[0]], stan_fit_options=_options(10))

    def run():
        began = time.perf_counter()
        model = StandardBKT().fit(answers, stan_fit_options=_options(1000))
        seconds = time.perf_counter() - began
        size = min(
            float(arviz.ess(fit.stan_variable(name).reshape(fit.chains, -1)))
            for fit in model.fits.stan_fits.values()
            for name in PARAMETERS
        )
        return {"seconds": seconds / size, "check": size}

    return run


def _options(iterations):
    return MCMCFitOptions(iter_warmup=iterations, iter_sampling=iterations, seed=1, show_progress=False)
