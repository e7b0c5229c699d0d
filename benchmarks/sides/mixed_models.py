"""The GLMM by Laplace's approximation in other programs. Each returns its log-likelihood.

They are given their arrays ready made, and only `glmm` is asked for standard errors. Our side does both.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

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


def gpboost_formula(frame, formula):
    """For fixed columns and groups with at most one slope each, which GPBoost takes to be uncorrelated."""
    from gpboost import GPModel

    groups = re.findall(r"\(1(?: \+ (\w+))? \| (\w+)\)", formula)
    fixed = pd.get_dummies(frame[re.findall(r"\w+", formula.partition("(")[0])[1:]], drop_first=True)
    design, correct = (
        np.column_stack([np.ones(len(frame)), fixed.to_numpy(float)]),
        frame["correct"].to_numpy(float),
    )
    settings = {"group_data": np.column_stack([frame[group].factorize()[0] for _, group in groups])}
    if slopes := {at: column for at, (column, _) in enumerate(groups, 1) if column}:
        settings |= {
            "group_rand_coef_data": frame[list(slopes.values())].to_numpy(float),
            "ind_effect_group_rand_coef": list(slopes),
        }

    def run():
        model = GPModel(likelihood="bernoulli_logit", **settings)
        model.fit(y=correct, X=design)
        return -float(model.get_current_neg_log_likelihood())

    return run


def glmm(frame, formula, offset=None):
    from glmm import fit

    frame = frame.astype({name: "str" for name in ("learner", "item", "skill") if name in frame})
    frame = frame.astype({name: "category" for name in frame if frame[name].dtype == "str"})
    return lambda: float(fit(frame, formula, "binomial", offset=offset).loglik)


def glmm_curve(frame, trend="factor", slope=False):
    frame = frame.assign(t=_elapsed(frame).astype("str" if trend == "factor" else float))
    formula = f"correct ~ t + ({'1 + t' if slope else '1'} | learner)"
    return glmm(frame[["learner", "correct", "t"]], formula, -frame["difficulty"].to_numpy())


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
