"""A CasADi graph as the variables, constraints and complementarity pairs of a Pyomo block."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import casadi as ca
import pyomo.core as pyo
from pyomo.mpec import Complementarity, complements

from mpcc_hybrid.symbolic.jumps import choice_operation
from mpcc_hybrid.symbolic.tape import KINKS, LEAVES, Tape, column_of

_SAME_NAME = "exp log sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh floor ceil".split()  # noqa: SIM905
OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "pow": operator.pow,
    "constpow": operator.pow,
    "sq": lambda a: a**2,
    "twice": lambda a: 2 * a,
    "sqrt": lambda a: pyo.sqrt(a + 1e-16),  # a finite slope at an empty tank, for an error of at most 1e-8
    "inv": lambda a: 1 / a,
    "expm1": lambda a: pyo.exp(a) - 1,
    "log1p": lambda a: pyo.log(1 + a),
    "hypot": lambda a, b: pyo.sqrt(a**2 + b**2),
    "sign": lambda a: _truth(a > 0) - _truth(a < 0),
    "lt": lambda a, b: _truth(a < b),
    "le": lambda a, b: _truth(a <= b),
    "eq": lambda a, b: _truth(a == b),
    "ne": lambda a, b: 1 - _truth(a == b),
    "not": lambda a: _truth(a == 0),
    "and": lambda a, b: 1 - _truth(a * b == 0),
    "or": lambda a, b: 1 - _truth(a == 0) * _truth(b == 0),
    "where": lambda c, a, b: b + (a - b) * c,
    "if_else_zero": lambda a, b: pyo.Expr_if(a == 0, 0.0, b),
    **{name: getattr(pyo, name) for name in _SAME_NAME},
}


class Lifting:
    """A graph, ready to be stated on any number of blocks.

    Each kink gets a variable z and one pair, and a many-way max is a chain of them:

        z = max(a, b):  0 <= z - a  _|_  z - b >= 0
        z = min(a, b):  0 <= a - z  _|_  b - z >= 0
        z = |a|:        0 <= z - a  _|_  z + a >= 0

    Unlike the multipliers of a many-way max, these variables are unique at a tie. A nonlinear value that is read
    more than once gets a variable too, so that no expression is written out twice.
    """

    def __init__(self, inputs: Sequence[ca.SX], outputs: Sequence[ca.SX]) -> None:
        self._tape = self._rewritten(
            Tape.of(ca.Function("f", list(inputs), [ca.densify(o) for o in outputs], {"cse": True}))
        )
        self._lifted = _nodes_to_lift(self._tape)
        values = {}

        def keep(index: int, op: str, *operands: ca.SX) -> ca.SX:
            values[index] = choice_operation(index, op, *operands)
            return values[index]

        self._tape.graph(inputs, keep)
        self._values = ca.Function("z", list(inputs), [column_of([values[index] for index in self._lifted])])

    def add(self, block: Any, *inputs: Sequence[Any]) -> list[list[Any]]:
        """Give the block `z`, `kink` and `definition`. Returns the graph's results as Pyomo expressions."""
        block.z = pyo.Var(range(len(self._lifted)), initialize=0.0)
        kinks = [k for index, k in self._lifted.items() if self._tape.nodes[index][0] in KINKS]
        block.kink, block.definition = Complementarity(kinks), pyo.Constraint(range(len(self._lifted)))

        def apply(index: int, op: str, *operands: Any) -> Any:
            if index not in self._lifted:
                return OPERATIONS[op](*operands)
            self._state(block, self._lifted[index], op, *operands)
            return block.z[self._lifted[index]]

        return self._tape.replay(inputs, apply, float)

    def _rewritten(self, tape: Tape) -> Tape:
        return tape

    def _state(self, block: Any, k: int, op: str, *operands: Any) -> None:
        """Make z[k] the result of this operation."""
        z = block.z[k]
        if op not in KINKS:
            block.definition[k] = z == OPERATIONS[op](*operands)
            return
        a, b = operands if op != "fabs" else (operands[0], -operands[0])
        block.kink.add(k, complements(a - z >= 0, b - z >= 0) if op == "fmin" else complements(z - a >= 0, z - b >= 0))

    def start(self, block: Any, *inputs: Any) -> None:
        """Set the block's variables to what they are at these numbers."""
        for variable, value in zip(block.z.values(), self._values(*inputs).nonzeros(), strict=True):
            if not variable.fixed:
                variable.set_value(value, skip_validation=True)


def _truth(condition: Any) -> Any:
    return pyo.Expr_if(condition, 1.0, 0.0)


def _nodes_to_lift(tape: Tape) -> dict[int, int]:
    """The nodes that get a variable, each with that variable's index."""
    uses = tape.uses()
    lifted: dict[int, int] = {}
    nonlinear = [False] * len(tape.nodes)
    for index, (op, *operands) in enumerate(tape.nodes):
        if op in LEAVES:
            continue
        if op not in (*KINKS, *OPERATIONS, "below"):
            raise ValueError(f"The model uses the function {op!r}, which Pyomo does not have.")
        constant = [tape.nodes[i][0] == "const" for i in operands]
        affine = op in ("add", "sub", "neg", "twice") or (op == "mul" and any(constant))
        affine = affine or (op == "div" and constant[1]) or (op == "where" and all(constant[1:]))
        nonlinear[index] = not affine or any(nonlinear[i] for i in operands)
        if op in (*KINKS, "below") or (nonlinear[index] and (uses[index] > 1 or op == "where")):
            lifted[index], nonlinear[index] = len(lifted), False
    return lifted
