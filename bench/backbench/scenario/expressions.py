"""Reads an axis's name as arithmetic on other dimensions, as in `past + new`, and computes it.

The name is parsed, and never run. The arithmetic is exact.
"""

import ast
import contextlib
import functools
import itertools
import math
import operator
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from backbench.errors import BackbenchError
from backbench.scenario.schema import MAX_SIZE
from backbench.tensors import Axis
from backbench.wording import listing

MAX_CHARACTERS = 500
MAX_DEPTH = 64
MAX_PARTS = 8
_MAX_BITS = 128
# Such a name is read as arithmetic only if each of its words is an axis too.
_JOINED_WORDS = re.compile(r"\w+([-/]\w+)+|\(\w+\)")


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if exponent.denominator != 1 or abs(exponent) > _MAX_BITS:
        raise OverflowError
    return base ** int(exponent)


_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
# Python's, SymPy's and PyTorch's spellings in lower case, with the number of arguments. 0 is any.
_SPELLINGS: list[tuple[str, int, Callable[..., Any]]] = [
    ("floor floortoint", 1, math.floor),
    ("ceil ceiling ceiltoint", 1, math.ceil),
    ("int trunc trunctoint trunctofloat", 1, math.trunc),
    ("round roundtoint", 1, round),
    ("abs", 1, abs),
    ("float tofloat identity", 1, operator.pos),
    ("floordiv cleandiv", 2, operator.floordiv),
    ("ceildiv", 2, lambda a, b: -(-a // b)),
    ("truediv inttruediv floattruediv", 2, operator.truediv),
    ("mod pythonmod", 2, operator.mod),
    ("pow powbynatural floatpow", 2, _power),
    ("max sym_max", 0, lambda *values: max(values)),
    ("min sym_min", 0, lambda *values: min(values)),
]
_FUNCTIONS = {name: (count, apply) for names, count, apply in _SPELLINGS for name in names.split()}

_Term = str | Fraction | tuple[Callable[..., Any], tuple["_Term", ...]]
"""A dimension's name, a number, or a function with its arguments."""


@dataclass(frozen=True)
class Expression:
    text: str
    parts: tuple[str, ...]
    """The dimensions that it is computed from."""
    _term: _Term = field(repr=False)

    def size(self, sizes: Mapping[str, int]) -> int:
        """Compute the axis's size, or refuse sizes of its parts that give it none."""
        try:
            value = _value(self._term, sizes)
        except ArithmeticError as error:
            found = "divides by 0" if isinstance(error, ZeroDivisionError) else "can't be computed"
            raise BackbenchError(f"the axis {self.text!r} {found}{self.at(sizes)}") from error
        if value.denominator != 1 or not 0 <= value <= MAX_SIZE:
            found = f"the axis {self.text!r} is {value}{self.at(sizes)}"
            raise BackbenchError(f"{found}; expected a whole size from 0 to {MAX_SIZE}")
        return int(value)

    def at(self, sizes: Mapping[str, int]) -> str:
        """Write its parts' sizes, to follow a statement about it."""
        return " at " + ", ".join(f"{p}={sizes[p]}" for p in self.parts) if self.parts else ""

    def contradiction(self, given: Iterable[int], sizes: Mapping[str, int]) -> str:
        found = f"is given as {listing(map(str, given))}, but is {self.size(sizes)}{self.at(sizes)}"
        fix = "if its name is wrong, rename it with `inputs.NAME.shape` in a scenario"
        return f"the axis {self.text!r} {found}; leave it out, or {fix}"

    def extremes(self, low: Mapping[str, int], high: Mapping[str, int]) -> list[int]:
        """Return the sizes that it has when each part is at one end of its range."""
        found = []
        for corner in itertools.product(*({low[part], high[part]} for part in self.parts)):
            with contextlib.suppress(ArithmeticError):
                value = _value(self._term, dict(zip(self.parts, corner, strict=True)))
                found.append(min(max(math.floor(value), 0), MAX_SIZE))
        return found

    def renamed(self, names: Mapping[Axis, Axis]) -> "Expression":
        """Put another name or a size in the place of some parts."""

        def rename(term: _Term) -> _Term:
            if isinstance(term, tuple):
                return term[0], tuple(map(rename, term[1]))
            new = names.get(term, term) if isinstance(term, str) else term
            return Fraction(new) if isinstance(new, int) else new

        term = rename(self._term)
        return Expression(self.text, _parts(term), term)


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Expression | None:
    """Read a name as an expression. Return None for a plain name, and for one past the limits."""
    if len(text) > MAX_CHARACTERS or not re.fullmatch(r"[\w .,()*/%+-]+", text):
        return None
    if text.strip().isidentifier():
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            term = _read(ast.parse(text.strip(), mode="eval").body, 0)
    except (SyntaxError, ValueError, LookupError, RecursionError, MemoryError):
        return None
    parts = _parts(term)
    return Expression(text, parts, term) if 1 <= len(parts) <= MAX_PARTS else None


def among(names: Iterable[str], renamed: Mapping[Axis, Axis] = {}) -> dict[str, Expression]:
    """Find the expressions among axes' names. `renamed` is what became of the model's own."""
    names = dict.fromkeys(names)
    gone = {old: new for old, new in renamed.items() if old not in names}
    found = {}
    for name in names:
        if expression := parse(name):
            expression = expression.renamed(gone)
            is_doubtful = _JOINED_WORDS.fullmatch(name) and not names.keys() >= {*expression.parts}
            # A part that is renamed to an expression would have to be computed first.
            if not is_doubtful and not any(map(parse, expression.parts)):
                found[name] = expression
    return found


def computable(names: Collection[str]) -> dict[str, Expression]:
    """Find the expressions among axes' names whose parts are all among the names too."""
    return {name: one for name, one in among(names).items() if {*one.parts} <= {*names}}


def completed(sizes: Mapping[str, int], expressions: Mapping[str, Expression]) -> dict[str, int]:
    """Add the size of each expression whose parts have one. Refuse a size that contradicts it."""
    found = dict(sizes)
    for name, expression in expressions.items():
        if all(part in sizes for part in expression.parts):
            size = expression.size(sizes)
            if found.setdefault(name, size) != size:
                raise BackbenchError(expression.contradiction([sizes[name]], sizes))
    return found


def lacking(
    dims: Iterable[str], sized: Collection[Axis], expressions: Mapping[str, Expression]
) -> list[str]:
    """List the dimensions that still need a size. An expression needs those of its parts."""
    unsized = (dim for dim in dims if dim not in sized)
    needed = (expressions[dim].parts if dim in expressions else [dim] for dim in unsized)
    return [dim for dim in dict.fromkeys(itertools.chain(*needed)) if dim not in sized]


def _read(node: ast.expr, depth: int) -> _Term:
    """Turn a syntax tree into a term. Raise LookupError or ValueError for all but arithmetic."""
    if depth > MAX_DEPTH:
        raise ValueError("it is nested too deeply")
    match node:
        case ast.Name(name):
            return name
        case ast.Constant(int() | float() as number) if not isinstance(number, bool):
            return Fraction(str(number))
        case ast.UnaryOp(op, operand):
            apply, arguments = _OPERATORS[type(op)], [operand]
        case ast.BinOp(left, op, right):
            apply, arguments = _OPERATORS[type(op)], [left, right]
        case ast.Call(
            ast.Name(name) | ast.Attribute(ast.Name("math" | "torch"), name), arguments, []
        ):
            count, apply = _FUNCTIONS[name.casefold()]
            if not arguments or count not in (0, len(arguments)):
                raise ValueError(f"{name} has the wrong number of arguments")
        case _:
            raise ValueError("it is not arithmetic")
    return apply, tuple(_read(argument, depth + 1) for argument in arguments)


def _parts(term: _Term) -> tuple[str, ...]:
    if isinstance(term, tuple):
        return tuple(dict.fromkeys(part for argument in term[1] for part in _parts(argument)))
    return (term,) if isinstance(term, str) else ()


def _value(term: _Term, sizes: Mapping[str, int]) -> Fraction:
    if isinstance(term, tuple):
        value = Fraction(term[0](*(_value(argument, sizes) for argument in term[1])))
    else:
        value = Fraction(sizes[term]) if isinstance(term, str) else term
    if max(value.numerator.bit_length(), value.denominator.bit_length()) > _MAX_BITS:
        raise OverflowError
    return value
