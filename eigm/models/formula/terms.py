"""What a formula's terms come to for a row: in NumPy for a whole log, and in JAX for one answer.

A term has a *cell* for each combination of its categorical variables' labels, a new label included. An answer lies
in one cell, with the product of the term's numbers as its value.
"""

import ast
from typing import Any

from eigm.contract.params import Values
from eigm.contract.rows import Row
from eigm.models import history
from eigm.models.formula.syntax import (
    FUNCTIONS,
    OPERATORS,
    STANDARDISERS,
    Grouping,
    Term,
    Variable,
    function_of,
    operands,
)

# What is counted from a learner's earlier answers, with the history feature that keeps each tally.
COUNTED = {"iteration": "attempts", "opportunity": "skill_attempts"} | {
    name: name for name in history.FEATURES
}


def count_from(name: str, tally: history.Tally, xp: Any) -> Any:
    count = history.count_of(tally, history.FEATURES[COUNTED[name]][1])
    return xp.log1p(count) if name in history.FEATURES else xp.round(count) + (name == "iteration")


# A column's names in a row. The roles keep their own, under which proficiency replaces them.


def as_label(column: str) -> str:
    return column if column in ("item", "skill") else f"{column} label"


def as_number(column: str) -> str:
    return column if column == "difficulty" else f"{column} number"


def code_of(column: str, values: Values, row: Row, xp: Any) -> Any:
    """A count that is taken as categories keeps its last level past the training log's end."""
    if (levels := values.get(f"levels of {column}")) is None:
        return row[as_label(column)]
    return xp.maximum(xp.searchsorted(levels, row[as_number(column)] + 1e-9) - 1, 0)


def number_of(node: ast.AST, values: Values, row: Row, xp: Any) -> Any:
    if isinstance(node, ast.Constant):
        return float(node.value)  # type: ignore[arg-type]
    if isinstance(node, ast.Name):
        # A log cannot hold a blank, but a row that is only supposed does.
        given = row[as_number(node.id)]
        return xp.where(xp.isnan(given), values[f"usual {node.id}"], given)
    inner, function = [number_of(each, values, row, xp) for each in operands(node)], function_of(node)
    if function in STANDARDISERS:
        centre, spread = values[f"moments of {ast.unparse(node)}"]
        return (inner[0] - centre) / (spread if function == "scale" else 1)
    if function is None:
        operator = node.ops[0] if isinstance(node, ast.Compare) else node.op  # type: ignore[attr-defined]
        return getattr(xp, OPERATORS[type(operator)])(*inner) * 1.0
    return getattr(xp, function)(inner[0]) if function in FUNCTIONS[1:] else inner[0]


def shares_of(variable: Variable, values: Values) -> Any:
    """Each label's share of the training answers, or `None` for a number."""
    return values.get(f"shares of {variable.text}")


def cell_and_value(term: Term, values: Values, row: Row, xp: Any) -> tuple[Any, Any]:
    cell, value = 0, 1.0
    for variable in term:
        if (shares := shares_of(variable, values)) is None:
            value = value * number_of(variable.node, values, row, xp)
        else:
            cell = cell * (len(shares) + 1) + code_of(str(variable.column), values, row, xp)
    return cell, value


def covariates_of(group: Grouping, values: Values, row: Row, xp: Any) -> list[Any]:
    """What multiplies each of a level's effects."""
    covariates = []
    for at, term in enumerate(term for block in group.blocks for term in block):
        (cell, value), cells = cell_and_value(term, values, row, xp), values[f"cells of {group.name} {at}"]
        is_plain = all(shares_of(each, values) is None for each in term)
        covariates += [value] if is_plain else [value * (cell == cells[j]) for j in range(len(cells))]
    return covariates


def combined_code(group: Grouping, sizes: Any, values: Values, row: Row, xp: Any) -> Any:
    """One number for each combination of labels, of which each column has `sizes`."""
    combined = xp.int64(0)
    for at, column in enumerate(group.columns):
        combined = combined * (sizes[at] + 1) + code_of(column, values, row, xp)
    return combined


def level_of(group: Grouping, values: Values, row: Row, xp: Any) -> Any:
    """Each answer's level, or their count for a new one."""
    if len(group.columns) == 1:
        return code_of(group.columns[0], values, row, xp)
    met = values[f"combinations of {group.name}"]
    combined = combined_code(group, values[f"sizes of {group.name}"], values, row, xp)
    at = xp.minimum(xp.searchsorted(met, combined), len(met) - 1)
    return xp.where(met[at] == combined, at, len(met))


def effect_name(group: Grouping, column: int) -> str:
    return f"{group.name} effect {column + 1}"


def is_learners_own(group: Grouping) -> bool:
    """Whether its effects are inferred from a learner's answers as they arrive, and not taken from the fit."""
    return "learner" in group.columns
