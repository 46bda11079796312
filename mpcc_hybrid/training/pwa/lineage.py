"""One start of the fit: a choice of lags, and the ever larger models that are grown on them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.pwa import PWA
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.penalties import L2
from mpcc_hybrid.training.pwa.growth import affine, grown
from mpcc_hybrid.training.pwa.pieces import Pieces, model_of, regression_table
from mpcc_hybrid.training.pwa.refinement import Refiner
from mpcc_hybrid.training.samples import Samples
from mpcc_hybrid.training.selection import EXACT, excursion, handicap
from mpcc_hybrid.training.subspace import _bridged
from mpcc_hybrid.training.task import Task
from mpcc_hybrid.training.windows import startable

_TABLE_SAMPLES = 10_000
_SHORT_WINDOW = 50
_ITERATIONS = 15
_TRIES = 16
_WORK = 3e8  # samples * outputs * parameters^2 of one iteration
_MOST_TO_SPLIT = 160  # parameters
_PATIENCE = 3


class Trial(NamedTuple):
    """A model, its free-run error on the held-out samples, and its `excursion`."""

    model: Model
    error: float
    excursion: float

    def merit(self, linear: float) -> float:
        """The error, with the handicap for going far beyond this excursion of the linear model."""
        return self.error * handicap(self.excursion, linear)


@dataclass(frozen=True, eq=False)
class Lineage:
    """Each method is a pure function of the task, so it gives the same result on any worker.

    Attributes:
        family: The lags, and the most pieces.
        index: Which start this is.
        trials: Every model so far. The first is affine.
    """

    family: PWA
    index: int
    trials: tuple[Trial, ...] = ()

    @property
    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.merit(self.trials[0].excursion))

    def begun(self, task: Task) -> Lineage:
        """With its affine model, or with none if the data are too few for these lags."""
        samples, tables = task.samples, self._tables(task.samples, task.samples.seen)
        if any(table.shape[1] < len(table) for table in tables):
            return self
        model = model_of(task, self.family, [affine(table, _weight(task)) for table in tables])
        if not startable(model.equations, samples.seen, samples.runs).any():
            return self
        if not task.penalties:
            model = refiner_for(task, samples, model, _SHORT_WINDOW).trained(model, _ITERATIONS // 2)[0]
        return self._with(task, _refined(task, model))

    def advanced(self, task: Task, stage: int, pieces: int, splits: int) -> Lineage:
        """After one more one-step fit with up to so many pieces a side, and so many splits of the best model."""
        rng, most = (
            np.random.default_rng([task.seed, self.index, stage]),
            self.family.piece_counts(task.samples.y.shape[1]),
        )
        if self.best.error < EXACT:
            return self
        lineage = self._regressed(task, [(min(a, pieces), min(b, pieces)) for a, b in most], rng)
        model, idle = lineage.best.model, 0
        for _ in range(0 if task.penalties else splits):
            if idle == _PATIENCE or len(model.theta) > _MOST_TO_SPLIT or lineage.best.error < EXACT:
                break
            model = _refined(task, refiner_for(task, task.samples, model).split(model, most, _TRIES, rng))
            before, lineage = lineage.best.error, lineage._with(task, model)
            idle = 0 if lineage.best.error < 0.98 * before else idle + 1
        return lineage

    def _regressed(self, task: Task, most: list[tuple[int, int]], rng: np.random.Generator) -> Lineage:
        """With the models that one-step regression leads to: a lean one, the best one, and the better one refined."""
        samples = task.samples
        seen = self._tables(samples, samples.seen)
        held_out = self._tables(samples, np.where(np.isnan(samples.seen), samples.y, np.nan))
        paths = [
            _path(table, check if check.size else table, limit, _weight(task), rng)
            for table, check, limit in zip(seen, held_out, most, strict=True)
        ]
        lineage = self
        for slack in (1.5, 1.02):
            chosen = [next(f for f, error in path if error <= slack * min(e for _, e in path)) for path in paths]
            model = model_of(task, self.family, chosen)
            if any(f.counts != (1, 1) for f in chosen) and not np.array_equal(
                model.theta, lineage.trials[-1].model.theta
            ):
                lineage = lineage._with(task, model)
        if lineage is self:
            return self
        return lineage._with(task, _refined(task, min(lineage.trials[len(self.trials) :], key=lambda t: t.error).model))

    def _tables(self, samples: Samples, targets: Array) -> list[Array]:
        """Of each output. If gaps spoil most samples, short ones are bridged in the regressors, never in a target."""
        past, lags = samples.seen if targets is samples.seen else samples.y, self.family.lags
        if np.isnan(samples.y).any(axis=1).mean() * lags.output_lags > 0.5:
            past = _bridged(past)
        return [regression_table(samples, lags, past, target, _TABLE_SAMPLES) for target in targets.T]

    def _with(self, task: Task, model: Model) -> Lineage:
        trial = Trial(model, task.samples.error(model, task._loss_address), excursion(model, task.samples))
        return replace(self, trials=(*self.trials, trial))


def refiner_for(task: Task, samples: Samples, model: Model, window: int | None = None) -> Refiner:
    """On as many samples as a model of this size can be afforded on."""
    count = len(samples.y)
    window = task.window or window or max(min(400, count // 4), count // 32, _SHORT_WINDOW)
    most = np.clip(_WORK / (samples.y.shape[1] * len(model.theta) ** 2), 4_000, 16_000) * math.sqrt(task.effort)
    return Refiner.of(task, samples, model, window, most)


def _refined(task: Task, model: Model) -> Model:
    if task.penalties:
        return model
    iterations = _ITERATIONS if len(model.theta) <= _MOST_TO_SPLIT else _ITERATIONS // 3
    return refiner_for(task, task.samples, model).trained(model, iterations)[0]


def _path(
    table: Array, held_out: Array, most: tuple[int, int], weight: float, rng: np.random.Generator
) -> list[tuple[Pieces, float]]:
    """Ever larger fits with their held-out one-step errors, until those stop falling."""
    path: list[tuple[Pieces, float]] = []
    for f in grown(table, most, weight, rng):
        path.append((f, f.error(held_out)))
        errors = [error for _, error in path]
        if len(path) > _PATIENCE and min(errors[-_PATIENCE:]) > 0.98 * min(errors[:-_PATIENCE]):
            break
    return path


def _weight(task: Task) -> float:
    """Of the squared norm of all parameters, as in the paper's training problem."""
    return float(sum(penalty.weight for penalty in task.penalties if isinstance(penalty, L2) and penalty.on is None))
