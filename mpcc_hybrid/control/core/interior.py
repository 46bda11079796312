"""A primal-dual interior-point method, for a QP whose active sets change too often: most of all a linear program.

A group is cap * height, with height >= 0 and height - row = slack >= 0 for each row. Its multipliers and `spare`, that
of the first limit, sum to the cap. On the path, each product of a multiplier and its slack is a share of what the group
is worth. With the height eliminated, a Newton step has the form of any other; see `newton`. Meanwhile a row's slack is
in `kept` and its multiplier over that in `centre`. A group's height is in `event`, and `spare` over that is its
`stiffness`.
"""

import numpy as np

from mpcc_hybrid.control.core.active_set import FLIP, clear, toggle
from mpcc_hybrid.control.core.newton import bend_along, move_along, newton_step
from mpcc_hybrid.control.core.timing import is_late
from mpcc_hybrid.control.core.trajectory import excess_of
from mpcc_hybrid.control.core.workspace import CLIPPED, SOFT, Workspace
from mpcc_hybrid.symbolic.jit.shared import inner

_STEPS = 200
_STIFFEST = 1e9
_START, _END = 30.0, 1e-11  # the least products at the start and at the end, as shares of what their groups are worth


@inner
def follow_path(w: Workspace) -> bool:
    """Move `dz`, `pull` and `level` to the solution, and leave its active sets and multipliers. False if it fails."""
    state, worth, pairs, share = w.state[0], 0.0, 0, _START
    for g in range(w.static_groups):  # A multiplier grows slowly, so it starts at what a violated row may need.
        if w.kind[g] != CLIPPED and w.cap[g] > 0.0 and excess_of(w, w.level, g) > 1e-4 * w.length[g]:
            share = max(share, w.cap[g] * w.length[g] / _product(w, g))
    for g in range(len(w.cap)):
        clear(w, g)
        if w.cap[g] > 0.0:
            count = _start(w, g, share * _product(w, g))
            worth, pairs = worth + count * _product(w, g), pairs + count
    infeasible, length, solved = share, 0.5, False
    end = max(min(0.05 * state.resolution / worth, 1e-9), _END)
    state.interior = True
    for _ in range(_STEPS):
        target = max(share * min(0.8, max((1.0 - length) ** 2, 0.02)), 0.3 * end)
        _gather(w, target)
        state.feedback = newton_step(w)
        length = _longest(w, target)
        if is_late(w) or not (length > 1e-10 and np.isfinite(bend_along(w))):
            break
        share, infeasible = _advance(w, length) / pairs, infeasible * (1.0 - length)
        solved = share <= end and infeasible <= 1e-9
        if solved:
            break
    state.interior = False
    for g in range(len(w.cap)):
        if w.cap[g] > 0.0:
            _take_active_set(w, g)
    return solved


@inner
def _cap(w: Workspace, g: int) -> float:
    return min(w.cap[g], 1e24 * w.worth[g] / w.length[g])


@inner
def _product(w: Workspace, g: int) -> float:
    """What the group is worth."""
    return min(w.worth[g], w.cap[g] * w.length[g])


@inner
def _give(w: Workspace, g: int) -> float:
    """How far an equality yields to a change of its multipliers. It has no interior, and would swamp the system."""
    first = w.group_start[g]
    if g >= w.static_groups or w.kind[g] == SOFT or w.group_start[g + 1] != first + 2:
        return 0.0
    if w.value[first] + w.value[first + 1] < -1e-9 * w.length[g]:
        return 0.0
    return w.length[g] ** 2 / (_STIFFEST * w.state[0].hardness * _product(w, g))


@inner
def _start(w: Workspace, g: int, product: float) -> int:
    """A row that takes no part has the multiplier zero. Returns the number of pairs."""
    height, count = (w.group_start[g + 1] - w.group_start[g] + 1) * product / _cap(w, g), 1
    if height > w.length[g]:
        height += excess_of(w, w.level, g)
    for row in range(w.group_start[g], w.group_start[g + 1]):
        w.centre[row] = 0.0
        if row != w.mode[g] and w.movable[row] and w.level[row] > -1e25 * w.length[g]:
            w.kept[row] = max(abs(height - w.level[row]), w.length[g])
            w.multiplier[row], count = product / w.kept[row], count + 1
    w.spare[g], w.event[g] = product / height, height
    return count


