"""Finding the time column, and reading its stamps as seconds."""

import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import mode

import numpy as np
import pandas as pd

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.logs.numbers import as_numbers
from mpcc_hybrid.signals.logs.table import Column, Options, Table, plain, split_unit

_UNITS = {1e-9: "ns nanos", 1e-6: "us \u03bcs usec micros microseconds", 1e-3: "ms msec msecs millis milliseconds"}
_UNITS |= {1.0: "s sec secs second seconds", 60.0: "min mins minute minutes", 3600.0: "h hr hrs hour hours"}
_SECONDS = {name: seconds for seconds, names in (_UNITS | {86400.0: "d day days"}).items() for name in names.split()}
_TIME_NAME = re.compile(
    r"(?:(?:elapsed|rel(?:ative)?|unix|epoch|utc|local|date/?|sim|up)?time(?:stamp|utc|string)?|elapsed|tout|xvalue"
    rf"|zeit|temps|tiempo|tstamp|t)(?:[/,]|in)?({'|'.join(_SECONDS)})?|(seconds|millis|micros|minutes|hours)"
)
_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[- ]?[A-Za-z]{3,9}[- ]?\d{2,4}|[A-Za-z]{3,9} \d\d?,? \d{4}"
_CLOCK = r"\d+:\d\d(:\d\d)?([.,]\d+|:\d{3})?( ?[AaPp][Mm])?"
_STAMP = rf"([A-Za-z]{{3}},? )?({_DATE})([ T_,]+{_CLOCK}.{{0,10}})?|(\d+ days?,? )?{_CLOCK}|\d{{8}}T\d{{6}}.*"
_SHAPES = {"date": rf"({_DATE})( 00:00:00)?", "clock": _CLOCK, "stamp": _STAMP, "": r"(?s).*"}
_RESPELLED = {r"(:\d\d):(\d{3})": r"\1.\2", r"(:\d\d),": r"\1.", r" ?(UTC|GMT)$": ""}
_DIRECTIVES = {  # in this order, they turn a stamp into a pattern that lacks only the order of its date's numbers
    r"^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b": "%a",
    r"^(\W*\d*\W*|%a\W*\d*\W*)[A-Za-z]{3}(?![A-Za-z])": r"\1%b",
    r"^(\W*\d*\W*|%a\W*\d*\W*)[A-Za-z]{4,}": r"\1%B",
    r"(:\d\d.*?)(Z|[+-]\d\d:?\d\d)$": r"\1%z",
    r"\d+:\d\d:\d\d": "%H:%M:%S",
    r"\d+:\d\d(?=\.)": "%M:%S",
    r"\d+:\d\d": "%H:%M",
    r"%S\.\d+": "%S.%f",
    r"%H(.*?)[AaPp][Mm]": r"%I\1%p",
    r"\d{4}": "%Y",
}


def is_stamp(cell: str) -> bool:
    """Whether a cell looks like a date, a time of day or both."""
    return bool(re.fullmatch(_STAMP, cell))


def is_time_name(title: str) -> bool:
    """Whether a heading says "time". A capital T is as likely a temperature, unless its unit is one of time."""
    name, unit = split_unit(title.rpartition(".")[2])
    if plain(name).startswith("t") and plain(name)[1:] in ("", *_SECONDS) and not re.match(r"t($|[ _/])", name):
        return plain(name) == "t" and plain(unit) in _SECONDS
    return bool(_TIME_NAME.fullmatch(plain(name)))


def find_clocks(table: Table, channels: Sequence[Column], options: Options) -> list[list[Column]]:
    """For each channel the column of its stamps, or those of the date and the time of day, or none."""
    if (time := options.time) is not None:
        keys = time if isinstance(time, Sequence) and not isinstance(time, str) else [time]
        return [[table.find_one(key) for key in keys]] * len(channels)
    shapes = {column: shape(column) for column in table.columns if column not in channels}
    named = [column for column in shapes if is_time_name(column.title) and _may_be_time(column, table.decimal)]
    stamps, clocks, dates = ([c for c in shapes if shapes[c] == kind] for kind in ("stamp", "clock", "date"))
    places, found = {column: j for j, column in enumerate(table.columns)}, []
    for channel in channels:
        free = [c for c in named + stamps + clocks + dates if len(c.cells) == len(channel.cells)]
        # Each struct of a MAT file may have a time of its own, and so may each channel: in the column before it.
        own = [c for c in free if channel.title.startswith(_stem(c)) and _ending(c) == _ending(free[0])]
        best = sorted(own, key=lambda c: (-len(_stem(c)), -places[c] * (places[c] < places[channel])))[:1] or free[:1]
        found.append(dates[:1] + best if best and shapes[best[0]] == "clock" else best)
    return found


