"""A candidate solution of the local search, and how two of them are ranked."""

from dataclasses import dataclass

import numpy as np

from mpcc_hybrid.mpcc.local.certificate import Certificate
from mpcc_hybrid.mpcc.problem.instance import Point
from mpcc_hybrid.mpcc.result import Status
from mpcc_hybrid.signals.arrays import Array

CLOSE = 1e-4
"""Once no min(G, H) is larger, the nearest branch is worth a try."""
EXACT = 1e-12
"""A residual or a multiplier this small is a rounding error."""


@dataclass(frozen=True, eq=False)
class Attempt:
    """A point, and how the solve that led to it ended."""

    point: Point
    status: Status
    message: str = ""
    duals: Array | None = None
    certificate: Certificate | None = None
    method: str = ""

    @property
    def solved(self) -> bool:
        return self.status is Status.CONVERGED and self.point.feasible

    def beats(self, other: "Attempt") -> bool:
        """Feasible comes first, then a clearly lower objective, then having converged."""
        a, b = self.point, other.point
        if not (a.feasible and b.feasible):
            return a.residual < b.residual
        margin = 1e-9 * max(abs(a.f), abs(b.f), 1e-3)
        if self.solved != other.solved:
            # The point that did not converge may owe its lead to the tolerance on its constraints.
            margin = np.inf if (b if self.solved else a).residual > EXACT else 1e3 * margin
        return a.f < b.f if abs(a.f - b.f) > margin else self.solved > other.solved
