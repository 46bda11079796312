"""From a Table to evenly sampled runs of the chosen channels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.dataset import same_rate
from mpcc_hybrid.signals.logs import grid, stamps, tags
from mpcc_hybrid.signals.logs.quality import measured, with_quality
from mpcc_hybrid.signals.logs.table import MAX_CHANNELS, Column, Key, Options, Table, split_unit

Choice = Sequence[tuple[str | None, Key]]  # (the name to give, if any; the column to take)


@dataclass(frozen=True, eq=False)
class Log:
    """What was read: the parts of a Dataset, but `dt` is None if nothing states it, and there may be no output."""

    runs: Sequence[grid.Run]
    dt: float | None
    input_names: Sequence[str]
    output_names: Sequence[str]
    units: dict[str, str]
    notes: Sequence[str]


def extract(table: Table, inputs: Choice, outputs: Choice, options: Options) -> Log:
    """Read the chosen columns or tags of a table, and put them on an even grid of time."""
    dt = stamps.stated_sample_time(table, [table.find_one(options.dt)]) if isinstance(options.dt, str) else options.dt
    table = tags.by_tag(with_quality(table), [key for _, key in [*inputs, *outputs]], options)
    (names, columns, m), notes = _channels(table, inputs, outputs), list(table.notes)
    size = max(len(np.trim_zeros(column.cells.notna().to_numpy(), "b")) for column in columns)
    parsed = [measured(table, column, names[j], j < m, size, options, notes) for j, column in enumerate(columns)]
    for j, (numbers, _) in enumerate(parsed):
        if (count := np.isfinite(numbers).sum()) < 2 - (j < m and columns[j].times is not None):
            raise ValueError(" ".join([f"Too few samples: column {names[j]!r} holds {count} number(s).", *notes[-2:]]))
    values, times = [numbers for numbers, _ in parsed], [c.times for c in columns if c.times is not None]
    clocks = stamps.find_clocks(table, columns, options) if len(times) < len(columns) else []
    if times := stamps.own_times(table, clocks, options, notes) if clocks else times:
        entries = [tags.in_order(*channel, notes) for channel in zip(names, times, values, strict=True)]
        runs, step = tags.merged(entries, m, dt, options.max_gap, notes)
    else:
        for column in (*columns, *(c for c in clocks[0] if len(c.sample) > 1)):
            if (length := len(column.cells)) != len(values[0]):
                first = f"{columns[0].title!r} has {len(values[0])} samples"
                raise ValueError(f"Unequal lengths: {first} and {column.title!r} has {length}.")
        runs, step = _timed(table, clocks[0], np.array(values).T, m, dt, options, notes)
    runs = grid.usable(runs, names[:m], options.max_gap, notes)
    if step and dt and not same_rate(dt, step):
        runs = [grid.resampled(np.arange(len(run[0])) * step / dt, run, dt / step) for run in runs]
        outcome = "filtered" if dt > step else "masked between measurements"
        notes.append(f"Resampled from {step:.6g} s to {dt:.6g} s: inputs are held and outputs {outcome}.")
    units = {name: unit for name, (_, unit) in zip(names, parsed, strict=True) if unit}
    return Log(runs, dt or step or None, names[:m], names[m:], units, notes)


def _channels(table: Table, inputs: Choice, outputs: Choice) -> tuple[list[str], list[Column], int]:
    """(names, columns, the number of inputs). A name is the one given, or as it was asked for, or as in the file."""
    titles = [column.title for column in table.columns]
    bare = [split_unit(title)[0] for title in titles]
    names: dict[Column, str] = {}
    for prefix, choice in (("u", inputs), ("y", outputs)):
        m = len(names)
        for given, key in choice:
            for j, column in enumerate(found := table.find(key)):
                by_name = isinstance(key, str) and not key.strip().isdecimal()
                name = str(key).strip() if by_name else column.title * (titles.count(column.title) == 1)
                # Brackets that tell two columns apart, as in "T (in)" and "T (out)", hold no unit.
                name = name if bare.count(split_unit(column.title)[0]) > 1 else split_unit(name)[0]
                name = given or name or f"{prefix}{len(names) - m + 1}"
                if column in names:
                    raise ValueError(f"The column of {name!r} was chosen twice.")
                if len(names) == MAX_CHANNELS:
                    raise ValueError(f"Too many channels were chosen: the limit is {MAX_CHANNELS:,}.")
                names[column] = f"{name}[{j}]" if len(found) > 1 else name
    return list(names.values()), list(names), m


def _timed(
    table: Table, clock: list[Column], values: Array, m: int, dt: float | None, options: Options, notes: list[str]
) -> tuple[list[grid.Run], float]:
    """The runs and their sample time (0 if unknown), for channels that share one time column or have none."""
    first, last = np.flatnonzero(~np.isnan(values).all(axis=1))[[0, -1]]
    run = values[first : last + 1, :m], values[first : last + 1, m:]
    if not clock or len(clock[0].sample) == 1:
        return [run], dt if dt and not clock else stamps.stated_sample_time(table, clock)
    spacing = dt if options.time is None else None  # then stamps only show the order and the gaps, if they can
    title, changes = clock[-1].title, list[str]()
    try:
        t = stamps.as_seconds(clock, options.time_format, table.decimal, changes)[first : last + 1]
        runs, step = grid.on_grid(t, run, f"Column {title!r}", options.max_gap, changes)
    except ValueError:
        if not spacing:
            raise
        notes.append(f"Column {title!r} was not used as time; rows are taken as {dt:g} apart.")
        return [run], spacing
    if spacing and not same_rate(spacing, step):
        advice = "give time= as well to resample"
        notes.append(f"Rows are taken as {dt:g} apart, though {title!r} advances by {step:g}; {advice}.")
        if sum(len(u) for u, _ in runs) < len(t):  # stamps coarser than the rows
            return [run], spacing
    notes += changes
    return runs, spacing or step
