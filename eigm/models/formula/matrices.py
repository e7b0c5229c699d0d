"""A formula and a training log as the matrices of a mixed model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import block_diag

from eigm.contract.estimates import CONTRASTED
from eigm.contract.params import Values
from eigm.contract.rows import Row
from eigm.data.responses import Responses
from eigm.errors import DataError
from eigm.inference.crossed.design import Design, Group, by_answer
from eigm.inference.crossed.marginal import Answers, WeightPrior, dense, row_squares
from eigm.inference.crossed.spreads import Spreads
from eigm.models.formula import terms
from eigm.models.formula.coding import MOST_WEIGHTS, Coding
from eigm.models.formula.syntax import Formula, Grouping

LOGIT_PRIOR = 4.0  # the scale of the prior on a typical answer's logit, from the fixed terms
FIRST_SPREAD, LATER_SPREAD = 0.7, 0.3  # the priors' centres, for covariates of unit size
# A column is a sum of those before it if less than this share of its length is left. Squares resolve less.
DEPENDENT, DEPENDENT_BY_SQUARES = 1e-9, 3e-6


class Matrices:
    """The model is solved in covariates that are uncorrelated and of unit size. `rotation` and each group's
    `whitening` lead back to the formula's own.
    """

    def __init__(self, formula: Formula, log: Responses, dispersion: float, has_priors: bool) -> None:
        coding = Coding(formula, log)
        self.formula, self.log, self.effects = formula, log, coding.effects
        constants, row = coding.constants, coding.row
        constants["dispersion"] = np.array(dispersion)
        fixed = self._fixed(coding)
        self.offset = np.broadcast_to(offset_of(formula, constants, row, np), log.size)

        def size(group: Grouping) -> int:
            return len(coding.labels[f"{group.name} effect"]) * sum(map(len, self.effects[group.name]))

        self.groups = sorted(formula.groups, key=size, reverse=True)
        groups = [self._group(group, coding) for group in self.groups]
        free = [
            np.tril(block_diag(*(np.ones((len(own),) * 2) for own in self.effects[group.name]))) > 0
            for group in self.groups
        ]
        # With no group, one that adds nothing stands in.
        groups, free = (
            groups or [Group(np.zeros(log.size, np.int32), 1, [0.0])],
            free or [np.zeros((1, 1), bool)],
        )
        typical = [typical_spreads(len(own)) for own in free]
        self.spreads = Spreads(free, typical, has_priors)
        self.answers = Answers(log.correct, 1 / dispersion, self.offset, fixed, Design(groups))
        self.context = coding.context

    def _fixed(self, coding: Coding) -> Any:
        """The fixed terms' matrix, less any columns that follow from the others."""
        formula, constants, size = self.formula, coding.constants, self.log.size
        names: list[str] = []
        for at, (own, cells) in enumerate(coding.coded(formula.fixed, MOST_WEIGHTS)):
            column = np.full(np.prod(cell_shape(formula.fixed[at], constants), dtype=int), -1, np.int32)
            column[cells] = len(names) + np.arange(len(cells))
            constants[f"columns of {at}"], names = column, names + own
        entries = [
            (np.broadcast_to(column, size), value)
            for column, value in fixed_entries(formula, constants, coding.row)
        ]
        if not names:
            raise DataError("a formula needs a fixed term, if only the intercept")
        matrix = by_answer(entries, len(names))
        matrix = matrix.toarray() if len(names) <= 2 * len(entries) + 4 else matrix
        kept, root = _independent(matrix)
        if not kept.any():
            raise DataError("the formula's fixed terms are 0 throughout")
        self.dropped = [name for name, keeps in zip(names, kept, strict=True) if not keeps]
        coding.labels[CONTRASTED] = pd.Index(names, dtype="str")[kept]
        renumbered = np.r_[np.where(kept, np.cumsum(kept) - 1, -1), -1].astype(np.int32)
        for at in range(len(formula.fixed)):
            constants[f"columns of {at}"] = renumbered[constants[f"columns of {at}"]]
        matrix, inverse = matrix if kept.all() else matrix[:, kept], np.linalg.inv(root).T
        self.sizes = dense(abs(matrix).max(axis=0))
        leverage = row_squares(lambda some: matrix @ inverse[:, some], len(inverse), size) / size
        # A sparse matrix would fill up if it were rotated.
        self.rotation = np.eye(len(root)) if sparse.issparse(matrix) else inverse
        matrix = matrix if sparse.issparse(matrix) else np.asfortranarray(matrix @ inverse)
        self._leverage = leverage
        return matrix

    @property
    def prior(self) -> WeightPrior:
        """Each weight gets one vague observation that a logit is 0, shared among the answers by their leverage.

        So the prior does not depend on reference levels, or on the origin and unit of a covariate.
        """
        fixed = self.answers.fixed
        weighted = fixed * self._leverage[:, None]
        gram = dense(fixed.T @ weighted)
        return WeightPrior(np.linalg.solve(gram, -(weighted.T @ self.offset)), gram / LOGIT_PRIOR**2)

    def _group(self, group: Grouping, coding: Coding) -> Group:
        constants, row, roots = coding.constants, coding.row, []
        raw = iter(terms.covariates_of(group, constants, row, np))
        for block in self.effects[group.name]:
            own = [next(raw) for _ in block]
            kept, root = _independent(np.stack(np.broadcast_arrays(*map(np.atleast_1d, own)), axis=1))
            if not kept.all():
                raise DataError(
                    f"{block[kept.argmin()]} follows from the other terms of the group {group.name}; leave it out"
                )
            roots.append(np.linalg.inv(root))
        constants[f"whitening of {group.name}"] = block_diag(*roots)
        level, count = terms.level_of(group, constants, row, np), len(coding.labels[f"{group.name} effect"])
        # Markers without content: one level for each learner, or whole learners in each level.
        if (level == np.repeat(level[self.log.starts[:-1]], self.log.lengths)).all():
            if not terms.is_learners_own(group):
                constants[f"learners within {group.name}"] = np.zeros(0)
            elif learner_group(self.formula, constants) is None:
                constants[f"learners are {group.name}"] = np.zeros(0)
        return Group(level, count, whitened_covariates(group, constants, row))


