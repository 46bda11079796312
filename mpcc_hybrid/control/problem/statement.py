"""The optimal control problem as a Pyomo model. Every solver reads this one statement."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np
import pyomo.core as pyo
from pyomo.core.expr.numeric_expr import NPV_MaxExpression
from pyomo.core.expr.visitor import identify_variables
from pyomo.mpec import Complementarity

from mpcc_hybrid.control.problem.copying import Independent
from mpcc_hybrid.control.problem.dynamics import Dynamics
from mpcc_hybrid.control.problem.model_block import ModelBlock
from mpcc_hybrid.control.problem.scales import Scales
from mpcc_hybrid.models.export.pyomo_block import Formulation
from mpcc_hybrid.signals.arrays import Array

SETTINGS = ("u_min", "u_max", "output_weight", "terminal_weight")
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


class Statement(Independent):
    """Builds `model`. An option's Params and constraints are made when it is first used.

    Outside the block `dynamics`, every number of the model is a Param, so that its like give the same graph.

    Attributes:
        costed: The times at which outputs are costed and bounded.
        on_off: The inputs that sit at one of their bounds.
        revision: Counts the calls of `put`.
        shared: Whether the user has had `model`. Until then, nothing in it changes unless `revision` does.
        lock: Held by whoever reads or writes `model`.
    """

    def __init__(
        self, dynamics: Dynamics, scales: Scales, horizon: int, norm: float, formulation: Formulation | None
    ) -> None:
        super().__init__()
        self.dynamics, self.scales, self.horizon, self.norm = dynamics, scales, horizon, norm
        self.on_off: Sequence[int] = ()
        self.soft: Sequence[int] = ()
        self.revision, self.shared = 0, False
        self.steps, self.inputs, self.outputs = range(horizon), range(dynamics.m), range(dynamics.p)
        self.costed = range(0 if dynamics.model.feedthrough else 1, horizon + 1)
        m = self.model = pyo.ConcreteModel("OCP")
        means = {(t + 1, i): float(dynamics.model.outputs.mean[i]) for t in self.steps for i in self.outputs}

        m.u_prev = _parameter(self.inputs)
        m.reference = _parameter(range(1, horizon + 1), self.outputs, value=means)
        m.has_prev, m.first_move_slack = _parameter(), _parameter(value=np.inf)
        m.disturbance = _parameter(self.steps, range(len(dynamics.measured)))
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
        self.dynamics, self.scales = dynamics, scales
        for name in ("dynamics", "x_seen", *("x", "x0", "offset") * (not same_states)):
            m.del_component(name)
        if not same_states:
            self._add_states()
        self.block = ModelBlock(m, dynamics, scales, formulation)
        if self.shared:
            self.block.fill()
        self.put(excess_share=(self.get("excess_share") > 0) / scales.y)
        if self.has("excess_cost"):
            m.excess_cost.expr = self._excess_cost()

    def put(self, **parameters: Array) -> None:
        """Set Params with one value per channel, making those that are new."""
        self.revision += 1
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

    def settings(self) -> list[Any]:
        """The entries of the Params `SETTINGS`, which a controller reads by position."""
        return [entry for name in SETTINGS for entry in self.model.component(name).values()]

    def weights(self) -> list[Any]:
        """The Params in which the OCP's own quadratic cost is linear."""
        names = ("output_weight", "terminal_weight", "input_weight", "move_weight")
        return [entry for name in names for entry in self.model.component(name).values()]

    def has(self, name: str) -> bool:
        return self.model.component(name) is not None

    def add_cost(self, name: str, expression: Any) -> None:
        self.model.add_component(name, pyo.Expression(expr=expression))
        self.model.cost.expr = self.model.cost.expr + self.model.component(name)

    @property
    def tracked(self) -> Any:
        """Whether each output has a weight."""
        return self.get("output_weight") + self.get("terminal_weight") > 0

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
        def rule(t: int, j: int) -> Any:
            limit = self.model.move_limit[j] + (0 if t else self.model.first_move_slack)
            return -limit, self._move(t, j), limit

        self.model.move_bound = _constraint(rule, self.steps, self.inputs)

    def add_blocks(self, held: Sequence[int]) -> None:
        self.model.hold = _constraint(lambda t, j: self._move(t, j) == 0, held, self.inputs)

    def add_on_off(self, inputs: Sequence[int]) -> None:
        m, self.on_off = self.model, inputs
        m.on = pyo.Var(self.steps, inputs, within=pyo.Binary)
        m.on_off = _constraint(
            lambda t, j: m.u[t, j] == m.u_min[j] + (m.u_max[j] - m.u_min[j]) * m.on[t, j], self.steps, inputs
        )

    def add_output_bounds(self, soft: Sequence[int]) -> None:
        m, self.soft = self.model, soft
        m.excess = pyo.Var(self.costed, soft, bounds=(0, None), initialize=0.0)

        def excess(t: int, i: int) -> Any:
            return m.excess[t, i] if i in soft else 0

        m.y_upper = _constraint(lambda t, i: (None, m.y[t, i] - excess(t, i), m.y_max[i]), self.costed, self.outputs)
        m.y_lower = _constraint(lambda t, i: (m.y_min[i], m.y[t, i] + excess(t, i), None), self.costed, self.outputs)
        self.add_cost("excess_cost", self._excess_cost())

    def add_terminal_bounds(self) -> None:
        m = self.model
        m.terminal_bound = _constraint(
            lambda i: (m.terminal_min[i], m.y[self.horizon, i], m.terminal_max[i]), self.outputs
        )

    def add_terminal_equality(self, outputs: Sequence[int]) -> None:
        self.model.terminal = _constraint(lambda i: self._error(self.horizon, i) == 0, outputs)

    def load(self, x: Array, y: Array, u: Array) -> None:
        """Give the variables of the trajectory, and those inside the dynamics, the values of a simulation."""
        m = self.model
        for component, values in ((m.x, x), (m.y, y), (m.u, u)):
            for variable, value in zip(component.values(), values.ravel().tolist(), strict=True):
                if not variable.fixed:
                    variable.set_value(value, skip_validation=True)
        self.block.load()

    def admissible(self, u: Array, u_prev: Array | None) -> Array:
        """The nearest inputs, step by step, that keep the move limits, the bounds and the on/off levels.

        Where a bound is out of reach of the move limit, the bound wins.
        """
        m, u = self.model, np.array(u, dtype=np.float64)
        limit = self.get("move_limit", np.full(self.dynamics.m, np.inf))
        for t, j in np.ndindex(u.shape):
            variable, before = m.u[t, j], u[t - 1] if t else u_prev
            low, high = (variable.value,) * 2 if variable.fixed else variable.bounds
            low, high = -np.inf if low is None else low, np.inf if high is None else high
            if before is not None and self.has("move_bound") and m.move_bound[t, j].active:
                u[t, j] = min(max(u[t, j], before[j] - limit[j]), before[j] + limit[j])
            u[t, j] = min(max(u[t, j], low), high)
            if j in self.on_off:
                u[t, j] = low if u[t, j] - low <= high - u[t, j] else high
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
        m.x0, m.offset = _parameter(range(n)), _parameter(range(n + self.dynamics.p))
        m.x = pyo.Var(range(self.horizon + 1), range(n))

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

    def _excess_cost(self) -> Any:
        m, exact = self.model, self._cost_size()
        price = {i: m.excess_weight[i] + m.excess_share[i] * exact for i in self.soft}
        return sum(price[i] * sum(m.excess[t, i] for t in self.costed) for i in self.soft)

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

        def rule(t: int, i: int, sign: int) -> Any:
            return sign * terms[t, i][0] * terms[t, i][1] <= size[(t, i) if self.norm == 1 else t]

        self.model.add_component(f"{name}_norm", _constraint(rule, times, channels, (1, -1)))
        self.add_cost(f"{name}_cost", sum(size.values()))

    def _cost_size(self) -> Any:
        """A number far above the pull of the other costs on a scaled output, which makes the penalty exact.

        It follows the weights, and in the 2-norm the size of the signals, with which their pull grows.
        """
        m, scales, power = self.model, self.scales, 2 if self.norm == 2 else 1
        u_share = scales.acting[self.dynamics.moved]
        self.put(y_mean=self.dynamics.model.outputs.mean, y_scale=scales.y)
        self.put(u_scale=scales.u * (u_share > 0), u_share=u_share)
        pull = sum((m.output_weight[i] + m.terminal_weight[i]) * m.y_scale[i] ** power for i in self.outputs)
        pull += sum((m.input_weight[j] + m.move_weight[j]) * m.u_scale[j] ** power for j in self.inputs)
        return _EXCESS_FACTOR * (0.1 + (pull * pyo.sqrt(1 + self._squared_level()) if self.norm == 2 else pull))

    def _squared_level(self) -> Any:
        """How many scales the signals lie from their means. Training says where all but the reference lie."""
        m = self.model
        level = sum(((r - m.y_mean[i]) / m.y_scale[i]) ** 2 for (_, i), r in m.reference.items()) / len(m.reference)
        if self.dynamics.fitted:
            return level
        self.put(x_seen=self.scales.seen, v_share=self.scales.acting[self.dynamics.measured])
        level += sum((m.x_seen[k] * x) ** 2 for k, x in m.x0.items())
        level += sum((m.u_prev[j] ** 2 + m.input_target[j] ** 2) * m.u_share[j] ** 2 for j in self.inputs)
        level += sum((v * m.v_share[k]) ** 2 for (_, k), v in m.disturbance.items()) / self.horizon
        # A bound says how large a signal is only if it keeps the signal away from zero.
        sides = [(m.y_min[i], -m.y_max[i], 1 / m.y_scale[i]) for i in self.outputs]
        sides += [(m.u_min[j], -m.u_max[j], m.u_share[j]) for j in self.inputs]
        return NPV_MaxExpression([level, *((NPV_MaxExpression([0, a, b]) * share) ** 2 for a, b, share in sides)])


def _parameter(*index: Iterable[int], value: Any = 0.0) -> Any:
    return pyo.Param(*index, initialize=value, mutable=True, within=pyo.Reals)


def _input_bounds(m: Any, _: int, j: int) -> tuple[Any, Any]:
    return m.u_min[j], m.u_max[j]


def _constraint(rule: Callable[..., Any], *sets: Sequence[int]) -> Any:
    """Pyomo would keep the rule, and a local function cannot be pickled."""
    return pyo.Constraint(*sets, rule={index if sets[1:] else index[0]: rule(*index) for index in product(*sets)})
