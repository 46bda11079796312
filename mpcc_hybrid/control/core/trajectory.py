"""A plan under the model: its rollout, its cost, its linearisation and its costate."""

import numpy as np

from mpcc_hybrid.control.core.smooth import linearise_program
from mpcc_hybrid.control.core.workspace import SOFT, Workspace
from mpcc_hybrid.symbolic.jit.compact import apply, apply_transposed
from mpcc_hybrid.symbolic.jit.layers import accumulate, put_slopes
from mpcc_hybrid.symbolic.jit.machine import at, call
from mpcc_hybrid.symbolic.jit.shared import Floats, Pointer, inner
from mpcc_hybrid.symbolic.jit.vectors import dot, put_multiple

TIE = 1e-7
"""A row within this share of its group's length from zero is tight."""


@inner
def roll_out(w: Workspace, length: float, feedback: bool) -> float:
    """Simulate z + length * dz into `trial`, with inputs clipped to their limits. Returns its quadratic cost.

    With feedback, each input also answers the state's drift from the linearised prediction. That keeps ties and
    active constraints in place, and an unstable model near its plan.
    """
    n, m, size, value = w.n, w.m, w.size, w.trial_value
    for a in range(len(w.z)):
        w.trial[a] = w.z[a] + length * w.dz[a]
    for t in range(w.horizon + 1):
        x, u = t * size, (t + 1) * size - m
        if feedback and 0 < t < w.horizon:
            drift = at(w.ds, 0)
            for i in range(n):
                drift[i] = w.trial[x + i] - w.z[x + i] - length * w.dz[x + i]
            for j in range(m):
                drift[n + j] = w.trial[u - size + j] - w.z[u - size + j] - length * w.dz[u - size + j]
            for j in range(m):
                for i in range(n + m):
                    w.trial[u + j] += w.gain[t, j * (n + m) + i] * drift[i]
        clip(w, t, not w.unstable)  # Feedback needs room.
        disturbance, offset = at(w.step_data, _disturbance(w, t)), at(w.step_data, w.offset_at)
        following, y = at(w.trial, x + size) if t < w.horizon else at(w.ds, 0), at(w.trial, x + n)
        if w.step:
            margins = at(value, w.static_rows + t * w.pieces)
            call(w.step, (w.step_constants, at(w.trial, x), at(w.trial, u), disturbance, offset, following, y, margins))
            continue
        put_multiple(at(w.buffer, 0), at(w.trial, u), 1.0, m)
        put_multiple(at(w.buffer, m), at(w.trial, x), 1.0, n)
        put_multiple(at(w.buffer, m + n), disturbance, 1.0, w.disturbances)
        apply(at(w.slopes, 0), w.read, w.buffer, m + n + w.disturbances)
        for i in range(n):
            following[i] = w.buffer[w.source[i]] + w.step_constants[i] + offset[i]
        for i in range(n, n + w.p):
            y[i - n] = w.buffer[w.source[i]] + w.step_constants[i] + offset[i]
    for row in range(w.nonlinear_rows, w.static_rows):
        total = w.constant[row]
        for k in range(w.row_start[row], w.row_start[row + 1]):
            total += w.coefficient[k] * w.trial[w.column[k]]
        value[row] = total
    call(w.cost, (w.trial, w.step_data, w.parameters, w.trial_gradient, value))
    finite = all_finite(at(w.trial, 0), len(w.trial))
    if w.program_slopes:
        finite &= all_finite(at(w.trial_gradient, 0), len(w.trial_gradient))
        for row in range(w.nonlinear_rows):
            finite &= value[row] < np.inf
    return w.trial_gradient[len(w.gradient_at)] if finite else np.nan


@inner
def _disturbance(w: Workspace, t: int) -> int:
    return w.disturbance_at + min(t, w.horizon - 1) * w.disturbances


@inner
def clip(w: Workspace, t: int, snap: bool) -> None:
    """Fill in the previous inputs of a stage of `trial`, and hold or limit its own. `snap` closes up to active ones."""
    m, u = w.m, (t + 1) * w.size - w.m
    for j in range(m):
        w.trial[u - m + j] = w.trial[u - w.size + j] if t else w.step_data[w.previous_at + j]
        if w.live[t * m + j] == 0.0:
            w.trial[u + j] = w.trial[u - m + j]
    for k in range(w.clip_start[t], w.clip_start[t + 1] if not w.state[0].unlimited else 0):
        row, entry = w.clip_row[k], w.clip_entry[k]
        rest = w.constant[row]
        for other in range(w.row_start[row], w.row_start[row + 1]):
            if other != entry:
                rest += w.coefficient[other] * w.trial[w.column[other]]
        near = 0.0
        if snap and w.active[row]:
            near = 10 * TIE * abs(w.coefficient[entry]) * w.scale[w.channel[w.column[entry]]]
        if rest + w.coefficient[entry] * w.trial[w.column[entry]] > -near and w.coefficient[entry] != 0.0:
            w.trial[w.column[entry]] = 0.0 - rest / w.coefficient[entry]


