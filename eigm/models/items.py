"""Difficulties: known ones are used as they are, and an item without one gets an estimate."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eigm.contract.params import Normal, Param, Pooled, Values
from eigm.contract.rows import Context, Input, Row, encode
from eigm.data.labels import Labels
from eigm.data.lanes import pad, round_up
from eigm.data.responses import Responses, stable_order
from eigm.fitting.problem import SPARSE
from eigm.inference.logistic import logit

BOUND = 10.0  # where maximum likelihood leaves an item that is always right or always wrong
# Learners differ, which makes an answer less informative than the share of right answers suggests.
INFORMATION_SHARE = 0.8
# The modes' bias, as a share of a spread, is about the posterior variance of a typical answer's item.
LEAST_VARIANCE, LEAST_SQUARED_BIAS = 0.15, 20.0
TAKEN_UP = 0.75  # of the variance of the mean of an item's sides, by its estimate


def known(log: Responses) -> np.ndarray:
    """The difficulties that the log gives."""
    return np.zeros(0) if log.difficulty is None else log.difficulty[~np.isnan(log.difficulty)]


def level(log: Responses) -> float:
    """The mean known difficulty, or 0."""
    return log.processes.mean(known(log), empty=0.0)


def context(log: Responses) -> Context:
    """The label "item" if the log has items, and the fact "difficulties": whether it gives any."""
    facts = {"difficulties": bool(log.processes.sum(len(known(log))))}
    if log.item is None:
        return Context(facts=facts)
    # Without known difficulties the fit has a scale of its own, on which a later log's need not lie.
    return Context(
        {"item": log.item.names},
        {} if facts["difficulties"] else {"own_items": np.array(len(log.item))},
        facts,
    )


def sparsity(log: Responses) -> Context:
    """The constant `SPARSE`, where taking items at their modes would shrink spreads by several standard errors."""
    if log.item is None or not _is_sparse(
        log, np.isnan(known_by_item(log)), information(log.item, log.correct)
    ):
        return Context()
    return Context(constants={SPARSE: pad(log.item.counts(), round_up(len(log.item) + 1))})


def _is_sparse(log: Responses, estimated: np.ndarray, curvature: np.ndarray) -> bool:
    assert log.item is not None
    variance = log.item.counts() @ (estimated / (1 + curvature)) / log.total_answers
    return bool(variance >= LEAST_VARIANCE and variance**2 * estimated.sum() >= LEAST_SQUARED_BIAS)


def _sides(log: Responses, in_all: np.ndarray) -> np.ndarray:
    """1 and -1 in turn among an item's like outcomes, whatever the order of the block's learners.

    Each item's are then standardised, or its estimate would take up their mean. `in_all` gives each answer
    its item's number of answers in all blocks.
    """
    assert log.item is not None
    learner, item = (own.names.argsort().argsort()[own.codes] for own in (log.learner, log.item))
    by_learner = stable_order(learner)
    sides = np.ones(log.size)
    sides[by_learner[stable_order((item + len(log.item) * (log.correct > 0.5))[by_learner])][::2]] = -1
    answers = np.bincount(item)[item]
    centred = sides - np.bincount(item, sides)[item] / answers
    variance = np.bincount(item, centred**2)[item] / answers
    # Across blocks they cannot be centred, so they are stretched by about what the estimate takes up.
    stretched = sides * (answers < in_all) * np.sqrt(1 + TAKEN_UP / np.maximum(in_all, 1))
    sides = np.where(variance > 0, centred / np.sqrt(variance + 1e-9), stretched)
    return sides.astype(np.float32)


def inputs(context: Context) -> dict[str, Input]:
    if "item" in context.labels:
        return {"item": Input("item", "label"), "difficulty": Input("difficulty", "number")}
    if context.facts["difficulties"]:
        return {
            "difficulty": Input("difficulty", "number", "without items, every answer needs its difficulty")
        }
    return {}


def rows(log: Responses, context: Context) -> Row:
    """The inputs for every answer, less a difficulty that is blank throughout."""
    found = encode(log, inputs(context), context)
    found = {"item": found["item"]} if log.difficulty is None and "item" in found else found
    if SPARSE not in context.constants or log.item is None:
        return found
    return found | {"side": _sides(log, context.constants[SPARSE][found["item"]])}


def skill_input(context: Context) -> Input:
    named = not context.has_no_skills
    return Input("skill", "label", "the model was fitted by skill" if named else None)


def difficulty(values: Values, row: Row) -> jax.Array | float:
    """The row's own difficulty, else its item's, else 0. It works on whole arrays of rows too."""
    if "item" not in row:
        return jnp.nan_to_num(row["difficulty"]) if "difficulty" in row else 0.0
    of_item = values["difficulty"][row["item"]]
    if "difficulty_error" in values:  # see `Problem.with_item_errors`
        of_item += row["side"] * values["difficulty_error"][row["item"]]
    if "difficulty" not in row:
        return of_item
    unusable = jnp.isnan(row["difficulty"]) | (row["item"] < values.get("own_items", 0))
    return jnp.where(unusable, of_item, row["difficulty"])


def share_right(labels: Labels, y: np.ndarray) -> np.ndarray:
    """Each label's share of right answers, drawn a little toward the whole log's so that it is never 0 or 1."""
    right, answers = labels.counts(y), labels.counts()
    return (right + (right.sum() + 1) / (answers.sum() + 2)) / (answers + 1)


def information(labels: Labels, y: np.ndarray) -> np.ndarray:
    """The log-likelihood's expected curvature in a logit that all of a label's answers share."""
    share = share_right(labels, y)
    return INFORMATION_SHARE * labels.counts() * share * (1 - share)


def known_by_item(log: Responses) -> np.ndarray:
    """Each item's mean known difficulty, NaN where it has none."""
    assert log.item is not None
    if log.difficulty is None:
        return np.full(len(log.item), np.nan)
    given = ~np.isnan(log.difficulty)
    count = log.item.counts(given)
    return log.item.counts(np.where(given, log.difficulty, 0)) / np.where(count > 0, count, np.nan)


def extremes(log: Responses) -> np.ndarray:
    """1 for each item that is always answered wrongly, -1 for one always answered rightly, else 0."""
    assert log.item is not None
    right = log.item.counts(log.correct)
    return (right == 0).astype(int) - (right == log.item.counts())


def parameters(log: Responses, flat: bool, ability: Any, *, estimate_mean: bool = False) -> dict[str, Param]:
    """`difficulty` by item, if the log has items.

    `ability` is a rough logit of each answer (or all) before its difficulty is taken off. The estimated items
    are pooled around 0, or around an estimated mean if asked or if known difficulties set the scale.
    """
    if log.item is None:
        return {}
    given = known_by_item(log)
    free = np.isnan(given)
    typical = log.item.counts(np.broadcast_to(ability, log.size)) / log.item.counts()
    start = np.where(free, typical - logit(share_right(log.item, log.correct)), given)
    at_bound = free & flat & (extremes(log) != 0)
    start = np.where(at_bound, level(log) + BOUND * extremes(log), start)
    mean = Normal(level(log), 2.0) if estimate_mean or not free.all() else None
    prior = Pooled(Normal(0.0, 0.7), mean)
    curvature = information(log.item, log.correct)
    if _is_sparse(log, free, curvature):
        # A lone answer's own share would understate its information, and so pass for evidence of a wide spread.
        share = log.processes.mean(log.correct)
        curvature = np.where(log.item.counts() > 1, curvature, INFORMATION_SHARE * share * (1 - share))
    return {"difficulty": Param(start, prior, curvature, free & ~at_bound, at_bound=at_bound, dim="item")}
