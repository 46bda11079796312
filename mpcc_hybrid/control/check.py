"""How robust a controller is: its margins, and closed loops on plants that differ from its model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.control.loop import ClosedLoop, closed_loop
from mpcc_hybrid.control.mpc import MPC
from mpcc_hybrid.control.tuning.margins import margins
from mpcc_hybrid.control.tuning.points import outputs_at
from mpcc_hybrid.control.tuning.search import MORE_DELAY, MORE_GAIN
from mpcc_hybrid.control.tuning.settings import Tuning, loop_weights
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array, as_vector
from mpcc_hybrid.signals.plots import Trace, label, plot_panels

if TYPE_CHECKING:
    import pandas as pd

    from mpcc_hybrid.signals.plots import AxesArray, AxesLike

NOMINAL, VARIANT = "the model", "variant"
_STEP, _OF_ROOM = 0.5, 0.25  # the size of the steps: in scales, and as a share of the way to an input's bound
_SAMPLES = (60, 1_500)  # the fewest and the most for each of the two steps


class _Plant(NamedTuple):
    model: Model
    gain: float = 1.0
    delay: int = 0


class _Test(NamedTuple):
    """From rest at the outputs y under all of the model's inputs u: a set-point step, and later a load step."""

    u: Array
    y: Array
    step: Array
    load: Array
    samples: int


@dataclass(frozen=True, eq=False, repr=False)
class LoopCheck:
    """What `check_loop` found. Printed, it is a summary.

    Attributes:
        tuning: The controller's settings.
        margins: One row for each input, with the other loops closed and at the worst operating point.
            `gain_margin` and `gain_margin_down` are the factors on the plant's gain at which the loop turns unstable.
            `phase_margin` is in degrees, and `delay_margin` in the units of `dt`. `peak_sensitivity` is the most by
            which feedback amplifies a disturbance. `noise_gain` is the RMS move of the input per RMS noise on every
            output, each in its scale, and `noise_moves` is that move under the model's noise, in the input's units.
            All are NaN where the controller is not linear for small signals: with another norm, or on/off inputs.
        plants: One row for each: whether the loop `holds`, its mean absolute `error` and its input's `travel` against
            those on the model, and its `overshoot` as a share of the step.
        runs: The closed loop on each plant.
    """

    tuning: Tuning
    margins: pd.DataFrame
    plants: pd.DataFrame
    runs: Mapping[str, ClosedLoop]

    @property
    def lost(self) -> list[str]:
        """The plants on which the loop does not settle."""
        return list(self.plants.index[~self.plants["holds"]])

    def to_frame(self) -> pd.DataFrame:
        """A copy of the table `plants`."""
        return self.plants.copy()

    def lines(self) -> list[str]:
        """The summary by lines: the worst margins, and the plants on which the loop does not settle."""
        worst, others = self.margins.min(), len(self.plants) - 1
        held = f"The loop holds on the model and on all {others} plants that differ from it."
        if self.lost:
            held = f"The loop does not settle on: {'; '.join(self.lost)}. A longer response_time is more robust."
        if math.isnan(peak := self.margins["peak_sensitivity"].max()):
            return [held]
        found = f"Gain margin {worst['gain_margin']:.3g}, delay margin {worst['delay_margin']:.3g}"
        return [f"{found}, peak sensitivity {peak:.3g}, noise gain {self.margins['noise_gain'].max():.3g}.", held]

    def plot(self, ax: AxesLike | None = None) -> AxesArray:
        """Plot the outputs and the inputs of every closed loop. Returns the axes."""
        nominal = self.runs[NOMINAL]
        ocp, styles, named = nominal.ocp, {}, set()
        for name in self.runs:
            kind = "lost" if name in self.lost else f"{VARIANT}s" if name.startswith(VARIANT) else "other gain or delay"
            kind = NOMINAL if name == NOMINAL else kind
            styles[name] = None if kind in named else kind, _STYLES[kind]
            named.add(kind)
        panels = []
        for i, name in enumerate(ocp.output_names):
            traces = [
                Trace(run.y[:, i], None if i else styles[k][0], style=styles[k][1]) for k, run in self.runs.items()
            ]
            wanted = Trace(nominal.reference[:, i], None, True, {"color": "0.3", "linestyle": "--"})
            panels.append((label(name, ocp.model.units), traces + [wanted] * int(ocp.tracked[i])))
        for j, name in enumerate(ocp.input_names):
            traces = [Trace(run.u[:, j], None, True, styles[k][1]) for k, run in self.runs.items()]
            panels.append((label(name, ocp.model.units), traces))
        axes = plot_panels(panels, ocp.model.dt, ax)
        for axis, values in zip(axes, np.hstack([nominal.y, nominal.u]).T, strict=True):
            if self.lost and (span := np.ptp(values)) > 0:  # a lost loop would flatten the others
                axis.set_ylim(values.min() - span, values.max() + span)
        return axes

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def __repr__(self) -> str:
        return f"LoopCheck({len(self.plants) - len(self.lost)} of {len(self.plants)} plants held)"


