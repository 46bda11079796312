"""The figures of a report.

Each takes `ax=`: as many matplotlib axes as it has panels, or an empty Figure to lay them out in. Without it, a new
pyplot figure is made. Each returns its axes.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np

from mpcc_hybrid.report.evidence import Evidence
from mpcc_hybrid.report.horizon import HOLD, LINEAR, MODEL
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.plots import label
from mpcc_hybrid.signals.writing import printable

BLUE, ORANGE, GREY, INK, RED = "#1f63c6", "#e08a1e", "#98a1ad", "#39424e", "#c8372d"
_STYLES: dict[str, dict[str, Any]] = {
    MODEL: {"color": BLUE, "zorder": 3},
    LINEAR: {"color": ORANGE},
    HOLD: {"color": GREY, "linestyle": "--"},
}
_REGIONS = [
    "#a9c8ec",
    "#f6c996",
    "#aedbb2",
    "#cdbbe6",
    "#f2b0aa",
    "#a5dede",
    "#efe39a",
    "#efbfdc",
    "#cfb8a3",
    "#c6d49b",
]
_WIDTH = 9.4
_MOST_POINTS = 3000
_MOST_JOINS = 60


def plot_simulation(case: Evidence, ax: Any = None, samples: slice = slice(None)) -> Any:
    """Measured and simulated outputs, with the inputs below. `samples` picks some of those that were scored."""
    (inputs, outputs), score = case.shown, case.score
    axes = _axes(ax, len(outputs) + len(inputs), 1, [1.9] * len(outputs) + [0.95] * len(inputs), sharex=True)
    time, u = np.arange(len(score.data), dtype=np.float64)[samples] * case.data.dt, score.data.stacked()[0][samples]
    joins = np.cumsum([len(run) for run in score.data.runs])[:-1] * case.data.dt
    for axis, i in zip(axes, outputs, strict=False):
        measured, simulated = score.measured[samples, i], score.predicted[samples, i]
        sparse = {"marker": ".", "markersize": 3} if np.isnan(measured).mean() > 0.2 else {}
        axis.plot(*_thinned(time, measured), color=GREY, linewidth=1.8, label="measured", **sparse)
        axis.plot(*_thinned(time, simulated), linewidth=1.1, label=MODEL, **_STYLES[MODEL])
        if case.linear_score is not None:
            linear = _thinned(time, case.linear_score.predicted[samples, i])
            axis.plot(*linear, linewidth=0.8, alpha=0.8, label=LINEAR, zorder=1, **_STYLES[LINEAR])
        _limit(axis, score.measured[:, i] if np.isnan(measured).all() else measured)
        _name(axis.set_ylabel, label(case.model.output_names[i], case.data.units))
    for axis, j in zip(axes[len(outputs) :], inputs, strict=True):
        axis.plot(*_thinned(time, u[:, j]), color=INK, linewidth=0.9, drawstyle="steps-post")
        _name(axis.set_ylabel, label(case.model.input_names[j], case.data.units), 12)
    for axis, join in product(axes, joins[:_MOST_JOINS]):
        axis.axvline(join, color=INK, linestyle=":", linewidth=0.8)
    for axis in axes:
        axis.set_xlim(time[0], time[-1])
    axes[-1].set_xlabel("time")
    return _with_legend(axes)


def plot_horizon(case: Evidence, ax: Any = None) -> Any:
    """The error of each output's predictions against how far ahead they are, beside the baselines."""
    outputs, horizon = case.shown[1], case.horizon
    axes = _wrapped(ax, len(outputs), 2.6)
    for axis, i in zip(axes, outputs, strict=True):
        for name, rmse in horizon.rmse.items():
            axis.plot(horizon.steps, _drawable(rmse[:, i]), marker=".", markersize=4, label=name, **_STYLES[name])
        errors = np.array([_drawable(rmse[:, i]) for rmse in horizon.rmse.values()])
        # Room for all lines, unless a model diverges.
        top = np.nan_to_num(np.fmin(np.fmax.reduce(errors, None), 3 * horizon.rmse[HOLD][:, i].max() or np.inf)) or 1
        axis.set(xlim=(0, None), ylim=(0, 1.08 * top), xlabel="samples ahead")
        _name(axis.set_ylabel, "RMS error of " + label(case.model.output_names[i], case.data.units), 30)
    return _with_legend(axes)


