"""What the branch-and-bound solvers share: their settings, and the check of what they claim."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.local.certificate import Neighbourhood
from mpcc_hybrid.mpcc.local.reformulations import Path, PenaltyPath, Scholtes
from mpcc_hybrid.mpcc.local.search import Search
from mpcc_hybrid.mpcc.local.solvers import Ipopt
from mpcc_hybrid.mpcc.local.subproblems import Programs, Subproblems
from mpcc_hybrid.mpcc.problem.functions import Functions
from mpcc_hybrid.mpcc.problem.instance import Answer, Instance
from mpcc_hybrid.mpcc.problem.session import Session
from mpcc_hybrid.mpcc.result import Proof, Status
from mpcc_hybrid.mpcc.solver import Solver
from mpcc_hybrid.signals.arrays import Array

_OPTIMAL_GAP = 1e-4
_POLISH_SECONDS = 1.0
_FEW_PAIRS = 10
_FEW_NODES = 10  # A smaller tree takes less time than a local solve from the start, and only its point is tested.


@dataclass(frozen=True, eq=False)
class LocalSearch:
    """The local solver on an instance, with the integers held at their start values."""

    programs: Programs
    instance: Instance

    def solve(self, x: Array, budget: Budget, *, certify: bool) -> Answer:
        """From x, over any branches. With `certify`, only from the branch of x and on those that descend."""
        search = Search(self.programs, self.instance.with_integers_at(x), budget, certify=certify, own=True)
        return search.run(x, [] if certify else [Path(), PenaltyPath(), Scholtes(factor=100.0)])

    def polish(self, x: Array, weight: float, budget: Budget) -> Answer:
        """Solve the branch of a point that holds only to a solver's tolerances. If that fails, keep the point."""
        instance, rough = self.instance, self.instance.point(x)
        overtime = Budget(max(budget.remaining(), _POLISH_SECONDS))
        subproblems = Subproblems(self.programs, instance.with_integers_at(x), overtime, own=True)
        outcome, duals = subproblems.on_branch(instance.nearest_branch(instance.relaxed_point(x)), x, weight)
        point = instance.point(outcome.iterate.x)
        if point.feasible and (point.f <= rough.f + 1e-4 * max(abs(rough.f), 1 / weight) or not rough.feasible):
            return Answer(outcome.status, point, duals=duals if outcome.status is Status.CONVERGED else None)
        return Answer(outcome.status, rough)

    def solve_convex(self, x: Array, budget: Budget) -> Answer:
        """For a convex problem, where the KKT test is the proof and so gives the bound."""
        answer = self.solve(x, budget, certify=True)
        return replace(
            answer, bound=answer.point.f if answer.point and answer.proof is Proof.GLOBAL_OPTIMUM else np.nan
        )


