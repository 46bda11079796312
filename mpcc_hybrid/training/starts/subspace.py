"""Least-squares fits that need no start: a subspace estimate of a linear model, and a regression on lags."""

import numpy as np

from mpcc_hybrid.models.families.linear import STABLE_RADIUS, Linear, within_radius
from mpcc_hybrid.models.kernels.derivatives import Indices
from mpcc_hybrid.models.layout import Lags
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data.regression import bridged, least_squares, whole_times

_MOST_COLUMNS = 400


def subspace(family: Linear, u: Array, y: Array, runs: Indices, horizon: int, radius: float) -> list[dict[str, Array]]:
    """Two estimates of A, B, C, D, b and d with their poles within the radius, or none if the runs are too short.

    The state is the part of the last `horizon` samples that says most about the next ones. The matrices are then one
    regression away. The first estimate accounts for the inputs to come, and is exact on exact data. The second does
    not, and holds up where the input is so smooth that its past and its future cannot be told apart.
    """
    n, m, p, y = family.states, u.shape[1], y.shape[1], bridged(y)
    least = -(-n // p) + 1
    horizon = max(least, min(horizon, _MOST_COLUMNS // (2 * m + p)))
    while len(times := whole_times(y, runs, horizon + family.delay, horizon)) < 3 * horizon * (2 * m + p):
        if horizon == least:
            return []
        horizon = max(least, horizon * 2 // 3)

    def rows(signal: Array, first: int, count: int) -> Array:
        return signal[times[:, None] + np.arange(first, first + count)].reshape(len(times), -1)

    def past(shift: int) -> Array:
        return np.hstack([rows(u, shift - horizon - family.delay, horizon), rows(y, shift - horizon, horizon)])

    before, ones = past(0), np.ones((len(times), 1))
    after, now, estimates = past(1), rows(u, -family.delay, 1), []
    for known in (np.hstack([rows(u, -family.delay, horizon), ones]), ones):
        news = before - known @ least_squares(known, before)
        weights = least_squares(news, rows(y, 0, horizon))
        explained = news @ weights
        to_state = weights @ np.linalg.eigh(explained.T @ explained)[1][:, : -n - 1 : -1]
        spread = (before @ to_state).std(axis=0)
        to_state /= spread + 1e-6 * spread.max() + 1e-300
        x = before @ to_state
        f = least_squares(np.hstack([x, now, ones]), after @ to_state).T
        h = least_squares(np.hstack([x, now * family.feedthrough, ones]), rows(y, 0, 1)).T
        named = {"A": within_radius(f[:, :n], radius), "B": f[:, n:-1], "b": f[:, -1]}
        estimates.append(balanced(named | {"C": h[:, :n], "D": h[:, n:-1], "d": h[:, -1]}))
    return estimates


def balanced(p: dict[str, Array]) -> dict[str, Array]:
    """The linear model in the coordinates where each state is as easy to move as to see, the strongest first.

    A stable A is then a contraction, and the parameters are about as small as they can be.
    """
    A = within_radius(p["A"], STABLE_RADIUS)
    reach, sight = _gramian_root(A, p["B"]), _gramian_root(A.T, p["C"].T)
    _, strengths, axes = np.linalg.svd(sight.T @ reach)
    return transformed(p, reach @ axes.T / np.sqrt(strengths))


def transformed(p: dict[str, Array], T: Array, origin: Array | float = 0.0) -> dict[str, Array]:
    """The same linear model in the coordinates z, with x = T z + origin."""
    inverse, origin = np.linalg.inv(T), np.zeros(len(T)) + origin
    offsets = {"b": inverse @ (p["b"] + p["A"] @ origin - origin), "d": p["d"] + p["C"] @ origin}
    return p | offsets | {"A": inverse @ p["A"] @ T, "B": inverse @ p["B"], "C": p["C"] @ T}


def _gramian_root(A: Array, B: Array) -> Array:
    """R with R R' = the sum over k of A^k B B' A'^k, made regular. Each pass doubles the number of terms."""
    gramian = B @ B.T
    for _ in range(16):
        gramian, A = gramian + A @ gramian @ A.T, A @ A
    values, axes = np.linalg.eigh(gramian)
    return axes * np.sqrt(np.maximum(values, 1e-10 * values[-1]) + 1e-30)


def regression(lags: Lags, u: Array, y: Array, runs: Indices) -> Array:
    """The affine f of a lagged model that predicts best one step ahead, (outputs, regressors + 1), made stable."""
    signals, p, ahead = {"u": u, "y": bridged(y)}, y.shape[1], 1 - lags.feedthrough
    regressors = lags.regressors(u.shape[1], p)
    times = whole_times(signals["y"], runs, max(sample.lag for sample in regressors), ahead + 1)
    columns = [signals[sample.signal][times - sample.lag, sample.channel] for sample in regressors]
    f = least_squares(np.column_stack([*columns, np.ones(len(times))]), signals["y"][times + ahead]).T
    order = p * lags.output_lags
    radius = np.abs(np.linalg.eigvals(np.vstack([f[:, :order], np.eye(order - p, order)]))).max()
    f[:, :order] /= max(radius, 1.0) ** np.repeat(1 + np.arange(lags.output_lags), p)
    return f
