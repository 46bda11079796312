"""A convex lower-level problem as its KKT conditions."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyomo.core as pyo
from pyomo.common.collections import ComponentMap, ComponentSet
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData
from pyomo.core.expr import identify_variables, replace_expressions
from pyomo.core.expr.calculus.derivatives import Modes, differentiate
from pyomo.mpec import Complementarity, complements

from mpcc_hybrid.mpcc.ldl import Ldl
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.instance import Instance
from mpcc_hybrid.mpcc.problem.reading import INFINITE, read_problem
from mpcc_hybrid.signals.arrays import as_positive

_SAMPLES = 8  # random points inside the bounds, and as many corners, at which convexity is tested


def add_kkt(
    follower: BlockData, variables: pyo.Var | VarData | Iterable[pyo.Var | VarData], *, bound: float | None = None
) -> BlockData:
    """Replace the convex lower level of a bilevel problem by its KKT conditions, in a new block `follower.kkt`.

    The follower's Objective and inequalities are deactivated. Its equalities stay.

    Args:
        follower: A Block with one Objective and any Constraints. They may use the leader's Vars too.
        variables: The Vars that the follower chooses: one, indexed or not, or several. Their bounds are its own.
        bound: A limit on the size of every multiplier, for solvers that need a big-M. It cuts off any larger one.

    Returns:
        The new block. Its Vars `lower`, `upper` and `equal` are the multipliers, indexed by the name of a Constraint
            or Var, and `pairs` and `stationarity` are the conditions. `dual[c]` is the follower's shadow price of a
            Constraint or a Var c. For a linear follower, the Expression `dual_objective` equals its objective at
            every solution, and `strong_duality` is that equation, for use in a Constraint.

    Raises:
        ValueError: If the follower has integers, is not smooth, is found not to be convex, or is unbounded in a
            variable that nothing constrains. The model is then unchanged.
    """
    own = _chosen(variables)
    most = None if bound is None else as_positive(bound, "bound")
    objective, rows = _checked(follower, own)
    sense, mine = int(objective.sense), ComponentSet(own)
    stated = [(row, *row.to_bounded_expression()) for row in rows] + [(y, y.lower, y, y.upper) for y in own]
    slopes = [_slopes(body, mine) for _, _, body, _ in stated]
    kkt = pyo.Block(concrete=True)
    kkt.lower, kkt.upper = (pyo.Var(pyo.Any, dense=False, bounds=(0, most), initialize=0.0) for _ in range(2))
    kkt.equal = pyo.Var(pyo.Any, dense=False, bounds=(most and -most, most), initialize=0.0)
    kkt.dual, pairs, at_zero = ComponentMap(), {}, {id(y): 0.0 for y in own}
    gradient = _slopes(objective.expr, mine)
    linear = _is_affine(gradient, mine) and all(_is_affine(each, mine) for each in slopes)
    terms = ComponentMap((y, [gradient.get(y, 0.0)]) for y in own)
    dual_objective = [replace_expressions(objective.expr, at_zero)] if linear else []
    replaced = [objective]
    for (component, lower, body, upper), slope in zip(stated, slopes, strict=True):
        if not slope:  # It constrains the leader alone.
            continue
        name, sides = component.getname(fully_qualified=True), []
        if component.ctype is pyo.Constraint and component.equality:
            sides.append((kkt.equal[name], upper))
        else:
            if _is_bound(lower):
                pairs[name, "lower"] = complements(kkt.lower[name] >= 0, body >= lower)
                sides.append((sense * kkt.lower[name], lower))
            if _is_bound(upper):
                pairs[name, "upper"] = complements(kkt.upper[name] >= 0, body <= upper)
                sides.append((-sense * kkt.upper[name], upper))
            if component.ctype is pyo.Constraint:
                replaced.append(component)
        kkt.dual[component] = dual = sum(multiplier for multiplier, _ in sides)
        for y, derivative in slope.items():
            terms[y].append(-derivative * dual)
        if linear:
            rest = replace_expressions(body, at_zero)
            dual_objective += [multiplier * (limit - rest) for multiplier, limit in sides]
    stationary = {}
    for y in own:
        if not pyo.is_constant(total := sum(terms[y])):
            stationary[y.name] = total, 0.0
        elif pyo.value(total):
            raise ValueError(f"The follower's problem is unbounded: {y.name} has a cost, and no bound or constraint.")
    kkt.stationarity = pyo.Constraint(list(stationary), rule=stationary)
    kkt.pairs = Complementarity(list(pairs))
    for index, pair in pairs.items():
        kkt.pairs.add(index, pair)
    if linear:
        kkt.dual_objective = pyo.Expression(expr=sum(dual_objective))
        kkt.strong_duality = objective.expr == kkt.dual_objective
    for component in replaced:
        component.deactivate()
    follower.kkt = kkt
    return kkt


def _chosen(variables: Any) -> list[Any]:
    """The free Vars, each once."""
    found = ComponentSet()
    for each in [variables] if hasattr(variables, "ctype") or not isinstance(variables, Iterable) else variables:
        if getattr(each, "ctype", None) is not pyo.Var:
            raise TypeError(f"variables must be Vars, not {each!r}.")
        found.update(y for y in (each.values() if each.is_indexed() else [each]) if not y.fixed)
    if not found:
        raise ValueError("The follower needs at least one variable that is not fixed.")
    return list(found)


def _is_bound(limit: Any) -> bool:
    return limit is not None and not (pyo.is_constant(limit) and abs(pyo.value(limit)) >= INFINITE)


def _slopes(expression: Any, mine: ComponentSet) -> ComponentMap:
    """The derivative by each of the follower's variables that an expression has."""
    used = [y for y in identify_variables(expression) if y in mine]
    return ComponentMap(
        zip(used, differentiate(expression, wrt_list=used, mode=Modes.reverse_symbolic) if used else [], strict=True)
    )


