"""A formula's step. The learner's own effects are inferred as answers arrive, and the rest come from the fit.

The belief about those is normal, and each answer moves it by assumed-density filtering. They are standardised: `u`
belongs to the whole learner, and each finer group, such as `learner:skill`, has a `v` whose mean is linear in `u`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from eigm.contract.params import Values
from eigm.contract.rows import Row
from eigm.contract.step import State
from eigm.models import history, items
from eigm.models.abilities import merged
from eigm.models.formula import terms
from eigm.models.formula.matrices import learner_group, offset_of
from eigm.models.formula.syntax import Formula, Grouping
from eigm.models.mixed import drift

LEAST_VARIANCE = 1e-10


def tallies(formula: Formula) -> list[str]:
    return [terms.COUNTED[name] for name in formula.columns if name in terms.COUNTED]


def slot_of(group: Grouping) -> str:
    """Where a finer group's belief is kept. It begins anew whenever one of its other columns changes."""
    return next((kind for kind in ("item", "skill") if kind in group.columns), "learner")


def other_columns(group: Grouping) -> list[str]:
    return [column for column in group.columns if column not in ("learner", slot_of(group))]


def finer_groups(formula: Formula, values: Values) -> list[Grouping]:
    return [g for g in formula.groups if terms.is_learners_own(g) and g != learner_group(formula, values)]


def _width(group: Grouping | None, values: Values) -> int:
    return 0 if group is None else len(values[f"whitening of {group.name}"])


def _unmet(formula: Formula, group: Grouping, values: Values) -> dict[str, Any]:
    width, learners = _width(group, values), _width(learner_group(formula, values), values) + 1
    return {
        "mean": jnp.zeros(width),
        "follows": jnp.zeros((width, learners)),
        "covariance": jnp.eye(width),
        "key": jnp.zeros(len(other_columns(group)) + 1),
    }


def _named(group: Grouping, belief: dict[str, Any]) -> State:
    return {slot_of(group): {f"{group.name} {name}": each for name, each in belief.items()}}


def begin(formula: Formula, values: Values) -> State:
    # The last of `u` is the error in the fitted effects of the learner's class, school and the like.
    width = _width(learner_group(formula, values), values) + 1
    state = merged(
        history.begin(tallies(formula)), {"learner": {"mean": jnp.zeros(width), "covariance": jnp.eye(width)}}
    )
    for group in finer_groups(formula, values):
        state = merged(state, _named(group, _unmet(formula, group, values)))
    return state


def _with_counts(formula: Formula, state: State, row: Row) -> Row:
    counted = (name for name in formula.columns if name in terms.COUNTED)
    return {
        terms.as_number(name): terms.count_from(name, state[history.FEATURES[terms.COUNTED[name]][0]], jnp)
        for name in counted
    } | row


class _Logit(NamedTuple):
    mean: jax.Array
    variance: jax.Array
    loading: jax.Array  # on `u`, through the finer groups too
    finer: dict[Grouping, tuple[dict[str, Any], jax.Array]]  # each one's belief, and the loading on its `v`


