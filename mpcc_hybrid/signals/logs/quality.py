"""The samples that a log itself says are bad: by a column of quality, or by a code in place of the value."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.logs.numbers import STATES, as_numbers
from mpcc_hybrid.signals.logs.table import Column, Options, Table, plain, split_unit
from mpcc_hybrid.signals.spikes import missing_codes

_TITLE = re.compile(
    r"(opc|data|tag|sample|signal)?(qual(ity)?|status|integrity|flag|questionable|valid(ity)?|(is)?good)(code|detail)?"
)
_GOOD, _BAD = re.compile(r"g$|good|ok|valid"), re.compile(r"[bu]$|bad|uncertain|questionable|suspect|invalid")


def measured(
    table: Table, column: Column, name: str, held: bool, size: int, options: Options, notes: list[str]
) -> tuple[Array, str]:
    """(values, unit) of a channel, with NaN where it holds no measurement, and a note on those among `size` rows."""
    values, unit = as_numbers(column, table.decimal, notes)
    lost, fate = {"has no number": np.isnan(values)}, "held" if held else "masked"
    if options.missing is not False:
        lost["is of bad quality"] = bad = ~np.isnan(values) & (False if column.bad is None else column.bad)
        given = np.isclose(values[:, None], [] if options.missing is None else options.missing, 1e-7, 0).any(axis=1)
        lost["holds a code for missing"] = ~bad & (given | missing_codes(np.where(bad | given, np.nan, values)))
    for reason, rows in lost.items():
        values = np.where(rows, np.nan, values)
        if count := rows[:size].sum():
            notes.append(f"{name!r} {reason} in {count} row(s) (first: {column.cite(rows)}) and is {fate} there.")
    return values, unit


def is_quality(column: Column) -> bool:
    """Whether a column's heading or its cells speak of quality."""
    words = {str(cell).lower() for cell in column.sample} if column.cells.dtype.kind == "O" else set()
    return bool(_TITLE.search(plain(column.title))) or "good" in words or words - {"b", "u"} == {"g"}


def with_quality(table: Table) -> Table:
    """The table with the bad rows of each column marked.

    A column of quality is for the channel that its heading names, or else for the one to its left. If all such
    columns stand together, they are for the whole row.
    """
    columns, notes = list(table.columns), list(table.notes)
    flags = [j for j, column in enumerate(columns) if is_quality(column)]
    stems = {j: _stem(column.title) for j, column in enumerate(columns) if j not in flags}
    for flag in flags:
        title, (codes, distinct) = plain(columns[flag].title), pd.factorize(columns[flag].cells)
        verdicts = _verdicts(title, [plain(str(cell)) for cell in distinct]) if len(distinct) < 99 else None
        if verdicts is None and "qual" in title and 1 < len(distinct) < 10:
            notes.append(f"The codes in {columns[flag].title!r}, {distinct.tolist()}, are not known and mask nothing.")
        named = [j for j in stems if stems[j] == _stem(_TITLE.sub("", title)) != ""]
        bare = not _TITLE.search(title) or _TITLE.fullmatch(re.sub(r".*\.(?=\D)|[\W\d]", "", title))
        owners = [j for j in stems if j < flag][-1:] if flags[-1] - flags[0] >= len(flags) else list(stems)
        for j in named or (owners if bare else ()):
            if verdicts and len(columns[j].cells) == len(codes):
                bad = np.append(verdicts, False)[codes]
                columns[j] = replace(columns[j], bad=bad if columns[j].bad is None else bad | columns[j].bad)
    return replace(table, columns=columns, notes=tuple(notes))


def _stem(title: str) -> str:
    return re.sub(r"\W+|values?$", "", plain(split_unit(title)[0]))


def _verdicts(title: str, words: list[str]) -> list[bool] | None:
    """Whether each of a column's distinct entries means bad; None if they are of no known kind."""
    if any(_GOOD.match(word) or _BAD.match(word) for word in words if word not in ("b", "u")):
        strict = "good" in words or "g" in words  # else other words may be the states of a machine
        return [not _GOOD.match(word) if strict and word else bool(_BAD.match(word)) for word in words]
    try:
        codes = [int(word, 16) if word[:2] == "0x" else float(STATES.get(word, word)) for word in words]
    except ValueError:
        return None
    if set(codes) <= {0, 1} and re.search("questionable|valid|good", title):
        return [code == ("questionable" in title or "invalid" in title) for code in codes]
    if {192, 216} & set(codes) and set(codes) <= set(range(256)):  # OPC DA
        return [code < 192 for code in codes]
    in_opc_ua = all(code == 0 or (code % 2**16 in range(2**11) and not 0 <= code < 2**16) for code in codes)
    return [not 0 <= code < 2**30 for code in codes] if in_opc_ua else None
