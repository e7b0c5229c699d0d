"""A formula beside a training log: which columns it reads, and how its terms become columns of numbers."""

import ast
import re
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from eigm.contract.rows import Context, Input, Row, encode, has_column, labels_in
from eigm.data.columns import cells
from eigm.data.labels import label_text
from eigm.data.responses import Responses
from eigm.data.roles import LABEL_ROLES, ROLES, find_column, option, plain
from eigm.errors import DataError, listed
from eigm.models import history, items
from eigm.models.covariates import level_order, numbers_unless_categories
from eigm.models.formula import terms
from eigm.models.formula.syntax import (
    STANDARDISERS,
    Formula,
    Grouping,
    Term,
    Variable,
    function_of,
    names_in,
    parse,
    renamed,
)
from eigm.models.formula.terms import COUNTED, as_label, as_number

MOST_WEIGHTS, MOST_EFFECTS, MOST_CELLS = 1000, 12, 100_000
DATE = re.compile(r"\s*\d{1,4}([-/.])\d{1,2}\1\d{2,4}\b")
READ = "the formula reads it"
OFFSET = "known difficulties are an offset, so every answer needs one"


def in_roles_names(text: str, log: Responses) -> str:
    """The formula with each role under its own name, as `learner` for a column `student`."""
    roles = {plain(column): role for role, column in log.roles.items()} | {role: role for role in ROLES}
    text = renamed(text, lambda name: name if name in COUNTED else roles.get(plain(name), name))
    formula = parse(text)
    if formula.outcome != "correct":
        raise DataError(
            f"the formula's left side is {formula.outcome!r}, but the log's outcomes are in "
            f"{log.roles.get('correct')!r}; read the log with {option('correct', formula.outcome)}"
        )
    if "correct" in formula.columns:
        raise DataError(
            "the outcome is on both sides of the formula, which would show each prediction its answer"
        )
    if any("learner" in names_in(each.node) for each in formula.variables):
        raise DataError(
            "learners enter a formula as a group, as in (1 | learner), so that new ones can be scored"
        )
    return text


def inputs_of(formula: Formula, context: Context) -> dict[str, Input]:
    """The columns that a fit reads. Counts are not among them."""
    inputs = {}
    for column in (column for column in formula.columns if column not in context.facts["counted"]):
        if as_label(column) in context.labels:
            inputs[as_label(column)] = Input(column, "label", READ)
        if f"usual {column}" in context.constants:
            inputs[as_number(column)] = Input(column, "number", READ)
    if context.facts["by skill"]:
        inputs.setdefault("skill", Input("skill", "label", "the formula counts earlier answers by skill"))
    if "offset by difficulty" in context.constants:
        inputs["difficulty"] = Input("difficulty", "number", OFFSET)
    return inputs


def rows_of(formula: Formula, log: Responses, context: Context) -> Row:
    counts = {as_number(name): _counted(log, name) for name in context.facts["counted"]}
    return encode(log, inputs_of(formula, context), context) | counts


def _counted(log: Responses, name: str) -> np.ndarray:
    return terms.count_from(name, history.tally_by(log, history.FEATURES[COUNTED[name]][0]), np)


def _holds_dates(log: Responses, column: str) -> bool:
    first = log.table[find_column(log.table.columns, column, "the formula")].iloc[0]
    return isinstance(first, date) or (isinstance(first, str) and bool(DATE.match(first)))