@inner
def penalised(w: Workspace, value: Floats, weight: Floats) -> float:
    """The sum over static groups of weight * max(0, rows)."""
    total, g = 0.0, -1
    for row in range(w.static_rows):
        if value[row] > 0.0 and w.group_of[row] != g:
            g = w.group_of[row]
            total += weight[g] * excess_of(w, value, g)
    return total


@inner
def excess_of(w: Workspace, value: Floats, g: int) -> float:
    excess = 0.0
    for row in range(w.group_start[g], w.group_start[g + 1]):
        excess = max(excess, value[row])
    return excess


@inner
def accept(w: Workspace, cost: float) -> None:
    """Make the trial the plan."""
    for a in range(len(w.z)):
        w.z[a] = w.trial[a]
    for k in range(len(w.gradient_at)):
        w.gradient[w.gradient_at[k]] = w.trial_gradient[k]
    for row in range(len(w.value)):
        w.value[row] = w.trial_value[row]
    w.state[0].cost = cost
    appraise(w)


@inner
def appraise(w: Workspace) -> None:
    """Note the plan's objective and its worst hard constraint."""
    state = w.state[0]
    state.objective, state.violation, g = state.cost, 0.0, -1
    for row in range(w.static_rows):
        if w.value[row] > 0.0 and w.group_of[row] != g:
            g = w.group_of[row]
            excess = excess_of(w, w.value, g)
            if w.kind[g] == SOFT:
                state.objective += w.cap[g] * excess
            elif excess > state.violation * w.length[g]:
                state.violation = excess / w.length[g]


@inner
def linearise(w: Workspace) -> None:
    """The slopes of the dynamics, of the margins and of nonlinear rows along the plan, in the selected region."""
    if w.program_slopes:
        linearise_program(w)
    if not w.linearise:
        return
    for t in range(w.horizon + 1):
        row = w.static_rows + t * w.pieces
        x, u, v = at(w.z, t * w.size), at(w.z, (t + 1) * w.size - w.m), at(w.step_data, _disturbance(w, t))
        point = (x, u, v, at(w.selected, row), w.width)
        slopes, margins = at(w.slopes, t * w.slope_pitch), at(w.coefficient, w.row_start[row])
        if len(w.wanted):
            call(w.linearise, (w.linearise_constants, *point, w.term_weights))
            accumulate(w)
            put_slopes(w, slopes, 0, w.slope_pitch)
            put_slopes(w, margins, w.slope_pitch, len(w.wanted) - w.slope_pitch)
        else:
            call(w.linearise, (w.linearise_constants, *point, slopes, margins))
    w.state[0].has_basis = w.state[0].has_stabiliser = False


@inner
def run_costate(w: Workspace) -> None:
    """The `weight` of each max term and the `input_gradient`, in the Lagrangian at the present multipliers.

    Without max terms it takes the slopes from `linearise`.
    """
    costate, ns = w.ds, w.n + w.m
    for a in range(len(w.total)):
        w.total[a] = w.gradient[a]
    for row in range(w.static_rows):
        if w.multiplier[row] != 0.0:
            for k in range(w.row_start[row], w.row_start[row + 1]):
                w.total[w.column[k]] += w.multiplier[row] * w.coefficient[k]
    for i in range(ns):
        costate[(w.horizon + 1) % 2, i] = 0.0
    for t in range(w.horizon, -1, -1):
        row = w.static_rows + t * w.pieces
        x, u, v = at(w.z, t * w.size), at(w.z, (t + 1) * w.size - w.m), at(w.step_data, _disturbance(w, t))
        point = (x, u, v, at(w.selected, row), w.width)
        pulls = (at(w.live, t * w.m), at(costate, (t + 1) % 2 * ns), at(w.total, t * w.size), at(w.multiplier, row))
        if w.second_order and w.state[0].curved:
            call(w.second_order, (w.second_order_constants, *point, *pulls, at(w.second, t * w.second.shape[1])))
        if w.adjoint:
            results = (
                at(costate, t % 2 * ns),
                at(w.input_gradient, t * w.m),
                at(w.weight, w.static_groups + t * w.terms),
            )
            call(w.adjoint, (w.adjoint_constants, *point, *pulls, *results))
        else:
            _pull_back(w, t, at(costate, (t + 1) % 2 * ns), at(costate, t % 2 * ns))


@inner
def _pull_back(w: Workspace, t: int, later: Pointer, costate: Pointer) -> None:
    n, m, own = w.n, w.m, at(w.total, t * w.size)
    w.buffer.fill(0.0)
    for i in range(n + w.p):
        w.buffer[w.source[i]] += later[i] if i < n else own[i]
    apply_transposed(at(w.slopes, t * w.slope_pitch), w.read, w.buffer, m + n + w.disturbances)
    for i in range(n):
        costate[i] = own[i] + w.buffer[m + i]
    for j in range(m):
        w.input_gradient[t * m + j] = own[w.size - m + j] + w.buffer[j] + later[n + j]
        costate[n + j] = own[n + w.p + j] + (1.0 - w.live[t * m + j]) * w.input_gradient[t * m + j]


@inner
def all_finite(values: Pointer, count: int) -> bool:
    """A number past 1e154 counts as infinite."""
    return np.isfinite(dot(values, values, count))
