"""The scales to which every tolerance, damping and penalty refers, so that none depends on the user's units.

A channel's *scale* is its size in the plan, and at least its standard deviation in training. Its *mobility* is the
inverse of the cost's curvature in it, from the diagonal of the Hessian in the inputs (Jacobi scaling). Each channel has
its own, so that one large signal does not set the tolerances of the others.
"""

import numpy as np

from mpcc_hybrid.control.core.trajectory import appraise
from mpcc_hybrid.control.core.workspace import CLIPPED, FIXED, SOFT, Workspace
from mpcc_hybrid.symbolic.jit.shared import inner

_INFERRED = 1e-2  # the weight of a size that references or constraints imply, but that the plan has not reached
_DRIFT = 8.0  # the factor by which a scale may be off
_CURVED, _FLAT = 1e-9, 1e-5  # the least damping of a variable in which the cost is quadratic, and piecewise linear


@inner
def rescale(w: Workspace, anew: bool) -> bool:
    """Take up the sizes of the plan, if they are far from the scales. Returns whether they were."""
    state, growth = w.state[0], 1.0
    _measure(w)
    changed = anew
    for c in range(len(w.scale)):
        changed |= w.sized[c] > _DRIFT * w.scale[c] or w.scale[c] > _DRIFT * w.sized[c]
    if not changed:
        return False
    for c in range(len(w.scale)):
        growth, w.scale[c] = max(growth, w.sized[c] / w.scale[c]), w.sized[c]
    state.spread = 1.0 if anew else state.spread * growth
    _weigh_channels(w)
    _set_mobility(w)
    _weigh_groups(w)
    set_hard_caps(w)
    appraise(w)
    return True


@inner
def _measure(w: Workspace) -> None:
    """The size of each channel, into `sized`. One that is still at zero gets it from what is asked of the others."""
    n, moved, own = w.n, w.n + w.p, w.n + w.p + w.m
    w.sized.fill(0.0)
    w.inferred.fill(0.0)
    for t in range(w.horizon + 1):
        for c in range(own):
            w.sized[c] = max(w.sized[c], 0.25 * abs(w.z[t * w.size + c] - w.middle[c]))
    for c in range(own, len(w.sized)):
        w.sized[c] = 0.25 * abs(w.z[len(w.z) - len(w.sized) + c])
    for i in range(w.p):
        for t in range(w.horizon if w.parameters[2 * w.m + i] + w.parameters[2 * w.m + w.p + i] > 0.0 else 0):
            wanted = abs(w.step_data[w.reference_at + t * w.p + i] - w.middle[n + i])
            w.inferred[n + i] = max(w.inferred[n + i], wanted)
    for row in range(w.static_rows):
        if w.value[row] > 0.0:  # It calls for a change in the channel that moves it most.
            strongest, entry = 0.0, 0
            for k in range(w.row_start[row], w.row_start[row + 1]):
                if abs(w.coefficient[k]) * w.typical[w.channel[w.column[k]]] > strongest:
                    strongest, entry = abs(w.coefficient[k]) * w.typical[w.channel[w.column[k]]], k
            if strongest > 0.0:
                c = w.channel[w.column[entry]]
                w.inferred[c] = max(w.inferred[c], w.value[row] / abs(w.coefficient[entry]))
    for j in range(w.m):
        needed = 0.0
        for i in range(w.p):
            needed += w.to_input[j, i] * max(w.sized[n + i], w.inferred[n + i])
        w.inferred[moved + j] = max(w.inferred[moved + j], min(needed, w.parameters[w.m + j] - w.parameters[j]))
    for k in range(moved):
        for j in range(w.m):
            size = max(w.sized[moved + j], _INFERRED * w.inferred[moved + j])
            w.inferred[k] = max(w.inferred[k], w.reach[k, j] * size)
    for k in range(len(w.sized)):
        w.sized[k] = max(w.sized[k], _INFERRED * w.inferred[k], w.smallest[k])
    for row in range(w.static_rows if len(w.extras) else 0):  # An extra variable is as large as what it is tied to.
        others = 0.0
        for k in range(w.row_start[row], w.row_start[row + 1]):
            c = w.channel[w.column[k]]
            if c < own:
                others = max(others, abs(w.coefficient[k]) * w.sized[c])
            elif w.coefficient[k] != 0.0:
                w.sized[c] = max(w.sized[c], _INFERRED * others / abs(w.coefficient[k]))


@inner
def _weigh_channels(w: Workspace) -> None:
    """The `curving` of each channel, and the `sloping` of one that has none. Soft bounds count in neither."""
    staged, share = (w.horizon + 1) * w.size, 1.0 / w.horizon
    w.curving.fill(0.0)
    w.sloping.fill(0.0)
    for k in range(w.damped, len(w.q_value)):
        if w.q_row[k] == w.q_column[k]:
            w.curving[w.channel[w.q_row[k]]] += w.q_value[k] * (share if w.q_row[k] < staged else 1.0)
    for g in range(w.static_groups):
        if w.kind[g] == SOFT:
            total = sizes = 0.0
            for row in range(w.group_start[g], w.group_start[g + 1]):
                total, sizes = total + w.value[row], sizes + abs(w.value[row])
            if total >= -1e-9 * sizes and sizes < np.inf:  # The rows of a norm come in pairs of opposite sign.
                for k in range(w.row_start[w.group_start[g]], w.row_start[w.group_start[g + 1]]):
                    c, slope = w.channel[w.column[k]], w.cap[g] * abs(w.coefficient[k])
                    if slope > 0.0 and not 0.0 < w.sloping[c] <= slope:
                        w.sloping[c] = slope
    for k in range(len(w.gradient_at)):
        a = w.gradient_at[k]
        c = w.channel[a]
        if w.curving[c] == 0.0:
            w.sloping[c] += abs(w.gradient[a]) * (share if a < staged else 1.0)


