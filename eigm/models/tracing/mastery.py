"""The two-state chain of knowledge tracing: its likelihood, gradient and smoothed states.

Sequences are packed in `Lanes`. Five logits drive them: `prior` (mastered at the start), `learn` and `forget`
(the change after an answer), and `unmastered` and `mastered` (a right answer in each state). Each logit is a
term for the sequence plus, optionally, a term for the answer. Given the hidden states, each is a logistic
regression, so the expected successes and trials of one forward-backward pass give the gradient, EM's E-step and
the smoothed states alike. On a CPU the passes are the loops here, and elsewhere those of `mastery_scan`.
"""

from __future__ import annotations

from functools import partial, reduce
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jax.nn import sigmoid

from eigm.inference.devices.work import platform
from eigm.inference.logistic import LARGEST_LOGIT, bounded, log_bernoulli
from eigm.models.tracing import mastery_scan
from eigm.models.tracing.sequences import PackedSequences

STATES = ("unmastered", "mastered")
Goal = Literal["likelihood", "gradient", "states"]


class Logits(NamedTuple):
    """`by_sequence[name]` is `[groups, width]`, and `by_answer[name]` is `[steps, width]`.

    Without `forget` nothing is forgotten. The two states share one term by answer, named "emission".
    """

    by_sequence: dict[str, Any]
    by_answer: dict[str, Any]


# For each logit, the expected successes and trials: by answer where it has a term by answer, else by sequence.
Counts = dict[str, tuple[jax.Array, jax.Array]]


def next_odds(odds: Any, learn: Any, forget: Any = None) -> jax.Array:
    """The odds of mastery after a chance to learn and to forget, given the odds after Bayes' rule.

    They stay finite: thousands of right answers would otherwise overflow them, beyond any later evidence.
    """
    moved = (
        (odds + learn) / (1 - learn)
        if forget is None
        else (odds * (1 - forget) + learn) / (odds * forget + 1 - learn)
    )
    return _finite(moved)


def _finite(odds: jax.Array) -> jax.Array:
    return jnp.minimum(odds, jnp.finfo(odds.dtype).max ** 0.6)


def weigh(low: Any, high: Any, right: Any, wrong: Any, powers: Any = None) -> tuple[jax.Array, jax.Array]:
    """An outcome's likelihood when unmastered, and the factor by which mastery changes it.

    `low` and `high` are the two states' odds of a right answer. A share `y` is soft evidence,
    `p^y (1 - p)^(1 - y)`, for which `powers` must hold the two odds to the power `y`.
    """
    low_y, high_y = powers or (jnp.where(right > 0, low, 1), jnp.where(right > 0, high, 1))
    seen = right + wrong > 0
    return jnp.where(seen, low_y / (1 + low), 1), jnp.where(
        seen, high_y * (1 + low) / (low_y * (1 + high)), 1
    )


def term_of(name: str) -> str:
    """The name of a logit's term by answer."""
    return "emission" if name in STATES else name


