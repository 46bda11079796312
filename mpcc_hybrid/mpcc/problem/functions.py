"""What is worked out once for a problem, whatever its parameters and scales: its derivatives and their patterns."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from mpcc_hybrid.mpcc.problem.reading import Problem
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.tape import depends, take

_LONG_ROW = 24


class Evaluator:
    """A CasADi function on NumPy arrays, without CasADi's slow conversions. A matrix comes as its nonzeros."""

    def __init__(self, inputs: Sequence[ca.SX], outputs: Sequence[ca.SX]) -> None:
        self.function = function = ca.Function("f", list(inputs), list(outputs))
        self._buffer, self._run = function.buffer()
        self._inputs = [np.zeros(function.nnz_in(i)) for i in range(len(inputs))]
        self._outputs = [np.zeros(function.nnz_out(i)) for i in range(len(outputs))]
        for i, array in enumerate(self._inputs):
            self._buffer.set_arg(i, array.data)
        for i, array in enumerate(self._outputs):
            self._buffer.set_res(i, array.data)

    def __call__(self, *arguments: Any) -> list[Array]:
        for array, argument in zip(self._inputs, arguments, strict=True):
            array[:] = argument
        self._run()
        return [array.copy() for array in self._outputs]


def jacobian_of(rows: ca.SX, x: ca.SX) -> ca.SX:
    """The sparse Jacobian.

    CasADi sweeps the whole graph about once for each entry of the longest row. So a long row is differentiated alone,
    which visits only its own part of the graph.
    """
    pattern = ca.jacobian_sparsity(rows, x).T
    starts, columns = pattern.colind(), pattern.row()
    long = np.diff(starts) > _LONG_ROW
    if not long.any():
        return ca.jacobian(rows, x) if columns else ca.SX(rows.numel(), x.numel())
    alone, together = np.flatnonzero(long).tolist(), np.flatnonzero(~long).tolist()
    entries = [ca.densify(ca.gradient(rows.nz[i], x.nz[columns[starts[i] : starts[i + 1]]])) for i in alone]
    transposed = ca.SX(pattern.sub(list(range(x.numel())), alone)[0], ca.vertcat(*entries))
    if together:
        transposed = ca.horzcat(transposed, ca.jacobian(ca.vec(rows.nz[together]), x).T)
    return transposed[:, np.argsort(alone + together).tolist()].T


class ScaledGraph(NamedTuple):
    """The objective, the rows and their Jacobian, in variables that are divided by their sizes.

    `p` holds the problem's parameters, the variables' sizes, and the factors of the rows and of the objective.
    """

    p: ca.SX
    f: ca.SX
    rows: ca.SX
    jacobian: ca.SX


class Lagrangian(NamedTuple):
    """The upper triangle of the Hessian of w f + y' c: as a function of (x, p, w, y), and the place of each nonzero."""

    hessian: Evaluator
    entries: tuple[np.ndarray, np.ndarray]


