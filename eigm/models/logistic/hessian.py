"""The Hessian of a sparse logistic model, which makes its fit quick and gives its standard errors.

Counts of successes and attempts move together, and so do a skill and its items. A plain quasi-Newton search
takes hundreds of steps to learn that, and an error that takes one table given the others is far too small.
The items (or the learners) touch only the few other weights, so they are eliminated and the rest is dense.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg, sparse

from eigm.contract.params import Normal, Pooled, Values
from eigm.fitting.problem import Problem
from eigm.fitting.stacked import Problems
from eigm.fitting.uncertainty import Uncertainty
from eigm.inference.devices.work import working_on
from eigm.inference.methods import PointEstimate
from eigm.inference.search.preconditioners import EachOwn
from eigm.inference.spreads import added_variances

MOST_DENSE = 4000  # with more weights than this besides the items, the general methods take over
ROWS_AT_ONCE = 2048


class Root(NamedTuple):
    """A square root of an inverse Hessian, as a map from independent coordinates `z` to `x`.

    `x[dense] = root @ z[dense]`. Any other entry is `scale * z` less `lean @ x[dense]`.
    """

    dense: np.ndarray
    root: np.ndarray
    scale: np.ndarray  # [size], 0 for the dense entries
    lean: Any  # sparse, [size, dense]

    @classmethod
    def of(cls, hessian: Any, is_dense: np.ndarray) -> Root:
        dense = np.flatnonzero(is_dense)
        inverse = np.where(is_dense, 0, 1 / hessian.diagonal())
        columns = hessian[:, dense]
        lean = sparse.diags_array(inverse) @ columns
        schur = (columns[dense] - columns.T @ lean).toarray()
        schur[np.diag_indices_from(schur)] += 1e-10 * hessian.diagonal()[dense]  # for what rounding took
        root = linalg.lapack.dtrtri(linalg.cholesky(schur, check_finite=False))[0] if len(dense) else schur
        return cls(dense, root, np.sqrt(inverse), lean.tocsr())

    def stretch(self, z: np.ndarray) -> np.ndarray:
        dense = np.einsum("ij,j->i", self.root, z[self.dense])
        x = self.scale * z - self.lean @ dense
        x[self.dense] = dense
        return x

    def pull(self, gradient: np.ndarray) -> np.ndarray:
        pulled = self.scale * gradient
        pulled[self.dense] = np.einsum("i,ij->j", gradient[self.dense] - gradient @ self.lean, self.root)
        return pulled

    def variances(self) -> np.ndarray:
        variance = self.scale**2
        for first in range(0, len(variance), ROWS_AT_ONCE):
            moved = self.lean[first : first + ROWS_AT_ONCE] @ self.root
            variance[first : first + ROWS_AT_ONCE] += np.einsum("ij,ij->i", moved, moved)
        variance[self.dense] = np.einsum("ij,ij->i", self.root, self.root)
        return variance


class Curvature(NamedTuple):
    """The negative log posterior's Hessian in the unconstrained numbers, in its two sparse parts."""

    data: Any
    prior: Any
    free: np.ndarray
    values: Values
    residuals: np.ndarray  # [blocks, answers]


def search(problems: Problems, method: PointEstimate) -> np.ndarray | None:
    """The problems' best `x`, sought in coordinates in which the Hessian at the start is the identity."""
    if method.optimizer is not None or _too_dense(problems):
        return None
    x, size, roots = np.zeros_like(problems.limit), len(problems.limit[0]), []
    for problem, own in _hessians(problems, x, least=0.1):
        stretch = _stretch(problem, own.values, size)
        roots.append(Root.of(stretch.T @ (own.data + own.prior) @ stretch, _is_dense(problem, size)))
    return problems.minimise(x, method.tolerance, method.max_steps, EachOwn(roots)).x


def variances(problems: Problems, x: np.ndarray) -> list[Uncertainty] | None:
    """Each value's variance, allowing for all the others."""
    if _too_dense(problems):
        return None
    none = np.zeros((0, problems.each[0].params.size))
    return [Uncertainty(none, variances=_variances(*each)) for each in _hessians(problems, x, least=1e-7)]


def _too_dense(problems: Problems) -> bool:
    return any(_is_dense(problem, problem.params.size).sum() > MOST_DENSE for problem in problems.each)


