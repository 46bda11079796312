"""From a solved QP to a better plan: the line search, its corrections, and the damping that they set."""

import numpy as np

from mpcc_hybrid.control.core.qp import restart_on_active_set, step_on_active_set
from mpcc_hybrid.control.core.regions import follow
from mpcc_hybrid.control.core.timing import is_late
from mpcc_hybrid.control.core.trajectory import accept, linearise, penalised, roll_out, run_costate
from mpcc_hybrid.control.core.workspace import CLIPPED, FAILED, FEASIBLE, RUNNING, STALLED, Workspace
from mpcc_hybrid.symbolic.jit.shared import inner

_MOST_DAMPING = 1e5
_CURVED_TRIES = 3
_FAR = 20  # iterations, after which only the damping can be holding a convex problem back
_SHARES = (1.0, 0.7, 0.5, 0.3, 0.15, 0.05, 0.01)


@inner
def take_step(w: Workspace) -> int:
    """Backtrack along the QP's step until the merit falls."""
    state = w.state[0]
    length = 1.0
    while length * state.predicted > 0.1 * state.enough and length > 1e-4:
        fall = try_step(w, length, state.feedback, 0.05 * length * state.predicted)
        if not fall and length == 1.0 and not w.affine:
            fall = _try_corrected(w)
        if fall:
            # The QP lacks the curvature of a smooth model. Damping stands in for it where steps overshoot.
            if w.affine and not w.terms and state.iterations >= _FAR and state.damping == state.least_damping:
                state.easing = max(0.5 * state.easing, 1e-3)
            if length == 1.0 and (w.affine or fall > 0.75 * state.predicted):
                state.damping = max(state.damping * 0.2, state.least_damping)
            elif not w.affine and (length < 1.0 or fall < 0.5 * state.predicted):
                state.damping = min(2 * max(state.damping, 1e-3) / length, _MOST_DAMPING)
            return RUNNING
        if is_late(w):
            return RUNNING
        length *= 0.5
    if w.terms and not state.hard_ties:
        state.hard_ties = True
    elif state.damping < _MOST_DAMPING and state.predicted + state.gap > 10 * state.enough:
        state.damping = min(max(state.damping, 1e-4) * 100, _MOST_DAMPING)
    else:  # rounding, unless the QP still promises much
        return STALLED if state.predicted + state.gap <= 1e-4 * (abs(state.objective) + state.unit) else FAILED
    return RUNNING


@inner
def _try_corrected(w: Workspace) -> float:
    """Try the whole step again, moved back to the active constraints that the model's curvature took it off."""
    state, active = w.state[0], False
    for g in range(w.static_groups):
        if w.kind[g] != CLIPPED and w.count[g] > w.saturated[g]:
            active = True
            for row in range(w.group_start[g], w.group_start[g + 1]):
                w.level[row] = w.trial_value[row]
    if not active:
        return 0.0
    step_on_active_set(w)
    fall = try_step(w, 1.0, state.feedback, 0.05 * state.predicted)
    for a in range(len(w.dz)):
        w.dz[a] -= w.direction[a]
    return fall


@inner
def curved_step(w: Workspace) -> None:
    """After a step of the QP, one more that knows the curvature of a smooth model, if that lowers the merit.

    Without it, steps creep where the cost stays large or a constraint pulls hard. It need not be convex, so it stays
    out of the QP: this is a Newton step on the active sets that the QP found, with a damping of its own.
    """
    state = w.state[0]
    state.curved = True
    linearise(w)
    if w.second_order:
        run_costate(w)
    for attempt in range(2 * _CURVED_TRIES):
        if is_late(w):
            break
        corrected = attempt % 2
        if corrected:
            w.dz.fill(0.0)
            for row in range(w.static_rows):
                w.level[row] = w.trial_value[row] - w.change[row]
        else:
            damp(w, state.curved_damping)
            restart_on_active_set(w)
        step_on_active_set(w)
        if try_step(w, 1.0, state.feedback, 0.0):
            state.curved_damping = max(0.1 * state.curved_damping, state.least_damping)
            break
        if corrected:
            state.curved_damping = min(10 * max(state.curved_damping, 1e-5), _MOST_DAMPING)
    state.curved = False


@inner
def set_resolution(w: Workspace) -> None:
    state = w.state[0]
    size = abs(state.objective)
    rounding = 1e-14 * (size + np.sqrt(size * state.unit) + state.lightest)
    state.enough = state.resolution = state.tolerance * min(size, state.unit * w.horizon) + rounding


@inner
def try_unfinished(w: Workspace, feedback: bool) -> None:
    """At the deadline: try as much of the step as its own rows say is best, and then the rest of it."""
    slope = bend = length = least = 0.0
    for k in range(len(w.gradient_at)):
        slope += w.gradient[w.gradient_at[k]] * w.dz[w.gradient_at[k]]
    for k in range(w.damped, len(w.q_value)):
        bend += w.q_value[k] * w.dz[w.q_row[k]] * w.dz[w.q_column[k]]
    if slope == 0.0 and bend == 0.0:
        return
    for share in _SHARES:
        merit = share * (slope + 0.5 * share * bend)
        for row in range(w.static_rows):
            if max(w.value[row], w.level[row]) > 0.0 and w.kind[w.group_of[row]] != CLIPPED:
                there = w.value[row] + share * (w.level[row] - w.value[row])
                merit += w.cap[w.group_of[row]] * (max(there, 0.0) - max(w.value[row], 0.0))
        if merit < least:
            length, least = share, merit
    if not (length > 0.0 and try_step(w, length, feedback, 0.0)):
        length = 0.0
    if length < 1.0:
        try_step(w, 1.0 - length, feedback, 0.0)


@inner
def damp(w: Workspace, damping: float) -> None:
    for k in range(w.damped):
        c = w.channel[w.q_row[k]]
        w.q_value[k] = w.state[0].easing * max(damping, w.floor[c]) / w.mobility[c]


@inner
def try_step(w: Workspace, length: float, feedback: bool, least: float) -> float:
    """Take this share of `dz` if the merit falls by more than `least`. Returns that fall, or 0 if it is not taken."""
    state = w.state[0]
    cost = roll_out(w, length, feedback)
    fall = state.cost + penalised(w, w.value, w.penalty) - cost - penalised(w, w.trial_value, w.penalty)
    if not fall > least:
        return 0.0
    accept(w, cost)
    follow(w)
    keep_if_best(w)
    state.undamped = False
    if fall > 10 * state.enough:
        state.visits = 0
    return max(fall, 1e-300)


@inner
def keep_if_best(w: Workspace) -> None:
    state = w.state[0]
    if state.violation <= FEASIBLE and state.objective < state.best_objective:
        state.best_objective = state.objective
        for a in range(len(w.z)):
            w.best[a] = w.z[a]
