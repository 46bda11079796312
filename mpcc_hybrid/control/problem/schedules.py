"""The bounds and prices that a solve or a step is given."""

from typing import Any

import numpy as np

from mpcc_hybrid.control.problem import options
from mpcc_hybrid.control.problem.statement import Statement
from mpcc_hybrid.signals.arrays import Array


def read(
    statement: Statement, given: dict[str, Any], now: dict[str, Array], *, per_step: bool, length: int | None = None
) -> dict[str, Array]:
    """The Params that `price` and the bounds on u, y and x set, as one row or one per step.

    Args:
        statement: It is not changed.
        given: Those options by name.
        now: What stands for a channel that they leave out, in place of the statement's own.
        per_step: Whether they hold for one solve or from one step on, and so leave the levels of an input as they are.
        length: The rows in place of the horizon's; -1 for any number. The statement's own then count by their
            envelope, and its price by the last row.
    """
    dynamics, horizon, values = statement.dynamics, length or statement.horizon, {}
    channels = {"u": dynamics.input_names, "y": dynamics.output_names, "x": dynamics.model.state_names}

    def default(name: str, otherwise: float) -> Any:
        own = now[name] if name in now else statement.present(name, otherwise)
        return (own[-1] if name == "price" else statement.get(name)) if length and np.ndim(own) == 2 else own

    for name, value in given.items():
        if value is None:
            continue
        if name == "price":
            values[name] = options.per_step(value, channels["u"], horizon, default(name, 0.0), name)
            if not np.isfinite(values[name]).all():
                raise ValueError("price must be finite.")
            continue
        low, high = f"{name[0]}_min", f"{name[0]}_max"
        before = default(low, -np.inf), default(high, np.inf)
        values[low], values[high] = options.bounds(value, channels[name[0]], before, name, horizon)
    if "u_min" in values and (switches := statement.switches):
        lowest, highest = options.envelope(values["u_min"], values["u_max"])
        levels = switches.levels(statement.model) if per_step else switches.stepped
        if not all(np.isfinite([lowest[j], highest[j]]).all() for j in switches.inputs if j not in levels):
            raise ValueError("An on/off input needs both bounds: they are its two levels.")
        switches.check(levels, values["u_min"], values["u_max"], channels["u"])
    return values


class Running:
    """A controller's bounds and prices for its next step, by name. Each step moves their `rows` up by one."""

    def __init__(self) -> None:
        self.rows: dict[str, Array] = {}
        self._taken: dict[str, Array] = {}

    def move_to(self, rows: dict[str, Array]) -> None:
        """Go on in these arrays, which may hold more schedules."""
        for name, values in self.rows.items():
            rows[name][:] = values
        self.rows = rows

    def follow(self, own: dict[str, Array], *, restart: bool = False) -> None:
        """Take over each of the OCP's own schedules that has been set since the last call, or all at a restart."""
        for name, values in own.items():
            if restart or values is not self._taken.get(name):
                self.rows[name][:] = values
        self._taken = dict(own)


def for_solve(statement: Statement, given: dict[str, Any], now: dict[str, Array]) -> dict[str, Array]:
    """`read`, with the statement made ready to take those values."""
    values = read(statement, given, now, per_step=True)
    statement.make_room(values)
    return values
