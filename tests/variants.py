"""A small log that every model can fit, and settings that switch on parts which the defaults leave off."""

import numpy as np

import eigm


def sample_log():
    frame = eigm.simulate.growth(40, 20, items="shuffled", dropout=0.03, seed=1).drop(columns="reference")
    rng = np.random.default_rng(1)
    number = frame["item"].str[1:].astype(int)
    return frame.assign(
        skill=np.array(["a", "b", "c", "a~~b"])[number % 4],
        time=frame["order"] + rng.uniform(0, 0.9, len(frame)),
        hint=rng.choice(["none", "some", "full"], len(frame)),
        seconds=rng.gamma(3, 10, len(frame)),
        spread=rng.uniform(0, 1, len(frame)),
    )


FEATURES = {
    "emission": ["hint", "seconds", "item_successes"],
    "learn": ["hint"],
    "forget": ["seconds"],
    "prior": ["hint", "successes"],
}

VARIANTS = {
    "bkt with features": lambda: eigm.BKT(forget=None, max_guess=0.4, features=FEATURES),
    "kt-irt per skill": lambda: eigm.KTIRT(ability="per_skill", forget=0, features={"emission": ["hint"]}),
    "rasch per skill": lambda: eigm.Rasch(ability="per_skill"),
    "glmm, line and slope": lambda: eigm.GLMM(trend="linear", slope=True),
    "glmm by formula": lambda: eigm.GLMM(
        formula="correct ~ opportunity * hint + scale(seconds) + (1 + iteration | learner) + (1 | learner:skill)"
        " + (1 | item)"
    ),
    "glmm by time": lambda: eigm.GLMM(clock="time", nodes=5),
    "dynamic-rasch by time": lambda: eigm.DynamicRasch(clock="time"),
    "glicko with periods": lambda: eigm.Glicko(period="hint", difficulty_sd="spread"),
    "glicko2 with periods": lambda: eigm.Glicko2(period="hint", difficulty_sd="spread"),
    "afm with a penalty": lambda: eigm.AFM(penalty=1.0),
    "best-lr with a penalty": lambda: eigm.BestLR(penalty=1.0),
    "elo with every option": lambda: eigm.Elo(decay=None, k_wrong=None),
    "elo-growth, chosen": lambda: eigm.EloGrowth(k=None, bandwidth=None, distribution="logistic"),
}
