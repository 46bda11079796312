"""Adam and AMSGrad on the full gradient."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpcc_hybrid.signals.arrays import Array, as_positive
from mpcc_hybrid.training.objective.objective import Objective
from mpcc_hybrid.training.trainers.trainer import Outcome, Trainer, sparsified

_BETA1, _BETA2 = 0.9, 0.999


@dataclass(frozen=True)
class Adam(Trainer):
    """Gradient steps scaled by running moments. It returns the best point that it passed.

    After a step that makes the model diverge it goes back there, with half the rate. Sparse penalties enter by their
    subgradient, so they give few exact zeros.

    Attributes:
        rate: The learning rate.
        amsgrad: Whether to scale by the largest second moment so far, as AMSGrad does.
    """

    iterations: int = 2000
    rate: float = 3e-3
    amsgrad: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        as_positive(self.rate, "rate")

    def run(self, objective: Objective, z: Array, iterations: int, memory: Any = None) -> Outcome:
        regulariser, count, values = objective.regulariser, objective.count, []
        rate, steps, moments = memory or (self.rate, 0, np.empty((3, 0)))
        if moments.shape[1] != len(z):
            steps, moments = 0, np.zeros((3, len(z)))
        first, second, largest = moments = moments.copy()
        unit = np.where(np.arange(len(z)) < count, 1.0, 1 / objective.state_unit)
        best, least = z, np.inf
        for _ in range(iterations + 1):
            value, gradient = objective.gradient(z)
            value += regulariser.sparse_value(z[:count])
            if value < least:
                best, least = z, value
            values.append(least)
            if not value < least + 1e3 * abs(least) + 1:
                z, rate, first[:] = best, rate / 2, 0.0
                continue
            gradient[:count] += regulariser.sparse_weights(z[:count]) * z[:count]
            steps += 1
            first += (1 - _BETA1) * (gradient - first)
            second += (1 - _BETA2) * (gradient**2 - second)
            np.maximum(largest, second, out=largest)
            scale = np.sqrt((largest if self.amsgrad else second) / (1 - _BETA2**steps)) + 1e-12
            z = objective.feasible(z - rate * unit * first / (1 - _BETA1**steps) / scale)
        return Outcome(sparsified(objective, best), values[1:], (rate, steps, moments))
