"""The one call from Python into the compiled core. A second one would compile all of it a second time."""

from functools import partial

from mpcc_hybrid.control.core.control import conclude, control, restart, sense
from mpcc_hybrid.control.core.controller import opened_controller
from mpcc_hybrid.control.core.observer import start_at_rest, start_here, update
from mpcc_hybrid.control.core.search import search
from mpcc_hybrid.control.core.start import evaluate, load_data
from mpcc_hybrid.control.core.trajectory import linearise, run_costate
from mpcc_hybrid.control.core.workspace import opened
from mpcc_hybrid.symbolic.jit.cache import kernel
from mpcc_hybrid.symbolic.jit.linking import ShortLoops
from mpcc_hybrid.symbolic.jit.shared import inner

CONTROL, SEARCH, LOAD, SIMULATE, SENSE, CONCLUDE, RESTART, UPDATE, START_HERE, START_AT_REST = range(10)
USABLE, SUCCEEDED = 1, 2
"""The bits of the argument of `CONCLUDE`."""


@partial(kernel, pipeline_class=ShortLoops)
def run(command: int, controller: int, workspace: int, argument: int, deadline: float) -> int:
    """Call the function of that name on the sealed objects at these addresses. One that it does not use may be 0.

    `SIMULATE` makes the guess the plan, with `input_gradient` if the argument is 1, and says if that is finite.
    """
    return _dispatch(command, controller, workspace, argument, deadline)


@inner
def _dispatch(command: int, controller: int, workspace: int, argument: int, deadline: float) -> int:
    c, w = opened_controller(controller), opened(workspace)
    if controller:
        c.memory[0].deadline = deadline
    if workspace:
        w.state[0].deadline = deadline
    if command == CONTROL:
        return control(c, w, argument)
    if command == SEARCH:
        return search(w, argument)
    if command == SENSE:
        return sense(c, argument)
    if command == SIMULATE:
        if not evaluate(w):
            return 0
        if argument:
            if not w.adjoint:
                linearise(w)
            run_costate(w)
    elif command == LOAD:
        load_data(w)
    elif command == CONCLUDE:
        conclude(c, argument & USABLE != 0, argument & SUCCEEDED != 0)
    elif command == RESTART:
        restart(c, argument != 0)
    elif command == UPDATE:
        update(c)
    elif command == START_HERE:
        start_here(c)
    else:
        start_at_rest(c, False)
    return 1
