"""lme4's formulas, as lists of terms.

Python's parser reads a formula once its names and operators are respelled. Nothing in it is ever run.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from eigm.errors import listed

FUNCTIONS = ("I", "abs", "exp", "log", "log10", "log1p", "log2", "sqrt")
STANDARDISERS = ("center", "scale")
CATEGORICAL = ("C", "factor", "as.factor", "relevel")
OPERATORS = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power",
    ast.USub: "negative", ast.UAdd: "positive", ast.Gt: "greater", ast.GtE: "greater_equal", ast.Lt: "less",
    ast.LtE: "less_equal", ast.Eq: "equal", ast.NotEq: "not_equal",
}  # fmt: skip
MOST_TERMS, MOST_CHARACTERS = 200, 4000
TOKEN = re.compile(
    r"""(?P<kept>"[^"]*"|'[^']*'|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|`(?P<quoted>[^`]+)`|(?P<name>[^\W\d][\w.]*)|\|\||[:^#\s]"""
)
BRACKETS = "each group is added on its own and in brackets, as in + (1 | learner)"
RESPELLED = {"||": "^", ":": "**+", "^": "**", "#": "?"}  # as operators that bind as tightly as R's do


@dataclass(frozen=True)
class Variable:
    """A column or an expression. Its `text` names it."""

    text: str
    node: ast.expr = field(compare=False)

    @property
    def is_marked(self) -> bool:
        """Whether it is written as categories, `C(column)`."""
        return function_of(self.node) in CATEGORICAL

    @property
    def column(self) -> str | None:
        """The one column that it takes as it is, or as categories."""
        node = self.node.args[0] if self.is_marked else self.node  # type: ignore[attr-defined]
        return node.id if isinstance(node, ast.Name) else None

    @property
    def reference(self) -> object:
        given = [*self.node.args[1:], *(k.value for k in self.node.keywords)] if self.is_marked else []  # type: ignore[attr-defined]
        return given[0].value if given else None


Term = tuple[Variable, ...]  # a product of variables; the empty one is the intercept


class Grouping(NamedTuple):
    columns: tuple[str, ...]  # whose combinations are its levels
    blocks: tuple[tuple[Term, ...], ...]  # effects are correlated within a block alone

    @property
    def name(self) -> str:
        return ":".join(self.columns)


class Formula(NamedTuple):
    outcome: str
    fixed: tuple[Term, ...]
    offsets: tuple[Variable, ...]
    groups: tuple[Grouping, ...]

    @property
    def variables(self) -> tuple[Variable, ...]:
        terms = [*self.fixed, *(term for group in self.groups for block in group.blocks for term in block)]
        return tuple(dict.fromkeys([*(each for term in terms for each in term), *self.offsets]))

    @property
    def columns(self) -> tuple[str, ...]:
        """All that it reads, but for the outcome."""
        named = [name for each in self.variables for name in names_in(each.node)]
        return tuple(dict.fromkeys([*named, *(name for group in self.groups for name in group.columns)]))