class Coding:
    """Works out the `context`, and each answer's `row` under it."""

    def __init__(self, formula: Formula, log: Responses) -> None:
        self.formula, self.log = formula, log
        self.labels: dict[str, pd.Index] = {}
        self.constants: dict[str, np.ndarray] = {}
        self.row: Row = {}
        self._orders: dict[Variable, np.ndarray] = {}
        counted = [name for name in formula.columns if name in COUNTED and self._is_counted(name)]
        by_skill = log.skill is not None and "skill" in history.slots(COUNTED[name] for name in counted)
        self.facts: dict[str, Any] = {
            "counted": counted,
            "by skill": by_skill,
            "reads": list(formula.columns),
        }
        if by_skill:
            self._code("skill")
        for variable in formula.variables:
            self._read(variable)
        if len(items.known(log)) and "difficulty" not in formula.columns:
            self.constants["offset by difficulty"] = np.zeros(0)  # structure, so without content
            self.row |= encode(log, {"difficulty": Input("difficulty", "number", OFFSET)}, Context())
        self.effects = {group.name: self._code_group(group) for group in formula.groups}

    @property
    def context(self) -> Context:
        return Context(self.labels, self.constants, self.facts)

    def _is_counted(self, name: str) -> bool:
        """A column of the log is read as it stands, unless it is only the order in which the answers are numbered."""
        log, counts = self.log, _counted(self.log, name)
        is_numbering = plain(log.roles.get("order")) == name and np.array_equal(log.column("order"), counts)
        if has_column(log, name) and not is_numbering:
            return False
        self.row[as_number(name)] = counts
        return True

    def _row_name(self, wrong: np.ndarray) -> str:
        return cells.row_name(self.log.first_row(wrong))

    def _code(self, column: str) -> pd.Index:
        """Take a column as labels."""
        if (name := as_label(column)) in self.labels:
            return self.labels[name]
        if column in self.facts["counted"]:
            levels = self.constants[f"levels of {column}"] = np.unique(self.row[as_number(column)].round(9))
            self.labels[name] = pd.Index(list(map(label_text, levels)), dtype="str")
            return self.labels[name]
        if not has_column(self.log, column):
            self.log.column(column)  # which says what columns there are
        labels = labels_in(self.log, column)
        if column not in LABEL_ROLES and "" in labels.names:
            blank = labels.codes == labels.names.get_loc("")
            raise DataError(f"{self._row_name(blank)}, column {column!r} is blank: {READ}")
        self.labels[name], self.row[name] = labels.names, labels.codes
        return labels.names

    def _is_number(self, column: str) -> bool:
        if as_number(column) not in self.row:
            if column not in ROLES and _holds_dates(self.log, column):
                raise DataError(
                    f"the column {column!r} holds dates. To count them in days, read the log with "
                    f"{option('time', column)}; to take them as categories, write C({column})"
                )
            if (numbers := numbers_unless_categories(self.log, column)) is None:
                return False
            if np.isnan(numbers).any():
                raise DataError(f"{self._row_name(np.isnan(numbers))}, column {column!r} is blank: {READ}")
            self.row[as_number(column)] = numbers.astype(float, copy=False)
        self.constants[f"usual {column}"] = np.array(self.row[as_number(column)].mean())
        return True

    def _read(self, variable: Variable) -> None:
        if variable.column and (variable.is_marked or not self._is_number(variable.column)):
            self._read_categories(variable, variable.column)
            return
        for column in names_in(variable.node):
            if not self._is_number(column):
                raise DataError(f"{variable.text} needs numbers, and the column {column!r} holds labels")
        with np.errstate(all="ignore"):
            for node in reversed(list(ast.walk(variable.node))):  # the inner ones first
                if function_of(node) in STANDARDISERS:
                    inner = terms.number_of(node.args[0], self.constants, self.row, np)  # type: ignore[attr-defined]
                    self.constants[f"moments of {ast.unparse(node)}"] = np.r_[
                        np.mean(inner), np.std(inner, ddof=1)
                    ]
            wrong = ~np.isfinite(terms.number_of(variable.node, self.constants, self.row, np))
        if wrong.any():
            raise DataError(
                f"{self._row_name(np.broadcast_to(wrong, self.log.size))}: {variable.text} is not a finite number"
            )

    def _read_categories(self, variable: Variable, column: str) -> None:
        levels = self._code(column)
        order = (
            np.arange(len(levels))
            if column in self.facts["counted"]
            else level_order(self.log, column, levels)
        )
        if variable.reference is not None:
            if (reference := label_text(variable.reference)) not in levels:
                raise DataError(
                    f"{variable.text} names no level of {column!r}, which has {listed(levels[order])}"
                )
            order = order[np.argsort(levels[order] != reference, kind="stable")]
        codes, self._orders[variable] = terms.code_of(column, self.constants, self.row, np), order
        self.constants[f"shares of {variable.text}"] = (
            np.bincount(codes, minlength=len(levels)) / self.log.size
        )

    def coded(self, given: Sequence[Term], most: int) -> Iterator[tuple[list[str], np.ndarray]]:
        """For each term, its columns' names and cells.

        As in R, a categorical variable leaves out its reference level where the term without it is there too.
        """
        spanned = list(map(set, given))
        for term in given:
            sizes, kept = [], []
            for variable in (each for each in term if each in self._orders):
                rest, order = set(term) - {variable}, self._orders[variable]
                sizes.append(len(order) + 1)
                kept.append(order[int(rest in spanned) :])
                # With all its levels, the variable stands in for a term of the numbers alone.
                if not rest & self._orders.keys():
                    spanned.append(rest)
            if prod(sizes) > MOST_CELLS or (most := most - prod(map(len, kept))) < 0:
                raise DataError(
                    f"{':'.join(each.text for each in term)} has too many levels: a formula may have "
                    f"{MOST_WEIGHTS:,} fixed weights, and a group {MOST_EFFECTS} effects. Take a column of many labels "
                    "as a group, (1 | column)"
                )
            combinations = [each[::-1] for each in product(*kept[::-1])]
            names = [self._name(term, iter(each)) for each in combinations]
            yield (
                names,
                np.array([np.ravel_multi_index(each, sizes) if sizes else 0 for each in combinations], int),
            )

    def _name(self, term: Term, codes: Iterator[int]) -> str:
        parts = [
            f"{each.column}[{self.labels[as_label(str(each.column))][next(codes)]}]"
            if each in self._orders
            else each.text
            for each in term
        ]
        return ":".join(parts) or "Intercept"

    def _code_group(self, group: Grouping) -> list[list[str]]:
        """The names of its effects, by block."""
        names = [self._code(column) for column in group.columns]
        if len(names) > 1:
            sizes = self.constants[f"sizes of {group.name}"] = np.array(list(map(len, names)))
            met = np.unique(terms.combined_code(group, sizes, self.constants, self.row, np))
            self.constants[f"combinations of {group.name}"] = met
            parts = [own[at] for own, at in zip(names, np.unravel_index(met, sizes + 1), strict=True)]
            names = [parts[0].str.cat(parts[1:], sep=":")]
        if len(names[0]) < 2:
            raise DataError(f"the group {group.name} has only one level, so it has no spread; leave it out")
        self.labels[f"{group.name} effect"] = names[0]
        blocks: list[list[str]] = []
        count = 0
        coded = self.coded([term for block in group.blocks for term in block], MOST_EFFECTS)
        for block in group.blocks:
            blocks.append([])
            for _, (own, cells_used) in zip(block, coded, strict=False):
                self.constants[f"cells of {group.name} {count}"], count = cells_used, count + 1
                blocks[-1] += own
        return blocks
