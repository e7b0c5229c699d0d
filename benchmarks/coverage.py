"""How often 95% intervals cover simulated truths: `python -m benchmarks.coverage [models] [--sizes ...] [--logs N]`.

"null" counts how often a condition with no effect is found, and "spreads" averages the spreads of sparse logs.
"""

import argparse
import sys
import warnings
from collections import defaultdict

import numpy as np
import pandas as pd

import eigm
from benchmarks.truths import FORMULA, SIMULATORS, SIZES, Draw, Size, rasch
from eigm.fitting.uncertainty import Z_95
from eigm.models.registry import model_class

LEAST, MOST, MOST_FOUND, MOST_BIAS = 0.92, 0.98, 0.08, 0.06
LOGS = {"class": 200, "large": 20, "sparse": 20, "null": 200, "spreads": 10}
CROSSED = "correct ~ (1 | learner) + (1 | item)"


def covered(fit, log, truth):
    """For each kind of estimate, whether each interval holds its truth."""
    found = {}
    for (title, name), rows in (
        fit.table().query("estimate_se > 0").groupby(["table", "parameter"], sort=False)
    ):
        own = truth[title][name] if title in truth else truth.get(name)
        if own is None:
            continue
        if isinstance(own, dict):
            own = rows["label"].map(own)
        elif np.ndim(own):
            own = np.asarray(own[rows["label"].astype(int).to_numpy()])
        found[f"{title}: {name}" if title in truth else name] = (rows["estimate_low"] <= own) & (
            own <= rows["estimate_high"]
        )
    if "ability" in truth:
        last = fit.trace(log).groupby(log["learner"]).last()
        found["ability"] = (last["ability"] - truth["ability"]).abs() <= Z_95 * last["ability_sd"]
    return found


def coverage(name, size, logs):
    model = eigm.GLMM(formula=FORMULA) if name == "formula" else model_class(name)()
    counts = defaultdict(list)
    for seed in range(logs):
        log, truth = SIMULATORS[name](Draw(SIZES[size], seed))
        for kind, hits in covered(model.fit(log), log, truth).items():
            counts[kind].append((hits.sum(), len(hits)))
    met, words = True, []
    for kind, each in counts.items():
        hits, total = np.array(each).T
        share = hits.sum() / total.sum()
        # A log's intervals miss together, so the error is by log, and never less than independent ones would give.
        error = max(
            np.sqrt(((hits - share * total) ** 2).sum()) / total.sum(), np.sqrt(0.95 * 0.05 / total.sum())
        )
        outside = max(LEAST - share, share - MOST)
        met &= outside <= Z_95 * error
        words.append(f"{kind} {share:.0%}{' MISSED' if outside > Z_95 * error else '?' * int(outside > 0)}")
    print(f"{name}, {size}, {logs} logs: {', '.join(words)}", flush=True)
    return met


def null_conditions(logs):
    """240 learners in 8 classes, whose means have a spread of 0.5."""
    found = defaultdict(list)
    for seed in range(logs):
        draw = Draw(Size(240, 20, 60, 3, 7), seed)
        group = draw.learner % 8
        logit = draw.ability[:, None] + draw.normal(0, 0.5, 8)[group] - draw.difficulty[draw.item]
        log = draw.log(logit, group=group, by_class=group % 2, by_learner=draw.learner // 8 % 2)
        fit = eigm.GLMM(formula=f"{CROSSED} + (1 | group) + by_class + by_learner").fit(log)
        tracing = eigm.KTIRT(features={"emission": ["by_learner"]}).fit(log)
        for label, own, term in (
            ("formula", fit, "by_class"),
            ("formula", fit, "by_learner"),
            ("kt-irt", tracing, "by_learner"),
        ):
            found[f"{label} {term.replace('_', ' ')}"].append(own.contrast({term: 1})["p"] < 0.05)
    shares = pd.DataFrame(found).mean()
    print(
        f"a null condition is found, in {logs} logs:",
        ", ".join(f"{name} {share:.1%}" for name, share in shares.items()),
    )
    return (shares <= MOST_FOUND).all()


def sparse_spreads(logs):
    """On Rasch answers over 10,000 items with no skills, both spreads 1."""
    met = True
    for learners, answers in ((9000, 5), (2250, 20)):
        frames = [
            rasch(Draw(Size(learners, answers, 10_000, 1, 1), seed))[0].drop(columns="skill")
            for seed in range(logs)
        ]
        for model in (eigm.GLMM(formula=CROSSED), eigm.Rasch(), eigm.KTIRT(), eigm.DynamicRasch()):
            tables = pd.concat(model.fit(frame).table() for frame in frames)
            spreads = tables.query(
                "table in ('population', 'spreads') and parameter in ('sd', 'spread', 'difficulty_sd')"
            )
            means = spreads.groupby(["parameter", "label"], sort=False)["estimate"].mean()
            met &= (within := (means - 1).abs().max() <= MOST_BIAS)
            verdict = "" if within else " MISSED"
            print(
                f"{model.name}, {learners:,} x {answers}: spreads {means.round(3).tolist()}{verdict}",
                flush=True,
            )
    return met


def main():
    others = {"null": null_conditions, "spreads": sparse_spreads}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=", ".join([*SIMULATORS, *others]))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--logs", type=int)
    given, results = parser.parse_args(), []
    warnings.simplefilter("ignore", eigm.DataWarning)
    print("? is outside 92 to 98% by less than the simulation's own error")
    for name in given.models or [*SIMULATORS, *others]:
        if name in others:
            results.append(others[name](given.logs or LOGS[name]))
        else:
            results += [coverage(name, size, given.logs or LOGS[size]) for size in given.sizes]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
