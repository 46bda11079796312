"""The discontinuities of a graph as if-then-else nodes, and the states that can take only a few values."""

from __future__ import annotations

import math
from functools import cache
from itertools import product
from typing import Any

import casadi as ca

from mpcc_hybrid.symbolic.tape import LEAVES, Node, Tape, casadi_operation, has_any

CONDITIONS = ("lt", "le", "eq", "ne", "not", "and", "or", "sign", "copysign", "if_else_zero")
_MOST_VALUES = 16


def evaluated(op: str, *operands: float) -> float:
    """One operation of a tape, on numbers."""
    return float(casadi_operation(0, op, *map(ca.SX, operands)))


def with_choices(tape: Tape) -> Tape:
    """The same graph with two operations in place of all `CONDITIONS`:

        ("below", a):           1 if a < 0, and otherwise 0
        ("where", c, a, b):     a if the node c, which is a "below", is 1, and otherwise b

    A product with a choice between constants, such as a gear ratio, becomes a choice between products. So what is
    affine in each mode needs no product of variables.
    """
    return _Rewriter(tape).tape


def choice_operation(index: int, op: str, *operands: ca.SX) -> ca.SX:
    """`casadi_operation` for such a tape."""
    if op == "below":
        return operands[0] < 0
    return ca.if_else(*operands) if op == "where" else casadi_operation(index, op, *operands)


def conditions(function: ca.Function) -> ca.Function:
    """A function of the same inputs, whose entries change their sign where this one may jump."""
    tape, symbols = with_choices(Tape.of(function)), function.sx_in()
    sides = tuple(node[1] for node in tape.nodes if node[0] == "below")
    return ca.Function("conditions", symbols, Tape(tape.nodes, (sides,)).graph(symbols, choice_operation))


class _Rewriter:
    def __init__(self, tape: Tape) -> None:
        self._nodes: list[Node] = []
        self._known: dict[Node, int] = {}
        self._leaves: list[float] = []  # how many constants each node chooses among; infinite if it is no such choice
        self._zero, self._one = self._add("const", 0.0), self._add("const", 1.0)
        new: list[int] = []
        for op, *operands in tape.nodes:
            if op in LEAVES:
                new.append(self._add(op, *operands))
            elif op == "add" and (sides := _if_else(tape, *operands) or _if_else(tape, *operands[::-1])):
                new.append(self._where(*(new[i] for i in sides)))
            else:
                new.append(self._apply(op, *(new[i] for i in operands)))
        self.tape = _pruned(self._nodes, [[new[i] for i in output] for output in tape.outputs])

    def _add(self, *node: Any) -> int:
        if node not in self._known:
            self._known[node] = len(self._nodes)
            self._nodes.append(node)
            branches = sum(self._leaves[i] for i in node[2:]) if node[0] == "where" else math.inf
            self._leaves.append(1 if node[0] == "const" else branches)
        return self._known[node]

    def _choice(self, condition: int, a: int, b: int) -> int:
        a, b = (self._nodes[i][k] if self._nodes[i][:2] == ("where", condition) else i for i, k in ((a, 2), (b, 3)))
        return a if a == b else self._add("where", condition, a, b)

    def _where(self, truth: int, a: int, b: int) -> int:
        """a if `truth` is not zero."""
        if self._leaves[truth] > _MOST_VALUES**2:
            return self._where(self._apply("sign", truth), a, b)
        op, first, *sides = self._nodes[truth]
        if op == "const":
            return a if first else b
        return self._choice(first, *(self._where(side, a, b) for side in sides))

    def _less(self, a: int, b: int) -> int:
        difference = a if b == self._zero else self._apply("sub", a, b)
        return self._choice(self._add("below", difference), self._one, self._zero)

    def _apply(self, op: str, *operands: int) -> int:
        leaves, (a, b), zero, one = [self._leaves[i] for i in operands], (*operands, 0)[:2], self._zero, self._one
        if max(leaves) == 1:
            return self._add("const", evaluated(op, *(self._nodes[i][1] for i in operands)))
        if op == "if_else_zero":
            return self._where(a, b, zero)
        few = [k for k, count in enumerate(leaves) if 1 < count <= _MOST_VALUES]
        if few and (math.prod(leaves) <= _MOST_VALUES or op == "mul" or (op == "div" and 1 in few)):
            k = few[-1]
            _, condition, *sides = self._nodes[operands[k]]
            return self._choice(condition, *(self._apply(op, *operands[:k], i, *operands[k + 1 :]) for i in sides))
        if op not in CONDITIONS:
            return zero if op == "mul" and zero in operands else self._add(op, *operands)
        minus_one = self._add("const", -1.0)
        return {
            "lt": lambda: self._less(a, b),
            "le": lambda: self._where(self._less(b, a), zero, one),
            "ne": lambda: self._where(self._less(a, b), one, self._less(b, a)),
            "eq": lambda: self._where(self._apply("ne", a, b), zero, one),
            "not": lambda: self._where(a, zero, one),
            "and": lambda: self._where(a, self._where(b, one, zero), zero),
            "or": lambda: self._where(a, one, self._where(b, one, zero)),
            "sign": lambda: self._where(self._less(a, zero), minus_one, self._less(zero, a)),
            "copysign": lambda: self._apply(
                "mul", self._apply("fabs", a), self._where(self._less(b, zero), minus_one, one)
            ),
        }[op]()


