"""The Gauss-Newton model of the training objective, and the step that minimises it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.algebra import LAPACK
from mpcc_hybrid.symbolic.jit.cache import kernel
from mpcc_hybrid.symbolic.jit.machine import at, call


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The model g' d + d' H d / 2 of the objective's change, with d = [t, the state s of each window].

    No window's state meets another's, so H is an arrow: H_tt (t, t), H_st (windows, s, t) and H_ss (windows, s, s).
    """

    gradient: Array
    H_tt: Array
    H_st: Array
    H_ss: Array

    def step(self, damping: float | Array, free: NDArray[np.bool_]) -> Array | None:
        """The minimiser with H + diag(damping) that moves only the `free` ones of t. None if that is not definite."""
        d, blocks = -self.gradient, tuple(map(np.ascontiguousarray, (self.H_tt, self.H_st, self.H_ss)))
        return d if _solve(LAPACK, *blocks, damping + np.zeros(len(d)), free, d) else None

    def diagonal(self) -> Array:
        """That of H, kept away from zero."""
        diagonal = np.append(self.H_tt.diagonal(), np.einsum("wii->wi", self.H_ss))
        return np.maximum(diagonal, 1e-6 * np.median(diagonal[diagonal > 0]) if diagonal.any() else 1.0)

    def change(self, d: Array) -> float:
        """The model's value."""
        t, s = d[: len(self.H_tt)], d[len(self.H_tt) :].reshape(self.H_ss.shape[:2])
        pulled = self.H_st @ t + 0.5 * (self.H_ss @ s[..., None])[..., 0]
        return float(self.gradient @ d + 0.5 * t @ self.H_tt @ t + np.vdot(s, pulled))


@kernel
def _solve(
    lapack: tuple[int, ...], H_tt: Array, H_st: Array, H_ss: Array, damping: Array, free: NDArray[np.bool_], d: Array
) -> bool:
    """Turn the right side d into the solution, by Cholesky with the states first. A last column carries d along."""
    windows, s, count = H_st.shape
    roots, rows, schur = np.empty((windows, s, s)), np.empty((windows * s, count + 1)), np.empty((count + 1, count + 1))
    flags, sizes, weights = np.empty(3, np.uint8), np.empty(6, np.int32), np.empty(2)
    flags[0], flags[1], flags[2], weights[0], weights[1] = ord("U"), ord("N"), ord("R"), -1.0, 1.0
    sizes[0], sizes[1], sizes[2], sizes[3], sizes[5] = count + 1, len(rows), count, 1, s
    failed, order, plain = at(sizes, 4), at(sizes, 5), at(flags, 1)
    for w in range(windows if s else 0):
        for i in range(s):
            for j in range(i + 1):
                roots[w, i, j] = H_ss[w, i, j] + damping[count + w * s + i] * (i == j)
            for k in range(count):
                rows[w * s + i, k] = H_st[w, i, k] if free[k] else 0.0
            rows[w * s + i, count] = d[count + w * s + i]
        root, own = at(roots, w * s * s), at(rows, w * s * (count + 1))
        call(lapack[2], (flags, order, root, order, failed))
        if sizes[4]:
            return False
        call(lapack[3], (at(flags, 2), flags, plain, plain, sizes, order, at(weights, 1), root, order, own, sizes))
    for i in range(count):
        for j in range(i + 1):
            schur[i, j] = H_tt[i, j] if free[i] and free[j] else 0.0
        schur[i, i] += damping[i] if free[i] else 1.0
        schur[count, i] = d[i] if free[i] else 0.0
    schur[count, count] = 0.0
    call(lapack[0], (flags, plain, sizes, at(sizes, 1), weights, rows, sizes, at(weights, 1), schur, sizes))
    right = at(schur, count * (count + 1))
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
