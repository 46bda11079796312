"""The optimal control problem as a Pyomo model. Every solver reads this one statement."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np
import pyomo.core as pyo
from pyomo.mpec import Complementarity

from mpcc_hybrid.control.dynamics import Dynamics
from mpcc_hybrid.models.export.pyomo_block import Step, add_steps, rows_of
from mpcc_hybrid.signals.arrays import Array

_EXCESS_FACTOR = 1e4
_MEANINGS = {
    "u": "u_bounds",
    "move_bound": "move_limit",
    "hold": "blocks",
    "y_upper": "upper y_bounds",
    "y_lower": "lower y_bounds",
    "terminal_bound": "terminal_bounds",
    "terminal": "terminal_constraint",
}


class Statement:
    """Builds `model`. An option's Params and constraints are made when it is first used.

    Attributes:
        costed: The times at which outputs are costed and bounded.
    """

    def __init__(self, dynamics: Dynamics, horizon: int, norm: float) -> None:
        self.dynamics, self.horizon, self.norm = dynamics, horizon, norm
        self.steps, self.inputs, self.outputs = range(horizon), range(dynamics.m), range(dynamics.p)
        self.costed = range(0 if dynamics.model.feedthrough else 1, horizon + 1)
        m = self.model = pyo.ConcreteModel("OCP")
        mean = dynamics.model.outputs.mean

        def parameter(*index: Iterable[int], value: Any = 0.0) -> Any:
            return pyo.Param(*index, initialize=value, mutable=True, within=pyo.Reals)

        m.x0, m.u_prev = parameter(range(dynamics.n)), parameter(self.inputs)
        m.reference = parameter(range(1, horizon + 1), self.outputs, value=lambda _, t, i: float(mean[i]))
        m.has_prev, m.first_move_slack = parameter(), parameter(value=np.inf)
        m.disturbance = parameter(self.steps, range(len(dynamics.measured)))
        m.offset = parameter(range(dynamics.n + dynamics.p))
        self.put(u_min=np.full(dynamics.m, -np.inf), u_max=np.full(dynamics.m, np.inf))
        m.u = pyo.Var(self.steps, self.inputs, bounds=lambda m, t, j: (m.u_min[j], m.u_max[j]))
        m.x = pyo.Var(range(horizon + 1), range(dynamics.n))
        m.y = pyo.Var(range(horizon + 1), self.outputs)
        m.added_cost = pyo.Expression(pyo.NonNegativeIntegers)
        m.cost = pyo.Objective(expr=0.0)

    def put(self, **parameters: Array) -> None:
        """Set Params with one value per channel, making those that are new."""
        for name, values in parameters.items():
            by_channel = dict(enumerate(map(float, values)))
            if self.has(name):
                self.model.component(name).store_values(by_channel)
            else:
                parameter = pyo.Param(range(len(values)), initialize=by_channel, mutable=True, within=pyo.Reals)
                self.model.add_component(name, parameter)

    def get(self, name: str, default: Any = None) -> Any:
        """The values of a Param with one per channel, or the default if it has not been made."""
        return np.array([entry.value for entry in self.model.component(name).values()]) if self.has(name) else default

    def has(self, name: str) -> bool:
        return self.model.component(name) is not None

    def add_cost(self, name: str, expression: Any) -> None:
        self.model.add_component(name, pyo.Expression(expr=expression))
        self.model.cost.expr = self.model.cost.expr + self.model.component(name)

    def add_dynamics(self, step: Step, sizes: tuple[Array, Array]) -> None:
        m, dynamics = self.model, self.dynamics
        offset, u = list(m.offset.values()), rows_of(m.u)
        v = rows_of(m.disturbance) or [[]] * self.horizon
        joined = [dynamics.joined(u[t], v[t]) for t in (*self.steps, -1)]
        y = [[entry - offset[dynamics.n + i] for i, entry in enumerate(row)] for row in rows_of(m.y)]
        m.dynamics = pyo.Block()
        m.dynamics.start = pyo.Constraint(
            range(dynamics.n), rule=lambda _, i: (m.x[0, i] - m.x0[i]) / float(sizes[0][i]) == 0
        )
        add_steps(m.dynamics, step, rows_of(m.x), joined, y, sizes, np.array(offset[: dynamics.n], dtype=object))

        self._dynamics_parts = self._active_dynamics()

    def dynamics_intact(self) -> bool:
        """Whether the block `dynamics` still has just what the model gave it."""
        return self.model.dynamics.active and self._active_dynamics() == self._dynamics_parts

    def _active_dynamics(self) -> int:
        return sum(
            1 for _ in self.model.dynamics.component_data_objects((pyo.Constraint, Complementarity), active=True)
        )

    def add_costs(self) -> None:
        m = self.model
        self._add_norm("tracking", self.costed, self.outputs, lambda t, i: (m.output_weight[i], self._error(t, i)))
        self._add_norm(
            "input", self.steps, self.inputs, lambda t, j: (m.input_weight[j], m.u[t, j] - m.input_target[j])
        )
        self._add_norm(
            "move",
            self.steps,
            self.inputs,
            lambda t, j: (m.move_weight[j] * (1 if t else m.has_prev), self._move(t, j)),
        )
        self._add_norm("terminal", [self.horizon], self.outputs, lambda t, i: (m.terminal_weight[i], self._error(t, i)))

    def add_move_limits(self) -> None:
        def rule(m: Any, t: int, j: int) -> Any:
            limit = m.move_limit[j] + (0 if t else m.first_move_slack)
            return -limit, self._move(t, j), limit

        self.model.move_bound = pyo.Constraint(self.steps, self.inputs, rule=rule)

    def add_blocks(self, held: Sequence[int]) -> None:
        self.model.hold = pyo.Constraint(held, self.inputs, rule=lambda _, t, j: self._move(t, j) == 0)

    def add_on_off(self, inputs: Sequence[int]) -> None:
        m = self.model
        m.on = pyo.Var(self.steps, inputs, within=pyo.Binary)
        m.on_off = pyo.Constraint(
            self.steps, inputs, rule=lambda m, t, j: m.u[t, j] == m.u_min[j] + (m.u_max[j] - m.u_min[j]) * m.on[t, j]
        )

    def add_output_bounds(self, soft: Sequence[int]) -> None:
        m = self.model
        m.excess = pyo.Var(self.costed, soft, bounds=(0, None), initialize=0.0)

        def excess(t: int, i: int) -> Any:
            return m.excess[t, i] if i in soft else 0

        m.y_upper = pyo.Constraint(
            self.costed, self.outputs, rule=lambda m, t, i: (None, m.y[t, i] - excess(t, i), m.y_max[i])
        )
        m.y_lower = pyo.Constraint(
            self.costed, self.outputs, rule=lambda m, t, i: (m.y_min[i], m.y[t, i] + excess(t, i), None)
        )
        exact = self._cost_size()
        price = {i: m.excess_weight[i] + m.excess_share[i] * exact for i in soft}
        self.add_cost("excess_cost", sum(price[i] * sum(m.excess[t, i] for t in self.costed) for i in soft))

    def add_terminal_bounds(self) -> None:
        self.model.terminal_bound = pyo.Constraint(
            self.outputs, rule=lambda m, i: (m.terminal_min[i], m.y[self.horizon, i], m.terminal_max[i])
        )

    def add_terminal_equality(self, outputs: Sequence[int]) -> None:
        self.model.terminal = pyo.Constraint(outputs, rule=lambda _, i: self._error(self.horizon, i) == 0)

    def describe(self, component: Any) -> str:
        """A constraint, or a variable for its bounds, in words and by its Pyomo name."""
        name, index = component.parent_component().name, component.index()
        if name not in _MEANINGS:
            return f"the {'bounds of' if component.is_variable_type() else 'constraint'} {component.name}"
        time, channel = index if isinstance(index, tuple) else (self.horizon, index)
        names = self.dynamics.input_names if name in ("u", "move_bound", "hold") else self.dynamics.output_names
        return f"the {_MEANINGS[name]} of {names[channel]!r} at step {time} ({component.name})"

    def _error(self, t: int, i: int) -> Any:
        return self.model.y[t, i] - self.model.reference[max(t, 1), i]

    def _move(self, t: int, j: int) -> Any:
        return self.model.u[t, j] - (self.model.u[t - 1, j] if t else self.model.u_prev[j])

    def _add_norm(self, name: str, times: Sequence[int], channels: range, term: Callable[[int, int], Any]) -> None:
        """Add the cost of `term(t, channel) = (weight, error)`. In the 1-norm and inf-norm that takes variables."""
        terms = {index: term(*index) for index in product(times, channels)}
        if self.norm == 2:
            self.add_cost(f"{name}_cost", sum(weight * error**2 for weight, error in terms.values()))
            return
        size = pyo.Var(*((times, channels) if self.norm == 1 else (times,)), bounds=(0, None), initialize=0.0)
        self.model.add_component(f"{name}_size", size)

        def rule(_: Any, t: int, i: int, sign: int) -> Any:
            return sign * terms[t, i][0] * terms[t, i][1] <= size[(t, i) if self.norm == 1 else t]

        self.model.add_component(f"{name}_norm", pyo.Constraint(times, channels, (1, -1), rule=rule))
        self.add_cost(f"{name}_cost", sum(size.values()))

    def _cost_size(self) -> Any:
        """A number far above the pull of the other costs on a scaled output, which makes the penalty exact.

        It follows the weights, and in the 2-norm the reference, whose pull grows with its distance.
        """
        m, outputs, power = self.model, self.dynamics.model.outputs, 2 if self.norm == 2 else 1
        pull = sum((m.output_weight[i] + m.terminal_weight[i]) * float(outputs.scale[i] ** power) for i in self.outputs)
        pull += sum(
            (m.input_weight[j] + m.move_weight[j]) * float(self.dynamics.u_scale[j] ** power) for j in self.inputs
        )
        if self.norm == 2:
            far = sum(
                ((r - float(outputs.mean[i])) / float(outputs.scale[i])) ** 2 for (_, i), r in m.reference.items()
            )
            pull *= pyo.sqrt(1 + far / len(m.reference))
        return _EXCESS_FACTOR * (0.1 + pull)
