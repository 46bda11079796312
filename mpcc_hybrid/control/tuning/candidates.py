"""The candidates of the tuning: the horizon, the blocks and the weights for each time constant of the loop."""

import math
from typing import Any, NamedTuple

import numpy as np

from mpcc_hybrid.control.tuning.feedback import Weights
from mpcc_hybrid.control.tuning.linearisation import Linearisation
from mpcc_hybrid.signals.arrays import Array

TIME_CONSTANTS = tuple(0.25 * 1.3 ** np.arange(36))
"""In samples, from quick to slow."""
_SHORTEST, _LONGEST = 10, 400  # horizons, after the dead time
_PREVIEW = 30  # samples of a slow plant's rise that the horizon always covers, to brake in time before a bound
_BLOCKS, _MOVING = 16, 0.6  # how many, and the share of the horizon in which they begin


class Given(NamedTuple):
    """The options of an OCP that the tuning reads. What is None, or NaN for a channel, was left out and is chosen.

    Attributes:
        moves: The steps at which the inputs may change.
        output: The output weights, followed by the terminal, move and input weights.
        shortest: The least horizon, which the given blocks cover.
        every_step: Whether the inputs must be free at each step until they are held, as under a move limit.
        response_time: In samples.
    """

    horizon: int | None
    moves: Any
    output: Array
    terminal: Array
    move: Array
    input: Array
    shortest: int = 1
    every_step: bool = False
    terminal_constraint: bool = False
    response_time: float | None = None


def candidate(linear: Linearisation, given: Given, time_constant: float) -> Weights:
    """Fill in what was left out, on scaled signals, for a loop of about this time constant.

    A move costs as much as the error that it removes within the time constant, kept up for that long. That rule holds
    for a lag and for an integrator alike. The terminal weight stands for the samples after the horizon.
    """
    timing = linear.timing
    window = min(time_constant, _LONGEST, linear.samples_to_grow(10.0))
    squares = np.einsum("tij,i->tj", linear.step_response(timing.first.max() + int(window) + 1) ** 2, given.output)
    shares = np.clip(timing.first + window - np.arange(len(squares))[:, None], 0.0, 1.0)
    effect = (shares * squares).sum(axis=0) * (time_constant / window)
    move = time_constant * np.where(effect > 0, effect, effect.max() or 1.0)
    horizon, moves, after = given.horizon, given.moves, 0.0
    if horizon is None:
        wanted = max(3 * timing.inverse + 5 * time_constant, min(timing.rise, _PREVIEW), _SHORTEST)
        length = math.ceil(min(wanted, _LONGEST, max(linear.samples_to_grow(1e3), _SHORTEST / 2)))
        horizon, after = max(timing.dead + length, given.shortest), max(wanted - length, 0.0) + time_constant
        if moves is None:
            last = int(_MOVING * length)
            moves = np.arange(last + 1) if given.every_step else _growing_blocks(last)
    terminal = np.where(np.isnan(given.terminal), after * given.output, given.terminal)
    move = np.where(np.isnan(given.move), move, given.move)
    return Weights(horizon, np.arange(horizon) if moves is None else moves, given.output, terminal, move, given.input)


def _growing_blocks(last: int) -> Any:
    """The steps at which they begin, up to this one."""
    spread = np.rint(last * np.linspace(0, 1, _BLOCKS) ** 2).astype(int)
    return np.unique(np.maximum(spread, np.arange(_BLOCKS).clip(max=last)))
