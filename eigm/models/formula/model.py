"""`GLMM(formula=...)`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import eigh

from eigm.contract.estimates import CONTRASTED, Estimates, boundary_warning
from eigm.contract.params import Link, Normal, Param, Pooled, Values
from eigm.contract.protocols import SolvesAlone
from eigm.contract.rows import Context, Input, Row
from eigm.contract.settings import number
from eigm.contract.step import Block, State
from eigm.data.lanes import pad, round_up
from eigm.data.responses import Responses
from eigm.errors import DataError
from eigm.inference.crossed.scoring import Scoring
from eigm.inference.crossed.spreads import CORRELATION_PRIOR, SPREAD_PRIOR
from eigm.inference.methods import ML, Method, PointEstimate, Sampling
from eigm.models import history
from eigm.models.dispersion import LEAST_DISPERSION, estimate_dispersion
from eigm.models.formula import coding, labelling, step, terms
from eigm.models.formula.labelling import SPREAD
from eigm.models.formula.matrices import (
    Matrices,
    fixed_entries,
    learner_group,
    offset_of,
    typical_spreads,
    whitened_covariates,
)
from eigm.models.formula.syntax import Formula, Grouping, parse
from eigm.models.mixed.glmm_likelihood import Answers, columns_of
from eigm.models.mixed.mixed_model import VARIANCE_OF_ANSWER, MixedModel
from eigm.models.model import numbered_learners

MOST_STEPS = 300


@dataclass(frozen=True, kw_only=True, repr=False)
class FormulaGLMM(MixedModel):
    """`p = sigmoid(fixed terms + each group's effects - difficulty)`, with normal effects.

    Attributes:
        formula: In lme4's syntax, such as "correct ~ opportunity * condition + (1 | learner) + (1 | item)".
        nodes: Of the adaptive Gauss-Hermite rule, where learners are the only group. 1 is Laplace's approximation.
        dispersion: Divides each answer's log-likelihood. `None` estimates it, as 1 without partial credit.
    """

    formula: str = field(default="")
    nodes: int = 1
    dispersion: float | None = number(None, LEAST_DISPERSION, 1)

    name = "glmm"
    methods = ("map", "ml", "nuts")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.formula, str):
            raise ValueError(
                f"a formula is text, such as 'correct ~ x + (1 | learner)', not {self.formula!r}"
            )
        if isinstance(self.priors, Mapping):
            raise ValueError("a formula takes its default priors or priors='flat'")
        parse(self.formula)

    def __repr__(self) -> str:
        return super().__repr__().removeprefix("Formula")

    @property
    def parsed(self) -> Formula:
        return parse(self.formula)

    def method_settings(self, method: str | Method, dtype: str) -> Method:
        settings = super().method_settings(method, dtype)
        if isinstance(settings, Sampling) and self.priors == "flat":
            raise ValueError("with flat priors on its spreads, a formula has no proper posterior to sample")
        return settings

    def untrained(self) -> tuple[Any, Values]:
        raise ValueError(
            "a formula's levels and weights come from a log, so fit it first and call fit.tracker()"
        )

    def solved_as(self, method: Method, log: Responses) -> Any:
        model = replace(self, formula=coding.in_roles_names(self.formula, log))
        if not isinstance(method, PointEstimate):
            return model
        if (self.nodes or 1) == 1 and method.optimizer is None:
            return _ByElimination(model)
        if [group.columns for group in model.parsed.groups] != [("learner",)]:
            raise DataError(
                "nodes above 1 and optimizer= need a formula in which learners are the only group"
            )
        return model

    # The likelihood in JAX, for samplers, quadrature and users' own code. The learners' effects are the units', and
    # those of any other group are pooled parameters. A root is `diag(sd) (I + ratios)`, as in `Spreads`.

    def prepare(self, log: Responses) -> Context:
        matrices = Matrices(self.parsed, log, estimate_dispersion(self, log), True)
        prior = matrices.prior
        start, information = Scoring(matrices.answers, matrices.spreads, prior).rough_weights()
        # Along these axes the weights' prior is standard normal, and the answers' information is diagonal.
        sizes, axes = eigh(information, prior.precision)
        constants = {
            "weight_origin": matrices.rotation @ prior.mean,
            "weight_axes": pad((matrices.rotation @ axes).T, round_up(len(axes) + 1)),
            "weight_start": np.linalg.solve(axes, start - prior.mean),
            "weight_information": np.maximum(sizes, 0),
        }
        return labelling.context_of(matrices).merged(Context(constants=constants))

    def parameters(self, log: Responses, context: Context, flat: bool) -> dict[str, Param]:
        constants, formula = context.constants, self.parsed
        start, information = constants["weight_start"], constants["weight_information"]
        params, row = (
            {"weight": Param(start, Normal(0.0, 1.0), information, dim=CONTRASTED)},
            coding.rows_of(formula, log, context),
        )
        for group in formula.groups:
            level, sizes = (
                terms.level_of(group, dict(constants), row, np),
                context.facts["blocks"][group.name],
            )
            block, typical = np.repeat(np.arange(len(sizes)), sizes), typical_spreads(sum(sizes))
            for j, own in enumerate(self._information(group, context, row, level)):
                prior, reliable = (
                    Normal(np.log(typical[j]), SPREAD_PRIOR),
                    np.sum((own / (own + typical[j] ** -2)) ** 2),
                )
                if group == learner_group(formula, dict(constants)):
                    params[f"{_raw(group, j)}_sd"] = Param(typical[j], prior, 2 * reliable, link="positive")
                else:
                    params[_raw(group, j)] = Param(0.0, Pooled(prior), own, dim=f"{group.name} effect")
                for i in np.flatnonzero(block[:j] == block[j]):
                    params[f"{_raw(group, j)} on {i}"] = Param(0.0, Normal(0.0, CORRELATION_PRIOR), reliable)
        return params

    def _information(
        self, group: Grouping, context: Context, row: Row, level: np.ndarray
    ) -> list[np.ndarray]:
        weight = VARIANCE_OF_ANSWER / context.constants["dispersion"]
        covariates = whitened_covariates(group, dict(context.constants), row)
        return [weight * np.bincount(level, np.broadcast_to(own**2, level.shape)) for own in covariates]

    def _root(self, group: Grouping, values: Values, xp: Any = jnp) -> Any:
        columns = range(len(values[f"whitening of {group.name}"]))
        return xp.array(
            [
                [
                    values[f"{_raw(group, j)}_sd"] * values.get(f"{_raw(group, j)} on {i}", i == j)
                    for i in columns
                ]
                for j in columns
            ]
        )

    def derive(self, values: Values) -> Values:
        formula, roots = self.parsed, {group.name: self._root(group, values) for group in self.parsed.groups}
        derived = {"estimate": values["weight_origin"] + values["weight"] @ values["weight_axes"]}
        for group in (group for group in formula.groups if _raw(group, 0) in values):
            root = roots[group.name]
            effects = root @ jnp.stack([values[_raw(group, j)] / root[j, j] for j in range(len(root))])
            derived[f"whitened {group.name}"] = effects
            shown = values[f"whitening of {group.name}"].T @ effects
            derived |= {terms.effect_name(group, j): own for j, own in enumerate(shown)}
        return values | derived | (labelling.spreads_of(formula, values, roots, jnp) if roots else {})

    def reported(self, params: Mapping[str, Param]) -> dict[str, tuple[str | None, Link]]:
        shown: dict[str, tuple[str | None, Link]] = {"estimate": (CONTRASTED, "real")}
        for group in self.parsed.groups:
            for j in (j for j in range(coding.MOST_EFFECTS) if f"{_raw(group, j)}_sd" in params):
                shown[labelling.correlation_name(j - 1) if j else "sd"] = (
                    SPREAD,
                    "correlation" if j else "positive",
                )
                if _raw(group, j) in params:
                    shown[terms.effect_name(group, j)] = f"{group.name} effect", "real"
        return shown

    def exact_entries(self, constants: Values) -> Values:
        return {"weight": slice(None)}

    def effect_root(self, values: Values) -> jax.Array:
        group = learner_group(self.parsed, values)
        return jnp.ones((1, 1)) if group is None else self._root(group, values)

    def pack(self, log: Responses, context: Context) -> Block:
        formula, constants = self.parsed, dict(context.constants)
        row, learner = coding.rows_of(formula, log, context), numbered_learners(log)
        by_answer, information = {"offset": offset_of(formula, constants, row, np)}, [np.zeros(1)]
        for at, (column, value) in enumerate(fixed_entries(formula, constants, row)):
            by_answer |= {f"column {at}": column, f"value {at}": value}
        for group in formula.groups:
            by_answer |= {
                _raw(group, j): own for j, own in enumerate(whitened_covariates(group, constants, row))
            }
            if group == learner_group(formula, constants):
                information = self._information(group, context, row, log.learner.codes)
            else:
                by_answer[f"level of {group.name}"] = terms.level_of(group, constants, row, np)
        units = pad(np.stack(information, axis=1) if len(information) > 1 else information[0], len(learner))
        grids = columns_of(log, {name: np.asarray(own) for name, own in by_answer.items()})
        return grids | {"learner": learner, "information": units}

    def answers(self, values: Values, block: Block) -> Answers:
        logit, own = block["offset"], [jnp.zeros(())]
        for at in range(len(self.parsed.fixed)):
            logit = logit + values["estimate"][block[f"column {at}"]] * block[f"value {at}"]
        for group in self.parsed.groups:
            covariates = [block[_raw(group, j)] for j in range(len(values[f"whitening of {group.name}"]))]
            if group == learner_group(self.parsed, values):
                own = covariates
                continue
            for covariate, effects in zip(covariates, values[f"whitened {group.name}"], strict=True):
                logit = logit + covariate * effects[block[f"level of {group.name}"]]
        return Answers(logit, tuple(own), block["y"], block["weight"] / values["dispersion"], block["unit"])

    def amended(self, fit: Estimates, log: Responses) -> Estimates:
        if "weight" not in fit.draws:
            return fit
        model, constants = fit.model, fit.context.constants
        matrices, count = (
            Matrices(model.parsed, log, float(constants["dispersion"]), True),
            len(fit.draws["weight"]),
        )
        each = [
            {**constants, **{name: own[draw] for name, own in fit.draws.items()}} for draw in range(count)
        ]
        roots = {g.name: np.array([model._root(g, values, np) for values in each]) for g in matrices.groups}
        typical = {name: own.mean(axis=0) for name, own in roots.items()}
        weights = (
            constants["weight_origin"]
            + fit.draws["weight"][:, :-1] @ constants["weight_axes"][: len(constants["weight_origin"])]
        )
        # The learners' effects are not kept, so their table is worked out at the fit's spreads.
        scoring = Scoring(matrices.answers, matrices.spreads, matrices.prior)
        tables = labelling.effects_of(matrices, scoring.given(list(typical.values())))[0] if roots else {}
        effects = {name.removeprefix("derived "): own for name, own in fit.extras.items()}
        warnings = boundary_warning(labelling.singular(matrices, typical)) if fit.method == "ml" else {}
        fit = replace(
            fit, tables={**fit.tables, **tables, **fit.tables}, warnings=warnings | dict(fit.warnings)
        )
        return labelling.for_scoring(fit, matrices, weights, roots, effects, {})

    # The step.

    @property
    def slots(self) -> tuple[str, ...]:
        own = [step.slot_of(group) for group in self.parsed.groups if terms.is_learners_own(group)]
        return tuple(sorted({*history.slots(step.tallies(self.parsed)), *own} - {"learner"}))

    def inputs(self, context: Context) -> dict[str, Input]:
        formula, inputs = self.parsed, coding.inputs_of(self.parsed, context)
        # A learner's own groups are not looked up in the fit, so their labels may well be new.
        fitted = [
            column for group in formula.groups if not terms.is_learners_own(group) for column in group.columns
        ]
        fitted += [str(each.column) for each in formula.variables]
        inputs = {
            name: each
            for name, each in inputs.items()
            if each.kind != "label" or each.column in (*fitted, "skill")
        }
        for group in step.finer_groups(formula, dict(context.constants)):
            columns = {*step.other_columns(group), step.slot_of(group)} - {
                "learner",
                *context.facts["counted"],
            }
            inputs |= {f"{column} key": Input(column, "key", coding.READ) for column in sorted(columns)}
        if "own_items" in context.constants:
            inputs |= {"item": Input("item", "label"), "difficulty": Input("difficulty", "number")}
        return inputs

    def begin(self, values: Values, row: Row) -> State:
        return step.begin(self.parsed, values)

    def predict(self, values: Values, state: State, row: Row) -> Row:
        return step.predict(self.parsed, values, state, row)

    def update(self, values: Values, state: State, row: Row, y: jax.Array) -> State:
        return step.update(self.parsed, values, state, row, y)

    def describe(self, values: Values, state: State, row: Row) -> Row:
        return step.describe(self.parsed, values, state, row)


def _raw(group: Grouping, column: int) -> str:
    """The part of an effect that the group's earlier ones do not predict."""
    return f"{group.name} part {column + 1}"


@dataclass(frozen=True)
class _ByElimination(SolvesAlone):
    """Point estimates with every group's effects integrated out."""

    model: FormulaGLMM

    def solve(self, log: Responses, method: Any, seed: int) -> Estimates:
        model = self.model
        has_priors = not isinstance(method, ML) and model.priors != "flat"
        matrices = Matrices(model.parsed, log, estimate_dispersion(model, log), has_priors)
        scoring = Scoring(matrices.answers, matrices.spreads, matrices.prior)
        optimum = scoring.climb(method.tolerance * max(log.size, 1000), min(method.max_steps, MOST_STEPS))
        return labelling.point_estimates(model, matrices, optimum, method)
