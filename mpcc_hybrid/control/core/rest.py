"""The state of a plant at rest: least squares on x = f(x, u) and y = h(x, u), by minimum-norm Gauss-Newton steps."""

import numpy as np

from mpcc_hybrid.control.core.controller import Controller
from mpcc_hybrid.estimation.filter import linearise_at, predict
from mpcc_hybrid.symbolic.jit.cholesky import factorise, solve_lower, solve_upper
from mpcc_hybrid.symbolic.jit.clock import clock
from mpcc_hybrid.symbolic.jit.machine import at
from mpcc_hybrid.symbolic.jit.shared import inner
from mpcc_hybrid.symbolic.jit.vectors import add_multiple, multiply

_DAMPING = 1e-12  # of the largest curvature, which keeps the steps out of directions that nothing determines


@inner
def find_rest(c: Controller, with_inputs: bool, until: float) -> None:
    """Set `x`, from the typical state, and if asked the moved `inputs`. An output of NaN may be anything."""
    count, pitch = c.uncertain + (c.m if with_inputs else 0), c.normal.shape[1]
    for a in range(c.uncertain):
        c.x[a] = c.typical_state[a]
    squares = _misfit(c)
    length, enough = 1.0, 1e-24 * min(1.0, squares)
    for iteration in range(40):
        if not squares > enough or length < 1e-3 or (iteration and clock() > until):
            break
        if length == 1.0:
            if iteration == 0 or not c.linear:
                _factorise_normal(c, count)
            c.stride.fill(0.0)
            for row in range(len(c.misfit)):
                add_multiple(at(c.stride, 0), at(c.scaled_slopes, row * pitch), -c.misfit[row], count)
            solve_lower(at(c.normal, 0), pitch, 0, count, at(c.stride, 0))
            solve_upper(at(c.normal, 0), pitch, count, at(c.stride, 0))
        for a in range(count):
            c.last_x[a] = c.x[a] if a < c.uncertain else c.inputs[c.moved[a - c.uncertain]]
        _move(c, count, length)
        there = _misfit(c)
        if there < (1 - 2e-4) * squares:
            squares, length = there, 1.0
        else:
            _move(c, count, 0.0)
            length /= 4
    _misfit(c)


@inner
def _move(c: Controller, count: int, length: float) -> None:
    for a in range(count):
        change = length * c.stride[a] if length > 0.0 else 0.0
        if a < c.uncertain:
            c.x[a] = c.last_x[a] + change * c.state_size[a]
        else:
            k = c.moved[a - c.uncertain]
            c.inputs[k] = c.last_x[a] + change * c.typical[c.p + k]


@inner
def _misfit(c: Controller) -> float:
    """Fill the delay lines and `misfit`. Returns its sum of squares."""
    k, squares = c.uncertain, 0.0
    for a in range(k, c.n):
        c.x[a] = c.inputs[c.line[a - k]]
    predict(c, at(c.x, 0), at(c.inputs, 0))
    for a in range(k):
        c.misfit[a] = (c.following[a] - c.x[a]) / c.state_size[a]
    for i in range(c.p):
        c.misfit[k + i] = (c.y[i] - c.measured[i]) / c.typical[i] if np.isfinite(c.measured[i]) else 0.0
    for row in range(k + c.p):
        squares += c.misfit[row] ** 2
    return squares


@inner
def _factorise_normal(c: Controller, count: int) -> None:
    k, pitch, rows, largest = c.uncertain, c.normal.shape[1], len(c.misfit), 1.0
    linearise_at(c, at(c.inputs, 0))
    for row in range(rows):
        weight = 1.0 / c.state_size[row] if row < k else np.isfinite(c.measured[row - k]) / c.typical[row - k]
        for a in range(count):
            if a < k:
                slope = (c.slopes[row, a] - (row == a)) * c.state_size[a]
            else:
                slope = c.slopes[row, k + c.moved[a - k]] * c.typical[c.p + c.moved[a - k]]
            c.scaled_slopes[row, a] = weight * slope if np.isfinite(slope) else 0.0
    c.normal.fill(0.0)
    slopes = at(c.scaled_slopes, 0)
    multiply(at(c.normal, 0), pitch, slopes, 1, pitch, slopes, pitch, count, count, rows, 1.0)
    for a in range(count):
        largest = max(largest, c.normal[a, a])
    for a in range(count):
        c.least[a] = _DAMPING * largest
        c.normal[a, a] += c.least[a]
    factorise(at(c.normal, 0), pitch, 0, count, 0, count, at(c.least, 0))
