"""Scoring a model in free-run simulation."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from mpcc_hybrid.models.system import System
from mpcc_hybrid.signals import metrics
from mpcc_hybrid.signals.arrays import Array, as_count
from mpcc_hybrid.signals.dataset import Dataset
from mpcc_hybrid.signals.plots import AxesArray, Trace, label, plot_panels

if TYPE_CHECKING:
    import pandas as pd

    from mpcc_hybrid.signals.plots import AxesLike

DEFAULT_WARMUP = 50


@dataclass(frozen=True, eq=False, repr=False)
class Score:
    """What `evaluate` and `predict` return: a model's outputs against the measured ones, after the warm-up.

    `bfr`, `r2` and `rmse` pool all outputs in the user's units, so the largest output counts most; `to_frame`
    has them for each output. A model that diverged has an infinite `rmse`.

    Attributes:
        data: The samples that were scored.
        predicted: The model's outputs, (samples, outputs), with runs end to end.
    """

    data: Dataset
    predicted: Array

    @cached_property
    def measured(self) -> Array:
        """The measured outputs, shaped like `predicted`."""
        return self.data.stacked()[1]

    @cached_property
    def _sums(self) -> Array:
        return np.array(metrics.squared_sums(self.measured, self.predicted))

    @property
    def bfr(self) -> float:
        """Best fit rate, 1 - |Y - Yhat| / |Y - mean(Y)|. 1 is perfect, and 0 is no better than the mean."""
        error, spread, _ = self._sums.sum(axis=1)
        return float(metrics.bfr(error, spread))

    @property
    def r2(self) -> float:
        """Coefficient of determination, 1 - |Y - Yhat|^2 / |Y - mean(Y)|^2."""
        error, spread, _ = self._sums.sum(axis=1)
        return float(metrics.r2(error, spread))

    @property
    def rmse(self) -> float:
        """Root mean square error."""
        error, _, count = self._sums.sum(axis=1)
        return float(metrics.rmse(error, count))

    def to_frame(self) -> pd.DataFrame:
        """BFR, R2 and RMSE of each output."""
        import pandas as pd

        error, spread, count = self._sums
        columns = {"bfr": metrics.bfr(error, spread), "r2": metrics.r2(error, spread)}
        columns["rmse"] = metrics.rmse(error, count)
        return pd.DataFrame(columns, index=pd.Index(self.data.output_names, name="output"))

    def plot(self, ax: AxesLike | None = None) -> AxesArray:
        """Plot the measured and the model's outputs against time, and return the axes."""
        fits = metrics.bfr(*self._sums[:2])
        shown = np.where(np.abs(self.predicted) < 1e100, self.predicted, np.nan)
        panels = [
            (
                label(name, self.data.units),
                [
                    Trace(self.measured[:, i], "measured", style={"color": "0.55"}),
                    Trace(shown[:, i], f"model (BFR {fits[i]:.3g})"),
                ],
            )
            for i, name in enumerate(self.data.output_names)
        ]
        return plot_panels(panels, self.data.dt, ax, joins=np.cumsum([len(run) for run in self.data.runs])[:-1])

    def __repr__(self) -> str:
        return f"Score(bfr={self.bfr:.4g}, r2={self.r2:.4g}, rmse={self.rmse:.4g}, samples={len(self.data)})"


def evaluate(model: System, data: Dataset, warmup: int | None = None) -> Score:
    """Score a model in a free run: simulate it from the inputs alone, and compare with the measured outputs.

    Args:
        model: A `Model` or an `LCModel`.
        data: Data with the model's channels and sample time.
        warmup: The first samples of each run, which give the initial state and are not scored. By default 50,
            or a fifth of a shorter run, and at least what the model needs. Runs no longer than that are left out.

    Examples:
        >>> score = mh.evaluate(model, test)
        >>> print(score.bfr, score.to_frame())
    """
    data = model.matched(data)
    if warmup is not None:
        as_count(warmup, "For this model, warmup", model.history_needed)
    scored, predicted = [], []
    for run in data.runs:
        first = warmup or default_warmup(model, len(run))
        if len(run) > first:
            scored.append(run[first:])
            predicted.append(model.simulate(run.u[first:], history=run[:first]).y)
    if not scored:
        raise ValueError(f"Too few samples: none is left to score after a warm-up of {first}.")
    return Score(data.with_runs(scored), np.concatenate(predicted))


def default_warmup(model: System, samples: int) -> int:
    """The warm-up of a run of that many samples."""
    return max(model.history_needed, min(DEFAULT_WARMUP, samples // 5))