_STYLES: dict[str, dict[str, Any]] = {
    NOMINAL: {"color": "tab:blue", "linewidth": 2, "zorder": 3},
    f"{VARIANT}s": {"color": "tab:blue", "linewidth": 0.8, "alpha": 0.5},
    "other gain or delay": {"color": "tab:orange", "linewidth": 0.9},
    "lost": {"color": "tab:red", "linewidth": 0.9},
}


def check_loop(mpc: MPC, *, disturbance: ArrayLike | None = None) -> LoopCheck:
    """Check a controller before it meets the plant. The controller itself is left as it is.

    A copy of it runs, with all its constraints, through a step of the set-points and then a step of a load at the
    inputs. It does so on its model, on plants with other gains and more dead time, and on the model's `variants`.

    Args:
        mpc: The controller.
        disturbance: The values at which measured disturbances are held. By default their means in training.
    """
    import pandas as pd

    if not isinstance(mpc, MPC):
        raise TypeError(f"check_loop needs an MPC, not {type(mpc).__name__}.")
    mpc = deepcopy(mpc)
    ocp, tuning = mpc.ocp, mpc.tuning
    if not ocp.tuner.points:
        raise ValueError("The loop cannot be checked: near its operating point, the model's inputs have no effect.")
    weights = loop_weights(ocp.tuner, ocp.statement, ocp.moves)
    table = margins(ocp.tuner, weights, (tuning.adaptation or 0.0) * mpc.offset_free, tuning.kalman)
    test, model = _test(mpc, tuning, disturbance), ocp.model
    late = max(1, round(MORE_DELAY * ocp.tuner.points[0].linear.timing.dead))
    plants = {NOMINAL: _Plant(model)}
    for gain, delay in ((1 / MORE_GAIN, 0), (MORE_GAIN, 0), (1.0, late), (MORE_GAIN, late)):
        changes = [f"gain x {gain:.2g}"] * (gain != 1) + [f"dead time + {delay * model.dt:g}"] * (delay > 0)
        plants[", ".join(changes)] = _Plant(model, gain, delay)
    plants |= {f"{VARIANT} {k + 1}": _Plant(variant) for k, variant in enumerate(model.variants)}
    runs = {name: _run(mpc, plant, test) for name, plant in plants.items()}
    scores = pd.DataFrame([_scored(run, runs[NOMINAL], test) for run in runs.values()], pd.Index(runs, name="plant"))
    scores[["error", "travel"]] /= scores.loc[NOMINAL, ["error", "travel"]].astype(float).clip(lower=1e-300)
    return LoopCheck(tuning, pd.DataFrame(table, pd.Index(ocp.input_names, name="input")), scores, runs)


def _test(mpc: MPC, tuning: Tuning, disturbance: ArrayLike | None) -> _Test:
    """The set-points step to where a modest move of all inputs takes the outputs, so that they can be reached."""
    ocp = mpc.ocp
    model, tuner, moved, (x, u, linear) = ocp.model, ocp.tuner, ocp.dynamics.moved, ocp.tuner.points[0]
    u, low, high = u.copy(), ocp.statement.get("u_min"), ocp.statement.get("u_max")
    if disturbance is not None:
        u[ocp.dynamics.measured] = as_vector(disturbance, len(ocp.dynamics.measured), "disturbance")
    size = tuner.sizes * tuner.scales.u
    if not ocp.dynamics.fitted and model.family.linear and mpc.u_prev is not None:
        u[moved] = mpc.u_prev
    inside = np.minimum(size, (high - low) / 2)
    u[moved] = np.where((low < u[moved]) & (u[moved] < high), u[moved], np.clip(u[moved], low + inside, high - inside))
    if (u != tuner.points[0].u).any():
        x = model.rest(u, sizes=tuner.scales.by_hand)[0]
    up = high - u[moved] >= u[moved] - low
    move = np.where(up, 1, -1) * np.minimum(_STEP * size, _OF_ROOM * np.minimum(high - u[moved], u[moved] - low))
    step = linear.measured_response(np.array([1 + 0.01 / ocp.horizon + 0j]))[0].real @ (move / tuner.scales.u)
    step *= min(1.0, _STEP / max(np.abs(step).max(), 1e-300)) * tuner.scales.y
    response = np.nan_to_num(tuning.response_time / model.dt, posinf=0.0)
    samples = int(np.clip(max(8 * response, 2 * ocp.horizon, 4 * linear.timing.rise), *_SAMPLES))
    return _Test(u, outputs_at(model, x, u), step, -move / 2, samples)


