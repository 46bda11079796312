"""Graphs as Pyomo expressions, and a pair of expressions in the forms that mixed-integer solvers take."""

from collections.abc import Sequence
from typing import Any

import casadi as ca
import pyomo.core as pyo

from mpcc_hybrid.symbolic.tape import JUMPS, KINKS, Tape, casadi_operation
from mpcc_hybrid.symbolic.to_pyomo import OPERATIONS


def expressions(symbols: Sequence[ca.SX], values: Sequence[Sequence[Any]], *columns: ca.SX) -> list[list[Any]]:
    """The columns, with Pyomo components or numbers in place of the symbols."""
    tape = Tape.of(ca.Function("f", list(symbols), [ca.densify(column) for column in columns]))
    return tape.replay(values, _apply, float)


def _apply(index: int, operation: str, *operands: Any) -> Any:
    """A condition on Params alone is settled now, since Pyomo's writers do not take one."""
    if operation == "if_else_zero" and not pyo.is_potentially_variable(operands[0]):
        return operands[1] if pyo.value(operands[0]) else 0.0
    if operation == "fabs":
        return abs(*operands)
    numbers = all(type(operand) is float for operand in operands)
    if numbers or (operation in JUMPS + KINKS and not any(map(pyo.is_potentially_variable, operands))):
        return float(casadi_operation(index, operation, *(ca.SX(pyo.value(operand)) for operand in operands)))
    return pyo.sqrt(*operands) if operation == "sqrt" else OPERATIONS[operation](*operands)


def state_signs(block: Any, sides: Sequence[Any]) -> None:
    """Both sides are at least 0."""
    block.sign = pyo.Constraint([0, 1], rule={k: (0.0, side, None) for k, side in enumerate(sides)})


def state_big_m(block: Any, sides: Sequence[Any], most: Sequence[float]) -> None:
    """A binary says which side may be positive, up to its M."""
    state_signs(block, sides)
    block.big_m = pyo.Param([0, 1], initialize=dict(enumerate(map(float, most))), mutable=True)
    first, second = (pyo.value(side, exception=False) or 0.0 for side in sides)
    block.second = pyo.Var(domain=pyo.Binary, initialize=int(first <= second))
    allowed = 1 - block.second, block.second
    block.limit = pyo.Constraint([0, 1], rule={k: sides[k] <= block.big_m[k] * allowed[k] for k in (0, 1)})


def state_sos1(block: Any, sides: Sequence[Any]) -> None:
    """Each side is a variable, and at most one of the two is not zero."""
    values = {k: max(pyo.value(side, exception=False) or 0.0, 0.0) for k, side in enumerate(sides)}
    block.side = pyo.Var([0, 1], bounds=(0, None), initialize=values)
    block.link = pyo.Constraint([0, 1], rule={k: block.side[k] == side for k, side in enumerate(sides)})
    block.either = pyo.SOSConstraint(var=block.side, sos=1)
