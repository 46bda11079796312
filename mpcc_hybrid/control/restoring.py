"""Reading a controller file of any version."""

from typing import Any

import numpy as np

from mpcc_hybrid.control.file import ARRAYS, CHOSEN, MEMORY, SOLVERS, VERSION, Choices
from mpcc_hybrid.control.mpc import MPC
from mpcc_hybrid.control.ocp import OCP
from mpcc_hybrid.control.problem.options import INFINITE
from mpcc_hybrid.control.solvers import SQP, Search
from mpcc_hybrid.control.tuning.settings import LeftOut
from mpcc_hybrid.estimation.filter import Kalman
from mpcc_hybrid.models import loading
from mpcc_hybrid.signals.arrays import as_finite, as_positive, as_vector


def from_document(document: dict[str, Any]) -> MPC:
    """The controller, ready for the sample after its last."""
    loading.checked_version(document, VERSION)
    ocp, chosen, solver = (
        OCP(loading.from_document(document["model"]), **document["ocp"]),
        document["chosen"],
        document["solver"],
    )
    time = None if chosen["response_time"] is None else as_positive(chosen["response_time"], "response_time")
    ocp.left_out = LeftOut(as_vector(chosen["terminal"], ocp.dynamics.p, "terminal"), time)
    statement = ocp.statement
    statement.put(**{name: as_vector(chosen[name], len(statement.get(name)), name) > 0 for name in CHOSEN})
    if isinstance(solver, dict):
        solver = (Search if "width" in solver else SQP)(**solver)
    elif solver not in SOLVERS:
        raise ValueError(f"Its solver {solver!r} is none of {', '.join(map(str, SOLVERS[1:]))}.")
    adaptation, kalman = document["adaptation"], document["kalman"] and Kalman(**document["kalman"])
    mpc = MPC(ocp, solver, adaptation=adaptation, kalman=kalman, deadline=document["deadline"])
    mpc.given = Choices(solver, None if chosen["adaptation"] else adaptation, None if chosen["kalman"] else kalman)
    c, running = mpc.observer.arrays, document["running"]
    for key, name in ARRAYS.items():
        getattr(c, name)[...] = as_finite(running[key], key).reshape(getattr(c, name).shape)
    for name in MEMORY:
        c.memory[name] = np.abs(as_finite(running[name], name))
    c.settled[:], mpc.run_time = False, as_vector(running["run_time"], c.m, "run_time")
    schedule = as_vector(running["schedule"], len(c.schedule), "schedule")
    c.schedule[:] = np.where(np.abs(schedule) >= INFINITE, np.copysign(np.inf, schedule), schedule)
    statement.make_room(mpc.schedules.rows)
    return mpc
