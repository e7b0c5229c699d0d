"""Several starts for every skill at once. Given the rest, skills are independent, so each keeps its own best."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eigm.contract.params import LONGEST_MOVE, Values
from eigm.fitting.point import placed
from eigm.fitting.problem import Problem, loss
from eigm.inference.devices.compiled import compiling_ahead
from eigm.inference.devices.sharding import add_blocks
from eigm.inference.devices.work import work
from eigm.inference.methods import EM, PointEstimate
from eigm.inference.search.optimise import Start, minimise_each, prepare_minimise
from eigm.inference.search.preconditioners import Blocks
from eigm.models.tracing import mastery
from eigm.scoring.tracing import BLOCK_ANSWERS

# The tolerance and the most steps. Where skills are pooled, the joint fit that follows moves them all again.
UNPOOLED, POOLED = (1e-7, 100), (1e-5, 25)
FEWEST_IN_SINGLE = 100_000  # answers
NEVER = -25.0  # a logit of forgetting that is as good as none

# Moves from the default start, in logits, toward the kinds of optimum that knowledge tracing has.
MOVES: tuple[dict[str, float], ...] = (
    {},
    {"prior": -2.0, "learn": 0.7, "guess": 0.5, "slip": 0.7},  # quick early learning
    {"prior": 1.5, "learn": -2.0, "guess": -1.0, "slip": 0.5},  # a few who never learn
    {"prior": -1.0, "learn": -2.0, "guess": 1.2, "slip": -1.0},  # slow learning to a high level
    {"prior": 1.5, "learn": 1.0, "guess": -1.5, "slip": 1.0},  # a few who stumble at first
)


def _searched(problem: Problem) -> list[str]:
    names = ("prior", "learn", "guess", "slip")
    return [*names, "forget"] if "forgets" in problem.constants else list(names)


def _losses(x: jax.Array, problem: Problem, running: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The loss and gradient of each start of each skill, with all else at its starting value."""
    model, params, skills = problem.model, problem.params, len(problem.params["prior"].value)
    names = _searched(problem)
    running = running.reshape(-1, skills).any(axis=0)

    def values_and_priors(own: jax.Array) -> tuple[Values, Any]:
        moved = params.named(jnp.zeros(params.size)) | dict(zip(names, own.T, strict=True))
        values, priors = problem.values_and_prior(params.joined(moved))
        return {name: values[name] for name in names}, sum(priors[name] for name in names)

    def by_skill(values: Values, running: jax.Array, block: Any) -> jax.Array:
        # A group whose skills have all stopped is skipped.
        logits = model.logits(*problem.narrowed((model.derive(values), None, block)))
        wanted = (running[block["seats"]["skill"]] & (block["seats"]["copies"] > 0)).any(axis=1)
        chains = block["chains"]._replace(steps=block["chains"].steps * wanted)
        return model.by_skill(mastery.log_likelihood(logits, chains).astype(float), block, skills)

    def with_gradient(shared: Any, block: Any) -> tuple[jax.Array, Values]:
        searched, held, running = shared
        fit, pull_back = jax.vjp(jax.vmap(lambda start: by_skill(held | start, running, block)), searched)
        return fit, pull_back(jnp.ones_like(fit))[0]

    held = problem.constants | problem.values_and_prior(jnp.zeros(params.size))[0]
    (searched, priors), pull_back = jax.vjp(jax.vmap(values_and_priors), x.reshape(-1, skills, len(names)))
    fit, slopes = add_blocks(with_gradient, (searched, held, running), problem.blocks, problem.mesh)
    return -(fit + priors).ravel(), -pull_back((slopes, jnp.ones_like(priors)))[0].reshape(x.shape)


def best_starts(problem: Problem, starts: int, method: PointEstimate, seed: int) -> Start:
    """The problem's `x` with each skill at the best optimum found from `starts` starts."""
    names = _searched(problem)
    coordinates = problem.coordinates
    at = np.stack([coordinates[name] for name in names], axis=1)
    x = np.zeros_like(longest := problem.longest_moves())
    limit = longest[at]
    moves = np.zeros((starts, *at.shape))
    moves[: len(MOVES)] = [[[move.get(name, 0.0) for name in names]] for move in MOVES[:starts]]
    if starts > len(MOVES):
        moves[len(MOVES) :] = np.random.default_rng(seed).normal(0, 1.3, moves[len(MOVES) :].shape)
    tolerance, most_steps = POOLED if any(f"{name}_sd" in problem.params for name in names) else UNPOOLED
    per_logit = limit / LONGEST_MOVE

    def search(problem: Problem, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        on_device = placed(problem)
        # Single precision tells optima apart in 60% of the time. But its rounding depends on how a log is divided.
        middling = on_device.mesh is None and FEWEST_IN_SINGLE <= (work().answers or 0) <= BLOCK_ANSWERS
        limits, steps = np.tile(limit, (starts, 1)), min(most_steps, method.max_steps)
        rough = replace(on_device, dtype="float32" if middling else work().dtype)
        found = minimise_each(_losses, rough, x.reshape(-1, len(names)), limits, tolerance, steps)
        best = np.fmin(found.loss, np.inf).reshape(starts, -1).argmin(axis=0)
        chosen = best * len(best) + np.arange(len(best))
        return found.x[chosen], np.asarray(found.inverse)[chosen]

    points = moves * per_logit
    forget = problem.params["forget"]
    if forget.free.any() and forget.prior is None:
        # The optimum without forgetting is one of the starts, so adding forgetting never lowers the likelihood.
        held = replace(forget, free=np.zeros_like(forget.free), value=np.zeros_like(forget.value))
        without = replace(problem, params=problem.params | {"forget": held})
        points[-1] = points[-2] = search(without, points)[0]
        points[-1, :, -1] = NEVER * per_logit[:, -1]

    def prepare_joint_search() -> None:
        if not isinstance(method, EM) and method.optimizer is None:
            blocks = Blocks(at, *np.zeros((2, *at.shape, len(names))))
            prepare_minimise(loss, replace(placed(problem), dtype=work().dtype), len(x), blocks)

    with compiling_ahead(prepare_joint_search):
        x[at], inverse = search(problem, points)
    return Start(x, Blocks.of(at, inverse))
