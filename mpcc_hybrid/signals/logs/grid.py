"""From stamped rows to runs that are evenly sampled. Inputs are held; an output that was not measured is NaN."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.logs.table import check_size

Run = tuple[Array, Array]
Rows = NDArray[np.intp]

_JITTER = 0.3  # of a step: how far from a whole number of steps two rows may lie
_COARSE = 0.3  # the share of repeated or skipped stamps above which they are rounding, and no accident
_DISORDER = 0.1  # the share of backward steps above which rows are in no order at all
_BLOCK = 2000  # the sample time of a long record is taken from twenty blocks of this many rows
_FILTER_REACH = 4  # new samples, to each side


def in_order(t: Array, max_gap: int, notes: list[str]) -> tuple[Rows | slice, Rows]:
    """(the rows to keep, in order of time; the places among them where the clock starts again)."""
    if (t[1:] > t[:-1]).all():
        return slice(None), np.empty(0, dtype=np.intp)
    rows = np.flatnonzero(~np.isnan(t))
    if len(rows) < max(2, len(t) / 2):
        raise ValueError(f"only {len(rows)} of its {len(t)} rows hold a time")
    if len(rows) < len(t):
        notes.append(f"Left out {len(t) - len(rows)} row(s) without a time.")
    steps = np.diff(t[rows])
    if (steps < 0).sum() > (steps > 0).sum():
        rows, steps = rows[::-1], -steps[::-1]
        notes.append("The rows were in reverse order.")
    clock = np.zeros(len(rows), dtype=np.intp)
    if (steps < 0).any():
        back = -steps / np.median(steps[steps > 0])
        leaps = (back > max_gap + 1) | ((back > 1.5) & (t[rows[1:]] <= t[rows[0]]))
        if (steps < 0).mean() < _DISORDER:
            clock[1:] = np.cumsum(leaps)
        if clock[-1]:
            notes.append(f"The clock goes back {clock[-1]} time(s); a new run starts there.")
        if (steps < 0).sum() > clock[-1]:
            rows = rows[np.lexsort((t[rows], clock))]
            notes.append("Sorted the rows by time.")
    last = np.append((np.diff(t[rows]) != 0) | (np.diff(clock) != 0), True)
    if last.sum() < max(2, (1 - _COARSE) * len(rows) - 2):
        raise ValueError(f"its {len(rows)} rows have only {last.sum()} different stamp(s)")
    if not last.all():
        notes.append(f"Left out {(~last).sum()} row(s) whose stamp the next row repeats.")
    return rows[last], np.flatnonzero(np.diff(clock[last])) + 1


def sample_time(t: Array) -> tuple[float, bool]:
    """(the sample time, whether the stamps keep to it). It is a round number if their scatter allows one."""
    blocks = t[: len(t) // _BLOCK * _BLOCK].reshape(-1, _BLOCK)
    steps = np.diff(blocks[:: len(blocks) // 20] if len(blocks) > 20 else t).ravel()
    steps = steps[steps > 0]
    usual = float(np.quantile(steps, 0.5, method="lower"))
    single = steps[np.abs(steps - usual) < 0.5 * usual]
    mean, scatter = float(single.mean()), float(single.std())
    ratios = steps[steps < 5 * mean] / mean
    even = bool(np.mean(np.abs(ratios - np.maximum(np.rint(ratios), 1)) > _JITTER) < 0.02)
    error = max(3 * scatter / np.sqrt(len(single)), 1e-9 * mean, 2 * np.spacing(abs(t[-1])) / len(single))
    # A loop that sleeps for a round time runs a little slow, by less than it jitters.
    return _rounded(mean, error, max(error, min(scatter, 0.005 * mean))), even


def coarse_sample_time(t: Array) -> float | None:
    """The time between even rows whose stamps were rounded to about a step or more; None for other stamps."""
    steps = np.diff(t[:_BLOCK])
    if len(t) < 10 or not (steps >= 0).all() or not steps.any():
        return None
    tick = steps[steps > 0].min()
    ticks = np.rint(steps / tick)
    if np.mean(ticks != 1) < _COARSE or not np.allclose(steps, ticks * tick, rtol=1e-3):
        return None
    first, last = np.flatnonzero(np.diff(t))[[0, -1]] + 1  # a stamp is nearest to the truth where it changes
    slope = float(t[last] - t[first]) / max(last - first, 1)
    if first == last or not np.ptp(t - slope * np.arange(len(t))) < 1.5 * tick:
        return None
    error = min(tick, slope) / (last - first)
    return _rounded(slope, error, error)


def _rounded(value: float, error: float, slack: float) -> float:
    """The roundest time or rate within `error` of a value, or within `slack` if it has only one or two digits."""
    for digits in range(1, 10):
        for candidate in (float(f"{value:.{digits}g}"), 1 / float(f"{1 / value:.{digits}g}")):
            if abs(candidate - value) <= (slack if digits <= 2 else error):
                return candidate
    return value


def on_grid(t: Array, restarts: Rows, run: Run, step: float, even: bool, max_gap: int, notes: list[str]) -> list[Run]:
    """One row per step, in runs that end at each restart of the clock and at each gap of over `max_gap` rows."""
    steps = np.diff(t)
    if even and 0.5 * step < steps.min() and steps.max() < 1.5 * step:
        return [run]
    counts = np.rint(steps / step)
    counts[restarts - 1] = 1
    gaps = np.flatnonzero(counts > max_gap + 1) + 1
    if len(gaps):
        longest = (t[gaps] - t[gaps - 1]).max()
        notes.append(f"Split the record at {len(gaps)} gap(s), of up to {longest:.6g} s.")
    counts[gaps - 1] = 1
    check_size(int(counts.sum()), run[0].shape[1] + run[1].shape[1])
    parts = [slice(*ends) for ends in pairwise([0, *np.union1d(gaps, restarts), len(t)])]
    if not even:
        notes.append(f"The stamps are uneven: resampled to {step:.6g} s, holding inputs and interpolating outputs.")
        return [_interpolated(t[part], run[0][part], run[1][part], step) for part in parts]
    places = np.concatenate([[0], np.cumsum(counts)]).astype(np.intp)
    if crowded := (counts == 0).sum():
        notes.append(f"Left out {crowded} row(s) that the next row follows within half a step.")
    if lost := places[-1] + 1 - len(t) + crowded:
        notes.append(f"{lost} row(s) are missing in short dropouts: inputs are held and outputs masked.")
    return [_spread(places[part] - places[part.start], run[0][part], run[1][part]) for part in parts]


def take(run: Run, rows: Rows | slice) -> Run:
    """Some rows of a run, whose channels each lie together in memory."""
    u, y = (part[rows] if isinstance(rows, slice) else part.T.take(rows, axis=1).T for part in run)
    return u, y


def with_inputs_held(run: Run, max_gap: int) -> Iterator[Run]:
    """The stretches of a run over which every input is known, holding its last value for `max_gap` rows at most."""
    u, y = run
    missing = np.isnan(u)
    if not missing.any():
        yield run
        return
    u, usable = u.copy(order="K"), np.ones(len(u), dtype=bool)
    for j, holes in enumerate(missing.T):
        starts, stops = _stretches(holes).T
        u[holes, j] = np.repeat(u[starts - 1, j], stops - starts)
        usable[holes] &= np.repeat((starts > 0) & (stops - starts <= max_gap), stops - starts)
    for start, stop in _stretches(usable):
        yield u[start:stop], y[start:stop]


def resampled(run: Run, step: float, dt: float) -> Run:
    """A run at the sample time `dt`. Inputs are held. Outputs are low-pass filtered without delay, or masked."""
    u, y = run
    ratio = dt / step
    count = int((len(u) - 1) / ratio + 1e-6) + 1
    check_size(count, u.shape[1] + y.shape[1])
    places, rows = np.arange(count) * ratio, np.arange(len(u))
    nearest = np.rint(places).astype(np.intp)
    outputs = np.full((count, y.shape[1]), np.nan)
    for i, measured in enumerate(~np.isnan(y.T)):
        if measured.any():
            signal = np.interp(rows, rows[measured], y[measured, i])
            kept = measured[nearest] & (np.abs(places - nearest) <= ratio / 2)
            outputs[kept, i] = np.interp(places[kept], rows, _low_pass(signal, ratio) if ratio > 1 else signal)
    return u[(places + 1e-6).astype(np.intp)], outputs


def _stretches(flags: NDArray[np.bool_]) -> Rows:
    """One row (start, stop) for each stretch of True."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def _low_pass(signal: Array, ratio: float) -> Array:
    from scipy.signal import firwin, oaconvolve

    reach = min(int(_FILTER_REACH * ratio), len(signal) - 1)
    padded = np.pad(signal, reach, mode="reflect", reflect_type="odd")
    return oaconvolve(padded, firwin(2 * reach + 1, 1 / ratio), mode="valid")


def _spread(places: Rows, u: Array, y: Array) -> Run:
    """Each row at its place. Of two rows at one place, the later is kept."""
    spans = np.diff(places, append=places[-1] + 1)
    if (spans == 1).all():
        return u, y
    source = np.repeat(np.arange(len(u)), spans)
    u, y = take((u, y), source)
    y[np.flatnonzero(source[1:] == source[:-1]) + 1] = np.nan
    return u, y


def _interpolated(t: Array, u: Array, y: Array, step: float) -> Run:
    """Uneven rows on an even grid. An output is masked where no measurement lies within a step."""
    t = (t - t[0]) / step
    grid = np.arange(int(t[-1] + 1e-6) + 1)
    outputs = np.full((len(grid), y.shape[1]), np.nan)
    for i, measured in enumerate(~np.isnan(y.T)):
        if measured.any():
            times = t[measured]
            nearest = times[np.rint(np.interp(grid, times, np.arange(len(times)))).astype(np.intp)]
            near = np.abs(nearest - grid) < 0.75
            outputs[near, i] = np.interp(grid[near], times, y[measured, i])
    return u[np.searchsorted(t, grid + 1e-6) - 1], outputs
