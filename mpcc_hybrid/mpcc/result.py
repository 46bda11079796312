"""What a solve gives back: why it stopped and, apart from that, what was proved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from math import inf, isfinite, nan
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyomo.common.collections import ComponentMap
    from pyomo.core import Param, Var
    from pyomo.core.base.component import ComponentData
    from pyomo.core.base.var import VarData


class Status(StrEnum):
    """Why a solver stopped. Each member equals its text, so `result.status == "converged"` works too."""

    CONVERGED = "converged"
    ITERATION_LIMIT = "iteration limit"
    TIME_LIMIT = "time limit"
    INFEASIBLE = "infeasible"
    """Proven. Only a global solver reports this."""
    LOCALLY_INFEASIBLE = "no feasible point found"
    """A local solver gave up. The problem may still be feasible."""
    UNBOUNDED = "unbounded"
    INVALID_NUMBER = "invalid number"
    """NaN or infinity in the data, or at the start point."""
    FAILED = "failed"
    """Numerical trouble, an error in the back end, or a claim of it that failed the checks. See the message."""


class Proof(StrEnum):
    """What is known of the point, from the strongest claim to the weakest."""

    GLOBAL_OPTIMUM = "global optimum"
    """By a closed gap, or by the KKT conditions of a convex problem. Without an objective, any feasible point."""
    LOCAL_OPTIMUM = "certified local optimum"
    """There is no direction of descent, and every branch is a convex problem."""
    STATIONARY = "stationary point"
    """First-order conditions hold, and no direction of descent was found."""
    FEASIBLE = "feasible point"
    NOTHING = "nothing"
    """There is no feasible point to report."""


class BackendError(Exception):
    """A back end could not start, or broke down. The solve ends as `failed`, with this message."""


class Ending:
    """What follows from the `status` and the `proof` of any answer."""

    __slots__ = ()
    status: Status
    proof: Proof

    @property
    def success(self) -> bool:
        """Whether the solver converged, to a point that passed the checks."""
        return self.status is Status.CONVERGED and self.feasible

    @property
    def feasible(self) -> bool:
        """Whether there is a feasible point, as there may be after a limit too."""
        return self.proof is not Proof.NOTHING


@dataclass(frozen=True)
class Conflict:
    """Why a model has no feasible point. `Result.conflict` returns one, and printing it names the components.

    Attributes:
        point: The value of each Var at the least-infeasible point: where the sum of the scaled violations is least.
        violations: The constraints and pairs that this point violates, each by how much in its own units.
        components: The constraints and pairs that conflict, and the Vars whose bounds or integrality take part.
    """

    point: "Mapping[VarData, float]" = field(repr=False)
    violations: "Mapping[ComponentData, float]"
    components: "Sequence[ComponentData]"

    def load(self) -> None:
        """Give the Vars the least-infeasible point."""
        for variable, value in self.point.items():
            variable.set_value(value, skip_validation=True)

    def __str__(self) -> str:
        if not self.components:
            return "No conflict: a feasible point was found. Load it, and solve from there."
        names = [f"the bounds of {each.name}" if each.is_variable_type() else each.name for each in self.components]
        misses = [f"{each.name} by {amount:.3g}" for each, amount in self.violations.items()]
        nearest = f" The least-infeasible point violates {_listed(misses)}." if misses else ""
        return f"In conflict: {_listed(names)}.{nearest}"


def _listed(words: list[str], most: int = 12) -> str:
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


@dataclass(frozen=True)
class Result(Ending):
    """The outcome of a solve. Check `success` first, and print the result for a summary.

    The objective and the residuals are computed on your model, in its units. They are NaN where there is no point.

    Attributes:
        status: Why the solver stopped.
        proof: What is known of the point.
        solver: The back end that ran.
        message: The cause of a failure, with the component's name where one is to blame.
        objective: In the model's own sense.
        sense: 1 if the objective is minimised, -1 if it is maximised.
        violation: The largest violation of a bound, a constraint, a side of a pair or integrality, in its own units.
        complementarity: The largest min(G, H) of a pair 0 <= G _|_ H >= 0.
        stationarity: The strongest class shown, "S", "M", "C" or "W". None if none holds or none was tested.
        b_stationary: Whether the point is B-stationary: no branch has a direction of descent. None if unknown.
        bound: A global solver's dual bound on the optimal objective.
        method: What found a local solver's point, such as "path", "scholtes", "last branch" or "active set".
        iterations: Of the NLP solver in all, or the nodes of a branch-and-bound tree.
        time: Seconds spent solving.
        read_time: Seconds spent reading the Pyomo model into functions.
        variables: The Vars that were solved for.
        values: Their values, if there is a feasible point.
    """

    status: Status
    proof: Proof = Proof.NOTHING
    solver: str = ""
    message: str = ""
    objective: float = nan
    sense: float = 1.0
    violation: float = nan
    complementarity: float = nan
    stationarity: str | None = None
    b_stationary: bool | None = None
    bound: float = nan
    method: str = ""
    iterations: int = 0
    time: float = 0.0
    read_time: float = 0.0
    variables: "Sequence[VarData]" = field(default=(), repr=False, compare=False)
    values: Sequence[float] = field(default=(), repr=False, compare=False)
    _has_objective: bool = field(default=True, repr=False)
    _others: Sequence["Result"] = field(default=(), repr=False, compare=False)
    _findings: Any = field(default=None, repr=False, compare=False)

    @property
    def multipliers(self) -> "Mapping[ComponentData, float | tuple[float, float]]":
        """The shadow price of each Constraint, Var and pair: d(objective) / d(active bound). Empty if unknown.

        A pair has two, in the order of its sides. For an inequality, it is the derivative as the slack is required to
        be larger. For a two-sided pair, it is that with respect to the value at which each side is held.
        """
        return self._findings.multipliers if self._findings else {}

    @property
    def solutions(self) -> list["Result"]:
        """The distinct solutions that the solver's `starts` led to, the best first. Each can `load()` itself."""
        return [self, *self._others] if self.success else list(self._others)

    def sensitivity(self, parameter: "Param | Var | ComponentData") -> "ComponentMap | dict[Any, ComponentMap]":
        """How the solution moves with a mutable Param or a fixed Var: `result.sensitivity(m.p)[m.x]` is dx/dp.

        Integer Vars are held. Where the active set changes, it is the one-sided derivative for a rising value.

        Returns:
            The derivative of each Var and of the Objective. For an indexed parameter, a dictionary of these by index.

        Raises:
            ValueError: If the solve did not succeed, or the solution has no derivative.
        """
        if not self.success:
            raise ValueError(f"There is no solution to differentiate: {self}")
        return self._findings.sensitivity(parameter)

    @property
    def conflict(self) -> Conflict | None:
        """For a model that was found infeasible, the least-infeasible point and what conflicts. Solves on first use."""
        infeasible = self.status in (Status.INFEASIBLE, Status.LOCALLY_INFEASIBLE)
        return self._findings.conflict if infeasible and self._findings else None

    @property
    def gap(self) -> float:
        """|objective - bound| / max(1, |objective|). Infinite without a feasible point or a bound."""
        if not (self.feasible and isfinite(self.bound)):
            return inf
        return abs(self.objective - self.bound) / max(1.0, abs(self.objective))

    def load(self) -> None:
        """Set the Vars to the feasible point, and leave the Suffixes. Use it after `load=False`, or after a limit."""
        if not self.feasible:
            raise ValueError(f"There is no feasible point to load: {self}")
        for variable, value in zip(self.variables, self.values, strict=True):
            variable.set_value(value, skip_validation=True)

    def __str__(self) -> str:
        text = f"{self.solver}: {self.status} after {self.time:.3g} s"
        if self.feasible and not self._has_objective:
            residual = max(self.violation, self.complementarity)
            return f"{text}, a solution with residual {residual:.1e}. {self.message}".rstrip()
        if self.feasible:
            text += f", {self.proof} with objective {self.objective:.8g}"
        if isfinite(self.gap):
            text += f", gap {self.gap:.2g}"
        return f"{text}. {self.message}".rstrip()
