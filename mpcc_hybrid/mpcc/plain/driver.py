"""One way to call the solvers of Pyomo's several interfaces, and to read how they ended."""

import copy
import logging
import subprocess
from collections.abc import Mapping
from math import ceil, isfinite, nan
from threading import RLock
from typing import Any, NamedTuple

import pyomo.environ as pyo
from pyomo.common.log import LoggingIntercept
from pyomo.opt import SolverStatus
from pyomo.opt import TerminationCondition as Ended
from pyomo.solvers.plugins.solvers.persistent_solver import PersistentSolver

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.result import BackendError, Status

_TURN = RLock()  # Pyomo's solvers share temporary files, loggers and the terminal.
_STATUSES = {
    **dict.fromkeys((Ended.optimal, Ended.locallyOptimal, Ended.globallyOptimal), Status.CONVERGED),
    **dict.fromkeys((Ended.maxIterations, Ended.maxEvaluations, Ended.feasible), Status.ITERATION_LIMIT),
    Ended.maxTimeLimit: Status.TIME_LIMIT,
    Ended.infeasible: Status.INFEASIBLE,
    Ended.unbounded: Status.UNBOUNDED,
}


class Outcome(NamedTuple):
    """How a solve ended, whether it left a point in the model, and the solver's lower bound on the objective."""

    status: Status
    message: str
    loaded: bool = False
    bound: float = nan


def pyomo_solver(solver: Any) -> Any:
    """The solver of this name, or this solver, with the interface of `pyomo.environ.SolverFactory`."""
    if isinstance(solver, str):
        with LoggingIntercept(module="pyomo", level=logging.WARNING):
            solver = pyo.SolverFactory(name := solver)
            if not solver.available(exception_flag=False):
                raise ValueError(
                    "solver must be 'ipopt', 'newton', 'highs', 'scip', a solver object, or a solver that Pyomo can "
                    f"run here. Pyomo does not find {name!r}."
                )
        return solver
    if not (callable(getattr(solver, "solve", None)) and hasattr(solver, "available")) or isinstance(solver, type):
        raise ValueError(f"solver must be a name, a solver object such as Ipopt(), or a Pyomo solver, not {solver!r}.")
    if not _is_legacy(solver):
        # Pyomo derives a class with the common interface from each solver of appsi and contrib.solver.
        twin = next((kind for kind in type(solver).__subclasses__() if _is_legacy(kind)), None)
        if twin is not None:
            given, solver = solver, twin()
            own = {name: value for name, value in vars(given).items() if name.endswith(("config", "solver_options"))}
            vars(solver).update(copy.deepcopy(own))
    with LoggingIntercept(module="pyomo", level=logging.WARNING):
        if not solver.available(exception_flag=False):
            raise ValueError(f"The Pyomo solver {name_of(solver)} is not available here.")
    return solver


def _is_legacy(solver: Any) -> bool:
    return hasattr(solver if isinstance(solver, type) else type(solver), "license_is_valid")


def name_of(solver: Any) -> str:
    """What the solver is called, in lower case."""
    if isinstance(solver, str):
        return solver.lower()
    if type(solver).__name__ == "ASL":
        return str(solver.options.solver).lower()
    named = next(kind.__name__ for kind in type(solver).__mro__ if not kind.__name__.startswith("Legacy"))
    return str(getattr(solver, "name", None) or named).lower()


def run(
    solver: Any, model: Any, options: Mapping[str, Any], budget: Budget, *, tee: bool, warm: bool = False
) -> Outcome:
    """Solve, and load the point if there is one. The solver's own options hold unless `options` has the same."""
    with _TURN:
        return _run(solver, model, options, budget, tee, warm)


def _run(solver: Any, model: Any, options: Mapping[str, Any], budget: Budget, tee: bool, warm: bool) -> Outcome:
    keywords: dict[str, Any] = {"load_solutions": False, "tee": tee, "options": dict(options)}
    if isfinite(seconds := budget.remaining()):
        keywords["timelimit"] = ceil(seconds) if hasattr(solver, "executable") else max(seconds, 1e-3)
    if warm and getattr(solver, "warm_start_capable", bool)():
        keywords["warmstart"] = True
    before = dict(solver.options)
    try:
        with LoggingIntercept(module="pyomo", level=logging.WARNING):
            if isinstance(solver, PersistentSolver):
                solver.set_instance(model)
            results = solver.solve(model, **keywords)
            condition, loaded = results.solver.termination_condition, len(results.solution) > 0
            if loaded:
                results.solver.status = SolverStatus.ok  # The point is judged on the model, whatever the solver says.
                model.solutions.load_from(results)
    except subprocess.TimeoutExpired:
        return Outcome(Status.TIME_LIMIT, "")
    except Exception as error:  # Each interface raises its own.
        raise BackendError(f"{name_of(solver)} stopped with {type(error).__name__}: {error}") from None
    finally:
        for name in options:  # Some interfaces keep the options of a call.
            if name in before:
                solver.options[name] = before[name]
            elif name in solver.options:
                del solver.options[name]
    bound = results.problem.lower_bound if len(results.problem) else None
    bound = float(bound) if isinstance(bound, int | float) and abs(bound) < 1e20 else nan
    return Outcome(_STATUSES.get(condition, Status.FAILED), f"{name_of(solver)} ended as '{condition}'.", loaded, bound)
