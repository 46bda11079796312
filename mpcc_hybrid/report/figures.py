"""The figures of a report.

Each takes `ax=`: as many matplotlib axes as it has panels, or an empty Figure to lay them out in. Without it, a new
pyplot figure is made. Each returns its axes.
"""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from mpcc_hybrid.report.drawing import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    drawable,
    grid,
    headed,
    limit,
    named,
    shares_of,
    stems,
    thinned,
    with_legend,
    wrapped,
)
from mpcc_hybrid.report.evidence import Evidence
from mpcc_hybrid.report.horizon import HOLD, LINEAR, MODEL
from mpcc_hybrid.signals.plots import AxesArray, label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mpcc_hybrid.signals.plots import AxesLike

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
_MOST_JOINS = 60


def plot_simulation(case: Evidence, ax: Figure | AxesLike | None = None, samples: slice = slice(None)) -> AxesArray:
    """Measured and simulated outputs, with the inputs below. `samples` picks some of those that were scored."""
    (inputs, outputs), score = case.shown, case.score
    axes = grid(ax, len(outputs) + len(inputs), 1, [1.9] * len(outputs) + [0.95] * len(inputs), sharex=True)
    time, u = np.arange(len(score.data), dtype=np.float64)[samples] * case.data.dt, score.data.stacked()[0][samples]
    joins = np.cumsum([len(run) for run in score.data.runs])[:-1] * case.data.dt
    for axis, i in zip(axes, outputs, strict=False):
        measured, simulated = score.measured[samples, i], score.predicted[samples, i]
        sparse = {"marker": ".", "markersize": 3} if np.isnan(measured).mean() > 0.2 else {}
        axis.plot(*thinned(time, measured), color=GREY, linewidth=1.8, label="measured", **sparse)
        axis.plot(*thinned(time, simulated), linewidth=1.1, label=MODEL, **_STYLES[MODEL])
        if case.linear_score is not None:
            linear = thinned(time, case.linear_score.predicted[samples, i])
            axis.plot(*linear, linewidth=0.8, alpha=0.8, label=LINEAR, zorder=1, **_STYLES[LINEAR])
        limit(axis, score.measured[:, i] if np.isnan(measured).all() else measured)
        named(axis.set_ylabel, label(case.model.output_names[i], case.data.units))
    for axis, j in zip(axes[len(outputs) :], inputs, strict=True):
        axis.plot(*thinned(time, u[:, j]), color=INK, linewidth=0.9, drawstyle="steps-post")
        named(axis.set_ylabel, label(case.model.input_names[j], case.data.units), 12)
    for axis, join in product(axes, joins[:_MOST_JOINS]):
        axis.axvline(join, color=INK, linestyle=":", linewidth=0.8)
    for axis in axes:
        axis.set_xlim(time[0], time[-1])
    axes[-1].set_xlabel("time")
    return with_legend(axes)


def plot_horizon(case: Evidence, ax: Figure | AxesLike | None = None) -> AxesArray:
    """The error of each output's predictions against how far ahead they are, beside the baselines."""
    outputs, horizon = case.shown[1], case.horizon
    axes = wrapped(ax, len(outputs), 2.6)
    for axis, i in zip(axes, outputs, strict=True):
        for name, rmse in horizon.rmse.items():
            axis.plot(horizon.steps, drawable(rmse[:, i]), marker=".", markersize=4, label=name, **_STYLES[name])
        errors = np.array([drawable(rmse[:, i]) for rmse in horizon.rmse.values()])
        # Room for all lines, unless a model diverges.
        top = np.nan_to_num(np.fmin(np.fmax.reduce(errors, None), 3 * horizon.rmse[HOLD][:, i].max() or np.inf)) or 1
        axis.set(xlim=(0, None), ylim=(0, 1.08 * top), xlabel="samples ahead")
        named(axis.set_ylabel, "RMS error of " + label(case.model.output_names[i], case.data.units), 30)
    return with_legend(axes)


