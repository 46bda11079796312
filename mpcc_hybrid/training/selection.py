"""Which of several trained models to take: the simplest that is about as good as the best, and safe on new inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mpcc_hybrid.models.linear import Linear
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.pwa import PWA
from mpcc_hybrid.models.simulation import run
from mpcc_hybrid.models.sweeps import SQUARED
from mpcc_hybrid.training.samples import DIVERGED, Samples

EXACT = 1e-14
"""Held-out errors below this are rounding."""
_PROBE_SAMPLES = (6_000, 30_000)  # the fewest and the most
_WIDER = 1.25
_ROOM = 3.0
_WORST_HANDICAP = 100.0
_MARGIN = (0.03, 0.5)  # the least and the most, as a share of the best error
_MOST_LINEAR_MARGIN = 2.0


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


def excursion(model: Model, samples: Samples) -> float:
    """How far the outputs go under inputs that are like the record's but new, as a multiple of the record's own peak.

    The inputs are a quarter wider than the record's, and are played backwards, mirrored, and at half speed. They are
    repeated until a slow instability has had time to show.
    """
    u, equations = samples.u, model.equations
    middle = (u.min(axis=0) + u.max(axis=0)) / 2
    wider = _WIDER * (u[np.arange(np.clip(len(u), *_PROBE_SAMPLES)) % len(u)] - middle)
    x0 = np.zeros(equations.states) if model.statistics is None else model.statistics.state_mean
    probes = wider[::-1], -wider, wider[: len(wider) // 2].repeat(2, axis=0)
    peaks = [np.abs(run(equations, model.theta, x0, middle + probe)[1]).max(axis=0) for probe in probes]
    reached = float(np.max(peaks / np.nanmax(np.abs(samples.y), axis=0)))
    return np.inf if np.isnan(reached) else reached


def usual_excursion(trials: Iterable[Trial]) -> float:
    """The least among the good linear models, and at least 1. That of an integrating plant is rightly large."""
    linear = [trial for trial in trials if trial.linear and trial.excursion < 1e3]
    least = min((trial.error for trial in linear), default=0.0)
    return max(1.0, min((trial.excursion for trial in linear if trial.error <= 1.5 * least + EXACT), default=1.0))


def choose(trials: Sequence[Trial], samples: Samples) -> Trial:
    """The simplest of those whose merit the held-out samples cannot tell from the best.

    A linear model is taken unless the best is better by more than chance and its parameters explain, with successive
    errors that are alike counted as one.
    Among the linear models, or else among all, the one with the fewest parameters is taken.
    """
    usual = usual_excursion(trials)
    best = min(trials, key=lambda trial: trial.merit(usual))
    judged = (np.diff(samples.held_out).sum() or len(samples.y)) * samples.y.shape[1]

    def near(some: Sequence[Trial], margin: float) -> list[Trial]:
        least = min(trial.merit(usual) for trial in some)
        return [trial for trial in some if trial.merit(usual) <= least + margin * abs(least) + EXACT]

    margin = float(np.clip(2 / np.sqrt(judged), *_MARGIN))
    if not best.linear and best.error < DIVERGED:
        alike = _correlation_time(best.model, samples)
        chance = 3 * np.sqrt(alike / judged) + 2 * alike * len(best.model.theta) / samples.y.size
        chance = np.clip(chance, margin, _MOST_LINEAR_MARGIN)
        trials = [trial for trial in near(trials, chance) if trial.linear] or trials
    # A hidden state is fitted to a whole warm-up, which makes it less noisy than one of past samples.
    return min(
        near(trials, margin),
        key=lambda trial: (
            not trial.linear,
            not isinstance(trial.model.family, Linear),
            len(trial.model.theta),
            trial.error,
        ),
    )


def _correlation_time(model: Model, samples: Samples) -> float:
    equations, theta = model.equations, model.theta.copy()
    record = samples.record(equations, max(len(samples.y) // 8, 1_000), np.inf, SQUARED)
    return samples.correlation_time(equations, theta, record.spans, samples.initial_states(equations, theta, record))
