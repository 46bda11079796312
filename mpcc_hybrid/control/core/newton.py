"""The Newton step of the QP at a given active set.

It is a Riccati recursion, linear in the horizon. The system is condensed and dense while a term couples distant
stages, with extra variables, and where that is cheaper, as with long dead times or few blocks.
"""

import numpy as np

from mpcc_hybrid.control.core.condensing import (
    add_quadratic,
    add_to_image,
    build_basis,
    clear_image,
    descent,
    expand,
    factorise_hessian,
)
from mpcc_hybrid.control.core.sweeps import add_to_stage, sweep_back, sweep_forward
from mpcc_hybrid.control.core.timing import is_late
from mpcc_hybrid.control.core.working_set import forget
from mpcc_hybrid.control.core.workspace import Workspace
from mpcc_hybrid.symbolic.jit.cholesky import solve_lower, solve_upper
from mpcc_hybrid.symbolic.jit.machine import at
from mpcc_hybrid.symbolic.jit.shared import inner


@inner
def newton_step(w: Workspace) -> bool:
    """From the gradient `total`: the step `direction` and its `change` of each row. True if it has feedback gains.

    If it runs out of time, the step is zero.
    """
    dense = w.coupled != 0
    for g in range(w.static_groups if w.basis.size else 0):
        dense |= w.stage_of[g] < 0 and (w.count[g] > w.saturated[g] or w.state[0].interior)
    if dense:
        _condensed_step(w)
    else:
        w.hessian.fill(0.0)
        for k in range(len(w.q_value)):
            add_to_stage(w, w.q_stage[k], w.q_row[k], w.q_column[k], w.q_value[k])
        _add_curvature(w, False)
        sweep_back(w)
        sweep_forward(w)
    if w.state[0].late:
        w.direction.fill(0.0)
        w.change.fill(0.0)
        return dense and w.stabiliser.size > 0
    for row in range(w.static_rows if w.forward and not dense else len(w.change)):
        total = 0.0
        for k in range(w.row_start[row], w.row_start[row + 1]):
            total += w.coefficient[k] * w.direction[w.column[k]]
        w.change[row] = total
    return not dense or w.stabiliser.size > 0


@inner
def bend_along(w: Workspace) -> float:
    """The quadratic's Hessian times the step, into `bend`. Returns its second derivative along the step."""
    for a in range(len(w.bend)):
        w.bend[a] = 0.0
    total = 0.0
    for k in range(len(w.q_value)):
        term = w.q_value[k] * w.direction[w.q_column[k]]
        w.bend[w.q_row[k]] += term
        total += term * w.direction[w.q_row[k]]
    return total


@inner
def move_along(w: Workspace, length: float) -> None:
    """Take this share of the step, after `bend_along`."""
    for a in range(len(w.dz)):
        w.dz[a] += length * w.direction[a]
        w.pull[a] += length * w.bend[a]
    for row in range(len(w.level)):
        w.level[row] += length * w.change[row]


@inner
def _add(w: Workspace, dense: bool, t: int, a: int, b: int, value: float) -> None:
    if dense:
        add_to_image(w, a, b, value)
    else:
        add_to_stage(w, t, a, b, value)


@inner
def _add_curvature(w: Workspace, dense: bool) -> None:
    """That of the model, and for each group stiffness * sum over its active set of (c - mean c)(c - mean c)'.

    The mean counts only in a saturated group, whose multipliers have a fixed sum.
    """
    for t in range(w.horizon + 1 if w.state[0].curved else 0):
        for k in range(len(w.second_row)):
            a, b = t * w.size + w.second_row[k], t * w.size + w.second_column[k]
            _add(w, dense, t, a, b, w.second[t, k])
            if a != b:
                _add(w, dense, t, b, a, w.second[t, k])
    for g in range(len(w.count)):
        if dense and g % 256 == 255 and is_late(w):
            return
        if w.state[0].interior and w.cap[g] > 0.0:
            _add_barrier(w, dense, g)
        if w.count[g] <= w.saturated[g]:
            continue
        for i in range(w.group_start[g], w.group_start[g + 1]):
            for j in range(w.group_start[g], w.group_start[g + 1]):
                if w.active[i] and w.active[j] and (i == j or w.saturated[g]):
                    factor = w.stiffness[g] * ((i == j) - w.saturated[g] / w.count[g])
                    _add_product(w, dense, w.stage_of[g], i, j, factor)


@inner
def _add_barrier(w: Workspace, dense: bool, g: int) -> None:
    """diag(d) - d d' / sum(d), for the weights d of `interior`. The sum has the group's own weight too."""
    for i in range(w.group_start[g], w.group_start[g + 1]):
        others = w.stiffness[g]
        for j in range(w.group_start[g], w.group_start[g + 1]):
            others += w.centre[j] if j != i else 0.0
        share = w.centre[i] / (others + w.centre[i])
        for j in range(w.group_start[g], w.group_start[g + 1] if share > 0.0 else 0):
            _add_product(w, dense, w.stage_of[g], i, j, share * (others if j == i else -w.centre[j]))


@inner
def _add_product(w: Workspace, dense: bool, t: int, i: int, j: int, factor: float) -> None:
    """Of the rows i and j."""
    for a in range(w.row_start[i], w.row_start[i + 1]):
        for b in range(w.row_start[j], w.row_start[j + 1]):
            _add(w, dense, t, w.column[a], w.column[b], factor * w.coefficient[a] * w.coefficient[b])


@inner
def set_basis_gains(w: Workspace) -> None:
    """For an unstable model, put into `gain` the LQ gains of the typical sizes, under which the basis stays bounded."""
    state = w.state[0]
    if w.stabiliser.size and not state.has_stabiliser:
        w.hessian.fill(0.0)
        weight = 1.0  # The damping is the least pivot, so it must be no more than this.
        for k in range(w.m):
            weight = max(weight, w.q_value[k] * w.typical[w.n + w.p + k] ** 2)
        for k in range(w.damped):
            if not len(w.slot) <= k < w.free:
                add_to_stage(w, w.q_stage[k], w.q_row[k], w.q_row[k], weight / w.typical[w.channel[w.q_row[k]]] ** 2)
        sweep_back(w)
        state.has_stabiliser = not state.late
        for t in range(len(w.gain)):
            for k in range(w.gain.shape[1]):
                w.stabiliser[t, k] = w.gain[t, k]
    for t in range(len(w.stabiliser)):
        for k in range(w.gain.shape[1]):
            w.gain[t, k] = w.stabiliser[t, k]


@inner
def _condensed_step(w: Workspace) -> None:
    """Any basis serves, also one that `invariant` has made orthonormal. Its working set is lost."""
    state, pitch = w.state[0], w.dense.shape[1]
    state.piece = state.pieces_done = 0
    forget(w)
    if len(w.factorised_for) and not (state.factorised or state.singular):
        w.factorised_for[0] = np.nan  # and so is a factorisation that was under way
    set_basis_gains(w)
    if not state.has_basis:
        for row in range(len(w.begins)):
            w.nonzero_from[row] = w.begins[row]
        build_basis(w)
        state.has_basis = not state.late
    clear_image(w)
    add_quadratic(w, 0)
    _add_curvature(w, True)
    factorise_hessian(w, 1e-15)
    state.pieces_done = 0
    if not state.late:
        descent(w, w.total)
        solve_lower(at(w.dense, 0), pitch, 0, w.free, at(w.reduced, 0))
        solve_upper(at(w.dense, 0), pitch, w.free, at(w.reduced, 0))
        expand(w, w.direction)
