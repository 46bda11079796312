"""The arguments of `fit`, checked and with the log read."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from mpcc_hybrid.models.family import Family
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import as_count, as_positive
from mpcc_hybrid.signals.channels import channels_of
from mpcc_hybrid.signals.dataset import Dataset
from mpcc_hybrid.training.data.findings import read_log
from mpcc_hybrid.training.data.outliers import without_spikes
from mpcc_hybrid.training.objective.losses import CrossEntropy, Loss, Squared
from mpcc_hybrid.training.objective.penalties import Penalty
from mpcc_hybrid.training.task import Task
from mpcc_hybrid.training.trainers.trainer import Trainer

MIN_SAMPLES = 10


def task_of(
    data: Dataset,
    family: Family | Model | None,
    loss: Loss | None = None,
    penalty: Penalty | Sequence[Penalty] = (),
    trainer: Trainer | Sequence[Trainer] = (),
    effort: float = 1.0,
    holdout: float = 0.2,
    window: int | None = None,
    seed: int = 0,
    feedback: bool | None = None,
    at_rest: bool | None = None,
    noise: bool = True,
) -> Task:
    """Each is as for `fit`."""
    for name, flag in {"feedback": feedback, "at_rest": at_rest, "noise": noise}.items():
        if flag not in (None, False, True):
            raise ValueError(f"{name} must be True or False, not {flag!r}.")
    if not isinstance(data, Dataset):
        raise TypeError(f"Expected a Dataset, not {type(data).__name__}. Make one with Dataset(u, y, dt) or read.")
    if not isinstance(family, Family | Model | None):
        raise TypeError(f"Expected a family such as PWA() or Linear(states=2), or a model, not {family!r}.")
    if isinstance(holdout, bool) or not isinstance(holdout, Real) or not 0 <= float(holdout) <= 0.5:
        raise ValueError(f"holdout must be a share from 0 to 0.5, not {holdout!r}.")
    given = family if isinstance(family, Model) else None
    family = family.family if isinstance(family, Model) else family
    task = Task(
        given.matched(data) if given else data,
        _all_of(Loss, loss or (CrossEntropy() if family and family.binary else Squared()), "loss")[0],
        _all_of(Penalty, penalty, "penalty"),
        _all_of(Trainer, trainer, "trainer"),
        as_positive(effort, "effort"),
        holdout,
        None if window is None else as_count(window, "window", 2),
        as_count(seed, "seed", 0),
        (given.inputs, given.outputs) if given and given.family.scaled else None,
    )
    if family and family.binary and not isinstance(task.loss, CrossEntropy):
        raise ValueError(f"{family} predicts probabilities, so its loss is CrossEntropy and not {task.loss}.")
    binary = isinstance(task.loss, CrossEntropy)
    data, spikes = (task.data, {}) if binary else without_spikes(task.data)
    _check_data(task := replace(task, data=data, noise=noise is not False and not binary))
    return replace(task, findings=replace(read_log(data, False if binary else feedback, at_rest), spikes=spikes))


def _all_of(kind: type, given: Any, what: str) -> tuple[Any, ...]:
    items = tuple(given) if isinstance(given, list | tuple) else (given,)
    for item in items:
        if not isinstance(item, kind):
            raise TypeError(f"{what} must be a {kind.__name__} of mpcc_hybrid, not {item!r}.")
    return items


def _check_data(task: Task) -> None:
    y, outputs = task.data.stacked()[1], channels_of(task.data)[1]
    for name, column, low, high in zip(outputs.names, y.T, outputs.low, outputs.high, strict=True):
        if (count := np.count_nonzero(~np.isnan(column))) < MIN_SAMPLES:
            raise ValueError(f"Too few samples: the output {name!r} has {count}, and a fit needs {MIN_SAMPLES}.")
        if high - low <= 1e-14 * abs(high):
            raise ValueError(f"The output {name!r} is constant at {low:g}, so there is nothing to learn from it.")
        if isinstance(task.loss, CrossEntropy) and (low < 0 or high > 1):
            raise ValueError(f"CrossEntropy is for outputs of 0 and 1, but {name!r} goes from {low:g} to {high:g}.")
