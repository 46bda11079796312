"""The linear complementarity problem 0 <= M w + q _|_ w >= 0, by Lemke's method."""

import numpy as np

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.cache import kernel

_PIVOT = 1e-10
_TIE = 1e-12


def solve_lcp(M: Array, q: Array) -> Array:
    """A solution for each row of q, (samples, size), or NaN where none was found.

    If M is positive semidefinite or a P-matrix, that happens only where none exists.
    """
    diagonal = np.abs(M.diagonal())
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    w = np.full(q.shape, np.nan)
    _solve_each(np.ascontiguousarray(M * np.outer(scale, scale)), np.ascontiguousarray(q * scale), w)
    return w * scale


@kernel
def _solve_each(M: Array, q: Array, w: Array) -> None:
    """The tableau's columns are the right side, the slacks, w, and the artificial variable."""
    n = len(M)
    tableau, basis = np.empty((n, 2 * n + 2)), np.empty(n, np.int64)
    for k in range(len(q)):
        row, finite = 0, True
        for i in range(n):
            for j in range(n):
                tableau[i, 1 + j], tableau[i, 1 + n + j] = i == j, -M[i, j]
            tableau[i, 0], tableau[i, 2 * n + 1], basis[i] = q[k, i], -1.0, 1 + i
            row, finite = i if q[k, i] <= q[k, row] else row, finite and np.isfinite(q[k, i])
        if n and finite and (q[k, row] >= 0 or _follow_path(tableau, basis, row)):
            for i in range(n):
                w[k, i] = 0.0
            for i in range(n):
                if n < basis[i] <= 2 * n:
                    w[k, basis[i] - n - 1] = max(tableau[i, 0], 0.0)


@kernel
def _follow_path(tableau: Array, basis: np.ndarray, row: int) -> bool:
    """Bring the artificial variable in at this row, and pivot until it is zero again."""
    n, home = len(basis), row
    entering, negligible = 2 * n + 1, -_TIE * tableau[row, 0]
    for _ in range(1000 + 100 * n):
        pivot = tableau[row, entering]
        for j in range(2 * n + 2):
            tableau[row, j] /= pivot
        for i in range(n):
            factor = tableau[i, entering]
            if i != row and factor != 0:
                for j in range(2 * n + 2):
                    tableau[i, j] -= factor * tableau[row, j]
        left, basis[row] = basis[row], entering
        if left == 2 * n + 1 or tableau[home, 0] <= negligible:
            return True
        entering, row = left + n if left <= n else left - n, -1
        for i in range(n):
            if tableau[i, entering] > _PIVOT and (row < 0 or _blocks_first(tableau, entering, i, row)):
                row = i
        if row < 0:
            break
    return False


@kernel
def _blocks_first(tableau: Array, column: int, i: int, other: int) -> bool:
    """The ratio test. Ties are broken lexicographically, which prevents cycles on the borders of regions."""
    for j in range(len(tableau) + 1):
        a, b = tableau[i, j] / tableau[i, column], tableau[other, j] / tableau[other, column]
        if abs(a - b) > _TIE * (abs(a) + abs(b) + (j > 0)):
            return a < b
    return False