def _run_group(
    factors: dict[str, Any], chains: PackedSequences, own: Any, kept: Any, goal: Goal
) -> tuple[Any, Any]:
    """One group of sequences, side by side. `kept["mastery"]` first holds each step's filtered odds."""
    by_sequence, offset, steps = own
    dtype = by_sequence["prior"].dtype
    base = offset if factors else 0
    tiny = jnp.finfo(dtype).tiny ** 0.5

    def at_step(by_answer: jax.Array, t: jax.Array) -> jax.Array:
        return lax.broadcast_to_rank(_row(by_answer, offset + t), by_sequence["prior"].ndim)

    def outcome(t: jax.Array) -> tuple[jax.Array, jax.Array]:
        return at_step(chains.right, t).astype(dtype), at_step(chains.wrong, t).astype(dtype)

    # What does not change from step to step is computed here, since XLA leaves it in the loop.
    chances = {name: odds / (1 + odds) for name, odds in by_sequence.items()}
    steady = "emission" not in factors and chains.partial is None
    if_right, if_wrong = (weigh(by_sequence["unmastered"], by_sequence["mastered"], y, 1 - y) for y in (1, 0))

    def odds_at(name: str, t: jax.Array) -> jax.Array:
        return (
            by_sequence[name] * at_step(factors[term_of(name)], t)
            if term_of(name) in factors
            else by_sequence[name]
        )

    def chance(name: str, t: jax.Array) -> Any:
        return odds_at(name, t) / (1 + odds_at(name, t)) if term_of(name) in factors else chances.get(name)

    def evidence(t: jax.Array) -> Any:
        right, wrong = outcome(t)
        if steady:
            return (
                jnp.where(right > 0, a, jnp.where(wrong > 0, b, 1))
                for a, b in zip(if_right, if_wrong, strict=True)
            )
        low, high = (odds_at(state, t) for state in STATES)
        return weigh(low, high, right, wrong, None if chains.partial is None else (low**right, high**right))

    def write(array: jax.Array, row: jax.Array, t: jax.Array) -> jax.Array:
        return lax.dynamic_update_index_in_dim(array, row, base + t, 0, allow_negative_indices=False)

    def forward_step(t: jax.Array, carry: Any) -> Any:
        odds, product, rescaled, filtered = carry
        unmastered, ratio = evidence(t)
        filtered = write(filtered, odds * ratio, t)
        # A logarithm costs more than the rest of the step, so the likelihood is a product that is rescaled.
        product *= unmastered * (1 + _row(filtered, base + t)) / (1 + odds)
        small = product < tiny
        odds = next_odds(_row(filtered, base + t), chance("learn", t), chance("forget", t))
        return odds, jnp.where(small, product / tiny, product), rescaled + small, filtered

    zero = jnp.zeros_like(by_sequence["prior"])
    start = by_sequence["prior"], zero + 1, zero, kept["mastery"]
    odds, product, rescaled, filtered = lax.fori_loop(0, steps, forward_step, start)
    log_likelihood = jnp.log(product) + rescaled * jnp.log(tiny)
    if goal == "likelihood":
        return kept | {"mastery": filtered}, (log_likelihood, {})
    residuals = goal == "gradient" and "emission" in factors

    def backward_step(done: jax.Array, carry: Any) -> Any:
        later, sums, kept = carry
        t = steps - 1 - done
        odds, (right, wrong) = _row(kept["mastery"], base + t), outcome(t)
        learn, forget = chance("learn", t), chance("forget", t)
        stays = odds if forget is None else odds * (1 - forget)
        now = {
            "forgot": zero if forget is None else (1 - later) * odds * forget / (odds * forget + 1 - learn)
        }
        known = now["mastery"] = later * stays / (stays + learn) + now["forgot"]
        now |= {"learned": later - known + now["forgot"], "right": known * right, "wrong": known * wrong}
        if residuals:
            for state, share in zip(STATES, (1 - known, known), strict=True):
                now[state] = share * (right - (right + wrong) * chance(state, t))
            now["emission"] = now["unmastered"] + now["mastered"]
        if factors:
            rows = now | {"mastery": now["emission"]} if overwrites else now
            kept = {name: write(array, rows[name], t) for name, array in kept.items()}
        return known, {name: total + now[name] for name, total in sums.items()}, kept

    overwrites = residuals and "emission" not in kept
    summed = ["mastery", *["forgot"] * ("forget" in by_sequence)]
    summed += STATES if residuals else [] if "emission" in factors else ["right", "wrong"]
    last = odds / (1 + odds)
    carry = last, dict.fromkeys(summed, zero), kept | {"mastery": filtered}
    first, sums, kept = lax.fori_loop(0, steps, backward_step, carry)
    return kept, (log_likelihood, sums | {"first": first, "learned": last - first + sums.get("forgot", 0)})


