"""Reading a file of ten million answers, beside `pandas.read_csv` of the same file."""

import numpy as np
import pandas as pd

from benchmarks.harness import Case, Side

ROWS = 10_000_000


def numbered(round, rows=ROWS):
    """Ids that are plain numbers, which is the case that pandas reads fastest, learner by learner."""
    rng = np.random.default_rng(round)
    item = rng.integers(20_000, size=rows)
    return pd.DataFrame(
        {
            "user_id": np.sort(rng.integers(rows // 100, size=rows)),
            "item_id": item,
            "skill_id": item % 150,
            "correct": rng.integers(2, size=rows),
        }
    )


def named(round, rows=ROWS):
    """Labels, difficulties and dates, in order of time as a platform logs them, so learners interleave."""
    frame = numbered(round, rows).sample(frac=1, random_state=round, ignore_index=True)
    return pd.DataFrame(
        {
            "learner": "student-" + frame["user_id"].astype("str"),
            "item": "q" + frame["item_id"].astype("str"),
            "skill": "skill " + frame["skill_id"].astype("str"),
            "correct": frame["correct"],
            "difficulty": np.random.default_rng(round).normal(size=20_000).round(3)[frame["item_id"]],
            "time": pd.Timestamp("2026-01-05") + pd.to_timedelta(np.arange(rows), "s"),
        }
    )


def named_by_learner(round, rows=ROWS):
    """The same answers learner by learner, as most exports list them."""
    return named(round, rows).sort_values("learner", kind="stable", ignore_index=True)


OURS = Side("eigm.read", "reading:eigm_read")
PANDAS = Side("pandas.read_csv", "reading:pandas_read", target=1 / 1.5)
SAME_WORK = Side("pandas, coded and sorted", "reading:pandas_log")
CASES = [
    Case("read-10m-numbered", numbered, OURS, (PANDAS,), rounds=4),
    Case("read-10m-named", named_by_learner, OURS, (PANDAS, SAME_WORK), rounds=3),
    Case("read-10m-interleaved", named, OURS, (PANDAS, SAME_WORK), rounds=3),
]
