"""The Newton step of the QP at a given active set.

It is a Riccati recursion, linear in the horizon. Only while a term couples distant stages, with extra
variables or for a model with many states, is the system condensed and dense.
"""

import numpy as np

from mpcc_hybrid.control.core.workspace import Workspace
from mpcc_hybrid.symbolic.jit.algebra import solve_positive
from mpcc_hybrid.symbolic.jit.machine import at, call
from mpcc_hybrid.symbolic.jit.shared import inner


@inner
def newton_step(w: Workspace) -> bool:
    """From the gradient `total`: the step `direction` and its `change` of each row. True if it has feedback gains."""
    dense = w.coupled
    for g in range(w.static_groups):
        dense = dense or (w.stage_of[g] < 0 and w.count[g] > w.saturated[g])
    if dense:
        _condensed_step(w)
    else:
        _riccati_step(w)
    for row in range(w.static_rows):
        total = 0.0
        for k in range(w.row_start[row], w.row_start[row + 1]):
            total += w.coefficient[k] * w.direction[w.column[k]]
        w.change[row] = total
    return not dense or w.stabiliser.size > 0


@inner
def _riccati_step(w: Workspace) -> None:
    for k in range(len(w.hessian)):
        w.hessian[k] = 0.0
    _add_curvature(w, False)
    _sweep_back(w)
    _propagate(w)


@inner
def _sweep_back(w: Workspace) -> None:
    """The control law that minimises the stages' `hessian` and `total`."""
    size, length = w.size, w.to_go.shape[1]
    for k in range(length):
        w.to_go[(w.horizon + 1) % 2, k] = 0.0
    for t in range(w.horizon, -1, -1):
        stage = (
            w.backward_constants,
            at(w.slopes, t * w.slopes.shape[1]),
            at(w.live, t * w.m),
            at(w.hessian, t * size * size),
            at(w.total, t * size),
        )
        law = (at(w.gain, t * w.gain.shape[1]), at(w.move, t * w.m))
        call(w.backward, (*stage, w.q_value, at(w.to_go, (t + 1) % 2 * length), at(w.to_go, t % 2 * length), *law))


@inner
def _propagate(w: Workspace) -> None:
    """Run the control law du = gain ds + move through the linearised dynamics."""
    ns = w.n + w.m
    for i in range(ns):
        w.ds[0, i] = 0.0
    for t in range(w.horizon + 1):
        row = w.static_rows + t * w.pieces
        stage = (at(w.slopes, t * w.slopes.shape[1]), at(w.live, t * w.m), at(w.coefficient, w.row_start[row]))
        law = (at(w.gain, t * w.gain.shape[1]), at(w.move, t * w.m), at(w.ds, t % 2 * ns))
        call(
            w.forward,
            (
                w.forward_constants,
                *stage,
                *law,
                at(w.direction, t * w.size),
                at(w.ds, (t + 1) % 2 * ns),
                at(w.change, row),
            ),
        )


@inner
def _add_curvature(w: Workspace, dense: bool) -> None:
    """Add the quadratic, and for each group stiffness * sum over its active set of (c - mean c)(c - mean c)'.

    The mean counts only in a saturated group, whose multipliers have a fixed sum.
    """
    size = w.size

    def add(a: int, b: int, stage: int, value: float) -> None:
        if dense:
            for k in range(w.basis.shape[1]):
                w.image[a, k] += value * w.basis[b, k]
        else:
            w.hessian[a * size + b - stage * size] += value

    for k in range(len(w.q_value)):
        add(w.q_row[k], w.q_column[k], int(w.q_row[k] // np.uint32(size)), w.q_value[k])
    for t in range(w.horizon + 1 if w.state[0].curved else 0):
        for k in range(len(w.second_row)):
            a, b = t * size + w.second_row[k], t * size + w.second_column[k]
            add(a, b, t, w.second[t, k])
            if a != b:
                add(b, a, t, w.second[t, k])
    for g in range(len(w.count)):
        if w.count[g] <= w.saturated[g]:
            continue
        for i in range(w.group_start[g], w.group_start[g + 1]):
            for j in range(w.group_start[g], w.group_start[g + 1]):
                if w.active[i] and w.active[j] and (i == j or w.saturated[g]):
                    factor = w.stiffness[g] * ((i == j) - w.saturated[g] / w.count[g])
                    for a in range(w.row_start[i], w.row_start[i + 1]):
                        for b in range(w.row_start[j], w.row_start[j + 1]):
                            add(w.column[a], w.column[b], w.stage_of[g], factor * w.coefficient[a] * w.coefficient[b])


@inner
def _set_basis_gains(w: Workspace) -> None:
    """Zero, or for an unstable model the LQ gains of the damping alone, under which the basis stays bounded."""
    if w.stabiliser.size and not w.state[0].has_basis:
        w.hessian.fill(0.0)
        for k in range(w.damped):
            if not len(w.slot) <= k < w.free:
                w.hessian[w.q_row[k] * w.size + w.q_row[k] % w.size] = w.q_value[k]
        _sweep_back(w)
        for t in range(len(w.gain)):
            for k in range(w.gain.shape[1]):
                w.stabiliser[t, k] = w.gain[t, k]
    for t in range(len(w.gain)):
        for k in range(w.gain.shape[1]):
            w.gain[t, k] = w.stabiliser[t, k] if w.stabiliser.size else 0.0


@inner
def _condensed_step(w: Workspace) -> None:
    free, inputs, staged = w.free, len(w.slot), (w.horizon + 1) * w.size
    _set_basis_gains(w)
    if not w.state[0].has_basis:
        w.move.fill(0.0)
        for k in range(inputs):
            w.move[w.slot[k]] = 1.0
            _propagate(w)
            w.move[w.slot[k]] = 0.0
            for a in range(staged):
                w.basis[a, k] = w.direction[a]
        for k in range(free - inputs):
            w.basis[staged + k, inputs + k] = 1.0
        w.state[0].has_basis = True
    w.move.fill(0.0)
    w.image.fill(0.0)
    w.dense.fill(0.0)
    w.reduced.fill(0.0)
    _add_curvature(w, True)
    for a in range(len(w.basis)):
        curved = False
        for k in range(w.free):
            curved |= w.image[a, k] != 0.0
            w.reduced[k] -= w.basis[a, k] * w.total[a]
        for i in range(w.free if curved else 0):
            entry = w.basis[a, i]
            if entry != 0.0:
                for k in range(w.free):
                    w.dense[i, k] += entry * w.image[a, k]
    for k in range(free):  # Else rounding beside a stiff group could make the matrix indefinite.
        w.dense[k, k] *= 1.0 + 1e-15 * free
    solve_positive(w.dense, w.reduced)
    for k in range(inputs):
        w.move[w.slot[k]] = w.reduced[k]
    for k in range(free - inputs):
        w.direction[staged + k] = w.reduced[inputs + k]
    _propagate(w)
