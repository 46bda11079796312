"""The simulation error over windows of a record, with its gradient and its Gauss-Newton matrix.

These loops serve every family and every loss, which they call as machine code. None keeps more than one window's
trajectory. Sums are over the outputs that were measured.
"""

from typing import NamedTuple

import numpy as np

from mpcc_hybrid.models.family import Equations
from mpcc_hybrid.models.kernels.derivatives import Backward, Indices, Rows, adjoint_of, jacobian_of
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.algebra import BLOCK, LENGTH, SYRK, combine, dot
from mpcc_hybrid.symbolic.jit.cache import kernel
from mpcc_hybrid.symbolic.jit.machine import at, call
from mpcc_hybrid.symbolic.jit.shared import inner

SQUARED = 0
"""In place of a loss's address: the squared error, which needs no call."""
_CHUNK = 128  # rows of the Jacobian that are gathered for one such update


class Record(NamedTuple):
    """Samples in the units of the equations, as writeable C arrays.

    Attributes:
        u: (samples, inputs).
        y: (samples, outputs), with NaN where nothing was measured.
        weight: (outputs,). The loss sees each output times its weight.
        spans: The first sample of each window and the one after its last, (windows, 2).
        loss: `SQUARED`, or the address of [measured, predicted] -> [loss, slope, curvature].
    """

    u: Array
    y: Array
    weight: Array
    spans: Indices
    loss: int


@inner
def loss_terms(loss: int, measured: float, predicted: float, weight: float, work: Array) -> tuple[float, float, float]:
    """The loss of one output, and its slope and curvature by the prediction. `work` has 5 entries."""
    if loss == SQUARED:
        error = weight * (predicted - measured)
        return error * error, 2 * weight * error, 2 * weight * weight
    work[0], work[1] = weight * measured, weight * predicted
    call(loss, (at(work, 0), at(work, 2)))
    return work[2], weight * work[3], weight * weight * work[4]


def costs(
    equations: Equations, record: Record, theta: Array, x0: Array, limit: float = np.inf, *, chained: bool = False
) -> tuple[Array, Array]:
    """The loss of each window from its row of x0, and the state after it.

    A window that diverges costs infinity, as do all that are left once the sum has passed the limit. If they
    are `chained`, each but the first goes on from the one before.
    """
    states = np.vstack([x0, x0[:1]]) if chained else x0
    ends = states[1:] if chained else x0.copy()
    return sweep_costs(equations.step.address, record, theta[equations.step.order], states, limit, ends), ends


def gradient(
    equations: Equations, by: tuple[int, ...], record: Record, theta: Array, x0: Array
) -> tuple[float, Array, Array]:
    """The loss of all windows, and its gradient by theta[by] and by the moving states of x0."""
    step, adjoint = equations.step, adjoint_of(equations, by)
    by_theta, by_x0 = np.zeros(len(by)), np.zeros((len(x0), equations.moving))
    thetas = theta[step.order], theta[adjoint.backward.order]
    return sweep_gradient(step.address, adjoint.backward, record, thetas, x0, by_theta, by_x0), by_theta, by_x0


@kernel
def sweep_costs(step: int, record: Record, theta: Array, x0: Array, limit: float, ends: Array) -> Array:
    u, y, weight, spans, loss = record
    n, m, p = x0.shape[1], u.shape[1], y.shape[1]
    x, predicted, work = np.empty((2, n)), np.empty(p), np.empty(5)
    result = np.full(len(spans), np.inf)
    for w in range(len(spans)):
        total, now = 0.0, 0
        for i in range(n):
            x[0, i] = x0[w, i]
        for k in range(spans[w, 0], spans[w, 1]):
            call(step, (at(x, now * n), at(u, k * m), theta, at(x, (1 - now) * n), at(predicted, 0)))
            now = 1 - now
            for i in range(p):
                if not np.isnan(y[k, i]):
                    total += loss_terms(loss, y[k, i], predicted[i], weight[i], work)[0]
            if not total <= limit:
                break
        for i in range(n):
            ends[w, i] = x[now, i]
        if total <= limit:
            result[w] = total
        if limit < np.inf:
            if not total <= limit:
                break
            limit -= total
    return result


@kernel
def sweep_gradient(
    step: int, back: Backward, record: Record, thetas: tuple[Array, Array], x0: Array, by_theta: Array, by_x0: Array
) -> float:
    u, y, weight, spans, loss = record
    n, m, p, moving = x0.shape[1], u.shape[1], y.shape[1], by_x0.shape[1]
    longest = 0
    for w in range(len(spans)):
        longest = max(longest, spans[w, 1] - spans[w, 0])
    x, slopes, work = np.empty((longest + 1, n)), np.empty((longest, p)), np.empty(5)
    costate, factors, batch = np.empty((2, moving)), np.empty(back.factors), np.zeros((back.factors, LENGTH))
    total, now, filled = 0.0, 0, 0
    for w in range(len(spans)):
        first, length = spans[w, 0], spans[w, 1] - spans[w, 0]
        for i in range(n):
            x[0, i] = x0[w, i]
        for k in range(length):
            call(step, (at(x, k * n), at(u, (first + k) * m), thetas[0], at(x, (k + 1) * n), at(slopes, k * p)))
            for i in range(p):
                value, slope = 0.0, 0.0
                if not np.isnan(y[first + k, i]):
                    value, slope, _ = loss_terms(loss, y[first + k, i], slopes[k, i], weight[i], work)
                total += value
                slopes[k, i] = slope
        if not total < np.inf:
            return np.inf
        for i in range(moving):
            costate[now, i] = 0.0
        for k in range(length - 1, -1, -1):
            point = at(x, k * n), at(u, (first + k) * m), at(thetas[1], 0)
            later = at(costate, now * moving), at(slopes, k * p)
            now = 1 - now
            call(back.address, (*point, *later, at(costate, now * moving), at(factors, 0)))
            for j in range(back.factors):
                batch[j, filled] = factors[j]
            filled += 1
            if filled == LENGTH:
                _add_products(batch, filled, back.pairs, by_theta)
                filled = 0
        for i in range(moving):
            by_x0[w, i] = costate[now, i]
    _add_products(batch, filled, back.pairs, by_theta)
    return total


