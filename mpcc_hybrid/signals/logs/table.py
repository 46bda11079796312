"""The columns of a log, whatever its format, and how a name or a position finds one."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral

import pandas as pd

MAX_BYTES = 2**31
MAX_COLUMNS = 10_000
MAX_VALUES = MAX_BYTES // 8

Key = str | int

_UNIT = re.compile(r"(.*\S)\s*[(\[\uff08]([^\[\]()]*(?:\([^()]*\)[^\[\]()]*)?)[)\]\uff09]")


class MissingColumnError(ValueError):
    """No column has the name or position that was asked for."""


@dataclass(frozen=True, eq=False)
class Column:
    """One column, not yet read as numbers.

    Attributes:
        title: Its heading as written; empty if it has none.
        cells: Its cells, indexed by the line or row that a message should name.
        unit: From a row of units, where there is one.
        matrix: The name of the matrix that it is a column of, if any.
    """

    title: str
    cells: pd.Series
    unit: str = ""
    matrix: str = ""

    def place(self, position: int) -> str:
        """Where a cell is, as in "line 12"."""
        return f"{self.cells.index.name or 'row'} {self.cells.index[position]}"


@dataclass(frozen=True, eq=False)
class Table:
    """The columns of one file or sheet.

    Attributes:
        columns: In the file's order.
        decimal: The decimal mark that the file uses, or None if it does not show.
        notes: What was left out on the way here.
        hint: What to add to the message about a column that is not there.
    """

    columns: Sequence[Column]
    decimal: str | None = None
    notes: tuple[str, ...] = ()
    hint: str = ""

    def find(self, key: Key) -> list[Column]:
        """The column with this name or position, or all the columns of the matrix with this name."""
        if isinstance(key, bool) or not isinstance(key, str | Integral):
            raise ValueError(f"A column goes by its name or its position, not by {key!r}.")
        if isinstance(key, str):
            if found := self._named(key):
                return found
            if not key.strip().isdecimal():
                raise MissingColumnError(f"There is no column {key!r}. {self.listing()}")
        if not -len(self.columns) <= int(key) < len(self.columns):
            raise MissingColumnError(f"There is no column at position {key}; the first is 0. {self.listing()}")
        return [self.columns[int(key)]]

    def find_one(self, key: Key) -> Column:
        """As `find`, where a matrix will not do."""
        first, *others = self.find(key)
        if others:
            raise ValueError(f"{key!r} has {len(others) + 1} columns. Name one, such as {first.title!r}.")
        return first

    def listing(self) -> str:
        """A sentence that says which columns there are."""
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
    tests = (
        same_unit and plain(found).endswith("." + plain(name)),  # a field of a struct
        same_unit and plain(name) == plain(found),
        plain(wanted) == plain(title),
        same_unit and name == found,
        wanted.strip() == title,
    )
    return max((rank for rank, passed in enumerate(tests, 1) if passed), default=0)


def check_size(rows: int, columns: int) -> None:
    """Refuse a table past the limits."""
    if columns > MAX_COLUMNS:
        raise ValueError(f"There are {columns:,} columns, and the limit is {MAX_COLUMNS:,}.")
    if rows * columns > MAX_VALUES:
        raise ValueError(f"There are {rows * columns:,} values, and the limit is {MAX_VALUES:,}.")
