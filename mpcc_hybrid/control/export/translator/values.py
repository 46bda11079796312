"""What a Python expression stands for in C, and the operators on it."""

import math
import operator
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from mpcc_hybrid.symbolic.to_c import number


class OutsideSubsetError(ValueError):
    """Python that has no translation. The arguments say what it is, and then where."""

    def __str__(self) -> str:
        return f"There is no translation to C of {', in '.join(self.args)}."


class Kind(IntEnum):
    """A mix of two kinds is of the later one."""

    BOOL, INT, BITS, FLOAT = range(4)

    @property
    def variable(self) -> str:
        return ("int", "int", "unsigned long long", "double")[self]

    @property
    def entry(self) -> str:
        return "unsigned char" if self is Kind.BOOL else self.variable

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> "Kind":
        if dtype.kind not in "biu" and dtype != np.float64:
            raise OutsideSubsetError(f"numbers of type {dtype}")
        return cls.BITS if dtype == np.uint64 else {"b": cls.BOOL, "f": cls.FLOAT}.get(dtype.kind, cls.INT)


CHOICE, LOGIC, BITWISE, COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(8)
"""How tightly an expression binds."""

Span = tuple[float, float]
UNKNOWN: Span = (-math.inf, math.inf)

MEMORY = "@"
"""In `reads`, it comes before the name of an array. Alone it means any array."""


@dataclass(frozen=True)
class Scalar:
    """A C expression, with its `value` if that is known, the variables that it `reads`, and whether it `writes`.

    An integer lies within its `span`.
    """

    kind: Kind
    code: str
    rank: int = ATOM
    value: Any = None
    reads: frozenset[str] = frozenset()
    writes: bool = False
    span: Span = UNKNOWN

    @property
    def limits(self) -> Span:
        return self.span if self.value is None else (self.value, self.value)

    def within(self, rank: int) -> str:
        return self.code if self.rank >= rank else f"({self.code})"

    @property
    def touches_memory(self) -> bool:
        return self.writes or any(name.startswith(MEMORY) for name in self.reads)


@dataclass(frozen=True)
class Array:
    """The entries from `base + offset` on, which belong to one of `owners`. A mere pointer has no shape."""

    base: Scalar
    offset: Scalar
    shape: tuple[Scalar, ...]
    owners: frozenset[str]
    key: str = MEMORY
    span: Span = UNKNOWN  # of its entries

    @property
    def empty(self) -> bool:
        return any(length.value == 0 for length in self.shape)

    @property
    def size(self) -> Scalar:
        if not self.shape:
            raise OutsideSubsetError("the length of a pointer")
        return self.shape[0] if len(self.shape) == 1 else arithmetic("*", *self.shape)

    @property
    def pointer(self) -> Scalar:
        if self.offset.value == 0:
            return self.base
        return made_of(self.base.kind, f"{self.base.code} + {self.offset.within(PRODUCT)}", SUM, self.base, self.offset)

    def moved(self, by: Scalar, shape: tuple[Scalar, ...]) -> "Array":
        offset = self.offset if self.empty else by if self.offset.value == 0 else arithmetic("+", self.offset, by)
        return replace(self, offset=offset, shape=shape)

    def entry(self, index: Scalar) -> Scalar:
        if self.empty:  # only in code that never runs
            return literal((False, 0, 0, 0.0)[self.base.kind])
        place = self.moved(index, ()).offset
        entry = made_of(self.base.kind, f"{self.base.code}[{place.code}]", ATOM, self.base, place)
        return replace(entry, reads=entry.reads | {self.key}, span=self.span)


@dataclass(frozen=True, eq=False)
class Static:
    """A Python object that exists only during the translation: a module, a function, a workspace or a graph."""

    thing: Any
    name: str = ""


Value = Scalar | Array | Static | tuple[Any, ...]

_OPERATORS = {
    "+": (operator.add, SUM),
    "-": (operator.sub, SUM),
    "*": (operator.mul, PRODUCT),
    "/": (operator.truediv, PRODUCT),
    "&": (operator.and_, BITWISE),
    "|": (operator.or_, BITWISE),
    "^": (operator.xor, BITWISE),
    "<<": (operator.lshift, BITWISE),
    ">>": (operator.rshift, BITWISE),
}
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


def literal(value: Any) -> Scalar:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bool):
        return Scalar(Kind.BOOL, str(int(value)), value=value)
    if isinstance(value, int) and abs(value) < 2**31:
        return Scalar(Kind.INT, str(int(value)), UNARY if value < 0 else ATOM, int(value))
    if isinstance(value, int | float):
        return Scalar(Kind.FLOAT, number(float(value)), value=value)
    raise OutsideSubsetError(f"the constant {value!r}")


def made_of(kind: Kind, code: str, rank: int, *parts: Scalar, value: Any = None) -> Scalar:
    reads = frozenset().union(*(part.reads for part in parts))
    return Scalar(kind, code, rank, value, reads, any(part.writes for part in parts))


def applied(function: str, kind: Kind, *arguments: Scalar, value: Any = None) -> Scalar:
    return made_of(kind, f"{function}({', '.join(a.code for a in arguments)})", ATOM, *arguments, value=value)


def folded(function: Any, *operands: Scalar) -> Any:
    """The function's value, if those of the operands are known."""
    if all(operand.value is not None for operand in operands):
        with suppress(ArithmeticError, ValueError):
            return function(*(operand.value for operand in operands))
    return None


