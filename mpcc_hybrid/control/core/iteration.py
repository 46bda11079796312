"""The SQP iterations: linearise, solve a QP that includes the kinks, take a step, and at the end check the ties.

A max term with a positive weight in the costate is a convex kink, which the QP models exactly: a step stays on the kink
or pays to cross it, so one step can pass through many regions. If such a step fails, the ties become hard constraints
of the QP (`hard_ties`), and one is crossed only when its multipliers show that this lowers the cost.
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
    CLIPPED,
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
_CREEPING = 3  # the iteration from which a step with the exact Hessian is worth its cost
_PATIENCE = 16  # iterations on a model with cusps, after which `recover` is tried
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
        # If the step raises the merit this much, predicted + gap is all rounding error.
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
            if stop == STALLED and _removes_violation(w):
                stop = _refine(w)
            elif stop == RUNNING and (w.second_order or len(w.block_sizes)) and state.iterations >= _CREEPING:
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
    """Give the QP its damping, and each max term its cap: its weight at a convex kink, or infinity at a hard tie."""
    state = w.state[0]
    damp(w, state.damping)
    if w.terms:
        run_costate(w)
    for g in range(w.static_groups, len(w.cap)):
        w.cap[g] = w.penalty[g] = w.weight[g] if w.weight[g] * w.length[g] > state.force_noise * w.worth[g] else 0.0
        if state.hard_ties and tied_piece(w, g) != NO_PIECE:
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
    if (_removes_violation(w) and not state.check_only) or moves_light_channel(w):
        return _refine(w)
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
            state.hard_ties = True
            return RUNNING if not state.check_only and switch(w, waiting) else STATIONARY
        if not state.check_only and _escaped(w):
            return RUNNING
    return CERTIFIED


@inner
def _removes_violation(w: Workspace) -> bool:
    """Whether the QP's step would at least halve a violation that is small in the merit, but above its tolerance."""
    return bool(w.state[0].misfit > max(1.0, 2 * w.state[0].left_over))


@inner
def _refine(w: Workspace) -> int:
    """Take the QP's step although its gain is too small for the merit to show, unless the merit clearly rises."""
    state = w.state[0]
    state.refinements += 1
    if state.check_only or state.refinements > _REFINEMENTS:
        return STALLED
    # A rollout moves inputs onto their active limits, which would undo a tiny step off a weakly active one.
    for row in range(w.static_rows):
        g = w.group_of[row]
        if w.kind[g] == CLIPPED and w.active[row] and w.level[row] < -1e-9 * w.length[g]:
            clear(w, g)
    return RUNNING if try_step(w, 1.0, state.feedback, -state.enough) else STALLED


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
    """If higher caps have gained nothing, go back to the plan before them, since they swamp the cost."""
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
            state.hard_ties = False
            return True
    return False