def function_of(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def operands(node: ast.AST) -> list[ast.expr]:
    inner = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    return [each for each in inner if isinstance(each, ast.expr)]


def names_in(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name):
        yield node.id
    for each in operands(node):
        yield from names_in(each)


def renamed(text: str, rename: Callable[[str], str]) -> str:
    """The formula with its columns under other names."""

    def respell(token: re.Match[str]) -> str:
        name = token["quoted"] or token["name"]
        is_column = name and not re.match(r"\s*(\(|=(?!=))", token.string[token.end() :])
        return new if is_column and (new := rename(name)) != name else token[0]

    return TOKEN.sub(respell, text)


@lru_cache(maxsize=256)
def parse(text: str) -> Formula:
    sides = text.split("~")
    if len(sides) != 2 or len(text) > MOST_CHARACTERS:
        raise ValueError(
            f"a formula is like 'correct ~ x + (1 | learner)', in at most {MOST_CHARACTERS:,} characters, "
            f"not {text[:200]!r}"
        )
    try:
        outcome, right = map(_tree, sides)
        if not isinstance(outcome, ast.Name):
            raise ValueError("its left side is the column of outcomes, and nothing else")
        if (
            isinstance(right, ast.BinOp)
            and isinstance(right.op, ast.BitOr | ast.BitXor)
            and not right.col_offset
        ):
            raise ValueError(BRACKETS)
        bars: list[ast.BinOp] = []
        terms = _with_intercept(right, bars)
        offsets = tuple(term[0] for term in terms if len(term) == 1 and function_of(term[0].node) == "offset")
        fixed = tuple(term for term in terms if not set(term) & set(offsets) or len(term) > 1)
        formula = Formula(outcome.id, fixed, offsets, _groups(bars))
        for variable in formula.variables:
            _check(variable, variable in offsets and not any(variable in term for term in fixed))
    except (SyntaxError, RecursionError):
        raise ValueError(
            f"the formula {text!r} cannot be read. Check its brackets and operators, and put a name that has "
            "spaces or signs in `backticks`"
        ) from None
    except ValueError as error:
        raise ValueError(f"in the formula {text!r}, {error}") from None
    return formula


def _tree(side: str) -> ast.expr:
    names: dict[str, str] = {}

    def respell(token: re.Match[str]) -> str:
        if name := token["quoted"] or token["name"]:
            names[key := f"_{len(names)}"] = name
            return f" {key} "
        return token["kept"] or RESPELLED.get(token[0], " ")

    tree = ast.parse(TOKEN.sub(respell, side).strip(), mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.keyword):
            node.arg = names.get(node.arg or "")
    return tree


def _with_intercept(node: ast.expr, bars: list[ast.BinOp] | None) -> list[Term]:
    """A sum's terms, with the intercept unless `0` or `-1` removes it. Interactions come after their parts."""
    return sorted(_added([()], node, bars), key=len)


def _added(terms: list[Term], node: ast.expr, bars: list[ast.BinOp] | None = None) -> list[Term]:
    """The `terms` and then this sum. Any `(terms | group)` in it goes to `bars`."""
    match node:
        case ast.BinOp(left, ast.Add(), right):
            return _added(_added(terms, left, bars), right, bars)
        case ast.BinOp(left, ast.Sub(), right):
            return _without(_added(terms, left, bars), _added([], right))
        case ast.UnaryOp(ast.USub(), right):
            return _without(terms, _added([], right))
        case ast.Constant(0):
            return _without(terms, [()])
        case ast.BinOp(_, ast.BitOr() | ast.BitXor(), _):
            if bars is None or ast.unparse(node.left).count("|"):
                raise ValueError(BRACKETS)
            bars.append(node)
            return terms
    return _distinct([*terms, *_expanded(node)])


def _expanded(node: ast.expr) -> list[Term]:
    match node:
        case ast.Constant(1):
            return [()]
        case ast.BinOp(left, ast.Pow(), ast.Constant(int(power))) if power > 0:
            terms = own = _added([], left)
            if len(own) == 1 and isinstance(left, ast.Name):
                raise ValueError(f"a power crosses terms; for that of a number, write I({left.id}^{power})")
            for _ in range(min(power, len(own)) - 1):
                terms = _distinct([*terms, *_crossed(terms, own)])
            return terms
        case ast.BinOp(left, ast.Pow(), ast.UnaryOp(ast.UAdd(), right)):
            return _crossed(_added([], left), _added([], right))
        case ast.BinOp(left, ast.Pow(), ast.BinOp(ast.Constant() as exponent, ast.Pow(), right)):
            return _expanded(ast.BinOp(ast.BinOp(left, ast.Pow(), exponent), ast.Pow(), right))
        case ast.BinOp(left, ast.Mult(), right):
            one, other = _added([], left), _added([], right)
            return _distinct([*one, *other, *_crossed(one, other)])
        case ast.BinOp(left, ast.Div(), right):
            outer = _added([], left)
            return [*outer, *_crossed([sum(outer, ())], _added([], right))]
        case ast.Name() | ast.Call():
            return [(Variable(ast.unparse(node).replace(" ** ", "^"), node),)]
    raise ValueError(f"{ast.unparse(node)} is no term; arithmetic goes inside I(...)")


def _crossed(one: list[Term], other: list[Term]) -> list[Term]:
    return _distinct([tuple(dict.fromkeys(a + b)) for a, b in product(one, other)])


def _distinct(terms: list[Term]) -> list[Term]:
    found: dict[frozenset[Variable], Term] = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
    if len(found) > MOST_TERMS:
        raise ValueError(f"there are more than {MOST_TERMS} terms")
    return list(found.values())


def _without(terms: list[Term], removed: list[Term]) -> list[Term]:
    return [term for term in terms if set(term) not in map(set, removed)]


def _groups(bars: list[ast.BinOp]) -> tuple[Grouping, ...]:
    groups: dict[frozenset[str], Grouping] = {}
    for bar in bars:
        terms = _with_intercept(bar.left, None)
        blocks = [tuple(terms)] if isinstance(bar.op, ast.BitOr) else [(term,) for term in terms]
        for by in _added([], bar.right):
            columns = tuple(str(each.column) for each in by)
            if not by or not terms or not all(each.column for each in by):
                raise ValueError("a group has one or more terms before its bar, and columns after it")
            known = groups.get(key := frozenset(columns), Grouping(columns, ()))
            groups[key] = known._replace(
                blocks=(*known.blocks, *(b for b in blocks if b not in known.blocks))
            )
            every = [term for block in groups[key].blocks for term in block]
            if len(_distinct(every)) < len(every):
                raise ValueError(
                    f"{known.name} has the same term twice; write a second one as (0 + x | {known.name})"
                )
    return tuple(groups.values())


def _check(variable: Variable, is_offset: bool) -> None:
    node = variable.node
    if variable.is_marked:
        extra = [*node.args[1:], *(each.value for each in node.keywords)]  # type: ignore[attr-defined]
        if (
            not operands(node)
            or not variable.column
            or len(extra) > 1
            or not all(isinstance(each, ast.Constant) for each in extra)
        ):
            raise ValueError(
                f"{variable.text} takes a column and at most a reference level, as in C(hint, 'none')"
            )
    else:
        _check_arithmetic(node, ("offset",) * is_offset)


def _check_arithmetic(node: ast.expr, also: tuple[str, ...] = ()) -> None:
    match node:
        case ast.BinOp(_, ast.Pow(), ast.UnaryOp(ast.UAdd())):
            raise ValueError("a colon crosses terms; inside a function, multiply with *")
        case ast.Call(args=[_], keywords=[]) if function_of(node) in (*FUNCTIONS, *STANDARDISERS, *also):
            pass
        case ast.BinOp(op=op) | ast.UnaryOp(op=op) | ast.Compare(ops=[op]) if type(op) in OPERATORS:
            pass
        case ast.Name() | ast.Constant(int() | float()):
            pass
        case _:
            raise ValueError(
                f"{ast.unparse(node)} is not supported. Besides arithmetic on numbers, C(column) and an added "
                f"offset(x), there are these functions of one argument: {listed([*FUNCTIONS, *STANDARDISERS])}"
            )
    for each in operands(node):
        _check_arithmetic(each)
