"""Which of several trained models to take: the simplest that is about as good as the best, and safe on new inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpcc_hybrid.models.linear import Linear
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.pwa import PWA
from mpcc_hybrid.models.simulation import run
from mpcc_hybrid.models.sweeps import SQUARED
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training import windows
from mpcc_hybrid.training.samples import DIVERGED, Samples

if TYPE_CHECKING:
    from mpcc_hybrid.training.task import Task

EXACT = 1e-14
"""Held-out errors below this are rounding."""
_PROBE_SAMPLES = (6_000, 30_000)  # the fewest and the most
_WIDER = 1.25
_ROOM = 3.0
_WORST_HANDICAP = 100.0
_MARGIN = (0.03, 0.5)  # the least and the most, as a share of the best error
_MOST_LINEAR_MARGIN = 2.0
_VOTING_MARGIN, _MOST_VOTERS, _VOTE_SAMPLES = 2.0, 12, 3_000
_VOTE = 0.3  # the weight of dissent against the held-out error
_FAR = 1e3


class Trial(NamedTuple):
    """A model, its free-run error on the held-out samples, and its `excursion`."""

    model: Model
    error: float
    excursion: float

    @property
    def linear(self) -> bool:
        family = self.model.family
        return isinstance(family, Linear) or (isinstance(family, PWA) and np.max(family.pieces) == 1)

    def merit(self, usual: float) -> float:
        """The error, times a handicap if the excursion is far beyond the usual one.

        The handicap is bounded, since the plant itself may run away under those inputs.
        """
        return self.error * min(max(self.excursion / (_ROOM * usual), 1.0), _WORST_HANDICAP**0.5) ** 2


def judged(task: Task, samples: Samples, model: Model) -> Trial:
    """The model's trial on these samples.

    With a `window`, the plant may be unstable, which no long free run can follow. So only windows are simulated.
    """
    if task.window is None:
        return Trial(model, samples.error(model, task.loss_address), excursion(model, samples))
    spans = windows.cut(samples.held_out if len(samples.held_out) else samples.runs, task.window)
    [error] = samples.free_runs(model, spans, task.loss_address, (samples.y,))
    return Trial(model, np.inf if np.isnan(error) else error, 1.0)


def excursion(model: Model, samples: Samples) -> float:
    """How far the outputs go under new inputs, as a multiple of the record's own peak.

    The inputs are a quarter wider than the record's, and last until a slow instability has had time to show.
    """
    y = _on_new_inputs(model, samples, int(np.clip(len(samples.u), *_PROBE_SAMPLES)), _WIDER)
    reached = float(np.max(np.abs(y).max(axis=0) / np.nanmax(np.abs(samples.y), axis=0)))
    return np.inf if np.isnan(reached) else reached


def usual_excursion(trials: Iterable[Trial]) -> float:
    """The least among the passable linear models, and at least 1. That of an integrating plant is rightly large."""
    linear = [trial for trial in trials if trial.linear and trial.excursion < 1e3]
    least = min((trial.error for trial in linear), default=0.0)
    return max(1.0, min((trial.excursion for trial in linear if trial.error <= 10 * least + EXACT), default=1.0))


def choose(task: Task, trials: Sequence[Trial]) -> Trial:
    """The simplest of those that the held-out samples cannot tell from the best.

    A linear model is taken unless the best is better by more than chance and its parameters explain, with successive
    errors that are alike counted as one. Otherwise the held-out error alone would pick, of many flexible models, the
    luckiest. So those that do nearly as well also vote, on new inputs.
    """
    samples, usual = task.samples, usual_excursion(trials)
    # With nothing held out, the error is that of training, and each parameter is charged as by Schwarz's criterion.
    charge = 0.0 if len(samples.held_out) else np.log(samples.y.size) / samples.y.size
    merits = np.array([trial.merit(usual) * np.exp(charge * len(trial.model.theta)) for trial in trials])
    order = np.argsort(merits, kind="stable")
    ranked, merits, best = [trials[i] for i in order], merits[order], trials[order[0]]
    values = (np.diff(samples.held_out).sum() or len(samples.y)) * samples.y.shape[1]
    margin, linear = float(np.clip(2 / np.sqrt(values), *_MARGIN)), np.array([trial.linear for trial in ranked])
    if not best.linear and best.error < DIVERGED:
        alike = _correlation_time(best.model, samples, task.window or max(len(samples.y) // 8, 1_000))
        chance = 3 * np.sqrt(alike / values) + 2 * alike * len(best.model.theta) / samples.y.size
        if (linear & _within(merits, np.clip(chance, margin, _MOST_LINEAR_MARGIN))).any():
            merits[~linear] = np.inf
        elif (voters := min(_within(merits, _VOTING_MARGIN).sum(), _MOST_VOTERS)) >= 3 and not task.window:
            merits[:voters] += _VOTE * _dissent(ranked[:voters], samples)
            merits[voters:] = np.inf
    return min(compress(ranked, _within(merits, margin)), key=_complexity)


def _within(merits: Array, margin: float) -> NDArray[np.bool_]:
    return merits <= merits.min() + margin * abs(merits.min()) + EXACT


def _complexity(trial: Trial) -> tuple[bool, bool, int, bool]:
    """`Linear` goes before an affine model of past samples, whose state has their noise, and a stable one first."""
    family = trial.model.family
    return (
        not trial.linear,
        not isinstance(family, Linear),
        len(trial.model.theta),
        not getattr(family, "stable", False),
    )


def _dissent(trials: Sequence[Trial], samples: Samples) -> Array:
    """Each one's mean squared distance from the median of all, under new inputs."""
    y = np.array([_on_new_inputs(trial.model, samples, min(len(samples.u), _VOTE_SAMPLES), 1.0) for trial in trials])
    y = np.nan_to_num(y, nan=_FAR).clip(-_FAR, _FAR)
    return np.square(y - np.median(y, axis=0)).mean(axis=(1, 2))


def _on_new_inputs(model: Model, samples: Samples, count: int, wider: float) -> Array:
    """The outputs under so many of the record's inputs, played backwards, mirrored, and at half speed.

    The start of each of these runs is left out, since it shows only the state that the run began at.
    """
    u, equations = samples.u, model.equations
    middle = (u.min(axis=0) + u.max(axis=0)) / 2
    swing = wider * (u[np.arange(count) % len(u)] - middle)
    x0 = np.zeros(equations.states) if model.statistics is None else model.statistics.state_mean
    probes = swing[::-1], -swing, swing.repeat(2, axis=0)[:count]
    return np.vstack([run(equations, model.theta, x0, middle + probe)[1][count // 10 :] for probe in probes])


def _correlation_time(model: Model, samples: Samples, window: int) -> float:
    equations, theta = model.equations, model.theta.copy()
    record = samples.record(equations, window, np.inf, SQUARED)
    return samples.correlation_time(equations, theta, record.spans, samples.initial_states(equations, theta, record))
