"""The horizon, the blocks and the weights that go with a speed of response."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpcc_hybrid.control.tuning.feedback import Weights
from mpcc_hybrid.control.tuning.linearisation import Linearisation
from mpcc_hybrid.signals.arrays import Array

TIME_CONSTANTS = tuple(0.25 * 1.3 ** np.arange(36))
"""In samples, from quick to slow."""
_SHORTEST, _LONGEST = 10, 400  # horizons, after the dead time
_PREVIEW = 30  # samples of a slow plant's rise that a plan sees in any case, to brake in time before a bound
_BLOCKS, _MOVING = 16, 0.6  # how many, and the share of the horizon in which they begin


@dataclass(frozen=True, eq=False)
class Plans:
    """The weights of an OCP for each time constant of the loop. What is None is chosen.

    Attributes:
        moves: The steps at which the inputs may change.
        move: NaN for each input whose weight is chosen.
        terminal: The same for each output.
        every_step: Whether the inputs must be free at each step until they are held, as under a move limit.
        shortest: The least horizon.
    """

    linear: Linearisation
    horizon: int | None
    moves: Any
    output: Array
    terminal: Array
    move: Array
    input: Array
    every_step: bool = False
    shortest: int = 1

    def at(self, time_constant: float) -> Weights:
        """A move costs as much as the error that it removes within the time constant, kept up for that long.

        That makes the time constant about that of the loop, for a lag and for an integrator alike. The terminal weight
        stands for the samples after the horizon.
        """
        linear, timing = self.linear, self.linear.timing
        window = min(time_constant, _LONGEST, linear.samples_to_grow(10.0))
        squares = np.einsum("tij,i->tj", linear.step_response(timing.first.max() + int(window) + 1) ** 2, self.output)
        shares = np.clip(timing.first + window - np.arange(len(squares))[:, None], 0.0, 1.0)
        effect = (shares * squares).sum(axis=0) * (time_constant / window)
        move = time_constant * np.where(effect > 0, effect, effect.max() or 1.0)
        horizon, moves, after = self.horizon, self.moves, 0.0
        if horizon is None:
            wanted = max(3 * timing.inverse + 5 * time_constant, min(timing.rise, _PREVIEW), _SHORTEST)
            length = math.ceil(min(wanted, _LONGEST, max(linear.samples_to_grow(1e3), _SHORTEST / 2)))
            horizon, after = max(timing.dead + length, self.shortest), max(wanted - length, 0.0) + time_constant
            if moves is None:
                last = int(_MOVING * length)
                spread = np.rint(last * np.linspace(0, 1, _BLOCKS) ** 2).astype(int)
                moves = (
                    np.arange(last + 1)
                    if self.every_step
                    else np.unique(np.maximum(spread, np.arange(_BLOCKS).clip(max=last)))
                )
        terminal = np.where(np.isnan(self.terminal), after * self.output, self.terminal)
        move = np.where(np.isnan(self.move), move, self.move)
        return Weights(horizon, np.arange(horizon) if moves is None else moves, self.output, terminal, move, self.input)
