"""The outer loop: linearise, solve a QP that knows the kinks, step, and at the end check the ties.

A max term of positive weight is a convex ridge, and the QP has it as such: it stays on the ridge or pays to cross
it, so one step can pass through many regions. Where that model fails, ties become walls and each is crossed only
when its multipliers say so, which is exact.
"""

import numpy as np

from mpcc_hybrid.control.core.active_set import clear
from mpcc_hybrid.control.core.escape import aim_across, rate_pieces
from mpcc_hybrid.control.core.qp import solve_qp
from mpcc_hybrid.control.core.regions import NO_PIECE, follow, overloaded, seed, switch, tied_piece
from mpcc_hybrid.control.core.steps import curved_step, damp, keep_if_best, take_step, try_step
from mpcc_hybrid.control.core.trajectory import accept, all_finite, linearise, roll_out, run_costate
from mpcc_hybrid.control.core.workspace import (
    BAD_INPUT,
    CERTIFIED,
    CLIPPED,
    DIVERGED,
    FAILED,
    FIXED,
    RUNNING,
    SOFT,
    STALLED,
    STATIONARY,
    Workspace,
)
from mpcc_hybrid.symbolic.jit.machine import at, call
from mpcc_hybrid.symbolic.jit.shared import inlined, inner

_ESCAPES = 6
_CREEPING = 3  # the iteration from which the curvature of the model is worth its cost


@inlined
def begin(w: Workspace, tolerance: float, check_only: bool) -> int:
    """Start from the guess at the end of `given`."""
    if not all_finite(w.given[1:]):
        return BAD_INPUT
    state = w.state[0]
    state.tolerance, state.check_only = tolerance, check_only
    load_data(w)
    if not evaluate(w):
        return DIVERGED
    _set_scales(w)
    state.iterations = state.visits = 0
    state.undamped, state.curved_damping = False, 1e-4
    state.best_objective, state.walls, state.damping = np.inf, state.check_only, state.least_damping
    accept(w, state.cost)
    keep_if_best(w)
    seed(w, 0, w.static_groups)
    return RUNNING


@inner
def load_data(w: Workspace) -> None:
    """The quadratic, the static rows and their caps, from what is given and the Params."""
    call(w.data, (w.given, w.parameters, at(w.q_value, w.free), w.coefficient, w.constant, w.cap))


@inner
def evaluate(w: Workspace) -> bool:
    """Make the guess the plan, with empty supports. False if its simulation is not finite."""
    inputs = w.horizon * w.m
    w.z.fill(0.0)
    w.dz.fill(0.0)
    for k in range(w.free):
        w.z[w.q_row[k]] = w.given[len(w.given) - inputs + k] if k < inputs else w.extras[k - inputs]
    for i in range(w.n):
        w.z[i] = w.given[w.x0_at + i]
    w.inside.fill(False)
    w.multiplier.fill(0.0)
    w.count.fill(0)
    w.saturated.fill(0)
    # No trace of the last solve, so that the same call gives the same plan.
    for g in range(w.static_groups, len(w.mode)):
        w.selected[w.mode[g]], w.selected[w.group_start[g]], w.mode[g] = 0.0, 1.0, w.group_start[g]
    cost = roll_out(w, 0.0, False)
    accept(w, cost)
    follow(w)
    return np.isfinite(cost)


@inlined
def iterate(w: Workspace, iterations: int) -> int:
    """Go on for at most so many iterations."""
    state = w.state[0]
    for _ in range(iterations):
        state.iterations += 1
        size = abs(state.objective)
        state.enough = state.tolerance * min(size, state.unit * w.horizon) + 1e-14 * (state.unit + size)
        linearise(w)
        _set_caps(w)
        seed(w, 0, len(w.count))
        solve_qp(w)
        if not np.isfinite(state.predicted + state.gap):
            return FAILED
        if state.predicted + state.gap <= state.enough:
            stop = _at_rest(w)
        elif state.check_only:
            stop = STALLED
        else:
            stop = take_step(w)
            if stop == RUNNING and w.second_order and state.iterations >= _CREEPING:
                curved_step(w)
        if stop != RUNNING:
            return stop
    return RUNNING


@inner
def _set_scales(w: Workspace) -> None:
    """The size of the cost and of each group, which make every tolerance independent of the user's units."""
    state = w.state[0]
    curved = steep = soft = 0.0
    softest = np.inf
    for k in range(w.free, len(w.q_value)):
        curved = max(curved, w.q_value[k] * w.scale[w.q_row[k]] * w.scale[w.q_column[k]])
    for a in range(len(w.scale)):
        steep = max(steep, abs(w.gradient[a]) * w.scale[a])
    for g in range(w.static_groups):
        longest = 0.0
        for k in range(w.row_start[w.group_start[g]], w.row_start[w.group_start[g + 1]]):
            longest = max(longest, abs(w.coefficient[k]) * w.scale[w.column[k]])
        w.length[g] = longest if longest > 0.0 else 1.0
        if w.kind[g] == SOFT and w.cap[g] * longest > 0.0:
            soft, softest = max(soft, w.cap[g] * longest), min(softest, w.cap[g] * longest)
    state.unit = curved if curved > 0.0 else max(steep, min(soft, 100 * softest)) or 1.0
    state.least_damping = 1e-9 if curved > 0.0 else 1e-5
    state.force_noise = (1e-6 if state.check_only else 1e-8) * state.unit
    for g in range(w.static_groups):
        if w.kind[g] == FIXED:
            w.cap[g] = 0.0
        elif w.kind[g] != SOFT:
            w.cap[g] = (
                (1e6 * max(state.unit, steep) + 1e3 * soft) / w.length[g] * (1e9 if w.kind[g] == CLIPPED else 1.0)
            )
        w.penalty[g] = min(w.cap[g], 10 * state.unit / w.length[g])


@inner
def _set_caps(w: Workspace) -> None:
    """Give the QP its damping, and each max term its cap: its weight if it is a ridge, none if it is a wall."""
    state = w.state[0]
    damp(w, state.damping)
    if w.terms:
        run_costate(w)
    for g in range(w.static_groups, len(w.cap)):
        w.cap[g] = w.penalty[g] = w.weight[g] if w.weight[g] * w.length[g] > state.force_noise else 0.0
        if state.walls and tied_piece(w, g) != NO_PIECE:
            w.cap[g], w.saturated[g] = np.inf, 0
        if w.count[g] and w.cap[g] == 0.0:
            clear(w, g)


@inlined
def _at_rest(w: Workspace) -> int:
    """The plan solves its own QP. Stop, unless crossing a kink that it lies on may pay."""
    state = w.state[0]
    if w.affine and state.damping > state.least_damping and not state.undamped:
        state.damping, state.undamped = state.least_damping, True
        return RUNNING
    if w.terms:
        run_costate(w)
        waiting = overloaded(w)
        if waiting:
            state.walls = True
            return RUNNING if not state.check_only and switch(w, waiting) else STATIONARY
        if not state.check_only and _escaped(w):
            return RUNNING
    return CERTIFIED


@inlined
def _escaped(w: Workspace) -> bool:
    """Whether a step across a concave kink has led to a better plan."""
    state = w.state[0]
    rate_pieces(w)
    for _ in range(_ESCAPES):
        if not aim_across(w):
            break
        if try_step(w, 1.0, False, 100 * state.enough):
            state.walls = False
            return True
    return False
