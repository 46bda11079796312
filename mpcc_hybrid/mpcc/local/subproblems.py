"""The smooth problems that a local search solves: the reformulations, and the problem on one branch.

A branch says, for each pair, whether G (True) or H (False) is held at zero.
"""

from collections.abc import Callable
from typing import Any

import casadi as ca
import numpy as np

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.local.nlp import Backend, Bounds, Iterate, Nlp, NlpResult
from mpcc_hybrid.mpcc.local.reformulations import Reformulation
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.instance import FEASIBILITY, Instance
from mpcc_hybrid.mpcc.problem.rescaling import FAR
from mpcc_hybrid.mpcc.result import Status
from mpcc_hybrid.signals.arrays import Array

_THIN = 1e-9


class Programs:
    """The back end of each reformulation of a problem, made on first use.

    An affine row of at most one variable is `simple`, and becomes a bound. As a row it would repeat a bound that the
    variable often has already, which makes the problem degenerate and leaves a branch without an interior.
    """

    def __init__(self, functions: Functions, make_backend: Callable[[Nlp], Backend]) -> None:
        self._functions, self._make_backend = functions, make_backend
        self._made: dict[Any, tuple[Backend, int]] = {}
        self.simple = functions.simple
        self.general = np.flatnonzero(~self.simple)

    def backend(self, method: Reformulation) -> tuple[Backend, int]:
        """The back end, and how many rows the method adds. Its parameters are [p, the objective's weight, t]."""
        if method.terms not in self._made:
            functions, graph = self._functions, self._functions.scaled
            weight, t = ca.SX.sym("weight"), ca.SX.sym("t")
            G, H = (ca.vec(graph.rows.nz[side.tolist()]) for side in (functions.G, functions.H))
            cost, added = method.terms(G, H, t)
            rows = ca.vertcat(ca.vec(graph.rows.nz[self.general.tolist()]), added)
            jacobian = ca.vertcat(graph.jacobian[self.general.tolist(), :], self._added_jacobian(method, t))
            objective = ca.densify(weight * graph.f + cost)
            nlp = Nlp(functions.problem.x, ca.vertcat(graph.p, weight, t), objective, rows, jacobian)
            self._made[method.terms] = self._make_backend(nlp), added.numel()
        return self._made[method.terms]

    def _added_jacobian(self, method: Reformulation, t: ca.SX) -> ca.SX:
        """By the chain rule, from the Jacobian of the sides, which is known."""
        functions, graph, count = self._functions, self._functions.scaled, len(self._functions.G)
        sides, rows = ca.SX.sym("sides", 2 * count), [*functions.G.tolist(), *functions.H.tolist()]
        added = method.terms(sides[:count], sides[count:], t)[1]
        if added.is_empty():
            return ca.SX(0, functions.problem.x.numel())
        return ca.substitute(ca.jacobian(added, sides), sides, graph.rows.nz[rows]) @ graph.jacobian[rows, :]


class _Dropped(Reformulation):
    """Nothing stands for G H = 0: the bounds of a branch see to it."""

    def schedule(self) -> list[float]:
        return []

    @staticmethod
    def terms(G: ca.SX, H: ca.SX, t: ca.SX) -> tuple[ca.SX, ca.SX]:
        return ca.SX(0), ca.SX(0, 1)


