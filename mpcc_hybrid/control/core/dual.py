"""A dual active-set method for a QP whose Hessian is the identity: minimise |v|^2 / 2 - reduced'v under the rows.

Each row has a multiplier in [0, cap]. Those of the working set lie between the two, and its rows hold with equality.
Violated rows enter in batches, by matrix products. While that raises the dual objective, rows whose multipliers
turn negative leave in batches too; after that one at a time, by Goldfarb and Idnani's ratio test, which cannot cycle.
"""

import numpy as np

from mpcc_hybrid.control.core.condensing import expand
from mpcc_hybrid.control.core.timing import is_late, time_left
from mpcc_hybrid.control.core.working_set import (
    OUT,
    SATURATED,
    append,
    apply_pending,
    first_nonzero,
    remove_idle,
)
from mpcc_hybrid.control.core.workspace import FIXED, SOFT, Workspace
from mpcc_hybrid.symbolic.jit.cholesky import solve_lower, solve_upper
from mpcc_hybrid.symbolic.jit.machine import at
from mpcc_hybrid.symbolic.jit.shared import inner
from mpcc_hybrid.symbolic.jit.vectors import dot, put_multiple

_FLOPS = 5e9  # a second, by a low guess: this keeps a batch short of the deadline
_FIRST_BATCH = 6
_FURTHER = 0.4  # of the way from the first row that blocks a step to its end: those that block by then leave too
_SETBACKS = 2  # of the dual objective, after which rows leave one at a time


@inner
def solve_dual(w: Workspace, tolerance: float) -> bool:
    """From `reduced` at the present multipliers, to the solution in `reduced` and `dz`. The rows start at `kept`.

    False if the hard rows seem to have no solution, or if the time is up. `dz` is then the last iterate, if any.
    """
    state, most = w.state[0], len(w.panel) // w.wide
    batch, best, setbacks, singular = _FIRST_BATCH, -np.inf, 0, False
    w.pending.fill(0.0)
    for i in range(state.working):
        row, first, own = w.member[i], w.member_from[i], at(w.image, w.pool_slot[i] * w.wide)
        reached = dot(at(own, first), at(w.reduced, first), w.wide - first)
        w.residual[i] = max(w.kept[row], -1e30 * w.length[w.group_of[row]]) + reached
    for rounds in range(50 + 10 * w.free + 2 * w.static_rows):
        before = state.working
        if not _minimise(w, setbacks < _SETBACKS and not singular):
            return False
        for i in range(state.working):
            apply_pending(w, i)
        expand(w, w.dz)
        if state.late:
            return False
        found = _find_violated(w, tolerance)
        if found == 0:
            return True
        objective = _dual_objective(w)
        best, setbacks = max(best, objective), setbacks + (not objective > best)
        room = min(most, len(w.dense) - state.working)
        if is_late(w) or room == 0:
            return False
        if singular:
            batch = max(1, batch // 4)
        elif rounds and before - state.working > batch:  # Rows that enter together have driven out more than came.
            batch = max(2, batch // 2)
        elif rounds and before - state.working <= batch // 2:
            batch *= 2
        batch = min(batch, room, _affordable(w, w.free + state.working))
        singular = append(w, _choose(w, found, batch))
    return False


@inner
def _affordable(w: Workspace, length: int) -> int:
    """How many rows there is time to change, if each takes a product of this length with the working set."""
    return int(min(1e6, 1.0 + _FLOPS * time_left(w) / ((w.state[0].working + 16.0) * length)))


@inner
def _minimise(w: Workspace, bold: bool) -> bool:
    """Move the multipliers until the working rows hold with equality. Those that reach a limit leave on the way."""
    state, pitch, step = w.state[0], w.dense.shape[1], w.least
    for _ in range(len(w.dense) + 1):
        if w.free > 64 and is_late(w):
            break
        count, length, blocking, hard = state.working, 1.0, -1, False
        put_multiple(at(step, 0), at(w.residual, 0), 1.0, count)
        solve_lower(at(w.dense, 0), pitch, 0, count, at(step, 0))
        solve_upper(at(w.dense, 0), pitch, count, at(step, 0))
        for i in range(count):
            g, now = w.group_of[w.member[i]], w.dual[w.member[i]]
            if not 0.0 <= now + step[i] <= w.cap[g]:
                reach = (-now if step[i] < 0.0 else w.cap[g] - now) / step[i]
                hard |= w.kind[g] != SOFT and step[i] > 0.0
                if not reach >= length:
                    length, blocking = reach, i
        at_once = blocking >= 0 and bold and (step[blocking] < 0.0 or not hard)
        if not np.isfinite(length):
            break
        for i in range(0 if at_once else count):
            w.dual[w.member[i]] += length * step[i]
            w.pending[i] += length * step[i]
            w.residual[i] *= 1.0 - length
        if blocking < 0:
            return True
        negative = step[blocking] < 0.0
        allowed, far = _affordable(w, 2 * count), length + _FURTHER * (1.0 - length)
        for i in range(count - 1, -1, -1):
            g, now = w.group_of[w.member[i]], w.dual[w.member[i]]
            if at_once:
                leaves = allowed > 0 and (now + far * step[i] < 0.0 if negative else now + far * step[i] > w.cap[g])
            else:  # Rows that have just entered block together.
                leaves = allowed > 0 and length == 0.0 and now == 0.0 and step[i] < 0.0
            if leaves or i == blocking:
                if step[i] > 0.0 and w.kind[g] != SOFT:
                    return False
                _release(w, i, SATURATED if step[i] > 0.0 else OUT)
                allowed -= 1
        remove_idle(w)
    return False


@inner
def _release(w: Workspace, i: int, standing: int) -> None:
    """Put the multiplier of the working set's row i at a limit."""
    row = w.member[i]
    limit = w.cap[w.group_of[row]] if standing == SATURATED else 0.0
    change, w.dual[row], w.standing[row] = limit - w.dual[row], limit, standing
    w.pending[i] += change
    for k in range(w.state[0].working if change != 0.0 else 0):
        w.residual[k] -= change * w.gram[w.pool_slot[i], w.pool_slot[k]]


@inner
def _dual_objective(w: Workspace) -> float:
    total = -0.5 * dot(at(w.reduced, 0), at(w.reduced, 0), w.free)
    for row in range(w.static_rows):
        total += w.dual[row] * w.kept[row] if w.dual[row] != 0.0 else 0.0
    return total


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
                if first_nonzero(w, row) < w.wide and np.isfinite(level):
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
