"""The answer to one optimal control problem."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mpcc_hybrid.control.problem.dynamics import Dynamics
from mpcc_hybrid.control.problem.statement import Statement
from mpcc_hybrid.mpcc.result import Ending, Proof, Status
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.dataset import Dataset

if TYPE_CHECKING:
    import pandas as pd

    from mpcc_hybrid.signals.plots import AxesArray, AxesLike


class Setting(NamedTuple):
    """What the plans of one solver share, as long as no Param changes."""

    solver: str
    dynamics: Dynamics
    y_min: Array  # one row, or one for each of y[1..T]
    y_max: Array
    untracked: list[int]
    values: Array  # of `Statement.settings`

    @classmethod
    def of(cls, statement: Statement, solver: str) -> Setting:
        now, untracked = statement.get, np.flatnonzero(~statement.tracked).tolist()
        values = np.array([entry.value for entry in statement.settings()])
        return cls(solver, statement.dynamics, now("y_min", -np.inf), now("y_max", np.inf), untracked, values)


@dataclass(slots=True, eq=False)
class Plan(Ending):
    """Inputs over the horizon, with what the model predicts for them.

    Check `success` before you use it; `message` gives the outcome in words. Whatever the status, `u` is finite
    and keeps the input bounds and the move limits.

    Attributes:
        u: (horizon, inputs), u[0..T-1].
        y: (horizon + 1, outputs), y[0..T], from a simulation of `u`.
        x: (horizon + 1, states), likewise.
        objective: The whole cost of that simulation.
        status: Why the solver stopped.
        proof: What was shown about the plan, whatever the status.
        iterations: Of the solver.
        violated: The name of the hard constraint that is violated most, if any is.
        bound: The objective of the relaxed plan, in which switched inputs move freely, or a global solver's bound.
        detail: What else the solver had to say of a failure.
    """

    u: Array
    y: Array
    x: Array = field(repr=False)
    objective: float
    status: Status
    proof: Proof
    iterations: int
    setting: Setting = field(repr=False)
    violated: str | None = None
    detail: str = field(default="", repr=False)
    bound: float = field(default=np.nan, repr=False)

    @property
    def solver(self) -> str:
        """The name of the solver that ran."""
        return self.setting.solver

    @property
    def gap(self) -> float:
        """|objective - bound| as a share of the larger. NaN without a bound."""
        return abs(self.objective - self.bound) / (max(abs(self.objective), abs(self.bound)) or 1.0)

    @property
    def excess(self) -> Array:
        """How far each output goes past its bounds at worst, (outputs,)."""
        y = self.y[0 if self.setting.dynamics.model.feedthrough else 1 :]
        rows = np.arange(len(self.u) - len(y), len(self.u)).clip(0)
        low, high = (side[rows] if np.ndim(side) == 2 else side for side in (self.setting.y_min, self.setting.y_max))
        return np.maximum(y - high, low - y).max(axis=0, initial=0.0)

    @property
    def message(self) -> str:
        """The outcome in a sentence or two."""
        dynamics = self.setting.dynamics
        text = f"{self.status}; proved: {self.proof}. {self.detail}".rstrip()
        if self.violated:
            return f"{text} The plan violates {self.violated}."
        if self.gap > 1e-4:
            text += f" The gap to the bound {self.bound:.4g} is {100 * self.gap:.2g} %."
        scales = dynamics.model.outputs.scale if dynamics.fitted else np.abs(self.y).max(axis=0)
        for name, excess, scale in zip(dynamics.output_names, self.excess, scales, strict=True):
            if excess > 1e-6 * scale:
                text += f" {name!r} exceeds its bounds by {excess:.4g}."
        return text

    def to_frame(self) -> pd.DataFrame:
        """Inputs and outputs by time. The last row holds the last input."""
        return self._dataset().to_frame()

    def plot(self, ax: AxesLike | None = None) -> AxesArray:
        """Plot the predicted outputs and the inputs, and return the axes."""
        return self._dataset().plot(ax)

    def _dataset(self) -> Dataset:
        dynamics = self.setting.dynamics
        return Dataset(
            np.vstack([self.u, self.u[-1]]),
            np.where(np.isfinite(self.y), self.y, np.nan),
            dynamics.model.dt,
            input_names=dynamics.input_names,
            output_names=dynamics.output_names,
            units=dynamics.model.units,
            allow_missing=True,
        )
