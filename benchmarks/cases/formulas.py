"""Mixed models of public data by maximum likelihood with Laplace's approximation, and one of ten million answers."""

import numpy as np

from benchmarks.harness import SAME_MODEL, Case, Side, most_learners, real
from benchmarks.truths import Draw, Size, rasch

NAMES = {"student": "learner", "user_id": "learner", "item_id": "item", "skill_id": "skill"}
CROSSED = "correct ~ L + (1 | learner) + (1 | item)"


def public(file, columns):
    def log(round):
        frame = real(file).rename(columns=NAMES)
        frame = frame[frame["phase"] != "practice"] if "phase" in frame else frame
        if "skill" in frame:
            frame["opportunity"] = frame.groupby(["learner", "skill"]).cumcount()
            frame["L"] = np.log1p(frame["opportunity"])
        if "delay_group" in frame:
            frame["delay"] = "day" + frame["delay_group"].astype("str")
        return most_learners(frame[["learner", "correct", *columns.split()]], "learner", round)

    return log


def case(name, log, formula, rounds, glmm_rounds=None, target=3):
    peers = [Side("glmm", "mixed_models:glmm", {"formula": formula}, target, "glmm", glmm_rounds)] * (
        glmm_rounds != 0
    )
    gpboost = Side(
        "GPBoost", "mixed_models:gpboost_formula", {"formula": formula}, target, "gpboost", min(rounds, 3)
    )
    if "(1 + " in formula:
        gpboost = Side(
            "GPBoost, uncorrelated", gpboost.function, gpboost.options, None, "gpboost", 2, SAME_MODEL
        )
    ours = Side("eigm", "ours:fit", {"model": "glmm", "method": "ml", "formula": formula})
    return Case(f"formula-{name}", log, ours, (*peers, gpboost), rounds)


CASES = [
    case(
        "verbagg",
        public("classic/verbagg.csv", "item anger gender behaviour situation"),
        "correct ~ anger + gender + behaviour + situation + (1 | learner) + (1 | item)",
        11,
    ),
    case(
        "geometry",
        public("tutors/geometry.csv", "skill opportunity"),
        "correct ~ opportunity + (1 + opportunity | learner) + (1 + opportunity | skill)",
        11,
    ),
    case(
        "cloze",
        public("tutors/cloze.csv.gz", "item delay"),
        "correct ~ delay + (1 | learner) + (1 | item)",
        11,
    ),
    case("statics-items", public("tutors/statics.csv.gz", "item L"), CROSSED, 4),
    case(
        "statics-slopes",
        public("tutors/statics.csv.gz", "skill L"),
        "correct ~ L + (1 + L | learner) + (1 + L | skill)",
        2,
        target=20,
    ),
    # `glmm` takes several times as long as GPBoost here.
    case("assistments", public("tutors/assistments09.csv.gz", "item L"), CROSSED, 2, glmm_rounds=0),
    Case(
        "formula-10m",
        lambda round: rasch(Draw(Size(100_000, 100, 10_000, 1, 1), round))[0].drop(columns="skill"),
        Side(
            "eigm",
            "ours:fit",
            {"model": "glmm", "formula": "correct ~ opportunity + (1 | learner) + (1 | item)"},
        ),
        rounds=1,
    ),
]
