"""Test signals for the next plant test: generalised binary noise, matched to the plant's settling time."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import fft

from mpcc_hybrid.control.problem import options
from mpcc_hybrid.control.problem.dynamics import Dynamics
from mpcc_hybrid.control.problem.options import BoundPair, ChannelNames, PerChannel
from mpcc_hybrid.control.problem.scales import SCALING_HORIZON, Scales
from mpcc_hybrid.control.tuning.points import Point, operating_points, outputs_at
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array, as_count, as_positive
from mpcc_hybrid.signals.dataset import channel_names
from mpcc_hybrid.signals.plots import Trace, label, plot_panels
from mpcc_hybrid.signals.writing import as_csv, write_atomically

if TYPE_CHECKING:
    import pandas as pd

    from mpcc_hybrid.signals.plots import AxesArray, AxesLike

MAX_VALUES = 10_000_000
_SWITCHES = 10  # the fewest for each signal. In a long enough test they lie a settling time apart on average.
_SETTLINGS = (2, 20)  # the least and the default length of a test
_LEVELS = 5  # where the plant may be nonlinear
_DRAWS, _DRAWN_SAMPLES = 200, 1_000_000  # the most candidates for a channel, and their samples in all


@dataclass(frozen=True, eq=False, repr=False)
class Experiment:
    """The signals to apply, one row for each sample.

    Attributes:
        u: (samples, channels): the plant's inputs, or under `feedback` the set-points of its controller.
        names: Of those channels.
        dt: The sample time.
        settling_time: The settling time that the signals are designed for, in the units of `dt`.
        predicted: The model's response by the name of each output. Empty without a model, and under feedback.
        units: By channel name, where the model has them.
    """

    u: Array
    names: tuple[str, ...]
    dt: float
    settling_time: float
    predicted: Mapping[str, Array]
    units: Mapping[str, str]

    def to_frame(self) -> pd.DataFrame:
        """The signals, indexed by time."""
        import pandas as pd

        return pd.DataFrame(self.u, pd.Index(np.arange(len(self.u)) * self.dt, name="time"), list(self.names))

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the signals as CSV, with the time in the first column."""
        write_atomically(path, as_csv(self.to_frame()))

    def plot(self, ax: AxesLike | None = None) -> AxesArray:
        """Plot the predicted outputs and the signals. Returns the axes."""
        panels = [(label(name, self.units), [Trace(y, "predicted")]) for name, y in self.predicted.items()]
        panels += [
            (label(name, self.units), [Trace(u, held=True)]) for name, u in zip(self.names, self.u.T, strict=True)
        ]
        return plot_panels(panels, self.dt, ax)

    def __repr__(self) -> str:
        return f"Experiment({list(self.names)}, {len(self.u)} samples, settling_time={self.settling_time:.3g})"


def design_experiment(
    model: Model | None = None,
    *,
    u_bounds: BoundPair = None,
    samples: int | None = None,
    settling_time: float | None = None,
    dt: float | None = None,
    move_limit: PerChannel = None,
    y_bounds: BoundPair = None,
    feedback: bool = False,
    disturbances: ChannelNames = (),
    levels: int | None = None,
    seed: int = 0,
) -> Experiment:
    """Design the inputs for a plant test. They switch between levels at random times, and are uncorrelated.

    Bounds and limits are given as to `OCP`. Without a model, the bounds also tell the channels and their names.

    Args:
        model: A rough one will do. Without it, give `settling_time`.
        u_bounds: The span of each input. By default its range in training.
        samples: The length of the test. By default 20 settling times.
        settling_time: Of the plant, or under `feedback` of the loop, in the units of `dt`. By default the model's.
        dt: The sample time, where there is no model. 1 by default.
        move_limit: The greatest change of each signal in one sample.
        y_bounds: The inputs are scaled down until the model's response stays within these.
        feedback: True gives set-points within `y_bounds`, for a plant that must stay under its controller.
        disturbances: Inputs of the model that cannot be moved.
        levels: How many each signal has. By default 2 for a linear model, which gives the most power, and otherwise 5.
        seed: Of the random switching times and levels.
    """
    if model is not None and (not isinstance(model, Model) or dt not in (None, model.dt)):
        raise ValueError("Give a model, such as fit.model, which has its own dt; or else settling_time and dt.")
    if feedback and u_bounds is not None:
        raise ValueError("Under feedback the signals are set-points: give their span as y_bounds, and no u_bounds.")
    if model is None and (settling_time is None or (y_bounds is not None and not feedback) or disturbances):
        raise ValueError("Without a model, give settling_time. Disturbances and y_bounds in open loop need a model.")
    dt = model.dt if model else as_positive(1.0 if dt is None else dt, "dt")
    dynamics = Dynamics(model, options.positions(disturbances, model.input_names, "disturbances")) if model else None
    names, low, high = _spans(dynamics, y_bounds if feedback else u_bounds, feedback)
    point = _point(dynamics, *((-np.inf, np.inf) if feedback else (low, high))) if dynamics else None
    if point and not feedback and point.linear.samples_to_grow(2.0) < 1e4:
        raise ValueError("This plant is unstable. Test it under its controller: give feedback=True and y_bounds.")
    settling = _settling(point) if settling_time is None else as_positive(settling_time, "settling_time") / dt
    samples = math.ceil(_SETTLINGS[1] * max(settling, 10)) if samples is None else as_count(samples, "samples")
    if samples < _SETTLINGS[0] * settling or samples * len(names) > MAX_VALUES:
        least, most = math.ceil(_SETTLINGS[0] * settling), MAX_VALUES // len(names)
        raise ValueError(
            f"The test must have from {least:,} samples, or two settling times, to {most:,}; not {samples:,}."
        )
    count = (2 if model and model.family.linear else _LEVELS) if levels is None else as_count(levels, "levels", 2)
    limit = options.weights(move_limit, names, np.inf, "move_limit", infinite=True)
    if not limit.all():
        raise ValueError("move_limit must be above zero.")
    middle, half = (low + high) / 2, (high - low) / 2
    swing = half * _signals(np.random.default_rng(seed), samples, settling, count, limit / half)
    predicted = {}
    if dynamics and point and not feedback:
        share, y = _within_bounds(dynamics, point, middle, swing, y_bounds)
        swing, predicted = share * swing, dict(zip(dynamics.output_names, y.T, strict=True))
    units = dict(model.units) if model else {}
    return Experiment(np.clip(middle + swing, low, high), names, dt, settling * dt, predicted, units)