def _if_else(tape: Tape, first: int, second: int) -> tuple[int, int, int] | None:
    """(c, a, b), if these are the two terms of which CasADi makes `if_else(c, a, b)`."""
    one, other = tape.nodes[first], tape.nodes[second]
    if one[0] == other[0] == "if_else_zero" and tape.nodes[other[1]] == ("not", one[1]):
        return one[1], one[2], other[2]
    return None


def _pruned(nodes: list[Node], outputs: list[list[int]]) -> Tape:
    used = {i for output in outputs for i in output}
    for index in reversed(range(len(nodes))):
        if index in used and nodes[index][0] not in LEAVES:
            used.update(nodes[index][1:])
    new = {index: k for k, index in enumerate(sorted(used))}
    kept = [
        node if node[0] in LEAVES else (node[0], *(new[i] for i in node[1:])) for node in map(nodes.__getitem__, new)
    ]
    return Tape(tuple(kept), tuple(tuple(new[i] for i in output) for output in outputs))


def has_conditions(function: ca.Function) -> bool:
    return has_any(function, CONDITIONS)


def discrete_states(step: ca.Function, start: list[float]) -> dict[int, list[float]]:
    """The levels of each state of (x, u) -> (x+, y) that can reach only a few values from this start, whatever u is."""
    if not has_conditions(step):
        return {}
    tape, apply = with_choices(Tape.of(step)), cache(evaluated)

    def values(_: int, op: str, *sets: Any) -> Any:
        """None is any value."""
        if op == "below":
            return {0.0, 1.0} if sets[0] is None else {float(value < 0) for value in sets[0]}
        if op == "where":
            sets = tuple(sets[1 if truth else 2] for truth in sets[0])
        if None in sets:
            return None
        found = set().union(*sets) if op == "where" else {apply(op, *each) for each in product(*sets)}
        return found if len(found) <= _MOST_VALUES else None

    def successors(i: int, value: float) -> Any:
        x = [*reached[:i], {value}, *reached[i + 1 :]]
        return tape.replay([x, [None] * step.numel_in(1)], values, lambda number: {number})[0][i]

    reached: list[Any] = [{value} for value in start]
    before = None
    while reached != before:
        before = list(reached)
        for i, known in enumerate(before):
            found = [None] if known is None else [successors(i, value) for value in known]
            together = None if None in found else known.union(*found)
            reached[i] = together if together and len(together) <= _MOST_VALUES else None
    # The start value counts as a level only if the state can come back to it.
    entered = {i: [successors(i, value) - {value} for value in known] for i, known in enumerate(reached) if known}
    return {i: sorted(levels) for i, sets in entered.items() if len(levels := set().union(*sets)) > 1}
