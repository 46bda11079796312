"""What a fit is asked to do. A task can be pickled, and each job is a pure function of it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mpcc_hybrid.models.family import Equations, Family, equations_of
from mpcc_hybrid.models.kernels.sweeps import SQUARED
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.state import Statistics
from mpcc_hybrid.models.wrappers.predictor import Predictor, noise_of, predictor_equations
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.channels import Channels, channels_of
from mpcc_hybrid.signals.dataset import Dataset
from mpcc_hybrid.symbolic.jit.machine import Compiled
from mpcc_hybrid.training.data import windows
from mpcc_hybrid.training.data.excitation import moves
from mpcc_hybrid.training.data.findings import Findings, is_bump_test
from mpcc_hybrid.training.data.samples import Samples
from mpcc_hybrid.training.objective.losses import CrossEntropy, Loss, Squared, compiled_loss
from mpcc_hybrid.training.objective.penalties import Bounds, Penalty
from mpcc_hybrid.training.trainers.choice import LARGE
from mpcc_hybrid.training.trainers.trainer import Trainer

LONGEST_DELAY = 300
"""The most samples of dead time that are searched for."""
_FEWEST_WIDE_WINDOWS = 3  # on one alone, a model can learn the record by heart
_OVERHEAD = 15_000  # what a sample costs in an iteration besides its share of the Gauss-Newton matrix


class Phase(NamedTuple):
    """Up to this `progress`, a candidate is trained on windows of this length, with so many samples at most."""

    progress: float
    window: int
    samples: float


# Long windows show drift, and leave few free initial states behind which an unstable mode could hide.
PHASES = (Phase(0.1, 500, 6_000), Phase(0.5, 2_000, 16_000), Phase(1.0, 2_000, 100_000), Phase(np.inf, 2_000, np.inf))


@dataclass(frozen=True, eq=False)
class Task:
    """The data and the settings of a fit, which `fit` describes.

    Attributes:
        trainers: Empty for the default. All but the last are warm starts.
        scaling: The inputs and outputs of a model that is trained on. By default they are those of the data.
        noise: Whether the model is to have a noise model.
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
    findings: Findings = field(default_factory=Findings)
    noise: bool = True

    def __getstate__(self) -> dict[str, Any]:
        """Without what was derived, which a worker makes again."""
        return {f.name: getattr(self, f.name) for f in fields(self)}

    @property
    def predicts(self) -> bool:
        """Whether only the one-step prediction error is a sound criterion."""
        return self.findings.feedback and self.noise

    @property
    def penalised(self) -> bool:
        """Whether a penalty states what is to be minimised. Training then does not stop early."""
        return not all(isinstance(penalty, Bounds) for penalty in self.penalties)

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
        plain, (inputs, outputs) = self._in_user_units, self.channels
        u, y = (plain.u - inputs.mean) / inputs.scale, (plain.y - outputs.mean) / outputs.scale
        return replace(plain, u=u, y=y, weight=np.ones(len(outputs)))

    @cached_property
    def input_moves(self) -> int:
        return moves(self.samples.u)

    def samples_for(self, equations: Equations, *, whole: bool = False) -> Samples:
        """The data as those equations take them. `whole` holds nothing out."""
        samples = self.samples if equations.family.scaled else self._in_user_units
        samples = samples.predicting if isinstance(equations.family, Predictor) else samples
        return samples.whole if whole else samples

    def equations(self, family: Family) -> Equations:
        """Those of the family at this task's channels and loss."""
        if isinstance(self.loss, CrossEntropy) and family.scaled:
            family = replace(family, binary=True)
        return equations_of(family.sampled(self.data.dt), len(self.data.input_names), len(self.data.output_names))

    def predictor(self, equations: Equations) -> Equations:
        """Those equations with a noise model."""
        return predictor_equations(equations, self.samples_for(equations).weight)

    def model(self, equations: Equations, theta: Array, seen: Statistics | None = None) -> Model:
        """The model of these equations, or the one that they are the predictor of. `seen` are their statistics."""
        family = equations.family
        if not isinstance(family, Predictor):
            return Model(family, theta, *self.channels, self.data.dt, self.data.units, seen)
        assert seen is not None
        p, mean, covariance = equations.outputs, seen.state_mean, seen.state_covariance
        drift = np.square(family.scale) * (np.diag(covariance)[:p] + mean[:p] ** 2)
        own = Statistics(mean[p:].copy(), covariance[p:, p:].copy(), np.sqrt(seen.error**2 + drift))
        model = self.model(family.inner, theta[: family.inner.parameters], own)
        return replace(model, noise=noise_of(model, equations, theta, seen.error))

    def phase(self, progress: float, needed: int = 0) -> Phase:
        """The one that training goes on in, with the user's window, or one as long as a candidate has `needed`."""
        if self.window and self.window >= len(self.data):  # there is nothing to thin out
            return Phase(1.0, self.window, np.inf)
        phase = next(phase for phase in PHASES if progress < phase.progress)
        shortest = math.ceil(min(len(self.data), phase.samples) / windows.MAX_WINDOWS)
        needed = int(min(needed, phase.samples, len(self.data) / _FEWEST_WIDE_WINDOWS))
        return phase._replace(window=self.window or max(shortest, phase.window, needed))

    def work(self, equations: Equations, begin: float = 0.0, end: float = 1.0) -> float:
        """About how many operations an iteration has, averaged over a full training of which only this part is done."""
        shares = np.diff(np.clip([0, *(phase.progress for phase in PHASES)], begin, end))
        samples = shares @ np.minimum([phase.samples for phase in PHASES], len(self.data))
        return float(samples * (min(equations.outputs * equations.parameters**2, LARGE) + _OVERHEAD))

    @property
    def loss_address(self) -> int:
        """The loss, for a `Record`. It holds while this task lives."""
        return SQUARED if self.loss == Squared() else self._compiled_loss.address

    @cached_property
    def _compiled_loss(self) -> Compiled:
        return compiled_loss(self.loss)

    @cached_property
    def _in_user_units(self) -> Samples:
        runs, at_rest = self.data.runs, self.findings.at_rest
        pads = [min(LONGEST_DELAY, len(run) // 3) * at_rest for run in runs]
        u = np.vstack([np.pad(run.u, ((pad, 0), (0, 0)), mode="edge") for run, pad in zip(runs, pads, strict=True)])
        y = [np.pad(run.y, ((pad, 0), (0, 0)), constant_values=np.nan) for run, pad in zip(runs, pads, strict=True)]
        ends = np.cumsum([0, *map(len, y)])
        share = 0.0 if is_bump_test(u) else self.holdout  # a held-out block could hide its only transient
        held_out = windows.held_out_blocks(np.column_stack([ends[:-1] + pads, ends[1:]]), share)
        spans = np.column_stack([ends[:-1], ends[1:]])
        return Samples(u, np.vstack(y), 1 / self.channels[1].scale, spans, held_out, at_rest)
