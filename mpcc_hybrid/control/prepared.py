"""A solver that is set up for one OCP, and follows its changes."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from mpcc_hybrid.control.core.reading import Unsupported
from mpcc_hybrid.control.engines.settings import SLSQP, SQP, DirectL
from mpcc_hybrid.control.engines.sqp import SqpEngine
from mpcc_hybrid.control.plan import Plan, Setting
from mpcc_hybrid.control.step_data import Given, put
from mpcc_hybrid.signals.arrays import Array, as_positive
from mpcc_hybrid.signals.dataset import Dataset

if TYPE_CHECKING:
    from mpcc_hybrid.control.ocp import OCP

_NAMED = {"sqp": SQP, "slsqp": SLSQP, "direct": DirectL}


class Engine(Protocol):
    """One way to solve the problem whose numbers are in a `Given`."""

    setting: Setting

    def stale(self) -> bool:
        """Whether it has to be made anew."""

    def solve(self, explore: bool, deadline: float | None) -> Plan:
        """The plan. `deadline` is on the clock of `time.perf_counter`."""

    def load(self, plan: Plan) -> None:
        """Give the Pyomo model's extra variables their values."""


class Prepared:
    """Made by `OCP.prepare`. A solve costs only the numerics, unless the Pyomo model was changed since the last."""

    def __init__(self, ocp: OCP, solver: Any = None) -> None:
        self.ocp = ocp
        if isinstance(solver, str) and solver not in (names := [*_NAMED, "ipopt", "highs", "scip"]):
            raise ValueError(f"solver must be one of {names} or a solver object, not {solver!r}.")
        self._solver = _NAMED[solver]() if isinstance(solver, str) and solver in _NAMED else solver
        self._given = Given(ocp.dynamics, ocp.horizon)
        self._engine: Engine | None = None
        self._has_offset = False
        self.refresh()

    def refresh(self) -> Engine:
        """Take up any change of the Pyomo model."""
        try:
            if self._engine is not None and not self._engine.stale():
                return self._engine
        except Unsupported:
            pass  # a Param took the problem out of this engine's reach; making it anew says so, or picks another
        self._engine = None
        self._engine = self._make_engine()
        return self._engine

    def solve(
        self,
        x0: Any = None,
        *,
        history: Dataset | None = None,
        reference: Any = None,
        u_prev: Any = None,
        disturbance: Any = None,
        guess: Any = None,
        explore: bool | None = None,
        offset: Any = None,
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
            guess: Inputs to start from, (inputs,) or (horizon, inputs). By default `u_prev`, held.
            explore: Whether "sqp" tries other starts too. By default it does if there is no guess.
            offset: [dx, dy], added to x+ and to y at every step.
            time_limit: Seconds after which the best plan so far is returned.
            refresh: Whether to look for changes of the Pyomo model first. That takes a few microseconds a stage.
        """
        deadline = None if time_limit is None else time.perf_counter() + as_positive(time_limit, "time_limit")
        engine, given = self._engine if self._engine and not refresh else self.refresh(), self._given
        if history is not None or x0 is None:
            x0 = self.ocp.model.initial_state(x0, history)
        put(given.x0, x0, "x0")
        self.put_reference(given.reference, reference, checked=False)
        if u_prev is None:
            given.u_prev[:], given.has_prev[0], given.first_move_slack[0] = 0.0, 0.0, np.inf
        else:
            put(given.u_prev, u_prev, "u_prev")
            given.has_prev[0], given.first_move_slack[0] = 1.0, 0.0
        if disturbance is not None or given.disturbance.size:
            self.put_disturbance(given.disturbance, disturbance)
        if offset is not None or self._has_offset:
            put(given.offset, np.zeros_like(given.offset) if offset is None else offset, "offset")
            self._has_offset = offset is not None
        put(
            given.guess,
            guess if guess is not None else self.ocp.dynamics.u_mean if u_prev is None else given.u_prev,
            "guess",
        )
        return engine.solve(guess is None if explore is None else explore, deadline)

    def load(self, plan: Plan) -> None:
        """Write the last plan, and what its solve was given, to the Pyomo model."""
        self._given.store(self.ocp.pyomo)
        self.ocp.load(plan.x, plan.y, plan.u, self._given.disturbance)
        self.refresh().load(plan)

    def put_reference(self, target: Array, reference: Any, *, checked: bool = True) -> None:
        """Fill (horizon, outputs). An output that is not tracked needs no reference, and may have NaN."""
        dynamics = self.ocp.dynamics
        if reference is None:
            if dynamics.fitted and self.ocp.tracked.any():
                raise ValueError(f"Give a reference for the outputs {list(dynamics.output_names)}.")
            reference = dynamics.model.outputs.mean
        put(target, reference, "reference")
        for i in self._engine.setting.untracked if self._engine else ():
            target[~np.isfinite(target[:, i]), i] = dynamics.model.outputs.mean[i]
        if checked and not np.isfinite(target).all():
            raise ValueError("reference holds NaN or infinity.")

    def put_disturbance(self, target: Array, disturbance: Any) -> None:
        """Fill (horizon, disturbances)."""
        names = list(self.ocp.dynamics.disturbance_names)
        if disturbance is None or not names:
            raise ValueError(f"Give the measured disturbances {names}." if names else "This OCP has no disturbances.")
        put(target, disturbance, "disturbance")

    def _make_engine(self) -> Engine:
        solver, ocp, given = self._solver, self.ocp, self._given
        if isinstance(solver, SLSQP | DirectL):
            from mpcc_hybrid.control.engines.shooting import ShootingEngine

            return ShootingEngine(ocp, given, solver)
        if solver is None or isinstance(solver, SQP):
            try:
                return SqpEngine(ocp, given, solver or SQP())
            except Unsupported:
                if solver is not None:
                    raise
        from mpcc_hybrid.control.engines.mpcc import GeneralEngine

        return GeneralEngine(ocp, given, solver)
