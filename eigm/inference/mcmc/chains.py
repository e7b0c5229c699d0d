"""Running Markov chains: from the mode, through a warm-up that learns the metric, to the draws.

Each chain is a Python thread that calls one compiled function for a few iterations at a time. So the chains
fill the cores with no set-up, share their code, report progress and stop at Ctrl-C.
"""

import time
from collections.abc import Callable
from functools import partial
from threading import Event
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from rich.console import Console
from rich.progress import Progress

from eigm.inference.devices.compiled import jit
from eigm.inference.devices.threads import in_threads
from eigm.inference.devices.work import under_own_settings, working_on
from eigm.inference.mcmc import metric as metrics
from eigm.inference.mcmc.metric import Metric
from eigm.inference.methods import Sampling
from eigm.inference.search.optimise import Loss, loss_and_gradient, minimise

Record = dict[str, Any]  # the position under "x", and the sampler's statistics
Step = Callable[[Any, Any], tuple[Any, Record]]

MOST_PER_CALL = 64
SECONDS_PER_CALL = 0.2
STAGE_ENDS = (0.2, 0.45, 0.85, 1.0)  # of the warm-up; the metric is learned anew after each but the last
MOST_TUNING_DRAWS = 600  # or up to twice as many
FARTHEST_START = 3.0  # along any axis, lest a flat mode throw a chain far out


class Sampler(Protocol):
    """A kind of transition."""

    @property
    def step(self) -> Step:
        """`(tuning, state) -> (state, record)`. It is static under `jit`, so equal steps share their code."""

    def begin(
        self,
        target: "Target",
        metric: Metric,
        positions: np.ndarray,
        keys: Any,
        states: list[Any],
        warming: bool,
    ) -> tuple[Any, list[Any]]:
        """A stage's tuning and each chain's first state, given any `states` that ended the stage before."""


@partial(jit, static_argnums=0)
def _advance(step: Step, tuning: Any, state: Any, count: Any) -> tuple[Any, Record]:
    traced = jax.jit(step)  # so that finding the record's shape does not trace it again

    def iterate(i: Any, carry: Any) -> Any:
        state, record = traced(tuning, carry[0])
        return state, jax.tree.map(lambda kept, new: kept.at[i].set(new), carry[1], record)

    shapes = jax.eval_shape(traced, tuning, state)[1]
    empty = jax.tree.map(lambda leaf: jnp.zeros((MOST_PER_CALL, *leaf.shape), leaf.dtype), shapes)
    return lax.fori_loop(0, count, iterate, (state, empty))


def thinned(records: Record, thin: int) -> Record:
    """The last of every `thin` records. An event, such as a divergence, is kept if any of them had it."""
    return {
        name: each.reshape(len(each), -1, thin).any(axis=2)
        if each.dtype == bool
        else each[:, thin - 1 :: thin]
        for name, each in records.items()
    }


def _run_stage(
    step: Step, tuning: Any, states: list[Any], length: int, thin: int, report: Callable[[int], None]
) -> tuple[list[Any], Record]:
    """The chains' last states, and their records as `[chains, length, ...]`."""
    tuning, states = jax.device_put((tuning, states))
    stop = Event()

    def run(state: Any) -> tuple[Any, Record]:
        parts, left, count = [], length * thin, 1
        while left and not stop.is_set():
            began = time.perf_counter()
            with working_on(answers=None):  # chains repay optimised code, even on a small log
                state, records = _advance(step, tuning, state, count)
            new = {name: np.array(np.asarray(each)[:count]) for name, each in records.items()}
            parts.append(new | {"x": new["x"][(left - 1) % thin :: thin].copy()})
            report(count)
            left -= count
            fitting = int(count * SECONDS_PER_CALL / (time.perf_counter() - began))
            count = min(max(fitting, 1), 4 * count, MOST_PER_CALL, left)
        return state, jax.tree.map(lambda *each: np.concatenate(each), *parts or [{}])

    ends, records = zip(*in_threads(run, states, len(states), stop), strict=True)
    joined = jax.tree.map(lambda *each: np.stack(each), *records)
    return jax.device_get(list(ends)), thinned(joined, thin) | {"x": joined["x"]}


