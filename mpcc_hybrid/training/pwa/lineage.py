"""One start of the fit: a choice of lags, and the ever larger models that are grown on them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from mpcc_hybrid.models.families.pwa import PWA
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data.samples import EXACT, Samples
from mpcc_hybrid.training.data.windows import startable
from mpcc_hybrid.training.objective.penalties import L2
from mpcc_hybrid.training.pwa.growth import affine, grown, grown_white
from mpcc_hybrid.training.pwa.pieces import Pieces, model_of, regression_table
from mpcc_hybrid.training.pwa.refinement import Refiner
from mpcc_hybrid.training.search.selection import Trial, judged, usual_excursion
from mpcc_hybrid.training.starts.subspace import bridged
from mpcc_hybrid.training.task import Task

_TABLE_SAMPLES = 10_000
_SHORT_WINDOW, _WINDOW = 50, 400
_ITERATIONS = 12
_TRIES = 12  # for one split
_WORK = 1e8  # samples * outputs * parameters^2 of one iteration
_MOST_TO_SPLIT = 160  # parameters
_PATIENCE = 3
_GAIN = 0.98  # an error that falls to less than this share has really fallen
_STEP_GAIN = 0.995  # the same for a one-step error, which is mostly noise

Fits = list[tuple[Pieces, float]]
"""Functions, each with its one-step error on the held-out samples."""


@dataclass(frozen=True, eq=False)
class Lineage:
    """Each method is a pure function of the task, so it gives the same result on any worker.

    Attributes:
        family: The lags, and the most pieces.
        index: Which start this is.
        trials: Every model so far. The first is affine.
        fits: Of each output, every one-step fit so far.
        done: Whether its last round gained nothing.
    """

    family: PWA
    index: int
    trials: tuple[Trial, ...] = ()
    fits: tuple[Fits, ...] = ()
    done: bool = False

    @property
    def best(self) -> Trial:
        usual = usual_excursion(self.trials)
        return min(self.trials, key=lambda trial: trial.merit(usual))

    def begun(self, task: Task) -> Lineage:
        """With its affine model, or with none if the data are too few for these lags."""
        samples = task.samples
        tables = self._tables(samples, samples.seen, samples.seen)
        if any(table.shape[1] < len(table) for table in tables):
            return self
        model = model_of(task, self.family, [affine(table, _weight(task)) for table in tables])
        too_short = model.history_needed >= np.diff(samples.runs).max()
        if too_short or not startable(model.equations, samples.seen, samples.runs).any():
            return self
        if not task.penalties:
            model = refiner_for(task, samples, model, _SHORT_WINDOW).trained(model, _ITERATIONS // 2)[0]
        return self._with_refined(task, model)

    def advanced(self, task: Task, stage: int, pieces: float, splits: int) -> Lineage:
        """After one more one-step fit with up to so many pieces a side, and so many splits of the best model."""
        rng = np.random.default_rng([task.seed, self.index, stage])
        most = self.family.piece_counts(task.samples.y.shape[1])
        limits = [(int(min(a, pieces)), int(min(b, pieces))) for a, b in most]
        lineage = self._with_fits(task, self._regressed(task, limits, stage % 2 == 0, rng))
        model, idle = lineage.best.model, 0
        for _ in range(0 if task.penalties else splits):
            if idle == _PATIENCE or len(model.theta) > _MOST_TO_SPLIT or abs(lineage.best.error) < EXACT:
                break
            larger, before = refiner_for(task, task.samples, model).split(model, most, _TRIES, rng), lineage.best.error
            if larger is not None:
                lineage = lineage._with_refined(task, larger)
                model = lineage.trials[-1].model
            idle = 0 if lineage.best.error < _GAIN * before else idle + 1
        return replace(lineage, done=pieces == math.inf and lineage.best.error > _GAIN * self.best.error)

    def _regressed(self, task: Task, most: list[tuple[int, int]], white: bool, rng: np.random.Generator) -> list[Fits]:
        """For each output, its one-step fits so far and those of one more start."""
        samples, weight, fits = task.samples, _weight(task), []
        seen = self._tables(samples, samples.seen, samples.seen)
        held_out = self._tables(samples, samples.y, np.where(np.isnan(samples.seen), samples.y, np.nan))
        for i, (table, check, limit) in enumerate(zip(seen, held_out, most, strict=True)):
            path = grown_white(table, limit, rng) if white and not weight else grown(table, limit, weight, rng)
            fits.append((self.fits[i] if self.fits else []) + _until_stalled(path, check if check.size else table))
        return fits

    def _with_fits(self, task: Task, fits: list[Fits]) -> Lineage:
        """If they beat the earlier ones: with the model of the best, a leaner one, and one of the two refined."""
        lineage = replace(self, fits=tuple(fits))
        if self.fits and all(_least(new) > _STEP_GAIN * _least(old) for new, old in zip(fits, self.fits, strict=True)):
            return lineage
        models = (
            model_of(task, self.family, [_leanest(found, slack) for found in fits]) for slack in (1.5, 1 / _STEP_GAIN)
        )
        distinct = {model.family: model for model in models if model.family != self.trials[0].model.family}
        if not (new := [judged(task, task.samples, model) for model in distinct.values()]):
            return lineage
        lineage = replace(lineage, trials=(*self.trials, *new))
        model, error, *_ = min(new, key=lambda trial: trial.error)
        # A large model is slow to refine, which is worth it only if that decides whether it wins.
        if len(model.theta) <= _MOST_TO_SPLIT or 1.2 < error / (self.best.error + EXACT) < 10:
            return lineage._with_refined(task, model)
        return lineage

    def _tables(self, samples: Samples, past: Array, targets: Array) -> list[Array]:
        """Of each output. If gaps spoil many samples, short ones are bridged in the regressors, never in a target."""
        lags = self.family.lags
        if np.isnan(samples.y).any(axis=1).mean() * lags.output_lags > 0.3:
            past = bridged(past)
        return [regression_table(samples, lags, past, target, _TABLE_SAMPLES) for target in targets.T]

    def _with_refined(self, task: Task, model: Model) -> Lineage:
        """If it then does far better on its windows than on whole runs, it drifts, and is given longer windows."""
        if task.penalties:
            return self._with(task, model)
        model, values = refiner_for(task, task.samples, model).trained(model, iterations_for(model))
        lineage, count = self._with(task, model), len(task.samples.y)
        for window in (count // 6, count):
            if values and window > _WINDOW and task.samples.drifts(lineage.trials[-1].error, values[-1]):
                model = refiner_for(task, task.samples, model, window, more=2).trained(model, iterations_for(model))[0]
                lineage = min(lineage, self._with(task, model), key=lambda found: found.trials[-1].error)
        return lineage

    def _with(self, task: Task, model: Model) -> Lineage:
        return replace(self, trials=(*self.trials, judged(task, task.samples, model)))


def refiner_for(task: Task, samples: Samples, model: Model, window: int | None = None, more: float = 1.0) -> Refiner:
    """On as many samples as a model of this size can be afforded on, or that many times more."""
    count = len(samples.y)
    window = task.window or window or max(min(_WINDOW, count // 4), count // 32, _SHORT_WINDOW)
    most = np.clip(_WORK / (samples.y.shape[1] * len(model.theta) ** 2), 2_500, 12_000) * more * math.sqrt(task.effort)
    return Refiner.of(task, samples, model, window, most)


def iterations_for(model: Model) -> int:
    """Of one refinement."""
    return _ITERATIONS if len(model.theta) <= _MOST_TO_SPLIT else _ITERATIONS // 3


def _until_stalled(functions: Iterable[Pieces], held_out: Array) -> Fits:
    """Ever larger fits, until their errors stop falling."""
    path: Fits = []
    for f in functions:
        path.append((f, f.error(held_out)))
        if len(path) > _PATIENCE and _least(path[-_PATIENCE:]) > _STEP_GAIN * _least(path[:-_PATIENCE]):
            break
    return path


def _least(fits: Fits) -> float:
    return min(error for _, error in fits)


def _leanest(fits: Fits, slack: float) -> Pieces:
    """The one with the fewest pieces whose error is within this factor of the least."""
    limit = slack * _least(fits) + EXACT
    return min((fit for fit in fits if fit[1] <= limit), key=lambda fit: (len(fit[0].theta), fit[1]))[0]


def _weight(task: Task) -> float:
    """Of the squared norm of all parameters, as in the paper's training problem."""
    return float(sum(penalty.weight for penalty in task.penalties if isinstance(penalty, L2) and penalty.on is None))
