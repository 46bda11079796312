"""A model's equations along a horizon, as a Pyomo block with complementarity pairs."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pyomo.core as pyo

from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array, as_count
from mpcc_hybrid.symbolic.to_pyomo import Lifting

Rows = Sequence[Sequence[Any]]


class Formulation(Protocol):
    """One way to state x+ = f(x, u), y = h(x, u) in Pyomo, in the user's units."""

    def add(self, block: Any, x: Sequence[Any], u: Sequence[Any], *, last: bool = False) -> list[list[Any]]:
        """Add what one step needs to an empty block, and return [x+, y]. A last step may leave x+ empty."""

    def start(self, block: Any, x: Array, u: Array, *, last: bool = False) -> None:
        """Set the variables that `add` made to their values at these numbers."""


class Chain:
    """The step of any family, with one pair for each two-way max, min or abs; see `Lifting`."""

    def __init__(self, model: Model) -> None:
        symbols = model.graph.sx_in()
        following, y = model.graph(*symbols)
        self._liftings = {False: Lifting(symbols, [following, y]), True: Lifting(symbols, [following[:0], y])}

    def add(self, block: Any, x: Sequence[Any], u: Sequence[Any], *, last: bool = False) -> list[list[Any]]:
        return self._liftings[last].add(block, x, u)

    def start(self, block: Any, x: Array, u: Array, *, last: bool = False) -> None:
        self._liftings[last].start(block, x, u)


def add_steps(
    block: Any, step: Formulation, x: Rows, u: Rows, y: Rows, scales: tuple[Array, Array], shift: Any = 0
) -> None:
    """Add `step[t]` for each row of u, with the constraints

        step[t].state[i]:   x[t+1][i] = f(x[t], u[t])[i] + shift[i],  unless x has no row t + 1
        step[t].output[i]:  y[t][i] = h(x[t], u[t])[i]

    Each is divided by its entry of `scales`, the typical sizes of (x, y).
    """
    block.step = pyo.Block(range(len(u)))
    for t, stage in block.step.items():
        last = t + 1 == len(x)
        following, outputs = step.add(stage, x[t], u[t], last=last)
        stage.output = _equalities(y[t], outputs, scales[1])
        if not last:
            stage.state = _equalities(np.array(x[t + 1], dtype=object) - shift, following, scales[0])


def to_pyomo(model: Model, steps: int = 1) -> Any:
    """A block that holds `steps` samples of the model, to be attached to any Pyomo model.

    Its variables, in the user's units, are `x[t, i]` for t = 0..steps, and `u[t, j]` and `y[t, i]` for t < steps.
    Its pairs stay untransformed until a solver is chosen.
    """
    as_count(steps, "steps")
    block = pyo.Block(concrete=True)
    block.x = pyo.Var(range(steps + 1), range(len(model.state_names)), initialize=0.0)
    block.u = pyo.Var(range(steps), range(len(model.inputs)), initialize=_held(model.inputs.mean, steps))
    block.y = pyo.Var(range(steps), range(len(model.outputs)), initialize=_held(model.outputs.mean, steps))
    scales = model.scaling["x"][1], model.outputs.scale
    add_steps(block, Chain(model), rows_of(block.x), rows_of(block.u), rows_of(block.y), scales)
    return block


def rows_of(component: Any) -> list[list[Any]]:
    """The entries of a component indexed by (time, channel), as one list per time."""
    rows: dict[int, list[Any]] = {}
    for (t, _), entry in component.items():
        rows.setdefault(t, []).append(entry)
    return list(rows.values())


def _held(values: Array, steps: int) -> dict[tuple[int, int], float]:
    return {(t, k): float(value) for t in range(steps) for k, value in enumerate(values)}


def _equalities(left: Any, right: Sequence[Any], scale: Array) -> Any:
    rows = {i: (left[i] - right[i]) / float(scale[i]) == 0 for i in range(len(right))}
    return pyo.Constraint(range(len(right)), rule=rows)
