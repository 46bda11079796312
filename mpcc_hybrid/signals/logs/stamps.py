"""Finding the time column, and reading its stamps as seconds."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.logs.numbers import as_numbers
from mpcc_hybrid.signals.logs.table import Column, Table, plain, split_unit

_DAY = 86400.0
_MANY_ROWS = 1000
_SECONDS = {
    name: seconds
    for seconds, names in {
        1e-9: "ns",
        1e-6: "us \u03bcs usec micros microseconds",
        1e-3: "ms msec millis milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        _DAY: "d day days",
    }.items()
    for name in names.split()
}
_TIME_NAME = re.compile(
    r"(?:(?:elapsed|rel(?:ative)?|unix|epoch|utc|local|date/?|sim)?time(?:stamp|utc)?|elapsed|tout|zeit|temps|tiempo|t)"
    rf"(?:[/,]|in)?({'|'.join(_SECONDS)})?|(seconds|millis|minutes|hours)"
)
_SAMPLE_TIME_NAME = re.compile(r"ts|dt|sampl(e|ing)(time|period|interval)")
_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[- ]?[A-Za-z]{3,9}[- ]?\d{2,4}|[A-Za-z]{3,9} \d\d?,? \d{4}"
_CLOCK = r"\d+:\d\d(:\d\d)?([.,]\d+|:\d{3})?( ?[AaPp][Mm])?"
_RESPELLED = ((r"(:\d\d):(\d{3})", r"\1.\2"), (r"(:\d\d),", r"\1."), (r" ?(UTC|GMT)$", ""))
_STAMP = re.compile(
    rf"([A-Za-z]{{3}},? )?({_DATE})([ T_,]+{_CLOCK}.{{0,10}})?|(\d+ days?,? )?{_CLOCK}|\d{{8}}T\d{{6}}.*"
)


def is_stamp(cell: str) -> bool:
    """Whether a cell looks like a date, a time of day or both."""
    return bool(_STAMP.fullmatch(cell))


def is_time_name(title: str) -> bool:
    """Whether a heading says "time". A capital T is as likely a temperature, unless its unit is one of time."""
    name, unit = split_unit(title.rpartition(".")[2])
    if plain(name).startswith("t") and plain(name)[1:] in ("", *_SECONDS) and not re.match(r"t($|[ _/])", name):
        return plain(name) == "t" and plain(unit) in _SECONDS
    return bool(_TIME_NAME.fullmatch(plain(name)))


def find_time(table: Table, channels: Sequence[Column]) -> list[Column]:
    """The column of stamps, or those of the date and the time of day, or none."""
    free = [c for c in table.columns if c not in channels and len(c.cells) == len(channels[0].cells)]
    shapes = {column: _shape(column) for column in free}
    named = [column for column in free if is_time_name(column.title) and _may_be_time(column, table.decimal)]
    stamps, dates, clocks = ([c for c in free if shapes[c] == shape] for shape in ("stamp", "date", "clock"))
    # Each struct of a MAT file may have a time of its own.
    named.sort(key=lambda column: not channels[0].title.startswith(column.title.rpartition(".")[0]))
    best = (named or stamps or clocks or dates)[:1]
    return dates[:1] + best if best and shapes[best[0]] == "clock" else best


def find_sample_time(table: Table, channels: Sequence[Column]) -> Column | None:
    """The column or variable, such as `Ts`, that holds the sample time and nothing else."""
    for column in table.columns:
        title = split_unit(column.title.rpartition(".")[2])[0]
        if column not in channels and _SAMPLE_TIME_NAME.fullmatch(plain(title)) and column.cells.count() == 1:
            return column
    return None


def sample_time_in(column: Column, decimal: str | None) -> float:
    """The one positive number in a column, in seconds."""
    values, unit = as_numbers(column, decimal, [])
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) != 1 or distinct[0] <= 0:
        raise ValueError(f"Column {column.title!r} must hold one positive number to be the sample time.")
    return float(distinct[0]) * _SECONDS.get(plain(unit), 1.0)


def as_seconds(columns: Sequence[Column], form: str | None, decimal: str | None, notes: list[str]) -> Array:
    """The stamps in seconds from any origin, with NaN where a row has none.

    Args:
        columns: One column, or several whose cells together make a stamp.
        form: A unit for numbers or a `strptime` pattern for text; None to go by the column.
        decimal: The file's decimal mark.
        notes: A list to add to.
    """
    column = columns[0]
    if len(columns) > 1:
        parts = [part.cells.astype(str).str.strip() for part in columns]
        parts[0] = parts[0].str.removesuffix(" 00:00:00")  # a spreadsheet's date
        column = Column(" ".join(part.title for part in columns), parts[0].str.cat(parts[1:], sep=" "))
    if column.cells.dtype.kind in "mM":
        return _elapsed(column.cells)
    if form is not None and "%" in form:
        return _by_pattern(_as_text(column.cells), form)
    if form is not None and plain(form) not in _SECONDS:
        raise ValueError(f"time_format must be a unit (ns, us, ms, s, min, h, d) or a strptime pattern, not {form!r}.")
    if _shape(column):
        return _from_text(column, notes)
    values, unit = as_numbers(column, decimal, notes)
    if form is None and 1.97e13 < np.fmax.reduce(values[:99]) < 2.1e13:
        return _by_pattern(_as_text(column.cells), "%Y%m%d%H%M%S")
    suffix = _TIME_NAME.fullmatch(plain(column.title))
    unit = plain(form or unit or (suffix and (suffix[1] or suffix[2])) or "")
    if unit not in _SECONDS:
        unit = _unit_by_size(column, values)
    if _SECONDS[unit] != 1 and form is None:
        notes.append(f"Time was converted from {unit} to seconds.")
    return values * _SECONDS[unit]


def _may_be_time(column: Column, decimal: str | None) -> bool:
    """Whether a column with a name of time is not plainly something else. A lone t may be a temperature."""
    name, unit = split_unit(column.title)
    if name != "t" or _shape(column):
        return bool(column.cells.count() > 1)
    steps = np.diff(as_numbers(Column(name, column.cells[:1000]), decimal, [])[0])
    rising, falling = (steps > 0).sum(), (steps < 0).sum()
    return plain(unit or column.unit or "s") in _SECONDS and min(rising, falling) < 0.2 * max(rising, falling)


def _examples(column: Column) -> list[str]:
    return [str(cell).strip() for cell in _some(column.cells, 9)]


def _some(cells: pd.Series, count: int) -> list[Any]:
    """The filled ones of so many cells from all along a column. `take` would first join the chunks of a long one."""
    found = (cells.array[row] for row in range(0, len(cells), len(cells) // count + 1))
    return [cell for cell in found if not pd.isna(cell)]


def _shape(column: Column) -> str:
    """Whether a column holds a "date", a "clock" time, a "stamp" with both, or none of them ("")."""
    if column.cells.dtype.kind in "biufc":
        return ""
    if column.cells.dtype.kind == "m":
        return "stamp"

    def shape(cell: str) -> str:
        if re.fullmatch(rf"({_DATE})( 00:00:00)?", cell):
            return "date"
        return "clock" if re.fullmatch(_CLOCK, cell) else "stamp" if is_stamp(cell) else ""

    return mode([*map(shape, _examples(column)), ""])


def _unit_by_size(column: Column, values: Array) -> str:
    """Seconds, unless the numbers are the size of a present-day Unix time in a finer unit."""
    known = values[:1000][~np.isnan(values[:1000])]
    if len(known) < 2:
        return "s"
    for unit in ("ms", "us", "ns"):
        if 9e8 < known[0] * _SECONDS[unit] < 4e9:
            return unit
    step = float(np.median(np.abs(np.diff(known))))
    if 30_000 < known[0] < 60_000 and 0 < step < 0.05 and abs(float(f"{step:.2g}") / step - 1) > 1e-3:
        raise ValueError(
            f"Column {column.title!r} starts at {known[0]:.6f}, which may be a spreadsheet's count of days. "
            "Give time_format='d' if so, or time_format='s' for seconds."
        )
    return "s"


def _as_text(cells: pd.Series) -> pd.Series:
    texts = (cells.map("{:.15g}".format) if cells.dtype.kind == "f" else cells).astype(str)
    return texts.str.strip() if any(cell != cell.strip() for cell in _some(texts, 99)) else texts


def _parsed(texts: pd.Series, pattern: str) -> pd.Series:
    """Date-times in UTC, with NaT for cells that do not fit the pattern."""
    in_arrow = getattr(texts.dtype, "storage", "") == "pyarrow"
    if pattern == "ISO8601" and in_arrow:
        with suppress(ValueError):
            return texts.astype("timestamp[us][pyarrow]").astype("datetime64[us]")
    # Parsing is slow and a minute has many rows: parse each minute once, and add the seconds as numbers.
    example = str(texts.iloc[len(texts) // 2])
    worthwhile = len(texts) > _MANY_ROWS and (in_arrow or pattern != "ISO8601")
    if worthwhile and (found := re.search(r"\d:\d\d:(\d\d(\.\d+)?)", example)):
        start, stop = found.start(1) - len(example), found.end(1) - len(example) or None
        codes, minutes = pd.factorize(texts.str.slice_replace(start, stop, re.sub(r"\d", "0", found[1])))
        with suppress(ValueError):
            places, distinct = pd.factorize(texts.str.slice(start, stop))
            seconds = distinct.to_numpy(dtype=np.float64)[places]
            starts = pd.to_datetime(minutes, format=pattern, utc=True).as_unit("ns").take(codes, fill_value=pd.NaT)
            return pd.Series(starts + np.rint(seconds * 1e9).astype(np.int64).view("m8[ns]"), texts.index)
    return pd.to_datetime(texts, format=pattern, errors="coerce", utc=True, cache=False)


def _from_text(column: Column, notes: list[str]) -> Array:
    texts = _as_text(column.cells)
    example = next(cell for cell in _examples(column) if is_stamp(cell))
    for spelling, usual in _RESPELLED:
        if re.search(spelling, example):
            texts, example = texts.str.replace(spelling, usual, regex=True), re.sub(spelling, usual, example)
    if re.match(r"\d{4}-\d\d-\d\d|\d{8}T", example):
        return _elapsed(_parsed(texts, "ISO8601"))
    if re.fullmatch(r"(\d+ days?,? )?\d+:\d\d:\d\d(\.\d+)?", example):
        return _unwrapped(pd.to_timedelta(texts, errors="coerce").dt.total_seconds().to_numpy(), _DAY)
    patterns = _patterns(example)
    if not patterns:
        raise ValueError(
            f"Column {column.title!r} holds stamps such as {example!r}, whose form is not certain. "
            "Give it as a strptime pattern, such as time_format='%H:%M' or '%d/%m/%y %H:%M:%S'."
        )
    # Day first or month first: the right reading is the one that takes more rows, or else has no leap of months.
    ends = pd.Series(_examples(column) + texts.iloc[-1:].tolist()) if len(patterns) > 1 else texts[:1]
    merits = [
        (np.isnan(t).sum(), np.nanmax(t, initial=0) - np.nanmin(t, initial=0))
        for t in (_by_pattern(ends, p) for p in patterns)
    ]
    pattern = patterns[merits.index(min(merits))]
    if merits[0] != merits[-1] and merits[0][0] == merits[-1][0]:
        notes.append(f"Dates were read as {pattern!r}, under which they lie closer together; time_format= sets it.")
    return _by_pattern(texts, pattern)


def _patterns(example: str) -> list[str]:
    """The `strptime` patterns that a stamp may have."""
    match = re.fullmatch(rf"(?:(.*?)([ T_,]+))??({_CLOCK})(.*)", example)
    date, clock = example, ""
    if match:
        date, seconds, fraction, noon = match[1] or "", match[4], match[5], match[6]
        clock = ("%I:%M" if noon else "%H:%M") + ":%S" * bool(seconds) if seconds or not fraction else "%M:%S"
        clock = (match[2] or "") + clock + ".%f" * bool(fraction) + re.sub(r"\w+", "%p", noon or "")
        clock += re.sub(r"Z|[+-]\d\d:?\d\d", "%z", match[7])
        if not date:
            return [clock] if seconds or fraction or noon else []
    if short := re.fullmatch(r"\d\d?([-/.])\d\d?[-/.](\d\d|\d{4})", date):
        year = "%y" if len(short[2]) == 2 else "%Y"
        orders = [("%d", "%m", year), ("%m", "%d", year), *[(year, "%m", "%d")] * (year == "%y")]
        return [short[1].join(order) + clock for order in orders]
    if named := re.fullmatch(r"\d\d?([- ]?)[A-Za-z]{3}[- ]?\d\d", date):
        return [named[1].join(("%d", "%b", "%y")) + clock]
    with warnings.catch_warnings(action="ignore"):
        guess = guess_datetime_format(date)
    return [guess + clock] if guess else []


def _by_pattern(texts: pd.Series, pattern: str) -> Array:
    stamps = _parsed(texts, pattern)
    # Writers leave out a fraction of zero, and the time at midnight.
    whole = pattern.replace(".%f", "")
    for other in dict.fromkeys((whole, whole.replace("%S", "%S.%f"), re.sub(r"[ T_,]+%[HI].*", "", pattern))):
        if other != pattern and (failed := stamps.isna()).any():
            stamps = stamps.dt.as_unit("ns").fillna(_parsed(texts[failed], other))
    if re.search("%[dj]", pattern):
        return _elapsed(stamps)
    return _unwrapped(_elapsed(stamps), _DAY if re.search("%[HI]", pattern) else 3600.0)


def _elapsed(stamps: pd.Series) -> Array:
    """Seconds since the first stamp."""
    times = (pd.DatetimeIndex if stamps.dtype.kind == "M" else pd.TimedeltaIndex)(stamps)
    missing, ticks = times.isna(), times.asi8
    seconds = np.subtract(
        ticks, ticks[missing.argmin()] if len(ticks) else 0, out=np.empty(len(ticks)), casting="unsafe"
    )
    seconds /= np.timedelta64(1, "s") / np.timedelta64(1, times.unit)
    seconds[missing] = np.nan
    return seconds


def _unwrapped(seconds: Array, period: float) -> Array:
    """Times of day that go on past midnight."""
    seconds, known = seconds.copy(), ~np.isnan(seconds)
    if np.ptp(np.append(seconds[known], 0)) < period:
        seconds[known] = np.unwrap(seconds[known], period=period)
    return seconds
