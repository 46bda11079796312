"""A convex lower-level problem as its KKT conditions."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyomo.core as pyo
from pyomo.common.collections import ComponentMap, ComponentSet
from pyomo.core.expr import identify_variables, replace_expressions
from pyomo.core.expr.calculus.derivatives import Modes, differentiate
from pyomo.mpec import Complementarity, complements

from mpcc_hybrid.mpcc.ldl import Ldl
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.instance import Instance
from mpcc_hybrid.mpcc.problem.reading import INFINITE, read_problem
from mpcc_hybrid.signals.arrays import as_positive

_SAMPLES = 8


def add_kkt(follower: Any, variables: Any, *, bound: float | None = None) -> Any:
    """Replace a block's optimisation problem by its KKT conditions, in a new block `follower.kkt`, which is returned.

    The follower's Objective and inequalities are deactivated. Its equalities stay.

    Args:
        follower: A Block with one Objective and any Constraints. They may use the leader's Vars too.
        variables: The Vars that the follower chooses: one, indexed or not, or several. Their bounds are its own.
        bound: A limit on the size of every multiplier, for solvers that need a big-M. It cuts off any larger one.

    Returns:
        A block with the Vars `lower` and `upper` (at least 0) and `equal`, indexed by the names of the constraints and
        Vars, with the `pairs` and the `stationarity` rows. `dual[c]` is the derivative of the follower's optimum by
        the active bound of a Constraint or a Var c: a price. For a linear follower, the Expression `dual_objective`
        equals its objective at every solution, and `strong_duality` is that equation, for use in a Constraint.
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
    for (component, lower, body, upper), slope in zip(stated, slopes, strict=True):
        if not slope:  # It binds the leader alone.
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
                component.deactivate()
        kkt.dual[component] = dual = sum(multiplier for multiplier, _ in sides)
        for y, derivative in slope.items():
            terms[y].append(-derivative * dual)
        if linear:
            rest = replace_expressions(body, at_zero)
            dual_objective += [multiplier * (limit - rest) for multiplier, limit in sides]
    stationary = {y.name: (sum(terms[y]), 0.0) for y in own}
    kkt.stationarity = pyo.Constraint(list(stationary), rule=stationary)
    kkt.pairs = Complementarity(list(pairs))
    for index, pair in pairs.items():
        kkt.pairs.add(index, pair)
    if linear:
        kkt.dual_objective = pyo.Expression(expr=sum(dual_objective))
        kkt.strong_duality = objective.expr == kkt.dual_objective
    objective.deactivate()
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
    """The objective or a constraint that bends the wrong way at one of a few points within the bounds, if any does.

    For a quadratic whose curvature the leader does not set, that is a proof either way.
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
    for x in rng.uniform(low, high, (_SAMPLES, len(start))):
        for row, sign in signs:
            weights = sign * (np.arange(len(instance.lower)) == row)
            hessian = instance.lagrangian(x, float(row is None), weights)[inside]
            if np.isfinite(hessian).all() and hessian.any():
                system.factor(1e-9 * np.bincount(first, abs(hessian) * (first == second), count) + 1e-100, hessian)
                if system.negatives():
                    return problem.objective if row is None else problem.rows[row]
    return None
