"""Linear state-space models."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import casadi as ca
import numpy as np

from mpcc_hybrid.models.families.state_space import StateSpace, linear_step
from mpcc_hybrid.models.family import Family, Hints, Shapes
from mpcc_hybrid.signals.arrays import Array

STABLE_RADIUS = 0.9999
"""The largest pole of a `Linear(stable=True)`."""


@dataclass(frozen=True)
class Linear(StateSpace):
    """Linear state space: x+ = A x + B u + b, y = C x + D u + d, with D only if there is feedthrough.

    Attributes:
        states: The order: the number of entries of x.
        stable: Whether every pole is kept inside the unit circle.
        offset: Whether b and d are there. Without them the means of the training data are an equilibrium.
        feedthrough: Whether u[k] already shows in y[k].
        delay: Samples of dead time.
        encoder: If not 0, a network estimates the state from this many past samples. Otherwise it is fitted to them.
    """

    states: int = 2
    stable: bool = field(default=False, kw_only=True)
    offset: bool = field(default=True, kw_only=True)

    @property
    def linear(self) -> bool:
        return True

    def core_shapes(self, inputs: int, outputs: int) -> Shapes:
        return self.linear_shapes(inputs, outputs, self.offset)

    def core(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]:
        return linear_step(x, u, p)

    def core_start(self, hints: Hints) -> dict[str, Array]:
        return hints.subspace(self.states, self.delay, self.feedthrough, self.stable)

    def larger(self) -> list[Family]:
        """The next two orders, since a complex pair of poles needs two more states."""
        higher = [order for order in (2, 3, 4, 6, 8, 12, 16) if order > self.states]
        return [replace(self, states=order) for order in higher[:2]]

    def repaired(self, p: dict[str, Array]) -> dict[str, Array]:
        A = within_radius(p["A"], STABLE_RADIUS) if self.stable else p["A"]
        return {} if A is p["A"] else {"A": A}


def within_radius(A: Array, radius: float) -> Array:
    """A with the eigenvalues beyond the radius pulled in to it, and the others where they are."""
    if np.abs(np.linalg.eigvals(A)).max() <= radius:
        return A
    from scipy.linalg import schur

    T, Q = schur(A)
    for block in np.split(np.arange(len(A)), 1 + np.flatnonzero(np.diag(T, -1) == 0)):
        part = np.ix_(block, block)
        T[part] *= radius / max(radius, np.abs(np.linalg.eigvals(T[part])).max())
    A = Q @ T @ Q.T
    while (largest := np.abs(np.linalg.eigvals(A)).max()) >= (1 + radius) / 2:  # rounding splits repeated poles
        A *= radius / largest
    return A


def of_matrices(A: Array, B: Array, C: Array, D: Array) -> tuple[Linear, dict[str, Array]]:
    """The family and the parameters of x+ = A x + B u, y = C x + D u."""
    named = {"A": A, "B": B, "C": C} | ({"D": D} if D.any() else {})
    return Linear(len(A), feedthrough="D" in named, offset=False), named
