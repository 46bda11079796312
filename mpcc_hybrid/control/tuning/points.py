"""The operating points at which a loop is tuned and checked."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mpcc_hybrid.control.problem.dynamics import Dynamics
from mpcc_hybrid.control.problem.scales import Scales
from mpcc_hybrid.control.tuning.linearisation import Linearisation
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.rest import Sizes
from mpcc_hybrid.signals.arrays import Array

_WIDEST, _EXPLODES = 100, 1e3


class Point(NamedTuple):
    """The model's state and all of its inputs, in the user's units, and how it behaves there."""

    x: Array
    u: Array
    linear: Linearisation


def operating_points(dynamics: Dynamics, scales: Scales, low: Array, high: Array) -> list[Point]:
    """The nominal one first. Those at which an input has no effect, as in a dead zone, are left out.

    Empty if the inputs have no effect anywhere.
    """
    points = [
        Point(x, u, Linearisation.of(dynamics.slopes(x, u), dynamics, scales))
        for x, u in _rests(dynamics, scales.by_hand, low, high)
    ]
    acting = np.any([scales.acting[dynamics.moved] > 0, *(_effects(point.linear) for point in points)], axis=0)
    if acting.any() and (live := [point for point in points if _effects(point.linear)[acting].all()]):
        return live
    farther = [points[0]._replace(linear=Linearisation.of(s, dynamics, scales)) for s in dynamics.linearisations()]
    best = max(farther, key=lambda point: _effects(point.linear).sum())
    return [best] if _effects(best.linear).any() else []


def variants_at(point: Point, dynamics: Dynamics, scales: Scales) -> list[Linearisation]:
    """The model's variants, each at rest at the outputs of the point."""
    model, found = dynamics.model, []
    for variant in getattr(model, "variants", ()):
        there = (
            point[:2] if model.family.linear else variant.rest(point.u, outputs_at(model, *point[:2]), dynamics.moved)
        )
        found.append(Linearisation.of(variant.slopes(*there), dynamics, scales))
    return found


def _rests(dynamics: Dynamics, sizes: Sizes | None, low: Array, high: Array) -> Iterator[tuple[Array, Array]]:
    """A fitted model at its mean outputs and one standard deviation to either side, as far as its inputs reach.

    A model given by hand rests near its typical state, or between the input bounds if that is not within them.
    """
    model, moved, (x, u) = dynamics.model, dynamics.moved, dynamics.typical_point()
    if not isinstance(model, Model) or (model.family.linear and not dynamics.fitted):
        yield x, u
    elif dynamics.fitted:
        for side in (0,) if model.family.linear else (0, -1, 1):
            x, u = model.rest(model.inputs.mean, model.outputs.mean + side * model.outputs.scale, moved)
            inside = np.clip(u, model.inputs.low, model.inputs.high)
            yield (x, u) if (inside == u).all() else model.rest(inside)
    else:
        x, u = model.rest(u, outputs_at(model, x, u), moved, sizes)
        nearest = np.clip(u[moved], low, high)
        if (nearest == u[moved]).all():
            yield x, u
            return
        # A bound that is far away, or none, says nothing of where the plant runs.
        spans = (nearest != u[moved]) & (high - low <= _WIDEST * np.abs(nearest - u[moved]))
        for share in (0.5, 0.25, 0.75) if spans.any() else (0.0,):
            u = u.copy()
            u[moved] = np.where(spans, low, nearest) + share * np.where(spans, high - low, 0.0)
            yield model.rest(u, sizes=sizes)


def outputs_at(model: Model, x: Array, u: Array) -> Array:
    return model.simulate([u], x0=x).y[0]


def _effects(linear: Linearisation) -> Any:
    """Whether each input moves an output, by more than rounding does. None does in a model that explodes at once."""
    if linear.samples_to_grow(_EXPLODES) < 1:
        return np.zeros(linear.B.shape[1], dtype=bool)
    return linear.timing.peak.max(axis=0) > 1e-6
