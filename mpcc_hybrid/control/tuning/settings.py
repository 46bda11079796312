"""A controller's settings in the user's units: as they were given, as they are chosen, and as they are shown."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mpcc_hybrid.control.problem.statement import Statement
from mpcc_hybrid.control.tuning.feedback import Law, Weights
from mpcc_hybrid.control.tuning.plans import Plans
from mpcc_hybrid.control.tuning.tuner import ADAPTATION, Tuner
from mpcc_hybrid.estimation.filter import Kalman
from mpcc_hybrid.signals.arrays import Array

_HORIZON, _LIGHT = 10, 0.01  # where there is no linear loop to choose a horizon or a scaled move weight for
_EQUALITY = 1e6  # the scaled terminal weight that stands for a terminal constraint


@dataclass(frozen=True, eq=False)
class Given:
    """The options of an OCP, with None or NaN for what is left out. `Plans` has their meaning.

    Attributes:
        response_time: In samples.
    """

    horizon: int | None
    moves: Any
    shortest: int
    output: Array
    terminal: Array
    move: Array
    input: Array
    response_time: float | None = None
    every_step: bool = False
    terminal_constraint: bool = False


class LeftOut(NamedTuple):
    """What of an OCP's weights was chosen, and so follows a change of its model or its output weights.

    Attributes:
        move: Whether that of each input was.
        terminal: For each output, the samples after the horizon that its terminal weight stands for. 0 if it was given.
        response_time: In samples, if it was given.
    """

    move: Any
    terminal: Array
    response_time: float | None

    def after(self, values: Mapping[str, Array], now: Callable[[str], Array]) -> LeftOut:
        """Once the user has set these weights."""
        move, terminal = (values.get(name, now(name)) == now(name) for name in ("move_weight", "terminal_weight"))
        return LeftOut(
            self.move & move, self.terminal * terminal, self.response_time if (self.move & move).any() else None
        )


@dataclass(frozen=True, eq=False)
class Tuning:
    """The settings of an OCP or a controller, in the user's units and as `OCP` and `MPC` take them.

    Attributes:
        response_time: In which the slowest output makes 90 % of a small set-point step, on the linearised model.
            NaN if that model does not describe the loop, and infinite if the loop is unstable.
        adaptation: None for an OCP.
        kalman: None for an OCP, and for an observer that takes the model's lags as they were measured.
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

    def lines(self) -> list[str]:
        """One for each setting that has a value."""
        lines = [f"horizon: {self.horizon} samples", *[f"blocks: {self.blocks}"] * bool(self.blocks)]
        for name in ("output_weight", "terminal_weight", "move_weight", "input_weight"):
            if any((weights := getattr(self, name)).values()):
                lines.append(f"{name}: " + ", ".join(f"{key!r} {value:.3g}" for key, value in weights.items()))
        lines += [f"response_time: {self.response_time:.3g}"] * math.isfinite(self.response_time)
        return lines + [f"adaptation: {self.adaptation or 0:.3g}"] * (self.adaptation is not None)

    def __str__(self) -> str:
        return "\n".join(self.lines())


def chosen(tuner: Tuner, given: Given, power: int) -> Weights:
    """With all that was left out. `power` is that of the errors in the cost."""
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
        plans = _plans(tuner, given, power)
        found = tuner.weights(plans) if given.response_time is None else tuner.weights_for(plans, given.response_time)
        move = np.where(open_moves & tunable, found.move / u, move)
        horizon = found.horizon
        if tracked.any() and given.horizon is None:
            after = found.terminal / np.where(found.output, found.output, np.inf) * (not given.terminal_constraint)
            moves, terminal = found.moves, np.where(np.isnan(given.terminal), after * given.output, terminal)
    return Weights(horizon, np.arange(horizon) if moves is None else moves, given.output, terminal, move, given.input)


def scaled_weights(tuner: Tuner, statement: Statement, weights: Weights) -> Weights | None:
    """None where the controller is not linear, even while no bound is active."""
    y, u, tracked = tuner.scales.y**2, tuner.scales.u**2, weights.output + weights.terminal > 0
    if statement.norm != 2 or statement.switches or not tracked.any() or not tuner.points:
        return None
    terminal = weights.terminal * y + _EQUALITY * tracked * statement.has("terminal")
    squares = {"output": y, "terminal": y, "move": u, "input": u}
    cross = {kind: each * np.sqrt(np.outer(squares[kind], squares[kind])) for kind, each in statement.cross.items()}
    return weights._replace(
        output=weights.output * y, terminal=terminal, move=weights.move * u, input=weights.input * u, cross=cross
    )


def loop_weights(tuner: Tuner, statement: Statement, moves: Any) -> Weights | None:
    """`scaled_weights` of the statement as it is now."""
    now = (statement.get(f"{name}_weight") for name in ("output", "terminal", "move", "input"))
    return scaled_weights(tuner, statement, Weights(statement.horizon, moves, *now))


def observer_for(tuner: Tuner, weights: Weights | None, kalman: Kalman | None) -> tuple[float, Kalman | None]:
    """The adaptation and the filter that suit those weights."""
    return (ADAPTATION, kalman) if weights is None else tuner.observer(weights, kalman)


def refuse_unstable(tuner: Tuner, weights: Weights | None, excused: Callable[[], bool] = bool) -> None:
    """Raise if the loop is unstable at every operating point, and other settings would hold it.

    `excused` says whether the user's own constraints or costs may do that.
    """
    if weights is None or any((law := Law.of(at.linear, weights)).stable or not law.exact for at in tuner.points):
        return
    linear, nothing = tuner.points[0].linear, np.nan * weights.output
    free = Plans(
        linear,
        None,
        None,
        weights.output + weights.terminal * (weights.output == 0),
        nothing,
        np.nan * weights.move,
        weights.input,
    )
    if excused() or not Law.of(linear, better := tuner.weights(free)).stable:
        return
    move = ", ".join(f"{value:.3g}" for value in better.move / tuner.scales.u**2)
    held = tuner.weights(replace(free, horizon=weights.horizon, moves=weights.moves, terminal=weights.terminal))
    advice = f"out horizon, blocks and move_weight, for a horizon of {better.horizon} and move weights [{move}]."
    raise ValueError(
        "With these settings the loop is unstable on the model itself, so the controller would lose the plant. "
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


def _plans(tuner: Tuner, given: Given, power: int) -> Plans:
    """Under another norm, or with no output tracked, the horizon is that of the usual quadratic problem."""
    y, u = tuner.scales.y**2, tuner.scales.u**2
    output: Any
    output, terminal, move, held = given.output * y, given.terminal * y, given.move * u, given.input * u
    if power != 2 or not (output + np.nan_to_num(terminal)).any():
        output, terminal, move, held = 1.0 * ((output > 0) | (not output.any())), np.nan * y, np.nan * u, 0 * u
    if given.terminal_constraint:
        terminal = np.nan_to_num(terminal) + _EQUALITY * (output + np.nan_to_num(terminal) > 0)
    linear = tuner.points[0].linear
    return Plans(linear, given.horizon, given.moves, output, terminal, move, held, given.every_step, given.shortest)
