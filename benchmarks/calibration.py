"""Simulation-based calibration (Talts et al. 2018): `python -m benchmarks.calibration`.

Parameters are drawn from the prior and a log from the parameters, in NumPy and apart from eigm's own code. If
the sampler is right, the truth's rank among the posterior draws is uniform.
"""

import argparse
import sys
import warnings

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy.special import expit
from scipy.stats import kstest

import eigm
from eigm.inference.methods import METHODS

LEARNERS, SKILLS, LENGTH = 16, 2, 6
THINNING = 8
LEVEL = 0.01  # of the test of all quantities together


def _pooled(rng, truth, name, centre):
    truth[f"{name}_mean"], truth[f"{name}_sd"] = rng.normal(centre, 1.5), rng.lognormal(0, 0.6)
    return rng.normal(truth[f"{name}_mean"], truth[f"{name}_sd"], SKILLS)


def _traced(rng, truth, unmastered, mastered):
    """Each learner's answers to each skill's items, which are met in order."""
    known, right = rng.random((LEARNERS, SKILLS)) < truth["prior"], np.empty((LENGTH, LEARNERS, SKILLS), int)
    for t, (low, high) in enumerate(zip(*np.broadcast_arrays(unmastered, mastered, right)[:2], strict=True)):
        right[t] = rng.random(known.shape) < np.where(known, high, low)
        known = rng.random(known.shape) < np.where(known, 1 - truth.get("forget", 0), truth["learn"])
    t, learner, skill = (each.ravel() for each in np.indices(right.shape))
    return pd.DataFrame(
        {"learner": learner, "skill": skill, "item": t * SKILLS + skill, "correct": right.ravel()}
    )


def bkt(rng):
    truth = {}
    for name, centre in {"prior": 0.0, "learn": -1.7, "guess": -0.8, "slip": -1.5}.items():
        truth[name] = expit(_pooled(rng, truth, name, centre))
    truth["slip"] *= 1 - truth["guess"]
    return eigm.BKT(), truth, _traced(rng, truth, truth["guess"], 1 - truth["slip"])


def kt_irt(rng):
    truth = {"sd": rng.lognormal(0, 0.7), "difficulty_sd": rng.lognormal(0, 0.7)}
    for name, centre in {"prior": 0.0, "learn": -1.7, "forget": -3.0}.items():
        truth[name] = expit(_pooled(rng, truth, name, centre))
    truth["c0"], truth["gap"] = (
        _pooled(rng, truth, "c0", 0.0),
        np.exp(_pooled(rng, truth, "gap", np.log(1.8))),
    )
    truth["difficulty"] = rng.normal(0, truth["difficulty_sd"], LENGTH * SKILLS)
    logit = (
        rng.normal(0, truth["sd"], (LEARNERS, 1)) + truth["c0"] - truth["difficulty"].reshape(-1, 1, SKILLS)
    )
    return eigm.KTIRT(), truth, _traced(rng, truth, expit(logit), expit(logit + truth["gap"]))


def glmm(rng):
    """The curve's default prior is centred on the log, so here it is replaced by one that is known beforehand."""
    truth = {"mean": rng.normal(0, 1, LENGTH), "sd": rng.lognormal(0, 1)}
    difficulty = rng.normal(size=(LEARNERS, LENGTH))
    p = expit(truth["mean"] + rng.normal(0, truth["sd"], (LEARNERS, 1)) - difficulty)
    columns = {
        "learner": np.indices(p.shape)[0],
        "difficulty": difficulty,
        "correct": 1 * (rng.random(p.shape) < p),
    }
    frame = pd.DataFrame({name: each.ravel() for name, each in columns.items()})
    return eigm.GLMM(priors={"mean": dist.Normal(0.0, 1.0)}), truth, frame


SIMULATORS = {"bkt": bkt, "kt-irt": kt_irt, "glmm": glmm}


def ranks(model, method, logs):
    """For each log and each parameter's first entry, the truth's rank, spread evenly over 0 to 1."""
    settings = METHODS[method](chains=1, warmup=100, draws=19 * THINNING, progress=False)

    rngs = [np.random.default_rng(seed) for seed in range(logs)]
    models, truths, frames = zip(*map(SIMULATORS[model], rngs), strict=True)
    with warnings.catch_warnings(action="ignore", category=eigm.ConvergenceWarning):
        fits = eigm.fit_many(models[0], frames, settings, seed=0)

    def of_log(fit, truth, rng):
        draws = fit.draws
        below = {n: draws[n].reshape(len(draws[n]), -1)[::THINNING, 0] < np.ravel(truth[n])[0] for n in truth}
        return {name: (each.sum() + rng.random()) / (len(each) + 1) for name, each in below.items()}

    return pd.DataFrame(map(of_log, fits, truths, rngs))


def uniformity(table):
    """The smallest of each quantity's Kolmogorov-Smirnov p-values, with Bonferroni's correction.

    Each is tested twice: as it is, for bias, and folded, for intervals that are too narrow or too wide.
    """
    both = pd.concat([table, (2 * table - 1).abs()], axis=1)
    return min(1.0, both.shape[1] * kstest(both.to_numpy(), "uniform", axis=0).pvalue.min())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--models", nargs="+", default=list(SIMULATORS), choices=list(SIMULATORS))
    parser.add_argument("--methods", nargs="+", default=["nuts", "slice"], choices=["nuts", "slice"])
    arguments = parser.parse_args()
    print(f"{'':<14}quantities      p  in the central 90%  ranks by tenth")
    worst = 1.0
    for model in arguments.models:
        for method in arguments.methods:
            table = ranks(model, method, arguments.logs)
            p, inside = uniformity(table), ((table - 0.5).abs() < 0.45).mean(axis=None)
            tenths = np.histogram(table, 10, (0, 1))[0]
            print(f"{model:<8}{method:<6}{table.shape[1]:>10}{p:>7.3f}{inside:>20.3f}  {tenths}", flush=True)
            worst = min(worst, p)
    sys.exit(0 if worst * len(arguments.models) * len(arguments.methods) > LEVEL else 1)


if __name__ == "__main__":
    main()
