"""The hidden initial state that fits each window of a record best."""

import numpy as np

from mpcc_hybrid.models.family import Equations
from mpcc_hybrid.models.kernels.derivatives import Rows, jacobian_of
from mpcc_hybrid.models.kernels.sweeps import Record, sweep_costs, sweep_gauss_newton
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.algebra import SYRK, next_damping, solve_positive
from mpcc_hybrid.symbolic.jit.cache import kernel
from mpcc_hybrid.symbolic.jit.shared import inner


def settle(
    equations: Equations, theta: Array, record: Record, x0: Array, prior: tuple[Array, Array], iterations: int
) -> tuple[Array, Array]:
    """Move the hidden part of each window's x0 to where it fits best, by Levenberg-Marquardt steps.

    The prior (mean, precision) adds (x0 - mean)' precision (x0 - mean). Returns each window's cost and last state.
    """
    step, jacobian = equations.step, jacobian_of(equations, ())
    mean, precision = np.zeros((len(x0), equations.hidden)) + prior[0], np.array(prior[1], order="C")
    cost, ends, thetas = np.empty(len(x0)), np.empty_like(x0), (theta[step.order], theta[jacobian.rows.order])
    _settle((step.address, SYRK), jacobian.rows, record, thetas, x0, (mean, precision), iterations, (cost, ends))
    return cost, ends


@kernel
def _settle(
    code: tuple[int, int],
    rows: Rows,
    record: Record,
    thetas: tuple[Array, Array],
    x0: Array,
    prior: tuple[Array, Array],
    iterations: int,
    results: tuple[Array, Array],
) -> None:
    (step, syrk), (mean, precision), (cost, ends), n, hidden = code, prior, results, x0.shape[1], len(prior[1])
    shared, own = np.zeros((hidden + 1, hidden + 1)), np.empty((1, hidden + 1, hidden + 1))
    H, g, move = np.empty((hidden, hidden)), np.empty(hidden), np.empty(hidden)
    trial, end = np.empty((1, n)), np.empty((1, n))
    for w in range(len(x0)):
        window = Record(record.u, record.y, record.weight, record.spans[w : w + 1], record.loss)
        cost[w] = sweep_costs(step, window, thetas[0], x0[w : w + 1], np.inf, ends[w : w + 1])[0]
        cost[w] += _distance(x0[w], mean[w], precision)
        damping = 1e-9
        for _ in range(iterations if np.isfinite(cost[w]) else 0):
            sweep_gauss_newton(rows, syrk, window, thetas[1], x0[w : w + 1], shared, own)
            for i in range(hidden):
                g[i] = own[0, hidden, i]
                for j in range(hidden):
                    H[i, j] = own[0, i, j] + 2 * precision[i, j]
                    g[i] += 2 * precision[i, j] * (x0[w, j] - mean[w, j])
            promised = _damped_step(H, g, damping, move)
            for i in range(n):
                trial[0, i] = x0[w, i] + (move[i] if i < hidden else 0.0)
            reached = sweep_costs(step, window, thetas[0], trial, np.inf, end)[0] + _distance(
                trial[0], mean[w], precision
            )
            going, gain = promised > 1e-3 * cost[w], cost[w] - reached
            if gain > 0:
                cost[w] = reached
                for i in range(n):
                    x0[w, i], ends[w, i] = trial[0, i], end[0, i]
            damping = next_damping(damping, 1.0) if gain > 0 else next_damping(max(damping, 1e-4), 0.0)
            if not going or damping >= 1e4:
                break


@inner
def _distance(x: Array, mean: Array, precision: Array) -> float:
    total = 0.0
    for i in range(len(mean)):
        for j in range(len(mean)):
            total += (x[i] - mean[i]) * precision[i, j] * (x[j] - mean[j])
    return total


@inner
def _damped_step(H: Array, g: Array, damping: float, move: Array) -> float:
    """Solve (H + damping diag(H)) move = -g, and return the fall that this promises. It is NaN after an overflow."""
    largest, promised = 0.0, 0.0
    for i in range(len(g)):
        largest = max(largest, H[i, i])
    for i in range(len(g)):
        H[i, i] += damping * (H[i, i] + 1e-24 * largest + 1e-280)
        move[i] = -g[i]
    solve_positive(H, move)
    for i in range(len(g)):
        promised -= move[i] * g[i]
    return promised
