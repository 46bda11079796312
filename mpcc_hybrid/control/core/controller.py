"""The numbers of a running controller, apart from its solver: the observer, the outlier gate and the warm start."""

from typing import Annotated, Any

import numba
import numpy as np

from mpcc_hybrid.estimation.filter import FilterArrays
from mpcc_hybrid.symbolic.jit.shared import Floats, Integers, Matrix, Positions, opener

REFERENCE, ONE_REFERENCE, APPLIED, ONE_DISTURBANCE = 1, 2, 4, 8
"""Bits that say what a step is given. A reference or a disturbance may be one row, which is then held."""

MISSING, IMPLAUSIBLE, OUTSIDE = 1, 2, 4
"""Bits of `faults`: a value is not finite, is far from its prediction, or lies outside the range in training."""

MEMORY = np.dtype(
    [
        ("adaptation", "f8"),  # the share of a residual that enters the offset
        ("deadline", "f8"),  # on the `clock`
        ("updates", "f8"),  # of the offset since the start
        ("wait", "i8"),  # steps until other starts are tried again
        ("patience", "i8"),  # the wait after that
        ("faults", "i8"),  # the bits of all `faults` of this step
        ("refused", "?"),  # its reference was not finite
        ("offset_free", "?"),
        ("started", "?"),  # `x` is an estimate
        ("due", "?"),  # of the state one sample before the next measurement
        ("has_prev", "?"),  # `u` is known to be applied
        ("has_guess", "?"),  # `guess` is the last plan, shifted
        ("has_reference", "?"),
    ],
    align=True,
)

RUNNING_STATE = (
    *("memory", "x", "offset", "u", "inputs", "guess", "reference", "screen", "schedule", "noise_factor"),
    *("P", "gain", "variances", "seen", "settled"),
)
"""The arrays that carry over from one step to the next."""


class Controller(FilterArrays):
    """In a loop, `opened_controller(address)` gives it. Matrices over the horizon are flat, by rows."""

    memory: Annotated[Any, numba.from_dtype(MEMORY)[::1]]
    horizon: int
    m: int  # inputs that are moved
    fitted: int  # whether the model has been trained
    moved: Positions  # among the model's inputs
    disturbed: Positions  # those that are measured disturbances

    # What a step is given, and what it gives.
    measured: Floats  # (outputs,); an implausible entry becomes NaN
    given_reference: Floats  # (horizon, outputs)
    applied: Floats  # (moved inputs,)
    preview: Floats  # (horizon, disturbances)
    u: Floats  # the input to apply
    faults: Integers  # of each output, and then of each of the model's inputs

    # What it remembers.
    offset: Floats  # [dx, dy]
    inputs: Floats  # the model's, from the last step on
    before: Floats  # and over the sample before
    guess: Floats  # (horizon, moved inputs)
    reference: Floats  # (horizon, outputs)
    screen: Matrix  # see `screen`
    schedule: Floats  # the bounds and prices of each step, as they follow the first entry of `step_data`
    later: Positions  # the entry of that which takes the place of each, one sample on

    # For `discrete`.
    discrete: Positions  # among the states
    levels: Matrix  # of each, with the last one repeated
    noise_factor: Floats  # by how much the squared innovations exceed what the filter assumes
    foreseen: Floats
    likeliest: Floats

    # By channel: the outputs, and then the model's inputs.
    mean: Floats
    typical: Floats
    lowest: Floats  # in training
    highest: Floats

    # For the start at rest. The unknowns are the uncertain states, and then the moved inputs.
    typical_state: Floats
    state_size: Floats
    line: Positions  # the input that each of the other states is a past value of
    misfit: Floats
    scaled_slopes: Matrix
    normal: Matrix
    least: Floats
    stride: Floats
    predicted: Floats
    last_x: Floats

    # The solver's side.
    step_data: Floats  # `StepData.values`, and where its parts start
    x0_at: int
    reference_at: int
    previous_at: int
    has_prev_at: int
    has_reference_at: int
    disturbance_at: int
    offset_at: int
    settings: Floats  # see `Statement.settings`
    ends: Floats  # the plan's first outputs, and its last


opened_controller = opener(Controller)
