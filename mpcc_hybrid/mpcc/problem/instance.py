"""A problem in numbers: its values, derivatives and residuals at given parameters."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.reading import INFINITE
from mpcc_hybrid.mpcc.result import Proof, Status
from mpcc_hybrid.signals.arrays import Array

FEASIBILITY = 1e-6
"""The largest violation, and the largest min(G, H), of a point that counts as feasible, in the scaled problem."""
_NO_PIVOT = 1e-300  # the pivot of a variable in which the objective is linear


def generic_vector(size: int) -> Array:
    """Entries within [-1, 1] that follow no pattern, and are the same at every call."""
    return np.cos(np.arange(size) ** 2.0)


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

    `details` are further fields of the Result, and `others` the further solutions of a multi-start.
    """

    status: Status
    point: Point | None = None
    proof: Proof = Proof.FEASIBLE
    message: str = ""
    duals: Array | None = None
    bound: float = np.nan
    details: dict[str, Any] = field(default_factory=dict)
    others: list["Answer"] = field(default_factory=list)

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

    def __init__(self, functions: Functions, parameters: Array | None = None) -> None:
        self.functions, self.problem = functions, functions.problem
        self.parameters = self.problem.parameter_values() if parameters is None else parameters
        bounds = functions.bounds(self.parameters)
        lbx, ubx, lbg, ubg = (np.where(abs(bound) >= INFINITE, np.copysign(np.inf, bound), bound) for bound in bounds)
        sides = np.zeros(2 * len(functions.G))
        self._bounds = lbx, ubx, np.concatenate([lbg, sides]), np.concatenate([ubg, sides + np.inf])
        self._apply(Scales(np.ones(len(lbx)), np.ones(len(lbg) + len(sides)), 1.0))

    def _apply(self, scales: Scales) -> None:
        self.scales = scales
        lbx, ubx, lower, upper = self._bounds
        low, high = lbx / scales.x, ubx / scales.x
        # Rounding must not put a variable past its bound, where a root may not be defined.
        self.lbx = np.where((low * scales.x < lbx) & (low < high), np.nextafter(low, high), low)
        self.ubx = np.where((high * scales.x > ubx) & (low < high), np.nextafter(high, low), high)
        self.lower, self.upper = lower / scales.c, upper / scales.c

    def scaled(self, scales: Scales) -> "Instance":
        """The same problem with other sizes."""
        other = copy(self)
        for cached in ("hessian_root", "_factors", "_constant_slopes", "offsets", "simple_rows"):
            vars(other).pop(cached, None)
        other._apply(scales)
        return other

    @property
    def p(self) -> Array:
        """The parameters of `Functions.scaled`."""
        return np.concatenate([self.parameters, self.scales.x, 1 / self.scales.c, [1 / self.scales.f]])

    def unscaled(self, x: Array) -> Array:
        """x in the model's units. An entry on its bound is exactly on it."""
        lbx, ubx = self._bounds[:2]
        return np.where(x == self.lbx, lbx, np.where(x == self.ubx, ubx, x * self.scales.x))

    def point(self, x: Array) -> Point:
        """Evaluate the user's model. Auxiliary entries of x are worked out from the others."""
        own, sizes = len(self.problem.variables), self.scales.x
        if own < len(x):
            return self.relaxed_point(
                np.append(x[:own], self.functions.complete(x * sizes, self.parameters)[0] / sizes[own:])
            )
        return self.relaxed_point(x.copy())

    def relaxed_point(self, x: Array) -> Point:
        """Evaluate with the auxiliary entries as they are, to see how far a relaxation is from complementarity."""
        functions = self.functions
        f, c = self.values(x)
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

    @cached_property
    def simple_rows(self) -> tuple[np.ndarray, np.ndarray, Array]:
        """The rows that are as good as a bound, the variable of each, and its slope."""
        (rows, columns), slopes = self.functions.entries, self.slopes(np.zeros(len(self.lbx)))
        chosen = self.functions.simple[rows] & (slopes != 0)
        return rows[chosen], columns[chosen], slopes[chosen]

    def limits(self, upper: Array) -> tuple[Array, Array]:
        """The interval that each simple row leaves its variable, with these upper bounds on the rows."""
        rows, _, slopes = self.simple_rows
        ends = (np.array([self.lower[rows], upper[rows]]) - self.offsets[rows]) / slopes
        return ends.min(axis=0) + 0.0, ends.max(axis=0) + 0.0

    def box(self, upper: Array) -> tuple[Array, Array]:
        """The bounds on x, with those that simple rows give."""
        lbx, ubx, (low, high) = self.lbx.copy(), self.ubx.copy(), self.limits(upper)
        np.fmax.at(lbx, self.simple_rows[1], low)
        np.fmin.at(ubx, self.simple_rows[1], high)
        return lbx, ubx

    def with_integers_at(self, x: Array) -> "Instance":
        """A copy whose integer variables are fixed at x, rounded."""
        fixed, integer = copy(self), self.problem.integer
        fixed.lbx = np.where(integer, np.maximum(x.round(), self.lbx), self.lbx)
        fixed.ubx = np.where(integer, np.minimum(x.round(), self.ubx), self.ubx)
        return fixed

    def values(self, x: Array | float) -> tuple[float, Array]:
        """The objective and the rows."""
        (f,), c = self.functions.values(x * self.scales.x, self.parameters)
        return f / self.scales.f, c / self.scales.c

    @cached_property
    def offsets(self) -> Array:
        """The rows at x = 0."""
        return self.values(0.0)[1]

    def gradient(self, x: Array) -> Array:
        """The gradient of the objective."""
        return self.functions.slope(x * self.scales.x, self.parameters)[0] * self.scales.x / self.scales.f

    def slopes(self, x: Array) -> Array:
        """The nonzeros of the Jacobian, at `functions.entries`. They are not to be changed."""
        return self._slopes(x) if self._constant_slopes is None else self._constant_slopes

    def _slopes(self, x: Array | float) -> Array:
        return self.functions.derivatives(x * self.scales.x, self.parameters) * self._factors

    @cached_property
    def _constant_slopes(self) -> Array | None:
        return None if self.functions.nonlinear.any() else self._slopes(0.0)

    @cached_property
    def _factors(self) -> Array:
        rows, columns = self.functions.entries
        return self.scales.x[columns] / self.scales.c[rows]

    def jacobian(self, x: Array) -> sparse.csc_array:
        """The Jacobian of the rows."""
        entries = self.slopes(x)
        return sparse.csc_array((entries, *self.functions.pattern), shape=(len(self.lower), len(x)), copy=True)

    def transposed_times(self, x: Array, duals: Array) -> Array:
        """The transposed Jacobian at x, times a vector. A row with a zero there may have any slopes."""
        rows, columns = self.functions.entries
        weights = duals[rows]
        return np.bincount(columns, np.where(weights == 0, 0.0, self.slopes(x) * weights), len(x)).astype(float)

    def hessian(self, x: Array | float = 0.0) -> sparse.csc_array:
        """The Hessian of the objective."""
        pattern = self.functions.curvature[1]
        return sparse.csc_array((self.curvatures(x), *pattern), shape=(len(self.lbx),) * 2, copy=True)

    def curvatures(self, x: Array | float = 0.0) -> Array:
        """The nonzeros of the objective's Hessian."""
        evaluate, (rows, _), columns = self.functions.curvature
        sizes = self.scales.x
        return evaluate(x * sizes, self.parameters)[0] * sizes[rows] * sizes[columns] / self.scales.f

    def lagrangian(self, x: Array, weight: float, multipliers: Array) -> Array:
        """The nonzeros of the Hessian of weight f + multipliers' c, at `functions.lagrangian.entries`."""
        (hessian, (rows, columns)), scales = self.functions.lagrangian, self.scales
        (entries,) = hessian(x * scales.x, self.parameters, weight / scales.f, multipliers / scales.c)
        return entries * scales.x[rows] * scales.x[columns]

    def diagonal(self, x: Array | float = 0.0) -> Array:
        """The diagonal of the objective's Hessian."""
        if self.functions.degree < 2:
            return np.zeros(len(self.lbx))
        _, (rows, _), columns = self.functions.curvature
        return np.bincount(columns, np.where(rows == columns, self.curvatures(x), 0.0), len(self.lbx)).astype(float)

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
        wobble = step * np.maximum(1.0, abs(x)) * generic_vector(len(x))
        return [np.clip(x + k * wobble, self.lbx, self.ubx) for k in (0, 1, -1)]

    def gradient_size(self, x: Array, step: float) -> float:
        """The objective's largest slope at x or a relative `step` away: a scale that does not vanish at a minimum."""
        slopes = abs(np.concatenate([self.gradient(near) for near in self.around(x, step)]))
        return float(slopes[np.isfinite(slopes)].max(initial=0.0)) or 1.0

    def holds_roughly(self, point: Point) -> bool:
        """Whether a point is feasible but for the rounding in each row, which grows with its terms."""
        with np.errstate(over="ignore", invalid="ignore"):
            rounding = 1e-9 * (abs(self.jacobian(point.x)) @ abs(point.x))
            return bool((self.excess(point) <= FEASIBILITY + np.append(rounding, 0 * point.x)).all())

    def worst(self, point: Point) -> str:
        """The component that is violated most, and by how much in its own units."""
        excess, rows = self.excess(point), len(point.c)
        entry = int(excess.argmax())
        name = self.problem.row_name(entry) if entry < rows else self.problem.variable_name(entry - rows)
        return f"{name} by {excess[entry] * np.append(self.scales.c, self.scales.x)[entry]:.3g}"

    def excess(self, point: Point) -> Array:
        """The violation of each row and then of each variable. The smaller side of a pair should be zero."""
        excess = np.maximum(self.lower - point.c, point.c - self.upper)
        held = np.where(self.nearest_branch(point), self.functions.G, self.functions.H)
        excess[held] = abs(point.c[held])
        return np.append(excess, np.maximum(self.lbx - point.x, point.x - self.ubx))

    def not_finite(self, x: Array) -> str | None:
        """The name of a component whose value or derivative at x is NaN or infinite, if there is one."""
        problem, functions = self.problem, self.functions
        f, c = self.values(x)
        bad = ~np.isfinite(c)
        bad[functions.pattern[0][~np.isfinite(self.slopes(x))]] = True
        if bad.any():
            return problem.row_name(int(bad.argmax()))
        return None if np.isfinite(f) and np.isfinite(self.gradient(x)).all() else problem.objective.name

    def bad_data(self) -> Answer | None:
        """The answer for a NaN among the parameters or the bounds, or for bounds that leave no room."""
        problem = self.problem
        if (bad := np.isnan(self.parameters)).any():
            return Answer(Status.INVALID_NUMBER, message=f"{problem.parameters[bad.argmax()].name} is NaN.")
        for low, high, name in (self.lbx, self.ubx, problem.variable_name), (self.lower, self.upper, problem.row_name):
            if (bad := np.isnan(low) | np.isnan(high)).any():
                return Answer(Status.INVALID_NUMBER, message=f"A bound of {name(int(bad.argmax()))} is NaN.")
            if (bad := (low > high + 1e-9 * abs(high) + FEASIBILITY) | (low == np.inf) | (high == -np.inf)).any():
                return Answer(Status.INFEASIBLE, message=f"The bounds of {name(int(bad.argmax()))} admit no value.")
        return None


Run = Callable[[Instance, Array, Budget], Answer]
"""Solves an instance from a start point."""
