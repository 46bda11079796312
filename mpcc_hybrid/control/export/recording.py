"""A short closed loop of a controller with its own model, for the self-test to replay."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpcc_hybrid.control.core.workspace import STATUSES
from mpcc_hybrid.signals.arrays import Array

_STEPS, _HELD, _GAP = 50, 10, 23
_TOLERANCE, _ROUNDING = 1e-6, 1e-12


@dataclass(frozen=True)
class Recording:
    """One row for each step.

    Attributes:
        tolerances: Of each input: a share of how far it can move, or else of how far it did.
        allowed: How many steps of a replay may differ.
    """

    u_prev: Array | None
    y: Array
    reference: Array
    disturbance: Array
    u: Array
    status: list[int]
    tolerances: Array
    allowed: int


def record(mpc: Any) -> Recording:
    """From rest, through steps of the reference and the disturbances, with noise and one missing measurement."""
    ocp, u_prev, rng = mpc.ocp, mpc.u_prev, np.random.default_rng(0)
    start = mpc.observer.running_state()
    model, dynamics, scales = ocp.model, ocp.dynamics, ocp.statement.scales
    inputs, moved, measured = model.inputs.mean.copy(), dynamics.moved, dynamics.measured
    inputs[moved] = ocp.statement.admissible((dynamics.u_mean if u_prev is None else u_prev)[None], None)[0]
    x = model.rest(inputs, sizes=scales.by_hand)[0]

    def levels(middle: Array, size: Array) -> Array:
        return middle + size * np.repeat(rng.uniform(-0.5, 0.5, (_STEPS // _HELD, len(middle))), _HELD, axis=0)

    resting = model.graph(x, inputs)[1].full().ravel()
    reference = levels(np.where(np.isfinite(resting), resting, model.outputs.mean), scales.y)
    disturbance = levels(inputs[measured], 0.2 * (scales.by_hand.u if scales.by_hand else model.inputs.scale)[measured])
    y = 1e-3 * scales.y * rng.standard_normal(reference.shape)
    y[_GAP, 0] = np.nan
    u, status = np.empty((_STEPS, dynamics.m)), []
    for k in range(_STEPS):
        inputs[measured] = disturbance[k]
        y[k] += model.graph(x, inputs)[1].full().ravel()
        step = mpc.step(y[k], reference[k], disturbance=disturbance[k] if measured else None)
        inputs[moved] = u[k] = step.u
        status.append(STATUSES.index(step.status))
        x = model.graph(x, inputs)[0]
    span = ocp.statement.get("u_max") - ocp.statement.get("u_min")
    tolerances = _TOLERANCE * np.minimum(span, np.ptp(u, axis=0) + 4 * scales.u)

    def changed_by_rounding() -> int:
        """The steps that differ when the measurements do by mere rounding, as they can beside a cusp or a tie."""
        mpc.observer.restore(start)
        count = 0
        for k, row in enumerate(y + _ROUNDING * scales.y * rng.standard_normal(y.shape)):
            known = {"disturbance": disturbance[k] if measured else None, "applied": u[k - 1] if k else None}
            step = mpc.step(row, reference[k], **known)
            count += step.status != STATUSES[status[k]] or bool((np.abs(step.u - u[k]) > tolerances).any())
        return count

    allowed = min(2 + 2 * max(changed_by_rounding() for _ in range(3)), _STEPS // 2)
    return Recording(u_prev, y, reference, disturbance, u, status, tolerances, allowed)
