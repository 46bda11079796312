"""From the options that an OCP can change to the values of its Params."""

from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

from mpcc_hybrid.control.problem import options, schedules
from mpcc_hybrid.control.problem.options import BoundPair, PerChannel, PerStep
from mpcc_hybrid.control.problem.statement import WEIGHTS, Statement
from mpcc_hybrid.signals.arrays import Array

WEIGHT_NAMES = tuple(f"{kind}_weight" for kind in WEIGHTS)
_PER_STEP = ("price", "u_bounds", "y_bounds", "x_bounds")


class Changes(TypedDict, total=False):
    """The options that `OCP.update` takes."""

    output_weight: PerChannel
    terminal_weight: PerChannel
    input_weight: PerChannel
    move_weight: PerChannel
    input_target: PerChannel
    move_limit: PerChannel
    price: PerStep
    u_bounds: BoundPair
    y_bounds: BoundPair
    x_bounds: BoundPair
    terminal_bounds: BoundPair
    excess_weight: PerChannel
    x_excess_weight: PerChannel


def read(statement: Statement, given: Mapping[str, Any], known: dict[str, Array]) -> dict[str, Array]:
    """For `Statement.change`, with the values that are `known` already. The statement is not changed."""
    changeable, values = Changes.__annotations__, dict(known)
    for name, option in given.items():
        if name not in changeable:
            raise TypeError(f"{name!r} cannot be updated; these can: {', '.join(changeable)}.")
        if option is not None and name not in _PER_STEP:
            values |= (
                _weights(statement, name, option, values) if name in WEIGHT_NAMES else _other(statement, name, option)
            )
    for kind in WEIGHTS:
        if statement.norm != 2 and np.any(values.get(f"{kind}_cross", 0)):
            raise ValueError(f"A full matrix for {kind}_weight needs norm=2.")
    return values | schedules.read(statement, {name: given.get(name) for name in _PER_STEP}, {}, per_step=False)


def _weights(statement: Statement, name: str, given: Any, known: dict[str, Array]) -> dict[str, Array]:
    """A dictionary changes entries on the diagonal of a matrix. Anything else replaces the whole of it."""
    kind, dynamics = name.removesuffix("_weight"), statement.dynamics
    names = dynamics.input_names if kind in ("input", "move") else dynamics.output_names
    given, cross = options.split_matrix(given, names, name)
    values = {name: options.weights(given, names, statement.get(name), name)}
    if cross is not None or kind in statement.cross:
        cross = statement.cross[kind] * isinstance(given, Mapping) if cross is None else cross
        options.check_semidefinite(values[name], cross, name)
        values[f"{kind}_cross"] = cross
    if kind != "input":
        chosen = "move_chosen" if kind == "move" else "output_chosen"
        before = known.get(chosen, statement.get(chosen))
        values[chosen] = before * np.isnan(options.left_out_or_weights(given, names, name))
    return values


def _other(statement: Statement, name: str, given: Any) -> dict[str, Array]:
    now, dynamics = statement.get, statement.dynamics
    if name == "terminal_bounds":
        sides = now("terminal_min", -np.inf), now("terminal_max", np.inf)
        low, high = options.bounds(given, dynamics.output_names, sides, name)
        return {"terminal_min": low, "terminal_max": high}
    if name == "input_target":
        target = options.per_channel(given, dynamics.input_names, now(name), name)
        if not np.isfinite(target).all():
            raise ValueError("input_target must be finite.")
        return {name: target}
    if name == "excess_weight":
        before = np.where(now("excess_share") > 0, np.inf, now(name))
        price = options.weights(given, dynamics.output_names, before, name, infinite=True)
        exact = np.isinf(price)
        return {name: np.where(exact, 0.0, price), "excess_share": exact / statement.scales.y}
    names = dynamics.input_names if name == "move_limit" else dynamics.model.state_names
    return {name: options.weights(given, names, now(name, np.inf), name, infinite=True)}
