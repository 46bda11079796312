"""The typical size of each signal of a model: its spread in training, or else one derived from its gains."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from mpcc_hybrid.control.problem.dynamics import Dynamics
from mpcc_hybrid.models.rest import Sizes
from mpcc_hybrid.signals.arrays import Array

SCALING_HORIZON = 100  # samples after any dead time, where no horizon is given
_NEGLIGIBLE = 1e-6  # a balanced gain, relative to the largest of its row and of its column
_CANCELLED = 1e-12  # a response, relative to the terms of its sum


@dataclass(frozen=True, eq=False)
class Scales:
    """Gains give only ratios. So the outputs of a model given by hand are of size 1, or of that at which their
    weight makes them cost 1, and an input's scale moves them by that much within the horizon.

    Attributes:
        x: (states,).
        y: (outputs,).
        u: (moved inputs,).
        by_hand: x, all of the model's inputs and y, if these come from its gains.
        acting: For each of the model's inputs, 1 / its scale, or 0 if it has no effect and so no scale of its own.
        seen: How far a unit of each state moves the scaled outputs.
        reach: (states + outputs, moved inputs), the root of the summed squares of each impulse response.
        growth: The logarithm of how much the fastest unstable mode grows over the horizon.
    """

    x: Array
    y: Array
    u: Array
    by_hand: Sizes | None
    acting: Array
    seen: Array
    reach: Array
    growth: float

    @classmethod
    def of(cls, dynamics: Dynamics, horizon: int, weighted: Array) -> "Scales":
        """`weighted` is the size at which each output costs 1: NaN if it has the default weight, inf if none."""
        model, n = dynamics.model, dynamics.n
        step, reach, seen, radius = _gains(dynamics, max(min(horizon, 1000), n + 1))
        if dynamics.fitted:
            x, y, inputs = dynamics.state_spread(), model.outputs.scale, model.inputs.scale
            seen = (seen / y[:, None]).max(axis=0)
        else:
            y = _balanced(step[:, dynamics.moved], weighted)
            # Outputs that are only bounded count for an input that moves no other.
            tracked, every = (np.linalg.norm(step / size[:, None], axis=0) for size in (y + _inf(weighted), y))
            inputs = 1 / _or(tracked, _or(every, 1.0))
            seen = (seen / y[:, None]).max(axis=0)
            x = _or(np.linalg.norm(reach[:n] * inputs, axis=1), 1 / _or(seen, 1.0))
        u, acting = inputs[dynamics.moved], (dynamics.fitted | step.any(axis=0)) / inputs
        by_hand = None if dynamics.fitted else Sizes(x, inputs, y)
        return cls(x, y, u, by_hand, acting, seen, reach[:, dynamics.moved], horizon * np.log(radius))


def _gains(dynamics: Dynamics, samples: int) -> tuple[Array, Array, Array, float]:
    """`_responses` at the typical point. An input that has no effect there, as in a dead zone, is tried farther out."""
    points = dynamics.linearisations()
    step, reach, seen, radius = _responses(next(points), samples)
    while (dead := ~step.any(axis=0)).any() and (slopes := next(points, None)):
        found = _responses(slopes, samples)
        step[:, dead], reach[:, dead], seen = found[0][:, dead], found[1][:, dead], _or(seen, found[2])
    return step, reach, seen, radius


@np.errstate(all="ignore")
def _responses(slopes: list[Array], samples: int) -> tuple[Array, Array, Array, float]:
    """(the peak of each step response, `reach`, the peak of each output after a unit state, the spectral radius).

    The fastest unstable mode is mirrored into the unit circle, as feedback does at least.
    """
    A, B, C, D = slopes
    radius = max(1.0, np.abs(np.linalg.eigvals(A)).max(initial=0.0))
    A = A / radius / radius
    total, step, squares, seen = D.copy(), np.abs(D), np.vstack([0 * B, D**2]), np.abs(C)
    x, shown = B, C
    for t in range(samples):
        y = C @ x
        y[np.abs(y) < _CANCELLED * (np.abs(C) @ np.abs(x))] = 0.0
        total += y
        step = np.maximum(step, np.abs(total))
        if t < len(A) + 100:
            squares += np.vstack([x, y]) ** 2
        if t < len(A):
            shown = shown @ A
            seen = np.maximum(seen, np.abs(shown))
        x = A @ x
    step, reach, seen = (np.nan_to_num(part, posinf=0.0) for part in (step, np.sqrt(squares), seen))
    return step, reach, seen, radius


def _balanced(gains: Array, weighted: Array) -> Array:
    """The sizes of the outputs at which the matrix of gains is equilibrated, whatever units it came in."""
    p = len(gains)
    y, u = _geometric(gains)
    scaled = gains * u / y[:, None]
    gains = gains * (scaled > _NEGLIGIBLE * np.minimum.outer(scaled.max(axis=1), scaled.max(axis=0)))
    y, u = _geometric(gains)
    for _ in range(3):  # Sinkhorn iterations undo the undue weight of small gains in a geometric mean.
        u = 1 / _or(np.linalg.norm(gains / y[:, None], axis=0), 1.0)
        y = _or(np.linalg.norm(gains * u, axis=1), 1.0)
    _, loops = connected_components((gains > 0) @ (gains > 0).T | np.eye(p, dtype=bool))
    given, default = np.isfinite(weighted), np.isnan(weighted)
    for loop in loops == np.unique(loops)[:, None]:
        anchors = next(chosen for chosen in (loop & given, loop & default, loop) if chosen.any())
        y[loop] *= np.exp(np.log(np.where(given, weighted, 1.0) / y)[anchors].mean())
    return np.where(given, weighted, y)


def _geometric(gains: Array) -> list[Array]:
    """Sizes [y, u] that bring the logarithms of the nonzero gains closest to zero (Curtis and Reid)."""
    (p, m), (rows, columns) = gains.shape, np.nonzero(gains)
    incidence = np.eye(p + m)[rows] - np.eye(p + m)[p + columns]
    return np.split(np.exp(np.linalg.lstsq(incidence, np.log(gains[rows, columns]), rcond=1e-9)[0]), [p])


def _inf(weighted: Array) -> Array:
    return np.where(np.isinf(weighted), np.inf, 0.0)


def _or(values: Array, otherwise: Any) -> Array:
    return np.where(values > 0, values, otherwise)
