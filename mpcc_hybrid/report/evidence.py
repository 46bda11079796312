"""What a model does on data: its free run, predictions, residuals, step responses and regions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mpcc_hybrid.estimation.prediction import predict
from mpcc_hybrid.estimation.score import Score, evaluate
from mpcc_hybrid.models.families.pwa import PWA
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.report.horizon import HorizonErrors, horizon_errors, linear_baseline
from mpcc_hybrid.report.origin import MOSTLY_UNSEEN
from mpcc_hybrid.report.regions import Partition, partitions
from mpcc_hybrid.report.residuals import Correlations, correlations
from mpcc_hybrid.report.steps import StepResponses, step_responses
from mpcc_hybrid.signals.channels import Channels, channels_of
from mpcc_hybrid.signals.dataset import Dataset

PREDICTED_SAMPLES = 50_000
"""Predictions and residuals are taken from this many samples at most. The free run takes all."""

_SHOWN_OUTPUTS, _SHOWN_INPUTS = 6, 4


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """A model on data. Each figure is worked out when it is first asked for.

    Attributes:
        model: The model.
        data: What it is judged on.
        train: What it was trained on, if that is known.
        seen: The share of `data` that is known to be training data.
        warmup: The first samples of each run, which give the state and are not scored.
        ranking: The models that a search compared, if one was run.
    """

    model: Model
    data: Dataset
    train: Dataset | None
    seen: float
    warmup: int
    ranking: pd.DataFrame | None = None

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
    def horizon(self) -> HorizonErrors:
        """Prediction errors, up to about the model's settling time."""
        data = self.data[:PREDICTED_SAMPLES]
        room = (max(map(len, data.runs)) - self.warmup) // 4
        return horizon_errors(
            self.model, self.linear, data, self.warmup, max(1, min(int(np.clip(self.steps.slowest, 20, 200)), room))
        )

    @cached_property
    def residuals(self) -> Correlations:
        """Correlations of the errors of one-step predictions."""
        return correlations(predict(self.model, self.data[:PREDICTED_SAMPLES], 1, self.warmup))

    @cached_property
    def steps(self) -> StepResponses:
        """Step responses around the mean input."""
        return step_responses(self.model, *self.channels)

    @cached_property
    def regions(self) -> list[Partition]:
        """The regions of a PWA model, each output against the input that moves it most. Empty for other families."""
        if not isinstance(self.model.family, PWA):
            return []
        pairs = [(i, int(self._effects[i].argmax())) for i in self.shown[1]]
        return partitions(self.model, self.data[:PREDICTED_SAMPLES], self.warmup, pairs)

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
    def _effects(self) -> np.ndarray:
        """How far a typical step of each input moves each output, in standard deviations, (outputs, inputs)."""
        peaks = np.nan_to_num(np.abs(self.steps.responses * self.steps.sizes)).max(axis=(0, 3))
        return peaks / self.channels[1].scale[:, None]
