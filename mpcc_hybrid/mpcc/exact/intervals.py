"""Bounds that linear rows and complementarity imply, by interval arithmetic."""

import numpy as np
from scipy import sparse

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.lp import Interval
from mpcc_hybrid.signals.arrays import Array

_REFINING_SWEEPS = 10
_ROUNDING = 1e-13


def propagate(A: sparse.csr_array, columns: Interval, rows: Interval, pairs: np.ndarray, budget: Budget) -> Interval:
    """Tighter bounds on x, given A x within `rows`, and that one row of each pair is at its lower bound.

    `pairs` is (2, pairs). A variable in both rows of a pair lies in the hull of what each branch allows it, which is
    how z = max(a, b) gets an upper bound. Sweeps go on while any bound turns finite, however long the chain is.
    """
    lower, upper = columns[0].copy(), columns[1].copy()
    row_of, both = _row_of_entries(A), _shared_entries(A, pairs)
    floor, ceiling = rows[0][row_of], rows[1][row_of]
    sweeps_left = _REFINING_SWEEPS
    while sweeps_left and not budget.spent():
        before = np.concatenate([lower, upper])
        (least, _), (most, _) = _activities(A, lower, upper)
        low, high = np.sort([(floor - most) / A.data, (ceiling - least) / A.data], axis=0)
        ends = [(floor[both] - rest[both]) / A.data[both] for rest in (least, most)]
        low[both[0]] = np.maximum(low[both[0]], np.min(ends, axis=(0, 1)))
        high[both[0]] = np.minimum(high[both[0]], np.max(ends, axis=(0, 1)))
        np.maximum.at(lower, A.indices, np.where(abs(low) < 1e100, low, -np.inf))
        np.minimum.at(upper, A.indices, np.where(abs(high) < 1e100, high, np.inf))
        after = np.concatenate([lower, upper])
        if (lower > upper).any() or np.allclose(before, after, rtol=1e-3, atol=1e-6):
            break
        sweeps_left -= np.isinf(before).sum() == np.isinf(after).sum()
    return lower, upper


def largest(A: sparse.csr_array, columns: Interval) -> Array:
    """The largest value of each row of A x."""
    return _activities(A, *columns)[1][1]


def _activities(A: sparse.csr_array, lower: Array, upper: Array) -> list[tuple[Array, Array]]:
    """The least and then the most that A x can be: for each entry over the rest of its row, and for each row."""
    row_of, count = _row_of_entries(A), A.shape[0]
    ends = np.sort([A.data * lower[A.indices], A.data * upper[A.indices]], axis=0)
    results = []
    for terms, sign in zip(ends, (-1.0, 1.0), strict=True):
        infinite = np.isinf(terms)
        finite = np.where(infinite, 0.0, terms)
        total = np.bincount(row_of, finite + sign * _ROUNDING * abs(finite), count)
        unbounded = np.bincount(row_of, infinite, count)
        rest = np.where(unbounded[row_of] > infinite, sign * np.inf, total[row_of] - finite)
        results.append((rest, np.where(unbounded > 0, sign * np.inf, total)))
    return results


def _row_of_entries(A: sparse.csr_array) -> np.ndarray:
    return np.repeat(np.arange(A.shape[0]), np.diff(A.indptr))


def _shared_entries(A: sparse.csr_array, pairs: np.ndarray) -> np.ndarray:
    """Where in A.data the two rows of a pair have the same column: (2, matches)."""
    numbered = sparse.csr_array((np.arange(1, A.nnz + 1), A.indices, A.indptr), shape=A.shape)
    first, second = numbered[pairs[0]], numbered[pairs[1]]
    return np.array([first.multiply(second > 0).tocsr().data, second.multiply(first > 0).tocsr().data], int) - 1
