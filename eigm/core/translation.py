"""A small JAX function as Python arithmetic on floats, which takes less time than entering compiled code does.

Each array is followed entry by entry, so reshaping costs nothing. Whatever follows from constants is worked
out at once. The rest is split into what the `early` arguments settle and what needs the `late` ones.

Where JAX would give an infinity or NaN, Python may raise `ArithmeticError` or `ValueError`.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import numpy as np

MOST_ENTRIES = 64  # in one array; compiled code is quicker for more
MOST_TERMS = 1200
CONSTANT, EARLY, LATE, IN_LOOP = range(4)  # when a term is worked out

# JAX's primitives on single entries. The larger of NaN and a number is NaN.
ARITHMETIC = {
    **{
        name: f"{{0}} {sign} {{1}}" for name, sign in (("add", "+"), ("sub", "-"), ("mul", "*"), ("div", "/"))
    },
    **{name: f"{{0}} {sign} {{1}}" for name, sign in (("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="))},
    **{name: f"{{0}} {sign} {{1}}" for name, sign in (("eq", "=="), ("ne", "!="), ("and", "&"), ("or", "|"))},
    **{name: f"{name}({{0}})" for name in ("abs", "exp", "expm1", "log", "log1p", "sqrt", "tanh")},
    "max": "{1} if {0} < {1} or {1} != {1} else {0}",
    "min": "{1} if {0} > {1} or {1} != {1} else {0}",
    "neg": "-{0}",
    "pow": "pow({0}, {1})",
    "square": "{0} * {0}",
    "rsqrt": "1.0 / sqrt({0})",
    "logistic": "1.0 / (1.0 + exp(-{0}))",
    "select_n": "{2} if {0} else {1}",
}
FUNCTIONS = ("exp", "expm1", "log", "log1p", "sqrt", "tanh", "pow", "isfinite", "inf", "nan")
CONVERSIONS = {"f": "float({0})", "i": "int({0})", "b": "bool({0})"}
RESHAPING: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": lambda x, shape, broadcast_dimensions, **_: np.broadcast_to(
        np.expand_dims(x, [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]), shape
    ),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(dimensions or range(x.ndim)).reshape(
        new_sizes
    ),
    "slice": lambda x, start_indices, limit_indices, strides: x[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))
    ],
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "stop_gradient": lambda x: x,
    "transpose": lambda x, permutation: x.transpose(permutation),
}


class Untranslatable(Exception):
    """The function has wide arrays, or an operation that is not known here."""


class Term(NamedTuple):
    template: str | None  # None for an argument, and for what a loop carries
    operands: tuple[str, ...]
    stage: int


class Source(NamedTuple):
    early: list[str]  # lines that read the early arguments `e0`, `e1`, ...
    late: list[
        str
    ]  # lines that also read the late ones, `l0`, `l1`, ..., and set the results `r0`, `r1`, ...
    names: dict[str, Any]  # their globals


def translate(function: Callable[[Any, Any, Any], Any], constants: Any, early: int, late: int) -> Source:
    """`function(constants, vector[early], vector[late])`, which returns a vector, as lines of Python."""
    if max(early, late) > MOST_ENTRIES:
        raise Untranslatable("wide arguments")
    traced, translation = jax.make_jaxpr(function)(constants, np.zeros(early), np.zeros(late)), _Translation()
    arguments = [translation.arguments("e", early, EARLY), translation.arguments("l", late, LATE)]
    (results,) = translation.call(traced, [*map(np.asarray, jax.tree.leaves(constants)), *arguments])
    return translation.source(_entries(results).tolist())


def _entries(value: Any) -> np.ndarray:
    """An array of terms' names, in which a constant is its own name."""
    value = np.asarray(value, getattr(value, "dtype", object))
    if value.size > MOST_ENTRIES:
        raise Untranslatable("a wide array")
    return value if value.dtype == object else np.vectorize(repr, [object])(value.astype(object))


