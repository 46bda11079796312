"""Reading the OCP's options: one number, or one per channel by position or by name, and some for each step."""

import reprlib
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.signals.arrays import Array, as_count, as_finite, as_floats

PerChannel: TypeAlias = ArrayLike | Sequence[ArrayLike | None] | Mapping[str, ArrayLike | None] | None
"""A number, a list with one for each channel, or a dictionary by channel name."""
PerStep: TypeAlias = PerChannel
"""The same, or a row of those for each step."""
BoundPair: TypeAlias = tuple[PerStep, PerStep] | Mapping[str, tuple[PerStep, PerStep]] | ArrayLike | None
"""(lower, upper), or a dictionary of such pairs by channel name. None is no bound."""
ChannelNames: TypeAlias = str | int | Sequence[str | int]
"""By name or by position."""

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


def per_step(given: Any, names: Sequence[str], horizon: int, default: Any, what: str) -> Array:
    """(channels,) or (horizon, channels), with the default where none or None is given.

    A horizon of 0 is not known yet, and one of -1 is any number of rows.
    """
    count = len(names)
    if hasattr(given, "columns"):
        given = {key: given[key].to_numpy() for key in given.columns}
    if not isinstance(given, Mapping):
        array = given if isinstance(given, np.ndarray) else np.array(given, dtype=object)
        if array.dtype == object and array.shape == (count,) and any(map(np.ndim, array)):
            given = dict(enumerate(array))
        else:
            return _rows(array, count, horizon, default, what, f"one for each of {list(names)}")
    values = np.array(np.broadcast_to(default, np.shape(default) or count), dtype=float)
    for key, entry in zip(positions(given, names, what), given.values(), strict=True):
        column = per_step(entry, names[key : key + 1], horizon, values[..., [key]], f"{what} of {names[key]!r}")
        values = np.tile(values, (len(column), 1)) if column.ndim > values.ndim else values
        horizon = len(values) if values.ndim == 2 else horizon
        values[..., [key]] = column
    return values


def _rows(array: Any, count: int, horizon: int, default: Any, what: str, row: str) -> Array:
    shape = array.shape
    horizon = max(1, *shape[:1], 0) if horizon < 0 else horizon
    if shape in ((), (count,), (1, count)):
        array = np.broadcast_to(array, (1, count), subok=True)[0]
    elif horizon and (shape == (horizon, count) or (*shape, 1) == (horizon, count)):
        array = array.reshape(horizon, count)
    else:
        steps = f"for each of the {horizon} steps" if horizon else "per step, which needs the horizon to be given"
        raise ValueError(f"{what} must be a number, {row}, or a row of those {steps}; not of shape {shape}.")
    if array.dtype == object and (missing := np.equal(array, None)).any():  # type: ignore[call-overload]
        array = np.where(missing, default, array)
    numbers = as_floats(array, what)
    if np.isnan(numbers).any():
        raise ValueError(f"{what} holds NaN.")
    return numbers


def bounds(
    given: Any, names: Sequence[str], default: tuple[Any, Any], what: str, horizon: int | None = None
) -> tuple[Array, Array]:
    """(lower, upper) from such a pair, or from a pair for each channel that a dictionary names. None is no bound.

    With a horizon they may be given per step. Both then have a row for each.
    """
    sides: list[Any]
    if isinstance(given, Mapping):
        pairs = {key: _pair(pair, f"{what} of {key!r}") for key, pair in given.items()}
        sides = [{key: _or_none(pair[k], (-np.inf, np.inf)[k]) for key, pair in pairs.items()} for k in (0, 1)]
    else:
        sides, default = list(_pair(given, what)), (-np.inf, np.inf)
    low, high = (
        per_channel(side, names, before, what) if horizon is None else per_step(side, names, horizon, before, what)
        for side, before in zip(sides, default, strict=True)
    )
    if low.ndim == high.ndim and len(low) != len(high):
        raise ValueError(f"{what} have {len(low)} rows of lower bounds, but {len(high)} of upper ones.")
    if low.shape != high.shape:
        low, high = map(np.array, np.broadcast_arrays(low, high))
    low[low <= -INFINITE], high[high >= INFINITE] = -np.inf, np.inf
    if (crossed := (low > high) | (low == np.inf) | (high == -np.inf)).any():
        place = tuple(np.argwhere(crossed)[0])
        raise ValueError(
            f"{what} of {names[place[-1]]!r} are crossed{f' in row {place[0]}' * (low.ndim - 1)}: the lower is "
            f"{low[place]:g} and the upper is {high[place]:g}."
        )
    return low, high


def envelope(low: Array, high: Array) -> tuple[Array, Array]:
    """The widest of bounds that may be given per step."""
    return np.atleast_2d(low).min(axis=0), np.atleast_2d(high).max(axis=0)


def split_matrix(given: Any, names: Sequence[str], what: str) -> tuple[Any, Array | None]:
    """(its diagonal, the rest) of a full weight matrix, and (the option, None) of any other weights."""
    if isinstance(given, Mapping) or np.array(given, dtype=object).ndim != 2:
        return given, None
    matrix = as_finite(given, what)
    if matrix.shape != (len(names),) * 2:
        raise ValueError(f"As a matrix, {what} needs a row and a column for each of {list(names)}, not {matrix.shape}.")
    if not np.allclose(matrix, matrix.T, rtol=1e-8, atol=1e-12 * np.abs(matrix).max()):
        raise ValueError(f"{what} must be symmetric.")
    cross = (matrix + matrix.T) / 2 - np.diag(matrix.diagonal())
    check_semidefinite(weights(matrix.diagonal(), names, 0, what), cross, what)
    return matrix.diagonal(), cross


def check_semidefinite(diagonal: Array, cross: Array, what: str) -> None:
    root = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    if cross[diagonal == 0].any() or np.linalg.eigvalsh(cross / np.outer(root, root))[0] < -1 - 1e-11:
        raise ValueError(f"{what} must be positive semidefinite.")


def move_steps(blocks: Any, horizon: int) -> tuple[Any, int]:
    """The steps at which a block begins, and how many they cover. A number of blocks is that many of length 1."""
    single = isinstance(blocks, Real)
    lengths = [] if single else [as_count(n, "The length of a block") for n in blocks]
    covered = as_count(blocks, "blocks") if single else sum(lengths)
    if not 0 < covered <= horizon:
        raise ValueError(f"The blocks {blocks} cover {covered} steps, but the horizon has {horizon}.")
    return np.cumsum([0, *(lengths or [1] * covered)[:-1]]), covered


def _or_none(side: Any, none: float) -> Any:
    if isinstance(side, list | tuple):
        return [none if entry is None else entry for entry in side]
    return none if side is None else side


def _pair(given: Any, what: str) -> tuple[Any, Any]:
    if getattr(given, "ndim", 0) == 2 and len(given) != 2 == given.shape[1]:  # a column for each side
        given = np.asarray(given).T
    try:
        low, high = (None, None) if given is None else given
    except (TypeError, ValueError):
        raise ValueError(f"{what} must be a pair (lower, upper), not {reprlib.repr(given)}.") from None
    return low, high
