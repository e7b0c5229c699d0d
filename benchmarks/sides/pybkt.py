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
    return lambda: Model(seed=0, num_fits=5).fit(data=data)


def predict(frame):
    data, model = _its_columns(frame), Model(seed=0, num_fits=5)
    model.fit(data=data.copy())
    return lambda: float(model.predict(data=data)["correct_predictions"].mean())


def likelihood_by_skill(frame):
    """Each skill's log-likelihood, and whether its fit has `guess + slip < 1`."""
    data, model = _its_columns(frame), Model(seed=0, num_fits=5)
    model.fit(data=data.copy())
    scored = model.predict(data=data).sort_index()
    terms = np.log(
        scored["correct_predictions"].where(frame["correct"] == 1, 1 - scored["correct_predictions"])
    )
    sound = {
        skill: bool(each["guesses"][0] + each["slips"][0] < 1) for skill, each in model.fit_model.items()
    }
    by_skill = pd.DataFrame(
        {"skill": frame["skill"], "pybkt": terms, "sound": scored["skill_name"].map(sound)}
    )
    return by_skill.groupby("skill").agg({"pybkt": "sum", "sound": "first"})


if __name__ == "__main__":
    import sys

    likelihood_by_skill(pd.read_csv(sys.stdin)).to_csv(sys.stdout)
