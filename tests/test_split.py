"""Splitting a log, and joining it to its history."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import eigm
from tests.conftest import repeated_rows


def sample(seed=0, size=200):
    rng = np.random.default_rng(seed)
    columns = {"learner": rng.integers(10, size=size), "skill": rng.choice(["a", "b", "a~~b"], size)}
    columns |= {"correct": rng.integers(2, size=size), "order": rng.permutation(size), "note": range(size)}
    return pd.DataFrame(columns, index=[f"r{number}" for number in range(size)])


def test_whole_learners_are_held_out_by_the_seed_alone():
    frame = sample()
    train, test = eigm.read(frame).split(test=0.3, seed=1)
    assert (len(train.learner), len(test.learner)) == (7, 3)
    assert test.index.tolist() == frame.index[frame["learner"].astype(str).isin(test.learner.names)].tolist()
    assert sorted([*train.index, *test.index]) == sorted(frame.index)
    assert test.size == len(test)
    assert set(eigm.read(frame[::-1]).split(test=0.3, seed=1)[1].index) == set(test.index)
    assert set(eigm.read(frame).split(test=0.3, seed=2)[1].index) != set(test.index)


@given(st.integers(0, 99), st.sampled_from(["time", "tail"]), st.sampled_from([0.1, 0.25, 0.5]))
def test_the_ends_are_held_out_and_carry_the_rest_as_history(seed, by, share):
    frame = sample(seed)
    log = eigm.read(frame)
    train, test = log.split(by, share)
    held = set()
    for _, rows in frame.sort_values("order").groupby(["learner", "skill"] if by == "tail" else "learner"):
        held |= set(rows.index[len(rows) - math.floor(share * len(rows) + 0.5) :])
    assert test.index.tolist() == [label for label in frame.index if label in held]
    assert train.index.tolist() == [label for label in frame.index if label not in held]
    assert train.size == len(train)
    np.testing.assert_array_equal(test.order, log.order)
    assert test.for_fitting().size == len(held)
    for part in train, test:
        pd.testing.assert_frame_equal(part.to_frame(), log.to_frame().loc[part.index])


@pytest.mark.parametrize("by", ["learner", "time", "tail"])
@repeated_rows
def test_the_rows_of_one_answer_stay_together(by):
    frame = sample().assign(item="q").reset_index(drop=True)
    twice = pd.concat([frame, frame.assign(skill="c")], ignore_index=True)
    for part in eigm.read(twice).split(by):
        rows = part.beside(pd.DataFrame(index=part.index))
        pd.testing.assert_frame_equal(rows, twice.loc[part.index])
        assert (rows["note"].value_counts() == 2).all()


@pytest.mark.parametrize(
    ("options", "message"), [({"test": 1}, "between 0 and 1"), ({"by": "item"}, "by is")]
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        eigm.read(sample()).split(**options)


@pytest.mark.parametrize("by", ["learner", "time", "tail"])
def test_a_log_too_small_to_split(by):
    with pytest.raises(eigm.DataError, match="too small"):
        eigm.read(sample(size=1)).split(by)


def test_history_merges_by_order_and_otherwise_comes_first():
    frame = sample()
    old, new = frame[::2], frame[1::2]
    merged = eigm.read(new).after(eigm.read(old))
    pd.testing.assert_frame_equal(merged.to_frame(), eigm.read(new).to_frame())
    for code in range(10):
        assert (np.diff(merged.order[merged.learner.codes == code]) > 0).all()
    unordered = eigm.read(new, order="").after(eigm.read(old))
    assert unordered.size == len(frame)
    for code in range(10):
        reported = unordered.reported[unordered.learner.codes == code].tolist()
        assert reported == sorted(reported)


def test_blocks_hold_whole_learners():
    log = eigm.read(sample())
    blocks = list(log.blocks(60))
    assert len(blocks) == 4
    assert [name for block in blocks for name in block.learner.names] == log.learner.names.tolist()
    np.testing.assert_array_equal(np.concatenate([block.order for block in blocks]), log.order)
