"""A linear time-invariant problem with a strictly convex cost: factorised once, and then solved by its active set.

The basis is made orthonormal in the metric of the cost, which leaves a projection for `working_set`. The plan is
checked on a simulation of the model, by its duality gap. What fails that check goes on to the general iterations.
"""

import numpy as np

from mpcc_hybrid.control.core.condensing import (
    add_quadratic,
    build_basis,
    clear_image,
    descent,
    factorise_hessian,
    is_due,
)
from mpcc_hybrid.control.core.dual import solve_dual
from mpcc_hybrid.control.core.newton import set_basis_gains
from mpcc_hybrid.control.core.qp import leave_room
from mpcc_hybrid.control.core.scaling import rescale
from mpcc_hybrid.control.core.steps import damp, keep_if_best, set_resolution, try_unfinished
from mpcc_hybrid.control.core.timing import is_late
from mpcc_hybrid.control.core.trajectory import accept, excess_of, roll_out
from mpcc_hybrid.control.core.working_set import OUT, SATURATED, WORKING, first_nonzero, forget
from mpcc_hybrid.control.core.workspace import FEASIBLE, FIXED, SOFT, Workspace
from mpcc_hybrid.symbolic.jit.cholesky import PANEL, solve_lower
from mpcc_hybrid.symbolic.jit.machine import at
from mpcc_hybrid.symbolic.jit.shared import inner
from mpcc_hybrid.symbolic.jit.vectors import dot

_TOLERANCES = (1e-11, 1e-13, 1e-13)  # of a row, as a share of its length, in each round of refinement
_LEAST_PIVOT = 1e-11  # as a share of its diagonal


@inner
def solve_invariant(w: Workspace) -> bool:
    """Whether the plan is now the optimum."""
    state = w.state[0]
    if w.unstable:
        damp(w, 0.0)
        set_basis_gains(w)
    if not _factorised(w) or is_late(w):
        return False
    _take_up_caps(w)
    _linear_term(w)
    for tolerance in _TOLERANCES:
        if state.late or state.iterations == state.max_iterations:
            return False
        state.iterations += 1
        solved = solve_dual(w, tolerance)
        if state.late:  # Within the limits of the inputs, the dual iterate may be of use. Its working set stays.
            try_unfinished(w, w.unstable != 0)
            return False
        if not solved:
            break
        for row in range(w.static_rows):
            w.active[row] = w.standing[row] == WORKING
        cost = roll_out(w, 1.0, w.unstable != 0)
        w.active.fill(False)
        if not np.isfinite(cost):
            break
        accept(w, cost)
        if rescale(w, False):
            _take_up_caps(w)
        keep_if_best(w)
        _linear_term(w)
        if not state.late and _is_optimal(w):
            return True
    if not state.late:
        forget(w)
    return False


@inner
def _factorised(w: Workspace) -> bool:
    """Make the basis orthonormal, unless that has been done for these weights. False if it is not, or cannot be."""
    state, changed = w.state[0], False
    for k in range(len(w.factorised_for)):
        changed |= w.factorised_for[k] != w.numbers[k]
        w.factorised_for[k] = w.numbers[k]
    if changed:
        state.pieces_done, state.factorised, state.singular = 0, False, False
    if state.factorised or state.singular:
        return state.factorised
    forget(w)
    state.piece, state.has_basis = 0, False
    build_basis(w)
    clear_image(w)
    add_quadratic(w, w.damped)
    factorise_hessian(w, -_LEAST_PIVOT)
    for k in range(0 if state.late else w.free):
        state.singular |= w.least[k] == 0.0
    for row in range(0 if state.singular else len(w.begins)):
        if is_due(w):
            first = w.begins[row]
            while first < w.free and w.basis[row, first] == 0.0:
                first += 1
            solve_lower(at(w.dense, 0), w.dense.shape[1], first, w.free, at(w.basis, row * w.wide))
            w.nonzero_from[row] = first // PANEL * PANEL if first < w.free else w.wide
    state.factorised = state.has_basis = not (state.late or state.singular)
    return state.factorised


@inner
def _take_up_caps(w: Workspace) -> None:
    """They change from one solve to the next."""
    for row in range(w.static_rows):
        if w.standing[row] == OUT:
            w.dual[row] = 0.0
        else:
            cap = w.cap[w.group_of[row]]
            w.dual[row] = cap if w.standing[row] == SATURATED else max(0.0, min(w.dual[row], cap))
            if w.standing[row] == SATURATED and not np.isfinite(w.value[row]):
                w.standing[row], w.dual[row] = OUT, 0.0


@inner
def _linear_term(w: Workspace) -> None:
    """The QP about the plan: its rows in `kept`, and in `reduced` the step that the present multipliers give."""
    for k in range(len(w.used)):
        w.total[w.used[k]] = w.gradient[w.used[k]]
    for row in range(w.static_rows):
        w.kept[row] = w.value[row]
        if w.standing[row] != OUT:
            for k in range(w.row_start[row], w.row_start[row + 1]):
                w.total[w.column[k]] += w.dual[row] * w.coefficient[k]
    leave_room(w, w.kept)
    descent(w, w.total)


@inner
def _is_optimal(w: Workspace) -> bool:
    """Whether the hard rows hold where any input can move them, and the duality gap is within the tolerance."""
    state = w.state[0]
    set_resolution(w)
    gap = 0.5 * dot(at(w.reduced, 0), at(w.reduced, 0), w.free)
    for g in range(w.static_groups):
        excess, force, work = excess_of(w, w.value, g), 0.0, 0.0
        for row in range(w.group_start[g], w.group_start[g + 1]):
            if w.standing[row] != OUT:
                force, work = force + w.dual[row], work + w.dual[row] * w.kept[row]
        if (excess == 0.0 and force == 0.0) or w.kind[g] == FIXED:
            continue
        if w.kind[g] == SOFT:
            if force > w.cap[g] * (1 + 1e-12):
                return False
            gap += abs(force * excess - work) + 0.01 * (w.cap[g] - force) * max(excess - 1e-13 * w.length[g], 0.0)
        elif excess > 0.1 * FEASIBLE * w.length[g] and first_nonzero(w, w.group_start[g]) < w.wide:
            return False
        else:
            gap += abs(work)
        gap -= 1e-15 * force * w.length[g]
    return gap <= state.resolution
