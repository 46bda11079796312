"""What changes from one solve to the next, as one vector."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mpcc_hybrid.control.problem.dynamics import Dynamics
from mpcc_hybrid.signals.arrays import Array, as_floats


class StepData:
    """Views into `values`: `first_move_slack`, the `schedule`, the `PARTS` and the guess.

    All but the guess are also Params of the Pyomo model; that of a schedule has `_at` after its name.

    Attributes:
        scheduled: The bounds and prices that are given per step, by name, each (horizon, channels).
        schedule: All of them, flat.
        later: For each entry of `schedule`, the index of the entry that replaces it one sample later.
        x0: The state now.
        reference: (horizon, outputs), for y[1..T].
        u_prev: The last input.
        has_prev: 1 if there is a last input, and 0 if the first move is free.
        has_reference: 1 if a reference has been given.
        first_move_slack: Added to the first move limit: 0 if there is a last input, and else infinity.
        disturbance: (horizon, measured disturbances).
        offset: The observer's [dx, dy].
        covariance: Of the first states of x0, if that is an estimate. It is not in `values`.
        guess: (horizon, inputs), the inputs to start from. It follows the parts.
    """

    PARTS = ("x0", "reference", "u_prev", "has_prev", "has_reference", "disturbance", "offset")

    def __init__(self, dynamics: Dynamics, horizon: int, schedules: Mapping[str, Array] | None = None) -> None:
        n, m, p, schedules = dynamics.n, dynamics.m, dynamics.p, dict(sorted((schedules or {}).items()))
        self._names = ("first_move_slack", *(f"{name}_at" for name in schedules), *self.PARTS)
        shapes = [(1,), *(rows.shape for rows in schedules.values()), (n,), (horizon, p), (m,), (1,), (1,)]
        shapes += [(horizon, len(dynamics.measured)), (n + p,), (horizon, m)]
        ends = np.cumsum([np.prod(shape) for shape in shapes])
        self.values = np.zeros(ends[-1])
        views = [part.reshape(shape) for part, shape in zip(np.split(self.values, ends[:-1]), shapes, strict=True)]
        self.first_move_slack, self.scheduled = views[0], dict(zip(schedules, views[1:], strict=False))
        self.x0, self.reference, self.u_prev, self.has_prev, self.has_reference = views[-8:-3]
        self.disturbance, self.offset, self.guess = views[-3:]
        self.start = dict(zip((*self._names, "guess"), map(int, [0, *ends]), strict=False))
        self.covariance: Array | None = None
        self.schedule = self.values[1 : self.start["x0"]]
        places = self.split(np.arange(len(self.schedule), dtype=float)).values()
        self.later = np.concatenate([[], *(np.append(rows[1:], rows[-1]) for rows in places)]).astype(np.uint32)
        for name, rows in schedules.items():
            self.scheduled[name][:] = rows

    def split(self, schedule: Array) -> dict[str, Array]:
        """Views like `scheduled` into an array like `schedule`."""
        return {
            name: schedule[self.start[f"{name}_at"] - 1 :][: rows.size].reshape(rows.shape)
            for name, rows in self.scheduled.items()
        }

    @property
    def last_input(self) -> Array | None:
        """`u_prev`, or None if the first move is free."""
        return self.u_prev if self.has_prev[0] else None

    def parameters(self, model: Any) -> list[Any]:
        """The Pyomo Params, one for each value before the guess."""
        return [entry for part in self._names for entry in model.component(part).values()]

    def store(self, model: Any) -> None:
        """Write the values to the Pyomo model."""
        for entry, value in zip(self.parameters(model), self.values.tolist(), strict=False):
            entry.value = value

    def check(self) -> None:
        """Name the part that holds NaN or infinity."""
        for part in (*self.PARTS, "guess"):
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