def own_times(table: Table, clocks: Sequence[list[Column]], options: Options, notes: list[str]) -> list[Array]:
    """The seconds of each clock from one origin, or nothing if all are the same."""
    if {len(clock) for clock in clocks} != {1} or all(c.cells.equals(clocks[0][0].cells) for (c,) in clocks):
        return []
    joined = replace(clocks[0][0], cells=pd.concat([c.cells for (c,) in clocks]))
    t = as_seconds([joined], options.time_format, table.decimal, notes)
    return np.split(t, np.cumsum([len(c.cells) for (c,) in clocks])[:-1])


def stated_sample_time(table: Table, columns: Sequence[Column] = ()) -> float:
    """The sample time in seconds, from the given column, one such as `Ts`, or the lines above the header; else 0."""
    name = r"(.*\.)?(ts|dt|sampl(e|ing)(time|period|interval))"
    named = (c for c in table.columns if re.fullmatch(name, plain(split_unit(c.title)[0])) and c.cells.count() == 1)
    for column in columns or named:
        values, unit = as_numbers(column, table.decimal, [])
        if len(distinct := np.unique(values[~np.isnan(values)])) != 1 or distinct[0] <= 0:
            raise ValueError(f"Column {column.title!r} must hold one positive number to be the sample time.")
        return float(distinct[0]) * _SECONDS.get(plain(unit), 1.0)
    return table.dt


def as_seconds(columns: Sequence[Column], form: str | None, decimal: str | None, notes: list[str]) -> Array:
    """The stamps in one column, or joined from several, in seconds or NaN. `form` is the option `time_format`."""
    column, *others = columns
    if others:
        date = _as_text(column).str.removesuffix(" 00:00:00")  # as a spreadsheet gives it
        column = Column(" ".join(c.title for c in columns), date.str.cat(list(map(_as_text, others)), sep=" "))
    if column.cells.dtype.kind in "mM":
        return _elapsed(column.cells)
    if form is not None and "%" in form:
        return _by_pattern(_as_text(column), form)
    if form is not None and plain(form) not in _SECONDS:
        raise ValueError(f"time_format must be a unit (ns, us, ms, s, min, h, d) or a strptime pattern, not {form!r}.")
    if shape(column):
        return _from_text(column, notes)
    values, unit = as_numbers(column, decimal, notes)
    if form is None and 1.97e13 < np.fmax.reduce(values[:99]) < 2.1e13:
        return _by_pattern(_as_text(column), "%Y%m%d%H%M%S")
    suffix = _TIME_NAME.fullmatch(plain(column.title))
    unit = plain(form or unit or (suffix and (suffix[1] or suffix[2])) or _ending(column) * (len(column.title) > 1))
    unit = unit if unit in _SECONDS else _unit_by_size(column, values[~np.isnan(values)][:1000])
    if _SECONDS[unit] != 1 and form is None:
        notes.append(f"Time was converted from {unit} to seconds.")
    return values * _SECONDS[unit]


def _ending(column: Column) -> str:
    """The last word of a heading: the "ms" of "uptime_ms" and "uptimeMs", and the "time" of "Tank 2 Time"."""
    return "".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", column.title)[-1:]).lower()


def _stem(column: Column) -> str:
    """What comes before that word."""
    return column.title[: column.title.lower().rfind(_ending(column))].rstrip(" _")


def _may_be_time(column: Column, decimal: str | None) -> bool:
    """Whether a column with a name of time is not plainly something else. A lone t may be a temperature."""
    name, unit = split_unit(column.title)
    if name != "t" or shape(column):
        return len(column.sample) > 1
    steps = np.diff(as_numbers(Column(name, column.cells[:1000]), decimal, [])[0])
    rising, falling = (steps > 0).sum(), (steps < 0).sum()
    return plain(unit or column.unit or "s") in _SECONDS and min(rising, falling) < 0.2 * max(rising, falling)


