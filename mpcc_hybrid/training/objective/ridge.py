"""The L2 penalty that a black box gets by default.

It stands for a fixed prior on the parameters, so its weight is the noise variance over the number of independent
errors. Both are taken from the errors so far. On exact data it goes to zero with them.
"""

import numpy as np

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data.samples import Samples
from mpcc_hybrid.training.objective.objective import Objective
from mpcc_hybrid.training.objective.penalties import L2

_PRIOR_PRECISION = 20.0
_LARGEST_SHARE = 0.3  # of the loss, for either term: the errors of a poor start are no noise
_ON_STATES = 10.0  # times more on initial states, or they feed slow modes that no input drives


def default_ridge(objective: Objective, z: Array, loss: float, samples: Samples, last: float) -> L2:
    """The penalty at z, where the mean loss is `loss`. Its weight is at most twice the last one."""
    equations, (theta, x0) = objective.equations, objective.unpack(z)
    independent = objective.samples / samples.correlation_time(equations, theta, objective.record.spans, x0)
    noise, size = min(abs(loss), equations.outputs), float(np.sum(z[: objective.count] ** 2)) or 1.0
    weight = min(_PRIOR_PRECISION * noise / equations.outputs / independent, _LARGEST_SHARE * noise / size, 2 * last)
    away = float(np.sum(x0[:, : equations.hidden] ** 2)) or 1.0
    return L2(weight, states=min(_ON_STATES * weight, _LARGEST_SHARE * noise / away))
