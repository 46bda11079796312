"""Recovery where derivatives mislead: at a jump, or at a cusp such as sqrt(max(x, 0)), whose slope is infinite.

First the slope of each such root is taken a little way from its zero, at a few distances in turn. Then comes a compass
search, which needs no slope. A plan that neither can better counts as converged, with nothing proved.
"""

from mpcc_hybrid.control.core.regions import NO_PIECE, tied_piece
from mpcc_hybrid.control.core.steps import try_step
from mpcc_hybrid.control.core.timing import is_late
from mpcc_hybrid.control.core.workspace import CERTIFIED, RUNNING, STALLED, STATIONARY, Workspace
from mpcc_hybrid.symbolic.jit.shared import inner

_WIDTHS = (0.0, 1e-2, 1e-4, 1e-6)  # as shares of a term's length
_STRIDES = (1e-1, 1e-2, 1e-3, 1e-4)  # as shares of a variable's scale
_PROGRESS = 1e-5  # the share of the cost that must be gained before everything is tried again


@inner
def recover(w: Workspace, stop: int) -> int:
    """After a stop or slow progress, try the next remedy that has not been tried since the cost last fell."""
    state = w.state[0]
    if stop in (CERTIFIED, STATIONARY) and state.widening == 0 and not _on_a_tie(w):
        return stop
    least = _PROGRESS * (abs(state.objective) + 1e-2 * state.unit)
    if state.objective < state.stuck_at - least:
        state.attempts, state.stuck_at = 0, state.objective
    state.attempts += 1
    exhausted = state.attempts >= len(_WIDTHS)
    if (exhausted or stop == RUNNING) and not _polled(w, least) and exhausted:
        return STALLED
    set_widths(w, (state.widening + 1) % len(_WIDTHS))
    state.damping, state.hard_ties = state.least_damping, False
    return RUNNING


@inner
def set_widths(w: Workspace, widening: int) -> None:
    w.state[0].widening = widening
    for k in range(w.terms):
        w.width[k] = _WIDTHS[widening] * w.length[w.static_groups + k]


@inner
def _on_a_tie(w: Workspace) -> bool:
    found = False
    for g in range(w.static_groups, len(w.mode)):
        found |= tied_piece(w, g) != NO_PIECE
    return found


@inner
def _polled(w: Workspace, least: float) -> bool:
    """Move each free variable alone, both ways. Whether that has gained more than `least`."""
    gained = 0.0
    w.dz.fill(0.0)
    for stride in _STRIDES:
        for k in range(w.free):
            if is_late(w):
                break
            a = w.q_row[k]
            w.dz[a] = stride * w.scale[w.channel[a]]
            gained += try_step(w, 1.0, False, 0.01 * least) or try_step(w, -1.0, False, 0.01 * least)
            w.dz[a] = 0.0
    return gained > least