class _Translation:
    """A value is a NumPy array: of numbers if it is constant, and otherwise of terms' names."""

    def __init__(self) -> None:
        self.terms: dict[str, Term] = {}
        self.known: dict[Term, str] = {}
        self.loops: dict[str, int] = {}  # how many entries each carries
        self.names: dict[str, Any] = {name: getattr(math, name) for name in FUNCTIONS}

    def arguments(self, prefix: str, count: int, stage: int) -> np.ndarray:
        own = {f"{prefix}{number}": Term(None, (), stage) for number in range(count)}
        self.terms |= own
        return np.array(list(own), object)

    def term(self, template: str, *operands: str) -> str:
        if template == ARITHMETIC["select_n"] and operands[0] in ("False", "True"):
            return operands[1 + (operands[0] == "True")]
        if template == ARITHMETIC["mul"] and "1.0" in operands:
            return operands[operands[0] == "1.0"]
        if template.startswith("{1} if {0}") and "nan" not in operands:  # max or min
            first, second = operands if operands[0] in self.terms else operands[::-1]
            if second not in self.terms:
                template, operands = template.replace(" or {1} != {1}", ""), (first, second)
        stage = max((self.terms[name].stage for name in operands if name in self.terms), default=EARLY)
        term = Term(template, operands, stage)
        if len(self.known) > MOST_TERMS:
            raise Untranslatable("too many operations")
        name = self.known.setdefault(term, f"t{len(self.terms)}")
        self.terms[name] = term
        return name

    def each(self, template: str, *values: Any) -> np.ndarray:
        return np.vectorize(lambda *names: self.term(template, *names), [object])(*map(_entries, values))

    def call(self, traced: Any, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        jaxpr = traced.jaxpr
        held = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*map(np.asarray, traced.consts), *arguments], strict=True)
        )

        def value(atom: Any) -> np.ndarray:
            return np.asarray(atom.val, atom.aval.dtype) if hasattr(atom, "val") else held[atom]

        for equation in jaxpr.eqns:
            results = self.apply(equation, list(map(value, equation.invars)))
            held |= zip(equation.outvars, results if isinstance(results, list) else [results], strict=True)
        return list(map(value, jaxpr.outvars))

    def apply(self, equation: Any, values: list[np.ndarray]) -> Any:
        name, options = equation.primitive.name, equation.params
        kinds = "".join(atom.aval.dtype.kind for atom in equation.invars)
        if name == "jit" and options["name"] == "floor_divide" and kinds == "ii":
            return self.each("{0} // {1}", *values)
        if name in ("jit", "custom_jvp_call"):
            return self.call(options.get("jaxpr") or options["call_jaxpr"], values)
        constant = all(value.dtype != object for value in values)
        if name == "unstack":
            parts = np.moveaxis(values[0], options["axis"], 0)
            return [parts[at, ...] for at in range(len(parts))]
        if name in RESHAPING:
            values = values if constant else list(map(_entries, values))
            return np.asarray(RESHAPING[name](*values, **options), values[0].dtype)
        if name == "convert_element_type" and options["new_dtype"].kind in CONVERSIONS:
            new = options["new_dtype"]
            if constant or new.kind == kinds:
                return values[0].astype(new) if constant else values[0]
            return self.each(CONVERSIONS[new.kind], *values)
        if constant:
            return jax.tree.map(np.asarray, equation.primitive.bind(*values, **options))
        if name in ARITHMETIC and (name, kinds) != ("div", "ii") and len(values) <= 3:
            return self.each(ARITHMETIC[name], *values)
        if name == "not" and kinds == "b":
            return self.each("not {0}", *values)
        if name == "integer_pow":
            return self.each(f"{{0}} ** {options['y']}", *values)
        if (
            name == "dot_general"
            and values[0].ndim == values[1].ndim == 1
            and options["dimension_numbers"][0][0]
        ):
            return _entries(
                reduce(
                    lambda *pair: self.term(ARITHMETIC["add"], *pair), self.each(ARITHMETIC["mul"], *values)
                )
            )
        if name == "dynamic_slice" and values[0].dtype != object:
            return self.look_up(values[0], values[1:], options["slice_sizes"])
        if name == "while":
            return self.loop(values, **options)
        raise Untranslatable(name)

    def look_up(self, table: np.ndarray, starts: list[np.ndarray], sizes: tuple[int, ...]) -> np.ndarray:
        """A window of a constant array. As in JAX, one that would reach outside is moved in."""
        self.names[name := f"table{len(self.names)}"] = table.ravel().data
        places, moved = np.arange(table.size).reshape(table.shape), []
        for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
            if (last := table.shape[axis] - size) > 0:
                inside = self.each(f"{{0}} if 0 <= {{0}} <= {last} else 0 if {{0}} < 0 else {last}", start)
                stride = math.prod(table.shape[axis + 1 :])
                moved.append(self.each(f"{{0}} * {stride}", inside) if stride > 1 else inside)
        window = places[tuple(map(slice, sizes))]
        place = " + ".join(f"{{{at}}}" for at in range(len(moved) + (window.size > 1 or not moved)))
        return self.each(f"{name}[{place}]", *moved, window)

    def loop(
        self, values: list[np.ndarray], cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int
    ) -> list[np.ndarray]:
        starts = list(map(_entries, values[cond_nconsts + body_nconsts :]))
        operands = [name for value in values if value.dtype == object for name in value.flat]
        if any(name in self.terms and self.terms[name].stage == IN_LOOP for name in operands):
            raise Untranslatable("nested loops")
        loop = f"loop{len(self.terms)}"
        carried = [
            self.arguments(f"{loop}_{at}_", start.size, IN_LOOP).reshape(start.shape)
            for at, start in enumerate(starts)
        ]
        (goes_on,) = self.call(cond_jaxpr, [*values[:cond_nconsts], *carried])
        following = self.call(body_jaxpr, [*values[cond_nconsts : cond_nconsts + body_nconsts], *carried])
        parts = [name for part in (*carried, *starts, *following, goes_on) for name in _entries(part).flat]
        self.terms[loop], self.loops[loop] = Term("", tuple(parts), LATE), len(parts) // 3
        return [np.vectorize(lambda name: self.term(name, loop), [object])(part) for part in carried]

    def source(self, results: list[str]) -> Source:
        """The lines that the results need. A term used once is written in place, so an unchosen one is skipped."""
        uses, lines, written = Counter[str](), defaultdict[int, list[str]](list), set[str]()

        def count(name: str, times: int = 1) -> None:
            is_new, uses[name] = name not in uses, uses[name] + times
            if is_new and name in self.terms:
                template, operands, _ = self.terms[name]
                for at, operand in enumerate(operands):
                    count(operand, 1 if name in self.loops else str(template).count(f"{{{at}}}"))

        def text(name: str, stage: int) -> str:
            template, operands, own = self.terms.get(name, (None, (), CONSTANT))
            if template is None or name in written:
                return f"({name})" if name[0] == "-" else name
            if name in self.loops:
                write_loop(operands, self.loops[name])
            elif uses[name] == 1 and own == stage:
                return f"({template.format(*(text(operand, own) for operand in operands))})"
            else:
                line = f"{name} = {template.format(*(text(operand, own) for operand in operands))}"
                lines[own].append(line)
            written.add(name)
            return name

        def write_loop(parts: tuple[str, ...], size: int) -> None:
            outer = lines.pop(IN_LOOP, [])  # of a loop that reads this one's result
            carried = ", ".join(parts[:size])
            starts = ", ".join(text(name, LATE) for name in parts[size : 2 * size])
            goes_on = text(parts[-1], IN_LOOP)
            lines[IN_LOOP].append(f"if not {goes_on}: break")
            following = ", ".join(text(name, IN_LOOP) for name in parts[2 * size : -1])
            body = [*lines[IN_LOOP], f"{carried} = {following}"]
            lines[LATE] += [f"{carried} = {starts}", "while True:", *(f"    {line}" for line in body)]
            lines[IN_LOOP] = outer

        for name in results:
            count(name)
        ends = [f"r{number} = {text(name, LATE)}" for number, name in enumerate(results)]
        return Source(lines[EARLY], lines[LATE] + ends, self.names)
