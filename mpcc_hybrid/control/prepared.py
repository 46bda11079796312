"""A solver that is set up for one OCP, and follows its changes."""

import time
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike
from pyomo.common.gc_manager import PauseGC

from mpcc_hybrid.control.core.reading import NotForSqpError
from mpcc_hybrid.control.engines.engine import Engine
from mpcc_hybrid.control.plan import Plan
from mpcc_hybrid.control.problem import options, schedules
from mpcc_hybrid.control.problem.copying import Independent
from mpcc_hybrid.control.problem.options import BoundPair, PerChannel, PerStep
from mpcc_hybrid.control.problem.statement import Statement
from mpcc_hybrid.control.problem.step_data import StepData, put
from mpcc_hybrid.control.problem.switches import LONG
from mpcc_hybrid.control.solvers import SolverChoice, as_ocp_solver
from mpcc_hybrid.signals.arrays import Array, as_positive
from mpcc_hybrid.signals.dataset import Dataset


class SolveOptions(TypedDict, total=False):
    """The keywords of `PreparedOCP.solve`."""

    history: Dataset | None
    reference: ArrayLike | None
    u_prev: ArrayLike | None
    disturbance: ArrayLike | None
    price: PerStep
    u_bounds: BoundPair
    y_bounds: BoundPair
    x_bounds: BoundPair
    run_time: PerChannel
    guess: ArrayLike | None
    explore: bool | None
    offset: ArrayLike | None
    time_limit: float | None
    refresh: bool


