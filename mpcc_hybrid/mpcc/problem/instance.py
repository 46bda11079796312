"""A problem in numbers: its values, derivatives and residuals at given parameters."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.problem.reading import INFINITE, Problem
from mpcc_hybrid.mpcc.result import Proof, Status
from mpcc_hybrid.signals.arrays import Array

FEASIBILITY = 1e-6
"""The largest violation, and the largest min(G, H), of a point that counts as feasible, in the scaled problem."""
_LONG_ROW = 24
_NO_PIVOT = 1e-300  # that of a variable that the objective is linear in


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


class Functions:
    """What is worked out once for a problem, whatever its parameters and scales.

    Attributes:
        x: The variables, each divided by its size.
        p: The problem's parameters, the variables' sizes, and the factors of the rows and of the objective.
        f: The scaled objective.
        rows: The scaled stack c = [g, G, H].
        G, H: Where the sides of the pairs are in it.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.x = x = problem.x
        rows = ca.vertcat(problem.g, problem.G, problem.H)
        sizes, factors, factor = ca.SX.sym("size", x.numel()), ca.SX.sym("factor", rows.numel()), ca.SX.sym("weight")
        self.p = p = ca.vertcat(problem.p, sizes, factors, factor)
        f, rows, completed = ca.substitute([problem.f, rows, problem.completed], [x], [sizes * x])
        self.f, self.rows = factor * f, ca.vec(factors * rows)
        start, pairs, own = len(problem.rows), len(problem.pairs), len(problem.variables)
        self.G, self.H = np.arange(start, start + pairs), np.arange(start + pairs, start + 2 * pairs)
        self.bounds = Evaluator([problem.p], [problem.lbx, problem.ubx, problem.lbg, problem.ubg])
        self.complete = Evaluator([x, p], [ca.vertcat(x[:own, :], (completed / sizes)[own:, :])])
        self.values = Evaluator([x, p], [self.f, self.rows])
        self.gradient, self.jacobian = ca.densify(ca.gradient(self.f, x)), jacobian_of(self.rows, x)
        self.slope = Evaluator([x, p], [self.gradient])
        self.derivatives = Evaluator([x, p], [self.jacobian])
        self.pattern = pattern_of(self.jacobian)
        self.entries = self.pattern[0], np.repeat(np.arange(x.numel()), np.diff(self.pattern[1]))
        self.nonlinear = np.ones(self.rows.numel(), bool) if problem.jumps else _nonlinear(self.rows, x)

    @cached_property
    def degree(self) -> int:
        """Of the objective: 0, 1, 2, or 3 for anything else."""
        problem = self.problem
        if problem.jumps:
            return 3
        if not ca.depends_on(self.gradient, problem.x):
            return 1 if ca.depends_on(problem.f, problem.x) else 0
        return 3 if _nonlinear(self.gradient, problem.x).any() else 2

    @cached_property
    def curvature(self) -> tuple[Evaluator, tuple[Any, Any]]:
        """The objective's Hessian, and its pattern."""
        hessian = jacobian_of(self.gradient, self.problem.x)
        return Evaluator([self.x, self.p], [hessian]), pattern_of(hessian)


@dataclass(frozen=True, eq=False)
class Point:
    """x with its objective f, its rows c and its residuals, which are infinite where a value is not finite."""

    x: Array
    f: float
    c: Array
    violation: float
    complementarity: float

    @property
    def residual(self) -> float:
        return max(self.violation, self.complementarity)

    @property
    def feasible(self) -> bool:
        return self.residual <= FEASIBILITY


@dataclass(frozen=True, eq=False)
class Answer:
    """What a solver found. `duals` are the derivatives of f by the active bound of each row of c.

    `details` are further fields of the Result.
    """

    status: Status
    point: Point | None = None
    proof: Proof = Proof.FEASIBLE
    message: str = ""
    duals: Array | None = None
    bound: float = np.nan
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def feasible(self) -> bool:
        return self.point is not None and self.point.feasible


@dataclass(frozen=True, eq=False)
class Scales:
    """The size of each variable, of each row of c and of the objective, in the model's units."""

    x: Array
    c: Array
    f: float


