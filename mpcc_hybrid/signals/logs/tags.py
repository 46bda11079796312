"""Long form: rows of time, tag and value. Each tag has times of its own, and they are brought to one grid."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.logs import grid
from mpcc_hybrid.signals.logs.header import is_value
from mpcc_hybrid.signals.logs.numbers import STATES, is_number
from mpcc_hybrid.signals.logs.quality import is_quality
from mpcc_hybrid.signals.logs.stamps import as_seconds, find_clocks, is_time_name
from mpcc_hybrid.signals.logs.table import MAX_COLUMNS, Column, Key, Options, Table, check_size, likeness, plain

_TAG = r"(tag|entity|var(iable)?|signal|channel|sensor|point|item|node|param(eter)?|field)(name|id)?|name|p?id"
_VALUE, _UNIT = r"(var|tag)?val(ue)?|state|reading|wert", r"(eng)?units?(ofmeasure(ment)?)?|uom"


def by_tag(table: Table, keys: Sequence[Key], options: Options) -> Table:
    """A table in long form as one column for each tag, and any other as it is. `keys` are the chosen channels."""

    def found(titles: Sequence[object]) -> int:
        return sum(any(likeness(str(key), str(title)) for title in titles) for key in keys)

    if not all(isinstance(key, str) for key in keys):
        return table
    labels = {c: c.cells.convert_dtypes().astype("string").str.strip() for c in table.columns if _is_label(c)}
    headed = found([column.matrix or column.title for column in table.columns]) if labels else 0
    if not labels or 0 < len(keys) == headed:
        return table
    matches = {column: found(words.dropna().unique()[: MAX_COLUMNS + 1]) for column, words in labels.items()}
    tag = max(labels, key=lambda column: (matches[column], _titled(_TAG, column), len(set(column.sample))))
    (clock,), notes = find_clocks(table, [tag], options), list(table.notes)
    rest = [c for c in table.columns if c not in (tag, *clock) and len(c.cells) == len(tag.cells) and not is_quality(c)]
    values = [table.find_one(options.value)] if options.value is not None else [c for c in rest if _titled(_VALUE, c)]
    if any(str(key).isdecimal() for key in keys) and not (values and matches[tag] == len(keys)):
        return table  # they are positions
    numeric = [c for c in rest if any(map(is_number, map(str, c.sample))) and not is_time_name(c.title)]
    plainly = len(numeric) == 1 or (len(values) == 1 and _titled(_TAG, tag))  # for when no tag was named rightly
    if matches[tag] <= headed and (headed or not (plainly and clock and labels[tag].duplicated().mean() > 0.5)):
        return table
    if len(values := values or numeric) != 1 or not clock:
        lacking = f"Choose one of {[c.title for c in values]} with value=" if clock else "Give time="
        raise ValueError(f"Column {tag.title!r} holds tags, so each row needs a time and one value. {lacking}.")
    (value,), t, columns = values, as_seconds(clock, options.time_format, table.decimal, notes), []
    check_size(1, len(groups := tag.cells.groupby(labels[tag].array, sort=False).indices))
    for name, rows in groups.items():
        units = [str(unit) for c in rest if _titled(_UNIT, c) for unit in c.cells.iloc[rows].dropna().unique()]
        if len(units) > 1 and found([name]):
            raise ValueError(f"The tag {name!r} mixes the units {units[0]!r} and {units[1]!r}.")
        bad = None if value.bad is None else value.bad[rows]
        columns.append(Column(name, value.cells.iloc[rows], "".join(units[:1]), times=t[rows], bad=bad))
    return replace(table, columns=columns, notes=tuple(notes), hint=f"These are the tags in column {tag.title!r}.")


def _titled(pattern: str, column: Column) -> bool:
    return bool(re.fullmatch(pattern, plain(column.title.rpartition(".")[2])))


def _is_label(column: Column) -> bool:
    """Whether a column may hold tags."""
    words = [str(cell).strip() for cell in column.sample[::3]] if column.cells.dtype.kind == "O" else []
    names = sum(not is_value(word) and word.lower() not in STATES for word in words)
    return (_titled(_TAG, column) and bool(column.sample)) or (2 * names > len(words) and not is_quality(column))


def in_order(name: str, t: Array, values: Array, notes: list[str]) -> tuple[Array, Array]:
    """A channel's times and values in order. Where the clock went back, as in autumn, the repeated time is NaN."""
    if lost := (np.isnan(t) & ~np.isnan(values)).sum():
        if 2 * lost > np.isfinite(values).sum():
            raise ValueError(f"The times of {name!r} cannot be read. Give time_format=.")
        notes.append(f"Left out {lost} row(s) of {name!r} without a time.")
    way = -1 if (np.diff(t) < 0).sum() > (np.diff(t) > 0).sum() else 1
    t, values = t[~np.isnan(t)][::way], values[~np.isnan(t)][::way]
    order, back = np.argsort(t, kind="stable"), np.flatnonzero(np.diff(t) < 0)
    values, spans = values[order], (np.searchsorted(t[order], t[back + 1]), np.searchsorted(t[order], t[back], "right"))
    for start, stop in zip(*spans, strict=True) if len(back) <= min(100, 1 + 0.02 * len(t)) else ():
        if (np.diff(order[start:stop]) < 0).sum() > 2:  # the same time was logged twice: not just a late entry
            if 2 * (stop - start) > len(t):
                raise ValueError(f"The clock of {name!r} starts again. Put each session in a file of its own.")
            values[start:stop] = np.nan
            notes.append("The clock goes back, and what is logged for the repeated time is left out.")
    return t[order], values