def _row(array: jax.Array, index: Any) -> jax.Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _run_groups(logits: Logits, chains: PackedSequences, goal: Goal) -> tuple[jax.Array, Any, Any]:
    """Each sequence's log-likelihood and sums, and what is kept by answer.

    Terms by sequence may have more axes between their two, along which the chains are run again.
    """
    prior = logits.by_sequence["prior"]
    rows = len(chains.right if logits.by_answer else chains.longest)
    names = [
        "mastery",
        *(name for term, name in (("learn", "learned"), ("forget", "forgot")) if term in logits.by_answer),
    ]
    residuals = goal == "gradient" and "emission" in logits.by_answer
    if (
        residuals and len(names) > 1
    ):  # else nothing reads the smoothed states, and the residuals take their place
        names.append("emission")
    kept = dict.fromkeys(names, jnp.zeros((rows, *prior.shape[1:]), prior.dtype))
    by_sequence, factors = jax.tree.map(lambda logit: jnp.exp(bounded(logit)), tuple(logits))
    groups = by_sequence, chains.offset, chains.steps
    kept, (log_likelihood, sums) = lax.scan(
        lambda kept, own: _run_group(factors, chains, own, kept, goal), kept, groups
    )
    return log_likelihood, sums, {"emission": kept["mastery"]} if residuals and len(names) == 1 else kept


def _run_scans(logits: Logits, chains: PackedSequences, goal: Goal) -> tuple[jax.Array, Any, Any]:
    """What `_run_groups` gives, in few dependent steps."""
    by_sequence, terms = jax.tree.map(bounded, tuple(logits))
    whole = {name: own[chains.group] + terms.get(term_of(name), 0) for name, own in by_sequence.items()}
    sums, by_answer = mastery_scan.passes(whole, chains)
    if goal == "likelihood":
        return sums["log_likelihood"], {}, {"mastery": _finite(jnp.exp(by_answer["filtered"]))}
    if goal != "gradient" or "emission" not in logits.by_answer:
        del by_answer["emission"]
    sums["first"] = jnp.where(chains.steps[:, None] > 0, sums["first"], sigmoid(by_sequence["prior"]))
    return sums["log_likelihood"], sums, by_answer


def _run(logits: Logits, chains: PackedSequences, goal: Goal) -> tuple[jax.Array, Any, Any]:
    # JAX traces again for each default device. `lax.platform_dependent` would trace both for every device.
    return (_run_loops if platform() == "cpu" else _run_scans)(logits, chains, goal)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _run_loops(logits: Logits, chains: PackedSequences, goal: Goal) -> tuple[jax.Array, Any, Any]:
    """`_run_groups`, with a rule for `vmap`, whose own would turn each step's write into a scatter."""
    run = custom_vmap(partial(_run_groups, goal=goal))

    @run.def_vmap
    def batch(size: int, batched: Any, logits: Logits, chains: PackedSequences) -> tuple[Any, Any]:
        def widen(leaf: jax.Array, is_batched: bool) -> jax.Array:
            return leaf if is_batched else jnp.broadcast_to(leaf, (size, *leaf.shape))

        if any(jax.tree.leaves((batched[0].by_answer, batched[1]))):
            result = lax.map(
                lambda each: _run_loops(each[0], each[1], goal),
                jax.tree.map(widen, [logits, chains], list(batched)),
            )
        else:
            wide = jax.tree.map(
                lambda *each: widen(*each).swapaxes(0, 1), logits.by_sequence, batched[0].by_sequence
            )
            result = jax.tree.map(
                lambda leaf: leaf.swapaxes(0, 1), _run_loops(Logits(wide, logits.by_answer), chains, goal)
            )
        return result, jax.tree.map(lambda _: True, result)

    return run(logits, chains)


@_run_loops.defjvp
def _run_loops_jvp(goal: Goal, primals: Any, tangents: Any) -> Any:
    # For second derivatives, which do not combine with the rule for `vmap`.
    return jax.jvp(partial(_run_groups, chains=primals[1], goal=goal), primals[:1], tangents[:1])


