"""Whether a controller moved the inputs of a log, and whether anything else did.

In open loop the inputs are independent of the disturbances. Each test looks for an input that is not.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data.regression import lagged, least_squares, whole_times
from mpcc_hybrid.training.data.windows import Indices, runs_of

_CHANCE = 1e-5  # of a false alarm, in each test
_LEAST_SHARE = 1e-3  # of an input's moves, below which a controller's part in them does not matter
_INPUT_LAGS, _OUTPUT_LAGS, _MOST_COLUMNS = 30, 4, 200
_LARGE_MOVE = 0.7  # of an input, in standard deviations
_FEWEST_SWITCHES, _SHORTEST_STRETCH = 8, 5


class Loop(NamedTuple):
    """`excited` is whether more than a controller moved the inputs: set-point changes, say, or a test signal."""

    feedback: bool
    excited: bool


def read_loop(u: Array, y: Array, runs: Indices) -> Loop:
    """From standardised samples, with all runs end to end."""
    if any(_is_relay(switch, level, runs) for switch in u.T for level in y.T):
        return Loop(True, True)
    m, p = u.shape[1], y.shape[1]
    reach = min(_INPUT_LAGS, _MOST_COLUMNS // m, len(u) // (15 * m), int(np.diff(runs).max()) // 3)
    order = min(_OUTPUT_LAGS, reach, len(u) // (15 * p))
    times = whole_times(y, runs, max(reach, 1), 1)
    if not order or len(times) < 3 * (m * reach + p * order):
        return Loop(False, True)
    own, outputs = np.column_stack([lagged(u, times, 1, reach), np.ones(len(times))]), lagged(y, times, 1, order)
    moves, news, past = np.var(u[times] - u[times - 1], axis=0), _left(own, u[times]), np.hstack([own, outputs])
    weights = least_squares(past, y[times])
    innovation, unexpected = y[times] - past @ weights, _left(past, u[times])
    signs = np.sign(_largest_response(weights, m, reach, order))
    feedback, outputs, tied = False, _left(own, outputs), _tied_inputs(u, y, times, order)
    if any(tied.values()):
        return Loop(True, False)
    for j in np.flatnonzero(moves):
        # Granger's test: past outputs predict the input beyond what its own past does.
        feedback |= _explains(outputs, news[:, j], moves[j])
        if j in tied or _is_test_signal(u[:, j]):
            continue
        # A controller answers within the sample, and against the plant's gain. Feedthrough goes with the gain.
        for answer in (unexpected[:, j], _without_kicks(unexpected[:, j], u[:, j])):
            against = signs[:, j] * (answer @ innovation) < 0
            feedback |= any(_explains(innovation[:, [i]], answer, moves[j]) for i in np.flatnonzero(against))
    return Loop(feedback, not tied)


def _left(X: Array, Y: Array) -> Array:
    return Y - X @ least_squares(X, Y)


def _explains(X: Array, signal: Array, variance: float) -> bool:
    """The score test that allows for an uneven variance, and a least size against that variance."""
    scores = X * signal[:, None]
    statistic = scores.sum(axis=0) @ least_squares(scores, np.ones(len(X)))
    return bool(
        statistic > chdtri(X.shape[1], _CHANCE) and np.var(X @ least_squares(X, signal)) > _LEAST_SHARE * variance
    )


def _is_test_signal(u: Array) -> bool:
    """Whether its typical move is large. A controller that answers noise makes small ones, unless it is a relay."""
    moves = np.abs(np.diff(u))
    return bool(np.median(moves[moves > 0]) > _LARGE_MOVE * u.std())


def _without_kicks(residual: Array, signal: Array) -> Array:
    """With the jumps at set-point changes clipped. A signal that is mostly held has nothing but jumps."""
    limit = 5 * np.median(np.abs(residual)) if np.median(np.abs(np.diff(signal))) else np.inf
    return residual.clip(-limit, limit)


def _largest_response(weights: Array, m: int, reach: int, order: int) -> Array:
    """The largest value of each step response of a regression on lags, (outputs, inputs)."""
    p = weights.shape[1]
    drive = weights[: m * reach].reshape(reach, m, p).cumsum(axis=0)
    response = np.zeros((order + 2 * reach, m, p))
    for k in range(2 * reach):
        before = response[k : k + order][::-1].transpose(1, 0, 2).reshape(m, -1)
        response[k + order] = drive[min(k, reach - 1)] + before @ weights[m * reach + 1 :]
    return np.take_along_axis(response, np.abs(response).argmax(axis=0)[None], axis=0)[0].T


def _tied_inputs(u: Array, y: Array, times: Indices, order: int) -> dict[int, bool]:
    """The inputs that are a linear function of their own past and of the outputs up to now, rounding apart.

    That is either a controller whose set-point never moved, or a plant with feedthrough and no noise. With each
    comes whether the function has integral action, which marks the controller.
    """
    tied, p = {}, y.shape[1]
    for j in np.flatnonzero(np.ptp(u, axis=0)).tolist():
        X = np.column_stack([lagged(u[:, [j]], times, 1, order), np.ones(len(times)), lagged(y, times, 0, order)])
        weights = least_squares(X, u[times, j])
        before, left = (
            _left(np.delete(X, np.s_[order + 1 : order + 1 + p], axis=1), u[times, j]),
            u[times, j] - X @ weights,
        )
        if left.var() < 0.1 * before.var() and np.abs(left).max() < 8 * left.std() + 1e-3 * before.std():
            gains = weights[order + 1 :].reshape(-1, p)
            tied[j] = np.abs(gains.sum(axis=0)).max() > 10 * np.abs(gains[0]).max() * abs(1 - weights[:order].sum())
    return tied


def _is_relay(u: Array, y: Array, runs: Indices) -> bool:
    """Whether an input of two levels switches when the output gets to where it was at the last such switch.

    That must tell the time of a switch far better than the usual length of a stretch does. In a steady limit cycle both
    tell it to a sample, but unlike a timer the relay does not keep its phase.
    """
    high = u > (u.min() + u.max()) / 2
    if np.abs(u - np.where(high, u.max(), u.min())).mean() > 0.05 * np.ptp(u):
        return False
    times = 1 + np.flatnonzero(np.diff(high))[:500]
    errors, lengths = [], []
    for last, begin, switch, end in zip(times, times[1:], times[2:], times[3:], strict=False):
        if runs_of(runs, last)[1] > end:
            direction = np.sign(y[last] - y[begin])
            reached = np.flatnonzero(direction * (y[begin:end] - y[last]) >= 0)
            errors.append(abs(begin + reached[0] - switch) if len(reached) else np.inf)
            lengths.append(switch - begin)
    if len(errors) < _FEWEST_SWITCHES:
        return False
    usual = np.concatenate([np.abs(part - np.median(part)) for part in (lengths[::2], lengths[1::2])])
    cycles = np.column_stack([np.arange(len(times[::2]), dtype=float), np.ones(len(times[::2]))])
    cycling = np.median(lengths) >= _SHORTEST_STRETCH and _left(cycles, times[::2].astype(float)).std() > 1
    return bool(np.median(errors) < 0.6 * np.median(usual) or (cycling and np.median(errors) <= 1))
