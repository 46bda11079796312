"""The first plan of a solve."""

import numpy as np

from mpcc_hybrid.control.core.cusps import set_widths
from mpcc_hybrid.control.core.newton import newton_step
from mpcc_hybrid.control.core.regions import follow
from mpcc_hybrid.control.core.scaling import rescale
from mpcc_hybrid.control.core.smooth import linearise_program
from mpcc_hybrid.control.core.steps import keep_if_best
from mpcc_hybrid.control.core.trajectory import accept, linearise, roll_out
from mpcc_hybrid.control.core.workspace import BAD_INPUT, DIVERGED, RUNNING, Workspace
from mpcc_hybrid.symbolic.jit.clock import clock
from mpcc_hybrid.symbolic.jit.machine import at, call
from mpcc_hybrid.symbolic.jit.shared import Pointer, Positions, inner

# The growth of the state from the first stages to any other. A nonlinear model may fall into another basin long before.
_BLOWN_UP, _FALLEN = 1e3, 3.0


@inner
def begin(w: Workspace) -> int:
    """Start from the guess at the end of `step_data`."""
    state = w.state[0]
    state.hardness, state.force_noise = 1.0, 1e-6 if state.check_only else 1e-8
    state.easing = 1.0
    state.interior = state.interior_solved = state.curved = False
    load_data(w)
    given = True
    for k in range(w.x0_at, len(w.step_data)):
        given &= abs(w.step_data[k]) < np.inf
    for k in range(len(w.parameters)):
        given &= w.parameters[k] == w.parameters[k]
    if not given:
        return BAD_INPUT
    since = clock()
    evaluate(w)
    state.reserve = 4 * (clock() - since)
    if w.unstable and w.hessian.size and not state.check_only and _blown_up(w, _BLOWN_UP if w.affine else _FALLEN):
        _stabilise(w)
    if not np.isfinite(state.cost):
        return DIVERGED
    if w.program_slopes:
        linearise_program(w)
    rescale(w, True)
    follow(w)
    set_widths(w, 0)
    state.iterations = state.visits = state.refinements = 0
    state.stuck_at = state.within_reach = np.inf
    state.undamped, state.curved_damping = False, 1e-4
    state.best_objective, state.hard_ties, state.damping = np.inf, state.check_only, state.least_damping
    keep_if_best(w)
    return RUNNING


@inner
def load_data(w: Workspace) -> None:
    """The quadratic, the static rows and their caps, from the step's data and the Params."""
    call(w.data, (w.step_data, w.parameters, w.numbers))
    _look_up(w, at(w.q_value, w.damped), w.q_number)
    _look_up(w, at(w.coefficient, w.row_start[w.nonlinear_rows]), w.coefficient_number)
    _look_up(w, at(w.constant, 0), w.constant_number)
    _look_up(w, at(w.cap, 0), w.cap_number)


@inner
def _look_up(w: Workspace, target: Pointer, which: Positions) -> None:
    for k in range(len(which)):
        target[k] = w.numbers[which[k]]


@inner
def evaluate(w: Workspace) -> bool:
    """Make the guess the plan, with empty active sets. False if its simulation is not finite."""
    put_guess(w)
    w.active.fill(False)
    w.multiplier.fill(0.0)
    w.count.fill(0)
    w.saturated.fill(0)
    # No trace of the last solve, so that the same call gives the same plan.
    for g in range(w.static_groups, len(w.mode)):
        w.selected[w.mode[g]], w.selected[w.group_start[g]], w.mode[g] = 0.0, 1.0, w.group_start[g]
        w.length[g] = 0.0
    w.state[0].unlimited = False
    accept(w, roll_out(w, 0.0, False))
    follow(w)
    return np.isfinite(w.state[0].cost)


@inner
def put_guess(w: Workspace) -> None:
    guess, inputs = len(w.step_data) - w.horizon * w.m, len(w.slot)
    w.z.fill(0.0)
    w.dz.fill(0.0)
    for k in range(w.free):
        w.z[w.q_row[k]] = w.step_data[guess + w.slot[k]] if k < inputs else w.extras[k - inputs]
    for i in range(w.n):
        w.z[i] = w.step_data[w.x0_at + i]


@inner
def _blown_up(w: Workspace, growth: float) -> bool:
    """Whether the state in the last rollout has grown far beyond its size in the first stages."""
    early = late = 0.0
    for t in range(w.horizon + 1):
        for i in range(w.n):
            size = abs(w.trial[t * w.size + i] - w.middle[i]) / w.typical[i]
            if not size < np.inf:
                return True
            late = max(late, size)
        if t <= min(w.n, w.horizon // 2) or early == 0.0:
            early = late
    return late > growth * early


@inner
def _stabilise(w: Workspace) -> None:
    """Start from the inputs nearest to the guess that keep the state bounded, if need be beyond their limits.

    The step from a plan that has blown up to the optimum would be lost to rounding. LQ feedback about the first state
    gives some bounded plan, and one Newton step from that gives the nearest.
    """
    state = w.state[0]
    before = state.cost
    put_guess(w)
    for a in range(w.size, (w.horizon + 1) * w.size):
        if a % w.size < w.n:
            w.z[a] = w.z[a % w.size]
        elif a % w.size >= w.size - w.m:
            if w.live[a // w.size * w.m + a % w.size - w.size + w.m] == 0.0:
                w.z[a] = w.z[a - w.size]
        elif a % w.size >= w.n + w.p:
            w.z[a] = w.z[a - w.size + w.m]
    w.total.fill(0.0)
    set_widths(w, 0)
    linearise(w)
    w.q_value.fill(0.0)
    for k in range(w.damped):
        w.q_value[k] = 1.0 / w.typical[w.channel[w.q_row[k]]] ** 2
    newton_step(w)
    state.unlimited = True
    accept(w, roll_out(w, 0.0, True))
    for k in range(w.free, w.damped):
        w.q_value[k] *= 1e-6
    for k in range(len(w.slot)):
        a = w.q_row[k]
        w.total[a] = w.q_value[k] * (w.z[a] - w.step_data[len(w.step_data) - w.horizon * w.m + w.slot[k]])
    linearise(w)
    for k in range(w.damped, len(w.q_value)):
        w.q_value[k] = 0.0
    newton_step(w)
    for a in range(len(w.dz)):
        w.dz[a] = w.direction[a]
    state.unlimited = False
    cost = roll_out(w, 1.0, True)
    if _blown_up(w, _BLOWN_UP):
        state.unlimited = True
        cost = roll_out(w, 1.0, True)
        state.unlimited = False
    load_data(w)
    if np.isfinite(cost) and (w.affine or not (_blown_up(w, _BLOWN_UP) or cost > before)):
        accept(w, cost)
    else:
        evaluate(w)
