"""The smooth problems that a local search solves: the reformulations, and the problem on one branch.

A branch says, for each pair, whether G (True) or H (False) is held at zero.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.local.active_set import ActiveSet, Solution
from mpcc_hybrid.mpcc.local.barrier import LAST_MU, Barrier, next_mu
from mpcc_hybrid.mpcc.local.nlp import Backend, Bounds, Iterate, Nlp, NlpResult
from mpcc_hybrid.mpcc.local.reformulations import Path, PenaltyPath, Reformulation
from mpcc_hybrid.mpcc.local.slack_form import Layout, Products, SlackForm
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.instance import FEASIBILITY, Instance
from mpcc_hybrid.mpcc.problem.rescaling import FAR
from mpcc_hybrid.mpcc.result import Status
from mpcc_hybrid.signals.arrays import Array

_THIN = 1e-9  # An interval narrower than this is a single point.
_FIRST_MU, _PUSH = 1.0, 0.1
_NEAR = 1e-4  # the barrier and the push for a start that is close to its solution
_WARM = 1e-6  # and for one with multipliers
_NODE_MU = 1e-7
_PATH_PATIENCE, _PATIENCE = 200, 50  # iterations for one barrier problem


class Programs:
    """The NLP back end of each reformulation of a problem, made on first use and kept between solves.

    An affine row of at most one variable is `simple`, and becomes a bound. As a row it would repeat a bound that the
    variable often has already, which makes the problem degenerate and leaves a branch without an interior.
    """

    def __init__(self, functions: Functions, make_backend: Callable[[Nlp], Backend]) -> None:
        self._functions, self._make_backend = functions, make_backend
        self._made: dict[Any, tuple[Backend, int]] = {}
        self._layouts: dict[Any, Layout] = {}
        self.simple = functions.simple
        self.general = np.flatnonzero(~self.simple)

    @cached_property
    def active_set(self) -> ActiveSet:
        return ActiveSet(self._functions)

    def layout(self, equations: np.ndarray, products: Products) -> Layout:
        """For the package's own interior-point method."""
        if (key := (equations.tobytes(), products)) not in self._layouts:
            self._layouts[key] = Layout(self._functions, equations, products)
        return self._layouts[key]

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
    """G H = 0 is left out, since the bounds of a branch imply it."""

    def schedule(self) -> list[float]:
        return []

    @staticmethod
    def terms(G: ca.SX, H: ca.SX, t: ca.SX) -> tuple[ca.SX, ca.SX]:
        return ca.SX(0), ca.SX(0, 1)


