"""A dual active-set method for a QP whose Hessian is the identity: minimise |v|^2 / 2 - reduced'v under the rows.

Each row has a multiplier in [0, cap]. Those of the working set lie between the two, and its rows hold with equality.
The Cholesky factor of their Gram matrix, in `dense`, is updated and carried over to the next solve. Violated rows enter
in batches, by matrix products. While that raises the dual objective, all rows whose multipliers turn negative leave at
once too; after that one at a time, by Goldfarb and Idnani's ratio test, which cannot cycle.
"""

import numpy as np

from mpcc_hybrid.control.core.condensing import expand
from mpcc_hybrid.control.core.timing import is_late, time_left
from mpcc_hybrid.control.core.workspace import FIXED, SOFT, Workspace
from mpcc_hybrid.symbolic.jit.cholesky import delete, factorise, solve_lower, solve_upper
from mpcc_hybrid.symbolic.jit.machine import at
from mpcc_hybrid.symbolic.jit.shared import inner
from mpcc_hybrid.symbolic.jit.vectors import add_multiple, dot, multiply, put_multiple, put_zeros

OUT, WORKING, SATURATED = range(3)
"""The `standing` of a row: its multiplier is zero, free, or at the cap."""

_DEPENDENT, _SINGULAR = 1e-7, 1e-13  # pivots, as shares of their diagonal: too small to enter a batch; the least
_FLOPS = 4e9  # a second, by a low guess: this keeps a batch short of the deadline


@inner
def solve_dual(w: Workspace, tolerance: float) -> bool:
    """From `reduced` at the present multipliers, to the solution in `reduced` and `dz`. The rows start at `kept`.

    False if the time is up, or if the hard rows seem to have no solution.
    """
    state, batch, best = w.state[0], w.gram.shape[1], -np.inf
    bold, singular = True, False
    _find_residuals(w)
    for _ in range(50 + 10 * w.free + 2 * w.static_rows):
        before = state.working
        solved = _minimise(w, bold and not singular)
        for i in range(state.working):
            _apply(w, i)
        if not solved and not state.late:
            return False
        expand(w, w.dz)
        if is_late(w):
            return False
        if bold:
            objective = _dual_objective(w)
            bold, best = objective > best, objective
        found = _find_violated(w, tolerance)
        if found == 0:
            return True
        batch = max(2, batch - (before - state.working)) if singular else 2 * batch
        room = min(w.gram.shape[1], len(w.dense) - state.working)
        batch = min(batch, room, int(min(1e3, 1.0 + _FLOPS * time_left(w) / ((state.working + 16) * w.free))))
        if batch <= 0:
            return False
        singular = _append(w, _choose(w, found, batch))
    return False


@inner
def _row_of(w: Workspace, i: int) -> int:
    """Where the working set's row i starts in `image`, which holds them in no order."""
    return w.pool_slot[i] * w.free


@inner
def _find_residuals(w: Workspace) -> None:
    for i in range(w.state[0].working):
        row, first = w.member[i], w.member_from[i]
        reached = dot(at(w.image, _row_of(w, i) + first), at(w.reduced, first), w.free - first)
        w.residual[i] = max(w.kept[row], -1e30 * w.length[w.group_of[row]]) + reached


@inner
def _apply(w: Workspace, i: int) -> None:
    """Bring `reduced` up to date with the multiplier of the working set's row i."""
    first = w.member_from[i]
    if w.pending[i] != 0.0:
        add_multiple(at(w.reduced, first), at(w.image, _row_of(w, i) + first), -w.pending[i], w.free - first)
        w.pending[i] = 0.0


@inner
def _minimise(w: Workspace, bold: bool) -> bool:
    """Move the multipliers until the working rows hold with equality. Those that reach a limit leave on the way."""
    state, pitch, step = w.state[0], w.dense.shape[1], w.least
    for _ in range(len(w.dense) + 1):
        count, length, blocking, negative, hard = state.working, 1.0, -1, False, False
        put_multiple(at(step, 0), at(w.residual, 0), 1.0, count)
        solve_lower(at(w.dense, 0), pitch, 0, count, at(step, 0))
        solve_upper(at(w.dense, 0), pitch, count, at(step, 0))
        for i in range(count):
            g, now = w.group_of[w.member[i]], w.dual[w.member[i]]
            if not 0.0 <= now + step[i] <= w.cap[g]:
                reach = (-now if step[i] < 0.0 else w.cap[g] - now) / step[i]
                negative, hard = negative or step[i] < 0.0, hard or w.kind[g] != SOFT
                if not reach >= length:
                    length, blocking = reach, i
        if not length >= 0.0:
            return False
        at_once = blocking >= 0 and bold and (negative or not hard)
        for i in range(0 if at_once else count):
            w.dual[w.member[i]] += length * step[i]
            w.pending[i] += length * step[i]
            w.residual[i] *= 1.0 - length
        if blocking < 0:
            return True
        moved = False
        for i in range(count - 1, -1, -1):
            g, now = w.group_of[w.member[i]], w.dual[w.member[i]]
            if at_once:
                leaves = now + step[i] < 0.0 if negative else now + step[i] > w.cap[g]
            else:  # Rows that have just entered block together.
                leaves = i == blocking or (length == 0.0 and now == 0.0 and step[i] < 0.0)
            if leaves:
                if step[i] > 0.0 and w.kind[g] != SOFT:
                    return False
                moved |= at_once and (now != 0.0 or step[i] > 0.0)
                _drop(w, i, SATURATED if step[i] > 0.0 else OUT)
                if w.free > 64 and is_late(w):
                    return False
        if moved:
            for i in range(state.working):
                _apply(w, i)
            _find_residuals(w)
    return False


