"""SciPy's SLSQP and DIRECT-L on the simulated cost, as in section 6.3 of the paper."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from mpcc_hybrid.control.core import entry
from mpcc_hybrid.control.core.reading import NotForSqpError
from mpcc_hybrid.control.engines.sqp import SqpEngine
from mpcc_hybrid.control.plan import Plan
from mpcc_hybrid.control.problem.statement import Statement
from mpcc_hybrid.control.problem.step_data import StepData
from mpcc_hybrid.mpcc.result import Status
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.from_pyomo import UnsupportedError

Method = Callable[[Any, Array, optimize.Bounds, dict[str, Any]], tuple[Status, int]]
"""(cost, start, bounds, options) -> (status, iterations). The cost is (u, with_gradient) -> its value, or both."""


class ShootingEngine(SqpEngine):
    """It borrows the scales, the rollout, the costate and the final check of `sqp`."""

    in_core = False

    def __init__(
        self, statement: Statement, data: StepData, name: str, method: Method, options: dict[str, Any]
    ) -> None:
        try:
            super().__init__(statement, data, name)
            others = [
                source for source in self.program.groups.sources if source.parent_component() is not statement.model.u
            ]
            if self.program.nonlinear and not others:
                raise NotForSqpError("a cost that is no convex quadratic")
            if others or self.program.extras:
                raise NotForSqpError(others[0].name if others else "extra variables")
        except NotForSqpError as error:
            message = f"The {name} solver takes a quadratic cost and input bounds only, not {error.what}."
            raise UnsupportedError(message) from None
        self._method, self._options = method, options

    def solve(self, explore: bool, deadline: float | None) -> Plan:
        data, w, shape = self._data, self.arrays, self._data.guess.shape
        low, high = (
            self._statement.admissible(np.full(shape, side), None, data.scheduled).ravel() for side in (-np.inf, np.inf)
        )
        start = np.clip(data.guess.ravel(), low, high)
        first = self.check(start.reshape(shape), prove=False)
        if not np.isfinite(first.objective):
            return first
        # In these units the cost starts at about 1, and has about unit curvature in each input.
        unit = max(abs(first.objective), 1e-6 * w.state["unit"][0])
        size = np.tile(np.sqrt(unit * w.mobility[-w.m :]), len(data.guess))
        best: list[Any] = [np.inf, start]
        objective = w.state["objective"]

        def cost(scaled: Array, with_gradient: bool = False) -> Any:
            if deadline is not None and time.perf_counter() > deadline:
                raise TimeoutError
            u = scaled * size
            data.guess[:] = u.reshape(shape)
            finite = entry.run(entry.SIMULATE, 0, self.address, int(with_gradient), np.inf)
            value = objective.item() if finite else np.inf
            if value < best[0]:
                best[:] = value, u
            return (value / unit, w.input_gradient[: len(u)] * size / unit) if with_gradient else value / unit

        try:
            bounds = optimize.Bounds(low / size, high / size)
            status, iterations = self._method(cost, start / size, bounds, self._options)
        except TimeoutError:
            status, iterations = Status.TIME_LIMIT, 0
        plan = self.check(np.reshape(best[1], shape))
        if plan.feasible:
            plan.status = status
            plan = self.settled(plan) if status is Status.CONVERGED else plan
        plan.iterations = iterations
        return plan


def slsqp(cost: Any, start: Array, bounds: optimize.Bounds, options: dict[str, Any]) -> tuple[Status, int]:
    found = optimize.minimize(cost, start, (True,), jac=True, method="SLSQP", bounds=bounds, options=options)
    return {0: Status.CONVERGED, 9: Status.ITERATION_LIMIT}.get(found.status, Status.FAILED), found.get("nit", 0)


def direct(cost: Any, start: Array, bounds: optimize.Bounds, options: dict[str, Any]) -> tuple[Status, int]:
    """Spending its evaluations is how this method ends."""
    if not (np.isfinite([bounds.lb, bounds.ub]).all() and (bounds.lb < bounds.ub).all()):
        raise UnsupportedError("The direct solver needs finite u_bounds, each lower below its upper.")
    found = optimize.direct(cost, bounds, locally_biased=True, **options)
    return Status.CONVERGED if found.status > 0 else Status.FAILED, found.nit
