"""The start points of a multi-start, and when two of its solutions are the same."""

from collections.abc import Iterator

import numpy as np

from mpcc_hybrid.signals.arrays import Array

_WIDE = 1e3


def same(x: Array, other: Array) -> bool:
    """Whether two scaled points are one solution."""
    return bool((abs(x - other) <= 1e-4 * (1 + abs(other))).all())


def start_points(x0: Array, box: tuple[Array, Array], count: int, seed: int) -> Iterator[Array]:
    """x0, then draws that are uniform between two bounds, and spread around x0 where one is missing or far away."""
    lbx, ubx = box
    yield (x0 := np.clip(x0, lbx, ubx))
    spread = 3 * np.maximum(1.0, abs(x0))
    boxed = ubx - lbx < _WIDE * spread
    low, high = np.where(boxed, lbx, np.maximum(lbx, x0 - spread)), np.where(boxed, ubx, np.minimum(ubx, x0 + spread))
    for k in range(1, count):
        yield np.clip(low + (high - low) * np.random.default_rng([seed, k]).random(len(x0)), lbx, ubx)