def shape(column: Column) -> str:
    """Whether a column holds a "date", a "clock" time, a "stamp" with both, or none of them ("")."""
    cells = [] if column.cells.dtype.kind in "biufc" else column.sample[:: len(column.sample) // 9 + 1]
    return mode([next(s for s, form in _SHAPES.items() if re.fullmatch(form, str(c).strip())) for c in [*cells, ""]])


def _unit_by_size(column: Column, known: Array) -> str:
    """Seconds, unless the numbers are the size of a present-day Unix time in a finer unit."""
    step = float(np.median(steps)) if len(steps := np.diff(np.unique(known))) else 0
    if 0 < step < 0.05 and 30_000 < known[0] < 60_000 and abs(float(f"{step:.2g}") / step - 1) > 1e-3:
        raise ValueError(
            f"Column {column.title!r} starts at {known[0]:.6f}, which may be a spreadsheet's count of days. "
            "Give time_format='d' if so, or time_format='s' for seconds."
        )
    return next((unit for unit in ("ms", "us", "ns") if step and 9e8 < known[0] * _SECONDS[unit] < 4e9), "s")


def _as_text(column: Column) -> pd.Series:
    cells = column.cells.reset_index(drop=True)
    return (cells.map("{:.15g}".format) if cells.dtype.kind == "f" else cells).astype(str).str.strip()


def _from_text(column: Column, notes: list[str]) -> Array:
    texts, example = _as_text(column), next(text for cell in column.sample if is_stamp(text := str(cell).strip()))
    for spelling, usual in _RESPELLED.items():
        if re.search(spelling, " ".join([*texts[:9].dropna(), example])):
            texts, example = texts.str.replace(spelling, usual, regex=True), re.sub(spelling, usual, example)
    if re.fullmatch(r"(\d{4}-\d\d-\d\d|\d{8}(?=T))([T ][\d:.]+ ?(Z|[+-][\d:]+)?)?", example):
        return _by_pattern(texts, "ISO8601")
    if re.fullmatch(r"(\d+ days?,? )?\d+:\d\d:\d\d(\.\d+)?", example):
        return _elapsed(pd.to_timedelta(texts, errors="coerce"), 86400)
    form = example
    for piece, directive in _DIRECTIVES.items():
        form = re.sub(piece, directive, form)
    if form == "%H:%M" or len(re.findall(r"\d+|%[YbB]", form)) not in (0, 3):
        raise ValueError(
            f"Column {column.title!r} holds stamps such as {example!r}, whose form is not certain. "
            "Give it as a strptime pattern, such as time_format='%H:%M' or '%d/%m/%y %H:%M:%S'."
        )
    # Day first or month first: take the order that parses more rows, and of equals the one with the shorter span.
    merits, given = {}, form.lower().replace("%m", "").replace("%b", "%m")
    for order in ["ymd"] if form.startswith("%Y") else ["dmy"] if "%b" in form else ["dmy", "mdy", "ymd"]:
        pattern = re.sub(r"\d+", "%{}", form).format(*(field for field in order if f"%{field}" not in given))
        t = _by_pattern(pd.concat([texts[:: len(texts) // 500 + 1], texts[-1:]], ignore_index=True), pattern)
        merits[pattern] = np.isnan(t).sum(), np.nanmax(t, initial=0)
    best = min(merits, key=merits.__getitem__)
    if any(lost == merits[best][0] and span > merits[best][1] for lost, span in merits.values()):
        notes.append(f"Dates were read as {best!r}, under which they lie closer together; time_format= sets it.")
    return _by_pattern(texts, best)


def _by_pattern(texts: pd.Series, pattern: str) -> Array:
    stamps = pd.Series(pd.NaT, texts.index, dtype="datetime64[us, UTC]")
    whole = pattern.replace(".%f", "")  # writers leave out a fraction of zero, and the time at midnight
    for form in dict.fromkeys((pattern, whole, whole.replace("%S", "%S.%f"), re.sub(r"[ T_,]+%[HI].*", "", pattern))):
        stamps = stamps.combine_first(pd.to_datetime(texts[stamps.isna()], format=form, errors="coerce", utc=True))
    return _elapsed(stamps, 0 if re.search("%[dj]|ISO", pattern) else 86400 if re.search("%[HI]", pattern) else 3600)


def _elapsed(stamps: pd.Series, period: float = 0) -> Array:
    """Seconds since the earliest stamp. Stamps that wrap around after `period`, as at midnight, are unwrapped."""
    seconds = np.array((stamps - stamps.min()).dt.total_seconds(), dtype=np.float64)
    if (known := ~np.isnan(seconds)).any() and seconds[known].max() < period:
        seconds[known] = np.unwrap(seconds[known], period=period)
    return seconds
