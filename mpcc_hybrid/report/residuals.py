"""What is left in the errors of one-step predictions: correlation with their own past, and with past inputs."""

from dataclasses import dataclass

import numpy as np

from mpcc_hybrid.estimation.score import Score
from mpcc_hybrid.signals.arrays import Array

_MOST_LAGS = 30
_QUANTILE = 2.576  # 99 % of a normal distribution


@dataclass(frozen=True, eq=False)
class Correlations:
    """Correlations at lags 0, 1, 2, ..., with the size that chance stays under 99 % of the time.

    Attributes:
        own: Of e[k] with e[k - lag], (lags, outputs).
        own_band: (outputs,).
        inputs: Of e[k] with u[k - lag], (lags, outputs, inputs).
        input_band: (outputs, inputs), by Bartlett's formula, which allows for signals that are not white.
    """

    own: Array
    own_band: Array
    inputs: Array
    input_band: Array


def correlations(score: Score) -> Correlations:
    """The correlations of a prediction's errors. No pair of samples spans two runs."""
    lags = min(_MOST_LAGS, len(score.data) // 4) + 1
    with np.errstate(all="ignore"):
        errors = score.measured - score.predicted
    count = np.maximum(np.isfinite(errors).sum(axis=0), 1)
    joins = np.cumsum([len(run) for run in score.data.runs]).repeat(lags)
    e, u = (np.insert(_normalised(signal), joins, 0.0, axis=0) for signal in (errors, score.data.stacked()[0]))
    pairs = [(slice(lag, None), slice(len(e) - lag)) for lag in range(lags)]
    own, input_own = (np.array([np.einsum("ki,ki->i", s[now], s[past]) for now, past in pairs]) for s in (e, u))
    variance = np.maximum(1 + 2 * own[1:].T @ input_own[1:], 1) / count[:, None]
    inputs = np.array([e[now].T @ u[past] for now, past in pairs])
    return Correlations(own, _QUANTILE / np.sqrt(count), inputs, _QUANTILE * np.sqrt(variance))


def _normalised(signal: Array) -> Array:
    """Each channel about its mean and of length 1. Missing samples and constant channels are 0."""
    known = np.abs(signal) < 1e100
    values = np.where(known, signal, 0.0)
    centred = np.where(known, values - values.sum(axis=0) / np.maximum(known.sum(axis=0), 1), 0.0)
    length = np.linalg.norm(centred, axis=0)
    return centred / np.where(length > 1e-12 * np.linalg.norm(values, axis=0), length, np.inf)
