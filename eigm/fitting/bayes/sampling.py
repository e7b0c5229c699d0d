"""Bayesian fits: draws from the posterior, their tables, and whether the chains mixed."""

from __future__ import annotations

import zlib
from functools import partial
from typing import Any

import jax
import numpy as np

from eigm.contract.definition import Definition
from eigm.contract.estimates import Estimates, Table, column_name, counts_of
from eigm.contract.params import Values
from eigm.contract.rows import Context
from eigm.data.responses import Responses
from eigm.fitting.bayes.centring import recentred
from eigm.fitting.bayes.density import Density, potential
from eigm.fitting.bayes.pointwise import by_learner, for_each_draw
from eigm.fitting.bayes.slicing import Slicer
from eigm.fitting.point import with_population
from eigm.fitting.problem import Problem
from eigm.fitting.solving import start_of
from eigm.fitting.stacked import Problems
from eigm.inference.devices.compiled import jit
from eigm.inference.mcmc.chains import Chains, Target, thinned
from eigm.inference.mcmc.mixing import mixing
from eigm.inference.mcmc.nuts import CAREFUL_ACCEPT, SHORTER, Chain, NoUTurn
from eigm.inference.methods import MAP, NUTS, Method, Sampling

DRAWS = 1000
WANTED_RHAT, WANTED_EFFECTIVE = 1.01, 400  # without a number of draws, the run doubles until these hold ...
MOST_THINNING = 16  # ... or it is this many times as long ...
THINNING_BUDGET = 250_000  # ... or that factor times the answers would pass this
MOST_RESTARTS = 2  # of such a run with shorter steps, after a divergence
LARGEST_RHAT, FEWEST_EFFECTIVE = 1.05, 100  # beyond these a fit has not converged
DRAWS_PER_CALL = 200


