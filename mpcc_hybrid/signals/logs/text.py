"""Delimited text: CSV, TSV and tables aligned with spaces."""

import csv
import re
import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any, NoReturn

import charset_normalizer
import pandas as pd

from mpcc_hybrid.signals.logs.header import HEAD_ROWS, find_header, table_under
from mpcc_hybrid.signals.logs.table import Options, Table

_DELIMITERS = "\t;|, "  # in order of preference: a comma beside a tab or a semicolon is a decimal mark
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference
_BLOCK, _MAX_LINE = 2**18, 2**20
_REMARK = re.compile(r"\s*(#[^A-Z]|[^\W\d]+:? [^\W\d]+[,;|\t]? [^\W\d])")
_SPACED_CELL = re.compile(r'"[^"]*"|\S+(?: [(\[][^\s()\[\]]+[)\]])?')


def read_text(path: Path, wanted: Sequence[str], options: Options) -> Table:
    """The table in a text file. The top lines are searched for the header, and pandas reads the rest."""
    encoding = options.encoding or _encoding(path)
    with path.open(encoding=encoding, errors="replace") as file:
        lines = list(islice(iter(lambda: file.readline(_MAX_LINE), ""), HEAD_ROWS))
    if any(len(line) == _MAX_LINE for line in lines):
        raise ValueError(f"A line is longer than the limit of {_MAX_LINE:,} characters.")
    lines[0] = lines[0].lstrip("\ufeff")
    delimiter = options.delimiter or _delimiter(lines)
    cells = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    top = _spaced_cells(lines) if delimiter == " " else list(cells)
    header = find_header(top, wanted, spaced=delimiter == " ")
    decimal = options.decimal or header.decimal or {",": ".", ";": ","}.get(delimiter)
    width, first = max(header.width, len(header.titles)), top[header.start]
    if any(first[width:]):
        _refuse(header.start + 1, len(first), width)
    sep, spaces = delimiter.replace(" ", r"\s+"), any(f"{delimiter} " in line for line in lines[header.start :])
    dialect = {"sep": sep, "skipinitialspace": spaces, "decimal": "," if decimal == "," != sep else "."}
    dialect |= {"encoding": encoding, "encoding_errors": "replace", "names": range(max(width, len(first)))}
    body = _body(path, header.start, dialect)
    if delimiter == " ":
        _check_aligned(body, header.width)
    return table_under(header, body, decimal)


def _encoding(path: Path) -> str:
    """The encoding of the first block that is not plain ASCII."""
    with path.open("rb") as file:
        sample = next((block for block in iter(lambda: file.read(_BLOCK), b"") if not block.isascii()), b"")
        sample += file.read(_BLOCK)
    while len(sample) > _BLOCK and sample[-1] > 127:  # do not end inside a character
        sample = sample[:-2]
    matches = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1.0)
    if not matches:
        raise ValueError("This is not text in UTF-8, UTF-16 or Windows-1252. If it is other text, give encoding=.")
    return min((name for match in matches for name in match.could_be_from_charset), key=_ENCODINGS.index)


def _delimiter(lines: Sequence[str]) -> str:
    """The separator of the table's rows, which are the lines with the most usual number of separators."""
    numbered = [line.strip(" \n") for line in lines if re.search(r"\d", line)]
    rows = [re.sub(r'"[^"]*"|[^\t;|, ]+', "x", line) for line in numbered[-40:]]
    usual = mode(re.sub(" +", " ", row) for row in reversed(rows or [""]))
    return next((delimiter for delimiter in _DELIMITERS if delimiter in usual), ",")


def _spaced_cells(lines: Sequence[str]) -> list[list[str]]:
    """One list of cells per line. Names may hold single spaces where wider gaps part them."""
    lines = [line.strip().lstrip("#%").strip() for line in lines]
    rows = [[cell.strip('"') for cell in _SPACED_CELL.findall(line)] for line in lines]
    width = mode(len(row) for row in reversed(rows) if row)
    wide = [re.split(r"\s{2,}|\t", line) for line in lines]
    return [cells if len(row) > width == len(cells) else row for row, cells in zip(rows, wide, strict=True)]


def _body(path: Path, start: int, dialect: dict[str, Any], remarks: list[int] | None = None) -> pd.DataFrame:
    """The rows from `start` on, indexed by line. Remarks are left out if any row has too many cells."""
    dialect |= {"skip_blank_lines": False, "keep_default_na": False, "na_values": [""]}  # NaN is a lost sample
    skip, width = [*range(start), *(remarks or ())], len(dialect["names"])
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning), path.open("rb") as file:
            body = pd.read_csv(file, skiprows=skip, index_col=False, **dialect)
    except pd.errors.ParserError as error:
        if not (counts := re.search(r"fields in line (\d+), saw (\d+)", str(error))):
            raise
        if remarks is not None:
            _refuse(int(counts[1]), int(counts[2]), width)
        with path.open(encoding=dialect["encoding"], errors="replace") as text:
            rows = (i for i, line in enumerate(text) if _REMARK.match(line) and line.count(dialect["sep"]) != width - 1)
            return _body(path, start, dialect, [i for i in rows if i > start])
    return body.set_axis(pd.RangeIndex(len(body) + len(skip), name="line").delete(skip) + 1)


def _refuse(line: int, cells: int, width: int) -> NoReturn:
    raise ValueError(f"Line {line} has {cells} cells, where the table has {width}.")


def _check_aligned(body: pd.DataFrame, width: int) -> None:
    """Refuse a short row of numbers: between spaces, nothing says which of its cells is the empty one."""
    short = body[body[width - 1].isna()].loc[: body[width - 1].last_valid_index()]
    for line, row in short[short[0].notna()].iterrows():
        if not str(row[0]).startswith("#") and pd.to_numeric(row, errors="coerce").notna().any():
            _refuse(line, row.count(), width)
