"""Linear regression on past samples, which reads a log and gives starts."""

import numpy as np

from mpcc_hybrid.models.kernels.derivatives import Indices
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data.windows import runs_of

_MOST_ROWS = 8_000
_LONGEST_BRIDGE = 10


def lagged(signal: Array, times: Indices, first: int, last: int) -> Array:
    """For each time k, one row of signal[k - first], ..., signal[k - last]."""
    return signal[times[:, None] - np.arange(first, last + 1)].reshape(len(times), (last + 1 - first) * signal.shape[1])


def least_squares(X: Array, Y: Array) -> Array:
    """With just enough of a ridge for collinear columns."""
    gram = X.T @ X
    return np.linalg.solve(gram + (1e-11 * np.trace(gram) / len(gram) + 1e-100) * np.eye(len(gram)), X.T @ Y)


def whole_times(y: Array, runs: Indices, before: int, after: int) -> Indices:
    """Times k, evenly thinned, for which y[k - before : k + after] lies in one run and has no gap."""
    times = np.arange(before, len(y) - after + 1)
    gaps, (first, end) = np.append(0, np.cumsum(np.isnan(y).any(axis=1))), runs_of(runs, times).T
    times = times[(gaps[times + after] == gaps[times - before]) & (times - before >= first) & (times + after <= end)]
    return some_of(times, _MOST_ROWS)


def some_of(times: Indices, most: int) -> Indices:
    """One from each of so many stretches. At a fixed stride all could fall on one phase of a periodic input."""
    if len(times) <= most:
        return times
    edges = np.linspace(0, len(times), most + 1).astype(np.int64)
    return times[np.random.default_rng(0).integers(edges[:-1], edges[1:])]


def bridged(y: Array) -> Array:
    """With short gaps interpolated. Only starts are made from this: the loss never sees an invented sample."""
    y = y.copy()
    for column in y.T:
        missing, seen = np.flatnonzero(np.isnan(column)), np.flatnonzero(~np.isnan(column))
        if len(missing) and len(seen):
            short = missing[
                np.diff(seen, prepend=-np.inf, append=np.inf)[np.searchsorted(seen, missing)] <= _LONGEST_BRIDGE
            ]
            column[short] = np.interp(short, seen, column[seen])
    return y
