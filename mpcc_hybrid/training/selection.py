"""Which of several models to take: the simplest that is within a standard error of the best."""

from collections.abc import Sequence

import numpy as np

from mpcc_hybrid.models.kernels.sweeps import SQUARED
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data.probes import new_inputs, responses
from mpcc_hybrid.training.task import Task
from mpcc_hybrid.training.validation import DIVERGES, EXACT, Trial

_ENSEMBLE = (3, 8)  # the fewest and the most models in one
_LEADERS = 5
_SIZE = 0.1  # an exponent. Akaike's factor vanishes on a long record, but a larger model still extrapolates worse.
_PER_MOVE = 10  # about how many numbers the response of one output to one move of an input determines
_RESPONSE_SAMPLES, _FAR = 3_000, 1e3


def chosen(task: Task, trials: Sequence[Trial]) -> Trial:
    """The trials must share one criterion. One with a fault is taken only if all of them have it.

    The best black box is the luckiest of many, so it must lead a simpler kind of model by two standard errors.
    """
    best_of_each = {trial.model.family: trial for trial in sorted(trials, key=lambda trial: trial.rank, reverse=True)}
    trials = sorted(best_of_each.values(), key=lambda trial: trial.rank)
    trials = _supported(task, [trial for trial in trials if trial.fault == trials[0].fault])
    if trials[0].fault == DIVERGES or len(trials) == 1:
        return trials[0]
    losses = charged(task, trials)
    if not trials[0].model.noise:
        losses *= _disagreement(task, trials, losses.sum(axis=1))[:, None]
        losses *= np.array([[free_parameters(trial)] for trial in trials]) ** _SIZE
    best = losses.sum(axis=1).argmin()
    close = [
        (trial, each.sum())
        for trial, each in zip(trials, losses, strict=True)
        if not is_worse(each, losses[best], 1 + (_simplicity(trial)[:2] < _simplicity(trials[best])[:2]))
    ]
    return min(close, key=lambda pair: (*_simplicity(pair[0]), pair[1]))[0]


def _supported(task: Task, trials: list[Trial]) -> list[Trial]:
    """Without the nonlinear models whose lead over the linear ones the few moves of the inputs cannot establish."""
    least = min((trial.losses.sum() for trial in trials if trial.model.family.linear), default=np.inf)
    return [trial for trial in trials if trial.model.family.linear or loss_after_drift(task, trial) <= least]


def loss_after_drift(task: Task, trial: Trial) -> float:
    """The loss with what a flexible model may owe to fitting the drift.

    It can fit whatever follows each move of an input, and held-out blocks of the same responses do not show that. So
    it gets Akaike's factor for as many independent errors as those responses hold.
    """
    independent = _PER_MOVE * task.samples.y.shape[1] * max(task.input_moves, 1)
    return float(trial.losses.sum() * (1.0 if trial.model.family.linear else _akaike(trial, independent)))


def _simplicity(trial: Trial) -> tuple[bool, bool, int]:
    """Linear models first, of those the ones whose parameters have a meaning, and then by their number."""
    family = trial.model.family
    return not family.linear, family.black_box, free_parameters(trial)


def is_worse(losses: Array, others: Array, standard_errors: int = 1) -> bool:
    """Whether the sum over the blocks is higher by more than so many standard errors of the paired differences."""
    differences = losses - others
    return not differences.sum() <= standard_errors * differences.std() * np.sqrt(len(differences)) + EXACT


def charged(task: Task, trials: Sequence[Trial]) -> Array:
    """The losses, (trials, blocks), with Akaike's factor.

    The effective sample size allows for autocorrelated residuals. A model's own bias adds to that correlation, so the
    whitest residuals among the first few trials are taken.
    """
    independent = task.samples.values / min(correlation_time(task, trial) for trial in trials[:_LEADERS])
    return np.array([trial.losses * _akaike(trial, independent) for trial in trials])


def _akaike(trial: Trial, independent: float) -> float:
    """exp(2 P / N), for P parameters and N independent errors."""
    return float(np.exp(min(2 * free_parameters(trial) / independent, 50)))


def correlation_time(task: Task, trial: Trial) -> float:
    """The number of its residuals that count as one independent sample."""
    samples = task.samples_for(trial.equations)
    record = samples.record(trial.equations, task.phase(1.0).window, 10_000, SQUARED)
    x0 = samples.initial_states(trial.equations, trial.theta, record)
    return samples.correlation_time(trial.equations, trial.theta, record.spans, x0)


def free_parameters(trial: Trial) -> int:
    """With those of a noise model, and less those that only choose the state coordinates of a black box."""
    model, hidden = trial.model, trial.model.equations.hidden * trial.model.family.black_box
    return max(len(model.theta) - hidden * (hidden + 1), 1) + int(np.count_nonzero(trial.theta[len(model.theta) :]))


def _disagreement(task: Task, trials: Sequence[Trial], errors: Array) -> Array:
    """A factor for each model: 1 + d / usual, with d its mean squared distance from the best models' median.

    Models that fit a record equally well still differ under new inputs. The ensemble's median has the least variance.
    """
    factors, order = np.full(len(trials), _FAR), np.argsort(errors, kind="stable")
    if len(trials) < _ENSEMBLE[0]:
        return np.ones(len(trials))
    u = new_inputs(task.samples.u, min(len(task.samples.u), _RESPONSE_SAMPLES))

    def response(i: int) -> Array:
        """Without the start of each run, which shows only the state that it began at."""
        return np.nan_to_num(responses(trials[i].model, u)[:, u.shape[1] // 10 :], nan=_FAR).clip(-_FAR, _FAR)

    # Models on the same lags were grown from one another and share their errors, so only the best of them enters.
    members: dict[object, int] = {}
    for i in order:
        model = trials[i].model
        members.setdefault(model.equations.layout if model.equations.lagged else model.family, i)
    ensemble = np.array([response(i) for i in list(members.values())[: _ENSEMBLE[1]]])
    median = np.median(ensemble, axis=0)
    usual = abs(errors.min()) + np.median(np.square(ensemble - median).mean(axis=(1, 2, 3))) + EXACT
    for i in order:
        if errors[i] <= 10 * (errors * factors).min() + EXACT:  # or it is out whatever its factor
            factors[i] = 1 + np.square(response(i) - median).mean() / usual
    return factors