def merged(
    channels: Sequence[tuple[Array, Array]], m: int, dt: float | None, max_gap: int, notes: list[str]
) -> tuple[list[grid.Run], float]:
    """(runs, their sample time) of channels with times of their own. The first `m` are inputs."""
    if dt is None and any(np.mean((np.diff(t) == 0) & (np.diff(y) != 0)) > 0.3 for t, y in channels[m:]):
        raise ValueError("An output has several values at each time. If they are of one sensor, give dt= to average.")
    lead, step, even = _fastest([np.unique(t) for t, _ in channels], m)
    step, even = (step, even) if dt is None or (even and dt >= step) else (dt, False)
    # Rows are counted along the fastest channel, so that its jitter and drift move nothing.
    places, rows = np.cumsum(np.rint(np.diff(lead, prepend=lead[0]) / step)) if even else (lead - lead[0]) / step, []
    for t, _ in channels:
        exact = np.interp(t, lead, places) + (t - t.clip(lead[0], lead[-1])) / step
        phase = np.exp(2j * np.pi * exact).mean()  # a channel that is always logged half a step late must round one way
        rows.append(np.rint(exact - np.angle(phase) / (2 * np.pi) * (even and abs(phase) > 0.9 and len(t) > 9)))
    counts = np.diff(every := np.unique(np.concatenate(rows)))
    check_size(len(every), len(channels))
    table = np.empty((len(every), len(channels)))
    for j, (own, (_, values)) in enumerate(zip(rows, channels, strict=True)):
        at = np.searchsorted(every, own)
        total, count = (np.bincount(at, part, len(every)) for part in (np.nan_to_num(values), ~np.isnan(values)))
        table[:, j] = _held(own, values, every, max_gap) if j < m else total / np.where(count, count, np.nan)
    if counts.max(initial=0) > 1 or any(len(own) != len(every) for own in rows):
        notes.append(f"Channels have their own times: in rows {step:.6g} s apart, inputs are held and outputs masked.")
    longest = (max_gap + 1) * min(np.quantile(np.append(counts, 1), 0.99, method="lower"), 100)  # pauses can be normal
    return grid.spread(counts, counts > longest, (table[:, :m], table[:, m:]), step, notes), step


def _fastest(times: Sequence[Array], m: int) -> tuple[Array, float, bool]:
    """The times and step of the fastest channel, and whether it is evenly sampled. Sporadic inputs do not count."""
    span, rates = max(t[-1] - t[0] for t in times[m:] or times), []
    for j, t in enumerate(times):
        if len(t) > 1:  # a channel that is polled evenly but logged on change shows its rate in its shortest steps
            step, even = max(grid.sample_time(t), grid.sample_time(t, 0.05), key=lambda rate: rate[1])
            rates.append((j < m < len(times) and len(t) * step < span / 2, step * (1.2 if j < m else 1), j, step, even))
    if not rates:
        raise ValueError("Too few samples: no channel has two different times.")
    *_, j, step, even = min(rates)
    return times[j], step, even


def _held(rows: Array, values: Array, every: Array, max_gap: int) -> Array:
    """The latest value at each row. A channel that repeats its values is polled, so its long gaps are lost data."""
    latest, spans = np.searchsorted(rows, every, "right") - 1, np.diff(rows, append=every[-1] + 1)
    period = np.median(spans)
    polled = np.mean(np.diff(values, append=np.nan) == 0) > 0.2 and np.mean(abs(spans - period) < period / 2) > 0.9
    lost = polled & (spans[latest] > (max_gap + 1) * period) & (every >= rows[latest] + period)
    return np.where((latest < 0) | lost, np.nan, values[latest])
