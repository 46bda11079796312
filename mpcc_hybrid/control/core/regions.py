"""The region of a plan: which piece each max term takes, and when another one should be tried."""

import numpy as np

from mpcc_hybrid.control.core.active_set import FLIP, clear, toggle
from mpcc_hybrid.control.core.trajectory import TIE
from mpcc_hybrid.control.core.workspace import SOFT, Workspace
from mpcc_hybrid.symbolic.jit.shared import inner

NO_PIECE = -1


@inner
def follow(w: Workspace) -> None:
    """After a step, let each term take its greatest piece. One that is tied with it stays."""
    for g in range(w.static_groups, len(w.mode)):
        if w.saturated[g] or w.value[w.mode[g]] < -TIE * w.length[g]:
            greatest = w.group_start[g]
            for row in range(w.group_start[g], w.group_start[g + 1]):
                if w.value[row] > w.value[greatest]:
                    greatest = row
            select(w, g, greatest)
        elif w.value[w.mode[g]] < 0.0:
            _rebase(w, g)


@inner
def select(w: Workspace, g: int, piece: int) -> None:
    """Let a term take this piece. If it was in the active set, the tie is kept, seen from its other side."""
    before = w.mode[g]
    if w.active[piece]:
        left = w.weight[g]
        for row in range(w.group_start[g], w.group_start[g + 1]):
            left -= w.multiplier[row]
        toggle(w, g, piece)
        if not w.saturated[g] and left > 0.0:
            toggle(w, g, before)
            w.multiplier[before] = left
        w.saturated[g] = 0
    elif w.count[g]:
        clear(w, g)
    w.selected[before], w.selected[piece], w.mode[g] = 0.0, 1.0, piece
    _rebase(w, g)


@inner
def _rebase(w: Workspace, g: int) -> None:
    base = w.value[w.mode[g]]
    for row in range(w.group_start[g], w.group_start[g + 1]):
        w.value[row] = min(w.value[row] - base, 0.0)  # exact ties, so that `hard_ties` stay consistent


@inner
def tied_piece(w: Workspace, g: int) -> int:
    """Of the pieces that tie with the selected one, that with the greatest multiplier, or else margin in the QP."""
    best = NO_PIECE
    for row in range(w.group_start[g], w.group_start[g + 1]):
        tied = row != w.mode[g] and w.movable[row] and w.value[row] > -10 * TIE * w.length[g]
        if tied and (best == NO_PIECE or (w.multiplier[row], w.level[row]) > (w.multiplier[best], w.level[best])):
            best = row
    return best


@inner
def seed(w: Workspace, first: int, last: int) -> None:
    """Start the empty active sets of these groups with their tight or violated rows."""
    for g in range(first, last):
        if w.count[g] or w.cap[g] <= 0.0:
            continue
        greatest, top = NO_PIECE, -TIE * w.length[g]
        for row in range(w.group_start[g], w.group_start[g + 1]):
            if w.value[row] > top and row != w.mode[g] and w.movable[row]:
                greatest, top = row, w.value[row]
        if greatest != NO_PIECE:
            toggle(w, g, greatest)
            if g < w.static_groups and w.kind[g] == SOFT and top > TIE * w.length[g]:
                toggle(w, g, FLIP)
                w.multiplier[greatest] = w.cap[g]


@inner
def overloaded(w: Workspace) -> int:
    """List in `waiting` the tied terms whose multipliers sum to more than their weight. Returns how many.

    That includes every tie of negative weight. If there is none at a solution of the QP, no crossing of a kink
    lowers the cost to first order.
    """
    found, noise = 0, w.state[0].force_noise
    for g in range(w.static_groups, len(w.count)):
        spare = w.weight[g] * (1 + 1e-6) + noise * w.worth[g] / w.length[g]
        if w.count[g]:
            for row in range(w.group_start[g], w.group_start[g + 1]):
                spare -= w.multiplier[row]
        if spare < 0.0 and tied_piece(w, g) != NO_PIECE:
            w.waiting[found] = g
            found += 1
    return found


@inner
def switch(w: Workspace, waiting: int) -> bool:
    """Switch the waiting terms to their tied pieces: all at once, or else one alone. False if none is left to try.

    No region is entered twice without a fall in cost in between, so degenerate ties cannot make a cycle.
    """
    state, here = w.state[0], 0
    for g in range(w.static_groups, len(w.mode)):
        here ^= _scrambled(w.mode[g])
    if state.visits == len(w.visited):
        return False
    w.visited[state.visits] = here
    state.visits += 1
    for choice in range(-1, waiting):
        first, last = (0, waiting) if choice < 0 else (choice, choice + 1)
        there, new = here, True
        for k in range(first, last):
            there ^= _scrambled(w.mode[w.waiting[k]]) ^ _scrambled(tied_piece(w, w.waiting[k]))
        for k in range(state.visits):
            new &= w.visited[k] != there
        if new:
            for k in range(first, last):
                select(w, w.waiting[k], tied_piece(w, w.waiting[k]))
            return True
    return False


@inner
def _scrambled(row: int) -> int:
    bits = np.uint64(row + 1) * np.uint64(0x9E3779B97F4A7C15)
    return int(np.int64((bits ^ (bits >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)))