@dataclass(frozen=True, kw_only=True)
class GlobalSolver(Solver):
    """Runs a branch-and-bound back end, and checks what it claims against local solves.

    Attributes:
        gap: The relative distance between the objective and its bound at which to stop.
    """

    gap: float = 1e-6

    # Whether a local solve comes first even for a few pairs.
    _starts_locally: ClassVar[bool] = False
    # The back end's options that set a gap, those in the objective's units, and those for a retry after a failure.
    _gap_options: ClassVar[tuple[str, ...]]
    _objective_options: ClassVar[tuple[str, ...]]
    _careful_options: ClassVar[dict[str, Any]]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.gap, Real) and 0 <= self.gap < np.inf):
            raise ValueError(f"gap must be a number of at least 0, not {self.gap!r}.")

    @abstractmethod
    def _check(self, functions: Functions) -> None:
        """Refuse what this solver cannot take."""

    def _check_data(self, instance: Instance) -> None:
        """Refuse what this solver cannot take at these values of the parameters."""

    @abstractmethod
    def _search(self, local: LocalSearch, x0: Array, weight: float, budget: Budget) -> Answer:
        """The back end's status and bound, with its best point, polished. It sees the objective times `weight`."""

    def _has_own_gap(self) -> bool:
        """Whether the back end may stop at a gap other than `gap`."""
        return bool(self.options.keys() & self._gap_options)

    def _scaled_options(self, factor: float) -> dict[str, Any]:
        """The options for a back end that sees the user's objective times `factor`."""
        return {
            name: value * factor if name in self._objective_options else value for name, value in self.options.items()
        }

    def bind(self, functions: Functions) -> Session:
        self._check(functions)
        return Session(partial(self._run, Programs(functions, Ipopt().backend)))

    def _run(self, programs: Programs, instance: Instance, x0: Array, budget: Budget) -> Answer:
        if bad := instance.bad_data():
            return bad
        x0 = np.clip(np.where(np.isfinite(x0), x0, 0.0), instance.lbx, instance.ubx)
        functions = instance.functions
        if not functions.nonlinear.any() and functions.degree <= 2 and (name := instance.not_finite(x0)):
            return Answer(Status.INVALID_NUMBER, message=f"{name} has a coefficient that is not finite.")
        if not len(x0):
            point = instance.point(x0)
            status = Status.CONVERGED if point.feasible else Status.INFEASIBLE
            return Answer(status, point, Proof.GLOBAL_OPTIMUM, bound=point.f)
        self._check_data(instance)
        local, known = LocalSearch(programs, instance), Answer(Status.FAILED)
        # A known point prunes the tree, bounds the variables, and is what a time limit falls back on.
        if first := self._starts_locally or len(functions.G) > _FEW_PAIRS:
            known = local.solve(x0, Budget(budget.remaining() / 4), certify=False)
        size = min(instance.gradient_size(x0, 0.1), 1.0)
        for solver in (self, replace(self, options={**self._careful_options, **self.options})):
            claim = solver._search(local, known.point.x if known.point and known.feasible else x0, 1 / size, budget)
            branched = claim.status is Status.CONVERGED and claim.details.get("iterations", 0) > _FEW_NODES
            if not first and (claim.status is Status.INFEASIBLE or (branched and instance.problem.pairs)):
                known = better(known, local.solve(x0, budget, certify=False))
            answer = self._checked(claim, known, local, size, budget)
            if answer.status is not Status.FAILED:
                break
            known = better(answer, known)
        return answer

    def _checked(self, claim: Answer, known: Answer, local: LocalSearch, size: float, budget: Budget) -> Answer:
        """Check the back end's claim: no `known` point may contradict it, and its point must pass a KKT test.

        `size` is the size of the objective's gradient, at most 1.
        """
        instance, status = local.instance, claim.status
        if status is Status.UNBOUNDED:
            return Answer(status)
        best = better(claim, known, margin=1e-7 * size)
        if not (best.point and best.feasible):
            if status is Status.CONVERGED:
                return replace(claim, status=Status.FAILED, message="The solver's point violates the model.")
            return replace(claim, point=None)
        point, answer = best.point, replace(claim, point=best.point, duals=best.duals, proof=Proof.FEASIBLE)
        if instance.functions.degree == 0:
            return replace(answer, status=Status.CONVERGED, proof=Proof.GLOBAL_OPTIMUM, bound=point.f, message="")
        if status is Status.INFEASIBLE:
            return Answer(Status.FAILED, point, message="The solver reported infeasibility, but a point is feasible.")
        if status is not Status.CONVERGED:
            return replace(answer, bound=claim.bound if claim.bound <= point.f else np.nan)
        continuous = not (instance.problem.pairs or instance.problem.integer.any())
        if Neighbourhood(instance.with_integers_at(point.x), point, budget).descent(best.duals)[1] is not None:
            if continuous and not instance.functions.nonlinear.any() and instance.has_convex_objective():
                return local.solve_convex(point.x, budget)
            found = local.solve(point.x, budget, certify=True)
            if found.status is Status.UNBOUNDED:
                return found
            if found.point and found.feasible and found.point.f < point.f:
                point, answer = found.point, replace(answer, point=found.point, duals=found.duals)
        excess, unit = point.f - claim.bound, max(abs(point.f), size)
        if excess < -_OPTIMAL_GAP * unit:
            return Answer(Status.FAILED, point, message="A local solve found a point better than the solver's bound.")
        if not (excess <= max(2 * self.gap, _OPTIMAL_GAP) * unit or self._has_own_gap()):
            message = (
                "The solver closed its gap only by its tolerances: solved exactly, its point is worse than its bound. "
                "Tighten the bounds of the variables."
            )
            return replace(answer, status=Status.FAILED, message=message, bound=np.nan)
        proof = Proof.GLOBAL_OPTIMUM if excess <= _OPTIMAL_GAP * unit else Proof.FEASIBLE
        return replace(answer, proof=proof, bound=min(claim.bound, point.f))


def better(first: Answer, second: Answer, margin: float = 0.0) -> Answer:
    """The first, unless the second has a feasible point that is better by more than the margin."""
    own, other = (each.point.f if each.point and each.feasible else np.inf for each in (first, second))
    return second if other < own - margin else first
