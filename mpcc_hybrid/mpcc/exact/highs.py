"""Global solutions of linear problems with pairs, as a MILP on HiGHS."""

from dataclasses import dataclass, replace

import numpy as np

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.exact.big_m import BigM, LinearPart, derive, missing_bound
from mpcc_hybrid.mpcc.exact.global_solver import GlobalSolver, better
from mpcc_hybrid.mpcc.lp import PRECISE, LinearProgram, either_is_zero, with_binaries
from mpcc_hybrid.mpcc.problem.instance import Answer, Functions, Instance
from mpcc_hybrid.mpcc.result import Status
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.from_pyomo import UnsupportedError


@dataclass(frozen=True, kw_only=True)
class Highs(GlobalSolver):
    """A MILP with one binary for each pair, whose big-M is derived from the model's bounds.

    Takes linear models, also with integer Vars. With neither pairs nor integers, the objective may be a convex
    quadratic. See `GlobalSolver` and `Solver` for the settings.
    """

    @property
    def name(self) -> str:
        return "highs"

    def check(self, functions: Functions) -> None:
        problem = functions.problem
        if functions.nonlinear.any() or functions.degree > 2:
            culprit = problem.jumps[0] if problem.jumps else problem.objective
            nonlinear = functions.nonlinear.any() and not problem.jumps
            name = problem.row_name(int(functions.nonlinear.argmax())) if nonlinear else culprit.name
            raise UnsupportedError(f"HiGHS takes linear models, and {name} is not. Use solver='scip' or 'ipopt'.")
        if functions.degree == 2 and (problem.pairs or problem.integer.any()):
            raise UnsupportedError(
                f"HiGHS cannot solve a mixed-integer QP, and {problem.objective.name} is quadratic. "
                "Use a linear objective (norm=1 in an OCP), or solver='scip'."
            )

    def search(self, instance: Instance, x0: Array, weight: float, budget: Budget) -> Answer:
        if not instance.has_convex_objective():
            raise UnsupportedError(f"{instance.problem.objective.name} is not convex. Use solver='scip' or 'ipopt'.")
        return _Search(self, instance, weight, budget).run(x0)


class _Search:
    def __init__(self, settings: Highs, instance: Instance, weight: float, budget: Budget) -> None:
        self._instance, self._weight, self._budget = instance, weight, budget
        self._part = LinearPart.of(instance)
        origin = np.zeros(len(instance.lbx))
        self._cost = weight * instance.gradient(origin)
        self._offset = weight * instance.functions.values(origin, instance.p)[0][0]
        self._integer = np.flatnonzero(instance.problem.integer)
        gaps = {"mip_rel_gap": float(settings.gap), "mip_abs_gap": float(settings.gap)}
        self._options = {"output_flag": settings.verbose, **gaps, **settings.options}

    def run(self, x0: Array) -> Answer:
        instance, part = self._instance, self._part
        pairs = len(instance.problem.pairs)
        first = self._on_branch(x0, instance.nearest_branch(instance.point(x0)), self._budget)
        if first.status is Status.UNBOUNDED or not (pairs or len(self._integer)):
            return replace(first, bound=first.point.f if first.point else np.nan)
        if first.point:
            # No optimum is worse than a known point. Through the costs, that bounds what the constraints do not.
            limit = float(self._cost @ first.point.x)
            part = part.with_row(self._cost, limit + 1e-4 * max(1.0, abs(limit)))
        big_m = derive(part, self._budget)
        if self._budget.spent() or big_m.infeasible:
            return replace(first, status=Status.TIME_LIMIT if self._budget.spent() else Status.INFEASIBLE)
        if np.isinf(big_m.sides[:, :pairs]).any():
            raise UnsupportedError(missing_bound(instance, part, big_m))
        program = self._milp(big_m)
        if first.point:
            program.suggest(np.append(first.point.x, instance.nearest_branch(first.point)))
        status = program.solve()
        info = program.highs.getInfo()
        if program.has_point and status is not Status.UNBOUNDED:
            x, binaries = np.split(program.x, [len(x0)])
            # One LP, which may overrun the limit: without it the point would hold only to M times a tolerance.
            first = better(self._on_branch(x, binaries > 0.5, Budget()), first)
        bound = info.mip_dual_bound / self._weight if info.valid and status is not Status.INFEASIBLE else np.nan
        return replace(first, status=status, bound=bound, details={"iterations": max(info.mip_node_count, 0)})

    def _milp(self, big_m: BigM) -> LinearProgram:
        part, G, H = self._part, self._instance.functions.G, self._instance.functions.H
        most_G, most_H = big_m.sides[:, : len(G)]
        links = either_is_zero(part.A[G], part.A[H], -part.rows[0][G], -part.rows[0][H], most_G, most_H)
        tolerance = float(np.clip(1e-5 / max(most_G.max(initial=1.0), most_H.max(initial=1.0)), 1e-9, 1e-7))
        options = {"mip_feasibility_tolerance": tolerance, **self._options}
        data = with_binaries(self._cost, part.A, big_m.columns, part.rows, links)
        program = LinearProgram(*data, self._budget, offset=self._offset, **options)
        program.set_integer(np.append(self._integer, len(self._cost) + np.arange(len(G))))
        return program

    def _on_branch(self, x: Array, branch: np.ndarray, budget: Budget) -> Answer:
        """The LP or QP with the pairs on a branch and the integers as in x."""
        instance, part, functions = self._instance, self._part, self._instance.functions
        held = np.where(branch, functions.G, functions.H)
        upper = part.rows[1].copy()
        upper[held] = part.rows[0][held]
        options = {**PRECISE, **self._options}
        columns = instance.with_integers_at(x).columns
        program = LinearProgram(self._cost, part.A, columns, (part.rows[0], upper), budget, **options)
        if functions.degree == 2:
            program.set_hessian(self._weight * instance.hessian())
        status = program.solve()
        if status is not Status.CONVERGED:
            return Answer(status)
        return Answer(status, instance.point(program.x), duals=program.duals / self._weight)
