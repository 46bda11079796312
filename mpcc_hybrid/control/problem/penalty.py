"""The cost of exceeding soft bounds. By default it is an exact penalty, which follows the other costs."""

from typing import Any

import pyomo.core as pyo
from pyomo.core.expr.numeric_expr import NPV_MaxExpression

from mpcc_hybrid.control.problem.options import INFINITE

_EXCESS_FACTOR = 1e4


def excess_cost(statement: Any) -> Any:
    m, exact = statement.model, _cost_size(statement)
    price = {i: m.excess_weight[i] + m.excess_share[i] * exact for i in statement.soft}
    cost = sum(price[i] * sum(m.excess[t, i] for t in statement.costed) for i in price)
    if statement.bounded_states:
        statement.put(x_scale=statement.scales.x)
    for i in statement.bounded_states:
        weight = pyo.Expr_if(m.x_excess_weight[i] >= INFINITE, exact / m.x_scale[i], m.x_excess_weight[i])
        cost += weight * sum(m.x_excess[t + 1, i] for t in statement.steps)
    return cost


def _cost_size(statement: Any) -> Any:
    """A number far above the slope of the other costs in a scaled output, which makes the penalty exact.

    It follows the weights and the prices, and in the 2-norm the size of the signals, with which that slope grows.
    """
    m, scales, squared, weight = statement.model, statement.scales, statement.norm == 2, statement.weight
    u_share, power = scales.acting[statement.dynamics.moved], 2 if squared else 1
    statement.put(y_mean=statement.dynamics.model.outputs.mean, y_scale=scales.y)
    statement.put(u_scale=scales.u * (u_share > 0), u_share=u_share)
    pull = sum((weight("output", i) + weight("terminal", i)) * m.y_scale[i] ** power for i in statement.outputs)
    pull += sum((weight("input", j) + weight("move", j)) * m.u_scale[j] ** power for j in statement.inputs)
    pull *= pyo.sqrt(1 + _squared_level(statement)) if squared else 1
    if statement.priced:
        pull += sum(abs(price) * m.u_scale[j] for (_, j), price in m.price_at.items()) / statement.horizon
    return _EXCESS_FACTOR * (0.1 + pull)


def _squared_level(statement: Any) -> Any:
    """How many scales the signals lie from their means. Training says where all but the reference lie."""
    m, scales, limit = statement.model, statement.scales, statement.limit
    level = sum(((r - m.y_mean[i]) / m.y_scale[i]) ** 2 for (_, i), r in m.reference.items()) / len(m.reference)
    if statement.dynamics.fitted:
        return level
    statement.put(x_seen=scales.seen, v_share=scales.acting[statement.dynamics.measured])
    level += sum((m.x_seen[k] * x) ** 2 for k, x in m.x0.items())
    level += sum((m.u_prev[j] ** 2 + m.input_target[j] ** 2) * m.u_share[j] ** 2 for j in statement.inputs)
    level += sum((v * m.v_share[k]) ** 2 for (_, k), v in m.disturbance.items()) / statement.horizon
    # A bound says how large a signal is only if it keeps the signal away from zero.
    shares = [("y", i, 1 / m.y_scale[i]) for i in statement.outputs if statement.has("y_min")]
    shares += [("x", i, 1 / float(scales.x[i])) for i in statement.bounded_states]
    shares += [("u", j, m.u_share[j]) for j in statement.inputs]
    levels = [level]
    for kind, k, share in shares:
        steps = statement.steps if f"{kind}_min" in statement.schedules else [0]
        sides = [side for t in steps for side in (limit(f"{kind}_min", t, k), -limit(f"{kind}_max", t, k))]
        levels.append((NPV_MaxExpression([0, *sides]) * share) ** 2)
    return NPV_MaxExpression(levels)
