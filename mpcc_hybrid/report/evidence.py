"""What a model does on data: its free run, predictions, residuals, responses, regions, and a controller on it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mpcc_hybrid.control.check import LoopCheck, check_loop
from mpcc_hybrid.control.mpc import MPC
from mpcc_hybrid.control.ocp import OCP
from mpcc_hybrid.control.tuning.linearisation import Complex, Linearisation
from mpcc_hybrid.estimation.prediction import predict
from mpcc_hybrid.estimation.score import Score, evaluate
from mpcc_hybrid.models.families.pwa import PWA
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.report.horizon import HorizonErrors, horizon_errors, linear_baseline
from mpcc_hybrid.report.mismatch import Mismatch, mismatch
from mpcc_hybrid.report.model_error import distance_to_instability
from mpcc_hybrid.report.origin import MOSTLY_UNSEEN
from mpcc_hybrid.report.regions import Partition, partitions
from mpcc_hybrid.report.residuals import Correlations, correlations
from mpcc_hybrid.report.steps import StepResponses, step_responses, with_spread
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.channels import Channels, channels_of
from mpcc_hybrid.signals.dataset import Dataset
from mpcc_hybrid.training.data.findings import Findings, read_log
from mpcc_hybrid.training.data.outliers import without_spikes

PREDICTED_SAMPLES = 50_000
"""Predictions and residuals are taken from this many samples at most. The free run takes all."""

_SHOWN_OUTPUTS, _SHOWN_INPUTS = 6, 4
_LOOP_CHANNELS, _LOOP_STATES = 16, 100  # the most for which a controller is tried


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """The numbers of an `Assessment`, which describes the fields. The verdict and the figures are made from these."""

    model: Model
    data: Dataset
    train: Dataset | None
    seen: float
    warmup: int
    ranking: pd.DataFrame | None = None
    findings: Findings | None = None

    @property
    def held_out(self) -> bool:
        """Whether `data` is apart from the training data, as far as that can be told."""
        return self.seen <= MOSTLY_UNSEEN

    @cached_property
    def score(self) -> Score:
        """The model's free run."""
        return evaluate(self.model, self.data, self.warmup)

    @cached_property
    def linear(self) -> Model | None:
        """A linear model to compare with, fitted to `train` or else to `data`. None beside a linear model."""
        if self.model.family.linear:
            return None
        found = linear_baseline(self.model, self.data if self.train is None else self.train)
        return found if found and found.history_needed <= self.warmup else None

    @cached_property
    def linear_score(self) -> Score | None:
        """The free run of `linear`."""
        return evaluate(self.linear, self.data, self.warmup) if self.linear else None

    @cached_property
    def feedback(self) -> bool:
        """Whether a controller moved the inputs, in training or in `data`."""
        return bool(self.findings and self.findings.feedback) or read_log(self._predicted, None, False).feedback

    @cached_property
    def ocp(self) -> OCP | None:
        """The default control problem, with the inputs' range as bounds. None if no controller can be tried."""
        model, inputs = self.model, self.channels[0]
        if (
            len(inputs) + len(model.outputs) > _LOOP_CHANNELS
            or model.equations.moving > _LOOP_STATES
            or model.family.binary
        ):
            return None
        still = inputs.low == inputs.high
        ocp = OCP(model, u_bounds=(inputs.low - still * inputs.scale, inputs.high + still * inputs.scale))
        return ocp if ocp.tuner.points else None

    no_loop = (
        f"That needs a model with at most {_LOOP_CHANNELS} channels and {_LOOP_STATES} states, whose outputs are not "
        "binary and respond to its inputs."
    )

    @cached_property
    def loop(self) -> LoopCheck | None:
        """`check_loop` of the default controller on `ocp`."""
        return check_loop(MPC(self.ocp)) if self.ocp else None

    @cached_property
    def linearised(self) -> list[Linearisation]:
        """The model at its usual operating point, and then its variants. Empty without an `ocp`."""
        return [self.ocp.tuner.points[0].linear, *self.ocp.tuner.variants] if self.ocp else []

    @property
    def poles(self) -> list[Complex]:
        """The poles of the linearised model, and then those of each variant."""
        return [linear.poles for linear in self._shown_linearised]

    @cached_property
    def frequency_responses(self) -> tuple[np.ndarray, np.ndarray]:
        """Frequencies in radians per unit of time, and the responses, (1 + variants, frequencies, outputs, inputs)."""
        timing = self._shown_linearised[0].timing
        turns = np.geomspace(0.02 / (2 + timing.dead + timing.inverse + timing.rise), np.pi, 300 + 10 * timing.dead)
        assert self.ocp is not None
        scales, z = self.ocp.tuner.scales, np.exp(1j * turns)
        responses = np.array([linear.C @ linear.state_response(z) + linear.D for linear in self.linearised])
        return turns / self.model.dt, responses * np.outer(scales.y, 1 / scales.u)

    @cached_property
    def horizon(self) -> HorizonErrors:
        """Prediction errors up to the controller's horizon, or to the time in which an unstable mode doubles."""
        data, longest = self._predicted, float(np.clip(self.steps.slowest, 20, 200))
        if self.ocp:
            longest = min(self.ocp.horizon, self.linearised[0].timing.dead + self.linearised[0].samples_to_grow(2.0))
        room = (max(map(len, data.runs)) - self.warmup) // 4
        return horizon_errors(self.model, self.linear, data, self.warmup, max(1, min(int(longest), room)))

    @cached_property
    def one_step(self) -> Score:
        """The predictions one sample ahead."""
        return predict(self.model, self._predicted, 1, self.warmup)

    @cached_property
    def residuals(self) -> Correlations:
        """Correlations of the errors of one-step predictions."""
        return correlations(self.one_step)

    @cached_property
    def mismatch(self) -> Mismatch:
        """The plant's gains and dead times against the model's, estimated from the one-step errors."""
        return mismatch(self.model, self._predicted, self.warmup, self.one_step)

    @cached_property
    def distance_to_instability(self) -> Array:
        """In standard errors, (outputs, inputs): how firmly the data rule out a plant that destabilises `loop`."""
        if self.ocp is None or self.loop is None:
            return np.full((len(self.model.outputs), len(self.model.inputs)), np.inf)
        logs = [self._predicted]
        if self.train and self.held_out and max(map(len, self.train[:PREDICTED_SAMPLES].runs)) > self.warmup:
            logs.append(without_spikes(self.train[:PREDICTED_SAMPLES])[0])
        return distance_to_instability(self.ocp, self.loop, logs, self.warmup)

    @cached_property
    def steps(self) -> StepResponses:
        """Step responses around the mean input."""
        with np.errstate(all="ignore"):
            return with_spread(step_responses(self.model, *self.channels), self.model, *self.channels)

    @cached_property
    def regions(self) -> list[Partition]:
        """The regions of a PWA model, each output against the input that moves it most. Empty for other families."""
        if not isinstance(self.model.family, PWA):
            return []
        pairs = [(i, int(self._effects[i].argmax())) for i in self.shown[1]]
        return partitions(self.model, self._predicted, self.warmup, pairs)

    @cached_property
    def channels(self) -> tuple[Channels, Channels]:
        """The inputs and the outputs in training; for a model given by hand, in `data`."""
        return (self.model.inputs, self.model.outputs) if self.has_range else channels_of(self.data)

    @property
    def has_range(self) -> bool:
        """Whether the model knows the range that it was trained on."""
        return bool(np.isfinite(self.model.inputs.low).all())

    @cached_property
    def ranges(self) -> pd.DataFrame:
        """For each channel: its range in training and in `data`, and the share of `data` outside the first."""
        inputs, outputs = self.channels
        low, high = np.concatenate([inputs.low, outputs.low]), np.concatenate([inputs.high, outputs.high])
        values, known = np.hstack(self.data.stacked()), np.hstack([inputs.known_range(), outputs.known_range()])
        columns = {"trained from": low, "trained to": high}
        columns |= {"seen from": np.fmin.reduce(values), "seen to": np.fmax.reduce(values)}
        columns["outside"] = ((values < known[0]) | (values > known[1])).mean(axis=0)
        return pd.DataFrame(columns, pd.Index(inputs.names + outputs.names, name="channel"))

    @cached_property
    def shown(self) -> tuple[list[int], list[int]]:
        """The inputs and outputs that figures show: of many, the strongest inputs and the worst outputs."""
        worst = np.argsort(np.nan_to_num(self.score.to_frame()["bfr"].to_numpy(), nan=1.0), kind="stable")
        outputs = sorted(worst[:_SHOWN_OUTPUTS].tolist())
        strongest = np.argsort(-self._effects[outputs].max(axis=0), kind="stable")
        return sorted(strongest[:_SHOWN_INPUTS].tolist()), outputs

    @cached_property
    def _predicted(self) -> Dataset:
        """The samples for predictions. Spikes are left out, as a controller would."""
        return without_spikes(self.data[:PREDICTED_SAMPLES])[0]

    @property
    def _shown_linearised(self) -> list[Linearisation]:
        if not self.linearised:
            raise ValueError(f"There is no linearised model to show. {self.no_loop}")
        return self.linearised

    @cached_property
    def _effects(self) -> Array:
        """How far a typical step of each input moves each output, in standard deviations, (outputs, inputs)."""
        peaks = np.nan_to_num(np.abs(self.steps.responses * self.steps.sizes)).max(axis=(0, 3))
        return peaks / self.channels[1].scale[:, None]
