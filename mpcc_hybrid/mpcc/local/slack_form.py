"""A problem as equations C(z) = 0 and bounds on z, which is how the interior-point method takes it.

z holds x, a slack for each row that is neither an equation nor a bound, and, if the pairs are relaxed, a slack r for
each G H + r = t. Each side of a pair is then an affine function of one entry of z.
"""

from enum import Enum, auto

import numpy as np

from mpcc_hybrid.mpcc.ldl import Ldl
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.instance import Instance
from mpcc_hybrid.signals.arrays import Array


class Products(Enum):
    """What becomes of G H = 0."""

    DROPPED = auto()
    RELAXED = auto()
    """G H <= t."""
    PENALISED = auto()
    """t G'H is added to the objective."""


class Layout:
    """The sparsity patterns, which serve every instance in which the same rows are `equations`.

    Attributes:
        general: The rows of c that are in C.
        loose: Those of them that have a slack, and `slacked` where they are in C.
        kept: The nonzeros of the Jacobian of c that are in that of C.
        pairs: (2, pairs), the rows G and H, and `sides` the entries of z that they depend on. Empty if dropped.
        relaxed: How many rows G H + r = t there are. They are the last of C, as r is of z.
        jacobian, hessian: The row and the column of each nonzero.
    """

    def __init__(self, functions: Functions, equations: np.ndarray, products: Products) -> None:
        n, (rows, columns) = functions.problem.x.numel(), functions.entries
        self.products, self.general = products, np.flatnonzero(~functions.simple)
        self.slacked = np.flatnonzero(~equations[self.general])
        self.loose, self.kept = self.general[self.slacked], np.flatnonzero(~functions.simple[rows])
        self.pairs = np.array([functions.G, functions.H])[:, : len(functions.G) * (products is not Products.DROPPED)]
        self.relaxed = count = len(functions.G) * (products is Products.RELAXED)
        slacks, added = n + np.arange(len(self.loose)), np.arange(count)
        self.size, self.equations = n + len(slacks) + count, len(self.general) + count
        entry, place = np.zeros((2, len(equations)), int)
        entry[rows], place[self.general] = columns, np.arange(len(self.general))
        entry[self.loose] = slacks
        self.sides = entry[self.pairs]
        self.jacobian = (
            np.concatenate([place[rows[self.kept]], self.slacked, np.tile(len(self.general) + added, 3)]),
            np.concatenate([columns[self.kept], slacks, *self.sides[:, :count], self.size - count + added]),
        )
        self.hessian = tuple(map(np.append, functions.lagrangian.entries, self.sides))
        places = np.append(self.hessian[0], self.size + self.jacobian[0]), np.append(self.hessian[1], self.jacobian[1])
        self.system = Ldl(self.size + self.equations, *places)


class SlackForm:
    """An instance with these bounds on x and upper bounds on the rows, and with its objective times `weight`.

    Attributes:
        low, high: The bounds on z.
        t: The relaxation or the penalty.
    """

    def __init__(
        self, layout: Layout, instance: Instance, box: tuple[Array, Array], upper: Array, weight: float, t: float = 0.0
    ) -> None:
        self.layout, self._instance, self._weight, self.n, self.t = layout, instance, weight, len(box[0]), t
        self.low = np.concatenate([box[0], instance.lower[layout.loose], np.zeros(layout.relaxed)])
        self.high = np.concatenate([box[1], upper[layout.loose], np.full(layout.relaxed, np.inf)])
        self._targets = instance.lower[layout.general]
        self._targets[layout.slacked] = 0.0
        slopes, simple = np.where(instance.functions.simple, 0.0, 1.0), instance.simple_rows
        slopes[simple[0]] = simple[2]
        self._slopes = slopes[layout.pairs]
        self._offsets = np.where(instance.functions.simple, instance.offsets, 0.0)[layout.pairs]
        self._cross = self._slopes.prod(axis=0) * (1 + (layout.sides[0] == layout.sides[1]))
        self._end = layout.size - layout.relaxed
        self._ones = -np.ones(len(layout.loose)), np.ones(layout.relaxed)

    def start(self, x: Array, push: float) -> Array:
        """z near x, and `push` inside its bounds."""
        margin, n = np.minimum(push, push * (self.high - self.low)), self.n
        low, high, z = self.low + margin, self.high - margin, np.zeros(self.layout.size)
        z[:n] = np.clip(x, low[:n], high[:n])
        z[n : self._end] = self._instance.values(z[:n])[1][self.layout.loose]
        if self.layout.relaxed:
            z[self._end :] = self.t - self.sides(np.clip(z, low, high)).prod(axis=0)
        return np.clip(z, low, high)

    def sides(self, z: Array) -> Array:
        """G and H."""
        return self._slopes * z[self.layout.sides] + self._offsets

    def values(self, z: Array) -> tuple[float, Array]:
        """The objective and C."""
        layout = self.layout
        f, c = self._instance.values(z[: self.n])
        f, C = self._weight * f, c[layout.general] - self._targets
        C[layout.slacked] -= z[self.n : self._end]
        if layout.products is Products.DROPPED:
            return f, C
        G, H = self.sides(z)
        if layout.products is Products.PENALISED:
            return f + self.t * float(G @ H), C
        return f, np.concatenate([C, G * H + z[self._end :] - self.t])

    def derivatives(self, z: Array) -> tuple[Array, Array]:
        """The gradient, and the nonzeros of the Jacobian."""
        layout, x, gradient = self.layout, z[: self.n], np.zeros(len(z))
        gradient[: self.n] = self._weight * self._instance.gradient(x)
        products = (self._slopes * self.sides(z)[::-1]).ravel()
        if layout.products is Products.PENALISED:
            gradient += self.t * np.bincount(layout.sides.ravel(), products, len(z))
        rows = self._instance.slopes(x)[layout.kept]
        return gradient, np.concatenate([rows, self._ones[0], products[: 2 * layout.relaxed], self._ones[1]])

    def curvature(self, z: Array, y: Array) -> tuple[Array, Array]:
        """The nonzeros of the Hessian of the Lagrangian: those of the problem, and those of the products."""
        general, multipliers = self.layout.general, np.zeros(len(self._instance.lower))
        multipliers[general] = y[: len(general)]
        own = self._instance.lagrangian(z[: self.n], self._weight, multipliers)
        return own, self._cross * (np.maximum(y[len(general) :], 0.0) if self.layout.relaxed else self.t)

    def outweighed(self, cross: Array, J: Array, barrier: Array) -> Array:
        """The cross terms of the products G H, clipped so that the `barrier` terms keep each 2 x 2 block definite."""
        on_G, on_H = barrier[self.layout.sides]
        most = np.sqrt(on_G * on_H)
        if count := self.layout.relaxed:
            first, second, weight = J[-3 * count : -2 * count], J[-2 * count : -count], barrier[-count:]
            most = np.sqrt((on_G + weight * first**2) * (on_H + weight * second**2)) - weight * abs(first * second)
        return np.clip(cross, -0.9 * most, 0.9 * most)
