"""Newton's method on the KKT conditions, for a point whose active set is known but for a few changes.

Variables and rows are handled alike, as the stack [x, c]. A working set has -1 for each entry that is at its lower
bound, 1 for one at its upper bound, and 0 for the others. On an affine branch one linear system gives the solution.
"""

from typing import NamedTuple

import numpy as np

from mpcc_hybrid.mpcc.ldl import Ldl
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.instance import Instance
from mpcc_hybrid.signals.arrays import Array

_TOLERANCE = 1e-10
_REGULAR = 1e-8  # regularises both diagonals. Iterative refinement removes its effect where the system has a solution.
_FLAT = 1e-4  # A smaller negative curvature may be an error of the multipliers.
_REFINEMENTS = 8
_PIVOTS, _BLOCK_PIVOTS = 15, 4
_NEWTON_STEPS = 10
_RAY = 1e3  # A step that passes a bound by this much follows an unbounded direction.


class Working(NamedTuple):
    """A working set, and for each pair whether G is the side that is held at zero."""

    side: Array
    branch: np.ndarray


class Model(NamedTuple):
    """minimise gradient' d + d' W d / 2, with [d, J d] between `low` and `high`, and one side of each pair at `low`."""

    W: Array
    J: Array
    gradient: Array
    low: Array
    high: Array


class Solution(NamedTuple):
    """A point or a step, with the multipliers of the stack: gradient = multipliers of x + J' multipliers of c."""

    x: Array
    multipliers: Array
    working: Working


