"""Linear regressions that try a grid of lags and every dead time for one pair at once, by the FFT."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy import fft

from mpcc_hybrid.models.families.process import Pair, Process
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jit.cache import kernel
from mpcc_hybrid.training.data.regression import lagged, least_squares
from mpcc_hybrid.training.process.loop import HELD, Log, Loop, charge, lag_of

_STANDARD_ERRORS = 1.96  # to either side, in a 95 % interval
_WHITENING = 6  # lags
_RATES = 10  # how many time constants a scan tries
_DAMPINGS = (1.5, 0.9, 0.3)  # of the second-order lags that it tries


def forms_of(family: Process, integrates: bool) -> list[tuple[int, bool]]:
    """The (lags, zero) that a pair may have."""
    forms = [(lags, zero) for lags in range(not integrates, family.order + 1) for zero in (False, True)]
    forms = [(lags, zero) for lags, zero in forms if lags + integrates > zero and not (zero and family.zero is False)]
    return [form for form in forms if form[1]] or forms if family.zero else forms


def scanned(family: Process, log: Log, loop: Loop, j: int, integrates: bool) -> list[Loop]:
    """For input j, the best of a grid of lags and of every dead time, with one lag, with two, and with their zero."""
    driven, targets = _regression(log, loop.unloaded(), j, integrates)
    loop = loop.unloaded() if loop.pair(j) else loop
    forms, found = forms_of(family, integrates), []
    for lags, zero in forms:
        if not lags or (lags == 1 and zero and (1, False) in forms):
            continue
        grid = _grid(lags, targets.shape[1] / 4)
        rate, damping, delay, gain, lead = _best_on_grid(driven, targets, grid, log.delays, zero)
        new = Pair(0, j, lags, zero, delay, integrates)
        moved = loop.with_pair(
            j, new, rate=rate, damping=damping, fraction=0.3 * (delay < log.delays[1]), gain=gain, lead=lead
        )
        found.append(moved)
    return found


def _regression(log: Log, loop: Loop, j: int, integrates: bool) -> tuple[Array, Array]:
    """With the other pairs and the noise model as they are, the innovations are linear in a pair's gain and lead.

    Returns what input j does to the prediction with no lag, and the `targets` of `_best_on_grid`.
    """
    plain = replace(loop.with_pair(j, Pair(0, j, 1, False, 0, integrates), **HELD), loaded=False)
    equations, record = plain.equations(log), plain.record(log)
    rest = plain.innovations(log, record, plain.theta(equations), plain.start(log, record))
    # What the input alone, and an offset alone, do to the prediction.
    alone = Loop(
        tuple(p._replace(lags=1, zero=False) for p in plain.pairs), plain.values | {"offset1": 0.0}, plain.unstable
    )
    for pair in alone.pairs:
        alone = alone.with_pair(pair.input, pair, **HELD | {"gain": float(pair.input == j)})
    u, seen = np.zeros_like(record.u), np.zeros(len(rest))
    u[:, -1], u[:, j] = record.u[:, -1], record.u[:, j] - record.u[record.spans[0, 0], j]
    quiet = record._replace(u=u, y=np.zeros_like(record.y), spans=log.samples.runs)
    level = replace(alone, values=alone.values | {"offset1": 1.0}).with_pair(j, alone.pair(j), gain=0.0)
    driven, offset = (-each.innovations(log, quiet, each.theta(equations)) for each in (alone, level))
    for first, end in record.spans:
        seen[first:end] = ~np.isnan(record.y[first:end, 0])
    rest, driven, offset = _whitened(rest, driven, offset)
    rest *= seen
    offset *= seen / (np.linalg.norm(offset * seen) or 1.0)
    kept = slice(max(record.spans[0, 0] - log.delays[1], 0), record.spans[-1, 1])
    return driven[kept], np.array([rest - offset * (offset @ rest), offset, seen])[:, kept]


def _whitened(errors: Array, *others: Array) -> list[Array]:
    """All through the autoregressive filter that makes the errors white. Smooth drift would match any slow pair."""
    times = np.arange(_WHITENING, len(errors))
    weights = least_squares(lagged(errors[:, None], times, 1, _WHITENING), errors[times])
    return [np.convolve(signal, np.append(1, -weights))[: len(signal)] for signal in (errors, *others)]


def errors_from_dropping(log: Log, loop: Loop) -> Array:
    """For each input, what the dropped pairs add to the standard error of its gain.

    A dropped pair's estimate may lie anywhere below the threshold at which it would have been kept, so its interval is
    widened by that. It is taken to be as slow as the slowest other. Where inputs are correlated, the pairs that were
    kept have absorbed a part of its gain.
    """
    errors, kept = np.zeros(log.inputs), np.array([bool(loop.pair(j)) for j in range(log.inputs)])
    if kept.all():
        return errors
    lags, responses = {pair.input: lag_of(pair, loop.values) for pair in loop.pairs}, []
    for j, pair in enumerate(map(loop.pair, range(log.inputs))):
        driven, (rest, _, seen) = _regression(log, loop.unloaded(), j, bool(pair and pair.integrates))
        responses.append(seen * _through_lags(driven, np.array([(1 / lags.get(j, max(lags.values())), 1.0)]))[0])
        threshold = math.sqrt(len(Pair(0, j).kinds) * charge(seen.sum()))
        errors[j] = 0.0 if pair else (1 + threshold / _STANDARD_ERRORS) * np.sqrt(rest @ rest / seen.sum())
    X = np.transpose(responses)
    absorbed = least_squares(X[:, kept], X[:, ~kept])
    left = np.linalg.norm(X[:, ~kept] - X[:, kept] @ absorbed, axis=0)
    errors[~kept] /= np.maximum(left, 1e-6)
    errors[kept] = np.linalg.norm(absorbed * errors[~kept], axis=1)
    return errors


def _grid(lags: int, longest: float) -> list[tuple[float, float]]:
    """(rate, damping) of lags from half a sample to the longest."""
    speeds = 1 / np.geomspace(0.5, max(longest, 2), _RATES * lags)
    if lags == 1:
        return [(-math.expm1(-speed), 1.0) for speed in speeds]
    poles = [np.exp(np.roots([1, 2 * damping * speed, speed**2])) for speed in speeds for damping in _DAMPINGS]
    return [(float(np.prod(1 - pair).real), float(1 - np.prod(pair).real)) for pair in poles]


def _best_on_grid(
    driven: Array, targets: Array, grid: list[tuple[float, float]], delays: tuple[int, int], zero: bool
) -> tuple[float, float, int, float, float]:
    """(rate, damping, delay, gain, lead) that explain most of targets[0], along with targets[1], where targets[2]."""
    x = _through_lags(driven, np.array(grid))
    size = fft.next_fast_len(len(driven) + delays[1] + 2, real=True)
    spectra, wanted = fft.rfft(targets, size), np.arange(delays[0], delays[1] + 2)

    def sums(signals: Array, target: int) -> Array:
        return fft.irfft(spectra[target] * fft.rfft(signals, size).conj(), size)[:, wanted]

    # The lead takes x less x one sample before, so all sums follow from those of x at neighbouring delays.
    fitted, shared = sums(x, 0), sums(x, 1)
    energy = sums(x * x, 2) - shared**2 + 1e-300
    a, g = energy[:, :-1], fitted[:, :-1]
    b, c, h = np.zeros_like(a), np.ones_like(a), np.zeros_like(a)
    if zero:
        change = np.diff(x, prepend=0.0)
        c = (1 + 1e-6) * sums(change * change, 2)[:, :-1] - np.diff(shared) ** 2 + 1e-300
        b, h = (a + c - energy[:, 1:]) / 2, -np.diff(fitted)
    determinant = np.maximum(a * c - b * b, 1e-6 * np.abs(a * c)) + 1e-300
    gain, lead = (c * g - b * h) / determinant, (a * h - b * g) / determinant
    explained = np.where(a > 1e-6 * a.max(axis=1, keepdims=True), np.nan_to_num(gain * g + lead * h), 0.0)
    i, k = np.unravel_index(explained.argmax(), explained.shape)
    return *grid[i], int(wanted[k]), float(np.nan_to_num(gain[i, k])), float(np.nan_to_num(lead[i, k]))


@kernel
def _through_lags(signal: Array, grid: Array) -> Array:
    x = np.empty((len(grid), len(signal)))
    for i, (rate, damping) in enumerate(grid):
        value = change = 0.0
        for k in range(len(signal)):
            change += rate * (signal[k] - value) - damping * change
            x[i, k] = value = value + change
    return x
