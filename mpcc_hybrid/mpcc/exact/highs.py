"""Global solutions of linear problems with pairs, as a MILP on HiGHS."""

from dataclasses import dataclass, replace
from heapq import heappop, heappush
from typing import Any, ClassVar

import numpy as np

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.exact.big_m import LARGEST_M, BigM, LinearPart, derive, missing_bound
from mpcc_hybrid.mpcc.exact.global_solver import GlobalSolver, LocalSearch, better
from mpcc_hybrid.mpcc.lp import PRECISE, LinearProgram, either_is_zero, with_binaries
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.instance import Answer, Instance
from mpcc_hybrid.mpcc.result import Status
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.from_pyomo import UnsupportedError

_APART = 1e-9  # A pair with both sides above this can be branched on.


@dataclass(frozen=True, kw_only=True)
class Highs(GlobalSolver):
    """The global solver for linear models with pairs or integers, and for convex QPs with neither.

    It solves a MILP with one binary for each pair. Each big-M is derived from the model's bounds and constraints.

    Attributes:
        gap: The relative distance between the objective and its bound at which to stop.
        time_limit: Seconds for one solve. None is no limit.
        verbose: Whether to print HiGHS's log.
        options: HiGHS's own, such as `{"threads": 1}`.
    """

    _gap_options: ClassVar = ("mip_rel_gap", "mip_abs_gap")
    _objective_options: ClassVar = ("mip_abs_gap", "objective_bound", "objective_target")
    _careful_options: ClassVar[dict[str, Any]] = {"presolve": "off"}

    @property
    def name(self) -> str:
        return "highs"

    def _check(self, functions: Functions) -> None:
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

    def _check_data(self, instance: Instance) -> None:
        if not instance.has_convex_objective():
            raise UnsupportedError(f"{instance.problem.objective.name} is not convex. Use solver='scip' or 'ipopt'.")

    def _search(self, local: LocalSearch, x0: Array, weight: float, budget: Budget) -> Answer:
        answer = _Search(self, local.instance, weight, budget).run(x0)
        ours = answer.status is Status.ITERATION_LIMIT and "qp_iteration_limit" not in self.options
        wrong = answer.status is Status.CONVERGED and not answer.feasible
        if local.instance.functions.degree == 2 and (
            ours or wrong or answer.status in (Status.FAILED, Status.UNBOUNDED)
        ):
            return local.solve_convex(x0, budget)
        return answer


