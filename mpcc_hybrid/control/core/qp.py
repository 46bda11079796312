"""The QP of one iteration, by the method of multipliers.

Each round minimises a convex piecewise quadratic by Newton steps. The first ones are taken whole and change every
active set at once, which from a warm start ends within a few. If it does not, the QP starts again with softer groups
and an exact line search, which cannot cycle. If that takes long too, `interior` takes over.
A duality gap decides when it is solved.
"""

import numpy as np

from mpcc_hybrid.control.core.active_set import (
    FLIP,
    NEVER,
    clear,
    curvature,
    find_events,
    gather,
    next_event,
    settle,
    toggle,
)
from mpcc_hybrid.control.core.interior import follow_path
from mpcc_hybrid.control.core.newton import bend_along, move_along, newton_step
from mpcc_hybrid.control.core.timing import is_late
from mpcc_hybrid.control.core.workspace import CLIPPED, FEASIBLE, SOFT, Workspace
from mpcc_hybrid.symbolic.jit.shared import Floats, inner

# The stiffness of a group, relative to the curvature of the cost.
_SOFT, _STIFF, _STIFFEST = 1e1, 1e7, 1e11
_WHOLE_STEPS = 4
_PATIENCE = 40  # Newton steps, about as many as the interior-point method takes
_ROUNDS = 20
_ROOM = 1e-8


@inner
def solve_qp(w: Workspace) -> None:
    """Leaves the step in `dz`, the multipliers and active sets, and `predicted`, `gap` and `feedback` in the state."""
    state = w.state[0]
    rigidity, whole_steps, rounds, last_gap = _STIFF, _WHOLE_STEPS, 0, np.inf
    _restart(w, rigidity)
    patience, tried_at, at_rest = _PATIENCE * (4 if w.terms else 1), -1, False
    for steps in range(100 + patience + 4 * w.free + w.static_groups):
        if at_rest and steps == tried_at + _PATIENCE:  # No active set settles, so keep the interior point's result.
            _restart(w, _STIFF)
            state.predicted = state.gap = state.misfit = 0.0
            return
        if tried_at < 0 and (steps == patience or (state.interior_solved and not w.terms and steps == _WHOLE_STEPS)):
            tried_at, rigidity, whole_steps, rounds = steps, _STIFF, -1, 0
            _restart(w, rigidity)
            state.interior_solved = follow_path(w)
            _recentre(w, rigidity)
            if state.interior_solved and not w.terms:  # Only a proof or a kink needs exact active sets.
                _assess(w)
                if (state.predicted > state.enough or state.violation > FEASIBLE) and _is_solved(w):
                    return
                at_rest = abs(state.predicted) + abs(state.gap) <= state.enough
            if not (state.interior_solved or state.late):
                rigidity = _SOFT
                _start_empty(w, rigidity)
            _settle_all(w)
        gather(w)
        state.feedback = newton_step(w)
        if state.late:
            break
        bend, waiting = bend_along(w), find_events(w)
        if waiting and whole_steps == 0:
            rigidity, whole_steps = _SOFT, -1
            _start_empty(w, rigidity)
            _settle_all(w)
            continue
        if waiting and whole_steps > 0:
            whole_steps -= 1
            _jump(w, waiting)
        move_along(w, _line_search(w, waiting, bend) if waiting and whole_steps < 0 else 1.0)
        if waiting and is_late(w):
            break
        if waiting:
            continue
        gather(w)
        _assess(w)
        rounds += 1
        if _is_solved(w) or rounds == _ROUNDS or is_late(w):
            return
        if rigidity < _STIFF or state.gap > 0.1 * last_gap:
            rigidity = min(100 * rigidity, _STIFF if rigidity < _STIFF else _STIFFEST)
        last_gap = state.gap
        _recentre(w, rigidity)
        if whole_steps < 0:
            _settle_all(w)
    gather(w)
    _assess(w)
    state.gap = abs(state.predicted) + abs(state.gap) + state.unit  # unsolved, so there is no bound


@inner
def _is_solved(w: Workspace) -> bool:
    state = w.state[0]
    at_rest = state.gap + state.predicted <= state.enough
    # An unstable model would blow up what the rollout clips off a step that only nearly keeps its limits.
    exact = state.unsettled <= (0.01 if w.unstable else 0.1 if at_rest else np.inf)
    return exact and (at_rest or state.gap <= 0.02 * state.predicted)


@inner
def _start_empty(w: Workspace, rigidity: float) -> None:
    for g in range(len(w.count)):
        clear(w, g)
    _restart(w, rigidity)


@inner
def step_on_active_set(w: Workspace) -> None:
    """After a QP: add to `dz` the answer to a change of `pull` or `level`, with every active set kept."""
    for row in range(len(w.multiplier)):
        w.kept[row] = w.multiplier[row]
    gather(w)
    newton_step(w)
    for row in range(len(w.multiplier)):
        w.multiplier[row] = w.kept[row]
    for a in range(len(w.dz)):
        w.dz[a] += w.direction[a]


@inner
def restart_on_active_set(w: Workspace) -> None:
    """After a step: make `dz` zero at the new plan, with every active set and multiplier kept."""
    _restart(w, _STIFF)


