"""Solve with the sizes that the data suggest, and again with others if the answer shows them to be wrong."""

from dataclasses import replace

import numpy as np

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.problem.instance import FEASIBILITY, Answer, Instance, Point, Run
from mpcc_hybrid.mpcc.problem.scaling import ROUNDING, linearised, objective_terms, row_sizes, scaled, with_sizes
from mpcc_hybrid.mpcc.result import BackendError, Status
from mpcc_hybrid.signals.arrays import Array

FAR = 1e6
"""A scaled value that counts as huge. An interior-point method drifts less far along a ray of solutions."""
_SMALL = 1e-2
_UNSEEN = 1e-4  # A relative error above this matters, and a scaled term below it is lost in the tolerances.
_FINEST = 1e-9  # The least size of a variable, relative to its value. Rounding then stays within the tolerance.
_TIGHTENINGS = 3


def solve_scaled(run: Run, model: Instance, instance: Instance, x: Array, budget: Budget) -> tuple[Instance, Answer]:
    """The answer from the start x, and the scaled problem that it refers to. `instance` has the first sizes."""
    iterations = 0
    methods: list[str] = []

    def solved(instance: Instance, start: Array) -> Answer:
        nonlocal iterations
        try:
            answer = run(instance, start / instance.scales.x, budget)
        except BackendError as error:
            return Answer(Status.FAILED, message=str(error))
        iterations += answer.details.get("iterations", 0)
        methods.extend(filter(None, [answer.details.get("method")]))
        return answer

    answer = solved(instance, x)
    if (far := _far_point(instance, answer)) is not None:
        larger = scaled(model, instance.unscaled(far), instance.scales)
        again = solved(larger, x)
        # Larger sizes are looser tolerances, which must not be what made the problem feasible.
        point = again.point and instance.point(larger.unscaled(again.point.x) / instance.scales.x)
        if again.status is Status.CONVERGED and point and instance.holds_roughly(point):
            instance, answer = larger, again
    elif answer.status is Status.CONVERGED and (point := answer.point) and (drifted := _drifted(point)).any():
        again = solved(instance, np.where(drifted, x, instance.unscaled(point.x)))
        closer = again.status is Status.CONVERGED and again.point and again.point.residual < point.residual
        if closer and again.point and again.point.f <= point.f + FEASIBILITY * max(abs(point.f), 1.0):
            answer = again
    doubted = True
    for _ in range(_TIGHTENINGS):
        if not (answer.point and answer.feasible):
            break
        x, smaller = instance.unscaled(answer.point.x), _tightened(model, instance, answer.point)
        if smaller is None:
            # A far start or wide bounds may have set the sizes. Try smaller ones, but keep this point if that fails.
            loose = instance.functions.degree > 2 or instance.scales.x.max(initial=0.0) > 1 / _SMALL
            if not (loose and 0 < abs(answer.point.x).max(initial=0.0) < _SMALL):
                break
            doubted, smaller = False, scaled(model, x, instance.scales, most=instance.scales.x)
        again = solved(smaller, x)
        if again.status is not Status.CONVERGED and not doubted:
            break
        if again.status is not Status.CONVERGED and (point := smaller.point(x / smaller.scales.x)).feasible:
            # The point is still feasible. Keep it and its proof, unless the new solve found a better one.
            margin = _UNSEEN * max(abs(point.f), 1.0)
            if not (again.point and again.feasible and again.point.f < point.f - margin):
                break
        moved = (
            smaller.point(instance.unscaled(other.point.x) / smaller.scales.x) for other in answer.others if other.point
        )
        others = [
            replace(other, point=point, duals=None)
            for other, point in zip(answer.others, moved, strict=True)
            if point.feasible
        ]
        instance, answer = smaller, replace(again, others=others or again.others)
    totals = {"iterations": iterations, "method": methods[0] if methods and answer.feasible else ""}
    return instance, replace(answer, details=answer.details | totals)


def _far_point(instance: Instance, answer: Answer) -> Array | None:
    """For a solve that went wrong: a scaled point, if there is one, that suggests far larger sizes."""
    if answer.status in (Status.CONVERGED, Status.TIME_LIMIT):
        return None
    if answer.point and FAR < abs(answer.point.x).max(initial=0.0) < np.inf:
        return answer.point.x
    if answer.status in (Status.ITERATION_LIMIT, Status.INVALID_NUMBER):
        return None
    low, high = (np.where(np.isfinite(bound), bound, 0.0) for bound in instance.columns)
    ends = np.where(abs(low) > abs(high), low, high)
    return ends if abs(ends).max(initial=0.0) > FAR else None


def _drifted(point: Point) -> np.ndarray:
    """The variables that went so far along a ray of solutions that their rounding spoils the point."""
    return (abs(point.x) > FAR) & (point.residual > _FINEST)


