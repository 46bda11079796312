"""Reading the OCP's options: one number, or one per channel by position or by name."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from mpcc_hybrid.signals.arrays import Array, as_count, as_floats

INFINITE = 1e20
"""A bound or limit of this size is none, as in most solvers."""


def positions(chosen: Any, names: Sequence[str], what: str) -> list[int]:
    """The positions of channels that are given by name or position."""
    found = []
    for key in [chosen] if isinstance(chosen, str | Integral) else chosen:
        by_position = isinstance(key, Integral) and not isinstance(key, bool) and 0 <= int(key) < len(names)
        if not by_position and key not in names:
            raise ValueError(f"{what} names the channel {key!r}, which is not one of {list(names)}.")
        found.append(int(key) if by_position else names.index(key))
    if len(set(found)) < len(found):
        raise ValueError(f"{what} names a channel twice.")
    return found


def per_channel(given: Any, names: Sequence[str], default: Any, what: str) -> Array:
    """One number per channel, with the default where none or None is given."""
    values = np.array(np.broadcast_to(default, len(names)), dtype=object)
    if isinstance(given, Mapping):
        keys, entries = positions(given, names, what), list(given.values())
    else:
        array = np.array(given, dtype=object)
        if array.shape not in ((), (len(names),)):
            raise ValueError(f"{what} must be a number, or one for each of {list(names)}, not of shape {array.shape}.")
        keys, entries = list(range(len(names))), list(np.broadcast_to(array, len(names)))
    for key, entry in zip(keys, entries, strict=True):
        if entry is not None:
            values[key] = entry
    numbers = as_floats(values, what)
    if np.isnan(numbers).any():
        raise ValueError(f"{what} holds NaN.")
    return numbers


def weights(given: Any, names: Sequence[str], default: Any, what: str, *, infinite: bool = False) -> Array:
    """One number per channel that is not negative, and finite unless allowed."""
    values = per_channel(given, names, default, what)
    for name, value in zip(names, values, strict=True):
        if value < 0 or (value == np.inf and not infinite):
            raise ValueError(f"{what} of {name!r} is {value:g}, but it must be finite and not negative.")
    return np.where(infinite & (values >= INFINITE), np.inf, values)


def left_out_or_weights(given: Any, names: Sequence[str], what: str) -> Array:
    """`weights`, with NaN for each channel that is left out."""
    return np.where(per_channel(given, names, -1.0, what) == -1, np.nan, weights(given, names, 0.0, what))


def bounds(given: Any, names: Sequence[str], default: tuple[Any, Any], what: str) -> tuple[Array, Array]:
    """(lower, upper) from such a pair, or from a pair for each channel that a dictionary names. None is no bound."""
    if isinstance(given, Mapping):
        pairs = {key: _pair(pair, f"{what} of {key!r}") for key, pair in given.items()}
        sides = [{key: pair[k] for key, pair in pairs.items()} for k in (0, 1)]
    else:
        sides, default = list(_pair(given, what)), (-np.inf, np.inf)
    low, high = (per_channel(sides[k], names, default[k], what) for k in (0, 1))
    if isinstance(given, Mapping):
        for key, pair in zip(positions(given, names, what), pairs.values(), strict=True):
            low[key], high[key] = -np.inf if pair[0] is None else low[key], np.inf if pair[1] is None else high[key]
    low[low <= -INFINITE], high[high >= INFINITE] = -np.inf, np.inf
    for name, lower, upper in zip(names, low, high, strict=True):
        if lower > upper or lower == np.inf or upper == -np.inf:
            raise ValueError(f"{what} of {name!r} are crossed: the lower is {lower:g} and the upper is {upper:g}.")
    return low, high


def move_steps(blocks: Any, horizon: int) -> tuple[Any, int]:
    """The steps at which a block begins, and how many they cover. A number of blocks is that many of length 1."""
    single = isinstance(blocks, Real)
    lengths = [] if single else [as_count(n, "The length of a block") for n in blocks]
    covered = as_count(blocks, "blocks") if single else sum(lengths)
    if not 0 < covered <= horizon:
        raise ValueError(f"The blocks {blocks} cover {covered} steps, but the horizon has {horizon}.")
    return np.cumsum([0, *(lengths or [1] * covered)[:-1]]), covered


def _pair(given: Any, what: str) -> tuple[Any, Any]:
    try:
        low, high = (None, None) if given is None else given
    except (TypeError, ValueError):
        raise ValueError(f"{what} must be a pair (lower, upper), not {given!r}.") from None
    return low, high