@inner
def _restart(w: Workspace, rigidity: float) -> None:
    for a in range(len(w.dz)):
        w.dz[a], w.pull[a] = 0.0, w.gradient[a]
    for row in range(len(w.level)):
        w.level[row] = w.value[row]
    leave_room(w, w.level)
    _recentre(w, rigidity)


@inner
def leave_room(w: Workspace, level: Floats) -> None:
    """Feedback can hold a plan that rides on the bound of an input only if that is moved in a little."""
    for g in range(w.static_groups if w.explosive and not w.state[0].check_only else 0):
        if w.kind[g] == CLIPPED:
            first, last, room = w.group_start[g], w.group_start[g + 1] - 1, _ROOM * w.length[g]
            for row in range(first, last + 1):
                level[row] += room if first == last or w.value[first] + w.value[last] < -4 * room else 0.0


@inner
def _recentre(w: Workspace, rigidity: float) -> None:
    for row in range(len(w.centre)):
        w.centre[row] = w.multiplier[row]
    for g in range(len(w.stiffness)):
        size = w.worth[g]
        if rigidity > _STIFF and w.count[g] > w.saturated[g]:  # Large multipliers converge most slowly.
            for row in range(w.group_start[g], w.group_start[g + 1]):
                size = max(size, 1e-2 * w.multiplier[row] * w.length[g])
        # A group with a low cap is softer, or its quadratic zone would be so thin that Newton steps stall.
        if w.cap[g] > 0.0:
            size = min(size, w.cap[g] * w.length[g])
        w.stiffness[g] = rigidity * size / w.length[g] ** 2


@inner
def _settle_all(w: Workspace) -> None:
    w.change.fill(0.0)
    for k in range(find_events(w)):
        settle(w, w.waiting[k])


@inner
def _jump(w: Workspace, waiting: int) -> None:
    """Change each active set that fails. A row that leaves may make room for another, as at an equality."""
    for k in range(waiting):
        g = w.waiting[k]
        row = w.event_row[g]
        toggle(w, g, row)
        if row != FLIP and not w.active[row] and next_event(w, g) < NEVER and w.event_row[g] != FLIP:
            toggle(w, g, w.event_row[g])


@inner
def _line_search(w: Workspace, waiting: int, bend: float) -> float:
    """Follow the step from one change of an active set to the next, as long as the objective falls."""
    groups = w.waiting
    second = bend
    for g in range(len(w.event)):
        if w.count[g]:
            second += curvature(w, g)
    first, length = -second, 0.0
    for events in range(8 * waiting + 8):
        if events % 32 == 31 and is_late(w):
            break
        g = groups[0]
        for k in range(waiting):
            if w.event[groups[k]] < w.event[g]:
                g = groups[k]
        reach = min(max(w.event[g], length), 1.0)
        if first + second * (reach - length) > 0.0:
            return length - first / second
        first, length = first + second * (reach - length), reach
        if w.event[g] == NEVER:
            break
        second -= curvature(w, g)
        toggle(w, g, w.event_row[g])
        second = max(second + curvature(w, g), bend)
        next_event(w, g)
    return length


@inner
def _assess(w: Workspace) -> None:
    """Raise the merit's penalties above the multipliers. Find its predicted fall, and how much more is possible."""
    state = w.state[0]
    predicted = gap = rounding = misfit = left_over = unsettled = 0.0
    for a in range(len(w.dz)):
        predicted -= 0.5 * (w.gradient[a] + w.pull[a]) * w.dz[a]
    for g in range(len(w.count)):
        if g >= w.static_groups and w.count[g] == 0:
            continue
        before = after = total = work = 0.0
        for row in range(w.group_start[g], w.group_start[g + 1]):
            before, after = max(before, w.value[row]), max(after, w.level[row])
            if w.multiplier[row] != 0.0:
                total += w.multiplier[row]
                work += w.multiplier[row] * w.level[row]
        needed = min(w.cap[g], max(10 * w.worth[g] / w.length[g], 2 * total))
        # Only where steps could cycle does a penalty never fall.
        w.penalty[g] = needed if w.affine and not w.terms else max(needed, min(w.cap[g], w.penalty[g]))
        predicted += w.penalty[g] * (before - after)
        gap += w.penalty[g] * after - work
        if w.count[g]:
            rounding += 1e-15 * needed * w.length[g]
        if g < w.static_groups and w.kind[g] != SOFT and w.saturated[g]:  # The merit of an infeasible plan is large.
            rounding += 0.1 * state.tolerance * w.penalty[g] * min(before, after)
        if g < w.static_groups and w.cap[g] > 0.0 and (before > 0.0 or after > 0.0):
            allowed = FEASIBLE * w.length[g]
            if w.kind[g] == SOFT:  # The objective charges the whole cap, at every stage.
                allowed = max(100 * state.resolution / w.horizon / (w.cap[g] - w.penalty[g]), 1e-14 * w.length[g])
            misfit, left_over = max(misfit, before / allowed), max(left_over, after / allowed)
            if not w.saturated[g]:
                unsettled = max(unsettled, after / allowed)
    state.predicted, state.gap, state.enough = predicted, gap, state.resolution + rounding
    state.misfit, state.left_over, state.unsettled = misfit, left_over, unsettled
