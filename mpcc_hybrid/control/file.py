"""The controller file: its model, its settings and its running state, as versioned JSON. `restoring` reads it."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import pyomo.core as pyo
from pyomo.core.expr import SumExpression

from mpcc_hybrid.control.observer import Observer
from mpcc_hybrid.control.ocp import OCP
from mpcc_hybrid.control.problem.options import INFINITE
from mpcc_hybrid.control.problem.statement import WEIGHTS
from mpcc_hybrid.control.solvers import SQP, Search
from mpcc_hybrid.estimation.filter import Kalman
from mpcc_hybrid.models import file

VERSION = 1
SOLVERS = (None, "sqp", "ipopt", "search", "highs", "scip", "slsqp", "direct")
"""The names that a file may hold. Any other could start a program."""
ARRAYS = {"state": "x", "offset": "offset", "u": "u", "inputs": "inputs", "plan": "guess", "reference": "reference"}
ARRAYS |= {"screen": "screen", "covariance": "P", "noise_factor": "noise_factor"}
"""The running state: its names in the file, and in the compiled controller."""
MEMORY = ("offset_free", "started", "due", "has_prev", "has_guess", "has_reference", "updates", "wait", "patience")
CHOSEN = ("output_chosen", "move_chosen")


class Choices(NamedTuple):
    """These arguments of `MPC`, as the user gave them. None was left out."""

    solver: Any
    adaptation: float | None
    kalman: Kalman | None


def write(
    path: str | os.PathLike[str], ocp: OCP, observer: Observer, given: Choices, deadline: float | None, run_time: Any
) -> None:
    """Whole or not at all."""
    if part := next(_own_parts(ocp), None):
        raise ValueError(
            f"A controller file cannot hold {part}, which was added to ocp.pyomo or changed there. Save the controller "
            "before you add it, and add it again after mh.load."
        )
    if not (given.solver in SOLVERS or isinstance(given.solver, SQP | Search)):
        raise ValueError(
            f"A controller file cannot hold the solver {given.solver!r}. It takes mh.SQP, mh.Search, "
            f"and the names {SOLVERS[1:]}."
        )
    c, noise = observer.arrays, observer.noise
    running = {key: getattr(c, name) for key, name in ARRAYS.items()} | {name: c.memory[name][0] for name in MEMORY}
    if not c.memory["started"][0]:  # or a state that has diverged would be in it
        running |= {key: np.zeros_like(running[key]) for key in ("state", "offset", "covariance")}
    running |= {"schedule": c.schedule.clip(-INFINITE, INFINITE), "run_time": run_time}
    chosen = {"adaptation": given.adaptation is None, "kalman": given.kalman is None}
    chosen |= {name: ocp.statement.get(name) for name in CHOSEN}
    document = {
        "format": file.CONTROLLER_FORMAT,
        "version": VERSION,
        "model": ocp.given_model.document(),
        "ocp": options_of(ocp),
        "chosen": ocp.left_out._asdict() | chosen,
        "solver": asdict(given.solver) if isinstance(given.solver, SQP | Search) else given.solver,
        "deadline": deadline,
        "adaptation": observer.adaptation,
        "kalman": noise
        and {name: None if part is None else np.asarray(part, float) for name, part in vars(noise).items()},
        "running": running,
    }
    file.write(document, path)


def options_of(ocp: OCP) -> dict[str, Any]:
    """The arguments that state this OCP again, as it is now. Infinity is as good as None in each."""
    statement, now, switches = ocp.statement, ocp.statement.get, ocp.statement.switches
    options = {f"{k}_weight": statement.matrix(k) if k in statement.cross else now(f"{k}_weight") for k in WEIGHTS}
    options |= {name: statement.present(name) for name in ("input_target", "move_limit", "price", "x_excess_weight")}
    options["excess_weight"] = np.where(now("excess_share") > 0, np.inf, now("excess_weight"))
    for kind in ("u", "y", "x", "terminal"):
        sides = [statement.present(f"{kind}_{side}") for side in ("min", "max")]
        options[f"{kind}_bounds"] = sides if statement.has(f"{kind}_min") else None
    return options | {
        "horizon": ocp.horizon,
        "blocks": np.diff(ocp.moves, append=ocp.horizon).tolist(),
        "soft": [i in ocp.soft for i in range(ocp.dynamics.p)],
        "terminal_constraint": statement.has("terminal"),
        "disturbances": ocp.dynamics.measured,
        "dead_time": ocp.dead_time,
        "on_off": ocp.on_off,
        "levels": {ocp.input_names[j]: levels for j, levels in switches.stepped.items()},
        "min_on": switches.min_on,
        "min_off": switches.min_off,
        "norm": "inf" if ocp.norm == np.inf else ocp.norm,
        "form": ocp.form,
    }


def has_own_parts(ocp: OCP) -> bool:
    """Whether the Pyomo model says anything that the options do not."""
    return next(_own_parts(ocp), None) is not None


def _own_parts(ocp: OCP) -> Iterator[str]:
    """Their names, from a comparison with the model that the options give."""
    statement = ocp.statement
    if not statement.shared:
        return
    if statement.block.edited():
        yield "the block 'dynamics'"
    if statement.switches and statement.switches.edited(statement.model):
        yield "the block 'switching'"
    again = OCP(ocp.given_model, **options_of(ocp)).statement
    again.take_form_of(statement)
    ours, plain = _contents(statement.model), _contents(again.model)
    added = [name for name in ours if name not in plain]
    yield from map(repr, sorted(added, key=lambda name: ours[name] is None))  # Params come last
    yield from (repr(name) for name in plain if name not in ours or ours[name] != plain[name])


def _contents(model: Any) -> dict[str, Any]:
    """What each part beside the dynamics says, by its name."""
    contents: dict[str, Any] = {}
    for component in model.component_objects(descend_into=False):
        if component.ctype is pyo.Var:
            contents |= {v.name: (v.fixed, str(v.lower), str(v.upper), v.is_integer()) for v in component.values()}
        elif component.ctype is pyo.Objective:
            contents |= {o.name: (o.active, o.sense, sorted(map(str, _terms(o.expr)))) for o in component.values()}
        elif component.ctype in (pyo.Constraint, pyo.Expression):
            contents |= {part.name: (part.active, str(part.expr)) for part in component.values()}
        elif component.ctype is not pyo.Set:
            contents[component.name] = None
    return contents


def _terms(expression: Any) -> list[Any]:
    """Those of a sum, whose order says nothing."""
    return (
        [term for part in expression.args for term in _terms(part)]
        if isinstance(expression, SumExpression)
        else [expression]
    )
