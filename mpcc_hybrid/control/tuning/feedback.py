"""What the controller is while no constraint is active: a linear law behind a linear observer, on scaled signals."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mpcc_hybrid.control.tuning.linearisation import Complex, Linearisation
from mpcc_hybrid.signals.arrays import Array

_LONGEST = 1_500  # samples after the dead time. The first move of a plan no longer depends on later ones.
_MOST_GROWTH = 1e5  # of an unstable mode, for the same reason and for the sake of rounding
_MOST_MOVES, _FEWEST_MOVES = 400, 30  # in all, and for each input


class Weights(NamedTuple):
    """The quadratic cost of an OCP. `moves` are the steps at which the inputs may change."""

    horizon: int
    moves: Any
    output: Array
    terminal: Array
    move: Array
    input: Array
    cross: dict[str, Array] | None = None  # the entries off the diagonal of each of those four that has any

    def matrix(self, kind: str) -> Array:
        return np.diag(getattr(self, kind)) + (self.cross or {}).get(kind, 0.0)


@dataclass(frozen=True, eq=False)
class Law:
    """u = reference r - state x - last u_prev - drift dx - reference dy, with the observer's offsets dx and dy.

    Attributes:
        exact: False if a long horizon was shortened or its moves thinned out.
    """

    linear: Linearisation
    state: Array
    last: Array
    drift: Array
    reference: Array
    exact: bool

    @classmethod
    def of(cls, linear: Linearisation, weights: Weights) -> Law:
        """The first move of the least-squares plan."""
        (p, m), dead = linear.D.shape, linear.timing.dead
        T = min(weights.horizon, dead + math.ceil(min(_LONGEST, linear.samples_to_grow(_MOST_GROWTH))))
        moves = weights.moves[weights.moves < T]
        if len(moves) > (most := max(_MOST_MOVES // m, _FEWEST_MOVES)):
            moves = moves[
                np.unique(np.rint(np.sin(np.linspace(0, np.pi / 2, most)) ** 2 * (len(moves) - 1))).astype(int)
            ]
        seen, steps, since = linear.seen(T), linear.step_response(T), np.arange(T + 1)[:, None] - moves
        effect = np.where((since >= 0)[..., None, None], steps[since], 0.0).swapaxes(1, 2).reshape((T + 1) * p, -1)
        cost = np.tile(weights.matrix("output"), (T + 1, 1, 1))
        cost[0] *= linear.D.any()
        cost[T] += weights.matrix("terminal")
        weighted = (cost @ effect.reshape(T + 1, p, -1)).reshape(effect.shape).T
        held = np.kron(T - np.maximum.outer(moves, moves), weights.matrix("input"))
        hessian = weighted @ effect + held + np.kron(np.eye(len(moves)), weights.matrix("move"))
        hessian += np.diag(1e-14 * hessian.diagonal() + (hessian.diagonal() == 0))
        first = np.linalg.solve(hessian, np.eye(len(hessian), m)).T
        pull = first @ weighted
        last = pull @ steps.reshape(-1, m) + first @ held[:, :m] - np.eye(m)
        state, drift = (pull @ rows.reshape((T + 1) * p, -1) for rows in (seen, seen.cumsum(axis=0) - seen))
        exact = weights.horizon == T and len(moves) == len(weights.moves)
        return cls(linear, state, last, drift, pull.reshape(m, -1, p).sum(axis=1), exact)

    @cached_property
    def closed(self) -> Array:
        """The transition matrix of [x, u_prev] on the model itself, where the observer makes no error."""
        A, B, gain = self.linear.A, self.linear.B, np.hstack([self.state, self.last])
        return np.vstack([np.hstack([A, 0 * B]) - B @ gain, -gain])

    @cached_property
    def stable(self) -> bool:
        """Poles on the unit circle are those of an input that is not needed, or of an output that is not tracked."""
        return bool(np.isfinite(self.closed).all() and np.abs(np.linalg.eigvals(self.closed)).max() < 1 + 1e-4)

    def response_time(self, tracked: Any) -> float:
        """The samples until the slowest output has made 90 % of its way to a new set-point."""
        linear, n = self.linear, len(self.linear.A)
        drive, shown = np.vstack([linear.B @ self.reference, self.reference]), np.hstack([linear.C, linear.D])
        if not self.stable or not tracked.any():
            return math.inf
        # The response is doubled in length until it has settled.
        x, power = drive[None], self.closed
        while len(x) < 32 or (len(x) < 30_000 and np.abs(x[-1] - x[len(x) // 2]).max() > 0.01 * np.abs(x[-1]).max()):
            x, power = np.concatenate([x, x[-1] + power @ x]), power @ power
        x[:, :n] = np.concatenate([0 * x[:1, :n], x[:-1, :n]])
        y = np.einsum("ia,tai->ti", shown, x)[:, tracked]
        reachable = y[-1] > 0.05 * y[-1].max()
        if not reachable.any():
            return math.inf
        made = (y[:, reachable] / y[-1, reachable]).min(axis=1)
        after = int((made >= 0.9).argmax())
        return float(after and after - (made[after] - 0.9) / (made[after] - made[after - 1]))


def kalman_gain(linear: Linearisation, Q: Array, R: Array) -> Any:
    """Of the moving states after 4,096 samples, by the doubling algorithm. R holds variances."""
    n = linear.moving
    A, C, P = linear.A[:n, :n].T, linear.C[:, :n], Q[:n, :n]
    G = (C.T / R) @ C
    for _ in range(12):
        inverse = np.linalg.inv(np.eye(n) + G @ P)
        later = A @ inverse @ A, G + A @ inverse @ G @ A.T, P + A.T @ P @ inverse @ A
        if not all(np.abs(matrix).max(initial=0.0) < 1e30 for matrix in later):  # an unstable mode that never shows
            break
        (A, G, P), change = later, np.abs(later[2] - P).max(initial=0.0)
        if change <= 1e-10 * np.abs(P).max(initial=0.0):
            break
    return np.linalg.solve(C @ P @ C.T + np.diag(R), C @ P).T


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A linearisation at frequencies in radians per sample, and from it the responses of loops around it.

    In the form of internal model control a controller is u = R r - Q (y - G u), for the model's response G.
    """

    linear: Linearisation
    frequencies: Array

    @cached_property
    def z(self) -> Complex:
        return np.exp(1j * self.frequencies)

    @cached_property
    def model(self) -> Complex:
        """G."""
        return self.linear.C @ self._states + self.linear.D / self.z[:, None, None]

    def planner(self, law: Law) -> Complex:
        """The response of the input to a signal that is added to it, with the law's feedback closed."""
        return np.linalg.inv(np.eye(len(law.last)) + law.last / self.z[:, None, None] + law.state @ self._states)

    def observer(self, gain: Array) -> tuple[Complex, Complex, Complex]:
        """From y - G u to the estimate of the moving states, to their correction, and to the output error left."""
        linear, n = self.linear, self.linear.moving
        C, identity = linear.C[:, :n], np.eye(len(linear.C))
        estimate = self.z[:, None, None] * linear.resolved(self.z, gain)
        innovation = np.linalg.inv(identity + C @ (estimate - gain))
        return estimate @ innovation, gain @ innovation, (identity - C @ gain) @ innovation

    def controller(self, law: Law, planner: Complex, observer: tuple[Complex, ...]) -> tuple[Complex, Complex]:
        """The two parts of Q: that through the state, and that through offsets which are not smoothed."""
        n, (estimate, correction, left) = self.linear.moving, observer
        return planner @ (law.state[:, :n] @ estimate), planner @ (law.drift[:, :n] @ correction + law.reference @ left)

    def smoothed(self, parts: tuple[Complex, Complex], adaptation: Any) -> Complex:
        """Q. Several adaptations give one more axis in front."""
        share = np.asarray(adaptation)[..., None]
        return parts[0] + (share / (1 - (1 - share) / self.z))[..., None, None] * parts[1]

    def noise(self, Q: Complex, deviation: Array) -> Array:
        """The standard deviation of each input's moves under white noise on the measurements."""
        power = np.abs(1 - self.z)[:, None] ** 2 * ((Q.real**2 + Q.imag**2) * deviation**2).sum(axis=-1)
        return np.sqrt(np.diff(self.frequencies) @ (power[..., 1:, :] + power[..., :-1, :]) / (2 * np.pi))

    @cached_property
    def _states(self) -> Complex:
        return self.linear.state_response(self.z)
