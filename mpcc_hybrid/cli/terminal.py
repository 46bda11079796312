"""What the commands print. Results go to standard output, as plain text or as JSON, and all else to standard error."""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TextIO

from mpcc_hybrid.report.words import cell
from mpcc_hybrid.signals.writing import printable

if TYPE_CHECKING:
    import pandas as pd

_KEYWORD = re.compile(r"\b(time_format|time|decimal|delimiter|encoding|sheet|max_gap|dt|value)=('|(?=[ ,.]))")


def say(message: str) -> None:
    """One line on standard error, with the keywords of `read` spelled as options."""
    line = _KEYWORD.sub(lambda m: f"--{m[1].replace('_', '-')}{' ' * bool(m[2])}{m[2]}", message)
    write(" ".join(printable(line).split()) + "\n", sys.stderr)


def write(text: str, stream: TextIO | None = None) -> None:
    """Write text, spelling out the characters that the stream cannot take."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def show(as_json: bool, facts: Mapping[str, Any], *parts: str | pd.DataFrame) -> None:
    """The result of a command: the facts as JSON, or else lines of text and tables."""
    if as_json:
        write(json.dumps(_plain(facts), indent=2, allow_nan=False) + "\n")
    else:
        write("".join(printable(part) + "\n" if isinstance(part, str) else _table(part) for part in parts))


@contextmanager
def working(task: str) -> Iterator[None]:
    """A spinner on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn(task), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        progress.add_task("", total=None)
        yield


def _table(frame: pd.DataFrame) -> str:
    """Indented, with words to the left and numbers to the right."""
    columns = []
    for name, values in frame.reset_index(drop=frame.index.name is None).items():
        cells = [printable(name), *(cell(value, 4) for value in values)]
        width = max(map(len, cells))
        columns.append([text.rjust(width) if values.dtype.kind in "iuf" else text.ljust(width) for text in cells])
    return "".join(f"  {'  '.join(row)}".rstrip() + "\n" for row in zip(*columns, strict=True))


def _plain(value: Any) -> Any:
    """JSON's own types, with null for NaN and infinity."""
    if hasattr(value, "columns"):
        value = value.reset_index(drop=value.index.name is None).to_dict("records")
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | None) else str(value)
