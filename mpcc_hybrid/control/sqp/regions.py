"""The region of a plan: which piece each max term takes, and when another one should be tried."""

from typing import Any

import numpy as np

from mpcc_hybrid.control.sqp.support import FLIP, clear, toggle
from mpcc_hybrid.control.sqp.trajectory import TIE
from mpcc_hybrid.control.sqp.workspace import SOFT, inner

NO_PIECE = -1


@inner
def follow(w: Any) -> None:
    """After a step, let each term take its greatest piece. One that is tied with it stays."""
    mode, value, group_start, length, saturated = w.mode, w.value, w.group_start, w.length, w.saturated
    for g in range(w.static_groups, len(mode)):
        if saturated[g] or value[mode[g]] < -TIE * length[g]:
            greatest = group_start[g]
            for row in range(group_start[g], group_start[g + 1]):
                if value[row] > value[greatest]:
                    greatest = row
            select(w, g, greatest)
        elif value[mode[g]] < 0.0:
            _rebase(w, g)


@inner
def select(w: Any, g: int, piece: int) -> None:
    """Let a term take this piece. If it was in the support, the tie is kept, seen from its other side."""
    before, inside, multiplier = w.mode[g], w.inside, w.multiplier
    if inside[piece]:
        left = w.weight[g]
        for row in range(w.group_start[g], w.group_start[g + 1]):
            left -= multiplier[row]
        toggle(w, g, piece)
        if not w.saturated[g] and left > 0.0:
            toggle(w, g, before)
            multiplier[before] = left
        w.saturated[g] = 0
    elif w.count[g]:
        clear(w, g)
    w.selected[before], w.selected[piece], w.mode[g] = 0.0, 1.0, piece
    _rebase(w, g)


@inner
def _rebase(w: Any, g: int) -> None:
    value, base = w.value, w.value[w.mode[g]]
    for row in range(w.group_start[g], w.group_start[g + 1]):
        value[row] -= base


@inner
def tied_piece(w: Any, g: int) -> int:
    """Of the pieces that tie with the selected one, that with the greatest multiplier, or else margin in the QP."""
    value, multiplier, level, best = w.value, w.multiplier, w.level, NO_PIECE
    for row in range(w.group_start[g], w.group_start[g + 1]):
        tied = row != w.mode[g] and w.movable[row] and value[row] > -10 * TIE * w.length[g]
        if tied and (best == NO_PIECE or (multiplier[row], level[row]) > (multiplier[best], level[best])):
            best = row
    return best


@inner
def seed(w: Any, first: int, last: int) -> None:
    """Start the empty supports of these groups with their tight or violated rows."""
    count, cap, group_start, value, length, mode, movable = (
        w.count,
        w.cap,
        w.group_start,
        w.value,
        w.length,
        w.mode,
        w.movable,
    )
    for g in range(first, last):
        if count[g] or cap[g] <= 0.0:
            continue
        greatest, top = NO_PIECE, -TIE * length[g]
        for row in range(group_start[g], group_start[g + 1]):
            if value[row] > top and row != mode[g] and movable[row]:
                greatest, top = row, value[row]
        if greatest != NO_PIECE:
            toggle(w, g, greatest)
            if g < w.static_groups and w.kind[g] == SOFT and top > TIE * length[g]:
                toggle(w, g, FLIP)
                w.multiplier[greatest] = cap[g]


@inner
def overloaded(w: Any) -> int:
    """List in `waiting` the tied terms whose multipliers sum to more than their weight. Returns how many.

    That includes every tie of negative weight. If there is none at a solution of the QP, no crossing of a kink
    lowers the cost to first order.
    """
    count, weight, multiplier, group_start, length = w.count, w.weight, w.multiplier, w.group_start, w.length
    found, noise = 0, w.state[0].force_noise
    for g in range(w.static_groups, len(count)):
        spare = weight[g] * (1 + 1e-6) + noise / length[g]
        if count[g]:
            for row in range(group_start[g], group_start[g + 1]):
                spare -= multiplier[row]
        if spare < 0.0 and tied_piece(w, g) != NO_PIECE:
            w.waiting[found] = g
            found += 1
    return found


@inner
def switch(w: Any, waiting: int) -> bool:
    """Switch the waiting terms to their tied pieces: all at once, or else one alone. False if none is left to try.

    No region is entered twice without a fall in cost in between, so degenerate ties cannot make a cycle.
    """
    state, visited, here = w.state[0], w.visited, 0
    for g in range(w.static_groups, len(w.mode)):
        here ^= _scrambled(w.mode[g])
    if state.visits == len(visited):
        return False
    visited[state.visits] = here
    state.visits += 1
    for choice in range(-1, waiting):
        first, last = (0, waiting) if choice < 0 else (choice, choice + 1)
        there, new = here, True
        for k in range(first, last):
            there ^= _scrambled(w.mode[w.waiting[k]]) ^ _scrambled(tied_piece(w, w.waiting[k]))
        for k in range(state.visits):
            new &= visited[k] != there
        if new:
            for k in range(first, last):
                select(w, w.waiting[k], tied_piece(w, w.waiting[k]))
            return True
    return False


@inner
def _scrambled(row: int) -> int:
    bits = np.uint64(row + 1) * np.uint64(0x9E3779B97F4A7C15)
    return int(np.int64((bits ^ (bits >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)))
