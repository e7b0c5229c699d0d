"""Several starts for every skill at once. Given the rest, skills are independent, so each keeps its own best."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from eigm.core.params import LONGEST_MOVE
from eigm.core.problem import Problem
from eigm.inference.methods import PointEstimate
from eigm.inference.optimise import Start, minimise_each
from eigm.inference.preconditioners import Blocks
from eigm.models import mastery

# The tolerance and the most steps. Where skills are pooled, the joint fit that follows moves them all again.
UNPOOLED, POOLED = (1e-7, 100), (1e-5, 25)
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
    model, at, skills = problem.model, problem.coordinates, len(problem.params["prior"].value)
    names = _searched(problem)
    running = running.reshape(-1, skills).any(axis=0)

    def by_skill(own: jax.Array) -> jax.Array:
        whole = [
            own[:, names.index(name)] if name in names else jnp.zeros(where.size)
            for name, where in at.items()
        ]
        values, priors = problem.values_and_prior(jnp.concatenate(whole))

        def of_block(block: Any) -> jax.Array:
            # Single precision is enough to tell optima apart, and a group whose skills have all stopped is skipped.
            logits = jax.tree.map(
                lambda a: a.astype(jnp.float32), model.logits(problem.complete(values), None, block)
            )
            wanted = (running[block["seats"]["skill"]] & (block["seats"]["copies"] > 0)).any(axis=1)
            chains = block["chains"]._replace(steps=block["chains"].steps * wanted)
            return model.by_skill(mastery.log_likelihood(logits, chains).astype(float), block, skills)

        blocks = problem.blocks
        fit = (
            of_block(jax.tree.map(lambda a: a[0], blocks))
            if len(blocks["learner"]) == 1
            else lax.map(of_block, blocks).sum(axis=0)
        )
        return -fit - sum(priors[name] for name in names)

    losses, pull_back = jax.vjp(jax.vmap(by_skill), x.reshape(-1, skills, len(names)))
    return losses.ravel(), pull_back(jnp.ones_like(losses))[0].reshape(x.shape)


def best_starts(problem: Problem, starts: int, method: PointEstimate, seed: int) -> Start:
    """The problem's `x` with each skill at the best optimum found from `starts` starts."""
    names = _searched(problem)
    at = np.stack([problem.coordinates[name] for name in names], axis=1)
    x = np.zeros_like(longest := problem.longest_moves())
    limit = longest[at]
    moves = np.random.default_rng(seed).normal(0, 1.3, (starts, *at.shape))
    for start, move in enumerate(MOVES[:starts]):
        moves[start] = [move.get(name, 0.0) for name in names]
    tolerance, most_steps = POOLED if any(f"{name}_sd" in problem.params for name in names) else UNPOOLED
    per_logit = limit / LONGEST_MOVE

    def search(problem: Problem, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        limits, steps = np.tile(limit, (starts, 1)), min(most_steps, method.max_steps)
        found = minimise_each(
            _losses, jax.device_put(problem), x.reshape(-1, len(names)), limits, tolerance, steps
        )
        best = np.nan_to_num(found.loss, nan=np.inf).reshape(starts, -1).argmin(axis=0)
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
    x[at], inverse = search(problem, points)
    return Start(x, Blocks.of(at, inverse))
