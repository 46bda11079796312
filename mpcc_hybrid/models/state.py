"""The state of a model at the end of a history of samples, in the units of its equations."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpcc_hybrid.models.family import Equations
from mpcc_hybrid.models.kernels.derivatives import Indices
from mpcc_hybrid.models.kernels.simulation import run
from mpcc_hybrid.models.kernels.state_fit import settle
from mpcc_hybrid.models.kernels.sweeps import SQUARED, Record, costs
from mpcc_hybrid.models.layout import Sample
from mpcc_hybrid.signals.arrays import Array, frozen

FITTED_SAMPLES = 100
"""A hidden state is fitted to this many measured samples at the end of a history, or to 4 per state if that is more."""
_GUESSES = 5
_NUDGE = 1e-3
_MOST_GROWTH = 1e7
_TRUST = 3.0  # extra weight on the samples against the prior, since a short simulation errs less than a long one


@dataclass(frozen=True, eq=False)
class Statistics:
    """Statistics of the training run, in the units of the equations. Observers take them as their prior.

    Attributes:
        state_mean: (states,).
        state_covariance: (states, states).
        error: Root mean square of each output's error, disturbances included, (outputs,).
    """

    state_mean: Array
    state_covariance: Array
    error: Array

    def __post_init__(self) -> None:
        for array in (self.state_mean, self.state_covariance, self.error):
            frozen(array)


class Prior(NamedTuple):
    """What is assumed when a hidden state is fitted to a warm-up.

    Attributes:
        weight: Of each output's errors.
        mean: Of the state.
        precision: The inverse of its covariance. Zero for a model given by hand.
        root: R, such that R R' is the spread over which guesses are drawn.
    """

    weight: Array
    mean: Array
    precision: Array
    root: Array


@dataclass(frozen=True, eq=False)
class StateFit:
    """Estimates the state of a model from past samples. `weight` gives each output unit variance."""

    equations: Equations
    theta: Array
    statistics: Statistics | None
    weight: Array

    @property
    def history_needed(self) -> int:
        """The fewest samples from which the state can be had."""
        equations = self.equations
        if equations.family.encoder_lags:
            return max(equations.family.encoder_lags, equations.reach + 1)
        # Without a prior, each hidden state takes one measurement.
        return equations.reach + max(1, -(-equations.hidden // equations.outputs) if self.statistics is None else 1)

    def after(self, u: Array, y: Array) -> Array:
        """The state one sample after the last row of u and y."""
        equations = self.equations
        if equations.lagged:
            return self._lagged(u, y)
        end = np.array([len(u)])
        if equations.family.encoder_lags and not np.isnan(past := past_samples(equations, u, y, end)[0]).any():
            x = known_states(equations, u, y, end)[0]
            x[: equations.hidden] = equations.encoder(past, self.theta).full()[:, 0]
            return x
        measured = equations.reach + np.flatnonzero(~np.isnan(y[equations.reach :]).all(axis=1))
        if not len(measured):
            raise ValueError("The history has no measured output from which to tell the state.")
        first = measured[-max(FITTED_SAMPLES, 4 * equations.hidden) :][0] - equations.reach
        u, y = np.array(u[first:], order="C"), np.array(y[first:], order="C")
        x = self.fitted(u, y, np.array([[equations.reach, len(u)]]))[0]
        if not np.isfinite(x).all():
            raise ValueError("The model diverges on this history from every state that was tried.")
        return x

    def fitted(self, u: Array, y: Array, spans: Indices) -> Array:
        """The state after each span of samples: the end of the free run that explains the span best.

        The training statistics are a weak prior on its initial state. Several guesses are tried, since the fit of a
        nonlinear model has local minima. A span on which all of them diverge gets NaN.
        """
        equations, hidden = self.equations, self.equations.hidden
        weight, mean, precision, root = self.prior()
        draws = np.random.default_rng(0).standard_normal((_GUESSES, hidden))
        draws[0] = 0
        record = Record(u, y, weight, np.repeat(self._well_posed(u, y, spans, mean), _GUESSES, axis=0), SQUARED)
        x0 = known_states(equations, u, y, record.spans[:, 0])
        x0[:, :hidden] = np.tile(mean + draws @ root.T, (len(spans), 1))
        cost, ends = settle(equations, self.theta, record, x0, (mean, precision), 30)
        cost, ends = cost.reshape(len(spans), -1), ends.reshape(len(spans), _GUESSES, -1)
        # Keep the first guess unless another is clearly better, so that unobservable states keep their typical values.
        first_stands = cost[:, 0] <= 1.001 * cost.min(axis=1) + 1e-18 * np.nansum((weight * y[slice(*spans[0])]) ** 2)
        best = np.where(first_stands, 0, cost.argmin(axis=1))
        return np.where(np.isfinite(cost.min(axis=1))[:, None], ends[np.arange(len(spans)), best], np.nan)

    def prior(self) -> Prior:
        """From the training statistics, or uninformative without them."""
        equations, hidden, statistics = self.equations, self.equations.hidden, self.statistics
        weight = self.weight
        if statistics is None:
            return Prior(
                weight, equations.typical_state, np.zeros((hidden, hidden)), np.diag(0.7 * equations.state_sizes)
            )
        mean, covariance = statistics.state_mean[:hidden], statistics.state_covariance[:hidden, :hidden]
        size = np.sqrt(np.maximum(np.diag(covariance), 0)) + 1e-6 * np.abs(mean) + 1e-9
        variances, axes = np.linalg.eigh(covariance / np.outer(size, size))
        root = size[:, None] * axes * np.sqrt(np.maximum(variances, 0) + 1e-4)
        inverse = np.linalg.inv(root)
        return Prior(_TRUST / np.maximum(statistics.error, 1e-9 / weight), mean, inverse.T @ inverse, root)

    def _well_posed(self, u: Array, y: Array, spans: Indices, guess: Array) -> Indices:
        """The spans, shortened from the front while an unstable model would blow up the rounding of its state."""
        equations, hidden, spans = self.equations, self.equations.hidden, spans.copy()
        nudge = _NUDGE * equations.state_sizes * np.random.default_rng(0).uniform(0.5, 1, hidden)
        while True:
            record = Record(u, y, np.zeros(equations.outputs), np.repeat(spans, 2, axis=0), SQUARED)
            x = known_states(equations, u, y, record.spans[:, 0])
            x[:, :hidden] = np.tile([guess, guess + nudge], (len(spans), 1))
            _, x = costs(equations, record, self.theta, x)
            with np.errstate(all="ignore"):
                growth = np.abs((x[::2] - x[1::2])[:, :hidden] / nudge).max(axis=1)
            halves = np.diff(spans)[:, 0] // 2
            shorten = ~(growth < _MOST_GROWTH) & (halves > hidden)
            if not shorten.any():
                return spans
            spans[shorten, 0] += halves[shorten]

    def _lagged(self, u: Array, y: Array) -> Array:
        """Take the last state that was measured whole, and step on, putting in whatever was measured since."""
        signals = {"u": u, "y": y}
        samples = [entry for entry in self.equations.layout if isinstance(entry, Sample)]

        def measured(k: int) -> Array:
            return np.array(
                [signals[s.signal][k - s.lag, s.channel] if k - s.lag < len(u) else np.nan for s in samples]
            )

        times = range(len(u) - 1, self.history_needed - 2, -1)
        start = next((k for k in times if not np.isnan(measured(k)).any()), None)
        if start is None:
            raise ValueError(f"The history has no {self.history_needed} samples in a row with measured outputs.")
        x = measured(start)
        for k in range(start, len(u)):
            known = measured(k + 1)
            x = np.where(np.isnan(known), run(self.equations, self.theta, x, u[k : k + 1])[0][1], known)
        return x


def known_states(equations: Equations, u: Array, y: Array, times: Indices) -> Array:
    """The states at these times, (times, states), as far as they are samples. Hidden states are zero."""
    x = np.zeros((len(times), equations.states))
    for i, entry in enumerate(equations.layout):
        if isinstance(entry, Sample):
            x[:, i] = (u if entry.signal == "u" else y)[times - entry.lag, entry.channel]
    return x


def past_samples(equations: Equations, u: Array, y: Array, times: Indices) -> Array:
    """What the encoder reads to give the state at each of these times."""
    rows = times[:, None] + np.arange(-equations.family.encoder_lags, 0)
    return np.concatenate([u[rows], y[rows]], axis=2).reshape(len(times), -1)