@inner
def _drop(w: Workspace, i: int, standing: int) -> None:
    state, row, slot = w.state[0], w.member[i], w.pool_slot[i]
    limit = w.cap[w.group_of[row]] if standing == SATURATED else 0.0
    w.pending[i] += limit - w.dual[row]
    w.dual[row], w.standing[row] = limit, standing
    _apply(w, i)
    delete(at(w.dense, 0), w.dense.shape[1], state.working, i, at(w.gram, 0))
    state.working -= 1
    for k in range(i, state.working):
        w.member[k], w.member_from[k], w.pool_slot[k] = w.member[k + 1], w.member_from[k + 1], w.pool_slot[k + 1]
        w.residual[k], w.pending[k] = w.residual[k + 1], w.pending[k + 1]
    w.pending[state.working] = 0.0
    for k in range(state.working):
        if w.pool_slot[k] == state.working:
            put_multiple(at(w.image, slot * w.free), at(w.image, _row_of(w, k)), 1.0, w.free)
            w.pool_slot[k] = slot


@inner
def _dual_objective(w: Workspace) -> float:
    total = -0.5 * dot(at(w.reduced, 0), at(w.reduced, 0), w.free)
    for row in range(w.static_rows):
        if w.standing[row] != OUT:
            total += w.dual[row] * w.kept[row]
    return total


@inner
def first_nonzero(w: Workspace, row: int) -> int:
    """Of the row in v. It is `free` if no variable moves it."""
    first = w.free
    for k in range(w.row_start[row], w.row_start[row + 1]):
        first = min(first, w.nonzero_from[w.basis_row[w.column[k]]])
    return first


@inner
def _find_violated(w: Workspace, tolerance: float) -> int:
    """List in `candidate` the rows that should enter, with how much each is off in `change`. Returns how many."""
    found = 0
    for row in range(w.static_rows):
        level = w.kept[row]
        for k in range(w.row_start[row], w.row_start[row + 1]):
            level += w.coefficient[k] * w.dz[w.column[k]]
        w.level[row] = level
        off = level if w.standing[row] == OUT else -level if w.standing[row] == SATURATED else 0.0
        if off > 0.0:
            g = w.group_of[row]
            if off > tolerance * w.length[g] and w.kind[g] != FIXED and w.cap[g] > 0.0:
                if first_nonzero(w, row) < w.free and np.isfinite(level):
                    w.candidate[found], w.change[found] = row, off / w.length[g]
                    found += 1
                elif w.kind[g] == SOFT:
                    w.standing[row], w.dual[row] = (SATURATED, w.cap[g]) if level > 0.0 else (OUT, 0.0)
    for i in range(w.state[0].working):
        w.residual[i] = w.level[w.member[i]]
    return found


@inner
def _choose(w: Workspace, found: int, batch: int) -> int:
    """Move about the worst `batch` candidates to the front, the very worst first. Returns how many."""
    worst = 0
    for k in range(found):
        if w.change[k] > w.change[worst]:
            worst = k
    w.candidate[0], w.candidate[worst] = w.candidate[worst], w.candidate[0]
    w.change[0], w.change[worst] = w.change[worst], w.change[0]
    low, high = 0.0, w.change[0]
    for _ in range(10 if found > batch else 0):
        middle, above = 0.5 * (low + high), 0
        for k in range(found):
            above += w.change[k] >= middle
        low, high = (middle, high) if above >= batch else (low, middle)
    chosen = 1
    for k in range(1, found):
        if chosen < batch and w.change[k] >= low:
            w.candidate[chosen] = w.candidate[k]
            chosen += 1
    return chosen


@inner
def _append(w: Workspace, batch: int) -> bool:
    """Let the first candidates enter, but for those that depend on the rest. True if the very first does.

    That one enters all the same, and then alone: the next step is along the null space, and makes another row leave.
    """
    state, free, pitch = w.state[0], w.free, w.dense.shape[1]
    count, start = state.working, w.free
    for k in range(batch):
        i, row = count + k, w.candidate[k]
        w.member[i], w.member_from[i], w.pool_slot[i], w.residual[i] = row, first_nonzero(w, row), i, w.level[row]
        first, own = w.member_from[i], at(w.image, i * free)
        put_zeros(own, free)
        for entry in range(w.row_start[row], w.row_start[row + 1]):
            source = at(w.basis, w.basis_row[w.column[entry]] * free + first)
            add_multiple(at(own, first), source, w.coefficient[entry], free - first)
        start = min(start, first)
    for column in range(start, free):
        for k in range(batch):
            w.panel[column * batch + k] = w.image[count + k, column]
    size, gram = count + batch, at(w.gram, 0)
    put_zeros(gram, size * batch)
    multiply(
        gram, batch, at(w.image, start), free, 1, at(w.panel, start * batch), batch, size, batch, free - start, 1.0
    )
    for i in range(size):
        put_multiple(at(w.dense, i * pitch + count), at(gram, w.pool_slot[i] * batch), 1.0, batch)
    for i in range(count, size):
        w.least[i] = (_SINGULAR if i == count else -_DEPENDENT) * (w.dense[i, i] + 1e-280)
    diagonal = w.dense[count, count]
    factorise(at(w.dense, 0), pitch, 0, size, count, size, at(w.least, 0))
    singular, state.working = w.dense[count, count] ** 2 <= _DEPENDENT * diagonal, size
    for i in range(size - 1, count - 1, -1):
        if i > count and (singular or w.least[i] == 0.0):
            _drop(w, i, w.standing[w.member[i]])
        else:
            w.standing[w.member[i]] = WORKING
    return singular