def _variances(problem: Problem, own: Curvature) -> Values:
    values, at = own.values, problem.coordinates
    root = Root.of(own.data + own.prior, _is_dense(problem, len(own.free)))
    given_spreads = variance = own.free * root.variances()
    if not problem.has_effects:
        variance = np.maximum(variance, own.free * _by_learners(problem, own, root))
    spreads = {f"{name}_sd": at[name][problem.params[name].free] for name in _pooled(problem)}
    if problem.has_effects:
        spreads["sd"] = _units(problem)[problem.blocks["learner"] > 0]
    found, variance = {}, variance.copy()
    for spread, members in spreads.items():
        # Fisher's information about a spread's logarithm comes from how reliable its members are.
        param, name, square = (
            problem.params[spread],
            spread.removesuffix("_sd"),
            max(values[spread] ** 2, 1e-16),
        )
        precision = _precision(param.prior, 1e-7)
        doubt = param.free / (2 * np.sum((1 - given_spreads[members] / square) ** 2) + precision)
        if doubt and name != spread:
            mean = at.get(f"{name}_mean", members[:0])
            offsets = values[name][problem.params[name].free] - values.get(f"{name}_mean", 0)
            prior = (
                (param.prior.loc if isinstance(param.prior, Normal) else np.log(values[spread])),
                precision,
            )
            of_members, of_mean, doubt = added_variances(
                offsets, given_spreads[members], given_spreads[mean].sum(), values[spread], doubt, prior
            )
            variance[members] += of_members
            variance[mean] += of_mean * own.free[mean]
        found[spread] = square * doubt
    return {name: variance[at[name]] for name in problem.params} | found


def _by_learners(problem: Problem, own: Curvature, root: Root) -> np.ndarray:
    """The sandwich estimate of each variance, which takes only learners to be independent."""
    size, dense = len(own.free), root.dense
    moves = sparse.eye_array(size, format="csr")[:, dense] - root.lean  # of all entries, with the dense ones
    meat, learners = (moves.T @ own.prior @ moves).toarray(), np.count_nonzero(problem.blocks["learner"])
    for design, learner in zip(
        _designs(problem, own.residuals, size), problem.blocks["answers"]["learner"], strict=True
    ):
        scores = (
            sparse.csr_array((np.ones(len(learner)), (learner, np.arange(len(learner))))) @ design @ moves
        )
        meat += (scores.T @ scores).toarray() * learners / max(learners - 1, 1)
    return root._replace(root=root.root @ _square_root(root.root.T @ meat @ root.root)).variances()


def _square_root(matrix: np.ndarray) -> np.ndarray:
    return np.linalg.cholesky(matrix + (1e-9 + 1e-9 * np.trace(matrix)) * np.eye(len(matrix)))


def _pooled(problem: Problem) -> list[str]:
    return [name for name, param in problem.params.items() if isinstance(param.prior, Pooled)]


def _units(problem: Problem) -> np.ndarray:
    """Where a variational `x` holds the abilities, `[blocks, units]`."""
    learners = problem.blocks["learner"]
    first = sum(param.value.size for param in problem.params.values())
    return first + 2 * np.arange(learners.size).reshape(learners.shape)


def _is_dense(problem: Problem, size: int) -> np.ndarray:
    dense = np.zeros(size, bool)
    for name, param in problem.params.items():
        dense[problem.coordinates[name]] = param.free & (param.dim != "item")
    return dense


def _precision(prior: Any, least: float) -> Any:
    if isinstance(prior, Normal):
        return prior.scale**-2.0
    variance = getattr(prior, "variance", np.inf)  # a NumPyro distribution counts as a normal one
    return np.fmax(1 / np.asarray(variance), least)


def _weights(problem: Problem, x: jax.Array) -> tuple[Any, ...]:
    """The values at `x`, and each answer's curvature and residual, `[blocks, answers]`."""
    values = problem.values_and_prior(x)[0]
    placement = problem.place(x) if problem.variational else problem.placement
    effects = None if placement is None else placement.centre
    p = jax.nn.sigmoid(jax.vmap(problem.model.logits, (None, 0, 0))(values, effects, problem.blocks))
    curvature = p * (1 - p) / problem.constants.get("dispersion", 1)
    answers = problem.blocks["answers"]
    return values, *(jnp.where(answers["learner"] > 0, each, 0) for each in (curvature, answers["y"] - p))


def _hessians(problems: Problems, x: np.ndarray, least: float) -> Iterator[tuple[Problem, Curvature]]:
    with working_on(once=True):
        stacks, weights, residuals = problems.stack.map(_weights, x)
    for number, problem in enumerate(problems.each):
        values = {name: stack[number] for name, stack in stacks.items()}
        yield (
            problem,
            Curvature(*_hessian(problem, values, weights[number], least), values, residuals[number]),
        )