def plot_residuals(case: Evidence, ax: Figure | AxesLike | None = None) -> AxesArray:
    """One row per output: how its one-step errors correlate with their own past, and with each past input."""
    (inputs, outputs), found = case.shown, case.residuals
    axes = grid(ax, len(outputs), 1 + len(inputs), [1.7] * len(outputs), sharex=True, sharey=True)
    lags = np.arange(len(found.own))
    for row, i in zip(axes.reshape(len(outputs), -1), outputs, strict=True):
        stems(row[0], lags[1:], found.own[1:, i], found.own_band[i])
        for axis, j in zip(row[1:], inputs, strict=True):
            stems(axis, lags, found.inputs[:, i, j], found.input_band[i, j])
        named(row[0].set_ylabel, f"error of {case.model.output_names[i]}")
    largest = max(np.abs(found.own[1:, outputs]).max(), np.abs(found.inputs[:, outputs][..., inputs]).max())
    axes[0].set_ylim(np.array([-1.05, 1.05]) * max(0.5, largest))
    titles = ["with its own past", *(f"with {case.model.input_names[j]}" for j in inputs)]
    return headed(axes, titles, "lag, in samples")


def plot_steps(case: Evidence, ax: Figure | AxesLike | None = None) -> AxesArray:
    """The change of each output (rows) per unit step of each input (columns), for a step up and a step down."""
    (inputs, outputs), steps = case.shown, case.steps
    axes = grid(ax, len(outputs), len(inputs), [1.9] * len(outputs))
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
            axis.plot(*thinned(time, responses[:, 0]), color=BLUE, label="step up")
            axis.plot(*thinned(time, responses[:, 1]), color=INK, linestyle="--", linewidth=1.1, label="step down")
            if steps.spread is not None:
                band = responses[:, :1] + np.array([-2, 2]) * steps.spread[:length, i, j, None]
                stride = 1 + length // 500
                axis.fill_between(
                    time[::stride], *drawable(band[::stride].T), color=BLUE, alpha=0.15, linewidth=0, label="95% band"
                )
            axis.set_xlim(0, time[-1])
        named(row[0].set_ylabel, label(case.model.output_names[i], case.data.units))
    headed(axes, [f"per unit of {case.model.input_names[j]}" for j in inputs], "time")
    return with_legend(axes, raised=True)


def plot_bode(case: Evidence, ax: Figure | AxesLike | None = None) -> AxesArray:
    """The gain and the phase of each output (two rows each) for each input (columns), with the model's variants."""
    (inputs, outputs), (frequencies, responses) = case.shown, case.frequency_responses
    axes = grid(ax, 2 * len(outputs), len(inputs), [1.6, 1.2] * len(outputs), sharex=True)
    for (above, below), i in zip(axes.reshape(len(outputs), 2, -1), outputs, strict=True):
        for gain, phase, j in zip(above, below, inputs, strict=True):
            pair = responses[:, :, i, j].T
            gain.set_xscale("log")
            if not pair[:, 0].any():
                gain.text(0.5, 0.5, "no effect", color=GREY, ha="center", transform=gain.transAxes)
                continue
            degrees = np.degrees(np.unwrap(np.angle(pair), axis=0))
            degrees -= 360 * np.round((degrees[0] - degrees[0, 0]) / 360) + 360 * (degrees[0, 0] > 91)
            for axis, values in ((gain, np.abs(pair)), (phase, degrees)):
                axis.plot(frequencies, values[:, :1], color=BLUE, zorder=3)
                for variant in values.T[1:]:
                    axis.plot(frequencies, variant, color=GREY, linewidth=0.7)
            gain.set_yscale("log")
            phase.set_ylim(max(degrees[:, 0].min(), degrees[0, 0] - 450) - 10, degrees[:, 0].max() + 10)
        named(above[0].set_ylabel, f"gain of {case.model.output_names[i]}")
        named(below[0].set_ylabel, "phase, degrees")
    return headed(axes, [f"from {case.model.input_names[j]}" for j in inputs], "radians per unit of time")


