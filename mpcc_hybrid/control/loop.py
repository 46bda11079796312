"""A controller in closed loop with a simulated plant."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mpcc_hybrid.control.mpc import MPC
from mpcc_hybrid.control.ocp import OCP
from mpcc_hybrid.control.problem import schedules
from mpcc_hybrid.control.problem.dynamics import Dynamics
from mpcc_hybrid.control.problem.options import BoundPair, PerChannel, PerStep, weights
from mpcc_hybrid.control.problem.scales import Scales
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.mpcc.result import Status
from mpcc_hybrid.signals.arrays import Array, as_count, as_finite, as_floats
from mpcc_hybrid.signals.plots import Trace, label, plot_panels

if TYPE_CHECKING:
    import pandas as pd

    from mpcc_hybrid.signals.plots import AxesArray, AxesLike


class SimulatedPlant(Protocol):
    """A plant such as those in `plants`. Its `x0`, if it has one, is the default first state."""

    def step(self, x: Array, u: Array) -> ArrayLike:
        """The next state."""


@dataclass(frozen=True, eq=False, repr=False)
class ClosedLoop:
    """A simulated run. Row k holds the output at sample k, and the input that was decided on it.

    Attributes:
        ocp: The controller's problem.
        u: (steps, inputs).
        y: The plant's outputs, without measurement noise, (steps, outputs).
        reference: (steps, outputs).
        disturbance: (steps, measured disturbances).
        status: Of each step.
        success: Whether each step was normal.
        outside_training: Whether a channel was outside the range of the training data at each step.
        seconds: How long each step took.
        cost: The OCP's output, input and move costs and its prices, summed over the run from y[1] on.
        schedules: The "price", and the bounds such as "y_min", that held at each sample, where they were per step.
    """

    ocp: OCP
    u: Array
    y: Array
    reference: Array
    disturbance: Array
    status: tuple[Status, ...]
    success: NDArray[np.bool_]
    outside_training: NDArray[np.bool_]
    seconds: Array
    cost: float
    schedules: dict[str, Array] = field(default_factory=dict)

    def to_frame(self) -> pd.DataFrame:
        """One row per step, indexed by time."""
        import pandas as pd

        dynamics = self.ocp.dynamics
        names = [*dynamics.input_names, *dynamics.disturbance_names, *dynamics.output_names]
        names += [f"{name} reference" for name in dynamics.output_names]
        signals = pd.DataFrame(np.hstack([self.u, self.disturbance, self.y, self.reference]), columns=names)
        steps = {"status": list(map(str, self.status)), "success": self.success}
        steps |= {"outside training": self.outside_training, "seconds": self.seconds}
        frame = pd.concat([signals, pd.DataFrame(steps)], axis=1)
        return frame.set_axis(pd.Index(np.arange(len(frame)) * dynamics.model.dt, name="time"))

    def plot(self, ax: AxesLike | None = None) -> AxesArray:
        """Plot outputs with their references and inputs, with bounds and failed steps. Returns the axes."""
        dynamics, now, units = self.ocp.dynamics, self.ocp.statement.get, self.ocp.model.units

        def limits(signal: str, k: int) -> list[Trace]:
            sides = [self.schedules.get(name, now(name)) for name in (f"{signal}_min", f"{signal}_max")]
            rows = [np.broadcast_to(side[..., k], len(self.u)) for side in sides if side is not None]
            finite = [np.where(np.isfinite(row), row, np.nan) for row in rows if np.isfinite(row).any()]
            style = {"color": "tab:red", "linestyle": ":"}
            return [Trace(row, None if i else "bound", True, style) for i, row in enumerate(finite)]

        panels = []
        for i, name in enumerate(dynamics.output_names):
            wanted = [Trace(self.reference[:, i], "reference", True, {"color": "0.3", "linestyle": "--"})]
            panels.append(
                (
                    label(name, units),
                    [
                        Trace(self.y[:, i]),
                        *wanted * int(self.ocp.tracked[i] and np.isfinite(self.reference[:, i]).any()),
                        *limits("y", i),
                    ],
                )
            )
        for j, name in enumerate(dynamics.input_names):
            traces = [Trace(self.u[:, j], held=True), *limits("u", j)]
            if not self.success.all():
                style = {"color": "tab:red", "linestyle": "none", "marker": "x"}
                traces.append(Trace(np.where(self.success, np.nan, self.u[:, j]), "flagged step", style=style))
            panels.append((label(name, units), traces))
        for k, name in enumerate(dynamics.disturbance_names):
            panels.append((label(name, units), [Trace(self.disturbance[:, k], held=True)]))
        for j, name in enumerate(dynamics.input_names if "price" in self.schedules else ()):
            if self.schedules["price"][:, j].any():
                panels.append((f"price of {name}", [Trace(self.schedules["price"][:, j], held=True)]))
        return plot_panels(panels, dynamics.model.dt, ax)

    def __repr__(self) -> str:
        return (
            f"ClosedLoop({len(self.u)} steps, {np.count_nonzero(~self.success)} flagged, cost={self.cost:.6g}, "
            f"median step {1e3 * np.median(self.seconds):.3g} ms)"
        )


def closed_loop(
    mpc: MPC,
    plant: Model | SimulatedPlant | Callable[[Array, Array], ArrayLike] | None = None,
    *,
    reference: ArrayLike | None = None,
    steps: int | None = None,
    x0: ArrayLike | None = None,
    output: Callable[[Array], ArrayLike] | None = None,
    disturbance: ArrayLike | None = None,
    price: PerStep = None,
    u_bounds: BoundPair = None,
    y_bounds: BoundPair = None,
    x_bounds: BoundPair = None,
    preview: bool = True,
    noise: PerChannel = 0.0,
    seed: int = 0,
) -> ClosedLoop:
    """Run a controller against a plant, going on from whatever the controller has seen before.

    Args:
        mpc: The controller.
        plant: A model, a `plants.Plant`, or a function (x, u) -> x+. It gets all of the model's inputs, measured
            disturbances too. By default the controller's own model.
        reference: (outputs,), or one row per sample. The last row is held.
        steps: The length of the run. By default that of the longest signal that is given.
        x0: The plant's first state. A function needs it. A model starts by default at rest under the last input.
        output: For a function, x -> y. By default y = x.
        disturbance: Measured disturbances, in the form of `reference`.
        price: As for `OCP`, with one row or one per sample. The last row is held.
        u_bounds: Input bounds, in the same way.
        y_bounds: Output bounds, in the same way. Row k bounds the outputs at sample k.
        x_bounds: The same, for the states.
        preview: Whether the controller sees all these ahead over its horizon.
        noise: Standard deviation of the white noise on each measurement.
        seed: Of that noise.
    """
    ocp, dynamics = mpc.ocp, mpc.ocp.dynamics
    wanted, known = _rows(reference, dynamics.p, "reference"), _rows(disturbance, len(dynamics.measured), "disturbance")
    planned = _schedules(ocp, {"price": price, "u_bounds": u_bounds, "y_bounds": y_bounds, "x_bounds": x_bounds})
    longest = max(map(len, (wanted, known, *planned.values())))
    if steps is None and longest < 2:
        raise ValueError("Give steps, or a reference with one row per sample.")
    steps = longest if steps is None else as_count(steps, "steps")
    wanted, known, *padded = (
        np.pad(rows, ((0, steps + ocp.horizon), (0, 0)), mode="edge") for rows in (wanted, known, *planned.values())
    )
    planned, held = dict(zip(planned, padded, strict=True)), []
    first = mpc.u_prev
    last = dynamics.u_mean if first is None else first
    advance, measure, x = _simulator(
        ocp.model if plant is None else plant, ocp, x0, output, dynamics.joined(last, known[0])
    )
    errors = np.random.default_rng(seed).standard_normal((steps, dynamics.p)) * weights(
        noise, ocp.output_names, 0, "noise"
    )
    u, y, seconds = np.empty((steps, dynamics.m)), np.empty((steps, dynamics.p)), np.empty(steps)
    flags = []
    for k in range(steps):
        measured = np.ravel(as_floats(measure(x, dynamics.joined(last, known[k])), "The plant's output"))
        if len(measured) != dynamics.p:
            raise ValueError(
                f"The plant gives {len(measured)} output(s), but the model has {dynamics.p}. Give output=."
            )
        y[k] = measured
        ahead = (wanted[k + 1 : k + 1 + ocp.horizon], known[k : k + ocp.horizon]) if preview else (wanted[k], known[k])
        coming = _ahead(planned, k, ocp.horizon if preview else 0)
        start = time.perf_counter()
        step = mpc.step(
            y[k] + errors[k],
            None if reference is None else ahead[0],
            disturbance=None if disturbance is None else ahead[1],
            **coming,
        )
        seconds[k], u[k], last = time.perf_counter() - start, step.u, step.u
        held.append({name: rows[0].copy() for name, rows in mpc.session.data.scheduled.items()})
        flags.append((step.status, step.success, bool(step.outside_training)))
        x = advance(x, np.array(dynamics.joined(last, known[k])))
    status, success, outside = zip(*flags, strict=True)
    tracks = not ocp.statement.priced or bool(mpc.session.data.has_reference[0])
    if reference is None:
        wanted[:] = ocp.model.outputs.mean if tracks or ocp.statement.needs_reference else np.nan
    # A step's first bound on y or x is that of the next sample.
    rows = {name: np.array([held[max(k - (name[0] in "xy"), 0)][name] for k in range(steps)]) for name in held[0]}
    rows |= {name: each[:steps] for name, each in planned.items()}
    cost = _cost(ocp, u, y[1:] - wanted[1:steps], first, tracks=tracks) + float((rows.get("price", 0.0) * u).sum())
    return ClosedLoop(
        ocp, u, y, wanted[:steps], known[:steps], status, np.array(success), np.array(outside), seconds, cost, rows
    )


def _schedules(ocp: OCP, given: dict[str, Any]) -> dict[str, Array]:
    """Each as (samples, channels)."""
    values: dict[str, Array] = {}
    for name, option in given.items():
        rows = schedules.read(ocp.statement, {name: option}, {}, per_step=True, length=-1)
        values |= {key: np.atleast_2d(each) for key, each in rows.items()}
    return values


def _ahead(planned: dict[str, Array], k: int, horizon: int) -> dict[str, Any]:
    """What the step at sample k is given of those. A horizon of 0 is no preview."""
    rows = {name: each[k + (name[0] in "xy") :][:horizon] if horizon else each[k] for name, each in planned.items()}
    pairs = {f"{kind}_bounds": (rows[f"{kind}_min"], rows[f"{kind}_max"]) for kind in "uyx" if f"{kind}_min" in rows}
    return pairs | {"price": rows.get("price")}


def _rows(values: ArrayLike | None, channels: int, what: str) -> Array:
    """(samples, channels), from one row or many."""
    array = np.zeros(channels) if values is None else as_floats(values, what)
    rows = array.reshape(-1, 1) if channels == 1 and array.ndim < 2 else np.atleast_2d(array)
    if rows.ndim != 2 or rows.shape[1] != channels or not len(rows):
        raise ValueError(f"{what} must have shape ({channels},) or (samples, {channels}), not {array.shape}.")
    return rows


def _simulator(plant: Any, ocp: OCP, x0: Any, output: Any, inputs: list[float]) -> tuple[Any, Any, Any]:
    """((x, u) -> x+, (x, u) -> y, the first state)."""
    if isinstance(plant, Model):
        # The controller's channels, numbered, come back in the plant's order.
        dynamics = ocp.dynamics
        numbered = plant.matched(ocp.model.dataset([range(len(inputs))], [range(dynamics.p)]))
        u_order, y_order = numbered.u[0].astype(int), np.argsort(numbered.y[0])
        rest = None if x0 is not None else _at_rest(plant, np.array(inputs)[u_order], ocp.horizon)
        return (
            lambda x, u: plant.graph(x, u[u_order])[0],
            lambda x, u: plant.graph(x, np.array(u)[u_order])[1].full()[y_order],
            plant.initial_state(x0 if rest is None else rest, None),
        )
    advance, x0 = getattr(plant, "step", plant), getattr(plant, "x0", None) if x0 is None else x0
    if not callable(advance):
        raise TypeError(f"The plant must be a model or a function (x, u) -> next x, not {type(plant).__name__}.")
    if x0 is None:
        raise ValueError("A plant that is a function needs its first state, x0.")
    return advance, lambda x, _: x if output is None else output(x), np.atleast_1d(as_finite(x0, "x0"))


def _at_rest(plant: Model, inputs: Array, horizon: int) -> Array:
    sizes = Scales.of(Dynamics(plant, []), horizon, np.full(len(plant.outputs), np.nan)).by_hand
    return plant.rest(inputs, sizes=sizes)[0]


def _cost(ocp: OCP, u: Array, errors: Array, u_prev: Array | None, *, tracks: bool) -> float:
    now = ocp.statement.get
    terms = {
        "output": np.where(now("output_weight") > 0, np.nan_to_num(errors) if not tracks else errors, 0.0),
        "input": u - now("input_target"),
        "move": np.diff(u, axis=0, prepend=u[:1] if u_prev is None else u_prev[None]),
    }
    total = 0.0
    for kind, term in terms.items():
        counted = term if tracks or kind == "input" else term * (1 - now(f"{kind}_chosen"))
        size = (
            counted * (counted @ ocp.statement.matrix(kind)) if ocp.norm == 2 else now(f"{kind}_weight") * abs(counted)
        )
        total += (size.max(axis=1) if ocp.norm == np.inf else size).sum()
    return float(total)
