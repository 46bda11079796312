"""The error of predictions against how far ahead they are, beside two baselines."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mpcc_hybrid.estimation.prediction import forecasts
from mpcc_hybrid.models.families.linear import Linear
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals import metrics
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.dataset import Dataset
from mpcc_hybrid.training.fit import fit

MODEL, LINEAR, HOLD = "this model", "linear model", "last value held"

_BASELINE_SAMPLES = 10_000
_ORIGINS = 3000


@dataclass(frozen=True, eq=False)
class HorizonErrors:
    """Root mean square errors of predictions from the same origins.

    Attributes:
        steps: How far ahead, rising from 1.
        rmse: (steps, outputs) for `MODEL`, `HOLD` and, if there is one, `LINEAR`.
    """

    steps: NDArray[np.int64]
    rmse: dict[str, Array]


def linear_baseline(model: Model, data: Dataset) -> Model | None:
    """The better of two linear models with this one's dead time and feedthrough; None if the data allow neither."""
    outputs, fits = len(model.outputs), []
    delay = getattr(model.family, "delay", 0) or 0
    for states in sorted({min(2 * outputs, 12), min(2 * outputs + 2, 16)}):
        with suppress(ValueError, RuntimeError):  # too few samples, an output that does not move, or divergence
            family = Linear(states, feedthrough=model.feedthrough, delay=delay)
            fits.append(fit(data[:_BASELINE_SAMPLES], family, effort=0.5))
    return min(fits, key=lambda found: found.held_out_error).model if fits else None


def horizon_errors(model: Model, linear: Model | None, data: Dataset, warmup: int, longest: int) -> HorizonErrors:
    """The errors of up to `longest` steps ahead."""
    steps = np.unique(np.geomspace(1, longest, 24).round().astype(np.int64))
    stride = 1 + len(data) // _ORIGINS
    parts = {
        name: list(forecasts(candidate, data, steps, warmup, stride))
        for name, candidate in ((MODEL, model), (LINEAR, linear))
        if candidate is not None
    }
    measured = np.concatenate([run.y[origins[:, None] + steps] for run, origins, _ in parts[MODEL]])
    predicted = {name: np.concatenate([values for _, _, values in runs]) for name, runs in parts.items()}
    predicted[HOLD] = np.concatenate([_held(run.y)[origins, None] for run, origins, _ in parts[MODEL]])
    return HorizonErrors(steps, dict(_errors(measured, predicted)))


def _errors(measured: Array, predicted: dict[str, Array]) -> Iterator[tuple[str, Array]]:
    for name, values in predicted.items():
        error, _, count = metrics.squared_sums(measured, values)
        yield name, metrics.rmse(error, count)


def _held(y: Array) -> Array:
    """Each output's last measured value; its first one before that."""
    seen = ~np.isnan(y)
    last = np.maximum.accumulate(np.where(seen, np.arange(len(y))[:, None], seen.argmax(axis=0)), axis=0)
    return np.take_along_axis(y, last, axis=0)
