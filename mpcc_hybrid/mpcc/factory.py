"""Registers `pyomo.opt.SolverFactory("mpcc_hybrid")`. The solvers themselves are imported by the first solve."""

from dataclasses import fields, replace
from importlib.metadata import version
from math import inf, isnan
from typing import Any, Self

from pyomo.common.collections import Bunch
from pyomo.opt import SolverFactory, SolverResults, SolverStatus, TerminationCondition

from mpcc_hybrid.mpcc.result import Proof, Result, Status

_TERMINATIONS = {
    Status.ITERATION_LIMIT: TerminationCondition.maxIterations,
    Status.TIME_LIMIT: TerminationCondition.maxTimeLimit,
    Status.INFEASIBLE: TerminationCondition.infeasible,
    Status.LOCALLY_INFEASIBLE: TerminationCondition.noSolution,
    Status.UNBOUNDED: TerminationCondition.unbounded,
    Status.INVALID_NUMBER: TerminationCondition.error,
    Status.FAILED: TerminationCondition.solverFailure,
}


@SolverFactory.register("mpcc_hybrid", doc="Complementarity problems on IPOPT, HiGHS or SCIP")
class PyomoSolver:
    """`mpcc_hybrid.solve` behind Pyomo's solver interface.

    Attributes:
        options: `solver`, as for `solve`; any setting of that solver object; and options of its back end.
    """

    name = "mpcc_hybrid"

    def __init__(self, options: dict[str, Any] | None = None, **settings: Any) -> None:
        self.options = Bunch(**{**(options or {}), **settings})

    def solve(
        self,
        model: Any,
        *,
        tee: bool = False,
        load_solutions: bool = True,
        timelimit: float | None = None,
        options: dict[str, Any] | None = None,
        **settings: Any,
    ) -> SolverResults:
        """Solve, with options that hold for this call only. The answer's `result` is the full Result."""
        from mpcc_hybrid.mpcc.solve import as_solver, solve

        given = {**self.options, **(options or {}), **settings}
        for name in ("symbolic_solver_labels", "keepfiles"):  # Common in calls, and about files, of which none is made.
            given.pop(name, None)
        solver = as_solver(given.pop("solver", "ipopt"))
        own = {field.name: given.pop(field.name) for field in fields(solver) if field.name in given}
        solver = replace(solver, **{"verbose": tee or solver.verbose, **own, "options": {**solver.options, **given}})
        return _results(solve(model, solver, load=load_solutions, time_limit=timelimit), model)

    def set_options(self, options: str | dict[str, Any]) -> None:
        """Add options, from a dictionary or from text such as "solver=highs"."""
        self.options.update(Bunch(options) if isinstance(options, str) else options)

    def available(self, exception_flag: bool = True) -> bool:
        return True

    def license_is_valid(self) -> bool:
        return True

    def version(self) -> tuple[int, ...]:
        return tuple(map(int, version("mpcc-hybrid").split(".")[:3]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """There is nothing to release."""


def _results(result: Result, model: Any) -> SolverResults:
    from pyomo.core import Objective
    from pyomo.core.expr.symbol_map import SymbolMap
    from pyomo.opt import Solution, SolutionStatus

    results = SolverResults()
    best = TerminationCondition.optimal if result.proof is Proof.GLOBAL_OPTIMUM else TerminationCondition.locallyOptimal
    condition = best if result.success else _TERMINATIONS.get(result.status, TerminationCondition.solverFailure)
    results.solver.name, results.solver.message, results.solver.time = result.solver, str(result), result.time
    results.solver.termination_condition = condition
    results.solver.status = SolverStatus.ok if result.success else SolverStatus.warning
    sign = next((int(objective.sense) for objective in model.component_data_objects(Objective, active=True)), 1)
    limits = -sign * inf if isnan(result.bound) else result.bound, result.objective if result.feasible else sign * inf
    results.problem.lower_bound, results.problem.upper_bound = limits[::sign]
    if result.feasible:  # For model.solutions.load_from(results).
        solution, symbols = Solution(), SymbolMap()
        solution.status = SolutionStatus.optimal if result.success else SolutionStatus.feasible
        for k, (variable, value) in enumerate(zip(result.variables, result.values, strict=True)):
            symbols.addSymbol(variable, f"x{k}")
            solution.variable[f"x{k}"] = {"Value": value}
        results.solution.insert(solution)
        results._smap = symbols
    results.__dict__["result"] = result
    return results
