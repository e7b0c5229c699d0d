"""The passes of `mastery` as associative scans, for a GPU, which a loop of dependent steps would leave idle.

Forward, each answer is a 2 x 2 matrix on the two states' weights. Backward, the smoothed mastery is an affine
function of the next. Both compose in a logarithmic number of rounds, and start anew with each group.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.nn import log_sigmoid, sigmoid

from eigm.models.tracing.sequences import PackedSequences

RADIX = 32
NEVER = -1e20  # the logit of what cannot happen. It is finite, so that differences and derivatives are too.


def running(combine: Callable[[Any, Any], Any], elements: Any) -> Any:
    """The running combination along the first axis, by an associative `combine(earlier, later)`.

    Runs of `RADIX` elements are combined side by side, and their totals in the same way. This is twice a
    loop's work, as `lax.associative_scan` is, which unrolls every level and is slow to compile.
    """
    size = len(jax.tree.leaves(elements)[0])

    def in_turn(each: Any) -> Any:
        first, rest = _at(each, 0), _at(each, slice(1, None))
        return _joined(first, lax.scan(lambda total, one: (combine(total, one),) * 2, first, rest)[1])

    def in_runs(leaf: jax.Array) -> jax.Array:
        filled = jnp.pad(leaf, [(0, -size % RADIX)] + [(0, 0)] * (leaf.ndim - 1))
        return filled.reshape(-1, RADIX, *leaf.shape[1:])

    if size <= RADIX:
        return in_turn(elements)
    runs = jax.vmap(in_turn)(jax.tree.map(in_runs, elements))
    totals = running(combine, _at(runs, np.s_[:-1, -1]))
    later = jax.vmap(jax.vmap(combine, (None, 0)))(totals, _at(runs, slice(1, None)))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:size], _joined(_at(runs, 0), later))


def _at(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _joined(first: Any, rest: Any) -> Any:
    return jax.tree.map(lambda one, others: jnp.concatenate([one[None], others]), first, rest)


def _then(earlier: Any, later: Any) -> Any:
    """The product of matrices `[to, from, width]`, up to a factor, unless the later one starts anew.

    They are held as logarithms: over thousands of answers the entries drift further apart than floats reach.
    """
    (began, a), (begins, b) = earlier, later
    product = jnp.logaddexp(b[:, :1] + a[:1], b[:, 1:] + a[1:])
    return began | begins, jnp.where(
        begins, b, product - lax.stop_gradient(product.max(axis=(0, 1), keepdims=True))
    )


def _before(later: Any, earlier: Any) -> Any:
    """The composition of two affine maps `(constant, slope)`."""
    return earlier[0] + earlier[1] * later[0], earlier[1] * later[1]


def passes(logits: dict[str, jax.Array], chains: PackedSequences) -> tuple[dict[str, Any], dict[str, Any]]:
    """The sums by sequence and the values by answer of a forward and a backward pass.

    `logits` holds each whole logit by answer, `[steps, width]`. XLA drops what the caller does not use.
    """
    prior, learn = logits["prior"], logits["learn"]
    forget = logits.get("forget", jnp.full_like(learn, NEVER))
    step, group = jnp.arange(len(prior))[:, None], chains.group[:, None]
    place, used = step - chains.offset[group], step < chains.steps.sum()
    begins, ends = (place == 0) | ~used, (place == chains.steps[group] - 1) | ~used
    right, wrong = (share.astype(prior.dtype) for share in (chains.right, chains.wrong))
    states = logits["unmastered"], logits["mastered"]
    evidence = [right * log_sigmoid(logit) + wrong * log_sigmoid(-logit) for logit in states]

    # A group's first matrix takes in the prior, so that the sum of its columns is the next state.
    change = [[log_sigmoid(-learn), log_sigmoid(forget)], [log_sigmoid(learn), log_sigmoid(-forget)]]
    weight = evidence[0], evidence[1] + jnp.where(begins, prior, 0)
    matrices = jnp.stack([jnp.stack([row[0] + weight[0], row[1] + weight[1]], 1) for row in change], 1)
    products = running(_then, (begins[:, 0], matrices))[1]
    unmastered, mastered = (jnp.logaddexp(products[:, to, 0], products[:, to, 1]) for to in (0, 1))
    following = mastered - unmastered
    predicted = jnp.where(begins, prior, jnp.roll(following, 1, axis=0))
    filtered = predicted + evidence[1] - evidence[0]
    log_likelihood = jnp.logaddexp(
        log_sigmoid(-predicted) + evidence[0], log_sigmoid(predicted) + evidence[1]
    )

    # The probability of mastery now, given the next state.
    if_not, if_mastered = (sigmoid(filtered + row[1] - row[0]) for row in change)
    slope, last = if_mastered - if_not, sigmoid(following)
    maps = if_not + jnp.where(ends, slope * last, 0), jnp.where(ends, 0, slope)
    known = running(_before, _at(maps, np.s_[::-1]))[0][::-1]
    later = jnp.where(ends, last, jnp.roll(known, -1, axis=0))

    residuals = [
        share * (right - (right + wrong) * sigmoid(logit))
        for share, logit in zip((1 - known, known), states, strict=True)
    ]
    by_answer = {
        "log_likelihood": jnp.where(right + wrong > 0, log_likelihood, 0),
        "filtered": filtered,
        "mastery": known,
        "first": begins * known,
        "learned": later * (1 - if_mastered),
        "forgot": (1 - later) * if_not,
        "right": known * right,
        "wrong": known * wrong,
        "unmastered": residuals[0],
        "mastered": residuals[1],
        "emission": residuals[0] + residuals[1],
    }
    by_answer = {name: jnp.where(used, each, 0) for name, each in by_answer.items()}
    sums = {
        name: jax.ops.segment_sum(each, chains.group, len(chains.steps)) for name, each in by_answer.items()
    }
    return sums, by_answer