def _is_affine(slopes: ComponentMap, mine: ComponentSet) -> bool:
    return not any(y in mine for slope in slopes.values() for y in identify_variables(slope))


def _checked(follower: Any, own: list[Any]) -> tuple[Any, list[Any]]:
    """The follower's objective and constraints, if its KKT conditions are those of its optimum."""
    if getattr(follower, "kkt", None) is not None:
        raise ValueError(f"{follower.name} has a component named kkt already.")
    problem = read_problem(follower, variables=own)
    if problem.objective is None:
        raise ValueError(f"{follower.name} has no active Objective.")
    if problem.integer[: len(own)].any():
        raise ValueError(f"{own[int(problem.integer.argmax())].name} is an integer, so it has no KKT conditions.")
    if odd := [*problem.pairs, *problem.jumps, *(row for row in problem.rows if row.ctype is not pyo.Constraint)]:
        raise ValueError(f"{odd[0].name} is not smooth. State an abs or a max by a variable and inequalities.")
    with np.errstate(all="ignore"):
        if (culprit := _not_convex(Instance(Functions(problem)), len(own))) is not None:
            raise ValueError(f"The follower's problem is not convex in its variables, because of {culprit.name}.")
    return problem.objective, problem.rows


def _not_convex(instance: Instance, count: int) -> Any:
    """The objective or a constraint whose Hessian has the wrong sign at one of the sampled points, if there is one.

    The test is exact for a quadratic whose Hessian does not depend on the leader's variables.
    """
    problem, functions, rng = instance.problem, instance.functions, np.random.default_rng(0)
    first, second = functions.lagrangian.entries
    inside = second < count
    first, second, start = first[inside], second[inside], np.clip(problem.variable_values(), *instance.columns)
    if not len(first):
        return None
    system, spread = Ldl(count, first, second), np.maximum(abs(start), 1.0)
    low = np.where(np.isfinite(instance.lbx), instance.lbx, start - spread)
    high = np.where(np.isfinite(instance.ubx), instance.ubx, start + spread)
    signs = [(None, 1.0)] + [
        (row, sign)
        for row in np.flatnonzero(functions.nonlinear).tolist()
        for sign, limit in ((1.0, instance.upper[row]), (-1.0, instance.lower[row]))
        if np.isfinite(limit)
    ]
    inner = rng.uniform(low, high, (_SAMPLES, len(start)))
    # A Hessian that is monotone in a variable changes its sign at a bound first.
    for x in [*inner, low, high, *np.where(inner < (low + high) / 2, low, high)]:
        for row, sign in signs:
            weights = sign * (np.arange(len(instance.lower)) == row)
            hessian = instance.lagrangian(x, float(row is None), weights)[inside]
            if np.isfinite(hessian).all() and hessian.any():
                system.factor(1e-9 * np.bincount(first, abs(hessian) * (first == second), count) + 1e-100, hessian)
                if system.negatives():
                    return problem.objective if row is None else problem.rows[row]
    return None
