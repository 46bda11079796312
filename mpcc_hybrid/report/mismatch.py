"""The errors of a model's gains and dead times, estimated from data. A loop's margins are stated in the same terms."""

from dataclasses import dataclass

import numpy as np

from mpcc_hybrid.estimation.prediction import predict
from mpcc_hybrid.estimation.score import Score
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.dataset import Dataset

_NUDGE = 0.1  # of an input's swing, and of a sample
_BLOCKS = 20


@dataclass(frozen=True, eq=False)
class Mismatch:
    """One entry per input. The standard errors are infinite for an input that the data do not move.

    Attributes:
        gain: The plant's gain over the model's.
        delay: The samples by which the plant responds later than the model.
    """

    gain: Array
    gain_error: Array
    delay: Array
    delay_error: Array


@np.errstate(all="ignore")
def mismatch(model: Model, data: Dataset, warmup: int, one_step: Score) -> Mismatch:
    """A regression of the one-step prediction errors on what more gain, or more dead time, does to the predictions.

    It is valid under feedback too. The standard errors are the jackknife's over blocks of the record.
    """
    m = len(model.inputs)
    effects = (input_effect(model, data, warmup, one_step, j, later=later) for later in (False, True) for j in range(m))
    columns = np.array([*effects, one_step.measured - one_step.predicted])
    known = (np.abs(columns) < 1e100).all(axis=0)
    columns = np.where(known, columns, 0.0)
    columns = (columns - columns.sum(axis=1, keepdims=True) / np.maximum(known.sum(axis=0), 1)) * known
    columns /= np.linalg.norm(columns[-1], axis=0) + 1e-9 * np.linalg.norm(columns, axis=(0, 1)) + 1e-300
    sums = np.array([np.einsum("aki,bki->ab", part, part) for part in np.array_split(columns, _BLOCKS, axis=1)])
    total = sums.sum(axis=0)
    systems = np.array([total, *(total - sums)])
    found = (np.linalg.pinv(systems[:, :-1, :-1], rcond=1e-10, hermitian=True) @ systems[:, :-1, -1:])[..., 0]
    error = np.where(total.diagonal()[:-1] > 1e-12, np.sqrt((_BLOCKS - 1) * found[1:].var(axis=0)), np.inf)
    gain = 1 + found[0, :m]
    return Mismatch(gain, error[:m], found[0, m:] / gain, error[m:] / np.abs(gain))


def input_effect(model: Model, data: Dataset, warmup: int, one_step: Score, j: int, *, later: bool = False) -> Array:
    """The derivative of the one-step predictions by the relative gain of input j, or by its dead time if `later`."""
    inputs, mean = [run.u.copy() for run in data.runs], data.stacked()[0][:, j].mean()
    for u in inputs:
        u[:, j] += _NUDGE * (-np.diff(u[:, j], prepend=u[0, j]) if later else u[:, j] - mean)
    nudged = predict(model, model.dataset(inputs, [run.y for run in data.runs]), 1, warmup)
    return (nudged.predicted - one_step.predicted) / _NUDGE
