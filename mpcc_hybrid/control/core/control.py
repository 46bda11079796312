"""One step of the controller: from a measurement to the next input."""

import numpy as np

from mpcc_hybrid.control.core.controller import (
    APPLIED,
    IMPLAUSIBLE,
    MISSING,
    ONE_DISTURBANCE,
    ONE_REFERENCE,
    OUTSIDE,
    REFERENCE,
    Controller,
)
from mpcc_hybrid.control.core.observer import start_at_rest, update
from mpcc_hybrid.control.core.screen import is_implausible_input, screen_outputs
from mpcc_hybrid.control.core.search import ALWAYS, IF_IT_FAILS, search
from mpcc_hybrid.control.core.start import load_data
from mpcc_hybrid.control.core.trajectory import clip
from mpcc_hybrid.control.core.workspace import INVALID, SUCCESS, Workspace
from mpcc_hybrid.symbolic.jit.shared import inner

REFUSED, BLIND, WARM, COLD = range(4)
"""What `sense` finds: a reference that is not finite, no estimate of the state, or a problem to solve from the shifted
plan alone, or from other starts too."""

_LONGEST_WAIT = 32


@inner
def restart(c: Controller, has_prev: bool) -> None:
    """Forget the past. With `has_prev`, `u` holds the input that is being applied."""
    memory = c.memory[0]
    for k in range(len(c.inputs)):
        c.inputs[k] = c.mean[c.p + k]
    for j in range(c.m):
        c.u[j] = c.inputs[c.moved[j]] = c.u[j] if has_prev else c.inputs[c.moved[j]]
    for t in range(c.horizon):
        for i in range(c.p):
            c.reference[t * c.p + i] = c.mean[i]
    c.screen.fill(0.0)
    memory.started = memory.has_guess = memory.has_reference = False
    memory.has_prev, memory.wait, memory.patience = has_prev, 0, 0


@inner
def control(c: Controller, w: Workspace, given: int) -> int:
    """Take in a measurement, and leave the input to apply in `c.u`. Returns the status: 0 for a normal step."""
    found, outcome = sense(c, given), w.outcome[0]
    if found == REFUSED:
        for j in range(c.m):
            c.u[j] = min(max(c.u[j], c.settings[j]), c.settings[c.m + j]) if not c.memory[0].has_prev else c.u[j]
        return INVALID
    status, usable = INVALID, False
    if found != BLIND:
        status = search(w, ALWAYS if found == COLD else IF_IT_FAILS)
        usable = outcome.feasible or outcome.worst >= 0
    if usable:
        for t in range(c.horizon):
            for j in range(c.m):
                c.guess[t * c.m + j] = w.z[(t + 1) * w.size - c.m + j]
        for i in range(c.p):
            c.ends[i], c.ends[c.p + i] = w.z[w.n + i], w.z[c.horizon * w.size + w.n + i]
    else:  # The last input is held, as far as its bounds allow.
        load_data(w)
        for j in range(c.m):
            w.trial[w.size - c.m + j] = c.inputs[c.moved[j]]
        clip(w, 0, False)
        for j in range(c.m):
            c.guess[j] = w.trial[w.size - c.m + j] if np.isfinite(w.trial[w.size - c.m + j]) else c.inputs[c.moved[j]]
    conclude(c, usable, status == SUCCESS)
    return INVALID if c.memory[0].faults & (MISSING | IMPLAUSIBLE) else status


@inner
def sense(c: Controller, given: int) -> int:
    """Screen what the step is given, update the estimate, and put the problem's numbers into `step_data`."""
    memory = c.memory[0]
    memory.refused = not _take_reference(c, given)
    if memory.refused:
        return REFUSED
    c.faults.fill(0)
    for j in range(c.m if given & APPLIED else 0):
        if np.isfinite(c.applied[j]):
            c.inputs[c.moved[j]] = c.applied[j]
        else:
            c.faults[c.p + c.moved[j]] |= MISSING
        memory.has_prev = True
    for k in range(len(c.inputs)):
        c.before[k] = c.inputs[k]
    _take_disturbances(c, given)
    measured = False
    for i in range(c.p):
        _note_range(c, i, c.measured[i])
    screen_outputs(c)
    for i in range(c.p):
        measured |= np.isfinite(c.measured[i])
    if memory.started:
        update(c)
    if measured and not memory.started:
        start_at_rest(c, not memory.has_prev)
    _pose(c)
    if not memory.started:
        return BLIND
    # A warm start alone would stay for good where the input has no effect, as in a dead zone.
    return COLD if not memory.has_guess or (memory.patience > 0 and memory.wait == 0) else WARM


