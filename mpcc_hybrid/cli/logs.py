"""The options that say how to read a log, which every command that reads one takes."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from mpcc_hybrid.cli import arguments
from mpcc_hybrid.cli.arguments import text

if TYPE_CHECKING:
    from mpcc_hybrid.models.model import Model
    from mpcc_hybrid.signals.dataset import Dataset
    from mpcc_hybrid.signals.logs.table import Options


@dataclass(frozen=True)
class Reader:
    """The keywords of `read`, as options, and the samples to keep."""

    time: Annotated[str | None, text("The column of time stamps, if it is not called time.", "NAME")] = None
    dt: Annotated[str | None, text("The time between rows. With --time, resample to it.", "SECONDS")] = None
    rows: Annotated[str | None, text("Use only these samples, counted from 0.", "START:STOP")] = None
    time_format: Annotated[str | None, text("The time unit (ms, min, d) or a strptime pattern.", "FORMAT")] = None
    max_gap: Annotated[int | None, text("Hold inputs over this many lost rows; 10 by default.", "N")] = None
    sheet: Annotated[str | None, text("The sheet of a workbook, or the file in a zip archive.", "NAME")] = None
    decimal: Annotated[str | None, text("The decimal mark, if the file does not show it.", "MARK")] = None
    delimiter: Annotated[str | None, text("The column separator, if it is not detected.", "CHAR")] = None
    encoding: Annotated[str | None, text("The text encoding, if not UTF-8, UTF-16 or Windows-1252.", "NAME")] = None
    missing: Annotated[str | None, text("Your codes for a missing sample, or 'none' to keep all.", "CODES")] = None
    value: Annotated[str | None, text("In a log of time, tag and value: the column of values.", "NAME")] = None

    def options(self) -> Options:
        """The options that were given, as `read` takes them."""
        from mpcc_hybrid.signals.logs.table import Options

        given = {name: value for name, value in asdict(self).items() if value is not None and name != "rows"}
        if self.time:
            given["time"] = arguments.entries([self.time])
        if self.dt and self.dt.lstrip("+-.")[:1].isdecimal():
            given["dt"] = _quotient(self.dt)
        if self.missing:
            given["missing"] = self.missing.lower() != "none" and arguments.per_channel(self.missing, "--missing")
        return Options(**given)

    def read(self, logs: Sequence[Path], inputs: Any, outputs: Any, dt: float | None = None) -> Dataset:
        """The Dataset of these columns. `dt` stands in where neither the log nor an option gives a sample time."""
        import numpy as np

        from mpcc_hybrid.signals.read import ReadWarning, as_dataset, read_log

        rows = arguments.samples(self.rows, "--rows")
        log = read_log(list(logs), inputs, outputs or [], self.options())
        if log.dt is None and dt is not None:
            assumed = [f"The log has no time column, so its rows are taken as {dt:g} apart."] * (dt != 1)
            log = replace(log, dt=dt, notes=[*assumed, *log.notes])
        if outputs is None:  # a Dataset needs an output: one that was never measured
            log = replace(log, runs=[(u, np.full(len(u), np.nan)) for u, _ in log.runs], output_names=[""])
        data = as_dataset(log)
        for note in data.notes:
            warnings.warn(note, ReadWarning, stacklevel=1)
        return data[rows]

    def read_for(
        self, model: Model, logs: Sequence[Path], inputs: Sequence[str] | None, outputs: Sequence[str] | None
    ) -> Dataset:
        """The data of a model's channels: under the model's own names, unless columns are given."""
        from mpcc_hybrid.report.origin import renamed

        columns = chosen(inputs, model.input_names), chosen(outputs, model.output_names)
        return renamed(model, self.read(logs, *columns, model.dt))


def chosen(given: Sequence[str] | None, names: Sequence[str]) -> Any:
    """The columns that an option names, or else those with the given names."""
    return arguments.columns(given) if given else {name: name for name in names}


def with_reader(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command one option for each field of its argument `reader`."""
    own, shared = (inspect.signature(source, eval_str=True).parameters for source in (command, Reader))

    @functools.wraps(command)
    def run(**given: Any) -> Any:
        reader = Reader(**{name: given.pop(name) for name in shared})
        return command(**given, reader=reader)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own.values(), *shared.values()) if p.name != "reader"]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _quotient(given: str) -> float:
    """A number, or a fraction such as 1/610.35."""
    top, _, bottom = given.partition("/")
    try:
        return float(top) / float(bottom or 1)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"--dt takes a number, a fraction or the name of a column, not {given!r}.") from None
