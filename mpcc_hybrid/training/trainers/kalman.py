"""An extended Kalman filter on the state and the parameters together."""

from typing import NamedTuple

import numpy as np

from mpcc_hybrid.models.kernels.derivatives import Indices, Rows
from mpcc_hybrid.models.kernels.sweeps import Record, loss_terms
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.cache import kernel
from mpcc_hybrid.symbolic.jit.machine import at, call
from mpcc_hybrid.symbolic.jit.shared import inner
from mpcc_hybrid.training.objective.regulariser import Regulariser
from mpcc_hybrid.training.objective.variables import Variables


class Estimate(NamedTuple):
    """What the filter changes. P is the covariance of [theta[moved], the moving states]."""

    x: Array
    theta: Array
    P: Array


class Pull(NamedTuple):
    """The penalties as the filter sees them: the slope l1 sign(p) + stiffness p + constant of each moved parameter."""

    moved: Indices
    l1: Array
    stiffness: Array
    constant: Array
    lower: Array
    upper: Array

    @classmethod
    def of(cls, regulariser: Regulariser, variables: Variables, theta: Array) -> "Pull":
        """Group and custom penalties enter with the slope that they have at theta."""
        t, size, ridge = variables.from_theta(theta), variables.size, regulariser.ridge
        slope = regulariser.smooth_gradient(t) + regulariser.sparse_weights(t) * t
        constant = (slope - regulariser.l1 * np.sign(t) - 2 * ridge * t) / size
        bounds = regulariser.lower * size, regulariser.upper * size
        return cls(variables.moved, regulariser.l1 / size, 2 * ridge / size**2, constant, *bounds)


def first_covariance(variance: float, pull: Pull, variables: Variables) -> Array:
    """P with this variance for each parameter, less where a penalty would overshoot with it, and none for states."""
    variances = 1 / (1 / (variance * variables.size**2) + 2 * pull.stiffness + 100 * pull.l1 / variables.size)
    return np.diag(np.append(variances, np.zeros(variables.equations.moving)))


@kernel
def filter_samples(
    rows: Rows, record: Record, pull: Pull, noise: Array, estimate: Estimate, predictions: Array
) -> None:
    """Take in the samples of the record's first span. `noise` is the diagonal of the process covariance.

    A convex loss acts as a measurement of the minimum of its parabola, with the inverse curvature as its variance.
    Row k of `predictions` gets the output before the measurement of sample k of the span was seen.
    """
    u, y, weight, spans, loss = record
    x, theta, P = estimate
    m, p, size, count = u.shape[1], y.shape[1], len(P), len(pull.moved)
    moving = size - count
    following, predicted, values, work = np.empty(len(x)), np.empty(p), np.empty(len(rows.columns)), np.empty(5)
    J = np.zeros((moving + p, size))
    change, gain, spread = np.empty(size), np.empty(size), np.empty((moving, size))
    arranged = np.empty(len(rows.order))

    def linearise(k: int) -> None:
        for j in range(len(arranged)):
            arranged[j] = theta[rows.order[j]]
        call(rows.address, (x, at(u, k * m), arranged, following, predicted, values))
        _densify(rows, values, J, count)

    for k in range(spans[0, 0], spans[0, 1]):
        linearise(k)
        for j in range(size):
            gain[j] = 0.0
        for j in range(count):
            value = theta[pull.moved[j]]
            gain[j] = -pull.l1[j] * np.sign(value) - pull.stiffness[j] * value - pull.constant[j]
        _times(gain, P, change)
        for i in range(p):
            predictions[k - spans[0, 0], i] = predicted[i]
            if not np.isnan(y[k, i]):
                _, slope, curvature = loss_terms(loss, y[k, i], predicted[i], weight[i], work)
                curvature = max(curvature, 1e-9 * weight[i] ** 2)
                _measure(J[moving + i], -slope / curvature, 1 / curvature, P, change, gain)
        for j in range(count):
            theta[pull.moved[j]] = min(max(theta[pull.moved[j]] + change[j], pull.lower[j]), pull.upper[j])
        for i in range(moving):
            x[i] += change[count + i]
        linearise(k)
        for i in range(len(x)):
            x[i] = following[i]
        _propagate(J, P, spread)
        for j in range(size):
            P[j, j] += noise[j]


@inner
def _densify(rows: Rows, values: Array, J: Array, count: int) -> None:
    """Put the nonzeros into J, whose first `count` columns are by the parameters."""
    for r in range(len(J)):
        for e in range(rows.starts[r], rows.starts[r + 1]):
            J[r, rows.columns[e] + (count if e < rows.splits[r] else 0)] = values[e]


@inner
def _times(row: Array, P: Array, result: Array) -> None:
    for j in range(len(row)):
        result[j] = 0.0
    for i in range(len(row)):
        factor = row[i]
        if factor != 0.0:
            for j in range(len(row)):
                result[j] += factor * P[i, j]


@inner
def _measure(row: Array, innovation: float, variance: float, P: Array, change: Array, gain: Array) -> None:
    """The update for one scalar measurement, on top of the change so far."""
    _times(row, P, gain)
    for j in range(len(row)):
        variance += row[j] * gain[j]
        innovation -= row[j] * change[j]
    root = 1 / np.sqrt(variance)
    for j in range(len(row)):
        gain[j] *= root
        change[j] += gain[j] * root * innovation
    for i in range(len(row)):
        factor = gain[i]
        for j in range(len(row)):
            P[i, j] -= factor * gain[j]


@inner
def _propagate(J: Array, P: Array, spread: Array) -> None:
    """P after the states, which come last, have become J @ [parameters, states]."""
    moving, size = spread.shape
    count = size - moving
    for a in range(moving):
        _times(J[a], P, spread[a])
    for a in range(moving):
        for j in range(count):
            P[count + a, j] = P[j, count + a] = spread[a, j]
        for b in range(a + 1):
            total = 0.0
            for j in range(size):
                total += spread[a, j] * J[b, j]
            P[count + a, count + b] = P[count + b, count + a] = total
