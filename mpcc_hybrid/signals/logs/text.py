"""Delimited text: CSV, TSV and tables aligned with spaces."""

import csv
import re
import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any

import charset_normalizer
import pandas as pd

from mpcc_hybrid.signals.logs.header import HEAD_ROWS, find_header, table_under
from mpcc_hybrid.signals.logs.table import Table

_DELIMITERS = "\t;|, "  # in order of preference: a comma beside a tab or a semicolon is a decimal mark
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference
_BLOCK = 2**18
_MAX_LINE = 2**20
_SPACED_CELL = re.compile(r'"[^"]*"|\S+(?: [(\[][^\s()\[\]]+[)\]])?')


class _UnevenError(ValueError):
    def __init__(self, line: int, cells: int, width: int) -> None:
        super().__init__(f"Line {line} has {cells} cells, where the table has {width}.")


def read_text(
    path: Path, wanted: Sequence[str], decimal: str | None, delimiter: str | None, encoding: str | None
) -> Table:
    """The table in a text file. The top lines are searched for the header, and pandas reads the rest."""
    given, encoding = encoding, encoding or _encoding(path)
    with path.open(encoding=encoding, errors="replace") as file:
        lines = list(islice(iter(lambda: file.readline(_MAX_LINE), ""), HEAD_ROWS))
    if any(len(line) == _MAX_LINE for line in lines):
        raise ValueError(f"A line is longer than the limit of {_MAX_LINE:,} characters.")
    lines[0] = lines[0].lstrip("\ufeff")
    delimiter = delimiter or _delimiter(lines)
    top = _spaced_cells(lines) if delimiter == " " else _delimited_cells(lines, delimiter)
    header = find_header(top, wanted, spaced=delimiter == " ")
    decimal = decimal or header.decimal or {",": ".", ";": ","}.get(delimiter)
    width, first = max(header.width, len(header.titles)), top[header.start]
    if any(first[width:]):
        raise _UnevenError(header.start + 1, len(first), width)
    width = max(width, len(first))
    dialect = {
        "sep": r"\s+" if delimiter == " " else delimiter,
        "decimal": "," if decimal == "," != delimiter else ".",
        "skipinitialspace": any(f"{delimiter} " in line for line in lines[header.start :]),
        "encoding": encoding,
        # Strict UTF-8 is pandas' fast path.
        "encoding_errors": "strict" if encoding == "utf_8" and not given else "replace",
    }
    try:
        body = _body(path, header.start, width, dialect)
    except _UnevenError:
        body = _body(path, header.start, width, dialect, _remarks(path, header.start, delimiter, encoding))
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
    if not rows:
        raise ValueError("There is no row of numbers.")
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        return sniffer.sniff(mode(re.sub(" +", " ", row) for row in reversed(rows)), _DELIMITERS).delimiter
    except csv.Error:
        return ","  # a single column


def _delimited_cells(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    try:
        return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(f"The rows cannot be read: {error}.") from None


def _spaced_cells(lines: Sequence[str]) -> list[list[str]]:
    """One list of cells per line. Names may hold single spaces where wider gaps part them."""
    lines = [line.strip().lstrip("#%").strip() for line in lines]
    rows = [[cell.strip('"') for cell in _SPACED_CELL.findall(line)] for line in lines]
    width = mode(len(row) for row in reversed(rows) if row)
    wide = [re.split(r"\s{2,}|\t", line) for line in lines]
    return [cells if len(row) > width == len(cells) else row for row, cells in zip(rows, wide, strict=True)]


def _body(path: Path, start: int, width: int, dialect: dict[str, Any], remarks: Sequence[int] = ()) -> pd.DataFrame:
    """The rows from `start` on, less the `remarks`, indexed by line."""
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            body = pd.read_csv(
                path.absolute(),  # pandas reads a path on several cores, and an absolute one is never a URL
                compression=None,
                skiprows=[*range(start), *remarks] if remarks else start,
                names=range(width),
                index_col=False,
                skip_blank_lines=False,
                keep_default_na=False,  # a row of NaN is a lost sample, and an empty row is nothing
                na_values=[""],
                **dialect,
            )
    except UnicodeDecodeError:
        raise ValueError(
            "It starts as UTF-8 but holds other bytes. To read past them, give encoding='utf-8'."
        ) from None
    except pd.errors.ParserError as error:
        if counts := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", str(error)):
            raise _UnevenError(int(counts[2]), int(counts[3]), width) from None
        raise ValueError(f"The rows cannot be read: {str(error).strip()}") from None
    lines = pd.RangeIndex(start + 1, start + 1 + len(body) + len(remarks), name="line")
    return body.set_axis(lines.drop([index + 1 for index in remarks]) if remarks else lines)


def _remarks(path: Path, start: int, delimiter: str, encoding: str) -> list[int]:
    """The lines below `start` that are a comment or a sentence, such as a footer. They may have any number of cells."""
    remark = re.compile(rf"\s*(#[^A-Z]|[^\W\d]+:? [^\W\d]+ [^\W\d]|[^\W\d]+ [^\W\d]+{re.escape(delimiter)} [^\W\d])")
    with path.open(encoding=encoding, errors="replace") as file:
        return [index for index, line in enumerate(file) if index > start and remark.match(line)]


def _check_aligned(body: pd.DataFrame, width: int) -> None:
    """Refuse a short row of numbers: between spaces, nothing says which of its cells is the empty one."""
    if not body[width - 1].hasnans:
        return
    short = body[body[width - 1].isna()].loc[: body[width - 1].last_valid_index()]
    short = short[~short[0].astype(str).str.startswith("#")]
    numeric = short.apply(pd.to_numeric, errors="coerce").notna().any(axis=1)
    if numeric.any():
        line = numeric.idxmax()
        raise _UnevenError(line, short.loc[line].count(), width)
