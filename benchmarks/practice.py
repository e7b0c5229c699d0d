"""Does a tracker personalise practice? Simulated learners practise each skill until a rule passes them.

They follow neither tracker's model: each skill rises smoothly with the logarithm of its practice, at the learner's
own rate and whichever item is given, and items differ in discrimination and can be guessed.
"""

from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.special import expit

import eigm
from eigm.contract.step import MASTERED

SKILLS, ITEMS, GUESS = 4, 12, 0.15
TRAINING_LEARNERS, TRAINING_ANSWERS, LEARNERS = 300, 12, 100
FIXED, MOST = 10, 30  # answers in a skill
STANDARD = 0.6  # a learner who is passed with a lower true chance on the skill's items is passed too early

_rng = np.random.default_rng(0)
BANK = pd.DataFrame(
    {"item": [f"q{n}" for n in range(SKILLS * ITEMS)], "skill": np.arange(SKILLS).repeat(ITEMS)}
)
DIFFICULTY = _rng.normal(0, 0.8, len(BANK)) + np.linspace(0, 1.5, SKILLS).repeat(ITEMS)
DISCRIMINATION = _rng.lognormal(0, 0.3, len(BANK))


class Learner:
    def __init__(self, seed):
        self.name, self.rng = str(seed), np.random.default_rng(seed)
        self.start = self.rng.normal(0, 1) + self.rng.normal(0, 0.6, SKILLS)
        self.rate, self.outcomes = self.rng.lognormal(-0.4, 0.6), defaultdict(list)

    def chances(self, skill):
        level = self.start[skill] + self.rate * np.log1p(len(self.outcomes[skill]))
        return GUESS + (1 - GUESS) * expit(DISCRIMINATION * (level - DIFFICULTY))

    def answer(self, item):
        skill = item // ITEMS
        self.outcomes[skill].append(int(self.rng.random() < self.chances(skill)[item]))
        return {"learner": self.name, "correct": self.outcomes[skill][-1], "item": f"q{item}", "skill": skill}


def training_log():
    learners = [Learner(LEARNERS + seed) for seed in range(TRAINING_LEARNERS)]
    skills = np.arange(SKILLS).repeat(TRAINING_ANSWERS)
    return pd.DataFrame(
        own.answer(skill * ITEMS + own.rng.integers(ITEMS))
        for own in learners
        for skill in own.rng.permutation(skills)
    )


def tutor(passes, fit=None, goal=None):
    """The figures of a tutor that picks by a goal, or else at random, among the skills not yet passed."""
    tracker, ends = fit and fit.tracker(), []
    for learner in map(Learner, range(LEARNERS)):
        left = set(range(SKILLS))
        while left:
            bank = BANK[BANK["skill"].isin(left)]
            item = (
                tracker.recommend(learner.name, bank, goal=goal).index[0]
                if goal
                else learner.rng.choice(bank.index)
            )
            answer = learner.answer(item)
            skill, row = answer["skill"], tracker and tracker.update(**answer)
            passed, count = passes(learner.outcomes[skill], row), len(learner.outcomes[skill])
            if passed or count == MOST:
                left.remove(skill)
                ends.append((count, passed, learner.chances(skill)[BANK["skill"] == skill].mean()))
    count, passed, chance = map(np.array, zip(*ends, strict=True))
    return {
        "answers a skill": count.mean(),
        "passed": passed.mean(),
        "of them too early": (chance[passed] < STANDARD).mean(),
        "true chance when passed": chance[passed].mean(),
    }


def main():
    def mastered(_, row):
        return row["mastery"] >= MASTERED

    bkt, kt_irt = (model.fit(training_log()) for model in (eigm.BKT(), eigm.KTIRT()))
    rows = {
        f"{FIXED} answers": tutor(lambda outcomes, _: len(outcomes) == FIXED),
        "three in a row": tutor(lambda outcomes, _: outcomes[-3:] == [1, 1, 1]),
        "BKT": tutor(mastered, bkt),
        "KTIRT": tutor(mastered, kt_irt),
    }
    rows |= {
        f"KTIRT, {goal}": tutor(mastered, kt_irt, goal) for goal in ("target", "information", "learning")
    }
    print(pd.DataFrame(rows).T.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
