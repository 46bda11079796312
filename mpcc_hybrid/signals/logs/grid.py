"""From stamped rows to runs that are evenly sampled. Inputs are held; an output that was not measured is NaN."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.logs.table import check_size
from mpcc_hybrid.signals.spikes import Mask, stretches

Run = tuple[Array, Array]
Rows = NDArray[np.intp]

_JITTER = 0.3  # of a step: how far from a whole number of steps two rows may lie
_COARSE = 0.3  # if a larger share of stamps repeat or skip, the logger rounded them
_DISORDER = 0.1  # the share of backward steps above which rows are in no order at all
_FILTER_REACH = 4  # new samples, to each side
_ADVICE = "Give time_format=, or dt= in place of time=."


def _in_order(t: Array, what: str, max_gap: int, notes: list[str]) -> tuple[Rows, Rows, Mask]:
    """Sort the rows by time. Returns the first and the last row of each stamp, and where the clock restarts."""
    rows = np.flatnonzero(~np.isnan(t))
    if len(rows) < max(2, len(t) / 2):
        raise ValueError(f"{what} holds a time in only {len(rows)} of its {len(t)} rows. {_ADVICE}")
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
        raise ValueError(f"{what} has only {last.sum()} different stamp(s) in {len(rows)} rows. {_ADVICE}")
    return rows[np.roll(last, 1)], rows[last], np.diff(clock[last]) != 0


def sample_time(t: Array, quantile: float = 0.5) -> tuple[float, bool]:
    """The sample time, rounded as far as the jitter allows, and whether the stamps are evenly spaced."""
    steps = np.diff(t)
    steps = steps[steps > 0]
    usual = float(np.quantile(steps, quantile, method="lower"))
    single = steps[np.abs(steps - usual) < 0.5 * usual]
    mean, scatter = float(single.mean()), float(single.std())
    ratios = steps[steps < 5 * mean] / mean
    even = bool(np.mean(np.abs(ratios - np.maximum(np.rint(ratios), 1)) > _JITTER) < 0.02)
    error = max(3 * scatter / np.sqrt(len(single)), 1e-9 * mean, 2 * np.spacing(abs(t[-1])) / len(single))
    # A loop that sleeps for a round time runs a little slow, by less than it jitters.
    return _rounded(mean, error, max(error, min(scatter, 0.005 * mean))), even


def _coarse_sample_time(t: Array) -> float | None:
    """The time between even rows whose stamps were rounded to about a step or more; None for other stamps."""
    steps = np.diff(t[:2000])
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


def on_grid(t: Array, run: Run, what: str, max_gap: int, notes: list[str]) -> tuple[list[Run], float]:
    """(runs, their sample time). A run ends at each restart of the clock and at each gap of over `max_gap` rows."""
    if step := _coarse_sample_time(t):
        notes.append(f"The stamps are too coarse to tell rows apart; on average these are {step:.6g} s apart.")
        return [run], step
    firsts, kept, restarts = _in_order(t, what, max_gap, notes)
    step, even = sample_time(t[kept])
    counts = np.where(restarts, 1, np.rint(np.diff(t[kept]) / step))
    ends = restarts | (counts > max_gap + 1)
    # A step that opens a run is logged as two rows at one stamp. Only the first tells what the inputs were before.
    steps = np.flatnonzero(np.append(True, ends) & (np.abs(run[0][firsts] - run[0][kept]) > 0).any(axis=1))
    if len(steps):
        notes.append(
            f"{len(steps)} run(s) open with a step at a repeated stamp. The row before it is put a sample earlier."
        )
    if repeats := np.count_nonzero(~np.isnan(t)) - len(kept) - len(steps):
        notes.append(f"Left out {repeats} row(s) whose stamp the next row repeats.")
    t, kept = np.insert(t[kept], steps, t[kept[steps]] - step), np.insert(kept, steps, firsts[steps])
    (u, y), counts, ends = (part[kept] for part in run), np.insert(counts, steps, 1), np.insert(ends, steps, False)
    if not even:
        notes.append(f"The stamps are uneven: resampled to {step:.6g} s, holding inputs and interpolating outputs.")
        parts = zip(*(np.split(part, _starts(counts, ends, step, notes)) for part in (t, u, y)), strict=True)
        return [resampled((t - t[0]) / step, (u, y), reach=0.75) for t, u, y in parts], step
    if crowded := (counts == 0).sum():
        notes.append(f"Left out {crowded} row(s) that the next row follows within half a step.")
    if lost := (counts[~ends] - 1).clip(0).sum():
        notes.append(f"{lost:.0f} row(s) are missing in short dropouts: inputs are held and outputs masked.")
    return spread(counts, ends, (u, y), step, notes), step


def spread(counts: Array, ends: Mask, run: Run, step: float, notes: list[str]) -> list[Run]:
    """Place rows `counts` steps apart, and split the runs at `ends`. Of two rows at one step, the later is kept."""
    spans = np.append(np.where(ends, 1, counts), 1).astype(np.intp)
    check_size(int(spans.sum()), run[0].shape[1] + run[1].shape[1])
    source, starts = np.repeat(np.arange(len(spans)), spans), np.cumsum(spans)[_starts(counts, ends, step, notes) - 1]
    y = np.where(np.diff(source, prepend=-1)[:, None], run[1][source], np.nan)
    return list(zip(np.split(run[0][source], starts), np.split(y, starts), strict=True))


def _starts(counts: Array, ends: Mask, step: float, notes: list[str]) -> Rows:
    if gaps := (counts[ends] > 1).sum():
        notes.append(f"Split the record at {gaps} gap(s), of up to {counts.max() * step:.6g} s.")
    return np.flatnonzero(ends) + 1


def usable(runs: Sequence[Run], input_names: Sequence[str], max_gap: int, notes: list[str]) -> list[Run]:
    """The stretches of two samples or more in which every input is known, held for `max_gap` rows at most."""
    kept, missing = [], sum(np.isnan(u).sum(axis=0) for u, _ in runs)
    for u, y in runs:
        known = np.ones(len(u), dtype=bool)
        for j, holes in enumerate(np.isnan(u).T):
            starts, stops = stretches(holes).T
            u[holes, j] = np.repeat(u[starts - 1, j], stops - starts)
            known[holes] &= np.repeat((starts > 0) & (stops - starts <= max_gap), stops - starts)
        kept += [(u[start:stop], y[start:stop]) for start, stop in stretches(known) if stop - start > 1]
    before, after = (sum(len(u) for u, _ in group) for group in (runs, kept))
    if 2 * after < before:
        cause = f"Input {input_names[int(np.argmax(missing))]!r} is missing" if np.any(missing) else "There are gaps"
        advice = f"If a value stands until the next one is logged, raise max_gap (now {max_gap} rows)."
        raise ValueError(f"{cause} for so long that only {after} of {before} rows are usable. {advice}")
    if lost := before - after:
        notes.append(f"Left out {lost} row(s) with unknown inputs or no neighbour, which leaves {len(kept)} run(s).")
    return kept


def resampled(t: Array, run: Run, ratio: float = 1, reach: float = 0.5) -> Run:
    """A run at the whole numbers of `t`. Inputs are held. Outputs are masked if no measurement is within `reach`.

    With `ratio` rows to a new step, outputs are first low-pass filtered without delay.
    """
    u, y = run
    check_size(count := int(t[-1] + 1e-6) + 1, u.shape[1] + y.shape[1])
    grid, outputs = np.arange(count), np.full((count, y.shape[1]), np.nan)
    for i, measured in enumerate(~np.isnan(y.T)):
        if len(times := t[measured]):
            nearest = times[np.rint(np.interp(grid, times, np.arange(len(times)))).astype(np.intp)]
            near, signal = np.abs(nearest - grid) <= reach, np.interp(t, times, y[measured, i])
            if ratio > 1:
                from scipy.signal import firwin, oaconvolve

                half = min(int(_FILTER_REACH * ratio), len(t) - 1)
                padded = np.pad(signal, half, "reflect", reflect_type="odd")
                signal = oaconvolve(padded, firwin(2 * half + 1, 1 / ratio), mode="valid")
            outputs[near, i] = np.interp(grid[near], t, signal)
    return u[np.searchsorted(t, grid + 1e-6) - 1], outputs
