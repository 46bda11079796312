"""Sizes that bring given ratios near 1, by iteratively reweighted least squares on their logarithms.

This is Curtis and Reid's scaling, with weights: a term may well be negligible in its row, and a bound far away.
"""

from typing import Any, NamedTuple

import numpy as np

from mpcc_hybrid.mpcc.ldl import Ldl
from mpcc_hybrid.signals.arrays import Array

_ROUNDS = 5
_DAMPING = 1e-11  # A size that nothing determines stays at 1.
_HINT, _FIRM_HINT = 0.3, 1.0
_NEAR, _FAR = np.log(5.0), np.log(100.0)


class Evidence(NamedTuple):
    """The least-squares weights of one kind of ratio. A ratio should be 1, may be far less, and is seldom more.

    Attributes:
        first: The weight in the first round, when it is not yet known which ratios are far from 1.
        near: A weight for the later rounds, which fades quickly as the ratio falls below 1.
        far: A further weight, which fades slowly as the ratio falls below 1.
        doubt: How fast both fade as the ratio rises above 1.
    """

    first: float
    near: float
    far: float
    doubt: float = 0.0


TERM = Evidence(1.0, 0.0, 1.0)
"""A term over its row."""
DEMAND = Evidence(1e-3, 1.0, 0.03)
"""A constant that keeps a variable or a row from zero, over its size."""
RANGE = Evidence(1e-7, 1.0, 1e-6)
"""A variable's size over the most that its two bounds allow."""
LIMIT = Evidence(1e-7, 0.3, 1e-6, 0.25)
"""A size over any other bound."""
FAINT = Evidence(1e-9, 1.0, 1e-8)
"""A term or a constant that may be a rounding error, over its row."""
VALUE = Evidence(10.0, 0.0, 10.0)
"""A value that a variable is known to take, over its size."""


class SizeFit:
    """`count` sizes, of which the first are those of the `variables`. The index `one` stands for the number 1."""

    def __init__(self, variables: int, count: int) -> None:
        self._variables, self.one = variables, count
        self._tables: list[Array] = []
        self._normal: dict[bool, Ldl] = {}  # without and with the ties to a common size

    def add(self, evidence: Evidence, values: Array, above: Any, below: Any, power: float = 1.0) -> None:
        """The ratios |values| size[above]^power / size[below]. A value that is zero or not finite says nothing."""
        table = np.empty((8, len(values)))
        table[0], table[1], table[2] = np.log(abs(values)), above, below
        table[3:] = np.array([power, *evidence])[:, None]
        self._tables.append(table[:, np.isfinite(table[0])])

    def sizes(self) -> Array:
        """The sizes of the variables.

        Along a chain such as x[k+1] = x[k] / 2 + u[k], balanced terms make the sizes drift geometrically. Two priors
        counter that: first that bounds are sizes, and then that all variables are of one size. A fit with a prior is
        taken if it is far from the plain fit, and still agrees with each constant and bound that the plain one matched.
        """
        table = np.hstack(self._tables)
        logs, ratios = self._solve(table)
        bounds, mattered = table[4] == RANGE.first, (table[4] != TERM.first) & (abs(ratios) < _NEAR)

        def hinted(table: Array, alike: float = 0.0) -> Array | None:
            other, moved = self._solve(table, alike)
            return other if abs(other - logs).max() > _FAR and (abs(moved[mattered]) < _FAR).all() else None

        if self._variables and np.ptp(logs) > _FAR:
            trusted = table.copy()
            trusted[4, bounds] = trusted[6, bounds] = _HINT
            if (ratios[bounds] < -_FAR).any() and (other := hinted(trusted)) is not None:
                logs = other
            elif (other := hinted(table, _HINT)) is not None:
                firmer = hinted(table, _FIRM_HINT) if np.ptp(other) > _FAR else None
                logs = other if firmer is None else firmer
        return np.exp(np.clip(logs, -100.0, 100.0))

    def _solve(self, table: Array, alike: float = 0.0) -> tuple[Array, Array]:
        """The logarithms of the variables' sizes, and of the ratios. `alike` pulls each towards a common size."""
        count, given = self.one + 2, table.shape[1]
        if alike:
            ties = np.tile([[0.0], [0.0], [count - 1], [1.0], [alike], [0.0], [0.0], [0.0]], self._variables)
            ties[1] = np.arange(self._variables)
            table = np.hstack([table, ties])
        logs, above, below, power, weights, near, far, doubt = table
        above, below = above.astype(int), below.astype(int)
        tied = (above != self.one) & (below != self.one)
        if bool(alike) not in self._normal:
            self._normal[bool(alike)] = Ldl(count, above[tied], below[tied])
        normal = self._normal[bool(alike)]
        sizes, ratios = np.zeros(count), logs
        for _ in range(_ROUNDS):
            diagonal = np.bincount(above, power**2 * weights, count) + np.bincount(below, weights, count) + _DAMPING
            normal.factor(diagonal, -(power * weights)[tied])
            pull = np.bincount(below, weights * ratios, count) - np.bincount(above, power * weights * ratios, count)
            sizes += normal.solve(pull.astype(float))
            sizes[self.one] = 0.0
            ratios = logs + power * sizes[above] - sizes[below]
            short, over = np.minimum(ratios, 0.0) ** 2, np.maximum(ratios, 0.0) ** 2
            weights = (near * np.exp(-short) + far / (1 + short / 4)) / (1 + doubt * over)
            weights[given:] = alike / np.sqrt(1 + ratios[given:] ** 2)
        return sizes[: self._variables], ratios[:given]
