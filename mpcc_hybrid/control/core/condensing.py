"""The problem in its free variables alone: dz = basis @ v, and the dense Hessian in v.

The last input comes first in v, after the extra variables. So the row of the basis for an entry of stage t is zero
before some column, its `begins`, and stays so when it is divided by Cholesky's factor. Entries that copy each other
share a row. The work is done in short pieces, so that it can stop at a deadline and go on from there.
"""

from mpcc_hybrid.control.core.timing import is_late
from mpcc_hybrid.control.core.workspace import Workspace
from mpcc_hybrid.symbolic.jit.cholesky import PANEL, factorise
from mpcc_hybrid.symbolic.jit.machine import at
from mpcc_hybrid.symbolic.jit.shared import Floats, inner
from mpcc_hybrid.symbolic.jit.vectors import add_multiple, dot, multiply, put_multiple, put_zeros

_ROWS, _POLL = 128, 256  # rows of the basis in one piece, and between two looks at the clock


@inner
def is_due(w: Workspace) -> bool:
    """Count one more piece of work. Whether it is still to do, and there is time for it."""
    state = w.state[0]
    state.piece += 1
    if state.piece <= state.pieces_done or is_late(w):
        return False
    state.pieces_done = state.piece
    return True


@inner
def build_basis(w: Workspace) -> None:
    """Under the feedback `stabiliser`, if there is one. `image` is spare room."""
    n, m, free, wide, reads, column = w.n, w.m, w.free, w.wide, len(w.read), w.free
    for t in range(w.horizon + 1):
        x, u, due = t * w.size, (t + 1) * w.size - m, is_due(w)
        for j in range(m):
            if w.live[t * m + j] == 0.0:
                continue
            column -= 1
            if due:
                row = at(w.basis, w.basis_row[u + j] * wide)
                put_zeros(row, free)
                row[column] = 1.0
                for i in range(n + m if w.stabiliser.size else 0):
                    source = at(w.basis, w.basis_row[x + i if i < n else x + i + w.p] * wide + column)
                    add_multiple(at(row, column), source, w.stabiliser[t, j * (n + m) + i], free - column)
        if not due:
            continue
        count, results = free - column, at(w.image, reads * free)
        for k in range(reads):
            entry = int(w.read[k])
            source_row = w.basis_row[u + entry] if entry < m else w.basis_row[x + entry - m] if entry < m + n else 0
            put_multiple(at(w.image, k * count), at(w.basis, source_row * wide + column), 1.0, count)
        put_zeros(results, len(w.computed) * count)
        slopes = at(w.slopes, t * w.slope_pitch)
        multiply(results, count, slopes, reads, 1, at(w.image, 0), count, len(w.computed), count, reads, 1.0)
        for k in range(len(w.computed)):
            i = int(w.computed[k])
            if i >= n or t < w.horizon:
                row = at(w.basis, w.basis_row[x + i if i >= n else x + w.size + i] * wide)
                put_zeros(row, column)
                put_multiple(at(row, column), at(results, k * count), 1.0, count)
    for k in range(len(w.extras) if is_due(w) else 0):
        row = at(w.basis, w.basis_row[len(w.z) - 1 - k] * wide)
        put_zeros(row, free)
        row[k] = 1.0


@inner
def clear_image(w: Workspace) -> None:
    for first in range(0, len(w.begins), _ROWS):
        if is_due(w):
            put_zeros(at(w.image, first * w.wide), min(_ROWS, len(w.begins) - first) * w.wide)


@inner
def add_to_image(w: Workspace, a: int, b: int, value: float) -> None:
    """`image` is a Hessian in z times the basis. Add this entry of that Hessian."""
    target, source = w.basis_row[a], w.basis_row[b]
    first = w.begins[source]
    add_multiple(at(w.image, target * w.wide + first), at(w.basis, source * w.wide + first), value, w.wide - first)


@inner
def add_quadratic(w: Workspace, first: int) -> None:
    """Its entries from this one on."""
    for start in range(first, len(w.q_value), 4 * _ROWS):
        for k in range(start, min(start + 4 * _ROWS, len(w.q_value)) if is_due(w) else 0):
            if w.q_value[k] != 0.0:
                add_to_image(w, w.q_row[k], w.q_column[k], w.q_value[k])


@inner
def factorise_hessian(w: Workspace, least: float) -> None:
    """Leave the factor of basis' image in `dense`. A pivot is at least this share of its diagonal; see `factorise`."""
    free, pitch, used = w.free, w.dense.shape[1], len(w.begins)
    for top in range(0, free, PANEL):
        bottom, corner = min(top + PANEL, free), at(w.dense, top * pitch + top)
        if is_due(w):
            put_zeros(corner, (bottom - top) * pitch - top)
        for first in range(0, used, _ROWS):
            rows = min(_ROWS, used - first)
            if w.begins[first + rows - 1] < bottom and is_due(w):
                left, right = at(w.basis, first * w.wide + top), at(w.image, first * w.wide + top)
                multiply(corner, pitch, left, 1, w.wide, right, w.wide, bottom - top, free - top, rows, 1.0)
        if is_due(w):
            for k in range(top, bottom):
                w.least[k] = least * (abs(w.dense[k, k]) + 1e-280)
                w.dense[k, k] *= 1.0 + 1e-15 * free * (least > 0.0)  # against rounding beside a stiff group
            factorise(at(w.dense, 0), pitch, top, bottom, 0, free, at(w.least, 0))


@inner
def descent(w: Workspace, gradient: Floats) -> None:
    """reduced = -basis' gradient, unless the time runs out."""
    w.by_row.fill(0.0)
    w.reduced.fill(0.0)
    for k in range(len(w.used)):
        w.by_row[w.basis_row[w.used[k]]] += gradient[w.used[k]]
    for row in range(len(w.begins)):
        if row % _POLL == _POLL - 1 and w.free > 64 and is_late(w):
            return
        first = w.nonzero_from[row]
        if w.by_row[row] != 0.0:
            add_multiple(at(w.reduced, first), at(w.basis, row * w.wide + first), -w.by_row[row], w.wide - first)


@inner
def expand(w: Workspace, step: Floats) -> None:
    """step = basis @ reduced, in the entries that the cost or a row has. If the time runs out, it stays as it was."""
    for row in range(len(w.begins)):
        if row % _POLL == _POLL - 1 and w.free > 64 and is_late(w):
            return
        first = w.nonzero_from[row]
        w.by_row[row] = dot(at(w.basis, row * w.wide + first), at(w.reduced, first), w.wide - first)
    for k in range(len(w.used)):
        step[w.used[k]] = w.by_row[w.basis_row[w.used[k]]]
