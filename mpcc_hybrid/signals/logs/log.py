"""From a Table to evenly sampled runs of the chosen channels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.dataset import same_rate
from mpcc_hybrid.signals.logs import grid, stamps
from mpcc_hybrid.signals.logs.numbers import as_numbers
from mpcc_hybrid.signals.logs.options import Options
from mpcc_hybrid.signals.logs.table import Column, Key, Table, split_unit

MAX_CHANNELS = 1000

Choice = Sequence[tuple[str | None, Key]]  # (the name to give, if any; the column to take)


@dataclass(frozen=True, eq=False)
class Log:
    """What was read.

    Attributes:
        runs: (u, y) of each run, both (samples, channels).
        dt: The sample time, or None if nothing states it.
        input_names: One per column of u.
        output_names: One per column of y.
        units: By channel name.
        notes: What was changed or assumed.
    """

    runs: Sequence[grid.Run]
    dt: float | None
    input_names: Sequence[str]
    output_names: Sequence[str]
    units: dict[str, str]
    notes: Sequence[str]


def extract(table: Table, inputs: Choice, outputs: Choice, options: Options) -> Log:
    """Read the chosen columns of a table, and put them on an even grid of time."""
    notes = list(table.notes)
    _check_count(len(inputs) + len(outputs))
    chosen = _channels(table, inputs, "u")
    m = len(chosen)
    chosen += _channels(table, outputs, "y")
    names, columns = [name for name, _ in chosen], [column for _, column in chosen]
    _check_columns(names, columns)
    parsed = [as_numbers(column, table.decimal, notes) for column in columns]
    values = np.array([numbers for numbers, _ in parsed]).T
    span = _filled_rows(values, names, columns, m, notes)
    runs, step, dt = _timed(_Rows(table, columns, span, (values[span, :m], values[span, m:])), options, notes)
    runs = _usable(runs, names[:m], options.max_gap, notes)
    if step is not None and dt is not None and not same_rate(dt, step):
        runs = [grid.resampled(run, step, dt) for run in runs]
        outcome = "filtered" if dt > step else "masked between measurements"
        notes.append(f"Resampled from {step:.6g} s to {dt:.6g} s: inputs are held and outputs {outcome}.")
    units = {name: unit for name, (_, unit) in zip(names, parsed, strict=True) if unit}
    return Log(runs, dt or step, names[:m], names[m:], units, notes)


def _channels(table: Table, choice: Choice, prefix: str) -> list[tuple[str, Column]]:
    """Each chosen column with its name: the one given to it, or as it was asked for, or as in the file."""
    bare = [split_unit(column.title)[0] for column in table.columns]
    chosen: list[tuple[str, Column]] = []
    for given, key in choice:
        found = table.find(key)
        for j, column in enumerate(found):
            by_name = isinstance(key, str) and not key.strip().isdecimal()
            name = str(key).strip() if by_name else column.title or f"{prefix}{len(chosen) + 1}"
            # Brackets that tell two columns apart, as in "T (in)" and "T (out)", hold no unit.
            name = given or (name if bare.count(split_unit(column.title)[0]) > 1 else split_unit(name)[0])
            chosen.append((f"{name}[{j}]" if len(found) > 1 else name, column))
    return chosen


def _check_count(channels: int) -> None:
    if channels > MAX_CHANNELS:
        raise ValueError(f"{channels:,} channels were chosen, and the limit is {MAX_CHANNELS:,}.")


def _check_columns(names: Sequence[str], columns: Sequence[Column]) -> None:
    _check_count(len(columns))  # a matrix is many
    for name, column in zip(names, columns, strict=True):
        if columns.count(column) > 1:
            raise ValueError(f"The column of {name!r} was chosen twice.")
        _check_length(name, column, columns[0])


def _check_length(name: str, column: Column, first: Column) -> None:
    if len(column.cells) != len(first.cells):
        raise ValueError(
            f"Unequal lengths: {first.title!r} has {len(first.cells)} samples and {name!r} has {len(column.cells)}."
        )


def _filled_rows(values: Array, names: Sequence[str], columns: Sequence[Column], m: int, notes: list[str]) -> slice:
    """The rows from the first with a number to the last. Notes each channel's missing samples between them."""
    if len(values) > 1 and not np.isnan(values.min()):
        return slice(None)
    missing = np.isnan(values)
    for name, column, count in zip(names, columns, (~missing).sum(axis=0), strict=True):
        if count < 2:
            example = "".join(f" Its first cell is {str(cell)[:40]!r}." for cell in column.cells.dropna()[:1])
            raise ValueError(f"Too few samples: column {name!r} holds {count} number(s).{example}")
    filled = np.flatnonzero(~missing.all(axis=1))
    rows = slice(filled[0], filled[-1] + 1)
    if trimmed := filled[0] + columns[0].cells.iloc[rows.stop :].count():
        notes.append(f"Left out {trimmed} row(s) without a number at the ends.")
    for j in np.flatnonzero(missing[rows].any(axis=0)).tolist():
        first = filled[0] + missing[rows, j].argmax()
        cell = columns[j].cells.iloc[first]
        word = f"{cell.strip()[:30]!r} in " if isinstance(cell, str) else ""
        notes.append(
            f"{names[j]!r} has no number in {missing[rows, j].sum()} row(s) (first: {word}{columns[j].place(first)}) "
            f"and is {'held' if j < m else 'masked'} there."
        )
    return rows