def plot_residuals(case: Evidence, ax: Any = None) -> Any:
    """One row per output: how its one-step errors correlate with their own past, and with each past input."""
    (inputs, outputs), found = case.shown, case.residuals
    axes = _axes(ax, len(outputs), 1 + len(inputs), [1.7] * len(outputs), sharex=True, sharey=True)
    lags = np.arange(len(found.own))
    for row, i in zip(axes.reshape(len(outputs), -1), outputs, strict=True):
        _stems(row[0], lags[1:], found.own[1:, i], found.own_band[i])
        for axis, j in zip(row[1:], inputs, strict=True):
            _stems(axis, lags, found.inputs[:, i, j], found.input_band[i, j])
        _name(row[0].set_ylabel, f"error of {case.model.output_names[i]}")
    largest = max(np.abs(found.own[1:, outputs]).max(), np.abs(found.inputs[:, outputs][..., inputs]).max())
    axes[0].set_ylim(np.array([-1.05, 1.05]) * max(0.5, largest))
    titles = ["with its own past", *(f"with {case.model.input_names[j]}" for j in inputs)]
    return _headed(axes, titles, "lag, in samples")


def plot_steps(case: Evidence, ax: Any = None) -> Any:
    """The change of each output (rows) per unit step of each input (columns), for a step up and a step down."""
    (inputs, outputs), steps = case.shown, case.steps
    axes = _axes(ax, len(outputs), len(inputs), [1.9] * len(outputs))
    for row, i in zip(axes.reshape(len(outputs), -1), outputs, strict=True):
        unsettled = min(len(case.score.data), len(steps.responses) // 4, 4000)
        length = max(12, int(1.4 * np.nan_to_num(steps.settling[i, inputs], nan=unsettled).max()))
        runaway = np.abs(steps.responses[:length, i, inputs] * steps.sizes[inputs]) > 100 * case.channels[1].scale[i]
        if runaway.any():
            length = max(12, int(runaway.any(axis=(1, 2)).argmax()))
        for axis, j in zip(row, inputs, strict=True):
            responses = steps.responses[:length, i, j]
            time = np.arange(len(responses)) * case.data.dt
            axis.axhline(0, color=GREY, linewidth=0.8)
            axis.plot(*_thinned(time, responses[:, 0]), color=BLUE, label="step up")
            axis.plot(*_thinned(time, responses[:, 1]), color=INK, linestyle="--", linewidth=1.1, label="step down")
            axis.set_xlim(0, time[-1])
        _name(row[0].set_ylabel, label(case.model.output_names[i], case.data.units))
    _headed(axes, [f"per unit of {case.model.input_names[j]}" for j in inputs], "time")
    return _with_legend(axes, raised=True)


def plot_range(case: Evidence, ax: Any = None) -> Any:
    """Where the samples of each channel lie, against the range in training."""
    columns = [*case.shown[0], *(len(case.model.inputs) + i for i in case.shown[1])]
    axes = _wrapped(ax, len(columns), 1.7)
    values, trained = np.hstack(case.data.stacked()), np.hstack(case.train.stacked()) if case.train else None
    for axis, k in zip(axes, columns, strict=True):
        limits = case.ranges.iloc[k, :4].to_numpy()
        edges = np.histogram_bin_edges(limits[np.isfinite(limits)], 40)
        if case.has_range:
            axis.axvspan(*limits[:2], color=GREY, alpha=0.15, linewidth=0, label="training range")
        if trained is not None:
            axis.stairs(_shares(trained[:, k], edges), edges, fill=True, color=GREY, alpha=0.7, label="training data")
        axis.stairs(_shares(values[:, k], edges), edges, color=BLUE, linewidth=1.3, label="these data")
        axis.set_yticks([])
        axis.spines["left"].set_visible(False)
        _name(axis.set_xlabel, label(case.ranges.index[k], case.data.units), 30)
    return _with_legend(axes)


def plot_regions(case: Evidence, ax: Any = None) -> Any:
    """For each output of a PWA model: a slice through its regions, and the share of the samples in each."""
    from matplotlib.colors import ListedColormap

    if not case.regions:
        raise ValueError(f"{case.model.family} has no regions to show: that takes a PWA model with several pieces.")
    axes = _axes(ax, len(case.regions), 2, [3.0] * len(case.regions), width_ratios=[2, 1])
    for (plane, bars), part in zip(axes.reshape(-1, 2), case.regions, strict=True):
        shown = min(len(_REGIONS), len(part.shares))
        extent = (*part.axes[0, [0, -1]], *part.axes[1, [0, -1]])
        colours = [*_REGIONS[:shown], "#ededed"]
        options = {"origin": "lower", "aspect": "auto", "extent": extent, "vmin": -0.5, "vmax": shown + 0.5}
        plane.imshow(np.minimum(part.grid, shown), ListedColormap(colours), interpolation="none", **options)
        plane.plot(*part.points[:: 1 + len(part.points) // 1000].T, ".", color=INK, markersize=2, alpha=0.5)
        plane.grid(visible=False)
        _name(plane.set_xlabel, label(part.output, case.data.units), 40)
        _name(plane.set_ylabel, label(part.input, case.data.units), 30)
        names, shares = [str(k + 1) for k in range(shown)], list(part.shares[:shown])
        if rest := len(part.shares) - shown:
            names, shares = [*names, f"{rest} more"], [*shares, part.shares[shown:].sum()]
        bars.barh(names, 100 * np.array(shares), color=colours, edgecolor=GREY, linewidth=0.5)
        bars.set(xlabel="% of the samples", ylabel="region", ylim=(max(len(names), 5) - 0.4, -0.6))
        bars.grid(visible=False, axis="y")
    return axes


def _axes(ax: Any, rows: int, columns: int, heights: list[float], **layout: Any) -> Any:
    """The given axes or new ones, flat and in the report's style."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure()
    if hasattr(ax, "set_size_inches"):
        ax.set_size_inches(_WIDTH, 0.75 + sum(heights))
        ax.set_layout_engine("constrained", h_pad=0.06, w_pad=0.08)
        ax = ax.subplots(rows, columns, height_ratios=heights, **layout)
    axes = np.ravel(ax)
    if len(axes) != rows * columns:
        raise ValueError(f"This plot needs {rows * columns} axes ({rows} by {columns}), not {len(axes)}.")
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.spines[["left", "bottom"]].set_color(GREY)
        axis.tick_params(color=GREY, labelcolor=INK, labelsize=8.5)
        axis.set_axisbelow(True)
        axis.grid(color="#e6e9ed", linewidth=0.7)
    return axes


def _wrapped(ax: Any, count: int, height: float) -> Any:
    """Axes side by side, in rows of up to three."""
    if ax is not None and not hasattr(ax, "set_size_inches"):
        return _axes(ax, 1, count, [height])
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    axes = _axes(ax, rows, columns, [height] * rows)
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def _name(setter: Any, text: str, width: int = 22) -> None:
    """Set a label from a user's words: as plain text, and on two lines at most."""
    lines = textwrap.wrap(printable(text), width, max_lines=2, placeholder="...")
    setter("\n".join(lines), parse_math=False, usetex=False, fontsize=9.5)


def _headed(axes: Any, titles: list[str], along: str) -> Any:
    for top, bottom, title in zip(axes, axes[-len(titles) :], titles, strict=False):
        _name(top.set_title, title, 90 // len(titles))
        bottom.set_xlabel(along)
    return axes


def _with_legend(axes: Any, *, raised: bool = False) -> Any:
    """A legend above the first panel. It takes no part in the layout, so that it does not narrow that panel."""
    if raised:
        axes[0].legend(frameon=False, fontsize=8.5)
        return axes
    legend = axes[0].legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, borderaxespad=0, fontsize=9
    )
    legend.set_in_layout(False)
    axes[0].set_title(" ")
    return axes


def _stems(axis: Any, lags: Iterable[int], values: Array, band: float) -> None:
    axis.axhspan(-band, band, color=BLUE, alpha=0.12, linewidth=0)
    axis.vlines(lags, 0, values, colors=np.where(np.abs(values) > band, ORANGE, BLUE), linewidth=2)
    axis.axhline(0, color=GREY, linewidth=0.8)


def _shares(values: Array, edges: Array) -> Array:
    counts = np.histogram(values[~np.isnan(values)], edges)[0]
    return counts / max(counts.sum(), 1)


def _drawable(values: Array) -> Array:
    return np.where(np.abs(values) < 1e100, values, np.nan)


def _limit(axis: Any, measured: Array) -> None:
    """Keep the measurements readable when a simulation runs away."""
    if (span := np.fmax.reduce(measured) - np.fmin.reduce(measured)) > 0:
        low, high = axis.dataLim.intervaly
        low, high = max(low, np.nanmin(measured) - span / 2), min(high, np.nanmax(measured) + span / 2)
        axis.set_ylim(low - 0.05 * span, high + 0.05 * span)


def _thinned(time: Any, values: Array) -> tuple[Array, Array]:
    """A long signal as the least and the greatest value of each short stretch, which draws the same."""
    values = _drawable(values)
    if len(values) <= _MOST_POINTS:
        return time, values
    starts = np.linspace(0, len(values), _MOST_POINTS // 2, endpoint=False).astype(np.intp)
    extremes = np.column_stack([np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)])
    return time[starts].repeat(2), extremes.ravel()
