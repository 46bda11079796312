"""What changes from one solve to the next, as one vector."""

from typing import Any

import numpy as np

from mpcc_hybrid.control.problem.dynamics import Dynamics
from mpcc_hybrid.signals.arrays import Array, as_floats


class StepData:
    """Views into `values`, whose order is that of `PARTS`. Each part is also a Param of the Pyomo model.

    Attributes:
        x0: The state now.
        reference: (horizon, outputs), for y[1..T].
        u_prev: The last input.
        has_prev: 1 if there is a last input, and 0 if the first move is free.
        first_move_slack: 0 or infinity likewise. It is added to the first move limit.
        disturbance: (horizon, measured disturbances).
        offset: The observer's [dx, dy].
        guess: (horizon, inputs), the inputs to start from. It follows the parts.
    """

    PARTS = ("first_move_slack", "x0", "reference", "u_prev", "has_prev", "disturbance", "offset")

    def __init__(self, dynamics: Dynamics, horizon: int) -> None:
        n, m, p = dynamics.n, dynamics.m, dynamics.p
        shapes = [(1,), (n,), (horizon, p), (m,), (1,), (horizon, len(dynamics.measured)), (n + p,), (horizon, m)]
        ends = np.cumsum([np.prod(shape) for shape in shapes])
        self.values = np.zeros(ends[-1])
        views = [part.reshape(shape) for part, shape in zip(np.split(self.values, ends[:-1]), shapes, strict=True)]
        self.first_move_slack, self.x0, self.reference, self.u_prev = views[:4]
        self.has_prev, self.disturbance, self.offset, self.guess = views[4:]
        self.start = dict(zip((*self.PARTS, "guess"), map(int, [0, *ends]), strict=False))

    @property
    def last_input(self) -> Array | None:
        """`u_prev`, or None if the first move is free."""
        return self.u_prev if self.has_prev[0] else None

    def parameters(self, model: Any) -> list[Any]:
        """The Pyomo Params, one for each value before the guess."""
        return [entry for part in self.PARTS for entry in model.component(part).values()]

    def store(self, model: Any) -> None:
        """Write the values to the Pyomo model."""
        for entry, value in zip(self.parameters(model), self.values.tolist(), strict=False):
            entry.value = value

    def check(self) -> None:
        """Name the part that holds NaN or infinity."""
        for part in (*self.PARTS[1:], "guess"):
            if not np.isfinite(getattr(self, part)).all():
                raise ValueError(f"{part} holds NaN or infinity.")


def put(target: Array, values: Any, what: str) -> None:
    """Copy values of the target's shape, or of one row of it, which is then held over the horizon.

    With one channel, a number is a row and a 1-D array may run along the horizon.
    """
    if type(values) is float and target.shape[-1] == 1:
        target.fill(values)
        return
    if type(values) is not np.ndarray or values.dtype.kind != "f":
        values = as_floats(values, what)
    shape = values.shape
    if shape == target.shape or shape == target.shape[-1:] or (not shape and target.shape[-1] == 1):
        target[...] = values
    elif (*shape, 1) == target.shape:
        target[:, 0] = values
    else:
        allowed = " or ".join(map(str, dict.fromkeys([target.shape[-1:], target.shape])))
        raise ValueError(f"{what} must have shape {allowed}, not {shape}.")
