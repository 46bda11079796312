"""How a record is cut: into blocks that are held out, and into windows that each have their own initial state."""

import numpy as np
from numpy.typing import NDArray

from mpcc_hybrid.estimation.score import DEFAULT_WARMUP
from mpcc_hybrid.models.family import Equations
from mpcc_hybrid.models.kernels.derivatives import Indices
from mpcc_hybrid.models.layout import Sample
from mpcc_hybrid.signals.arrays import Array

HELD_OUT_BLOCKS = 5
_GOLDEN = (5**0.5 - 1) / 2
MAX_WINDOWS = 256
"""A long record gets longer windows and no more of them, so that their share of the memory stays the same."""


def held_out_blocks(runs: Indices, share: float) -> Indices:
    """Spans, (blocks, 2), that hold about this share of the samples.

    They are spread over the record, so that both parts see every operating range, at uneven distances, so that they
    do not keep step with a periodic experiment and hide the same phase of each period. Each lies within one run and
    leaves room for a warm-up before it.
    """
    ends = np.sort(1 - np.arange(HELD_OUT_BLOCKS) * _GOLDEN % 1)
    blocks = np.rint(runs[0, 0] + np.ptp(runs) * np.array([ends - share / HELD_OUT_BLOCKS, ends])).astype(np.int64)
    first = np.maximum(blocks[0], warmed_up(runs)[:, None])
    return _not_empty(first.ravel(), np.minimum(blocks[1], runs[:, 1:]).ravel())


def warmed_up(runs: Indices) -> Indices:
    """The sample of each run that follows the warm-up that `evaluate` gives it."""
    return runs[:, 0] + np.clip((runs[:, 1] - runs[:, 0]) // 5, 1, DEFAULT_WARMUP)


def cut(runs: Indices, length: int) -> Indices:
    """Each run in equal windows of about this length."""
    edges = [np.empty(0, np.int64)] + [
        np.linspace(a, b, max(1, round((b - a) / length)) + 1).astype(np.int64) for a, b in runs
    ]
    return _not_empty(np.concatenate([e[:-1] for e in edges]), np.concatenate([e[1:] for e in edges]))


def usable(spans: Indices, y: Array, startable: NDArray[np.bool_]) -> Indices:
    """The spans trimmed to begin where a simulation can, and to begin and end with a measured sample."""
    measured = ~np.isnan(y).all(axis=1)
    starts, lasts = np.append(np.flatnonzero(measured & startable), len(y)), np.append(-1, np.flatnonzero(measured))
    return _not_empty(starts[np.searchsorted(starts, spans[:, 0])], lasts[np.searchsorted(lasts, spans[:, 1]) - 1] + 1)


def startable(equations: Equations, y: Array, runs: Indices) -> NDArray[np.bool_]:
    """At which samples all that the state or the encoder takes from the past lies in the same run and was measured."""
    lags = {entry.lag for entry in equations.layout if isinstance(entry, Sample) and entry.signal == "y"}
    lags |= set(range(1, equations.family.encoder_lags + 1))
    possible = runs_of(runs, np.arange(len(y)))[:, 0] + max(equations.reach, *lags, 0) <= np.arange(len(y))
    whole = ~np.isnan(y).any(axis=1)
    for lag in lags:
        possible &= np.roll(whole, lag)
    return possible


def runs_of(runs: Indices, times: Indices) -> Indices:
    """The span of the run that each time lies in."""
    return runs[np.searchsorted(runs[:, 1], times, side="right")]


def thinned(spans: Indices, samples: float) -> Indices:
    """Evenly spread spans that hold about that many samples, or all of them."""
    count = int(np.ceil(len(spans) * min(1.0, samples / max(1, np.diff(spans).sum()))))
    return spans[((np.arange(count) + 0.5) * len(spans) / max(count, 1)).astype(np.int64)]


def _not_empty(first: Indices, end: Indices) -> Indices:
    return np.column_stack([first, end])[first < end]