class ActiveSet:
    """For any instance of one problem. `steps` counts the factorisations."""

    def __init__(self, functions: Functions) -> None:
        self._n = n = functions.problem.x.numel()
        self._rows, self._columns = functions.entries
        self._first, self._second = functions.lagrangian.entries
        self._twice = self._first != self._second
        self._G, self._H, self._size = n + functions.G, n + functions.H, n + len(functions.simple)
        self._affine = functions.affine
        places = np.append(self._first, n + self._rows), np.append(self._second, self._columns)
        self._system, self.steps = Ldl(self._size, *places), 0

    @staticmethod
    def bounds(instance: Instance) -> tuple[Array, Array]:
        """The bounds on [x, c]. That of a variable is left out where a simple row implies it."""
        low, high = instance.lbx.copy(), instance.ubx.copy()
        columns, (least, most) = instance.simple_rows[1], instance.limits(instance.upper)
        low[columns[least >= low[columns]]], high[columns[most <= high[columns]]] = -np.inf, np.inf
        return np.append(low, instance.lower), np.append(high, instance.upper)

    def guess(self, instance: Instance, x: Array, duals: Array) -> Solution:
        """The working set of a rough solution: a bound is active if it is nearer than its multiplier is large."""
        low, high = self.bounds(instance)
        values = np.append(x, instance.values(x)[1])
        y = np.append(instance.gradient(x) - instance.transposed_times(x, duals), duals)
        below, above = values - low <= np.clip(y, _TOLERANCE, 1e-3), high - values <= np.clip(-y, _TOLERANCE, 1e-3)
        return Solution(x, y, Working(np.where(below, -1.0, 1.0 * above), values[self._G] <= values[self._H]))

    def solve(self, instance: Instance, start: Solution, *, switch: bool = True) -> Solution | None:
        """A local minimum near the start, if a few steps lead there. Only with `switch` can the branch change."""
        (low, high), (x, y, working), before = self.bounds(instance), start, np.inf
        box = instance.box(instance.upper)
        for _ in range(_NEWTON_STEPS):
            values = np.append(x, instance.values(x)[1])
            W = instance.lagrangian(x, 1.0, -y[self._n :])
            model = Model(W, instance.slopes(x), instance.gradient(x), low - values, high - values)
            step = self.pivot(model, working, may_switch=switch)
            if step is None or not (length := abs(step.x).max(initial=0.0)) < before:
                return None
            y, working, before = step.multipliers, step.working, max(length, 1e-3)
            x = np.where(working.side[: self._n] < 0, instance.lbx, x + step.x)
            x = np.clip(np.where(working.side[: self._n] > 0, instance.ubx, x), *box)
            if self._affine or length <= 1e-8:
                return Solution(self._on_limits(instance, x, working), y, working)
        return None

    def has_negative_curvature(self, instance: Instance, at: Solution) -> bool:
        """Whether the Hessian of the Lagrangian is indefinite on the null space of the active constraints."""
        x, y, (side, branch) = at
        active = (side != 0) | np.equal(*self.bounds(instance))
        active[np.where(branch, self._G, self._H)] = True
        self._factor(instance.lagrangian(x, 1.0, -y[self._n :]), instance.slopes(x), active, _FLAT)
        return self._system.negatives() > self._size - self._n

    def _on_limits(self, instance: Instance, x: Array, working: Working) -> Array:
        """With each variable that a simple row holds exactly on that row's limit."""
        (rows, columns, slopes), (least, most) = instance.simple_rows, instance.limits(instance.upper)
        side = working.side[self._n + rows] * slopes
        x[columns[side != 0]] = np.where(side < 0, least, most)[side != 0]
        return np.clip(x, instance.lbx, instance.ubx)

    def pivot(
        self, model: Model, working: Working, base: Array | float = 0.0, *, may_switch: bool = True
    ) -> Solution | None:
        """The step that solves the QP. The sign test is on `base` plus its multipliers. None if the pivots fail."""
        side, branch, low, high = working.side.copy(), working.branch.copy(), model.low, model.high
        side[np.isinf(np.where(side < 0, low, high))] = 0.0
        seen = set()
        for pivots in range(_PIVOTS):
            held, other = np.where(branch, self._G, self._H), np.where(branch, self._H, self._G)
            equal = low == high
            equal[held] = True
            side[equal] = -1.0
            if (key := side.tobytes() + branch.tobytes()) in seen or (found := self._step(model, side)) is None:
                return None
            seen.add(key)
            values, y, exact = found
            signed, least = y + base, 1e-9 * max(1.0, abs(model.gradient).max(initial=0.0))
            excess = np.where(side == 0, np.maximum(low - values, values - high), 0.0)
            violated, wrong = excess > _TOLERANCE, ~equal & (side * signed > least)
            switch = (
                (signed[held] < -least) & (values[other] - low[other] <= _TOLERANCE) & ~violated[other] & may_switch
            )
            if not (violated.any() or wrong.any() or switch.any()):
                return Solution(values[: self._n], y, Working(side, branch)) if exact else None
            if violated.any() and (pivots >= _BLOCK_PIVOTS or excess.max() > _RAY):
                # Add only the first bound on the way: many at once can cycle, and a ray would stop at that one.
                violated = np.arange(len(side)) == np.where(violated, excess / (abs(values) + 1e-300), -1.0).argmax()
                wrong[:], switch[:] = False, False
            side[violated] = np.where(values < low, -1.0, 1.0)[violated]
            side[wrong], side[held[switch]] = 0.0, 0.0
            branch ^= switch
        return None

    def _factor(self, W: Array, J: Array, active: np.ndarray, shift: float = _REGULAR) -> np.ndarray:
        """Factor the KKT matrix, with `shift` added to W. Returns its unknowns: free variables and active rows."""
        n = self._n
        unknown = np.append(~active[:n], active[n:])
        diagonal = np.append(np.where(unknown[:n], shift, 1.0), np.where(unknown[n:], -_REGULAR, -1.0))
        in_W, in_J = unknown[self._first] & unknown[self._second], unknown[n + self._rows] & unknown[self._columns]
        self._system.factor(diagonal, np.concatenate([W * in_W, J * in_J]))
        return unknown

    def _step(self, model: Model, side: Array) -> tuple[Array, Array, bool] | None:
        """[d, J d] and the multipliers on a working set, and whether they solve it. None if that has no minimum."""
        n, rows, columns, first, second = self._n, self._rows, self._columns, self._first, self._second
        target = np.where(side < 0, model.low, np.where(side > 0, model.high, 0.0))
        unknown = self._factor(model.W, model.J, side != 0)
        self.steps += 1
        if self._system.negatives() != self._size - n:
            return None
        d, y, before = target[:n].copy(), np.zeros(self._size - n), np.inf
        for left in range(_REFINEMENTS, -1, -1):
            reduced = model.gradient - np.bincount(columns, model.J * y[rows], n)
            reduced += np.bincount(first, model.W * d[second], n) + np.bincount(
                second, model.W * self._twice * d[first], n
            )
            values = np.bincount(rows, model.J * d[columns], self._size - n)
            rest = np.append(-reduced, target[n:] - values) * unknown
            error = abs(rest).max(initial=0.0)
            if not left or error <= 1e-14 or not error < 0.5 * before:
                break
            change, before = self._system.solve(rest), np.inf if left == _REFINEMENTS else error
            d += change[:n]
            y -= change[n:]
        if not np.isfinite(error):
            return None
        return np.append(d, values), np.append(reduced * ~unknown[:n], y), bool(error <= _TOLERANCE)
