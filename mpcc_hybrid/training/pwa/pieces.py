"""A lagged PWA model as one function per output, and the samples that such a function is fitted to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpcc_hybrid.models.families.pwa import LaggedPWA
from mpcc_hybrid.models.kernels.derivatives import Indices
from mpcc_hybrid.models.layout import Lags
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data.samples import Samples
from mpcc_hybrid.training.data.windows import runs_of
from mpcc_hybrid.training.pwa.kernels import assign
from mpcc_hybrid.training.task import Task


class Pieces(NamedTuple):
    """The function max(theta[:alphas] @ z) - max(theta[alphas:] @ z). Side 0 is alpha, and side 1 is beta."""

    theta: Array
    alphas: int

    @property
    def counts(self) -> tuple[int, int]:
        return self.alphas, len(self.theta) - self.alphas

    def on(self, table: Array) -> tuple[Indices, Array]:
        """The row of theta that is highest on each side, (2, N), and the residual, for a `regression_table`."""
        active, residual = np.empty((2, table.shape[1]), np.int64), np.empty(table.shape[1])
        assign(table, self.theta, self.alphas, active, residual)
        return active, residual

    def error(self, table: Array) -> float:
        """The mean squared residual."""
        return float(np.square(self.on(table)[1]).mean())

    def split(self, piece: int, hinge: Array) -> Pieces:
        """With theta[piece] + hinge as one more piece, in the row after it."""
        theta = np.insert(self.theta, piece + 1, self.theta[piece] + hinge, axis=0)
        return Pieces(theta, self.alphas + int(piece < self.alphas))

    def pruned(self, table: Array, least: int) -> Pieces:
        """Without the pieces that are highest on fewer than `least` samples. Each side keeps one."""
        used = np.bincount(self.on(table)[0].ravel(), minlength=len(self.theta))
        kept = np.concatenate([side >= min(least, side.max()) for side in np.split(used, [self.alphas])])
        return Pieces(self.theta[kept], int(kept[: self.alphas].sum()))


def model_of(task: Task, family: LaggedPWA, functions: Sequence[Pieces]) -> Model:
    """The model of these functions, on the family's lags."""
    equations = task.equations(replace(family, pieces=[f.counts for f in functions]))
    theta = np.concatenate([f.theta.ravel() for f in functions])
    return task.model(equations, theta)


def functions_of(model: Model) -> list[Pieces]:
    """The functions of a model."""
    p = model.parameters
    return [Pieces(np.vstack([p[f"alpha{i}"], p[f"beta{i}"]]), len(p[f"alpha{i}"])) for i in range(len(model.outputs))]


def regression_table(samples: Samples, lags: Lags, past: Array, target: Array, most: int) -> Array:
    """One column [regressors, 1, target] for each of at most `most` samples, evenly spread.

    A sample is left out if its target or one of its regressors is NaN, or if they are not all in one run.

    Args:
        samples: The inputs and the runs.
        lags: Which regressors.
        past: The outputs that the regressors are taken from, (samples, outputs).
        target: (samples,).
    """
    regressors, ahead = lags.regressors(samples.u.shape[1], past.shape[1]), int(not lags.feedthrough)
    usable, whole = ~np.isnan(target), np.isnan(past).sum(axis=1) == 0
    for lag in range(1, lags.output_lags + 1):
        usable[lag:] &= whole[:-lag]
    times = np.flatnonzero(usable)
    times = times[times - ahead - max(r.lag for r in regressors) >= runs_of(samples.runs, times)[:, 0]]
    times = times[np.linspace(0, len(times) - 1, min(len(times), most)).astype(np.int64)]
    signals = {"u": samples.u, "y": past}
    rows = [signals[r.signal][times - ahead - r.lag, r.channel] for r in regressors]
    return np.array([*rows, np.ones(len(times)), target[times]])
