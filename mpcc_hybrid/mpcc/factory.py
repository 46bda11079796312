"""Registers `pyomo.opt.SolverFactory("mpcc_hybrid")`. The solvers themselves are imported by the first solve."""

import re
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import fields, replace
from importlib.metadata import version
from math import inf, isnan
from typing import Any, Self

from pyomo.common.collections import Bunch
from pyomo.opt import SolverFactory, SolverResults, SolverStatus, TerminationCondition

from mpcc_hybrid.mpcc.result import Proof, Result, Status

# Keywords that callers often pass, and that mean nothing here: no file is written, and every solve is warm-started.
_WITHOUT_EFFECT = "symbolic_solver_labels", "keepfiles", "solnfile", "file_determinism", "warmstart"
_TERMINATIONS = {
    Status.ITERATION_LIMIT: TerminationCondition.maxIterations,
    Status.TIME_LIMIT: TerminationCondition.maxTimeLimit,
    Status.INFEASIBLE: TerminationCondition.infeasible,
    Status.LOCALLY_INFEASIBLE: TerminationCondition.noSolution,
    Status.UNBOUNDED: TerminationCondition.unbounded,
    Status.INVALID_NUMBER: TerminationCondition.error,
    Status.FAILED: TerminationCondition.solverFailure,
}


@SolverFactory.register(
    "mpcc_hybrid", doc="Complementarity problems on Newton's method, IPOPT, HiGHS, SCIP or any other solver"
)
class RegisteredSolver:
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
        logfile: Any = None,
        suffixes: Iterable[str] = (),
        report_timing: bool = False,
        options: dict[str, Any] | None = None,
        options_string: str = "",
        **settings: Any,
    ) -> SolverResults:
        """Solve, with options that hold for this call only. The answer's `result` is the full Result.

        `tee` prints the log, and `logfile` gets it. The answer's solution holds the `suffixes`, which may be regular
        expressions, and those that the model imports: "dual", "rc", "ipopt_zL_out" and "ipopt_zU_out".
        """
        from pyomo.common.tee import TeeStream, capture_output

        from mpcc_hybrid.mpcc.solve import SUFFIXES, prepare

        wanted = set()
        for pattern in suffixes:
            if not (matches := [name for name in SUFFIXES if re.match(pattern, name)]):
                raise ValueError(f"There is no suffix {pattern!r}. These exist: {', '.join(SUFFIXES)}.")
            wanted.update(matches)
        wanted.update(name for name in SUFFIXES if model.component(name) is not None)
        given = {**self.options, **Bunch(options_string), **(options or {}), **settings}
        for name in _WITHOUT_EFFECT:
            given.pop(name, None)
        named = given.pop("solver", "ipopt" if given.keys() & {"method", "certify", "nodes", "adapter"} else None)
        prepared = prepare(model, named)
        solver = prepared.solver
        own = {field.name: given.pop(field.name) for field in fields(solver) if field.name in given}
        logged = tee or logfile is not None
        solver = replace(solver, **{"verbose": logged or solver.verbose, **own, "options": {**solver.options, **given}})
        with ExitStack() as stack:
            if logfile is not None:
                streams = [stack.enter_context(open(logfile, "w", encoding="utf-8")), *([sys.stdout] if tee else [])]
                stack.enter_context(capture_output(TeeStream(*streams), capture_fd=True))
            result = prepared.for_solver(solver).solve(load=load_solutions, time_limit=timelimit)
            if logged:
                print(result)
        if report_timing:
            print(f"{result.read_time:6.2f} seconds required to read the model")
            print(f"{result.time:6.2f} seconds required for solver")
        return _results(result, model, wanted)

    def warm_start_capable(self) -> bool:
        return True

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


def _results(result: Result, model: Any, suffixes: set[str]) -> SolverResults:
    from pyomo.core import Objective
    from pyomo.core.expr.symbol_map import SymbolMap
    from pyomo.opt import Solution, SolutionStatus

    from mpcc_hybrid.mpcc.solve import suffix_values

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
        for name in suffixes:
            for component, value in suffix_values(result, name):
                if name == "dual":
                    symbols.addSymbol(component, symbol := f"c{len(solution.constraint)}")
                    solution.constraint[symbol] = {"Dual": value}
                else:
                    solution.variable[symbols.byObject[id(component)]][name[0].upper() + name[1:]] = value
        results.solution.insert(solution)
        results._smap = symbols
    results.__dict__["result"] = result
    return results