class Subproblems:
    """Solves the programs at one instance's numbers, and counts the iterations.

    Attributes:
        own: Whether branches go to the package's own methods before the back end.
    """

    def __init__(self, programs: Programs, instance: Instance, budget: Budget, *, own: bool = False) -> None:
        self.own = own
        self._programs, self._instance, self._budget = programs, instance, budget
        self.iterations, self._far_bounds_matter = 0, False
        self.lbx, self.ubx = instance.box(instance.upper)

    def relaxed(self, method: Reformulation, t: float, start: Iterate, weight: float) -> NlpResult:
        """Solve one problem of a reformulation's sequence, with the objective times `weight`."""
        lower = self._instance.lower.copy()
        if not method.keeps_signs:
            lower[len(self._instance.problem.rows) :] = -np.inf
        return self._solve(method, t, start, weight, lower, self._instance.upper, final=False)

    def path(self, method: Path | PenaltyPath, x: Array, weight: float) -> Iterator[tuple[float, NlpResult, Array]]:
        """Follow a reformulation in one run. Gives t, the outcome and the duals at the end of each barrier problem."""
        upper, penalised = self._instance.upper, isinstance(method, PenaltyPath)
        form = self._form(Products.PENALISED if penalised else Products.RELAXED, upper, weight, method.first)
        if form is None:
            return
        run, mu = Barrier(form, x, self._budget, _FIRST_MU, _PUSH), _FIRST_MU
        while True:
            outcome = self._advanced(run, [mu], _PATH_PATIENCE, rough=True)
            yield form.t, outcome, self._duals(outcome.iterate, upper, weight)
            if outcome.status is not Status.CONVERGED:
                return
            if penalised and form.sides(run.z).min(axis=0).max() > mu**0.4:  # Leyffer, Lopez-Calva and Nocedal's rule
                if form.t >= method.last:
                    return
                form.t *= method.factor
            elif mu == LAST_MU or (not penalised and form.t <= method.last):
                return
            else:
                mu = next_mu(mu)
                form.t = form.t if penalised else method.first * mu / _FIRST_MU

    def _form(self, products: Products, upper: Array, weight: float, t: float = 0.0) -> SlackForm | None:
        """None if the bounds contradict each other, or fix every variable."""
        instance = self._instance
        lbx, ubx = instance.box(upper)
        if (lbx > ubx + FEASIBILITY).any() or not (ubx - lbx >= _THIN).any():
            return None
        layout = self._programs.layout(instance.upper - instance.lower < _THIN, products)
        return SlackForm(layout, instance, (lbx, np.where(ubx - lbx < _THIN, lbx, ubx)), upper, weight, t)

    def _advanced(self, run: Barrier, barriers: list[float], patience: int, *, rough: bool = False) -> NlpResult:
        before, status = run.iterations, Status.CONVERGED
        for mu in barriers:
            if (status := run.solve(mu, patience, rough=rough)) is not Status.CONVERGED:
                status = Status.TIME_LIMIT if self._budget.spent() else status
                break
        self.iterations += (iterations := run.iterations - before)
        iterate = Iterate(run.z[: len(self.lbx)], None, run.y[: len(self._programs.general)])
        return NlpResult(iterate, status, iterations)

    def _by_barrier(
        self, upper: Array, x: Array, weight: float, first: float, last: float, y: Array | None = None
    ) -> NlpResult | None:
        if (form := self._form(Products.DROPPED, upper, weight)) is None:
            return None
        barriers = [first]
        while barriers[-1] > last:
            barriers.append(max(min(0.1 * barriers[-1], barriers[-1] ** 1.5), last))
        return self._advanced(Barrier(form, x, self._budget, first, first, y), barriers, _PATIENCE)

    def by_active_set(self, start: Solution, *, switch: bool) -> tuple[NlpResult, Array] | None:
        """The exact solution near a start and its duals, if a few pivots find it."""
        method = self._programs.active_set
        before, found = method.steps, method.solve(self._instance, start, switch=switch)
        self.iterations += (steps := method.steps - before)
        if found is None:
            return None
        return NlpResult(Iterate(found.x), Status.CONVERGED, steps), found.multipliers[len(found.x) :]

    def guess(self, x: Array, duals: Array, branch: np.ndarray | None = None) -> Solution:
        """A start for `by_active_set`, on this branch or else on the nearest."""
        start = self._programs.active_set.guess(self._instance, x, duals)
        return start if branch is None else start._replace(working=start.working._replace(branch=branch))

    def is_saddle(self, x: Array, duals: Array) -> bool:
        """Whether a KKT point of a branch fails the second-order necessary condition."""
        return self._programs.active_set.has_negative_curvature(self._instance, self.guess(x, duals))

    def partly_held(self, held: np.ndarray, x: Array, weight: float) -> NlpResult:
        """Solve with these rows held at zero, and with no complementarity in the other pairs."""
        upper = self._instance.upper.copy()
        upper[held] = 0.0
        if self.own and (outcome := self._by_barrier(upper, x, weight, _PUSH, _NODE_MU)):
            return outcome
        return self._solve(_Dropped(), 0.0, Iterate(x), weight, self._instance.lower, upper, final=False)

    def _own_branch(
        self, branch: np.ndarray, upper: Array, x: Array, weight: float, duals: Array | None
    ) -> tuple[NlpResult, Array] | None:
        """A QP goes to the active-set method first. Otherwise that only polishes the interior-point solution."""
        instance, affine = self._instance, self._instance.functions.affine
        quadratic = affine and instance.functions.degree == 2
        if quadratic and (
            found := self.by_active_set(
                self.guess(x, 0 * instance.lower if duals is None else duals, branch), switch=False
            )
        ):
            return found
        first = _NEAR if instance.relaxed_point(x).residual < 1e-2 else _PUSH
        y = None if duals is None else -weight * duals[self._programs.general]
        if (outcome := self._by_barrier(upper, x, weight, first if y is None else _WARM, LAST_MU, y)) is None:
            return None
        duals = self._duals(outcome.iterate, upper, weight)
        if affine and outcome.status is Status.CONVERGED:
            return self.by_active_set(self.guess(outcome.iterate.x, duals, branch), switch=False) or (outcome, duals)
        return outcome, duals

    def on_branch(
        self, branch: np.ndarray, x: Array, weight: float, *, trial: bool = False, duals: Array | None = None
    ) -> tuple[NlpResult, Array]:
        """Solve on a branch, accurately. Also returns the derivative of f by the active bound of each row.

        In a `trial`, the back end does not take over from the package's own methods. Those can start from `duals`.
        """
        functions = self._instance.functions
        upper = self._instance.upper.copy()
        upper[np.where(branch, functions.G, functions.H)] = 0.0
        if self.own and (found := self._own_branch(branch, upper, x, weight, duals)):
            outcome = found[0]
            if trial or (outcome.status is Status.CONVERGED and self._instance.point(outcome.iterate.x).feasible):
                return found
        lower = self._instance.lower
        outcome = self._solve(_Dropped(), 0.0, Iterate(x), weight, lower, upper, final=True)
        if outcome.status is Status.FAILED:
            # A branch often has no interior, or redundant equalities. Relaxing its rows slightly cures both.
            slack = 10 * _THIN * ~self._programs.simple
            outcome = self._solve(_Dropped(), 0.0, Iterate(x), weight, lower - slack, upper + slack, final=True)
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
            return NlpResult(outcome.iterate, Status.TIME_LIMIT, outcome.iterations)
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
        """The duals of all rows. A simple row was passed as a bound, so if active it gets the reduced gradient."""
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
