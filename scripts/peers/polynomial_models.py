"""Two textbook baselines in SciPy: ARX and Box-Jenkins, each with its structure chosen by BIC."""

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import least_squares
from scipy.signal import lfilter, tf2ss

import mpcc_hybrid as mh

_SKIPPED = 30  # samples, while the filters settle


def _standardised(data):
    y = data.y.copy()
    for column in y.T:
        missing = np.isnan(column)
        column[missing] = np.interp(np.flatnonzero(missing), np.flatnonzero(~missing), column[~missing])
    return (data.u - data.u[0]) / data.u.std(axis=0), (y - y[0]) / y.std(axis=0), data.u.std(axis=0), y.std(axis=0)


def arx(data):
    """Of an order up to 20."""
    u, y, u_size, y_size = _standardised(data)
    z, (n, p), found = np.hstack([y, u]), y.shape, []
    for order in range(1, 21):
        X = np.hstack([*(z[_SKIPPED - lag : n - lag] for lag in range(1, order + 1)), np.ones((n - _SKIPPED, 1))])
        weights = np.linalg.lstsq(X, y[_SKIPPED:])[0]
        errors = y[_SKIPPED:] - X @ weights
        found.append((len(X) * np.log(errors.var(axis=0)).sum() + weights.size * np.log(len(X)), order, weights[:-1]))
    _, order, weights = min(found, key=lambda each: each[0])
    lags = weights.reshape(order, -1, p).transpose(0, 2, 1).reshape(order * p, -1)
    A = np.eye(order * p, k=p)
    A[:, :p] = lags[:, :p]
    return mh.LinearModel(A, lags[:, p:] / u_size, np.eye(p, order * p) * y_size[:, None])


def _polynomials(values, delay, order):
    gain, lead, speed, damping = values
    below = [1, speed - 1] if order == 1 else [1, speed * damping + damping - 2, 1 - damping]
    return np.append(np.zeros(delay + 1), np.sum(below) * np.array([gain + lead, -lead])), below


def _box_jenkins(u, y, delays, order, start):
    def errors(values):
        pairs = zip(values[3:].reshape(-1, 4), delays, u.T, strict=True)
        left = y - values[0] - sum(lfilter(*_polynomials(own, delay, order), v) for own, delay, v in pairs)
        return lfilter([1, -values[1]], [1, values[2]], left)[_SKIPPED if np.ptp(u[:_SKIPPED]) > 1 else 0 :]

    lower = [-np.inf, 0, -0.99, *[-np.inf, -np.inf, 1e-4, 0.01] * len(delays)]
    upper = [np.inf, 1, 0.99, *[np.inf, np.inf, 1, 1] * len(delays)]
    found = least_squares(errors, start, bounds=(lower, upper), x_scale="jac", max_nfev=12, ftol=1e-4)
    return len(y) * np.log(found.cost) + (2 + order) * len(delays) * np.log(len(y)), found.x, list(delays), order


def box_jenkins(data):
    """For each pair a stable model of order 1 or 2 with a dead time, and for each output ARMA(1, 1) noise."""
    u, y, u_size, y_size = _standardised(data)
    m, parts = u.shape[1], []
    for i, output in enumerate(y.T):
        start = np.array([0, 0.95, -0.5, *[0.1, 0, 0.1, 0.3] * m])
        best = min((_box_jenkins(u, output, [2] * m, order, start) for order in (1, 2)), key=lambda fit: fit[0])
        for j in range(m):
            for delay in range(0, 13, 1 if m == 1 else 4):
                delays = [*best[2][:j], delay, *best[2][j + 1 :]]
                best = min(best, _box_jenkins(u, output, delays, best[3], best[1]), key=lambda fit: fit[0])
        for j, (values, delay) in enumerate(zip(best[1][3:].reshape(-1, 4), best[2], strict=True)):
            above, below = _polynomials(values, delay, best[3])
            a, b, c, _ = tf2ss(np.trim_zeros(above, "f"), np.pad(below, (0, len(above) - len(below))))
            parts.append((a, b * np.eye(m)[j] / u_size, np.eye(len(y_size))[:, [i]] * y_size[i] * c))
    A, B, C = zip(*parts, strict=True)
    return mh.LinearModel(block_diag(*A), np.vstack(B), np.hstack(C))