def _spans(dynamics: Dynamics | None, given: Any, feedback: bool) -> tuple[tuple[str, ...], Array, Array]:
    """The names of the signals, and their bounds."""
    signal = "y" if feedback else "u"
    if dynamics:
        channels = dynamics.model.outputs if feedback else dynamics.model.inputs
        own = list(range(dynamics.p)) if feedback else dynamics.moved
        names: Sequence[str] = [channels.names[k] for k in own]
        default: Any = channels.low[own], channels.high[own]
    else:
        count = len(given) if isinstance(given, Mapping) else max(map(np.size, given or [0]))
        names, default = channel_names(list(given) if isinstance(given, Mapping) else None, signal, count), (0, 0)
    low, high = default if given is None else options.bounds(given, names, default, f"{signal}_bounds")
    for name, span in zip(names, np.broadcast_to(high - low, len(names)), strict=True):
        if not 0 < span < np.inf:
            raise ValueError(f"{signal}_bounds must give {name!r} a lower and a higher bound.")
    return tuple(names), low, high


def _point(dynamics: Dynamics, low: Any, high: Any) -> Point:
    scales = Scales.of(dynamics, SCALING_HORIZON + dynamics.n, np.full(dynamics.p, np.nan))
    if not (points := operating_points(dynamics, scales, *np.broadcast_arrays(low, high, dynamics.u_mean)[:2])):
        raise ValueError("In this model the inputs have no effect. Leave it out, and give settling_time.")
    return points[0]


def _settling(point: Point | None) -> float:
    """In samples, to 95 % of the slowest response."""
    assert point is not None
    timing = point.linear.timing
    return max(timing.dead + timing.inverse + 3 * timing.rise, 2)


def _signals(rng: np.random.Generator, samples: int, settling: float, levels: int, limits: Array) -> Array:
    """From -1 to 1. Of many draws, each is the least correlated with a constant and with the others, at near lags."""
    chosen, lags, size = [np.ones(samples)], math.ceil(settling), fft.next_fast_len(samples + math.ceil(settling) + 1)
    for limit in limits:
        # A stretch must be long enough to get to its level.
        hold, others = (
            max(min(settling, samples / (_SWITCHES * len(limits))), 4 / limit, 1.5),
            fft.rfft(chosen, size).conj(),
        )
        draws = [_drawn(rng, samples, hold, levels, limit) for _ in range(min(_DRAWS, _DRAWN_SAMPLES // samples) or 1)]
        sums = (
            np.roll(fft.irfft(others * fft.rfft(draw, size), size), lags, axis=1)[:, : 2 * lags + 1] for draw in draws
        )
        chosen.append(draws[int(np.argmin([np.abs(each).max() + np.abs(each[:, lags]).max() for each in sums]))])
    return np.column_stack(chosen[1:])


def _drawn(rng: np.random.Generator, samples: int, hold: float, levels: int, limit: float) -> Array:
    """It starts from zero, and ramps to each new level at the limit."""
    lengths = rng.geometric(1 / hold, int(2 * samples / hold) + 20)
    lengths = lengths[: np.searchsorted(lengths.cumsum(), samples) + 1]
    lengths[-1] += samples - lengths.sum()
    wanted = np.linspace(-1, 1, levels)[
        (rng.integers(levels) + rng.integers(1, levels, len(lengths)).cumsum()) % levels
    ]
    signal, last, first = wanted.repeat(lengths), 0.0, 0
    for level, length in zip(wanted, lengths, strict=True) if limit < 2 else ():
        reach = limit * np.arange(1, length + 1)
        signal[first : first + length] = last + np.clip(level - last, -reach, reach)
        first += length
        last = signal[first - 1]
    return signal


def _within_bounds(dynamics: Dynamics, point: Point, middle: Array, swing: Array, y_bounds: Any) -> tuple[float, Array]:
    """The largest share of the swing at which the model's outputs stay within the bounds, and those outputs."""
    model, u = dynamics.model, np.tile(point.u, (len(swing), 1))
    low, high = options.bounds(y_bounds, dynamics.output_names, (-np.inf, np.inf), "y_bounds")
    u[:, dynamics.moved] = middle
    start = model.rest(u[0])[0] if point.linear.settles else model.rest(u[0], outputs_at(model, *point[:2]))[0]
    for share in 0.95 ** np.arange(90):
        u[:, dynamics.moved] = middle + share * swing
        y = model.simulate(u, x0=start).y
        if y_bounds is None or ((low <= y) & (y <= high)).all():
            return float(share), y
    raise ValueError(
        "The model leaves y_bounds even under the middle of u_bounds. Centre u_bounds on the operating point, or test "
        "under a controller with feedback=True."
    )
