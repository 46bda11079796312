"""A primal-dual interior-point method, whose caller may change the problem each time that the barrier falls.

It has Waechter and Biegler's filter line search and inertia correction. Both diagonals of its systems are regularised,
so they need no pivoting and dependent constraints do no harm. Where the filter accepts no step, or the multipliers
diverge, a quadratic penalty restores feasibility.
"""

from typing import NamedTuple

import numpy as np

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.local.slack_form import SlackForm
from mpcc_hybrid.mpcc.problem.rescaling import FAR
from mpcc_hybrid.mpcc.result import Status
from mpcc_hybrid.signals.arrays import Array

LAST_MU = 1e-10
_CENTRED = 10.0  # the error, over mu, at which a barrier problem counts as solved
_DAMPING = 1e-3  # Along a ray of solutions, a variable drifts to about the inverse of this.
_PRIMAL, _DUAL, _LEAST_DUAL = 1e-9, 1e-8, 1e-13  # the regularisation of the two diagonals
_ACCEPTABLE, _IDLE = 1e-6, 3  # This dual error is accepted once so many iterations have not halved the error.
_SETTLED = 8  # iterations without a change, after which the objective counts as settled
_ROUGH = 40  # iterations, after which a rough solve accepts any feasible point
_FEASIBLE, _NEARLY = 1e-7, 1e-4  # of a point whose objective has settled: its violation, and its relative dual error
_HALVINGS = 10
_JAMMED = 1e5  # A multiplier this large starts the restoration phase.
_RESTORING_ROUNDS, _ROUND = 6, 15


class _Trial(NamedTuple):
    """A point with its objective, equations, distances to the bounds, violation and logarithmic barrier."""

    z: Array
    f: float
    C: Array
    room: Array
    violation: float
    barrier: float


def next_mu(mu: float) -> float:
    """The next barrier parameter. It falls linearly at first, and then superlinearly."""
    return max(min(0.3 * mu, mu**1.2), LAST_MU)


