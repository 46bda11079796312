"""The deadline and Ctrl-C. Every loop that may take long asks `is_late`, and its callers drop what it left undone."""

from mpcc_hybrid.control.core.workspace import Workspace
from mpcc_hybrid.symbolic.jit.clock import answer_signals, clock
from mpcc_hybrid.symbolic.jit.shared import inner

_POLL, _RETURN = 0.05, 2e-4  # seconds between two looks for Ctrl-C; the most that is left for the caller


@inner
def start_timing(w: Workspace) -> None:
    state = w.state[0]
    state.late, state.reserve, state.last_asked = False, 0.0, clock()
    state.next_poll = state.last_asked + _POLL
    state.deadline -= min(0.05 * max(state.deadline - state.last_asked, 0.0), _RETURN)


@inner
def is_late(w: Workspace) -> bool:
    """Whether the deadline would pass during another stretch as long as the last, plus the time to return a plan."""
    state, now = w.state[0], clock()
    if now > state.next_poll:
        state.next_poll = now + _POLL
        answer_signals()
    state.late |= now + (now - state.last_asked) + state.reserve > state.deadline
    state.last_asked = now
    return state.late


@inner
def time_left(w: Workspace) -> float:
    """In seconds, when `is_late` was last asked."""
    state = w.state[0]
    return max(state.deadline - state.reserve - state.last_asked, 0.0)
