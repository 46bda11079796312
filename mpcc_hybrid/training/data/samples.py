"""The training data in the units of the equations."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mpcc_hybrid.models.family import Equations
from mpcc_hybrid.models.kernels.derivatives import Indices
from mpcc_hybrid.models.kernels.simulation import run
from mpcc_hybrid.models.kernels.state_fit import settle
from mpcc_hybrid.models.kernels.sweeps import SQUARED, Record, costs
from mpcc_hybrid.models.state import Statistics, known_states
from mpcc_hybrid.models.wrappers.predictor import predictor_inputs
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data import windows
from mpcc_hybrid.training.data.findings import first_move
from mpcc_hybrid.training.data.regression import bridged, lagged, least_squares, whole_times

FAR = 100.0
"""A mean loss of this, errors of ten standard deviations, is divergence."""
_STATISTICS_FROM = 20_000  # samples
_LONGEST_CORRELATION = 200
_LONGEST_REST, _REST_SAMPLES = 1_000, 8


@dataclass(frozen=True, eq=False)
class Samples:
    """All runs end to end.

    Attributes:
        u: (samples, inputs).
        y: (samples, outputs), with NaN where nothing was measured.
        weight: (outputs,). The loss sees each output times its weight.
        runs: The span of each run, (runs, 2).
        held_out: The spans that training does not see, (blocks, 2).
        at_rest: Whether each run starts at rest. It then has unmeasured samples in front, which fill a delay line.
        predicts: Whether u holds the inputs of a `Predictor`.
        derived: Keeps what many candidates need and is worked out from the samples alone.
    """

    u: Array
    y: Array
    weight: Array
    runs: Indices
    held_out: Indices
    at_rest: bool = False
    predicts: bool = False
    derived: dict[tuple[object, ...], Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def seen(self) -> Array:
        """y with NaN where it is held out."""
        seen = self.y.copy() if len(self.held_out) else self.y
        for first, end in self.held_out:
            seen[first:end] = np.nan
        return seen

    @cached_property
    def values(self) -> int:
        """How many were measured."""
        return int(np.count_nonzero(~np.isnan(self.y)))

    @cached_property
    def whole(self) -> Samples:
        """With nothing held out."""
        return replace(self, held_out=self.held_out[:0]) if len(self.held_out) else self

    @cached_property
    def predicting(self) -> Samples:
        """For a predictor. As in maximum likelihood, an output weighs by the inverse size of its innovations.

        Held-out outputs are no targets, but the predictor reads them: that of an unstable plant cannot do without.
        """
        y, weight = bridged(self.y), self.weight
        times = whole_times(y, self.runs, 4, 1)
        X = np.column_stack([lagged(y, times, 1, 4), lagged(self.u, times, 1, 4)])
        if len(weight) > 1 and len(X) > 2 * X.shape[1]:
            X, target = (X - X.mean(axis=0)) / (X.std(axis=0) + 1e-300), weight * (y[times] - y[times].mean(axis=0))
            sizes = np.maximum((target - X @ least_squares(X, target)).std(axis=0), 1e-4)
            weight = weight * np.exp(np.log(sizes).mean()) / sizes
        return replace(self, u=predictor_inputs(self.u, self.y), weight=weight, predicts=True)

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

    def rests(self, record: Record) -> Record | None:
        """For each window that starts at rest, one more from its state: had the inputs stayed, so would the outputs."""
        if not self.at_rest:
            return None
        p, u, y, spans = self.y.shape[1], [], [], [0]
        plant = self.u[:, : -2 * p] if self.predicts else self.u
        for first, (begin, end) in zip(record.spans[:, 0], windows.runs_of(self.runs, record.spans[:, 0]), strict=True):
            move = begin + first_move(plant[begin:end])
            length = min(end - first, _LONGEST_REST) * (first <= move and not np.isnan(self.y[begin:move]).all(0).any())
            row = np.append(plant[begin], np.zeros(2 * p * self.predicts))
            u.append(np.tile(row, (length, 1)))
            y.append(np.full((length, p), np.nan))
            if length:
                level = np.nanmean(self.y[begin:move][~np.isnan(self.y[begin:move]).all(axis=1)][:50], axis=0)
                y[-1][np.geomspace(1, length, _REST_SAMPLES).astype(int) - 1] = level
            spans.append(spans[-1] + length)
        return record._replace(u=np.vstack(u), y=np.vstack(y), spans=np.column_stack([spans[:-1], spans[1:]]))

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
        x0[~(cost <= FAR * np.diff(lead_in)[:, 0]) | ~np.isfinite(x0).all(axis=1), :hidden] = typical
        x0[:, hidden:] = known_states(equations, self.u, self.seen, first)[:, hidden:]
        precision = np.diag(0.01 / equations.state_sizes**2)
        settle(equations, theta, record._replace(loss=SQUARED), x0, (x0[:, :hidden].copy(), precision), 3)
        return x0

    def statistics(self, equations: Equations, theta: Array, spans: Indices, x0: Array) -> Statistics:
        """Of the free runs over these windows from these states."""
        x, errors = self.trajectories(equations, theta, spans, x0, _STATISTICS_FROM)
        x, errors = np.nan_to_num(x).clip(-1e100, 1e100), errors.clip(-1e100, 1e100)  # finite even if it diverges
        mean, counts = x.mean(axis=0), (~np.isnan(errors)).sum(axis=0)
        error = np.where(counts, np.sqrt(np.nansum(errors**2, axis=0) / np.maximum(counts, 1)), 1 / self.weight)
        return Statistics(mean, (x - mean).T @ (x - mean) / len(x), error)

    def correlation_time(self, equations: Equations, theta: Array, spans: Indices, x0: Array) -> float:
        """How many samples of those free runs' errors are worth one independent one: 1 + 2 sum(correlation^2)."""
        errors = np.nan_to_num(self.trajectories(equations, theta, spans, x0, _STATISTICS_FROM / 5)[1] * self.weight)
        lags = min(_LONGEST_CORRELATION, len(errors) // 4 + 1)
        size = 1 << (len(errors) + lags).bit_length()
        covariance = np.fft.irfft((np.abs(np.fft.rfft(errors, size, axis=0)) ** 2).sum(axis=1))[:lags]
        return float(2 * np.sum((covariance / covariance[0]) ** 2) - 1) if 0 < covariance[0] < np.inf else 1.0

    def visited(self, equations: Equations, theta: Array, length: int) -> Iterator[tuple[Array, Array]]:
        """The states that the equations pass through on these samples, with the inputs there, in rows of (x, u)."""
        if equations.lagged:
            times = np.flatnonzero(windows.startable(equations, self.y, self.runs))
            yield known_states(equations, self.u, self.y, times), self.u[times]
        for record in (self.record(equations, each, np.inf, SQUARED) for each in (length, len(self.u))):
            for (first, end), x0 in zip(record.spans, self.initial_states(equations, theta, record), strict=True):
                yield run(equations, theta, x0, self.u[first:end])[0][:-1], self.u[first:end]

    def trajectories(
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
