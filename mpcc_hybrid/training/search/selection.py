"""Which of several trained models to take: the simplest that is about as good as the best, and safe on new inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from mpcc_hybrid.models.families.linear import Linear
from mpcc_hybrid.models.families.pwa import PWA
from mpcc_hybrid.models.family import Family
from mpcc_hybrid.models.kernels.sweeps import SQUARED
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.candidate import Candidate
from mpcc_hybrid.training.data import windows
from mpcc_hybrid.training.data.samples import DIVERGED, EXACT, Samples
from mpcc_hybrid.training.search.probes import excursion, response

if TYPE_CHECKING:
    from mpcc_hybrid.training.task import Task

_ROOM = 3.0
_WORST_HANDICAP = 100.0
_CHANCE = (0.03, 0.5)  # the least and the most, as a share of the best error
_LEADERS = 5
_LUCK = 0.5  # the most by which a held-out error counts as less than that over all samples, as a share
_SURE, _SURE_BY_CHANCE = 0.1, 25.0  # a lead in score that no vote overturns; the second is over sqrt(N)
_VOTING_RANGE, _VOTERS = 4.0, (3, 12)  # times the best error; the fewest and the most
# The weights of a score, whose unit is the logarithm of an error.
_HELD_OUT, _PER_PARAMETER, _SIZE, _DISSENT, _TIE = 0.5, 3.0, 0.05, 0.6, 0.01


class Trial(NamedTuple):
    """A model, its free-run errors on the held-out samples and on all of them, and its `excursion`."""

    model: Model
    error: float
    overall: float
    excursion: float

    @property
    def linear(self) -> bool:
        family = self.model.family
        return isinstance(family, Linear) or (isinstance(family, PWA) and np.max(family.pieces) == 1)

    def handicap(self, usual: float) -> float:
        """A factor on its error, for an excursion far beyond the usual one.

        It is bounded, since the plant itself may run away under those inputs.
        """
        return min(max(self.excursion / (_ROOM * usual), 1.0), _WORST_HANDICAP**0.5) ** 2

    def merit(self, usual: float) -> float:
        return self.error + abs(self.error) * (self.handicap(usual) - 1)


Rival = TypeVar("Rival", Trial, Candidate)


def judged(task: Task, samples: Samples, model: Model) -> Trial:
    """The model's trial on these samples.

    With a `window`, the plant may be unstable, which no long free run can follow. So only windows are simulated.
    """
    if task.window is None:
        return Trial(model, *samples.errors(model, task.loss_address), excursion(model, samples))
    spans = windows.cut(samples.held_out if len(samples.held_out) else samples.runs, task.window)
    [error] = np.nan_to_num(samples.free_runs(model, spans, task.loss_address, (samples.y,)), nan=np.inf, posinf=np.inf)
    return Trial(model, float(error), float(error), 1.0)


def usual_excursion(trials: Iterable[Trial]) -> float:
    """The least among the passable linear models, and at least 1. That of an integrating plant is rightly large."""
    linear = [trial for trial in trials if trial.linear and trial.excursion < 1e3]
    least = min((trial.error for trial in linear), default=0.0)
    return max(1.0, min((trial.excursion for trial in linear if trial.error <= 10 * least + EXACT), default=1.0))


def choose(task: Task, trials: Sequence[Trial]) -> Trial:
    """The one with the lowest score.

    The held-out error alone would pick, of many flexible models, the luckiest. So the error over all samples counts
    too, with a charge for each parameter. And a model pays for its distance, under new inputs, from the median of those
    that do nearly as well.
    """
    if not (ranked := _sobered(trials)):
        return min(trials, key=lambda trial: trial.error)
    chosen = _lowest(task, ranked).model
    return next(trial for trial in trials if trial.model is chosen)


def best_scoring_family(task: Task, trials: Sequence[Trial]) -> Family | None:
    """Without the vote, which is of no use among many of one kind. None if all of them diverge."""
    ranked = _sobered(trials)
    return ranked[int(_scores(task, ranked)[0].argmin())].model.family if ranked else None


def _sobered(trials: Sequence[Trial]) -> list[Trial]:
    """Those that do not diverge, the best first. Doing far better on held-out samples than on all is taken for luck."""
    sober = (trial._replace(error=max(trial.error, trial.overall - _LUCK * abs(trial.overall))) for trial in trials)
    return sorted((trial for trial in sober if trial.error < DIVERGED), key=lambda trial: trial.error)


def _lowest(task: Task, ranked: Sequence[Trial]) -> Trial:
    (scores, sure), least, voters = _scores(task, ranked), abs(ranked[0].error) + EXACT, voters_among(ranked)
    if task.window or not voters:
        return ranked[int(scores.argmin())]
    responses = np.array([response(trial.model, task.samples) for trial in voters])
    # Many alike models that fit worse must not outvote a few that fit better.
    median = _weighted_median(responses, np.array([least + trial.error - ranked[0].error for trial in voters]) ** -2)
    usual = least + np.quantile(np.square(responses - median).reshape(len(voters), -1).mean(axis=1), 0.75)
    best, lowest = ranked[0], np.inf
    for i in np.argsort(scores, kind="stable"):
        if scores[i] < min(lowest, scores.min() + sure):
            dissent = np.square(response(ranked[i].model, task.samples) - median).mean()
            if (score := scores[i] + _DISSENT * np.log1p(dissent / usual)) < lowest:
                best, lowest = ranked[i], score
    return best


def _weighted_median(values: Array, weights: Array) -> Array:
    """Along the first axis. NumPy's own loops in Python over the others."""
    order = values.argsort(axis=0)
    middle = (weights[order].cumsum(axis=0) < weights.sum() / 2).sum(axis=0, keepdims=True)
    return np.take_along_axis(values, np.take_along_axis(order, middle, axis=0), axis=0)[0]


