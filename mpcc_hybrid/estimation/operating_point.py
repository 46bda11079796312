"""Where a model usually is and where it can rest, in the user's units."""

from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array


class Sizes(NamedTuple):
    """The typical sizes of a model's states, inputs and outputs."""

    x: Array
    u: Array
    y: Array

    @classmethod
    def of(cls, model: Model) -> "Sizes":
        """Those that the model is scaled by, which are 1 if it was given by hand."""
        return cls(model.scaling["x"][1], model.inputs.scale, model.outputs.scale)


def typical_state(model: Model) -> Array:
    """The mean state in training, or else the family's own guess."""
    mean = np.zeros(model.equations.states)
    if model.statistics is None:
        mean[: model.equations.hidden] = model.family.typical_state()
    else:
        mean[:] = model.statistics.state_mean
    return model.to_outer("x", mean)


def slopes_at_typical_state(model: Model) -> list[Array]:
    """[A, B, C, D] at the typical state and the mean input, with zero for a slope that is not finite."""
    slopes = model.parametric.slopes(typical_state(model), model.inputs.mean, model.numbers)
    return [np.nan_to_num(part.full(), posinf=0.0, neginf=0.0) for part in slopes]


class RestFinder:
    """Least squares on x = f(x, u) and y = h(x, u), from the typical state and by the shortest steps."""

    def __init__(self, model: Model, sizes: Sizes | None = None) -> None:
        self._model = model
        sizes = self._sizes = sizes or Sizes.of(model)
        x, u = model.graph.sx_in()
        following, y = model.graph(x, u)
        residual = ca.vertcat((following - x) / sizes.x, y / sizes.y)
        self._residual = ca.Function("rest", [ca.vertcat(x, u)], [residual, ca.jacobian(residual, ca.vertcat(x, u))])

    @np.errstate(over="ignore", invalid="ignore")
    def find(self, y: Array | None, u: Array, unknown: list[int]) -> tuple[Array, Array]:
        """(x, the inputs `unknown`). Without y, any state at rest under u. An output of NaN may be anything."""
        model, n = self._model, self._model.equations.states
        point = np.concatenate([typical_state(model), u])
        free = [*range(n), *(n + j for j in unknown)]
        scale = np.concatenate([self._sizes.x, self._sizes.u])[free]
        target = np.concatenate([np.zeros(n), [] if y is None else y / self._sizes.y])

        def linearised(at: Array) -> Any:
            residual, slopes = (matrix.full()[: len(target)] for matrix in self._residual(at))
            known = ~np.isnan(target)
            return (residual[:, 0] - target)[known], np.nan_to_num(slopes[known][:, free] * scale, posinf=0, neginf=0)

        residual, slopes = linearised(point)
        length, enough = 1.0, 1e-12 * min(1.0, float(np.linalg.norm(residual)))
        for _ in range(40):
            if not np.linalg.norm(residual) > enough or length < 1e-3:
                break
            trial = point.copy()
            trial[free] -= length * scale * np.linalg.lstsq(slopes, residual, rcond=1e-9)[0]
            there = linearised(trial)
            if np.linalg.norm(there[0]) < (1 - 1e-4) * np.linalg.norm(residual):
                point, (residual, slopes), length = trial, there, 1.0
            else:
                length /= 4
        return point[:n], point[n:][unknown]
