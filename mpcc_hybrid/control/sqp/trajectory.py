"""A plan under the model: its rollout, its cost, its linearisation and its costate."""

from typing import Any

import numpy as np

from mpcc_hybrid.control.sqp.workspace import SOFT, inner
from mpcc_hybrid.symbolic.machine import at, call, kernel

TIE = 1e-7
"""A row within this share of its group's length from zero is tight."""


@inner
def roll_out(w: Any, length: float, feedback: bool) -> float:
    """Simulate z + length * dz into `trial`, with inputs clipped to their limits. Returns its quadratic cost.

    With feedback, each input also answers the state's drift from the linearised prediction. That keeps ties and
    active constraints in place, and an unstable model near its plan.
    """
    z, dz, trial, gain, given, value = w.z, w.dz, w.trial, w.gain, w.given, w.trial_value
    row_start, column, coefficient, constant = w.row_start, w.column, w.coefficient, w.constant
    clip_start, clip_row, clip_entry, inside = w.clip_start, w.clip_row, w.clip_entry, w.inside
    n, m, size, horizon, scale = w.n, w.m, w.size, w.horizon, w.scale
    for a in range(len(z)):
        trial[a] = z[a] + length * dz[a]
    for t in range(horizon + 1):
        x, u = t * size, (t + 1) * size - m
        for j in range(m):
            trial[u - m + j] = trial[u - size + j] if t else given[w.previous_at + j]
        if feedback and 0 < t < horizon:
            for i in range(n + m):
                a = x + i if i < n else x + i + w.p
                drift = trial[a] - z[a] - length * dz[a]
                for j in range(m):
                    trial[u + j] += gain[t, j * (n + m) + i] * drift
        if t == horizon:
            for j in range(m):
                trial[u + j] = trial[u - m + j]
        for k in range(clip_start[t], clip_start[t + 1]):
            row, entry = clip_row[k], clip_entry[k]
            rest = constant[row]
            for other in range(row_start[row], row_start[row + 1]):
                if other != entry:
                    rest += coefficient[other] * trial[column[other]]
            near = 10 * TIE * abs(coefficient[entry]) * scale[column[entry]] if inside[row] else 0.0
            if rest + coefficient[entry] * trial[column[entry]] > -near and coefficient[entry] != 0.0:
                trial[column[entry]] = 0.0 - rest / coefficient[entry]
        known = (at(given, w.disturbance_at + min(t, horizon - 1) * w.disturbances), at(given, w.offset_at))
        following = at(trial, x + size) if t < horizon else at(w.ds, 0)
        margins = at(value, w.static_rows + t * w.pieces)
        call(w.step, (at(trial, x), at(trial, u), *known, following, at(trial, x + n), margins))
    for row in range(w.static_rows):
        total = constant[row]
        for k in range(row_start[row], row_start[row + 1]):
            total += coefficient[k] * trial[column[k]]
        value[row] = total
    call(w.cost, (trial, given, w.parameters, w.trial_gradient))
    finite = 0.0
    for a in range(len(trial)):
        finite += 0.0 * trial[a]
    return w.trial_gradient[-1] + finite


@inner
def penalised(w: Any, value: Any, weight: Any) -> float:
    """The sum over static groups of weight * max(0, rows)."""
    group_start, total = w.group_start, 0.0
    for g in range(w.static_groups):
        for row in range(group_start[g], group_start[g + 1]):
            if value[row] > 0.0:
                total += weight[g] * _excess(w, value, g)
                break
    return total


@inner
def _excess(w: Any, value: Any, g: int) -> float:
    excess = 0.0
    for row in range(w.group_start[g], w.group_start[g + 1]):
        excess = max(excess, value[row])
    return excess


@inner
def accept(w: Any, cost: float) -> None:
    """Make the trial the plan, and note its objective and its worst hard constraint."""
    z, trial, gradient, trial_gradient, value, trial_value = (
        w.z,
        w.trial,
        w.gradient,
        w.trial_gradient,
        w.value,
        w.trial_value,
    )
    state, group_start = w.state[0], w.group_start
    for a in range(len(z)):
        z[a], gradient[a] = trial[a], trial_gradient[a]
    for row in range(len(value)):
        value[row] = trial_value[row]
    state.cost, state.objective, state.violation = cost, cost, 0.0
    for g in range(w.static_groups):
        for row in range(group_start[g], group_start[g + 1]):
            if value[row] > 0.0:
                excess = _excess(w, value, g)
                if w.kind[g] == SOFT:
                    state.objective += w.cap[g] * excess
                elif excess / w.length[g] > state.violation:
                    state.violation = excess / w.length[g]
                break


@inner
def linearise(w: Any) -> None:
    """The slopes of the dynamics and of the margins along the plan, in the selected region."""
    z, given, selected, slopes, coefficient, row_start = w.z, w.given, w.selected, w.slopes, w.coefficient, w.row_start
    for t in range(w.horizon + 1):
        row = w.static_rows + t * w.pieces
        disturbance = at(given, w.disturbance_at + min(t, w.horizon - 1) * w.disturbances)
        point = (at(z, t * w.size), at(z, (t + 1) * w.size - w.m), disturbance, at(selected, row))
        call(w.linearise, (*point, at(slopes, t * slopes.shape[1]), at(coefficient, row_start[row])))
    w.state[0].has_basis = False


@kernel
def run_costate(w: Any) -> None:
    """The `weight` of each max term and the `input_gradient`, in the Lagrangian at the present multipliers."""
    z, given, selected, total, gradient, multiplier = w.z, w.given, w.selected, w.total, w.gradient, w.multiplier
    row_start, column, coefficient, costate, ns = w.row_start, w.column, w.coefficient, w.ds, w.n + w.m
    live, weight, input_gradient = w.live, w.weight, w.input_gradient
    for a in range(len(total)):
        total[a] = gradient[a]
    for row in range(w.static_rows):
        if multiplier[row] != 0.0:
            for k in range(row_start[row], row_start[row + 1]):
                total[column[k]] += multiplier[row] * coefficient[k]
    for i in range(ns):
        costate[(w.horizon + 1) % 2, i] = 0.0
    for t in range(w.horizon, -1, -1):
        row = w.static_rows + t * w.pieces
        disturbance = at(given, w.disturbance_at + min(t, w.horizon - 1) * w.disturbances)
        point = (at(z, t * w.size), at(z, (t + 1) * w.size - w.m), disturbance, at(selected, row), at(live, t))
        pulls = (at(costate, (t + 1) % 2 * ns), at(total, t * w.size), at(multiplier, row))
        results = (at(costate, t % 2 * ns), at(input_gradient, t * w.m), at(weight, w.static_groups + t * w.terms))
        call(w.adjoint, (*point, *pulls, *results))


@inner
def all_finite(values: Any) -> bool:
    total = 0.0
    for value in values:
        total += 0.0 * value
    return np.isfinite(total)