class PreparedOCP(Independent):
    """Made by `OCP.prepare`. A solve costs only the numerics, unless the Pyomo model was changed since the last.

    Threads take turns on one of these. To solve in parallel, prepare one for each.
    """

    _remade = ("_engine", "data")
    data: StepData

    def __init__(self, statement: Statement, solver: SolverChoice = None) -> None:
        super().__init__()
        self._statement, self._dynamics, self._solver = statement, statement.dynamics, as_ocp_solver(solver)
        self._engine: Engine | None = None
        self._revision = -1
        self.refresh()

    def refresh(self) -> Engine:
        """Take up any change of the Pyomo model."""
        statement, engine = self._statement, self._engine
        if engine is not None and not statement.shared and statement.revision == self._revision:
            return engine
        with self.lock, statement.lock:
            try:
                stale = self._engine is None or self._dynamics is not statement.dynamics or self._engine.stale()
            except NotForSqpError:
                stale = True  # a Param took the problem out of this engine's reach; a new one says so, or is another
            if stale or self._engine is None or self.data.scheduled.keys() != statement.schedules.keys():
                self._dynamics = statement.dynamics
                self._engine, self.data = None, StepData(self._dynamics, statement.horizon, statement.schedules)
                with PauseGC():  # Each collection would walk the whole Pyomo model.
                    self._engine = self._solver.engine(statement, self.data)
            self._revision = statement.revision
            return self._engine

    def solve(
        self,
        x0: ArrayLike | None = None,
        *,
        history: Dataset | None = None,
        reference: ArrayLike | None = None,
        u_prev: ArrayLike | None = None,
        disturbance: ArrayLike | None = None,
        price: PerStep = None,
        u_bounds: BoundPair = None,
        y_bounds: BoundPair = None,
        x_bounds: BoundPair = None,
        run_time: PerChannel = None,
        guess: ArrayLike | None = None,
        explore: bool | None = None,
        offset: ArrayLike | None = None,
        time_limit: float | None = None,
        refresh: bool = True,
    ) -> Plan:
        """Solve from the state x0, or from the samples just before.

        Args:
            x0: The state; `ocp.model.state_names` says what it holds.
            history: In place of x0.
            reference: (outputs,), or (horizon, outputs) for y[1..T]. For a model given by hand, 0 by default.
            u_prev: The last input. Without it the first move is free.
            disturbance: The measured disturbances, (disturbances,) or (horizon, disturbances).
            price: In place of the OCP's own for this solve, as one row or one for each step.
            u_bounds: Likewise.
            y_bounds: Likewise.
            x_bounds: Likewise.
            run_time: The samples for which each switched input has been on, or off, up to `u_prev`. By default long.
            guess: Inputs to start from, (inputs,) or (horizon, inputs). By default `u_prev`, held.
            explore: Whether "sqp" tries other starts too. By default it does if there is no guess.
            offset: [dx, dy], added to x+ and to y at every step.
            time_limit: Seconds after which the best plan so far is returned.
            refresh: Whether to look for changes of the Pyomo model first. That takes a few microseconds a stage.
        """
        deadline = self.deadline(time_limit, "time_limit")
        if history is not None or x0 is None:
            x0 = self._statement.dynamics.model.initial_state(x0, history)
        with self.lock:
            statement, values = self._statement, {}
            if not (price is None and u_bounds is None and y_bounds is None and x_bounds is None):
                given = {"price": price, "u_bounds": u_bounds, "y_bounds": y_bounds, "x_bounds": x_bounds}
                revision, values = statement.revision, schedules.for_solve(statement, given, {})
                refresh |= revision != statement.revision or not values.keys() <= self.data.scheduled.keys()
            engine, data = self._engine if self._engine and not refresh else self.refresh(), self.data
            for name, rows in data.scheduled.items():
                rows[:] = values.get(name, statement.schedules[name])
            data.has_reference[0], data.covariance = reference is not None, None
            put(data.x0, x0, "x0")
            self.put_reference(data.reference, reference)
            if u_prev is None:
                data.u_prev.fill(0.0)
                data.has_prev[0], data.first_move_slack[0] = 0.0, np.inf
            else:
                put(data.u_prev, u_prev, "u_prev")
                data.has_prev[0], data.first_move_slack[0] = 1.0, 0.0
            if disturbance is not None or data.disturbance.size:
                self.put_disturbance(data.disturbance, disturbance)
            if offset is None:
                data.offset.fill(0.0)
            else:
                put(data.offset, offset, "offset")
            held = self._dynamics.u_mean if u_prev is None else data.u_prev
            put(data.guess, held if guess is None else guess, "guess")
            if statement.switches:
                samples = options.weights(run_time, self._dynamics.input_names, LONG, "run_time", infinite=True)
                signs = statement.switches.after(statement.model, np.zeros(len(samples)), data.u_prev)
                self.allow_for(data.has_prev * signs * samples.clip(1, LONG))
            return self.reported(engine.solve(guess is None if explore is None else explore, deadline))

    def allow_for(self, run_time: Array) -> None:
        """Narrow this solve's bounds on the switched inputs, which have been on or off for so long; see `Switches`."""
        scheduled = self.data.scheduled
        self._statement.switches.narrow(self._statement.model, scheduled["u_min"], scheduled["u_max"], run_time)

    def deadline(self, seconds: float | None, what: str) -> float | None:
        """So many seconds from now, or the solver's own time limit, on the clock of `time.perf_counter`."""
        seconds = self._solver.time_limit if seconds is None else as_positive(seconds, what)
        return None if seconds is None else time.perf_counter() + seconds

    def reported(self, plan: Plan) -> Plan:
        """With the band that it was solved for. Prints the outcome, if the solver is verbose."""
        if "y_min" in (band := self.data.scheduled):
            plan.setting = plan.setting._replace(y_min=band["y_min"].copy(), y_max=band["y_max"].copy())
        if self._solver.verbose:
            print(f"{plan.solver}: objective {plan.objective:.8g} after {plan.iterations} iterations; {plan.message}")
        return plan

    def load(self, plan: Plan) -> None:
        """Write the last plan, and what its solve was given, to the Pyomo model."""
        with self.lock, self._statement.lock:
            engine = self._engine or self.refresh()
            self.data.store(self._statement.model)
            self._statement.load(plan.x, plan.y, plan.u)
            engine.load(plan)

    def default_reference(self) -> Array:
        dynamics = self._dynamics
        if dynamics.fitted and self._statement.needs_reference:
            raise ValueError(f"Give a reference for the outputs {list(dynamics.output_names)}, or output_weight=0.")
        return dynamics.model.outputs.mean

    def put_reference(self, target: Array, reference: Any) -> None:
        """Fill (horizon, outputs). An output that is not tracked needs no reference, and may have NaN."""
        dynamics = self._dynamics
        put(target, self.default_reference() if reference is None else reference, "reference")
        for i in self._engine.setting.untracked if self._engine else ():
            target[~np.isfinite(target[:, i]), i] = dynamics.model.outputs.mean[i]

    def put_disturbance(self, target: Array, disturbance: Any) -> None:
        """Fill (horizon, disturbances)."""
        names = list(self._dynamics.disturbance_names)
        if disturbance is None or not names:
            raise ValueError(f"Give the measured disturbances {names}." if names else "This OCP has no disturbances.")
        put(target, disturbance, "disturbance")
