"""The link between an OCP and one solver, which a prepared OCP and a controller both use."""

import time
from typing import Any

import numpy as np
from pyomo.common.gc_manager import PauseGC

from mpcc_hybrid.control.core.reading import NotForSqpError
from mpcc_hybrid.control.engines.engine import Engine
from mpcc_hybrid.control.plan import Plan
from mpcc_hybrid.control.problem.copying import Independent
from mpcc_hybrid.control.problem.statement import Statement
from mpcc_hybrid.control.problem.step_data import StepData, put
from mpcc_hybrid.control.solvers import SolverChoice, as_ocp_solver
from mpcc_hybrid.signals.arrays import Array, as_positive


class Session(Independent):
    """Holds a solver's `engine` and the `data` of its next solve. Both are made anew when the OCP changes its form."""

    _remade = ("engine", "data")
    data: StepData

    def __init__(self, statement: Statement, solver: SolverChoice = None) -> None:
        super().__init__()
        self.statement, self._dynamics, self._solver = statement, statement.dynamics, as_ocp_solver(solver)
        self.engine: Engine | None = None
        self._revision = -1
        self.refresh()

    def refresh(self) -> Engine:
        """Take up any change of the Pyomo model."""
        statement, engine = self.statement, self.engine
        if engine is not None and not statement.shared and statement.revision == self._revision:
            return engine
        with self.lock, statement.lock:
            try:
                stale = self.engine is None or self._dynamics is not statement.dynamics or self.engine.stale()
            except NotForSqpError:
                stale = True  # A Param has changed the kind of problem. A new engine takes it, or refuses it.
            if stale or self.engine is None or self.data.scheduled.keys() != statement.schedules.keys():
                self._dynamics = statement.dynamics
                self.engine, self.data = None, StepData(self._dynamics, statement.horizon, statement.schedules)
                with PauseGC():  # Each collection would walk the whole Pyomo model.
                    self.engine = self._solver.engine(statement, self.data)
            self._revision = statement.revision
            return self.engine

    def allow_for(self, run_time: Array) -> None:
        """Narrow this solve's bounds on the switched inputs, which have been on or off for so long; see `Switches`."""
        scheduled = self.data.scheduled
        self.statement.switches.narrow(self.statement.model, scheduled["u_min"], scheduled["u_max"], run_time)

    def deadline(self, seconds: float | None, what: str) -> float | None:
        """So many seconds from now, or the solver's own time limit, on the clock of `time.perf_counter`."""
        seconds = self._solver.time_limit if seconds is None else as_positive(seconds, what)
        return None if seconds is None else time.perf_counter() + seconds

    def reported(self, plan: Plan) -> Plan:
        """The plan, with the output bounds of this solve. Prints the outcome, if the solver is verbose."""
        if "y_min" in (band := self.data.scheduled):
            plan.setting = plan.setting._replace(y_min=band["y_min"].copy(), y_max=band["y_max"].copy())
        if self._solver.verbose:
            print(f"{plan.solver}: objective {plan.objective:.8g} after {plan.iterations} iterations; {plan.message}")
        return plan

    def load(self, plan: Plan) -> None:
        """Write the last plan, and what its solve was given, to the Pyomo model."""
        with self.lock, self.statement.lock:
            engine = self.engine or self.refresh()
            self.data.store(self.statement.model)
            self.statement.load(plan.x, plan.y, plan.u)
            engine.load(plan)

    def default_reference(self) -> Array:
        dynamics = self._dynamics
        if dynamics.fitted and self.statement.needs_reference:
            raise ValueError(f"Give a reference for the outputs {list(dynamics.output_names)}, or output_weight=0.")
        return dynamics.model.outputs.mean

    def put_reference(self, target: Array, reference: Any) -> None:
        """Fill (horizon, outputs). An output that is not tracked needs no reference, and may have NaN."""
        dynamics = self._dynamics
        put(target, self.default_reference() if reference is None else reference, "reference")
        for i in self.engine.setting.untracked if self.engine else ():
            target[~np.isfinite(target[:, i]), i] = dynamics.model.outputs.mean[i]

    def put_disturbance(self, target: Array, disturbance: Any) -> None:
        """Fill (horizon, disturbances)."""
        names = list(self._dynamics.disturbance_names)
        if disturbance is None or not names:
            raise ValueError(f"Give the measured disturbances {names}." if names else "This OCP has no disturbances.")
        put(target, disturbance, "disturbance")
