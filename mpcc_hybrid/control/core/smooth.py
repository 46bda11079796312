"""The nonlinear rows and the smooth cost of a program: their slopes, and a convex model of their curvature."""

import numpy as np

from mpcc_hybrid.control.core.workspace import Workspace
from mpcc_hybrid.symbolic.jit.machine import at, call
from mpcc_hybrid.symbolic.jit.shared import inner
from mpcc_hybrid.symbolic.jit.vectors import rotate

_SWEEPS = 12


@inner
def linearise_program(w: Workspace) -> None:
    """The Hessian of their Lagrangian is the end of `q_value`. It stays exact only for a `curved` step."""
    call(w.program_slopes, (w.z, w.step_data, w.parameters, w.multiplier, w.coefficient, at(w.q_value, w.quadratic)))
    for k in range(w.row_start[w.nonlinear_rows]):
        if not np.isfinite(w.coefficient[k]):
            w.coefficient[k] = 0.0
    for k in range(w.quadratic, len(w.q_value)):
        if not np.isfinite(w.q_value[k]):
            w.q_value[k] = 0.0
    first = w.quadratic
    for block in range(0 if w.state[0].curved else len(w.block_sizes)):
        _make_convex(w, first, w.block_sizes[block])
        first += w.block_sizes[block] ** 2


@inner
def _make_convex(w: Workspace, first: int, size: int) -> None:
    """Take the negative eigenvalues out of a block, in scaled variables, by Jacobi's rotations."""
    block, vectors, values = at(w.q_value, first), at(w.eigenvectors, 0), at(w.eigenvectors, size * size)
    for i in range(size):
        for j in range(size):
            scales = w.typical[w.channel[w.q_column[first + i]]], w.typical[w.channel[w.q_column[first + j]]]
            block[i * size + j] *= scales[0] * scales[1]
            vectors[i * size + j] = 1.0 / scales[1] if i == j else 0.0
    for _ in range(_SWEEPS):
        turned = False
        for i in range(size):
            for j in range(i + 1, size):
                a, b, off = block[i * size + i], block[j * size + j], block[i * size + j]
                if abs(off) <= 1e-9 * (abs(a) + abs(b)):
                    continue
                ratio, turned = (a - b) / (2 * off), True
                tangent = (1.0 if ratio >= 0.0 else -1.0) / (abs(ratio) + np.sqrt(1.0 + ratio**2))
                cosine = 1.0 / np.sqrt(1.0 + tangent**2)
                rotate(at(block, i * size), at(block, i * size), at(block, j * size), cosine, tangent * cosine, size)
                rotate(
                    at(vectors, i * size), at(vectors, i * size), at(vectors, j * size), cosine, tangent * cosine, size
                )
                for k in range(size):
                    block[k * size + i], block[k * size + j] = block[i * size + k], block[j * size + k]
                block[i * size + i], block[j * size + j] = a + tangent * off, b - tangent * off
                block[i * size + j] = block[j * size + i] = 0.0
        if not turned:
            break
    for k in range(size):
        values[k] = max(block[k * size + k], 0.0)
    for i in range(size):
        for j in range(size):
            total = 0.0
            for k in range(size):
                total += values[k] * vectors[k * size + i] * vectors[k * size + j]
            block[i * size + j] = total