def _tightened(model: Instance, instance: Instance, point: Point) -> Instance | None:
    """The problem with smaller sizes, if the tolerances hide something that matters at this feasible point."""
    x, sizes = instance.unscaled(point.x), instance.scales.x
    slopes, lower, upper = linearised(instance, point.x)
    if _has_shrunk(instance, point, np.append(lower, upper)):
        return scaled(model, x, instance.scales, most=sizes)
    for_objective, unit = _for_the_objective(instance, point)
    factors = np.minimum(_for_the_rows(instance, point, slopes, lower, upper), for_objective)
    constants = abs(np.concatenate([lower, upper, *instance.columns]))
    hidden = constants[(constants > ROUNDING) & (constants < FEASIBILITY)]
    if len(hidden) and 0 < abs(point.f) < FEASIBILITY:  # The objective and some data are all below the tolerance.
        factors = np.minimum(factors, np.where(abs(point.x) < FEASIBILITY, FEASIBILITY, 1.0))
    factors = np.where(instance.problem.integer, 1.0, np.clip(factors, _FINEST * abs(point.x), 1.0))
    if unit == 1 and factors.min(initial=1.0) > 0.1:
        return None
    return with_sizes(model, sizes * factors, x, unit * instance.scales.f if unit < 1 else None)


def _has_shrunk(instance: Instance, point: Point, constants: Array) -> bool:
    """Whether the point, or the gradient of an active nonlinear row, is far smaller than its size."""
    functions = instance.functions
    if functions.nonlinear.any():
        flat = functions.nonlinear & (row_sizes(instance, point.x) < _SMALL)
        if (flat & (np.maximum(instance.lower - point.c, point.c - instance.upper) > -_SMALL)).any():
            return True
    if not 0 < (largest := abs(point.x).max(initial=0.0)) < _SMALL:
        return False
    # An answer near zero is no sign of anything, unless the data are as small.
    targets = [instance.gradient(0 * point.x) / instance.diagonal()] if functions.degree == 2 else []
    constants = abs(np.concatenate([constants, *instance.columns, *targets]))
    return bool(((constants > ROUNDING) & (constants < min(_SMALL, max(largest, FEASIBILITY) / _SMALL))).any())


def _for_the_rows(instance: Instance, point: Point, slopes: Array, lower: Array, upper: Array) -> Array:
    """Factors for the sizes of the variables, where large terms cancel, as in x - y >= 1 with both near 1e9.

    Such a row looks active, although its distance from the bound is large compared with its constant or smallest term.
    """
    rows, columns = instance.functions.entries
    below, above = abs(point.c - instance.lower), abs(point.c - instance.upper)
    distance, constant = np.minimum(below, above), abs(np.where(below < above, lower, upper))
    datum = abs(instance.offsets - np.where(below < above, instance.lower, instance.upper))
    excess = np.maximum(instance.lower - point.c, point.c - instance.upper)
    # Linearising a product such as x y = 0 gives a constant that is not in the data, and vanishes with the error.
    constant[(datum == 0) & instance.functions.nonlinear] = 0.0
    terms = np.bincount(rows, abs(slopes * point.x[columns]), len(distance))
    rounding = ROUNDING * np.maximum(terms, 1.0)
    least = np.where(constant > rounding, constant, np.inf)
    violated = excess > _SMALL * FEASIBILITY
    np.minimum.at(least, rows, np.where(violated[rows] & (abs(slopes) > rounding[rows]), abs(slopes), np.inf))
    cancels = (distance <= FEASIBILITY) & (distance > np.maximum(_UNSEEN * least, rounding)) & (least < _SMALL * terms)
    # A variable that rests at zero, with a size from a wide bound, can put all the rest of a row below the tolerance.
    hidden = (datum > ROUNDING) & (excess > _SMALL * datum) & (terms < _UNSEEN)
    least, cancels = np.where(hidden, np.maximum(datum, terms), least), cancels | hidden
    factors = np.ones(len(point.x))
    np.minimum.at(factors, columns, np.where(cancels[rows], least[rows] / abs(slopes), 1.0))
    return factors


def _for_the_objective(instance: Instance, point: Point) -> tuple[Array, float]:
    """Factors for the sizes of the variables and the objective, where large terms vanish and small ones decide."""
    functions, unchanged = instance.functions, (np.ones(len(point.x)), 1.0)
    if abs(point.f) > _SMALL or functions.degree == 0:
        return unchanged
    terms = objective_terms(instance, point.x)
    curvature = abs(instance.diagonal(point.x))
    if functions.degree == 2:  # (x - a)^2 is small too, if both x and a are far below the size of x.
        target = abs(instance.gradient(0 * point.x)) / curvature
        reach = np.maximum(abs(point.x), target)
        terms = np.where((target > ROUNDING) & (reach < _UNSEEN), curvature * reach**2, terms)
    light = terms[(terms > max(_UNSEEN * abs(point.f), 1e-30)) & (terms < _UNSEEN)]
    if not len(light):
        return unchanged
    unit = max(abs(point.f), float(light.max()))
    most = unit / _SMALL
    return np.fmin(most / abs(instance.gradient(point.x)), np.sqrt(most / curvature)), unit
