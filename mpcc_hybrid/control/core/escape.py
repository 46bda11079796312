"""Trial steps across the concave kinks near a local optimum, behind which the cost may fall again.

A piece that takes over a term of negative weight lowers the cost by that weight times its margin. One Newton step
with that pull, at every stage where it may pay, gives a plan to try.
"""

from mpcc_hybrid.control.core.qp import step_on_active_set
from mpcc_hybrid.control.core.workspace import Workspace
from mpcc_hybrid.symbolic.jit.shared import inner

_CURVATURE = 0.5  # as a share of 1 / mobility, for the estimate of what a crossing gains


@inner
def rate_pieces(w: Workspace) -> None:
    """The `promise` of each piece: its estimated gain, summed over the stages."""
    w.promise.fill(0.0)
    for g in range(w.static_groups, len(w.mode)):
        if w.weight[g] * w.length[g] < -1e-3 * w.worth[g]:
            for row in range(w.group_start[g], w.group_start[g + 1]):
                w.promise[row - w.static_rows - w.stage_of[g] * w.pieces] += _gain(w, g, row)


@inner
def aim_across(w: Workspace) -> bool:
    """Set `dz` for the most promising piece that has not been tried. False if none is left."""
    piece = 0
    for other in range(w.pieces):
        if w.promise[other] > w.promise[piece]:
            piece = other
    if w.promise[piece] <= 0.0:
        return False
    w.promise[piece] = 0.0
    term = w.static_groups
    while w.group_start[term + 1] <= w.static_rows + piece:
        term += 1
    for a in range(len(w.pull)):
        w.pull[a], w.dz[a] = w.gradient[a], 0.0
    for t in range(w.horizon + 1):
        g, row = term + t * w.terms, w.static_rows + t * w.pieces + piece
        if w.weight[g] < 0.0 and _gain(w, g, row) > 0.0:
            for k in range(w.row_start[row], w.row_start[row + 1]):
                w.pull[w.column[k]] += w.weight[g] * w.coefficient[k]
    step_on_active_set(w)
    return True


@inner
def _gain(w: Workspace, g: int, row: int) -> float:
    """The most by which weight * margin plus a quadratic can fall below zero."""
    squares = 0.0
    for k in range(w.row_start[row], w.row_start[row + 1]):
        squares += w.coefficient[k] ** 2 * w.mobility[w.channel[w.column[k]]]
    gain = w.weight[g] ** 2 * squares / (2 * _CURVATURE) - w.weight[g] * w.value[row]
    return max(gain, 0.0) if w.movable[row] else 0.0