class Instance:
    """A problem at the present values of its parameters: lbx <= x <= ubx and lower <= c(x) <= upper.

    Every variable and row, and the objective, is divided by its size in `scales`. Those are 1 until it is `scaled`.
    """

    def __init__(self, functions: Functions) -> None:
        self.functions, self.problem = functions, functions.problem
        self._parameters = self.problem.parameter_values()
        bounds = functions.bounds(self._parameters)
        lbx, ubx, lbg, ubg = (np.where(abs(bound) >= INFINITE, np.copysign(np.inf, bound), bound) for bound in bounds)
        sides = np.zeros(2 * len(functions.G))
        self._bounds = lbx, ubx, np.concatenate([lbg, sides]), np.concatenate([ubg, sides + np.inf])
        self._apply(Scales(np.ones(len(lbx)), np.ones(len(lbg) + len(sides)), 1.0))

    def _apply(self, scales: Scales) -> None:
        self.scales = scales
        self.p = np.concatenate([self._parameters, scales.x, 1 / scales.c, [1 / scales.f]])
        lbx, ubx, lower, upper = self._bounds
        low, high = lbx / scales.x, ubx / scales.x
        # Rounding must not put a variable past its bound, where a root may not be defined.
        self.lbx = np.where((low * scales.x < lbx) & (low < high), np.nextafter(low, high), low)
        self.ubx = np.where((high * scales.x > ubx) & (low < high), np.nextafter(high, low), high)
        self.lower, self.upper = lower / scales.c, upper / scales.c

    def scaled(self, scales: Scales) -> "Instance":
        """The same problem with other sizes."""
        other = copy(self)
        vars(other).pop("hessian_root", None)
        other._apply(scales)
        return other

    def unscaled(self, x: Array) -> Array:
        """x in the model's units. An entry on its bound is exactly on it."""
        lbx, ubx = self._bounds[:2]
        return np.where(x == self.lbx, lbx, np.where(x == self.ubx, ubx, x * self.scales.x))

    def point(self, x: Array) -> Point:
        """Evaluate the user's model. Auxiliary entries of x are worked out from the others."""
        return self.relaxed_point(self.functions.complete(x, self.p)[0])

    def relaxed_point(self, x: Array) -> Point:
        """Evaluate with the auxiliary entries as they are, to see how far a relaxation is from complementarity."""
        functions = self.functions
        (f,), c = functions.values(x, self.p)
        if not (np.isfinite(f) and np.isfinite(x).all() and np.isfinite(c).all()):
            return Point(x, float(f), c, np.inf, np.inf)
        whole = x[self.problem.integer]
        excess = self.lbx - x, x - self.ubx, self.lower - c, c - self.upper, abs(whole - whole.round())
        smaller = np.minimum(c[functions.G], c[functions.H])
        return Point(
            x, float(f), c, float(np.concatenate(excess).max(initial=0.0)), float(smaller.max(initial=0.0)) + 0.0
        )

    def nearest_branch(self, point: Point) -> np.ndarray:
        """For each pair, whether G is the side to hold at zero."""
        return point.c[self.functions.G] <= point.c[self.functions.H]

    @property
    def columns(self) -> tuple[Array, Array]:
        return self.lbx, self.ubx

    def with_integers_at(self, x: Array) -> "Instance":
        """A copy whose integer variables are fixed at x, rounded."""
        fixed, integer = copy(self), self.problem.integer
        fixed.lbx = np.where(integer, np.maximum(x.round(), self.lbx), self.lbx)
        fixed.ubx = np.where(integer, np.minimum(x.round(), self.ubx), self.ubx)
        return fixed

    def gradient(self, x: Array) -> Array:
        """Of the objective."""
        return self.functions.slope(x, self.p)[0]

    def jacobian(self, x: Array) -> sparse.csc_array:
        """Of the rows."""
        (entries,) = self.functions.derivatives(x, self.p)
        return sparse.csc_array((entries, *self.functions.pattern), shape=(len(self.lower), len(x)), copy=True)

    def hessian(self, x: Array | float = 0.0) -> sparse.csc_array:
        """Of the objective."""
        evaluate, pattern = self.functions.curvature
        return sparse.csc_array((evaluate(x, self.p)[0], *pattern), shape=(len(self.lbx),) * 2, copy=True)

    def has_convex_objective(self) -> bool:
        """Whether the objective is linear or a convex quadratic."""
        return self.functions.degree < 2 or self.hessian_root is not None

    @cached_property
    def hessian_root(self) -> sparse.csr_array | None:
        """A sparse R for which R' R is the Hessian, to 1e-9 of its diagonal. None but for a convex quadratic."""
        if self.functions.degree != 2:
            return None
        hessian = self.hessian()
        # Definite if and only if elimination down the diagonal meets only positive pivots.
        shifted = hessian + sparse.diags_array(1e-9 * abs(hessian.diagonal()) + _NO_PIVOT)
        try:
            factors = splu(shifted.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
        except RuntimeError:
            return None
        if (factors.perm_r != factors.perm_c).any() or not ((pivots := factors.U.diagonal()) > 0).all():
            return None
        root = sparse.diags_array(pivots**-0.5) @ sparse.csr_array(factors.U)
        return root[np.flatnonzero(pivots > _NO_PIVOT)][:, factors.perm_c]

    def around(self, x: Array, step: float) -> list[Array]:
        """x, and two points within the bounds that are up to a relative `step` away from it."""
        wobble = step * np.maximum(1.0, abs(x)) * np.cos(np.arange(len(x)) ** 2.0)
        return [np.clip(x + k * wobble, self.lbx, self.ubx) for k in (0, 1, -1)]

    def gradient_size(self, x: Array, step: float) -> float:
        """The objective's largest slope at x or a relative `step` away: a scale that does not vanish at a minimum."""
        slopes = abs(np.concatenate([self.gradient(near) for near in self.around(x, step)]))
        return float(slopes[np.isfinite(slopes)].max(initial=0.0)) or 1.0

    def holds_roughly(self, point: Point) -> bool:
        """Whether a point is feasible but for the rounding in each row, which grows with its terms."""
        with np.errstate(over="ignore", invalid="ignore"):
            rounding = 1e-9 * (abs(self.jacobian(point.x)) @ abs(point.x))
            return bool((self._excess(point) <= FEASIBILITY + np.append(rounding, 0 * point.x)).all())

    def worst(self, point: Point) -> str:
        """The component that is violated most, and by how much in its own units."""
        excess, rows = self._excess(point), len(point.c)
        entry = int(excess.argmax())
        name = self.problem.row_name(entry) if entry < rows else self.problem.variable_name(entry - rows)
        return f"{name} by {excess[entry] * np.append(self.scales.c, self.scales.x)[entry]:.3g}"

    def _excess(self, point: Point) -> Array:
        """Of each row and then of each variable. The smaller side of a pair should be zero."""
        excess = np.maximum(self.lower - point.c, point.c - self.upper)
        held = np.where(self.nearest_branch(point), self.functions.G, self.functions.H)
        excess[held] = abs(point.c[held])
        return np.append(excess, np.maximum(self.lbx - point.x, point.x - self.ubx))

    def not_finite(self, x: Array) -> str | None:
        """The name of a component whose value or derivative at x is NaN or infinite, if there is one."""
        problem, functions = self.problem, self.functions
        (f,), c = functions.values(x, self.p)
        bad = ~np.isfinite(c)
        bad[functions.pattern[0][~np.isfinite(functions.derivatives(x, self.p)[0])]] = True
        if bad.any():
            return problem.row_name(int(bad.argmax()))
        return None if np.isfinite(f) and np.isfinite(self.gradient(x)).all() else problem.objective.name

    def bad_data(self) -> Answer | None:
        """The answer for a NaN among the parameters or the bounds, or for bounds that leave no room."""
        problem = self.problem
        if (bad := np.isnan(self._parameters)).any():
            return Answer(Status.INVALID_NUMBER, message=f"{problem.parameters[bad.argmax()].name} is NaN.")
        for low, high, name in (self.lbx, self.ubx, problem.variable_name), (self.lower, self.upper, problem.row_name):
            if (bad := np.isnan(low) | np.isnan(high)).any():
                return Answer(Status.INVALID_NUMBER, message=f"A bound of {name(int(bad.argmax()))} is NaN.")
            if (bad := (low > high + 1e-9 * abs(high) + FEASIBILITY) | (low == np.inf) | (high == -np.inf)).any():
                return Answer(Status.INFEASIBLE, message=f"The bounds of {name(int(bad.argmax()))} cross.")
        return None


Run = Callable[[Instance, Array, Budget], Answer]
"""Solves an instance from a start point."""


def pattern_of(matrix: ca.SX) -> tuple[Any, Any]:
    """The row of each nonzero, and where each column starts."""
    return np.array(matrix.row(), dtype=np.int32), np.array(matrix.colind(), dtype=np.int32)


def _nonlinear(rows: ca.SX, x: ca.SX) -> np.ndarray:
    if rows.is_empty() or x.is_empty():
        return np.zeros(rows.numel(), bool)
    return np.array(ca.which_depends(rows, x, 2, True), dtype=bool)
