"""The outer loop: linearise, solve a QP that knows the kinks, step, and at the end check the ties.

A max term of positive weight is a convex ridge, and the QP has it as such: it stays on the ridge or pays to cross
it, so one step can pass through many regions. Where that model fails, ties become walls and each is crossed only
when its multipliers say so, which is exact.
"""

from typing import Any

import numpy as np

from mpcc_hybrid.control.sqp.qp import solve_qp
from mpcc_hybrid.control.sqp.regions import NO_PIECE, follow, overloaded, seed, switch, tied_piece
from mpcc_hybrid.control.sqp.support import clear
from mpcc_hybrid.control.sqp.trajectory import accept, all_finite, linearise, penalised, roll_out, run_costate
from mpcc_hybrid.control.sqp.workspace import CLIPPED, FIXED, SOFT, inner
from mpcc_hybrid.symbolic.machine import at, call, kernel

RUNNING, CERTIFIED, STATIONARY, STALLED, DIVERGED, BAD_INPUT = range(6)
FEASIBLE = 1e-7
"""A hard constraint holds if it is violated by no more than this share of its group's length."""

STATE = np.dtype(
    [(name, np.float64) for name in ("objective", "violation", "best_objective", "tolerance", "cost", "unit")]
    + [(name, np.float64) for name in ("damping", "least_damping", "predicted", "gap", "enough", "force_noise")]
    + [(name, np.int64) for name in ("iterations", "newton_steps", "visits", "retries")]
    + [(name, np.bool_) for name in ("check_only", "walls", "feedback", "has_basis")],
    align=True,
)
_MOST_DAMPING = 1e3


@kernel
def solve(w: Any, iterations: int, tolerance: float, check_only: bool) -> int:
    """Start from the guess at the end of `given`, and iterate. Returns why it stopped."""
    if not all_finite(w.given[1:]):
        return BAD_INPUT
    state = w.state[0]
    state.tolerance, state.check_only = tolerance, check_only
    load_data(w)
    if not evaluate(w):
        return DIVERGED
    _set_scales(w)
    state.iterations = state.newton_steps = state.visits = state.retries = 0
    state.best_objective, state.walls, state.damping = np.inf, state.check_only, state.least_damping
    accept(w, state.cost)
    _keep_if_best(w)
    seed(w, 0, w.static_groups)
    return resume(w, iterations)


@kernel
def load_data(w: Any) -> None:
    """The quadratic, the static rows and their caps, from what is given and the Params."""
    call(w.data, (w.given, w.parameters, at(w.q_value, len(w.reduced)), w.coefficient, w.constant, w.cap))


@kernel
def evaluate(w: Any) -> bool:
    """Make the guess the plan, with empty supports. False if its simulation is not finite."""
    z, given, q_row, extras, inputs = w.z, w.given, w.q_row, w.extras, w.horizon * w.m
    z.fill(0.0)
    w.dz.fill(0.0)
    for k in range(len(w.reduced)):
        z[q_row[k]] = given[len(given) - inputs + k] if k < inputs else extras[k - inputs]
    for i in range(w.n):
        z[i] = given[w.x0_at + i]
    w.inside.fill(False)
    w.multiplier.fill(0.0)
    w.count.fill(0)
    w.saturated.fill(0)
    # No trace of the last solve, so that the same call gives the same plan.
    mode, selected, group_start = w.mode, w.selected, w.group_start
    for g in range(w.static_groups, len(mode)):
        selected[mode[g]], selected[group_start[g]], mode[g] = 0.0, 1.0, group_start[g]
    cost = roll_out(w, 0.0, False)
    accept(w, cost)
    follow(w)
    return np.isfinite(cost)


@kernel
def resume(w: Any, iterations: int) -> int:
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
            return STALLED
        if state.predicted + state.gap <= state.enough:
            stop = _at_rest(w)
        else:
            stop = STALLED if state.check_only else _step(w)
        if stop != RUNNING:
            return stop
    return RUNNING


