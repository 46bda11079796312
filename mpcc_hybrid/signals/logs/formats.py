"""From a path or a DataFrame to a Table. A file's first bytes say which format it has."""

import bz2
import csv
import gzip
import lzma
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from mpcc_hybrid.signals.logs import variables
from mpcc_hybrid.signals.logs.header import frame_table
from mpcc_hybrid.signals.logs.table import MAX_BYTES, Options, Table, check_bytes, check_size, one_of
from mpcc_hybrid.signals.logs.text import read_text
from mpcc_hybrid.signals.logs.workbook import read_workbook

_COMPRESSED: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7z": lzma.open}
_NOT_READ = {"HDF5": rb"\x89HDF", "Feather": rb"ARROW1", "ASAM MDF": rb"MDF {5}", "SQLite": rb"SQLite format"}
_NOT_READ |= {"PDF": rb"%PDF-", "tar": rb".{257}ustar", "JSON": rb'\s*(\[\s*[\[{]|\{\s*")'}
_NOT_READ |= {"XML or HTML": rb"(?i)\s*<(\?xml|!doctype|html|table)"}
_ADVICE = "which is not read. Export the log as CSV, Excel, Parquet or MAT, or pass a DataFrame."


def open_table(path: Path, wanted: Sequence[str], options: Options, depth: int = 0) -> Table:
    """The table in a local file. `wanted` holds the names that the user asked for."""
    check_bytes(path.stat().st_size)
    with path.open("rb") as file:
        start = file.read(512).removeprefix(b"\xef\xbb\xbf")
    if not start:
        raise ValueError("The file is empty.")
    members: list[str] = []
    if start.startswith(b"PK\x03\x04"):
        with _reading("a workbook or zip archive"), zipfile.ZipFile(path) as archive:
            check_bytes(sum(entry.file_size for entry in archive.infolist()))
            members = [name for name in archive.namelist() if not re.search(r"/$|(^|/)\.[^./]|\.tdms_index$", name)]
    if start.startswith(b"\xd0\xcf\x11\xe0") or {"[Content_Types].xml", "content.xml"} & set(members):
        with _reading("a workbook"):
            return read_workbook(path, wanted, options)
    if members and all(name.endswith(".npy") for name in members):
        with _reading("a NumPy archive"):
            return variables.read_npz(path)
    if members or start[:3] in _COMPRESSED:
        if depth > 1:
            raise ValueError("Its archives are nested more than two deep. Unpack it.")
        with tempfile.TemporaryDirectory() as folder:
            member = one_of(members, options.sheet, "file") if members else None
            return open_table(_unpacked(path, start, member, folder), wanted, options, depth + 1)
    if options.sheet is not None and not depth:
        raise ValueError("A sheet was named, but this is not a workbook.")
    if start.startswith(b"PAR1"):
        with _reading("a Parquet file"), path.open("rb") as file:
            from pyarrow.parquet import ParquetFile

            about = (parquet := ParquetFile(file)).metadata
            check_size(about.num_rows, about.num_columns)
            check_bytes(sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups)))
            return frame_table(parquet.read().to_pandas(), options.decimal)
    if start.startswith(b"TDSm"):
        with _reading("a TDMS file"):
            return variables.read_tdms(path)
    if start.startswith((b"MATLAB 5.0 MAT", b"MATLAB 7.3 MAT")) or path.suffix.lower() == ".mat":
        with _reading("a MAT file"):
            return variables.read_matlab(path)
    if name := next((name for name, mark in _NOT_READ.items() if re.match(mark, start, re.DOTALL)), None):
        raise ValueError(f"This is {name}, {_ADVICE}")
    binary = len(set(start) & {*range(9), *range(14, 32)}) > 4 or re.search(rb"\0\0\0[^\0\s]", start)
    if binary and not options.encoding and start[:2] not in (b"\xff\xfe", b"\xfe\xff"):
        raise ValueError(f"This is a binary {path.suffix} format, {_ADVICE}".replace("  ", " "))
    try:
        return read_text(path, wanted, options)
    except (csv.Error, pd.errors.ParserError, LookupError) as error:
        raise ValueError(f"It cannot be read as text: {str(error).strip()}.") from None


def _unpacked(path: Path, start: bytes, member: str | None, folder: str) -> Path:
    """A compressed file, or a member of a zip archive, as a plain file in `folder`."""
    target = Path(folder, "log" + Path(member or path.stem).suffix[:10])
    with _reading("an archive"), target.open("wb") as plain:
        with zipfile.Path(path, member).open("rb") if member else _COMPRESSED[start[:3]](path) as packed:
            check_bytes(packed.seek(MAX_BYTES + 1))  # which stops at the end, and writes nothing
            packed.seek(0)
            shutil.copyfileobj(packed, plain)
        return target


@contextmanager
def _reading(kind: str) -> Iterator[None]:
    """Give one kind of error for the many that the libraries raise on a damaged file."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"Reading it as {kind} needs a library: pip install 'mpcc-hybrid[files]'. {error}") from None
    except Exception as error:
        raise ValueError(f"It cannot be read as {kind}. {error}") from error
