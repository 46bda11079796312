"""The regions of a piecewise-affine model, and how the data fall into them."""

from dataclasses import dataclass

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.dataset import Dataset
from mpcc_hybrid.symbolic.modes import Modes

_POINTS = 4000
_GRID = 240


@dataclass(frozen=True, eq=False)
class Partition:
    """The regions of one output, on the plane of that output and one input. Region 0 holds the most samples.

    The model's other states and inputs follow those two as they do in the data, by least squares.

    Attributes:
        output: The channel along the plane's first axis.
        input: The one along its second.
        points: Samples on the plane, (samples, 2).
        shares: The share of the samples in each region that holds any.
        axes: The coordinates of a grid along each axis, (2, grid).
        grid: The region at each node, (second axis, first axis). Those without samples come after the others.
    """

    output: str
    input: str
    points: Array
    shares: Array
    axes: Array
    grid: NDArray[np.intp]


def partitions(model: Model, data: Dataset, warmup: int, pairs: list[tuple[int, int]]) -> list[Partition]:
    """One partition for each (output, input), along the model's free run. With a hidden state, outputs share one."""
    x, u = model.graph.sx_in()
    following, y = model.graph(x, u)
    arguments, outputs = _visited(model, data, warmup)
    found = []
    for i, j in pairs if model.equations.lagged else pairs[:1]:
        newest = (y if model.feedthrough else following)[i]
        modes = Modes.of([x, u], [newest] if model.equations.lagged else [following, y])
        if not modes.sizes or len(arguments) < 3:
            continue
        points = np.column_stack([outputs[:, i], arguments[:, x.numel() + j]])
        low, high = points.min(axis=0), points.max(axis=0)
        margin = 0.04 * np.where(high > low, high - low, 1.0)
        axes = np.linspace(low - margin, high + margin, _GRID).T
        nodes = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
        centre = points.mean(axis=0)
        slopes = np.linalg.lstsq((points - centre) / margin, arguments - arguments.mean(axis=0))[0]
        on_plane = arguments.mean(axis=0) + (nodes - centre) / margin @ slopes
        regions = _regions(modes, ca.vertcat(x, u), np.vstack([arguments, on_plane]))
        counts = np.bincount(regions[: len(points)], minlength=regions.max() + 1)
        order = np.argsort(-counts, kind="stable")
        grid = np.argsort(order)[regions[len(points) :]].reshape(_GRID, _GRID)
        shares = counts[order][: np.count_nonzero(counts)] / len(points)
        found.append(Partition(model.output_names[i], model.input_names[j], points, shares, axes, grid))
    return found


def _visited(model: Model, data: Dataset, warmup: int) -> tuple[Array, Array]:
    """Some rows [x, u] of the free run, with their outputs, up to where it leaves the data far behind."""
    runs = [model.simulate(run.u[warmup:], history=run[:warmup]) for run in data.runs if len(run) > warmup]
    arguments, y = np.vstack([np.hstack([run.x, run.u]) for run in runs]), np.vstack([run.y for run in runs])
    near = np.isfinite(arguments).all(axis=1) & (np.abs(y - model.outputs.mean) < 1e3 * model.outputs.scale).all(axis=1)
    rows = np.flatnonzero(near)[:: 1 + len(y) // _POINTS]
    return arguments[rows], y[rows]


def _regions(modes: Modes, argument: ca.SX, rows: Array) -> NDArray[np.intp]:
    """A number for each row, which is the same where the same pieces are active."""
    margins = ca.Function("margins", [argument], [modes.true_margins]).map(len(rows))(rows.T).full()
    active = [term.argmax(axis=0) for term in np.split(margins, np.cumsum(modes.sizes)[:-1])]
    codes = np.zeros(len(rows), dtype=np.intp)
    for piece, size in zip(active, modes.sizes, strict=True):
        codes = np.unique(codes * size + piece, return_inverse=True)[1]
    return codes
