"""A small tutor, from no data to a nightly refit: `python examples/tutor.py FOLDER`.

The learners are simulated. In a real tutor, `practise` is split between two requests, and `refit` is a nightly job.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import eigm

BANK = pd.DataFrame(
    [
        {"item": f"{skill}-{n}", "skill": skill}
        for skill in ("adding", "fractions", "ratios")
        for n in range(12)
    ]
)
MODEL = eigm.KTIRT()


def open_tracker(folder):
    """What each worker does at its start. Until there is a fit, the priors stand in and the items are learned."""
    store, fit = f"sqlite:///{folder / 'tutor.db'}", folder / "fit.eigm"
    return (eigm.load(fit) if fit.exists() else MODEL).tracker(items=BANK, store=store)


def practise(tracker, learner, day, questions=10):
    for number in range(questions):
        ranked = tracker.recommend(learner.name, BANK, goal="learning", exclude_seen=True)
        if ranked.empty:  # every skill is mastered, or has no item left
            return
        item, skill = ranked.iloc[0][["item", "skill"]]
        # With an id, a request that is sent twice counts once.
        tracker.update(learner.name, learner.answer(item, skill), item=item, answer_id=f"{day}/{number}")


def refit(tracker, folder):
    MODEL.fit(tracker.log()).save(folder / "fit.eigm")


class SimulatedLearner:
    def __init__(self, number):
        self.name, self.rng = f"learner {number}", np.random.default_rng(number)
        self.level = dict.fromkeys(BANK["skill"], self.rng.normal(-0.3, 0.8))

    def answer(self, item, skill):
        difficulty = int(item.rpartition("-")[2]) / 5 - 1
        self.level[skill] += 0.3
        return self.rng.logistic() < self.level[skill] - difficulty


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    learners = [SimulatedLearner(number) for number in range(12)]
    for day in (1, 2, 3):
        tracker = open_tracker(folder)
        for learner in learners:
            practise(tracker, learner, day)
        status = pd.concat(tracker.skills(learner.name)["status"] for learner in learners)
        print(f"day {day}: {len(tracker.log())} answers,", status.value_counts().to_dict())
        refit(tracker, folder)
    print(open_tracker(folder).skills(learners[0].name).round(2))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "tutor"))