def typical_spreads(effects: int) -> np.ndarray:
    return np.array([FIRST_SPREAD, *[LATER_SPREAD] * (effects - 1)])


def learner_group(formula: Formula, values: Values) -> Grouping | None:
    return next((group for group in formula.groups if f"learners are {group.name}" in values), None)


def cell_shape(term: Any, values: Values) -> list[int]:
    return [len(shares) + 1 for each in term if (shares := terms.shares_of(each, values)) is not None]


def fixed_entries(formula: Formula, constants: Values, row: Row) -> Iterator[tuple[Any, Any]]:
    """For each fixed term, every answer's column and its value there."""
    for at, term in enumerate(formula.fixed):
        cell, value = terms.cell_and_value(term, constants, row, np)
        column = constants[f"columns of {at}"][cell]
        yield np.maximum(column, 0), value * (column >= 0)


def whitened_covariates(group: Grouping, constants: Values, row: Row) -> list[Any]:
    raw = terms.covariates_of(group, constants, row, np)
    return [
        sum(share * own for share, own in zip(shares, raw, strict=True) if share)
        for shares in constants[f"whitening of {group.name}"]
    ]


def offset_of(formula: Formula, values: Values, row: Row, xp: Any) -> Any:
    given = sum(terms.number_of(each.node, values, row, xp) for each in formula.offsets)
    return given - (xp.nan_to_num(row["difficulty"]) if "offset by difficulty" in values else 0.0)


def _independent(matrix: Any) -> tuple[np.ndarray, np.ndarray]:
    """Which columns are no sum of those before them, and the Cholesky factor of their mean products."""
    if not sparse.issparse(matrix):
        # QR keeps the digits of a covariate with a far origin, such as a year or a Unix time.
        upper = np.zeros((matrix.shape[1],) * 2)
        upper[: len(matrix)] = np.linalg.qr(matrix, "r") / np.sqrt(len(matrix))
        kept = np.abs(np.diagonal(upper)) > DEPENDENT * np.linalg.norm(upper, axis=0)
        if kept.all() or len(kept) == 1:
            return kept, upper.T * np.sign(np.diagonal(upper))
        kept = np.arange(len(kept)) != kept.argmin()  # it may have hidden later ones
        kept[kept.copy()], root = _independent(upper[:, kept] * np.sqrt(len(upper)))
        return kept, root
    gram = dense(matrix.T @ matrix) / matrix.shape[0]
    root = np.zeros_like(gram)
    for at in range(len(gram)):
        rest = gram[at:, at] - root[at:, :at] @ root[at, :at]
        if rest[0] > DEPENDENT_BY_SQUARES**2 * gram[at, at]:
            root[at:, at] = rest / np.sqrt(rest[0])
    kept = np.diagonal(root) > 0
    return kept, root[np.ix_(kept, kept)]
