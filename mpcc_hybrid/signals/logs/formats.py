"""From a path or a DataFrame to a Table. A file's first bytes say which format it has."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from mpcc_hybrid.signals.logs.header import HEAD_ROWS, find_header, table_under, without_index
from mpcc_hybrid.signals.logs.numbers import decimal_mark
from mpcc_hybrid.signals.logs.options import Options
from mpcc_hybrid.signals.logs.table import MAX_BYTES, Column, Table, check_size, likeness
from mpcc_hybrid.signals.logs.text import read_text


def open_table(path: Path, wanted: Sequence[str], options: Options) -> Table:
    """The table in a local file. `wanted` holds the names that the user asked for."""
    _check_bytes(path.stat().st_size)
    with path.open("rb") as file:
        start = file.read(16)
    if not start:
        raise ValueError("The file is empty.")
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _read_workbook(path, wanted, options)
    if options.sheet is not None:
        raise ValueError("A sheet was named, but this is not an Excel workbook.")
    if start.startswith(b"PAR1"):
        with _reading("a Parquet file"):
            frame = _read_parquet(path)
        return frame_table(frame, options)
    if start.startswith((b"MATLAB 5.0 MAT", b"MATLAB 7.3 MAT")) or path.suffix.lower() == ".mat":
        from mpcc_hybrid.signals.logs.matlab import read_matlab

        with _reading("a MAT file"):
            return read_matlab(path)
    return read_text(path, wanted, options.decimal, options.delimiter, options.encoding)


def frame_table(frame: pd.DataFrame, options: Options) -> Table:
    """The columns of a DataFrame, followed by its index if that has a name or holds times."""
    check_size(*frame.shape)
    rows = frame.reset_index(drop=True)
    titles = [".".join(map(str, title)) if isinstance(title, tuple) else str(title).strip() for title in frame.columns]
    columns = without_index([Column(title, rows.iloc[:, j]) for j, title in enumerate(titles)])
    for level, name in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        if (name is not None and str(name) not in titles) or index.dtype.kind in "mM":
            columns.append(Column("" if name is None else str(name), pd.Series(index)))
    texts = (cell for cell in rows.head(20).to_numpy(dtype=object).flat if isinstance(cell, str))
    return Table(columns, options.decimal or decimal_mark(texts))


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    with path.open("rb") as file, parquet.ParquetFile(file) as table:
        check_size(table.metadata.num_rows, table.metadata.num_columns)
        return table.read().to_pandas()


def _read_workbook(path: Path, wanted: Sequence[str], options: Options) -> Table:
    with _reading("an Excel workbook"), path.open("rb") as file:
        if zipfile.is_zipfile(file):
            _check_bytes(sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()))
        with pd.ExcelFile(file) as book:
            sheet = _sheet(book, wanted, options.sheet)
            cells = pd.read_excel(book, sheet, header=None, dtype=object, keep_default_na=False, na_values=[""])
    header = find_header(_as_text(cells.head(HEAD_ROWS)), wanted)
    body = cells.set_axis(pd.RangeIndex(1, len(cells) + 1, name="row")).iloc[header.start :]
    texts = (cell for cell in body.head(20).to_numpy().flat if isinstance(cell, str))
    return table_under(header, body, options.decimal or decimal_mark(texts))


def _sheet(book: pd.ExcelFile, wanted: Sequence[str], given: str | int | None) -> str:
    """The sheet that was asked for, or else the only one with a table that has the most of the wanted names."""
    names = book.sheet_names
    if given is not None:
        if given in names:
            return str(given)
        if str(given).isdecimal() and int(given) < len(names):
            return names[int(given)]
        raise ValueError(f"There is no sheet {given!r}. Found: {names}.")
    matches = {}
    for name in names if len(names) > 1 else ():
        try:
            titles = find_header(
                _as_text(pd.read_excel(book, name, header=None, dtype=object, nrows=HEAD_ROWS)), wanted
            ).titles
        except ValueError:
            continue  # a sheet of notes
        matches[name] = sum(any(likeness(key, title) for title in titles) for key in wanted)
    best = [name for name, count in matches.items() if count == max(matches.values())] or names[:1]
    if len(best) > 1:
        raise ValueError(f"The sheets {best} each hold a table. Choose one with sheet=.")
    return best[0]


def _as_text(cells: pd.DataFrame) -> list[list[str]]:
    return [["" if pd.isna(cell) else str(cell) for cell in row] for row in cells.to_numpy()]


def _check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"It holds {size / 2**30:.1f} GiB, and the limit is {MAX_BYTES / 2**30:.0f} GiB.")


@contextmanager
def _reading(kind: str) -> Iterator[None]:
    """Give one kind of error for the many that the libraries raise on a damaged file."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"Reading it as {kind} needs a library: pip install 'mpcc-hybrid[files]'. {error}") from None
    except Exception as error:
        raise ValueError(f"It cannot be read as {kind}. {error}") from error
