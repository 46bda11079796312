"""Penalties and bounds on the parameters, for any family and trainer.

A weight is relative to the mean loss per sample, on standardised outputs. `on` names the parameters that a penalty
covers, as `model.parameters` does, with * as a wildcard; left out, it covers all.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.signals.arrays import Array, as_positive
from mpcc_hybrid.symbolic.trace import trace
from mpcc_hybrid.training.objective.groups import KINDS, groups_of
from mpcc_hybrid.training.objective.regulariser import Regulariser, SmoothGraph
from mpcc_hybrid.training.objective.variables import Variables

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Penalty(ABC):
    """A term of the training objective that depends on the parameters alone."""

    @abstractmethod
    def added(self, total: Regulariser, variables: Variables) -> Regulariser:
        """The total with this term."""


@dataclass(frozen=True)
class L2(Penalty):
    """weight * sum(theta^2) + states * sum(x0^2), with x0 the hidden initial states. It replaces the default one."""

    weight: float
    on: Names = None
    states: float = 0.0

    def __post_init__(self) -> None:
        _check_weights(weight=self.weight, states=self.states)

    def added(self, total: Regulariser, variables: Variables) -> Regulariser:
        ridge = self.weight * _covered(self.on, variables) * variables.size**2
        return replace(total, ridge=total.ridge + ridge, state_ridge=total.state_ridge + self.states)


@dataclass(frozen=True)
class L1(Penalty):
    """weight * sum(|theta|), which sets parameters to exactly zero."""

    weight: float
    on: Names = None

    def __post_init__(self) -> None:
        _check_weights(weight=self.weight)

    def added(self, total: Regulariser, variables: Variables) -> Regulariser:
        return replace(total, l1=total.l1 + self.weight * _covered(self.on, variables) * variables.size)


@dataclass(frozen=True)
class GroupLasso(Penalty):
    """weight * the sum of the Euclidean norms of groups of parameters. A group that ends at zero leaves the model.

    Attributes:
        over: "states", "inputs" or "pieces" (of a PWA model). A group is all the parameters that belong to one.
    """

    weight: float
    over: str = "states"

    def __post_init__(self) -> None:
        _check_weights(weight=self.weight)
        if self.over not in KINDS:
            raise ValueError(f"over must be one of {', '.join(KINDS)}, not {self.over!r}.")

    def added(self, total: Regulariser, variables: Variables) -> Regulariser:
        groups = groups_of(variables.equations, self.over)
        if not all(np.isin(group, variables.moved).all() for group in groups):
            raise ValueError(f"GroupLasso cannot remove {self.over} from a model with frozen parameters.")
        added = ((self.weight, np.searchsorted(variables.moved, group)) for group in groups if self.weight)
        return replace(total, groups=(*total.groups, *added))


@dataclass(frozen=True)
class Bounds(Penalty):
    """lower <= theta <= upper. Each is None, a number, or an array of the shape of the parameters covered."""

    lower: ArrayLike | None = None
    upper: ArrayLike | None = None
    on: Names = None

    def added(self, total: Regulariser, variables: Variables) -> Regulariser:
        equations, names = variables.equations, _matching(self.on, variables)
        lower, upper = (
            variables.from_theta(equations.spread({} if bound is None else dict.fromkeys(names, bound), absent))
            for bound, absent in ((self.lower, -np.inf), (self.upper, np.inf))
        )
        lower, upper = np.maximum(total.lower, lower), np.minimum(total.upper, upper)
        if not (lower <= upper).all():
            raise ValueError(f"The bounds on {', '.join(names)} are crossed or NaN: no value lies between them.")
        return replace(total, lower=lower, upper=upper)


@dataclass(frozen=True)
class CustomPenalty(Penalty):
    """A smooth penalty of your own, such as `CustomPenalty(lambda p: 0.1 * np.sum((p["A"] - A0) ** 2))`.

    Attributes:
        function: From the parameters by name to one number, in NumPy's functions.
    """

    function: Callable[[Mapping[str, Any]], Any]

    def added(self, total: Regulariser, variables: Variables) -> Regulariser:
        graph = trace(lambda p: [self.function(p)], [variables.equations.shapes], [[variables.theta]])
        if graph.numel_out(0) != 1:
            raise ValueError(f"A penalty must return one number, not {graph.numel_out(0)}.")
        t, theta = ca.SX.sym("t", len(variables)), ca.SX(ca.DM(variables.theta))
        theta[variables.moved.tolist()] = t * variables.size
        return replace(total, custom=(*total.custom, SmoothGraph(t, graph(theta))))


def regulariser_of(penalties: Sequence[Penalty], variables: Variables) -> Regulariser:
    """The sum of the penalties and of the family's own bounds."""
    total, bounds = Regulariser.none(len(variables)), variables.equations.family.bounds()
    for k, (side, absent) in enumerate(((total.lower, -np.inf), (total.upper, np.inf))):
        given = {name: pair[k] for name, pair in bounds.items() if pair[k] is not None}
        side[:] = variables.from_theta(variables.equations.spread(given, absent))
    for penalty in penalties:
        total = penalty.added(total, variables)
    return total


def _matching(on: Names, variables: Variables) -> list[str]:
    names = list(variables.equations.shapes)
    if on is None:
        return variables.equations.family.penalised(names)
    patterns = [on] if isinstance(on, str) else on
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise ValueError(f"{variables.equations.family} has no parameter {pattern!r}. It has {', '.join(names)}.")
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]


def _covered(on: Names, variables: Variables) -> Array:
    return variables.equations.spread(dict.fromkeys(_matching(on, variables), 1), 0)[variables.moved]


def _check_weights(**weights: float) -> None:
    for name, weight in weights.items():
        if weight != 0:
            as_positive(weight, f"A penalty's {name}, unless it is 0,")