class Target(NamedTuple):
    """The density `exp(-potential(x, data))`. `potential` is a module-level function.

    The search for the mode begins at `start`, and moves each coordinate by `longest_moves` at most in one step.
    `reparametrise(data, draws)` may return better coordinates' data, and the draws in them.
    """

    potential: Loss
    data: Any
    start: np.ndarray
    longest_moves: np.ndarray
    reparametrise: Callable[[Any, np.ndarray], tuple[Any, np.ndarray]] = lambda data, draws: (data, draws)

    def gradient(self, x: np.ndarray) -> np.ndarray:
        return loss_and_gradient(self.potential, self.data, x)[1]


class Chains:
    """Chains that `warm_up` and then `draw`, as often as wanted. Use them in a `with`, for the progress bar."""

    def __init__(
        self, sampler: Sampler, target: Target, method: Sampling, seed: int | tuple[int, ...]
    ) -> None:
        self.target = target
        self._sampler, self._method, self._rng = sampler, method, np.random.default_rng(seed)
        self._tuning: Any = None
        self._states: list[Any] = []
        console = Console(stderr=True)
        self._bar = Progress(
            console=console, transient=True, disable=not (method.progress and console.is_terminal)
        )
        self._task = self._bar.add_task("finding the mode", total=None)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.stop()

    @under_own_settings
    def warm_up(self) -> None:
        target, method = self.target, self._method
        mode = minimise(target.potential, target.data, target.start, target.longest_moves, 1e-7, 1000)
        if not np.isfinite(mode.loss):
            raise ValueError(
                "the posterior has no density at the start: a prior must cover its parameter's range"
            )
        metric = metrics.from_curvature(target.gradient, mode.x, self._rng)
        near = metric._replace(stretch=np.minimum(metric.stretch, FARTHEST_START))
        positions = mode.x + near.position(self._rng.normal(size=(method.chains, len(mode.x))))
        self._bar.reset(self._task, description="warming up", total=method.chains * method.warmup)
        lengths = np.diff(np.round(np.array(STAGE_ENDS) * method.warmup).astype(int), prepend=0).tolist()
        for stage, length in enumerate(lengths):
            self._begin(metric, positions, warming=True)
            draws = self._run(length, 1)["x"][:, length // 4 if stage == 0 else 0 :]
            if stage < len(lengths) - 1:
                metric, draws = self._learn(metric, draws)
            positions = draws[:, -1]
        self._begin(metric, positions, warming=False)

    @under_own_settings
    def draw(self, count: int, thin: int = 1) -> Record:
        """Every `thin`-th record of each chain, as `[chains, count, ...]`. An event in between is not lost."""
        self._bar.reset(self._task, description="sampling", total=self._method.chains * count * thin)
        return self._run(count, thin)

    def adjust(self, change: Callable[[Any], Any]) -> None:
        """Change each chain's state, between draws."""
        self._states = list(map(change, self._states))

    def _begin(self, metric: Metric, positions: np.ndarray, warming: bool) -> None:
        keys = self._rng.integers(2**32, size=(len(positions), 2), dtype=np.uint32)
        self._tuning, self._states = self._sampler.begin(
            self.target, metric, positions, keys, self._states, warming
        )

    def _run(self, count: int, thin: int) -> Record:
        report = partial(self._bar.advance, self._task)
        self._states, records = _run_stage(
            self._sampler.step, self._tuning, self._states, count, thin, report
        )
        return records

    def _learn(self, metric: Metric, draws: np.ndarray) -> tuple[Metric, np.ndarray]:
        """Better coordinates, their metric, and a share of the draws in them, which ends as `draws` do."""
        chains, length, size = draws.shape
        wanted = metrics.affordable(MOST_TUNING_DRAWS, size)
        before = draws[:, :: -max(chains * length // wanted, 1)][:, ::-1].reshape(-1, size)
        data, after = self.target.reparametrise(self.target.data, before)
        self.target = self.target._replace(data=data)
        metric = metric._replace(
            scale=metric.scale * (after.std(axis=0) + 1e-9) / (before.std(axis=0) + 1e-9)
        )
        metric = metrics.from_draws(after, np.array([self.target.gradient(x) for x in after]), metric)
        rank = min(size, metrics.affordable(metrics.MOST_PROBES, size))
        return metric.strongest(rank), after.reshape(chains, -1, size)
