"""What can be set by name while the exported controller runs: each Pyomo Param that its problem reads."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

SIGNALS = ("reference", "disturbance", "applied", "max_iterations", "iterations", "state", "plan_u", "plan_y")
"""The names that are no Params."""

# These follow from the model or from another setting.
_DERIVED: tuple[str, ...] = ("y_mean", "y_scale", "u_scale", "u_share", "x_seen", "v_share", "excess_share")
_DERIVED += ("x_scale", "output_chosen", "move_chosen")
_BY_INPUT = re.compile(r"price|(u|input|move)_\w+")
_BY_OUTPUT = re.compile(r"(y|output|terminal|excess)_\w+")
_BY_STATE = re.compile(r"x_(min|max|excess_weight)")
_BOUND = re.compile(r"(u|y|x|terminal)_(min|max)")
_LARGEST = float(np.finfo(float).max)


@dataclass(frozen=True)
class Setting:
    """One Param, with its entries in Pyomo's order.

    Attributes:
        labels: Of each entry: its channel or its index, or nothing for a single number.
        positions: Of each entry among the solver's parameters, or -1 if the problem does not read it.
        row: The length of a row, which may be given for all rows.
        least: The least value that is taken.
        most: The greatest.
        opposite: The name of the bound that this one may not cross.
        unlimited: Whether 1e20 stands for infinity.
        scheduled: Whether it has a row for each step, which the controller moves on with time.
    """

    name: str
    labels: list[str]
    values: list[float]
    positions: list[int]
    row: int
    least: float
    most: float
    opposite: str = ""
    unlimited: bool = False
    scheduled: bool = False


def settings_of(
    parameters: Sequence[Any],
    scheduled: Sequence[Any],
    inputs: Sequence[str],
    outputs: Sequence[str],
    states: Sequence[str],
) -> list[Setting]:
    """For the solver's parameters, which are entries of Params or fixed variables, and then the schedule."""
    places = {id(entry): k for k, entry in enumerate([*parameters, *scheduled])}
    components = {entry.parent_component().name: entry.parent_component() for entry in parameters}
    per_step = {entry.parent_component().name.removesuffix("_at"): entry.parent_component() for entry in scheduled}
    components |= per_step
    settings = []
    for name, component in sorted(components.items()):
        if name in _DERIVED:
            continue
        is_param = component.ctype.__name__ == "Param"
        entries = {index: entry for index, entry in component.items() if is_param or id(entry) in places}
        indices = [index if isinstance(index, tuple) else () if index is None else (index,) for index in entries]
        channels = inputs if _BY_INPUT.fullmatch(name) else outputs if _BY_OUTPUT.fullmatch(name) else ()
        channels = states if _BY_STATE.fullmatch(name) else channels
        lasts = list(dict.fromkeys(index[-1:] for index in indices))
        named = {(k,): (channel,) for k, channel in enumerate(channels)}
        named = named if lasts == list(named) else {}
        whole_rows = [index[-1:] for index in indices] == lasts * (len(indices) // len(lasts))
        values = [float(entry(exception=False) or 0.0) for entry in entries.values()]
        if name == "excess_weight":  # With a share, it follows the other costs.
            values = [
                math.inf if share() else v for v, share in zip(values, components["excess_share"].values(), strict=True)
            ]
        settings.append(
            Setting(
                f"pyomo.{name}" if name in SIGNALS else name,
                [",".join(map(str, index[:-1] + named.get(index[-1:], index[-1:]))) for index in indices],
                values,
                [places.get(id(entry), -1) for entry in entries.values()],
                len(lasts) if whole_rows else len(indices),
                **_limits(name, component.domain if is_param else None, components),
                scheduled=name in per_step,
            )
        )
    return settings


def _limits(name: str, domain: Any, components: dict[str, Any]) -> dict[str, Any]:
    """Those that `OCP.update` holds an option to, or the domain of a user's Param."""
    if bound := _BOUND.fullmatch(name):
        lower, other = bound[2] == "min", f"{bound[1]}_{'max' if bound[2] == 'min' else 'min'}"
        least, most = (-math.inf, _LARGEST) if lower else (-_LARGEST, math.inf)
        return {"least": least, "most": most, "unlimited": True, "opposite": other if other in components else ""}
    if name in ("move_limit", "excess_weight", "x_excess_weight"):
        return {"least": 0.0, "most": math.inf, "unlimited": True}
    if name.endswith("_weight") and (_BY_INPUT.fullmatch(name) or _BY_OUTPUT.fullmatch(name)):
        return {"least": 0.0, "most": _LARGEST}
    low, high = domain.bounds() if hasattr(domain, "bounds") else (None, None)
    return {"least": -math.inf if low is None else float(low), "most": math.inf if high is None else float(high)}
