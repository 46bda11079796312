"""The training data in the units of the equations, and how well a set of parameters does on what is held out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mpcc_hybrid.estimation.score import DEFAULT_WARMUP
from mpcc_hybrid.models.family import Equations
from mpcc_hybrid.models.kernels.derivatives import Indices
from mpcc_hybrid.models.kernels.simulation import run
from mpcc_hybrid.models.kernels.state_fit import settle
from mpcc_hybrid.models.kernels.sweeps import SQUARED, Record, costs
from mpcc_hybrid.models.model import Model, Statistics
from mpcc_hybrid.models.state import fitted_states, known_states, past_samples
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data import windows

DIVERGED = 1e6
"""What is added to the error of a model whose free run over a whole record leaves the data far behind."""
EXACT = 1e-14
"""Held-out errors below this are rounding."""
_DRIFT = 10.0  # the error of whole runs over that of windows
_FAR = 100.0  # a mean loss: errors of ten standard deviations
_UNSTABLE = 100.0  # how much better over the horizon a model must be that diverges beyond it
_SHORT_RUN, _SHORT_RUNS = 200, 20  # samples in each, and how many
_STATISTICS_FROM = 20_000  # samples
_LONGEST_CORRELATION = 200


@dataclass(frozen=True, eq=False)
class Samples:
    """All runs end to end.

    Attributes:
        u: (samples, inputs).
        y: (samples, outputs), with NaN where nothing was measured.
        weight: (outputs,). An output times its weight has unit variance.
        runs: The span of each run, (runs, 2).
        held_out: The spans that training does not see, (blocks, 2).
        horizon: The user's window. If there is one, a model that diverges in the long run is judged over that.
        derived: Keeps what many candidates need and is worked out from the samples alone.
    """

    u: Array
    y: Array
    weight: Array
    runs: Indices
    held_out: Indices
    horizon: int | None = None
    derived: dict[tuple[object, ...], Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def seen(self) -> Array:
        """y with NaN where it is held out."""
        seen = self.y.copy() if len(self.held_out) else self.y
        for first, end in self.held_out:
            seen[first:end] = np.nan
        return seen

    def record(self, equations: Equations, length: int, most: float, loss: int) -> Record:
        """Windows of about this length for training, with about `most` samples in all or fewer."""
        key = equations.layout[equations.hidden :], equations.family.encoder_lags, length
        if key not in self.derived:
            possible = windows.startable(equations, self.seen, self.runs)
            self.derived[key] = windows.usable(windows.cut(self.runs, length), self.seen, possible)
        if not len(self.derived[key]):
            raise ValueError(
                f"Too few samples: no run has the measured samples in a row that {equations.family} needs."
            )
        return Record(self.u, self.seen, self.weight, windows.thinned(self.derived[key], most), loss)

    def initial_states(self, equations: Equations, theta: Array, record: Record) -> Array:
        """For each window, the state that fits it, sought from where a free run from a little earlier gets to."""
        first, hidden = record.spans[:, 0], equations.hidden
        typical = equations.typical_state
        earliest = windows.runs_of(self.runs, first)[:, 0] + equations.reach
        lead_in = np.column_stack([np.maximum(earliest, first - np.diff(record.spans)[:, 0]), first])
        x0 = known_states(equations, self.u, self.seen, lead_in[:, 0] if hidden else first)
        if not hidden:
            return x0
        x0[:, :hidden] = typical
        cost, x0 = costs(equations, record._replace(spans=lead_in, loss=SQUARED), theta, x0)
        x0[~(cost <= _FAR * np.diff(lead_in)[:, 0]) | ~np.isfinite(x0).all(axis=1), :hidden] = typical
        x0[:, hidden:] = known_states(equations, self.u, self.seen, first)[:, hidden:]
        precision = np.diag(0.01 / equations.state_sizes**2)
        settle(equations, theta, record._replace(loss=SQUARED), x0, (x0[:, :hidden].copy(), precision), 3)
        return x0

    def statistics(self, equations: Equations, theta: Array, spans: Indices, x0: Array) -> Statistics:
        """Of the free runs over these windows from these states."""
        x, errors = self._trajectories(equations, theta, spans, x0, _STATISTICS_FROM)
        mean, counts = x.mean(axis=0), (~np.isnan(errors)).sum(axis=0)
        error = np.where(counts, np.sqrt(np.nansum(errors**2, axis=0) / np.maximum(counts, 1)), 1 / self.weight)
        return Statistics(mean, (x - mean).T @ (x - mean) / len(x), error)

    def correlation_time(self, equations: Equations, theta: Array, spans: Indices, x0: Array) -> float:
        """How many samples of those free runs' errors are worth one independent one: 1 + 2 sum(correlation^2)."""
        errors = np.nan_to_num(self._trajectories(equations, theta, spans, x0, _STATISTICS_FROM / 5)[1] * self.weight)
        lags = min(_LONGEST_CORRELATION, len(errors) // 4 + 1)
        size = 1 << (len(errors) + lags).bit_length()
        covariance = np.fft.irfft((np.abs(np.fft.rfft(errors, size, axis=0)) ** 2).sum(axis=1))[:lags]
        return float(2 * np.sum((covariance / covariance[0]) ** 2) - 1) if 0 < covariance[0] < np.inf else 1.0

    def visited(self, model: Model, length: int) -> Iterator[tuple[Array, Array]]:
        """The states that the model passes through on these samples, with the inputs there, in rows of (x, u)."""
        equations, theta = model.equations, model.theta
        if equations.lagged:
            times = np.flatnonzero(windows.startable(equations, self.y, self.runs))
            yield known_states(equations, self.u, self.y, times), self.u[times]
        for record in (self.record(equations, each, np.inf, SQUARED) for each in (length, len(self.u))):
            for (first, end), x0 in zip(record.spans, self.initial_states(equations, theta, record), strict=True):
                yield run(equations, theta, x0, self.u[first:end])[0][:-1], self.u[first:end]

    def errors(self, model: Model, loss: int) -> tuple[float, float]:
        """The mean loss of one output in free runs: over the held-out blocks, if there are any, and over all samples.

        They are simulated twice: in short stretches, each from the warm-up just before it, and from the warm-up at
        the start of their run. The first shows a model whose state cannot be told from a noisy warm-up, and the
        second one that drifts.
        """
        whole = np.column_stack([windows.warmed_up(self.runs), self.runs[:, 1]])
        far, long = self.free_runs(model, whole, loss, (self.y, self._hidden_from_training))
        if self.horizon and not far < _FAR:
            pieces = windows.cut(self.held_out if len(self.held_out) else whole, self.horizon)
            pieces = windows.thinned(pieces, self.horizon * windows.MAX_WINDOWS)
            error = _UNSTABLE * self.free_runs(model, pieces, loss, (self.y,))[0]
        else:
            short = self.free_runs(model, self._short_runs, loss, (self.y,))[0] if len(self.held_out) else far
            if not len(self.held_out) or np.isnan(long):
                long = far
            if np.isnan(short):
                short = long
            error = (short + long) / 2 if far < _FAR else short + DIVERGED
        error = error if np.isfinite(error) else np.inf
        return error, far if far < _FAR else error

    def drifts(self, error: float, objective: float) -> bool:
        """Whether a model does far better on its windows than on whole runs. Their initial states then hide a fault."""
        return not self.horizon and error * self.y.shape[1] > _DRIFT * abs(objective) + EXACT

    def whole(self) -> Samples:
        """With nothing held out."""
        return replace(self, held_out=self.held_out[:0])

    @cached_property
    def _short_runs(self) -> Indices:
        """A long block would dilute the error of the initial state, which a controller meets at every step."""
        return windows.thinned(windows.cut(self.held_out, _SHORT_RUN), _SHORT_RUN * _SHORT_RUNS)

    @cached_property
    def _hidden_from_training(self) -> Array:
        return np.where(np.isnan(self.seen), self.y, np.nan)

    def _trajectories(
        self, equations: Equations, theta: Array, spans: Indices, x0: Array, most: float
    ) -> tuple[Array, Array]:
        """The states and the errors of about `most` samples of the windows, end to end."""
        states, errors = [], []
        for w in np.searchsorted(spans[:, 0], windows.thinned(spans, most)[:, 0]):
            part = slice(spans[w, 0], min(spans[w, 1], spans[w, 0] + _STATISTICS_FROM))
            x, predicted = run(equations, theta, x0[w], self.u[part])
            states.append(x[:-1])
            errors.append(predicted - self.seen[part])
        return np.concatenate(states), np.concatenate(errors)

    def free_runs(self, model: Model, spans: Indices, loss: int, targets: tuple[Array, ...]) -> list[float]:
        """The mean loss against each target, from fresh states. NaN if a target has no sample in the spans."""
        spans, x0 = self._fresh_starts(model, spans)
        means = []
        for y in targets:
            count = sum(np.count_nonzero(~np.isnan(y[first:end])) for first, end in spans)
            record = Record(self.u, y, self.weight, spans, loss)
            total = costs(model.equations, record, model.theta, x0)[0].sum() if count else 0
            means.append(float(total / count) if count else np.nan)
        return means

    def _fresh_starts(self, model: Model, spans: Indices) -> tuple[Indices, Array]:
        """The spans from where the model can start, and its state there from the samples before."""
        equations, lagged = model.equations, int(model.equations.lagged and not model.feedthrough)
        key = "fresh", equations.layout[equations.hidden :], equations.family.encoder_lags, lagged, spans.tobytes()
        if key not in self.derived:
            # A lagged state holds y[k] itself, so such a model starts one sample sooner.
            possible = windows.startable(equations, self.y, self.runs)
            self.derived[key] = windows.usable(spans - np.array([lagged, 0]), self.y, possible)
        spans, first = self.derived[key], self.derived[key][:, 0]
        x0 = known_states(equations, self.u, self.y, first)
        if model.family.encoder_lags and len(spans):
            past = past_samples(equations, self.u, self.y, first)
            x0[:, : equations.hidden] = equations.encoder(past.T, model.theta).full().T
        elif equations.hidden and len(spans):
            earliest = windows.runs_of(self.runs, first)[:, 0] + equations.reach
            warmups = np.column_stack([np.maximum(earliest, first - DEFAULT_WARMUP), first])
            x0 = fitted_states(model, self.u, self.y, warmups)
        return spans, x0