@inner
def _add_products(batch: Array, filled: int, pairs: Indices, sums: Array) -> None:
    """To each sum, the products of its pair of rows over the columns that are filled."""
    for j in range(len(batch)):
        for k in range(filled, LENGTH):
            batch[j, k] = 0.0
    for j in range(len(pairs)):
        sums[j] += dot(at(batch, pairs[j, 0] * LENGTH), at(batch, pairs[j, 1] * LENGTH))


@inner
def _chain(rows: Rows, values: Array, S: Array, now: int) -> None:
    """S[1 - now] = J_states @ S[now] + J_theta, for the sparse J with these nonzeros. The parameters come first."""
    _, starts, splits, columns, _ = rows
    height, width = S.shape[1:]
    for r in range(height):
        first, row = starts[r], ((1 - now) * height + r) * width
        weights, states = at(values, first), at(columns, first)
        for j in range(0, width, BLOCK):
            combine(at(S, row + j), at(S, now * height * width + j), width, weights, states, splits[r] - first)
    target = at(S, (1 - now) * height * width)
    for r in range(height):
        for e in range(np.uint64(splits[r]), np.uint64(starts[r + 1])):
            target[r * width + columns[e]] += values[e]


@kernel
def sweep_gauss_newton(
    rows: Rows, syrk: int, record: Record, theta: Array, x0: Array, shared: Array, own: Array
) -> None:
    """Sum the Gauss-Newton matrix and the gradient by forward sensitivities.

    The variables are the parameters of `rows` and then the hidden states of x0. With g the gradient, [[H, g], [g', .]]
    over them is summed in `shared`, which keeps the parameters' part of all windows. own[w] gets the last hidden + 1
    rows of that matrix for window w alone.
    """
    u, y, weight, spans, loss = record
    n, m, p = x0.shape[1], u.shape[1], y.shape[1]
    moving, hidden, width = len(rows.splits) - p, own.shape[1] - 1, len(shared) - 1
    count = width - hidden
    S = np.zeros((2, moving + p, -(-width // BLOCK) * BLOCK))  # d[states, outputs] / d variables, now and next
    x, predicted, values, work = np.empty((2, n)), np.empty(p), np.empty(len(rows.columns)), np.empty(5)
    chunk = np.empty((_CHUNK + p, width + 1))
    flags, sizes, one = np.empty(2, np.uint8), np.empty(2, np.int32), np.ones(1)
    flags[0], flags[1], sizes[0] = ord("U"), ord("N"), width + 1
    for w in range(len(spans)):
        now, filled = 0, 0
        for i in range(n):
            x[0, i] = x0[w, i]
        for i in range(moving):
            for j in range(width):
                S[0, i, j] = 1.0 if j == count + i else 0.0
        for k in range(spans[w, 0], spans[w, 1]):
            call(rows.address, (at(x, now * n), at(u, k * m), theta, at(x, (1 - now) * n), predicted, values))
            _chain(rows, values, S, now)
            now = 1 - now
            for i in range(p):
                if not np.isnan(y[k, i]):
                    _, slope, curvature = loss_terms(loss, y[k, i], predicted[i], weight[i], work)
                    root = np.sqrt(max(curvature, 1e-12 * weight[i] ** 2))
                    for j in range(width):
                        chunk[filled, j] = root * S[now, moving + i, j]
                    chunk[filled, width] = slope / root
                    filled += 1
            if filled >= _CHUNK or k + 1 == spans[w, 1]:
                sizes[1], filled = filled, 0
                call(syrk, (flags, at(flags, 1), sizes, at(sizes, 1), one, chunk, sizes, one, shared, sizes))
            if k % 16 == 0:  # what x0 leaves behind dies out, and subnormal numbers are slow
                for i in range(moving):
                    for j in range(count, width):
                        if abs(S[now, i, j]) < 1e-60:
                            S[now, i, j] = 0.0
        for i in range(hidden + 1):
            for j in range(width + 1):
                own[w, i, j], shared[count + i, j] = shared[count + i, j], 0.0
            for j in range(i):
                own[w, j, count + i] = own[w, i, count + j]
    for i in range(count):
        for j in range(i):
            shared[j, i] = shared[i, j]


def normal_equations(
    equations: Equations, by: tuple[int, ...], record: Record, theta: Array, x0: Array
) -> tuple[Array, Array, Array, Array, Array]:
    """The blocks of the Gauss-Newton system over t = theta[by] and the hidden states s of each window.

    Returns:
        H_tt (count, count), H_st (windows, hidden, count), H_ss (windows, hidden, hidden), g_t (count,) and
        g_s (windows, hidden).
    """
    jacobian, count, hidden = jacobian_of(equations, by), len(by), equations.hidden
    width = count + hidden
    shared, own = np.zeros((width + 1, width + 1)), np.empty((len(x0), hidden + 1, width + 1))
    sweep_gauss_newton(jacobian.rows, SYRK, record, theta[jacobian.rows.order], x0, shared, own)
    with np.errstate(invalid="ignore", over="ignore"):
        g_t, g_s = own[:, hidden, :count].sum(axis=0), own[:, hidden, count:width]
    return shared[:count, :count], own[:, :hidden, :count], own[:, :hidden, count:width], g_t, g_s