@inner
def _set_mobility(w: Workspace) -> None:
    """With it, the least damping of each channel, and the most and the least that moving one costs."""
    state, moved = w.state[0], w.n + w.p
    unit, lightest = 0.0, np.inf
    for c in range(len(w.scale)):
        curving, sloping = w.curving[c], w.sloping[c]
        for k in range(moved if moved <= c < moved + w.m else 0):
            curving += w.curving[k] * w.reach[k, c - moved] ** 2
            sloping += w.sloping[k] * w.reach[k, c - moved]
        quadratic = curving * w.scale[c] > _FLAT * sloping
        metric = curving if quadratic else sloping / w.scale[c]
        w.mobility[c], w.floor[c] = 1.0 / metric, _CURVED if quadratic else _FLAT
        if metric > 0.0:
            unit, lightest = max(unit, metric * w.scale[c] ** 2), min(lightest, metric * w.scale[c] ** 2)
    state.unit = unit or 1.0
    state.lightest = max(min(lightest, state.unit), 1e-12 * state.unit)
    state.least_damping = _FLAT
    for c in range(moved, len(w.scale)):
        if w.mobility[c] == np.inf:
            w.mobility[c] = w.scale[c] ** 2 / state.lightest
        elif w.floor[c] == _CURVED:  # Inputs that move a heavy output have to move a light one too.
            w.floor[c] = min(_CURVED, max(1e-4 * state.lightest * w.mobility[c] / w.scale[c] ** 2, 1e-14))
        state.least_damping = min(state.least_damping, w.floor[c])
    for c in range(moved):
        w.mobility[c], w.floor[c] = 0.0, 0.0
        for j in range(w.m):
            w.mobility[c] += w.reach[c, j] ** 2 * w.mobility[moved + j]
        w.mobility[c] = max(w.mobility[c], w.scale[c] ** 2 / state.unit)


@inner
def _weigh_groups(w: Workspace) -> None:
    """The `length` and the `worth` of each group, and a multiplier that no hard one should reach."""
    state, steep, soft = w.state[0], 0.0, 0.0
    for g in range(len(w.length)):
        if g >= w.static_groups + w.terms:
            w.length[g], w.worth[g] = w.length[g - w.terms], w.worth[g - w.terms]
        else:
            _weigh_group(w, g)
        if g < w.static_groups and w.kind[g] == SOFT:
            soft = max(soft, w.cap[g] * w.length[g])
    for k in range(len(w.gradient_at)):
        steep = max(steep, abs(w.gradient[w.gradient_at[k]]) * w.scale[w.channel[w.gradient_at[k]]])
    state.hard_force = 1e6 * max(state.unit, steep) + 1e3 * soft


@inner
def _weigh_group(w: Workspace, g: int) -> None:
    length = mobility = 0.0
    if g < w.static_groups:
        last = (
            w.group_start[g + 1] if w.kind[g] == SOFT else w.group_start[g] + 1
        )  # The two sides of a limit are alike.
        for k in range(w.row_start[w.group_start[g]], w.row_start[last]):
            c, slope = w.channel[w.column[k]], abs(w.coefficient[k])
            length, mobility = max(length, slope * w.scale[c]), max(mobility, slope**2 * w.mobility[c])
    else:
        for i in range(w.n + w.m):
            k, slope = i if i < w.n else i + w.p, w.term_slopes[g - w.static_groups, i]
            length, mobility = max(length, slope * w.scale[k]), max(mobility, slope**2 * w.mobility[k])
    w.length[g], w.worth[g] = (length, length**2 / mobility) if mobility > 0.0 else (1.0, w.state[0].unit)
    if w.group_start[g] < w.nonlinear_rows:  # Where it is flat, its distance from zero says more.
        distance = 0.1 * abs(max(w.value[w.group_start[g]], w.value[w.group_start[g + 1] - 1]))
        if length < distance < np.inf:
            w.length[g] = distance


@inner
def weigh_nonlinear_groups(w: Workspace) -> None:
    """Their slopes change from one plan to the next."""
    for g in range(w.static_groups):
        if w.group_start[g] >= w.nonlinear_rows:
            break
        _weigh_group(w, g)
        _set_hard_cap(w, g)
    appraise(w)


@inner
def set_hard_caps(w: Workspace) -> None:
    """With them, the penalties that the merit starts from."""
    for g in range(w.static_groups):
        _set_hard_cap(w, g)
        w.penalty[g] = min(w.cap[g], 10 * w.worth[g] / w.length[g])


@inner
def _set_hard_cap(w: Workspace, g: int) -> None:
    force = w.state[0].hard_force * w.state[0].hardness
    if w.kind[g] != SOFT:
        w.cap[g] = 0.0 if w.kind[g] == FIXED else force / w.length[g] * (1e9 if w.kind[g] == CLIPPED else 1.0)


@inner
def moves_light_channel(w: Workspace) -> bool:
    """Whether the QP's step still moves a channel whose whole cost is too small for the test on the merit."""
    state = w.state[0]
    light = state.enough / (100 * state.tolerance * w.horizon)
    for a in range(len(w.z) if state.lightest < light else 0):
        c = w.channel[a]
        size = w.scale[c]
        worth = size**2 / w.mobility[c] if c >= w.n + w.p else w.curving[c] * size**2 + w.sloping[c] * size
        if 0.0 < worth < light and w.dz[a] ** 2 > state.tolerance * size**2:
            return True
    return False
