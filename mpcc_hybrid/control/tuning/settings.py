"""A controller's settings in the user's units: as they were given, as they are chosen, and as they are shown."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mpcc_hybrid.control.problem.statement import Statement
from mpcc_hybrid.control.tuning.candidates import Given
from mpcc_hybrid.control.tuning.feedback import Law, Weights
from mpcc_hybrid.control.tuning.tuner import ADAPTATION, Tuner
from mpcc_hybrid.estimation.filter import Kalman
from mpcc_hybrid.signals.arrays import Array

_HORIZON, _LIGHT = 10, 0.01  # where there is no linear loop to choose a horizon or a scaled move weight for
_EQUALITY = 1e6  # the scaled terminal weight that stands for a terminal constraint
_Weighted = TypeVar("_Weighted", Given, Weights)


class LeftOut(NamedTuple):
    """How chosen weights follow a change of the model or of the output weights.

    Which move weights were chosen is the Param `move_chosen` of the statement.

    Attributes:
        terminal: For each output, the samples after the horizon that its terminal weight stands for. 0 if it was given.
        response_time: In samples, if it was given.
    """

    terminal: Array
    response_time: float | None


@dataclass(frozen=True, eq=False)
class Tuning:
    """The settings of an OCP or a controller, whether given or chosen. Printed, it is a summary.

    `ocp.tuning` and `mpc.tuning` give one. The values are in the user's units, as `OCP` and `MPC` take them.

    Attributes:
        horizon: In samples.
        blocks: The lengths over which the inputs are held, or None if every step is free.
        output_weight: By output name. Of a full matrix, this and the other weights are the diagonal.
        terminal_weight: By output name.
        move_weight: By input name.
        input_weight: By input name.
        response_time: The time in which the slowest output makes 90 % of a small set-point step, on the linearised
            model. NaN if the loop is not linear for small signals, and infinite if it is unstable.
        adaptation: The gain of the offset estimate. None for an OCP.
        kalman: The filter's noise. None for an OCP, and where the state is the measured past outputs.
    """

    horizon: int
    blocks: tuple[int, ...] | None
    output_weight: dict[str, float]
    terminal_weight: dict[str, float]
    move_weight: dict[str, float]
    input_weight: dict[str, float]
    response_time: float
    adaptation: float | None = None
    kalman: Kalman | None = None

    def __str__(self) -> str:
        lines = [f"horizon: {self.horizon} samples", *[f"blocks: {self.blocks}"] * bool(self.blocks)]
        for name in ("output_weight", "terminal_weight", "move_weight", "input_weight"):
            if any((weights := getattr(self, name)).values()):
                lines.append(f"{name}: " + ", ".join(f"{key!r} {value:.3g}" for key, value in weights.items()))
        lines += [f"response_time: {self.response_time:.3g}"] * math.isfinite(self.response_time)
        lines += [f"adaptation: {self.adaptation or 0:.3g}"] * (self.adaptation is not None)
        return "\n".join(lines)


def chosen(tuner: Tuner, given: Given, power: int) -> Weights:
    """The weights in the user's units, with all that was left out. `power` is the exponent of errors in the cost."""
    u, open_moves = tuner.scales.u**power, np.isnan(given.move)
    tracked = given.output + np.nan_to_num(given.terminal) > 0
    tunable = power == 2 and tracked.any() and open_moves.any()
    if given.response_time is not None and not (tunable and tuner.points):
        raise ValueError(
            "response_time sets the move weights, so it needs move_weight to be left out, norm=2, a tracked output, "
            "and inputs that have an effect."
        )
    horizon, moves, terminal = (
        given.horizon or max(_HORIZON, given.shortest),
        given.moves,
        np.nan_to_num(given.terminal),
    )
    move = np.where(open_moves, _LIGHT / u, given.move)
    if (tunable or given.horizon is None) and tuner.points:
        scaled, time = _quadratic(tuner, given, power), given.response_time
        found = tuner.weights(scaled) if time is None else tuner.weights_for(scaled, time)
        move = np.where(open_moves & tunable, found.move / u, move)
        horizon = found.horizon
        if tracked.any() and given.horizon is None:
            after = found.terminal / np.where(found.output, found.output, np.inf) * (not given.terminal_constraint)
            moves, terminal = found.moves, np.where(np.isnan(given.terminal), after * given.output, terminal)
    return Weights(horizon, np.arange(horizon) if moves is None else moves, given.output, terminal, move, given.input)


