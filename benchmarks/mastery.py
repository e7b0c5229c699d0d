"""How rules for mastery do on held-out learners, and what runs of answers do to them. Name logs to score only those."""

import sys

import numpy as np
import pandas as pd

import eigm
from benchmarks.accuracy import LOGS as ACCURACY_LOGS
from benchmarks.accuracy import published_split
from eigm.contract.step import MASTERED

LOGS = {name: ACCURACY_LOGS[name] for name in ("statics", "assistments", "algebra", "geometry")}
LOGS["assistments17"] = lambda: published_split("tutors/assistments17.csv.gz")
MODELS = {"BKT": eigm.BKT(), "KTIRT": eigm.KTIRT()}
LEAST_PASSED, MOST_UNEARNED = 0.38, 0.005
LEAST_NEXT_RIGHT = {"statics": 0.88, "assistments": 0.83}
RUN = 30


def judged(answers, passes):
    """The figures of a rule, which `passes` a learner at some of the `answers`."""
    sequence, right = answers.groupby(["learner", "skill"]).ngroup(), answers["correct"]
    by_sequence = right.groupby(sequence)
    number, rights = by_sequence.cumcount() + 1, by_sequence.cumsum()
    first = passes & (passes.groupby(sequence).cumsum() == 1)
    following = pd.concat([by_sequence.shift(-ahead) for ahead in (1, 2, 3)], axis=1)[first]
    three_wrong = sequence[(number == 3) & (rights == 0)]
    return {
        "passed": first.sum() / sequence.nunique(),
        "at answer": number[first].mean(),
        "next three right": np.nanmean(following),
        "unearned": three_wrong.isin(sequence[first & (rights == 0)]).mean(),
    }


def rules(splits, fits):
    answers = pd.concat([test.to_frame() for _, test in splits], ignore_index=True)
    recent = answers.groupby(["learner", "skill"])["correct"]
    passes = {"three in a row": sum(recent.shift(back) for back in range(3)) == 3}
    for name, own in fits.items():
        traces = [fit.trace(test) for fit, (_, test) in zip(own, splits, strict=True)]
        passes[name] = pd.concat(traces, ignore_index=True)["mastery"] >= MASTERED
    return {name: judged(answers, own) for name, own in passes.items()}


def runs(fit, train):
    """The number of skills that a run of answers to their own items passes."""
    answers = train.to_frame()[["learner", "skill", "item", "correct"]]
    drawn = answers.groupby("skill").sample(RUN, replace=True, random_state=0)
    drawn["learner"] = "in " + drawn["skill"]
    weak = answers.sample(300, random_state=0).assign(correct=np.arange(300) % 5 // 4)
    histories = pd.concat(
        weak[weak["skill"] != skill].assign(learner=f"in {skill}") for skill in drawn["skill"].unique()
    )

    def passed(correct, history=None):
        mastery = fit.trace(drawn.assign(correct=correct).reset_index(drop=True), history)["mastery"]
        return (mastery >= MASTERED).groupby(drawn["skill"].to_numpy()).any().sum()

    found = {
        "right": passed(1),
        "right, if weak": passed(1, histories.reset_index(drop=True)),
        "wrong": passed(0),
    }
    return {"skills": drawn["skill"].nunique()} | found


def is_met(log, rule, run):
    own = rule["KTIRT"]
    targets = log not in LEAST_NEXT_RIGHT or (
        own["passed"] >= LEAST_PASSED
        and own["at answer"] < rule["three in a row"]["at answer"]
        and own["next three right"] >= LEAST_NEXT_RIGHT[log]
    )
    reached = run["KTIRT"]["right"] == run["KTIRT"]["right, if weak"] == run["KTIRT"]["skills"]
    return (
        targets and reached and own["unearned"] <= MOST_UNEARNED and not any(r["wrong"] for r in run.values())
    )


def main():
    by_rule, by_run, missed = {}, {}, []
    for log in sys.argv[1:] or LOGS:
        splits = list(LOGS[log]())
        fits = {name: [model.fit(train) for train, _ in splits] for name, model in MODELS.items()}
        rule, run = rules(splits, fits), {name: runs(own[0], splits[0][0]) for name, own in fits.items()}
        by_rule |= {(log, name): row for name, row in rule.items()}
        by_run |= {(log, name): row for name, row in run.items()}
        missed += [log] * (not is_met(log, rule, run))
    print(pd.DataFrame(by_rule).T.to_string(float_format="{:.3f}".format))
    print(f"\nSkills passed in a run of {RUN} answers that are all\n{pd.DataFrame(by_run).T.to_string()}")
    sys.exit(f"missed on {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
