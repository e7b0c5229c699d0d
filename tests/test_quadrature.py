"""Quadrature, mode finding and Chebyshev grids, against closed forms and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats
from scipy.special import expit, log_expit

from eigm.inference import chebyshev, quadrature
from eigm.inference.devices.work import under_own_settings


def test_the_rule_has_a_standard_normals_moments():
    points, weights = quadrature.normal_rule(4, dim=2)
    assert weights @ points[:, 0] ** 6 == pytest.approx(15)
    assert weights @ (points[:, 0] * points[:, 1]) ** 2 == pytest.approx(1)
    assert weights @ points == pytest.approx([0, 0])


@under_own_settings
def test_log_normal_and_covariance_root_agree_with_linear_algebra():
    covariance, at = np.array([[2.0, -0.7], [-0.7, 0.5]]), np.array([[0.3, -1.0], [2.0, 0.1]])
    root = quadrature.covariance_root(jnp.asarray(np.linalg.inv(covariance))[None])[0]
    np.testing.assert_allclose(root, np.linalg.cholesky(covariance))
    expected = stats.multivariate_normal(cov=covariance).logpdf(at)
    np.testing.assert_allclose(quadrature.log_normal(jnp.asarray(at), root), expected)


@jax.jit(static_argnums=0)
def log_integral(nodes, shift, right, wrong):
    """Of `sigmoid(z + shift)^right sigmoid(-z - shift)^wrong` over a standard normal, and the mode."""

    def density(z, shift=shift):
        logit = z[:, 0] + shift
        answers = right * jax.nn.log_sigmoid(logit) + wrong * jax.nn.log_sigmoid(-logit)
        return answers + quadrature.log_normal(z, jnp.eye(1))

    def held(z):
        return quadrature.slope_and_curvature(lambda z: density(z, jax.lax.stop_gradient(shift)), z)

    modes = quadrature.find_modes(held, jnp.zeros((1, 1)))
    placement = quadrature.follow_modes(lambda z: quadrature.slope_and_curvature(density, z), modes)
    return quadrature.integrate(density, *placement, nodes)[0], modes[0, 0]


@given(st.floats(-12, 12), st.integers(0, 3000), st.integers(0, 3000))
@under_own_settings
def test_modes_and_integrals_however_sharp_or_far(shift, right, wrong):
    def density(z):
        return right * log_expit(z + shift) + wrong * log_expit(-z - shift) + stats.norm.logpdf(z)

    mode = optimize.brentq(lambda z: right - (right + wrong) * expit(z + shift) - z, -50, 50)
    area = integrate.quad(lambda z: np.exp(density(z) - density(mode)), mode - 8, mode + 8, points=[mode])[0]
    found = log_integral(25, shift, right, wrong)
    assert float(found[1]) == pytest.approx(mode, abs=1e-6)
    assert float(found[0]) == pytest.approx(density(mode) + np.log(area), abs=1e-5)


@under_own_settings
def test_laplaces_gradient_includes_the_moving_mode():
    def laplace(shift):
        return log_integral(1, shift, 5, 0)[0]

    by_differences = (float(laplace(0.3 + 1e-5)) - float(laplace(0.3 - 1e-5))) / 2e-5
    assert float(jax.grad(laplace)(0.3)) == pytest.approx(by_differences, rel=1e-7)


@pytest.mark.parametrize("at", [(0.2, -0.6), (1.0, -1.0)])
@under_own_settings
def test_a_chebyshev_grid_gives_a_functions_derivatives(at):
    along = np.array([2.0, -3.0])
    heights = log_expit(np.asarray(chebyshev.linear(jnp.asarray(along), 32)))
    slope, curvature = jax.jit(chebyshev.slope_and_curvature)(heights, np.array(at))
    p = expit(along @ at)
    np.testing.assert_allclose(slope, (1 - p) * along, atol=1e-7)
    np.testing.assert_allclose(curvature, p * (1 - p) * np.outer(along, along), atol=1e-6)
