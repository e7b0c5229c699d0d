"""Logs simulated from each model, with the true value of every estimate."""

from dataclasses import dataclass
from functools import cache

import jax
import numpy as np
import pandas as pd
from scipy.special import expit

import eigm
from eigm.fitting.bayes.pointwise import replicate
from eigm.models.registry import model_class
from eigm.scoring.scorer import padded_draws

FORMULA = "correct ~ progress * condition + (1 + progress | learner) + (1 | item) + (1 | group)"


@dataclass(frozen=True)
class Size:
    learners: int
    answers: int
    items: int
    skills: int
    run: int  # answers in a row in one skill


SIZES = {
    "class": Size(30, 60, 40, 4, 15),
    "large": Size(2000, 100, 400, 20, 10),
    "sparse": Size(9000, 5, 10_000, 20, 3),
}


class Draw:
    """Who answers what, as `[learners, answers]` grids, and a source of truths.

    A model's function gives a log, and `{column: truth}`, where a table's truth is indexed by its labels as numbers.
    """

    def __init__(self, size, seed):
        self.size, self.rng = size, np.random.default_rng(seed)
        self.shape, each = (size.learners, size.answers), size.items // size.skills
        self.learner, self.place = np.indices(self.shape)
        self.skill = (
            self.rng.integers(size.skills, size=(size.learners, 1)) + self.place // size.run
        ) % size.skills
        self.item = self.skill * each + self.rng.integers(each, size=self.shape)
        self.ability, self.difficulty = self.normal(0, 1, size.learners), self.normal(0, 1, size.items)
        self.progress = self.place / (size.answers - 1)

    def normal(self, mean, sd, shape):
        return self.rng.normal(mean, sd, shape)

    def log(self, logit, **columns):
        grids = {"learner": self.learner, "item": self.item, "skill": self.skill} | columns
        grids["correct"] = self.rng.random(self.shape) < expit(logit)
        return pd.DataFrame({name: np.ravel(grid) for name, grid in grids.items()})

    def pooled(self, name, mean, sd, link=lambda x: x):
        return {name: link(self.normal(mean, sd, self.size.skills)), f"{name}_mean": mean, f"{name}_sd": sd}

    def mastered(self, prior, learn, forget):
        state, grid = (
            self.rng.random((self.size.learners, self.size.skills)) < prior,
            np.empty(self.shape, bool),
        )
        everyone = np.arange(self.size.learners)
        for t, skill in enumerate(self.skill.T):
            grid[:, t] = state[everyone, skill]
            state[everyone, skill] = self.rng.random(len(skill)) < np.where(
                grid[:, t], 1 - forget[skill], learn[skill]
            )
        return grid


def rasch(draw):
    truth = {"sd": 1, "difficulty": draw.difficulty - 0.5, "difficulty_mean": -0.5, "difficulty_sd": 1}
    return draw.log(draw.ability[:, None] - truth["difficulty"][draw.item]), truth | {"ability": draw.ability}


def bkt(draw):
    """Its pools are of shares of bounds that move, so their means and spreads have no plain truth."""
    means = {"prior": -0.6, "learn": -1.7, "guess": -1.2, "slip": -2.2}
    truth = {name: expit(draw.normal(mean, 0.5, draw.size.skills)) for name, mean in means.items()}
    mastered = draw.mastered(truth["prior"], truth["learn"], np.zeros(draw.size.skills))
    chance = np.where(mastered, 1 - truth["slip"][draw.skill], truth["guess"][draw.skill])
    return draw.log(np.log(chance / (1 - chance))), truth


def kt_irt(draw):
    truth = draw.pooled("prior", -0.6, 0.6, expit) | draw.pooled("learn", -1.7, 0.6, expit)
    truth |= (
        draw.pooled("forget", -3.5, 0.6, expit)
        | draw.pooled("c0", -0.8, 0.6)
        | draw.pooled("gap", 0.8, 0.4, np.exp)
    )
    truth |= {"sd": 1, "difficulty": draw.difficulty, "difficulty_sd": 1, "ability": draw.ability}
    truth |= {"c1": (c1 := truth["c0"] + truth["gap"]), "guess": expit(truth["c0"]), "slip": expit(-c1)}
    state = np.where(
        draw.mastered(truth["prior"], truth["learn"], truth["forget"]),
        c1[draw.skill],
        truth["c0"][draw.skill],
    )
    return draw.log(state + draw.ability[:, None] - draw.difficulty[draw.item]), truth