@inner
def _set_scales(w: Any) -> None:
    """The size of the cost and of each group, which make every tolerance independent of the user's units."""
    state, scale, cap, length, kind = w.state[0], w.scale, w.cap, w.length, w.kind
    group_start, row_start, column, coefficient = w.group_start, w.row_start, w.column, w.coefficient
    q_row, q_column, q_value, gradient, penalty = w.q_row, w.q_column, w.q_value, w.gradient, w.penalty
    curved = steep = soft = 0.0
    softest = np.inf
    for k in range(len(w.reduced), len(q_value)):
        curved = max(curved, q_value[k] * scale[q_row[k]] * scale[q_column[k]])
    for a in range(len(scale)):
        steep = max(steep, abs(gradient[a]) * scale[a])
    for g in range(w.static_groups):
        longest = 0.0
        for k in range(row_start[group_start[g]], row_start[group_start[g + 1]]):
            longest = max(longest, abs(coefficient[k]) * scale[column[k]])
        length[g] = longest if longest > 0.0 else 1.0
        if kind[g] == SOFT and cap[g] * longest > 0.0:
            soft, softest = max(soft, cap[g] * longest), min(softest, cap[g] * longest)
    state.unit = curved if curved > 0.0 else max(steep, min(soft, 100 * softest)) or 1.0
    state.least_damping = 1e-9 if curved > 0.0 else 1e-5
    state.force_noise = (1e-6 if state.check_only else 1e-8) * state.unit
    for g in range(w.static_groups):
        if kind[g] == FIXED:
            cap[g] = 0.0
        elif kind[g] != SOFT:
            cap[g] = (1e6 * max(state.unit, steep) + 1e3 * soft) / length[g] * (1e9 if kind[g] == CLIPPED else 1.0)
        penalty[g] = min(cap[g], 10 * state.unit / length[g])


@inner
def _set_caps(w: Any) -> None:
    """Give the QP its damping, and each max term its cap: its weight if it is a ridge, none if it is a wall."""
    state, cap, weight, penalty, count, length = w.state[0], w.cap, w.weight, w.penalty, w.count, w.length
    q_value, q_row, scale = w.q_value, w.q_row, w.scale
    for k in range(len(w.reduced)):
        q_value[k] = state.damping * state.unit / scale[q_row[k]] ** 2
    if w.terms:
        run_costate(w)
    for g in range(w.static_groups, len(cap)):
        cap[g] = penalty[g] = weight[g] if weight[g] * length[g] > state.force_noise else 0.0
        if state.walls and tied_piece(w, g) != NO_PIECE:
            cap[g] = np.inf
        if count[g] and cap[g] == 0.0:
            clear(w, g)


@inner
def _step(w: Any) -> int:
    """Backtrack along the QP's step until the merit falls."""
    state = w.state[0]
    merit, length = state.cost + penalised(w, w.value, w.penalty), 1.0
    while length * state.predicted > 0.1 * state.enough and length > 1e-4:
        cost = roll_out(w, length, state.feedback)
        fall = merit - cost - penalised(w, w.trial_value, w.penalty)
        if fall > 0.05 * length * state.predicted:
            accept(w, cost)
            follow(w)
            _keep_if_best(w)
            state.retries = 0
            if fall > 10 * state.enough:
                state.visits = 0
            if length == 1.0:
                state.damping = max(state.damping * 0.1, state.least_damping)
            elif not w.affine:
                state.damping = min(max(state.damping, 1e-4) / length, _MOST_DAMPING)
            return RUNNING
        length *= 0.5
    if w.terms and not state.walls:
        state.walls = True
    elif state.damping < _MOST_DAMPING and state.predicted > 10 * state.enough:
        state.damping = min(max(state.damping, 1e-4) * 100, _MOST_DAMPING)
    else:
        return STALLED
    return RUNNING


@inner
def _at_rest(w: Any) -> int:
    """The plan solves its own QP. Stop, unless crossing a kink that it lies on may pay."""
    state = w.state[0]
    if w.affine and state.damping > state.least_damping and state.retries == 0:
        state.damping, state.retries = state.least_damping, 1
        return RUNNING
    if w.terms:
        run_costate(w)
        waiting = overloaded(w)
        if waiting:
            state.walls = True
            return RUNNING if not state.check_only and switch(w, waiting) else STATIONARY
    return CERTIFIED


@inner
def _keep_if_best(w: Any) -> None:
    state, best, z = w.state[0], w.best, w.z
    if state.violation <= FEASIBLE and state.objective < state.best_objective:
        state.best_objective = state.objective
        for a in range(len(z)):
            best[a] = z[a]
