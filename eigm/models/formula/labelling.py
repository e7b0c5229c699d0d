"""A formula's estimates: its tables, and the values that its step reads."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from eigm.contract.estimates import CONTRASTED, SUFFIXES, Estimates, Table, boundary_warning, counts_of
from eigm.contract.params import Link, Values
from eigm.contract.rows import Context
from eigm.data.lanes import pad, round_up
from eigm.errors import listed
from eigm.fitting.uncertainty import Z_95, degrees_of_freedom, with_intervals
from eigm.inference.crossed.scoring import Optimum
from eigm.inference.methods import Method
from eigm.models.formula import terms
from eigm.models.formula.matrices import Matrices, cell_shape
from eigm.models.formula.syntax import Formula, Grouping
from eigm.models.mixed.mixed_model import SINGULAR

SPREAD = "spread"  # the dimension with a row for each group's each effect
UNBOUNDED = 25.0  # in logits, the error of a weight whose answers are all right or all wrong


def context_of(matrices: Matrices) -> Context:
    """With the labels and titles of the tables."""
    effects = {
        name: [each for block in blocks for each in block] for name, blocks in matrices.effects.items()
    }
    shown: dict[str, Any] = {
        CONTRASTED: {"title": "fixed", "index": ["term"]},
        SPREAD: {"index": ["group", "term"]},
    }
    for group in matrices.formula.groups:
        columns = {terms.effect_name(group, at): name for at, name in enumerate(effects[group.name])}
        shown[f"{group.name} effect"] = {"index": [group.name], "columns": columns}
    labels = pd.Index(
        [f"{group} | {name}" for group, names in effects.items() for name in names], dtype="str"
    )
    blocks = {name: list(map(len, own)) for name, own in matrices.effects.items()}
    return matrices.context.merged(Context({SPREAD: labels}, facts={"shown": shown, "blocks": blocks}))


def correlation_name(column: int) -> str:
    """Of an effect with its group's first, second, ..."""
    return f"correlation_{column + 1}" if column else "correlation"


def spreads_of(formula: Formula, constants: Mapping[str, Any], roots: Mapping[str, Any], xp: Any) -> Values:
    """The columns of the table of spreads, from each group's root in whitened covariates."""
    widest, parts = max(map(len, roots.values())), []
    for group in formula.groups:
        root = constants[f"whitening of {group.name}"].T @ roots[group.name]
        sd = xp.sqrt((root**2).sum(axis=1))
        correlations = xp.tril(root @ root.T / xp.outer(sd, sd), -1)
        parts.append(xp.column_stack([sd, xp.pad(correlations, ((0, 0), (0, widest - len(sd))))]))
    return dict(zip(["sd", *map(correlation_name, range(widest - 1))], xp.concatenate(parts).T, strict=False))


def _columns(link: Link, name: str, value: np.ndarray, variance: Any) -> Table:
    return {name: value} | with_intervals({name: (link, value, variance)})[name]


def point_estimates(model: Any, matrices: Matrices, optimum: Optimum, method: Method) -> Estimates:
    (point, moves, *_), context, rotation = optimum, context_of(matrices), matrices.rotation
    weights, of_weights = rotation @ point.weights, rotation @ moves.weights
    covariance = of_weights @ of_weights.T
    extras = {"covariance of": np.arange(len(weights))}
    if matrices.spreads.has_priors:
        covariance += rotation @ point.weight_covariance @ rotation.T
        extras["covariance moves"] = rotation @ moves.weight_covariance.T @ rotation.T
    extras["covariance"] = covariance
    tables = {CONTRASTED: _fixed_table(weights, extras)}
    roots = roots_by_name(matrices, point.spreads)
    if roots:
        tables[SPREAD] = _spread_table(matrices, point.spreads, moves.spreads)
    effect_tables, errors = effects_of(matrices, optimum)
    log = matrices.log
    record = counts_of(log) | {"steps": optimum.steps}
    warnings = {}
    if not matrices.spreads.has_priors:
        unbounded = tables[CONTRASTED]["estimate_se"] * matrices.sizes > UNBOUNDED
        warnings = boundary_warning([*context.labels[CONTRASTED][unbounded], *singular(matrices, roots)])
    if method.name == "ml":
        record["parameters"] = len(weights) + len(point.spreads)
    if not optimum.converged:
        warnings["convergence"] = (
            f"{model!r} did not converge in {optimum.steps} steps; try a formula with fewer random slopes"
        )
    fit = Estimates(
        model,
        method.name,
        context,
        {},
        tables | effect_tables,
        optimum.log_likelihood,
        record,
        warnings,
        extras,
    )
    effects = {name: column[None] for table in effect_tables.values() for name, column in table.items()}
    return for_scoring(
        fit, matrices, weights[None], {name: root[None] for name, root in roots.items()}, effects, errors
    )


