import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigm.data import simulate
from eigm.data.lanes import Lanes


@given(st.lists(st.one_of(st.integers(1, 5), st.integers(1, 3000)), min_size=1, max_size=400))
def test_each_sequence_runs_down_one_lane_with_little_padding(lengths):
    lengths = np.array(lengths)
    lanes, answers = Lanes.of(lengths), np.arange(1, lengths.sum() + 1)
    grid = lanes.spread(answers)
    assert (lanes.collect(grid) == answers).all()
    for position, end, length in zip(lanes.position, np.cumsum(lengths), lengths, strict=True):
        group, lane = divmod(position, lanes.width)
        assert (grid[lanes.offset[group] :, lane][:length] == answers[end - length : end]).all()
    assert lanes.length[:, 0].sum() * lanes.width <= 3 * lengths.sum()


@pytest.mark.parametrize(("shape", "change"), [("paper", 3.5), ("flat", 0), ("jumps", 2.5), ("decline", -2)])
@pytest.mark.parametrize("items", ["adaptive", "fixed", "shuffled"])
def test_simulated_answers_follow_the_reference(shape, change, items):
    frame = simulate.growth(2000, 20, shape=shape, items=items)
    means = frame.groupby("order")["reference"].mean()
    assert means[20] - means[1] == pytest.approx(change, abs=0.1)
    p = 1 / (1 + np.exp(frame["difficulty"] - frame["reference"]))
    assert (frame["correct"] - p).groupby(p > 0.5).mean().abs().max() < 0.015


def test_simulated_learners_quit_only_after_a_wrong_answer():
    last = simulate.growth(500, 20, dropout=0.1).groupby("learner").last()
    assert (last["order"] < 20).sum() > 100
    assert (last.loc[last["order"] < 20, "correct"] == 0).all()
