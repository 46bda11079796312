"""Names and numbers, as a report or a terminal shows them."""

import math
from collections.abc import Iterable

from mpcc_hybrid.signals.writing import printable


def listed(names: Iterable[str], most: int = 4) -> str:
    """Quoted names in a sentence."""
    quoted = [f"'{name}'" for name in names]
    if len(quoted) > most:
        quoted[most - 1 :] = [f"{len(quoted) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), quoted[-1]]))


def number(value: float, digits: int = 3) -> str:
    """A few significant digits, with no exponent for everyday sizes, and a dash for NaN."""
    if math.isnan(value):
        return "-"
    return f"{value:.0f}" if 10**digits - 0.5 <= abs(value) < 1e7 else f"{value + 0.0:.{digits}g}"


def cell(value: object, digits: int) -> str:
    """An entry of a table. True is "yes", and False is nothing."""
    if isinstance(value, bool):
        return "yes" * value
    return number(value, digits) if isinstance(value, float) else printable(value)


def amount(value: float, unit: str) -> str:
    """A number with its unit, if it has one."""
    return f"{number(value)} {unit}".strip()