@dataclass(frozen=True, eq=False)
class _Rows:
    """The rows of a table that hold numbers of the chosen channels, before they have times."""

    table: Table
    channels: Sequence[Column]
    span: slice
    run: grid.Run


def _timed(rows: _Rows, options: Options, notes: list[str]) -> tuple[list[grid.Run], float | None, float | None]:
    """(the runs, the time between their rows, the sample time that was asked for)."""
    table, dt, time = rows.table, options.dt, options.time
    if isinstance(dt, str):
        dt = stamps.sample_time_in(table.find_one(dt), table.decimal)
    if time is not None:
        keys = time if isinstance(time, Sequence) and not isinstance(time, str) else [time]
        clock = [table.find_one(key) for key in keys]
        if clock[0].cells.count() == 1:
            return [rows.run], stamps.sample_time_in(clock[0], table.decimal), dt
        return *_stamped(rows, clock, options, notes), dt
    clock = stamps.find_time(table, rows.channels)
    if dt is not None:
        return _spaced_by(dt, rows, clock, options, notes) if clock else [rows.run], dt, dt
    if clock:
        return *_stamped(rows, clock, options, notes), None
    stated = stamps.find_sample_time(table, rows.channels)
    return [rows.run], stamps.sample_time_in(stated, table.decimal) if stated else None, None


def _spaced_by(dt: float, rows: _Rows, clock: Sequence[Column], options: Options, notes: list[str]) -> list[grid.Run]:
    """The runs of rows that the user says are `dt` apart. Stamps still show the order and the gaps, if they can."""
    changes: list[str] = []
    try:
        runs, step = _stamped(rows, clock, options, changes)
    except ValueError:
        notes.append(f"Column {clock[-1].title!r} was not used as time; rows are taken as {dt:g} apart.")
        return [rows.run]
    if not same_rate(dt, step):
        notes.append(
            f"Rows are taken as {dt:g} apart, though {clock[-1].title!r} advances by {step:g}; "
            "give time= as well to resample."
        )
        if sum(len(u) for u, _ in runs) < len(rows.run[0]):  # stamps coarser than the rows
            return [rows.run]
    notes += changes
    return runs


def _stamped(rows: _Rows, clock: Sequence[Column], options: Options, notes: list[str]) -> tuple[list[grid.Run], float]:
    """(the runs, their sample time) by the stamps in `clock`."""
    for column in clock:
        _check_length(column.title, column, rows.channels[0])
    t = stamps.as_seconds(clock, options.time_format, rows.table.decimal, notes)[rows.span]
    if (step := grid.coarse_sample_time(t)) is not None:
        notes.append(f"The stamps are too coarse to tell rows apart; on average these are {step:.6g} s apart.")
        return [rows.run], step
    try:
        kept, restarts = grid.in_order(t, options.max_gap, notes)
    except ValueError as error:
        example = "".join(f", such as {str(cell)[:40]!r}" for cell in clock[-1].cells.dropna()[:1])
        raise ValueError(
            f"Column {clock[-1].title!r} gives no sample time: {error}{example}. "
            "Give time_format=, or dt= in place of time=."
        ) from None
    t, run = t[kept], grid.take(rows.run, kept)
    step, even = grid.sample_time(t)
    return grid.on_grid(t, restarts, run, step, even, options.max_gap, notes), step


def _usable(runs: Sequence[grid.Run], input_names: Sequence[str], max_gap: int, notes: list[str]) -> list[grid.Run]:
    """The stretches of at least two samples in which the inputs are known."""
    kept = [part for run in runs for part in grid.with_inputs_held(run, max_gap) if len(part[0]) > 1]
    before, after = (sum(len(u) for u, _ in group) for group in (runs, kept))
    if 2 * after < before:
        missing = sum(np.isnan(u).sum(axis=0) for u, _ in runs)
        cause = f"Input {input_names[int(np.argmax(missing))]!r} is missing" if np.any(missing) else "There are gaps"
        raise ValueError(
            f"{cause} for so long that only {after} of {before} rows are usable. "
            f"If a value stands until the next one is logged, raise max_gap (now {max_gap} rows)."
        )
    if after < before:
        notes.append(
            f"Left out {before - after} row(s) with unknown inputs or no neighbour, which leaves {len(kept)} run(s)."
        )
    return kept
