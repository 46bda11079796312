"""The optimal control problem as a Pyomo model. Every solver reads this one statement."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pyomo.core as pyo
from pyomo.core.expr.visitor import identify_variables
from pyomo.mpec import Complementarity

from mpcc_hybrid.control.problem.copying import Independent
from mpcc_hybrid.control.problem.dynamics import Dynamics
from mpcc_hybrid.control.problem.model_block import ModelBlock
from mpcc_hybrid.control.problem.options import envelope
from mpcc_hybrid.control.problem.parts import constraint, parameter
from mpcc_hybrid.control.problem.penalty import excess_cost
from mpcc_hybrid.control.problem.scales import Scales
from mpcc_hybrid.control.problem.switches import Switches
from mpcc_hybrid.control.problem.terms import state_anew
from mpcc_hybrid.models.export.pyomo_block import Formulation
from mpcc_hybrid.signals.arrays import Array

SETTINGS = ("u_min", "u_max", "output_weight", "terminal_weight")
WEIGHTS = ("output", "terminal", "input", "move")
SCHEDULED = ("u_min", "u_max", "y_min", "y_max", "x_min", "x_max", "price")
"""What may be given per step."""
_NONE = {name: np.inf if name.endswith("max") else -np.inf for name in SCHEDULED} | {"price": 0.0}
_MEANINGS = {
    "u": "u_bounds",
    "move_bound": "move_limit",
    "hold": "blocks",
    "y_upper": "upper y_bounds",
    "y_lower": "lower y_bounds",
    "terminal_bound": "terminal_bounds",
    "terminal": "terminal_constraint",
}


class Statement(Independent):
    """Builds `model`. An option's Params and constraints are made when it is first used.

    Outside the block `dynamics`, every number of the model is a Param, so that problems of one form share their code.

    Attributes:
        costed: The times at which outputs are costed and bounded.
        switches: The inputs that take only a few levels.
        schedules: The OCP's own values of what has been given per step, each (horizon, channels). The Param with `_at`
            after the name has those of the last solve. That of the name alone is the envelope of the OCP's own.
        cross: Of each full weight matrix, the entries off its diagonal.
        bounded_states: Those that have had bounds.
        stated: The form in which each of the `terms` was last stated.
        revision: Counts the calls of `put`.
        shared: Whether the user has had `model`. Until then, nothing in it changes unless `revision` does.
        lock: Held by whoever reads or writes `model`.
    """

    def __init__(
        self,
        dynamics: Dynamics,
        scales: Scales,
        horizon: int,
        norm: float,
        formulation: Formulation | None,
        switches: Switches,
        soft: Sequence[int],
    ) -> None:
        super().__init__()
        self.dynamics, self.scales, self.horizon, self.norm = dynamics, scales, horizon, norm
        self.switches, self._soft = switches, soft
        self.schedules: dict[str, Array] = {}
        self.cross: dict[str, Array] = {}
        self.bounded_states: list[int] = []
        self.stated: dict[str, Any] = {}
        self.revision, self.shared = 0, False
        self.steps, self.inputs, self.outputs = range(horizon), range(dynamics.m), range(dynamics.p)
        self.costed = range(0 if dynamics.model.feedthrough else 1, horizon + 1)
        m = self.model = pyo.ConcreteModel("OCP")
        means = {(t + 1, i): float(dynamics.model.outputs.mean[i]) for t in self.steps for i in self.outputs}

        m.u_prev = parameter(self.inputs)
        m.reference = parameter(range(1, horizon + 1), self.outputs, value=means)
        m.has_prev, m.has_reference, m.first_move_slack = parameter(), parameter(), parameter(value=np.inf)
        m.disturbance = parameter(self.steps, range(len(dynamics.measured)))
        self.put(u_min=np.full(dynamics.m, -np.inf), u_max=np.full(dynamics.m, np.inf))
        m.u = pyo.Var(self.steps, self.inputs, bounds=_input_bounds)
        self._add_states()
        m.y = pyo.Var(range(horizon + 1), self.outputs)
        m.added_cost = pyo.Expression(pyo.NonNegativeIntegers)
        m.cost = pyo.Objective(expr=0.0)
        self.block = ModelBlock(m, dynamics, scales, formulation)

    def swap(self, dynamics: Dynamics, scales: Scales, formulation: Formulation | None) -> None:
        """Take another model with the same channels. All else stays, so that the user's own parts go on holding."""
        m, same_states = self.model, dynamics.model.state_names == self.dynamics.model.state_names
        if self.block.edited():
            raise ValueError("The model cannot be replaced, since the block ocp.pyomo.dynamics has been changed.")
        if self.shared and not same_states and (user := self._user_of_states()):
            raise ValueError(f"The new model has other states, so it cannot take over {user}, which is on x.")
        if dynamics.model.feedthrough != self.dynamics.model.feedthrough:
            raise ValueError("One of the two models has feedthrough, so their costs differ. Make a new OCP.")
        if self.bounded_states and not (same_states and _mean_the_same(self.dynamics.model, self.bounded_states)):
            raise ValueError("The new model has other states, so it cannot take over the x_bounds. Make a new OCP.")
        self.dynamics, self.scales = dynamics, scales
        for name in ("dynamics", "x_seen", *("x", "x0", "offset", "x_excess_weight") * (not same_states)):
            m.del_component(name)
        if not same_states:
            self._add_states()
        self.block = ModelBlock(m, dynamics, scales, formulation)
        if self.shared:
            self.block.fill()
        self.put(excess_share=(self.get("excess_share") > 0) / scales.y)
        if self.has("excess_cost"):
            m.excess_cost.expr = excess_cost(self)

    def change(self, values: Mapping[str, Array]) -> None:
        """Set the Params of options, and state anew each part whose form that changes."""
        rows = {name: each for name, each in values.items() if not name.endswith("_cross")}
        always = ("price", *("u_min", "u_max") * bool(self.switches), *self.schedules)
        for name in [name for name in SCHEDULED if name in rows and (rows[name].ndim == 2 or name in always)]:
            self._schedule(name, rows.pop(name))
        for kind in "uyx":
            if (low := f"{kind}_min") in values:
                rows[low], rows[f"{kind}_max"] = envelope(values[low], values[f"{kind}_max"])
        for name in WEIGHTS:
            if (cross := values.get(f"{name}_cross")) is not None and (cross.any() or name in self.cross):
                self.cross[name], pairs = cross, list(combinations(range(len(cross)), 2))
                self._store(f"{name}_cross", {pair: float(cross[pair]) for pair in pairs}, pairs)
        self.put(**rows)
        self._bound_states(values)
        state_anew(self)

    def make_room(self, values: Mapping[str, Array]) -> None:
        """Let solves have these per step. What the OCP itself says stays as it is."""
        if values.keys() <= self.schedules.keys() and "x_min" not in values:
            return
        with self.lock:
            bounded = self._bound_states(values)
            own = {
                name: np.broadcast_to(self.present(name, _NONE[name]), (self.horizon, rows.shape[-1]))
                for name, rows in values.items()
                if name not in self.schedules
            }
            if own or bounded:
                self.change(own)

    def take_form_of(self, other: "Statement") -> None:
        """Make room for the options that the other has had, even where their values no longer show it."""
        self.bounded_states = other.bounded_states
        self.cross |= other.cross
        self.change({f"{kind}_cross": cross for kind, cross in other.cross.items()})

    def present(self, name: str, default: Any = None) -> Any:
        """The OCP's own value of a bound or of the price: one row, or one for each step."""
        return (
            self.schedules[name] if name in self.schedules else default if name == "price" else self.get(name, default)
        )

    def limit(self, name: str, t: int, k: int) -> Any:
        """The Param of that bound on the channel k, in row t."""
        return self.model.component(f"{name}_at")[t, k] if name in self.schedules else self.model.component(name)[k]

    def weight(self, kind: str, k: int) -> Any:
        """With a price, a weight that was not given counts only once there is a reference."""
        m = self.model
        weight = m.component(f"{kind}_weight")[k]
        if not self.priced or kind == "input":
            return weight
        return weight * (1 - (m.move_chosen if kind == "move" else m.output_chosen)[k] * (1 - m.has_reference))

    def matrix(self, kind: str) -> Array:
        """One of the `WEIGHTS` in full."""
        return np.diag(self.get(f"{kind}_weight")) + self.cross.get(kind, 0.0)

    @property
    def priced(self) -> bool:
        return "price" in self.schedules

    @property
    def soft(self) -> Sequence[int]:
        """The outputs that have soft bounds."""
        return self._soft if self.has("y_min") else ()

    @property
    def needs_reference(self) -> bool:
        """Whether an output is tracked even if no reference is given."""
        return bool((self.tracked & ~(self.priced & (self.get("output_chosen") > 0))).any())

    def put(self, **parameters: Any) -> None:
        """Set Params with one value per channel, making those that are new."""
        self.revision += 1
        for name, values in parameters.items():
            self._store(name, dict(enumerate(map(float, values))), range(len(values)))

    def get(self, name: str, default: Any = None) -> Any:
        """The values of a Param with one per channel, or the default if it has not been made."""
        return np.array([entry.value for entry in self.model.component(name).values()]) if self.has(name) else default

    def settings(self) -> list[Any]:
        """The entries of the Params `SETTINGS`, which a controller reads by position."""
        return [entry for name in SETTINGS for entry in self.model.component(name).values()]

    def weights(self) -> list[Any]:
        """The Params in which the OCP's own quadratic cost is linear."""
        names = [*(f"{kind}_weight" for kind in WEIGHTS), *(f"{kind}_cross" for kind in self.cross)]
        return [entry for name in names for entry in self.model.component(name).values()]

    def has(self, name: str) -> bool:
        return self.model.component(name) is not None

    def add_cost(self, name: str, expression: Any) -> None:
        """Add a named term, or replace its expression."""
        if self.has(name):
            self.model.component(name).expr = expression
            return
        self.model.add_component(name, pyo.Expression(expr=expression))
        self.model.cost.expr = self.model.cost.expr + self.model.component(name)

    @property
    def tracked(self) -> Any:
        """Whether each output has a weight."""
        return self.get("output_weight") + self.get("terminal_weight") > 0

    def add_blocks(self, held: Sequence[int]) -> None:
        self.model.hold = constraint(lambda t, j: self.move(t, j) == 0, held, self.inputs)

    def add_terminal_equality(self, outputs: Sequence[int]) -> None:
        self.model.terminal = constraint(lambda i: self.error(self.horizon, i) == 0, outputs)

    def load(self, x: Array, y: Array, u: Array) -> None:
        """Give the variables of the trajectory, and those inside the dynamics, the values of a simulation."""
        m = self.model
        for component, values in ((m.x, x), (m.y, y), (m.u, u)):
            for variable, value in zip(component.values(), values.ravel().tolist(), strict=True):
                if not variable.fixed:
                    variable.set_value(value, skip_validation=True)
        if self.switches:
            self.switches.load(m, u)
        self.block.load()

    def admissible(self, u: Array, u_prev: Array | None, scheduled: Mapping[str, Array] | None = None) -> Array:
        """The nearest inputs, step by step, that keep the move limits, the bounds and the levels.

        Where a bound is out of reach of the move limit, the bound wins. `scheduled` is that of a solve's `StepData`.
        """
        m, u, levels = self.model, np.array(u, dtype=np.float64), self.switches.levels(self.model)
        scheduled = self.schedules if scheduled is None else scheduled
        limit = self.get("move_limit", np.full(self.dynamics.m, np.inf))
        for t, j in np.ndindex(u.shape):
            variable, before = m.u[t, j], u[t - 1] if t else u_prev
            low, high = (variable.value,) * 2 if variable.fixed else variable.bounds
            low, high = -np.inf if low is None else low, np.inf if high is None else high
            if "u_min" in scheduled and not variable.fixed:
                low = scheduled["u_min"][t, j] if variable.lower is m.u_min_at[t, j] else low
                high = scheduled["u_max"][t, j] if variable.upper is m.u_max_at[t, j] else high
            if before is not None and self.has("move_bound") and m.move_bound[t, j].active:
                u[t, j] = min(max(u[t, j], before[j] - limit[j]), before[j] + limit[j])
            u[t, j] = min(max(u[t, j], low), high)
            if j in levels:
                outside = np.abs(levels[j] - levels[j].clip(low, high)) > 1e-9 * np.ptp(levels[j])
                u[t, j] = levels[j][np.lexsort((np.abs(levels[j] - u[t, j]), outside))[0]]
        return u

    def describe(self, component: Any) -> str:
        """A constraint, or a variable for its bounds, in words and by its Pyomo name."""
        name, index = component.parent_component().name, component.index()
        if name not in _MEANINGS:
            return f"the {'bounds of' if component.is_variable_type() else 'constraint'} {component.name}"
        time, channel = index if isinstance(index, tuple) else (self.horizon, index)
        names = self.dynamics.input_names if name in ("u", "move_bound", "hold") else self.dynamics.output_names
        return f"the {_MEANINGS[name]} of {names[channel]!r} at step {time} ({component.name})"

    def _add_states(self) -> None:
        m, n = self.model, self.dynamics.n
        m.x0, m.offset = parameter(range(n)), parameter(range(n + self.dynamics.p))
        m.x = pyo.Var(range(self.horizon + 1), range(n))
        self.put(x_excess_weight=np.full(n, np.inf))

    def _store(self, name: str, values: dict[Any, float], *index: Any) -> None:
        if self.has(name):
            self.model.component(name).store_values(values, check=False)
        else:
            self.model.add_component(name, parameter(*index, value=values))

    def _schedule(self, name: str, values: Array) -> None:
        rows = self.schedules[name] = np.array(np.broadcast_to(values, (self.horizon, values.shape[-1])))
        by_index = dict(zip(np.ndindex(rows.shape), rows.ravel().tolist(), strict=True))
        self._store(f"{name}_at", by_index, self.steps, range(rows.shape[1]))

    def _bound_states(self, values: Mapping[str, Array]) -> bool:
        """Note which states have a bound in these values. Whether one is new."""
        if "x_min" not in values:
            return False
        finite = np.atleast_2d(np.isfinite(values["x_min"]) | np.isfinite(values["x_max"])).any(axis=0)
        before, self.bounded_states = (
            self.bounded_states,
            sorted({*self.bounded_states, *np.flatnonzero(finite).tolist()}),
        )
        return before != self.bounded_states

    def _user_of_states(self) -> str | None:
        """The name of a part outside the dynamics that refers to x."""
        m = self.model
        parts = [
            part for kind in (pyo.Constraint, pyo.Objective, Complementarity) for part in m.component_data_objects(kind)
        ]
        for part in (part for part in parts if not part.name.startswith("dynamics.")):
            for expression in part._args if part.ctype is Complementarity else [part.expr]:
                if any(variable.parent_component() is m.x for variable in identify_variables(expression)):
                    return part.name
        return next((f"the bounds of {x.name}" for x in m.x.values() if x.fixed or x.has_lb() or x.has_ub()), None)

    def error(self, t: int, i: int) -> Any:
        return self.model.y[t, i] - self.model.reference[max(t, 1), i]

    def move(self, t: int, j: int) -> Any:
        return self.model.u[t, j] - (self.model.u[t - 1, j] if t else self.model.u_prev[j])


def _input_bounds(m: Any, _: int, j: int) -> tuple[Any, Any]:
    return m.u_min[j], m.u_max[j]


def _mean_the_same(model: Any, states: Sequence[int]) -> bool:
    """Whether these states keep their meaning in another fit, which the hidden ones of a black box do not."""
    hidden = getattr(model, "statistics", None) and model.family.scaled and model.equations.hidden
    return not hidden or min(states) >= hidden