def scaled_weights(tuner: Tuner, statement: Statement, weights: Weights) -> Weights | None:
    """The weights on scaled signals. None where the controller is not linear, even while no bound is active."""
    if statement.norm != 2 or statement.switches or not (weights.output + weights.terminal).any() or not tuner.points:
        return None
    y, u = tuner.scales.y, tuner.scales.u
    scales = {"output": y, "terminal": y, "move": u, "input": u}
    cross = {kind: each * np.outer(scales[kind], scales[kind]) for kind, each in statement.cross.items()}
    scaled = _scaled(tuner, weights)._replace(cross=cross)
    return _with_equality(scaled) if statement.has("terminal") else scaled


def loop_weights(tuner: Tuner, statement: Statement, moves: Any) -> Weights | None:
    """`scaled_weights` of the statement as it is now."""
    now = (statement.get(f"{name}_weight") for name in ("output", "terminal", "move", "input"))
    return scaled_weights(tuner, statement, Weights(statement.horizon, moves, *now))


def observer_for(tuner: Tuner, weights: Weights | None, kalman: Kalman | None) -> tuple[float, Kalman | None]:
    """The adaptation and the filter that suit those weights."""
    return (ADAPTATION, kalman) if weights is None else tuner.observer(weights, kalman)


def refuse_unstable(tuner: Tuner, weights: Weights | None, excused: Callable[[], bool] = bool) -> None:
    """Raise if the loop is unstable at every operating point, and other settings would hold it.

    `excused()` says whether the user has added constraints or costs, which may stabilise it.
    """
    if weights is None or any((law := Law.of(at.linear, weights)).stable or not law.exact for at in tuner.points):
        return
    linear, nothing = tuner.points[0].linear, np.nan * weights.output
    output = weights.output + weights.terminal * (weights.output == 0)
    free = Given(None, None, output, nothing, np.nan * weights.move, weights.input)
    if excused() or not Law.of(linear, better := tuner.weights(free)).stable:
        return
    move = ", ".join(f"{value:.3g}" for value in better.move / tuner.scales.u**2)
    held = tuner.weights(free._replace(horizon=weights.horizon, moves=weights.moves, terminal=weights.terminal))
    advice = f"out horizon, blocks and move_weight, for a horizon of {better.horizon} and move weights [{move}]."
    raise ValueError(
        "With these settings the loop is unstable on the model itself, so it would be on the plant too. "
        + ("Leave out move_weight. Or leave " if Law.of(linear, held).stable else "Leave ")
        + advice
    )


def tuning_of(tuner: Tuner, statement: Statement, moves: Any) -> Tuning:
    dynamics, weights, horizon = tuner.dynamics, loop_weights(tuner, statement, moves), statement.horizon
    samples = math.nan if weights is None else Law.of(tuner.points[0].linear, weights).response_time(statement.tracked)
    channels = {"output": dynamics.output_names, "terminal": dynamics.output_names}
    channels |= {"move": dynamics.input_names, "input": dynamics.input_names}
    named = [dict(zip(names, statement.get(f"{k}_weight").tolist(), strict=True)) for k, names in channels.items()]
    blocks = None if len(moves) == horizon else tuple(np.diff(moves, append=horizon).tolist())
    return Tuning(horizon, blocks, named[0], named[1], named[2], named[3], samples * dynamics.model.dt)


def _quadratic(tuner: Tuner, given: Given, power: int) -> Given:
    """The scaled quadratic problem to tune. Another norm, or no tracked output, gets the horizon of the usual one."""
    scaled = _scaled(tuner, given)
    if power != 2 or not (scaled.output + np.nan_to_num(scaled.terminal)).any():
        output: Any = 1.0 * ((scaled.output > 0) | (not scaled.output.any()))
        scaled = scaled._replace(
            output=output, terminal=np.nan * output, move=np.nan * scaled.move, input=0 * scaled.input
        )
    return _with_equality(scaled) if given.terminal_constraint else scaled


def _scaled(tuner: Tuner, weights: _Weighted) -> _Weighted:
    y, u = tuner.scales.y**2, tuner.scales.u**2
    return weights._replace(
        output=weights.output * y, terminal=weights.terminal * y, move=weights.move * u, input=weights.input * u
    )


def _with_equality(scaled: _Weighted) -> _Weighted:
    """With a high terminal weight in place of the terminal constraint."""
    terminal = np.nan_to_num(scaled.terminal)
    return scaled._replace(terminal=terminal + _EQUALITY * (scaled.output + terminal > 0))
