"""The state of a model at the end of a history of samples, in the units of its equations."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mpcc_hybrid.models.family import Sample
from mpcc_hybrid.models.simulation import run
from mpcc_hybrid.signals.arrays import Array

if TYPE_CHECKING:
    from mpcc_hybrid.models.model import Model


def history_needed(model: Model) -> int:
    """The fewest samples from which the state can be had."""
    return 1 + max((entry.lag for entry in model.equations.layout if isinstance(entry, Sample)), default=0)


def state_after(model: Model, u: Array, y: Array) -> Array:
    """The state one sample after the last row of u and y."""
    if not model.equations.lagged:
        raise NotImplementedError
    return _lagged_state(model, u, y)


def _lagged_state(model: Model, u: Array, y: Array) -> Array:
    """Take the last state that was measured whole, and step on, putting in whatever was measured since."""
    signals = {"u": u, "y": y}
    samples = [entry for entry in model.equations.layout if isinstance(entry, Sample)]

    def measured(k: int) -> Array:
        return np.array([signals[s.signal][k - s.lag, s.channel] if k - s.lag < len(u) else np.nan for s in samples])

    times = range(len(u) - 1, history_needed(model) - 2, -1)
    start = next((k for k in times if not np.isnan(measured(k)).any()), None)
    if start is None:
        raise ValueError(f"The history has no {history_needed(model)} samples in a row with measured outputs.")
    x = measured(start)
    for k in range(start, len(u)):
        known = measured(k + 1)
        x = np.where(np.isnan(known), run(model.equations, model.theta, x, u[k : k + 1])[0][1], known)
    return x
