"""Delimited text: CSV, TSV and tables aligned with spaces."""

import csv
import re
import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from statistics import mode

import charset_normalizer
import pandas as pd

from mpcc_hybrid.signals.logs.header import HEAD_ROWS, Header, find_header, table_under
from mpcc_hybrid.signals.logs.table import Table

_DELIMITERS = "\t;|, "  # in order of preference: a comma beside a tab or a semicolon is a decimal mark
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_HEAD_BYTES = 2**16
_MAX_LINE = 2**20
_SPACED_CELL = re.compile(r'"[^"]*"|\S+(?: [(\[][^\s()\[\]]+[)\]])?')


def read_text(
    path: Path, wanted: Sequence[str], decimal: str | None, delimiter: str | None, encoding: str | None
) -> Table:
    """The table in a text file. The top lines are searched for the header, and pandas reads the rest."""
    encoding = encoding or _encoding(path)
    with path.open(encoding=encoding, errors="replace") as file:
        lines = list(islice(iter(lambda: file.readline(_MAX_LINE), ""), HEAD_ROWS))
    if any(len(line) == _MAX_LINE for line in lines):
        raise ValueError(f"A line is longer than the limit of {_MAX_LINE:,} characters.")
    lines[0] = lines[0].lstrip("\ufeff")
    delimiter = delimiter or _delimiter(lines)
    top = _spaced_cells(lines) if delimiter == " " else _delimited_cells(lines, delimiter)
    header = find_header(top, wanted)
    decimal = decimal or header.decimal or {",": ".", ";": ","}.get(delimiter)
    width = max(header.width, len(header.titles), len(top[header.start]))
    with path.open(encoding=encoding, errors="replace") as file:
        for _ in range(header.start):
            file.readline()
        body = _body(file, header, width, delimiter, decimal)
    if delimiter == " ":
        _check_aligned(body, header.width)
    return table_under(header, body, decimal)


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    while len(head) > _HEAD_BYTES // 2 and head[-1] > 127:  # do not end inside a character
        head = head[:-2]
    match = charset_normalizer.from_bytes(head, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if match is None:
        raise ValueError("This is not text in UTF-8, UTF-16 or Windows-1252. If it is other text, give encoding=.")
    return match.encoding


def _delimiter(lines: Sequence[str]) -> str:
    """The separator of the table's rows, which are the lines with the most usual number of separators."""
    rows = [re.sub(r'"[^"]*"|[^\t;|, ]+', "x", line.strip(" \n")) for line in lines if re.search(r"\d", line)]
    if not rows:
        raise ValueError("There is no row of numbers.")
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        return sniffer.sniff(mode(re.sub(" +", " ", row) for row in reversed(rows)), _DELIMITERS).delimiter
    except csv.Error:
        return ","  # a single column


def _delimited_cells(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """One list of cells per line. The lines that continue a quoted cell are empty."""
    reader = csv.reader((line.replace("\0", "") for line in lines), delimiter=delimiter, skipinitialspace=True)
    rows: list[list[str]] = []
    for row in reader:
        rows += [row] + [[]] * (reader.line_num - len(rows) - 1)
    return rows


def _spaced_cells(lines: Sequence[str]) -> list[list[str]]:
    """One list of cells per line. Names may hold single spaces where wider gaps part them."""
    lines = [line.strip().lstrip("#%").strip() for line in lines]
    rows = [[cell.strip('"') for cell in _SPACED_CELL.findall(line)] for line in lines]
    width = mode(len(row) for row in reversed(rows) if row)
    wide = [re.split(r"\s{2,}|\t", line) for line in lines]
    return [cells if len(row) > width == len(cells) else row for row, cells in zip(rows, wide, strict=True)]


def _body(file: object, header: Header, width: int, delimiter: str, decimal: str | None) -> pd.DataFrame:
    spaced = delimiter == " "
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            body = pd.read_csv(
                file,
                sep=r"\s+" if spaced else delimiter,
                names=range(width),
                index_col=False,
                decimal="," if decimal == "," != delimiter else ".",
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,  # a row of NaN is a lost sample, and an empty row is nothing
                na_values=[""],
            )
    except pd.errors.ParserError as error:
        if counts := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", str(error)):
            line = int(counts[2]) + header.start
            raise ValueError(f"Line {line} has {counts[3]} cells, where the table has {counts[1]}.") from None
        raise ValueError(f"The rows cannot be read: {str(error).strip()}") from None
    return body.set_axis(pd.RangeIndex(header.start + 1, header.start + 1 + len(body), name="line"))


def _check_aligned(body: pd.DataFrame, width: int) -> None:
    """Refuse a short row of numbers: between spaces, nothing says which of its cells is the empty one."""
    short = body[body[width - 1].isna()].loc[: body[width - 1].last_valid_index()]
    numeric = short.apply(pd.to_numeric, errors="coerce").notna().any(axis=1) & ~short[0].astype(str).str.startswith(
        "#"
    )
    if numeric.any():
        line = numeric.idxmax()
        raise ValueError(f"Line {line} has {short.loc[line].count()} cells, where the table has {width}.")
