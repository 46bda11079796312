"""Where the names, the units and the first row of data are, among the top rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice, takewhile
from statistics import mode
from typing import NamedTuple

import pandas as pd

from mpcc_hybrid.signals.logs.numbers import decimal_mark, is_number
from mpcc_hybrid.signals.logs.stamps import is_stamp, is_time_name
from mpcc_hybrid.signals.logs.table import Column, Table, check_size, likeness, plain, split_unit

HEAD_ROWS = 400

_UNIT = re.compile(
    r"[(\[].*[)\]]|(?!#?N/A|I/O).*[%°/^²³].*|-|hr?|pH"
    r"|(?i:deg(rees)? ?[CFK]?|sec(onds?)?|min(utes)?|hours|rpm|psi[ag]?|barg?|ppm|volts?|percent|celsius|kelvin)"
    r"|[kMmcµμn]?([smgAVWNJKlLCF]|Pa|Hz|bar|rad|Nm|mol)"
)
_INDEX_TITLE = re.compile(r"|Unnamed: \d+(\.\d+)?|index|level_0")
_SUMMARY = r"(?i)(grand )?(totals?|sum|mean|average|avg|min(imum)?|max(imum)?|std ?(dev)?|count|rows|samples):?"


class Header(NamedTuple):
    """What the top rows say."""

    start: int  # the index of the first row of data
    width: int  # the number of cells in a row of data
    titles: Sequence[str]  # one per column, or none at all
    units: Sequence[str]  # likewise
    decimal: str | None  # the mark that the first rows of data show
    dt: float  # 0 if they do not state it


def find_header(top: Sequence[Sequence[str]], wanted: Sequence[str], *, spaced: bool = False) -> Header:
    """Tell the header from title lines above it, and from a row of units or a rule below it.

    Of several rows of words, the one with the `wanted` names is the header. In `spaced` rows a name may look like two.
    """
    check_size(1, max(map(len, top), default=0))
    lines = [index for index, row in enumerate(top) if any(cell.strip() for cell in row)]
    rows = [[cell.strip() for cell in top[index]] for index in lines]
    sample = list(islice((row for row in reversed(rows) if any(map(is_value, row))), 20))[::-1]
    if not sample:
        raise ValueError(f"There is no row of numbers{f' in the first {HEAD_ROWS} rows' * (len(top) >= HEAD_ROWS)}.")
    counts = Counter(j for row in sample for j, cell in enumerate(row) if is_value(cell))
    numeric = sorted(j for j, count in counts.items() if 2 * count >= max(counts.values()))
    titles, units, below = _heading(rows, numeric, wanted)
    width = mode(map(len, sample))
    decimal = decimal_mark(cell for row in rows[below : below + 20] + sample for cell in row)
    if titles and (len(titles) <= numeric[-1] or (spaced and len(titles) > width)):
        if padding := _unnamed_column(titles, sample, numeric[-1] + 1):
            titles, units = [*padding, *titles], ["", *units]
        elif not wanted and (decimal or spaced or len(titles) == 1):
            titles, units = [], []  # a title line, and no header
        else:
            raise ValueError(
                f"The header has {len(titles)} name(s), {titles[:8]}, but the rows have {width} cells. "
                "Check the separator, and that numbers and names do not contain it."
            )
    settings = {row[0]: row[1:] for row in rows[:below]}  # as LabVIEW writes them
    step = float(next((cell for cell in settings.get("Delta_X", ()) if cell), "0").replace(",", "."))
    return Header(lines[below], width, titles, units or ["", *settings.get("Y_Unit_Label", ())], decimal, step)


def table_under(header: Header, body: pd.DataFrame, decimal: str | None) -> Table:
    """The Table of the rows from `header.start` on, without empty rows, comments, rows of totals and index columns."""
    notes = []
    lone = body.iloc[:, 0][body.iloc[:, 1:].isna().all(axis=1)]
    body = body.drop(lone.index[lone.isna() | lone.astype(str).str.fullmatch(r"\s*(#.* .*)?")])
    # A label such as "Total" marks a summary, unless it is the usual entry of a column of words.
    while len(body) > 1:
        tail = body.tail(50).to_numpy(dtype=object).T.tolist()
        if not any(re.fullmatch(_SUMMARY, str(last).strip()) and last not in before for *before, last in tail):
            break
        notes.append(f"Left out the summary in {body.index.name} {body.index[-1]}.")
        body = body.iloc[:-1]
    titles, units = (dict(enumerate(cells)) for cells in (header.titles, header.units))
    columns = [Column(titles.get(j, ""), body.iloc[:, j], units.get(j, "")) for j in range(body.shape[1])]
    columns = [column for column in columns if column.title or column.cells.count()]
    decimal = decimal or decimal_mark(body.head(20).to_numpy(dtype=object).flat)
    return Table(_without_index(columns) if header.titles else columns, decimal, tuple(notes), dt=header.dt)


def frame_table(frame: pd.DataFrame, decimal: str | None) -> Table:
    """The columns of a DataFrame, followed by its index if that has a name or holds times."""
    check_size(*frame.shape)
    rows = frame.reset_index(drop=True)
    titles = [".".join(map(str, title)) if isinstance(title, tuple) else str(title).strip() for title in frame.columns]
    columns = _without_index([Column(title, rows.iloc[:, j]) for j, title in enumerate(titles)])
    for level, name in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        if (name is not None and str(name) not in titles) or index.dtype.kind in "mM":
            columns.append(Column("" if name is None else str(name), pd.Series(index)))
    return Table(columns, decimal or decimal_mark(rows.head(20).to_numpy(dtype=object).flat))


def _without_index(columns: list[Column]) -> list[Column]:
    """The columns after the row numbers that a table program left at their front."""
    while len(columns) > 1 and _INDEX_TITLE.fullmatch(columns[0].title) and _counts_rows(columns[0].cells[:50]):
        columns = columns[1:]
    return columns


@lru_cache(maxsize=4096)
def is_value(cell: str) -> bool:
    """Whether a cell is a number or a stamp."""
    return (is_number(cell) and not re.search(r"[^\W\d]{4}", cell)) or is_stamp(cell)


def _cells(row: Sequence[str], columns: Sequence[int]) -> list[str]:
    return [row[j] if j < len(row) else "" for j in columns]


def _heading(rows: list[list[str]], numeric: list[int], wanted: Sequence[str]) -> tuple[list[str], list[str], int]:
    """(titles, units, the index of the row below them). They are the rows of words just above the numbers."""

    def share(row: Sequence[str]) -> float:
        return 0.0 if _is_labels(row, numeric) else sum(map(is_value, _cells(row, numeric))) / len(numeric)

    def worded(index: int) -> bool:
        return not is_value(_cells(rows[index], numeric)[0])

    # Data begins with three rows that are mostly numbers. One alone may be a line of settings above the header.
    starts = (index for index in range(len(rows)) if all(share(row) > 0.5 for row in rows[index : index + 3]))
    if (first := next(starts, -1)) < 0:
        first = max(range(len(rows)), key=lambda index: share(rows[index]))
    # Several such rows are settings too if each starts with a word, as "Probe,10,1" does, and a header follows.
    settings = takewhile(worded, range(first, len(rows) - 1))
    first = max((index + 1 for index in settings if _is_labels(rows[index], numeric)), default=first)
    above = below = next((i + 1 for i in reversed(range(first)) if _is_labels(rows[i], numeric)), 0)
    while above and _is_labels(rows[above - 1], numeric):
        above -= 1
    if wanted and not any(_holds(row, wanted) for row in rows[above:below]):
        # A name such as "5V" looks like data. A row of data that holds a wanted tag starts with another value.
        named = next((i for i, row in enumerate(rows[:-1]) if _holds(row, wanted)), None)
        if named is not None and (worded(named) or _cells(rows[named], numeric)[0] in wanted):
            above, below = named, named + 1 + _is_labels(rows[named + 1], numeric)
    if above < below < len(rows):
        return *_titles_and_units(rows[above:below], wanted), below
    if _is_numbered_header(rows[0], rows[1:]):
        return rows[0], [], 1
    while first and len(row := rows[first - 1]) == len(rows[first]):
        if worded(first - 1) and len(set(_cells(row, numeric))) > 1:  # a setting, and not a row of "BAD"
            break
        first -= 1
    return [], [], first


def _holds(row: Sequence[str], wanted: Sequence[str]) -> bool:
    line = plain("".join(row))
    return all(plain(split_unit(name)[0]) in line and any(likeness(name, cell) for cell in row) for name in wanted)


def _is_labels(row: Sequence[str], numeric: Sequence[int]) -> bool:
    cells = _cells(row, numeric)
    if not is_value(cells[0]) and all(_UNIT.fullmatch(cell[:40]) or cell == "1" for cell in cells):
        return True
    lost = len(cells) > 1 and len(set(cells)) == 1 and re.search(r"\w", cells[0])  # "BAD" in every column
    return not lost and 2 * sum(map(bool, cells)) >= len(cells) and not any(map(is_value, cells))


def _titles_and_units(block: Sequence[Sequence[str]], wanted: Sequence[str]) -> tuple[list[str], list[str]]:
    block = [[row[0].lstrip("#% ") or row[0], *row[1:]] for row in block]

    def unit_share(row: Sequence[str]) -> float:
        return sum(bool(_UNIT.fullmatch(cell[:40])) and " (" not in cell for cell in row) / sum(map(bool, row))

    def merit(index: int) -> tuple[int, bool, int, int]:
        row = block[index]
        matches = sum(any(likeness(name, cell) for cell in row) for name in wanted) if len(block) > 1 else 0
        return matches, unit_share(row) <= 0.5, len({cell for cell in row if re.search(r"\w", cell)}), index

    chosen = max(range(len(block)), key=merit)
    units = max(filter(unit_share, block[chosen + 1 :]), key=unit_share, default=[])
    return block[chosen], [re.sub(r"^[(\[](.*)[)\]]$|^-+$", r"\1", unit) for unit in units]


def _is_numbered_header(row: Sequence[str], rest: Sequence[Sequence[str]]) -> bool:
    """Whether the top row names channels by numbers: "time,101,102", or the "0,1,2" of an unnamed DataFrame."""
    names, below = list(row[1:] if not row[0] else row), rest[0] if rest else ()
    counted = names == [str(j) for j in range(len(names))] and not any(map(str.isdecimal, below[-len(names) :]))
    return 1 < len(row) == len(below) and (is_time_name(row[0]) or counted)


def _unnamed_column(titles: Sequence[str], sample: Sequence[Sequence[str]], width: int) -> list[str]:
    """The title to put in front of a header that leaves out the row number, or has one name for date and time."""
    if len(titles) + 1 == width:
        first, second = (pd.Series([_cells(row, [j])[0] for row in sample]) for j in (0, 1))
        # A count of whole seconds under "time" is the time, unless the next column is.
        rises = all(map(is_stamp, second)) or pd.to_numeric(second, errors="coerce").diff()[1:].gt(0).all()
        if _counts_rows(first) and (rises or not is_time_name(titles[0])):
            return [""]
        if all(map(is_stamp, sample[0][:2])):
            return ["date"]
    return []


def _counts_rows(cells: pd.Series) -> bool:
    steps = pd.to_numeric(cells, errors="coerce").diff().iloc[1:] if cells.dtype.kind not in "mMb" else pd.Series()
    return bool(len(steps)) and bool((steps.abs() == 1).mean() > 0.5)
