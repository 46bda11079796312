"""How well a model does on each block of the record."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpcc_hybrid.estimation.score import DEFAULT_WARMUP
from mpcc_hybrid.models.family import Equations
from mpcc_hybrid.models.kernels.derivatives import Indices
from mpcc_hybrid.models.kernels.sweeps import Record, costs
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.state import StateFit, Statistics, known_states, past_samples
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data import windows
from mpcc_hybrid.training.data.probes import runs_away
from mpcc_hybrid.training.data.samples import FAR, Samples
from mpcc_hybrid.training.task import Task

EXACT = 1e-14
"""Errors below this are rounding."""
DIVERGES, RUNS_AWAY = "diverges", "runs away on new inputs"
_BLOCKS = 40
_SHORT_RUN, _SHORT_RUNS = 200, 20  # samples in each, and how many


class Trial(NamedTuple):
    """A model and its errors, which are mean losses per output.

    Attributes:
        equations: Those that were judged: the model's own, or its predictor's.
        theta: Their parameters.
        statistics: Their statistics.
        losses: The share of each of the record's `Blocks` in the error over all samples.
        error: On the held-out blocks, or on all if there are none.
        fault: `DIVERGES`, `RUNS_AWAY` or nothing.
    """

    model: Model
    equations: Equations
    theta: Array
    statistics: Statistics | None
    losses: Array
    error: float
    fault: str

    @property
    def rank(self) -> tuple[int, float]:
        """The better trial sorts first."""
        return ("", RUNS_AWAY, DIVERGES).index(self.fault), self.error


class Blocks(NamedTuple):
    """Each run after its warm-up, in spans that are either held out or not, with the `values` measured in each."""

    spans: Indices
    held_out: NDArray[np.bool_]
    values: Indices


def blocks_of(samples: Samples) -> Blocks:
    if ("blocks",) not in samples.derived:
        measured = np.append(0, np.cumsum(np.count_nonzero(~np.isnan(samples.y), axis=1)))
        logged = windows.usable(samples.runs, samples.y, np.ones(len(samples.y), dtype=bool))
        edges = np.unique([*windows.warmed_up(logged), *samples.runs.ravel(), *samples.held_out.ravel()])
        spans = np.column_stack([edges[:-1], edges[1:]])
        spans = spans[
            np.isin(
                np.searchsorted(np.ravel([windows.warmed_up(logged), logged[:, 1]], "F"), spans[:, 0], "right") % 2, 1
            )
        ]
        spans = windows.cut(spans, max(2, np.diff(spans).sum() // _BLOCKS))
        held_out = np.searchsorted(samples.held_out.ravel(), spans[:, 0], "right") % 2 == 1
        held_out = held_out if held_out.any() else ~held_out
        samples.derived["blocks",] = Blocks(spans, held_out, np.diff(measured[spans])[:, 0])
    return samples.derived["blocks",]


def judged(task: Task, samples: Samples, equations: Equations, theta: Array, statistics: Statistics | None) -> Trial:
    """By one run over each run of the record, from its warm-up. That of a predictor gives the one-step errors.

    A free run over the held-out blocks is also made in short stretches, each from the warm-up just before it, and
    counts half. That shows a model whose state cannot be told from noisy samples, as a controller has to.
    """
    model, blocks = task.model(equations, theta, statistics), blocks_of(samples)
    fit = StateFit(equations, theta, statistics, samples.weight)
    totals = _through_blocks(task, samples, fit)
    losses, error = totals / blocks.values.sum(), totals[blocks.held_out].sum() / blocks.values[blocks.held_out].sum()
    if not losses.sum() < FAR:
        return Trial(model, equations, theta, statistics, losses, np.inf, DIVERGES)
    if samples.predicts:
        return Trial(model, equations, theta, statistics, losses, float(error), "")
    short = windows.thinned(windows.cut(samples.held_out, _SHORT_RUN), _SHORT_RUN * _SHORT_RUNS)
    spans, x0 = _fresh_starts(samples, fit, short)
    if values := sum(np.count_nonzero(~np.isnan(samples.y[first:end])) for first, end in spans):
        record = Record(samples.u, samples.y, samples.weight, spans, task.loss_address)
        error = (error + costs(equations, record, theta, x0)[0].sum() / values) / 2
    fault = DIVERGES if not error < FAR else RUNS_AWAY * runs_away(model, samples)
    return Trial(model, equations, theta, statistics, losses, float(error), fault)


def _through_blocks(task: Task, samples: Samples, fit: StateFit) -> Array:
    """The summed loss of each block. A run starts as soon after its warm-up as it can.

    The samples before that, as those that fill a long delay line, count with the model's mean loss on the others.
    """
    spans, _, values = blocks_of(samples)
    firsts = np.flatnonzero(np.append(True, spans[1:, 0] > spans[:-1, 1]))
    whole = np.column_stack([spans[firsts, 0], windows.runs_of(samples.runs, spans[firsts, 0])[:, 1]])
    possible, starts = _fresh_starts(samples, fit, whole)
    totals, missed = np.zeros(len(spans)), values.astype(float)
    for (first, end), x in zip(possible, starts, strict=True):
        inside = np.flatnonzero((spans[:, 1] > first + 1) & (spans[:, 0] < end))
        record = Record(samples.u, samples.y, samples.weight, spans[inside], task.loss_address)
        record.spans[:1, 0] = first
        x0 = np.tile(x, (len(inside), 1))
        totals[inside] = costs(fit.equations, record, fit.theta, x0, chained=True)[0]
        missed[inside] = 0
        for block in inside[:1]:
            missed[block] = np.count_nonzero(~np.isnan(samples.y[spans[block, 0] : first]))
    covered = values.sum() - missed.sum()
    return totals + missed * np.minimum(totals.sum(), 1e300) / covered if covered else totals + np.inf


def _fresh_starts(samples: Samples, fit: StateFit, spans: Indices) -> tuple[Indices, Array]:
    """The spans from where the equations can start, and their state there from the samples before."""
    equations, u, y = fit.equations, samples.u, samples.y
    # A lagged state holds y[k] itself, so such a model starts one sample sooner.
    sooner = int(equations.lagged and not equations.feedthrough)
    key = "fresh", equations.layout[equations.hidden :], equations.family.encoder_lags, sooner, spans.tobytes()
    if key not in samples.derived:
        samples.derived[key] = windows.usable(
            spans - np.array([sooner, 0]), y, windows.startable(equations, y, samples.runs)
        )
    spans, first = samples.derived[key], samples.derived[key][:, 0]
    x0 = known_states(equations, u, y, first)
    if equations.family.encoder_lags and len(spans):
        x0[:, : equations.hidden] = equations.encoder(past_samples(equations, u, y, first).T, fit.theta).full().T
    elif equations.hidden and len(spans):
        earliest = windows.runs_of(samples.runs, first)[:, 0] + equations.reach
        warmups = np.column_stack([np.maximum(earliest, first - DEFAULT_WARMUP), first])
        if equations.moving > equations.hidden:  # its output lags must be measured where the warm-up starts
            warmups[:, 0] = np.where(
                np.isnan(known_states(equations, u, y, warmups[:, 0])).any(axis=1), first, warmups[:, 0]
            )
        x0 = fit.fitted(u, y, warmups)
    return spans, x0
