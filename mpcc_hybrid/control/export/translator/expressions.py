"""Expressions. What is known at the time of the export is worked out, and a branch that it rules out is left out."""

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from types import ModuleType
from typing import Any

from mpcc_hybrid.control.export.translator import library
from mpcc_hybrid.control.export.translator.memory import Block, Memory
from mpcc_hybrid.control.export.translator.unit import Unit
from mpcc_hybrid.control.export.translator.values import (
    ATOM,
    UNARY,
    Array,
    Kind,
    OutsideSubsetError,
    Scalar,
    Static,
    Value,
    arithmetic,
    array,
    cast,
    chosen,
    compared,
    folded,
    integer,
    joined,
    literal,
    made_of,
    negated,
    scalar,
)
from mpcc_hybrid.symbolic.jit.machine import at

SYMBOLS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.LShift: "<<",
    ast.RShift: ">>",
}
OPERATIONS: dict[type, Callable[..., Scalar]] = {
    **{node: partial(arithmetic, symbol) for node, symbol in SYMBOLS.items()},
    ast.Pow: library.power,
    ast.FloorDiv: partial(library.floored, operator.floordiv, "floor_div"),
    ast.Mod: partial(library.floored, operator.mod, "floor_mod"),
}
_RELATIONS: dict[type, str] = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}


