"""Bayesian knowledge tracing (Corbett and Anderson; Khajah et al., equation 2)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eigm.contract.params import Limit, Param, Values
from eigm.contract.protocols import SeveralStarts
from eigm.contract.rows import Context
from eigm.contract.settings import number, require_number
from eigm.contract.step import MASTERED, NOT_YET_MASTERED
from eigm.data.responses import Responses
from eigm.inference.logistic import logit
from eigm.models import items
from eigm.models.tracing.knowledge_tracing import KnowledgeTracing, pooled_by_skill

MOST_PRIOR = MASTERED - 0.001
NEVER = -25.0  # a move in the logit of forgetting that leaves as good as none

# Moves from the default start, in logits, toward the kinds of optimum that knowledge tracing has.
MOVES: tuple[dict[str, float], ...] = (
    {},
    {"prior": -2.0, "learn": 0.7, "guess": 0.5, "slip": 0.7},  # quick early learning
    {"prior": 1.5, "learn": -2.0, "guess": -1.0, "slip": 0.5},  # a few who never learn
    {"prior": -1.0, "learn": -2.0, "guess": 1.2, "slip": -1.0},  # slow learning to a high level
    {"prior": 1.5, "learn": 1.0, "guess": -1.5, "slip": 1.0},  # a few who stumble at first
)


def _learn_limit(guess: Any, slip: Any) -> Any:
    """Under wrong answers alone, mastery moves from `prior` toward `learn / (1 - slip / (1 - guess))`."""
    return NOT_YET_MASTERED * (1 - slip / (1 - guess))


def _slip_limit(guess: Any, learn: Any = 0.0) -> Any:
    """The same bound, solved for `slip`."""
    return (1 - guess) * (1 - learn / NOT_YET_MASTERED)


@dataclass(frozen=True, kw_only=True, repr=False)
class BKT(KnowledgeTracing, SeveralStarts):
    """A skill is mastered or not. An answer is right with probability `guess` before, and `1 - slip` after.

    `guess + slip < 1` always holds, so a right answer never counts against a learner. Unless priors are flat,
    the estimates also keep `slip < 0.5`, and wrong answers alone from ever reaching mastery.

    Attributes:
        prior: The probability of mastery before the first answer.
        learn: The probability of reaching mastery after an answer.
        forget: The probability of losing it. `None` estimates it.
        guess: See above. `max_guess` bounds its estimate.
        slip: See above. `max_slip` bounds its estimate.
        features: For any of "emission", "learn", "forget" and "prior", the columns that add to that logit.
    """

    forget: float | None = number(0.0, 0, 1)
    guess: float | None = number(None, 0, 1 - 1e-6)
    slip: float | None = number(None, 0, 1 - 1e-6)
    max_guess: float = number(1.0, 1e-6, 1, words=())
    max_slip: float = number(1.0, 1e-6, 1, words=())

    name = "bkt"
    starts_by = "skill"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("guess", self.guess, 0, self.max_guess)
        require_number("slip", self.slip, 0, self.max_slip)
        if (self.guess or 0) + (self.slip or 0) >= 1:
            raise ValueError("guess + slip must be below 1, or a right answer would count against a learner")

    def parameters(self, log: Responses, context: Context, flat: bool) -> dict[str, Param]:
        skill, params = log.skill_or_blank, super().parameters(log, context, flat)
        right, information = items.share_right(skill, log.correct), items.information(skill, log.correct)
        # Where `learn` is given, it is `guess` and `slip` that must keep wrong answers from leading to mastery.
        held = self.learn if not flat and self.learn is not None and self.learn < NOT_YET_MASTERED else 0.0
        least_unguessed = (self.slip or 0) / _slip_limit(0, held)
        most_guess = min(self.max_guess, 1 - (least_unguessed if least_unguessed < 1 else self.slip or 0))
        most_slip = self.max_slip if flat else min(self.max_slip, 0.5)
        guess = np.minimum(0.55 * right, 0.8 * most_guess) if self.guess is None else self.guess
        slip = np.minimum(0.45 * (1 - right), 0.8 * np.minimum(most_slip, _slip_limit(guess, held)))
        limit = Limit(_slip_limit, ("guess", "learn") if held else ("guess",))
        params |= {
            "guess": pooled_by_skill(
                self.guess, guess, -0.8, 0.15 * information, link="probability", upper=most_guess
            ),
            "slip": pooled_by_skill(
                self.slip, slip, -1.0, 0.2 * information, link="probability", upper=most_slip, limit=limit
            ),
        }
        if not flat and self.prior is None and "prior" not in (self.priors or ()):
            params["prior"] = replace(params["prior"], upper=MOST_PRIOR)
        if not flat and self.learn is None:
            start = np.minimum(params["learn"].value, 0.8 * _learn_limit(guess, params["slip"].value))
            params["learn"] = replace(
                params["learn"], value=start, limit=Limit(_learn_limit, ("guess", "slip"))
            )
        return params

    def state_logits(self, values: Values) -> tuple[jax.Array, jax.Array]:
        least = jnp.finfo(values["guess"].dtype).eps
        guess, slip = (jnp.clip(values[name], least, 1 - least) for name in ("guess", "slip"))
        return logit(guess, jnp), jnp.log((1 - slip) / slip)

    def start_moves(self, params: Mapping[str, Param], count: int | None, rng: np.random.Generator) -> Any:
        moves: list[dict[str, Any]] = list(MOVES[:count])
        for _ in range((count or 0) - len(MOVES)):
            moves.append(
                {name: rng.normal(0, 1.3, len(params[name].value)) for name in (*MOVES[1], "forget")}
            )
        if params["forget"].free.any() and params["forget"].prior is None:
            # The optima without forgetting are among them, so adding forgetting never lowers the likelihood.
            moves += [move | {"forget": NEVER} for move in moves]
        return moves
