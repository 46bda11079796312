"""How data relate to a model: their channel names, and whether the model was trained on them."""

from itertools import pairwise

import numpy as np

from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.dataset import Dataset
from mpcc_hybrid.training.data.outliers import without_spikes

MOSTLY_UNSEEN = 0.1
"""Data count as held out while no more than this share of them is training data."""

_WINDOW = 8  # rows that must agree before they count as the same stretch of a log


def renamed(model: Model, data: Dataset) -> Dataset:
    """The data under the model's names, so that tables and figures agree."""
    runs = model.matched(data).runs
    named = model.dataset([run.u for run in runs], [run.y for run in runs])
    named.notes, named.units = data.notes, {**data.units, **model.units}
    return named


def trained_samples(model: Model, data: Dataset) -> int:
    """How many of the first samples are the model's training data, as told by the means and spreads that it keeps."""
    if getattr(model, "statistics", None) is None:  # given by hand, or an LC model
        return 0
    values = np.hstack(without_spikes(model.matched(data))[0].stacked())
    mean, scale = (
        np.concatenate([getattr(c, name) for c in (model.inputs, model.outputs)]) for name in ("mean", "scale")
    )
    candidates = np.ones(len(values), dtype=bool)
    for column in ((values - mean) / scale).T:
        count = np.arange(1, len(column) + 1)
        candidates &= np.abs(np.nancumsum(column)) < 1e-9 * count
    for stop in np.flatnonzero(candidates)[::-1][:10] + 1:
        if stop > 1 and np.allclose(np.nanstd(values[:stop, -1]), scale[-1], rtol=1e-9, atol=0):
            return int(stop)
    return 0


def shared_share(data: Dataset, train: Dataset) -> float:
    """The share of the samples of `data` that are also in `train`."""
    ours, theirs = _fingerprints(data), _fingerprints(train)
    return float(np.isin(ours, theirs).mean()) if len(ours) else 0.0


def _fingerprints(data: Dataset) -> Array:
    """One number for each window of rows in which something moves."""
    values = np.nan_to_num(np.hstack(data.stacked()))
    if len(values) < _WINDOW:
        return np.empty(0)
    weights = np.random.default_rng(0).uniform(1, 2, max(values.shape[1], _WINDOW))
    rows = (values * weights[: values.shape[1]]).cumsum(axis=1)[:, -1]  # in one order, whatever the row
    shifted = [rows[k : len(rows) - _WINDOW + 1 + k] for k in range(_WINDOW)]
    moves = np.all([a != b for a, b in pairwise(shifted)], axis=0)
    return np.sum(weights[:_WINDOW, None] * shifted, axis=0)[moves]