class Expressions(ABC):
    """Those of one function. The method `_Name` translates an `ast.Name`, and so on."""

    unit: Unit
    memory: Memory

    @abstractmethod
    def lookup(self, name: str) -> Value: ...

    @abstractmethod
    def temporary(self, kind: Kind) -> Scalar: ...

    @abstractmethod
    def invoke(self, function: Any, arguments: list[Value], named: dict[str, Value]) -> Value: ...

    def value(self, node: ast.expr) -> Value:
        return self.method(node)(node)

    def method(self, node: ast.AST) -> Callable[..., Any]:
        if not hasattr(self, f"_{type(node).__name__}"):
            raise OutsideSubsetError(f"Python's {type(node).__name__}")
        return getattr(self, f"_{type(node).__name__}")

    def test(self, node: ast.expr) -> Scalar:
        """The truth of an expression."""
        if isinstance(node, ast.BoolOp):
            return joined("&&" if isinstance(node.op, ast.And) else "||", map(self.test, node.values))
        value = self.value(node)
        return literal(True) if isinstance(value, Static) else cast(scalar(value), Kind.BOOL)

    def in_order(self, combine: Callable[..., Scalar], *operands: Scalar) -> Scalar:
        """C evaluates operands in any order. Where that could matter, they go through temporaries."""
        if not any(x.writes for x in operands) or sum(x.touches_memory for x in operands) < 2:
            return combine(*operands)
        held = [self.temporary(x.kind) if x.touches_memory else x for x in operands]
        first = [f"{t.code} = {x.code}" for t, x in zip(held, operands, strict=True) if t is not x]
        result = combine(*held)
        return made_of(result.kind, f"({', '.join([*first, result.code])})", ATOM, result, *operands)

    def _Constant(self, node: ast.Constant) -> Value:
        return literal(node.value)

    def _Name(self, node: ast.Name) -> Value:
        return self.lookup(node.id)

    def _Tuple(self, node: ast.Tuple) -> Value:
        return tuple(self._spread(node.elts))

    def _spread(self, nodes: Sequence[ast.expr]) -> Iterator[Value]:
        for node in nodes:
            yield from self.parts(self.value(node.value)) if isinstance(node, ast.Starred) else [self.value(node)]

    def parts(self, value: Value) -> tuple[Value, ...]:
        if not isinstance(value, tuple):
            raise OutsideSubsetError("unpacking anything but a tuple")
        return value

    def _Attribute(self, node: ast.Attribute) -> Value:
        holder = self.value(node.value)
        if isinstance(holder, Array) and node.attr in ("shape", "size"):
            return getattr(holder, node.attr)
        if not isinstance(holder, Static):
            raise OutsideSubsetError(f"the attribute {node.attr}")
        if isinstance(holder.thing, ModuleType) and holder.thing.__name__ in ("math", "numpy"):
            thing = getattr(holder.thing, node.attr)
            return literal(thing) if isinstance(thing, float) else Static(thing, node.attr)
        return self.memory.field(holder.thing, node.attr)

    def _Subscript(self, node: ast.Subscript) -> Value:
        whole = self.value(node.value)
        if isinstance(whole, Static) and isinstance(whole.thing, Block):
            return whole  # an array of one record
        if isinstance(whole, tuple):
            index = integer(self.value(node.slice))
            if any(isinstance(part, Scalar) and part.writes for part in whole):
                raise OutsideSubsetError("an index into the results of a call")
            return whole[index.value] if index.value is not None else self.listed(whole, node.value).entry(index)
        found = self.indexed(array(whole), node.slice)
        return found if isinstance(found, Array) else found[0].entry(found[1])

    def listed(self, values: Value, node: ast.expr) -> Array:
        """An array, or a tuple of constants as one."""
        if not isinstance(values, tuple):
            return array(values)
        known = tuple(scalar(part).value for part in values)
        if None in known:
            raise OutsideSubsetError("a loop over, or a varying index into, a tuple of variables")
        return self.memory.table(known, node.id if isinstance(node, ast.Name) else "choices")

    def indexed(self, whole: Array, node: ast.expr) -> Array | tuple[Array, Scalar]:
        """A part of an array, or (an array, the position of one entry)."""
        first, *others = node.elts if isinstance(node, ast.Tuple) else [node]
        length, inner = whole.shape[0] if whole.shape else None, whole.shape[1:]
        if len(others) > len(inner) or (isinstance(first, ast.Slice) and (first.step or others or not length)):
            raise OutsideSubsetError("a slice that is not contiguous, or too many indices")
        if isinstance(first, ast.Slice):
            assert length
            start = self._position(first.lower, length) if first.lower else literal(0)
            stop = library.FUNCTIONS[min](self._position(first.upper, length), length) if first.upper else length
            count = library.FUNCTIONS[max](arithmetic("-", stop, start), literal(0))
            return whole.moved(arithmetic("*", start, inner[0]) if inner else start, (count, *inner))
        index = self._position(first, length)
        if not inner:
            return whole, index
        row = whole.moved(arithmetic("*", index, inner[0]), (literal(0),) if whole.empty else inner)
        return self.indexed(row, others[0]) if others else row

    def _position(self, node: ast.expr, length: Scalar | None) -> Scalar:
        index = integer(self.value(node))
        if index.writes:
            raise OutsideSubsetError("an index that has a side effect")
        return arithmetic("+", length, index) if length and (index.value or 0) < 0 else index

    def _UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return negated(self.test(node.operand))
        if not isinstance(node.op, ast.USub):
            raise OutsideSubsetError("~ or a leading +")
        x = scalar(self.value(node.operand))
        return made_of(max(x.kind, Kind.INT), f"-{x.within(ATOM)}", UNARY, x, value=folded(operator.neg, x))

    def _BinOp(self, node: ast.BinOp) -> Value:
        if type(node.op) not in OPERATIONS:
            raise OutsideSubsetError("a matrix product")
        return self.in_order(OPERATIONS[type(node.op)], scalar(self.value(node.left)), scalar(self.value(node.right)))

    def _BoolOp(self, node: ast.BoolOp) -> Value:
        """Outside a test, `and` and `or` give one of their operands."""
        is_or, operands = isinstance(node.op, ast.Or), list[Scalar]()
        for part in node.values:
            x = self.value(part)
            operands.append(x := literal(True) if isinstance(x, Static) else scalar(x))
            if x.value is not None and bool(x.value) == is_or:
                break
        if all(x.kind is Kind.BOOL for x in operands):
            return joined("||" if is_or else "&&", operands)
        result = operands.pop()
        for x in reversed([x for x in operands if x.value is None]):
            held = self.temporary(x.kind) if x.writes else x
            test = cast(replace(x, code=f"({held.code} = {x.code})", rank=ATOM) if x.writes else x, Kind.BOOL)
            result = scalar(chosen(test, held, result) if is_or else chosen(test, result, held))
        return result

    def _IfExp(self, node: ast.IfExp) -> Value:
        test = self.test(node.test)
        if test.value is not None:
            return self.value(node.body if test.value else node.orelse)
        return chosen(test, self.value(node.body), self.value(node.orelse))

    def _Compare(self, node: ast.Compare) -> Value:
        sides = [self.value(side) for side in (node.left, *node.comparators)]
        if any(scalar(side).writes for side in sides[1:-1]):
            raise OutsideSubsetError("a side effect in the middle of a chained comparison")
        return joined("&&", (self._related(op, *pair) for op, pair in zip(node.ops, pairwise(sides), strict=True)))

    def _related(self, op: ast.cmpop, a: Value, b: Value) -> Scalar:
        if isinstance(op, ast.In | ast.NotIn) and not scalar(a).writes:
            found = joined("||", (compared("==", scalar(a), scalar(part)) for part in self.parts(b)))
            return found if isinstance(op, ast.In) else negated(found)
        if type(op) not in _RELATIONS:
            raise OutsideSubsetError("`is`, or `in` after a side effect")
        if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
            if any(scalar(part).writes for part in a + b):
                raise OutsideSubsetError("a side effect in a comparison of tuples")
            first = self._related(op, a[0], b[0])
            tied = compared("==", a[0], b[0])
            return scalar(chosen(tied, self._related(op, a[1:], b[1:]), first)) if a[1:] else first
        a, b = (literal(1) if isinstance(side, Static) else side for side in (a, b))  # an address, against 0
        return self.in_order(partial(compared, _RELATIONS[type(op)]), scalar(a), scalar(b))

    def _Call(self, node: ast.Call) -> Value:
        callee, arguments = self.value(node.func), list(self._spread(node.args))
        if not isinstance(callee, Static):
            raise OutsideSubsetError("a call of something that is no function")
        function = callee.thing
        if function is len:
            (x,) = arguments
            return literal(len(x)) if isinstance(x, tuple) else replace(array(x), shape=array(x).shape[:1]).size
        if function is at:
            return array(arguments[0]).moved(integer(arguments[1]), ())
        if hasattr(function, "shared"):  # an opener, whose address already stands for the workspace
            return arguments[0]
        if function in library.FUNCTIONS and not node.keywords:
            return self.in_order(library.FUNCTIONS[function], *map(scalar, arguments))
        return self.invoke(function, arguments, {str(word.arg): self.value(word.value) for word in node.keywords})
