"""Spikes and codes for "missing" in a log, told from real pulses by what the other channels do."""

import numpy as np

from mpcc_hybrid.models.kernels.derivatives import Indices
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.dataset import Dataset
from mpcc_hybrid.signals.spikes import Mask, missing_codes, spikes
from mpcc_hybrid.training.data.regression import bridged, lagged, least_squares, whole_times

_RESPONSE = 100  # samples within which a pulse shows at the outputs
_RARE = 0.02  # an input that is far from its median no more often than this makes pulses
_LEAST = 0.1  # standard deviations. A smaller residual does no harm, and is often the peak of a nonlinear response.
_NEIGHBOURS, _INPUT_LAGS = 3, 12


def without_spikes(data: Dataset) -> tuple[Dataset, dict[str, tuple[int, ...]]]:
    """The data with those of an output left out and an input held over its own, and where they were."""
    runs = [_cleaned(run.u, run.y) for run in data.runs]
    u, y, wild = zip(*runs, strict=True)
    columns = zip(data.input_names + data.output_names, np.vstack(wild).T, strict=True)
    if not (found := {name: tuple(np.flatnonzero(flags).tolist()) for name, flags in columns if flags.any()}):
        return data, found
    names = {"input_names": data.input_names, "output_names": data.output_names}
    return Dataset(u, y, data.dt, units=data.units, allow_missing=True, notes=data.notes, **names), found


def _cleaned(u: Array, y: Array) -> tuple[Array, Array, Mask]:
    """One run, and which of its samples [u, y] were wild."""
    u, y = u.copy(), np.where(codes := np.column_stack([missing_codes(column) for column in y.T]), np.nan, y)
    wild_u, pulses = np.zeros(u.shape, dtype=bool), np.zeros(len(u), dtype=bool)
    for column, wild in zip(u.T, wild_u.T, strict=True):
        wild[:] = spikes(column, held=True)
        wild &= missing_codes(column) | (wild.any() and not _stands_out(y, _after(wild)))
        if wild.all():
            wild[:] = False
        sound = np.flatnonzero(~wild)
        column[wild] = column[sound[np.maximum(np.searchsorted(sound, np.flatnonzero(wild)) - 1, 0)]]
        far = (distance := np.abs(column - np.median(column))) > distance.max() / 2
        pulses |= far & (far.mean() < _RARE)
    wild_y = np.column_stack([spikes(column) for column in y.T]) & ~_after(pulses)[:, None]
    for column, wild in zip(y.T, wild_y.T, strict=True):
        column[wild] = np.nan
        wild |= _unexplained(u, column) & ~_after(pulses)
        column[wild] = np.nan
    return u, y, np.hstack([wild_u, wild_y | codes])


def _after(pulses: Mask) -> Mask:
    """The samples at which the plant may be answering those."""
    count = np.cumsum(pulses)
    return count > np.append(np.zeros(_RESPONSE, dtype=int), count)[: len(count)]


def _stands_out(y: Array, where: Mask) -> bool:
    """Whether an output goes twice as far there as anywhere else."""
    distance = np.ma.masked_invalid(y)
    distance = np.abs(distance - np.ma.median(distance, axis=0)).filled(0.0)
    return bool((distance[where].max(axis=0) > 2 * distance[~where].max(axis=0, initial=0.0)).any())


def _unexplained(u: Array, y: Array) -> Mask:
    """Single samples that are far from what a regression on their neighbours and on the inputs makes of them.

    That finds spikes which a lively signal hides. They must be ten times the usual residual, four times the large ones,
    and a jump there and back.
    """
    wild, reach = np.zeros(len(y), dtype=bool), max(_NEIGHBOURS, _INPUT_LAGS // u.shape[1])
    if np.count_nonzero(~np.isnan(y)) < 20 * (2 * _NEIGHBOURS + (reach + 1) * u.shape[1]) or not np.nanstd(y):
        return wild
    u, y = (u - u.mean(axis=0)) / (u.std(axis=0) + 1e-300), bridged(((y - np.nanmean(y)) / np.nanstd(y))[:, None])

    def regressors(times: Indices) -> Array:
        sides = lagged(y, times, -_NEIGHBOURS, -1), lagged(y, times, 1, _NEIGHBOURS)
        return np.column_stack([*sides, lagged(u, times, 0, reach), np.ones(len(times))])

    if not len(times := whole_times(y, np.array([[0, len(y)]]), reach, _NEIGHBOURS + 1)):
        return wild
    weights = least_squares(regressors(times), y[times, 0])
    usual, large = np.quantile(np.abs(y[times, 0] - regressors(times) @ weights), [0.68, 0.97])
    limit, steps = max(10 * usual, 4 * large, _LEAST), np.diff(y[:, 0])
    peaks = 1 + np.flatnonzero((steps[:-1] * steps[1:] < 0) & (np.minimum(abs(steps[:-1]), abs(steps[1:])) > limit / 2))
    peaks = peaks[(peaks >= reach) & (peaks < len(y) - _NEIGHBOURS)]
    residuals = np.zeros(len(y))
    residuals[peaks] = np.nan_to_num(np.abs(y[peaks, 0] - regressors(peaks) @ weights))
    wild[peaks] = residuals[peaks] >= lagged(residuals[:, None], peaks, -_NEIGHBOURS, _NEIGHBOURS).max(
        axis=1, initial=limit
    )
    return wild
