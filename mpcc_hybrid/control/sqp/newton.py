"""The Newton step of the QP at a given support.

It is a Riccati recursion, linear in the horizon. Only while a term couples distant stages, or with extra
variables, is the system condensed and dense.
"""

from typing import Any

import numpy as np

from mpcc_hybrid.control.sqp.workspace import inner
from mpcc_hybrid.symbolic.machine import at, call


@inner
def newton_step(w: Any) -> bool:
    """From the gradient `total`: the step `direction` and its `change` of each row. True if it has feedback gains."""
    count, saturated, stage_of = w.count, w.saturated, w.stage_of
    dense = w.coupled
    for g in range(w.static_groups):
        dense = dense or (stage_of[g] < 0 and count[g] > saturated[g])
    if dense:
        _condensed_step(w)
    else:
        _riccati_step(w)
    row_start, column, coefficient, direction, change = w.row_start, w.column, w.coefficient, w.direction, w.change
    for row in range(w.static_rows):
        total = 0.0
        for k in range(row_start[row], row_start[row + 1]):
            total += coefficient[k] * direction[column[k]]
        change[row] = total
    return not dense


@inner
def _riccati_step(w: Any) -> None:
    hessian, to_go, gain, move, slopes, live, total = w.hessian, w.to_go, w.gain, w.move, w.slopes, w.live, w.total
    size, length = w.size, to_go.shape[1]
    for k in range(len(hessian)):
        hessian[k] = 0.0
    _add_curvature(w, False)
    for k in range(length):
        to_go[(w.horizon + 1) % 2, k] = 0.0
    for t in range(w.horizon, -1, -1):
        stage = (at(slopes, t * slopes.shape[1]), at(live, t), at(hessian, t * size * size), at(total, t * size))
        law = (at(gain, t * gain.shape[1]), at(move, t * w.m))
        call(w.backward, (*stage, at(to_go, (t + 1) % 2 * length), at(to_go, t % 2 * length), *law))
    _propagate(w)


@inner
def _propagate(w: Any) -> None:
    """Run the control law du = gain ds + move through the linearised dynamics."""
    ds, gain, move, slopes, live, direction = w.ds, w.gain, w.move, w.slopes, w.live, w.direction
    row_start, coefficient, change, ns = w.row_start, w.coefficient, w.change, w.n + w.m
    for i in range(ns):
        ds[0, i] = 0.0
    for t in range(w.horizon + 1):
        row = w.static_rows + t * w.pieces
        stage = (at(slopes, t * slopes.shape[1]), at(live, t), at(coefficient, row_start[row]))
        law = (at(gain, t * gain.shape[1]), at(move, t * w.m), at(ds, t % 2 * ns))
        call(w.forward, (*stage, *law, at(direction, t * w.size), at(ds, (t + 1) % 2 * ns), at(change, row)))


@inner
def _add_curvature(w: Any, dense: bool) -> None:
    """Add the quadratic, and for each group stiffness * sum over its support of (c - mean c)(c - mean c)'.

    The mean counts only in a saturated group, whose multipliers have a fixed sum.
    """
    q_row, q_column, q_value, inside, count = w.q_row, w.q_column, w.q_value, w.inside, w.count
    group_start, row_start, column, coefficient = w.group_start, w.row_start, w.column, w.coefficient
    saturated, stiffness, stage_of = w.saturated, w.stiffness, w.stage_of
    hessian, basis, image, size = w.hessian, w.basis, w.image, w.size

    def add(a: int, b: int, stage: int, value: float) -> None:
        if dense:
            for k in range(basis.shape[1]):
                image[a, k] += value * basis[b, k]
        else:
            hessian[a * size + b - stage * size] += value

    for k in range(len(q_value)):
        add(q_row[k], q_column[k], np.uint32(q_row[k]) // np.uint32(size), q_value[k])
    for g in range(len(count)):
        if count[g] <= saturated[g]:
            continue
        for i in range(group_start[g], group_start[g + 1]):
            for j in range(group_start[g], group_start[g + 1]):
                if inside[i] and inside[j] and (i == j or saturated[g]):
                    factor = stiffness[g] * ((i == j) - saturated[g] / count[g])
                    for a in range(row_start[i], row_start[i + 1]):
                        for b in range(row_start[j], row_start[j + 1]):
                            add(column[a], column[b], stage_of[g], factor * coefficient[a] * coefficient[b])


@inner
def _condensed_step(w: Any) -> None:
    basis, image, dense, reduced, direction, total = w.basis, w.image, w.dense, w.reduced, w.direction, w.total
    move, free, inputs, staged = w.move, len(w.reduced), w.horizon * w.m, (w.horizon + 1) * w.size
    w.gain.fill(0.0)
    if not w.state[0].has_basis:
        move.fill(0.0)
        for k in range(inputs):
            move[k] = 1.0
            _propagate(w)
            move[k] = 0.0
            for a in range(staged):
                basis[a, k] = direction[a]
        for k in range(free - inputs):
            basis[staged + k, inputs + k] = 1.0
        w.state[0].has_basis = True
    image.fill(0.0)
    dense.fill(0.0)
    reduced.fill(0.0)
    _add_curvature(w, True)
    for a in range(len(basis)):
        for i in range(free):
            entry = basis[a, i]
            if entry != 0.0:
                reduced[i] -= entry * total[a]
                for k in range(free):
                    dense[i, k] += entry * image[a, k]
    _solve_positive(dense, reduced)
    for k in range(inputs):
        move[k] = reduced[k]
    for k in range(free - inputs):
        direction[staged + k] = reduced[inputs + k]
    _propagate(w)


@inner
def _solve_positive(matrix: Any, vector: Any) -> None:
    """Solve in place. A pivot that rounding has cancelled is raised, where LAPACK's Cholesky would give up."""
    n = len(vector)
    for i in range(n):
        before = matrix[i, i]
        for j in range(i):
            factor = matrix[j, i] / matrix[j, j]
            vector[i] -= factor * vector[j]
            for k in range(n - i):
                matrix[i, i + k] -= factor * matrix[j, i + k]
        matrix[i, i] = max(matrix[i, i], 1e-15 * before)
    for i in range(n - 1, -1, -1):
        for k in range(i + 1, n):
            vector[i] -= matrix[i, k] * vector[k]
        vector[i] /= matrix[i, i]
