"""A whole solve: the iterations from the guess and from other starts, and what is known of the plan that they leave."""

import numpy as np

from mpcc_hybrid.control.core.invariant import solve_invariant
from mpcc_hybrid.control.core.iteration import iterate
from mpcc_hybrid.control.core.start import begin, put_guess
from mpcc_hybrid.control.core.timing import is_late, start_timing
from mpcc_hybrid.control.core.trajectory import clip, excess_of
from mpcc_hybrid.control.core.workspace import (
    BAD_INPUT,
    BROKE_DOWN,
    CERTIFIED,
    DIVERGED,
    FAILED,
    FEASIBLE,
    INFEASIBLE,
    INVALID,
    NO_MINIMUM,
    OUT_OF_ITERATIONS,
    OUT_OF_TIME,
    RUNNING,
    SOFT,
    SUCCESS,
    UNBOUNDED,
    Workspace,
)
from mpcc_hybrid.symbolic.jit.shared import inner

IF_IT_FAILS, ALWAYS, NO_OTHERS = range(3)
_WIDE = 100  # bounds this many times wider than the reference needs are not used to place the starts


@inner
def search(w: Workspace, others: int) -> int:
    """From the guess, and from other starts as `others` says. Leaves `z` and `outcome`."""
    state, outcome = w.state[0], w.outcome[0]
    start_timing(w)
    outcome.iterations = 0
    _report(w, _descend(w))
    if len(w.shares) == 0 or outcome.refused or others == NO_OTHERS or (others == IF_IT_FAILS and outcome.feasible):
        return outcome.status
    _set_range(w)
    guess, kept = len(w.step_data) - w.horizon * w.m, True
    for start in range(len(w.shares)):
        if is_late(w) or outcome.iterations >= state.all_iterations:
            break
        for a in range(len(w.z) if kept else 0):
            w.kept_plan[a] = w.z[a]
        for t in range(w.horizon):
            for j in range(w.m):
                w.step_data[guess + t * w.m + j] = (
                    w.start_range[j] + w.shares[start, t * w.m + j] * w.start_range[w.m + j]
                )
        stop = _descend(w)
        violation = 0.0 if state.violation <= FEASIBLE else state.violation
        lower = state.objective < outcome.objective - 1e-7 * abs(outcome.objective)
        kept = stop != DIVERGED and (violation < 0.99 * outcome.violation or (violation <= outcome.violation and lower))
        if kept:
            _report(w, stop)
    for a in range(0 if kept else len(w.z)):
        w.z[a] = w.kept_plan[a]
    return outcome.status


@inner
def _descend(w: Workspace) -> int:
    """Iterate from the guess. If that is cut short, the plan is the best feasible one so far."""
    state, outcome = w.state[0], w.outcome[0]
    state.iterations = 0
    stop = begin(w)
    if stop == RUNNING and w.invariant and not state.check_only:
        if solve_invariant(w):
            stop = CERTIFIED
        elif state.iterations and not state.late:
            stop = begin(w)
    if stop == RUNNING:
        stop = iterate(w, min(state.max_iterations, state.all_iterations - outcome.iterations))
    outcome.iterations += state.iterations
    if stop in (RUNNING, UNBOUNDED) and state.best_objective < np.inf:
        for a in range(len(w.z)):
            w.z[a] = w.best[a]
        state.objective, state.violation = state.best_objective, 0.0
    return stop


@inner
def _report(w: Workspace, stop: int) -> None:
    state, outcome = w.state[0], w.outcome[0]
    outcome.refused, outcome.certified, outcome.worst = stop == BAD_INPUT, stop == CERTIFIED, -1
    if stop in (BAD_INPUT, DIVERGED):
        outcome.status, outcome.objective, outcome.violation, outcome.feasible = INVALID, np.nan, np.inf, False
        put_guess(w)
        for a in range(w.n, (w.horizon + 1) * w.size):
            if a % w.size < w.n + w.p:
                w.z[a] = np.nan
        _keep_limits(w)
        return
    # Another solver's plan is only as exact as that solver.
    outcome.feasible = state.violation <= (10 * FEASIBLE if state.check_only else FEASIBLE)
    outcome.objective, outcome.violation = state.objective, 0.0 if outcome.feasible else state.violation
    if not outcome.feasible:
        _find_worst(w)
        if w.unstable:  # its start may have left the bounds
            _keep_limits(w)
    # Along a direction without curvature, each step goes only as far as the damping lets it.
    if stop == UNBOUNDED or (stop == RUNNING and not state.late and state.objective < 0.0 and state.spread > 1e6):
        outcome.status, outcome.objective, outcome.feasible = NO_MINIMUM, -np.inf, False
    elif stop == RUNNING and not state.check_only:
        outcome.status = OUT_OF_TIME if state.late else OUT_OF_ITERATIONS
    elif outcome.feasible:
        outcome.status = BROKE_DOWN if stop == FAILED else SUCCESS
    else:
        outcome.status = INFEASIBLE


@inner
def _find_worst(w: Workspace) -> None:
    outcome, most = w.outcome[0], 0.0
    for g in range(w.static_groups):
        excess = excess_of(w, w.value, g)
        if w.kind[g] != SOFT and excess > most * w.length[g]:
            most, outcome.worst, outcome.excess = excess / w.length[g], g, excess


@inner
def _keep_limits(w: Workspace) -> None:
    """Move the inputs of `z` within their limits, and leave the rest of it."""
    for t in range(w.horizon + 1):
        u = (t + 1) * w.size - w.m
        for j in range(w.m):
            w.trial[u + j] = w.z[u + j]
        clip(w, t, False)
        for j in range(w.m):
            w.z[u + j] = w.trial[u + j]


@inner
def _set_range(w: Workspace) -> None:
    """The lowest value of each input in the other starts, and then the width of each range."""
    for j in range(w.m):
        c, called_for = w.n + w.p + j, 0.0
        for i in range(0 if w.fitted else w.p):
            wanted = abs(w.z[w.n + i])
            for t in range(w.horizon):
                wanted = max(wanted, abs(w.step_data[w.reference_at + t * w.p + i]))
            called_for += w.to_input[j, i] * wanted
        called_for = 0.0 if w.fitted else max(abs(w.step_data[w.previous_at + j]), called_for)
        span = 4 * (called_for if called_for > 0.0 else w.typical[c])
        low, high = w.parameters[j], w.parameters[w.m + j]
        if not high - low <= _WIDE * span:
            low = max(low, min(w.middle[c] - span / 2, high - span))
            high = min(high, low + span)
        w.start_range[j], w.start_range[w.m + j] = low, high - low