def _counts(logits: Logits, chains: PackedSequences, sums: Any, kept: Any) -> Counts:
    """A sequence shorter than its group goes on changing state unseen, which adds nothing to the gradient."""
    counts = {"prior": (sums["first"], jnp.ones_like(sums["first"]))}
    if "emission" not in logits.by_answer:
        right, wrong = chains.totals.astype(sums["first"].dtype)
        counts["mastered"] = sums["right"], sums["right"] + sums["wrong"]
        counts["unmastered"] = right - sums["right"], right + wrong - counts["mastered"][1]
    elif "emission" not in kept:
        for state, share in zip(STATES, (1 - kept["mastery"], kept["mastery"]), strict=True):
            counts[state] = share * chains.right, share * (chains.right + chains.wrong)
    if "learn" in logits.by_answer:
        in_use = (jnp.arange(len(chains.right)) < chains.steps.sum())[:, None]
        counts["learn"] = kept["learned"], in_use * (1 - kept["mastery"])
    else:
        counts["learn"] = sums["learned"], chains.steps[:, None] - sums["mastery"]
    if "forget" in logits.by_sequence:
        source = kept if "forget" in logits.by_answer else sums
        counts["forget"] = source["forgot"], source["mastery"]
    return counts


def expected_counts(logits: Logits, chains: PackedSequences) -> Counts:
    """EM's E-step."""
    return _counts(logits, chains, *_run(logits, chains, "states")[1:])


def filtered_odds(logits: Logits, chains: PackedSequences) -> jax.Array:
    """The odds of mastery at each answer given it and those before, `[steps, width]`. Needs terms by answer."""
    return _run(logits, chains, "likelihood")[2]["mastery"]


def smoothed(logits: Logits, chains: PackedSequences) -> jax.Array:
    """The probability of mastery at each answer, given the whole sequence: `[steps, width]`."""
    blank = jnp.where(chains.right + chains.wrong > 0, 0, -2 * LARGEST_LOGIT).astype(
        logits.by_sequence["prior"].dtype
    )
    still = {
        name: logits.by_answer.get(name, 0) + blank
        for name in ("learn", "forget")
        if name in logits.by_sequence
    }
    return _run(Logits(logits.by_sequence, logits.by_answer | still), chains, "states")[2]["mastery"]


def _by_sequence(by_answer: jax.Array, chains: PackedSequences) -> jax.Array:
    return jax.ops.segment_sum(by_answer, chains.group, len(chains.steps))


def _whole(logits: Logits, chains: PackedSequences, name: str) -> jax.Array:
    by_sequence, term = logits.by_sequence[name], term_of(name)
    return by_sequence[chains.group] + logits.by_answer[term] if term in logits.by_answer else by_sequence


@jax.custom_jvp
def log_likelihood(logits: Logits, chains: PackedSequences) -> jax.Array:
    """Each sequence's log-likelihood, `[groups, width]`."""
    return _run(logits, chains, "likelihood")[0]


@log_likelihood.defjvp
def _log_likelihood_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    logits, chains = primals
    value, sums, kept = _run(logits, chains, "gradient")
    change, by_answer = jnp.zeros_like(value), []
    if "emission" in kept:
        change += sum(sums[state] * tangents[0].by_sequence[state] for state in STATES)
        by_answer.append(kept["emission"] * tangents[0].by_answer["emission"])
    for name, (successes, trials) in _counts(logits, chains, sums, kept).items():
        score = successes - trials * sigmoid(_whole(logits, chains, name))
        if name in logits.by_answer:
            by_answer.append(score * tangents[0].by_answer[name])
            score = _by_sequence(score, chains)
        change += score * tangents[0].by_sequence[name]
    return value, change + _by_sequence(reduce(jnp.add, by_answer), chains) if by_answer else change


def complete_log_likelihood(logits: Logits, chains: PackedSequences, counts: Counts) -> jax.Array:
    """Each sequence's expected log-likelihood with its states seen: what an M-step raises."""
    total: Any = 0.0
    for name, (successes, trials) in counts.items():
        logit = _whole(logits, chains, name)
        terms = successes * logit + trials * log_bernoulli(logit, jnp.zeros_like(logit))
        total += _by_sequence(terms, chains) if term_of(name) in logits.by_answer else terms
    return jnp.asarray(total)
