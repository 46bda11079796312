"""Where along each input a model's conditions change, and how far a controller keeps from there."""

from typing import Any

import casadi as ca
import numpy as np

from mpcc_hybrid.models.parametric import Parametric
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.machine import Compiled, compiled_once
from mpcc_hybrid.symbolic.jumps import conditions
from mpcc_hybrid.symbolic.tape import column_of, depends, take

_BACK_OFF = 3.0  # standard deviations


class Crossings:
    """Each is one Newton step from the given inputs, which is exact for an affine condition.

    Attributes:
        count: The most that an input has: of the conditions now, and of those on the next state alone.
        code: (x, inputs, numbers, offset) -> (moved inputs, count), filled up with infinity. None if there are none.
    """

    def __init__(self, parametric: Parametric, moved: tuple[int, ...]) -> None:
        (x, every, numbers), sides = parametric.graph.sx_in(), conditions(parametric.graph)
        offset, now = ca.SX.sym("offset", x.numel()), sides.call([x, every, numbers])[0]
        direct = depends(now, every[list(moved)])
        later = sides.call([parametric.graph(x, every, numbers)[0] + offset, every, numbers])[0]
        now, later = take(now, np.flatnonzero(direct)), take(later, np.flatnonzero(~direct))

        def along(j: int, values: ca.SX) -> list[ca.SX]:
            slopes = ca.jacobian(values, every[j])
            return [every[j] - values[k] / slopes[k] for k in slopes.row()]

        found = [along(j, now) + along(j, later) for j in moved]
        self.count = max(map(len, found))
        table = column_of([entry for row in found for entry in row + [np.inf] * (self.count - len(row))])
        self.code = Compiled([x, every, numbers, offset], [table]) if self.count else None
        own = [column_of(along(j, now)) for j in moved]
        self._now = [ca.Function("now", [x, every, numbers], [each, ca.jacobian(each, x)]) for each in own]

    def backed_off(self, j: int, u: float, point: tuple[Any, ...], covariance: Array) -> float:
        """The nearest value of the input j that acts as u does, wherever the uncertain state at this point may be."""
        values, slopes = (each.full() for each in self._now[j](*point))
        slopes = np.nan_to_num(slopes[:, : len(covariance)], posinf=0.0, neginf=0.0)
        values, room = values.ravel(), _BACK_OFF * np.sqrt(np.abs(((slopes @ covariance) * slopes).sum(axis=1)))
        low = (values + room)[(values < u) & (room > 0)].max(initial=-np.inf)
        high = (values - room)[(values > u) & (room > 0)].min(initial=np.inf)
        return min(max(u, low), high) if low <= high else (values[values < u].max() + values[values > u].min()) / 2


@compiled_once
def crossings_of(parametric: Parametric, moved: tuple[int, ...]) -> Crossings:
    return Crossings(parametric, moved)
