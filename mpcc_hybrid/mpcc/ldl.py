"""Symmetric sparse systems whose pattern stays while their values change, on QDLDL."""

import numpy as np
import qdldl
from scipy import sparse

from mpcc_hybrid.signals.arrays import Array

_REFINEMENTS = 4


class Ldl:
    """L D L' with no pivoting, in an order that is found once. That suits a definite or a quasi-definite matrix.

    `rows` and `columns` place the entries, each in either triangle. Entries in one place are summed.
    """

    def __init__(self, size: int, rows: np.ndarray, columns: np.ndarray) -> None:
        every = np.arange(size)
        low, high = np.append(every, np.minimum(rows, columns)), np.append(every, np.maximum(rows, columns))
        keys, self._places = np.unique(high.astype(np.int64) * size + low, return_inverse=True)
        self._rows, self._columns = keys % size, keys // size
        starts = np.searchsorted(self._columns, np.arange(size + 1))
        # The first factors, which give the order, are those of the identity.
        self._upper = sparse.csc_matrix((1.0 * (self._rows == self._columns), self._rows, starts), shape=(size, size))
        self._lower, self._diagonal = self._upper.T, self._places[:size]
        self._factors = qdldl.Solver(self._upper, upper=True)

    @property
    def order(self) -> np.ndarray:
        """The rows as they are eliminated, by approximate minimum degree."""
        return self._factors.factors()[2]

    def factor(self, diagonal: Array, entries: Array) -> None:
        """Of the matrix with these entries, and this added to its diagonal."""
        self._upper.data = self._lower.data = np.bincount(self._places, np.concatenate([diagonal, entries]))
        self._factors.update(self._upper, upper=True)

    def negatives(self) -> int:
        """The number of negative eigenvalues, or -1 if the factorisation broke down."""
        pivots = self._factors.factors()[1]
        return int(np.count_nonzero(pivots < 0)) if np.isfinite(pivots).all() and pivots.all() else -1

    def solve(self, right: Array) -> Array:
        return self._factors.solve(right)

    def refined(self, right: Array) -> Array:
        """The solution, with the error taken out that small pivots leave."""
        x, diagonal, before = self._factors.solve(right), self._upper.data[self._diagonal], np.inf
        enough = 1e-9 * abs(right).max()
        for _ in range(_REFINEMENTS):
            rest = right - (self._upper @ x + self._lower @ x - diagonal * x)
            if not enough < (error := abs(rest).max()) < 0.5 * before:
                break
            x, before = x + self._factors.solve(rest), error
        return x
