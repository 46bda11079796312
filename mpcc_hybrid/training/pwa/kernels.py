"""Levenberg-Marquardt for one difference of two max-affine functions.

`table` is (width + 1, N): one column per sample, holding the regressors z, whose last is 1, and the target.
`theta` is (pieces, width): the first `alphas` rows are alpha, and the others beta.

Where alpha's piece a and beta's piece b are the highest, the function is (theta[a] - theta[b]) @ z. So the normal
equations are a sum of one small Gram matrix per pair (a, b), and a step changes those only by the samples that
it moves to another pair.
"""

from functools import partial

import numba
import numpy as np

from mpcc_hybrid.models.kernels.derivatives import Indices
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.algebra import next_damping
from mpcc_hybrid.symbolic.jit.cache import kernel
from mpcc_hybrid.symbolic.jit.machine import at, call

# Sums may be reordered, so that they run on vector instructions.
_kernel = partial(kernel, fastmath={"reassoc", "contract"})
_BLOCK = 256
_LEAST_DAMPING, _MOST_DAMPING = 1e-12, 1e3


@_kernel
def assign(table: Array, theta: Array, alphas: int, active: Indices, residual: Array) -> float:
    """Fill in each sample's highest piece of each side, (2, N), and its target less the function. Returns the SSE."""
    width, count = theta.shape[1], table.shape[1]
    value, highest = np.empty(_BLOCK), np.empty(_BLOCK)
    total = 0.0
    for start in range(0, count, _BLOCK):
        size = min(_BLOCK, count - start)
        error, target = residual[start:], table[width, start:]
        for k in range(size):
            error[k] = target[k]
        for side in range(2):
            first, last = (0, alphas) if side == 0 else (alphas, len(theta))
            winner = active[side, start:]
            for k in range(size):
                highest[k], winner[k] = -np.inf, first
            for piece in range(first, last):
                for k in range(size):
                    value[k] = theta[piece, width - 1]
                for j in range(width - 1):
                    slope, z = theta[piece, j], table[j, start:]
                    for k in range(size):
                        value[k] += slope * z[k]
                for k in range(size):
                    higher = value[k] > highest[k]
                    highest[k] = value[k] if higher else highest[k]
                    winner[k] = piece if higher else winner[k]
            for k in range(size):
                error[k] += (2 * side - 1) * highest[k]
        for k in range(size):
            total += error[k] * error[k]
    return total


@_kernel
def descend(
    posv: int, table: Array, theta: Array, alphas: int, shrink: float, weight: float, steps: int, tol: float
) -> None:
    """Lower SSE + shrink * |theta - its side's mean|^2 + weight * |theta|^2, in place.

    Stops after `steps` trial steps, or at a step that gains less than the share `tol`.
    """
    (pieces, width), count = theta.shape, table.shape[1]
    active, moved = np.empty((2, count), np.int64), np.empty((2, count), np.int64)
    residual, pull, trial = np.empty(count), np.empty((pieces, width)), np.empty((pieces, width))
    normal, step = np.empty((theta.size, theta.size)), np.empty(theta.size)
    grams = np.zeros((alphas, pieces - alphas, width, width + 1))
    cost = assign(table, theta, alphas, active, residual) + _penalty(theta, alphas, shrink, weight, pull)
    for k in range(count):
        _add_sample(grams, table, k, active[0, k], active[1, k] - alphas, 1.0)
    damping, upper, sizes = 1e-5, np.full(1, ord("U"), np.uint8), np.ones(3, np.int32)
    sizes[0] = theta.size
    for _ in range(steps):
        _penalty(theta, alphas, shrink, weight, pull)
        _normal_equations(grams, theta, pull, shrink + weight + damping * count, normal, step)
        call(posv, (upper, sizes, at(sizes, 1), normal, sizes, step, sizes, at(sizes, 2)))
        for i in range(pieces):
            for j in range(width):
                trial[i, j] = theta[i, j] + step[i * width + j]
        gain = cost - assign(table, trial, alphas, moved, residual) - _penalty(trial, alphas, shrink, weight, pull)
        damping = max(next_damping(damping, np.sign(gain)), _LEAST_DAMPING)
        if not gain > 0:
            if damping > _MOST_DAMPING:
                return
            continue
        for i in range(pieces):
            for j in range(width):
                theta[i, j] = trial[i, j]
        if gain < tol * cost:
            return
        for k in range(count):
            if moved[0, k] != active[0, k] or moved[1, k] != active[1, k]:
                _add_sample(grams, table, k, active[0, k], active[1, k] - alphas, -1.0)
                _add_sample(grams, table, k, moved[0, k], moved[1, k] - alphas, 1.0)
        active, moved = moved, active
        cost -= gain


@numba.njit(inline="always")
def _add_sample(grams: Array, table: Array, k: int, a: int, b: int, sign: float) -> None:
    """Add to the upper triangle of the pair's Gram matrix, whose last column is z * target."""
    width = grams.shape[2]
    for i in range(width):
        z = sign * table[i, k]
        for j in range(i, width + 1):
            grams[a, b, i, j] += z * table[j, k]


@_kernel
def _penalty(theta: Array, alphas: int, shrink: float, weight: float, pull: Array) -> float:
    """The penalty. Half its gradient goes into `pull`."""
    total = 0.0
    for side in range(2):
        first, last = (0, alphas) if side == 0 else (alphas, len(theta))
        for j in range(theta.shape[1]):
            mean = 0.0
            for i in range(first, last):
                mean += theta[i, j] / (last - first)
            for i in range(first, last):
                apart = theta[i, j] - mean
                pull[i, j] = shrink * apart + weight * theta[i, j]
                total += shrink * apart * apart + weight * theta[i, j] * theta[i, j]
    return total


@_kernel
def _normal_equations(grams: Array, theta: Array, pull: Array, diagonal: float, normal: Array, right: Array) -> None:
    """Fill in the lower triangle of J'J + diagonal * I, and the direction of steepest descent."""
    alphas, betas, width, _ = grams.shape
    for i in range(len(right)):
        for j in range(i):
            normal[i, j] = 0.0
        normal[i, i], right[i] = diagonal, -pull[i // width, i % width]
    for a in range(alphas):
        for b in range(betas):
            if grams[a, b, width - 1, width - 1] < 0.5:  # the number of samples
                continue
            at_a, at_b = a * width, (alphas + b) * width
            for i in range(width):
                descent = grams[a, b, i, width]
                for j in range(width):
                    entry = grams[a, b, min(i, j), max(i, j)]
                    descent -= entry * (theta[a, j] - theta[alphas + b, j])
                    normal[at_a + i, at_a + j] += entry
                    normal[at_b + i, at_b + j] += entry
                    normal[at_b + i, at_a + j] -= entry
                right[at_a + i] += descent
                right[at_b + i] -= descent
