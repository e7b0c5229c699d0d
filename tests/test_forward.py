import jax
import jax.numpy as jnp
import numpy as np
import pytest

from eigm.inference.devices.work import under_own_settings
from eigm.inference.forward import in_forward_mode


def looped(few, held):
    return jax.lax.scan(lambda total, each: (jnp.sin(total * few["a"] + each),) * 2, few["b"], held)


def entry_by_entry(few, held):
    return jnp.exp(few["a"] * held) * few["b"], few["a"] ** 2 * few["b"]


@pytest.mark.parametrize(("function", "shape"), [(looped, ()), (entry_by_entry, (5,))])
@under_own_settings
def test_derivatives_are_those_of_the_plain_function(function, shape):
    rng = np.random.default_rng(0)
    few, held = {name: rng.normal(size=shape) for name in "ab"}, rng.normal(size=5)

    def derivatives(function):
        def total(few):
            return sum(jnp.cos(each).sum() for each in function(few, held))

        return jax.jit(lambda few: [way(total)(few) for way in (jax.grad, jax.jacfwd, jax.hessian)])(few)

    found = derivatives(lambda few, held: in_forward_mode(function, few, held))
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-12), found, derivatives(function))
