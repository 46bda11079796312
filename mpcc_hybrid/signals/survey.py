"""What an unknown log holds, before any channel is chosen."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.logs import quality, stamps, tags
from mpcc_hybrid.signals.logs.formats import open_table
from mpcc_hybrid.signals.logs.log import Log, extract
from mpcc_hybrid.signals.logs.table import Column, Options, split_unit


@dataclass(frozen=True, eq=False)
class Entry:
    """A column or tag. Its `times` are in seconds, if the log states them."""

    name: str
    holds: str  # "numbers", "time", "quality" or "text"
    unit: str
    values: Array  # NaN where there is no measurement
    times: Array | None = None


class Survey(NamedTuple):
    """The contents of a log."""

    entries: list[Entry]
    long_form: bool  # whether the entries are tags, and not columns
    fullest: Log | None  # the channel with the most samples, as `read` would give it
    notes: list[str]


def survey(path: Path, options: Options) -> Survey:
    """List the columns or tags of a file. What would be an error in `read` is a note here."""
    whole = open_table(path, [], options)
    table = tags.by_tag(marked := quality.with_quality(whole), [], options)
    long_form, notes = table is not marked, list(table.notes)
    others = [c for c in table.columns if not stamps.is_time_name(c.title) and not stamps.shape(c)]
    timing = set() if long_form else {c for clock in stamps.find_clocks(table, others, options) for c in clock}
    channels = [column for column in table.columns if column not in timing]
    clocks = dict(zip(channels, stamps.find_clocks(table, channels, options), strict=True)) if timing else {}
    seconds = cache(lambda *clock: stamps.as_seconds(clock, options.time_format, table.decimal, []))

    def entry(column: Column) -> Entry:
        name, values, unit, times, found = split_unit(column.title)[0], np.empty(0), "", column.times, list[str]()
        if column in timing or stamps.shape(column):
            return Entry(name, "time", unit, values)
        try:
            values, unit = quality.measured(table, column, name, False, len(column.cells), options, found)
            if clocks.get(column) and len(clocks[column][0].cells) == len(values):
                times = seconds(*clocks[column])
        except ValueError as error:
            notes.append(str(error))
        if np.isnan(values).all() or (quality.is_quality(column) and len(set(column.sample)) < 10 and not long_form):
            return Entry(name, "quality" if quality.is_quality(column) else "text", unit, values[:0])
        notes.extend(found if len(column.sample) > 1 else ())
        return Entry(name, "numbers", unit, values, times)

    entries, log = list(map(entry, table.columns)), None
    best = int(np.argmax([np.isfinite(entry.values).sum() for entry in entries]))
    try:
        log = extract(whole, [], [(entries[best].name, table.columns[best].title if long_form else best)], options)
        notes += log.notes
    except ValueError as error:
        notes.append(str(error))
    return Survey(entries, long_form, log, list(dict.fromkeys(notes)))
