"""A solver that is set up for one OCP, and follows its changes."""

from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.control.plan import Plan
from mpcc_hybrid.control.problem import options, schedules
from mpcc_hybrid.control.problem.copying import Independent
from mpcc_hybrid.control.problem.options import BoundPair, PerChannel, PerStep
from mpcc_hybrid.control.problem.step_data import put
from mpcc_hybrid.control.problem.switches import LONG
from mpcc_hybrid.control.session import Session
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
    """A solver that is set up for many solves of one OCP. `OCP.prepare` makes it.

    It follows changes of the OCP: of a mutable Param at no cost, and of anything else by reading the model again.
    Threads take turns on one of these. To solve in parallel, prepare one for each.
    """

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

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
            history: The samples up to now, from which the state is found, in place of x0.
            reference: (outputs,), or (horizon, outputs) for y[1..T]. For a model given by hand, 0 by default.
            u_prev: The last input. Without it the first move is free.
            disturbance: The measured disturbances, (disturbances,) or (horizon, disturbances).
            price: In place of the OCP's own for this solve, as one row or one for each step.
            u_bounds: In place of the OCP's own for this solve, in the same way.
            y_bounds: The same, for y[1..T].
            x_bounds: The same, for x[1..T].
            run_time: The samples for which each switched input has been on, or off, up to `u_prev`. By default long.
            guess: Inputs to start from, (inputs,) or (horizon, inputs). By default `u_prev`, held.
            explore: Whether "sqp" tries other starts too. By default it does if there is no guess.
            offset: [dx, dy], added to x+ and to y at every step.
            time_limit: Seconds after which the best plan so far is returned.
            refresh: Whether to look for changes of the Pyomo model first. That takes a few microseconds a stage.
        """
        session = self._session
        deadline = session.deadline(time_limit, "time_limit")
        if history is not None or x0 is None:
            x0 = session.statement.dynamics.model.initial_state(x0, history)
        with session.lock:
            statement, values = session.statement, {}
            if not (price is None and u_bounds is None and y_bounds is None and x_bounds is None):
                given = {"price": price, "u_bounds": u_bounds, "y_bounds": y_bounds, "x_bounds": x_bounds}
                revision, values = statement.revision, schedules.for_solve(statement, given, {})
                refresh |= revision != statement.revision or not values.keys() <= session.data.scheduled.keys()
            engine, data = session.engine if session.engine and not refresh else session.refresh(), session.data
            for name, rows in data.scheduled.items():
                rows[:] = values.get(name, statement.schedules[name])
            data.has_reference[0], data.covariance = reference is not None, None
            put(data.x0, x0, "x0")
            session.put_reference(data.reference, reference)
            if u_prev is None:
                data.u_prev.fill(0.0)
                data.has_prev[0], data.first_move_slack[0] = 0.0, np.inf
            else:
                put(data.u_prev, u_prev, "u_prev")
                data.has_prev[0], data.first_move_slack[0] = 1.0, 0.0
            if disturbance is not None or data.disturbance.size:
                session.put_disturbance(data.disturbance, disturbance)
            if offset is None:
                data.offset.fill(0.0)
            else:
                put(data.offset, offset, "offset")
            held = statement.dynamics.u_mean if u_prev is None else data.u_prev
            put(data.guess, held if guess is None else guess, "guess")
            if statement.switches:
                samples = options.weights(run_time, statement.dynamics.input_names, LONG, "run_time", infinite=True)
                signs = statement.switches.after(statement.model, np.zeros(len(samples)), data.u_prev)
                session.allow_for(data.has_prev * signs * samples.clip(1, LONG))
            return session.reported(engine.solve(guess is None if explore is None else explore, deadline))
