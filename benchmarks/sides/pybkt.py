"""pyBKT's C++ build, with five starts."""

import numpy as np
import pandas as pd
from pyBKT.fit import E_step
from pyBKT.models import Model

assert E_step.__file__.endswith(".so"), "this pyBKT runs in pure Python"


def _its_columns(frame):
    # It takes skill names for regular expressions, so they are numbered.
    skill = pd.factorize(frame["skill"])[0].astype(str)
    columns = {"user_id": frame["learner"], "skill_name": skill, "correct": frame["correct"]}
    return pd.DataFrame(columns | {"order_id": range(len(frame))})


def fit(frame):
    data = _its_columns(frame)

    def run():
        model = Model(seed=0, num_fits=5)
        model.fit(data=data)
        return lambda: float(_scored(model, frame)["log_likelihood"].sum())

    return run


def log_likelihood_of_saved(path, frame):
    model = Model()
    model.load(path)
    return float(_scored(model, frame)["log_likelihood"].sum())


def _scored(model, frame):
    scored = model.predict(data=_its_columns(frame)).sort_index()
    p = scored["correct_predictions"]
    return scored.assign(log_likelihood=np.log(p.where(frame["correct"] == 1, 1 - p)))


def predict(frame):
    data, model = _its_columns(frame), Model(seed=0, num_fits=5)
    model.fit(data=data.copy())
    return lambda: float(model.predict(data=data)["correct_predictions"].mean())


def likelihood_by_skill(frame):
    """Each skill's log-likelihood, and whether its fit has `guess + slip < 1`."""
    data, model = _its_columns(frame), Model(seed=0, num_fits=5)
    model.fit(data=data.copy())
    scored = _scored(model, frame)
    sound = {
        skill: bool(each["guesses"][0] + each["slips"][0] < 1) for skill, each in model.fit_model.items()
    }
    by_skill = pd.DataFrame(
        {"skill": frame["skill"], "pybkt": scored["log_likelihood"], "sound": scored["skill_name"].map(sound)}
    )
    return by_skill.groupby("skill").agg({"pybkt": "sum", "sound": "first"})


if __name__ == "__main__":
    import sys

    likelihood_by_skill(pd.read_csv(sys.stdin)).to_csv(sys.stdout)
