"""The report as one HTML file that needs no other, and runs no script."""

from __future__ import annotations

import base64
import io
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from typing import Any

import jinja2
import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import mpcc_hybrid
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.report.assessment import Assessment, assess
from mpcc_hybrid.report.evidence import PREDICTED_SAMPLES
from mpcc_hybrid.report.words import cell, number
from mpcc_hybrid.signals.dataset import Dataset
from mpcc_hybrid.signals.plots import label
from mpcc_hybrid.signals.writing import printable, write_atomically
from mpcc_hybrid.training.result import Fit

_CLOSE_UP = 300
_MOST_ROWS = 100
_WORDS = ("output", "input", "channel", "model", "remark", "criterion", "plant")
# The browser draws the text, so any script works. A fixed salt makes the file reproducible.
_SVG: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "svg.image_inline": True,
    "text.usetex": False,
    "font.size": 9.5,
}


@dataclass(frozen=True)
class _Table:
    heads: list[str]
    rows: list[list[str]]
    numeric: list[bool]
    left_out: int


def write_report(
    model: Model | Fit,
    data: Dataset,
    path: str | os.PathLike[str],
    *,
    train: Dataset | None = None,
    warmup: int | None = None,
    title: str | None = None,
) -> Assessment:
    """Write a self-contained HTML page that says whether a model is fit for control, and return the `Assessment`.

    Args:
        model: A model, or the result of `fit`, which brings its training data, its findings and its ranking.
        data: Held-out data. If this is a whole log that starts with the training data, only the rest is scored.
        path: The HTML file to write.
        train: The training data, if `model` is not the result of `fit`.
        warmup: The first samples of each run, which are not scored.
        title: The heading of the page. By default it names the outputs.
    """
    case = assess(model, data, train=train, warmup=warmup)
    template = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, finalize=_as_text
    )
    page = template.from_string(resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")).render(
        case=case,
        title=title or _title(case.model),
        version=mpcc_hybrid.__version__,
        tables=_tables(case),
        figures=_figures(case),
        predicted_samples=PREDICTED_SAMPLES,
        number=number,
        written=str(case.model).splitlines()[1:_MOST_ROWS],
    )
    write_atomically(path, page)
    return case


def _title(model: Model) -> str:
    names = ", ".join(model.output_names)
    return (
        f"Model of {names}" if len(names) <= 50 or len(model.outputs) == 1 else f"Model of {len(model.outputs)} outputs"
    )


def _as_text(value: Any) -> Any:
    """What goes into the page, before it is escaped."""
    return value if hasattr(value, "__html__") or str(value).isprintable() else printable(value)


def _figures(case: Assessment) -> dict[str, str]:
    plots: dict[str, Callable[[Figure], Any]] = {
        "simulation": case.plot_simulation,
        "horizon": case.plot_horizon,
        "residuals": case.plot_residuals,
        "steps": case.plot_steps,
        "range": case.plot_range,
    }
    if len(case.score.data) > 5 * _CLOSE_UP:
        plots["close_up"] = lambda figure: case.plot_simulation(figure, _worst_stretch(case))
    if case.loop:
        plots |= {"bode": case.plot_bode, "poles": case.plot_poles, "loop": case.plot_loop}
    if case.regions:
        plots["regions"] = case.plot_regions
    return {name: _image(plot) for name, plot in plots.items()}


def _image(plot: Callable[[Figure], Any]) -> str:
    """A figure as the data URL of an SVG image."""
    image = io.BytesIO()
    with mpl.rc_context(_SVG), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text
        figure = Figure()
        plot(figure)
        figure.savefig(image, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def _worst_stretch(case: Assessment) -> slice:
    """The samples with the largest error. After a divergence, those where it starts."""
    with np.errstate(all="ignore"):
        errors = np.abs(case.score.predicted - case.score.measured) / case.channels[1].scale
    errors = np.where(np.isnan(case.score.measured), 0.0, np.fmin(errors, 10.0)).max(axis=1)
    sums = np.cumsum(np.square(errors))
    start = int((sums[_CLOSE_UP:] - sums[:-_CLOSE_UP]).argmax())
    if errors.max() == 10.0:
        start = int(np.clip(errors.argmax() - _CLOSE_UP // 2, 0, len(errors) - _CLOSE_UP))
    return slice(start, start + _CLOSE_UP)


def _tables(case: Assessment) -> dict[str, _Table]:
    def percent(share: float) -> str:
        return "-" if np.isnan(share) else f"{share:.1%}" if share > -10 else "below -1000%"

    def with_units(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.rename(index=lambda name: label(name, case.data.units)).reset_index()

    ours = case.score.to_frame()
    scores = {
        "Fit (BFR)": ours["bfr"].map(percent),
        "R²": ours["r2"].map(lambda r2: f"{r2:.4f}" if r2 > -10 else number(r2)),
        "RMS error": ours["rmse"],
    }
    if case.linear_score is not None:
        linear = case.linear_score.to_frame()
        scores |= {"Linear model's fit": linear["bfr"].map(percent), "Its RMS error": linear["rmse"]}
    gains = case.steps.to_frame(case.model)
    if len(gains) > _MOST_ROWS:
        gains = gains.iloc[[i * len(case.model.inputs) + j for i in case.shown[1] for j in case.shown[0]]].copy()
    gains["settling time"] = gains["settling time"].map(
        lambda time: "does not settle" if np.isnan(time) else number(time)
    )
    ranges = case.ranges.mask(case.ranges.abs().lt(1e-9 * case.ranges.iloc[:, :4].abs().max(axis=1), axis=0), 0.0)
    ranges["outside"] = case.ranges["outside"].map(percent)
    tables = {
        "scores": _table(with_units(pd.DataFrame(scores))),
        "gains": _table(with_units(gains)),
        "ranges": _table(with_units(ranges if case.has_range else ranges[["seen from", "seen to"]]), digits=4),
    }
    if case.loop:
        margins = case.loop.margins[["gain_margin", "delay_margin", "peak_sensitivity", "noise_gain"]]
        tables["margins"] = _table(margins.rename(columns=lambda name: name.replace("_", " ")).reset_index())
    if case.ranking is not None:
        ranking = case.ranking.reset_index(drop=case.ranking.index.name is None)
        tables["ranking"] = _table(ranking.rename(columns=lambda name: name.replace("_", " ")))
    return tables


def _table(frame: pd.DataFrame, digits: int = 3) -> _Table:
    """A frame as text. Names and remarks are set to the left."""
    rows = [[cell(value, digits) for value in row] for row in frame.head(_MOST_ROWS).itertuples(index=False)]
    heads = [name[0].upper() + name[1:] for name in frame.columns]
    return _Table(heads, rows, [name not in _WORDS for name in frame.columns], len(frame) - len(rows))
