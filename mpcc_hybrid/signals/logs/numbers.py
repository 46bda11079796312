"""The cells of a column as numbers, with NaN for those that hold none."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from statistics import mode

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.logs.table import Column, split_unit

STATES = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0, "open": 1.0, "closed": 0.0, "yes": 1.0, "no": 0.0}
_SIGN, _EXPONENT, _SPACES = "[+\u2212-]?", "(?:[eEdD][+\u2212-]?\\d+)?", "'\u2019 "
_NUMBER = rf"{_SIGN}[\d.,](?:[\d.,{_SPACES}]*[\d.,])?{_EXPONENT}"
_UNIT = r"[^\d\s.,'+:)-][^\s]{0,11}"
_NUMBER_AND_UNIT = re.compile(rf"({_NUMBER}) ?({_UNIT})?")
_WRITTEN_WITH = {
    mark: rf"{_SIGN}(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_SPACES}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}"
    for mark, other in (".,", ",.")
}
_GARBLED_SHARE = 0.02  # more unreadable numbers than this are a notation, not line noise


def is_number(text: str) -> bool:
    """Whether a cell is a number with either decimal mark, and perhaps a unit."""
    return bool(_marks(text))


def decimal_mark(cells: Iterable[object]) -> str | None:
    """The decimal mark that most cells of text show. 1,234 and 1.234 show none."""
    shown = Counter(_marks(cell) for cell in cells if isinstance(cell, str))
    return None if shown["."] == shown[","] else max(".,", key=shown.__getitem__)


def as_numbers(column: Column, decimal: str | None, notes: list[str]) -> tuple[Array, str]:
    """(values, unit) of a column. The file's `decimal` mark decides where the column's own cells do not."""
    cells, unit = column.cells, column.unit or split_unit(column.title)[1]
    if found := {"c": "complex numbers", "m": "times", "M": "times"}.get(cells.dtype.kind):
        raise ValueError(f"Column {column.title!r} holds {found}, where real numbers are needed.")
    if cells.dtype.kind in "biuf":
        values = cells.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        cells = cells.reset_index(drop=True).astype(object if cells.dtype == "category" else cells.dtype)
        text = cells.map(type).eq(str) if cells.dtype == object else cells.notna()
        values = np.full(len(cells), np.nan)
        values[~text] = pd.to_numeric(cells[~text].astype(object).fillna(np.nan), errors="coerce")
        unit = _spell_out(cells[text].astype("string"), values, column, decimal, notes) or unit
    if np.isinf(values).any():
        raise ValueError(f"Column {column.title!r} holds infinity ({column.cite(np.isinf(values))}).")
    return values, column.unit or unit


def _spell_out(texts: pd.Series, values: Array, column: Column, decimal: str | None, notes: list[str]) -> str:
    """Fill in the values of the cells of text, and return the unit that is written beside them."""

    def cite(flags: pd.Series) -> str:
        return f"Column {column.title!r} holds {column.cite(np.arange(len(values)) == flags.idxmax())}"

    def take(texts: pd.Series, pattern: str, *changes: tuple[str, str]) -> pd.Series:
        numbers = texts[fits := texts.str.fullmatch(pattern)]
        for old, new in changes:
            numbers = numbers.str.replace(old, new, regex=len(old) > 1)
        values[numbers.index] = numbers.astype("Float64")
        return texts[~fits]

    sample = [cell if isinstance(cell, str) else "0" for cell in column.sample]
    shown, unit = decimal_mark(sample), mode([*(_split(cell)[1] for cell in sample if is_number(cell)), ""])
    mark, other = (",", ".") if (shown or decimal) == "," else (".", ",")
    values[texts.index] = plain = _plain_numbers(texts.to_numpy(dtype=object), mark, other * bool(shown), unit)
    texts = texts[np.isnan(plain)]
    texts = texts.str.normalize("NFKC").str.strip(" \t\0").str.removesuffix(unit or " ").str.rstrip()
    if not shown and (two_ways := texts.str.fullmatch(rf"{_SIGN}[1-9]\d?\d?[{other}]\d\d\d")).any():
        if decimal is None:
            raise ValueError(f"{cite(two_ways)}, which can be read in two ways. Give decimal=',' or decimal='.'.")
        notes.append(f"{cite(two_ways)}, which was read as {texts[two_ways].iloc[0].replace(other, '')}.")
    for point, group in ((mark, other), (other, mark)):
        changes = (group, ""), (f"[{_SPACES}]", ""), (",", "."), ("\u2212", "-"), ("[dD]", "e")
        texts = take(texts, _WRITTEN_WITH[point], *changes)
    if unit and (mixed := texts.str.fullmatch(rf"{_NUMBER} ?{_UNIT}")).any():
        raise ValueError(f"{cite(mixed)}, which mixes the units with {unit!r}.")
    if (garbled := texts.str.fullmatch(r"\W*\d[\W\d]*")).sum() > max(1, _GARBLED_SHARE * len(values)):
        raise ValueError(f"{cite(garbled)}, and more like it, which cannot be read as numbers.")
    states = take(texts.str.lower(), "[+-]?(inf(inity)?|\u221e)", ("\u221e", "inf")).map(STATES).dropna()
    if len(states) > np.isfinite(values).sum():
        values[states.index] = states
    return unit


def _plain_numbers(cells: NDArray[np.object_], mark: str, group: str, unit: str) -> Array:
    """The values of the cells that are written like "-1,200.5 kPa", and NaN for all others.

    The cells are joined into one string. That is several times faster than the string methods of pandas, which loop
    in Python unless pyarrow is installed.
    """
    lines = "\n".join([*cells, ""])
    if lines.count("\n") != len(cells):  # a cell holds a line break
        return np.full(len(cells), np.nan)
    whole = "[0-9]+" + rf"|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+" * bool(group)
    number = rf"-?(?:{whole})(?:[{mark}][0-9]+)?" + f"(?: ?{re.escape(unit)})?" * bool(unit)
    lines = re.sub(rf"\n(?!{number}\n).*(?=\n)", "\nnan ", "\n" + lines).replace(unit + "\n", "\n")
    return np.array(lines.replace(group, "").replace(mark, ".").split(), dtype=np.float64)


def _split(text: str) -> tuple[str, str]:
    """("-1 200,5", "kPa") from a cell, or two empty strings if it does not start like a number."""
    match = _NUMBER_AND_UNIT.fullmatch(unicodedata.normalize("NFKC", text[:80]).strip(" \t\0"))
    return (match[1], match[2] or "") if match else ("", "")


def _marks(text: str) -> str:
    """The decimal marks under which a cell is a number."""
    number = _split(text)[0]
    return "".join(mark for mark, pattern in _WRITTEN_WITH.items() if re.fullmatch(pattern, number))
