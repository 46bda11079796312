"""The working set of `dual`: its rows in v, their Gram matrix, and Cholesky's factor of that.

The factor, in `dense`, has the rows in the order of their entry. `image` and `gram` have them by `pool_slot`, so that
nothing large moves when one leaves. All of it carries over to the next solve.
"""

from mpcc_hybrid.control.core.workspace import Workspace
from mpcc_hybrid.symbolic.jit.cholesky import delete, factorise
from mpcc_hybrid.symbolic.jit.machine import at
from mpcc_hybrid.symbolic.jit.shared import inner
from mpcc_hybrid.symbolic.jit.vectors import add_multiple, multiply, put_multiple, put_zeros

OUT, WORKING, SATURATED = range(3)
"""The `standing` of a row: its multiplier is zero, free, or at the cap."""

_DEPENDENT, _SINGULAR = 1e-7, 1e-13  # pivots, as shares of their diagonal: too small to enter a batch; the least


@inner
def forget(w: Workspace) -> None:
    w.state[0].working = 0
    w.standing.fill(OUT)
    w.pending.fill(0.0)


@inner
def first_nonzero(w: Workspace, row: int) -> int:
    """Of the row in v, or somewhat before. It is `wide` if no variable moves the row."""
    first = w.wide
    for k in range(w.row_start[row], w.row_start[row + 1]):
        first = min(first, w.nonzero_from[w.basis_row[w.column[k]]])
    return first


@inner
def apply_pending(w: Workspace, i: int) -> None:
    """Bring `reduced` up to date with the multiplier of the working set's row i."""
    if w.pending[i] != 0.0:
        first, own = w.member_from[i], at(w.image, w.pool_slot[i] * w.wide)
        add_multiple(at(w.reduced, first), at(own, first), -w.pending[i], w.wide - first)
        w.pending[i] = 0.0


@inner
def append(w: Workspace, batch: int) -> bool:
    """Let the first candidates enter, but for those that depend on the rest. True if the very first does.

    That one enters all the same, and then alone: the next step is along the null space, and makes another row leave.
    """
    state, wide, pitch = w.state[0], w.wide, w.dense.shape[1]
    count, size, start = state.working, state.working + batch, w.wide
    for i in range(count, size):
        row, own = w.candidate[i - count], at(w.image, i * wide)
        first = first_nonzero(w, row)
        w.member[i], w.member_from[i], w.pool_slot[i], w.residual[i] = row, first, i, w.level[row]
        put_zeros(own, wide)
        for k in range(w.row_start[row], w.row_start[row + 1]):
            source = at(w.basis, w.basis_row[w.column[k]] * wide + first)
            add_multiple(at(own, first), source, w.coefficient[k], wide - first)
        start = min(start, first)
    for k in range(batch):
        for column in range(start, wide):
            w.panel[column * batch + k] = w.image[count + k, column]
    for i in range(size):
        put_zeros(at(w.gram, i * pitch + count), batch)
    rows, panel = at(w.image, start), at(w.panel, start * batch)
    multiply(at(w.gram, count), pitch, rows, wide, 1, panel, batch, size, batch, w.free - start, 1.0)
    for i in range(size):
        put_multiple(at(w.dense, i * pitch + count), at(w.gram, w.pool_slot[i] * pitch + count), 1.0, batch)
    for i in range(count, size):
        w.least[i] = (_SINGULAR if i == count else -_DEPENDENT) * (w.gram[i, i] + 1e-280)
        for k in range(count):
            w.gram[i, k] = w.gram[k, i]
    factorise(at(w.dense, 0), pitch, 0, size, count, size, at(w.least, 0))
    singular = w.dense[count, count] ** 2 <= _DEPENDENT * w.gram[count, count]
    state.working = count + 1 if singular else size
    for i in range(count, state.working):
        if w.least[i] != 0.0:
            w.standing[w.member[i]] = WORKING
    remove_idle(w)
    return singular


@inner
def remove_idle(w: Workspace) -> None:
    """Take out the rows whose `standing` says so: each by rotations, or if they are many, by a new factorisation."""
    state, pitch = w.state[0], w.dense.shape[1]
    count, kept, rotations = state.working, 0, 0.0
    for i in range(count):
        if w.standing[w.member[i]] == WORKING:
            kept += 1
            rotations += (i + 1 - kept) * (12.0 + 0.1 * (count - i))  # in nanoseconds, roughly
        else:
            apply_pending(w, i)
            rotations += 2.0 * i
    if kept == count:
        return
    anew, size = rotations > kept * (20.0 + 0.4 * kept + 0.006 * kept**2), count
    for i in range(-1 if anew else count - 1, -1, -1):
        if w.standing[w.member[i]] != WORKING:
            delete(at(w.dense, 0), pitch, size, i, at(w.least, 0))
            size -= 1
    holes = size = 0
    for i in range(count):
        if w.standing[w.member[i]] == WORKING:
            w.member[size], w.member_from[size], w.pool_slot[size] = w.member[i], w.member_from[i], w.pool_slot[i]
            w.residual[size], w.pending[size] = w.residual[i], w.pending[i]
            size += 1
        elif w.pool_slot[i] < kept:
            w.candidate[holes] = w.pool_slot[i]
            holes += 1
    put_zeros(at(w.pending, kept), count - kept)
    state.working = kept
    for i in range(kept):
        if w.pool_slot[i] >= kept:
            holes -= 1
            _move(w, i, w.candidate[holes], count)
    if anew:
        for i in range(kept):
            w.least[i] = _SINGULAR * (w.gram[w.pool_slot[i], w.pool_slot[i]] + 1e-280)
            for k in range(i, kept):
                w.dense[i, k] = w.gram[w.pool_slot[i], w.pool_slot[k]]
        factorise(at(w.dense, 0), pitch, 0, kept, 0, kept, at(w.least, 0))


@inner
def _move(w: Workspace, i: int, slot: int, count: int) -> None:
    before, pitch = w.pool_slot[i], w.gram.shape[1]
    put_multiple(at(w.image, slot * w.wide), at(w.image, before * w.wide), 1.0, w.wide)
    put_multiple(at(w.gram, slot * pitch), at(w.gram, before * pitch), 1.0, count)
    for k in range(count):
        w.gram[k, slot] = w.gram[k, before]
    w.pool_slot[i] = slot