def _run(mpc: MPC, plant: _Plant, test: _Test) -> ClosedLoop:
    """The plant's state is [the sample, the inputs on their way from the newest on, the model's state].

    A variant's inputs and outputs are shifted, so that it rests where the model does and has as much room.
    """
    ocp, model = mpc.ocp, plant.model
    dynamics, moved, sizes = ocp.dynamics, ocp.dynamics.moved, ocp.tuner.scales.by_hand
    first = ocp.model.rest(test.u, test.y, moved, sizes)[1]
    x, rest = model.rest(first, test.y, moved, sizes)
    shift = test.y - outputs_at(model, x, rest)
    line = (plant.delay + 1) * len(rest)

    def advance(state: Array, u: Array) -> Array:
        u[moved] = rest[moved] + plant.gain * (u[moved] - first[moved]) + test.load * (state[0] >= test.samples)
        waiting = np.append(u, state[1 : 1 + line])[:line]
        following = model.graph(state[1 + line :], waiting[-len(u) :])[0].full()[:, 0]
        return np.concatenate([state[:1] + 1, waiting, np.clip(following, -1e100, 1e100)])

    def output(state: Array) -> Array:
        return model.graph(state[1 + line :], state[1 + line - len(rest) : 1 + line])[1].full()[:, 0] + shift

    mpc.reset(u_prev=first[moved])
    reference = test.y + np.outer(np.arange(2 * test.samples) >= 3, test.step)
    x0, measured = np.concatenate([[0.0], np.tile(rest, plant.delay + 1), x]), test.u[dynamics.measured]
    given: dict[str, Any] = {"disturbance": measured} if len(measured) else {}
    return closed_loop(mpc, advance, reference=reference, x0=x0, output=output, preview=False, **given)


@np.errstate(all="ignore")
def _scored(run: ClosedLoop, nominal: ClosedLoop, test: _Test) -> dict[str, Any]:
    """A loop holds if it ends near the set-point, and has settled there or is still settling.

    A nonlinear model may not reach that set-point. Then it is enough to end where the model does, within a scale of it.
    An on/off input or a relay leaves a ripple, which may be three times that on the model.
    """
    scales = run.ocp.statement.scales
    shown = run.ocp.tracked | (not run.ocp.tracked.any())
    step, errors = (test.step / scales.y)[shown], ((run.y - run.reference) / scales.y)[:, shown]
    size, (*_, before, last) = np.abs(step).max(), np.array_split(errors[test.samples :], 3)
    switched = bool(run.ocp.statement.switches or run.ocp.model.discrete_states)
    ripple = 3 * switched * np.ptp(nominal.y[-len(last) :] / scales.y, axis=0)[shown].max()
    settles = np.ptp(last, axis=0).max() <= max(0.05 * size, ripple, 0.7 * np.ptp(before, axis=0).max())
    near = np.abs(last[-1]).max() <= max(size, ripple, 0.7 * np.abs(errors[test.samples :]).max())
    left = ((nominal.y - nominal.reference) / scales.y)[-1, shown]
    near |= np.abs(left).max() <= 1 and np.abs(last[-1] - left).max() <= size
    return {
        "holds": bool(settles and near and np.abs(errors).max() < 1e3 * size),
        "error": np.abs(errors).mean(),
        "travel": np.abs(np.diff(run.u, axis=0) / scales.u).mean(),
        "overshoot": max((errors[3 : test.samples] * np.sign(step)).max() / size, 0.0),
    }
