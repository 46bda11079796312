"""Where a model usually is and where it can rest, in the user's units."""

from typing import Any

import casadi as ca
import numpy as np

from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.tape import Tape, with_flat_roots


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
    symbols, results = differentiable(model)
    slopes = ca.Function("slopes", symbols, [ca.jacobian(f, v) for f in results for v in symbols])
    return [np.nan_to_num(s.full(), posinf=0.0, neginf=0.0) for s in slopes(typical_state(model), model.inputs.mean)]


def differentiable(model: Model) -> tuple[list[ca.SX], list[ca.SX]]:
    """The symbols and results of the model's graph, with the slope of a root at zero taken as zero."""
    symbols = model.graph.sx_in()
    return symbols, Tape.of(model.graph).graph(symbols, with_flat_roots)


class RestFinder:
    """Least squares on x = f(x, u) and y = h(x, u), from the typical state and by the shortest steps."""

    def __init__(self, model: Model) -> None:
        self._model = model
        x, u = model.graph.sx_in()
        following, y = model.graph(x, u)
        residual = ca.vertcat((following - x) / model.scaling["x"][1], y / model.outputs.scale)
        self._residual = ca.Function("rest", [ca.vertcat(x, u)], [residual, ca.jacobian(residual, ca.vertcat(x, u))])

    @np.errstate(over="ignore", invalid="ignore")
    def find(self, y: Array | None, u: Array, unknown: list[int]) -> tuple[Array, Array]:
        """(x, the inputs `unknown`). Without y, any state at rest under u. An output of NaN may be anything."""
        model, n = self._model, self._model.equations.states
        point = np.concatenate([typical_state(model), u])
        free = [*range(n), *(n + j for j in unknown)]
        scale = np.concatenate([model.scaling["x"][1], model.inputs.scale])[free]
        target = np.concatenate([np.zeros(n), [] if y is None else y / model.outputs.scale])

        def linearised(at: Array) -> Any:
            residual, slopes = (matrix.full()[: len(target)] for matrix in self._residual(at))
            known = ~np.isnan(target)
            return (residual[:, 0] - target)[known], np.nan_to_num(slopes[known][:, free] * scale, posinf=0, neginf=0)

        residual, slopes = linearised(point)
        length = 1.0
        for _ in range(40):
            if not np.linalg.norm(residual) > 1e-12 or length < 1e-3:
                break
            trial = point.copy()
            trial[free] -= length * scale * np.linalg.lstsq(slopes, residual, rcond=1e-9)[0]
            there = linearised(trial)
            if np.linalg.norm(there[0]) < (1 - 1e-4) * np.linalg.norm(residual):
                point, (residual, slopes), length = trial, there, 1.0
            else:
                length /= 4
        return point[:n], point[n:][unknown]
