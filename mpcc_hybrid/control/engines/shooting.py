"""SciPy's SLSQP and DIRECT-L on the simulated cost, as in section 6.3 of the paper."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import optimize

from mpcc_hybrid.control.core.entry import read_data, simulated_cost
from mpcc_hybrid.control.core.reading import Unsupported
from mpcc_hybrid.control.engines.settings import SLSQP, SQP, DirectL
from mpcc_hybrid.control.engines.sqp import SqpEngine
from mpcc_hybrid.control.plan import Plan
from mpcc_hybrid.control.step_data import Given
from mpcc_hybrid.mpcc.result import Status
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.from_pyomo import UnsupportedError

if TYPE_CHECKING:
    from mpcc_hybrid.control.ocp import OCP


class ShootingEngine(SqpEngine):
    """It borrows the rollout, the costate and the final check of `sqp`."""

    def __init__(self, ocp: OCP, given: Given, method: SLSQP | DirectL) -> None:
        name = "slsqp" if isinstance(method, SLSQP) else "direct"
        try:
            super().__init__(ocp, given, SQP(), name)
            others = [g.source for g in self.program.groups if g.source.parent_component() is not ocp.pyomo.u]
            if others or self.program.extras:
                raise Unsupported(others[0].name if others else "extra variables")
        except Unsupported as error:
            message = f"The {name} solver takes a quadratic cost and input bounds only, not {error.what}."
            raise UnsupportedError(message) from None
        self._method = method

    def solve(self, explore: bool, deadline: float | None) -> Plan:
        self._given.check()
        read_data(self._address)
        shape, method = self._given.guess.shape, self._method
        low, high = (self._ocp.admissible(np.full(shape, side), None).ravel() for side in (-np.inf, np.inf))
        best = [np.inf, np.clip(self._given.guess.ravel(), low, high)]

        def cost(u: Array, with_gradient: bool = False) -> float:
            if deadline is not None and time.perf_counter() > deadline:
                raise TimeoutError
            self._given.guess[:] = u.reshape(shape)
            value = simulated_cost(self._address, with_gradient)
            if value < best[0]:
                best[:] = value, u.copy()
            return value

        def with_gradient(u: Array) -> tuple[float, Array]:
            return cost(u, True), self.arrays.input_gradient[: len(u)].copy()

        try:
            if isinstance(method, SLSQP):
                status, iterations = _slsqp(method, with_gradient, best[1], low, high)
            else:
                status, iterations = _direct(method, cost, low, high)
        except TimeoutError:
            status, iterations = Status.TIME_LIMIT, 0
        plan = self.check(np.reshape(best[1], shape))
        plan.status, plan.iterations = status if plan.feasible else plan.status, iterations
        return plan


def _slsqp(method: SLSQP, function: Any, start: Any, low: Array, high: Array) -> tuple[Status, int]:
    options = {"ftol": method.tolerance, "maxiter": method.max_iterations}
    found = optimize.minimize(
        function, start, jac=True, method="SLSQP", bounds=optimize.Bounds(low, high), options=options
    )
    return {0: Status.CONVERGED, 9: Status.ITERATION_LIMIT}.get(found.status, Status.FAILED), found.get("nit", 0)


def _direct(method: DirectL, function: Any, low: Array, high: Array) -> tuple[Status, int]:
    """Spending its evaluations is how this method ends."""
    if not (np.isfinite([low, high]).all() and (low < high).all()):
        raise UnsupportedError("The direct solver needs finite u_bounds, each lower below its upper.")
    budget = {"maxfun": method.max_evaluations, "maxiter": method.max_evaluations, "vol_tol": 0.0}
    found = optimize.direct(function, optimize.Bounds(low, high), locally_biased=True, **budget)
    return Status.CONVERGED if found.status > 0 else Status.FAILED, found.nit