def roots_by_name(matrices: Matrices, spreads: np.ndarray) -> dict[str, np.ndarray]:
    return {
        group.name: root
        for group, root in zip(matrices.groups, matrices.spreads.roots(spreads), strict=False)
    }


def singular(matrices: Matrices, roots: Mapping[str, np.ndarray]) -> list[str]:
    """The effects with no spread of their own: it is 0, or they are fully correlated with earlier ones."""
    return [
        f"the spread of {effect} by {name}"
        for name, blocks in matrices.effects.items()
        for effect, own in zip(
            (each for block in blocks for each in block), np.diagonal(roots[name]), strict=True
        )
        if abs(own) < SINGULAR
    ]


def _fixed_table(weights: np.ndarray, extras: Values) -> Table:
    variance = np.diagonal(extras["covariance"])
    error, reach = np.sqrt(variance), Z_95
    if "covariance moves" in extras:
        reach = stdtrit(degrees_of_freedom(variance, np.einsum("kii->ki", extras["covariance moves"])), 0.975)
    return {
        "estimate": weights,
        "estimate_se": error,
        "estimate_low": weights - reach * error,
        "estimate_high": weights + reach * error,
    }


def _spread_table(matrices: Matrices, spreads: np.ndarray, moves: np.ndarray) -> Table:
    def columns(spreads: np.ndarray) -> Values:
        return spreads_of(matrices.formula, matrices.context.constants, roots_by_name(matrices, spreads), np)

    centre, table, step = columns(spreads), Table(), 1e-7
    moved = [columns(spreads + step * move) for move in moves.T]
    for name, value in centre.items():
        variance = sum(((each[name] - value) / step) ** 2 for each in moved)
        table |= _columns("positive" if name == "sd" else "correlation", name, value, variance)
    # On the scale of its logarithm, a spread near 0 would have no upper end.
    if not matrices.spreads.has_priors:
        table["sd_high"] = np.minimum(table["sd_high"], table["sd"] + 2 * Z_95 * table["sd_se"])
    return table


def effects_of(matrices: Matrices, optimum: Optimum) -> tuple[dict[str, Table], dict[str, np.ndarray]]:
    """Each group's table, and its levels' covariances `[levels, columns, columns]`."""
    design, tables, errors = matrices.answers.design, {}, {}
    parts = (
        design.split(optimum.point.effects),
        design.split(optimum.moves.effects),
        optimum.effect_covariances,
    )
    for group, effects, moves, given in zip(matrices.groups, *parts, strict=False):
        whitening = matrices.context.constants[f"whitening of {group.name}"]
        covariance = np.einsum(
            "ai,abl,bj->lij", whitening, given + np.einsum("alk,blk->abl", moves, moves), whitening
        )
        errors[group.name], table = covariance, Table()
        for at, own in enumerate(whitening.T @ effects):
            table |= _columns("real", terms.effect_name(group, at), own, np.maximum(covariance[:, at, at], 0))
        tables[f"{group.name} effect"] = table
    return {
        f"{group.name} effect": tables[f"{group.name} effect"] for group in matrices.formula.groups
    }, errors


