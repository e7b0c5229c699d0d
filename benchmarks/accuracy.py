"""How well `KTIRT.rich()` predicts held-out learners, beside plain `KTIRT`. Name logs to score only those."""

import sys

import numpy as np
import pandas as pd

import eigm
from benchmarks.harness import DATA
from eigm.evaluation.metrics import score

MODELS = {"kt-irt": eigm.KTIRT(), "kt-irt-rich": eigm.KTIRT.rich()}
FOLDS = 4
TARGETS = {"statics": 0.84, "assistments": 0.785}


def published_split(file):
    frame = pd.read_csv(DATA / file)
    yield tuple(eigm.read(frame[frame["split"] == part]) for part in ("train", "test"))


def folds(source):
    log = eigm.read(source).for_fitting()
    fold = log.shuffled_learners(0) % FOLDS
    for held in range(FOLDS):
        yield log.select(fold != held), log.select(fold == held)


def simulated():
    return eigm.simulate.mastery(400, forget=0.02, seed=1)[["learner", "skill", "item", "correct"]]


LOGS = {
    "statics": lambda: published_split("tutors/statics_by_learner.csv.gz"),
    "assistments": lambda: published_split("tutors/assistments09.csv.gz"),
    "algebra": lambda: folds(DATA / "exports/kddcup2010_algebra_head.txt.gz"),
    "geometry": lambda: folds(DATA / "tutors/geometry.csv"),
    "simulated": lambda: folds(simulated()),
}


def scores(model, splits):
    outcomes = [test.correct[test.answer_of_row] for _, test in splits]
    predictions = [model.fit(train).predict(test) for train, test in splits]
    return score(np.concatenate(outcomes), np.concatenate(predictions))


def main():
    rows = {}
    for log in sys.argv[1:] or LOGS:
        splits = list(LOGS[log]())
        rows |= {(log, name): scores(model, splits) for name, model in MODELS.items()}
    print(pd.DataFrame(rows).T.to_string(float_format="{:.4f}".format))
    sys.exit(any(row["auc"] < TARGETS.get(log, 0) for (log, name), row in rows.items() if "rich" in name))


if __name__ == "__main__":
    main()
