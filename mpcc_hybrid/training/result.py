"""What `fit` returns."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from mpcc_hybrid.estimation.score import Score, evaluate
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.dataset import Dataset
from mpcc_hybrid.training.data.findings import Findings

if TYPE_CHECKING:
    import pandas as pd

    from mpcc_hybrid.mpcc.result import Result


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The result of `fit`: the model, and how it was found.

    Attributes:
        model: The fitted model, with its noise model and uncertainty.
        data: The training data, with outliers removed.
        held_out_error: The mean loss per standardised output on samples that training had not seen yet, by the
            `criterion`. For the squared loss that is about 1 - R2. NaN if none were held out.
        history: The training objective after each iteration of the start that won.
        ranking: The models that a search compared, or None if the family was given.
        solution: The status, objective and proof from a `solver`, or None if there was none.
        findings: What the log showed: feedback, a start at rest, spikes, drift and too little excitation.
        criterion: What the model was trained by: "simulation" error, or one-step "prediction" error.
    """

    model: Model
    data: Dataset
    held_out_error: float = math.nan
    history: Array = field(default_factory=lambda: np.empty(0))
    ranking: pd.DataFrame | None = None
    solution: Result | None = None
    findings: Findings = field(default_factory=Findings)
    criterion: str = "simulation"

    @cached_property
    def score(self) -> Score:
        """The model's free run over the data that it was fitted to: `evaluate(fit.model, fit.data)`."""
        return evaluate(self.model, self.data)

    def __repr__(self) -> str:
        return f"Fit({self.model.family}, held-out {self.criterion} error {self.held_out_error:.3g})"
