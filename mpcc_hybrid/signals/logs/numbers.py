"""The cells of a column as numbers, with NaN for those that hold none."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.logs.table import Column, split_unit

_STATES = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0, "open": 1.0, "closed": 0.0, "yes": 1.0, "no": 0.0}
_NUMBER_AND_UNIT = re.compile(r"([+-]?[\d.,](?:[\d.,' ]*[\d.,])?(?:[eE][+-]?\d+)?) ?([^\d\s.,'+:)-][^\s]{0,11})?")
_WRITTEN_WITH = {
    mark: re.compile(
        rf"[+-]?(?:\d+|[1-9]\d{{0,2}}(?:[{other}' ]\d{{3}})+|(?=[{mark}]\d))(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_INFINITY = re.compile(r"\s*[+-]?(inf(inity)?|\u221e)\s*", re.IGNORECASE)
_SWAP_MARKS = str.maketrans(".,", ",.")
_GARBLED_SHARE = 0.02  # more unreadable numbers than this are a notation, not line noise


def is_number(text: str) -> bool:
    """Whether a cell is a number with either decimal mark, and perhaps a unit."""
    return bool(_marks(_split(text)[0]))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that most cells show. 1,234 and 1.234 show none."""
    shown = [_marks(_split(cell)[0]) for cell in cells]
    points, commas = shown.count("."), shown.count(",")
    return None if points == commas else "." if points > commas else ","


def as_numbers(column: Column, decimal: str | None, notes: list[str]) -> tuple[Array, str]:
    """(values, unit) of a column. Words and empty cells become NaN.

    Args:
        column: The column.
        decimal: The file's decimal mark, which decides where the column's own cells do not.
        notes: A list to add to.
    """
    cells, unit = column.cells, column.unit or split_unit(column.title)[1]
    if cells.dtype.kind in "cmM":
        found = "complex numbers" if cells.dtype.kind == "c" else "times"
        raise ValueError(f"Column {column.title!r} holds {found}, where real numbers are needed.")
    if cells.dtype.kind in "biuf":
        values = cells.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        values = _plain_numbers(cells, decimal)
        rest = np.flatnonzero(np.isnan(values))
        rest = rest[cells.iloc[rest].notna().to_numpy()]
        if len(rest):
            values[rest], written_unit = _spelled_out(column, rest, decimal, notes)
            unit = unit or written_unit
    if np.isinf(values).any():
        raise ValueError(f"Column {column.title!r} holds infinity in {column.place(int(np.isinf(values).argmax()))}.")
    return values, unit


def _plain_numbers(cells: pd.Series, decimal: str | None) -> Array:
    """The cells that are a number and nothing else, with NaN for the others."""
    if getattr(cells.dtype, "storage", "") == "pyarrow":
        # The usual column is numbers and a few words, which sort after the digits. A cast takes it many times faster.
        plain = (cells < ":").to_numpy(dtype=bool, na_value=False)
        if decimal == ",":
            plain = plain & ~cells.str.contains(".", regex=False).to_numpy(dtype=bool, na_value=False)
        numbers, values = cells.array[plain], np.full(len(cells), np.nan)
        with suppress(ValueError):
            values[plain] = (pd.Series(numbers).str.replace(",", ".") if decimal == "," else numbers).astype("Float64")
            return values
    objects = cells.to_numpy(dtype=object)
    if decimal == ",":
        objects = np.array([c.translate(_SWAP_MARKS) if type(c) is str else c for c in objects], dtype=object)
    return np.array(pd.to_numeric(objects, errors="coerce"), dtype=np.float64)


def _spelled_out(column: Column, rows: np.ndarray, decimal: str | None, notes: list[str]) -> tuple[Array, str]:
    """The values of the cells that are no plain number, and the unit that is written beside them."""
    codes, distinct = pd.factorize(column.cells.iloc[rows].astype(str))
    texts = distinct.tolist()
    most = len(rows) > column.cells.count() / 2

    def cite(index: int) -> str:
        return f"Column {column.title!r} holds {texts[index][:40]!r} in {column.place(rows[np.argmax(codes == index)])}"

    states = np.array([_STATES.get(text.strip().casefold(), np.nan) for text in texts])
    if most and np.isfinite(states[codes]).mean() > 0.5:
        return states[codes], ""
    parts = [_split(text) for text in texts]
    marks = [_marks(number) for number, _ in parts]
    units = list(dict.fromkeys(unit for (_, unit), mark in zip(parts, marks, strict=True) if mark and unit))
    if most and len(units) > 1:
        raise ValueError(f"Column {column.title!r} mixes the units {units[0]!r} and {units[1]!r}.")
    decimal = decimal_mark(texts) or decimal
    values = np.array([np.inf if _INFINITY.fullmatch(text) else np.nan for text in texts])
    regrouped = []
    for index, ((number, unit), mark) in enumerate(zip(parts, marks, strict=True)):
        if not mark or (unit and not most):
            continue
        if len(mark) == 2 and re.search("[.,]", number):
            if decimal is None:
                raise ValueError(f"{cite(index)}, which can be read in two ways. Give decimal=',' or decimal='.'.")
            mark = decimal
            regrouped += [index] * (mark not in number)
        values[index] = float(re.sub(rf"[^\deE+\-{mark[0]}]", "", number).replace(",", "."))
    if regrouped:
        notes.append(f"{cite(regrouped[0])}, which was read as {values[regrouped[0]]:.0f}.")
    garbled = np.isnan(values) & [bool(re.fullmatch(r"\W*\d[\W\d]*", text[:40])) for text in texts]
    if garbled[codes].sum() > max(1, _GARBLED_SHARE * len(column.cells)):
        raise ValueError(f"{cite(int(garbled.argmax()))}, and more like it, which cannot be read as numbers.")
    return values[codes], units[0] if most and units else ""


def _split(text: str) -> tuple[str, str]:
    """("-1 200,5", "kPa") from a cell, or two empty strings if it does not start like a number."""
    text = unicodedata.normalize("NFKC", text[:80]).replace("\u2212", "-").replace("\u2019", "'").strip(" \t\0")
    match = _NUMBER_AND_UNIT.fullmatch(re.sub(r"[dD](?=[+-]?\d+$)", "e", text))  # Fortran's exponent
    return (match[1], match[2] or "") if match else ("", "")


def _marks(number: str) -> str:
    """The decimal marks under which this is a number."""
    return "".join(mark for mark, pattern in _WRITTEN_WITH.items() if pattern.fullmatch(number))
