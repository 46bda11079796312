"""What a prepared OCP asks of a solver."""

from typing import Protocol

from mpcc_hybrid.control.plan import Plan, Setting


class Engine(Protocol):
    """One way to solve the problem whose numbers are in a `StepData`."""

    setting: Setting

    def stale(self) -> bool:
        """Whether it has to be made anew."""

    def solve(self, explore: bool, deadline: float | None) -> Plan:
        """The plan. `deadline` is on the clock of `time.perf_counter`."""

    def load(self, plan: Plan) -> None:
        """Give the Pyomo model's extra variables their values."""
