"""The chain of mastery against enumeration of every path of states."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eigm.data.lanes import Lanes
from eigm.models.tracing import mastery

NAMES = ("prior", "learn", "forget", "unmastered", "mastered")
LENGTHS = np.array([3, 1, 6, 2, 6, 4, 1, 5, 2])


def enumerated(logits, y):
    """The log-likelihood and smoothed mastery of one sequence, given each logit at each answer."""
    paths = np.array(list(product([0, 1], repeat=len(y))))
    p = {name: jax.nn.sigmoid(logit) for name, logit in logits.items()}
    to_mastered = jnp.where(paths[:, :-1], 1 - p["forget"][:-1], p["learn"][:-1])
    mastered = jnp.concatenate([jnp.full((len(paths), 1), p["prior"][0]), to_mastered], axis=1)
    right = jnp.where(paths, p["mastered"], p["unmastered"])
    weight = (
        jnp.where(paths, mastered, 1 - mastered) * right ** y[None] * (1 - right) ** (1 - y[None])
    ).prod(axis=1)
    return jnp.log(weight.sum()), weight @ paths / weight.sum()


def both_ways(by_sequence, by_answer, y, chains, weights):
    lanes, ends = Lanes.of(LENGTHS), np.cumsum(LENGTHS)

    def brute(by_sequence, by_answer):
        results = []
        for i, (end, length) in enumerate(zip(ends, LENGTHS, strict=True)):
            own = slice(end - length, end)
            logits = {
                name: by_sequence[name][i] + by_answer.get(mastery.term_of(name), 0 * y)[own]
                for name in by_sequence
            }
            results.append(enumerated({"forget": jnp.full(length, -jnp.inf)} | logits, y[own]))
        each = jnp.stack([result[0] for result in results])
        return weights @ each, (each, jnp.concatenate([result[1] for result in results]))

    def packed(by_sequence, by_answer):
        def place(at, shape):
            return lambda values: jnp.zeros(np.prod(shape)).at[at].set(values).reshape(shape)

        grid = jax.tree.map(place(lanes.position, lanes.length.shape), by_sequence)
        logits = mastery.Logits(grid, jax.tree.map(place(lanes.cell, chains.right.shape), by_answer))
        each = mastery.log_likelihood(logits, chains).ravel()[lanes.position]
        return weights @ each, (
            each,
            mastery.smoothed(jax.lax.stop_gradient(logits), chains).ravel()[lanes.cell],
        )

    return [jax.grad(way, (0, 1), has_aux=True)(by_sequence, by_answer) for way in (packed, brute)]


compiled = jax.jit(both_ways)


@pytest.mark.parametrize(
    ("forgets", "varying", "partial"),
    [
        (False, (), False),
        pytest.param(True, (), True, marks=pytest.mark.slow),
        pytest.param(False, ("learn",), False, marks=pytest.mark.slow),
        (True, ("emission",), False),
        pytest.param(True, ("learn", "forget", "emission"), True, marks=pytest.mark.slow),
    ],
)
@settings(max_examples=10)
@given(seed=st.integers(0, 1000), spread=st.floats(0.1, 4))
def test_likelihood_gradient_and_smoothed_states(forgets, varying, partial, seed, spread):
    rng = np.random.default_rng(seed)
    by_sequence = {name: rng.normal(0, spread, len(LENGTHS)) for name in NAMES if forgets or name != "forget"}
    by_answer = {name: rng.normal(0, 1, LENGTHS.sum()) for name in varying}
    y = rng.choice([0, 0.3, 1] if partial else [0.0, 1.0], LENGTHS.sum())
    chains = mastery.PackedSequences.of(Lanes.of(LENGTHS), y, partial)
    with jax.enable_x64(True):
        ours, theirs = jax.device_get(
            compiled(by_sequence, by_answer, y, chains, rng.normal(size=len(LENGTHS)))
        )
    for mine, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(mine, expected, atol=1e-9)


def test_five_thousand_answers_neither_underflow_nor_lose_the_gradient():
    y = (np.random.default_rng(0).random(5000) < np.where(np.arange(5000) < 200, 0.3, 0.9)).astype(float)
    lanes = Lanes.of(np.array([5000]))
    chains, point = mastery.PackedSequences.of(lanes, y, False), np.array([-1.0, -4.0, -0.8, 2.0])

    def in_logs(point):
        prior, learn, guess, hit = 1 / (1 + np.exp(-point))
        state = np.log([1 - prior, prior])
        for right in y:
            state = state + np.log([guess, hit] if right else [1 - guess, 1 - hit])
            state = np.array([state[0] + np.log(1 - learn), np.logaddexp(state[0] + np.log(learn), state[1])])
        return np.logaddexp(*state)

    def packed(point, chains):
        logits = {
            name: jnp.full(lanes.length.shape, point[i]) for i, name in enumerate(NAMES[:2] + NAMES[3:])
        }
        return mastery.log_likelihood(mastery.Logits(logits, {}), chains)[0, 0]

    with jax.enable_x64(True):
        value, gradient = jax.device_get(jax.jit(jax.value_and_grad(packed))(point, chains))
    assert value == pytest.approx(in_logs(point), abs=1e-7)
    differences = [(in_logs(point + step) - in_logs(point - step)) / 2e-5 for step in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(gradient, differences, atol=1e-4)
