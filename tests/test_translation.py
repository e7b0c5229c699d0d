"""Translated functions give what JAX gives, or raise where Python's floats do."""

import math
from contextlib import suppress
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from jax import lax

from eigm.core.translation import Untranslatable, translate

TABLE = np.arange(12.0).reshape(4, 3) ** 2 - 20


def arithmetic(table, early, late):
    x, y = early[0], late[0]
    return jnp.stack(
        [x - y * y, -(x**2), (-2.0) * y**3, jax.nn.softplus(y), jnp.tanh(x) / jnp.sqrt(2 + y**2)]
    )


def choices(table, early, late):
    x, y = early[0], late[0]
    either = jnp.where(~(x < y) | jnp.isnan(late[1]), x, y)
    return jnp.stack([jnp.maximum(x, y), jnp.minimum(y, x), jnp.clip(y, -1, 1), jnp.maximum(0, y), either])


def shapes(table, early, late):
    grid = jnp.concatenate([early, late]).reshape(2, 2).T + table[1:3, 0][:, None]
    return jnp.append(grid.ravel()[::2], grid[0] @ grid[1] + jnp.log(table[3]).sum())


def look_ups(table, early, late):
    row, column = (jnp.clip(each[0], -9, 9).astype(int) for each in (early, late))
    return jnp.append(table[row], table[column // 2, row])


def loops(table, early, late):
    def doubled(start, bound):
        return lax.while_loop(lambda c: c[0] < bound + 1, lambda c: (2 * c[0] + c[1], c[0]), (start, 1.0))

    first, before = doubled(1.0, jnp.clip(early[0] + late[0], 0, 50))
    return jnp.stack([*doubled(before, 3 * first), before])


@cache
def both(function):
    with jax.enable_x64(True):
        return translate(function, TABLE, 2, 2), jax.jit(function)


NUMBERS = st.floats(-12, 12, allow_subnormal=False) | st.sampled_from([math.nan, math.inf, -math.inf, 0.0])


@pytest.mark.parametrize("function", [arithmetic, choices, shapes, look_ups, loops])
@given(numbers=st.lists(NUMBERS, min_size=4, max_size=4))
@example(numbers=[math.nan, 1.0, 2.0, 3.0])
@example(numbers=[-7.0, 1.0, math.nan, 3.0])
@example(numbers=[-7.0, 1.0, 8.5, 3.0])
def test_a_translation_gives_the_numbers_of_jax(function, numbers):
    (early, late, names), compiled = both(function)
    with jax.enable_x64(True):
        expected = np.asarray(compiled(TABLE, np.array(numbers[:2]), np.array(numbers[2:])))
    names = names | {"e0": numbers[0], "e1": numbers[1]}
    with suppress(*(() if np.isfinite(numbers).all() else (ArithmeticError, ValueError))):
        exec("\n".join(early), names)
        exec("\n".join(late), names := names | {"l0": numbers[2], "l1": numbers[3]})
        found = [names[f"r{at}"] for at in range(len(expected))]
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("body", [jnp.sort, lambda late: late[0] * jnp.ones(500)])
def test_what_is_wide_or_unknown_is_left_to_jax(body):
    with pytest.raises(Untranslatable):
        translate(lambda table, early, late: body(late), TABLE, 2, 2)
