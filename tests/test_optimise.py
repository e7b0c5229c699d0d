import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from eigm.inference.newton import newton_step
from eigm.inference.search.curvature import joint_probes
from eigm.inference.search.descent import Search
from eigm.inference.search.em import expectation_maximisation
from eigm.inference.search.memory import REMEMBERED, LimitedBFGS
from eigm.inference.search.optimise import evaluating, loss_and_gradient, minimise


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def valley(x, floor):
    return jnp.sum(20 * (x[1:] - floor[1:] - (x[:-1] - floor[:-1]) ** 2) ** 2) + jnp.sum((x - floor) ** 2)


def bowl(x, floor):
    return jnp.sum((x - floor) ** 2) / 2


def steeper_bowl(x, data):
    """As with missing data, it touches the loss at one point and is more curved elsewhere."""
    floor, at = data
    return bowl(x, floor) + jnp.sum(np.linspace(0, 30, len(at)) * (x - at) ** 2)


@pytest.mark.parametrize("distance", [1, 200, 20_000])
def test_em_arrives_from_any_distance_in_few_steps(distance):
    floor, x = np.full(400, distance / 20), np.zeros((1, 400))
    given = (
        evaluating(bowl, floor),
        lambda at: evaluating(steeper_bowl, (floor, at[0])),
        x,
        x + 1e4,
        x == 0,
        1e-9,
    )
    found, path = expectation_maximisation(*given, 5000)
    assert found.converged
    assert found.steps < 300  # plain EM gains a sixtieth a step in the slowest coordinate, and takes over 600
    assert (np.diff(path) <= 1e-12).all()
    np.testing.assert_allclose(found.x[0], floor, atol=1e-3)
    cut = expectation_maximisation(*given, 4)[0]
    assert (cut.steps, cut.converged) == (4, False)


@pytest.mark.parametrize("size", [4, 120], ids=["bfgs", "l-bfgs"])
def test_a_curved_valley_is_minimised(size):
    floor = np.linspace(-2, 2, size)
    found = minimise(valley, floor, np.zeros(size), np.ones(size), 1e-13, 2000)
    assert found.converged
    np.testing.assert_allclose(found.x, floor, atol=1e-3)
    assert not minimise(valley, floor, np.zeros(size), np.ones(size), 1e-13, 3).converged


@pytest.mark.parametrize("size", [4, 120], ids=["bfgs", "l-bfgs"])
def test_each_problem_of_a_batch_stops_as_it_would_alone(size):
    floors = np.random.default_rng(0).normal(size=(5, size)) * np.arange(5)[:, None] / 2

    def solved(floors):
        def evaluate(x, _):
            found = [loss_and_gradient(valley, *pair) for pair in zip(floors, x, strict=True)]
            return map(np.array, zip(*found, strict=True))

        return Search(np.zeros(floors.shape), np.ones(floors.shape), 1e-10).run(evaluate, 2000)

    batch = solved(floors)
    np.testing.assert_allclose(batch.x, floors, atol=1e-3)
    np.testing.assert_allclose(batch.steps, [solved(floor[None]).steps[0] for floor in floors], rtol=0.1)
    assert batch.steps[0] == 1


@pytest.mark.parametrize("height", [np.nan, np.inf])
def test_a_trial_where_the_loss_is_not_finite_is_shortened(height):
    def evaluate(x, _):
        return np.where(x[:, 0] < 1.5, 10 * (x[:, 0] - 1) ** 2, height), np.where(
            x < 1.5, 20 * (x - 1), height
        )

    found = Search(np.zeros((1, 1)), np.full((1, 1), 100), 1e-12).run(evaluate, 100)
    assert found.converged
    assert found.x == pytest.approx(1, abs=1e-5)


def test_limited_memory_gives_the_directions_of_optax():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(30, 30))
    ours, theirs = LimitedBFGS(1, 30), optax.scale_by_lbfgs(memory_size=REMEMBERED)
    points = rng.normal(size=(2 * REMEMBERED + 3, 30))
    gradients = points @ (root @ root.T + np.eye(30))
    state = theirs.update(gradients[0], theirs.init(points[0]), points[0])[1]
    for k in range(1, len(points)):
        expected, state = theirs.update(gradients[k], state, points[k])
        ours.learn(
            slice(None), np.diff(points[k - 1 : k + 1], axis=0), np.diff(gradients[k - 1 : k + 1], axis=0)
        )
        np.testing.assert_allclose(ours.scale(slice(None), gradients[k][None])[0], expected, atol=1e-10)


def test_newton_converges_from_where_its_plain_step_diverges():
    x = np.array([12.0])
    for _ in range(20):
        p = 1 / (1 + np.exp(-x))
        x = x + np.asarray(newton_step(p - 0.5, (p * (1 - p))[None], 1.0))
    assert abs(x[0]) < 1e-9


def test_the_covariance_allows_for_nuisance_parameters():
    rng = np.random.default_rng(0)
    hessian = np.diag(rng.uniform(5, 6, 9))
    hessian[:3] += rng.normal(0, 0.5, (3, 9))
    hessian = (hessian + hessian.T) / 2

    probes = joint_probes(np.arange(3), np.arange(3, 9).reshape(3, 2))
    spread = probes.spread(np.array([hessian[each].sum(axis=0) for each in probes.sets]))
    np.testing.assert_allclose((spread.T @ spread)[:3, :3], np.linalg.inv(hessian)[:3, :3], atol=1e-8)
