"""The costs and the constraints that the options of a `Statement` stand for."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import pyomo.core as pyo

from mpcc_hybrid.control.problem.parts import constraint, restate
from mpcc_hybrid.control.problem.penalty import excess_cost


def state_anew(statement: Any) -> None:
    """Each part whose form is not the one in which it was last stated."""
    scheduled, has_y = statement.schedules.keys(), statement.has("y_min")
    states = statement.bounded_states
    parts: dict[Callable[[Any], None], Any] = {
        _state_costs: (statement.priced, sorted(statement.cross)),
        _state_input_bounds: "u_min" in scheduled,
        _state_move_limits: statement.has("move_limit"),
        _state_output_bounds: has_y and [("y_min" in scheduled)],
        _state_state_bounds: states and ("x_min" in scheduled, states),
        _state_excess_cost: (has_y or states) and (has_y, states, sorted(scheduled)),
        _state_terminal_bounds: statement.has("terminal_min"),
    }
    for state, form in parts.items():
        if form and form != statement.stated.get(state.__name__):
            state(statement)
            statement.stated[state.__name__] = form


def _state_costs(statement: Any) -> None:
    m, last = statement.model, [statement.horizon]
    _add_norm(statement, "tracking", "output", statement.costed, statement.error)
    _add_norm(statement, "input", "input", statement.steps, lambda t, j: m.u[t, j] - m.input_target[j])
    _add_norm(statement, "move", "move", statement.steps, statement.move)
    _add_norm(statement, "terminal", "terminal", last, statement.error)
    if statement.priced:
        statement.add_cost("price_cost", sum(price * m.u[index] for index, price in m.price_at.items()))


def _state_input_bounds(statement: Any) -> None:
    m = statement.model
    for (t, j), variable in m.u.items():  # A bound that the user has set on one of them stays.
        variable.lower = m.u_min_at[t, j] if variable._lb is m.u_min[j] else variable._lb
        variable.upper = m.u_max_at[t, j] if variable._ub is m.u_max[j] else variable._ub


def _state_move_limits(statement: Any) -> None:
    def rule(t: int, j: int) -> Any:
        limit = statement.model.move_limit[j] + (0 if t else statement.model.first_move_slack)
        return -limit, statement.move(t, j), limit

    statement.model.move_bound = constraint(rule, statement.steps, statement.inputs)


def _state_output_bounds(statement: Any) -> None:
    if not statement.has("excess"):
        statement.model.excess = pyo.Var(statement.costed, statement.soft, bounds=(0, None), initialize=0.0)
    _add_band(statement, "y", statement.model.excess, statement.costed, statement.outputs)


def _state_state_bounds(statement: Any) -> None:
    m, times = statement.model, range(1, statement.horizon + 1)
    for name in ("x_excess", "x_upper", "x_lower"):
        m.del_component(name)
    m.x_excess = pyo.Var(times, statement.bounded_states, bounds=(0, None), initialize=0.0)
    _add_band(statement, "x", m.x_excess, times, statement.bounded_states)


def _add_band(statement: Any, kind: str, excess: Any, times: Sequence[int], channels: Sequence[int]) -> None:
    signal = statement.model.component(kind)

    def side(t: int, i: int, sign: int) -> tuple[Any, Any]:
        limit = statement.limit(f"{kind}_{'max' if sign > 0 else 'min'}", max(t - 1, 0), i)
        return (signal[t, i] - sign * excess[t, i] if (t, i) in excess else signal[t, i]), limit

    restate(statement.model, f"{kind}_upper", lambda t, i: (None, *side(t, i, 1)), times, channels)
    restate(statement.model, f"{kind}_lower", lambda t, i: (*side(t, i, -1)[::-1], None), times, channels)


def _state_excess_cost(statement: Any) -> None:
    statement.add_cost("excess_cost", excess_cost(statement))


def _state_terminal_bounds(statement: Any) -> None:
    m = statement.model
    m.terminal_bound = constraint(
        lambda i: (m.terminal_min[i], m.y[statement.horizon, i], m.terminal_max[i]), statement.outputs
    )


def _add_norm(statement: Any, name: str, kind: str, times: Sequence[int], error: Callable[[int, int], Any]) -> None:
    """Add the cost of `error(t, channel)` under those weights. In the 1-norm and inf-norm that takes variables."""
    m, channels = statement.model, statement.inputs if kind in ("input", "move") else statement.outputs
    weights, errors = [statement.weight(kind, i) for i in channels], {k: error(*k) for k in product(times, channels)}
    counts = {t: m.has_prev if kind == "move" and not t else 1 for t in times}
    if statement.norm == 2:
        terms = [weights[i] * counts[t] * each**2 for (t, i), each in errors.items()]
        for (i, k), cross in m.component(f"{kind}_cross").items() if kind in statement.cross else ():
            terms += [2 * cross * counts[t] * errors[t, i] * errors[t, k] for t in times]
        statement.add_cost(f"{name}_cost", sum(terms))
        return
    if (size := m.component(f"{name}_size")) is None:
        size = pyo.Var(*((times, channels) if statement.norm == 1 else (times,)), bounds=(0, None), initialize=0.0)
        m.add_component(f"{name}_size", size)

    def rule(t: int, i: int, sign: int) -> Any:
        return sign * (weights[i] * counts[t]) * errors[t, i] <= size[(t, i) if statement.norm == 1 else t]

    restate(m, f"{name}_norm", rule, times, channels, (1, -1))
    statement.add_cost(f"{name}_cost", sum(size.values()))
