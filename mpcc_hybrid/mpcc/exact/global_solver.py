"""What the branch-and-bound solvers share: their settings, and the check of what they claim."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.problem.instance import Answer, Functions, Instance
from mpcc_hybrid.mpcc.result import Proof, Status
from mpcc_hybrid.mpcc.solver import Run, Solver
from mpcc_hybrid.signals.arrays import Array

_OPTIMAL_GAP = 1e-4


@dataclass(frozen=True, kw_only=True)
class GlobalSolver(Solver):
    """Attributes:
    gap: The relative distance between the objective and its bound at which to stop.
    """

    gap: float = 1e-6

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.gap, Real) and 0 <= self.gap < np.inf):
            raise ValueError(f"gap must be a number of at least 0, not {self.gap!r}.")

    @abstractmethod
    def check(self, functions: Functions) -> None:
        """Refuse what this solver cannot take."""

    @abstractmethod
    def search(self, instance: Instance, x0: Array, weight: float, budget: Budget) -> Answer:
        """The back end's status and bound, with its best point, polished. It sees the objective times `weight`."""

    def bind(self, functions: Functions) -> Run:
        self.check(functions)
        return self._run

    def _run(self, instance: Instance, x0: Array, budget: Budget) -> Answer:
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
        size = instance.gradient_size(x0, 0.1)
        return self._checked(self.search(instance, x0, 1 / min(size, 1.0), budget), size)

    def _checked(self, answer: Answer, size: float) -> Answer:
        """Hold the back end's claim against the polished point. `size` is that of the objective's gradient."""
        point, status = answer.point, answer.status
        if status is Status.UNBOUNDED:
            return Answer(status)
        if point is None or not point.feasible:
            if status is Status.CONVERGED:
                return replace(answer, status=Status.FAILED, message="The solver's point fails the model's check.")
            return replace(answer, point=None)
        if status is Status.INFEASIBLE:
            return Answer(Status.FAILED, point, message="The solver wrongly found no point. Scale the model better.")
        unit = max(abs(point.f), min(size, 1.0))
        excess = abs(point.f - answer.bound) - 1e-7 * size
        answer = replace(answer, bound=min(answer.bound, point.f))
        if status is not Status.CONVERGED:
            return answer
        if not excess <= max(2 * self.gap, _OPTIMAL_GAP) * unit:
            message = "The solver's bound does not match its point made exact. Tighten the bounds or scale the model."
            return replace(answer, status=Status.FAILED, message=message, bound=np.nan)
        return replace(answer, proof=Proof.GLOBAL_OPTIMUM if excess <= _OPTIMAL_GAP * unit else Proof.FEASIBLE)


def better(*answers: Answer) -> Answer:
    """The answer with the best feasible point, or else the first."""
    return min(answers, key=lambda answer: answer.point.f if answer.point and answer.point.feasible else np.inf)
