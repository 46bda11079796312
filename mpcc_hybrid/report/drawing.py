"""The layout and the style that the report's figures share."""

import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.writing import printable

BLUE, ORANGE, GREY, INK, RED = "#1f63c6", "#e08a1e", "#98a1ad", "#39424e", "#c8372d"
_WIDTH = 9.4
_MOST_POINTS = 3000


def grid(ax: Any, rows: int, columns: int, heights: list[float], **layout: Any) -> Any:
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


def wrapped(ax: Any, count: int, height: float) -> Any:
    """Axes side by side, in rows of up to three."""
    if ax is not None and not hasattr(ax, "set_size_inches"):
        return grid(ax, 1, count, [height])
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    axes = grid(ax, rows, columns, [height] * rows)
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def named(setter: Any, text: str, width: int = 22) -> None:
    """Set a label that holds a user's names: as plain text, and on two lines at most."""
    lines = textwrap.wrap(printable(text), width, max_lines=2, placeholder="...")
    setter("\n".join(lines), parse_math=False, usetex=False, fontsize=9.5)


def headed(axes: Any, titles: list[str], along: str) -> Any:
    """Give each column of a grid its title and its x label."""
    for top, bottom, title in zip(axes, axes[-len(titles) :], titles, strict=False):
        named(top.set_title, title, 90 // len(titles))
        bottom.set_xlabel(along)
    return axes


def with_legend(axes: Any, *, raised: bool = False) -> Any:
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


def stems(axis: Any, lags: Iterable[int], values: Array, band: float) -> None:
    """Correlations against their lags, in another colour outside the band."""
    axis.axhspan(-band, band, color=BLUE, alpha=0.12, linewidth=0)
    axis.vlines(lags, 0, values, colors=np.where(np.abs(values) > band, ORANGE, BLUE), linewidth=2)
    axis.axhline(0, color=GREY, linewidth=0.8)


def shares_of(values: Array, edges: Array) -> Array:
    """A histogram that sums to 1."""
    counts = np.histogram(values[~np.isnan(values)], edges)[0]
    return counts / max(counts.sum(), 1)


def drawable(values: Array) -> Array:
    """NaN in place of values that would overflow in matplotlib."""
    return np.where(np.abs(values) < 1e100, values, np.nan)


def limit(axis: Any, measured: Array) -> None:
    """Keep the measurements readable when a simulation runs away."""
    if (span := np.fmax.reduce(measured) - np.fmin.reduce(measured)) > 0:
        low, high = axis.dataLim.intervaly
        low, high = max(low, np.nanmin(measured) - span / 2), min(high, np.nanmax(measured) + span / 2)
        axis.set_ylim(low - 0.05 * span, high + 0.05 * span)


def thinned(time: Any, values: Array) -> tuple[Array, Array]:
    """A long signal as the least and the greatest value of each short stretch, which draws the same."""
    values = drawable(values)
    if len(values) <= _MOST_POINTS:
        return time, values
    starts = np.linspace(0, len(values), _MOST_POINTS // 2, endpoint=False).astype(np.intp)
    extremes = np.column_stack([np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)])
    return time[starts].repeat(2), extremes.ravel()
