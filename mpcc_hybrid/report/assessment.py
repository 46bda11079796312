"""Everything that a report says about a model, worked out on first use."""

from __future__ import annotations

from functools import cached_property

from mpcc_hybrid.estimation.score import default_warmup
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.report import figures
from mpcc_hybrid.report.evidence import Evidence
from mpcc_hybrid.report.origin import renamed, shared_share, trained_samples
from mpcc_hybrid.report.verdict import Verdict, judge
from mpcc_hybrid.signals.dataset import Dataset
from mpcc_hybrid.training.result import Fit

_FEWEST_SCORED = 8


class Assessment(Evidence):
    """A model on data, with its `verdict` and its plots. Make one with `assess`. See `Evidence` for the attributes."""

    plot_simulation = figures.plot_simulation
    plot_horizon = figures.plot_horizon
    plot_residuals = figures.plot_residuals
    plot_steps = figures.plot_steps
    plot_bode = figures.plot_bode
    plot_poles = figures.plot_poles
    plot_loop = figures.plot_loop
    plot_range = figures.plot_range
    plot_regions = figures.plot_regions

    @cached_property
    def verdict(self) -> Verdict:
        """Whether to trust the model, and why."""
        return judge(self)

    def __repr__(self) -> str:
        return f"Assessment({self.model.family}: {self.verdict.headline})"


def assess(model: Model | Fit, data: Dataset, *, train: Dataset | None = None, warmup: int | None = None) -> Assessment:
    """Judge a model on data that it was not trained on.

    Args:
        model: A model, or the result of `fit`, which brings its training data, its findings and its ranking.
        data: Held-out data. Of a whole log that starts with the training data, the rest is taken.
        train: The training data, for the linear baseline and the plot of the range.
        warmup: As for `evaluate`.
    """
    ranking = findings = None
    if isinstance(model, Fit):
        train, ranking, findings = train or model.data, model.ranking, model.findings
        model = model.model
    if not isinstance(model, Model):
        raise TypeError(f"Expected a model or the result of fit, not {type(model).__name__}.")
    data, train = renamed(model, data), renamed(model, train) if train else None
    if known := trained_samples(model, data):
        train = train or data[:known]
    if 0 < known < len(data) - model.history_needed - _FEWEST_SCORED:
        data, known = data[known:], 0
    longest = max(map(len, data.runs))
    warmup = default_warmup(model, longest) if warmup is None else warmup
    if longest < warmup + _FEWEST_SCORED:
        raise ValueError(
            f"Too few samples: the longest run has {longest}, and a report needs {warmup + _FEWEST_SCORED}."
        )
    seen = max(known / len(data), shared_share(data, train) if train else 0.0)
    return Assessment(
        model, data.with_runs([run for run in data.runs if len(run) > warmup]), train, seen, warmup, ranking, findings
    )
