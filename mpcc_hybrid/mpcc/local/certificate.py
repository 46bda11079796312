"""How stationary a feasible point is, from linear programs in a step d that trust no solver's multipliers.

By duality, multipliers with given signs exist if and only if no d within a matching cone descends. For a biactive pair
(G = H = 0) with multipliers (mu, nu):

    S:  mu, nu >= 0                      dG, dH >= 0
    M:  as S, or mu = 0, or nu = 0       as S, or only dH = 0, or only dG = 0
    C:  as S, or mu, nu <= 0             as S, or dG, dH <= 0
    W:  any                              dG = dH = 0

The point is B-stationary if no d with 0 <= dG _|_ dH >= 0 descends. That is an LPEC, solved as a small MILP.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.lp import PRECISE, LinearProgram, either_is_zero, with_binaries
from mpcc_hybrid.mpcc.problem.instance import FEASIBILITY, Instance, Point
from mpcc_hybrid.mpcc.result import Proof, Status

# A step is at most this long. A constraint keeps its slack, so one that is nearly active needs no threshold.
RADIUS = 1e-3
_MAX_NODES = 200
_LARGEST_LPEC = 2e6  # Binaries times nonzeros. A larger one would take longer than the solve that it checks.
_LARGEST_LP = 1e8  # Rows times nonzeros, likewise. Then multipliers alone decide.
_INF = np.inf
_POSITIVE = (0, _INF, 0, _INF)
_CONES = {
    "M": (_POSITIVE, (-_INF, _INF, 0, 0), (0, 0, -_INF, _INF)),
    "C": (_POSITIVE, (-_INF, 0, -_INF, 0)),
}


@dataclass(frozen=True)
class Certificate:
    """The stationarity class of a point and whether it is B-stationary, each None if not shown."""

    stationarity: str | None = None
    b_stationary: bool | None = None

    def proof(self, instance: Instance) -> Proof:
        """What follows for a feasible point. If every branch is convex, having no descent makes it a minimum."""
        functions = instance.functions
        if functions.degree == 0:
            return Proof.GLOBAL_OPTIMUM
        if self.b_stationary and not functions.nonlinear.any() and instance.has_convex_objective():
            return Proof.LOCAL_OPTIMUM if len(functions.G) else Proof.GLOBAL_OPTIMUM
        return Proof.STATIONARY if self.stationarity and self.b_stationary is not False else Proof.FEASIBLE


class Neighbourhood:
    """The problem linearised at a feasible point, for steps RADIUS * d with |d| <= 1 in each entry."""

    def __init__(self, instance: Instance, point: Point, budget: Budget) -> None:
        self._budget = budget
        self._G, self._H = G, H = instance.functions.G, instance.functions.H
        self._jacobian = jacobian = instance.jacobian(point.x)
        reach = np.bincount(jacobian.indices, abs(jacobian.data), len(point.c))
        self._reach = reach = np.where(reach < 1e-9, 1.0, reach)
        self._rows = _room(instance.lower, point.c, instance.upper, RADIUS * reach)
        down, up = np.clip(_room(instance.lbx, point.x, instance.ubx, RADIUS), -1.0, 1.0)
        self._columns = down, up
        size = instance.gradient_size(point.x, 1e-2)
        self._unit = min(size, 1.0)
        self._cost = instance.gradient(point.x) / self._unit
        self._tolerance = 1e-5 + 1e-8 * len(point.x)
        self._least_multiplier = self._tolerance + 1e-8 * size
        self._slack = -self._rows[0]
        self.branch = self._slack[G] <= self._slack[H]
        larger = np.maximum(self._slack[G], self._slack[H])
        self._near, self._biactive = np.flatnonzero(larger < 1), np.flatnonzero(larger == 0)
        self._large = len(G) > 0 and len(point.c) * jacobian.nnz > _LARGEST_LP
        self._finite = np.isfinite(jacobian.data).all() and np.isfinite(self._cost).all()

    @cached_property
    def _A(self) -> sparse.csr_array:
        """The Jacobian, such that no step changes a row by more than 1."""
        return (sparse.diags_array(1 / self._reach) @ self._jacobian).tocsr()

    def descent(self, duals: np.ndarray | None = None) -> tuple[Certificate, np.ndarray | None]:
        """A branch within reach on which the objective falls. If there is none, the point's certificate.

        A solver's `duals` save the linear programs if they pass the KKT test.
        """
        if duals is not None and self._least_slope(duals, self._near) >= -self._tolerance:
            return Certificate("S", True), None
        if duals is not None and self._large:
            return self._by_multipliers(duals)
        certificate, branch = self._test(self._near)
        if branch is None and not certificate.stationarity and len(self._near) > len(self._biactive):
            return self._test(self._biactive)  # The smaller problem may be settled where the larger was not.
        return certificate, branch

    def _by_multipliers(self, duals: np.ndarray) -> tuple[Certificate, np.ndarray | None]:
        """The branch on which a side with a negative multiplier is let go, for the pairs that are biactive."""
        if self._least_slope(duals, self._biactive) >= -self._tolerance:
            return Certificate("S", True), None
        if self._least_slope(duals, self._biactive[:0], both=True) < -self._tolerance:
            return Certificate(), None
        mu, nu = (duals[side[self._biactive]] for side in (self._G, self._H))
        branch = self.branch.copy()
        branch[self._biactive] = mu > nu
        return Certificate("W"), branch

    def _least_slope(self, duals: np.ndarray, free: np.ndarray, *, both: bool = False) -> float:
        """By weak duality, a lower bound on a linear program, whatever the multipliers are.

        The `free` pairs may leave their branch. With `both`, each biactive pair holds both its sides.
        """
        duals, rows = duals / self._unit, np.clip(self._held(free), -1.0, 1.0)
        if both:
            rows[1, self._G[self._biactive]] = rows[1, self._H[self._biactive]] = 0.0
        rest = self._cost - self._jacobian.T @ duals
        return float(
            (rest * np.array(self._columns)).min(axis=0).sum() + (duals * self._reach * rows).min(axis=0).sum()
        )

    def classify(self) -> Certificate:
        """The stationarity class of a point that `descent` did not certify, from its biactive pairs."""
        if self._large:
            return Certificate()
        certificate, branch = self._test(self._biactive)
        if certificate.stationarity or not self._finite:
            return certificate
        b_stationary = None if branch is None else False
        program = self._relaxed(self._biactive)
        if not self._has_multipliers(program, None):
            return Certificate(None, b_stationary)
        return Certificate(next((kind for kind in "MC" if self._has_multipliers(program, kind)), "W"), b_stationary)

    def _test(self, free: np.ndarray) -> tuple[Certificate, np.ndarray | None]:
        """Look for descent, where the `free` pairs may change their branch."""
        if not self._finite:
            return Certificate(), None
        program = self._relaxed(free)
        if program.solve() is not Status.CONVERGED:
            return Certificate(), None
        if not self._descends(program):
            return Certificate("S", True), None
        branch = self._nearest(program.x, free)
        rows = np.where(branch, self._G, self._H)[free]
        program.set_rows(rows, self._rows[0][rows], self._rows[0][rows])
        if program.solve() is Status.CONVERGED and self._descends(program):
            return Certificate(), branch
        if len(free) * self._A.nnz > _LARGEST_LPEC:
            return Certificate(), None
        program = self._complementary(free)
        status = program.solve()
        if program.has_point and self._descends(program):
            return Certificate(), self._nearest(program.x, free)
        return (self._without_descent(free) if status is Status.CONVERGED else Certificate()), None

    def _without_descent(self, free: np.ndarray) -> Certificate:
        """B-stationarity implies M-stationarity. S may hold too, if some free pairs were not quite biactive."""
        if len(free) > len(self._biactive) and self._is_stationary(self._relaxed(self._biactive)):
            return Certificate("S", True)
        return Certificate("M", True)

    def _nearest(self, d: np.ndarray, free: np.ndarray) -> np.ndarray:
        """The branch that a step comes closest to."""
        values = self._slack + self._A @ d[: len(self._cost)]
        G, H, branch = values[self._G[free]], values[self._H[free]], self.branch.copy()
        branch[free] = np.where(abs(G - H) > 1e-9, G < H, branch[free])
        return branch

    def _held(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows' bounds, with every other pair held on its branch."""
        lower, upper = self._rows[0], self._rows[1].copy()
        held = np.delete(np.where(self.branch, self._G, self._H), free)
        upper[held] = 0.0
        return lower, upper

    def _relaxed(self, free: np.ndarray) -> LinearProgram:
        return LinearProgram(self._cost, self._A, self._columns, self._held(free), self._budget, **PRECISE)

    def _complementary(self, free: np.ndarray) -> LinearProgram:
        G, H, slack = self._G[free], self._H[free], self._slack
        links = either_is_zero(self._A[G], self._A[H], slack[G], slack[H], slack[G] + 1, slack[H] + 1)
        data = with_binaries(self._cost, self._A, self._columns, self._held(free), links)
        options: dict[str, Any] = {"mip_max_nodes": _MAX_NODES, "mip_feasibility_tolerance": 1e-9, "mip_rel_gap": 0.5}
        program = LinearProgram(*data, self._budget, **PRECISE, **options)
        program.set_integer(len(self._cost) + np.arange(len(free)))
        return program

    def _is_stationary(self, program: LinearProgram) -> bool:
        return program.solve() is Status.CONVERGED and not self._descends(program)

    def _descends(self, program: LinearProgram) -> bool:
        """Whether the step descends by more than the gradient's error, counted in the variables that it moves."""
        if program.objective >= -self._tolerance:
            return False
        return program.objective < -self._tolerance - 1e-8 * float(abs(self._cost) @ abs(program.x[: len(self._cost)]))

    def _has_multipliers(self, program: LinearProgram, kind: str | None) -> bool:
        """Whether multipliers of this class exist, or with None any. It branches on a pair whose signs are wrong."""
        G, H = self._G[self._biactive], self._H[self._biactive]
        stack = [np.zeros((4, len(G)))]
        for _ in range(int(np.clip(_LARGEST_LPEC / (1 + 10 * self._A.nnz), 1, _MAX_NODES))):
            if not stack:
                break
            cones = stack.pop()
            program.set_rows(G, cones[0], cones[1])
            program.set_rows(H, cones[2], cones[3])
            if not self._is_stationary(program):
                continue
            duals = np.where(abs(program.duals) > self._least_multiplier, program.duals, 0.0)
            mu, nu = duals[G], duals[H]
            offending = np.flatnonzero((mu * nu < 0) | ((mu < 0) & (nu < 0) & (kind == "M")))
            if kind is None or not len(offending):
                return True
            for cone in _CONES[kind]:
                stack.append(cones.copy())
                stack[-1][:, offending[0]] = cone
        return False


def _room(lower: np.ndarray, value: np.ndarray, upper: np.ndarray, unit: np.ndarray | float) -> np.ndarray:
    """How far each value can fall and rise, in units. What is within the tolerance of a bound is on it."""
    room = np.array([value - lower, upper - value])
    return np.where(room > FEASIBILITY + 1e-14 * abs(value), room, 0.0) / unit * [[-1.0], [1.0]]