@inner
def conclude(c: Controller, usable: bool, success: bool) -> None:
    """Apply the first row of `guess`. If the rest is a `usable` plan too, shift it for the next step.

    While plans miss the reference, other starts are tried at intervals that double.
    """
    memory, p, missed = c.memory[0], c.p, not success
    for j in range(c.m):
        c.u[j] = c.inputs[c.moved[j]] = c.guess[j]
    for k in range(len(c.guess) - c.m):
        c.guess[k] = c.guess[k + c.m]
    for k in range(len(c.schedule)):
        c.schedule[k] = c.schedule[c.later[k]]
    memory.has_prev, memory.has_guess, memory.faults = True, usable, 0
    for k in range(len(c.inputs)):
        _note_range(c, p + k, c.inputs[k])
    for i in range(len(c.faults)):
        memory.faults |= c.faults[i]
    for i in range(p):
        wanted = c.reference[(c.horizon - 1) * p + i]
        near = 0.01 * c.typical[i] if c.fitted else 1e-3 * max(abs(wanted), abs(c.ends[i]))
        missed |= _is_tracked(c, i) and abs(c.ends[p + i] - wanted) > near
    if not missed:
        memory.wait = memory.patience = 0
    elif memory.wait:
        memory.wait -= 1
    else:
        memory.wait, memory.patience = memory.patience, min(2 * memory.patience + 1, _LONGEST_WAIT)


@inner
def _is_tracked(c: Controller, i: int) -> bool:
    return c.settings[2 * c.m + i] + c.settings[2 * c.m + c.p + i] > 0.0


@inner
def _note_range(c: Controller, channel: int, value: float) -> None:
    if value < c.lowest[channel] or value > c.highest[channel]:
        c.faults[channel] |= OUTSIDE


@inner
def _take_reference(c: Controller, given: int) -> bool:
    """Or go on with the last one. False, with nothing changed, if that of a tracked output is not finite."""
    p, rows = c.p, 1 if given & ONE_REFERENCE else c.horizon
    if not given & REFERENCE:
        for k in range(len(c.reference) - p):
            c.reference[k] = c.reference[k + p]
        return True
    for t in range(rows):
        for i in range(p):
            if not np.isfinite(c.given_reference[t * p + i]):
                if _is_tracked(c, i):
                    return False
                c.given_reference[t * p + i] = c.mean[i]
    for t in range(c.horizon):
        for i in range(p):
            c.reference[t * p + i] = c.given_reference[min(t, rows - 1) * p + i]
    c.memory[0].has_reference = True
    return True


@inner
def _take_disturbances(c: Controller, given: int) -> None:
    """A value that is missing or implausible is replaced by the one before it."""
    count, rows = len(c.disturbed), 1 if given & ONE_DISTURBANCE else c.horizon
    for j in range(count):
        k, first = c.disturbed[j], c.preview[j]
        good, implausible = c.before[k], is_implausible_input(c, k, first)
        for t in range(c.horizon):
            value = c.preview[min(t, rows - 1) * count + j]
            if not np.isfinite(value):
                c.faults[c.p + k] |= MISSING
            elif not (implausible and value == first):
                good = value
            c.step_data[c.disturbance_at + t * count + j] = good
        c.inputs[k] = c.step_data[c.disturbance_at + j]


@inner
def _pose(c: Controller) -> None:
    memory, data, guess = c.memory[0], c.step_data, len(c.step_data) - len(c.guess)
    data[0], data[c.has_prev_at] = (0.0, 1.0) if memory.has_prev else (np.inf, 0.0)
    data[c.has_reference_at] = 1.0 if memory.has_reference else 0.0
    for k in range(len(c.schedule)):
        data[1 + k] = c.schedule[k]
    for a in range(c.n):
        data[c.x0_at + a] = c.x[a] if memory.started else 0.0
    for a in range(c.n + c.p):
        data[c.offset_at + a] = c.offset[a] if memory.offset_free and memory.started else 0.0
    for k in range(len(c.reference)):
        data[c.reference_at + k] = c.reference[k]
    for j in range(c.m):
        data[c.previous_at + j] = c.inputs[c.moved[j]] if memory.has_prev else 0.0
        for t in range(c.horizon):
            data[guess + t * c.m + j] = c.guess[t * c.m + j] if memory.has_guess else c.inputs[c.moved[j]]
