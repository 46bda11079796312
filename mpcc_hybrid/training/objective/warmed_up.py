"""The training objective with initial states as they are estimated in use: from a warm-up, and from nothing after it.

A free initial state can absorb an error of the model, such as a wrong slow mode, for the whole of its window.
"""

from typing import Any

import numpy as np

from mpcc_hybrid.models.kernels.state_fit import settle
from mpcc_hybrid.models.kernels.sweeps import SQUARED, normal_equations
from mpcc_hybrid.models.state import Prior, StateFit
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data import windows
from mpcc_hybrid.training.data.samples import FAR, Samples
from mpcc_hybrid.training.objective.objective import Objective

_ITERATIONS = 3


def warmed_up(plain: Objective, samples: Samples, theta: Array, x0: Array) -> Objective:
    """The plain objective stays if the model diverges: that gives no statistics for a warm-up."""
    if not plain.loss(plain.pack(theta, x0)) < FAR:
        return plain
    seen = samples.statistics(plain.equations, theta, plain.record.spans, x0)
    return WarmedUp(plain, StateFit(plain.equations, theta, seen, samples.weight).prior(), x0)


class WarmedUp(Objective):
    """The fit to the first samples of each window acts as an encoder. `x0` is where that fit begins."""

    def __init__(self, plain: Objective, prior: Prior, x0: Array) -> None:
        variables, record = plain.variables, plain.record
        super().__init__(variables, record, plain.regulariser)
        self.encoded, self._prior, self._guess = True, (prior.mean, prior.precision), x0.copy()
        spans = np.column_stack([record.spans[:, 0], windows.warmed_up(record.spans)])
        self._warmups = record._replace(weight=prior.weight, spans=spans, loss=SQUARED)
        settle(self.equations, variables.theta, self._warmups, self._guess, self._prior, 10 * _ITERATIONS)
        self._last = variables.theta, self._guess

    def encode(self, theta: Array, windows: slice = slice(None)) -> Array:
        if not np.array_equal(theta, self._last[0]):
            self._last = theta, self._guess.copy()
            settle(self.equations, theta, self._warmups, self._last[1], self._prior, _ITERATIONS)
        return self._last[1][windows, : self.equations.hidden]

    def encoder_slopes(self, theta: Array, windows: slice = slice(None)) -> Array:
        """By the implicit function theorem, on the Gauss-Newton matrix of the warm-up."""
        self.encode(theta)
        self._guess = self._last[1]
        _, H_st, H_ss, _, _ = normal_equations(self.equations, self.moved, self._warmups, theta, self._guess)
        slopes: Any = -np.linalg.solve(H_ss + 2 * self._prior[1], H_st)
        return slopes[windows]
