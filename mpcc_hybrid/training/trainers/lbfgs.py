"""L-BFGS-B, with a parameter under a sparse penalty split into its positive and negative parts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpcc_hybrid.signals.arrays import Array, as_count
from mpcc_hybrid.training.objective.objective import Objective
from mpcc_hybrid.training.trainers.trainer import Outcome, Trainer, sparsified

_UNIT = 2.0**-7  # SciPy's first step has length 1, which would throw most models out of their stable region
_PROBES = 4
_FIRST_STRETCH = 100  # iterations until the units are renewed; later stretches double
_EPSILON = 1e-12  # keeps the norm of a group differentiable at zero


@dataclass(frozen=True)
class LBFGS(Trainer):
    """Limited-memory BFGS with bounds. An iteration costs about three simulations, whatever the model's size.

    Under L1 and group penalties t = t+ - t-, with t+, t- >= 0, and the penalty is a smooth function of t+ + t-.

    Attributes:
        memory: How many past steps the curvature is taken from.
    """

    iterations: int = 2000
    memory: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        as_count(self.memory, "memory")

    def run(self, objective: Objective, z: Array, iterations: int, memory: Any = None) -> Outcome:
        from scipy.optimize import Bounds, minimize

        values: list[float] = []
        converged = False
        # A line search that fails at a kink or at the edge of stability is no end: begin again from the gradient.
        while len(values) < iterations and not converged:
            split = _Split(objective, z)
            before, count = split.least, min(iterations - len(values), max(_FIRST_STRETCH, len(values)))
            minimize(
                split,
                split.best,
                jac=True,
                method="L-BFGS-B",
                bounds=Bounds(split.lower, split.upper) if np.isfinite([split.lower, split.upper]).any() else None,
                callback=lambda _, split=split: values.append(split.least),
                options={"maxiter": count, "maxfun": 5 * count + 20, "maxcor": self.memory, "ftol": 0.0, "gtol": 0.0},
            )
            z, converged = split.joined(split.best), not split.least < before - 1e-9 * abs(before)
        return Outcome(sparsified(objective, z), values, None, converged)


class _Split:
    """The objective over w = [z with t+ in place of each sparse t, the t-] / unit. It remembers its best point.

    The units go half way to making it equally curved in every variable, as their estimate is rough and soon stale.
    They are powers of two, so that bounds stay exact.
    """

    def __init__(self, objective: Objective, z: Array) -> None:
        self._objective, regulariser = objective, objective.regulariser
        self._sparse, self._size = np.flatnonzero(regulariser.sparse), len(z)
        stiffness = objective.stiffness(z, _PROBES)
        relative = stiffness / (np.median(stiffness) or 1.0) + 0.1
        self._unit = _UNIT * np.exp2(np.rint(-0.25 * np.log2(np.append(relative, relative[self._sparse]))))
        unbounded = np.full(len(z) - objective.count, np.inf)
        lower, upper = np.append(regulariser.lower, -unbounded), np.append(regulariser.upper, unbounded)
        self.lower, self.upper = self._parts(lower, upper), self._parts(upper, lower)
        self.best, self.least = self._parts(z, z), objective.value(z)

    def joined(self, w: Array) -> Array:
        z, negative = np.split(self._unit * w, [self._size])
        z[self._sparse] -= negative
        return z

    def __call__(self, w: Array) -> tuple[float, Array]:
        objective, z, sparse = self._objective, self.joined(w), self._sparse
        value, gradient = objective.gradient(z)
        if np.abs(objective.feasible(z) - z).max(initial=0) > 1e-12:
            value, gradient = np.inf, np.zeros(len(z))
        gradient = np.append(gradient, -gradient[sparse])
        if len(sparse):
            sizes = np.zeros(objective.count)
            sizes[sparse] = self._unit[sparse] * (w[sparse] + w[self._size :]) + _EPSILON
            value += objective.regulariser.sparse_value(sizes)
            slopes = (objective.regulariser.sparse_weights(sizes) * sizes)[sparse]
            gradient[sparse] += slopes
            gradient[self._size :] += slopes
        if value < self.least:
            self.best, self.least = w.copy(), value
        # Far above the best value, go on logarithmically: the line search interpolates, and cannot with 1e200.
        room = abs(self.least) + 1e-300
        if (excess := (value - self.least) / room) > 1:
            return self.least + room * (1 + np.log(min(excess, 1e30))), self._unit * gradient / excess
        return value, self._unit * gradient

    def _parts(self, positive: Array, negative: Array) -> Array:
        w = np.append(positive, np.maximum(-negative[self._sparse], 0))
        w[self._sparse] = np.maximum(w[self._sparse], 0)
        return w / self._unit
