"""A model's response to a step up and a step down of each input, from its mean operating point."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.channels import Channels

_SAMPLES = 4000
_MOST_VALUES = 4_000_000
_BAND = 0.05  # a response has settled once it stays this near its last value, as a share of its peak
_NO_EFFECT = 1e-9  # of an output's scale


@dataclass(frozen=True, eq=False)
class StepResponses:
    """The change of each output per unit of input. The last axis of each array is the direction: up, then down.

    Attributes:
        sizes: Of the steps, (inputs, 2): one standard deviation, as far as the training range allows.
        responses: (samples, outputs, inputs, 2), minus the response to no step.
        gains: Their last values, (outputs, inputs, 2); NaN for a response that does not settle.
        settling: Samples until each stays within 5 % of its peak from its last value; NaN likewise.
        spread: The RMS distance of the variants' responses to a step up, (samples, outputs, inputs). None without any.
    """

    sizes: Array
    responses: Array
    gains: Array
    settling: Array
    spread: Array | None = None

    @property
    def slowest(self) -> float:
        """The longest settling time in samples, with 100 for a response that does not settle."""
        return float(np.nan_to_num(self.settling, nan=100).max())

    def to_frame(self, model: Model) -> pd.DataFrame:
        """Gains and settling times, for each output and input."""
        index = pd.MultiIndex.from_product([model.output_names, model.input_names], names=["output", "input"])
        columns = {"gain up": self.gains[..., 0], "gain down": self.gains[..., 1]}
        if model.uncertainty:
            errors = model.gains()["standard_error"]
            columns["standard error"] = np.where(np.isnan(columns["gain up"]).ravel(), np.nan, errors)
        columns["settling time"] = self.settling.max(axis=2) * model.dt
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)


def step_responses(model: Model, inputs: Channels, outputs: Channels) -> StepResponses:
    """The responses around the means of `inputs`. An output's scale says what counts as no effect."""
    found = _followed(model, inputs, outputs, _SAMPLES)
    longer = min(16 * _SAMPLES, _MOST_VALUES // found.gains.size)
    return _followed(model, inputs, outputs, longer) if np.isnan(found.gains).any() and longer > _SAMPLES else found


def with_spread(found: StepResponses, model: Model, inputs: Channels, outputs: Channels) -> StepResponses:
    """The responses with their `spread` over the model's variants."""
    others = (_followed(variant, inputs, outputs, len(found.responses)) for variant in model.variants)
    squares = [np.square(other.responses[..., 0] - found.responses[..., 0]) for other in others]
    return replace(found, spread=np.sqrt(np.mean(squares, axis=0))) if squares else found


def _followed(model: Model, inputs: Channels, outputs: Channels, samples: int) -> StepResponses:
    steady = np.tile(inputs.mean, (samples, 1))
    start = model.typical_state
    approach = model.simulate(steady, x0=start)
    with np.errstate(all="ignore"):
        if (np.ptp(approach.y[-samples // 4 :], axis=0) < 1e-3 * outputs.scale).all():
            start = approach.final_state  # unless it integrates, and has no steady state
        room = np.column_stack([inputs.high - inputs.mean, inputs.mean - inputs.low])
        sizes = np.minimum(inputs.scale[:, None], np.where(room > 1e-9 * inputs.scale[:, None], room, np.inf)) * [1, -1]
        changes = np.empty((samples, len(outputs), len(inputs), 2))
        unstepped = model.simulate(steady, x0=start).y
        for j, side in np.ndindex(sizes.shape):
            stepped = steady + sizes[j, side] * (np.arange(len(inputs)) == j)
            changes[:, :, j, side] = model.simulate(stepped, x0=start).y - unstepped
        changes[np.abs(changes) < _NO_EFFECT * outputs.scale[:, None, None]] = 0.0
        changes[~(np.abs(changes) < 1e100)] = np.nan
        away = ~(np.abs(changes - changes[-1]) <= _BAND * np.abs(changes).max(axis=0))
        settling = np.where(away.any(axis=0), samples - away[::-1].argmax(axis=0), 0.0)
    settling[settling > 0.7 * samples] = np.nan
    responses = changes / sizes
    return StepResponses(sizes, responses, np.where(np.isnan(settling), np.nan, responses[-1]), settling)
