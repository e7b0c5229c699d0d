"""pyBKT's live tracking."""

from pyBKT.models import Model, Roster

from benchmarks.sides.calls import time_each


def update_state(frame, percentile=50):
    table = frame.rename(columns={"learner": "user_id", "skill": "skill_name"}).assign(order_id=frame.index)
    model = Model(seed=0, num_fits=1)
    model.fit(data=table.copy())
    roster = Roster(list(frame["learner"].unique()), list(frame["skill"].unique()), model=model)
    rows = [(row["skill"], row["learner"], int(row["correct"])) for row in frame.to_dict("records")]
    return lambda: time_each(lambda row: roster.update_state(*row), rows, percentile)
