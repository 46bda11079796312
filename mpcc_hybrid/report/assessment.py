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
    """A model judged on data: the `verdict`, the numbers behind it, and plots. `assess` and `write_report` return it.

    Each part is computed on first use. The plots are `plot_loop`, `plot_simulation`, `plot_horizon`, `plot_residuals`,
    `plot_steps`, `plot_bode`, `plot_poles`, `plot_range` and `plot_regions`. Each takes `ax=`, one matplotlib axes per
    panel or an empty figure, and returns its axes.

    Attributes:
        model: The model.
        data: The data that it is judged on.
        train: The data that it was trained on, if known.
        seen: The share of `data` that is known to be training data.
        warmup: The first samples of each run, which give the state and are not scored.
        ranking: The models that `fit` compared, if it searched.
        findings: What `fit` found in the training data, if known.
    """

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
        data: Held-out data. If this is a whole log that starts with the training data, only the rest is scored.
        train: The training data, if `model` is not the result of `fit`. Some checks are weaker without them.
        warmup: As for `evaluate`.

    Examples:
        >>> print(mh.assess(mh.fit(train), test).verdict)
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
