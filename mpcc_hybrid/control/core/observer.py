"""The state of the plant, and what the model misses of it.

The filter runs on the model as it is. What it has to add to the state at each sample, and what is then left of the
output error, are smoothed into the offset [dx, dy] of x+ = f(x, u) + dx, y = h(x, u) + dy. At rest those two
equations hold exactly, which gives offset-free tracking. The offset is no state of the filter, so an integrating
plant stays detectable, and it integrates nothing, so it cannot wind up.
"""

import numpy as np

from mpcc_hybrid.control.core.controller import Controller
from mpcc_hybrid.control.core.discrete import revise, snap
from mpcc_hybrid.control.core.rest import find_rest
from mpcc_hybrid.estimation.filter import advance, correct, predict, reset_covariance
from mpcc_hybrid.symbolic.jit.clock import answer_signals, clock
from mpcc_hybrid.symbolic.jit.machine import at
from mpcc_hybrid.symbolic.jit.shared import inner

_SETTLING = 200  # samples, and one for each state


@inner
def update(c: Controller) -> None:
    """Go on one sample under `before`, and take in what was `measured` under `inputs`. NaN is not measured."""
    memory = c.memory[0]
    if memory.due:
        # Until there are enough residuals to smooth, their mean replaces what was assumed at the start.
        memory.updates += 1.0
        if len(c.discrete) > 0:
            revise(c)
        _observe(c, max(memory.adaptation, 1.0 / memory.updates))
    else:
        correct(c, at(c.inputs, 0), at(c.measured, 0))
    memory.due = True
    _check(c)


@inner
def start_here(c: Controller) -> None:
    """Take `x` as the state at the next measurement."""
    memory = c.memory[0]
    snap(c)
    reset_covariance(c)
    c.offset.fill(0.0)
    memory.started, memory.due, memory.updates = True, False, 0.0


@inner
def start_at_rest(c: Controller, guessed: bool) -> None:
    """Take the plant to have been at `measured` under `inputs` for long. If those are `guessed`, find them first."""
    memory = c.memory[0]
    until = clock() + 0.4 * (memory.deadline - clock())
    if guessed:
        find_rest(c, True, until)
        for j in range(c.m):
            k = c.moved[j]
            within = min(max(c.inputs[k], c.lowest[c.p + k]), c.highest[c.p + k])
            c.inputs[k] = min(max(within, c.settings[j]), c.settings[c.m + j])
    find_rest(c, False, until)
    snap(c)
    for k in range(len(c.inputs)):
        c.before[k] = c.inputs[k]
    if not c.linear:  # That of a linear model does not depend on the data, and has settled beforehand.
        reset_covariance(c)
    c.offset.fill(0.0)
    # The filter's own fixed point, so that nothing drifts while the plant stays where it is.
    for _ in range(_SETTLING + c.n):
        for a in range(c.n):
            c.last_x[a] = c.x[a]
        _observe(c, 1.0)
        if c.uncertain > 64:
            answer_signals()
        still = c.direct != 0 or c.settled[0]
        for a in range(c.n):
            still &= abs(c.x[a] - c.last_x[a]) <= 1e-14 * abs(c.x[a])
        if still or clock() > until:
            break
    for a in range(c.n if guessed or len(c.discrete) > 0 else 0):
        c.offset[a] = 0.0  # it would rest on inputs that were only guessed, or stop a relay that never rests
    memory.due, memory.updates = True, 0.0
    _check(c)


@inner
def _observe(c: Controller, gain: float) -> None:
    n, seen = c.n, False
    for i in range(c.p):
        seen |= np.isfinite(c.measured[i])
    advance(c, at(c.before, 0))
    for a in range(n):
        c.predicted[a] = c.x[a]
    correct(c, at(c.inputs, 0), at(c.measured, 0))
    for a in range(n):
        if not seen or (c.direct and a < c.p and not np.isfinite(c.measured[a])):
            c.x[a] += c.offset[a]  # coast on the model and its offset
        else:
            c.offset[a] += gain * (c.x[a] - c.predicted[a] - c.offset[a])
    predict(c, at(c.x, 0), at(c.inputs, 0))
    for i in range(c.p):
        if np.isfinite(c.measured[i]):
            c.offset[n + i] += gain * (c.measured[i] - c.y[i] - c.offset[n + i])


@inner
def _check(c: Controller) -> None:
    total = 0.0
    for a in range(c.n):
        total += c.x[a]
    for a in range(c.n + c.p):
        total += c.offset[a]
    c.memory[0].started = abs(total) < 1e150
