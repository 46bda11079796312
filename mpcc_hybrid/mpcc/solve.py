"""Solve a Pyomo model with complementarity pairs, once or many times."""

from importlib import import_module
from threading import RLock
from time import perf_counter
from typing import Any

import numpy as np
import pyomo.core as pyo

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.problem.instance import Answer, Functions, Instance, Run
from mpcc_hybrid.mpcc.problem.reading import Problem, read_problem
from mpcc_hybrid.mpcc.problem.rescaling import solve_scaled
from mpcc_hybrid.mpcc.result import Proof, Result
from mpcc_hybrid.mpcc.solver import Solver
from mpcc_hybrid.signals.arrays import Array, as_positive

_BY_NAME = {"ipopt": ("local.solvers", "Ipopt"), "highs": ("exact.highs", "Highs"), "scip": ("exact.scip", "Scip")}


def as_solver(solver: Solver | str) -> Solver:
    """A solver object, or the one of this name with its default settings."""
    if isinstance(solver, Solver):
        return solver
    if not isinstance(solver, str) or solver not in _BY_NAME:
        raise ValueError(f"solver must be one of {list(_BY_NAME)} or a solver object such as Ipopt(), not {solver!r}.")
    module, name = _BY_NAME[solver]
    return getattr(import_module(f"mpcc_hybrid.mpcc.{module}"), name)()


class Prepared:
    """A model that was read for one solver. It follows mutable Params and the values of fixed Vars at no cost,
    and reads the model again after any other change.

    A copy or a pickle holds the model and the solver's settings, and reads its model anew. Threads take turns.
    """

    def __init__(self, model: Any, solver: Solver | str = "ipopt") -> None:
        self.__setstate__((model, as_solver(solver)))
        self._read()

    def __getstate__(self) -> tuple[Any, Solver]:
        return self.model, self.solver

    def __setstate__(self, state: tuple[Any, Solver]) -> None:
        """The model is read on first use, since it may not be whole yet."""
        self.model, self.solver = state
        self._lock = RLock()
        self._bound: tuple[Functions, Run] | None = None
        self._read_time = self._setup_time = 0.0

    @property
    def problem(self) -> Problem:
        """The model as last read."""
        with self._lock:
            return (self._bound or self._read())[0].problem

    def _read(self) -> tuple[Functions, Run]:
        began = perf_counter()
        problem = read_problem(self.model)
        self._read_time, began = perf_counter() - began, perf_counter()
        functions = Functions(problem)
        self._bound = functions, self.solver.bind(functions)
        self._setup_time = perf_counter() - began
        return self._bound

    def for_solver(self, solver: Solver | str) -> "Prepared":
        """The same reading of the model, for another solver."""
        other = object.__new__(Prepared)
        other.__setstate__((self.model, as_solver(solver)))
        with self._lock:
            functions, _ = self._bound or self._read()
            other._lock, other._bound = self._lock, (functions, other.solver.bind(functions))
        return other

    def solve(self, *, load: bool = True, time_limit: float | None = None) -> Result:
        """Solve from the Vars' present values.

        Args:
            load: Whether a success is loaded into the Vars, and its duals into a Suffix named `dual`.
            time_limit: Seconds, in place of the solver's own limit.
        """
        seconds = self.solver.time_limit if time_limit is None else as_positive(time_limit, "time_limit")
        with self._lock, np.errstate(all="ignore"):  # Points that are not finite are met on the way, and handled.
            functions, run = self._bound if self._bound and not self.problem.watch.changed() else self._read()
            began, model = perf_counter(), Instance(functions)
            instance, answer = solve_scaled(run, model, self.problem.variable_values(), Budget(seconds))
            result = self._result(model, instance, answer, perf_counter() - began + self._setup_time)
            self._read_time = self._setup_time = 0.0
            if load and result.success:
                result.load()
                self._load_duals(None if answer.duals is None else answer.duals * instance.scales.f / instance.scales.c)
        return result

    def _result(self, model: Instance, instance: Instance, answer: Answer, seconds: float) -> Result:
        """The answer for a scaled `instance`, in the units of the `model`."""
        problem, point = self.problem, answer.point
        fields = {
            "time": seconds,
            "read_time": self._read_time,
            "sense": problem.sense,
            "bound": problem.sense * answer.bound * instance.scales.f,
            **answer.details,
        }
        proof = Proof.NOTHING
        if point is not None:
            own = model.point(instance.unscaled(point.x))
            fields |= {"violation": own.violation, "complementarity": own.complementarity}
            if point.feasible:
                proof, values = answer.proof, (own.x[: len(problem.variables)] + 0.0).tolist()
                fields |= {"objective": problem.sense * own.f + 0.0, "variables": problem.variables, "values": values}
        return Result(answer.status, proof, self.solver.name, answer.message.strip(), **fields)

    def _load_duals(self, duals: Array | None) -> None:
        suffix = self.model.component("dual")
        if not (isinstance(suffix, pyo.Suffix) and suffix.active and suffix.import_enabled()):
            return
        suffix.clear()  # What an earlier solve left would pass for this one's.
        if duals is not None:
            for row, dual in zip(self.problem.rows, (self.problem.sense * duals + 0.0).tolist(), strict=False):
                if row.ctype is pyo.Constraint:
                    suffix[row] = dual


def prepare(model: Any, solver: Solver | str = "ipopt") -> Prepared:
    """Read a model once, for many calls of `.solve()` with other values of its mutable Params."""
    return Prepared(model, solver)


def solve(model: Any, solver: Solver | str = "ipopt", *, load: bool = True, time_limit: float | None = None) -> Result:
    """Solve a Pyomo model that may have `Complementarity` components, from its Vars' present values.

    Args:
        model: A ConcreteModel or a Block. Nothing in it changes unless the solve succeeds.
        solver: "ipopt" (local), "highs" or "scip" (global), or a solver object with its settings.
        load: Whether a success is loaded into the Vars, and its duals into a Suffix named `dual`.
        time_limit: Seconds, in place of the solver's own limit.
    """
    return Prepared(model, solver).solve(load=load, time_limit=time_limit)
