"""The derivatives of a step function as machine code, compiled once for each structure."""

from typing import NamedTuple

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from mpcc_hybrid.models.family import Equations
from mpcc_hybrid.symbolic.jit.machine import MAX_OPERATIONS, Compiled, compiled_once
from mpcc_hybrid.symbolic.tape import column_of

Indices = NDArray[np.int64]
MAX_DENSE = 5_000
"""The most parameters that a Jacobian is made for: its users keep a square matrix over them."""


class Rows(NamedTuple):
    """A compiled (x, u, theta) -> (x+, y, nonzeros of J), with J = d[moving states, y] / d[moving states, theta].

    The nonzeros of row r start at `starts[r]` with those by states, and go on at `splits[r]` with those by
    parameters. `columns` has the index of each one's state or parameter. The code takes theta[order].
    """

    address: int
    starts: Indices
    splits: Indices
    columns: Indices
    order: Indices


class Jacobian:
    """The owner of `rows`, for the parameters theta[by]. Get one from `jacobian_of`."""

    def __init__(self, equations: Equations, by: tuple[int, ...]) -> None:
        if len(by) > MAX_DENSE:
            raise ValueError(
                f"{equations.family} has {len(by):,} parameters, and the limit for Gauss-Newton and Kalman steps is "
                f"{MAX_DENSE:,}. Train it with LBFGS or Adam."
            )
        moving = equations.moving
        symbols = x, _, theta = equations.graph.sx_in()
        following, y = equations.differentiable(*symbols)
        results, variables = ca.vertcat(following[:moving, 0], y), ca.vertcat(x[:moving, 0], theta[list(by), 0])
        entries = ca.jacobian_sparsity(results, variables).nnz()
        if 2 * entries > MAX_OPERATIONS:
            raise ValueError(
                f"The Jacobian of {equations.family} is too large to compile: {entries:,} entries, and the limit is "
                f"{MAX_OPERATIONS // 2:,}. Train it with LBFGS or Adam."
            )
        transposed = ca.jacobian(results, variables).T
        self._code = Compiled(symbols, [following, y, transposed], steady=2)
        starts, columns = (np.array(part, dtype=np.int64) for part in transposed.sparsity().get_ccs())
        splits = starts[:-1] + [np.sum(row < moving) for row in np.split(columns, starts[1:-1])]
        columns = np.where(columns < moving, columns, columns - moving)
        self.rows = Rows(self._code.address, starts, splits, columns, self._code.order)


@compiled_once
def jacobian_of(equations: Equations, by: tuple[int, ...]) -> Jacobian:
    """The Jacobian of one step by its state and by theta[by]."""
    return Jacobian(equations, by)


class Backward(NamedTuple):
    """A compiled (x, u, theta, dV/dx+, dV/dy) -> (dV/dx, so many `factors`).

    The slope of V by each parameter is the product of the two factors that its row of `pairs` names. A matrix has far
    fewer factors than entries, and a loop sums their products over many samples at once. The code takes
    theta[order].
    """

    address: int
    factors: int
    pairs: Indices
    order: Indices


class Adjoint:
    """The owner of `backward`, for the parameters theta[by]. Get one from `adjoint_of`."""

    def __init__(self, equations: Equations, by: tuple[int, ...]) -> None:
        moving = equations.moving
        symbols = x, _, theta = equations.graph.sx_in()
        following, y = equations.differentiable(*symbols)
        costate, slope = ca.SX.sym("l", moving), ca.SX.sym("s", equations.outputs)
        variables = ca.vertcat(x[:moving, 0], theta[list(by), 0])
        back = ca.cse(ca.densify(ca.gradient(ca.dot(costate, following[:moving, 0]) + ca.dot(slope, y), variables)))
        factors = [
            entry.dep(k) if entry.is_op(ca.OP_MUL) else (entry, ca.SX(1))[k]
            for entry in back.nonzeros()[moving:]
            for k in (0, 1)
        ]
        _, first, pairs = np.unique([f.element_hash() for f in factors], return_index=True, return_inverse=True)
        order = np.argsort(first)  # not that of the hashes, which are addresses and differ between runs
        results = [back[:moving, 0], column_of([factors[i] for i in first[order]])]
        self._code = Compiled([*symbols, costate, slope], results, steady=2)
        self.backward = Backward(
            self._code.address, len(first), np.argsort(order)[pairs].reshape(-1, 2), self._code.order
        )


@compiled_once
def adjoint_of(equations: Equations, by: tuple[int, ...]) -> Adjoint:
    """One step backwards, with the slopes by theta[by]."""
    return Adjoint(equations, by)


@compiled_once
def encoder_of(equations: Equations) -> Compiled:
    """(past samples, theta) -> (hidden state, its dense Jacobian by theta, by rows)."""
    symbols = equations.encoder.sx_in()
    state = equations.encoder(*symbols)
    return Compiled(symbols, [state, ca.densify(ca.jacobian(state, symbols[1]).T)])