def cast(x: Scalar, kind: Kind) -> Scalar:
    if x.kind == kind:
        return x
    if kind is Kind.BOOL:
        return compared("!=", x, literal(0))
    if kind is Kind.BITS and x.value is not None:
        return Scalar(kind, f"{int(x.value) % 2**64:#x}ULL")
    if kind is Kind.FLOAT and x.code.isdecimal():
        return literal(float(x.code))
    value = folded(float if kind is Kind.FLOAT else int, x)
    if kind.variable == x.kind.variable:
        return replace(x, kind=kind, value=value)
    return made_of(kind, f"({kind.variable}){x.within(UNARY)}", UNARY, x, value=value)


def alike(operands: Iterable[Scalar], least: Kind = Kind.BOOL) -> tuple[Kind, list[Scalar]]:
    """The kind of a mix, and its operands, with the casts that C would not make by itself or would warn of."""
    operands = list(operands)
    kind = max(least, *(x.kind for x in operands))
    return kind, [cast(x, kind) if kind is Kind.BITS else x for x in operands]


def arithmetic(symbol: str, a: Scalar, b: Scalar) -> Scalar:
    function, rank = _OPERATORS[symbol]
    if symbol == "/" and (Kind.FLOAT not in (a.kind, b.kind) or b.value == 0):
        b = cast(b, Kind.FLOAT)
    kind, (a, b) = alike((a, b), Kind.BOOL if symbol in "&|^" else Kind.INT)
    if rank == BITWISE and kind is Kind.FLOAT:
        raise OutsideSubsetError(f"{symbol} on a float")
    left, right = (UNARY, UNARY) if rank == BITWISE else (rank, rank + 1)
    value = folded(function, a, b)
    if kind is Kind.INT and abs(value or 0) >= 2**31:
        raise OutsideSubsetError(f"the integer {value}, which needs more than 32 bits")
    result = made_of(kind, f"{a.within(left)} {symbol} {b.within(right)}", rank, a, b, value=value)
    if kind is not Kind.INT or symbol not in "+-*":
        return result
    return replace(result, span=hull([function(x, y) for x in a.limits for y in b.limits]))


def hull(numbers: Iterable[float]) -> Span:
    numbers = list(numbers)
    return UNKNOWN if any(map(math.isnan, numbers)) else (min(numbers), max(numbers))


def compared(symbol: str, a: Scalar, b: Scalar) -> Scalar:
    relation = getattr(operator, _COMPARISONS[symbol])
    if (value := folded(relation, a, b)) is not None:
        return literal(value)
    if a.kind == b.kind == Kind.INT and not (a.writes or b.writes):
        low, high = hull([x - y for x in a.limits for y in b.limits])
        if len(answers := {relation(difference, 0) for difference in (low, high, min(max(low, 0), high))}) == 1:
            return literal(answers.pop())
    a, b = alike((a, b))[1]
    left, right = (x.within(ATOM if x.code.startswith("!") else SUM) for x in (a, b))
    return made_of(Kind.BOOL, f"{left} {symbol} {right}", COMPARISON, a, b)


def negated(test: Scalar) -> Scalar:
    if test.value is not None:
        return literal(not test.value)
    return made_of(Kind.BOOL, f"!{test.within(UNARY)}", UNARY, test)


def joined(symbol: str, tests: Iterable[Scalar]) -> Scalar:
    """By && or ||. Tests after one that is known to decide are not even translated."""
    deciding, kept = symbol == "||", list[Scalar]()
    for test in tests:
        if test.value is None:
            kept.append(test)
        elif test.value == deciding:
            if not any(earlier.writes for earlier in kept):
                return literal(deciding)
            kept.append(literal(deciding))
            break
    if len(kept) < 2:
        return kept[0] if kept else literal(not deciding)
    return made_of(Kind.BOOL, f" {symbol} ".join(test.within(COMPARISON) for test in kept), LOGIC, *kept)


def chosen(test: Scalar, a: Value, b: Value) -> Value:
    """`a if test else b`."""
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        if a == b and not test.writes:
            return a
        kind, (a, b) = alike((a, b))
        result = made_of(kind, f"{test.within(LOGIC)} ? {a.within(LOGIC)} : {b.within(LOGIC)}", CHOICE, test, a, b)
        return replace(result, span=hull(a.limits + b.limits))
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b) and not test.writes:
        return tuple(chosen(test, *pair) for pair in zip(a, b, strict=True))
    if isinstance(a, Array) and isinstance(b, Array) and a.base.kind == b.base.kind:
        pointer, *shape = chosen(test, (a.pointer, *a.shape), (b.pointer, *b.shape))  # type: ignore[misc]
        base = replace(pointer, code=pointer.within(ATOM), rank=ATOM)
        return Array(base, literal(0), tuple(shape), a.owners | b.owners)
    raise OutsideSubsetError("a choice between values of different types")


def scalar(value: Value) -> Scalar:
    if not isinstance(value, Scalar):
        raise OutsideSubsetError(f"{'an array' if isinstance(value, Array) else 'an object'} in place of a number")
    return value


def integer(value: Value) -> Scalar:
    if scalar(value).kind is Kind.FLOAT:
        raise OutsideSubsetError("a float in place of an integer (a name has one type throughout its function)")
    return scalar(value)


def array(value: Value) -> Array:
    if not isinstance(value, Array):
        raise OutsideSubsetError("something else in place of an array")
    return value
