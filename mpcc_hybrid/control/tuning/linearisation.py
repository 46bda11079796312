"""A model near one operating point, on scaled signals: its responses in time and in frequency."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import schur

from mpcc_hybrid.control.problem.dynamics import Dynamics
from mpcc_hybrid.control.problem.scales import Scales
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array

Complex = Any
"""(frequencies, rows, columns)."""

_WINDOW, _INTEGRATOR_WINDOW = 1_000, 30  # samples after the dead time, for which a step response is followed
_FAINT = 0.02  # of the peak of a step response
_WEAK = 0.1  # of the strongest response of an output


class Timing(NamedTuple):
    """In samples, from the step responses.

    Attributes:
        first: For each input, until it first shows clearly.
        dead: The same for the slowest pair that matters.
        inverse: For how long a response then goes the wrong way.
        rise: From then until the slowest response is at 63 % of its peak.
        peak: (outputs, inputs). One that does not settle is followed for a while only.
    """

    first: Any
    dead: int
    inverse: int
    rise: int
    peak: Array


@dataclass(eq=False)
class Linearisation:
    """x+ = A x + B u, y = C x + D u, for the moved inputs. The states after the first `moving` are past inputs.

    Attributes:
        waiting: For each of those, its lag and its input. That of a measured disturbance is -1.
        state_scale: What the states are divided by.
    """

    A: Array
    B: Array
    C: Array
    D: Array
    waiting: Any
    state_scale: Array
    _seen: list[Array] = field(default_factory=list)

    @classmethod
    def of(cls, slopes: list[Array], dynamics: Dynamics, scales: Scales) -> Linearisation:
        model, moved = dynamics.model, dynamics.moved
        past: Any = model.equations.layout[model.equations.moving :] if isinstance(model, Model) else ()
        entries = [(entry.lag, moved.index(entry.channel) if entry.channel in moved else -1) for entry in past]
        waiting = np.array(entries, dtype=int).reshape(-1, 2)
        x = np.append(scales.x[: dynamics.n - len(past)], scales.u[waiting[:, 1]])
        (A, B, C, D), rows, y = slopes, x[:, None], scales.y[:, None]
        return cls(A * x / rows, B[:, moved] * scales.u / rows, C * x / y, D[:, moved] * scales.u / y, waiting, x)

    @property
    def moving(self) -> int:
        return len(self.A) - len(self.waiting)

    @cached_property
    def poles(self) -> Complex:
        return self._schur[0].diagonal()

    @property
    def settles(self) -> bool:
        return bool(np.abs(self.poles).max(initial=0.0) < 1 - 1e-6)

    def samples_to_grow(self, factor: float) -> float:
        """By that factor, for the fastest unstable mode. Infinite without one."""
        rate = math.log(np.abs(self.poles).max(initial=1.0))
        return math.log(factor) / rate if rate > 1e-6 else math.inf

    def seen(self, samples: int) -> Array:
        """C A^t for t = 0..samples."""
        rows = self._seen
        while len(rows) <= samples:
            rows.append(rows[-1] @ self.A if rows else self.C)
        return np.array(rows[: samples + 1])

    def step_response(self, samples: int) -> Array:
        """(samples + 1, outputs, inputs)."""
        return np.cumsum([self.D, *(self.seen(samples)[:-1] @ self.B)], axis=0)

    @cached_property
    def timing(self) -> Timing:
        shown = np.abs(self.step_response(min(len(self.A), len(self.waiting) + self._shifts) + 1)).max(axis=1) > 0
        delay = int(shown.argmax(axis=0).max())
        window = _WINDOW if self.settles else _INTEGRATOR_WINDOW + 4 * delay
        steps = self.step_response(delay + math.ceil(min(window, 2 + self.samples_to_grow(2.0))))
        top = np.abs(steps).argmax(axis=0)
        signed = np.take_along_axis(steps, top[None], axis=0)[0]
        peak, share = np.abs(signed), steps / np.where(signed, signed, 1.0)
        matters = (peak > _WEAK * peak.max(axis=1, keepdims=True)) & (peak > 1e-6 * peak.max())
        first = (np.abs(share) > _FAINT).argmax(axis=0)
        times = np.arange(len(steps))[:, None, None]
        turn = np.where((share <= _FAINT) & (times < top), times + 1, 0).max(axis=0)
        rise = (share >= 0.63).argmax(axis=0) - turn
        sizes = np.linalg.norm(steps, axis=1)
        dead, inverse, slowest = (int(each[matters].max(initial=0)) for each in (first, turn - first, rise))
        return Timing((sizes > _FAINT * sizes.max(axis=0)).argmax(axis=0), dead, inverse, slowest, peak)

    def resolved(self, z: Complex, driven: Complex) -> Complex:
        """(z I - A)^-1 times `driven`, on the moving states, at each z."""
        (T, U), columns = self._schur, driven.shape[-1]
        rows = np.broadcast_to(U.conj().T @ driven, (len(z), len(T), columns)).transpose(1, 0, 2)
        x, z = rows.reshape(len(T), len(z) * columns).copy(), z.repeat(columns)
        for i in reversed(range(len(T))):
            x[i] = (x[i] + T[i, i + 1 :] @ x[i + 1 :]) / (z - T[i, i])
        return (U @ x).reshape(len(T), len(z) // columns, columns).transpose(1, 0, 2)

    def state_response(self, z: Complex) -> Complex:
        """(z I - A)^-1 B. A delay line costs one power of z for each of its states."""
        n, (lags, inputs) = self.moving, self.waiting.T
        line = z[:, None, None] ** -lags[:, None] * (inputs[:, None] == np.arange(self.B.shape[1]))
        return np.concatenate([self.resolved(z, self.B[:n] + self.A[:n, n:] @ line), line], axis=1)

    def measured_response(self, z: Complex) -> Complex:
        """To the outputs as the controller gets them, which is under the previous input."""
        return self.C @ self.state_response(z) + self.D / z[:, None, None]

    @property
    def _shifts(self) -> int:
        """How many of the moving states may be a dead time."""
        return int(np.count_nonzero(self.A.diagonal()[: self.moving] == 0)) + min(self.moving, 10)

    @cached_property
    def _schur(self) -> tuple[Complex, Complex]:
        return schur(self.A[: self.moving, : self.moving], output="complex")
