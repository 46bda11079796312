"""One start of one family on its way through training."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mpcc_hybrid.models.family import Equations, Family
from mpcc_hybrid.models.kernels.derivatives import Indices
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data import windows
from mpcc_hybrid.training.data.samples import Samples
from mpcc_hybrid.training.objective.objective import Objective
from mpcc_hybrid.training.objective.penalties import L2, regulariser_of
from mpcc_hybrid.training.objective.ridge import default_ridge
from mpcc_hybrid.training.objective.variables import Variables
from mpcc_hybrid.training.objective.warmed_up import warmed_up
from mpcc_hybrid.training.starts.noise import with_noise_start
from mpcc_hybrid.training.starts.start import Start
from mpcc_hybrid.training.task import Phase, Task
from mpcc_hybrid.training.trainers.choice import trainers_for
from mpcc_hybrid.training.trainers.trainer import Outcome
from mpcc_hybrid.training.validation import DIVERGES, EXACT, Trial, judged

_STRETCHES = (0.05, 0.1)  # the least and the most progress between two judgements
_LAST_SHARES = (0.02, 0.15)  # the same for the training on all samples
_FAR_START = 0.5  # a start with a larger error is first trained on these windows:
_SHORT_WINDOWS = (3, 12, 50)
_DRIFT = 10.0  # the error of whole runs over that of windows
_WIDENING, _WIDENS_FROM = 4, 0.3  # of the windows of a candidate that still drifts at that progress


@dataclass(frozen=True, eq=False)
class Candidate:
    """The state of one training run. It is immutable and can be pickled: each method returns the next state.

    Attributes:
        equations: A family's own, which are trained by simulation error, or its predictor's, by prediction error.
        theta: The parameters that training has got to. Without them it is start number `index`.
        by_prediction: Whether it is to get a noise model as it starts. Under feedback every candidate does.
        trials: Its best model so far, or under a penalty its latest.
        best_at: The progress at which it had that model.
        progress: The share of a full training that it has had. At 1 it is done.
        history: The objective after each iteration.
        spans: The windows that it was last trained on.
        x0: The initial state of each of them. None if it diverges there.
        window: Once it has drifted, the length that its windows need. Their initial states then come from warm-ups.
        ridge: The weight of the default L2 penalty so far.
        memory: What the trainer needs to resume.
    """

    equations: Equations
    theta: Array = field(default_factory=lambda: np.empty(0), repr=False)
    index: int = 0
    by_prediction: bool = False
    trials: tuple[Trial, ...] = field(default=(), repr=False)
    best_at: float = 0.0
    progress: float = 0.0
    history: tuple[float, ...] = field(default=(), repr=False)
    spans: Indices | None = field(default=None, repr=False)
    x0: Array | None = field(default=None, repr=False)
    window: int = 0
    ridge: float = np.inf
    memory: Any = field(default=None, repr=False)

    @classmethod
    def of(cls, task: Task, family: Family, index: int = 0) -> Candidate:
        """A start that is made when it is first advanced."""
        return cls(task.equations(family), index=index)

    def work(self, task: Task, goal: float) -> float:
        return task.work(self.equations, self.progress, goal)

    def _predicting(self, task: Task) -> Candidate:
        """A new start with these parameters and a noise model."""
        predictor = task.predictor(self.equations)
        theta = with_noise_start(predictor, self.theta, task.samples_for(predictor), task.phase(0.0).window)
        return Candidate(predictor, theta, self.index)

    def advanced(self, task: Task, goal: float) -> Candidate:
        """Trained up to this progress, and judged along the way."""
        candidate = self if self.spans is not None else self._started(task)
        samples = task.samples_for(candidate.equations)
        while candidate.progress < goal - 1e-9:
            phase = task.phase(candidate.progress, candidate.window)
            # The default ridge follows the loss, and the best model is looked for, between short stretches.
            stretch = 1.0 if task.penalised else float(np.clip(candidate.progress, *_STRETCHES))
            until = min(goal, phase.progress, candidate.progress + stretch)
            trained, settled = candidate.trained(task, samples, phase, until - candidate.progress)
            if trained.x0 is None and candidate.trials:
                trained, settled = candidate._back().trained(task, samples, phase, until - candidate.progress)
            if trained.x0 is None:
                return replace(candidate, progress=1.0)
            candidate = replace(trained, progress=round(phase.progress if settled else until, 9))._judged(task, samples)
        return candidate

    def finished(self, task: Task, trial: Trial) -> tuple[Trial, tuple[float, ...]]:
        """That trial trained on all samples, and the history. It stays as it is if it then does worse on them.

        A model that was best early would overfit in a long last training. But a penalty states what is to be minimised.
        """
        if self.progress < 1 and trial.model.family.linear:  # it was dropped from the race, and has won by its size
            done = self.advanced(task, 1.0)
            return done.finished(task, done.trials[0])
        start, whole = replace(self, trials=(trial,))._back(), task.samples_for(self.equations, whole=True)
        stated = task.penalised
        if not len(task.samples.held_out) and len(task.data) <= task.phase(0.99).samples and not stated:
            return trial, self.history
        if stated:
            start, share = self, max(1.0 - self.progress, _LAST_SHARES[1] * bool(len(task.samples.held_out)))
        elif self.equations.family.black_box and not trial.model.family.linear:
            share = float(np.clip(self.best_at / 3, *_LAST_SHARES))
        else:
            share = 0.5
        last = start.trained(task, whole, task.phase(1.0, self.window), share)[0]
        before, after = judged(task, whole, *trial[1:4]), last.trial(task, whole)
        if after is None or after.fault == DIVERGES or not (stated or after.rank <= before.rank):
            return trial, self.history
        return after, last.history

    def _started(self, task: Task) -> Candidate:
        """Validated at its first parameters, as a fallback. A poor start is trained on short windows first."""
        candidate = self
        if len(self.theta) < self.equations.parameters:
            rng, window = np.random.default_rng([task.seed, self.index]), task.phase(1.0).window
            start = Start(self.equations, task.samples_for(self.equations), rng, self.index, window, task.predicts)
            candidate = replace(self, theta=start.theta())
        if (task.predicts or self.by_prediction) and not task.samples_for(self.equations).predicts:
            candidate = candidate._predicting(task)
        samples = task.samples_for(candidate.equations)
        candidate = candidate.trained(task, samples, task.phase(0.0), 0.0)[0]._judged(task, samples)
        if task.window or (candidate.trials and candidate.trials[0].error < _FAR_START):
            return candidate
        quick = replace(task, trainers=task.trainers[-1:])
        for window in _SHORT_WINDOWS:
            phase = Phase(0.0, window, window * windows.MAX_WINDOWS)
            candidate = candidate.trained(quick, samples, phase, _STRETCHES[0])[0]
        return replace(candidate._judged(task, samples), history=(), memory=None, window=0)

    def _back(self) -> Candidate:
        return replace(self, theta=self.trials[0].theta.copy(), spans=None, memory=None)

    def trained(self, task: Task, samples: Samples, phase: Phase, share: float) -> tuple[Candidate, bool]:
        """After that share of the iterations, and whether more would change nothing."""
        equations, variables, ridge = self.equations, Variables.of(self.equations, self.theta), self.ridge
        record, x0 = samples.record(equations, phase.window, phase.samples, task.loss_address), self.x0
        if x0 is None or self.spans is None or not np.array_equal(record.spans, self.spans):
            x0 = samples.initial_states(equations, self.theta, record)
        objective = Objective(variables, record, regulariser_of(task.penalties, variables), samples.rests(record))
        if self.window and equations.hidden and not objective.encoded:
            objective = warmed_up(objective, samples, self.theta, x0)
        z, stale_below = objective.feasible(objective.pack(self.theta, x0)), 0.0
        # Any finite loss will do for a start, but later a model that has run away is better taken back.
        if not (loss := objective.loss(z)) < (1e6 if self.trials and self.history else 1e30):
            return replace(self, spans=record.spans, x0=None), True
        if equations.family.black_box and not any(isinstance(penalty, L2) for penalty in task.penalties):
            penalty = default_ridge(objective, z, loss, samples, ridge)
            objective, ridge = objective.under(penalty.added(objective.regulariser, variables)), penalty.weight
            stale_below = 0.8 * loss
        z, values, memory, converged = self._iterated(task, objective, z, share)
        (theta, x0), history = objective.unpack(z), (*self.history, *values)
        trained = replace(self, theta=theta, x0=x0, spans=record.spans, history=history, memory=memory, ridge=ridge)
        # A loss that has fallen will get a smaller ridge, and with it another minimum.
        return trained, converged and not 1e-24 < objective.loss(z) < stale_below

    def _iterated(self, task: Task, objective: Objective, z: Array, share: float) -> Outcome:
        """That share of the last trainer's iterations, after the warm starts if it has not had them."""
        if share == 0:
            return Outcome(z, [], self.memory)
        *warm_starts, trainer = trainers_for(task.trainers, objective)
        values = []
        for warm_start in () if self.history else warm_starts:
            z, more, _, _ = warm_start.run(objective, z, warm_start.iterations)
            values += more
        iterations = max(1, math.ceil(share * trainer.iterations * math.sqrt(task.effort) - 1e-6))
        outcome = trainer.run(objective, z, iterations, self.memory)
        return outcome._replace(values=values + outcome.values)

    def trial(self, task: Task, samples: Samples) -> Trial | None:
        """As it is now. None if it diverges on its windows."""
        if self.x0 is None or self.spans is None:
            return None
        statistics = samples.statistics(self.equations, self.theta, self.spans, self.x0)
        return judged(task, samples, self.equations, self.theta, statistics)

    def _judged(self, task: Task, samples: Samples) -> Candidate:
        trial = self.trial(task, samples)
        if trial is None:
            return self
        widened = replace(self, window=self._window_for(task, trial))
        # Under a penalty the latest model counts: an earlier one would be better only for not having obeyed it yet.
        if self.trials and (trial.fault == DIVERGES if task.penalised else trial.rank > self.trials[0].rank):
            return widened
        return replace(widened, trials=(trial,), best_at=self.progress)

    def _window_for(self, task: Task, trial: Trial) -> int:
        """A model that is far better on its windows than on whole runs drifts: free initial states hide that."""
        drifts = self.history and trial.error * self.equations.outputs > _DRIFT * abs(self.history[-1]) + EXACT
        if not drifts or task.window or trial.model.noise or self.spans is None:
            return self.window
        return int(np.diff(self.spans).max()) * (_WIDENING if self.window and self.progress >= _WIDENS_FROM else 1)
