"""How well predicted outputs match measured ones. Samples that were not measured (NaN) are left out."""

import numpy as np

from mpcc_hybrid.signals.arrays import Array


def squared_sums(measured: Array, predicted: Array) -> tuple[Array, Array, Array]:
    """Per output: the sum of squared errors, the sum of squares about the mean, and the number of samples.

    A prediction that is not finite has an infinite error.
    """
    seen = ~np.isnan(measured)
    count = seen.sum(axis=0).astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        error = np.square(np.where(seen, measured - predicted, 0.0)).sum(axis=0)
        spread = np.nansum(np.square(measured - np.nansum(measured, axis=0) / count), axis=0)
    return np.where(np.isnan(error), np.inf, error), spread, count


def bfr(error: Array, spread: Array) -> Array:
    """Best fit rate, 1 - |Y - Yhat| / |Y - mean(Y)|, from `squared_sums`. NaN where Y is constant."""
    return 1 - np.sqrt(1 - r2(error, spread))


def r2(error: Array, spread: Array) -> Array:
    """Coefficient of determination, 1 - |Y - Yhat|^2 / |Y - mean(Y)|^2. NaN where Y is constant."""
    with np.errstate(over="ignore"):
        return 1 - error / np.where(spread > 0, spread, np.nan)


def rmse(error: Array, count: Array) -> Array:
    """Root mean square error, in the outputs' units."""
    return np.sqrt(error / np.where(count > 0, count, np.nan))
