"""A run of learners laid out by iteration, so that one step of Elo moves many of them."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from eigm.data.lanes import pad, round_up
from eigm.data.responses import Responses, places_in_runs, stable_order
from eigm.inference.devices.compiled import jit
from eigm.models.ratings.elo import elo_step

WIDEST = 1024


class ByIteration(NamedTuple):
    """Learners are in order of length, so those at an iteration are the first `n` of them."""

    n: np.ndarray  # [iterations]
    ends: np.ndarray  # where each iteration's answers begin, and at the end their number
    learners: np.ndarray  # in that order
    difficulty: np.ndarray  # [answers], with room for a last step to run past them
    y: np.ndarray

    @classmethod
    def of(cls, log: Responses, difficulty: np.ndarray) -> ByIteration:
        lengths = log.lengths
        n = np.cumsum(np.bincount(lengths)[::-1])[::-1][1:]
        ends, learners = np.r_[0, np.cumsum(n)], stable_order(len(n) - lengths)
        answer = log.starts[learners][places_in_runs(n)] + np.repeat(np.arange(len(n), dtype=np.int32), n)
        room = round_up(log.size + WIDEST)
        short = log.correct.astype(np.float32)  # exact for 0, 1 and a draw, in half the memory
        y = short if np.array_equal(short, log.correct) else log.correct
        return cls(n, ends, learners, pad(difficulty[answer], room), pad(y[answer], room))

    def spread(self, by_learner: np.ndarray) -> np.ndarray:
        """`[learners]`, in the log's order, to `[answers]`."""
        return by_learner[self.learners][places_in_runs(self.n)]

    def ratings(self, start: Any, k: float, since: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Elo before and after each answer. `start` holds the ratings before iteration `since`."""
        # Each step moves up to `width` learners of one iteration.
        width = min(WIDEST, 4 ** (int(self.ends[-1] // len(self.n)).bit_length() + 1 >> 1))
        steps = -(-self.n[since:] // width)
        learner = width * places_in_runs(steps)
        moves = pad(
            np.stack([learner, learner + np.repeat(self.ends[since:-1], steps)], axis=1),
            round_up(len(learner), 64),
        )
        rating = pad(np.full(self.n[since], start), round_up(self.n[0] + width))
        before, after = _run_elo(width, rating, moves, len(learner), self.difficulty, self.y, k)
        answers = slice(self.ends[since], self.ends[-1])
        return np.asarray(before)[answers], np.asarray(after)[answers]


@partial(jit, static_argnums=0)
def _run_elo(
    width: int, rating: Any, moves: Any, count: Any, difficulty: Any, y: Any, k: Any
) -> tuple[Any, Any]:
    """Ratings before and after each answer. A move names the first of `width` learners and of their answers.

    A move may run past its iteration. What it then writes belongs to learners who have left, or to answers that
    a later move writes again.
    """
    read, write = (
        partial(lax.dynamic_slice_in_dim, slice_size=width),
        partial(lax.dynamic_update_slice_in_dim, axis=0),
    )

    def step(i: Any, carry: Any) -> Any:
        (rating, before, after), (learner, answer) = carry, moves[i]
        before = write(before, read(rating, learner), answer)
        after = write(
            after, elo_step(read(before, answer), read(difficulty, answer), read(y, answer), k), answer
        )
        return write(rating, read(after, answer), learner), before, after

    return lax.fori_loop(0, count, step, (rating, jnp.zeros_like(difficulty), jnp.zeros_like(difficulty)))[1:]
