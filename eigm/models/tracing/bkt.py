"""Bayesian knowledge tracing (Corbett and Anderson; Khajah et al., equation 2)."""

from __future__ import annotations

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from eigm.contract.params import Param, Values
from eigm.contract.rows import Context
from eigm.data.responses import Responses
from eigm.fitting.problem import Problem
from eigm.inference.methods import PointEstimate
from eigm.inference.search.optimise import Start
from eigm.models import items
from eigm.models.tracing.knowledge_tracing import KnowledgeTracing, pooled_by_skill
from eigm.models.tracing.skill_search import best_starts

STARTS = 5


@dataclass(frozen=True, kw_only=True, repr=False)
class BKT(KnowledgeTracing):
    """A skill is mastered or not. An answer is right with probability `guess` before, and `1 - slip` after.

    `guess + slip < 1` always holds, so a right answer never counts against a learner.

    Attributes:
        prior: The probability of mastery before the first answer.
        learn: The probability of reaching mastery after an answer.
        forget: The probability of losing it. `None` estimates it.
        guess: See above. `max_guess` bounds its estimate.
        slip: See above. `max_slip` bounds its estimate.
        features: For any of "emission", "learn", "forget" and "prior", the columns that add to that logit.
    """

    forget: float | None = 0.0
    guess: float | None = None
    slip: float | None = None
    max_guess: float = 1.0
    max_slip: float = 1.0

    name = "bkt"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("guess", "slip"):
            self.require(f"max_{name}", 1e-6, 1)
            self.require(name, 0, min(getattr(self, f"max_{name}"), 1 - 1e-6))
        if (self.guess or 0) + (self.slip or 0) >= 1:
            raise ValueError("guess + slip must be below 1, or a right answer would count against a learner")

    def parameters(self, log: Responses, context: Context, flat: bool) -> dict[str, Param]:
        skill = log.skill_or_blank
        right, information = items.share_right(skill, log.correct), items.information(skill, log.correct)
        most_guess = min(self.max_guess, 1 - (self.slip or 0))
        guess = np.minimum(0.55 * right, 0.8 * most_guess)
        most_slip = np.minimum(self.max_slip, 1 - (guess if self.guess is None else self.guess))
        slip = np.minimum(0.45 * (1 - right), 0.8 * most_slip)
        shared = super().parameters(log, context, flat)
        return shared | {
            "guess": pooled_by_skill(
                self.guess, guess, -0.8, 0.15 * information, link="probability", upper=most_guess
            ),
            "slip": pooled_by_skill(
                self.slip,
                slip,
                -1.5,
                0.2 * information,
                link="probability",
                upper=self.max_slip,
                below_complement_of="guess",
            ),
        }

    def state_logits(self, values: Values) -> tuple[jax.Array, jax.Array]:
        least = jnp.finfo(values["guess"].dtype).eps
        guess, slip = (jnp.clip(values[name], least, 1 - least) for name in ("guess", "slip"))
        return jnp.log(guess / (1 - guess)), jnp.log((1 - slip) / slip)

    def search_starts(self, problem: Problem, method: PointEstimate, seed: int) -> Start | None:
        starts = method.starts or STARTS
        return best_starts(problem, starts, method, seed) if starts > 1 else None
