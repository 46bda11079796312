"""The training objective of any family: the loss of a run over windows of a record, plus the penalties."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mpcc_hybrid.models.kernels import sweeps
from mpcc_hybrid.models.kernels.derivatives import encoder_of
from mpcc_hybrid.models.rest import slopes_at
from mpcc_hybrid.models.state import known_states, past_samples
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.cache import kernel
from mpcc_hybrid.symbolic.jit.machine import at, call
from mpcc_hybrid.training.objective.quadratic import Quadratic
from mpcc_hybrid.training.objective.regulariser import Regulariser
from mpcc_hybrid.training.objective.variables import Variables

_STABLE = 1 + 1e-6  # a spectral radius, with room for the rounding of a repeated pole
_STATE_MEMORY = 10  # about how many samples an initial state shows in


class Objective:
    """V(z) = (sum of the loss) / samples + r(t) + state_ridge |x0|^2, over z = [t, the state s of each window].

    The hidden initial states are x0 = `state_size` * s, which makes V about as curved in s as in t. Lagged states
    are taken from the record, and with an encoder z is t alone.

    Attributes:
        count: The length of t.
        rests: More windows, one for each of the record's and from the same state, or None.
    """

    def __init__(
        self, variables: Variables, record: sweeps.Record, regulariser: Regulariser, rests: sweeps.Record | None = None
    ) -> None:
        self.variables, self.record, self.regulariser, self.rests = variables, record, regulariser, rests
        self.equations = equations = variables.equations
        self.count = len(variables)
        measured = np.append(0, np.cumsum(~np.isnan(record.y).all(axis=1)))
        self.samples = int(np.diff(measured[record.spans]).sum())
        self._x0 = known_states(equations, record.u, record.y, record.spans[:, 0])
        self._past = past_samples(equations, record.u, record.y, record.spans[:, 0])
        self.encoded = equations.family.encoder_lags > 0
        self.state_unit = np.sqrt(self.samples / _STATE_MEMORY)
        self.state_size = equations.state_sizes * self.state_unit
        self.moved = tuple(variables.moved.tolist())

    def under(self, regulariser: Regulariser) -> Objective:
        """The same loss with other penalties."""
        other = copy.copy(self)
        other.regulariser = regulariser
        return other

    def pack(self, theta: Array, x0: Array) -> Array:
        """z of the parameters and of each window's initial state."""
        states = np.empty(0) if self.encoded else x0[:, : self.equations.hidden] / self.state_size
        return np.append(self.variables.from_theta(theta), states)

    def unpack(self, z: Array) -> tuple[Array, Array]:
        """The parameters, and each window's initial state, (windows, states)."""
        theta, x0, hidden = self.variables.to_theta(z[: self.count]), self._x0.copy(), self.equations.hidden
        if self.encoded:
            x0[:, :hidden] = self.encode(theta)
        else:
            x0[:, :hidden] = z[self.count :].reshape(len(x0), hidden) * self.state_size
        return theta, x0

    def feasible(self, z: Array) -> Array:
        """The nearby point that keeps the bounds and the family's promises."""
        t = np.clip(z[: self.count], self.regulariser.lower, self.regulariser.upper)
        repaired = self.equations.repaired(self.variables.to_theta(t))
        return np.append(self.variables.from_theta(repaired), z[self.count :])

    def loss(self, z: Array, limit: float = np.inf) -> float:
        """The mean loss. It is infinite if the model diverges, and may be so if it is above the limit."""
        theta, x0 = self.unpack(z)
        costs = (sweeps.costs(self.equations, record, theta, x0, limit * self.samples)[0] for record in self._records)
        return float(sum(cost.sum() for cost in costs)) / self.samples

    def value(self, z: Array, limit: float = np.inf) -> float:
        """V, or infinity as for `loss`. A trial step, which has a limit, is also refused if it loses stability."""
        penalty = self._smooth_penalty(z) + self.regulariser.sparse_value(z[: self.count])
        value = self.loss(z, limit - penalty) + penalty if np.isfinite(penalty) else np.inf
        return np.inf if value < limit < np.inf and self._loses_stability(z) else value

    def gradient(self, z: Array) -> tuple[float, Array]:
        """V less its L1 and group terms, and the gradient of that, by one sweep backwards."""
        (theta, x0), equations = self.unpack(z), self.equations
        total, by_theta, by_x0 = self._summed(sweeps.gradient, theta, x0)
        gradient = self._gradient_in_z(z, theta, by_theta, by_x0[:, : equations.hidden])
        value = total / self.samples + self._smooth_penalty(z)
        return (value, gradient) if np.isfinite(value + gradient.sum()) else (np.inf, np.zeros(len(z)))

    def quadratic(self, z: Array) -> Quadratic:
        """The generalised Gauss-Newton model of V. L1 and group terms enter as the parabolas that touch them."""
        (theta, x0), t, size = self.unpack(z), z[: self.count], self.variables.size
        regulariser = self.regulariser
        H_tt, H_st, H_ss, by_theta, by_x0 = self._summed(sweeps.normal_equations, theta, x0)
        gradient = self._gradient_in_z(z, theta, by_theta, by_x0)
        state_size = self.state_size
        if self.encoded:
            E = self.encoder_slopes(theta)
            half = np.tensordot(E, H_st + 0.5 * H_ss @ E, axes=([0, 1], [0, 1]))
            H_tt, H_st, H_ss, state_size = H_tt + half + half.T, H_st[:, :0], H_ss[:, :0, :0], state_size[:0]
        weights = regulariser.sparse_weights(t)
        gradient[: self.count] += weights * t
        H_tt = H_tt * self._units
        np.einsum("ii->i", H_tt)[:] += 2 * regulariser.ridge + weights
        for term in regulariser.custom:
            H_tt += term.curvature(t)
        H_ss = H_ss / self.samples + 2 * regulariser.state_ridge * np.eye(len(state_size))
        H_st = H_st * np.outer(state_size, size / self.samples)
        return Quadratic(gradient, H_tt, H_st, H_ss * np.outer(state_size, state_size))

    def stiffness(self, z: Array, probes: int) -> Array:
        """A rough estimate of the diagonal of the Gauss-Newton matrix, up to a factor, from that many gradients.

        With the squared loss, random signs added to the measurements add J' signs to the gradient, and the mean
        square of that is the diagonal of J' J.
        """
        probe, rng = self.under(self.regulariser), np.random.default_rng(0)
        probe.record = self.record._replace(loss=sweeps.SQUARED)
        base, total = probe.gradient(z)[1], np.zeros(len(z))
        for _ in range(probes):
            signs = rng.integers(0, 2, self.record.y.shape) - 0.5
            probe.record = probe.record._replace(y=self.record.y + signs / self.record.weight)
            total += (probe.gradient(z)[1] - base) ** 2
        return total

    def encode(self, theta: Array, windows: slice = slice(None)) -> Array:
        """The encoder's state for each window."""
        return self._encoded(theta, windows)[0]

    def encoder_slopes(self, theta: Array, windows: slice = slice(None)) -> Array:
        """Its Jacobian by the moved parameters, (windows, hidden, count)."""
        return self._encoded(theta, windows)[1]

    def _encoded(self, theta: Array, windows: slice) -> tuple[Array, Array]:
        shape = len(past := self._past[windows]), self.equations.hidden
        states, slopes = np.empty(shape), np.empty((*shape, len(theta)))
        encoder = encoder_of(self.equations)
        _encode(encoder.address, past, theta, states, slopes)
        return states, slopes[..., self.variables.moved]

    def _loses_stability(self, z: Array) -> bool:
        return self.equations.family.must_be_stable and self._radius(self.unpack(z)[0]) > self._largest_radius

    @cached_property
    def _largest_radius(self) -> float:
        return max(_STABLE, self._radius(self.variables.theta))

    @cached_property
    def _typical_point(self) -> Array:
        equations, u = self.equations, self.record.u
        state = np.pad(equations.typical_state, (0, equations.moving - equations.hidden))
        return np.append(state, np.median(u[:: len(u) // 500 + 1], axis=0))

    def is_stable(self, theta: Array) -> bool:
        """At the typical state and the median input."""
        return self._radius(theta) <= _STABLE

    def _radius(self, theta: Array) -> float:
        n = self.equations.moving
        slopes = slopes_at(self.equations, theta, self._typical_point)
        return float(np.abs(1 + np.linalg.eigvals(slopes[:n, :n])).max())

    @property
    def _records(self) -> list[sweeps.Record]:
        return [self.record] if self.rests is None else [self.record, self.rests]

    def _summed(self, sweep: Callable[..., tuple[Any, ...]], theta: Array, x0: Array) -> Sequence[Any]:
        first, *more = (sweep(self.equations, self.moved, record, theta, x0) for record in self._records)
        return [a + b for a, b in zip(first, more[0], strict=True)] if more else first

    @cached_property
    def _units(self) -> Array:
        """What takes a sum over the samples, by theta twice, to a mean by t."""
        return np.outer(self.variables.size, self.variables.size / self.samples)

    def _states(self, z: Array) -> Array:
        return z[self.count :].reshape(len(self._x0), -1) * self.state_size[: 0 if self.encoded else None]

    def _smooth_penalty(self, z: Array) -> float:
        states = self._states(z)
        return self.regulariser.smooth_value(z[: self.count]) + self.regulariser.state_ridge * np.vdot(states, states)

    def _gradient_in_z(self, z: Array, theta: Array, by_theta: Array, by_x0: Array) -> Array:
        """From the gradient of the summed loss to that of V's smooth part."""
        if self.encoded:
            by_theta, by_s = by_theta + np.tensordot(by_x0, self.encoder_slopes(theta), 2), np.empty(0)
        else:
            by_s = (by_x0 / self.samples + 2 * self.regulariser.state_ridge * self._states(z)) * self.state_size
        by_t = by_theta * self.variables.size / self.samples + self.regulariser.smooth_gradient(z[: self.count])
        return np.append(by_t, by_s)


@kernel
def _encode(encoder: int, past: Array, theta: Array, states: Array, slopes: Array) -> None:
    hidden = states.shape[1]
    for w in range(len(past)):
        call(encoder, (at(past, w * past.shape[1]), theta, at(states, w * hidden), at(slopes, w * hidden * len(theta))))