def estimate_posterior(model: Definition, log: Responses, method: Method, seed: int) -> Estimates:
    assert isinstance(method, Sampling)
    problem, context = Problem.of(model, log, flat=False)
    params = dict(problem.params)
    if not any(param.free.any() for param in params.values()):
        raise ValueError(f"{model!r} holds every parameter fixed, so there is nothing to sample; use 'map'")
    density, reported = Density.of(problem, log, context), model.reported(params)
    start = density.position_of(start_of(Problems.of([problem]), MAP(), seed).x)
    target = Target(
        potential, jax.device_put(density), start, density.longest_moves(), partial(recentred, density)
    )
    sampler = NoUTurn(potential, method) if isinstance(method, NUTS) else Slicer.of(density, log, context)
    dims = {name: dim for name, (dim, _) in reported.items()}
    count, thin, restarts = method.draws or DRAWS, 1, 0
    longest = 1 if method.draws else min(MOST_THINNING, THINNING_BUDGET / log.size)
    may_restart = isinstance(method, NUTS) and method.target_accept is None and longest >= 2
    # Logs that share a seed, as in `fit_many`, must not share their Monte Carlo errors.
    with Chains(sampler, target, method, (seed, zlib.crc32(log.correct.tobytes()))) as chains:
        chains.warm_up()
        statistics = chains.draw(count)
        while True:
            if may_restart and restarts < MOST_RESTARTS and statistics["diverging"].any():
                chains.adjust(Chain.with_shorter_step)
                statistics, thin, restarts = chains.draw(count), 1, restarts + 1
                continue
            x = statistics["x"].reshape(method.chains * count, -1)
            values = for_each_draw(
                partial(_values, tuple(params | reported), chains.target.data), x, DRAWS_PER_CALL
            )
            shown = {
                n: values[n][:, : len(context.labels[dim])] if dim else values[n] for n, dim in dims.items()
            }
            mixed = _diagnostics(shown, dims, context, method.chains)
            enough = mixed["rhat"] <= WANTED_RHAT and mixed["ess"] >= WANTED_EFFECTIVE
            if enough or 2 * thin > longest:
                break
            thin *= 2
            halves = thinned(statistics, 2), chains.draw(count // 2, thin)
            statistics = jax.tree.map(lambda *each: np.concatenate(each, axis=1), *halves)

    tables: dict[str, Table] = {}
    for name, draws in shown.items():
        tables.setdefault(dims[name] or "", {}).update(_columns(column_name(name), draws.reshape(len(x), -1)))
    record = (
        counts_of(log)
        | {"chains": method.chains, "draws": count, "warmup": method.warmup, "thin": thin}
        | mixed
    )
    if "diverging" in statistics:
        record |= {"divergences": int(statistics["diverging"].sum()), "restarts": restarts}
    extras = {f"statistic {name}": each for name, each in statistics.items() if name != "x"}
    extras |= {f"derived {column_name(name)}": each for name, each in shown.items() if name not in params}
    means = {name: values[name].mean(axis=0, keepdims=True) for name in params}
    figures = float(by_learner(problem, means).sum()), record, _warnings(model, method, record)
    return Estimates(
        model, method.name, context, with_population(params, values, context), tables, *figures, extras, log
    )


@partial(jit, static_argnums=0)
def _values(names: tuple[str, ...], density: Density, x: jax.Array) -> Values:
    values = jax.vmap(lambda x: density.values_and_prior(x)[0])(x)
    return {name: values[name] for name in names}


def _columns(name: str, draws: np.ndarray) -> Table:
    """The posterior mean, and for what is not held fixed its deviation and central 95% interval."""
    varies = np.ptp(draws, axis=0) > 0
    columns = {name: np.where(varies, draws.mean(axis=0), draws[0])}
    if varies.any():
        low, high = np.quantile(draws, [0.025, 0.975], axis=0)
        columns |= {
            f"{name}_se": varies * draws.std(axis=0, ddof=1),
            f"{name}_low": low,
            f"{name}_high": high,
        }
    return columns


def _diagnostics(shown: Values, dims: dict[str, Any], context: Context, count: int) -> dict[str, Any]:
    """The largest R-hat and the smallest bulk effective sample size, and where they are."""
    names = [
        f"{name} of {dim} {label!r}" if dim else name
        for name, dim in dims.items()
        for label in (context.labels[dim].tolist() if dim else [None])
    ]
    draws = np.concatenate([each.reshape(len(each), -1) for each in shown.values()], axis=1)
    varying = np.flatnonzero(np.ptp(draws, axis=0) > 0)
    rhat, size = mixing(draws[:, varying].reshape(count, -1, len(varying)))
    return {
        "rhat": float(rhat.max()),
        "rhat_of": names[varying[rhat.argmax()]],
        "ess": float(size.min()),
        "ess_of": names[varying[size.argmin()]],
    }


def _warnings(model: Definition, method: Sampling, record: dict[str, Any]) -> dict[str, str]:
    faults, changes = [], []
    if record["rhat"] > LARGEST_RHAT:
        faults.append(f"R-hat is {record['rhat']:.2f} for {record['rhat_of']}")
    if record["ess"] < FEWEST_EFFECTIVE:
        faults.append(f"the effective sample size is {record['ess']:.0f} for {record['ess_of']}")
    if faults:
        changes.append(f"draws={max(4 * record['draws'] * record['thin'], DRAWS)}")
        changes.append(f"warmup={max(2 * method.warmup, Sampling.warmup)}")
    if isinstance(method, NUTS) and record["divergences"]:
        faults.append(f"{record['divergences']:,} of {method.chains * record['draws']:,} draws diverged")
        rejected = (1 - (method.target_accept or CAREFUL_ACCEPT)) * SHORTER ** (2 * record["restarts"])
        changes.append(f"target_accept={1 - rejected / 5:.4g}")
    if not faults:
        return {}
    return {
        "convergence": f"the draws of {model!r} may not be reliable: {'; '.join(faults)}. "
        f"Try eigm.{type(method).__name__}({', '.join(changes)}), tighter priors=, or holding some parameters fixed"
    }
