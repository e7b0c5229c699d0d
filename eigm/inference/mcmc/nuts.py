"""NumPyro's No-U-Turn sampler (Hoffman and Gelman 2014), in the coordinates of a `Metric`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc
from numpyro.infer.hmc_util import dual_averaging
from numpyro.infer.util import ParamInfo

from eigm.inference.mcmc.chains import Record, Target
from eigm.inference.mcmc.metric import Metric, affordable
from eigm.inference.methods import NUTS
from eigm.inference.search.optimise import Loss, loss_and_gradient

MOST_AXES = 256  # each costs four products with the position at every step
# A small posterior takes the first. A large one is either nearly normal, or has many skills' tails to diverge in.
CAREFUL_ACCEPT, BOLD_ACCEPT, WARY_ACCEPT = 0.95, 0.85, 0.97
FEWEST_IN_LARGE = 256  # coordinates
FIRST_STEP = 0.25
SHORTER = 0.6  # the step after a divergence, as a share of the last
FIRST_DEPTH = 5  # of trees in the first stage, whose metric is too rough for long paths to pay
# Stan's 0.05 suits a search from nowhere. Under it one rejected path cuts the step twentyfold, and so the next
# iterations take hundreds of steps.
DAMPING = 0.3


class Chain(NamedTuple):
    point: ParamInfo  # the standardised position, its potential and its gradient
    key: Any
    log_step: Any
    averaging: Any  # the state of the search for a step size

    def with_shorter_step(self) -> "Chain":
        return self._replace(log_step=self.log_step + np.log(SHORTER))


@dataclass(frozen=True)
class _Transition:
    potential: Loss
    max_tree_depth: int

    def __call__(self, tuning: Any, chain: Chain) -> tuple[Chain, Record]:
        data, metric, target_accept, warming, settled = tuning
        key, own = jax.random.split(chain.key)
        step_size = jnp.exp(chain.log_step)
        begin, move = hmc(lambda w: self.potential(metric.position(w), data))
        settings = {
            "adapt_step_size": False,
            "adapt_mass_matrix": False,
            "max_tree_depth": (min(FIRST_DEPTH, self.max_tree_depth), self.max_tree_depth),
        }
        # NumPyro takes the first of the two depths in its own warm-up, which is here iteration 0.
        moved = move(begin(chain.point, 1, step_size, rng_key=own, **settings)._replace(i=settled))
        averaging = dual_averaging(gamma=DAMPING)[1](target_accept - moved.accept_prob, chain.averaging)
        record = {
            "x": metric.position(moved.z),
            "lp": -moved.potential_energy,
            "energy": moved.energy,
            "diverging": moved.diverging,
            "acceptance_rate": moved.accept_prob,
            "n_steps": moved.num_steps,
            "tree_depth": jnp.ceil(jnp.log2(moved.num_steps + 0.5)).astype(int),
            "step_size": step_size,
        }
        point = ParamInfo(moved.z, moved.potential_energy, moved.z_grad)
        return Chain(point, key, jnp.where(warming, averaging[0], chain.log_step), averaging), record


@dataclass(frozen=True)
class NoUTurn:
    """The sampler, for `Chains`."""

    potential: Loss
    method: NUTS

    @property
    def step(self) -> _Transition:
        return _Transition(self.potential, self.method.max_tree_depth)

    def begin(
        self,
        target: Target,
        metric: Metric,
        positions: np.ndarray,
        keys: Any,
        states: list[Chain],
        warming: bool,
    ) -> tuple[Any, list[Chain]]:
        size = positions.shape[1]
        metric = metric.strongest(min(size, affordable(MOST_AXES, size), max(size // 8, 32)))
        # The chains pool their step sizes, since one alone may have tuned itself to an easy region.
        log_step = np.mean([chain.averaging[1] for chain in states] if states else np.log(FIRST_STEP))
        # On a standard normal the careful step is about size ** -0.25. One nearly as long has met no wall or funnel.
        normal = bool(states) and np.exp(log_step) > 0.75 * size**-0.25
        usual = CAREFUL_ACCEPT if size < FEWEST_IN_LARGE else BOLD_ACCEPT if normal else WARY_ACCEPT
        target_accept = self.method.target_accept or usual
        zero = np.zeros(())
        averaging = zero, zero, zero, np.zeros((), int), log_step

        def point(x: np.ndarray) -> ParamInfo:
            value, gradient = loss_and_gradient(self.potential, target.data, x)
            return ParamInfo(metric.standardise(x), value, metric.pull_back(gradient))

        chains = [Chain(point(x), key, log_step, averaging) for x, key in zip(positions, keys, strict=True)]
        return (target.data, metric, target_accept, warming, int(bool(states))), chains