class Subproblems:
    """Solves the programs at one instance's numbers, and counts the iterations."""

    def __init__(self, programs: Programs, instance: Instance, budget: Budget) -> None:
        self._programs, self._instance, self._budget = programs, instance, budget
        self.iterations, self._far_bounds_matter = 0, False
        self.lbx, self.ubx = instance.box(instance.upper)

    def relaxed(self, method: Reformulation, t: float, start: Iterate, weight: float) -> NlpResult:
        """Solve one problem of a reformulation's sequence, with the objective times `weight`."""
        lower = self._instance.lower.copy()
        if not method.keeps_signs:
            lower[len(self._instance.problem.rows) :] = -np.inf
        return self._solve(method, t, start, weight, lower, self._instance.upper, final=False)

    def partly_held(self, held: np.ndarray, x: Array, weight: float) -> NlpResult:
        """Solve with these rows held at zero, and with no complementarity in the other pairs."""
        upper = self._instance.upper.copy()
        upper[held] = 0.0
        return self._solve(_Dropped(), 0.0, Iterate(x), weight, self._instance.lower, upper, final=False)

    def on_branch(self, branch: np.ndarray, x: Array, weight: float) -> tuple[NlpResult, Array]:
        """Solve on a branch, accurately. Also returns the derivative of f by the active bound of each row."""
        functions = self._instance.functions
        upper = self._instance.upper.copy()
        upper[np.where(branch, functions.G, functions.H)] = 0.0
        lower = self._instance.lower
        outcome = self._solve(_Dropped(), 0.0, Iterate(x), weight, lower, upper, final=True)
        if outcome.status is Status.FAILED:
            # A branch often has no interior, or redundant equalities. Opening it by a hair cures both.
            hair = 10 * _THIN * ~self._programs.simple
            outcome = self._solve(_Dropped(), 0.0, Iterate(x), weight, lower - hair, upper + hair, final=True)
        return outcome, self._duals(outcome.iterate, upper, weight)

    def _solve(
        self, method: Reformulation, t: float, start: Iterate, weight: float, lower: Array, upper: Array, *, final: bool
    ) -> NlpResult:
        lbx, ubx = self._instance.box(upper)
        if self._budget.spent():
            return NlpResult(start, Status.TIME_LIMIT)
        if (lbx > ubx + FEASIBILITY).any():
            return NlpResult(start, Status.LOCALLY_INFEASIBLE)
        ubx = np.where(ubx - lbx < _THIN, lbx, ubx)
        free = np.count_nonzero(lbx < ubx)
        if not free:
            return NlpResult(Iterate(lbx), Status.CONVERGED)
        backend, added = self._programs.backend(method)
        general = self._programs.general
        lbg = np.concatenate([lower[general], np.full(added, method.lower)])
        ubg = np.concatenate([upper[general], np.zeros(added)])
        lbg = np.minimum(lbg, ubg)
        equal = lbg == ubg
        if np.count_nonzero(equal) >= free:
            # IPOPT would refuse these, or ignore the objective, although some may be redundant.
            width = equal * (_THIN + 1e-14 * abs(np.where(equal, lbg, 0.0)))
            lbg, ubg = lbg - width, ubg + width
        p = np.concatenate([self._instance.p, [weight, t]])
        outcome = self._run(backend, start, p, (lbx, ubx, lbg, ubg), final=final)
        if outcome.status is not Status.CONVERGED and self._budget.spent():
            return NlpResult(outcome.iterate, Status.TIME_LIMIT)
        return outcome

    def _run(self, backend: Backend, start: Iterate, p: Array, bounds: Bounds, *, final: bool) -> NlpResult:
        """A bound that is far away slows an interior-point method, so it is left out until an iterate passes it."""
        lbx, ubx, lbg, ubg = bounds
        low, high = np.append(lbx, lbg), np.append(ubx, ubg)
        below, above = np.isfinite(low) & (low < -FAR) & (low < high), np.isfinite(high) & (high > FAR) & (low < high)
        if (below | above).any() and not self._far_bounds_matter:
            floor, ceiling, n = np.where(below, -np.inf, low), np.where(above, np.inf, high), len(lbx)
            outcome = backend.solve(
                start, p, (floor[:n], ceiling[:n], floor[n:], ceiling[n:]), self._budget, final=final
            )
            self.iterations += outcome.iterations
            x, general = outcome.iterate.x, self._programs.general
            values = np.zeros(len(low))  # The rows that a method adds have no far bounds.
            values[: n + len(general)] = np.append(x, self._instance.relaxed_point(x).c[general])
            if not ((below & (values < low)) | (above & (values > high))).any():
                return outcome
            self._far_bounds_matter = True
        outcome = backend.solve(start, p, bounds, self._budget, final=final)
        self.iterations += outcome.iterations
        return outcome

    def _duals(self, iterate: Iterate, upper: Array, weight: float) -> Array:
        """What the general rows leave of the gradient goes to the simple row, if any, whose limit holds it."""
        instance, x = self._instance, iterate.x
        duals = np.zeros(len(upper))
        if iterate.lam_g is not None:
            duals[self._programs.general] = -iterate.lam_g / weight
        rows, columns, slopes = instance.simple_rows
        if len(rows) and np.isfinite(x).all():
            rest = (instance.gradient(x) - instance.transposed_times(x, duals))[columns]
            limit = np.where(rest > 0, *instance.limits(upper))
            holding = np.flatnonzero(abs(x[columns] - limit) <= FEASIBILITY * np.maximum(1, abs(x[columns])))
            first = holding[np.unique(columns[holding], return_index=True)[1]]
            duals[rows[first]] = rest[first] / slopes[first]
        return duals
