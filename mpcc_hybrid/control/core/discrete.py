"""States that take only a few values, such as that of a relay. The filter has no noise on them, and never moves them.

Near a threshold the plant may switch when the estimate does not. So each sample also tries the nearby states from which
the model would have switched otherwise, and goes on from the one that is most probable after the measurement.
"""

import numpy as np

from mpcc_hybrid.control.core.controller import Controller
from mpcc_hybrid.estimation.filter import predict
from mpcc_hybrid.symbolic.jit.machine import at
from mpcc_hybrid.symbolic.jit.shared import inner

_DEVIATIONS = (0.3, -0.3, 1.0, -1.0, 2.0, -2.0, 3.5, -3.5)
_WRONG_LEVEL = 9.0  # as unlikely as three standard deviations
_SMALL_OFFSET = 0.25  # the weight of the innovations that would be left without the offset


@inner
def snap(c: Controller) -> None:
    """Move each discrete state to its nearest level."""
    for d in range(len(c.discrete)):
        a, nearest = c.discrete[d], c.levels[d, 0]
        for k in range(c.levels.shape[1]):
            if abs(c.levels[d, k] - c.x[a]) < abs(nearest - c.x[a]):
                nearest = c.levels[d, k]
        c.x[a] = nearest


@inner
def revise(c: Controller) -> None:
    """Replace the estimate of one sample ago, if another one leads to other discrete states and fits better."""
    scale = max(c.noise_factor[0], 1.0)
    for a in range(c.n):
        c.likeliest[a] = c.last_x[a] = c.x[a]
    least = nominal = _misfit(c, scale)
    for d in range(len(c.discrete)):
        c.foreseen[d] = c.predicted[c.discrete[d]]
    for a in range(len(c.P)):
        if c.P[a, a] > 0.0:
            for deviations in _DEVIATIONS:
                for b in range(len(c.P)):
                    c.last_x[b] = c.x[b] + deviations * np.sqrt(scale / c.P[a, a]) * c.P[a, b]
                least = _weigh(c, deviations**2 + _misfit(c, scale), least)
    for a in range(c.n):
        c.last_x[a] = c.x[a]
    for d in range(len(c.discrete)):
        for k in range(c.levels.shape[1]):
            c.last_x[c.discrete[d]] = c.levels[d, k]
            least = _weigh(c, _WRONG_LEVEL + _misfit(c, scale), least)
        c.last_x[c.discrete[d]] = c.x[c.discrete[d]]
    for a in range(c.n):
        c.x[a] = c.last_x[a] = c.likeliest[a]
    with_offset, without = _innovations(c, 1.0), _innovations(c, 0.0)
    if least < nominal and without < with_offset:  # It had made up for a wrong level.
        c.offset.fill(0.0)
    share = max(0.05, 1.0 / c.memory[0].updates)
    c.noise_factor[0] += share * (min(min(with_offset, without) / c.p, 1e30) - c.noise_factor[0])


@inner
def _misfit(c: Controller, scale: float) -> float:
    """Of the state `last_x`. An offset can hide a wrong level, so a state that needs none counts as more probable."""
    without = _innovations(c, 0.0)
    return (min(_innovations(c, 1.0), without) + _SMALL_OFFSET * without) / scale


@inner
def _innovations(c: Controller, share: float) -> float:
    """Their squares over their variances, under this share of the offset. Leaves the next state in `predicted`."""
    predict(c, at(c.last_x, 0), at(c.before, 0))
    for a in range(c.n):
        c.predicted[a] = c.following[a] + share * c.offset[a]
    predict(c, at(c.predicted, 0), at(c.inputs, 0))
    total = 0.0
    for i in range(c.p):
        if np.isfinite(c.measured[i]):
            total += (c.measured[i] - c.y[i] - share * c.offset[c.n + i]) ** 2 / (2 * c.R[i])
    return total


@inner
def _weigh(c: Controller, score: float, least: float) -> float:
    differs = False
    for d in range(len(c.discrete)):
        a = c.discrete[d]
        differs |= c.predicted[a] != c.foreseen[d] or c.last_x[a] != c.x[a]
    if not (differs and score < least):
        return least
    for a in range(c.n):
        c.likeliest[a] = c.last_x[a]
    return score
