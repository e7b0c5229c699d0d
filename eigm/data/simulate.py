"""Simulated logs that carry the truth they were drawn from."""

from typing import Literal, get_args

import numpy as np
import pandas as pd
from scipy.special import expit

from eigm.data.limits import check_answers

Shape = Literal["paper", "flat", "jumps", "decline"]
Items = Literal["adaptive", "fixed", "shuffled"]


def _mean_curve(shape: Shape, progress: np.ndarray) -> np.ndarray:
    match shape:
        case "paper":  # fast at first and then slower, like the paper's young chess players
            return 3.5 * -np.expm1(-1.2 * progress) / -np.expm1(-1.2)
        case "flat":
            return np.zeros_like(progress)
        case "jumps":
            return 1.25 * (progress > 1 / 3) + 1.25 * (progress > 2 / 3)
        case "decline":
            return -2 * progress
    raise ValueError(f"shape is one of {', '.join(get_args(Shape))}, not {shape!r}")


def _names(prefix: str, count: int) -> pd.Index:
    return prefix + pd.RangeIndex(1, count + 1).astype("str").str.zfill(len(str(count)))


def growth(
    learners: int = 200,
    iterations: int = 50,
    *,
    shape: Shape = "paper",
    items: Items = "adaptive",
    dropout: float = 0.0,
    parts: int = 1,
    seed: int = 0,
) -> pd.DataFrame:
    """Answers of learners whose abilities change, with the true ability in `reference`.

    Each ability is the `shape`'s mean curve plus a deviation with spread 1 that drifts slowly.
    `items="adaptive"` draws from a bank near the learner's ability, `"fixed"` gives everyone the same item
    at each iteration, and `"shuffled"` gives everyone those items in an order of their own. A learner quits
    after a wrong answer with probability `dropout`. With several `parts` an answer earns partial credit: the
    share of that many tries that succeed.
    """
    if min(learners, iterations, parts) < 1 or not 0 <= dropout <= 1:
        raise ValueError("learners, iterations and parts must be at least 1, and dropout from 0 to 1")
    check_answers(learners * iterations)
    rng = np.random.default_rng(seed)
    size = (iterations, learners)
    curve = _mean_curve(shape, np.linspace(0, 1, iterations))
    persistence = 0.6 ** (1 / iterations)
    deviation = rng.normal(size=size)
    for i in range(1, iterations):
        deviation[i] = persistence * deviation[i - 1] + np.sqrt(1 - persistence**2) * deviation[i]
    ability = curve[:, None] + deviation

    if items == "adaptive":
        bank = np.linspace(curve.min() - 4, curve.max() + 4, 400)
        item = np.searchsorted(bank[:-1], ability + rng.normal(0, 1.2, size))
    elif items in ("fixed", "shuffled"):
        bank = curve + rng.normal(0, 0.8, iterations)
        item = np.broadcast_to(np.arange(iterations)[:, None], size)
        item = rng.permuted(item, axis=0) if items == "shuffled" else item
    else:
        raise ValueError(f"items is one of {', '.join(get_args(Items))}, not {items!r}")
    difficulty = bank.round(3)[item]
    successes = rng.binomial(parts, expit(ability - difficulty))
    quits = rng.random(size) < dropout * (1 - successes / parts)
    learner, t = np.nonzero((np.cumsum(quits, axis=0) - quits == 0).T)
    return pd.DataFrame(
        {
            "learner": _names("L", learners).take(learner),
            "order": t + 1,
            "item": _names("Q", len(bank)).take(item[t, learner]),
            "difficulty": difficulty[t, learner],
            "correct": successes[t, learner] if parts == 1 else successes[t, learner] / parts,
            "reference": ability[t, learner].round(4),
        }
    )


def mastery(
    learners: int = 200,
    skills: int = 8,
    answers: int = 12,
    *,
    items: int = 15,
    ability_sd: float = 0.8,
    difficulty_sd: float = 0.8,
    forget: float = 0.0,
    seed: int = 0,
) -> pd.DataFrame:
    """Answers drawn from knowledge tracing with IRT; both spreads at 0 give plain knowledge tracing.

    Each learner gives about `answers` answers in each skill, interleaved, to items drawn from the skill's
    `items`. The truth is in the columns `reference` (the ability), `true_mastery` (when answering) and
    `true_difficulty`, and each skill's parameters are in `frame.attrs["skills"]`.
    """
    if min(learners, skills, answers, items) < 1 or min(ability_sd, difficulty_sd) < 0 or not 0 <= forget < 1:
        raise ValueError("counts must be at least 1, spreads at least 0, and forget a probability")
    check_answers(max(learners * answers, items) * skills)
    rng = np.random.default_rng(seed)
    centres = {"prior": -0.8, "learn": -1.7, "guess": -1.0, "slip": -2.2}
    truth = {name: expit(rng.normal(centre, 0.4, skills)) for name, centre in centres.items()}
    ability = rng.normal(0, ability_sd, learners)
    difficulty = rng.normal(0, difficulty_sd, skills * items)
    known = rng.random((learners, skills)) < truth["prior"]
    skill = rng.integers(skills, size=(learners, skills * answers))
    item = skill * items + rng.integers(items, size=skill.shape)
    mastered = np.empty(skill.shape, bool)
    everyone = np.arange(learners)
    for t, practised in enumerate(skill.T):
        mastered[:, t] = known[everyone, practised]
        stay_or_become = np.where(mastered[:, t], 1 - forget, truth["learn"][practised])
        known[everyone, practised] = rng.random(learners) < stay_or_become
    chance = np.where(mastered, 1 - truth["slip"][skill], truth["guess"][skill])
    chance = expit(np.log(chance / (1 - chance)) + ability[:, None] - difficulty[item])
    learner = np.repeat(everyone, skill.shape[1])
    frame = pd.DataFrame(
        {
            "learner": _names("L", learners).take(learner),
            "order": np.tile(np.arange(skill.shape[1]) + 1, learners),
            "skill": _names("S", skills).take(skill.ravel()),
            "item": _names("Q", skills * items).take(item.ravel()),
            "correct": (rng.random(skill.shape) < chance).astype(int).ravel(),
            "reference": ability[learner].round(4),
            "true_mastery": mastered.astype(int).ravel(),
            "true_difficulty": difficulty[item].ravel().round(4),
        }
    )
    names = _names("S", skills).tolist()
    frame.attrs["skills"] = {key: dict(zip(names, row.tolist(), strict=True)) for key, row in truth.items()}
    return frame
