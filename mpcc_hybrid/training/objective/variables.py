"""Which parameters training moves, and in what units."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mpcc_hybrid.models.family import Equations
from mpcc_hybrid.models.kernels.derivatives import Indices
from mpcc_hybrid.signals.arrays import Array


@dataclass(frozen=True, eq=False)
class Variables:
    """The variables t of a training problem: theta[moved] = size * t, and the rest of theta stays.

    Attributes:
        theta: The parameters at the start.
    """

    equations: Equations
    theta: Array
    moved: Indices
    size: Array

    @classmethod
    def of(cls, equations: Equations, theta: Array) -> Variables:
        """All parameters but those that the family holds."""
        family = equations.family
        moved = np.flatnonzero(equations.spread(dict.fromkeys(family.held(), 0), 1))
        return cls(equations, theta, moved, equations.spread(family.sizes(), 1)[moved])

    def __len__(self) -> int:
        return len(self.moved)

    def from_theta(self, theta: Array) -> Array:
        return theta[self.moved] / self.size

    def to_theta(self, t: Array) -> Array:
        theta = self.theta.copy()
        theta[self.moved] = t * self.size
        return theta
