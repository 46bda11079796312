"""What a model does under inputs that are like the record's, but new. No measurement is needed for that."""

import numpy as np

from mpcc_hybrid.models.kernels.simulation import run
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data.samples import Samples

_WIDER = 1.25
_RUNAWAY = 1e3  # times the record's own peak
_RUNAWAY_SAMPLES = (6_000, 30_000)  # the fewest and the most


def runs_away(model: Model, samples: Samples) -> bool:
    """Whether a black box's outputs grow without bound, once a slow instability has had time to show."""
    if not model.family.black_box:
        return False
    y = responses(model, new_inputs(samples.u, int(np.clip(len(samples.u), *_RUNAWAY_SAMPLES))))
    return not (np.abs(y).max(axis=(0, 1)) < _RUNAWAY * np.nanmax(np.abs(samples.y), axis=0)).all()


def new_inputs(u: Array, count: int) -> Array:
    """Three runs of so many of the record's inputs, a quarter wider: played backwards, mirrored, and at half speed."""
    middle = (u.min(axis=0) + u.max(axis=0)) / 2
    swing = _WIDER * (u[np.arange(count) % len(u)] - middle)
    return middle + np.array([swing[::-1], -swing, swing.repeat(2, axis=0)[:count]])


def responses(model: Model, runs: Array) -> Array:
    """The outputs under each run of inputs, from the typical state."""
    return np.array([run(model.equations, model.theta, model.to_inner("x", model.typical_state), u)[1] for u in runs])
