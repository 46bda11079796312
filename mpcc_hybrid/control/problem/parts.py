"""Pyomo components as the statement makes them."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

import pyomo.core as pyo


def parameter(*index: Iterable[int], value: Any = 0.0) -> Any:
    return pyo.Param(*index, initialize=value, mutable=True, within=pyo.Reals)


def constraint(rule: Callable[..., Any], *sets: Sequence[int]) -> Any:
    """Pyomo would keep the rule, and a local function cannot be pickled."""
    return pyo.Constraint(*sets, rule={index if sets[1:] else index[0]: rule(*index) for index in product(*sets)})


def restate(block: Any, name: str, rule: Callable[..., Any], *sets: Sequence[int]) -> None:
    """Add that constraint, or give its entries new expressions. Those that the user has deactivated stay so."""
    if (component := block.component(name)) is None:
        block.add_component(name, constraint(rule, *sets))
        return
    for index, entry in component.items():
        entry.set_value(rule(*index))
