"""Checks that turn a user's numbers into float arrays and counts."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]


def as_floats(values: ArrayLike, what: str) -> Array:
    """A new C-ordered float array. Masked entries become NaN."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("complex values")
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        return np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be an array of real numbers ({error}).") from None


def as_finite(values: ArrayLike, what: str) -> Array:
    """A new float array with no NaN or infinity."""
    array = as_floats(values, what)
    if not np.isfinite(array).all():
        raise ValueError(f"{what} holds NaN or infinity.")
    return array


def as_vector(values: ArrayLike, size: int, what: str) -> Array:
    """A finite array of shape (size,)."""
    array = np.atleast_1d(as_finite(values, what))
    if array.shape != (size,):
        raise ValueError(f"{what} must have shape ({size},), not {array.shape}.")
    return array


def as_samples(values: ArrayLike, what: str) -> Array:
    """An array of shape (samples, channels). A 1-D array is one channel."""
    array = as_floats(values, what)
    if array.ndim not in (1, 2):
        raise ValueError(f"{what} must be (samples, channels) or 1-D, not of shape {array.shape}.")
    return array[:, None] if array.ndim == 1 else array


def check_samples(samples: Array, names: tuple[str, ...], where: str, *, allow_nan: bool = False) -> None:
    """Refuse a wrong number of channels, and name the channel and row of a NaN or an infinity."""
    if samples.shape[1] != len(names):
        raise ValueError(f"Expected {len(names)} channel(s) {list(names)}{where}, found {samples.shape[1]}.")
    bad = np.isinf(samples) if allow_nan else ~np.isfinite(samples)
    if bad.any():
        row, column = np.unravel_index(bad.argmax(), bad.shape)
        found = "NaN" if np.isnan(samples[row, column]) else "infinity"
        raise ValueError(f"Channel {names[column]!r} holds {found} in row {row}{where}.")


def as_count(value: Any, what: str, least: int = 1) -> int:
    """A whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def as_positive(value: Any, what: str) -> float:
    """A finite number above zero."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{what} must be a positive number, not {value!r}.")
    return float(value)


def frozen(array: Array) -> Array:
    """The same array, made read-only."""
    array.flags.writeable = False
    return array
