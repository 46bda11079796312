"""Spreadsheets: .xlsx, .xlsb, .xls and .ods."""

import datetime
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mpcc_hybrid.signals.logs.header import HEAD_ROWS, find_header, is_value, table_under
from mpcc_hybrid.signals.logs.table import Column, Options, Table, likeness, one_of


def read_workbook(path: Path, wanted: Sequence[str], options: Options) -> Table:
    """The table on the sheet that was asked for, or else on the only one with the most of the wanted names."""
    from python_calamine import CalamineWorkbook

    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        names = book.sheet_names if options.sheet is None else [one_of(book.sheet_names, options.sheet, "sheet")]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    tops, merits = {}, {}
    for name, sheet in sheets.items():
        top: Any = islice(sheet.iter_rows(preserve_errors=True), HEAD_ROWS)
        tops[name] = [list(map(str, row)) for row in top]
        words = {cell for row in tops[name] for cell in row}
        is_table = sum(any(map(is_value, row)) for row in tops[name]) > 1
        merits[name] = is_table, sum(any(likeness(key, word) for word in words) for key in wanted)
    name = one_of([name for name in names if merits[name] == max(merits.values())], None, "sheet")
    header = find_header([[cell.removesuffix(".0") for cell in row] for row in tops[name]], wanted)
    cells = chain.from_iterable(sheets[name].iter_rows(preserve_errors=True, empty_as_none=True))
    rows = np.fromiter(cells, dtype=object).reshape(-1, sheets[name].width)
    body = pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="row"), dtype=object)
    table = table_under(header, body.iloc[header.start :], options.decimal)
    return replace(table, columns=[replace(column, cells=_typed(column)) for column in table.columns])


def _typed(column: Column) -> pd.Series:
    """A column in one type. A date-time comes as a date at midnight, and as a time of day on its day zero."""
    kinds = {type(cell) for cell in [*column.sample, *column.cells[-9:]]}
    if float in kinds or not kinds & {datetime.date, datetime.datetime}:
        return column.cells.infer_objects()
    day = datetime.date.fromordinal(min(x.toordinal() for x in column.cells if isinstance(x, datetime.date)) - 1)
    whole = [datetime.datetime.combine(day, cell) if type(cell) is datetime.time else cell for cell in column.cells]
    return pd.to_datetime(pd.Series(whole, column.cells.index), format="ISO8601", errors="coerce")
