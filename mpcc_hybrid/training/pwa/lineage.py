"""One start of the fit: a choice of lags, and the ever larger models that are grown on them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from mpcc_hybrid.models.families.pwa import LaggedPWA
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.state import known_states
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.candidate import Candidate
from mpcc_hybrid.training.data.regression import bridged
from mpcc_hybrid.training.data.samples import Samples
from mpcc_hybrid.training.data.windows import startable
from mpcc_hybrid.training.objective.penalties import L2
from mpcc_hybrid.training.pwa.growth import affine, grown, grown_white
from mpcc_hybrid.training.pwa.pieces import Pieces, model_of, regression_table
from mpcc_hybrid.training.pwa.refinement import Refiner
from mpcc_hybrid.training.task import Task
from mpcc_hybrid.training.validation import EXACT, Trial, judged

_TABLE_SAMPLES = 10_000
_SHORT_WINDOW, _WINDOW = 50, 400
_ITERATIONS = 12
_TRIES = 12  # for one split
_WORK = 1e8  # samples * outputs * parameters^2 of one iteration
_MOST_TO_SPLIT = 160  # parameters
_PATIENCE = 3
_GAIN = 0.98  # an error that falls to less than this share has really fallen
_STEP_GAIN = 0.995  # the same for a one-step error, which is mostly noise
_STAGES = ((0.1, 3, 1), (0.3, math.inf, 2), (0.6, math.inf, 3), (1.0, math.inf, 4))
"""The progress after each, the most pieces a side of its one-step fit, and how many splits it tries in free run."""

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
        stage: How many of the `_STAGES` it has been through. One that gains nothing is the last.
    """

    family: LaggedPWA
    index: int
    trials: tuple[Trial, ...] = ()
    fits: tuple[Fits, ...] = ()
    stage: int = 0

    @property
    def progress(self) -> float:
        return _STAGES[self.stage - 1][0] if self.stage else 0.0

    @property
    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.rank)

    def work(self, task: Task, goal: float) -> float:
        return 0.0

    def advanced(self, task: Task, goal: float) -> Lineage:
        """Grown up to that progress. Its first, brief stage is only there to be compared by."""
        lineage = self if self.trials else replace(self._begun(task), stage=int(goal > _STAGES[0][0]))
        while lineage.progress < goal and abs(lineage.best.error) >= EXACT:
            lineage = lineage._grown(task, *_STAGES[lineage.stage][1:])
        return lineage

    def finished(self, task: Task, trial: Trial) -> tuple[Trial, tuple[float, ...]]:
        """On the windows of its growth and then on longer ones, for as long as the free run gets better."""
        if task.penalties or task.trainers or task.predicts:
            candidate = Candidate(trial.equations, trial.theta).advanced(
                task, 1.0 if task.penalties or task.trainers else 0.1
            )
            return candidate.finished(task, candidate.trials[0])
        whole, history = task.samples.whole, list[float]()
        best = judged(task, whole, trial.equations, trial.theta, None)
        for window in (None, max(len(whole.y) // 4, 2)):
            refiner = refiner_for(task, whole, best.model, window, more=4)
            model, values = refiner.trained(best.model, iterations_for(best.model))
            if (new := judged(task, whole, model.equations, model.theta, None)).rank <= best.rank:
                best, history = new, history + values
        equations, spans = best.equations, refiner.record.spans
        seen = whole.statistics(equations, best.theta, spans, known_states(equations, whole.u, whole.y, spans[:, 0]))
        return best._replace(model=replace(best.model, statistics=seen)), tuple(history)

    def _begun(self, task: Task) -> Lineage:
        """With its affine model."""
        samples = task.samples
        tables = self._tables(samples, samples.seen, samples.seen)
        few = ValueError(
            f"Too few samples: the data have too few measured ones in a row for the lags of {self.family}."
        )
        if any(table.shape[1] < len(table) for table in tables):
            raise few
        model = model_of(task, self.family, [affine(table, _weight(task)) for table in tables])
        too_short = model.history_needed >= np.diff(samples.runs).max()
        if too_short or not startable(model.equations, samples.seen, samples.runs).any():
            raise few
        if not task.predicts:
            model = refiner_for(task, samples, model, _SHORT_WINDOW).trained(model, _ITERATIONS // 2)[0]
        return self._with_refined(task, model)

    def _grown(self, task: Task, pieces: float, splits: int) -> Lineage:
        """After one more one-step fit with up to so many pieces a side, and so many splits of the best model."""
        rng = np.random.default_rng([task.seed, self.index, self.stage])
        most = self.family.piece_counts(task.samples.y.shape[1])
        limits = [(int(min(a, pieces)), int(min(b, pieces))) for a, b in most]
        lineage = self._with_fits(task, self._regressed(task, limits, self.stage % 2 == 0, rng))
        model, idle = lineage.best.model, 0
        for _ in range(0 if task.predicts else splits):
            if idle == _PATIENCE or len(model.theta) > _MOST_TO_SPLIT or abs(lineage.best.error) < EXACT:
                break
            larger, before = refiner_for(task, task.samples, model).split(model, most, _TRIES, rng), lineage.best.error
            if larger is not None:
                lineage = lineage._with_refined(task, larger)
                model = lineage.trials[-1].model
            idle = 0 if lineage.best.error < _GAIN * before else idle + 1
        stalled = pieces == math.inf and lineage.best.error > _GAIN * self.best.error
        return replace(lineage, stage=len(_STAGES) if stalled else self.stage + 1)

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
        if not (new := [_trial(task, model) for model in distinct.values()]):
            return lineage
        lineage = replace(lineage, trials=(*self.trials, *new))
        best = min(new, key=lambda trial: trial.rank)
        # A large model is slow to refine, which is worth it only if that decides whether it wins.
        if len(best.model.theta) <= _MOST_TO_SPLIT or 1.2 < best.error / (self.best.error + EXACT) < 10:
            return lineage._with_refined(task, best.model)
        return lineage

    def _tables(self, samples: Samples, past: Array, targets: Array) -> list[Array]:
        """Of each output. If gaps spoil many samples, short ones are bridged in the regressors, never in a target."""
        lags = self.family.lags
        if np.isnan(samples.y).any(axis=1).mean() * lags.output_lags > 0.3:
            past = bridged(past)
        return [regression_table(samples, lags, past, target, _TABLE_SAMPLES) for target in targets.T]

    def _with_refined(self, task: Task, model: Model) -> Lineage:
        if task.predicts:
            return replace(self, trials=(*self.trials, _trial(task, model, 0.05)))
        model = refiner_for(task, task.samples, model).trained(model, iterations_for(model))[0]
        return replace(self, trials=(*self.trials, _trial(task, model)))


def _trial(task: Task, model: Model, progress: float = 0.0) -> Trial:
    """Under feedback it gets a noise model, and this much training by prediction error."""
    if not task.predicts:
        return judged(task, task.samples, model.equations, model.theta, None)
    if not (trials := Candidate(model.equations, model.theta).advanced(task, progress).trials):
        raise FloatingPointError(f"The predictor of {model.family} diverges.")
    return trials[0]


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
