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
    )


VARIANTS = {
    "elo with every option": lambda: eigm.Elo(decay=None, k_wrong=None),
    "elo-growth, chosen": lambda: eigm.EloGrowth(k=None, bandwidth=None, distribution="logistic"),
}
