"""A model's equations along a horizon, as a Pyomo block with complementarity pairs."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pyomo.core as pyo
from numpy.typing import ArrayLike

from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array, as_count
from mpcc_hybrid.symbolic.binaries import MixedLifting
from mpcc_hybrid.symbolic.from_pyomo import UnsupportedError
from mpcc_hybrid.symbolic.jumps import has_conditions
from mpcc_hybrid.symbolic.ranges import Range
from mpcc_hybrid.symbolic.to_pyomo import Lifting

Rows = Sequence[Sequence[Any]]
Box = tuple[ArrayLike | None, ArrayLike | None]


class Formulation(Protocol):
    """One way to state x+ = f(x, u), y = h(x, u) in Pyomo, in the user's units."""

    def add(self, block: Any, x: Sequence[Any], u: Sequence[Any], *, last: bool = False) -> list[list[Any]]:
        """Add what one step needs to an empty block, and return [x+, y]. A last step may leave x+ empty."""

    def start(self, block: Any, x: Array, u: Array, *, last: bool = False) -> None:
        """Set the variables that `add` made to their values at these numbers."""


class Chain:
    """The step of any family, with one pair for each two-way max, min or abs; see `Lifting`.

    Attributes:
        binaries: Whether its conditions are binary variables, as in `MixedLifting`, and not `Expr_if`.
    """

    def __init__(self, model: Model, *, binaries: bool = False) -> None:
        symbols = model.graph.sx_in()
        following, y = model.graph(*symbols)
        self.binaries, self._input_names = binaries and has_conditions(model.graph), model.input_names
        lifting: Any = MixedLifting if self.binaries else Lifting
        self._liftings = {False: lifting(symbols, [following, y]), True: lifting(symbols, [following[:0], y])}

    def add(self, block: Any, x: Sequence[Any], u: Sequence[Any], *, last: bool = False) -> list[list[Any]]:
        return self._liftings[last].add(block, x, u)

    def start(self, block: Any, x: Array, u: Array, *, last: bool = False) -> None:
        self._liftings[last].start(block, x, u)

    def bound(self, steps: Sequence[Any], x0: Array, u: Array, shift: Array, *, closed: bool) -> None:
        """Derive the bounds of the binaries' constraints.

        Args:
            steps: The blocks that `add` filled.
            x0: (states, 2), the lower and upper bounds of the first state.
            u: (steps, inputs, 2), likewise.
            shift: What is added to each next state.
            closed: Whether the last block has no next state.
        """
        x = [Range.of(*pair) for pair in x0.tolist()]
        for t, block in enumerate(steps):
            try:
                lifting = self._liftings[closed and t + 1 == len(steps)]
                following, _ = lifting.bound(block, x, [Range.of(*pair) for pair in u[t].tolist()])
            except UnsupportedError as error:
                loose = [repr(self._input_names[j]) for j in np.flatnonzero(np.isinf(u[: t + 1]).any(axis=(0, 2)))]
                needed = [f"u_bounds for {', '.join(loose)}"] * bool(loose) + ["x0_bounds"] * bool(np.isinf(x0).any())
                cause = "It depends on a function whose range is not known, or on a division by what may be zero."
                advice = f"Give finite {' and '.join(needed)}." if needed else cause
                raise UnsupportedError(f"{error} {advice}") from None
            x = [each.plus(Range.of(d, d)) for each, d in zip(following, shift.tolist(), strict=False)]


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


def to_pyomo(model: Model, steps: int = 1, *, x0_bounds: Box | None = None, u_bounds: Box | None = None) -> pyo.Block:
    """A block that holds `steps` samples of the model, to be attached to any Pyomo model.

    Its variables, in the user's units, are `x[t, i]` for t = 0..steps, and `u[t, j]` and `y[t, i]` for t < steps.
    Its complementarity pairs stay untransformed until a solver is chosen.

    `x0_bounds` and `u_bounds` are pairs (lower, upper) for x[0] and for every u. With either, the if-then-else
    conditions of a grey box become binary variables, which HiGHS and SCIP take. Without, they are `Expr_if`.
    """
    as_count(steps, "steps")
    block = pyo.Block(concrete=True)
    block.x = pyo.Var(range(steps + 1), range(len(model.state_names)), initialize=0.0)
    block.u = pyo.Var(range(steps), range(len(model.inputs)), initialize=_held(model.inputs.mean, steps))
    block.y = pyo.Var(range(steps), range(len(model.outputs)), initialize=_held(model.outputs.mean, steps))
    scales = model.scaling["x"][1], model.outputs.scale
    chain = Chain(model, binaries=x0_bounds is not None or u_bounds is not None)
    add_steps(block, chain, rows_of(block.x), rows_of(block.u), rows_of(block.y), scales)
    x0, u = _bounded(rows_of(block.x)[:1], x0_bounds, "x0_bounds")[0], _bounded(rows_of(block.u), u_bounds, "u_bounds")
    if chain.binaries:
        chain.bound(list(block.step.values()), x0, u, np.zeros(len(x0)), closed=False)
    return block


def rows_of(component: Any) -> list[list[Any]]:
    """The entries of a component indexed by (time, channel), as one list per time."""
    rows: dict[int, list[Any]] = {}
    for (t, _), entry in component.items():
        rows.setdefault(t, []).append(entry)
    return list(rows.values())


def _bounded(rows: Rows, given: Box | None, what: str) -> Array:
    """Put those bounds on the variables. Returns them as (rows, channels, 2)."""
    bounds = np.tile([-np.inf, np.inf], (len(rows), len(rows[0]), 1))
    try:
        for k, side in zip((0, 1), (None, None) if given is None else given, strict=True):
            bounds[..., k] = bounds[..., k] if side is None else side
    except (TypeError, ValueError):
        raise ValueError(f"{what} must be a pair (lower, upper), each a number or {len(rows[0])} of them.") from None
    if not (bounds[..., 0] <= bounds[..., 1]).all():
        raise ValueError(f"{what} are crossed, or hold NaN.")
    for t, k in np.ndindex(bounds.shape[:2] if given is not None else (0, 0)):
        rows[t][k].bounds = bounds[t, k].tolist()
    return bounds


def _held(values: Array, steps: int) -> dict[tuple[int, int], float]:
    return {(t, k): float(value) for t in range(steps) for k, value in enumerate(values)}


def _equalities(left: Any, right: Sequence[Any], scale: Array) -> Any:
    rows = {i: (left[i] - right[i]) / float(scale[i]) == 0 for i in range(len(right))}
    return pyo.Constraint(range(len(right)), rule=rows)
