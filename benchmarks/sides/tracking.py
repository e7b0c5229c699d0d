"""eigm's tracker."""

import numpy as np

from benchmarks.sides.calls import time_each
from benchmarks.sides.released import model_class


def update(frame, model, percentile=50, crowd=0, earlier=0):
    """Replay the log. With a `crowd`, its answers go to learners drawn from that many, who are known already.

    Otherwise each learner may have given `earlier` answers.
    """
    fit, rng = model_class(model)().fit(frame), np.random.default_rng(0)
    learners = np.arange(crowd) if crowd else frame["learner"].unique().repeat(earlier)
    tracker = fit.tracker(frame.sample(len(learners), replace=True, random_state=0).assign(learner=learners))
    if crowd:
        frame = frame.assign(learner=rng.integers(crowd, size=len(frame)).astype(str))
    rows = frame.to_dict("records")
    return lambda: time_each(lambda row: tracker.update(**row), rows, percentile)


def from_history(frame, model):
    fit = model_class(model)().fit(frame[:5000])

    def run():
        tracker = fit.tracker(frame)
        return lambda: tracker.predict(frame["learner"].iloc[0], skill=frame["skill"].iloc[0])

    return run
