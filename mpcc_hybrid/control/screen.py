"""Measurements that cannot be right, such as -9999: a gate on the innovation, which a lasting jump passes."""

import numpy as np

from mpcc_hybrid.control.problem.dynamics import Dynamics
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.cache import kernel
from mpcc_hybrid.symbolic.jit.machine import at, call
from mpcc_hybrid.symbolic.jit.shared import inner

# The rows of the memory, which has a column for each output and then for each measured disturbance.
_RANGE, _TYPICAL, _LAST, _LEVEL, _SURPRISE, _PACE, _ACCEPTED, _REJECTED = range(8)
_PATIENCE, _LONG_PATIENCE, _ABSURD = 2, 10, 100.0  # samples that are held back; more if this far past the gate


class Screen:
    """An output passes if it is near its prediction by any of these measures: half its range in training or, without
    training, most of its own size; ten times the recent innovations; five times the recent predicted changes.

    A first measurement and a disturbance have no prediction. They pass within ten ranges, or a thousand sizes.
    """

    def __init__(self, dynamics: Dynamics, y_scale: Array) -> None:
        model, measured = dynamics.model, dynamics.measured
        self._parametric, self._numbers = model.parametric, model.numbers
        self._fresh = np.zeros((_REJECTED + 1, dynamics.p + len(measured)))
        ranges = np.append(model.outputs.high - model.outputs.low, (model.inputs.high - model.inputs.low)[measured])
        self._fresh[_RANGE] = np.where(np.isfinite(ranges), ranges, 0.0)
        self._fresh[_TYPICAL, : dynamics.p] = y_scale
        self._fresh[_LAST] = np.append(model.outputs.mean, model.inputs.mean[measured])
        self._memory, self._work = self._fresh.copy(), np.zeros(2 * dynamics.n + dynamics.p)
        self.disturbances(np.full(len(measured), np.nan))  # compiles now, and not in the first step
        self.outputs(np.full(dynamics.p, np.nan), np.zeros((1, dynamics.p)), False, *np.zeros((4, 0)))

    def reset(self) -> None:
        self._memory[:] = self._fresh

    def outputs(
        self, y: Array, reference: Array, known: bool, x: Array, offset: Array, before: Array, now: Array
    ) -> bool:
        """Put NaN for each wild entry of y, and say if there was one. x is the state a sample ago, if `known`."""
        step = self._parametric.step.address
        return _outputs(step, self._numbers, self._memory, self._work, y, reference, known, x, offset, before, now)

    def disturbances(self, values: Array) -> bool:
        """The same for the measured disturbances."""
        return _disturbances(self._memory, values)


@kernel
def _outputs(
    step: int,
    numbers: Array,
    memory: Array,
    work: Array,
    y: Array,
    reference: Array,
    known: bool,
    x: Array,
    offset: Array,
    before: Array,
    now: Array,
) -> bool:
    n, wild = len(x), False
    if known:
        call(step, (x, before, numbers, work, at(work, 2 * n)))
        for k in range(n):
            work[k] += offset[k]
        call(step, (work, now, numbers, at(work, n), at(work, 2 * n)))
    for i in range(len(y)):
        wanted = abs(reference[0, i])
        if known and memory[_ACCEPTED, i] > 0.0:
            expected = work[2 * n + i] + offset[n + i]
            memory[_PACE, i] = max(0.9 * memory[_PACE, i], abs(expected - memory[_LAST, i]))
            gate = max(_usual(memory, i, wanted), 10 * np.sqrt(memory[_SURPRISE, i]), 5 * memory[_PACE, i])
        else:
            expected, gate = memory[_LAST, i], _wide(memory, i, wanted)
        wild |= _rejected(memory, i, y, i, expected, gate)
    return wild


@kernel
def _disturbances(memory: Array, values: Array) -> bool:
    wild = False
    for k in range(len(values)):
        i = memory.shape[1] - len(values) + k
        wild |= _rejected(memory, i, values, k, memory[_LAST, i], _wide(memory, i, 0.0))
    return wild


@inner
def _usual(memory: Array, i: int, wanted: float) -> float:
    """The innovation that is plausible however calm the plant has been."""
    if memory[_RANGE, i] > 0.0:
        return 0.5 * memory[_RANGE, i]
    level = max(memory[_LEVEL, i], wanted)
    if level <= 1e-12 * memory[_TYPICAL, i]:
        return 100 * memory[_TYPICAL, i]
    # The first samples may be noise that happens to be small, above all about a reference of zero.
    return 0.8 * level * max(1.0, 10 / memory[_ACCEPTED, i]) ** (2 if wanted else 4)


@inner
def _wide(memory: Array, i: int, wanted: float) -> float:
    return 10 * memory[_RANGE, i] or 1e3 * max(memory[_LEVEL, i], wanted) or np.inf


@inner
def _rejected(memory: Array, i: int, values: Array, k: int, expected: float, gate: float) -> bool:
    value = values[k]
    innovation = abs(value - expected)
    if not np.isfinite(value):
        return False
    if innovation > gate and memory[_REJECTED, i] < (_LONG_PATIENCE if innovation > _ABSURD * gate else _PATIENCE):
        memory[_REJECTED, i] += 1.0
        values[k] = np.nan
        return True
    if memory[_ACCEPTED, i] > 0.0 and innovation < 1e150:
        memory[_SURPRISE, i] += max(0.05, 1.0 / memory[_ACCEPTED, i]) * (innovation**2 - memory[_SURPRISE, i])
    memory[_LAST, i], memory[_LEVEL, i] = value, max(0.999 * memory[_LEVEL, i], abs(value))
    memory[_ACCEPTED, i] += 1.0
    memory[_REJECTED, i] = 0.0
    return False
