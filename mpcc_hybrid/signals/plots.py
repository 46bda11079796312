"""Signals against time, one panel per channel."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mpcc_hybrid.signals.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    AxesLike = Axes | Sequence[Axes] | NDArray[Any]
    """One matplotlib axes for each panel of a plot."""

AxesArray = NDArray[Any]
"""What a plot returns: its matplotlib axes, as a flat array."""


@dataclass(frozen=True)
class Trace:
    """One line of a panel. A `held` signal keeps its value from one sample to the next."""

    values: Array
    name: str | None = None
    held: bool = False
    style: Mapping[str, Any] = field(default_factory=dict)


def label(name: str, units: Mapping[str, str]) -> str:
    """A channel's name, with its unit if it has one."""
    return f"{name} [{units[name]}]" if units.get(name) else name


def _panel_axes(count: int, ax: AxesLike | None = None) -> AxesArray:
    """The given axes as an array of `count`, or a new figure with that many above each other."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(count, sharex=True, figsize=(9, 0.8 + 1.9 * count), layout="constrained")
    axes = np.ravel(np.asarray(ax))
    if len(axes) != count:
        raise ValueError(f"This plot needs {count} axes, not {len(axes)}.")
    return axes


def plot_panels(
    panels: Sequence[tuple[str, Sequence[Trace]]], dt: float, ax: AxesLike | None = None, joins: Iterable[int] = ()
) -> AxesArray:
    """Draw each (label, traces) on its own axes, mark the samples where a new run starts, return the axes."""
    axes = _panel_axes(len(panels), ax)
    marks = [dt * (join - 0.5) for join in joins]
    for axis, (text, traces) in zip(axes, panels, strict=True):
        for trace in traces:
            style = {"linewidth": 1.2, "drawstyle": "steps-post" if trace.held else "default", **trace.style}
            axis.plot(np.arange(len(trace.values)) * dt, trace.values, label=trace.name, **style)
        for mark in marks:
            axis.axvline(mark, color="0.6", linestyle=":", linewidth=1)
        axis.set_ylabel(text, parse_math=False)
        axis.grid(alpha=0.3)
        if any(trace.name for trace in traces):
            axis.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, borderaxespad=0)
    axes[-1].set_xlabel("time")
    return axes
