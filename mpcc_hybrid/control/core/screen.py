"""Outlier rejection for measurements such as -9999: a gate on the innovation, which accepts a jump that lasts.

An output passes if it is near its prediction by any of these measures: half its range in training or, without
training, most of its own size; ten times the recent innovations; five times the recent predicted changes. A first
measurement and a disturbance have no prediction. They pass within ten ranges, or a thousand sizes.
"""

import numpy as np

from mpcc_hybrid.control.core.controller import IMPLAUSIBLE, MISSING, Controller
from mpcc_hybrid.estimation.filter import predict
from mpcc_hybrid.symbolic.jit.machine import at
from mpcc_hybrid.symbolic.jit.shared import inner

ROWS = 6
"""Of `Controller.screen`, which has a column for each output and then for each of the model's inputs."""
_LAST, _LEVEL, SURPRISE, _PACE, _ACCEPTED, _REJECTED = range(ROWS)
_PATIENCE, _LONG_PATIENCE, _ABSURD = 2, 10, 100.0  # samples that are held back; more if this far past the gate


@inner
def screen_outputs(c: Controller) -> None:
    """Put NaN for each implausible entry of `measured`, and note the `faults`."""
    n, screen, known = c.n, c.screen, c.memory[0].started
    if known:
        predict(c, at(c.x, 0), at(c.before, 0))
        for a in range(n):
            c.predicted[a] = c.following[a] + c.offset[a]
        predict(c, at(c.predicted, 0), at(c.inputs, 0))
    for i in range(c.p):
        wanted = abs(c.reference[i])
        if known and screen[_ACCEPTED, i] > 0.0:
            expected = c.y[i] + c.offset[n + i]
            screen[_PACE, i] = max(0.9 * screen[_PACE, i], abs(expected - screen[_LAST, i]))
            gate = max(_usual(c, i, wanted), 10 * np.sqrt(screen[SURPRISE, i]), 5 * screen[_PACE, i])
        else:
            expected, gate = _last(c, i), _wide(c, i, wanted)
        if _rejected(c, i, c.measured[i], expected, gate):
            c.measured[i] = np.nan


@inner
def is_implausible_input(c: Controller, k: int, value: float) -> bool:
    """The same for the model's input k, which is a measured disturbance."""
    return _rejected(c, c.p + k, value, _last(c, c.p + k), _wide(c, c.p + k, 0.0))


@inner
def _last(c: Controller, i: int) -> float:
    return c.screen[_LAST, i] if c.screen[_ACCEPTED, i] > 0.0 else c.mean[i]


@inner
def _usual(c: Controller, i: int, wanted: float) -> float:
    """The innovation that is plausible however calm the plant has been."""
    if 0.0 < c.highest[i] - c.lowest[i] < np.inf:
        return 0.5 * (c.highest[i] - c.lowest[i])
    level = max(c.screen[_LEVEL, i], wanted)
    if level <= 1e-12 * c.typical[i]:
        return 100 * c.typical[i]
    # The first samples may be noise that happens to be small, above all about a reference of zero.
    early = max(1.0, 10 / c.screen[_ACCEPTED, i]) ** 2
    return 0.8 * level * (early if wanted > 0.0 else early**2)


@inner
def _wide(c: Controller, i: int, wanted: float) -> float:
    if 0.0 < c.highest[i] - c.lowest[i] < np.inf:
        return 10 * (c.highest[i] - c.lowest[i])
    level = max(c.screen[_LEVEL, i], wanted)
    return 1e3 * level if level > 0.0 else np.inf


@inner
def _rejected(c: Controller, i: int, value: float, expected: float, gate: float) -> bool:
    screen, innovation = c.screen, abs(value - expected)
    if not np.isfinite(value):
        c.faults[i] |= MISSING
        return False
    if innovation > gate and screen[_REJECTED, i] < (_LONG_PATIENCE if innovation > _ABSURD * gate else _PATIENCE):
        screen[_REJECTED, i] += 1.0
        c.faults[i] |= IMPLAUSIBLE
        return True
    if screen[_ACCEPTED, i] > 0.0 and innovation < 1e150:
        screen[SURPRISE, i] += max(0.05, 1.0 / screen[_ACCEPTED, i]) * (innovation**2 - screen[SURPRISE, i])
    screen[_LAST, i], screen[_LEVEL, i] = value, max(0.999 * screen[_LEVEL, i], abs(value))
    screen[_ACCEPTED, i] += 1.0
    screen[_REJECTED, i] = 0.0
    return False
