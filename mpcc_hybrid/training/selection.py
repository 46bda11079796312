"""Which of several trained models to take: the simplest that is about as good as the best, and safe on new inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.simulation import run
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.samples import Samples

EXACT = 1e-14
"""Held-out errors below this are rounding."""
_PROBE_SAMPLES = 3_000
_WIDER = 1.25
_ROOM = 3.0
_WORST_FACTOR = 100.0


def simplest(errors: Sequence[float], sizes: Sequence[Any], samples: Samples) -> int:
    """The index of the least size whose error is within the margin that so many held-out samples leave in doubt."""
    judged = np.diff(samples.held_out).sum() or len(samples.y)
    margin = float(np.clip(2 / np.sqrt(judged * samples.y.shape[1]), 0.03, 0.5))
    best = min(errors)
    good = [i for i, error in enumerate(errors) if error <= best + margin * abs(best) + EXACT]
    return min(good, key=lambda i: (sizes[i], errors[i]))


def excursion(model: Model, samples: Samples) -> float:
    """How far the outputs go under inputs that are like the record's but new, as a multiple of the record's own peak.

    The inputs are a quarter wider than the record's, and are played backwards, mirrored, and at half speed.
    """
    u, equations = samples.u, model.equations
    middle = (u.min(axis=0) + u.max(axis=0)) / 2
    wider = _WIDER * (u[-_PROBE_SAMPLES:] - middle)
    x0 = np.zeros(equations.states)
    if model.statistics is not None:
        x0 = model.statistics.state_mean
    probes: tuple[Array, ...] = wider[::-1], -wider, wider[: _PROBE_SAMPLES // 2].repeat(2, axis=0)
    peak = np.max([np.abs(run(equations, model.theta, x0, middle + probe)[1]).max(axis=0) for probe in probes], axis=0)
    return float(np.nan_to_num((peak / np.nanmax(np.abs(samples.y), axis=0)).max(), nan=np.inf, posinf=np.inf))


def handicap(reached: float, linear: float) -> float:
    """What a model's error is multiplied by if its `excursion` goes far beyond the data and the linear model's.

    It is bounded, since the plant may really run away there.
    """
    limit = _ROOM * max(1.0, linear if linear < 1e3 else 1.0)
    return float(np.clip(reached / limit, 1.0, np.sqrt(_WORST_FACTOR)) ** 2)