class Functions:
    """The evaluators of a problem, in the model's units. Its rows are the stack c = [g, G, H].

    Attributes:
        rows: The graph of c.
        G, H: Where the sides of the pairs are in c.
        pattern: Of the Jacobian: the row of each nonzero, and where each column starts.
        entries: The row and the column of each nonzero.
        nonlinear: For each row, whether it is nonlinear in x.
        simple: For each row, whether it is affine in at most one variable, and so as good as a bound.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        x, p, rows = problem.x, problem.p, ca.vertcat(problem.g, problem.G, problem.H)
        start, pairs = len(problem.rows), len(problem.pairs)
        self.G, self.H = np.arange(start, start + pairs), np.arange(start + pairs, start + 2 * pairs)
        self.bounds = Evaluator([p], [problem.lbx, problem.ubx, problem.lbg, problem.ubg])
        self.complete = Evaluator([x, p], [problem.completed[len(problem.variables) :, :]])
        self.values = Evaluator([x, p], [problem.f, rows])
        self.rows, self._gradient = rows, ca.densify(ca.gradient(problem.f, x))
        self.slope = Evaluator([x, p], [self._gradient])

        plain, others, known = np.flatnonzero(problem.plain), np.flatnonzero(~problem.plain), problem.slopes.tocoo()
        curved = take(rows, others)
        self._derived = jacobian_of(curved, x) if len(others) else ca.SX(0, x.numel())
        self._derive = Evaluator([x, p], [self._derived])
        at, starts = pattern_of(self._derived)
        row = np.append(plain[known.row], others[at])
        column = np.append(known.col, np.repeat(np.arange(x.numel()), np.diff(starts)))
        self._known, self._order = known.data, np.lexsort((row, column))
        self.entries = row[self._order].astype(np.int32), column[self._order].astype(int)
        self.pattern = self.entries[0], np.searchsorted(self.entries[1], np.arange(x.numel() + 1)).astype(np.int32)
        self.nonlinear = np.full(rows.numel(), bool(problem.jumps))
        self.nonlinear[others] |= depends(curved, x, 2)
        self.simple = (np.bincount(row, minlength=rows.numel()) <= 1) & ~self.nonlinear

    def derivatives(self, x: Array, p: Array) -> Array:
        """The nonzeros of the Jacobian."""
        return np.concatenate([self._known, *self._derive(x, p)])[self._order]

    @cached_property
    def scaled(self) -> ScaledGraph:
        """The scaled problem as graphs, for a back end that takes expressions."""
        problem, (rows, columns) = self.problem, self.entries
        x, count = problem.x, self.rows.numel()
        sizes, factors, factor = ca.SX.sym("size", x.numel()), ca.SX.sym("factor", count), ca.SX.sym("weight")
        f, stack, derived = ca.substitute([problem.f, self.rows, self._derived], [x], [sizes * x])
        jacobian = ca.SX(ca.Sparsity(count, x.numel(), self.pattern[1].tolist(), rows.tolist()))
        if len(rows):
            slopes = ca.vertcat(ca.DM(self._known.tolist()), ca.vec(derived.nz[:])).nz[self._order.tolist()]
            weights = ca.vec(factors.nz[rows.tolist()]) * ca.vec(sizes.nz[columns.tolist()])
            jacobian = ca.SX(jacobian.sparsity(), ca.densify(weights * ca.vec(slopes)))
        return ScaledGraph(ca.vertcat(problem.p, sizes, factors, factor), factor * f, ca.vec(factors * stack), jacobian)

    @cached_property
    def lagrangian(self) -> Lagrangian:
        x, curved = self.problem.x, np.flatnonzero(self.nonlinear).tolist()
        weight, multipliers = ca.SX.sym("w"), ca.SX.sym("y", self.rows.numel())
        hessian = weight * self._hessian
        if curved:
            rows = ca.dot(ca.vec(multipliers.nz[curved]), ca.vec(self.rows.nz[curved]))
            hessian += jacobian_of(ca.densify(ca.gradient(rows, x)), x)
        hessian = ca.triu(hessian)
        first, starts = pattern_of(hessian)
        entries = first.astype(int), np.repeat(np.arange(x.numel()), np.diff(starts))
        return Lagrangian(Evaluator([x, self.problem.p, weight, multipliers], [hessian]), entries)

    @cached_property
    def degree(self) -> int:
        """The polynomial degree of the objective: 0, 1, 2, or 3 for anything else."""
        problem = self.problem
        if problem.jumps:
            return 3
        if not ca.depends_on(self._gradient, problem.x):
            return 1 if ca.depends_on(problem.f, problem.x) else 0
        return 3 if depends(self._gradient, problem.x, 2).any() else 2

    @cached_property
    def affine(self) -> bool:
        """Whether each branch is an LP or a QP."""
        return self.degree <= 2 and not self.nonlinear.any()

    @cached_property
    def _hessian(self) -> ca.SX:
        """Of the objective."""
        return jacobian_of(self._gradient, self.problem.x)

    @cached_property
    def curvature(self) -> tuple[Evaluator, tuple[Any, Any], np.ndarray]:
        """The objective's Hessian, its pattern, and the column of each nonzero."""
        problem = self.problem
        hessian = self._hessian
        pattern = pattern_of(hessian)
        columns = np.repeat(np.arange(problem.x.numel()), np.diff(pattern[1]))
        return Evaluator([problem.x, problem.p], [hessian]), pattern, columns


def pattern_of(matrix: ca.SX) -> tuple[Any, Any]:
    """The row of each nonzero, and where each column starts."""
    return np.array(matrix.row(), dtype=np.int32), np.array(matrix.colind(), dtype=np.int32)
