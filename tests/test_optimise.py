import jax
import jax.numpy as jnp
import numpy as np
import pytest

from eigm.inference.search.curvature import joint_spread
from eigm.inference.search.directions import newton
from eigm.inference.search.em import expectation_maximisation
from eigm.inference.search.optimise import minimise, minimise_each


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def valley(x, floor):
    return jnp.sum(20 * (x[1:] - floor[1:] - (x[:-1] - floor[:-1]) ** 2) ** 2) + jnp.sum((x - floor) ** 2)


def bowl(x, floor):
    return jnp.sum((x - floor) ** 2) / 2


def steeper_bowl(at, floor):
    """As with missing data, it touches the loss at one point and is more curved elsewhere."""
    return lambda x: bowl(x, floor) + jnp.sum(np.linspace(0, 30, len(at)) * (x - at) ** 2)


@pytest.mark.parametrize("distance", [1, 200, 20_000])
def test_em_arrives_from_any_distance_in_few_steps(distance):
    floor, x, limit = np.full(400, distance / 20), np.zeros(400), np.full(400, 1e4)
    found, path = expectation_maximisation(bowl, steeper_bowl, floor, x, limit, 1e-9, 5000)
    assert found.converged
    assert found.steps < 300  # plain EM gains a sixtieth a step in the slowest coordinate, and takes over 600
    assert (np.diff(path) <= 1e-12).all()
    np.testing.assert_allclose(found.x, floor, atol=1e-3)
    cut = expectation_maximisation(bowl, steeper_bowl, floor, x, limit, 1e-9, 4)[0]
    assert (cut.steps, cut.converged) == (4, False)


def valleys(x, floors, running):
    return jax.vmap(jax.value_and_grad(valley))(x, floors)


@pytest.mark.parametrize("size", [4, 120], ids=["bfgs", "l-bfgs"])
def test_a_curved_valley_is_minimised(size):
    floor = np.linspace(-2, 2, size)
    found = minimise(valley, floor, np.zeros(size), np.ones(size), 1e-13, 2000)
    assert found.converged
    np.testing.assert_allclose(found.x, floor, atol=1e-3)
    assert not minimise(valley, floor, np.zeros(size), np.ones(size), 1e-13, 3).converged


def test_each_problem_of_a_batch_stops_as_it_would_alone():
    floors = np.random.default_rng(0).normal(size=(5, 4)) * np.arange(5)[:, None]
    batch = minimise_each(valleys, floors, np.zeros((5, 4)), np.ones((5, 4)), 1e-10, 2000)
    alone = [minimise(valley, floor, np.zeros(4), np.ones(4), 1e-10, 2000) for floor in floors]
    np.testing.assert_allclose(batch.x, floors, atol=1e-4)
    np.testing.assert_allclose(batch.steps, [each.steps for each in alone], rtol=0.2)
    assert batch.steps[0] == 1


def test_newton_converges_from_where_its_plain_step_diverges():
    rule, x = newton(), np.array([12.0])
    for _ in range(20):
        p = 1 / (1 + np.exp(-x))
        x = x + np.asarray(rule.update(p - 0.5, (), hessian=(p * (1 - p))[None], reach=1.0)[0])
    assert abs(x[0]) < 1e-9


def test_the_covariance_allows_for_nuisance_parameters():
    rng = np.random.default_rng(0)
    hessian = np.diag(rng.uniform(5, 6, 9))
    hessian[:3] += rng.normal(0, 0.5, (3, 9))
    hessian = (hessian + hessian.T) / 2

    def products(sets):
        return np.array([hessian[each].sum(axis=0) for each in sets])

    spread = joint_spread(products, np.arange(3), np.arange(3, 9).reshape(3, 2))
    np.testing.assert_allclose((spread.T @ spread)[:3, :3], np.linalg.inv(hessian)[:3, :3], atol=1e-8)