def for_scoring(
    fit: Estimates, matrices: Matrices, weights: np.ndarray, roots: Values, effects: Values, errors: Values
) -> Estimates:
    """The fit with what its step reads. The weights, roots and effects have a leading axis of draws."""
    formula, constants, draws = matrices.formula, dict(fit.context.constants), dict(fit.draws)
    tables, constants["level_error"] = dict(fit.tables), np.zeros(())
    for at, term in enumerate(formula.fixed):
        cells = np.pad(weights, ((0, 0), (0, 1)))[:, constants[f"columns of {at}"]]
        draws[f"weights of {at}"] = _with_new_labels(cells, term, constants)
    for group in formula.groups:
        root = constants[f"whitening of {group.name}"].T @ roots[group.name]
        if terms.is_learners_own(group):
            draws[f"root of {group.name}"] = root.reshape(len(root), -1)
            continue
        names = [terms.effect_name(group, at) for at in range(root.shape[1])]
        draws |= {name: np.pad(effects[name], ((0, 0), (0, 1))) for name in names}
        levels, prior = effects[names[0]].shape[1], (root @ root.swapaxes(1, 2)).mean(axis=0)
        known = errors.get(group.name, np.zeros((levels, *prior.shape)))  # a sampler's draws carry their own
        constants[f"errors of {group.name}"] = pad(np.concatenate([known, prior[None]]), round_up(levels + 1))
        if "item" in group.columns and group.name in errors:
            constants["level_error"] += np.mean(roots[group.name][:, 0, 0] ** 2) / levels
        if _estimates_difficulties(group, matrices):
            draws["difficulty"], constants["own_items"] = -draws[names[0]], np.array(levels)
            tables["item"] = _as_difficulties(tables["item effect"], names[0])
    if SPREAD in tables:
        tables[SPREAD] = _with_blanks(tables[SPREAD], list(fit.context.facts["blocks"].values()))
    dropped = (
        f"left out {listed(matrices.dropped)}: no answer tells their weights from those of the other terms"
    )
    return replace(
        fit,
        context=replace(fit.context, constants=constants),
        draws=draws,
        tables=tables,
        record={
            **fit.record,
            "outcomes": crc32(np.sort(matrices.log.learner.counts(matrices.log.correct)).round(6).tobytes()),
        },
        warnings={**fit.warnings, **({"dropped": dropped} if matrices.dropped else {})},
    )


def _with_new_labels(cells: np.ndarray, term: Any, constants: Values) -> np.ndarray:
    """A label that the fit never saw gets the average of the known ones."""
    table = cells.reshape(len(cells), *cell_shape(term, constants))
    every = (shares for each in term if (shares := terms.shares_of(each, constants)) is not None)
    for axis, shares in enumerate(every, 1):
        view = np.moveaxis(table, axis, -1)
        view[..., -1] = view[..., :-1] @ shares
    return table.reshape(len(cells), -1)


def _estimates_difficulties(group: Grouping, matrices: Matrices) -> bool:
    has_own = "difficulty" in matrices.formula.columns or "offset by difficulty" in matrices.context.constants
    return group.columns == ("item",) and group.blocks == (((),),) and not has_own


def _as_difficulties(table: Table, name: str) -> Table:
    ends = {
        "": -table[name],
        "_se": table[f"{name}_se"],
        "_low": -table[f"{name}_high"],
        "_high": -table[f"{name}_low"],
    }
    return {f"difficulty{end}": column for end, column in ends.items()}


def _with_blanks(table: Table, blocks: Sequence[Sequence[int]]) -> Table:
    """A correlation is shown once, beside the later of two effects in one block."""
    rows = [
        (sum(sizes[:at]), sum(sizes[:at]) + j)
        for sizes in blocks
        for at, size in enumerate(sizes)
        for j in range(size)
    ]
    first, own = np.array(rows).T
    shown = {name: column for name, column in table.items() if name.startswith("sd")}
    for at in range(own.max()):
        names = [correlation_name(at) + end for end in ("", *SUFFIXES)]
        if (is_estimated := (first <= at) & (at < own)).any():
            shown |= {name: np.where(is_estimated, table[name], np.nan) for name in names}
    return shown
