"""What a model does under inputs that are like the record's, but new. No measurement is needed for that."""

import numpy as np

from mpcc_hybrid.models.kernels.simulation import run
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data.samples import Samples

_WIDER = 1.25
_EXCURSION_SAMPLES = (6_000, 30_000)  # the fewest and the most
_RESPONSE_SAMPLES = 3_000
_FAR = 1e3


def excursion(model: Model, samples: Samples) -> float:
    """How far the outputs go, as a multiple of the record's own peak, once a slow instability has had time to show."""
    y = _outputs(model, _new_inputs(samples.u, int(np.clip(len(samples.u), *_EXCURSION_SAMPLES))))
    reached = float(np.max(np.abs(y).max(axis=(0, 1)) / np.nanmax(np.abs(samples.y), axis=0)))
    return np.inf if np.isnan(reached) else reached


def response(model: Model, samples: Samples) -> Array:
    """The outputs, (runs, samples, outputs), kept finite, to compare with those of other models."""
    y = _outputs(model, _new_inputs(samples.u, min(len(samples.u), _RESPONSE_SAMPLES)))
    return np.nan_to_num(y, nan=_FAR).clip(-_FAR, _FAR)


def response_inputs(samples: Samples) -> Array:
    """The inputs at the samples of a `response`."""
    return _settled(_new_inputs(samples.u, min(len(samples.u), _RESPONSE_SAMPLES)))


def _new_inputs(u: Array, count: int) -> Array:
    """Three runs of so many of the record's inputs, a quarter wider: played backwards, mirrored, and at half speed."""
    middle = (u.min(axis=0) + u.max(axis=0)) / 2
    swing = _WIDER * (u[np.arange(count) % len(u)] - middle)
    return middle + np.array([swing[::-1], -swing, swing.repeat(2, axis=0)[:count]])


def _outputs(model: Model, runs: Array) -> Array:
    x0 = np.zeros(model.equations.states) if model.statistics is None else model.statistics.state_mean
    return _settled(np.array([run(model.equations, model.theta, x0, u)[1] for u in runs]))


def _settled(runs: Array) -> Array:
    """Without the start of each run, which shows only the state that it began at."""
    return runs[:, runs.shape[1] // 10 :]
