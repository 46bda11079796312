"""A CasADi graph as a flat list of named operations, which every translation walks."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

UNARY = (
    *("neg", "sq", "twice", "inv", "sqrt", "exp", "expm1", "log", "log1p", "erf"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("fabs", "sign", "floor", "ceil", "not"),
)
BINARY = (
    *("add", "sub", "mul", "div", "pow", "constpow", "atan2", "hypot", "fmod", "copysign", "fmax", "fmin"),
    *("lt", "le", "eq", "ne", "and", "or", "if_else_zero"),
)
LEAVES = ("input", "const")
KINKS = ("fmax", "fmin", "fabs")
JUMPS = ("sign", "floor", "ceil", "not", "fmod", "copysign", "lt", "le", "eq", "ne", "and", "or", "if_else_zero")

_CODES = {name: getattr(ca, f"OP_{name.upper()}") for name in UNARY + BINARY}
_NAMES = {code: name for name, code in _CODES.items()}

Node = tuple[Any, ...]


@dataclass(frozen=True)
class Tape:
    """Operations in the order of evaluation.

    Attributes:
        nodes: Each is ("input", argument, entry), ("const", value) or (operation, *indices of earlier nodes).
        outputs: For each result, the nodes of its entries. Those of a matrix are its nonzeros, by column.
    """

    nodes: tuple[Node, ...]
    outputs: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, function: ca.Function) -> Tape:
        """The tape of an SX function."""
        nodes: list[Node] = []
        outputs = [[0] * function.nnz_out(i) for i in range(function.n_out())]
        held: dict[int, int] = {}  # CasADi reuses its work slots; this is the node that each holds now.
        parts = (function.instruction_id, function.instruction_input, function.instruction_output)
        steps = range(function.n_instructions())
        for k, code, operands, targets in zip(steps, *(map(part, steps) for part in parts), strict=True):
            if code == ca.OP_OUTPUT:
                outputs[targets[0]][targets[1]] = held[operands[0]]
                continue
            if code == ca.OP_INPUT:
                nodes.append(("input", *operands))
            elif code == ca.OP_CONST:
                nodes.append(("const", function.instruction_constant(k)))
            elif code in _NAMES:
                nodes.append((_NAMES[code], *[held[slot] for slot in operands]))
            else:
                name = next(name[3:] for name in dir(ca) if name.startswith("OP_") and getattr(ca, name) == code)
                raise ValueError(f"The operation {name.lower()!r} is not supported.")
            held[targets[0]] = len(nodes) - 1
        return cls(tuple(nodes), tuple(map(tuple, outputs)))

    def uses(self) -> Counter[int]:
        """How often each node is read, by operations and results."""
        count = Counter(i for op, *operands in self.nodes if op not in LEAVES for i in operands)
        count.update(i for output in self.outputs for i in output)
        return count

    def replay(
        self, inputs: Sequence[Sequence[Any]], apply: Callable[..., Any], constant: Callable[[float], Any]
    ) -> list[list[Any]]:
        """Evaluate on any kind of value. `apply(node index, operation, *operands)` does one operation."""
        values: list[Any] = []
        for index, (op, *operands) in enumerate(self.nodes):
            if op == "input":
                values.append(inputs[operands[0]][operands[1]])
            elif op == "const":
                values.append(constant(operands[0]))
            else:
                values.append(apply(index, op, *[values[i] for i in operands]))
        return [[values[i] for i in output] for output in self.outputs]

    def degrees(self, inputs: Sequence[Sequence[float]]) -> list[list[float]]:
        """The polynomial degree of each result, given that of each input. Infinite for what is no polynomial."""

        def apply(index: int, op: str, *operands: float) -> float:
            if not any(operands) or op in ("add", "sub", "neg", "twice") or (op == "div" and not operands[1]):
                return max(operands)
            if op in ("mul", "sq"):
                return operands[0] + operands[-1]
            exponent = self.nodes[self.nodes[index][-1]]
            if op in ("pow", "constpow") and exponent[0] == "const" and exponent[1] in (1, 2):
                return operands[0] * exponent[1]
            return math.inf

        return self.replay(inputs, apply, lambda _: 0)

    def graph(self, inputs: Sequence[ca.SX], apply: Callable[..., ca.SX] | None = None) -> list[ca.SX]:
        """The results as CasADi columns of the given columns. `apply` may rewrite operations on the way."""
        results = self.replay([ca.vertsplit(column) for column in inputs], apply or casadi_operation, ca.SX)
        return [column_of(entries) for entries in results]


def casadi_operation(_index: int, op: str, *operands: ca.SX) -> ca.SX:
    """One operation of a tape, on CasADi scalars."""
    return (ca.SX.unary if len(operands) == 1 else ca.SX.binary)(_CODES[op], *operands)


def with_flat_roots(index: int, op: str, *operands: ca.SX) -> ca.SX:
    """`casadi_operation`, with a root's derivative at zero set to zero, or that of sqrt(max(x, 0)) would be NaN."""
    base, *exponent = operands
    if op not in ("sqrt", "pow", "constpow") or any(e.is_constant() and not 0 < float(e) < 1 for e in exponent):
        return casadi_operation(index, op, *operands)
    return (base != 0) * casadi_operation(index, op, base + (base == 0), *exponent)


def has_any(function: ca.Function, operations: Sequence[str]) -> bool:
    """Whether the graph has one of these operations."""
    return not {_CODES[op] for op in operations}.isdisjoint(
        map(function.instruction_id, range(function.n_instructions()))
    )


def flat_at_roots(function: ca.Function) -> ca.Function:
    """The same function, with the slope of each root at zero taken as zero."""
    if not has_any(function, ("sqrt", "pow", "constpow")):
        return function
    symbols = function.sx_in()
    return ca.Function(function.name(), symbols, Tape.of(function).graph(symbols, with_flat_roots))


def take(expression: ca.SX, entries: Any) -> ca.SX:
    """A column of these nonzeros, which may be none."""
    return ca.vec(expression.nz[np.asarray(entries).tolist()]) if len(entries) else ca.SX(0, 1)


def depends(column: ca.SX, symbols: ca.SX, order: int = 1) -> Any:
    """Whether each entry depends on these symbols, or with order 2, whether its slopes in them do."""
    if not (column.numel() and symbols.numel()):
        return np.zeros(column.numel(), dtype=bool)
    return np.array(ca.which_depends(column, symbols, order, True), dtype=bool)


def constants_in(column: ca.SX, symbols: ca.SX) -> Any:
    """The value of each entry that is a constant, and NaN for the others. It may have no other symbols."""
    values = ca.Function("values", [symbols], [ca.densify(column)])(0).full().ravel()
    return np.where(depends(column, symbols), np.nan, values)


def distinct(column: ca.SX) -> tuple[ca.SX, Any]:
    """(the entries that differ, in their order; the position of each entry among them)."""
    column = ca.cse(ca.densify(column))
    _, first, label = np.unique([e.element_hash() for e in column.nonzeros()], return_index=True, return_inverse=True)
    return take(column, np.sort(first)), np.argsort(np.argsort(first))[label]


def column_of(entries: Sequence[Any]) -> ca.SX:
    """A dense SX column, also of no entries or of plain numbers."""
    return ca.densify(ca.vertcat(ca.SX(0, 1), *entries))
