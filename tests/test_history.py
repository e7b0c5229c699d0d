"""History features, for a whole log and step by step, against counting by hand."""

from collections import defaultdict

import jax
import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

import eigm
from eigm.models import history

answers = st.lists(
    st.tuples(
        st.sampled_from("uvw"),
        st.sampled_from("xyz"),
        st.sampled_from(["a", "b", "a~~b", ""]),
        st.sampled_from([0, 1, 0.3, np.nan]),
    ),
    min_size=1,
    max_size=30,
).map(lambda rows: pd.DataFrame([("u", "x", "a", 1), *rows], columns=["learner", "item", "skill", "correct"]))


def by_hand(frame):
    rows = []
    for at, row in frame.iterrows():
        own = frame[(frame.index < at) & (frame["learner"] == row["learner"])].dropna()
        counts = {}
        for prefix, role in (("", "learner"), ("skill_", "skill"), ("item_", "item")):
            y = own["correct"][own[role] == row[role]]
            counts |= {f"{prefix}attempts": len(y), f"{prefix}successes": y.sum()}
            counts[f"{prefix}failures"] = (1 - y).sum()
        rows.append(counts)
    return np.log1p(pd.DataFrame(rows, dtype=float))


@given(answers)
def test_a_whole_log_matches_counting_by_hand(frame):
    log = eigm.read(frame)
    found = pd.DataFrame(history.columns(log, history.FEATURES)).take(log.answer_of_row)
    pd.testing.assert_frame_equal(found.set_axis(frame.index), by_hand(frame), atol=1e-12)


@given(answers)
def test_one_answer_at_a_time_matches_counting_by_hand(frame):
    frame, names, kept = frame.dropna(), list(history.FEATURES), {}
    with jax.enable_x64(True):
        for (_, row), expected in zip(frame.iterrows(), by_hand(frame).to_numpy(), strict=True):
            keys = {kind: (row["learner"], kind, row[kind]) for kind in ("learner", *history.slots(names))}
            state = {kind: kept.get(keys[kind], new) for kind, new in history.begin(names).items()}
            np.testing.assert_allclose(list(history.read(names, state).values()), expected, atol=1e-12)
            kept |= {keys[kind]: new for kind, new in history.update(names, state, row["correct"]).items()}


@given(answers)
def test_single_skills_are_counted_across_their_combinations(frame):
    log = eigm.read(frame)
    codes = log.skill_or_blank.components().codes
    found = history.tally_before(log, codes)["history_successes"]
    so_far = defaultdict(float)
    for answer, place in zip(*np.nonzero(codes >= 0), strict=True):
        key = log.learner.codes[answer], codes[answer, place]
        assert abs(found[answer, place] - so_far[key]) < 1e-12
        so_far[key] += np.nan_to_num(log.correct[answer])


def test_only_the_slots_in_use_are_kept():
    assert history.slots(["attempts"]) == ()
    assert history.slots(["item_failures", "skill_attempts", "item_attempts"]) == ("item", "skill")
    assert list(history.begin(["skill_attempts"])) == ["skill"]
