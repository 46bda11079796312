"""`read`: from log files to a Dataset."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from mpcc_hybrid.signals.dataset import Dataset, same_rate
from mpcc_hybrid.signals.logs.formats import open_table
from mpcc_hybrid.signals.logs.header import frame_table
from mpcc_hybrid.signals.logs.log import Choice, Log, extract
from mpcc_hybrid.signals.logs.table import Key, Options

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Columns: TypeAlias = Key | Iterable[Key] | Mapping[str, Key | Sequence[Key]]


class ReadWarning(UserWarning):
    """The warning of `read` that it repaired or assumed something. The same text is in the Dataset's `notes`."""


def read(
    source: Source | Sequence[Source],
    inputs: Columns,
    outputs: Columns,
    *,
    time: Key | Sequence[Key] | None = None,
    dt: float | str | None = None,
    time_format: str | None = None,
    max_gap: int = Options.max_gap,
    sheet: str | int | None = None,
    decimal: str | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    missing: float | Sequence[float] | None = None,
    value: Key | None = None,
) -> Dataset:
    """Read a log: delimited text, a workbook, Parquet, MAT, NumPy, TDMS or a DataFrame, in columns or in long form.

    Whatever is changed or assumed goes into the Dataset's `notes`, and into one `ReadWarning`.

    Args:
        source: A local file or a DataFrame. A list of them is several runs.
        inputs: Columns by name or by position from 0, or the tags of a log in long form (rows of time, tag and
            value). Case, spaces and a unit in brackets do not matter in a name. A mapping such as `{"valve": "U"}`
            renames, and `{"valve": ["u1", "u2"]}` takes one run from each column.
        outputs: In the same form.
        time: The column of time stamps, or those of the date and the time of day. By default a column that is
            called time or holds date-times. With none, and no `Ts` in the file, time counts samples.
        dt: The time between rows, or the name of the column that holds it. With `time`, the sample time to
            resample to.
        time_format: The unit of numeric stamps ("ms", "s", "min", "h", "d"), or a `strptime` pattern.
        max_gap: The most rows over which inputs are held. A longer gap starts a new run.
        sheet: The sheet of a workbook or the file in a zip archive, where there are several.
        decimal: "." or ",", where the file does not show it.
        delimiter: The separator of a text file; " " is any run of spaces and tabs.
        encoding: Of a text file that is not in UTF-8, UTF-16 or Windows-1252.
        missing: Your logger's codes for "not measured". Usual ones such as -9999 are found without this. False
            keeps all codes as numbers, and samples of bad quality too.
        value: In long form, the column of values, if there are several candidates.

    Examples:
        >>> data = mh.read("rig.csv", inputs=["valve"], outputs=["level"])
        >>> print(data, *data.notes)
    """
    options = Options(time, dt, time_format, max_gap, sheet, decimal, delimiter, encoding, missing, value)
    data = as_dataset(read_log(source, inputs, outputs, options))
    if data.notes:
        more = f" ({len(data.notes) - 4} more in the Dataset's notes.)" * (len(data.notes) > 4)
        warnings.warn(" ".join(data.notes[:4]) + more, ReadWarning, stacklevel=2)
    return data


def read_log(source: Source | Sequence[Source], inputs: Columns, outputs: Columns, options: Options) -> Log:
    """As `read`, but with no warning, and `outputs` may be empty."""
    sources = list(source) if isinstance(source, list | tuple) else [source]
    if not sources:
        raise ValueError("The list of logs is empty.")
    choices = _choices(inputs, outputs)
    wanted = [key for part in choices[0] for _, key in part if isinstance(key, str) and not key.isdecimal()]
    logs = []
    for index, one in enumerate(sources):
        is_frame = isinstance(one, pd.DataFrame)
        origin = f"DataFrame {index}" if is_frame else os.fspath(local_file(one))
        try:
            table = frame_table(one, options.decimal) if is_frame else open_table(Path(origin), wanted, options)
            logs += [(origin, extract(table, *choice, options)) for choice in choices]
        except ValueError as error:
            if is_frame and len(sources) == 1:
                raise
            raise ValueError(f"{origin}: {error}") from error.__cause__
    return _joined(logs, several=len(sources) > 1)


def as_dataset(log: Log) -> Dataset:
    """The Dataset of a Log. Without a sample time, time counts samples."""
    assumed = ["No time column was found, so time counts samples (dt=1); give time= or dt=."] * (log.dt is None)
    return Dataset(
        [u for u, _ in log.runs],
        [y for _, y in log.runs],
        log.dt or 1.0,
        input_names=log.input_names,
        output_names=log.output_names,
        units=log.units,
        allow_missing=True,
        notes=[*assumed, *log.notes],
    )


def local_file(source: Any) -> Path:
    """The path of a regular file."""
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"A log is a path or a DataFrame, not {type(source).__name__}. For arrays, use Dataset.")
    path = Path(source).expanduser()
    if not path.is_file():
        cause = "is not a regular file." if path.exists() else "does not exist."
        raise FileNotFoundError(f"{str(source)!r} {cause}" + " Only local files are read." * ("://" in str(source)))
    return path


def _choices(inputs: Columns, outputs: Columns) -> list[tuple[Choice, Choice]]:
    """The inputs and outputs of each run that one table holds."""

    def listed(keys: Any) -> list[Any]:
        return list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]

    def named(side: Columns) -> list[tuple[Any, list[Key]]]:
        pairs = side.items() if isinstance(side, Mapping) else [(None, key) for key in listed(side)]
        return [(name, listed(keys)) for name, keys in pairs]

    u, y = named(inputs), named(outputs)
    if not u:
        raise ValueError("Choose at least one input.")
    if len(counts := {len(keys) for _, keys in u + y}) > 1 or 0 in counts:
        raise ValueError("Every channel needs the same number of columns, one for each run.")
    return [([(n, keys[run]) for n, keys in u], [(n, keys[run]) for n, keys in y]) for run in range(counts.pop())]


def _joined(logs: Sequence[tuple[str, Log]], several: bool) -> Log:
    """One Log of the runs of all, which must agree in their channels, units and sample time."""
    name, first = logs[0]
    units: dict[str, str] = {}
    for origin, log in logs:
        if (len(log.input_names), len(log.output_names)) != (len(first.input_names), len(first.output_names)):
            raise ValueError(f"{origin} and {name} differ in their number of channels.")
        if log.dt != first.dt and not (log.dt and first.dt and same_rate(log.dt, first.dt)):
            one, two = (f"{dt:g}" if dt else "not stated" for dt in (first.dt, log.dt))
            raise ValueError(f"The sample time is {one} in {name} and {two} in {origin}. Give time= and dt=.")
        for channel, unit in log.units.items():
            if units.setdefault(channel, unit).casefold() != unit.casefold():
                raise ValueError(f"{channel!r} is in {unit!r} in {origin}, but in {units[channel]!r} before it.")
    notes = [f"{Path(origin).name}: {note}" if several else note for origin, log in logs for note in log.notes]
    runs = [run for _, log in logs for run in log.runs]
    return Log(runs, first.dt, first.input_names, first.output_names, units, list(dict.fromkeys(notes)))