def voters_among(rivals: Sequence[Rival]) -> list[Rival]:
    """Those that do nearly as well as the best on the held-out samples, the best first. None if they are too few."""
    ranked = sorted(rivals, key=lambda rival: rival.error)[: _VOTERS[1]]
    voters = [r for r in ranked if r.error - ranked[0].error <= (_VOTING_RANGE - 1) * abs(ranked[0].error) + EXACT]
    return voters if len(voters) >= _VOTERS[0] else []


def as_good_but_for_chance(task: Task, trials: Sequence[Trial]) -> list[Trial]:
    """Those whose held-out error is close to the least."""
    samples, best = task.samples, min(trials, key=lambda trial: trial.error)
    if not best.error < DIVERGED:
        return [best]
    values = (np.diff(samples.held_out).sum() or len(samples.y)) * samples.y.shape[1]
    chance = np.clip(2 * np.sqrt(correlation_time(task, best.model) / values), *_CHANCE)
    return [trial for trial in trials if trial.error <= best.error + chance * abs(best.error) + EXACT]


def _scores(task: Task, ranked: Sequence[Trial]) -> tuple[Array, float]:
    """Without the dissent, and a lead that is beyond doubt. Successive errors that are alike count as one."""
    errors, usual = np.array([(trial.error, trial.overall) for trial in ranked]), usual_excursion(ranked)
    errors += EXACT - 2 * min(errors.min(), 0.0)  # a loss of the user's may be negative
    independent = np.count_nonzero(~np.isnan(task.samples.y)) / min(
        correlation_time(task, trial.model) for trial in ranked[:_LEADERS]
    )
    sizes = np.array([free_parameters(trial.model) for trial in ranked])
    scores = np.log(errors) @ [_HELD_OUT, 1 - _HELD_OUT] + np.log([trial.handicap(usual) for trial in ranked])
    scores += _PER_PARAMETER * sizes / independent + _SIZE * np.log(sizes)
    scores += _TIE * np.array([_drawbacks(trial) for trial in ranked])
    return scores, max(_SURE, _SURE_BY_CHANCE / independent**0.5)


def free_parameters(model: Model) -> int:
    """Less those that only say in which coordinates a hidden state is."""
    hidden = model.equations.hidden
    return max(len(model.theta) - hidden * (hidden + 1), 1)


def _drawbacks(trial: Trial) -> int:
    """Of models that are otherwise alike, a controller is better off with a stable one, and with no dead time."""
    family = trial.model.family
    return (not getattr(family, "stable", False)) + bool(getattr(family, "delay", 0))


def correlation_time(task: Task, model: Model) -> float:
    """How many of the model's errors on the training samples are worth one independent one."""
    samples, equations, theta = task.samples, model.equations, model.theta
    record = samples.record(equations, task.window or max(len(samples.y) // 8, 1_000), 10_000, SQUARED)
    return samples.correlation_time(equations, theta, record.spans, samples.initial_states(equations, theta, record))
