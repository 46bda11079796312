"""What a fit is asked to do, and the steps that it is made of: start, advance and finish a candidate.

Each step is a pure function of a task, which can be pickled, so it gives the same result on any worker.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mpcc_hybrid.models.families.linear import Linear
from mpcc_hybrid.models.families.pwa import PWA
from mpcc_hybrid.models.family import Equations, Family, equations_of
from mpcc_hybrid.models.kernels.sweeps import SQUARED
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.state import prior_of
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.channels import Channels, channels_of
from mpcc_hybrid.signals.dataset import Dataset
from mpcc_hybrid.symbolic.jit.machine import Compiled
from mpcc_hybrid.training.candidate import Candidate
from mpcc_hybrid.training.data import windows
from mpcc_hybrid.training.data.samples import DIVERGED, Samples
from mpcc_hybrid.training.objective.groups import without_idle_pieces, without_zero_groups
from mpcc_hybrid.training.objective.losses import CrossEntropy, Loss, Squared, compiled_loss
from mpcc_hybrid.training.objective.objective import Objective
from mpcc_hybrid.training.objective.penalties import L2, Bounds, GroupLasso, Penalty, regulariser_of
from mpcc_hybrid.training.objective.ridge import default_ridge
from mpcc_hybrid.training.objective.variables import Variables
from mpcc_hybrid.training.objective.warmed_up import WarmedUp
from mpcc_hybrid.training.search.probes import excursion
from mpcc_hybrid.training.starts.start import Start
from mpcc_hybrid.training.trainers.choice import LARGE, trainers_for
from mpcc_hybrid.training.trainers.trainer import Outcome, Trainer

MIN_SAMPLES = 10


class Stage(NamedTuple):
    """Up to this `progress`, a candidate is trained on windows of this length, with so many samples at most."""

    progress: float
    window: int
    samples: float


# Long windows show drift, and leave few free initial states behind which an unstable mode could hide.
STAGES = (Stage(0.1, 500, 6_000), Stage(0.5, 2_000, 16_000), Stage(1.0, 2_000, 100_000))
_LAST_STAGE = Stage(1.0, 2_000, np.inf)
_STRETCHES = (0.05, 0.1)  # the least and the most progress between two judgements
_LAST_SHARES = (0.02, 0.15)  # the same for the round on all samples
_WIDENING, _WIDENS_FROM = 4, 0.3  # of the windows of a candidate that still drifts at that progress
_FEWEST_WIDE_WINDOWS = 3  # on one alone, a model can learn the record by heart
_OVERHEAD = 15_000  # what a sample costs in an iteration besides its share of the Gauss-Newton matrix
_RUNAWAY = 1e3  # times the record's own peak
_FAR_START = 0.5  # a start with a larger held-out error is first trained on these windows:
_SHORT_WINDOWS = (3, 12, 50)


@dataclass(frozen=True, eq=False)
class Task:
    """The data and the settings of a fit, which `fit` describes.

    Attributes:
        trainers: Empty for the default. All but the last are warm starts.
        scaling: The inputs and outputs of a model that is trained on. By default they are those of the data.
    """

    data: Dataset
    loss: Loss = field(default_factory=Squared)
    penalties: tuple[Penalty, ...] = ()
    trainers: tuple[Trainer, ...] = ()
    effort: float = 1.0
    holdout: float = 0.2
    window: int | None = None
    seed: int = 0
    scaling: tuple[Channels, Channels] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Without what was derived, which a worker makes again."""
        return {f.name: getattr(self, f.name) for f in fields(self)}

    @cached_property
    def channels(self) -> tuple[Channels, Channels]:
        """The inputs and the outputs of every model of this task."""
        inputs, outputs = self.scaling or channels_of(self.data)
        if isinstance(self.loss, CrossEntropy):
            outputs = replace(outputs, mean=np.zeros(len(outputs)), scale=np.ones(len(outputs)))
        return inputs, outputs

    @cached_property
    def samples(self) -> Samples:
        """The standardised data."""
        (u, y), (inputs, outputs) = self.data.stacked(), self.channels
        ends = np.cumsum([0, *map(len, self.data.runs)])
        runs = np.column_stack([ends[:-1], ends[1:]])
        u, y = (u - inputs.mean) / inputs.scale, (y - outputs.mean) / outputs.scale
        return Samples(u, y, np.ones(len(outputs)), runs, windows.held_out_blocks(runs, self.holdout), self.window)

    def equations(self, family: Family) -> Equations:
        """Those of the family at this task's channels and loss."""
        if isinstance(self.loss, CrossEntropy) and family.scaled:
            family = replace(family, binary=True)
        return equations_of(family.sampled(self.data.dt), len(self.data.input_names), len(self.data.output_names))

    def affords(self, family: Family) -> bool:
        """Whether there are as many measured values as parameters."""
        return self.equations(family).parameters <= int(np.count_nonzero(~np.isnan(self.samples.y)))

    def work(self, family: Family, begin: float = 0.0, end: float = 1.0) -> float:
        """About how many operations an iteration has, averaged over a full training of which only this part is done."""
        equations, shares = self.equations(family), np.diff(np.clip([0, *(s.progress for s in STAGES)], begin, end))
        samples = shares @ np.minimum([stage.samples for stage in STAGES], len(self.data))
        return float(samples * (min(equations.outputs * equations.parameters**2, LARGE) + _OVERHEAD))

    def start(self, family: Family, index: int = 0) -> Candidate:
        """The family's start number `index`. It has not been judged yet."""
        equations, rng = self.equations(family), np.random.default_rng([self.seed, index])
        window = self._stage(1.0).window
        return Candidate(equations, Start(equations, self.samples_for(family), rng, index, window).theta())

    def candidate(self, family: Family, theta: Array) -> Candidate:
        """A start that was made elsewhere, judged as it is."""
        return self.advance(Candidate(self.equations(family), np.array(theta, dtype=float)), 0.0)

    def advance(self, candidate: Candidate, share: float) -> Candidate:
        """Train on for this share of a full training, and judge along the way. A share of 0 only judges."""
        goal, samples = min(1.0, candidate.progress + share), self.samples_for(candidate.family)
        if candidate.model is None and (share == 0 or not self.window):  # the start is what is fallen back on
            candidate = self._judged(self._trained(candidate, samples, self._stage(0.0), 0.0)[0], samples)
        if share > 0 and not self.window and not candidate.history and candidate.error > _FAR_START:
            candidate = self._recovered(candidate, samples)
        while candidate.progress < goal - 1e-9:
            stage = self._stage(candidate.progress, candidate.window)
            # The default ridge follows the loss, and the best model is looked for, between short stretches.
            stretch = float(np.clip(candidate.progress, *_STRETCHES)) if self.stops_early else 1.0
            until = min(goal, stage.progress, candidate.progress + stretch)
            trained, settled = self._trained(candidate, samples, stage, until - candidate.progress)
            if trained.x0 is None and candidate.model is not None:
                back = replace(candidate, theta=candidate.model.theta.copy(), spans=None, memory=None)
                trained, settled = self._trained(back, samples, stage, until - candidate.progress)
            if trained.x0 is None:
                return replace(candidate, progress=1.0)
            candidate = self._judged(replace(trained, progress=round(stage.progress if settled else until, 9)), samples)
        return candidate

    def finish(self, candidate: Candidate) -> Candidate:
        """Train the candidate's best model on all samples, held-out ones too. Its `error` stays as it was."""
        if candidate.model is None or (candidate.error >= DIVERGED and self.window is None):
            raise RuntimeError(
                f"Every start of {candidate.family} diverges in a free run over the data. Try another family or more "
                "effort. If the plant itself is unstable, give a short `window`."
            )
        whole = self.samples_for(candidate.family).whole()
        if len(self.samples.held_out) or len(self.data) > self._stage(0.99).samples:
            candidate = self._refitted(candidate, whole)
        return candidate

    def tuned(self, candidate: Candidate, samples: Samples, share: float) -> Model | None:
        """Its best model after that share of a training on other samples. None if it then diverges or runs away."""
        assert candidate.model is not None
        whole, stage = self.samples.whole(), self._stage(1.0)
        start = replace(candidate, theta=candidate.model.theta.copy(), spans=None, memory=None, ridge=np.inf)
        last, _ = self._trained(replace(self._trained(start, samples, stage, share)[0], spans=None), whole, stage, 0.0)
        model = None if last.x0 is None else self._model(last, whole)
        return model if model and self._runs_away(model) <= candidate.runs_away else None

    def reduced(self, model: Model) -> Model:
        """Without the pieces that the data never use, and the states and inputs that a group penalty has zeroed."""
        if isinstance(model.family, PWA):
            model = without_idle_pieces(model, self.samples.whole().visited(model, self._stage(1.0).window))
        for penalty in self.penalties:
            if isinstance(penalty, GroupLasso) and penalty.over != "pieces":
                model = without_zero_groups(model, penalty.over)
        return model

    def _recovered(self, candidate: Candidate, samples: Samples) -> Candidate:
        """A start that is far off, trained on windows that are too short for it to diverge or to fall out of phase."""
        task = replace(self, trainers=self.trainers[-1:])
        for window in _SHORT_WINDOWS:
            stage = Stage(0.0, window, window * windows.MAX_WINDOWS)
            candidate = task._trained(candidate, samples, stage, _STRETCHES[0])[0]
        return replace(self._judged(candidate, samples), history=(), memory=None, window=0)

    def _refitted(self, candidate: Candidate, whole: Samples) -> Candidate:
        """Trained on all samples, unless that makes the free run over them worse or makes the model run away."""
        assert candidate.model is not None
        error, _ = whole.errors(candidate.model, self.loss_address)
        last = replace(candidate, theta=candidate.model.theta.copy(), spans=None)
        # A model that was best early would overfit in a long last round. A linear one has too few parameters for that.
        share = 0.5 if isinstance(candidate.family, Linear) else float(np.clip(candidate.best_at / 3, *_LAST_SHARES))
        last, _ = self._trained(last, whole, self._stage(1.0, candidate.window), share)
        if last.x0 is None:
            return candidate
        model = self._model(last, whole)
        better = whole.errors(model, self.loss_address)[0] <= error * (1.0 if self.stops_early else 2.0)
        return replace(last, model=model) if better and self._runs_away(model) <= candidate.runs_away else candidate

    @cached_property
    def _in_user_units(self) -> Samples:
        u, y = self.data.stacked()
        return replace(self.samples, u=u, y=y, weight=1 / self.channels[1].scale)

    def samples_for(self, family: Family) -> Samples:
        """The data in the units of that family's equations."""
        return self.samples if family.scaled else self._in_user_units

    @property
    def loss_address(self) -> int:
        """The loss, for a `Record`. It holds while this task lives."""
        return SQUARED if self.loss == Squared() else self._compiled_loss.address

    @cached_property
    def _compiled_loss(self) -> Compiled:
        return compiled_loss(self.loss)

    @property
    def stops_early(self) -> bool:
        """Whether training is free to regularise as it sees fit. A user's penalty states what is to be minimised."""
        return all(isinstance(penalty, Bounds) for penalty in self.penalties)

    def _stage(self, progress: float, needed: int = 0) -> Stage:
        """With windows as long as a candidate has `needed`, as far as the stage's samples go."""
        if self.window:
            return Stage(1.0, self.window, np.inf)
        stage = next((stage for stage in STAGES if progress < stage.progress), _LAST_STAGE)
        shortest = math.ceil(min(len(self.data), stage.samples) / windows.MAX_WINDOWS)
        return stage._replace(
            window=max(shortest, stage.window, int(min(needed, stage.samples, len(self.data) / _FEWEST_WIDE_WINDOWS)))
        )

    def _trained(self, candidate: Candidate, samples: Samples, stage: Stage, share: float) -> tuple[Candidate, bool]:
        """After that share of the iterations, and whether more would change nothing. x0 is None if it diverges."""
        equations, variables = candidate.equations, Variables.of(candidate.equations, candidate.theta)
        record, x0 = samples.record(equations, stage.window, stage.samples, self.loss_address), candidate.x0
        if x0 is None or candidate.spans is None or not np.array_equal(record.spans, candidate.spans):
            x0 = samples.initial_states(equations, candidate.theta, record)
        objective = Objective(variables, record, regulariser_of(self.penalties, variables))
        if candidate.window and equations.hidden and not objective.encoded:
            objective = self._warmed_up(objective, replace(candidate, spans=record.spans, x0=x0), samples)
        z = objective.feasible(objective.pack(candidate.theta, x0))
        # Any finite loss will do for a start, but later a model that has run away is better taken back.
        if not (loss := objective.loss(z)) < (1e30 if candidate.model is None or not candidate.history else DIVERGED):
            return replace(candidate, x0=None), True
        if equations.family.scaled and not any(isinstance(penalty, L2) for penalty in self.penalties):
            ridge = default_ridge(objective, z, loss, samples, candidate.ridge)
            objective = objective.under(ridge.added(objective.regulariser, variables))
            candidate, stale_below = replace(candidate, ridge=ridge.weight), 0.8 * loss
        else:
            stale_below = 0.0
        z, values, memory, converged = self._iterated(objective, z, share, candidate)
        theta, x0 = objective.unpack(z)
        history = (*candidate.history, *values)
        trained = replace(candidate, theta=theta, x0=x0, spans=record.spans, history=history, memory=memory)
        # A loss that has fallen will get a smaller ridge, and with it another minimum.
        return trained, converged and not 1e-24 < objective.loss(z) < stale_below

    def _warmed_up(self, objective: Objective, candidate: Candidate, samples: Samples) -> Objective:
        """The objective of a candidate that has drifted. One that diverges has no statistics for a warm-up."""
        assert candidate.x0 is not None
        if not objective.loss(objective.pack(candidate.theta, candidate.x0)) < DIVERGED:
            return objective
        return WarmedUp(objective, prior_of(self._model(candidate, samples)), candidate.x0)

    def _iterated(self, objective: Objective, z: Array, share: float, candidate: Candidate) -> Outcome:
        """That share of the last trainer's iterations, after the warm starts if the candidate has not had them."""
        if share == 0:
            return Outcome(z, [], candidate.memory)
        *warm_starts, trainer = trainers_for(self.trainers, objective)
        values = []
        for warm_start in () if candidate.history else warm_starts:
            z, more, _, _ = warm_start.run(objective, z, warm_start.iterations)
            values += more
        iterations = max(1, math.ceil(share * trainer.iterations * math.sqrt(self.effort) - 1e-6))
        outcome = trainer.run(objective, z, iterations, candidate.memory)
        return outcome._replace(values=values + outcome.values)

    def _judged(self, candidate: Candidate, samples: Samples) -> Candidate:
        if candidate.x0 is None:
            return candidate
        model = self._model(candidate, samples)
        error, _ = samples.errors(model, self.loss_address)
        if candidate.history and samples.drifts(error, candidate.history[-1]):
            assert candidate.spans is not None
            wider = _WIDENING if candidate.window and candidate.progress >= _WIDENS_FROM else 1
            candidate = replace(candidate, window=wider * int(np.diff(candidate.spans).max()))
        if not (error < candidate.merit or (error < DIVERGED and not self.stops_early)):
            return candidate
        judged = replace(
            candidate, model=model, error=error, runs_away=self._runs_away(model), best_at=candidate.progress
        )
        return judged if judged.merit < candidate.merit or not self.stops_early else candidate

    def _runs_away(self, model: Model) -> bool:
        """Only asked of a black box that is meant for long runs."""
        return model.family.scaled and not self.window and excursion(model, self.samples) > _RUNAWAY

    def _model(self, candidate: Candidate, samples: Samples) -> Model:
        assert candidate.spans is not None
        assert candidate.x0 is not None
        statistics = samples.statistics(candidate.equations, candidate.theta, candidate.spans, candidate.x0)
        return Model(candidate.family, candidate.theta, *self.channels, self.data.dt, self.data.units, statistics)
