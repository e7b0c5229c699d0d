"""The GLMM by Laplace's approximation in other programs. Each returns its log-likelihood.

They are given their arrays ready made, and are not asked for standard errors. Our side does both.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

GLMMTMB = """
arguments <- commandArgs(TRUE)
suppressMessages(library(glmmTMB))
log <- read.csv(arguments[1])
seconds <- system.time(fit <- glmmTMB(as.formula(arguments[2]), log, binomial, se = FALSE))[["elapsed"]]
cat(seconds, format(-fit$fit$objective, digits = 12))
"""


def _elapsed(frame):
    return frame.groupby("learner").cumcount().to_numpy()


def gpboost(frame, trend="factor", slope=False):
    """GPBoost's slope is independent of its intercept, so that model has one parameter fewer than ours."""
    from gpboost import GPModel

    elapsed = _elapsed(frame)
    terms = np.eye(elapsed.max() + 1)[elapsed][:, 1:] if trend == "factor" else elapsed
    design = np.column_stack([np.ones(len(frame)), terms])  # it needs an intercept to find the optimum
    learner, correct = frame["learner"].factorize()[0], frame["correct"].to_numpy(float)
    offset = -frame["difficulty"].to_numpy()
    slopes = {"group_rand_coef_data": elapsed / elapsed.max(), "ind_effect_group_rand_coef": [1]}

    def run():
        model = GPModel(group_data=learner, likelihood="bernoulli_logit", **(slopes if slope else {}))
        model.fit(y=correct, X=design, offset=offset)
        return -float(model.get_current_neg_log_likelihood())

    return run


def glmmtmb(frame, trend="factor", slope=False):
    """R times itself, so starting it and reading the file are not counted."""
    fixed = "0 + factor(t)" if trend == "factor" else "t"
    formula = f"correct ~ {fixed} + offset(-difficulty) + ({'t' if slope else '1'} | learner)"
    rscript = Path(os.environ["EIGM_PEERS"], "r", "bin", "Rscript")

    def run():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "log.csv")
            frame.assign(t=_elapsed(frame)).to_csv(path, index=False)
            printed = subprocess.check_output([rscript, "-e", GLMMTMB, path, formula], text=True)
        seconds, check = map(float, printed.split())
        return {"seconds": seconds, "check": check}

    return run
