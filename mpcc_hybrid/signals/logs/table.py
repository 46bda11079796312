"""The columns of a log, whatever its format, and what a user may ask of them."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Any

import pandas as pd

from mpcc_hybrid.signals.arrays import Array, as_count, as_finite, as_positive
from mpcc_hybrid.signals.spikes import Mask

Key = str | int

MAX_BYTES, MAX_VALUES, MAX_COLUMNS, MAX_CHANNELS = 2**31, 2**28, 10_000, 1000
_UNIT = re.compile(r"(.*\S)\s*[(\[\uff08]([^\[\]()]*(?:\([^()]*\)[^\[\]()]*)?)[)\]\uff09]")


@dataclass(frozen=True)
class Options:
    """How to read a log. `read` describes each field."""

    time: Key | Sequence[Key] | None = None
    dt: float | str | None = None
    time_format: str | None = None
    max_gap: int = 10
    sheet: Key | None = None
    decimal: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    missing: float | Sequence[float] | None = None
    value: Key | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.dt, str | None):
            as_positive(self.dt, "The sample time dt")
        as_count(self.max_gap, "max_gap", 0)
        as_finite(0 if self.missing is None else self.missing, "missing")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise ValueError(f"delimiter must be one character, not {self.delimiter!r}.")


@dataclass(frozen=True, eq=False)
class Column:
    """One column, or the rows of one tag, not yet read as numbers."""

    title: str  # as written; empty if it has none
    cells: pd.Series  # indexed by the line or row that a message should name
    unit: str = ""  # where it is not in the title
    matrix: str = ""  # the name of the matrix that it is a column of
    times: Array | None = None  # seconds, where it has its own
    bad: Mask | None = None  # a tag's rows of bad quality

    @cached_property
    def sample(self) -> list[Any]:
        """Up to 300 filled cells, from all along the column."""
        return self.cells.dropna().iloc[:: self.cells.count() // 300 + 1].tolist()

    def cite(self, rows: Mask) -> str:
        """The first of some rows, as in "'BAD' in line 12"."""
        cell, place = self.cells.iloc[rows.argmax()], self.cells.index[rows.argmax()]
        return f"{str(cell).strip()[:40]!r} in " * bool(pd.notna(cell)) + f"{self.cells.index.name or 'row'} {place}"


@dataclass(frozen=True, eq=False)
class Table:
    """The columns of one file or sheet, in its order."""

    columns: Sequence[Column]
    decimal: str | None = None  # None if the file does not show it
    notes: tuple[str, ...] = ()  # what was left out on the way here
    hint: str = ""  # for the message about a column that is not there
    dt: float = 0.0  # if the lines above the header state it

    def find(self, key: Key) -> list[Column]:
        """The column with this name or position, or all the columns of the matrix with this name."""
        if isinstance(key, bool) or not isinstance(key, str | Integral):
            raise ValueError(f"A column goes by its name or its position, not by {key!r}.")
        if isinstance(key, str) and (found := self._named(key)):
            return found
        if isinstance(key, str) and not key.strip().isdecimal():
            raise ValueError(f"There is no column {key!r}. {self._listing()}")
        if not -len(self.columns) <= int(key) < len(self.columns):
            raise ValueError(f"There is no column at position {key}; the first is 0. {self._listing()}")
        return [self.columns[int(key)]]

    def find_one(self, key: Key) -> Column:
        """As `find`, where a matrix will not do."""
        first, *others = self.find(key)
        if others:
            raise ValueError(f"{key!r} has {len(others) + 1} columns. Name one, such as {first.title!r}.")
        return first

    def _listing(self) -> str:
        if not any(column.title for column in self.columns):
            return f"No header was found: choose by position, from 0 to {len(self.columns) - 1}."
        titles = list(dict.fromkeys(column.matrix or column.title for column in self.columns if column.title))
        more = f" and {len(titles) - 40} more" if len(titles) > 40 else ""
        return f"Found: {', '.join(repr(title[:60]) for title in titles[:40])}{more}. {self.hint}".strip()

    def _named(self, name: str) -> list[Column]:
        ranks = [max(likeness(name, column.title), likeness(name, column.matrix)) for column in self.columns]
        best = max(ranks, default=0)
        found = [column for column, rank in zip(self.columns, ranks, strict=True) if rank == best > 0]
        if len({column.matrix or id(column) for column in found}) > 1:
            rivals = ", ".join(f"{column.title!r} (position {self.columns.index(column)})" for column in found[:6])
            raise ValueError(f"{name!r} matches several columns: {rivals}. Give the full name or the position.")
        return found


@lru_cache(maxsize=2 * MAX_COLUMNS)
def split_unit(title: str) -> tuple[str, str]:
    """("Level", "cm") from "Level (cm)" or "Level [cm]". A number in brackets is an index, and part of the name."""
    title = title.strip()
    match = _UNIT.fullmatch(title) if len(title) < 200 else None
    return (match[1], match[2].strip()) if match and not match[2].strip().isdecimal() else (title, "")


@lru_cache(maxsize=2 * MAX_COLUMNS)
def plain(name: str) -> str:
    """A name without its case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def likeness(wanted: str, title: str) -> int:
    """How well a heading matches a name: 0 for not at all, and higher for a closer spelling."""
    if not title or not plain(wanted) or plain(split_unit(wanted)[0]) not in plain(title):
        return 0
    (name, unit), (found, found_unit) = split_unit(wanted), split_unit(title)
    same_unit = not unit or not found_unit or plain(unit) == plain(found_unit)
    a_field, loosely = plain(found).endswith("." + plain(name)), plain(name) == plain(found)
    tests = same_unit and a_field, same_unit and loosely, plain(wanted) == plain(title), same_unit and name == found
    return max((rank for rank, passed in enumerate([*tests, wanted.strip() == title], 1) if passed), default=0)


def one_of(names: Sequence[str], given: Key | None, kind: str) -> str:
    """The sheet or archived file that was asked for by name or position, or else the only one."""
    if given is None and len(names) > 1:
        raise ValueError(f"The {kind}s {names[:20]} may each hold the table. Choose one with sheet=.")
    if given not in names and not (str(given or 0).isdecimal() and int(given or 0) < len(names)):
        raise ValueError(f"There is no {kind} {given!r}. Found: {names[:20]}.")
    return str(given) if given in names else names[int(given or 0)]


def check_bytes(size: int) -> None:
    """Refuse a file past the limit."""
    if size > MAX_BYTES:
        raise ValueError(f"It is too large: the limit is {MAX_BYTES / 2**30:.0f} GiB, unpacked.")


def check_size(rows: int, columns: int) -> None:
    """Refuse a table past the limits."""
    if columns > MAX_COLUMNS:
        raise ValueError(f"There are {columns:,} columns, and the limit is {MAX_COLUMNS:,}.")
    if rows * columns > MAX_VALUES:
        raise ValueError(f"There are {rows * columns:,} values, and the limit is {MAX_VALUES:,}.")