def plot_poles(case: Evidence, ax: Figure | AxesLike | None = None) -> AxesArray:
    """The poles of the linearised model and of its variants, without those of its dead times."""
    [axis], (own, *others) = grid(ax, 1, 1, [2.8]), case.poles
    circle = np.exp(1j * np.linspace(0, 2 * np.pi, 200))
    axis.plot(circle.real, circle.imag, color=GREY, linewidth=0.8)
    axis.plot(own.real, own.imag, "x", color=BLUE, markersize=8, markeredgewidth=1.8, zorder=3, label=MODEL)
    if others:
        axis.plot(np.real(others).ravel(), np.imag(others).ravel(), ".", color=GREY, label="variants")
    axis.set(aspect="equal", xlabel="real part", ylabel="imaginary part")
    axis.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return np.array([axis])


def plot_loop(case: Evidence, ax: Figure | AxesLike | None = None) -> AxesArray:
    """A default controller through a set-point step and a load step: on the model, its variants and wrong plants."""
    if case.loop is None:
        raise ValueError(f"There is no closed loop to show. {case.no_loop}")
    count = len(case.model.inputs) + len(case.model.outputs)
    axes = case.loop.plot(
        grid(ax, count, 1, [1.7] * len(case.model.outputs) + [1.1] * len(case.model.inputs), sharex=True)
    )
    for axis in axes:
        named(axis.set_ylabel, axis.get_ylabel(), 16)
    return axes


def plot_range(case: Evidence, ax: Figure | AxesLike | None = None) -> AxesArray:
    """Where the samples of each channel lie, against the range in training."""
    columns = [*case.shown[0], *(len(case.model.inputs) + i for i in case.shown[1])]
    axes = wrapped(ax, len(columns), 1.7)
    values, trained = np.hstack(case.data.stacked()), np.hstack(case.train.stacked()) if case.train else None
    for axis, k in zip(axes, columns, strict=True):
        limits = case.ranges.iloc[k, :4].to_numpy()
        edges = np.histogram_bin_edges(limits[np.isfinite(limits)], 40)
        if case.has_range:
            axis.axvspan(*limits[:2], color=GREY, alpha=0.15, linewidth=0, label="training range")
        if trained is not None:
            axis.stairs(shares_of(trained[:, k], edges), edges, fill=True, color=GREY, alpha=0.7, label="training data")
        axis.stairs(shares_of(values[:, k], edges), edges, color=BLUE, linewidth=1.3, label="these data")
        axis.set_yticks([])
        axis.spines["left"].set_visible(False)
        named(axis.set_xlabel, label(case.ranges.index[k], case.data.units), 30)
    return with_legend(axes)


def plot_regions(case: Evidence, ax: Figure | AxesLike | None = None) -> AxesArray:
    """For each output of a PWA model: a slice through its regions, and the share of the samples in each."""
    from matplotlib.colors import ListedColormap

    if not case.regions:
        raise ValueError(f"{case.model.family} has no regions to show: that takes a PWA model with several pieces.")
    axes = grid(ax, len(case.regions), 2, [3.0] * len(case.regions), width_ratios=[2, 1])
    for (plane, bars), part in zip(axes.reshape(-1, 2), case.regions, strict=True):
        shown = min(len(_REGIONS), len(part.shares))
        extent = (*part.axes[0, [0, -1]], *part.axes[1, [0, -1]])
        colours = [*_REGIONS[:shown], "#ededed"]
        options = {"origin": "lower", "aspect": "auto", "extent": extent, "vmin": -0.5, "vmax": shown + 0.5}
        plane.imshow(np.minimum(part.grid, shown), ListedColormap(colours), interpolation="none", **options)
        plane.plot(*part.points[:: 1 + len(part.points) // 1000].T, ".", color=INK, markersize=2, alpha=0.5)
        plane.grid(visible=False)
        named(plane.set_xlabel, label(part.output, case.data.units), 40)
        named(plane.set_ylabel, label(part.input, case.data.units), 30)
        names, shares = [str(k + 1) for k in range(shown)], list(part.shares[:shown])
        if rest := len(part.shares) - shown:
            names, shares = [*names, f"{rest} more"], [*shares, part.shares[shown:].sum()]
        bars.barh(names, 100 * np.array(shares), color=colours, edgecolor=GREY, linewidth=0.5)
        bars.set(xlabel="% of the samples", ylabel="region", ylim=(max(len(names), 5) - 0.4, -0.6))
        bars.grid(visible=False, axis="y")
    return axes