def kt_irt_rich(draw):
    """Its signals' weights are 0, and all else is `KTIRT`'s."""
    return kt_irt(draw)[0], {"weight": 0}


def _curve(draw):
    return -1.5 * np.expm1(-1.5 * draw.progress[0])


def glmm(draw):
    difficulty, mean = draw.difficulty[draw.item], _curve(draw)
    log = draw.log(mean + draw.ability[:, None] - difficulty, difficulty=difficulty)
    return log, {"mean": np.r_[np.nan, mean], "sd": 1, "ability": mean[-1] + draw.ability}


def dynamic_rasch(draw):
    half_life, deviation, mean = draw.size.answers, draw.normal(0, 1, draw.shape), _curve(draw)
    persistence = 0.5 ** (1 / half_life)
    for t in range(1, draw.size.answers):
        deviation[:, t] = persistence * deviation[:, t - 1] + np.sqrt(1 - persistence**2) * deviation[:, t]
    truth = {
        "mean": np.r_[np.nan, mean],
        "growth": np.r_[np.nan, mean],
        "sd": 1,
        "spread": 1,
        "spread_ratio": 1,
    }
    truth |= {"half_life": half_life, "difficulty": draw.difficulty, "difficulty_sd": 1}
    return draw.log(mean + deviation - draw.difficulty[draw.item]), truth | {
        "ability": mean[-1] + deviation[:, -1]
    }


def formula(draw):
    """Learners in groups, of which every other has condition B. It has no effect."""
    groups = max(draw.size.learners // 25, 6)
    group, of_group = draw.learner % groups, draw.normal(0, 0.5, groups)
    slope = 0.8 * (-0.3 * draw.ability + np.sqrt(1 - 0.3**2) * draw.normal(0, 1, draw.size.learners))
    ability = -0.3 + of_group[group] + draw.ability[:, None] + (1 + slope[:, None]) * draw.progress
    columns = {"group": group, "progress": draw.progress, "condition": np.where(group % 2, "B", "A")}
    truth = {
        "estimate": {"Intercept": -0.3, "progress": 1, "condition[B]": 0, "progress:condition[B]": 0},
        "sd": {
            "learner | Intercept": 1,
            "learner | progress": 0.8,
            "item | Intercept": 1,
            "group | Intercept": 0.5,
        },
        "correlation": -0.3,
        "learner effects": {"Intercept": draw.ability, "progress": slope},
        "group effects": {"Intercept": of_group},
        "difficulty": draw.difficulty,
        "ability": ability[:, -1],
    }
    return draw.log(ability - draw.difficulty[draw.item], **columns), truth


def from_its_step(name, known_difficulties=False):
    """A model that answers for itself, with its estimates on another log as the truth. Pooled ones are redrawn."""

    @cache
    def fitted(size):
        draw = Draw(size, 2**31)
        log = (dynamic_rasch if known_difficulties else kt_irt)(draw)[0]
        log = eigm.read(log.assign(difficulty=draw.difficulty[log["item"]]) if known_difficulties else log)
        return log, model_class(name)().fit(log)

    def simulated(draw):
        log, fit = fitted(draw.size)
        values, truth = dict(fit.draws), {}
        for own in (own for own in values if f"{own}_sd" in values and values[own].ndim > 1):
            values[own] = draw.normal(values.get(f"{own}_mean", 0), values[f"{own}_sd"], values[own].shape)
        for dim, table in fit.tables.items():
            for own in table.keys() & values.keys():
                labels = fit.context.labels[dim].astype(int) if dim else None
                truth[own] = pd.Series(values[own][0, :-1], labels) if dim else values[own][0]
        with jax.enable_x64(True):
            draws = padded_draws(values, np.zeros(1, int))
            answers = replicate(fit.scorer, draws, log, False, seed=draw.rng.integers(2**31))[0]
        return log.to_frame().assign(correct=answers[log.answer_of_row]), truth

    return simulated


SIMULATORS = {
    "rasch": rasch,
    "bkt": bkt,
    "kt-irt": kt_irt,
    "kt-irt-rich": kt_irt_rich,
    "glmm": glmm,
    "formula": formula,
    "dynamic-rasch": dynamic_rasch,
    **{name: from_its_step(name) for name in ("afm", "pfa", "best-lr")},
    **{name: from_its_step(name, known_difficulties=True) for name in ("elo", "glicko", "glicko2")},
}
