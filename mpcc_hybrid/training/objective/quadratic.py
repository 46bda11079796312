"""The Gauss-Newton model of the training objective, and the step that minimises it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.algebra import POSV, SYRK
from mpcc_hybrid.symbolic.jit.cache import kernel
from mpcc_hybrid.symbolic.jit.machine import at, call
from mpcc_hybrid.symbolic.jit.shared import inner


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The model g' d + d' H d / 2 of the objective's change, with d = [t, the state s of each window].

    No window's state meets another's, so H is an arrow: H_tt (t, t), H_st (windows, s, t) and H_ss (windows, s, s).
    """

    gradient: Array
    H_tt: Array
    H_st: Array
    H_ss: Array

    def step(self, damping: float, free: NDArray[np.bool_]) -> Array | None:
        """The minimiser with H + damping I that moves only the `free` ones of t. None if that is not definite."""
        d, blocks = -self.gradient, tuple(map(np.ascontiguousarray, (self.H_tt, self.H_st, self.H_ss)))
        return d if _solve((SYRK, POSV), *blocks, damping, free, d) else None

    def change(self, d: Array) -> float:
        """The model's value."""
        t, s = d[: len(self.H_tt)], d[len(self.H_tt) :].reshape(self.H_ss.shape[:2])
        pulled = self.H_st @ t + 0.5 * (self.H_ss @ s[..., None])[..., 0]
        return float(self.gradient @ d + 0.5 * t @ self.H_tt @ t + np.vdot(s, pulled))


@kernel
def _solve(
    lapack: tuple[int, int], H_tt: Array, H_st: Array, H_ss: Array, damping: float, free: NDArray[np.bool_], d: Array
) -> bool:
    """Turn the right side d into the solution, by Cholesky with the states first. A last column carries d along."""
    windows, s, count = H_st.shape
    roots, rows, schur = np.empty((windows, s, s)), np.empty((windows * s, count + 1)), np.empty((count + 1, count + 1))
    for w in range(windows):
        for i in range(s):
            for k in range(count):
                rows[w * s + i, k] = H_st[w, i, k] if free[k] else 0.0
            rows[w * s + i, count] = d[count + w * s + i]
        if not _eliminate(H_ss[w], damping, roots[w], rows[w * s : (w + 1) * s]):
            return False
    for i in range(count):
        for j in range(i + 1):
            schur[i, j] = H_tt[i, j] if free[i] and free[j] else 0.0
        schur[i, i] += damping if free[i] else 1.0
        schur[count, i] = d[i] if free[i] else 0.0
    flags, sizes, weights = np.empty(2, np.uint8), np.empty(5, np.int32), np.empty(2)
    flags[0], flags[1], weights[0], weights[1], schur[count, count] = ord("U"), ord("N"), -1.0, 1.0, 0.0
    sizes[0], sizes[1], sizes[2], sizes[3] = count + 1, len(rows), count, 1
    call(lapack[0], (flags, at(flags, 1), sizes, at(sizes, 1), weights, rows, sizes, at(weights, 1), schur, sizes))
    right, failed = at(schur, count * (count + 1)), at(sizes, 4)
    call(lapack[1], (flags, at(sizes, 2), at(sizes, 3), schur, sizes, right, sizes, failed))
    for k in range(count):
        d[k] = schur[count, k]
    for w in range(windows):
        for i in range(s - 1, -1, -1):
            rest = rows[w * s + i, count]
            for k in range(count):
                rest -= rows[w * s + i, k] * d[k]
            for j in range(i + 1, s):
                rest -= roots[w, j, i] * d[count + w * s + j]
            d[count + w * s + i] = rest / roots[w, i, i]
    return sizes[4] == 0


@inner
def _eliminate(H: Array, damping: float, root: Array, rows: Array) -> bool:
    """Fill the lower triangle of `root` with the Cholesky factor of H + damping I, and divide the rows by that."""
    for i in range(len(H)):
        for j in range(i + 1):
            rest = H[i, j] + damping * (i == j)
            for k in range(j):
                rest -= root[i, k] * root[j, k]
            root[i, j] = rest / root[j, j] if j < i else np.sqrt(rest)
            for k in range(rows.shape[1]):
                rows[i, k] = rows[i, k] - root[i, j] * rows[j, k] if j < i else rows[i, k] / root[i, i]
        if not root[i, i] > 0:
            return False
    return True
