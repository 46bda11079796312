"""Whether the inputs of a record can tell what they do to the plant."""

from itertools import combinations

import numpy as np

from mpcc_hybrid.signals.arrays import Array

_LEAST_SWINGS = 3
_ALIKE = 0.9999  # a correlation


def input_warnings(u: Array, names: tuple[str, ...]) -> list[str]:
    """What is wrong with the inputs (samples, inputs), in a sentence each."""
    found, moving = [], {}
    for name, signal in zip(names, u.T, strict=True):
        if signal.min() == signal.max():
            found.append(f"The input {name!r} is constant, so the data cannot show what it does.")
            continue
        moving[name] = signal
        if (count := swings(signal)) < _LEAST_SWINGS:
            times = "once" if count == 1 else "twice"
            found.append(f"Too little excitation: the input {name!r} crosses its range only {times}.")
        elif _is_sinusoid(signal, count):
            found.append(f"Too little excitation: the input {name!r} is one sinusoid, which shows only one frequency.")
    for (first, a), (second, b) in combinations(moving.items(), 2):
        if abs(np.corrcoef(a, b)[0, 1]) > _ALIKE:
            alike = "identical" if np.array_equal(a, b) else "identical but for scale and offset"
            found.append(f"The inputs {first!r} and {second!r} are {alike}, so their effects cannot be told apart.")
    return found


def swings(signal: Array) -> int:
    """How often the signal goes from the lowest third of its range to the highest, or back. Spikes set no range."""
    low, high = np.percentile(signal, [1, 99])
    if low == high:
        low, high = signal.min(), signal.max()
    third = (high - low) / 3
    side = (signal > high - third).astype(int) - (signal < low + third)
    return int(np.count_nonzero(np.diff(side[side != 0])))


def _is_sinusoid(signal: Array, swings: int) -> bool:
    """Any shifted copy of a sinusoid is a combination of two others."""
    shift = max(1, len(signal) // (5 * swings))
    if len(signal) < 10 * shift + 20:
        return False
    variances = np.linalg.eigvalsh(np.cov([signal[i * shift : len(signal) - (5 - i) * shift] for i in range(6)]))
    return bool(variances[-3] < 1e-5 * variances[-1])


def moves(u: Array) -> int:
    """How often an input passes from one tenth of its range to another."""
    tenths = np.rint(10 * (u - u.min(axis=0)) / (np.ptp(u, axis=0) + 1e-300))
    return int(np.count_nonzero(np.diff(tenths, axis=0)))
