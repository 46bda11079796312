"""The size of each variable and row of a problem, so that no solver sees the user's units.

The sizes are fitted to the coefficients, constants and bounds. A change of units shifts the fit by just that change, so
the scaled problem stays the same.
"""

import numpy as np

from mpcc_hybrid.mpcc.problem.instance import Instance, Scales
from mpcc_hybrid.mpcc.problem.size_fit import DEMAND, FAINT, LIMIT, RANGE, TERM, VALUE, SizeFit
from mpcc_hybrid.signals.arrays import Array

_SIGNIFICANT = 1e-3  # of the largest entry of an answer
_PROBE = 0.1
ROUNDING = 1e-13
"""A number that is this small beside another may be a rounding error."""


def scaled(model: Instance, x: Array, found: Scales | None = None, most: Array | float = np.inf) -> Instance:
    """The problem scaled for a solve from x. No variable's size is above `most`.

    `found` are the scales of an earlier solve that ended at x. With them, the entries of x count as sizes too.
    """
    functions, integer = model.functions, model.problem.integer
    x = model.point(np.clip(np.where(np.isfinite(x), x, 0.0), model.lbx, model.ubx)).x
    x = np.where(np.isfinite(x), x, 0.0)
    variables, objective = np.arange(len(x)), len(x) + len(model.lower)
    fit = SizeFit(len(x), objective + 1)

    _add_constraints(fit, model, x)
    fit.add(VALUE, 1.0 * integer, fit.one, variables)

    at = x * (functions.degree > 2)
    gradient, curvature = model.gradient(at), model.diagonal(at)
    fit.add(TERM, curvature, variables, objective, power=2.0)
    fit.add(TERM, gradient * (curvature == 0), variables, objective)
    fit.add(DEMAND, gradient * (curvature != 0), variables, objective)  # as (x - a)^2 draws x to a

    if found:
        relative = abs(x) / found.x
        fit.add(VALUE, x * (relative >= min(1.0, _SIGNIFICANT * relative.max())), fit.one, variables)
    elif functions.degree > 2 or functions.nonlinear.any():  # Then the slopes hold only near the start.
        fit.add(DEMAND, x, fit.one, variables)
    return with_sizes(model, np.minimum(fit.sizes(), most), x)


def with_sizes(model: Instance, sizes: Array, x: Array, objective: float | None = None) -> Instance:
    """The problem with these sizes of the variables, and those of the rows and the objective that follow near x."""
    sizes = np.where(model.problem.integer, 1.0, sizes)
    partly = model.scaled(Scales(sizes, model.scales.c, 1.0))
    return model.scaled(Scales(sizes, row_sizes(partly, x / sizes), objective or _objective_size(partly, x / sizes)))


def _add_constraints(fit: SizeFit, model: Instance, x: Array) -> None:
    """The terms of the rows, and the bounds of the variables and of the rows."""
    rows, columns = model.functions.entries
    slopes, lower, upper = linearised(model, x)
    rows_at, slopes = len(x) + rows, np.where(np.isfinite(slopes), abs(slopes), 0.0)
    steepest = np.zeros(len(x) + len(lower))
    np.maximum.at(steepest, np.append(columns, rows_at), np.tile(slopes, 2))
    faint = slopes < ROUNDING * np.maximum(steepest[rows_at], steepest[columns])
    # The M of a switch, as in x <= M b, is a bound on the other terms.
    whole = model.problem.integer[columns]
    switch = whole & ((lower < upper) & (np.bincount(rows, ~(whole | faint), len(lower)) > 0))[rows]
    fit.add(TERM, slopes * ~(switch | faint), columns, rows_at)
    fit.add(FAINT, slopes * (faint & ~switch), columns, rows_at)
    fit.add(LIMIT, (switch & ~faint) / slopes, rows_at, columns)

    low, high, bounded = np.append(model.lbx, lower), np.append(model.ubx, upper), np.arange(len(steepest))
    ends, least = abs(np.array([low, high])), abs(np.clip(0.0, low, high))
    widest = np.where(np.isfinite(ends), ends, 0.0).max(axis=0)
    boxed = np.isfinite(ends).all(axis=0) & (bounded < len(x))
    rounding = ROUNDING * np.where(bounded < len(x), 1.0, steepest)
    fit.add(DEMAND, least * (least >= rounding), fit.one, bounded)
    fit.add(FAINT, least * (least < rounding), fit.one, bounded)
    fit.add(RANGE, boxed / widest, bounded, fit.one)
    fit.add(LIMIT, (~boxed & (widest > np.maximum(least, rounding))) / widest, bounded, fit.one)


def linearised(instance: Instance, x: Array) -> tuple[Array, Array, Array]:
    """The nonzeros of the Jacobian J at x, and the bounds on J x that the rows come to."""
    functions = instance.functions
    rows, columns = functions.entries
    slopes, offset = instance.slopes(x), instance.offsets
    if functions.nonlinear.any():
        terms = slopes * x[columns]
        tangent = instance.values(x)[1] - np.bincount(rows, terms, len(offset))
        tangent[abs(tangent) < 1e-12 * np.bincount(rows, abs(terms), len(offset))] = 0.0
        offset = np.where(functions.nonlinear, tangent, offset)
    return slopes, instance.lower - offset, instance.upper - offset


def row_sizes(instance: Instance, x: Array) -> Array:
    """Each row's largest slope near x. Integers count only where they are alone, since they are exact in the end."""
    functions = instance.functions
    rows, columns = functions.entries
    whole, slopes = instance.problem.integer[columns].astype(int), []
    for near in instance.around(x, _PROBE) if functions.nonlinear.any() else [x]:
        entries = np.nan_to_num(abs(instance.slopes(near)), posinf=0.0)
        largest = np.zeros((2, len(instance.lower)))
        np.maximum.at(largest, (whole, rows), entries)
        slopes.append(np.where(largest[0] > ROUNDING * largest[1], *largest))
    sizes = _middle(np.array(slopes))
    nearest = np.minimum(abs(instance.lower), abs(instance.upper))  # for a row without variables
    return np.where(sizes > 1e-150, sizes, np.where((nearest > 0) & (nearest < np.inf), nearest, 1.0))


def objective_terms(instance: Instance, x: Array) -> Array:
    """What a step of one size from x does to the objective, for each variable."""
    degree = instance.functions.degree
    if degree <= 2:
        return np.maximum(abs(instance.gradient(x)), abs(instance.diagonal()))
    slopes = abs(np.array([instance.gradient(near) for near in instance.around(x, _PROBE)]))
    return _middle(np.where(np.isfinite(slopes), slopes, 0.0))


def _objective_size(instance: Instance, x: Array) -> float:
    """The geometric mean of the objective's terms, so that one heavy penalty hides no other term."""
    terms = objective_terms(instance, x * (instance.functions.degree > 2))
    terms = terms[np.isfinite(terms) & (terms > 1e-150)]
    return float(np.exp(np.log(np.maximum(terms, 1e-6 * terms.max())).mean())) if len(terms) else 1.0


def _middle(slopes: Array) -> Array:
    """The median of slopes at a few points, which ignores both a chance zero and an exponential's steep end."""
    ordered = np.sort(slopes, axis=0)
    return np.where(ordered[len(ordered) // 2] > 0, ordered[len(ordered) // 2], ordered[-1])
