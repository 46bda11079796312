"""Samples that are no measurement: a logger's codes for "missing", and isolated outliers."""

import numpy as np
from numpy.typing import NDArray

from mpcc_hybrid.signals.arrays import Array

Mask = NDArray[np.bool_]

_DECIMAL_NINES = [999.25, 999.9, 999.99, 9999.9, 9999.99, 99999.9]
_NINES = np.r_[10.0 ** np.arange(3, 10) - 1, _DECIMAL_NINES, np.array(_DECIMAL_NINES, dtype=np.float32)]
_INTEGER_LIMITS = [2**15 - 1, -(2**15 - 1), -(2**15), 2**16 - 1, 2**31 - 1, -(2**31 - 1), -(2**31), 2**32 - 1]
_OVERFLOW = 1e20  # 1e20, 1e30, 9.9e37 and the largest float are all in use
_LONGEST = 4  # more outliers in a row than this are a real pulse
_MOST = 0.1  # if a larger share of the samples are pulses, they are the normal behaviour of the channel


def spikes(values: Array, *, held: bool = False) -> Mask:
    """Which samples of one channel are codes for "missing", or outliers.

    Up to four samples in a row are outliers if the signal jumps to them and back, by several times more than it moves
    nearby and twice as much as its usual largest steps. Steps, longer pulses and whatever dies away are not.

    Args:
        values: (samples,). NaN is skipped, and never flagged.
        held: For an input, where a pulse of one sample is normal: only values far outside its range count.
    """
    flags = missing_codes(values) | np.isinf(values)
    rest = np.flatnonzero(~flags & ~np.isnan(values))
    if len(rest) > 2 * _LONGEST + 1:
        flags[rest] = (_far_out if held else _isolated)(values[rest])
    return flags


def missing_codes(values: Array) -> Mask:
    """Which samples are certainly a code such as -9999, 32767 or 1e30: one that the others come nowhere near."""
    flags = np.abs(values) >= _NINES[0]
    large = values[flags]
    flags[flags] = (np.abs(large) >= _OVERFLOW) | np.isin(large, np.r_[_NINES, -_NINES, _INTEGER_LIMITS])
    if not flags.any():
        return flags
    rest, found = values[~flags & ~np.isnan(values)], values[flags]
    if not len(rest):
        return flags & (values < 0) & (np.ptp(found) == 0)
    size = np.abs(rest).max()
    # A switch between two or three levels may well have full scale as one of them.
    margin = 4 if len(np.unique(rest[:: len(rest) // 10_000 + 1])) > 10 else 100
    apart = (np.abs(found) > margin * size) & (size > 0)
    apart |= np.isin(-found, _NINES) & (rest.min() > found / 10) & ~np.isin(-found, found)
    flags[flags] = np.where(np.abs(found) >= _OVERFLOW, np.abs(found) / 1e6 > size, apart)
    return flags


def stretches(flags: Mask) -> NDArray[np.intp]:
    """One row (start, stop) for each stretch of True."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def _far_out(x: Array) -> Mask:
    """A few samples beyond a wide gap in the distances from the median."""
    distance = np.abs(x - np.median(x))
    first = int((1 - _MOST) * len(x)) - 1
    top = np.sort(np.partition(distance, first)[first:])
    for edge in top[:-1][(top[1:] / 20 > top[:-1]) & (top[:-1] > 0)]:
        flags = distance > edge
        # If the others are only noise, this may be the one pulse of an impulse test.
        moves = np.diff(x[~flags]).std() < x[~flags].std()
        starts, stops = stretches(flags).T
        if (moves or distance[flags].min() / 1e4 > edge) and (stops - starts).max() <= _LONGEST:
            return flags
    return np.zeros(len(x), dtype=bool)


def _isolated(x: Array) -> Mask:
    """Short departures from the running median, which begin and end with a jump."""
    from scipy import ndimage

    width = 2 * _LONGEST + 1
    padded = np.pad(x, _LONGEST, mode="median", stat_length=width)
    departure = np.abs(x - ndimage.median_filter(padded, width)[_LONGEST:-_LONGEST])
    steps = np.abs(np.diff(x))
    nearby = ndimage.percentile_filter(np.append(steps, steps[-2]), 70, min(41, len(x)))
    flags = departure > np.maximum(5 * nearby, 1e-9 * np.abs(x))
    if not flags.any():
        return flags
    starts, stops = stretches(flags).T
    into = np.pad(steps, 1, constant_values=np.nan)  # into[k] is the step from sample k - 1 to sample k
    jump = np.fmin(into[starts], into[stops])
    normal = np.where(flags[1:] | flags[:-1], 0, steps)
    beside = ndimage.maximum_filter1d(np.append(normal, 0), 3 * width)[starts]
    needed = np.maximum(4 * beside, 2 * _large_step(normal))
    # A real response decays, so its last flagged sample is far smaller than its peak. That needs a larger jump.
    needed[3 * departure[stops - 1] < np.maximum.reduceat(departure * flags, starts)] *= 10
    if np.ptp(x[~flags]) > 0:
        needed = np.maximum(needed, 2.5 * steps[steps > 0].min())  # the resolution of a quantised signal
    else:
        needed = np.maximum(needed, min(2.5 * steps[steps > 0].min(), np.abs(x[~flags][0]) or np.inf))
    flags[flags] = np.repeat((jump > needed) & (stops - starts <= _LONGEST), stops - starts)
    return flags & (flags.sum() <= max(_LONGEST, _MOST * len(x)))


def _large_step(steps: Array) -> float:
    """The 99.9 % quantile of the steps. The two largest are always left out: they may be the edges of one fault."""
    moving = steps[steps > 0]
    return float(np.quantile(moving, max(0, min(0.999, 1 - 2 / len(moving))), method="lower")) if len(moving) else 0.0