def _hessian(
    problem: Problem, values: Values, weights: np.ndarray, least: float
) -> tuple[Any, Any, np.ndarray]:
    """`Curvature`'s first three. `least` is the curvature given to a number without a prior."""
    at, units = problem.coordinates, _units(problem)
    size = units.max() + 2 if problem.has_effects else problem.params.size
    free, precision = np.zeros(size), np.ones(size)
    offsets = sparse.eye_array(size, format="csr")  # each number less the mean that it is pooled around
    for name, param in problem.params.items():
        free[at[name]] = param.free
        if isinstance(param.prior, Pooled):
            precision[at[name]] = np.where(param.free, values[f"{name}_sd"] ** -2, 1)
            offsets -= _toward_mean(problem, name, param.free * 1.0, size)
        elif param.link == "real":
            precision[at[name]] = np.where(param.free, _precision(param.prior, least), 1)
        else:
            precision[at[name]] = problem.params.precision[at[name]]
    if problem.has_effects:
        free[units], precision[units] = 1, max(values["sd"], 1e-8) ** -2
    only_free = sparse.diags_array(free)
    information = sum(design.T.tocsr() @ design for design in _designs(problem, np.sqrt(weights), size))
    prior = offsets.T @ sparse.diags_array(precision) @ offsets
    return (only_free @ information @ only_free).tocsr(), prior.tocsr(), free


def _toward_mean(problem: Problem, name: str, entries: np.ndarray, size: int) -> Any:
    """A matrix with `entries` in a pooled parameter's rows and its mean's column, if it has a mean."""
    at = problem.coordinates
    if f"{name}_mean" not in at:
        return sparse.csr_array((size, size))
    return sparse.csr_array((entries, (at[name], np.full(len(entries), at[f"{name}_mean"]))), (size, size))


def _stretch(problem: Problem, values: Values, size: int) -> Any:
    """The derivative of the unconstrained numbers by the whitened ones, as `unwhiten` defines them."""
    at, step, through_means = problem.coordinates, np.ones(size), sparse.eye_array(size, format="csr")
    for name, param in problem.params.items():
        if isinstance(param.prior, Pooled):
            shrink = 1 / (1 + param.information * values[f"{name}_sd"] ** 2)
            step[at[name]] = np.where(param.free, values[f"{name}_sd"] * np.sqrt(shrink), 1)
            through_means += _toward_mean(problem, name, param.free * shrink, size)
        else:
            step[at[name]] = problem.params.precision[at[name]] ** -0.5
    if problem.has_effects:
        step[_units(problem)] = (problem.blocks["information"] + max(values["sd"], 1e-8) ** -2) ** -0.5
    return through_means @ sparse.diags_array(step)


def _designs(problem: Problem, scale: np.ndarray, size: int) -> Iterator[Any]:
    """Each block's design matrix `[answers, size]`, with its rows multiplied by `scale`."""
    at = problem.coordinates

    def of_skills(pairs: Any) -> list[tuple[Any, Any]]:
        factors = {"skill_difficulty": -1.0} | pairs["counts"]
        return [(at[name][pairs["skill"]], factor) for name, factor in factors.items()]

    def matrix(terms: list[tuple[Any, Any]], scale: np.ndarray, starts: np.ndarray) -> Any:
        columns, entries = np.empty((len(scale), len(terms)), np.int32), np.empty((len(scale), len(terms)))
        for k, (column, factor) in enumerate(terms):
            columns[:, k], entries[:, k] = column, factor * scale
        built = sparse.csr_array(
            (entries.ravel(), columns.ravel(), starts * len(terms)), (len(starts) - 1, size)
        )
        built.eliminate_zeros()
        return built

    for number, units in enumerate(_units(problem)):
        block = jax.tree.map(lambda leaf, number=number: leaf[number], problem.blocks)
        answers, further = block["answers"], block["further"]
        row, starts = answers["row"], np.arange(len(answers["y"]) + 1, dtype=np.int32)
        terms = of_skills(answers["first"]) + [(at[name], row[name]) for name in problem.model.features]
        if "intercept" in at:
            terms.append((at["intercept"], 1.0))
        if "item" in row:
            terms.append((at["difficulty"][row["item"]], -1.0 * np.isnan(row.get("difficulty", np.nan))))
        if problem.has_effects:
            terms.append((units[answers["learner"] - 1], 1.0))
        design = matrix(terms, scale[number], starts)
        if further["answer"].any():
            further = jax.tree.map(lambda leaf, real=further["answer"] > 0: leaf[real], further)
            answer = further["answer"] - 1
            design += matrix(of_skills(further), scale[number, answer], np.searchsorted(answer, starts))
        yield design
