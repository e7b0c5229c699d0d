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

from eigm.core import params as scales
from eigm.core.density import Density
from eigm.core.params import Pooled, Values
from eigm.core.pointwise import for_each_draw
from eigm.inference.compiled import entry_point

CANDIDATES = np.geomspace(1 / 64, 2, 15)  # multiples of the guessed information
FARTHEST_CENTRE = 12.0  # from the draws' mean
DRAWS_PER_CALL = 100


@entry_point
def _unwhiten(density: Density, x: jax.Array) -> tuple[Values, Values]:
    params = density.problem.params
    return jax.vmap(lambda x: scales.unwhiten(params, {name: x[density.places[name]] for name in params}))(x)


_constrain = entry_point(scales.constrain)


def _best_normal(draws: np.ndarray, mean: Any, spread: np.ndarray, guessed: np.ndarray) -> np.ndarray:
    """Each entry's centre and information under which `draws[count, entries]` are likeliest, given the pooling."""
    fits = []
    for information in np.outer(CANDIDATES, guessed + 1e-6):
        precision = information + spread**-2
        unexplained = draws - mean / (spread**2 * precision)
        centre = unexplained.sum(axis=0) / (information / precision).sum(axis=0)
        centre = draws.mean(axis=0) + np.clip(centre - draws.mean(axis=0), -FARTHEST_CENTRE, FARTHEST_CENTRE)
        misfit = precision * (unexplained - centre * information / precision) ** 2 - np.log(precision)
        fits.append([misfit.sum(axis=0), centre, information])
    misfits, *found = np.swapaxes(fits, 0, 1)
    best = misfits.argmin(axis=0)
    return np.array(found)[:, best, np.arange(len(guessed))]


def recentred(original: Density, density: Density, x: np.ndarray) -> tuple[Density, np.ndarray]:
    """A better parametrisation of `density`, and the draws `x[count, size]` in it. `original` is on the host."""
    params = dict(original.problem.params)
    pooled = [name for name, param in params.items() if isinstance(param.prior, Pooled)]
    if not pooled:
        return density, x
    draws = for_each_draw(partial(_unwhiten, density), x, DRAWS_PER_CALL)[0]
    centres, at_centre = scales.unconstrained_start(params, np), x.copy()
    for name in pooled:
        param, free = params[name], params[name].free
        mean, spread = draws.get(f"{name}_mean", np.zeros(1)), np.exp(draws[f"{name}_sd"])
        information = param.information.copy()
        centres[name][free], information[free] = _best_normal(
            draws[name][:, free], mean[:, None], spread[:, None], information[free]
        )
        params[name] = replace(param, information=information)
        at_centre[:, original.places[name][free]] = 0
    values = jax.device_get(_constrain(density.problem.params, centres))
    params |= {name: replace(params[name], value=values[name]) for name in pooled}
    density = replace(density, problem=replace(density.problem, params=jax.device_put(params)))

    x, (centre, log_deviation) = (
        x.copy(),
        for_each_draw(partial(_unwhiten, density), at_centre, DRAWS_PER_CALL),
    )
    for name in pooled:
        whitened, free = (draws[name] - centre[name]) / np.exp(log_deviation[name]), params[name].free
        x[:, original.places[name][free]] = whitened[:, free]
    return density, x