def _logit(formula: Formula, values: Values, state: State, row: Row, with_item: bool) -> _Logit:
    mean, variance, shared = jnp.zeros(()), jnp.asarray(LEAST_VARIANCE), jnp.asarray(LEAST_VARIANCE)
    for at, term in enumerate(formula.fixed):
        cell, value = terms.cell_and_value(term, values, row, jnp)
        mean += value * values[f"weights of {at}"][cell]
    if with_item:
        mean += offset_of(formula, values, row, jnp) - (
            items.difficulty(values, row) if "own_items" in values else 0
        )
    own, finer = jnp.zeros(0), {}
    for group in (group for group in formula.groups if with_item or "item" not in group.columns):
        covariates, width = jnp.array(terms.covariates_of(group, values, row, jnp)), _width(group, values)
        if terms.is_learners_own(group):
            loading = covariates @ values[f"root of {group.name}"][: width**2].reshape(width, width)
            if group == learner_group(formula, values):
                own = loading
            else:
                finer[group] = _belief(formula, group, values, state, row), loading
            continue
        level = terms.level_of(group, values, row, jnp)
        first = int(group.columns == ("item",) and "own_items" in values)  # that intercept is the difficulty
        mean += sum(covariates[j] * values[terms.effect_name(group, j)][level] for j in range(first, width))
        error = jnp.maximum(covariates @ values[f"errors of {group.name}"][level] @ covariates, 0)
        if first:
            error *= jnp.isnan(row["difficulty"]) | (level < values["own_items"])
        is_shared = f"learners within {group.name}" in values
        shared, variance = shared + error * is_shared, variance + error * (not is_shared and with_item)
    learner = state["learner"]
    loading = jnp.zeros_like(learner["mean"]).at[: len(own)].set(own).at[-1].set(jnp.sqrt(shared))
    for belief, own in finer.values():
        mean, variance = mean + own @ belief["mean"], variance + own @ belief["covariance"] @ own
        loading += own @ belief["follows"]
    mean += loading @ learner["mean"]
    return _Logit(mean, variance + loading @ learner["covariance"] @ loading, loading, finer)


def _belief(formula: Formula, group: Grouping, values: Values, state: State, row: Row) -> dict[str, Any]:
    keys = [row.get(f"{name} key", row.get(terms.as_number(name))) for name in other_columns(group)]
    key, slot = jnp.array([1.0, *keys]), state[slot_of(group)]
    goes_on = (slot[f"{group.name} key"] == key).all()
    unmet = _unmet(formula, group, values)
    return {name: jnp.where(goes_on, slot[f"{group.name} {name}"], new) for name, new in unmet.items()} | {
        "key": key
    }


def predict(formula: Formula, values: Values, state: State, row: Row) -> Row:
    logit = _logit(formula, values, state, _with_counts(formula, state, row), True)
    chance = drift.chance(drift.Belief(0.0, 1.0), logit.mean, jnp.sqrt(logit.variance))
    return {"p_correct": jnp.where(jnp.isfinite(logit.mean), jnp.clip(chance, 1e-13, 1 - 1e-13), jnp.nan)}


def update(formula: Formula, values: Values, state: State, row: Row, y: jax.Array) -> State:
    logit, learner = _logit(formula, values, state, _with_counts(formula, state, row), True), state["learner"]
    deviation = jnp.sqrt(logit.variance)
    seen = drift.Evidence(logit.mean, deviation, y, 1 / values["dispersion"])
    standard, _ = drift.absorb(drift.Belief(jnp.zeros(()), jnp.ones(())), seen)
    # The slope and curvature of the answer's log-likelihood in the logit's mean.
    score, bend = standard.mean / deviation, jnp.maximum(1 - standard.variance, 0) / logit.variance
    gain = learner["covariance"] @ logit.loading
    mean, covariance = learner["mean"] + score * gain, learner["covariance"] - bend * jnp.outer(gain, gain)
    after = merged(state, history.update(tallies(formula), state, y))
    after = merged(after, {"learner": {"mean": mean, "covariance": covariance}})
    bend /= 1 - bend * logit.loading @ gain  # given `u`
    for group, (belief, loading) in logit.finer.items():
        gain = belief["covariance"] @ loading
        moved = {
            "mean": belief["mean"] + gain * (score + bend * logit.loading @ mean),
            "follows": belief["follows"] - bend * jnp.outer(gain, logit.loading),
            "covariance": belief["covariance"] - bend * jnp.outer(gain, gain),
        }
        after = merged(after, _named(group, belief | moved))
    return after


def describe(formula: Formula, values: Values, state: State, row: Row) -> Row:
    """The ability is the logit without its offsets and the item's part, at the iteration just answered."""
    counted = _with_counts(formula, state, row)
    if (name := terms.as_number("iteration")) in counted.keys() - row.keys():
        counted[name] = jnp.maximum(counted[name] - 1, 1)
    no_item = {"item": values["new_item"], "difficulty": jnp.zeros(())}
    logit = _logit(formula, values, state, counted | no_item, False)
    return {"ability": logit.mean, "ability_sd": jnp.sqrt(logit.variance + values["level_error"])}
