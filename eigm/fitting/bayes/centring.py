"""Learning how far to centre each pooled entry, from the warm-up's draws.

The whitening treats an entry's likelihood as normal, with a guessed centre and information. Where the guess is
too sure, as for a skill whose answers hardly tell `prior` from `guess`, the entry and its spread form a funnel.
So the two are fitted to the draws, and the chains go on in the coordinates that result.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from eigm.contract.params import Pooled, Values
from eigm.fitting.bayes.density import Density
from eigm.fitting.bayes.pointwise import for_each_draw
from eigm.fitting.coordinates import Params
from eigm.inference.devices.compiled import jit

CANDIDATES = np.geomspace(1 / 32, 4, 15)  # of an entry's information, in multiples of its draws' precision
FARTHEST_CENTRE = 12.0  # from the draws' mean
DRAWS_PER_CALL = 100


@jit
def _unwhiten(density: Density, x: jax.Array) -> tuple[jax.Array, Values, Values]:
    """The unconstrained numbers, as a vector and by name, and the guide's shifts."""
    unconstrained, _, shifts = jax.vmap(density.unwhiten)(x)
    return unconstrained, jax.vmap(density.problem.params.named)(unconstrained), shifts


_whiten = jit(jax.vmap(Density.whiten, (None, 0, 0)))
_constrain = jit(Params.constrain)


def _best_normal(draws: np.ndarray, mean: Any, spread: np.ndarray) -> np.ndarray:
    """Each entry's centre and information under which `draws[count, entries]` are likeliest, given the pooling."""
    fits, middle = [], draws.mean(axis=0)
    for information in np.outer(CANDIDATES, 1 / (draws.var(axis=0) + 1e-6)):
        precision = information + spread**-2
        unexplained = draws - mean / (spread**2 * precision)
        centre = unexplained.sum(axis=0) / (information / precision).sum(axis=0)
        centre = middle + np.clip(centre - middle, -FARTHEST_CENTRE, FARTHEST_CENTRE)
        misfit = precision * (unexplained - centre * information / precision) ** 2 - np.log(precision)
        fits.append([misfit.sum(axis=0), centre, information])
    misfits, *found = np.swapaxes(fits, 0, 1)
    return np.array(found)[:, misfits.argmin(axis=0), np.arange(len(middle))]


def recentred(original: Density, density: Density, x: np.ndarray) -> tuple[Density, np.ndarray]:
    """A better parametrisation of `density`, and the draws `x[count, size]` in it. `original` is on the host."""
    params = original.problem.params
    pooled = {name: param for name, param in params.items() if isinstance(param.prior, Pooled)}
    if not pooled:
        return density, x
    unconstrained, draws, shifts = for_each_draw(partial(_unwhiten, density), x, DRAWS_PER_CALL)
    centres, information = (
        params.named(each.copy()) for each in (params.entries.start, params.entries.information)
    )
    for name, param in pooled.items():
        free, shift = param.free, shifts[name][:, param.free] if name in shifts else 0
        mean = draws.get(f"{name}_mean", np.zeros(1))[:, None]
        if param.covariate is not None:
            mean = mean + np.outer(draws[f"{name}_slope"], param.covariate[free])
        centres[name][free], information[name][free] = _best_normal(
            draws[name][:, free] - shift, mean - shift, np.exp(draws[f"{name}_sd"])[:, None]
        )
    values = jax.device_get(_constrain(params, params.joined(centres, np)))
    params |= {
        name: replace(p, value=values[name], information=information[name]) for name, p in pooled.items()
    }
    density = jax.device_put(replace(density, problem=replace(density.problem, params=params)))
    return density, for_each_draw(lambda each: _whiten(density, *each), (x, unconstrained), DRAWS_PER_CALL)
