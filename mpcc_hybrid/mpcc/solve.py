"""Solve a Pyomo model with complementarity pairs, once or many times."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from threading import RLock
from time import perf_counter
from typing import Any

import numpy as np
import pyomo.core as pyo
from pyomo.common.gc_manager import PauseGC
from pyomo.core.base.block import BlockData

from mpcc_hybrid.mpcc.analysis.findings import Findings
from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.instance import Answer, Instance
from mpcc_hybrid.mpcc.problem.reading import Problem, read_problem
from mpcc_hybrid.mpcc.problem.session import Session
from mpcc_hybrid.mpcc.result import Proof, Result
from mpcc_hybrid.mpcc.solver import PyomoSolver, Solver
from mpcc_hybrid.mpcc.square.system import why_not_square
from mpcc_hybrid.signals.arrays import as_positive

OWN_SOLVERS = {
    "ipopt": ("local.solvers", "Ipopt"),
    "newton": ("square.newton", "Newton"),
    "highs": ("exact.highs", "Highs"),
    "scip": ("exact.scip", "Scip"),
}
SUFFIXES = ("dual", "rc", "ipopt_zL_out", "ipopt_zU_out")


def as_solver(solver: str | Solver | PyomoSolver) -> Solver:
    """The solver object for any way of naming a solver. A name gets the default settings."""
    if isinstance(solver, Solver):
        return solver
    if isinstance(solver, str) and solver in OWN_SOLVERS:
        module, name = OWN_SOLVERS[solver]
        return getattr(import_module(f"mpcc_hybrid.mpcc.{module}"), name)()
    from mpcc_hybrid.mpcc.plain.external import External

    return External(solver)


class Prepared:
    """A model that has been read and differentiated once, for many solves. `prepare` returns one.

    Each `solve` sees the present values of mutable Params and fixed Vars. After any other change to the model, it reads
    the model again by itself. A deep copy or a pickle has its own copy of the model. Threads that share one object
    solve one after the other.

    Attributes:
        model: The Pyomo model.
    """

    def __init__(self, model: BlockData, solver: str | Solver | PyomoSolver | None = None) -> None:
        self.__setstate__((model, None if solver is None else as_solver(solver)))
        self._read()

    def __getstate__(self) -> tuple[Any, Solver | None]:
        return self.model, self._asked

    def __setstate__(self, state: tuple[Any, Solver | None]) -> None:
        """The model is read on first use, since it may not be fully unpickled yet."""
        self.model, self._asked = state
        self._lock = RLock()
        self._bound: tuple[Functions, Solver, Session] | None = None
        self._read_time = self._setup_time = 0.0

    @property
    def solver(self) -> Solver:
        """The solver that was asked for, or else the default for this model."""
        with self._lock:
            return self._asked or (self._bound or self._read())[1]

    def _read(self) -> tuple[Functions, Solver, Session]:
        with PauseGC():
            began = perf_counter()
            functions = Functions(read_problem(self.model))
            self._read_time = perf_counter() - began
            return self._bind(functions)

    def _bind(self, functions: Functions) -> tuple[Functions, Solver, Session]:
        solver = self._asked or as_solver("ipopt" if why_not_square(functions) else "newton")
        began = perf_counter()
        self._bound = functions, solver, solver.bind(functions)
        self._setup_time = perf_counter() - began
        return self._bound

    def for_solver(self, solver: str | Solver | PyomoSolver) -> "Prepared":
        """Prepare the same model for another solver, without reading it again."""
        other = object.__new__(Prepared)
        other.__setstate__((self.model, as_solver(solver)))
        with self._lock:
            other._lock, other._read_time = self._lock, self._read_time
            other._bind((self._bound or self._read())[0])
        return other

    def solve(self, *, load: bool = True, time_limit: float | None = None) -> Result:
        """Solve from the Vars' present values.

        Args:
            load: Whether a success is loaded into the Vars, and its multipliers into Suffixes such as `dual` and `rc`.
            time_limit: Seconds, in place of the solver's own limit.

        Returns:
            Why the solver stopped, and what it found. See `solve`.
        """
        seconds = self.solver.time_limit if time_limit is None else as_positive(time_limit, "time_limit")
        with self._lock, np.errstate(all="ignore"):  # Points that are not finite are met on the way, and handled.
            current = self._bound and not problem_of(self).watch.changed()
            functions, _, session = self._bound if self._bound and current else self._read()
            began, model = perf_counter(), Instance(functions)
            instance, answer = session.solve(model, model.problem.variable_values(), Budget(seconds))
            result = self._result(model, instance, answer, perf_counter() - began + self._setup_time)
            self._read_time = self._setup_time = 0.0
            if load and result.success:
                result.load()
                for name in SUFFIXES:
                    suffix = self.model.component(name)
                    if isinstance(suffix, pyo.Suffix) and suffix.active and suffix.import_enabled():
                        suffix.clear()  # What an earlier solve left would pass for this one's.
                        suffix.update(suffix_values(result, name))
        return result

    def _result(self, model: Instance, instance: Instance, answer: Answer, seconds: float) -> Result:
        """The answer for a scaled `instance`, in the units of the `model`."""
        problem, point = model.problem, answer.point
        fields = {
            "time": seconds,
            "read_time": self._read_time,
            "sense": problem.sense,
            "bound": problem.sense * answer.bound * instance.scales.f,
            "_has_objective": problem.objective is not None,
            "_findings": Findings(instance, answer, self._lock),
            **answer.details,
        }
        proof = Proof.NOTHING
        if point is not None:
            own = model.point(instance.unscaled(point.x))
            fields |= {"violation": own.violation, "complementarity": own.complementarity}
            if point.feasible:
                proof, values = answer.proof, (own.x[: len(problem.variables)] + 0.0).tolist()
                fields |= {"objective": problem.sense * own.f + 0.0, "variables": problem.variables, "values": values}
        result = Result(answer.status, proof, self.solver.name, answer.message.strip(), **fields)
        others = tuple(self._result(model, instance, other, seconds) for other in answer.others)
        return replace(result, _others=others) if others else result


def problem_of(prepared: Prepared) -> Problem:
    """The standard form of the model, as last read."""
    with prepared._lock:
        return (prepared._bound or prepared._read())[0].problem


def suffix_values(result: Result, name: str) -> Iterator[tuple[Any, float]]:
    """What an importing Suffix with one of the names in `SUFFIXES` gets."""
    side = {"ipopt_zL_out": result.sense, "ipopt_zU_out": -result.sense}.get(name, 0.0)
    for component, value in result.multipliers.items():
        if not isinstance(value, tuple) and component.ctype is (pyo.Constraint if name == "dual" else pyo.Var):
            yield component, value if side * value >= 0 else 0.0


def prepare(model: BlockData, solver: str | Solver | PyomoSolver | None = None) -> Prepared:
    """Read a model once, to solve it many times with other values of its mutable Params or fixed Vars.

    The arguments are those of `solve`. Each solve starts from the Vars' values, and so from the last solution.

    Examples:
        >>> prepared = mh.prepare(m)
        >>> m.price = 2.0
        >>> result = prepared.solve()
    """
    return Prepared(model, solver)


def solve(
    model: BlockData,
    solver: str | Solver | PyomoSolver | None = None,
    *,
    load: bool = True,
    time_limit: float | None = None,
) -> Result:
    """Solve a Pyomo model that may have `Complementarity` components, from its Vars' present values.

    Args:
        model: A ConcreteModel or a Block. Nothing in it changes unless the solve succeeds.
        solver: "ipopt" or "newton" (local), "highs" or "scip" (global), one of those as an object with its settings,
            or any solver that Pyomo knows, by name or object. By default "newton" for a square problem, else "ipopt".
        load: Whether a success is loaded into the Vars, and its multipliers into Suffixes such as `dual` and `rc`.
        time_limit: Seconds, in place of the solver's own limit.

    Returns:
        Why the solver stopped, and what it found. A solve that fails does not raise, so check `result.success`.

    Raises:
        ValueError: If the model holds something that cannot be read, or that this solver cannot take.
    """
    return Prepared(model, solver).solve(load=load, time_limit=time_limit)
