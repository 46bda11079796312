"""The outer loop: linearise, solve a QP that knows the kinks, step, and at the end check the ties.

A max term of positive weight is a convex ridge, and the QP has it as such: it stays on the ridge or pays to cross
it, so one step can pass through many regions. Where that model fails, ties become walls and each is crossed only
when its multipliers say so, which is exact.
"""

import numpy as np

from mpcc_hybrid.control.core.active_set import clear
from mpcc_hybrid.control.core.cusps import recover
from mpcc_hybrid.control.core.escape import aim_across, rate_pieces
from mpcc_hybrid.control.core.qp import solve_qp
from mpcc_hybrid.control.core.regions import NO_PIECE, overloaded, seed, switch, tied_piece
from mpcc_hybrid.control.core.scaling import moves_light_channel, rescale, set_hard_caps, weigh_nonlinear_groups
from mpcc_hybrid.control.core.steps import curved_step, damp, set_resolution, take_step, try_step, try_unfinished
from mpcc_hybrid.control.core.timing import is_late
from mpcc_hybrid.control.core.trajectory import accept, excess_of, linearise, roll_out, run_costate
from mpcc_hybrid.control.core.workspace import (
    CERTIFIED,
    FAILED,
    FEASIBLE,
    HARD,
    RUNNING,
    STALLED,
    STATIONARY,
    UNBOUNDED,
    Workspace,
)
from mpcc_hybrid.symbolic.jit.shared import inner

_ESCAPES = 6
_CREEPING = 3  # the iteration from which the curvature of the model is worth its cost
_PATIENCE = 16  # iterations, after which those on a model with cusps are taken to creep
_REFINEMENTS = 12
_HARDEST = 1e8


@inner
def iterate(w: Workspace, iterations: int) -> int:
    """Go on for at most so many iterations."""
    state = w.state[0]
    for _ in range(iterations):
        if is_late(w):
            break
        state.iterations += 1
        if state.iterations > 1 and rescale(w, False) and _ran_away(w):
            return UNBOUNDED
        set_resolution(w)
        linearise(w)
        if w.nonlinear_rows:
            weigh_nonlinear_groups(w)
        _set_caps(w)
        seed(w, 0, len(w.count))
        solve_qp(w)
        if state.late:
            try_unfinished(w, state.feedback)
            break
        # A step that raises the merit this much leaves no digit of the sum of the two.
        solved = np.isfinite(state.predicted + state.gap) and state.predicted > -1e14 * state.resolution
        if solved and state.damping == state.least_damping:
            state.within_reach = state.objective - state.predicted - state.gap
        if not solved:
            stop = _damp_more(w)
        elif state.predicted + state.gap <= state.enough:
            stop = _at_rest(w)
        elif state.check_only:
            stop = STALLED
        else:
            stop = take_step(w)
            if stop == RUNNING and (w.second_order or len(w.block_sizes)) and state.iterations >= _CREEPING:
                curved_step(w)
        if w.rough and not state.check_only and (stop != RUNNING or state.iterations % _PATIENCE == 0):
            stop = recover(w, stop)
            if state.late:
                break
        if stop in (CERTIFIED, STALLED) and _fell_short(w):
            return FAILED
        if stop != RUNNING:
            _drop_hardness(w)
            return stop
    return RUNNING


@inner
def _fell_short(w: Workspace) -> bool:
    """Whether a convex problem, whose QP is exact, is known to have a better plan that damping has only hidden."""
    state = w.state[0]
    convex = w.affine and not (w.terms or w.rough or state.check_only)
    return bool(convex and state.objective - state.within_reach > 1e3 * state.enough + 1e-6 * abs(state.objective))


@inner
def _damp_more(w: Workspace) -> int:
    """Rounding has broken the QP down. Try it again from empty active sets, if that can be done with more damping."""
    state = w.state[0]
    for g in range(len(w.count)):
        clear(w, g)
    state.damping, state.easing = 100 * max(state.damping, 1e-7), 1.0
    return RUNNING if state.damping < 1.0 else FAILED


@inner
def _ran_away(w: Workspace) -> bool:
    """Whether the cost has drawn a free variable past what counts as infinite."""
    state, far = w.state[0], False
    for c in range(w.n + w.p, len(w.scale)):
        far |= w.scale[c] > 1e20 * max(1.0, w.typical[c])
    return far and state.objective < 0.0 and state.violation <= FEASIBLE


@inner
def _set_caps(w: Workspace) -> None:
    """Give the QP its damping, and each max term its cap: its weight if it is a ridge, none if it is a wall."""
    state = w.state[0]
    damp(w, state.damping)
    if w.terms:
        run_costate(w)
    for g in range(w.static_groups, len(w.cap)):
        w.cap[g] = w.penalty[g] = w.weight[g] if w.weight[g] * w.length[g] > state.force_noise * w.worth[g] else 0.0
        if state.walls and tied_piece(w, g) != NO_PIECE:
            w.cap[g], w.saturated[g] = np.inf, 0
        if w.count[g] and w.cap[g] == 0.0:
            clear(w, g)


@inner
def _at_rest(w: Workspace) -> int:
    """The plan solves its own QP. Stop, unless crossing a kink that it lies on may pay."""
    state = w.state[0]
    if w.affine and state.damping > state.least_damping and not state.undamped:
        state.damping, state.undamped = state.least_damping, True
        return RUNNING
    if (state.misfit > max(1.0, 2 * state.left_over) and not state.check_only) or moves_light_channel(w):
        # Beside a far heavier part of the cost, the merit cannot tell what the step gains.
        state.refinements += 1
        if state.check_only or state.refinements > _REFINEMENTS:
            return STALLED
        return RUNNING if try_step(w, 1.0, state.feedback, -state.enough) else STALLED
    if state.violation > FEASIBLE and state.hardness < _HARDEST and not state.check_only and _gave_way(w):
        if state.hardness == 1.0 and state.best_objective == np.inf:
            state.shortfall = _shortfall(w)
            for a in range(len(w.z)):
                w.best[a] = w.z[a]
        state.hardness *= 1e4
        set_hard_caps(w)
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


@inner
def _shortfall(w: Workspace) -> float:
    """The violations of the hard groups together, each as a share of its length."""
    total = 0.0
    for g in range(w.static_groups):
        if w.kind[g] == HARD:
            total += excess_of(w, w.value, g) / w.length[g]
    return total


@inner
def _drop_hardness(w: Workspace) -> None:
    """If higher caps have gained nothing, go back to the plan before them. Beside them the cost is lost to rounding."""
    state = w.state[0]
    if state.hardness > 1.0 and state.best_objective == np.inf and _shortfall(w) > 0.999 * state.shortfall:
        for a in range(len(w.z)):
            w.z[a], w.dz[a] = w.best[a], 0.0
        accept(w, roll_out(w, 0.0, False))


@inner
def _gave_way(w: Workspace) -> bool:
    """Whether a hard group is at its cap, so that a higher one might keep it."""
    found = False
    for g in range(w.static_groups):
        found |= w.kind[g] == HARD and w.saturated[g] > 0
    return found


@inner
def _escaped(w: Workspace) -> bool:
    """Whether a step across a concave kink has led to a better plan."""
    state = w.state[0]
    rate_pieces(w)
    for _ in range(_ESCAPES):
        if is_late(w) or not aim_across(w):
            break
        if try_step(w, 1.0, False, 100 * state.enough):
            state.walls = False
            return True
    return False