class _Search:
    def __init__(self, settings: Highs, instance: Instance, weight: float, budget: Budget) -> None:
        self._instance, self._weight, self._budget = instance, weight, budget
        self._part = LinearPart.of(instance)
        origin = np.zeros(len(instance.lbx))
        self._cost = weight * instance.gradient(origin)
        self._offset = weight * instance.values(origin)[0]
        self._integer = np.flatnonzero(instance.problem.integer)
        gaps = {"mip_rel_gap": float(settings.gap), "mip_abs_gap": float(settings.gap)}
        self._options = {
            "output_flag": bool(settings.verbose),
            **gaps,
            **settings._scaled_options(weight / instance.scales.f),
        }
        self._gap = settings.gap

    def run(self, x0: Array) -> Answer:
        instance, part = self._instance, self._part
        pairs = len(instance.problem.pairs)
        first = self._on_branch(x0, instance.nearest_branch(instance.point(x0)), self._budget)
        if first.status is Status.UNBOUNDED or not (pairs or len(self._integer)):
            return replace(first, bound=first.point.f if first.point else np.nan)
        if first.point:
            part = part.no_worse_than(self._cost, first.point.x)
        big_m = derive(part, self._budget)
        if self._budget.spent() or big_m.infeasible:
            return replace(first, status=Status.TIME_LIMIT if self._budget.spent() else Status.INFEASIBLE)
        if np.isinf(big_m.sides[:, :pairs]).any():
            raise UnsupportedError(missing_bound(instance, part, big_m))
        return self._branch(big_m, first)

    def _branch(self, big_m: BigM, best: Answer) -> Answer:
        """Solve the MILP, and branch on any pair that its solution violates. Usually there is none.

        A violation has two causes. A pair whose M is too large has no binary. And a binary that is integer only within
        a tolerance lets its side be M times that tolerance.
        """
        instance, part, weight = self._instance, self._part, self._weight
        sides = part.pairs[:, : len(instance.problem.pairs)]
        binary = big_m.sides[:, : sides.shape[1]].max(axis=0) <= LARGEST_M
        program, mixed = self._milp(big_m, np.flatnonzero(binary)), binary.any() or len(self._integer)
        if best.point and mixed:
            program.suggest(np.append(best.point.x, instance.nearest_branch(best.point)[binary]))
        queue: list[tuple[float, list[int]]] = [(-np.inf, [])]
        status, closed, nodes = Status.CONVERGED, np.inf, 0
        while queue and not self._reaches(best, queue[0][0]):
            bound, held = heappop(queue)
            rows = np.array(held, int)
            program.set_rows(rows, part.rows[0][rows], part.rows[0][rows])
            ending, info = program.solve(), program.highs.getInfo()
            nodes += max(info.mip_node_count, 1)
            solved = ending is Status.CONVERGED
            if info.valid and (solved or (mixed and ending in (Status.TIME_LIMIT, Status.ITERATION_LIMIT))):
                bound = max(bound, info.mip_dual_bound if mixed else program.objective)
            apart = np.where(np.isin(sides, held).any(axis=0), 0.0, 1.0)
            if program.has_point and ending is not Status.UNBOUNDED:
                x, binaries = np.split(program.x, [len(self._cost)])
                values = (part.A @ x - part.rows[0])[sides]
                apart *= values.min(axis=0)
                branch = values[0] <= values[1]
                branch[binary] = binaries > 0.5
                # One LP, which may overrun the limit: without it the point would hold only to M times a tolerance.
                best = better(self._on_branch(x, branch, Budget()), best)
                apart *= not self._reaches(best, program.objective)
            elif ending is Status.UNBOUNDED:
                apart *= ~binary
            if (solved or ending is Status.UNBOUNDED) and apart.max(initial=0.0) > _APART:
                for row in sides[:, apart.argmax()].tolist():
                    heappush(queue, (bound, [*held, row]))
            elif ending is not Status.INFEASIBLE:
                closed = min(closed, bound)
                if not solved:
                    status = ending
                    break
            program.set_rows(rows, part.rows[0][rows], part.rows[1][rows])
        bound = min([closed] + [entry[0] for entry in queue])
        status = Status.INFEASIBLE if bound == np.inf else status
        message = program.message if status is Status.FAILED else ""
        bound = bound / weight if np.isfinite(bound) else np.nan
        return replace(best, status=status, message=message, bound=bound, details={"iterations": nodes})

    def _reaches(self, best: Answer, value: float) -> bool:
        """Whether the best point is within the gap of a value of the weighted objective."""
        if not (best.point and best.point.feasible):
            return False
        own = self._weight * best.point.f
        return own <= value + max(self._gap, 1e-9) * max(1.0, abs(own))

    def _milp(self, big_m: BigM, pairs: np.ndarray) -> LinearProgram:
        """With a binary for each of these pairs. HiGHS keeps its own tolerance: a tighter one gives false proofs."""
        part = self._part
        G, H = part.pairs[:, pairs]
        links = either_is_zero(part.A[G], part.A[H], -part.rows[0][G], -part.rows[0][H], *big_m.sides[:, pairs])
        data = with_binaries(self._cost, part.A, big_m.columns, part.rows, links)
        program = LinearProgram(*data, self._budget, offset=self._offset, **self._options)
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
            return Answer(status, message=program.message if status is Status.FAILED else "")
        return Answer(status, instance.point(program.x), duals=program.duals / self._weight)
