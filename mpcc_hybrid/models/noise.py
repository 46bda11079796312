"""How the disturbances and the measurement noise of a plant behave."""

from dataclasses import dataclass, fields

import numpy as np

from mpcc_hybrid.signals.arrays import Array, as_finite, frozen


@dataclass(frozen=True, eq=False)
class Noise:
    """The noise model, in innovation form. It gives the one-step predictor of a model x+ = f(x, u), y = h(x, u):

        e = y - h(x, u) - d,    x+ = f(x + state_gain e, u),    d+ = pole (d + disturbance_gain e)

    The innovation e is white, and d is the disturbance on each output. All is in the user's units. With both
    gains zero, the prediction is the plain simulation.

    Attributes:
        state_gain: The Kalman gain, (states other than past inputs, outputs).
        disturbance_gain: The share of an innovation that goes into the disturbance, (outputs,).
        pole: The share of each disturbance that is left after one sample, (outputs,). Near 1 it is a drift.
        deviation: The standard deviation of e, (outputs,).
    """

    state_gain: Array
    disturbance_gain: Array
    pole: Array
    deviation: Array

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, frozen(as_finite(getattr(self, field.name), field.name).copy()))
        shapes = {self.state_gain.shape[1:], self.disturbance_gain.shape, self.pole.shape, self.deviation.shape}
        if len(shapes) > 1 or (np.abs(self.pole) > 1).any() or (self.deviation < 0).any():
            raise ValueError("A noise model needs, for each output, its gains, a pole in [-1, 1] and a deviation >= 0.")