class Barrier:
    """One run, from x moved `push` inside its bounds. Bounds beyond `FAR` are left out; the answer's check has them.

    With multipliers `y`, the start is taken to be close to the solution.

    Attributes:
        y: The multipliers of C, with gradient + J' y = those of the bounds.
    """

    def __init__(
        self, form: SlackForm, x: Array, budget: Budget, mu: float, push: float, y: Array | None = None
    ) -> None:
        self._form, self._budget, self._mu, self.iterations = form, budget, mu, 0
        layout, low, high = form.layout, form.low, form.high
        self._system, (self._rows, self._columns), self._size = layout.system, layout.jacobian, layout.size
        self._free = free = low < high
        below, above = free & (low > -FAR), free & (high < FAR)
        self._at = np.append(np.flatnonzero(below), np.flatnonzero(above))
        self._sign = np.repeat([1.0, -1.0], [np.count_nonzero(below), np.count_nonzero(above)])
        self._bound = np.append(low[below], high[above])
        self._damping = _DAMPING * (below != above)[self._at]
        self._used = np.append(free[layout.hessian[0]] & free[layout.hessian[1]], free[self._columns])
        self._now = self._trial(form.start(x, push))
        self.y, self._v = np.zeros(layout.equations), np.minimum(1.0, mu / self._now.room)
        self._ceiling = 100 * max(1.0, self._now.violation)
        if y is not None:
            gradient, J = form.derivatives(self.z)
            reduced = self._sign * (gradient + np.bincount(self._columns, J * y[self._rows], self._size))[self._at]
            self.y, self._v = (
                y.copy(),
                np.maximum(np.where(self._now.room < 10 * push, reduced, 0.0), mu / self._now.room),
            )
            self._ceiling = 10 * max(push, self._now.violation)
        self._filter: list[tuple[float, float]] = []
        self._shift, self._jammed = 0.0, _JAMMED * max(1.0, abs(self.y).max(initial=0.0) / 1e3)

    @property
    def z(self) -> Array:
        return self._now.z

    def solve(self, mu: float, patience: int, *, rough: bool = False) -> Status:
        """Solve the barrier problem for mu, from the present point and in at most `patience` iterations.

        If `rough`, a feasible point is enough once the objective has settled, or after `_ROUGH` iterations.
        """
        self._mu, self._filter, last = mu, [], self.iterations + patience
        if self._form.layout.pairs.size:
            self._now = self._trial(self._now.z)
        least, idle, values = np.inf, 0, []
        while True:
            now, v = self._now, self._v
            gradient, J = self._form.derivatives(now.z)
            pull = np.bincount(self._columns, J * self.y[self._rows], self._size).astype(float)
            rest = (gradient + pull - self._scatter(v - mu * self._damping)) * self._free
            unit = max(1.0, (abs(self.y).sum() + v.sum()) / (100 * max(len(self.y) + len(v), 1)))
            dual = max(abs(rest).max(), abs(now.room * v - mu).max(initial=0.0)) / unit
            if not dual + now.violation < np.inf:
                return Status.INVALID_NUMBER
            primal = abs(now.C).max(initial=0.0)
            least, idle = (max(primal, dual), 0) if max(primal, dual) < least / 2 else (least, idle + 1)
            values.append(now.f)
            # The dual error falls too slowly where no multipliers exist, or where the solution is far away.
            settled = len(values) > _SETTLED and np.ptp(values[-_SETTLED:]) <= mu + 1e-9 * abs(now.f)
            settled = settled and (rough or dual <= _NEARLY * max(1.0, abs(gradient).max()))
            enough = settled or (idle > _IDLE and dual <= _ACCEPTABLE) or (rough and len(values) > _ROUGH)
            if max(primal, dual) <= _CENTRED * mu or (enough and primal <= max(mu, _FEASIBLE)):
                return Status.CONVERGED
            if self.iterations >= last or not self._budget.take_iteration():
                return Status.ITERATION_LIMIT
            if abs(now.z).max() > FAR**2:
                return Status.UNBOUNDED
            self.iterations += 1
            stepped = abs(self.y).max(initial=0.0) <= self._jammed and self._step(gradient, J, pull)
            if not stepped and (failure := self._restore()):
                return failure

    def _with_barrier(self, gradient: Array) -> Array:
        return gradient - self._scatter(self._mu / self._now.room - self._mu * self._damping)

    def _scatter(self, values: Array) -> Array:
        return np.bincount(self._at, self._sign * values, self._size)  # type: ignore[return-value]

    def _trial(self, z: Array) -> _Trial:
        f, C = self._form.values(z)
        room = self._sign * (z[self._at] - self._bound)
        return _Trial(z, f, C, room, float(C @ C) ** 0.5, float(self._damping @ room - np.log(room).sum()))

    def _step(self, gradient: Array, J: Array, pull: Array) -> bool:
        """A Newton step, if the filter accepts one. `pull` is J' y."""
        if not self._factor(J, min(_DUAL, max(1e-2 * self._mu, _LEAST_DUAL))):
            return False
        gradient = self._with_barrier(gradient)
        if self._filter_step(gradient, descent := -(gradient + pull) * self._free):
            return True
        if not self._filter or abs(self._now.C).max(initial=0.0) > _CENTRED * self._mu:
            return False
        self._filter = []  # Old entries may block every step, so the filter is reset once.
        return self._filter_step(gradient, descent)

    def _restore(self) -> Status | None:
        """The restoration phase, with mu raised to pull the point off its bounds. Returns a status if it fails."""
        mu, start = self._mu, self._now
        worst = max(abs(start.C).max(initial=0.0), mu)
        softness, self._mu, self._shift = worst / 100, max(mu, min(worst, 1.0)), 0.0
        self._v, self.y = np.minimum(self._mu / start.room, 1e3), np.zeros(len(self.y))
        for _ in range(_RESTORING_ROUNDS):
            for _ in range(_ROUND):
                if not self._budget.take_iteration():
                    return Status.ITERATION_LIMIT
                self.iterations += 1
                if not self._penalty_step(softness):
                    break
            if self._now.violation < start.violation / 5 or abs(self._now.C).max(initial=0.0) < mu:
                self._mu, self._filter = mu, []
                self.y *= abs(self.y).max(initial=0.0) < self._jammed / 10
                return None
            softness, self._mu = softness / 5, max(mu, self._mu / 3)
        return Status.LOCALLY_INFEASIBLE

    def _factor(self, J: Array, softness: float) -> bool:
        """Factor the KKT matrix, with the least shift of the Hessian that gives it the right inertia."""
        own, cross = self._form.curvature(self._now.z, self.y)
        barrier = np.where(self._free, np.bincount(self._at, self._v / self._now.room, self._size) + _PRIMAL, 1.0)
        lower = np.full(len(self.y), -softness)

        def definite(shift: float, cross: Array) -> bool:
            entries = np.where(self._used, np.concatenate([own, cross, J]), 0.0)
            self._system.factor(np.concatenate([barrier + shift, lower]), entries)
            return self._system.negatives() == len(lower)

        if definite(0.0, cross):
            return True
        cut = self._form.outweighed(cross, J, barrier)
        if (cut != cross).any() and definite(0.0, cut):
            return True
        shift, factor = (max(self._shift / 4, 1e-8), 8.0) if self._shift else (1e-4, 100.0)
        while not definite(shift, cut):
            if (shift := factor * shift) > 1e20:
                return False
        self._shift = shift
        return True

    def _direction(self, descent: Array, C: Array) -> tuple[Array, Array, float]:
        """The steps of z and y, and the longest that keeps z inside."""
        step = self._system.refined(np.concatenate([descent, -C]))
        dz = step[: self._size]
        return dz, step[self._size :], self._reach(self._sign * dz[self._at], self._now.room)

    def _reach(self, change: Array, values: Array) -> float:
        share = max(0.99, 1 - self._mu)
        return share / max(-(change / values).min(initial=0.0), share)

    def _filter_step(self, gradient: Array, descent: Array) -> bool:
        now, mu = self._now, self._mu
        dz, dy, longest = self._direction(descent, now.C)
        rate, merit = float(gradient @ dz), now.f + mu * now.barrier

        def accepted(trial: _Trial, length: float) -> bool:
            value = trial.f + mu * trial.barrier - 1e-14 * max(abs(merit), 1.0)
            if not (abs(value) < np.inf and trial.violation <= self._ceiling):
                return False
            if any(trial.violation >= violation and value >= other for violation, other in self._filter):
                return False
            if rate < 0 and now.violation <= 1e-4 and length * min(-rate, 1e9) ** 2.3 > now.violation**1.1:
                return value <= merit + 1e-8 * length * rate
            entry = (1 - 1e-5) * now.violation, merit - 1e-8 * now.violation
            if better := trial.violation <= entry[0] or value <= entry[1]:
                self._filter.append(entry)
            return better

        for halvings in range(_HALVINGS):
            length = longest / 2**halvings
            if accepted(trial := self._trial(now.z + length * dz), length):
                self._move(trial, dz, length * dy)
                return True
            if not halvings and now.violation <= trial.violation < np.inf:  # a second-order correction
                again, more, reach = self._direction(descent, length * now.C + trial.C)
                if accepted(trial := self._trial(now.z + reach * again), length):
                    self._move(trial, again, reach * more)
                    return True
        return False

    def _penalty_step(self, softness: float) -> bool:
        """A step on the barrier function plus |C|^2 / (2 softness). Returns whether another is worth while."""

        def merit(point: _Trial) -> float:
            return point.f + self._mu * point.barrier + point.violation**2 / (2 * softness)

        now = self._now
        gradient, J = self._form.derivatives(now.z)
        if not self._factor(J, softness):
            return False
        dz, y, longest = self._direction(-self._with_barrier(gradient) * self._free, now.C)
        for halvings in range(2 * _HALVINGS):
            length = longest / 2**halvings
            if (gain := merit(now) - merit(trial := self._trial(now.z + length * dz))) >= 0:
                self._move(trial, dz, length * (y - self.y))
                return gain >= self._mu or length <= 0.1
        return False

    def _move(self, trial: _Trial, dz: Array, dy: Array) -> None:
        v, centre = self._v, self._mu / trial.room
        dv = (self._mu - v * self._sign * dz[self._at]) / self._now.room - v
        self._v = np.minimum(np.maximum(v + self._reach(dv, v) * dv, 1e-10 * centre), 1e10 * centre)
        self._now, self.y = trial, self.y + dy