@inner
def _gather(w: Workspace, target: float) -> None:
    """`total`, with the multipliers of a step that leaves the rows as they are. Those go to `trial_value`."""
    for a in range(len(w.total)):
        w.total[a] = w.pull[a]
    for g in range(len(w.cap)):
        if w.cap[g] <= 0.0:
            continue
        product, height = target * _product(w, g), w.event[g]
        weights = w.stiffness[g] = w.spare[g] / height
        excess = product / height - _cap(w, g)
        for row in range(w.group_start[g], w.group_start[g + 1]):
            if w.multiplier[row] > 0.0:
                multiplier, slack = w.multiplier[row], w.kept[row]
                eased = slack + _give(w, g) * multiplier
                w.centre[row] = multiplier / eased
                w.trial_value[row] = multiplier + (product - multiplier * (height - w.level[row])) / eased
                weights, excess = weights + w.centre[row], excess + w.trial_value[row]
        w.rise[g] = excess / weights
        for row in range(w.group_start[g], w.group_start[g + 1]):
            if w.multiplier[row] > 0.0:
                w.trial_value[row] -= w.centre[row] * w.rise[g]
                for k in range(w.row_start[row], w.row_start[row + 1]):
                    w.total[w.column[k]] += w.trial_value[row] * w.coefficient[k]


@inner
def _longest(w: Workspace, target: float) -> float:
    """The step length that keeps every pair positive.

    Leaves the changes of the heights in `rise`, of `spare` in `stiffness`, of the slacks in `centre`, and of the
    multipliers in `trial_value`.
    """
    steepest = 0.0  # the largest share of itself by which anything falls
    for g in range(len(w.cap)):
        if w.cap[g] <= 0.0:
            continue
        weights, pulled, height = w.stiffness[g], 0.0, w.event[g]
        for row in range(w.group_start[g], w.group_start[g + 1]):
            if w.multiplier[row] > 0.0:
                weights, pulled = weights + w.centre[row], pulled + w.centre[row] * w.change[row]
        w.rise[g] += pulled / weights
        for row in range(w.group_start[g], w.group_start[g + 1]):
            if w.multiplier[row] > 0.0:
                w.trial_value[row] += w.centre[row] * (w.change[row] - pulled / weights) - w.multiplier[row]
                w.centre[row] = w.rise[g] - w.change[row] + (height - w.level[row] - w.kept[row])
                w.centre[row] += _give(w, g) * w.trial_value[row]
                steepest = max(steepest, -w.trial_value[row] / w.multiplier[row], -w.centre[row] / w.kept[row])
        w.stiffness[g] = target * _product(w, g) / height - w.stiffness[g] * w.rise[g] - w.spare[g]
        steepest = max(steepest, -w.rise[g] / height, -w.stiffness[g] / w.spare[g])
    return 1.0 if steepest < 0.99 else 0.99 / steepest


@inner
def _advance(w: Workspace, length: float) -> float:
    """Returns the sum of the products, each as a share of what its group is worth."""
    move_along(w, length)
    total = 0.0
    for g in range(len(w.cap)):
        if w.cap[g] <= 0.0:
            continue
        w.event[g], w.spare[g] = w.event[g] + length * w.rise[g], w.spare[g] + length * w.stiffness[g]
        products = w.event[g] * w.spare[g]
        for row in range(w.group_start[g], w.group_start[g + 1]):
            if w.multiplier[row] > 0.0:
                w.multiplier[row] += length * w.trial_value[row]
                w.kept[row] += length * w.centre[row]
                products += w.multiplier[row] * w.kept[row]
        total += products / _product(w, g)
    return total


@inner
def _take_active_set(w: Workspace, g: int) -> None:
    """Of each pair, the one that is larger by the group's own measure stays."""
    stiffness = _product(w, g) / w.length[g] ** 2
    for row in range(w.group_start[g], w.group_start[g + 1]):
        multiplier, w.multiplier[row] = w.multiplier[row], 0.0
        if multiplier > 0.0 and multiplier > stiffness * w.kept[row]:
            toggle(w, g, row)
            w.multiplier[row] = multiplier
    if w.count[g] and w.spare[g] < stiffness * w.event[g]:
        toggle(w, g, FLIP)
